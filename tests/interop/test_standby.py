"""A coordinator that stands by does no harm to the leader's jobs, and takes over on a slow link."""

import contextlib

import pyarrow.parquet as pq

from desk import wait_until
from jetstream import BUNDLES, JOURNAL, JOURNAL_SUBJECTS, LEASE_SUBJECT, NO_SPACE, Cluster
from slow_link import SlowLink, StrictServer
from test_bundle_store import job as job_with_bundle

WRITES = (JOURNAL_SUBJECTS, LEASE_SUBJECT)


def long_job(desk, megabytes):
    (desk / "long.sql").write_text(f"select 7 as n -- {'x' * int(megabytes * 1e6)}")
    return ["submit", "long.sql", "--detach", "--set=cluster.wait=5m"]


def start_standby(cluster):
    cluster.node("coordinator", "standby")
    wait_until("a standby", lambda: "standing by" in cluster.log("standby"))


def fill_store_after(cluster, journal_writes):
    """Lets that many more writes to the journal through, and then none to it or to the lease."""
    seen = []

    def rule(subject):
        if subject.startswith(JOURNAL_SUBJECTS):
            seen.append(subject)
        return NO_SPACE if subject.startswith(WRITES) and len(seen) > journal_writes else None

    cluster.proxy.rule = rule


def test_a_large_journal_crosses_a_slow_link_once(desk):
    with contextlib.closing(StrictServer(desk.root, backlog="3MB")) as server:
        desk.env["NATS_URL"] = server.url
        first = desk.start("coordinator", "--name=first")
        wait_until("a leader", lambda: desk.batchctl("nodes").code == 0)
        jobs = [desk.batchctl(*long_job(desk, 3.9), f"--output={it}").ok().strip() for it in "abc"]
        first.terminate()
        first.finish()

        # A full message takes over half a second.
        with contextlib.closing(SlowLink(server.url, 1.8e6)) as link:
            desk.start("coordinator", "--name=second", "--server", link.url)
            wait_until(
                "a leader", lambda: server.dropped_readers() or not desk.batchctl("nodes").code
            )
            assert server.dropped_readers() == 0
            assert [it["id"] for it in desk.batchctl("jobs", "--json").json()] == jobs
            assert link.carried["down"] < 1.2 * 3 * 3.9e6


def test_a_half_written_job_is_removed_only_by_the_next_leader(desk):
    def stored_jobs():
        return set(cluster.stream(JOURNAL)["state"]["subjects"]) - {JOURNAL_SUBJECTS + "leader"}

    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        fill_store_after(cluster, journal_writes=1)
        submit = desk.start(*long_job(desk, 1.5), "--output=out")
        half_written = wait_until("the first part", stored_jobs)
        submit.kill()
        wait_until("a refusal", lambda: "cannot store its journal" in cluster.log("coordinator"))
        cluster.kill_coordinator()
        cluster.proxy.subjects.clear()
        start_standby(cluster)
        inventory = f"$JS.API.STREAM.INFO.{BUNDLES}"
        wait_until("a second try to free it", lambda: cluster.proxy.subjects.count(inventory) > 1)
        assert stored_jobs() == half_written

        cluster.proxy.rule = lambda subject: None
        wait_until("its removal", lambda: not stored_jobs())


def test_a_full_store_keeps_the_bundle_of_a_job_that_the_leader_has_yet_to_store(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        start_standby(cluster)
        fill_store_after(cluster, journal_writes=0)
        submit = desk.start(*job_with_bundle(desk, "out", 0), "--detach")
        wait_until("the standby to notice", lambda: "store is full" in cluster.log("standby"))
        # Between them, the two try to write the lease about a dozen times a second.
        cluster.proxy.subjects.clear()
        wait_until("more tries", lambda: cluster.proxy.subjects.count(LEASE_SUBJECT) > 50)
        assert cluster.stream(BUNDLES)["state"]["num_subjects"] == 2

        cluster.proxy.rule = lambda subject: None
        cluster.start_workers()
        assert cluster.outcome(submit.finish().ok().strip())["state"] == "succeeded"
        assert pq.read_table(desk / "out").num_rows == 1


def test_a_standby_grants_a_client_no_credit(desk):
    with Cluster(desk) as cluster:
        direct = f"--server={cluster.url}"
        cluster.node("coordinator", "leader", direct)
        wait_until("a leader", lambda: " leading " in cluster.log("leader"))
        start_standby(cluster)
        wait_until("its word", lambda: "standby" in desk.batchctl("nodes", direct).stdout)
        desk.batchctl(*long_job(desk, 3), "--output=out", direct).ok()
        assert [it for it in cluster.proxy.subjects if ".client." in it] == []
