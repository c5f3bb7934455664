"""A MERGE lands whole and once, whichever node dies under it and whoever else writes."""

import itertools
import os
import signal

import pytest

from desk import Desk, wait_until
from table_peers import DeltaPeer, IcebergPeer, bag

OLD = [{"id": id, "part": id // 100, "n": 0} for id in range(400)]
COMMIT_STEPS = {
    "delta": ["placed", "log-next", "log"],
    "iceberg": ["placed", "manifests", "log-next", "log"],
}
NAMES = (f"t{number}" for number in itertools.count())


def merge(peer):
    """Made twice, it would add 2."""
    return f"""merge into {peer.name} t using (select id from range(250, 450)) s on t.id = s.id
        when matched then update set n = n + 1
        when not matched then insert (id, part, n) values (s.id, s.id div 100, 1)"""


def merged(rows):
    known = {it["id"] for it in rows}
    rows = [it | {"n": it["n"] + 1} if 250 <= it["id"] < 450 else it for it in rows]
    return rows + [{"id": id, "part": id // 100, "n": 1} for id in set(range(250, 450)) - known]


def create(peer):
    return f"""create table {peer.name} using {peer.format} partitioned by (part)
        as select id, id div 100 part, 0L n from range(400)"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, seaweed):
    """It has a node for each kill."""
    desk = Desk(tmp_path_factory.mktemp("desk").resolve())
    desk.env |= seaweed.catalog_env()
    try:
        desk.cluster_up("--coordinators=12", "--workers=4", "--slots=1", "--shuffle-nodes=4")
        yield desk
    finally:
        desk.close()


@pytest.fixture
def peer(request, cluster, seaweed):
    name = next(NAMES)
    if request.param == "rest":
        peer = IcebergPeer(f"chaos.{name}", seaweed.pyiceberg())
        peer.catalog.create_namespace_if_not_exists("chaos")
    else:
        peer = {"delta": DeltaPeer, "iceberg": IcebergPeer}[request.param](cluster / name)
    peer.submit = lambda sql: ["submit", seaweed.catalog_flag(), "-e", sql]
    cluster.batchctl(*peer.submit(create(peer))).ok()
    return peer


def held_process(cluster, point):
    return int(wait_until(point, (cluster.points / f"{point}.reached").read_text))


def nodes(cluster, role):
    return [it for it in cluster.batchctl("nodes", "--json").json() if it["role"] == role]


def last_job(cluster):
    return max(cluster.batchctl("jobs", "--json").json(), key=lambda it: it["id"])


@pytest.mark.parametrize("peer", ["delta", "iceberg"], indirect=True)
def test_a_worker_a_shuffle_node_and_the_leader_die_during_a_merge(cluster, peer):
    running = cluster.hold("staged-0", *peer.submit(merge(peer)))
    holders = [it for it in nodes(cluster, "shuffle") if it["shuffle_memory_bytes"]]
    [leader] = [it for it in nodes(cluster, "coordinator") if it["state"] == "active"]
    for pid in [held_process(cluster, "staged-0"), holders[0]["pid"], leader["pid"]]:
        os.kill(pid, signal.SIGKILL)
    assert bag(peer.rows()) == bag(OLD)
    cluster.release("staged-0")

    running.finish().ok()
    assert bag(peer.rows()) == bag(merged(OLD))
    assert "resumed" in " ".join(it["message"] for it in last_job(cluster)["incidents"])


@pytest.mark.parametrize("peer", ["delta", "iceberg"], indirect=True)
def test_the_leader_dies_at_each_step_of_the_commit(cluster, peer):
    points = [f"commit-step-{it}" for it in COMMIT_STEPS[peer.format]]
    running = cluster.hold(points[0], *peer.submit(merge(peer)))
    for point, later in itertools.zip_longest(points, points[1:]):
        wait_until(point, (cluster.points / f"{point}.reached").exists)
        if later:
            (cluster.points / f"{later}.armed").touch()
        os.kill(held_process(cluster, point), signal.SIGKILL)
        assert bag(peer.rows()) == bag(OLD if later else merged(OLD))
        cluster.release(point)

    running.finish().ok()
    assert bag(peer.rows()) == bag(merged(OLD))


@pytest.mark.parametrize("peer", ["delta", "rest"], indirect=True)
def test_another_writer_commits_first(cluster, peer):
    """Each rival changes what the MERGE has read, so our job must be the second, or fail."""
    rivals = [
        (lambda: peer.append([{"id": 420, "part": 4, "n": 7}]), "would have read"),
        (lambda: peer.delete("id = 260"), "deleted or replaced"),
    ]
    for rival, cause in rivals:
        running = cluster.hold("commit-step-log-next", *peer.submit(merge(peer)))
        rival()
        theirs = peer.rows()
        cluster.release("commit-step-log-next")
        running.finish().fails("another job", cause)
        assert bag(peer.rows()) == bag(theirs)

    # A change to other partitions is no conflict.
    delete = f"delete from {peer.name} where part = 3 and id > 350"
    running = cluster.hold("commit-step-log-next", *peer.submit(delete))
    peer.append([{"id": 360, "part": 0, "n": 7}])
    kept = [it for it in peer.rows() if not (it["part"] == 3 and it["id"] > 350)]
    cluster.release("commit-step-log-next")
    running.finish().ok()
    assert bag(peer.rows()) == bag(kept)
