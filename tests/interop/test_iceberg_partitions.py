"""Hidden and evolved partitions: the manifests that they skip, and the jobs they keep apart."""

from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import BucketTransform, DayTransform, TruncateTransform
from pyiceberg.typedef import Record
from pyspark.errors import PySparkException

from table_peers import IcebergPeer, bag

SCHEMA = pa.schema({"id": pa.int64(), "at": pa.timestamp("us", "UTC"), "word": pa.string()})


def day(number):
    return datetime(2026, 1, number, 12, tzinfo=UTC)


def append(table, *rows):
    """One manifest, with a file for each row. pyiceberg's own `append` lacks the transforms."""
    schema, spec = table.schema(), table.spec()
    with table.transaction() as change, change.update_snapshot().fast_append() as files:
        for row in rows:
            path = f"{table.location()}/{row[0]}.parquet"
            pq.write_table(pa.table([[it] for it in row], schema=schema.as_arrow()), path)
            partition = [
                it.transform.transform(schema.find_type(it.source_id))(row[it.source_id - 1])
                for it in spec.fields
            ]
            file = DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=path,
                file_format=FileFormat.PARQUET,
                partition=Record(*partition),
                record_count=1,
                file_size_in_bytes=len(table.io.new_input(path)),
            )
            file.spec_id = spec.spec_id
            files.append_data_file(file)


def test_a_scan_opens_only_the_manifests_that_its_filter_leaves(ours, tmp_path):
    uri = f"sqlite:///{tmp_path / 'c.db'}"
    with SqlCatalog("c", uri=uri, warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("n")
        table = catalog.create_table("n.t", SCHEMA)
        with table.update_spec() as spec:
            spec.add_field("at", DayTransform())
        append(table, (1, day(1), "ant"), (2, day(3), "bee"))
        append(table, (3, day(9), "cat"))
        append(table, (4, None, ""))
        with table.update_spec() as spec:
            spec.add_field("id", BucketTransform(64)).add_field("word", TruncateTransform(1))
        append(table, (5, day(9), "dog"))
        append(table, (6, day(20), "eel"))
    manifests = table.current_snapshot().manifests(table.io)[::-1]
    paths = [Path(it.manifest_path.removeprefix("file://")) for it in manifests]
    name = f"iceberg.`{table.location()}`"
    for condition, needed in {
        "at >= '2026-01-09T00:00:00+00:00' and at < '2026-01-10T00:00:00+00:00'": [1, 3],
        "at < '2026-01-03T13:00:00+00:00'": [0],
        "at is null": [2],
        "id = 6": [0, 1, 2, 4],
        "word like 'd%' or word = 'zoo'": [0, 1, 2, 3],
    }.items():
        skipped = {it: it.read_bytes() for at, it in enumerate(paths) if at not in needed}
        for path in skipped:
            path.unlink()
        expected = table.scan(row_filter=condition).to_arrow()["id"].to_pylist()
        found = ours.sql(f"select id from {name} where {condition}").collect()
        assert sorted(it.id for it in found) == sorted(expected) != [], condition
        with pytest.raises(PySparkException, match="avro"):
            ours.sql(f"select id from {name}").collect()
        for path, content in skipped.items():
            path.write_bytes(content)


def test_only_a_rival_in_the_same_hidden_partition_fails_a_change(desk, ours):
    peer = IcebergPeer(desk / "t")
    ours.sql(f"""create table {peer.name} using iceberg partitioned by (days(at))
        as select id n, make_timestamp(2026, 1, id, 12, 0, 0) at from range(1, 3)""")
    update = f"update {peer.name} set n = n + 10 where at >= '2026-01-02' and at < '2026-01-03'"

    def overtaken_by(*statements):
        held = desk.hold("commit-0", "run", "-e", update)
        for statement in statements:
            ours.sql(statement)
        desk.release("commit-0")
        return held.finish()

    insert = f"insert into {peer.name} values (7, timestamp '2026-01-0{{}} 08:00')"
    overtaken_by(insert.format(3), f"delete from {peer.name} where n = 1").ok()
    overtaken_by(insert.format(2)).fails("would have read")
    assert sorted(it["n"] for it in peer.rows()) == [7, 7, 12]


def test_a_former_partition_column_goes_with_its_spec(ours, tmp_path):
    peer = IcebergPeer(tmp_path / "t")
    ours.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    ours.sql(f"""create table {peer.name} using iceberg partitioned by (bucket(2, old))
        as select id, id old from range(4)""")
    ours.sql(f"alter table {peer.name} drop partition field bucket(2, old)")
    ours.sql(f"optimize {peer.name} zorder by (id)")
    with pytest.raises(PySparkException, match="until VACUUM"):
        ours.sql(f"alter table {peer.name} drop column old")
    ours.sql(f"vacuum {peer.name} retain 0 hours")
    ours.sql(f"alter table {peer.name} drop column old")
    assert sum(peer.table().inspect.files()["record_count"].to_pylist()) == 4
    assert bag(peer.rows()) == bag({"id": id} for id in range(4))


def test_a_day_whose_manifests_a_filter_skips_has_input_all_the_same(desk, ours):
    ours.sql(f"""create table iceberg.`{desk / "s"}` using iceberg
        partitioned by (day, truncate(10, id)) as select 1 id, date '2026-01-01' day""")
    sql = "select count(*) n from s where day = $date and id = 99"
    job = desk.job(sql, {"s": "s"}, 'params.date.type = "date"', path="t", mode="append")
    days = ["--from=2026-01-01", "--to=2026-01-01"]
    desk.batchctl("backfill", job, "--local", "--param=date", *days).ok()
    assert pq.read_table(desk / "t").to_pylist() == [{"n": 0}]
