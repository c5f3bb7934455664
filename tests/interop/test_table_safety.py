"""Reruns, drops, races and damaged metadata, each of which could lose a table's rows unnoticed."""

import json
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from werkzeug import Response

from desk import contents
from stores import Server
from table_peers import DeltaPeer, IcebergPeer, bag

ALL = ["--older-than=0s", "--force"]


def run(desk, sql, *flags):
    return desk.batchctl("run", "--format=csv", *flags, "-e", sql)


def test_a_rerun_makes_again_the_table_that_it_drops(desk):
    desk.cluster_up("--workers=1", "--shuffle-nodes=1")
    (desk / "job.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.getOrCreate()\n"
        "spark.sql('drop table if exists t')\n"
        "spark.range(3).write.format('delta').saveAsTable('t')\n"
    )
    for _ in range(2):
        desk.batchctl("submit", "job.py", "--id=night").ok()
        assert len(DeltaPeer(desk / "spark-warehouse/t").rows()) == 3


def test_a_rerun_makes_again_a_staging_table_that_has_been_dropped(desk):
    """The second run finds none, and the third finds the one that took the first one's place."""
    desk.cluster_up("--workers=1", "--shuffle-nodes=1")
    (desk / "job.py").write_text(
        "import sys\n"
        "from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.getOrCreate()\n"
        "for rows in [2, 3]:\n"
        "    spark.range(rows).write.format('delta').saveAsTable('staging')\n"
        "    spark.sql(f'insert into staging values ({rows}0)')\n"
        "    assert rows == 3 or spark.table('staging').count() <= 4\n"
        "    assert sys.argv[1] != f'before {rows}', 'broken'\n"
        "    spark.table('staging').write.format('delta').mode('append').save('t')\n"
        "    spark.sql('drop table staging')\n"
        "    assert sys.argv[1] != f'after {rows}', 'broken'\n"
    )
    for end in ["after 2", "before 3"]:
        died = desk.batchctl("submit", "job.py", "--id=night", "--", end)
        assert "AssertionError: broken" in died.stderr, died.stderr
    desk.batchctl("submit", "job.py", "--id=night", "--", "never").ok()
    assert sorted(it["id"] for it in DeltaPeer(desk / "t").rows()) == [0, 0, 1, 1, 2, 20, 30]


def test_a_partial_overwrite_by_name_keeps_the_other_partitions(ours, tmp_path):
    ours.conf.set("spark.sql.warehouse.dir", str(tmp_path))
    ours.sql("create table t using iceberg partitioned by (p) as select id, id p from range(3)")
    for p, option in [(1, ("overwrite-mode", "dynamic")), (2, ("replaceWhere", "p = 2"))]:
        writer = ours.sql(f"select 9L id, {p}L p").write.format("iceberg").mode("overwrite")
        writer.option(*option).saveAsTable("t")
    expected = [{"id": 0, "p": 0}, {"id": 9, "p": 1}, {"id": 9, "p": 2}]
    assert bag(IcebergPeer(tmp_path / "t").rows()) == bag(expected)


def test_a_drop_spares_tables_that_only_lie_in_a_databases_folder(desk):
    script = f"""
        create table delta.`data/sales` using delta as select 1 id;
        create database x location '{desk / "data"}';
        drop table if exists x.sales;
        create database d;
        create table d.ext using delta location 'inside' as select 1 id;
        drop database d cascade
    """
    run(desk, script).ok()
    for table in ["data/sales", "spark-warehouse/d.db/inside"]:
        assert DeltaPeer(desk / table).rows() == [{"id": 1}]


@pytest.mark.parametrize("kind", [DeltaPeer, IcebergPeer])
def test_a_merge_does_not_bring_back_a_column_that_is_dropped_meanwhile(desk, kind):
    peer = kind(desk / "t")
    mapped = "tblproperties ('delta.columnMapping.mode' = 'name')" if kind is DeltaPeer else ""
    rows = "select id, 'secret' a from range(2)"
    run(desk, f"create table {peer.name} using {kind.format} {mapped} as {rows}").ok()
    merge = f"merge into {peer.name} t using range(1) s on t.id = s.id when matched then delete"
    running = desk.hold("barrier-0", "run", "-e", merge)
    alter = f"alter table {peer.name}"
    run(desk, f"{alter} drop column a; {alter} add columns (a string)").ok()
    desk.release("barrier-0")
    running.finish().fails("renamed or dropped", "column a")
    assert bag(peer.rows()) == bag([{"id": 0}, {"id": 1}])


def test_an_upsert_of_an_empty_partition_value_can_be_repeated(desk):
    sink = {"format": "delta", "mode": "merge", "merge_on": ["id", "p"], "partition_by": ["p"]}
    for _ in range(2):
        desk.write("select 1 id, '' p", path="t", **sink).ok()
    assert DeltaPeer(desk / "t").rows() == [{"id": 1, "p": None}]


def test_rows_that_a_join_or_an_on_rules_out_fail_nothing(ours, tmp_path):
    peer = DeltaPeer(tmp_path / "t")
    ours.sql(f"create table {peer.name} using delta as select 1L id, 1 day")
    ours.sql(f"""insert into {peer.name} replace where day = 1
        select s.* from values (7L, 1), (8L, 2) s(id, day) join values (7), (70) v(k) on id = k""")
    ours.sql(f"""merge into {peer.name} t using values ('n', '7'), ('x', 'abc') s(k, id)
        on s.k = 'n' and t.id = cast(s.id as bigint) when matched then update set day = 3""")
    assert peer.rows() == [{"id": 7, "day": 3}]


def test_a_manifest_that_is_cut_short_is_an_error(desk):
    run(desk, "create table iceberg.`t` using iceberg as select id from range(5)").ok()
    [manifest] = (desk / "t/metadata").glob("*-m*.avro")
    manifest.write_bytes(manifest.read_bytes()[:-40])
    before = contents(desk / "t/data")
    desk.query("select count(*) from t", t="t").fails(manifest.name)
    desk.batchctl("vacuum", "t", *ALL).fails(manifest.name)
    assert contents(desk / "t/data") == before


def test_a_vacuum_spares_a_renamed_table_that_shares_its_folder(desk):
    rows = pa.table({"id": [1, 2]})
    with SqlCatalog("c", uri=f"sqlite:///{desk / 'c.db'}", warehouse=f"file://{desk.root}") as sql:
        sql.create_namespace("n")
        sql.create_table("n.t", rows.schema).append(rows)
        backup = sql.rename_table("n.t", "n.backup")
        table = sql.create_table("n.t", rows.schema)
        table.append(rows)
        table.append(rows)
    metadata = json.loads(Path(table.metadata_location.removeprefix("file://")).read_text())
    reply = json.dumps({"metadata-location": table.metadata_location, "metadata": metadata})
    with closing(Server(lambda _: Response(reply))) as catalog:
        vacuum = desk.batchctl("vacuum", f"--catalog=lake={catalog.url}", "lake.n.t", *ALL)
    vacuum.fails("metadata.json")
    assert backup.scan().to_arrow() == rows
