"""Windows over enough rows that partitions and peers span batches. Spark gives the answers."""

import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 24_000
BY_ID = "partition by k order by t, id"
BY_TIME = "partition by k order by t desc nulls first"
SO_FAR = f"{BY_ID} rows between unbounded preceding and current row"
WHOLE = f"{BY_ID} rows between unbounded preceding and unbounded following"

CALLS = [
    *(f"{it} over ({BY_ID})" for it in ["row_number()", "ntile(7)", "lag(s)", "lead(s)"]),
    *(f"{it} over ({BY_ID})" for it in ["lag(n, 5000, -1)", "lead(n, 5000, id)", "lag(pair, 2)"]),
    *(f"{it} over ({BY_ID})" for it in ["lead(pair, 3)", "lag(n) ignore nulls", "lag(n, 0)"]),
    *(f"{it}() over ({BY_TIME})" for it in ["rank", "dense_rank", "percent_rank", "cume_dist"]),
    *(
        f"{call} over ({window})"
        for call in [
            "count(*)",
            "count(s)",
            "sum(n)",
            "sum(price)",
            "min(s)",
            "max(x)",
            "avg(n)",
            "bit_or(n)",
            "max(pair)",
            "count_if(n > 5)",
        ]
        for window in [BY_TIME, SO_FAR, "partition by k"]
    ),
    *(
        f"{call} {nulls} nulls over ({window})"
        for call in ["first(s)", "last(s)", "nth_value(n, 3)"]
        for nulls in ["ignore", "respect"]
        for window in [SO_FAR, WHOLE]
    ),
    f"sum(x) over ({SO_FAR})",
    *(
        f"{call} over ({BY_ID} rows between {frame})"
        for call in ["avg(x)", "max(s)", "count_if(n > 0)", "first(s)", "collect_list(n)"]
        for frame in ["2 preceding and 1 following", "3 preceding and 2 preceding"]
    ),
    f"sum(n) over ({BY_ID} rows between 4100 following and 4101 following)",
    f"sum(n) over ({BY_ID} rows between 70 preceding and current row)",
    "size(collect_set(n) over (partition by k))",
    "sum(n) over (order by t % 2)",
    "max(id) over ()",
]

FILTERS = [
    (f"row_number() over ({BY_ID})", "r = 1"),
    (f"row_number() over ({BY_ID})", "4 > r"),
    ("row_number() over (partition by s, n order by x desc, id)", "r = 1 and n > 0"),
    ("row_number() over (order by x, id)", "r <= 5"),
    (f"rank() over ({BY_TIME})", "r = 1"),
    (f"rank() over ({BY_TIME})", "r between 2 and 3"),
    (f"dense_rank() over ({BY_TIME})", "r <= 1"),
    (f"dense_rank() over ({BY_TIME})", "r = 2"),
]


@pytest.fixture
def events(desk, spark):
    """One key has over half of the rows, nearly all of them peers. The others have a few each."""
    draw = random.Random(18)

    def some(value):
        return None if draw.random() < 0.2 else value

    rows = [
        {
            "id": n,
            "k": "the hot key of them all" if is_hot else some(f"k{draw.randrange(3000)}"),
            "t": 7 if is_hot and n % 9 else some(draw.randrange(12)),
            "n": some(draw.randrange(-9, 10)),
            "x": some(draw.random()),
            "price": some(Decimal(draw.randrange(10**6)) / 100),
            "s": some("text " * draw.randrange(5) + str(draw.randrange(40))),
            "pair": some({"a": some(draw.randrange(9)), "b": f"long enough for a buffer {n % 7}"}),
        }
        for n in range(ROWS)
        for is_hot in [draw.random() < 0.6]
    ]
    (desk / "events").mkdir()
    table = pa.Table.from_pylist(rows)
    for part in range(3):
        pq.write_table(table.slice(part * ROWS // 3, ROWS // 3), desk / f"events/{part}.parquet")
    spark.read.parquet(str(desk / "events")).createOrReplaceTempView("events")
    yield
    spark.catalog.dropTempView("events")


def differing(desk, spark, sql, *settings):
    """The columns in which our answer is not Spark's."""
    flags = [f"--set={it}" for it in ["scan.split_bytes=1", *settings]]
    output = desk / f"output{len(settings)}"
    desk.batchctl("run", "-e", sql, "--table=events=events", f"--output={output}", *flags).ok()
    ours, theirs = pq.read_table(output), spark.sql(sql).toArrow()
    ours, theirs = (it.sort_by([("id", "ascending"), ("c0", "ascending")]) for it in [ours, theirs])
    return [it for it in theirs.column_names if ours[it].to_pylist() != theirs[it].to_pylist()]


@pytest.mark.usefixtures("events")
def test_each_function_gives_sparks_values(desk, spark):
    calls = ", ".join(f"{call} c{n}" for n, call in enumerate(CALLS))
    wrong = differing(desk, spark, f"select id, {calls} from events")
    assert not wrong, [it if it == "id" else CALLS[int(it[1:])] for it in wrong]


@pytest.mark.usefixtures("events")
def test_a_filter_on_a_rank_keeps_sparks_rows(desk, spark):
    sql = " union all ".join(
        f"select id, {n} c0, r, s from (select *, {rank} r from events) where {condition}"
        for n, (rank, condition) in enumerate(FILTERS)
    )
    assert not differing(desk, spark, sql)
    assert not differing(desk, spark, sql, "shuffle.partitions=3")
    flags = ["--table=events=events", "--set=scan.split_bytes=1", "--set=shuffle.partitions=3"]
    plan = desk.batchctl("explain", "-e", sql, *flags, "--set=adapt.reuse=false").ok()
    assert plan.count("TopPerKey: mode=Final") == 4
    assert plan.count("TopPerKey: mode=Partial") == 7


def test_the_first_rows_are_found_in_several_rounds(desk):
    """Each later row beats the one before it, so no round has the last word."""
    sql = """
        select count(*) n, min(value) least from (
            select value, row_number() over (partition by value % 1000 order by value desc) r
            from range(400000) t(value)) where r <= 2"""
    assert desk.rows(sql, "--slots=1") == [(2000, 398_000)]
