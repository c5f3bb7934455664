"""A client's own rows, ranges, partitioning, caches and checkpoints."""

import datetime
import decimal
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as spark_functions
from pyspark.sql.connect import functions as F
from pyspark.storagelevel import StorageLevel

TASK = "spark_partition_id() as task"


def tuples(frame):
    return [tuple(row) for row in frame.collect()]


def by_task(frame, column="id"):
    tasks = {}
    for task, value in tuples(frame.selectExpr(TASK, column)):
        tasks.setdefault(task, []).append(value)
    return tasks


def test_local_rows_have_the_schema_and_the_values_that_spark_gives_them(spark, ours):
    schema = (
        "n int not null, n string, at timestamp, day date, took interval day to second,"
        " price decimal(9, 2), raw binary, tags map<string, array<double>>,"
        " pair struct<a: int not null, b: array<string>>"
    )
    at, took = datetime.datetime(2024, 2, 29, 1, 2, 3, 4), datetime.timedelta(1, 2, 3)
    long = "longer than a view holds"
    rows = [
        (1, long, at, at.date(), took, decimal.Decimal("1.5"), b"\0", {"k": [0.5]}, (1, [long])),
        (2, *[None] * 8),
    ]
    for given in [rows, []]:
        expected, found = (it.createDataFrame(given, schema) for it in (spark, ours))
        assert found.schema.jsonValue() == expected.schema.jsonValue()
        assert tuples(found.filter("true")) == tuples(expected)


def test_local_rows_may_have_any_layout_or_no_columns(ours):
    frame = pd.DataFrame({"kind": pd.Categorical(["b", "a", "b"]), "list": [[1], [], [2, 3]]})
    assert tuples(ours.createDataFrame(frame[1:])) == [("a", []), ("b", [2, 3])]
    assert ours.createDataFrame([(), (), ()], "struct<>").count() == 3


def test_many_local_rows_are_read_by_several_tasks_in_their_order(ours):
    numbers = range(300_000)
    table = pa.table({"id": numbers, "text": [f"this is the text of row {n}" for n in numbers]})
    found = ours.createDataFrame(table).selectExpr("*", TASK).toArrow()
    assert found.select(["id", "text"]).to_pydict() == table.to_pydict()
    assert len(found["task"].unique()) > 1


def test_a_range_has_the_partitions_of_spark(spark, ours):
    def ranges(session):
        return [by_task(session.range(*it)) for it in [(10, -7, -3, 4), (3, 3, 1, 2)]]

    assert ranges(ours) == ranges(spark)
    assert ours.range(1).schema == spark.range(1).schema
    widest = (-(2**63), 2**63 - 1, 2**62)
    assert tuples(ours.range(*widest, 3)) == [(n,) for n in range(*widest)]
    assert tuples(ours.range(10**15).limit(2)) == [(0,), (1,)]


def test_a_repartition_by_keys_puts_each_row_where_spark_does(spark, ours):
    def tasks(session, functions):
        rows = session.range(0, 40, 1, 3).selectExpr("id", "id % 7 as k", "'x' as k2", "0 as k2")
        spread = rows.repartition(5, "k", functions.lit("a")).filter("id > 3 and id * id != 25")
        return by_task(spread.sortWithinPartitions(functions.expr("-id")))

    assert tasks(ours, F) == tasks(spark, spark_functions)


def test_the_other_partitionings_keep_their_promises(ours):
    rows = ours.range(0, 60, 1, 4)
    assert [len(it) for it in by_task(rows.repartition(3)).values()] == [20, 20, 20]
    assert tuples(rows.selectExpr(TASK).limit(17)) == [(0,)] * 15 + [(1,)] * 2
    assert rows.repartition(3).filter("spark_partition_id() = 1").count() == 20

    ranges = by_task(rows.repartitionByRange(3, F.desc("id")))
    assert [set(it) for it in ranges.values()] == [set(range(n, n + 20)) for n in (40, 20, 0)]

    keys = by_task(rows.selectExpr("id % 5 as k").repartition("k"), "k").values()
    assert sorted(key for own in keys for key in set(own)) == list(range(5))

    joined = rows.repartitionByRange(4, F.desc("id")).sortWithinPartitions(F.desc("id")).coalesce(1)
    assert by_task(joined) == {0: list(range(59, -1, -1))}


def test_a_function_and_a_write_get_each_partition_sorted(ours, tmp_path):
    def whole(batches):
        yield pa.record_batch({"ids": [[n for it in batches for n in it["id"].to_pylist()]]})

    rows = ours.range(0, 30, 1, 2).repartition(3).sortWithinPartitions(F.desc("id"))
    rows.write.parquet(str(tmp_path / "out"))
    files = [pq.read_table(it)["id"].to_pylist() for it in (tmp_path / "out").glob("*.parquet")]
    for tasks in [files, [ids for (ids,) in tuples(rows.mapInArrow(whole, "ids array<long>"))]]:
        assert [len(ids) for ids in tasks] == [10, 10, 10]
        assert all(ids == sorted(ids, reverse=True) for ids in tasks)


def test_a_cache_is_computed_once_and_keeps_its_columns_and_partitions(ours):
    left, right = ours.range(0, 6, 1, 3), ours.range(3, 9)
    joined = left.join(F.broadcast(right), left.id == right.id, "left")
    rows = joined.withColumn("token", F.expr("uuid()"))
    rows.createOrReplaceTempView("made_before")
    assert rows.cache().storageLevel == StorageLevel.MEMORY_AND_DISK_DESER
    with ThreadPoolExecutor() as threads:
        columns = [left.id, right.id, "token", F.spark_partition_id()]
        first, second = threads.map(tuples, [rows.select(*columns)] * 2)
    assert first == second
    assert sorted((a, b, task) for a, b, _, task in first) == [
        (n, n if n >= 3 else None, n // 2) for n in range(6)
    ]
    tokens = [(token,) for _, _, token, _ in first]
    assert tuples(ours.sql("select token from made_before")) == tokens

    assert rows.unpersist().storageLevel == StorageLevel.NONE
    assert not set(tuples(rows.select("token"))) & set(tokens)


def test_a_cache_outlives_its_files_until_the_session_writes_there(ours, tmp_path):
    folder = tmp_path / "table"
    folder.mkdir()
    pq.write_table(pa.table({"id": [2, 1], "k": ["a", "a"]}), folder / "1.parquet")
    rows = ours.read.parquet(str(folder)).sort("id").cache()
    assert rows.count() == 2
    shutil.rmtree(folder)
    assert tuples(rows.dropDuplicates(["k"])) == [(1, "a")]

    rows.withColumn("id", rows.id + 10).write.parquet(str(folder))
    assert tuples(rows) == [(11, "a"), (12, "a")]


def test_a_filter_may_use_a_column_that_a_cache_has_left_out(ours):
    rows = ours.range(4).selectExpr("id", "id * 2 as twice").select("twice").cache()
    assert tuples(rows.filter("id > 1")) == [(4,), (6,)]
    with pytest.raises(AnalysisException, match="nowhere"):
        rows.filter("nowhere > 1").collect()


def test_a_checkpoint_is_made_when_asked_and_lasts_while_something_reads_it(ours, tmp_path):
    folder = tmp_path / "table"
    folder.mkdir()
    pq.write_table(pa.table({"id": [1]}), folder / "1.parquet")
    rows = ours.sql(f"select * from parquet.`{folder}`")
    eager, lazy = rows.localCheckpoint(), rows.localCheckpoint(eager=False)
    pq.write_table(pa.table({"id": [2]}), folder / "1.parquet")
    assert tuples(eager.union(lazy)) == [(1,), (2,)]

    eager.createOrReplaceTempView("kept")
    del eager
    shutil.rmtree(folder)
    assert tuples(ours.table("kept").union(lazy)) == [(1,), (2,)]


def test_a_checkpoint_of_sorted_rows_keeps_their_first_for_each_key(ours):
    rows = ours.range(0, 60_000, 1, 4).selectExpr("id % 3 as k", "id")
    kept = rows.orderBy("id", ascending=False).localCheckpoint().coalesce(2)
    assert sorted(tuples(kept.dropDuplicates(["k"]))) == [(0, 59_997), (1, 59_998), (2, 59_999)]
