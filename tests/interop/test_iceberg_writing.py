"""What we write to Iceberg tables, as pyiceberg reads it, prunes it and writes after it."""

import json
import math
import shutil
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import transforms
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo, IsNaN, IsNull
from pyiceberg.partitioning import _to_partition_representation
from pyiceberg.table import StaticTable

from desk import contents

LONG = "z" * 15 + "\U0010ffff" + "tail"
ROWS = pa.table(
    {
        "id": pa.array([1, -7, 2**40, 4, None], pa.int64()),
        "small": pa.array([-11, 0, 19, None, 5], pa.int32()),
        "the text": ["naïve é", "", LONG, None, "a/b"],
        "price": pa.array(
            [Decimal("-1.28"), Decimal("1.28"), Decimal("14.20"), None, Decimal("0.00")],
            pa.decimal128(9, 2),
        ),
        "ratio": [math.nan, -0.0, 2.5, None, -math.inf],
        "day": [date(1969, 12, 31), date(1970, 1, 1), date(2026, 2, 28), None, date(1, 1, 1)],
        "at": pa.array([-1, 0, 1_770_000_000_123_456, None, -(10**15)], pa.timestamp("us", "UTC")),
        "local": pa.array([-1, 3_600_000_000, 5, None, 7], pa.timestamp("us")),
        "blob": [b"\xff" * 20, b"", b"\x00\x01\x02\x03", None, b"abc"],
        "flag": [True, False, True, None, False],
        "nested": [{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}, {"a": 4, "b": None}, None],
        "pairs": pa.array(
            [[("k", 1)], [], None, [("n", None)], []], pa.map_(pa.string(), pa.int32())
        ),
    }
)
ALL = ["--older-than=0s", "--force"]
SOME = "SELECT * FROM VALUES (1, 'a'), (2, 'a'), (3, ''), (4, NULL) AS t(id, p)"


@pytest.fixture
def catalog(desk):
    made = SqlCatalog("c", uri=f"sqlite:///{desk / 'c.db'}", warehouse=f"file://{desk.root}")
    made.create_namespace("n")
    yield made
    made.close()


def as_folder(table):
    """Takes a table from its catalog, and gives its metadata the name that a folder's has."""
    latest = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(latest, latest.with_name("v1.metadata.json"))
    for file in latest.parent.glob("0*.metadata.json"):
        file.unlink()
    latest.with_name("version-hint.text").write_text("1")
    return latest.parents[1]


def load(folder):
    return StaticTable.from_metadata(str(folder))


def read(table, **scan):
    """As text, in which NaN equals itself."""
    table = load(table) if isinstance(table, Path) else table
    return sorted(map(repr, table.scan(**scan).to_arrow().to_pylist()))


def ids(table, **scan):
    table = load(table) if isinstance(table, Path) else table
    return sorted(table.scan(**scan).to_arrow()["id"].to_pylist())


def write(desk, sql, path, mode="append", sources=None, **sink):
    return desk.write(sql, sources, path=path, format="iceberg", mode=mode, **sink)


def submit_to_a_new_cluster(desk, *args):
    desk.cluster_up("--workers=1")
    desk.batchctl("submit", *args).ok()
    desk.cluster_down()
    shutil.rmtree(desk / ".cluster", ignore_errors=True)


def script(desk, sql):
    return desk.batchctl("run", "--warehouse=lake", "-e", sql)


def test_every_type_has_its_field_ids_and_bounds_that_prune(desk, catalog):
    pq.write_table(ROWS, desk / "in.parquet")
    write(desk, "SELECT * FROM src", "t", sources={"src": "in.parquet"}, max_rows_per_file=2).ok()
    table = load(desk / "t")
    assert table.format_version == 2
    assert read(table) == sorted(map(repr, ROWS.to_pylist()))

    files = [task.file for task in table.scan().plan_files()]
    stored = pq.read_schema(files[0].file_path.removeprefix("file://"))
    element = stored.field("nested").type.field("b").type.value_field
    assert int(element.metadata[b"PARQUET:field_id"]) == (
        table.schema().find_field("nested.b.element").field_id
    )
    for name in ROWS.column_names[:10]:
        for value in ROWS[name].to_pylist():
            if value is None:
                test = IsNull(name)
            else:
                test = EqualTo(name, value) if value == value else IsNaN(name)
            if " " not in name or value is not None:
                assert table.scan(row_filter=test).to_arrow().num_rows > 0, test
    assert len(list(table.scan(row_filter="id = -7").plan_files())) == 1
    assert len(list(table.scan(row_filter="nested.a = 4").plan_files())) == 1
    assert len(list(table.scan(row_filter=IsNaN("ratio")).plan_files())) == 1
    text = table.schema().find_field("the text")
    uppers = [file.upper_bounds.get(text.field_id) for file in files]
    assert "z" * 14 + "{" in [from_bytes(text.field_type, it) for it in uppers if it]

    # pyiceberg goes on with the table under its own catalog, and we then leave it to that.
    latest = f"file://{desk / 't/metadata/v1.metadata.json'}"
    registered = catalog.register_table("n.t", latest)
    registered.delete("id = 4")
    registered.append(ROWS.slice(0, 1))
    assert desk.rows("SELECT count(*), count(id) FROM t", t="t") == [(5, 4)]
    before = contents(desk / "t")
    write(desk, "SELECT 9 AS id", "t").fails("a catalog keeps")
    desk.batchctl("vacuum", "t", *ALL).fails("a catalog keeps")
    assert contents(desk / "t") == before


PARTITIONINGS = {
    "times": [
        ("day", transforms.MonthTransform()),
        ("at", transforms.HourTransform()),
        ("local", transforms.YearTransform()),
        ("at", transforms.BucketTransform(97)),
        ("at", transforms.IdentityTransform()),
        ("day", transforms.BucketTransform(97)),
        ("nested.a", transforms.IdentityTransform()),
    ],
    "values": [
        ("at", transforms.DayTransform()),
        ("flag", transforms.IdentityTransform()),
        *[
            (name, transform)
            for name in ["id", "small", "the text", "price", "blob"]
            for transform in [
                transforms.IdentityTransform(),
                transforms.BucketTransform(1000),
                transforms.TruncateTransform(3),
            ]
        ],
    ],
}


@pytest.mark.parametrize(("name", "version"), [("times", 1), ("values", 2)])
def test_rows_get_the_partitions_that_pyiceberg_computes(desk, catalog, name, version):
    made = catalog.create_table("n.t", ROWS.schema, properties={"format-version": version})
    with made.update_spec() as spec:
        for place, (column, transform) in enumerate(PARTITIONINGS[name]):
            spec.add_field(column, transform, f"part {place}")
    folder = as_folder(made)
    pq.write_table(pa.concat_tables([ROWS] * 3), desk / "in.parquet", row_group_size=5)
    write(desk, "SELECT * FROM src", folder, sources={"src": "in.parquet"}).ok()

    table = load(folder)
    files = [task.file for task in table.scan().plan_files()]
    assert [file.record_count for file in files] == [3] * 5
    for file in files:
        row = pq.read_table(file.file_path.removeprefix("file://")).flatten().to_pylist()[0]
        for place, (column, transform) in enumerate(PARTITIONINGS[name]):
            source = table.schema().find_type(column)
            value = _to_partition_representation(source, row[column])
            assert file.partition[place] == transform.transform(source)(value), (column, transform)
    assert ids(table, row_filter=EqualTo("at", datetime(1970, 1, 1, tzinfo=UTC))) == [-7] * 3

    write(
        desk,
        "SELECT * FROM src WHERE id = -7 LIMIT 1",
        folder,
        "overwrite-partitions",
        {"src": "in.parquet"},
    ).ok()
    assert desk.rows("SELECT count(*), count_if(id = -7) FROM t", t=folder) == [(13, 1)]


def test_each_mode_leaves_a_snapshot_that_pyiceberg_reads(desk):
    write(desk, SOME, "t", "error-if-exists", partition_by=["p"]).ok()
    job = desk.job("SELECT 5 AS id, 'b' AS p", path="t", format="iceberg", mode="append")
    submit_to_a_new_cluster(desk, job, "--id=night")
    write(desk, "SELECT 6 AS id, '' AS p", "t", "overwrite-partitions").ok()
    write(
        desk, "SELECT 7 AS id, 'a' AS p, named_struct('x', 1) AS more", "t", merge_schema=True
    ).ok()
    desk.batchctl("compact", "t", "--local").ok()
    write(
        desk,
        "SELECT 8L AS id, 1 AS q",
        "t",
        "overwrite",
        overwrite_schema=True,
        bucket_by=["id"],
        buckets=4,
    ).ok()

    table = load(desk / "t")
    assert [
        (it.summary.operation.value, ids(table, snapshot_id=it.snapshot_id))
        for it in table.snapshots()
    ] == [
        ("append", [1, 2, 3, 4]),
        ("append", [1, 2, 3, 4, 5]),
        ("overwrite", [1, 2, 4, 5, 6]),
        ("append", [1, 2, 4, 5, 6, 7]),
        ("replace", [1, 2, 4, 5, 6, 7]),
        ("overwrite", [8]),
    ]
    assert [it.summary["total-records"] for it in table.snapshots()] == list("455661")
    first, second = [
        {it.manifest_path for it in at.manifests(table.io)} for at in table.snapshots()[:2]
    ]
    assert first < second
    assert [str(it.transform) for it in table.spec().fields] == ["bucket[4]"]
    write(desk, "SELECT 9 AS id, 1 AS q", "t", partition_by=["q"]).fails("bucket[4] of id")

    # The key outlives its snapshot.
    assert desk.batchctl("vacuum", "t", *ALL, "--json").json()["removed"]
    submit_to_a_new_cluster(desk, job, "--id=night")
    assert (ids(desk / "t"), len(load(desk / "t").snapshots())) == ([8], 1)
    assert len(list(desk.root.glob("t/data/*"))) == 1


def test_required_columns_uuids_and_the_modes_of_metrics(desk, catalog):
    inner = pa.struct([pa.field("x", pa.int32(), nullable=False)])
    schema = pa.schema(
        [
            pa.field("id", pa.int32(), nullable=False),
            ("s", inner),
            ("u", pa.uuid()),
            ("secret", pa.string()),
        ]
    )
    properties = {
        "write.metadata.metrics.column.secret": "counts",
        "commit.manifest.min-count-to-merge": "2",
    }
    made = catalog.create_table("n.t", schema, properties=properties)
    with made.update_spec() as spec:
        spec.add_field("u", transforms.BucketTransform(1000))
    folder, key = as_folder(made), uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")

    write(desk, "SELECT CAST(NULL AS int) AS id", folder).fails("id", "NULL")
    write(desk, "SELECT 1 AS id, named_struct('x', CAST(NULL AS int)) AS s", folder).fails("s.x")
    for number in range(3):
        write(desk, f"SELECT {number} AS id, '{key}' AS u, 'hush' AS secret", folder).ok()
    table = load(folder)
    assert table.scan().to_arrow()["u"].to_pylist() == [key] * 3
    assert ids(table, row_filter=EqualTo("u", key)) == [0, 1, 2]
    assert len(table.current_snapshot().manifests(table.io)) == 2
    assert not any(b"hush" in it for it in contents(folder / "metadata").values())

    metadata = folder / "metadata/v4.metadata.json"
    metadata.write_text(
        json.dumps(json.loads(metadata.read_text()) | {"format-version": 3, "next-row-id": 0})
    )
    write(desk, "SELECT 1 AS id", folder).fails("format version 3")


@pytest.mark.parametrize("version", [1, 2])
def test_a_vacuum_keeps_what_a_tag_needs_and_nothing_that_was_erased(desk, catalog, version):
    def rows(*names):
        return pa.table({"id": [len(it) for it in names], "name": names})

    made = catalog.create_table("n.t", rows("a").schema, properties={"format-version": version})
    made.append(rows("tagged"))
    made.manage_snapshots().create_tag(made.current_snapshot().snapshot_id, "kept").commit()
    made.overwrite(rows("to-be-erased", "stays"))
    made.delete("id = 12")
    folder = as_folder(made)
    (folder / "data/notes.txt").write_text("mine")

    assert desk.batchctl("vacuum", folder, "--json").json()["removed"] == []
    planned = desk.batchctl("vacuum", folder, *ALL, "--dry-run", "--json").json()
    assert all(Path(it).exists() for it in planned["removed"])
    assert desk.batchctl("vacuum", folder, *ALL, "--json").json() == planned
    table = load(folder)
    assert (ids(table), ids(table, snapshot_id=table.refs()["kept"].snapshot_id)) == ([5], [6])
    assert (folder / "data/notes.txt").exists()
    assert len(list(folder.glob("data/*.parquet"))) == 2
    # pyiceberg compresses its manifests, so they are read as well as searched.
    manifests = [it for at in table.snapshots() for it in at.manifests(table.io)]
    assert len(list(folder.glob("metadata/*-m*.avro"))) == len(
        {it.manifest_path for it in manifests}
    )
    entries = [
        it for at in manifests for it in at.fetch_manifest_entry(table.io, discard_deleted=False)
    ]
    assert not any(
        b"to-be-erased" in it.data_file.upper_bounds.values()
        for it in entries
        if it.data_file.upper_bounds
    )
    assert not any(b"to-be-erased" in it for it in contents(folder).values())


def test_a_job_that_loses_a_race_or_meets_a_vacuum_still_commits_once(desk):
    def job(number):
        return desk.job(f"SELECT {number} AS id", path="t", format="iceberg", mode="append")

    # Both set out to create the table.
    held = desk.hold("commit-step-log-next", "run", job(1))
    write(desk, "SELECT 2 AS id", "t").ok()
    desk.release("commit-step-log-next")
    held.finish().ok()
    assert ids(desk / "t") == [1, 2]

    killed = desk.hold("commit-step-log", "run", job(3))
    killed.kill()
    killed.finish()
    held = desk.hold("commit-step-manifests", "run", job(4))
    desk.batchctl("vacuum", "t", *ALL).ok()
    desk.release("commit-step-manifests")
    held.finish().fails("vacuum")
    assert ids(desk / "t") == [1, 2, 3]


@pytest.mark.parametrize("version", [1, 2])
def test_statements_change_columns_and_partitioning(desk, version):
    script(
        desk,
        f"""
        CREATE TABLE t (id BIGINT NOT NULL COMMENT 'key', at TIMESTAMP, old STRING,
            l ARRAY<STRUCT<a: INT>>) USING iceberg PARTITIONED BY (days(at), bucket(2, id))
            TBLPROPERTIES ('format-version' = '{version}');
        INSERT INTO t VALUES (1, TIMESTAMP '2026-01-01 10:00:00', 'x', array(named_struct('a', 1)));
        ALTER TABLE t RENAME COLUMN at TO seen;
        ALTER TABLE t DROP COLUMN old;
        ALTER TABLE t ADD COLUMNS (old STRING FIRST, l.element.b INT);
        ALTER TABLE t DROP PARTITION FIELD bucket(2, id);
        ALTER TABLE t ADD PARTITION FIELD truncate(2, old);
        INSERT INTO t VALUES ('erased', 2, NULL, NULL), ('yes', 3, NULL, array());
        DELETE FROM t WHERE id = 2
        """,
    ).ok()
    table = load(desk / "lake/t")
    assert table.format_version == version
    assert (table.schema().find_field("id").required, table.schema().find_field("id").doc) == (
        True,
        "key",
    )
    assert sorted(
        table.scan(selected_fields=["old", "id", "l"]).to_arrow().to_pylist(),
        key=lambda it: it["id"],
    ) == [
        {"old": None, "id": 1, "l": [{"a": 1, "b": None}]},
        {"old": "yes", "id": 3, "l": []},
    ]
    dropped = ["void"] if version == 1 else []
    assert [str(it.transform) for it in table.spec().fields] == ["day", *dropped, "truncate[2]"]
    assert ids(table, row_filter="old = 'yes'") == [3]
    script(desk, "ALTER TABLE t DROP COLUMN seen").fails("must keep column seen")
    write(desk, "SELECT 1 AS id", "lake/t", "overwrite-partitions").fails("earlier partitioning")

    first = table.snapshots()[0]
    script(desk, f"RESTORE TABLE t TO VERSION AS OF {first.snapshot_id}").ok()
    restored = load(desk / "lake/t")
    assert read(restored) == read(table, snapshot_id=first.snapshot_id)
    assert (restored.spec().spec_id, list(restored.refs())) == (0, ["main"])
    desk.batchctl("vacuum", "lake/t", *ALL).ok()
    assert not any(b"erased" in it for it in contents(desk / "lake").values())
    assert ids(desk / "lake/t") == [1]


def test_a_backfill_knows_its_days_after_an_overwrite_a_restore_and_an_expiry(desk):
    sql = "SELECT day(CAST($date AS date)) AS id"
    job = desk.job(sql, more="params.date = {}", path="lake/t", format="iceberg", mode="append")

    def run_days(last):
        days = ["--from=2026-01-01", f"--to=2026-01-0{last}", "--parallel=1"]
        ran = desk.batchctl("backfill", job, "--local", "--param=date", "--json", *days).json()
        return [int(it["day"][-1]) for it in ran["days"] if it["state"] != "skipped"]

    assert run_days(3) == [1, 2, 3]
    second = load(desk / "lake/t").snapshots()[1].snapshot_id
    write(desk, "SELECT 9 AS id", "lake/t", "overwrite").ok()
    script(desk, f"RESTORE TABLE t TO VERSION AS OF {second}").ok()
    desk.batchctl("vacuum", "lake/t", *ALL).ok()
    assert run_days(4) == [3, 4]
    assert ids(desk / "lake/t") == [1, 2, 3, 4]


def test_in_a_bucket_and_in_a_catalog_files_are_written_in_place(desk, seaweed):
    desk.env |= seaweed.catalog_env()
    seaweed.s3.create_bucket(Bucket="folders")
    write(desk, SOME, "s3://folders/t", partition_by=["p"]).ok()
    write(desk, "SELECT 5 AS id, 'a' AS p", "s3://folders/t", "overwrite-partitions").ok()
    desk.batchctl("vacuum", "s3://folders/t", *ALL).ok()
    catalog = seaweed.pyiceberg()
    assert ids(StaticTable.from_metadata("s3://folders/t", catalog.properties)) == [3, 4, 5]
    keys = [it["Key"] for it in seaweed.s3.list_objects_v2(Bucket="folders")["Contents"]]
    assert sum(key.endswith(".parquet") for key in keys) == 3

    def statements(sql):
        return ["run", seaweed.catalog_flag(), "-e", sql]

    create = "CREATE NAMESPACE lake.fence; CREATE TABLE lake.fence.t USING iceberg AS SELECT 1 id"
    desk.batchctl(*statements(create)).ok()
    first = catalog.load_table("fence.t").current_snapshot().snapshot_id
    undone = f"DELETE FROM lake.fence.t; RESTORE TABLE lake.fence.t TO VERSION AS OF {first}"
    desk.batchctl(*statements(undone)).ok()

    # Nothing tells a vacuum of this job, so it must keep the job from committing.
    held = desk.hold("commit-step-log-next", *statements("INSERT INTO lake.fence.t VALUES (2)"))
    unchecked = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"
    desk.batchctl(*statements(f"{unchecked}; VACUUM lake.fence.t RETAIN 0 HOURS")).ok()
    desk.release("commit-step-log-next")
    held.finish().fails("a vacuum has removed")
    assert ids(catalog.load_table("fence.t")) == [1]
