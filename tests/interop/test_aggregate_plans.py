"""Rollups, distinct counts and repeated aggregates give DuckDB's rows by each of their plans."""

import json

import duckdb
import pytest

from test_join_order import SPLIT, explain, in_duckdb, write

IN_TWO_PHASES = "--set=join.hash_bytes=0"
DISTINCT = """count(distinct n), count(distinct word), count(distinct day) filter (where n > 3),
    count(distinct price), count(*), count(word), cast(sum(n) as bigint), max(word),
    max(n = 7), min(n < 80)"""


@pytest.fixture
def sales(desk):
    """Three files, with NULLs in every column, and words that are empty, short and long."""
    columns = """i id, nullif(i % 4, 0) a, nullif('b' || i % 3, 'b0') b,
        nullif(hash(i) % 90, 5)::int n,
        nullif(repeat('w', (hash(i, 1) % 30)::int * 11), repeat('w', 22)) word,
        date '2026-01-01' + (i % 17)::int as day, (i % 41 / 4)::decimal(9, 2) price"""
    folder = desk / "tables/sales"
    folder.mkdir(parents=True)
    for part in range(3):
        rows = f"select {columns} from range({part * 700}, {part * 700 + 700}) t(i)"
        duckdb.sql(f"copy ({rows}) to '{folder}/{part}.parquet'")
    return desk


def agree(desk, sql, *flags):
    """Gives the plan. Columns are numbered, since JSON drops NULLs and merges equal names."""
    expected = in_duckdb(desk, sql)
    names = [f"c{it}" for it in range(len(expected[0]))]
    named = f"select * from ({sql}) t({', '.join(names)})"
    lines = desk.query(named, "--tables=tables", SPLIT, *flags).ok().splitlines()
    found = [tuple(json.loads(line).get(name) for name in names) for line in lines]
    assert sorted(found, key=repr) == sorted(expected, key=repr)
    return explain(desk, sql, SPLIT, *flags)


def test_grouping_sets_are_fed_from_the_finest_groups(sales):
    calls = "count(*), count(n) filter (where n > 50), cast(sum(n) as bigint), avg(n), min(word)"
    sets = ["cube (a, b)", "grouping sets ((a, b), (a), (a), ())", "b, rollup (a, n % 2)"]
    parts = [f"select a, b, grouping_id(a, b), {calls} from sales group by {it}" for it in sets[:2]]
    parts.append(f"select a, b, cast(grouping(a) as bigint), {calls} from sales group by {sets[2]}")
    assert agree(sales, " union all ".join(parts)).count("grouping sets are fed") == 3
    # As in Spark, not even the total has a row.
    nothing = "select a, count(*) from sales where n < id - 9999 group by rollup (a)"
    assert sales.rows(nothing, "--tables=tables", SPLIT) == []


@pytest.mark.parametrize(("flags", "words"), [([], "for a set"), ([IN_TWO_PHASES], "by value")])
def test_distinct_counts_by_any_keys(sales, flags, words):
    parts = [
        f"select a, b, grouping_id(a, b), {DISTINCT} from sales group by rollup (a, b)",
        f"select a, b, 0, {DISTINCT} from sales group by a, b",
        f"select id, null, 0, {DISTINCT} from sales group by id",
        f"select null, null, 0, {DISTINCT} from sales",
        f"select null, null, 0, {DISTINCT} from sales where n < id - 9999",
    ]
    assert agree(sales, " union all ".join(parts), *flags).count(words) == len(parts)


def test_distinct_counts_of_sorted_groups_that_span_batches(desk):
    write(desk, "t", "select i, i % 3001 k, concat('p', i % 7) page from range(30000) t(i)")
    sql = """select count(*), cast(sum(pages * (k + run)) as bigint) from (
        select k, run, count(distinct page) pages from (
            select *, cast(row_number() over (partition by k order by i) < 5 as int) run from t) b
        group by k, run) c"""
    assert "for a set" in agree(desk, sql)


def test_distinct_counts_beside_a_rollup_spill(desk):
    sql = """select k, count(distinct word) words, count(distinct n) numbers from (
        select id % 2 k, id n, concat(id, repeat('x', 400)) word from range(60000))
        group by rollup (k)"""
    ran = desk.batchctl("run", "-e", sql, "--memory=32MiB", "--slots=1", "--output=out", "--json")
    assert sum(stage["spill_bytes"] for stage in ran.json()["stages"]) > 0
    rows = duckdb.sql(f"from '{desk / 'out'}/*.parquet' order by k").fetchall()
    assert rows == [(0, 30000, 30000), (1, 30000, 30000), (None, 60000, 60000)]


YEARLY = """with t as (select a, b, day, cast(sum(n) as bigint) total, count(*) lines,
            max(cast(100 / (a - 3) as int)) odd from sales group by a, b, day)"""


def test_a_cte_is_aggregated_once_for_what_its_readers_want(sales):
    """`odd` fails where `a` is 3, which no reader that wants it reads."""
    same_rows = f"""{YEARLY} select x.a, x.total, y.lines from t x join t y on x.day = y.day
        and x.a = y.a + 1 where x.total > (select avg(total) from t)"""
    other_rows = f"""{YEARLY} select x.b, x.odd, y.odd from t x join t y on x.day = y.day
        and x.b = y.b where x.a = 1 and y.a = 2"""
    for sql in [same_rows, other_rows]:
        assert agree(sales, sql).count("Scan: sales") == 1
    apart = f"""{YEARLY} select min(odd) n from t where a = 1
        union all select sum(lines) from t where a = 3"""
    assert sorted(sales.rows(apart, "--tables=tables")) == [(-50,), (2100 // 4,)]
