"""Starts, drives and stops each engine, all behind the same small interface."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import datafusion
import duckdb
from pyspark import SparkContext
from pyspark.sql import SparkSession

from answers import Row
from cluster import CORES, local_cluster, rows_of, take_rows
from spark_like import SparkLike, format_of, statements

ENGINES = ["batchctl", "run", "spark", "sail", "datafusion", "duckdb"]


class Engine(Protocol):
    def use(self, tables: Path) -> None:
        """Each folder in `tables` is a table from now on."""

    def query(self, script: Path) -> tuple[float, list[Row]]:
        """The seconds that it took, and its rows."""

    def write(self, sql: str, folder: Path) -> None:
        """As snappy Parquet."""


class Batchctl:
    """Each query pays for a fresh process, for listing its tables and for writing Parquet."""

    def __init__(self, command: Callable[..., object], output: Path) -> None:
        self.command, self.output = command, output

    def use(self, tables: Path) -> None:
        self.tables = tables

    def query(self, script: Path) -> tuple[float, list[Row]]:
        start = time.perf_counter()
        self.command(script, "--tables", self.tables, "--output", self.output)
        return time.perf_counter() - start, take_rows(self.output)

    def write(self, sql: str, folder: Path) -> None:
        self.command("-e", sql, "--tables", self.tables, "--output", folder)


class DataFusion:
    """What the same queries cost with nothing distributed."""

    def use(self, tables: Path) -> None:
        settings = {
            # In floating point 0.06 + 0.01 is below 0.07, which would make Q6 drop rows.
            "datafusion.sql_parser.parse_float_as_decimal": "true",
            "datafusion.execution.parquet.compression": "snappy",
        }
        self.context = datafusion.SessionContext(datafusion.SessionConfig(settings))
        for table in tables.iterdir():
            self.context.register_parquet(table.name, str(table))

    def query(self, script: Path) -> tuple[float, list[Row]]:
        start = time.perf_counter()
        results = [self.context.sql(it).collect() for it in statements(script.read_text())]
        seconds = time.perf_counter() - start
        return seconds, [row for result in results for batch in result for row in rows_of(batch)]

    def write(self, sql: str, folder: Path) -> None:
        self.context.sql(f"copy ({sql}) to '{folder}/0.parquet'").collect()


class DuckDb:
    def __init__(self, scratch: str) -> None:
        self.connection = duckdb.connect(config={"threads": CORES, "temp_directory": scratch})
        self.connection.execute("set enable_progress_bar = false")

    def use(self, tables: Path) -> None:
        for table in tables.iterdir():
            files = f"{table}/*.{format_of(table)}"
            self.connection.sql(f"select * from '{files}'").create_view(table.name)

    def query(self, script: Path) -> tuple[float, list[Row]]:
        start = time.perf_counter()
        rows: list[Row] = []
        for statement in statements(script.read_text()):
            result = self.connection.sql(statement)
            rows += [] if result is None else result.fetchall()
        return time.perf_counter() - start, rows

    def write(self, sql: str, folder: Path) -> None:
        folder.mkdir()
        self.connection.sql(sql).write_parquet(f"{folder}/0.parquet", compression="snappy")


class Sail:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.calls, self.answers = process.stdin, process.stdout
        self.version: str = pickle.load(self.answers)

    def _call(self, method: str, *arguments: object) -> Any:  # noqa: ANN401
        pickle.dump((method, arguments), self.calls)
        self.calls.flush()
        return pickle.load(self.answers)

    def use(self, tables: Path) -> None:
        self._call("use", tables)

    def query(self, script: Path) -> tuple[float, list[Row]]:
        seconds, rows = self._call("query", script)
        return seconds, rows

    def write(self, sql: str, folder: Path) -> None:
        self._call("write", sql, folder)

    def execute(self, statement: str) -> None:
        self._call("execute", statement)


@contextmanager
def start_sail(cache: Path, memory: int | None = None) -> Iterator[Sail]:
    """With `memory`, its process is refused any more than so many bytes."""
    command = [cache / "sail-venv/bin/python", Path(__file__).with_name("spark_like.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        if memory is not None:
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (memory, memory))
        yield Sail(child)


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
def start(name: str, release: Path, cache: Path) -> Iterator[tuple[str, Engine]]:
    """One of `ENGINES`, with its version."""
    binary = release / "batchctl"
    ours = subprocess.check_output([binary, "--version"], text=True).split()[1]
    with tempfile.TemporaryDirectory(prefix=f"bench-{name}-") as scratch:
        output = Path(scratch) / "output"
        if name == "batchctl":
            with local_cluster(binary) as cluster:
                yield ours, Batchctl(cluster.submit, output)
        elif name == "run":
            yield ours, Batchctl(lambda *it: subprocess.check_output([binary, "run", *it]), output)
        elif name == "spark":
            with local_spark() as session:
                yield session.version, SparkLike(session)
        elif name == "sail":
            with start_sail(cache) as sail:
                yield sail.version, sail
        elif name == "datafusion":
            yield datafusion.__version__, DataFusion()
        else:
            yield duckdb.__version__, DuckDb(scratch)
