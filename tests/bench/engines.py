"""Starts, drives and stops each engine, all behind the same small interface."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datafusion
import pyarrow
import pyarrow.parquet
from pyspark import SparkContext
from pyspark.sql import SparkSession

from answers import Row

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Engine:
    """A started engine. `run` takes a script and returns the seconds it took and its rows."""

    version: str
    run: Callable[[Path], tuple[float, list[Row]]]


@dataclass(frozen=True)
class Cluster:
    """A running local cluster."""

    binary: Path
    folder: Path

    def batchctl(self, *arguments: str | Path) -> str:
        """Gives what the command printed."""
        command = [self.binary, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def status(self) -> dict[str, Any]:
        """Its server and its processes."""
        return dict(json.loads(self.batchctl("cluster", "status", "--dir", self.folder, "--json")))

    def peak_mib(self, role: str) -> float:
        """The most that one of those processes has had in memory."""
        pids = [node["pid"] for node in self.status()["nodes"] if node["role"] == role]
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


@contextmanager
def local_cluster(
    binary: Path, workers: int = 2, memory: str = "4GiB", shuffle_memory: str | None = None
) -> Iterator[Cluster]:
    """Two workers share out the cores, so that no engine has more than another."""
    with tempfile.TemporaryDirectory(prefix="bench-batchctl-") as scratch:
        cluster = Cluster(binary, Path(scratch) / "cluster")
        slots = max(1, CORES // 2) if workers > 1 else 1
        sizes = [f"--workers={workers}", f"--slots={slots}", f"--memory={memory}"]
        sizes += [f"--shuffle-memory={shuffle_memory}"] if shuffle_memory else []
        try:
            cluster.batchctl("cluster", "up", "--dir", cluster.folder, *sizes, "--shuffle-nodes=2")
            yield cluster
        finally:
            cluster.batchctl("cluster", "down", "--dir", cluster.folder)


def take_rows(folder: Path) -> list[Row]:
    """Reads a published folder in the order of its files, and removes it."""
    parts = sorted(folder.glob("part-*.parquet"))
    rows = [row for part in parts for row in _rows(pyarrow.parquet.ParquetFile(part).read())]
    shutil.rmtree(folder)
    return rows


@contextmanager
def start_batchctl(binary: Path, tables: Path) -> Iterator[Engine]:
    """Each query pays for a fresh client process and for writing Parquet."""
    with local_cluster(binary) as cluster:
        server, output = cluster.status()["server"], cluster.folder / "output"

        def run(script: Path) -> tuple[float, list[Row]]:
            flags = ["--server", server, "--tables", tables, "--output", output]
            start = time.perf_counter()
            cluster.batchctl("submit", script, *flags)
            return time.perf_counter() - start, take_rows(output)

        yield Engine(cluster.batchctl("--version").strip().removeprefix("batchctl "), run)


@contextmanager
def local_spark() -> Iterator[SparkSession]:
    """Tuned for small data, with as much memory as batchctl's workers have."""
    with tempfile.TemporaryDirectory(prefix="bench-spark-") as scratch:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        os.environ["PYSPARK_PYTHON"] = sys.executable
        settings = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "8g",
            "spark.local.dir": f"{scratch}/local",
            "spark.log.level": "ERROR",
            "spark.sql.adaptive.enabled": "true",
            "spark.sql.autoBroadcastJoinThreshold": "64MB",
            "spark.sql.shuffle.partitions": "16",
            "spark.sql.warehouse.dir": f"{scratch}/warehouse",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        session = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
        gateway = SparkContext._gateway
        try:
            yield session
        finally:
            # Stopping the session leaves the JVM holding its memory until its input closes.
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()
            gateway.proc.wait()


@contextmanager
def start_spark(tables: Path) -> Iterator[Engine]:
    """The tables are registered beforehand, and results are collected, not written."""

    def run(script: Path) -> tuple[float, list[Row]]:
        # A lasting view may not refer to the temporary views that stand for the tables.
        statements = _statements(script.read_text().replace("create view", "create temp view"))
        start = time.perf_counter()
        results = [session.sql(statement).collect() for statement in statements]
        seconds = time.perf_counter() - start
        return seconds, [row for result in results for row in result]

    with local_spark() as session:
        for table in tables.iterdir():
            session.read.parquet(str(table)).createTempView(table.name)
        yield Engine(session.version, run)


@contextmanager
def start_datafusion(tables: Path) -> Iterator[Engine]:
    """DataFusion in this process: what the same queries cost with nothing distributed."""
    # In floating point 0.06 + 0.01 is below 0.07, which would make Q6 drop rows.
    config = datafusion.SessionConfig({"datafusion.sql_parser.parse_float_as_decimal": "true"})
    context = datafusion.SessionContext(config)
    for table in tables.iterdir():
        context.register_parquet(table.name, str(table))

    def run(script: Path) -> tuple[float, list[Row]]:
        statements = _statements(script.read_text())
        start = time.perf_counter()
        batches = [batch for statement in statements for batch in context.sql(statement).collect()]
        seconds = time.perf_counter() - start
        return seconds, [row for batch in batches for row in _rows(batch)]

    yield Engine(datafusion.__version__, run)


def _statements(script: str) -> list[str]:
    """Splits at semicolons, which no TPC-H query has inside a string."""
    return [statement for statement in script.split(";") if statement.strip()]


def _rows(data: pyarrow.Table | pyarrow.RecordBatch) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in data.columns), strict=True))
