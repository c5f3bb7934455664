"""Measures small files and data skipping, and trades tables with PySpark."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from answers import Row
from cluster import CORES, Cluster, local_cluster, take_rows
from engines import local_spark
from report import cpu_model

ROUNDS = 3
SMALL_FILES, LARGE_FILES, SMALL_FILE_ROWS = 10_000, 10, 4_000
TOTALS = "select k, count(*), sum(a % 1000), sum(b % 1000), max(c) from {} group by k order by k"

EVENTS = """select value % 20 as day, value * 7919 % 10007 as x, value * 104729 % 10009 as y,
    md5(value::text) as id from range(10000000)"""
FILTERS = ["day = '7'", "x between 500 and 599", "y between 500 and 599", "id = md5('777')"]
LAYOUTS = [
    "",
    "partition_by = ['day']",
    "sort_by = ['x']",
    "zorder_by = ['x', 'y']",
    "bloom_filter = ['id']",
]

TRADED = """select id, cast(id / 8 as decimal(9, 3)) as price, date '2026-01-31' as day,
    timestamp '1500-01-31 01:02:03.456789' as moment, array(id, null) as list,
    named_struct('n', id, 'text', 'é') as record, map('k', id) as pairs,
    element_at(array('a/b', '50%', 'x=y', 'é z', null), cast(id % 5 + 1 as int)) as p
    from range(1000)"""


class Lake:
    """A folder of tables, and a cluster that works on them."""

    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self.folder, self.cluster = folder, cluster
        self.flags = ["--server", cluster.status()["server"], "--tables", str(folder), "--json"]

    def ask(self, sql: str) -> tuple[list[Row], Any]:
        """The rows, and the job's status."""
        output = self.cluster.folder / "output"
        status = self.cluster.batchctl("submit", "-e", sql, "--output", output, *self.flags)
        return take_rows(output), json.loads(status)

    def write(self, name: str, sql: str, keys: str, mode: str = "overwrite") -> None:
        """`keys` are lines of the sink."""
        job = self.folder / "job.toml"
        sink = f"input = 'rows'\npath = '{name}'\nmode = '{mode}'\n{keys}"
        job.write_text(f'version = 1\nsteps.rows.sql = """{sql}"""\n[sinks.out]\n{sink}')
        # --tables leaves out a job's own output.
        self.cluster.batchctl("submit", job, f"--table={name}={self.folder / name}", *self.flags)


def write_twice(folder: Path) -> int:
    """The same rows as `small` and as `large`. Gives the bytes of a small file."""
    random, rows = np.random.default_rng(1), SMALL_FILES // LARGE_FILES * SMALL_FILE_ROWS
    for name in ["small", "large"]:
        (folder / name).mkdir()
    for part in range(LARGE_FILES):
        columns = {name: random.integers(0, 2**62, rows) for name in "abc"}
        table = pa.table({"k": random.integers(0, 100, rows), **columns})
        pq.write_table(table, folder / f"large/{part}.parquet", use_dictionary=["k"])
        for start in range(0, rows, SMALL_FILE_ROWS):
            file = folder / f"small/{part}-{start}.parquet"
            pq.write_table(table.slice(start, SMALL_FILE_ROWS), file, use_dictionary=["k"])
    return file.stat().st_size


def timed(run: Callable[[str], list[Row]]) -> tuple[str, list[Row]]:
    """Medians after a warm-up. Every round must give the one answer that is returned."""
    seconds: dict[str, list[float]] = {"small": [], "large": []}
    answers = []
    for _ in range(ROUNDS + 1):
        for table, times in seconds.items():
            start = time.perf_counter()
            answers.append(run(TOTALS.format(table)))
            times.append(time.perf_counter() - start)
    require(all(answer == answers[0] for answer in answers), "small and large files differ")
    small, large = (median(times[1:]) for times in seconds.values())
    return f"{small:.2f} s and {large:.2f} s, {small / large:.1f} times", answers[0]


def require(holds: bool, problem: str) -> None:
    """Ends the benchmark on a wrong answer."""
    if not holds:
        sys.exit(problem)


def skipping(lake: Lake) -> Iterator[str]:
    """A table of the megabytes that tasks read."""
    yield f"| layout | {' | '.join(FILTERS)} |"
    answers: dict[str, list[Row]] = {}
    for layout in LAYOUTS:
        lake.write("events", EVENTS, layout)
        cells = []
        for test in FILTERS:
            rows, status = lake.ask(
                f"select count(*), sum(x + y), max(id) from events where {test}"
            )
            require(rows == answers.setdefault(test, rows), f"{layout} changes {test}")
            cells.append(f"{sum(stage['scan_bytes'] for stage in status['stages']) / 1e6:.1f}")
        yield f"| {layout or 'none'} | {' | '.join(cells)} |"


def trade(lake: Lake, spark: SparkSession) -> str:
    """Spark writes a table, batchctl copies it, and Spark compares the copy with its rows."""
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    rows = spark.sql(TRADED)
    rows.write.partitionBy("p").parquet(str(lake.folder / "theirs"))
    lake.write("ours", "select * from theirs", "partition_by = ['p']")
    one = "select * from theirs where p = '50%'"
    lake.write("theirs", one, "partition_by = ['p']", "overwrite-partitions")
    for table in ["ours", "theirs"]:
        copy = spark.read.schema(rows.schema).parquet(str(lake.folder / table))
        as_text = (sorted(frame.toJSON().collect()) for frame in [copy, rows])
        require(next(as_text) == next(as_text), f"Spark reads other rows from {table}")
    return "Spark reads back its own rows from a copy, and from its table with a partition replaced"


def measure(lake: Lake) -> Iterator[str]:
    """The lines of the report."""
    size = write_twice(lake.folder)
    ours, answer = timed(lambda sql: lake.ask(sql)[0])
    tasks = lake.ask(TOTALS.format("small"))[1]["stages"][0]["tasks"]
    with local_spark() as spark:

        def ask_spark(sql: str) -> list[Row]:
            # A nightly job lists its files too.
            table = "small" if "small" in sql else "large"
            spark.read.parquet(str(lake.folder / table)).createOrReplaceTempView(table)
            return [tuple(row) for row in spark.sql(sql).collect()]

        theirs, same = timed(ask_spark)
        require(answer == same, "Spark has another answer")
        yield f"{cpu_model()}, {CORES} cores; Spark {spark.version}. Median of {ROUNDS}."
        yield f"{SMALL_FILES} files of {size / 1e3:.0f} KB, and {LARGE_FILES} with the same rows:"
        yield f"  batchctl: {ours}, {tasks} tasks\n  Spark: {theirs}"
        yield trade(lake, spark)
    yield from skipping(lake)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="bench-tables-") as scratch,
        local_cluster(Path(sys.argv[1]) / "batchctl") as running,
    ):
        for line in measure(Lake(Path(scratch), running)):
            print(line, flush=True)
