"""Drives Spark or Sail. Run as a program, it serves Sail, whose client needs its own Python."""

import os
import pickle
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

from answers import Row


class SparkLike:
    """The tables are registered beforehand, and results are collected, not written."""

    def __init__(self, session: SparkSession) -> None:
        self.session = session

    def use(self, tables: Path) -> None:
        for table in tables.iterdir():
            reader = self.session.read.options(header=True, inferSchema=True)
            reader.load(str(table), format_of(table)).createOrReplaceTempView(table.name)

    def query(self, script: Path) -> tuple[float, list[Row]]:
        # A lasting view may not refer to the temporary views that stand for the tables.
        text = script.read_text().replace("create view", "create temp view")
        start = time.perf_counter()
        results = {it.strip(): self.session.sql(it).collect() for it in statements(text)}
        seconds = time.perf_counter() - start
        # Sail gives a row for making or dropping a view.
        [rows] = (rows for it, rows in results.items() if not it.startswith(("create", "drop")))
        return seconds, [tuple(row) for row in rows]

    def write(self, sql: str, folder: Path) -> None:
        self.session.sql(sql).write.parquet(str(folder), compression="snappy")

    def execute(self, statement: str) -> None:
        self.session.sql(statement).collect()


def format_of(table: Path) -> str:
    return next(table.glob("[!._]*")).suffix.removeprefix(".")


def statements(script: str) -> list[str]:
    """Splits at semicolons, which no TPC-H query has inside a string."""
    return [statement for statement in script.split(";") if statement.strip()]


def serve_sail() -> None:
    """Says its version, and then answers pickled calls until its input ends."""
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    os.environ.update(SAIL_MODE="local-cluster", RUST_LOG="error")
    import pysail.spark

    server = pysail.spark.SparkConnectServer(ip="127.0.0.1")
    server.start()
    session = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").create()
    answers.write(pickle.dumps(pysail.__version__))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        answers.write(pickle.dumps(getattr(SparkLike(session), method)(*arguments)))
    session.stop()
    server.stop()


if __name__ == "__main__":
    serve_sail()
