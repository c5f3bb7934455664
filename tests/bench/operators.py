"""Times bundles on a local cluster beside PySpark, checking every answer."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions

from cluster import CORES, Cluster, local_cluster, take_rows
from engines import local_spark
from operator_data import write_lines, write_sales
from report import cpu_model

ROUNDS = 3
PASSED_ROWS, TEXT_BYTES = 50_000_000, 88
ROW_BYTES = 8 + 4 + TEXT_BYTES

SPLIT = "steps.words = { bundle = 'word-count', operator = 'split', input = 'lines' }\n"
WORD_COUNT = SPLIT + (
    "steps.result = { bundle = 'word-count', operator = 'sum', input = 'words', key_by = ['word'] }"
)
UNCOMBINED = WORD_COUNT.replace("'word-count', operator = 'sum'", "'ops', operator = 'tally'")
NET_PRICE = """
steps.net = { bundle = 'net_price.py', operator = 'NetPrice', input = 'sales' }
steps.result.sql = 'select region, sum(cents) from net group by region'
"""
PASS = f"""
steps.rows.sql = "select value as id, '{"x" * TEXT_BYTES}' as text from range({PASSED_ROWS})"
steps.passed = {{ bundle = 'ops', operator = 'pass', input = 'rows' }}
steps.result.sql = 'select max(id), sum(octet_length(text)) from passed'
"""
ONE_GROUP = """
steps.rows = { bundle = 'ops', operator = 'wide', config = { rows = 2000000, width = 1000, splits = 8 } }
steps.measured = { bundle = 'ops', operator = 'measure', input = 'rows', key_by = ['k'], sort_by = ['id'] }
steps.result.sql = 'select rows - falls, bytes from measured'
"""  # noqa: E501


def build_word_count(folder: Path) -> float:
    """As a user would: from a copy outside the checkout, with nothing compiled. In seconds."""
    root, project = Path(__file__).resolve().parents[2], folder / "project"
    shutil.copytree(root / "examples/word-count", project, ignore=shutil.ignore_patterns("target"))
    shutil.copy(root / "Cargo.lock", project)
    manifest = project / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace("../..", str(root)))
    start = time.perf_counter()
    subprocess.run(["cargo", "build", "--release", "--target-dir=target"], cwd=project, check=True)
    (folder / "word-count").symlink_to(project / "target/release/word-count")
    return time.perf_counter() - start


class Bench:
    """A folder with the inputs and the bundles, where each job publishes `out`."""

    def __init__(self, folder: Path, release: Path) -> None:
        self.folder, self.binary = folder, release / "batchctl"
        self.build_seconds = build_word_count(folder)
        (folder / "ops").symlink_to(release / "examples/test-operators")
        (folder / "net_price.py").symlink_to(Path(__file__).resolve().with_name("net_price.py"))
        (folder / "tables").mkdir()
        self.counts = write_lines(folder / "tables/lines")
        self.revenue = write_sales(folder / "tables/sales")

    def job(self, cluster: Cluster, steps: str) -> Callable[[], Any]:
        """What submits the job, and gives its status."""
        job = self.folder / "job.toml"
        job.write_text(f"version = 1\nsinks.out = {{ input = 'result', path = 'out' }}\n{steps}")
        return lambda: json.loads(cluster.submit(job, "--tables", self.folder / "tables", "--json"))

    def once(self, run: Callable[[], Any], answer: dict[Any, int]) -> tuple[float, Any]:
        """The seconds that it took, and what it gave."""
        start = time.perf_counter()
        status = run()
        seconds = time.perf_counter() - start
        if Counter(take_rows(self.folder / "out")) != Counter(answer.items()):
            sys.exit("a wrong answer")
        return seconds, status

    def time(self, run: Callable[[], Any], answer: dict[Any, int]) -> float:
        """The median, after a round that fills the caches and lets the JVM compile."""
        return median([self.once(run, answer)[0] for _ in range(ROUNDS + 1)][1:])

    def spark(self) -> tuple[str, float, float]:
        """Its version, and its times for the word count and the net prices."""

        def net_price(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                gross = pc.multiply(batch["quantity"], batch["cents"])
                net = pc.subtract(gross, batch["discount"])
                yield pa.record_batch({"region": pc.ascii_upper(batch["region"]), "cents": net})

        with local_spark() as session:
            lines = session.read.parquet(str(self.folder / "tables/lines"))
            words = lines.select(functions.explode(functions.split("text", " ")).alias("word"))
            sales = session.read.parquet(str(self.folder / "tables/sales"))
            net = sales.mapInArrow(net_price, "region string, cents long")
            counts, revenue = (
                partial(frame.write.parquet, str(self.folder / "out"))
                for frame in [words.groupBy("word").count(), net.groupBy("region").sum("cents")]
            )
            return session.version, self.time(counts, self.counts), self.time(revenue, self.revenue)


def measure(bench: Bench) -> Iterator[str]:
    """The lines of the report."""
    with local_cluster(bench.binary) as cluster:
        ours = [
            bench.time(bench.job(cluster, steps), answer)
            for steps, answer in [(WORD_COUNT, bench.counts), (NET_PRICE, bench.revenue)]
        ]
        combined, uncombined = (
            sum(stage["shuffle_write_bytes"] for stage in status["stages"]) / 1e6
            for steps in [WORD_COUNT, UNCOMBINED]
            for _, status in [bench.once(bench.job(cluster, steps), bench.counts)]
        )
    version, *theirs = bench.spark()
    yield f"{cpu_model()}, {CORES} cores; Spark {version}. Median of {ROUNDS} after a warm-up."
    for name, batchctl, spark in zip(["word count", "Python operator"], ours, theirs, strict=True):
        yield f"{name}: {batchctl:.2f} s, PySpark {spark:.2f} s, {spark / batchctl:.1f} times"
    yield f"a first build of the word count: {bench.build_seconds:.0f} s"
    ratio = uncombined / combined
    yield f"shuffled: {combined:.1f} MB combined, {uncombined:.1f} MB not, {ratio:.0f} times"
    with local_cluster(bench.binary, workers=1, memory="512MiB") as cluster:
        seconds = bench.time(bench.job(cluster, PASS), {PASSED_ROWS - 1: PASSED_ROWS * TEXT_BYTES})
        yield f"pass-through in one slot: {PASSED_ROWS * ROW_BYTES / seconds / 1e9:.2f} GB/s"
        seconds, _ = bench.once(bench.job(cluster, ONE_GROUP), {2_000_000: 2_000_000_000})
        peak = cluster.peak_mib("worker")
        yield f"one 2 GB group on a 512 MiB worker: {seconds:.1f} s, at most {peak:.0f} MiB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-operators-") as scratch:
        for line in measure(Bench(Path(scratch), Path(sys.argv[1]))):
            print(line, flush=True)
