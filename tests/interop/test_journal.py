"""What the journal keeps when JetStream misleads or refuses it, and what a new leader reads."""

import resource

import pyarrow.parquet as pq
import pytest

from desk import wait_until
from jetstream import (
    JOURNAL,
    JOURNAL_SUBJECTS,
    LEASE_SUBJECT,
    LOSE_ANSWER,
    NO_SPACE,
    Cluster,
)

ONE_ROW = ["submit", "-e", "select 7 as n", "--set=cluster.wait=5m"]


def detach(desk, output):
    return desk.batchctl(*ONE_ROW, "--detach", f"--output={output}").ok().strip()


def latest_job(desk):
    return desk.batchctl("jobs", "--json").json()[-1]["id"]


def has_record(pages, kind):
    return any(kind in record for page in pages for record in page["records"])


def test_a_write_counts_only_once_it_is_shown_to_be_stored(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        end = cluster.stream(JOURNAL)["state"]["last_seq"]
        # The first is what 2.10 answers to a repeat of a write that has no quorum yet.
        answers = [
            {"stream": JOURNAL, "seq": 0, "duplicate": True},
            {"stream": JOURNAL, "seq": end + 1, "duplicate": True},
            {"stream": JOURNAL, "seq": end},
            LOSE_ANSWER,
        ]
        cluster.proxy.answer_next(JOURNAL_SUBJECTS, answers)
        job = detach(desk, "out")
        assert answers == []
        assert [list(page["records"][0]) for page in cluster.pages(job)] == [["submitted"]]
        assert "no longer leading" not in cluster.log("coordinator")

        cluster.start_coordinator()
        cluster.start_workers()
        assert cluster.outcome(job)["state"] == "succeeded"
        assert pq.read_table(desk / "out").to_pylist() == [{"n": 7}]


def test_a_renewal_of_the_lease_counts_only_if_it_is_shown_to_be_stored(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        duplicate = {"stream": "KV_batchctl-default", "seq": 0, "duplicate": True}
        cluster.proxy.answer_next(LEASE_SUBJECT, [duplicate] * 2)
        wait_until("a renewal", lambda: "can hold its lease again" in cluster.log("coordinator"))
        assert "as a duplicate of sequence 0" in cluster.log("coordinator")
        assert "no longer leading" not in cluster.log("coordinator")


def test_a_full_disk_is_named_and_jobs_go_on_once_it_has_room(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        acknowledged = detach(desk, "before")
        writes = (JOURNAL_SUBJECTS, LEASE_SUBJECT)
        cluster.proxy.rule = lambda subject: NO_SPACE if subject.startswith(writes) else None
        cluster.start_workers()
        wait_until("the log", lambda: "cannot store its journal" in cluster.log("coordinator"))
        for command in [desk.start("nodes"), desk.start(*ONE_ROW, "--output=during")]:
            ran = command.finish()
            assert ran.code == 3, ran.stderr
            assert "store is full" in ran.stderr and "no space left on device" in ran.stderr

        cluster.proxy.rule = lambda subject: None
        assert cluster.outcome(acknowledged)["state"] == "succeeded"
        desk.batchctl(*ONE_ROW, "--output=after").ok()
        assert [(desk / it).exists() for it in ("before", "during", "after")] == [True, False, True]


def test_a_local_cluster_outlives_a_write_that_its_disk_cuts_short(desk):
    """A limit on the size of files does to nats-server what a full disk does, and needs no root."""
    server = desk.cluster_up()["nats"]
    first = desk.batchctl(*ONE_ROW, "--output=first", "--json").json()["id"]
    (block,) = (desk / ".cluster/nats").glob(f"**/{JOURNAL}/msgs/*.blk")
    limit = block.stat().st_size + 10_000
    resource.prlimit(server, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    long_text = f"select 7 as n -- {'x' * 20_000}"
    second = desk.start("submit", "-e", long_text, "--output=second", "--set=cluster.wait=5m")
    log = desk / ".cluster/logs/coordinator-1.log"
    wait_until("the write to fail", lambda: "cannot store its journal" in log.read_text())
    resource.prlimit(server, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    second.finish().ok()
    assert pq.read_table(desk / "second").to_pylist() == [{"n": 7}]
    assert desk.batchctl("status", first, "--json").json()["state"] == "succeeded"


def test_a_job_that_is_too_large_for_the_journal_fails_alone(desk):
    def submit(padding):
        (desk / "job.sql").write_text(f"select 7 as n -- {'x' * padding}")
        return desk.batchctl("submit", "job.sql", f"--output=out-{padding}")

    with Cluster(desk, max_file_store="2MB") as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        # Together these are more than the store, which must get their room back.
        for number in range(9):
            submit(250_000 + number).ok()
        submit(3_000_000).fails("of the journal", "max_file_store")
        assert not (desk / "out-3000000").exists()
        submit(0).ok()
        assert "store is full" not in cluster.log("coordinator")


def test_a_commit_whose_record_does_not_fit_never_begins(desk):
    # Each file's statistics repeat the column's name.
    sql = f"select value as {'n' * 4000} from range(30) r(value)"
    job = desk.job(sql, path="out", format="delta", max_rows_per_file=1)
    with Cluster(desk, max_file_store="1MB") as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        desk.batchctl("submit", job).fails("of the journal")
        assert desk.batchctl("jobs", "--json").json()[0]["stages"][0]["rows"] == 30
        assert list(desk.root.glob("out/**/*.json")) == []


def test_a_new_leader_reads_a_long_journal_in_few_requests_and_compacts_it(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        job = detach(desk, "out")
        cluster.kill_coordinator()
        line = {"stage": 0, "task": 0, "worker": "w"}
        for number in range(2000):
            cluster.append(job, {"logged": [line | {"text": f"line {number}"}]})
        cluster.proxy.subjects.clear()
        cluster.start_coordinator()
        reads = [it for it in cluster.proxy.subjects if "MSG.GET" in it or "MSG.NEXT" in it]
        assert 0 < len(reads) < 50

        def is_compacted():
            return cluster.stream(JOURNAL)["state"]["subjects"][JOURNAL_SUBJECTS + job] == 1

        wait_until("compaction", is_compacted)
        assert cluster.pages(job)[0]["version"] == 2
        cluster.start_coordinator()
        lines = desk.batchctl("logs", job, "--json").json()["lines"]
        assert [it["text"] for it in lines] == [f"line {number}" for number in range(2000)]


def test_a_job_resumes_from_its_compacted_journal_with_its_finished_tasks(desk):
    (desk / "t").mkdir()
    for part in range(150):
        (desk / f"t/{part}.csv").write_text(f"k,v\n{part % 3},{part}\n")
    sql = "select k, sum(v) as total from t group by k"
    command = ["submit", "-e", sql, "--table=t=t", "--set=scan.split_bytes=1", "--output=out"]
    with Cluster(desk, max_file_store="1MB") as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        running = desk.hold("staged-0", *command, "--json")
        job = latest_job(desk)
        wait_until("the barrier's record", lambda: has_record(cluster.pages(job), "passed"))
        assert has_record(cluster.pages(job), "progress")
        cluster.kill_coordinator()
        desk.release("staged-0")
        cluster.start_coordinator()

        status = running.finish().json()
        assert "with 150 of its tasks finished" in status["incidents"][0]["message"]
        scan = status["stages"][0]
        assert (scan["tasks"], scan["rows"], scan["tasks_recomputed"]) == (150, 150, 0)
        totals = {row["k"]: row["total"] for row in pq.read_table(desk / "out").to_pylist()}
        assert totals == {key: sum(range(key, 150, 3)) for key in range(3)}


def test_the_oldest_jobs_lose_their_detail_when_the_history_is_large(desk):
    with Cluster(desk, max_file_store="1MB") as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        submit = ["submit", "-e", f"select 7 as n -- {'x' * 16_000}", "--json"]
        jobs = [desk.batchctl(*submit, f"--output=out-{n}").json()["id"] for n in range(5)]

        def is_abridged(job):
            return [page["records"][0]["ended"].get("abridged") for page in cluster.pages(job)]

        wait_until("the oldest to be abridged", lambda: is_abridged(jobs[0]) == [True])
        cluster.start_coordinator()
        shown = [desk.batchctl("status", job, "--detail", "--json").json() for job in jobs]
        assert [status["state"] for status in shown] == ["succeeded"] * 5
        assert shown[0]["detail"]["text"] == "" and "select 7" in shown[-1]["detail"]["text"]


@pytest.mark.parametrize("build", [{}, {"build": "batchctl 0.0.9"}], ids=["unrecorded", "other"])
def test_a_job_of_another_build_is_finished_only_if_it_is_committing_or_has_not_started(
    desk, build
):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        cluster.start_workers()
        desk.hold("commit-0", *ONE_ROW, "--output=committing")
        committing = latest_job(desk)
        running = desk.hold("staged-0", *ONE_ROW, "--output=running")
        started = latest_job(desk)
        submitted = cluster.pages(started)[0]["records"][0]["submitted"]
        cluster.kill_coordinator()
        desk.release("staged-0")
        for job in (committing, started):
            cluster.append(job, {"started": {"slots": 2} | build})
        queued = "01a2ae98-f12b-738c-87eb-0c2366fabd88"
        moved = {
            "spec": submitted["spec"].replace("/running", "/queued"),
            "destinations": [str(desk / "queued")],
        }
        cluster.append(queued, {"submitted": submitted | moved})
        cluster.start_coordinator()

        name = build.get("build", "an earlier release")
        running.finish().fails("started by another build", name, "submit it again")
        assert not (desk / "running").exists()
        for job, output in [(committing, "committing"), (queued, "queued")]:
            assert cluster.outcome(job)["state"] == "succeeded"
            assert pq.read_table(desk / output).to_pylist() == [{"n": 7}]
