"""Bundles share JetStream's store with the lease and the journal, and never crowd them out."""

import base64
import hashlib

import pyarrow.parquet as pq

from desk import wait_until
from jetstream import BUNDLE_SUBJECTS, BUNDLES, NO_SPACE, Cluster

OPERATOR = """
from batchctl import MapActor

class Copy(MapActor):
    def open(self, input):
        return input.schema

    def on_batch(self, batch, out):
        out.emit(batch)
"""


def job(desk, name, megabytes):
    """A job whose bundle is NAME.py, of about that size, and which appends a row to NAME."""
    (desk / f"{name}.py").write_text(f"{OPERATOR}# {name}{'x' * int(megabytes * 1e6)}\n")
    step = f'steps.copy = {{ input = "one", bundle = "{name}.py", operator = "Copy" }}'
    more = f'steps.one.sql = "select 1 as n"\n{step}'
    path = desk.job("select * from copy", more=more, path=name, mode="append")
    return ["submit", path, "--set=cluster.wait=5m"]


def assert_refused(ran, *words):
    assert ran.code == 3, ran.stderr
    for word in ["cannot upload a bundle", *words]:
        assert word in ran.stderr, ran.stderr


def test_only_bundles_that_no_job_needs_make_room_for_others(desk):
    with Cluster(desk, max_file_store="6MB") as cluster:
        cluster.start_coordinator()
        waiting = desk.batchctl(*job(desk, "waiting", 2), "--detach").ok().strip()
        assert_refused(desk.batchctl(*job(desk, "next", 2)), "next.py", "unfinished jobs use")
        assert_refused(desk.batchctl(*job(desk, "huge", 7)), "huge.py", "max_file_store")
        cluster.start_workers()
        assert cluster.outcome(waiting)["state"] == "succeeded"

        # Together these are more than the whole store.
        for name in ["next", "third", "fourth"]:
            desk.batchctl(*job(desk, name, 2)).ok()
            assert pq.read_table(desk / name).num_rows == 1
        assert "store is full" not in cluster.log("coordinator")


def test_a_bundle_stays_between_its_upload_and_its_submit(desk):
    with Cluster(desk, max_file_store="6MB") as cluster:
        cluster.start_coordinator()
        first, rival = job(desk, "first", 2), job(desk, "rival", 2)
        outcomes = []

        def let_the_rival_in(subject):
            # After its upload a client asks the coordinator twice: to confirm it, and to submit.
            seen = cluster.proxy.subjects
            uploads = [at for at, it in enumerate(seen) if it.startswith(f"{BUNDLE_SUBJECTS}M")]
            is_question = subject.endswith("coordinator.clients")
            if uploads and is_question and seen[uploads[0] :].count(subject) == 2:
                outcomes.append(desk.batchctl(*rival, "--detach", f"--server={cluster.url}"))

        cluster.proxy.rule = let_the_rival_in
        submitted = desk.batchctl(*first, "--detach").ok().strip()
        assert_refused(*outcomes, "rival.py")
        cluster.start_workers()
        assert cluster.outcome(submitted)["state"] == "succeeded"


def test_a_failed_upload_leaves_nothing(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        cluster.proxy.answer_next(f"{BUNDLE_SUBJECTS}C", [None, None, NO_SPACE])
        assert_refused(desk.batchctl(*job(desk, "cut", 4)), "cut.py", "no space left")
        state = cluster.stream(BUNDLES)["state"]
        assert (state["last_seq"], state["messages"]) == (2, 0)


def test_a_store_that_the_first_release_filled_is_freed_and_bounded(desk):
    def store(name, content):
        """As that release did. Says whether the server took all of it."""
        chunks = [content[at : at + 131072] for at in range(0, len(content), 131072)]
        if any("error" in cluster.request(f"{BUNDLE_SUBJECTS}C.{name}", it) for it in chunks):
            return False
        digest = hashlib.sha256(content)
        encoded = base64.urlsafe_b64encode(digest.hexdigest().encode()).decode()
        description = {
            "name": digest.hexdigest(),
            "bucket": "batchctl-default-bundles",
            "nuid": name,
            "size": len(content),
            "chunks": len(chunks),
        }
        return "error" not in cluster.request(f"{BUNDLE_SUBJECTS}M.{encoded}", description)

    with Cluster(desk, max_file_store="6MB") as cluster:
        cluster.start_coordinator()
        waiting = desk.batchctl(*job(desk, "needed", 1), "--detach").ok().strip()
        cluster.kill_coordinator()
        config = cluster.stream(BUNDLES)["config"] | {"max_bytes": -1, "description": ""}
        assert cluster.request(f"$JS.API.STREAM.DELETE.{BUNDLES}")["success"]
        assert "error" not in cluster.request(f"$JS.API.STREAM.CREATE.{BUNDLES}", config)
        assert store("needed", (desk / "needed.py").read_bytes())
        stored = [store(f"old{number}", bytes([number]) * 2_000_000) for number in range(3)]
        assert stored == [True, True, False]

        cluster.start_coordinator()
        cluster.start_workers()
        assert cluster.outcome(waiting)["state"] == "succeeded"
        wait_until("a limit", lambda: cluster.stream(BUNDLES)["config"]["max_bytes"] > 0)
        info = cluster.stream(BUNDLES)
        assert 2 << 20 < info["config"]["max_bytes"] <= 3 << 20
        assert info["state"]["num_subjects"] == 2
