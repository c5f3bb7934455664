"""A vacuum erases deleted values, and takes nothing from the readers and writers beside it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from pyiceberg.catalog.sql import SqlCatalog

from delta_log import age, read_delta
from iceberg_fixtures import HandMade, column
from table_peers import IcebergPeer, bag
from test_deletion_vectors import make_table
from test_delta_history import FORCED_VACUUM, SECRET, commit_file, holders_of, numbers
from test_iceberg_writing import as_folder

UNCHECKED = "spark.databricks.delta.retentionDurationCheck.enabled"


def make_older(folder, days):
    """As if all that has happened to an Iceberg table had happened that much earlier."""

    def earlier(part):
        times = {"timestamp-ms", "last-updated-ms"} & set(part)
        return part | {key: part[key] - days * 86_400_000 for key in times}

    for file in folder.glob("metadata/*.metadata.json"):
        file.write_text(json.dumps(json.loads(file.read_text(), object_hook=earlier)))
    for file in folder.rglob("*"):
        age(file, days)


def test_a_writer_that_a_vacuum_overtakes_cannot_commit_unseen(desk):
    path = desk / "t"
    write_deltalake(path, pa.table({"n": [0], "name": [SECRET]}))
    overtaken = DeltaTable(path)
    write_deltalake(path, pa.table({"n": [1], "name": ["x"]}), mode="overwrite")
    desk.batchctl(*FORCED_VACUUM).ok()
    with pytest.raises(DeltaError, match="erased by a vacuum"):
        write_deltalake(overtaken, pa.table({"n": [2], "name": ["late"]}), mode="append")
    # A writer such as Spark's only tries to create the version after the one that it has read.
    with pytest.raises(FileExistsError):
        commit_file(path, 1).open("x")
    assert holders_of(SECRET, path) == []
    write_deltalake(path, pa.table({"n": [3], "name": ["x"]}), mode="append")
    assert numbers(read_delta(path)) == [1, 3]
    assert [it["version"] for it in DeltaTable(path).history()] == [3, 2, 1, 0]
    with pytest.raises(DeltaError):
        read_delta(path, 0)

    for version in [0, 1]:
        age(commit_file(path, version), 2)
    desk.batchctl("vacuum", "t").ok()
    assert min(path.glob("_delta_log/*.json")) == commit_file(path, 2)


@pytest.mark.parametrize("eraser", ["delete", "vacuum"])
def test_a_row_that_a_deletion_vector_hides_is_erased(desk, ours, eraser):
    path = desk / "t"
    make_table(path, 40, [[7], []])
    before = bag(read_delta(path))
    if eraser == "delete":
        ours.sql(f"delete from delta.`{path}` where file = 0 and n = 7")
        assert "0.parquet" not in DeltaTable(path).get_add_actions().column("path").to_pylist()
    else:
        assert "168 hours later erases them" in desk.batchctl("vacuum", "t").stderr
        assert bag(read_delta(path, 0)) == before
    desk.batchctl(*FORCED_VACUUM).ok()
    stored = [row for file in path.glob("*.parquet") for row in pq.read_table(file).to_pylist()]
    assert bag(stored) == bag(read_delta(path)) == before


def test_a_delete_copies_no_rows_under_a_change_feed(desk, ours):
    make_table(desk / "t", 40, [[7]])
    name = f"delta.`{desk / 't'}`"
    ours.sql(f"alter table {name} set tblproperties ('delta.enableChangeDataFeed' = 'true')")
    ours.sql(f"delete from {name} where n % 100 = 99")
    assert DeltaTable(desk / "t").get_add_actions().column("path").to_pylist() == ["0.parquet"]


@pytest.mark.parametrize("eraser", ["delete", "vacuum"])
def test_a_row_that_a_delete_file_hides_is_erased(desk, ours, eraser):
    table = HandMade(desk / "t", [column(1, "id", "long"), column(2, "name", "string")])
    first, second = table.data([(1, SECRET), (2, "b")]), table.data([(3, SECRET), (4, "d")])
    table.commit(first, second)
    table.commit(table.positions((first, [0])))
    table.commit(table.keys(["name"], [(SECRET,)]))
    if eraser == "delete":
        ours.sql(f"delete from iceberg.`{table.root}` where name = '{SECRET}'")
        make_older(table.root, 8)
        ours.sql(f"vacuum iceberg.`{table.root}`")
    else:
        ours.conf.set(UNCHECKED, "false")
        ours.sql(f"vacuum iceberg.`{table.root}` retain 0 hours")
    assert holders_of(SECRET, table.root) == []
    expected = [{"id": 2, "name": "b"}, {"id": 4, "name": "d"}]
    assert bag(IcebergPeer(table.root).rows()) == bag(expected)


def test_the_snapshot_that_a_vacuum_finds_current_stays_for_its_age(desk, ours):
    rows = pa.table({"id": [1, 2], "name": [SECRET, "kept"]})
    with SqlCatalog("c", uri=f"sqlite:///{desk / 'c.db'}", warehouse=f"file://{desk.root}") as sql:
        sql.create_namespace("n")
        made = sql.create_table("n.t", rows.schema)
        made.append(rows)
        made.delete("id = 1")
    peer = IcebergPeer(as_folder(made))
    make_older(peer.place, 30)
    reader, found = peer.table(), peer.version()

    def holds_bounds():
        table = peer.table()
        manifests = [it for at in table.snapshots() for it in at.manifests(table.io)]
        entries = [it for at in manifests for it in at.fetch_manifest_entry(table.io, False)]
        return any(SECRET.encode() in it.data_file.upper_bounds.values() for it in entries)

    ours.sql(f"vacuum {peer.name}")
    assert reader.scan().to_arrow().to_pylist() == peer.rows(found) == peer.rows()
    assert holds_bounds()
    make_older(peer.place, 8)
    ours.sql(f"vacuum {peer.name}")
    assert not holds_bounds() and peer.rows() == [{"id": 2, "name": "kept"}]


def test_one_vacuum_erases_a_value_that_named_a_partition(ours, tmp_path):
    peer = IcebergPeer(tmp_path / "t")
    ours.sql(f"""create table {peer.name} using iceberg partitioned by (name)
        as select * from values (1, '{SECRET}'), (2, 'kept') v(id, name)""")
    first = peer.version()
    ours.sql(f"update {peer.name} set name = 'new' where id = 1")
    latest = ours.sql(f"describe history {peer.name}").first()
    assert (latest.version, latest.readVersion) == (peer.version(), first)
    make_older(peer.place, 8)
    ours.sql(f"vacuum {peer.name}")
    assert holders_of(SECRET, peer.place) == [] and peer.version() == latest.version
    assert bag(peer.rows()) == bag([{"id": 1, "name": "new"}, {"id": 2, "name": "kept"}])
