"""DataFrames and their columns. Each case is built twice, for Spark and for batchctl."""

import datetime
import decimal
import json
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException
from pyspark.sql import Observation, Window, functions
from pyspark.sql.connect import functions as connect_functions
from pyspark.sql.connect.observation import Observation as ConnectObservation
from pyspark.sql.connect.window import Window as ConnectWindow
from pyspark.sql.types import StructType

MESSY = """
    select * from values
        (1, 2.5d, 'x', named_struct('p', 1, 'q', named_struct('r', 2, 't', 3)), array(1, 2), true),
        (2, null, 'y', null, array(), null),
        (2, double('nan'), null, named_struct('p', null, 'q', null), null, false),
        (null, 4d, '10', named_struct('p', 5, 'q', named_struct('r', 6, 't', null)), array(3), true)
        as v(a, b, c, s, l, t)
"""
WORDS = "select * from values (1, 'one'), (2, 'two'), (3, 'three'), (2, 'two') as v(a, n)"


def frames(session, f, window, observation):
    return SimpleNamespace(
        session=session,
        messy=session.sql(MESSY),
        words=session.sql(WORDS),
        numbers=session.range(0, 100, 1, 1),
        f=f,
        window=window,
        observation=observation,
    )


@pytest.fixture
def our(ours):
    return frames(ours, connect_functions, ConnectWindow, ConnectObservation)


@pytest.fixture
def sparks(spark):
    return frames(spark, functions, Window, Observation)


def columns(it):
    df, f = it.messy, it.f
    return df.select(
        df.a != 1,
        df.t & (df.a > 1) & df.c.isNotNull() | df.t,
        df.a.isin(),
        f.bitwise_not("a"),
        df.a.alias("k") + 1,
        f.when(df.a > 1, f.lit([1, 2])),
        f.lit(datetime.date(2020, 1, 2)),
        f.lit(datetime.timedelta(1, 2)),
        df.s["q"].r,
        df.s.withField("z", df.a).withField("q.r", df.c).dropFields("p", "absent"),
        f.arrays_zip(df.l.alias("k"), df.l),
        f.struct(df.a.alias("k"), df.b, df.a + 1),
        f.transform("l", lambda x, i: x + i + df.a),
        f.from_json(f.lit('{"a b": [1]}'), StructType().add("a b", "string")).alias("parsed"),
        df.colRegex("`[BC]`"),
    )


def windows(it):
    f, by_a = it.f, it.window.partitionBy(it.f.lit(1)).orderBy("a")
    return it.words.select(
        f.nth_value(f.nullif("n", f.lit("one")), 1, True).over(by_a.rowsBetween(-1, 2)),
        f.sum("a").over(by_a.rangeBetween(-1, 0)),
        f.product("a").over(by_a),
    )


def cube(it):
    f = it.f
    keys = it.messy.cube("a", "t")
    return keys.agg(f.count("*"), f.grouping_id(), f.first("c", True).isNull(), f.product("a"))


def pivot(it):
    return it.messy.groupBy("t").pivot("a").sum("b")


def self_join_with_duplicate_names_filled(it):
    words = it.words.alias("x")
    later = it.words.alias("y")
    joined = words.join(later, it.f.col("x.a") + 1 == it.f.col("y.a"), "left")
    return joined.fillna(0).fillna("none").toDF("a", "n", "b", "m")


def all_columns_of_one_side(it):
    renamed = it.words.withColumnRenamed("a", "b")
    return it.words.join(renamed, "n").select(it.words["*"], renamed.b)


def union_by_name(it):
    f = it.f
    other = it.words.select(
        f.struct(f.struct("a", f.col("a").alias("t")).alias("q")).alias("s"), "n"
    )
    third = it.words.select("n", f.col("a").cast("long"))
    return it.messy.select("a", "s").unionByName(other, True).unionByName(third, True)


def lateral_generator_and_subquery(it):
    f = it.f
    elements = it.session.tvf.explode(f.col("l").outer())
    rows = it.messy.lateralJoin(elements).select("a", "col")
    return rows.where(f.col("a") < it.words.select(f.max("a")).scalar())


def missing_values(it):
    df = it.messy.dropna(thresh=4).replace({"x": None, "y": "z"})
    return df.fillna({"b": "1.5", "c": 7}).replace(2, 9, "a")


def summary(it):
    return it.messy.drop("b").summary()


def crosstab(it):
    return it.messy.crosstab("a", "c")


def transposed_and_unpivoted(it):
    return it.messy.select("c", "a", "b").transpose().unpivot("key", None, "c", "value")


def in_schema(it):
    inner = StructType().add("w", "date").add("p", "long")
    return it.messy.to(StructType().add("B", "string").add("z", "long").add("s", inner))


def parts_of_a_split_together(it):
    first, second = it.numbers.randomSplit([1.0, 2.0], 5)
    return first.union(second.filter("id % 2 = 0"))


def samples(it):
    by_key = it.numbers.sampleBy(it.f.col("id") % 3, {0: 0.2, 1: 0.5}, 3)
    return by_key.union(it.numbers.sample(True, 4.0, -7)).union(it.numbers.sample(0.3, 1))


def columns_that_are_no_longer_shown(it):
    words, messy = it.words, it.messy.select("a", "c")
    dropped = words.drop("a").limit(9).distinct().filter("a > 1").select(it.f.length("n"))
    joined = words.join(messy, "a", "full").limit(9).distinct()
    return dropped.union(joined.select(messy.a))


def one_side_of_a_join_with_its_own_union(it):
    both = it.words.union(it.messy.select("a", "c")).withColumnRenamed("n", "m")
    return it.words.join(both, it.words.n == both.m).drop(it.words.a)


def one_of_two_namesakes_filled(it):
    both = it.messy.select("a").alias("x").crossJoin(it.messy.select("a").alias("y"))
    return both.fillna(7, ["y.a"])


def partitions_by_number(it):
    number = it.messy.select((it.messy.a * -2).alias("p"))
    return number.repartitionById(3, "p").select("p", it.f.spark_partition_id())


def nearest_rows(it):
    left = it.words.select("a", (it.words.a % 2).alias("k"))
    right = it.session.sql("select * from values (0, 0), (2, 0), (5, 1), (null, 1) as v(b, k)")
    one, distance = it.f.lit(1), it.f.abs(left.a * 1.1 - right.b)
    return (
        left._joinAsOf(right, "a", "b", on="k", how="left", allowExactMatches=False)
        .union(left._joinAsOf(right, "a", "b", tolerance=one, direction="forward"))
        .union(left._joinAsOf(right, "a", "b", on="k", direction="nearest"))
        .union(left.nearestByJoin(right, distance, 2, "exact", "distance"))
    )


CASES = [
    columns_that_are_no_longer_shown,
    one_side_of_a_join_with_its_own_union,
    one_of_two_namesakes_filled,
    partitions_by_number,
    nearest_rows,
    columns,
    windows,
    cube,
    pivot,
    self_join_with_duplicate_names_filled,
    all_columns_of_one_side,
    union_by_name,
    lateral_generator_and_subquery,
    missing_values,
    summary,
    crosstab,
    transposed_and_unpivoted,
    in_schema,
    parts_of_a_split_together,
    samples,
]


@pytest.mark.parametrize("case", CASES)
def test_a_dataframe_has_sparks_names_types_and_rows(case, our, sparks):
    def answer(df):
        return df.dtypes, sorted(repr(tuple(row)) for row in df.collect())

    assert answer(case(our)) == answer(case(sparks))


def test_statistics_and_metrics_are_sparks(our, sparks):
    def answer(it):
        f, seen = it.f, it.observation()
        total = f.sum(f.col("a") * f.lit(decimal.Decimal("1.5")).cast("decimal(2,1)"))
        metrics = f.count("*").alias("rows"), total.alias("total"), f.max("c").alias("last")
        it.messy.observe(seen, *metrics).collect()
        quantiles = it.messy.approxQuantile(["a", "b"], [0.0, 0.5, 1.0], 0)
        return seen.get, quantiles, it.messy.cov("a", "a")

    assert answer(our) == answer(sparks)


def test_a_column_keeps_its_metadata_until_it_is_computed_anew(our, sparks):
    def answer(it):
        schema = StructType().add("a", "integer", metadata={"comment": "x"}).add("b", "integer")
        df = it.session.createDataFrame([], schema)
        tagged = df.select(df.a.alias("c"), df.a.cast("long").alias("d"), "b").distinct()
        tagged = tagged.withMetadata("b", {"k": 1}).withColumnRenamed("b", "e")
        totals = df.groupBy("a").agg(it.f.max("b").alias("m", metadata={"k": [2]}))
        both = tagged.crossJoin(totals).localCheckpoint(eager=False)
        return [(field.name, field.metadata) for field in both.schema]

    assert answer(our) == answer(sparks)


def test_a_collected_variant_is_the_one_that_spark_gives(spark, ours):
    wide = {f"key {n}": [n, "é" * n, -(7**n), n / 8, n % 2 == 0, None] for n in range(40)}
    text = json.dumps([wide, list(range(300)), 1e300, {}])
    query = f"""
        select parse_json('{text}'), map('k', array(null, named_struct('v', v))), null::variant
        from values (date'2020-01-02'::variant), (x'01'::variant), (1.5f::variant),
            (timestamp'2020-01-02 03:04:05'::variant), (timestamp_ntz'2020-01-02'::variant) as t(v)
    """

    def answer(session):
        rows = session.sql(query).collect()
        return [(a.toPython(), b["k"][0], b["k"][1].v.toPython(), c) for a, b, c in rows]

    assert answer(ours) == answer(spark)


def test_a_view_keeps_the_time_zone_and_the_mode_of_its_creation(ours):
    values = ["hour(timestamp_seconds(id)) as h", "cast(concat('x', id) as int) as n"]
    ours.conf.set("spark.sql.ansi.enabled", "false")
    ours.range(1).createTempView("base")
    ours.table("base").selectExpr(*values).createTempView("of_frame")
    ours.sql(f"create temp view of_text as select {', '.join(values)} from base")
    ours.conf.set("spark.sql.ansi.enabled", "true")
    ours.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    ours.range(1).createOrReplaceTempView("base")
    rows = ours.sql("select *, hour(timestamp_seconds(0)) from of_frame, of_text").collect()
    assert rows == [(0, None, 0, None, 9)]


def test_a_pivot_keeps_the_columns_that_it_first_found(our):
    # Each job draws another value.
    pivot = our.session.sql("select rand() as r").groupBy().pivot("r").count()
    assert pivot.select("*").columns == pivot.select("*").columns


def test_a_long_chain_keeps_its_order_and_the_columns_that_it_has_left_out(our):
    df = our.numbers.withColumn("x", our.f.col("id")).orderBy(our.f.desc("id")).drop("id")
    for step in range(40):
        more = (our.f.col("x") + 1).alias("x")
        df = df.withColumn("x", more) if step < 20 else df.select(more)
    assert df.filter("id < 3").collect() == [(42,), (41,), (40,)]


def test_a_long_chain_keeps_each_new_column_and_computes_none_that_is_not_read(our):
    f, expected = our.f, [[id] for id in range(3)]
    df = our.session.range(3).toDF("c0")
    for step in range(70):
        # Some read a column from far back.
        df = df.withColumn(f"c{step + 1}", f.col(f"c{step}") + f.col(f"c{step // 3}") + 1)
        expected = [[*it, it[step] + it[step // 3] + 1] for it in expected]
        if step == 9:
            df = df.withColumn("fails", 1 / f.col("c0")).withColumn("pair", f.array("c0", "c1"))
    assert [list(it) for it in df.drop("fails", "pair").collect()] == expected
    assert df.select("pair", "c5").collect() == [(it[:2], it[5]) for it in expected]
    guarded = df.withColumnRenamed("c3", "renamed").filter("renamed > 3")
    assert guarded.select("fails").collect() == [(1.0,), (0.5,)]


def test_local_rows_are_split_as_sparks_are_if_a_parallelism_is_set(our, sparks):
    def answers(it):
        rows = [(n, 40.3 * n % 7.1) for n in range(12)]
        df = it.session.createDataFrame(pa.table(list(zip(*rows, strict=True)), ["n", "x"]))
        df = df.filter("n > 0")
        totals = df.select(it.f.avg("x"), it.f.stddev("x"), it.f.kurtosis("x"))
        return [df.randomSplit([1.0, 1.0], 24)[0].collect(), totals.collect()]

    setting = "spark.sql.leafNodeDefaultParallelism"
    whole = answers(sparks)
    assert answers(our) == whole
    try:
        for it in [our, sparks]:
            it.session.conf.set(setting, "4")
        assert answers(our) == answers(sparks) != whole
    finally:
        sparks.session.conf.unset(setting)


def test_tail_has_the_last_rows_of_several_tasks(ours):
    assert [row.id for row in ours.range(0, 30_000, 1, 3).tail(2)] == [29_998, 29_999]


def test_a_dataframe_keeps_its_uuids_between_actions(our):
    df = our.session.range(0, 10, 1, 2).select(our.f.uuid())
    first = sorted(df.collect())
    assert len(set(first)) == 10
    assert sorted(df.collect()) == first


def test_mistakes_and_what_is_missing_are_named(our):
    df, f = our.messy, our.f
    for wrong, exception, words in [
        (df.unionByName(our.words), AnalysisException, "has the column b"),
        (df.fillna(0, ["absent"]), AnalysisException, "absent"),
        (df.select(f.col("`a")), AnalysisException, "backticks"),
        (df.select(df.s.dropFields("p", "q")), AnalysisException, "all the fields"),
        (df.unpivot("t", ["a", "c"], "k", "v"), AnalysisException, "c is STRING"),
        (df.summary("median"), IllegalArgumentException, "median"),
        (df.sample(1.5), IllegalArgumentException, "1.5"),
        (df.zip(df), PySparkException, "zip is not supported"),
    ]:
        with pytest.raises(exception, match=words):
            wrong.schema  # noqa: B018
