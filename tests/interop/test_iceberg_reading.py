"""Reading Iceberg tables that pyiceberg has written, and hand-made ones with deleted rows."""

import gzip
import json
import math
import operator
import random
import re
import shutil
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import partition_record_value
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record

from iceberg_fixtures import HandMade, column
from jetstream import Cluster

ID, NAME, PART = column(1, "id", "long"), column(2, "name", "string"), column(3, "part", "string")


@pytest.fixture
def catalog(desk):
    catalog = SqlCatalog("c", uri=f"sqlite:///{desk / 'c.db'}", warehouse=f"file://{desk / 'w'}")
    catalog.create_namespace("db")
    return catalog


def append(table, *rows, **options):
    table.append(pa.Table.from_pylist(list(rows), table.schema().as_arrow()), **options)


def records(desk, sql, *flags, **tables):
    return [json.loads(line) for line in desk.query(sql, *flags, **tables).ok().splitlines()]


def files_read(desk, sql, **tables):
    """How many files each scan of `sql` reads, by the name of its table."""
    named = [f"--table={name}={path}" for name, path in tables.items()]
    plan = desk.batchctl("explain", "-e", sql, *named).ok()
    return {name: int(count) for name, count in re.findall(r"(\w+)\W+files=(\d+)", plan)}


@pytest.mark.parametrize("version", [1, 2])
def test_every_type_is_read_as_pyiceberg_reads_it(catalog, ours, version):
    values = {
        "flag": (pa.bool_(), True),
        "int": (pa.int32(), -7),
        "long": (pa.int64(), 2**62),
        "float": (pa.float32(), 1.5),
        "double": (pa.float64(), -2.25),
        "price": (pa.decimal128(9, 2), Decimal("-12.34")),
        "wide": (pa.decimal128(30, 4), Decimal(10**22) + Decimal("0.0001")),
        "day": (pa.date32(), date(1969, 12, 31)),
        "at": (pa.timestamp("us", "UTC"), datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
        "wall": (pa.timestamp("us"), datetime(1900, 1, 2, 3, 4, 5, 6)),
        "Odd name.1": (pa.string(), "a/b%20c é"),
        "empty": (pa.string(), ""),
        "bytes": (pa.binary(), b"\0\xff"),
        "fixed": (pa.binary(2), b"\xfe\1"),
        "list": (pa.list_(pa.int64()), [1, None]),
        "map": (pa.map_(pa.string(), pa.int64()), [("k", 1)]),
        "struct": (pa.struct({"a": pa.string()}), {"a": "x"}),
    }
    schema = pa.schema({"n": pa.int64()} | {name: kind for name, (kind, _) in values.items()})
    table = catalog.create_table("db.t", schema, properties={"format-version": str(version)})
    rows = [{name: value for name, (_, value) in values.items()}, {}]
    with table.update_spec() as spec:
        for name in ["flag", "int", "price", "day", "at", "wall", "Odd name.1", "empty", "bytes"]:
            spec.add_identity(name)
    append(table, *(row | {"n": n} for n, row in enumerate(rows)))
    if version == 1:
        table.transaction().upgrade_table_version(2).commit_transaction()
        append(table.refresh(), {"n": 2})
    found = ours.read.format("iceberg").load(table.location()).orderBy("n").toArrow()
    assert found.to_pylist() == table.scan().to_arrow().sort_by("n").to_pylist()


def test_columns_are_matched_by_id_at_every_depth(desk, catalog):
    pair = pa.struct({"x": pa.int32(), "y": pa.string()})
    nested = {"s": pair, "l": pa.list_(pair), "m": pa.map_(pa.string(), pair)}
    flat = {"a": pa.int32(), "b": pa.int32(), "gone": pa.string(), "f": pa.float32()}
    schema = pa.schema({"id": pa.int32()} | flat | {"d": pa.decimal128(4, 1)} | nested)
    table = catalog.create_table("db.t", schema)
    old = {"x": 5, "y": "old"}
    row = {"id": 1, "a": 10, "b": 20, "gone": "old", "f": 0.5, "d": Decimal("1.5")}
    append(table, row | {"s": old, "l": [old, None], "m": [("k", old)]})
    structs = [("s",), ("l", "element"), ("m", "value")]
    with table.update_schema() as change:
        change.rename_column("a", "spare").delete_column("gone")
        change.update_column("id", types.LongType()).update_column("f", types.DoubleType())
        change.update_column("d", types.DecimalType(20, 1))
        for path in structs:
            change.delete_column((*path, "y")).rename_column((*path, "x"), "z")
    with table.update_schema() as change:
        change.rename_column("b", "a").add_column("gone", types.StringType()).move_first("f")
        for path in structs:
            change.add_column((*path, "y"), types.StringType())
            change.update_column((*path, "z"), types.LongType())
    with table.update_schema() as change:
        change.rename_column("spare", "b").rename_column("s", "S2")
    new = {"z": 2**40, "y": "new"}
    row = {"id": 2**40, "a": 1, "b": 2, "gone": "new", "f": 0.1, "d": Decimal("2.5")}
    append(table, row | {"S2": new, "l": [new], "m": [("k", new)]})

    expected = table.scan().to_arrow().sort_by("id").to_pylist(maps_as_pydicts="strict")
    assert expected[0]["a"] == 20 and expected[0]["S2"] == {"z": 5, "y": None}
    assert records(desk, "select * from t order by id", t=table.location()) == expected
    old_row = "a = 20 and b = 10 and gone is null and s2.z = 5 and s2.y is null and f = 0.5"
    sql = f"select id, s2.z, l[0].y from t where {old_row}"
    assert desk.rows(sql, t=table.metadata_location) == [(1, 5, None)]


def test_files_without_ids_are_read_by_the_name_mapping_and_their_partition(desk, catalog):
    rows = pa.table({"id": [1], "s": [{"x": 2}], "l": [[{"x": 3}]]})
    pq.write_table(rows, desk / "plain.parquet")
    table = catalog.create_table("db.t", rows.schema)
    table.add_files([f"file://{desk / 'plain.parquet'}"])
    with table.update_schema() as change:
        change.rename_column("id", "key").rename_column("s.x", "y")
        change.rename_column("l.element.x", "z")
    expected = [{"key": 1, "s": {"y": 2}, "l": [{"z": 3}]}]
    assert table.scan().to_arrow().to_pylist() == expected
    assert records(desk, "select * from t", t=table.location()) == expected
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    desk.query("select * from t", t=table.location()).fails("plain.parquet", "no field ids")

    # A file of spec 0 keeps `part` from being a partition column of the whole table.
    made = HandMade(desk / "t", [ID, PART], key="part", version=3)
    lacking = [made.data([(1,)], "a", names=["id"]), made.data([(2,)], None, names=["id"])]
    made.commit(*lacking, made.data([(3, "c")]))
    made.schemas.append([ID, PART, column(4, "n", "int", **{"initial-default": 7})])
    made.commit(made.data([(4, "d", None)]))
    expected = [(1, "a", 7), (2, None, 7), (3, "c", 7), (4, "d", None)]
    assert made.by_pyiceberg() == expected
    sql = "select * from t where n = 7 and part = 'a' union all select * from t where id > 1"
    assert sorted(desk.rows(sql, t="t")) == expected


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
OPERATORS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}

# For each table: its column's type, its value for a number, and its partitioning.
TRANSFORMS = {
    "years": (pa.date32(), lambda n: EPOCH.date() + timedelta(n * 200), "year"),
    "months": (pa.timestamp("us", "UTC"), lambda n: EPOCH + timedelta(n * 15.5), "month"),
    "days": (pa.timestamp("us", "UTC"), lambda n: EPOCH + timedelta(n / 2), "day"),
    "hours": (pa.timestamp("us"), lambda n: datetime(1970, 1, 1) + timedelta(n / 48), "hour"),
    "tens": (pa.int64(), lambda n: n * 5 - 1, "truncate[10]"),
    "cents": (pa.decimal128(9, 2), lambda n: Decimal(n * 25).scaleb(-2), "truncate[50]"),
    "starts": (pa.string(), lambda n: f"é{(n + 4) // 2}{n + 4}", "truncate[2]"),
    "uuids": (pa.uuid(), lambda n: uuid.UUID(int=(n + 4) << 124 | 7), "identity"),
    "hashed": (pa.uuid(), lambda n: uuid.UUID(int=(n + 4) << 124 | 7), "bucket[16]"),
    "numbers": (pa.int32(), lambda n: n, "bucket[16]"),
    "words": (pa.string(), lambda n: f"é{n}", "bucket[16]"),
    "prices": (pa.decimal128(9, 2), lambda n: Decimal(n * 64).scaleb(-2), "bucket[16]"),
    "dates": (pa.date32(), lambda n: EPOCH.date() + timedelta(n), "bucket[16]"),
}


def literal(value):
    if isinstance(value, datetime):
        return f"{'timestamp' if value.tzinfo else 'timestamp_ntz'} '{value.isoformat()}'"
    if isinstance(value, date):
        return f"date '{value}'"
    return f"'{value}'" if isinstance(value, str | uuid.UUID) else str(value)


def partitioned(catalog, name, kind, transform, values):
    """A file for each value. None has statistics, so only its partition can rule it out."""
    table = catalog.create_table(f"db.{name}", pa.schema({"id": pa.int64(), "v": kind}))
    with table.transaction() as transaction:
        with transaction.update_spec() as spec:
            spec.add_field("v", parse_transform(transform))
        spec, schema = transaction.table_metadata.spec(), table.schema()
        partition_of = spec.fields[0].transform.transform(schema.find_type("v"))
        with transaction.update_snapshot().fast_append() as files:
            for id, value in values.items():
                path = f"{table.location()}/{id}.parquet"
                stored = value.bytes if isinstance(value, uuid.UUID) else value
                rows = pa.table({"id": [id], "v": [stored]}, schema.as_arrow())
                pq.write_table(rows, path)
                partition = partition_of(partition_record_value(spec.fields[0], value, schema))
                file = DataFile.from_args(
                    content=DataFileContent.DATA,
                    file_path=path,
                    file_format=FileFormat.PARQUET,
                    partition=Record(partition),
                    record_count=1,
                    file_size_in_bytes=len(table.io.new_input(path)),
                )
                file.spec_id = spec.spec_id
                files.append_data_file(file)
    return table.location()


def test_hidden_partitions_rule_out_files_and_no_rows(desk, catalog):
    chance, tables, selects, expected, lookups, counts = random.Random(1), {}, [], [], [], {}
    for name, (kind, value_of, transform) in TRANSFORMS.items():
        values = dict(enumerate([*map(value_of, range(-4, 5)), None]))
        tables[name] = partitioned(catalog, name, kind, transform, values)
        for sign, holds in OPERATORS.items():
            limit = value_of(chance.randrange(-4, 5))
            selects.append(f"select '{name}{sign}', id from {name} where v {sign} {literal(limit)}")
            matching = [id for id, it in values.items() if it is not None and holds(it, limit)]
            expected += [(name + sign, id) for id in matching]
        some = ", ".join(literal(value_of(n)) for n in range(-4, 5))
        selects.append(f"select '{name}', id from {name} where v in ({some}) or v is null")
        expected += [(name, id) for id in values]
        lookups.append(f"select id from {name} where v = {literal(value_of(3))}")
        partition_of = parse_transform(transform).transform(
            catalog.load_table(f"db.{name}").schema().find_type("v")
        )
        partitions = [partition_of(value_of(n)) for n in range(-4, 5)]
        counts[name] = partitions.count(partition_of(value_of(3)))
        assert counts[name] <= 3
    assert sorted(desk.rows(" union all ".join(selects), **tables)) == sorted(expected)
    assert files_read(desk, " union all ".join(lookups), **tables) == counts


def test_bounds_and_evolved_partitions_rule_out_files_and_no_rows(desk, catalog):
    kinds = {"id": pa.int32(), "p": pa.string(), "x": pa.float64(), "text": pa.string()}
    table = catalog.create_table("db.t", pa.schema(kinds | {"s": pa.struct({"n": pa.int64()})}))
    long = "a" * 16
    append(
        table, {"id": 1, "p": "a", "x": 1.0, "text": long + "b"}, {"id": 2, "p": "b", "x": math.nan}
    )
    with table.update_spec() as spec:
        spec.add_identity("p")
    append(table, {"id": 3, "p": "a", "x": 5.0, "s": {"n": 3}}, {"id": 4, "p": "c", "text": "z"})
    with table.update_schema() as change:
        change.update_column("id", types.LongType())
    # For each condition: its rows, and how many of the three files it reads.
    conditions = {
        "id = 3": ([3], 1),
        "p = 'a'": ([1, 3], 2),
        "p >= 'c'": ([4], 1),
        "x > 100": ([2], 3),
        "x = 5": ([3], 1),
        f"text = '{long}b'": ([1], 1),
        f"text > '{long}a'": ([1, 4], 2),
        "text is null": ([2, 3], 2),
        "s.n = 3": ([3], 1),
        "s.n is null": ([1, 2, 4], 3),
    }
    tables = {f"t{n}": table.location() for n in range(len(conditions))}
    sql = " union all ".join(
        f"select {n}, id from t{n} where {it}" for n, it in enumerate(conditions)
    )
    expected = [(n, id) for n, (ids, _) in enumerate(conditions.values()) for id in ids]
    assert sorted(desk.rows(sql, **tables)) == expected
    assert files_read(desk, sql, **tables) == {
        t: it[1] for t, it in zip(tables, conditions.values(), strict=True)
    }


def assert_rows(desk, expected, *flags):
    """Also by the queries that could be answered without reading every row."""
    assert sorted(desk.rows("select * from t", *flags, t="t"), key=repr) == sorted(
        expected, key=repr
    )
    counts = "select count(*), (select count(*) from (select * from t limit 1000)) from t"
    assert desk.rows(counts, *flags, t="t") == [(len(expected),) * 2]
    assert desk.batchctl("inspect", "t", "--json").json()["rows"] == len(expected)


def test_positions_and_vectors_delete_rows_of_their_own_files(desk):
    made = HandMade(desk / "t", [ID, PART], key="part")
    first, second, other = (
        made.data([(id, part) for id in range(start, start + 20)], part, group_rows=6)
        for start, part in [(0, "a"), (20, "a"), (40, "b")]
    )
    made.commit(first, second, other, made.positions((first, [0, 7]), partition="a"))
    later = made.data([(60, "a"), (61, "a")], "a")
    both = made.positions((first, [7, 19]), (second, range(6, 12)), partition="a")
    made.commit(both, made.positions((other, range(20)), partition="b"))
    made.commit(later)
    ids = {*range(40), 60, 61} - {0, 7, 19, *range(26, 32)}
    assert made.by_pyiceberg() == [(id, "a") for id in sorted(ids)]
    assert_rows(desk, made.by_pyiceberg(), "--set=scan.split_bytes=200")

    # A vector has the earlier positions too, and takes their place.
    made.version = 3
    made.commit(*made.vectors((first, [0, 7, 19, 1]), (later, [1])))
    assert made.by_pyiceberg() == [(id, "a") for id in sorted(ids - {1, 61})]
    assert_rows(desk, made.by_pyiceberg())


def test_keys_delete_older_rows_of_their_partition(desk):
    chance, live, number = random.Random(1), [], iter(range(10**6))
    names = ["id", "name", "part", "n"]
    made = HandMade(desk / "t", [ID, NAME, PART, column(4, "n", "long")], key="part")

    def some_rows(count, part):
        pick = chance.choice
        return [
            (pick([None, *range(8)]), pick([None, "", "x", "y"]), part or pick("ab"), next(number))
            for _ in range(count)
        ]

    for _ in range(8):
        files, scope = [], chance.choice(["a", "b", ()])
        by = chance.choice([[0], [1], [0, 1], [0, 1]])
        keys = [tuple(row[it] for it in by) for row in some_rows(len(by) ** 2, "a")]
        files.append(made.keys([names[it] for it in by], keys, scope))
        live = [
            (partition, row)
            for partition, row in live
            if scope not in ((), partition) or tuple(row[it] for it in by) not in keys
        ]
        for partition in ["a", "b", ()]:
            rows = some_rows(chance.choice([1, 12]), partition)
            files.append(made.data(rows, partition, group_rows=5))
            live += [(partition, row) for row in rows]
        made.commit(*files)
    assert_rows(desk, [row for _, row in live], "--set=scan.split_bytes=300")


def test_keys_may_be_nested_promoted_added_or_dropped(desk):
    inner = column(5, "n", "int", required=True)
    columns = [column(1, "id", "int"), NAME, column(4, "s", [inner])]
    made = HandMade(desk / "t", columns)
    made.commit(made.data([(id, f"n{id}", {"n": id} if id else None) for id in range(7)]))
    made.commit(made.keys(["name"], [("n1",)]), made.keys(["s"], [({"n": 2},), (None,)], ids=[5]))
    made.schemas.append([ID, column(6, "name", "string"), column(7, "new", "long")])
    made.commit(made.data([(3, "n1", 1), (8, "n1", None), (9, "n9", 9)]))
    made.commit(made.keys(["id", "new"], [(3, None), (4, 1)]), made.keys(["id"], [(5,), (9,)]))
    assert_rows(desk, [(3, "n1", 1), (4, None, None), (6, None, None), (8, "n1", None)])


def test_more_keys_than_a_task_holds_at_once_are_all_deleted(desk):
    made, name = HandMade(desk / "t", [ID, NAME]), "{:04000}".format
    made.commit(made.data([(id, name(id)) for id in [0, 1, 8999, 9000, 9001]]))
    made.commit(
        made.keys(["name"], [(name(id),) for id in range(1, 9001)]), made.data([(2, name(2))])
    )
    assert sorted(desk.rows("select id from t", t="t")) == [(0,), (2,), (9001,)]


def test_a_resumed_job_reads_the_snapshot_that_it_was_planned_with(desk):
    made = HandMade(desk / "t", [ID])
    made.commit(made.data([(1,), (2,), (3,)]))
    planned = made.commit(made.keys(["id"], [(2,)]))
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        running = desk.hold(
            "staged-0", "submit", "-e", "select * from t", "--table=t=t", "--output=out"
        )
        cluster.kill_coordinator()
        made.schemas.append([ID, NAME])
        made.commit(made.keys(["id"], [(1,)]), made.data([(4, "d")]))
        planned.unlink()
        desk.release("staged-0")
        cluster.start_coordinator()
        running.finish().ok()
    assert pq.read_table(desk / "out").to_pylist() == [{"id": 1}, {"id": 3}]


def test_compaction_drops_deleted_rows_and_yields_to_a_new_delete(desk):
    made = HandMade(desk / "t", [ID, PART], key="part")
    files = [made.data([(id, part) for id in range(5)], part) for part in "abc"]
    made.commit(*files)
    made.commit(made.positions((files[0], [0, 1]), partition="a"), made.keys(["id"], [(1,)], "a"))
    held = desk.hold("commit-0", "compact", "t", "--local")
    made.commit(made.keys(["id"], [(4,)], "a"), made.positions((files[1], [2]), partition="b"))
    desk.release("commit-0")
    held.finish().fails("another job")

    desk.batchctl("compact", "t", "--local").ok()
    made.file = desk / "t/metadata/v4.metadata.json"
    expected = [(2, "a"), (3, "a"), *((id, "b") for id in [0, 1, 3, 4])]
    expected += [(id, "c") for id in range(5)]
    assert made.by_pyiceberg() == sorted(expected) == sorted(desk.rows("select * from t", t="t"))


def test_an_update_does_not_bring_deleted_rows_back(desk, ours):
    made = HandMade(desk / "t", [ID, NAME])
    file = made.data([(id, "old") for id in range(6)], group_rows=4)
    made.commit(file, made.data([(3, "other"), (9, "other")]))
    made.commit(made.positions((file, [0])), made.keys(["id"], [(3,)]))
    ours.sql(f"update iceberg.`{desk / 't'}` set name = 'new' where id in (0, 3, 4)")
    expected = [(1, "old"), (2, "old"), (4, "new"), (5, "old"), (9, "other")]
    assert sorted(desk.rows("select * from t", t="t")) == expected


def test_a_snapshot_is_chosen_by_id_reference_or_instant_and_has_its_own_columns(desk, ours):
    made = HandMade(desk / "t", [ID])
    made.commit(made.data([(1,)]))
    made.schemas.append([ID, NAME])
    made.commit(made.data([(2, "b")]))
    # The table was rolled back at second 5.
    log = [
        {"snapshot-id": id, "timestamp-ms": (1767225600 + at) * 1000}
        for id, at in [(1, 1), (2, 2), (1, 5)]
    ]
    refs = {name: {"snapshot-id": 1, "type": name} for name in ["tag", "branch"]}
    made.save(
        refs=refs, **{"snapshot-log": log, "current-snapshot-id": 1, "last-updated-ms": 2 * 10**12}
    )
    name = f"iceberg.`{desk / 't'}`"
    for moment, expected in {
        "": [(1, None)],
        "version as of 2": [(1, None), (2, "b")],
        "version as of 'tag'": [(1,)],
        "version as of 'branch'": [(1, None)],
        "timestamp as of '2026-01-01 00:00:02'": [(1, None), (2, "b")],
        "timestamp as of '2026-01-01 00:00:06'": [(1,)],
    }.items():
        assert sorted(map(tuple, ours.sql(f"select * from {name} {moment}").collect())) == expected
    for moment, words in {
        "version as of 3": "no snapshot 3",
        "version as of 'other'": "no branch or tag named other",
        "timestamp as of '2026-01-01 00:00:00.999'": "earliest is of 2026-01-01 00:00:01",
    }.items():
        with pytest.raises(Exception, match=words):
            ours.sql(f"select * from {name} {moment}").collect()
    assert [row.version for row in ours.sql(f"describe history {name}").collect()] == [1, 2, 1]


def test_a_folder_is_read_at_its_latest_metadata_unless_that_is_in_doubt(desk):
    made, folder = HandMade(desk / "t", [ID]), desk / "t/metadata"
    empty, first = made.save(), made.commit(made.data([(1,)]))
    second = made.commit(made.data([(2,)]))
    (folder / "v3.gz.metadata.json").write_bytes(gzip.compress(second.read_bytes()))
    second.unlink()
    (folder / "version-hint.text").write_text("2")
    sql = "select (select count(*) from a) a, (select sum(id) from b) b, (select sum(id) from t) t"
    assert desk.rows(sql, a=empty, b=first, t="t") == [(0, 1, 3)]
    desk.write("select * from t", {"t": {"path": "t", "format": "parquet"}}, path="out").fails(
        "Iceberg"
    )

    shutil.rmtree(folder)
    folder.mkdir()
    for _ in range(2):
        made.save().rename(folder / f"00007-{uuid.uuid4()}.metadata.json")
    desk.query("select * from t", t="t").fails("00007-")


def test_what_we_cannot_read_is_refused_by_name(desk):
    def table(name, columns=(ID,), **entry):
        made = HandMade(desk / name, [ID], version=3)
        made.commit(made.data([(1,)]) | entry)
        made.schemas.append(list(columns))
        return made

    table("orc", file_format="ORC")
    table("avro", file_format="AVRO")
    table("sealed", key_metadata=b"key")
    table("newer").save(**{"format-version": 4})
    table("shapes", [ID, column(2, "area", "geometry")]).save()
    table("mixed", [ID, column(2, "doc", "variant")]).save()
    beyond = table("beyond")
    file = beyond.data([(2,)])
    beyond.commit(file, beyond.positions((file, [1])))
    lost = table("lost")
    lost.commit(keys := lost.keys(["id"], [(1,)]))
    (desk / keys["file_path"].removeprefix("file://")).unlink()
    for name, words in {
        "orc": "is in ORC",
        "avro": "is in AVRO",
        "sealed": "is encrypted",
        "newer": "format version, 4",
        "shapes": "column area has the type geometry",
        "mixed": "doc is a VARIANT",
        "beyond": "deletes row 1 of only 1",
        "lost": keys["file_path"].removeprefix("file://"),
    }.items():
        desk.query("select * from t", t=name).fails(words)
    assert desk.rows("select id from t", t="mixed") == [(1,)]


def test_structs_of_a_plain_folder_may_gain_fields(desk):
    (desk / "t").mkdir()
    for id, fields in enumerate([{"a": 1}, {"b": "x", "a": 2}]):
        kind = pa.scalar(fields).type
        values = {"id": [id], "s": [{"in": fields}], "l": [[fields]]}
        values["m"] = pa.array([[("k", fields)]], pa.map_(pa.string(), kind))
        pq.write_table(pa.table(values), desk / f"t/{id}.parquet")
    sql = "select s.in.b, l[0].b, m['k'].b, m['k'].a from t order by id"
    assert desk.rows(sql, t="t") == [(None, None, None, 1), ("x", "x", "x", 2)]
