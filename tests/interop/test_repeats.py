"""What a table remembers, so that no work is repeated or skipped: keys, and backfills' days."""

import json
import shutil

import pytest
from deltalake import DeltaTable

from delta_log import HandMadeTable

FORMATS = pytest.mark.parametrize("format", ["parquet", "delta"])
DATE = 'params.date.type = "date"'


def forget_all_jobs(desk):
    desk.cluster_down()
    shutil.rmtree(desk / ".cluster")
    desk.cluster_up()


def numbers(desk, table="t"):
    return [n for (n,) in desk.rows("select n from t order by n", t=table)]


def test_a_key_outlasts_the_journal_the_sources_and_later_commits(desk):
    (desk / "in.csv").write_text("n\n1\n")
    sinks = {
        "a": {"format": "parquet", "mode": "append"},
        "b": {"format": "delta", "mode": "append"},
        "c": {"format": "parquet"},
    }
    jobs = {it: desk.job("select * from s", {"s": "in.csv"}, path=it, **sinks[it]) for it in sinks}
    desk.cluster_up()
    for path, job in jobs.items():
        desk.batchctl("submit", job, f"--id=pay/{path} 100%").ok()
    for path in "ab":
        desk.write("select 2 as n", path=path, **sinks[path]).ok()
        desk.batchctl("compact", path).ok()
    DeltaTable(desk / "b").create_checkpoint()
    forget_all_jobs(desk)
    (desk / "in.csv").unlink()
    for path in "ab":
        other = desk.job("select 3 as n", path=path, **sinks[path])
        desk.batchctl("submit", other, f"--id=pay/{path} 100%").fails("different job", "--id")
    forget_all_jobs(desk)
    for path, job in jobs.items():
        repeat = desk.batchctl("submit", job, f"--id=pay/{path} 100%")
        assert repeat.code == 0 and "nothing was written again" in repeat.stderr, repeat.stderr
    assert [numbers(desk, path) for path in sinks] == [[1, 2], [1, 2], [1]]


@FORMATS
def test_a_repeat_writes_only_the_sinks_that_lack_its_key(desk, format):
    second = (
        f'sinks.second = {{ input = "rows", path = "u", format = "{format}", mode = "append" }}'
    )
    job = desk.job("select 1 as n", more=second, path="t", format=format, mode="append")
    desk.cluster_up()
    held = desk.hold("commit-1", "submit", job, "--id=night")
    held.kill()
    assert [(desk / it).exists() for it in "tu"].count(True) == 1
    forget_all_jobs(desk)
    desk.batchctl("submit", job, "--id=night").ok()
    assert [numbers(desk, it) for it in "tu"] == [[1], [1]]


@FORMATS
def test_of_two_clusters_that_run_one_key_at_once_only_one_commits(desk, format):
    job = desk.job("select 1 as n", path="t", format=format, mode="append")
    desk.cluster_up()
    held = desk.hold("staged-0", "submit", job, "--id=night")
    rival = type(desk)((desk / "rival").mkdir() or desk / "rival")
    try:
        rival.cluster_up()
        rival.batchctl("submit", job, "--id=night").ok()
    finally:
        rival.close()
    desk.release("staged-0")
    held.finish().ok()
    assert numbers(desk) == [1]


def backfill(desk, job, *flags):
    return desk.batchctl("backfill", job, "--local", "--param=date", "--parallel=1", *flags)


def days_run(desk, job, *flags):
    days = backfill(desk, job, "--json", *flags).json()["days"]
    return [int(it["day"][-2:]) for it in days if it["state"] == "succeeded"]


def land(desk, day, **rows):
    """Files the rows under the day of their arrival. Each is a name, with the day that it is of."""
    folder = desk / f"in/arrived=2026-01-0{day}"
    folder.mkdir(parents=True)
    lines = [json.dumps({"n": int(n[1:]), "dt": f"2026-01-0{of}"}) for n, of in rows.items()]
    (folder / "rows.json").write_text("\n".join(lines))


def daily(desk, columns="n, dt", mode="overwrite-partitions", more="", **sink):
    sql = f"select {columns} from s where arrived = $date"
    more = f"{DATE}\n{more}"
    return desk.job(sql, {"s": "in"}, more, path="t", mode=mode, partition_by=["dt"], **sink)


@FORMATS
def test_a_day_may_not_replace_the_partition_of_another(desk, format):
    land(desk, 1, n1=1, n2=1)
    land(desk, 2, n3=1, n4=2)
    job = daily(desk, format=format, max_rows_per_file=1)
    for flags in [["--to=2026-01-02"], ["--to=2026-01-02", "--force"]]:
        ran = backfill(desk, job, "--from=2026-01-01", *flags)
        ran.fails("2026-01-02", "dt=2026-01-01", "the day 2026-01-01")
        assert numbers(desk) == [1, 2]
    desk.batchctl("compact", "t", "--local").ok()
    backfill(desk, job, "--from=2026-01-02", "--to=2026-01-02").fails("the day 2026-01-01")

    whole = {"path": "t", "format": format, "mode": "overwrite", "partition_by": ["dt"]}
    desk.write("select * from s", {"s": "t"}, **whole).ok()
    backfill(desk, job, "--from=2026-01-02", "--to=2026-01-02").ok()
    assert numbers(desk) == [3, 4]


def test_a_delta_partition_with_no_id_of_its_own_is_traced_to_its_day(desk):
    land(desk, 1, n1=1)
    land(desk, 2, n2=1)
    job = daily(desk, format="delta")
    backfill(desk, job, "--from=2026-01-01", "--to=2026-01-01").ok()
    [commit] = (desk / "t/_delta_log").glob("*.json")
    lines = commit.read_text().splitlines()
    commit.write_text("\n".join(it for it in lines if "batchctl/v1/partition/" not in it))
    assert len(commit.read_text().splitlines()) == len(lines) - 1
    backfill(desk, job, "--incremental", "--to=2026-01-02").fails("the day 2026-01-01")
    desk.batchctl("compact", "t", "--local", "--sort-by=n").ok()
    backfill(desk, job, "--incremental", "--to=2026-01-02").fails("the day 2026-01-01")


TOTAL = "coalesce(sum(n), 0) as n, $date as dt"


@FORMATS
@pytest.mark.parametrize(
    ("mode", "columns"),
    [("append", "n, dt"), ("overwrite-partitions", "n, dt"), ("overwrite-partitions", TOTAL)],
)
def test_a_day_with_no_input_runs_again(desk, format, mode, columns):
    land(desk, 2, n2=2)
    job, until = daily(desk, columns, mode, format=format), "--to=2026-01-03"
    first = backfill(desk, job, "--incremental", "--from=2026-01-01", until)
    assert first.code == 0 and "2026-01-03 had no input" in first.stderr, first.stderr
    land(desk, 1, n1=1)
    land(desk, 3, n3=3)
    assert days_run(desk, job, "--incremental", until) == [1, 3]
    assert days_run(desk, job, "--incremental", until) == []
    assert numbers(desk) == [1, 2, 3]


@FORMATS
def test_a_day_that_stays_empty_is_committed_once_and_one_empty_sink_is_no_empty_day(desk, format):
    land(desk, 1, n1=1)
    rejects = f"""
        steps.none.sql = "select * from rows where n < 0"
        sinks.rejects = {{ input = "none", path = "u", format = "{format}", mode = "append" }}
    """
    job, days = daily(desk, more=rejects, format=format), ["--from=2026-01-01", "--to=2026-01-02"]
    assert days_run(desk, job, *days) == [1, 2]
    before = sorted(desk.root.glob("[tu]/**/*"))
    assert days_run(desk, job, *days) == [2]
    assert sorted(desk.root.glob("[tu]/**/*")) == before


def test_a_total_of_no_files_is_not_appended(desk):
    land(desk, 2, n2=2)
    job, days = daily(desk, TOTAL, "append"), ["--from=2026-01-01", "--to=2026-01-02"]
    backfill(desk, job, *days).fails("2026-01-01", "no input files")
    land(desk, 1, n1=1)
    assert days_run(desk, job, *days) == [1, 2] and numbers(desk) == [1, 2]


@FORMATS
def test_a_dimension_is_not_a_days_input_and_a_day_that_is_not_done_has_its_partition(desk, format):
    land(desk, 2, n2=1)
    desk.write("select 0 as n, 'eu' as region", path="regions", partition_by=["region"]).ok()
    sql = """
        select n, dt from s where arrived = $date
        union all select n, $date::text from regions where region = 'eu'
    """
    sink = {"path": "t", "format": format, "mode": "overwrite-partitions", "partition_by": ["dt"]}
    job = desk.job(sql, {"s": "in", "regions": "regions"}, DATE, **sink)
    for _ in range(2):
        assert days_run(desk, job, "--from=2026-01-01", "--to=2026-01-01") == [1]
    backfill(desk, job, "--from=2026-01-02", "--to=2026-01-02").fails("the day 2026-01-01")


def test_a_table_that_forgets_its_transactions_takes_no_append_that_rests_on_them(desk):
    properties = {"delta.setTransactionRetentionDuration": "30 days"}
    HandMadeTable(desk / "t", properties=properties)
    job = desk.job("select 1 as n", more=DATE, path="t", format="delta", mode="append")
    backfill(desk, job, "--from=2026-01-01", "--to=2026-01-01").fails(*properties, "backfill")
    desk.cluster_up()
    desk.batchctl("submit", job, "--param=date=2026-01-01", "--id=night").fails(*properties, "--id")
    desk.batchctl("submit", job, "--param=date=2026-01-01").ok()
