"""Runs 500 mixed jobs, ten at a time, and compares every node with how it began."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from pathlib import Path

from cluster import Cluster, local_cluster
from workload import generate_tables, write_queries

WARM_UP, JOBS, AT_ONCE = 100, 500, 10
HISTORY_JOBS = 50

# An idle thread keeps its memory for 10 s, and a worker's allocator for 10 s after that.
SETTLING_SECONDS = 30

# An allocator keeps some of what it has freed, and the journal's files go in steps.
SLACK = {"memory": 32 << 20, "descriptors": 0, "disk": 0}
JOURNAL_SLACK = 16 << 20

SORT = "select * from lineitem order by l_comment"
ENDLESS = "select max(value % 7) as m from range(4000000000000000)"
FAILING = "select l_suppkey, sum(100 / (l_linenumber - 7)) as n from lineitem group by l_suppkey"
BUNDLE = """version = 1
steps.rows.sql = 'select o_orderkey as id from orders'
steps.passed = {{ bundle = '{bundle}', operator = 'pass', input = 'rows' }}
sinks.out = {{ input = 'passed', path = '{out}' }}
"""


def run(cluster: Cluster, tables: Path, scripts: dict[int, Path], number: int) -> str:
    """Gives the kind of job, once it has ended as that kind should."""
    out, script = cluster.folder.parent / f"out-{number}", scripts[number // 10 % 22 + 1]
    kinds: dict[int, tuple[str, int, list[str | Path]]] = {
        0: ("cancelled", 0, ["-e", ENDLESS, "--output", out, "--detach"]),
        1: ("failed", 1, ["-e", FAILING, "--output", out]),
        2: ("timed out", 1, ["-e", ENDLESS, "--timeout=200ms"]),
        3: ("with a bundle", 0, [out.with_suffix(".toml")]),
        4: ("sorted", 0, ["-e", SORT, "--output", out]),
        5: ("printed", 0, [script]),
    }
    kind, code, arguments = kinds.get(number % 10, ("written", 0, [script, "--output", out]))
    bundle = cluster.binary.with_name("examples") / "test-operators"
    out.with_suffix(".toml").write_text(BUNDLE.format(bundle=bundle, out=out))
    flags = ["--server", cluster.server, f"--tables={tables}", "--set=scan.split_bytes=256KiB"]
    ran = subprocess.run([cluster.binary, "submit", *arguments, *flags], capture_output=True)
    if ran.returncode != code:
        sys.exit(f"a job that was to be {kind} gave {ran.returncode}: {ran.stderr.decode()}")
    if kind == "cancelled":
        time.sleep(0.2)
        cluster.batchctl("cancel", ran.stdout.decode().strip(), "--server", cluster.server)
    out.with_suffix(".toml").unlink()
    shutil.rmtree(out, ignore_errors=True)
    return kind


def footprints(cluster: Cluster) -> dict[tuple[str, str], int]:
    """By node and resource. Memory leaves out the program's own pages."""
    time.sleep(SETTLING_SECONDS)
    found = {}
    for node in cluster.status()["nodes"]:
        name, process = node["id"], Path(f"/proc/{node['pid']}")
        folder = cluster.folder / ("nats" if name == "nats" else f"batchctl-scratch/{name}")
        [kibibytes] = re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())
        found[name, "memory"] = int(kibibytes) << 10
        found[name, "descriptors"] = len(list((process / "fd").iterdir()))
        found[name, "disk"] = sum(it.stat().st_size for it in folder.rglob("*") if it.is_file())
    return found


def main(release: Path, cache: Path) -> int:
    os.environ["BATCHCTL_HISTORY_JOBS"] = str(HISTORY_JOBS)
    scale = Decimal("0.02")
    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(release / "batchctl", memory="512MiB", shuffle_memory="4MiB") as cluster,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        scripts = write_queries(release / "examples/tpch-kit", Path(folder), scale)
        job = partial(run, cluster, generate_tables(cache, scale), scripts)
        list(pool.map(job, range(WARM_UP)))
        before = footprints(cluster)
        print(json.dumps(Counter(pool.map(job, range(JOBS)))))
        after = footprints(cluster)
        left = [it.name for it in cluster.folder.parent.iterdir() if it != cluster.folder]
    has_grown = bool(left)
    for (node, resource), began in before.items():
        ended = after[node, resource]
        slack = JOURNAL_SLACK if (node, resource) == ("nats", "disk") else SLACK[resource]
        # The server is told to collect nothing below its limit of 256 MiB.
        most = 300 << 20 if (node, resource) == ("nats", "memory") else began + slack
        has_grown |= ended > most
        print(f"{node} {resource}: {began:,} -> {ended:,}{' GREW' if ended > most else ''}")
    print(f"left beside the outputs: {left}")
    return int(has_grown)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
