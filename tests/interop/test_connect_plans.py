"""A DataFrame's job waits in the journal as JSON, which later builds must go on reading."""

from pathlib import Path

import pyarrow.parquet as pq

from jetstream import Cluster

# Never record it again. It joins range(10) to the names of n % 2, adds to each n the one before
# it of that name, and totals those sums for the four largest n. On its way it has a view, a CTE,
# a union, a subquery, a lambda, local rows and most kinds of step.
SPEC = Path(__file__).with_name("plan_version_1.json")


def test_a_plan_of_version_1_gives_its_rows(desk):
    with Cluster(desk) as cluster:
        cluster.start_coordinator()
        other = desk.batchctl("submit", "-e", "select 1 as n", "--detach", "--output=other")
        submitted = cluster.pages(other.ok().strip())[0]["records"][0]["submitted"]
        cluster.kill_coordinator()
        job, output = "01a2ae98-f12b-738c-87eb-0c2366fabd88", str(desk / "out")
        pinned = {"spec": SPEC.read_text().replace("OUTPUT", output), "destinations": [output]}
        cluster.append(job, {"submitted": submitted | pinned})
        cluster.start_coordinator()
        cluster.start_workers()
        assert cluster.outcome(job)["error"] is None
    rows = sorted(tuple(it.values()) for it in pq.read_table(output).to_pylist())
    assert rows == [("even", str(4 + 6 + 6 + 8), 3), ("odd", str(5 + 7 + 7 + 9), 3)]
