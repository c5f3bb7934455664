"""A task that blocks for good has a deadline. One that is busy, or rightly waiting, has none."""

import pyarrow.parquet as pq

from desk import wait_until

SHORT = "--set=task.stall_timeout=1s"
WRITE = ["submit", "-e", "select 7 as n", "--output=out", "--json", SHORT]


def test_a_blocked_task_gives_back_its_only_slot_and_its_memory(desk):
    desk.cluster_up("--slots=1")
    status = desk.hold("staged-0", *WRITE).finish().json()
    assert (desk.points / "staged-0.reached").exists(), "the first attempt is still blocked"
    assert [stage["tasks_retried"] for stage in status["stages"]] == [1]
    assert "computed nothing for 1s" in status["incidents"][0]["message"]
    assert pq.read_table(desk / "out")["n"].to_pylist() == [7]


def test_a_task_that_blocks_on_every_worker_fails_its_job_by_name(desk):
    desk.cluster_up("--workers=2", "--slots=2")
    job, armed = desk.hold("staged-0", *WRITE), desk.points / "staged-0.armed"
    for _ in range(3):
        armed.touch()
        wait_until("the next attempt", lambda: not armed.exists())
    ran = job.finish()
    ran.fails("task 0 of stage 0 failed 4 times", "computed nothing", "task.stall_timeout")
    assert "worker-1" in ran.stdout and "worker-2" in ran.stdout
    assert not (desk / "out").exists()
    assert desk.rows("select 1") == [(1,)]


def test_a_task_that_blocks_while_it_reads_a_broadcast_holds_up_no_other(desk):
    (desk / "facts").mkdir()
    for part in range(4):
        (desk / f"facts/{part}.csv").write_text("k\n" + "1\n2\n" * 500)
    (desk / "names.csv").write_text("k,name\n1,one\n")
    desk.cluster_up("--workers=1", "--slots=2")
    sql = "select count(name) as n from facts join names using (k)"
    flags = ["--table=facts=facts", "--table=names=names.csv", "--set=scan.split_bytes=2KiB"]
    job = desk.hold("kept-0", "submit", "-e", sql, *flags, "--output=out", SHORT)
    job.finish().ok()
    assert (desk.points / "kept-0.reached").exists(), "the first attempt is still blocked"
    assert pq.read_table(desk / "out")["n"].to_pylist() == [2000]


def test_a_task_that_only_computes_is_left_alone(desk):
    # No row enters or leaves this task before its end, so only its CPU time shows its progress.
    sql = "select count(*) as n from range(1000000000000) where value % 1000003 = 1"
    ran = desk.query(sql, SHORT, "--timeout=4s", "--slots=1")
    ran.fails("--timeout")
    assert "computed nothing" not in ran.stderr


def test_an_operator_may_be_silent_within_its_own_timeout(desk):
    (desk / "ops.py").write_text(
        "import time\n"
        "from batchctl import MapActor\n"
        "class Ponder(MapActor):\n"
        "    def open(self, input):\n"
        "        return input.schema\n"
        "    def on_batch(self, batch, out):\n"
        "        time.sleep(3)\n"
        "        out.emit(batch)\n"
    )
    steps = (
        'steps.one.sql = "select 7 as n"\n'
        'steps.slow = { input = "one", bundle = "ops.py", operator = "Ponder" }'
    )
    job = desk.job("select n from slow", more=steps, path="out")
    assert desk.batchctl("run", job, "--json", SHORT).json()["incidents"] == []
    assert pq.read_table(desk / "out")["n"].to_pylist() == [7]


def test_a_timeout_too_short_to_measure_is_refused(desk):
    desk.query("select 1", "--set=task.stall_timeout=0s").fails("task.stall_timeout", "at least 1s")
