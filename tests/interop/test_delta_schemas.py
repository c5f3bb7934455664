"""A Delta table's columns change, and delta-rs reads every version."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import PySparkException

from delta_log import HandMadeTable, actions_of, field, read_delta

TEXT = pa.string()


def append(desk, sql, mode="append", **sink):
    return desk.write(sql, path="t", format="delta", mode=mode, **sink)


def refused(session, statement, words):
    with pytest.raises(PySparkException, match=words):
        session.sql(statement).collect()


def rows_of(frame):
    return sorted((it.asDict(True) for it in frame.collect()), key=lambda row: row["n"])


def nested(n, struct):
    """One row, with `struct` by itself, in an array and in a map."""
    kind = pa.array([struct]).type
    mapped = pa.array([[("k", struct)]], pa.map_(TEXT, kind))
    return pa.table({"n": [n], "s": [struct], "items": [[struct, None]], "by_key": mapped})


def test_fields_are_matched_by_name_and_added_at_every_depth(desk):
    write_deltalake(desk / "t", nested(1, {"a": 1, "b": "x"}))
    wider = nested(2, {"c": 2.5, "B": "y"}).append_column("new", [[True]])
    pq.write_table(wider, desk / "wider.parquet")
    source = {"sources": {"w": "wider.parquet"}}
    append(desk, "select * from w", **source).fails("s.c", "merge_schema")
    append(desk, "select * from w", merge_schema=True, **source).ok()

    def row(n, new=None, **given):
        struct = dict.fromkeys("abc") | given
        return {"n": n, "s": struct, "items": [struct, None], "by_key": [("k", struct)], "new": new}

    expected = [row(1, a=1, b="x"), row(2, True, b="y", c=2.5)]
    # The other reader of delta-rs cannot widen a struct within a map.
    theirs = DeltaTable(desk / "t").to_pyarrow_table().sort_by("n")
    assert theirs.to_pylist() == expected
    ours = desk.rows("select s, items, by_key['k'], new from t order by n", t="t")
    assert ours == [(it["s"], it["items"], it["s"], it["new"]) for it in expected]
    deeper = pa.table({"n": [3], "s": [{"d": 4}]})
    write_deltalake(desk / "t", deeper, mode="append", schema_mode="merge")
    assert desk.rows("select s.a, s.d from t order by n", t="t") == [
        (1, None),
        (None, None),
        (None, 4),
    ]
    assert read_delta(desk / "t", 0) == nested(1, {"a": 1, "b": "x"}).to_pylist()


def test_a_nested_field_that_may_not_be_null_needs_a_value(desk):
    inner = {"type": "struct", "fields": [field("a", nullable=False), field("b")]}
    HandMadeTable(desk / "t", field("n"), field("s", inner))
    append(desk, "select 1 as n, {b: 1} as s").fails("needs a field s.a")
    append(desk, "select 1 as n, {b: 1, a: null::int} as s").fails("s.a has a NULL")
    append(
        desk, "select n, case when n = 1 then {b: 1, a: n} end as s from (values (1), (2)) v(n)"
    ).ok()
    assert read_delta(desk / "t") == [{"n": 1, "s": {"a": 1, "b": 1}}, {"n": 2, "s": None}]


def test_only_overwrite_schema_replaces_the_columns_and_the_partitioning(desk):
    old = pa.table({"n": [1], "p": ["a"]})
    write_deltalake(
        desk / "t", old, partition_by=["p"], configuration={"delta.checkpointInterval": "1"}
    )
    new = "select 'x' as n, 7 as q"
    append(desk, new, "overwrite", partition_by=["q"]).fails("partition_by")
    append(desk, new, partition_by=["q"], overwrite_schema=True).fails("overwrite_schema")
    append(desk, new, "overwrite", partition_by=["q"], overwrite_schema=True).ok()
    metadata = DeltaTable(desk / "t").metadata()
    assert metadata.partition_columns == ["q"]
    assert metadata.configuration == {"delta.checkpointInterval": "1"}
    assert read_delta(desk / "t") == [{"n": "x", "q": 7}]
    assert read_delta(desk / "t", 0) == old.to_pylist()
    desk.batchctl("vacuum", "t", "--older-than=0s", "--force").ok()
    assert not (desk / "t/p=a").exists()


@pytest.mark.parametrize(
    ("mode", "rival", "error"),
    [
        ("none", "'x' as b", None),
        ("none", "'x' as a", "column a"),
        ("name", "'x' as b", "column a"),
    ],
)
def test_appends_that_each_add_a_column_serialise_or_fail(desk, ours, mode, rival, error):
    mapping = f"tblproperties ('delta.columnMapping.mode' = '{mode}')"
    ours.sql(f"create table delta.`{desk / 't'}` (n bigint) using delta {mapping}")
    sink = {"path": "t", "format": "delta", "mode": "append", "merge_schema": True}
    held = desk.hold("staged-0", "run", desk.job("select 1 as n, 5 as a", **sink))
    desk.write(f"select 2 as n, {rival}", **sink).ok()
    desk.release("staged-0")
    if error:
        held.finish().fails("another job", error)
        assert read_delta(desk / "t") == [{"n": 2, rival[-1]: "x"}]
    else:
        held.finish().ok()
        assert read_delta(desk / "t") == [
            {"n": 1, "b": None, "a": 5},
            {"n": 2, "b": "x", "a": None},
        ]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_columns_are_renamed_and_dropped_under_column_mapping(desk, ours, mode):
    path = desk / "t"
    t = f"delta.`{path}`"
    columns = "n int, s struct<a: int, b: string>, items array<struct<x: int>>, `p 1` string"
    properties = f"'delta.columnMapping.mode' = '{mode}', 'delta.checkpointInterval' = '4'"
    values = "named_struct('a', {0}0, 'b', 'b'), array(named_struct('x', 3)), 'p'"
    layout = f"partitioned by (`p 1`) tblproperties ({properties})"
    for statement in [
        f"create table {t} ({columns}) using delta {layout}",
        f"insert into {t} select 1, {values.format(1)}",
        f"insert into {t} select 2, {values.format(2)}",
        f"alter table {t} drop column s.b",
        f"alter table {t} rename column s.a to b",
        f"alter table {t} add columns (s.a int first)",
        f"alter table {t} rename column items.element.x to y",
        f"alter table {t} rename column `p 1` to p",
    ]:
        ours.sql(statement)
    expected = [
        {"n": n, "s": {"a": None, "b": n * 10}, "items": [{"y": 3}], "p": "p"} for n in (1, 2)
    ]
    assert rows_of(ours.sql(f"select * from {t}")) == read_delta(path) == expected
    assert read_delta(path, 1) == [
        {"n": 1, "s": {"a": 10, "b": "b"}, "items": [{"x": 3}], "p 1": "p"}
    ]
    assert (path / f"_delta_log/{4:020}.checkpoint.parquet").exists()

    n, s, _, p = json.loads(actions_of(path, "metaData")[-1]["schemaString"])["fields"]
    physical = "delta.columnMapping.physicalName"
    first, _ = actions_of(path, "add")
    assert first["partitionValues"] == {p["metadata"][physical]: "p"}
    stored = pq.read_schema(next(path.rglob("part-*.parquet"))).field(n["metadata"][physical])
    assert int(stored.metadata[b"PARQUET:field_id"]) == n["metadata"]["delta.columnMapping.id"]
    renamed = s["type"]["fields"][1]["metadata"][physical]
    assert json.loads(first["stats"])["maxValues"][s["metadata"][physical]][renamed] == 10

    # Only the statistics can keep a scan from the file that is missing.
    file = next(path.rglob(first["path"].split("/")[-1]))
    file.rename(desk / "hidden")
    assert rows_of(ours.sql(f"select * from {t} where s.b > 15")) == expected[1:]
    (desk / "hidden").rename(file)
    desk.batchctl("compact", "t", "--local").ok()
    assert read_delta(path) == expected
    assert len(DeltaTable(path).file_uris()) == 1


def test_mapping_by_id_ignores_the_names_in_files(desk):
    def mapped(name, number):
        keys = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"c{number}"}
        return field(name, **keys)

    properties = {"delta.columnMapping.mode": "id", "delta.columnMapping.maxColumnId": "2"}
    columns = [mapped("n", 1), mapped("m", 2)]
    table = HandMadeTable(desk / "t", *columns, properties=properties, readers=["columnMapping"])
    table.add("a.parquet", c1=[20], c2=[10])
    crossed = [
        pa.field(f"c{3 - it}", pa.int64(), metadata={"PARQUET:field_id": str(it)}) for it in (1, 2)
    ]
    pq.write_table(pa.table([[10], [20]], pa.schema(crossed)), table.path / "a.parquet")
    [add] = table.actions("add")
    table.commit({"add": add | {"size": (table.path / "a.parquet").stat().st_size}})
    assert desk.rows("select n, m from t", t="t") == [(10, 20)]


def test_properties_bring_the_protocol_that_they_need(desk, ours):
    path = desk / "t"
    t = f"delta.`{path}`"
    ours.sql(
        f"create table {t} (n int not null comment 'key', v string) using delta comment 'about'"
    )
    table = DeltaTable(path)
    n = table.schema().fields[0]
    assert (n.nullable, n.metadata, table.metadata().description) == (
        False,
        {"comment": "key"},
        "about",
    )
    assert (table.protocol().min_reader_version, table.protocol().min_writer_version) == (1, 2)
    write_deltalake(table, pa.table({"n": pa.array([1], pa.int32()), "v": ["a"]}), mode="append")

    def setting(name, value):
        return f"alter table {t} set tblproperties ('{name}' = '{value}')"

    refused(ours, f"alter table {t} rename column v to w", "needs column mapping")
    refused(ours, f"alter table {t} add columns (`a b` int)", "a b")
    refused(ours, f"alter table {t} add columns (V int)", "already has")
    refused(ours, setting("delta.columnMapping.mode", "id"), "'none' to 'name'")
    refused(ours, setting("delta.constraints.positive", "n > 0"), "constraints.positive")
    refused(ours, setting("delta.mirrorTo", "x"), "delta.mirrorTo")
    ours.sql(setting("DELTA.columnMapping.mode", "Name"))
    protocol = DeltaTable(path).protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (2, 5)
    refused(ours, f"alter table {t} unset tblproperties ('delta.columnMapping.mode')", "'none' to")
    ours.sql(f"alter table {t} rename column v to w")
    ours.sql(f"alter table {t} add columns (at timestamp_ntz after n)")
    protocol = DeltaTable(path).protocol()
    assert sorted(protocol.reader_features) == ["columnMapping", "timestampNtz"]
    assert read_delta(path) == [{"n": 1, "at": None, "w": "a"}]

    ours.sql(f"create or replace table {t} using delta as select 2 as n, 'b' as v")
    assert read_delta(path) == [{"n": 2, "v": "b"}]
    assert read_delta(path, 1) == [{"n": 1, "v": "a"}]
    assert DeltaTable(path).metadata().configuration["delta.columnMapping.maxColumnId"] == "5"


def test_a_constraint_stops_new_rows_but_no_delete(desk, ours):
    t = f"delta.`{desk / 't'}`"
    write_deltalake(
        desk / "t", pa.table({"n": [1, 2]}), configuration={"delta.checkpointInterval": "2"}
    )
    DeltaTable(desk / "t").alter.add_constraint({"positive": "n > 0"})
    refused(ours, f"insert into {t} values (-1)", "constraints.positive")
    refused(ours, f"update {t} set n = -1", "constraints.positive")
    ours.sql(f"delete from {t} where n = 1")
    table = DeltaTable(desk / "t")
    assert read_delta(desk / "t") == [{"n": 2}]
    assert table.metadata().configuration["delta.constraints.positive"] == "n > 0"
    assert table.protocol().min_writer_version == 3


def test_a_change_feed_gets_only_commits_that_need_no_change_files(desk, ours):
    t = f"delta.`{desk / 't'}`"
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(desk / "t", pa.table({"n": [1, 2]}), configuration=feed)
    refused(ours, f"delete from {t} where n = 1", "change files")
    refused(ours, f"update {t} set n = 5", "change files")
    ours.sql(f"insert into {t} values (3)")
    ours.sql(f"delete from {t} where n = 3")
    ours.sql(f"insert overwrite {t} values (4)")
    changes = pa.table(DeltaTable(desk / "t").load_cdf(starting_version=1).read_all()).to_pylist()
    assert sorted((it["_commit_version"], it["_change_type"], it["n"]) for it in changes) == [
        (1, "insert", 3),
        (2, "delete", 3),
        (3, "delete", 1),
        (3, "delete", 2),
        (3, "insert", 4),
    ]


def test_appended_rows_get_the_next_row_ids(desk):
    table = HandMadeTable(desk / "t", writers=["rowTracking", "domainMetadata"])
    append(desk, "select * from (values (1), (2), (3)) v(n)").ok()
    append(desk, "select 4 as n").ok()
    ids = [(it["baseRowId"], it["defaultRowCommitVersion"]) for it in table.actions("add")]
    assert ids == [(0, 1), (3, 2)]
    mark = json.loads(table.actions("domainMetadata")[-1]["configuration"])
    assert mark == {"rowIdHighWaterMark": 3}
