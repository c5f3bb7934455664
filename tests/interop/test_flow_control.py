"""Large messages and slow links cost time, and nothing else."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from desk import wait_until
from slow_link import SlowLink, StrictServer


@pytest.fixture
def server(desk):
    server = StrictServer(desk.root, backlog="24MB")
    desk.env["NATS_URL"] = server.url
    yield server
    server.close()


@pytest.fixture
def link(server):
    link = SlowLink(server.url, 30e6)
    yield link
    link.close()


def start_nodes(desk, server, link, behind_link):
    flags = {
        "coordinator": [],
        "worker": ["--slots=16", "--memory=4GiB", "--dir=spill"],
        "shuffle": ["--memory=1GiB", "--dir=blocks"],
    }
    for role, own in flags.items():
        desk.start(role, "--server", link.url if role == behind_link else server.url, *own)
    wait_until("the nodes", lambda: desk.batchctl("nodes", "--json").stdout.count('"role"') == 3)


def assert_nothing_was_lost(desk, server):
    (job,) = desk.batchctl("jobs", "--json").json()
    status = desk.batchctl("status", job["id"], "--json").json()
    assert (status["state"], status["incidents"]) == ("succeeded", [])
    assert server.dropped_readers() == 0


@pytest.mark.parametrize("behind_link", ["worker", "shuffle"])
def test_a_shuffle_crosses_a_slow_link_once(desk, server, link, behind_link):
    # Each task has more to push and to fetch than it may have in flight by itself.
    files, rows, width, noise = 16, 500, 8000, random.Random(1)
    (desk / "t").mkdir()
    for file in range(files):
        keys = range(file * rows, (file + 1) * rows)
        table = pa.table({"k": keys, "v": [noise.randbytes(width) for _ in keys]})
        pq.write_table(table, desk / "t" / f"{file}.parquet", compression="none")
    start_nodes(desk, server, link, behind_link)

    sql = "select count(v) as n from (select k, max(v) as v from t group by k)"
    settings = ["shuffle.partitions=16", "scan.split_bytes=4MiB", "task.stall_timeout=2s"]
    flags = [f"--set={setting}" for setting in settings]
    ran = desk.batchctl("submit", "-e", sql, "--table=t=t", "--format=json", *flags)

    assert ran.json() == {"n": files * rows}
    assert_nothing_was_lost(desk, server)
    for carried in link.carried.values():
        assert 1 <= carried / (files * rows * width) < 1.05


def many_small_files(desk, files):
    """A Delta file's statistics name each column three times, so each file reports 1.2 MB."""
    columns = ", ".join(f"value as c{number}_{'x' * 40_000}" for number in range(10))
    sql = f"select {columns} from range({files})"
    return desk.job(sql, path="t", format="delta", max_rows_per_file=1)


def test_a_large_report_crosses_a_slow_link_once(desk, server, link):
    start_nodes(desk, server, link, "coordinator")
    desk.batchctl("submit", many_small_files(desk, 30)).ok()
    assert_nothing_was_lost(desk, server)
    assert 33 << 20 < link.carried["down"] < 45 << 20
    values = DeltaTable(desk / "t").to_pyarrow_table().column(0).to_pylist()
    assert sorted(values) == list(range(30))


def test_a_report_over_the_limit_fails_only_its_job(desk):
    desk.cluster_up("--slots=1")
    ran = desk.batchctl("submit", many_small_files(desk, 230))
    ran.fails("report of its 230 files", "over the limit of 256")
    assert desk.rows("select 1") == [(1,)]


def test_a_task_fetches_a_list_of_files_that_is_too_long_for_its_order(desk):
    folder = desk.root.joinpath(*["f" * 200] * 10)
    folder.mkdir(parents=True)
    for number in range(60):
        (folder / f"{number}.json").write_text(json.dumps({"n": number}))
    assert desk.rows("select count(*), sum(n) from t", "--slots=1", t=folder) == [(60, 1770)]


def test_a_row_of_many_messages_passes_through_a_shuffle(desk):
    value = random.Random(2).randbytes(40 << 20)
    pq.write_table(pa.table({"v": [value]}), desk / "t.parquet", compression="none")
    desk.cluster_up("--slots=1")
    job = desk.job("select v from t", {"t": "t.parquet"}, "steps.rows.repartition = 2", path="out")
    assert (
        desk.batchctl("submit", job, "--json").json()["stages"][0]["shuffle_write_bytes"] > 40 << 20
    )
    assert pq.read_table(desk / "out")["v"].to_pylist() == [value]
