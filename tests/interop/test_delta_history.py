"""Earlier versions of a Delta table: reading them, restoring them, and erasing them for good."""

import json
import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import PySparkException

from delta_log import HandMadeTable, actions_of, age, milliseconds_ago, read_delta
from test_deletion_vectors import VECTOR_FILE, make_table

FORCED_VACUUM = ["vacuum", "t", "--older-than=0s", "--force"]
SECRET = "zz-erase-me"


def numbers(rows):
    return [row["n"] for row in rows]


def append_job(desk, sql):
    return desk.job(sql, path="t", format="delta", mode="append")


def commit_file(table, version):
    return table / f"_delta_log/{version:020}.json"


def holders_of(value, table):
    """The paths that have `value` in their name, their bytes or their decoded rows."""

    def holds(path):
        if value in str(path) or path.is_dir():
            return value in str(path)
        rows = pq.ParquetFile(path).read().to_pylist() if path.suffix == ".parquet" else ""
        return value.encode() in path.read_bytes() or value in str(rows)

    return [path for path in table.rglob("*") if holds(path)]


def test_a_version_is_found_by_its_number_or_its_time(desk, ours):
    path = desk / "t"
    t = f"delta.`{path}`"
    for n in range(3):
        write_deltalake(path, pa.table({"n": [n]}), mode="overwrite")
    # The last file's time is before that of the one ahead of it, as after a clock was set back.
    for version, day in enumerate([10, 20, 15]):
        seconds = datetime(2020, 1, day, tzinfo=UTC).timestamp()
        os.utime(commit_file(path, version), (seconds, seconds))

    def read(clause):
        return numbers(ours.sql(f"select n from {t} {clause}").collect())

    assert read("version as of 1") == [1]
    assert read("timestamp as of '2020-01-19 23:59:59.999'") == [0]
    assert read("timestamp as of '2020-01-20'") == [1]
    assert read("timestamp as of '2020-01-20 00:00:00.001'") == [2]
    for clause, words in [
        ("version as of 3", "versions 0 to 2"),
        ("timestamp as of '2020-01-09'", "before the earliest"),
        ("timestamp as of '2020-01-21'", "after the latest"),
    ]:
        with pytest.raises(PySparkException, match=words):
            read(clause)

    ours.sql(f"alter table {t} set tblproperties ('delta.enableInCommitTimestamps' = 'true')")
    ours.sql(f"insert overwrite {t} values (4)")
    stamps = [it["inCommitTimestamp"] for it in actions_of(path, "commitInfo")[3:]]
    properties = DeltaTable(path).metadata().configuration
    assert properties["delta.inCommitTimestampEnablementVersion"] == "3"
    assert properties["delta.inCommitTimestampEnablementTimestamp"] == str(stamps[0])
    for version in (3, 4):
        age(commit_file(path, version), 5000)
    for stamp, expected in [(stamps[0] - 1, [2]), (stamps[1] - 1, [2]), (stamps[1], [4])]:
        time = datetime.fromtimestamp(stamp / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
        assert read(f"timestamp as of '{time}'") == expected
    history = ours.sql(f"describe history {t}").collect()
    assert [(it.version, it.operation) for it in history] == [
        (it["version"], it["operation"]) for it in DeltaTable(path).history()
    ]
    assert round(history[0].timestamp.timestamp() * 1000) == stamps[1]


def test_a_restore_brings_back_files_columns_properties_and_days(desk, ours):
    path = desk / "t"
    t = f"delta.`{path}`"
    sink = {"path": "t", "format": "delta", "mode": "append", "partition_by": ["p"]}
    sql = "select day($date) as n, nullif(day($date), 1) as p"
    job = desk.job(sql, more='params.date.type = "date"', **sink)

    def backfill(last):
        days = ["--from=2026-01-01", f"--to=2026-01-0{last}", "--parallel=1"]
        ran = desk.batchctl("backfill", job, "--local", "--param=date", "--json", *days)
        return [day["state"] for day in ran.json()["days"]]

    backfill(2)
    ours.sql(f"alter table {t} set tblproperties ('team' = 'x')")
    ours.sql(f"insert overwrite {t} values (9, 9)")
    ours.sql(f"alter table {t} add columns (late string)")
    ours.sql(f"restore table {t} to version as of 0")
    assert read_delta(path) == [{"n": 1, "p": None}]
    assert DeltaTable(path).metadata().configuration == {}
    first, *_, again = actions_of(path, "add")
    assert again == first
    assert backfill(2) == ["skipped", "succeeded"]
    assert numbers(read_delta(path)) == [1, 2]

    next(path.glob("p=9/*")).unlink()
    with pytest.raises(PySparkException, match=r"vacuumed or removed, such as .*p=9"):
        ours.sql(f"restore table {t} to version as of 3")


def test_a_restore_brings_back_deletion_vectors(desk, ours):
    path = desk / "t"
    t = f"delta.`{path}`"
    make_table(path, 40, [[0, 1], [39]], inline=[1])
    before = sorted(numbers(read_delta(path)))
    ours.sql(f"delete from {t} where n = 5")
    assert sorted(numbers(read_delta(path))) == [n for n in before if n != 5]
    (path / VECTOR_FILE).rename(desk / "vector")
    with pytest.raises(PySparkException, match=VECTOR_FILE):
        ours.sql(f"restore table {t} to version as of 0")
    (desk / "vector").rename(path / VECTOR_FILE)
    ours.sql(f"restore table {t} to version as of 0")
    assert sorted(numbers(read_delta(path))) == before


@pytest.mark.parametrize("deleter", ["batchctl", "delta-rs"])
def test_after_a_delete_and_a_vacuum_no_file_holds_the_value(desk, ours, deleter):
    path = desk / "t"
    sink = {"path": "t", "format": "delta", "mode": "overwrite-partitions", "partition_by": ["p"]}
    rows = pa.table({"n": [1, 2], "name": [SECRET, "kept"], "p": ["a", "a"]})
    properties = {"delta.checkpointInterval": "1"}
    if deleter == "delta-rs":
        properties["delta.enableChangeDataFeed"] = "true"
    write_deltalake(path, rows, partition_by=["p"], configuration=properties)
    sql = f"select 3 as n, 'x' as name, '{SECRET}' as p where $date is not null"
    day = desk.job(sql, more='params.date.type = "date"', **sink)
    backfill = ["backfill", day, "--local", "--param=date", "--from=2026-01-01", "--to=2026-01-01"]
    desk.batchctl(*backfill).ok()
    condition = f"name = '{SECRET}' or p = '{SECRET}'"
    if deleter == "delta-rs":
        DeltaTable(path).delete(condition)
    else:
        ours.sql(f"delete from delta.`{path}` where {condition}")
        assert SECRET not in json.dumps(actions_of(path, "commitInfo"))
    desk.write("select 4 as n, 'b' as p", **sink | {"mode": "append"}).ok()

    held = holders_of(SECRET, path)
    desk.batchctl("vacuum", "t").ok()
    desk.batchctl("vacuum", "t", "--older-than=0s", "--dry-run").ok()
    assert holders_of(SECRET, path) == held != []
    desk.batchctl(*FORCED_VACUUM).ok()
    assert holders_of(SECRET, path) == []

    assert desk.batchctl(*backfill, "--json").json()["days"][0]["state"] == "skipped"
    assert numbers(read_delta(path)) == [2, 4]
    assert numbers(read_delta(path, 2)) == [2]
    assert numbers(ours.sql(f"select n from delta.`{path}` version as of 2").collect()) == [2]
    with pytest.raises(PySparkException, match=r"version 1 of .* is gone"):
        ours.sql(f"select n from delta.`{path}` version as of 1").collect()
    write_deltalake(path, pa.table({"n": [5], "name": ["x"], "p": ["b"]}), mode="append")
    assert desk.batchctl(*FORCED_VACUUM, "--json").json()["removed_from_log"] == []


@pytest.mark.parametrize(
    ("properties", "first_left"),
    [
        ({}, 3),
        ({"delta.logRetentionDuration": "60 days"}, 0),
        ({"delta.enableExpiredLogCleanup": "false"}, 0),
    ],
)
def test_the_log_is_cut_only_as_far_as_its_files_and_the_table_allow(desk, properties, first_left):
    table = HandMadeTable(desk / "t", properties=properties)
    table.add_and_remove("gone.parquet", 20)
    table.add("live.parquet", n=[1])
    for commit in table.log.iterdir():
        age(commit, 20)
    table.add_and_remove("recent.parquet", 2)
    desk.batchctl("vacuum", "t").ok()
    assert table.data_files() == ["live.parquet", "recent.parquet"]
    assert min(table.log.glob("*.json")) == commit_file(table.path, first_left)
    assert numbers(read_delta(table.path, 4)) == [0, 1]
    for checkpoint in sorted(table.log.glob("*.parquet"))[1:]:
        removes = filter(None, pq.read_table(checkpoint)["remove"].to_pylist())
        [tombstone] = removes
        assert tombstone["deletionTimestamp"] > milliseconds_ago(3)


def test_a_commit_whose_version_a_vacuum_has_cut_away_is_made_again(desk):
    table = HandMadeTable(desk / "t")
    held = desk.hold("commit-step-log-next", "run", append_job(desk, "select 2 as n"))
    table.add("a.parquet", n=[1])
    table.add_and_remove("b.parquet", 20)
    for commit in table.log.iterdir():
        age(commit, 20)
    desk.batchctl("vacuum", "t").ok()
    assert not commit_file(desk / "t", 1).exists()
    desk.release("commit-step-log-next")
    held.finish().ok()
    assert numbers(read_delta(desk / "t")) == [1, 2]
    assert not commit_file(desk / "t", 1).exists()


def test_a_vacuum_that_is_killed_is_finished_by_the_next(desk):
    write_deltalake(desk / "t", pa.table({"n": [0], "name": [SECRET]}))
    write_deltalake(desk / "t", pa.table({"n": [1], "name": ["x"]}), mode="overwrite")
    held = desk.hold("vacuum-step-checkpointed", *FORCED_VACUUM)
    desk.batchctl("run", append_job(desk, "select 2 as n")).ok()
    held.kill()
    held.finish()
    assert holders_of(SECRET, desk / "t") != []
    desk.batchctl(*FORCED_VACUUM).ok()
    assert holders_of(SECRET, desk / "t") == []
    assert numbers(read_delta(desk / "t")) == [1, 2]
