"""What a Delta table's features and properties ask of a reader, a writer and a vacuum."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from delta_log import HandMadeTable, age, field
from desk import contents

RETENTION = "delta.deletedFileRetentionDuration"


def append(desk, sql, mode="append", **sink):
    return desk.write(sql, path="t", format="delta", mode=mode, **sink)


def in_delta_rs(desk):
    return sorted(DeltaTable(desk / "t").to_pyarrow_table().to_pylist(), key=lambda row: row["n"])


@pytest.mark.parametrize("spelling", ["20 days", "INTERVAL 20 Days", "interval 2 weeks 144 hours"])
def test_a_vacuum_keeps_files_for_as_long_as_spark_reads_the_retention(desk, spark, spelling):
    text = spelling.lower().removeprefix("interval")
    assert spark.sql(f"select date '2000-01-01' + interval '{text}'").first()[0].day == 21
    table = HandMadeTable(desk / "t", properties={RETENTION: spelling})
    table.add_and_remove("kept.parquet", 19)
    table.add_and_remove("gone.parquet", 21)
    desk.batchctl("vacuum", "t").ok()
    assert table.data_files() == ["kept.parquet"]
    desk.batchctl("vacuum", "t", "--older-than=1d").fails(RETENTION, "--force")
    assert table.data_files() == ["kept.parquet"]
    desk.batchctl("vacuum", "t", "--older-than=1d", "--force").ok()
    assert table.data_files() == []


def test_our_checkpoint_keeps_the_tombstones_and_the_spelling_of_the_table(desk):
    properties = {RETENTION: "20 Days", "delta.checkpointInterval": "2"}
    table = HandMadeTable(desk / "t", properties=properties)
    table.add_and_remove("kept.parquet", 19)
    table.add_and_remove("gone.parquet", 21)
    append(desk, "select 1 as n").ok()
    [checkpoint] = table.log.glob("*.checkpoint.parquet")
    actions = pq.read_table(checkpoint).to_pylist()
    assert [it["remove"]["path"] for it in actions if it["remove"]] == ["kept.parquet"]
    [metadata] = [it["metaData"] for it in actions if it["metaData"]]
    assert dict(metadata["configuration"]) == properties


@pytest.mark.parametrize("commits_expired", [False, True])
def test_a_longer_age_holds_for_tombstones_that_a_checkpoint_has_dropped(desk, commits_expired):
    table = HandMadeTable(desk / "t")
    table.add_and_remove("old.parquet", 10)
    table.add("live.parquet", n=[1])
    DeltaTable(table.path).create_checkpoint()
    for commit in sorted(table.log.glob("*.json"))[:-1] if commits_expired else []:
        commit.unlink()
    desk.batchctl("vacuum", "t", "--older-than=12d").ok()
    assert table.data_files() == ["live.parquet", "old.parquet"]
    desk.batchctl("vacuum", "t").ok()
    assert table.data_files() == ["live.parquet"]


def test_a_tombstone_with_no_time_is_as_old_as_its_commit(desk):
    table = HandMadeTable(desk / "t")
    table.add("a.parquet", n=[1])
    age(table.path / "a.parquet", 30)
    table.commit({"remove": {"path": "a.parquet", "dataChange": True}})
    desk.batchctl("vacuum", "t").ok()
    assert table.data_files() == ["a.parquet"]


def test_a_vacuum_keeps_files_that_are_named_by_other_paths_or_belong_elsewhere(desk):
    table = HandMadeTable(desk / "t")
    (desk / "link").symlink_to(table.path)
    table.add("a.parquet", logged_as=(desk / "link/a.parquet").as_uri(), n=[1])
    table.add("b.parquet", logged_as="dbfs:/mnt/t/b.parquet", n=[2])
    table.add("c.parquet", n=[3])
    (table.path / "c.parquet").rename(table.path / "target.parquet")
    (table.path / "c.parquet").symlink_to("target.parquet")
    pq.write_table(pa.table({"n": [4]}), table.path / "stray.parquet")
    for file in table.path.glob("*.parquet"):
        age(file, 30)
    desk.batchctl("vacuum", "t").ok()
    assert table.data_files() == ["a.parquet", "b.parquet", "c.parquet", "target.parquet"]

    write_deltalake(desk / "u", pa.table({"n": [1], "p": ["a"]}), partition_by=["p"])
    (desk / "u/p=b").symlink_to(table.path)
    desk.batchctl("vacuum", "u").ok()
    assert len(table.data_files()) == 4


def test_a_vacuum_removes_nothing_if_it_cannot_find_a_live_file(desk):
    table = HandMadeTable(desk / "t")
    table.add("a#1.parquet", n=[1])
    age(table.path / "a#1.parquet", 30)
    desk.batchctl("vacuum", "t").fails("which is not there")
    assert table.data_files() == ["a#1.parquet"]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"properties": {RETENTION: "2 months"}}, RETENTION),
        ({"properties": {"delta.appendOnly": "yes"}}, "delta.appendOnly"),
        ({"properties": {"delta.mirrorTo": "x"}}, "delta.mirrorTo"),
        ({"properties": {"delta.universalFormat.enabledFormats": "hudi"}}, "enabledFormats"),
        ({"properties": {"delta.compatibility.symlinkFormatManifest.enabled": "TRUE"}}, "symlink"),
        ({"writers": ["sidecarIndex"]}, "sidecarIndex"),
    ],
)
def test_a_table_that_we_do_not_understand_is_read_and_never_changed(desk, options, name):
    table = HandMadeTable(desk / "t", **options)
    table.add("a.parquet", n=[1])
    table.add("b.parquet", n=[2])
    table.add_and_remove("old.parquet", 100)
    before = contents(table.path)
    assert desk.rows("select sum(n) from t", t="t") == [(3,)]
    append(desk, "select 3 as n").fails(name)
    desk.batchctl("compact", "t", "--local").fails(name)
    desk.batchctl("vacuum", "t").fails(name)
    assert contents(table.path) == before


def test_a_flag_in_capitals_forbids_an_overwrite(desk):
    HandMadeTable(desk / "t", properties={"delta.appendOnly": "True"}, writers=["appendOnly"])
    append(desk, "select 1 as n").ok()
    append(desk, "select 2 as n", mode="overwrite").fails("can only append")
    assert desk.rows("select n from t", t="t") == [(1,)]


def test_in_commit_timestamps_are_written_however_they_were_turned_on(desk):
    properties = {"delta.enableInCommitTimestamps": "TRUE"}
    table = HandMadeTable(desk / "t", properties=properties, writers=["inCommitTimestamp"])
    table.commit({"commitInfo": {"inCommitTimestamp": 5}})
    append(desk, "select 1 as n").ok()
    assert table.actions("commitInfo")[-1]["inCommitTimestamp"] > 5


def test_the_mapping_mode_is_read_in_any_case_or_refused(desk):
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "c1"}
    for mode in ["NAME", "hashed"]:
        properties = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "1"}
        column = field("n", **mapping)
        table = HandMadeTable(desk / mode, column, properties=properties, readers=["columnMapping"])
        table.add("a.parquet", c1=[1])
        table.add("b.parquet", c1=[2])
    assert desk.rows("select sum(n) from t", t="NAME") == [(3,)]
    desk.batchctl("compact", "NAME", "--local").ok()
    [compacted] = (desk / "NAME").glob("part-*.parquet")
    assert sorted(pq.read_table(compacted)["c1"].to_pylist()) == [1, 2]
    desk.query("select n from t", t="hashed").fails("delta.columnMapping.mode", "hashed")


@pytest.mark.parametrize(
    ("column", "word"),
    [
        (field("v", "variant"), "variant"),
        (field("v", {"type": "array", "elementType": "variant", "containsNull": True}), "variant"),
        (field("v", "interval day to second"), "interval"),
        (field("v", "string", __COLLATIONS={"v": "spark.UTF8_LCASE"}), "collation"),
    ],
)
def test_a_column_that_we_would_misread_is_refused_and_the_others_are_read(desk, column, word):
    table = HandMadeTable(desk / "t", field("n"), column, readers=["variantType"])
    table.add("a.parquet", n=[1])
    table.add("b.parquet", n=[2])
    assert desk.rows("select sum(n) from t", t="t") == [(3,)]
    desk.query("select * from t", t="t").fails("column v", word)
    desk.batchctl("compact", "t", "--local").fails(word)
    append(desk, "select 1 as n").fails(word)


def test_a_column_with_a_default_must_be_given(desk):
    columns = [field("n"), field("a", CURRENT_DEFAULT="7"), field("b", CURRENT_DEFAULT="NULL")]
    HandMadeTable(desk / "t", *columns, writers=["allowColumnDefaults"])
    append(desk, "select 1 as n").fails("column a", "default 7")
    append(desk, "select 1 as n, 2 as a").ok()
    assert desk.rows("select * from t", t="t") == [(1, 2, None)]


def test_a_column_with_a_default_that_is_added_meanwhile_stops_the_commit(desk):
    table = HandMadeTable(desk / "t", writers=["allowColumnDefaults"])
    job = desk.job("select 1 as n", path="t", format="delta", mode="append")
    held = desk.hold("staged-0", "run", job)
    schema = {"type": "struct", "fields": [field("n"), field("a", CURRENT_DEFAULT="7")]}
    table.commit({"metaData": table.metadata | {"schemaString": json.dumps(schema)}})
    desk.release("staged-0")
    held.finish().fails("column a", "default")


def test_rules_in_a_columns_metadata_are_kept_or_refused(desk):
    code = field("code", "string", __CHAR_VARCHAR_TYPE_STRING="varchar(2)")
    HandMadeTable(desk / "t", field("n"), code)
    append(desk, "select 1 as n, 'äö' as code").ok()
    append(desk, "select 2 as n, 'abc' as code").fails("column code", "2 characters")
    assert in_delta_rs(desk) == [{"n": 1, "code": "äö"}]

    HandMadeTable(desk / "u", field("n"), field("m", **{"delta.generationExpression": "n + 1"}))
    desk.write("select 1 as n", path="u", format="delta", mode="append").fails("generationExpr")


def test_an_empty_string_is_no_value_for_a_partition_that_may_not_be_null(desk):
    HandMadeTable(desk / "t", field("n"), field("p", "string", False), partition_by=["p"])
    append(desk, "select 1 as n, '' as p", partition_by=["p"]).fails("column p", "empty string")
    assert in_delta_rs(desk) == []


def test_partition_columns_are_in_the_files_if_the_table_asks(desk):
    columns, feature = [field("n"), field("p", "string")], "materializePartitionColumns"
    table = HandMadeTable(desk / "t", *columns, writers=[feature], partition_by=["p"])
    append(desk, "select 1 as n, 'a' as p", partition_by=["p"]).ok()
    [file] = table.path.glob("p=a/*.parquet")
    assert pq.ParquetFile(file).read().to_pylist() == [{"n": 1, "p": "a"}]
    assert desk.rows("select * from t", t="t") == [(1, "a")]


def test_statistics_cover_the_columns_that_the_table_names(desk):
    inner = {"type": "struct", "fields": [field("x")]}
    columns = [field("n"), *(field(f"c{it}") for it in range(40)), field("s", inner)]
    properties = {"delta.dataSkippingStatsColumns": "c38, s.x"}
    features = ["clustering", "domainMetadata"]
    table = HandMadeTable(desk / "t", *columns, properties=properties, writers=features)
    clustering = json.dumps({"clusteringColumns": [["c39"]]})
    domain = {"domain": "delta.clustering", "configuration": clustering, "removed": False}
    table.commit({"domainMetadata": domain})
    append(desk, "select 1 as n, 2 as c38, 3 as c39, {x: 4} as s").ok()
    [add] = table.actions("add")
    assert json.loads(add["stats"])["maxValues"] == {"c38": 2, "c39": 3, "s": {"x": 4}}


def test_an_instant_that_names_a_partition_says_that_it_is_in_utc(desk):
    instant = datetime(2026, 3, 1, 23, 30, 0, 250000, tzinfo=UTC)
    pq.write_table(pa.table({"n": [1], "at": [instant]}), desk / "in.parquet")
    for _ in range(2):
        sink = {"sources": {"s": "in.parquet"}, "partition_by": ["at"]}
        append(desk, "select * from s", mode="overwrite-partitions", **sink).ok()
    assert in_delta_rs(desk) == [{"n": 1, "at": instant}]
    assert (
        '"2026-03-01T23:30:00.250000Z"' in min((desk / "t/_delta_log").glob("*.json")).read_text()
    )


def test_a_log_with_no_checkpoint_gets_one_from_the_first_append(desk):
    table = HandMadeTable(desk / "t")
    for n in range(12):
        table.add(f"{n}.parquet", n=[n])
    append(desk, "select 12 as n").ok()
    assert [it.name[:20] for it in table.log.glob("*.parquet")] == [f"{13:020}"]
    assert [row["n"] for row in in_delta_rs(desk)] == list(range(13))
