"""Measures memory limits, skew, and the bytes that filters and join choice save."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench import expected_answers
from cluster import CORES, Cluster, local_cluster, take_rows
from report import cpu_model
from workload import generate_tables, write_queries

ROUNDS = 3
MEMORY = "512MiB"
SORTED_ROWS, SORTED_TEXT = 40_000_000, 92
FACTS, KEYS, FILES = 40_000_000, 6_000_000, 8
JOIN = "select count(*), sum(amount * rate) from {} join rates using (k)"
SHUFFLE_MIB, SHUFFLED_ROWS, MOST_OVER = 256, 32_000_000, 1.3
EXCHANGE = """
version = 1
steps.spread = {{ sql = 'select id, {noise} from range({rows})', repartition = {count} }}
steps.result.sql = 'select count(*), sum(id), {maxima} from spread'
sinks.out = {{ input = 'result', path = 'out' }}
"""
PLAIN_JOINS = ["--set=adapt.filter=false", "--set=adapt.broadcast=false"]


def submit(cluster: Cluster, tables: Path, *arguments: str | Path) -> tuple[float, Any]:
    """The seconds that it took, and its status. Its rows are in the cluster's `output`."""
    flags: list[str | Path] = ["--tables", tables, "--json"]
    start = time.perf_counter()
    status = cluster.submit(*arguments, *flags, "--output", cluster.folder / "output")
    return time.perf_counter() - start, json.loads(status)


def peaks(cluster: Cluster) -> str:
    """Since it started."""
    worker, shuffle = cluster.peak_mib("worker"), cluster.peak_mib("shuffle")
    return f"peak RSS {worker:.0f} MiB on a worker, {shuffle:.0f} MiB on a shuffle node"


def tpch(release: Path, cache: Path, folder: Path) -> Iterator[str]:
    """Once each, after the reference has read the same files."""
    totals = []
    usual: list[str] = []
    for scale, ways in [(Decimal(1), [usual, usual]), (Decimal(10), [usual, PLAIN_JOINS])]:
        tables = generate_tables(cache, scale)
        scripts = write_queries(release / "examples/tpch-kit", folder, scale)
        answers = expected_answers(release, cache, scripts, scale)
        with local_cluster(release / "batchctl", memory=MEMORY, shuffle_memory=MEMORY) as cluster:
            for flags in ways:
                seconds = 0.0
                stages: list[Any] = []
                for query, script in scripts.items():
                    took, status = submit(cluster, tables, script, *flags)
                    if mismatch := answers[query].mismatch(take_rows(cluster.folder / "output")):
                        sys.exit(f"a wrong answer to Q{query}: {mismatch}")
                    seconds, stages = seconds + took, stages + status["stages"]
                shuffled, retried = (
                    sum(stage[figure] for stage in stages)
                    for figure in ["shuffle_write_bytes", "tasks_retried"]
                )
                totals.append((seconds, shuffled))
                yield (
                    f"TPC-H scale {scale} {' '.join(flags)}: {seconds:.1f} s, "
                    f"{shuffled / 1e6:.0f} MB shuffled, {retried} tasks retried, {peaks(cluster)}"
                )
    _, (small, _), (large, saved), (_, plain) = totals
    yield f"scale 10 takes {large / small:.1f} times as long as scale 1"
    yield f"filters and join choice cut the bytes shuffled {plain / saved:.1f} times"


def sort(release: Path, folder: Path) -> Iterator[str]:
    """Random keys, each with text that the key determines."""
    random, rows = np.random.default_rng(1), SORTED_ROWS // FILES
    (folder / "records").mkdir()

    def text_of(keys: pa.Array) -> pa.Array:
        return pc.ascii_rpad(pc.binary_repeat(keys.cast(pa.string()), 4), SORTED_TEXT, "-")

    keys = random.integers(0, 2**62, SORTED_ROWS)
    for part in range(FILES):
        own = pa.array(keys[part * rows : (part + 1) * rows])
        pq.write_table(pa.table({"k": own, "s": text_of(own)}), folder / f"records/{part}.parquet")
    with local_cluster(release / "batchctl", memory=MEMORY, shuffle_memory=MEMORY) as cluster:
        seconds, _ = submit(cluster, folder, "-e", "select * from records order by k")
        parts = sorted((cluster.folder / "output").glob("*.parquet"))
        found = []
        for batch in (batch for part in parts for batch in pq.ParquetFile(part).iter_batches()):
            found.append(batch["k"].to_numpy())
            if batch["s"] != text_of(batch["k"]):
                sys.exit("a row has another's text")
        if not np.array_equal(np.concatenate(found), np.sort(keys)):
            sys.exit("the keys are not those given, in order")
        gigabytes = SORTED_ROWS * (8 + SORTED_TEXT) / 1e9
        yield f"a sort of {gigabytes:.0f} GB: {seconds:.1f} s, {peaks(cluster)}"


def skew(release: Path, folder: Path) -> Iterator[str]:
    """The other side is too large to broadcast."""
    random, answers = np.random.default_rng(2), {}
    rates = random.integers(0, 100, KEYS)
    pq.write_table(pa.table({"k": np.arange(KEYS), "rate": rates}), folder / "rates.parquet")
    for name, hot_share in [("uniform", 0.0), ("skewed", 0.9)]:
        (folder / name).mkdir()
        keys = np.where(random.random(FACTS) < hot_share, 7, random.integers(0, KEYS, FACTS))
        amounts = random.integers(0, 2**30, FACTS)
        answers[name] = [(FACTS, int((amounts * rates[keys]).sum()))]
        pq.write_table(pa.table({"k": keys, "amount": amounts}), folder / f"{name}/0.parquet")
    with local_cluster(release / "batchctl", memory=MEMORY) as cluster:
        times = []
        for name, flags in [
            ("uniform", []),
            ("skewed", []),
            ("skewed", ["--set=adapt.skew=false"]),
        ]:
            runs = []
            for _ in range(ROUNDS + 1):
                runs.append(submit(cluster, folder, "-e", JOIN.format(name), *flags))
                if take_rows(cluster.folder / "output") != answers[name]:
                    sys.exit(f"a wrong answer from the {name} join")
            times.append(median(seconds for seconds, _ in runs[1:]))
            join = next(stage for stage in runs[-1][1]["stages"] if "join" in stage["label"])
            yield (
                f"{name} join {' '.join(flags)}: {times[-1]:.2f} s, {times[-1] / times[0]:.2f} "
                f"times the uniform; of {join['tasks']} tasks the median took "
                f"{join['median_task_ms']} ms and the slowest {join['slowest_task_ms']} ms"
            )


def shuffle_memory(release: Path, folder: Path) -> Iterator[str]:
    """Rows that do not compress, in large blocks and then in small ones."""
    noise = ", ".join(f"xxhash64(id, {it}) as c{it}" for it in range(8))
    maxima = ", ".join(f"max(c{it})" for it in range(8))
    with local_cluster(release / "batchctl", shuffle_memory=f"{SHUFFLE_MIB}MiB") as cluster:
        for count in [16, 1000]:
            job = EXCHANGE.format(noise=noise, maxima=maxima, rows=SHUFFLED_ROWS, count=count)
            (folder / "job.toml").write_text(job)
            stages = json.loads(cluster.submit(folder / "job.toml", "--json"))["stages"]
            if take_rows(folder / "out")[0][:2] != (SHUFFLED_ROWS, sum(range(SHUFFLED_ROWS))):
                sys.exit("a wrong answer")
            peak, pushed = cluster.peak_mib("shuffle"), stages[0]["shuffle_write_bytes"] / 2**20
            yield (
                f"{pushed:.0f} MiB in {count} partitions through nodes of {SHUFFLE_MIB} MiB: "
                f"peak RSS {peak:.0f} MiB, {peak / SHUFFLE_MIB:.2f} times their memory"
            )
            if peak > MOST_OVER * SHUFFLE_MIB:
                sys.exit(f"a shuffle node took over {MOST_OVER} times its memory")


def main(release: Path, cache: Path, chosen: list[str]) -> None:
    parts = {
        "shuffle": lambda folder: shuffle_memory(release, folder),
        "skew": lambda folder: skew(release, folder),
        "sort": lambda folder: sort(release, folder),
        "tpch": lambda folder: tpch(release, cache, folder),
    }
    print(f"{cpu_model()}, {CORES} cores. Two workers and two shuffle nodes of {MEMORY}.")
    for name in chosen or parts:
        with tempfile.TemporaryDirectory(prefix="bench-adaptive-") as scratch:
            for line in parts[name](Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
