"""Tables of other programs that look like a folder of Parquet files."""

import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from desk import contents


def make(desk, *names):
    """Files below `t`. A Parquet file has the one row 1, and the others are empty."""
    for name in names:
        path = desk / "t" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": [1]}), path) if ".parquet" in name else path.touch()


def assert_never_changed(desk, table, folder, name):
    before = contents(table)
    desk.batchctl("compact", folder, "--local", "--sort-by=n").fails(name)
    for mode in ["append", "overwrite"]:
        desk.write("select 5 as n", path=folder, mode=mode).fails(name)
    assert contents(table) == before


def test_no_path_within_an_iceberg_table_is_read_or_changed(desk):
    catalog = SqlCatalog("c", uri=f"sqlite:///{desk / 'c.db'}", warehouse=(desk / "w").as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pa.schema({"n": pa.int64(), "p": pa.string()}))
    with table.update_spec() as spec:
        spec.add_identity("p")
    table.append(pa.table({"n": [1], "p": ["a"]}))
    table.overwrite(pa.table({"n": [2], "p": ["a"]}))
    root = desk / "w/db/t"
    for path in ["db/t/data", "db/t/data/p=a", "db/t/data/*/*.parquet", "**/*.parquet"]:
        desk.query("select n from t", t=f"w/{path}").fails(f"{root} is an Iceberg table")
    for folder in ["data", "data/p=a"]:
        assert_never_changed(desk, root, root / folder, "Iceberg")
    desk.batchctl("vacuum", root, "--older-than=0s", "--force").fails("a catalog keeps")
    assert table.scan().to_arrow()["n"].to_pylist() == [2]


@pytest.mark.parametrize(
    ("log", "folder", "name"),
    [
        (".hoodie/hoodie.properties", "2026/01/31", "Hudi"),
        ("snapshot/snapshot-1", "dt=1/bucket-0", "Paimon"),
        ("metadata/v2.gz.metadata.json", "data/0101/1100", "Iceberg"),
        ("_delta_log/00000000000000000000.json", "Xy", "Delta"),
        ("_SUCCESS", "delta_0000002_0000002_0000", "Hive"),
    ],
)
def test_a_folder_or_a_glob_at_any_depth_of_another_table_is_refused(desk, log, folder, name):
    make(desk, log, f"{folder}/a.parquet", f"{folder}/b.parquet")
    for path in [f"t/{folder}", "t/**/*.parquet", f"[t]/{folder}/*"]:
        desk.query("select n from t", t=path).fails(name)
    assert_never_changed(desk, desk / "t", f"t/{folder}", name)
    assert desk.rows("select n from t", t=f"t/{folder}/a.parquet") == [(1,)]


def test_folders_with_such_names_are_plain_tables_all_the_same(desk):
    make(desk, "metadata/sales.metadata.json", "snapshot/monday", "base_20260131/a.parquet")
    assert desk.rows("select n from t", t="t/base_20260131") == [(1,)]
    write_deltalake(desk / "d", pa.table({"n": [1]}))
    desk.write("select 2 as n", path="d/_exports").ok()
    assert desk.rows("select n from t", t="d/_exports") == [(2,)]
    desk.write("select 2 as n", path="d/_change_data", mode="overwrite").fails("belongs to")


@pytest.mark.parametrize(("prefix", "name"), [("ducklake", "DuckLake"), ("00003-17", "Iceberg")])
def test_files_whose_log_is_elsewhere_are_known_by_their_names(desk, prefix, name):
    make(desk, f"{prefix}-{uuid.uuid4()}.parquet")
    desk.query("select n from t", t="t").fails(name)
    assert_never_changed(desk, desk / "t", "t", name)


def test_a_path_is_judged_by_where_it_leads(desk):
    write_deltalake(desk / "d", pa.table({"n": [1], "p": ["a"]}), partition_by=["p"])
    make(desk, "a.parquet")
    assert desk.rows("select n from t", t="d/../t") == [(1,)]
    (desk / "t/more").symlink_to("../d/p=a")
    for path in ["t", "t/more"]:
        desk.query("select n from t", t=path).fails("is a Delta table")


def test_a_folder_with_a_summary_file_is_read_and_not_changed(desk):
    make(desk, "a.parquet", "b.parquet")
    pq.write_metadata(pq.read_schema(desk / "t/a.parquet"), desk / "t/_metadata")
    assert desk.rows("select count(*) from t", t="t") == [(2,)]
    assert_never_changed(desk, desk / "t", "t", "_metadata")


def test_a_table_that_spark_has_bucketed_is_read_and_not_changed(desk, spark):
    rows = spark.range(10).toDF("n").write.bucketBy(2, "n")
    rows.option("path", str(desk / "t")).saveAsTable("bucketed")
    assert desk.rows("select sum(n) from t", t="t") == [(45,)]
    assert_never_changed(desk, desk / "t", "t", "bucketed")


def test_a_spark_stream_is_read_while_its_log_names_every_file(desk, spark):
    spark.range(4).toDF("n").write.parquet(str(desk / "in"))
    stream = spark.readStream.schema("n long").parquet(str(desk / "in")).writeStream
    stream = stream.option("checkpointLocation", str(desk / "state")).trigger(availableNow=True)
    stream.start(str(desk / "t")).awaitTermination()
    assert desk.rows("select sum(n) from t", t="t") == [(6,)]
    assert_never_changed(desk, desk / "t", "t", "_spark_metadata")
    make(desk, "retried.parquet")
    assert spark.read.parquet(str(desk / "t")).count() == 4
    for path in ["t", "t/*.parquet"]:
        desk.query("select n from t", t=path).fails("retried.parquet", "_spark_metadata")


def test_a_folder_of_databricks_is_read_only_if_every_file_is_committed(desk):
    old, new = (f"part-00000-tid-{id}-{uuid.uuid4()}-1-1-c000.snappy.parquet" for id in (7, 8))
    make(desk, f"p=a/{old}", "p=a/_started_7")
    desk.query("select n from t", t="t").fails(old, "Databricks")
    (desk / "t/p=a/_committed_7").write_text(json.dumps({"added": [old], "removed": []}))
    assert desk.rows("select n from t", t="t") == [(1,)]
    make(desk, f"p=a/{new}", "p=a/_started_8")
    (desk / "t/p=a/_committed_8").write_text(json.dumps({"added": [new], "removed": [old]}))
    desk.query("select n from t", t="t/*/*.parquet").fails(old, "Databricks")
    (desk / "t/p=a" / old).unlink()
    assert desk.rows("select n from t", t="t") == [(1,)]


def test_a_delta_table_that_is_an_iceberg_table_too_is_not_vacuumed(desk):
    write_deltalake(desk / "t", pa.table({"n": [1]}))
    make(desk, "metadata/v1.metadata.json")
    desk.batchctl("vacuum", "t").fails("Iceberg")


def test_a_partition_folder_with_no_value_is_not_left_beside_its_new_rows(desk):
    make(desk, "p=/a.parquet")
    sink = {"path": "t", "partition_by": ["p"]}
    desk.write("select * from s", {"s": "t"}, mode="overwrite-partitions", **sink).fails(
        "folder p="
    )
    desk.write("select * from s", {"s": "t"}, mode="overwrite", **sink).ok()
    assert desk.rows("select * from t", t="t") == [(1, None)]
