"""MERGE, UPDATE, DELETE and REPLACE WHERE, beside delta-rs's own and a few plain lines."""

import datetime
import json
import random
import shutil
import struct
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from desk import contents
from test_deletion_vectors import make_table as make_table_with_vectors

ORDERS = pa.schema({"id": pa.int64(), "day": pa.string(), "n": pa.int64(), "note": pa.string()})


def write(table, rows, schema=ORDERS, **options):
    rows = pa.Table.from_pylist([dict(zip(schema.names, it, strict=True)) for it in rows], schema)
    write_deltalake(table, rows, mode="append", **options)
    return f"delta.`{table}`"


def read(table):
    rows = QueryBuilder().register("t", DeltaTable(table)).execute("select * from t").read_all()
    names = [field.name for field in DeltaTable(table).schema().fields]
    return pa.table(rows).select(names)


def rows_of(table):
    return sorted((tuple(row.values()) for row in read(table).to_pylist()), key=repr)


def holds(table, rows):
    assert rows_of(table) == sorted(rows, key=repr)


def files(table):
    return set(DeltaTable(table).file_uris())


def by_day(table, days="abcd"):
    """One file for each day, with ten ids that no other has."""
    rows = [(10 * at + n, day, n, "old") for at, day in enumerate(days) for n in range(10)]
    return write(table, rows, partition_by=["day"]), rows


def damage(paths):
    """A job that reads one of these files fails."""
    for path in map(Path, paths):
        path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("partition_by", [None, ["day"]])
def test_a_merge_with_every_clause_gives_what_delta_rs_gives(ours, tmp_path, partition_by):
    dice, (table, twin) = random.Random(7), (tmp_path / "t", tmp_path / "twin")

    def row(id, note):
        return id, dice.choice(["a", "b/c", None]), dice.choice([None, *range(6)]), note

    for start in range(0, 90, 30):
        old = [row(id, "old") for id in [*range(start, start + 30), None, start]]
        name = write(table, old, partition_by=partition_by)
    shutil.copytree(table, twin)
    source = write(tmp_path / "s", [row(id, "new") for id in [*range(20, 120, 2), None]])

    [counts] = ours.sql(f"""
        merge into {name} t using {source} s on t.id = s.id
        when matched and s.n = 0 then delete
        when matched and s.n > t.n then update set *
        when matched and t.n < 5 then update set t.n = t.n + 100, day = s.day
        when not matched and s.n < 2 then insert (id, note) values (-s.id, 'few')
        when not matched by target and s.n < 5 then insert *
        when not matched by source and t.n = 1 then delete
        when not matched by source and t.n > 3 then update set note = t.note || '!'""").collect()

    merge = DeltaTable(twin).merge(read(tmp_path / "s").cast(ORDERS), "t.id = s.id", "s", "t")
    theirs = (
        merge.when_matched_delete("s.n = 0")
        .when_matched_update_all("s.n > t.n")
        .when_matched_update({"n": "t.n + 100", "day": "s.day"}, "t.n < 5")
        .when_not_matched_insert({"id": "-s.id", "note": "'few'"}, "s.n < 2")
        .when_not_matched_insert_all("s.n < 5")
        .when_not_matched_by_source_delete("t.n = 1")
        .when_not_matched_by_source_update({"note": "t.note || '!'"}, "t.n > 3")
        .execute()
    )
    assert rows_of(table) == rows_of(twin)
    expected = [theirs[f"num_target_rows_{it}"] for it in ["updated", "deleted", "inserted"]]
    assert min(expected) > 0 and list(counts) == [sum(expected), *expected]


def test_updates_and_deletes_keep_the_rows_for_which_the_condition_is_null(ours, tmp_path):
    table = tmp_path / "t"
    rows = [(id, "ab"[id % 2], None if id % 3 == 0 else id, "old") for id in range(12)]
    name = write(table, rows, partition_by=["day"])
    count = ours.sql(f"update {name} x set x.day = null, n = n * 1.55 where not n < 8").first()
    rows = [(id, None, int(n * 1.55), s) if n and n >= 8 else (id, d, n, s) for id, d, n, s in rows]
    assert count.asDict() == {"num_affected_rows": 3}
    holds(table, rows)
    ours.sql(f"""with kept as (select id + 4 id from range(100))
        delete from {name} where n not in (select id from kept)""")
    rows = [it for it in rows if it[2] is None or it[2] >= 4]
    holds(table, rows)
    ours.sql(f"""update {name} t set note = (select max(o.day) from {name} o where o.id < t.id)
        where exists (select 1 from range(6) r where r.id = t.n)""")
    holds(table, [(*it[:3], "b") if it[2] in (4, 5) else it for it in rows])


def test_only_the_files_that_may_match_are_read_and_only_those_that_do_are_replaced(ours, tmp_path):
    table = tmp_path / "t"
    name, rows = by_day(table, "abcde")
    a, b, c, d, e = sorted(files(table))
    damage([a, e])
    # By their statistics. The range of the source's keys takes in c.
    ours.sql(f"""merge into {name} t using (values (11), (31)) s(id) on s.id = t.id
        when matched then update set note = 'new'""")
    assert {a, b, c, d, e} & files(table) == {a, c, e}
    damage([c])
    before = files(table)
    # By the set of the source's partitions. Nothing is replaced for an insert.
    ours.sql(f"""merge into {name} t using (values ('b', 1), ('d', 77), ('d', 77)) s(day, n)
        on t.day = s.day and t.n = s.n when not matched then insert (day, n) values (s.day, s.n)""")
    assert before < files(table)
    ours.sql(f"delete from {name} where id = 1000")
    assert ours.sql(f"delete from {name} where day = 'e' and n is null").first()[0] == 0
    assert ours.sql(f"delete from {name} where day in ('a', 'c', 'e')").first()[0] == 30
    kept = [(*it[:3], "new") if it[0] in (11, 31) else it for it in rows if it[1] in "bd"]
    holds(table, kept + [(None, "d", 77, None)] * 2)


def test_two_source_rows_for_one_row_are_an_error_unless_it_is_deleted_anyway(ours, tmp_path):
    table = tmp_path / "t"
    name, rows = by_day(table)
    merge = (
        f"merge into {name} t using (select 5 id union all select 5) s on t.id = s.id when matched"
    )
    with pytest.raises(Exception, match="several source rows match one row"):
        ours.sql(f"{merge} and t.n = 5 then delete")
    assert DeltaTable(table).version() == 0
    assert list(ours.sql(f"{merge} then delete").first()) == [1, 0, 1, 0]
    holds(table, [it for it in rows if it[0] != 5])


@pytest.mark.parametrize("inserted", ["", "and 10 div (s.id - 5) > 0"])
def test_a_source_row_updates_each_row_that_has_its_key(ours, tmp_path, inserted):
    """The condition would fail for a matched row. The ids lie in several words of a bitmap."""
    table = tmp_path / "t"
    old = [(id, "a", 0, "old") for id in [*range(200), 5, 5, 127]]
    new = [(id, "a", 1, "new") for id in [5, *range(60, 130), 200, 201]]
    write(tmp_path / "s", new)
    [counts] = ours.sql(f"""
        merge into {write(table, old)} t using delta.`{tmp_path / "s"}` s on t.id = s.id
        when matched then update set *
        when not matched {inserted} then insert *""").collect()
    by_id, added = {it[0]: it for it in new}, [] if inserted else new[-2:]
    holds(table, [by_id.get(it[0], it) for it in old] + added)
    assert (counts.num_updated_rows, counts.num_inserted_rows) == (74, len(added))


def test_an_update_leaves_its_rows_in_their_places_and_computes_only_those(ours, tmp_path):
    table, pairs = tmp_path / "t", pa.map_(pa.string(), pa.list_(pa.int64()))
    schema = pa.schema({"id": pa.int64(), "day": pa.string(), "flag": pa.bool_(), "pairs": pairs})
    old = [(id, "a", None, [("k", [id])]) for id in [3, 0, 9, None, 4]]
    name = write(table, old, schema, partition_by=["day"])
    ours.sql(f"""update {name} set flag = 8 div id > 1, pairs = map('q', array(8 div id))
        where id != 0""")
    new = [(id, d, 8 // id > 1, [("q", [8 // id])]) if id else (id, d, f, p) for id, d, f, p in old]
    assert len(files(table)) == 1
    assert [tuple(it.values()) for it in read(table).to_pylist()] == new


def test_what_cannot_be_done_is_refused_and_changes_nothing(ours, tmp_path):
    table = tmp_path / "t"
    name, _ = by_day(table)
    before = contents(table)
    merge = f"merge into {name} t using (select 5 id, 'x' note) s on t.id = s.id"
    for sql, words in [
        (merge, "at least one WHEN"),
        (f"{merge} when matched then delete when matched then delete", "only the last"),
        (f"{merge} when not matched then insert * when matched then delete", "in that order"),
        (f"{merge} when matched then update set *", "source has no column day"),
        (f"{merge} when not matched then insert (id) values (t.id)", r"t\.id"),
        (f"{merge} when not matched by source then update set n = s.id", r"s\.id"),
        (f"{merge} when not matched then insert (id, n) values (1)", "2 columns and 1 values"),
        (f"update {name} set n = 1, N = 2", "assigned twice"),
        (f"update {name} set m = 1", "no such column"),
        (f"update {name} set n.x = 1", "n is no struct"),
        (f"update {name} set n = true", "n is BIGINT, and cannot store BOOLEAN"),
        (f"update {name} set n = max(n)", "an aggregate"),
        (f"update {name} set n = note where id = 3", "old"),
        (f"delete from parquet.`{sorted(files(table))[0]}`", "no Delta or Iceberg table"),
    ]:
        with pytest.raises(Exception, match=words):
            ours.sql(sql)
    assert contents(table) == before


def test_fields_are_assigned_by_name_and_a_merge_may_add_some(ours, tmp_path):
    table, place = tmp_path / "t", pa.struct({"city": pa.string(), "zip": pa.int32()})
    rows = [(1, {"city": "A", "zip": 1}), (2, None), (3, {"city": "C", "zip": 3}), (4, None)]
    name = write(table, rows, pa.schema({"id": pa.int64(), "Home": place}))
    ours.sql(f"update {name} t set t.home.ZIP = '7' where id <= 2")
    ours.sql(f"""merge with schema evolution into {name} t
        using (select id, named_struct('floor', 9, 'CITY', 'N') home, true Vip
            from range(1, 9, 5)) s
        on t.id = s.id when matched then update set * when not matched then insert *""")
    assert read(table).column_names == ["id", "Home", "Vip"]
    holds(
        table,
        [
            (1, {"city": "N", "zip": 7, "floor": 9}, True),
            (2, {"city": None, "zip": 7, "floor": None}, None),
            (3, {"city": "C", "zip": 3, "floor": None}, None),
            (4, None, None),
            (6, {"city": "N", "zip": None, "floor": 9}, True),
        ],
    )


def test_copied_rows_keep_every_bit_in_any_time_zone(ours, tmp_path):
    table, odd_nan = tmp_path / "t", struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000123))[0]
    # It does not exist on the clocks of Berlin.
    gap = datetime.datetime(2026, 3, 29, 2, 30, 0, 1)
    columns = {
        "id": [0, 1, 2],
        "x": [1.0, -0.0, odd_nan],
        "local": pa.array([gap, gap, datetime.datetime(1, 1, 1)], pa.timestamp("us")),
        "at": pa.array([gap, gap, datetime.datetime(1500, 1, 1)], pa.timestamp("us", "UTC")),
        "amount": pa.array(
            [None, Decimal("-" + "9" * 20 + "." + "9" * 18), 0], pa.decimal128(38, 18)
        ),
        "raw": [b"", b"\xff\0", None],
        "pairs": pa.array(
            [[], [("b", [None]), ("a", None)], None], pa.map_(pa.string(), pa.list_(pa.int8()))
        ),
    }
    write_deltalake(table, pa.table(columns))
    before = rows_of(table)[1:]
    ours.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    ours.sql(
        f"merge into delta.`{table}` t using range(1) s on t.id = s.id when matched then delete"
    )
    after = rows_of(table)
    assert repr(after) == repr(before)
    assert struct.pack("<2d", *(it[1] for it in after)) == struct.pack("<2d", -0.0, odd_nan)


@pytest.mark.parametrize("flags", [[], ["--set=join.broadcast_bytes=1"]])
def test_a_random_source_and_split_files_with_deleted_rows_lose_and_double_nothing(desk, flags):
    deleted = [random.Random(3).sample(range(4000), 900), range(0, 4000, 2)]
    make_table_with_vectors(desk / "t", 4000, deleted)
    old = Counter(rows_of(desk / "t"))
    sql = """merge into t using (
            select 0 file, id n from range(5000) where rand() < 0.3
            union all select 1, id from range(5000) where rand() < 0.3) s
        on t.file = s.file and t.n = s.n
        when matched then update set file = t.file + 10
        when not matched then insert (file, n) values (s.file + 20, s.n)"""
    desk.query(sql, "--set=scan.split_bytes=4KiB", *flags, t="t").ok()
    new = rows_of(desk / "t")
    assert Counter((file % 10, n) for file, n in new if file < 20) == old
    assert not any((file - 20, n) in old for file, n in new if file >= 20)
    assert len(set(new)) == len(new)
    assert min(Counter(file // 10 for file, _ in new).get(fate, 0) for fate in range(3)) > 1000


def test_a_sink_upserts_by_keys_that_may_be_null_and_must_differ(desk):
    def upsert(values, **keys):
        sink = {"path": "t", "format": "delta", "mode": "merge", "merge_on": ["id", "kind"]} | keys
        return desk.write(f"select * from values {values}", **sink)

    upsert("(1, 'a', 1), (1, 'a', 2) v(id, kind, n)").fails("several rows", "{1, a}")
    assert not (desk / "t").exists()
    upsert("(1, 'a', 1), (1, null, 2), (2, null, 3) v(id, kind, n)").ok()
    upsert("(1, null, 4.5) v(id, kind, n)").fails("column n", "exactly")
    upsert("(1, null, 'x'), (3, 'a', 'y') v(id, kind, more)").fails("no such column", "more")
    upsert("(1, null, 'x'), (3, 'a', 'y') v(id, kind, more)", merge_schema=True).ok()
    holds(
        desk / "t", [(1, "a", 1, None), (1, None, 2, "x"), (2, None, 3, None), (3, "a", None, "y")]
    )
    upsert("(1, 'a') v(id, kind)", format="parquet").fails("only for the formats delta and iceberg")


def test_a_merge_and_another_sink_get_the_same_random_rows(desk):
    write(desk / "t", [(0, "a", 0, "old")])
    sql = "select id, 'b' day, (rand() * 1e9)::bigint n, 'new' note from range(3)"
    copy = 'sinks.copy = { input = "rows", path = "copy", format = "delta" }'
    desk.write(sql, more=copy, path="t", format="delta", mode="merge", merge_on=["id"]).ok()
    assert rows_of(desk / "t") == rows_of(desk / "copy")


def test_a_backfill_replaces_the_rows_of_each_day(desk):
    table, schema = desk / "t", pa.schema({"day": pa.date32(), "n": pa.int64()})
    days = [datetime.date(2026, 1, day) for day in (1, 2, 3)]
    write(table, [(days[0], 0), (days[0], 0), (days[2], 0), (None, 0)], schema)
    sink = {"path": "t", "format": "delta", "mode": "overwrite", "replace_where": "day = $day"}
    params = 'params.day = { type = "date" }'
    job = desk.job("select $day as day, day($day) n", more=params, **sink)
    backfill = ["backfill", job, "--local", "--param=day", "--from=2026-01-01", "--to=2026-01-02"]
    desk.batchctl(*backfill).ok()
    holds(table, [(days[0], 1), (days[1], 2), (days[2], 0), (None, 0)])
    assert [it["state"] for it in json.loads(desk.batchctl(*backfill, "--json").ok())["days"]] == [
        "skipped"
    ] * 2
    for sql, words in [
        ("select date '2026-01-02' as day, 9 n", "does not meet"),
        ("select date(null) as day, 9 n", "does not meet"),
        ("select $day as day, 9 n where false", "allow_empty"),
    ]:
        desk.batchctl("run", desk.job(sql, more=params, **sink), "--param=day=2026-01-01").fails(
            words
        )
    assert DeltaTable(table).version() == 2


@pytest.mark.parametrize(
    ("theirs", "conflict"),
    [
        (lambda it: write(it, [(77, "a", 0, "theirs")]), None),
        (lambda it: write(it, [(77, "b", 0, "theirs")]), "would have read"),
        (lambda it: DeltaTable(it).delete("id = 12"), "deleted or replaced"),
    ],
)
def test_another_writer_fails_a_merge_only_if_it_touches_what_that_read(desk, theirs, conflict):
    table = desk / "t"
    name, _ = by_day(table, "ab")
    sql = f"""merge into {name} t
        using (select id, 'b' day, 0 n, 'ours' note from range(11, 78, 66)) s
        on t.id = s.id and t.day = s.day
        when matched then update set * when not matched then insert *"""
    running = desk.hold("staged-0", "run", "-e", sql)
    theirs(table)
    before = rows_of(table)
    desk.release("staged-0")
    if conflict:
        running.finish().fails(conflict)
        holds(table, before)
    else:
        running.finish().ok()
        holds(
            table, [it for it in before if it[0] != 11] + [(id, "b", 0, "ours") for id in (11, 77)]
        )
