"""Measures what a job, a task, a shuffle's block and a hop over the bus cost."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from cluster import CORES, Cluster, local_cluster, take_rows
from records import KEY_BYTES, ROWS, VALUE_BYTES, generate_records
from report import cpu_model

ROUNDS = 21
TASKS = 10_000
EXCHANGE = """
version = 1
steps.spread = {{ sql = 'select * from records', repartition = {count} }}
steps.result.sql = 'select count(key), sum(octet_length(value)), max(octet_length(key)) from spread'
sinks.out = {{ input = 'result', path = 'out' }}
"""


def milliseconds(run: Callable[[], str], answer: str) -> float:
    """The median."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        printed = run()
        times.append(time.perf_counter() - start)
        if printed.split()[-1] != answer:
            sys.exit(f"a wrong answer: {printed}")
    return median(times) * 1000


def small_jobs(cluster: Cluster, folder: Path) -> Iterator[str]:
    took = milliseconds(lambda: cluster.submit("-e", "select 1", "--format=csv"), "1")
    yield f"`select 1` by submit: {took:.0f} ms"
    (folder / "small.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(1000)))
    query = ["-e", "select sum(n) from small", "--format=csv", f"--table=small={folder}/small.csv"]
    took = milliseconds(lambda: cluster.batchctl("run", *query), "499500")
    yield f"a CSV file of 1,000 rows by run: {took:.0f} ms"


def empty_tasks(cluster: Cluster, folder: Path) -> Iterator[str]:
    """Each has a file of one row, which it filters out. Listing the files is counted too."""
    (folder / "files").mkdir()
    for number in range(TASKS):
        pq.write_table(pa.table({"n": [number]}), folder / f"files/{number}.parquet")
    query = ["-e", "select count(*) from files where n < 0", f"--table=files={folder}/files"]
    flags = ["--set=scan.split_bytes=1", f"--output={folder}/out", "--json"]
    start = time.perf_counter()
    status = json.loads(cluster.submit(*query, *flags))
    seconds, tasks = time.perf_counter() - start, max(it["tasks"] for it in status["stages"])
    if take_rows(folder / "out") != [(0,)]:
        sys.exit("a wrong answer")
    yield f"{tasks} empty tasks: {seconds:.1f} s, {seconds / tasks * 1000:.2f} ms each"
    job, nodes = (page_seconds(cluster, folder, it) for it in [f"jobs/{status['id']}", "nodes"])
    yield f"Chromium starts and draws that job in {job:.2f} s, and the nodes in {nodes:.2f} s"


def page_seconds(cluster: Cluster, folder: Path, route: str) -> float:
    """The median of three."""
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += [f"--user-data-dir={folder}/browser", "--virtual-time-budget=500"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command, times = ["chromium", *flags, f"{cluster.status()['ui']}#/{route}"], []
    for _ in range(3):
        start = time.perf_counter()
        page = subprocess.run(command, check=True, capture_output=True).stdout
        times.append(time.perf_counter() - start)
        if b"data-drawn-ms" not in page:
            sys.exit(f"the page {route} was not drawn")
    return median(times)


def exchanges(cluster: Cluster, folder: Path, tables: Path) -> Iterator[str]:
    """The sort's records are dealt out, and read back. The first round fills the page cache."""
    stored, times = sum(file.stat().st_size for file in tables.glob("records/*")), []
    for count in [16, 16, 1000]:
        (folder / "job.toml").write_text(EXCHANGE.format(count=count))
        flags = [f"--set=scan.split_bytes={stored // count + 1}", "--tables", str(tables), "--json"]
        start = time.perf_counter()
        maps, reducers, *_ = json.loads(cluster.submit(folder / "job.toml", *flags))["stages"]
        times.append(time.perf_counter() - start)
        if take_rows(folder / "out") != [(ROWS, ROWS * VALUE_BYTES, KEY_BYTES)]:
            sys.exit("a wrong answer")
        yield (
            f"a {maps['tasks']} x {reducers['tasks']} shuffle of "
            f"{maps['shuffle_write_bytes'] / 1e9:.2f} GB compressed: {times[-1]:.1f} s"
        )
    yield f"the last takes {times[2] / times[1]:.2f} times as long as the one before"


def main(release: Path, cache: Path) -> None:
    print(f"{cpu_model()}, {CORES} cores.")
    tables = generate_records(cache)
    with tempfile.TemporaryDirectory() as scratch, local_cluster(release / "batchctl") as cluster:
        folder = Path(scratch)
        for part in [small_jobs(cluster, folder), empty_tasks(cluster, folder)]:
            print(*part, sep="\n", flush=True)
        subprocess.run([release / "examples/shuffle-speed", cluster.server], check=True)
        print(*exchanges(cluster, folder, tables), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
