"""A PySpark program that times its own work, so that every engine runs the very same calls.

Its arguments are the engine's name, the folder of the inputs, and the folder for its outputs.
"""

import json
import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

PIPELINE = Path(__file__).resolve().parents[2] / "examples/pyspark/pipeline.py"
ROUNDS, SMALL_ROUNDS = 3, 51


@contextmanager
def sail_session() -> Iterator[SparkSession]:
    os.environ.update(SAIL_MODE="local-cluster", RUST_LOG="error")
    import pysail.spark

    server = pysail.spark.SparkConnectServer(ip="127.0.0.1")
    server.start()
    os.environ["SPARK_REMOTE"] = f"sc://127.0.0.1:{server.listening_address[1]}"
    session = SparkSession.builder.getOrCreate()
    # Spark Connect has no context, and the pipeline sets its level of logging.
    type(session).sparkContext = SimpleNamespace(setLogLevel=lambda _: None)
    yield session
    session.stop()
    server.stop()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def after_warm_up(work: Callable[[], object], rounds: int) -> float:
    return median([seconds(work) for _ in range(rounds + 1)][1:])


def pipeline(inputs: Path, outputs: Path) -> float:
    main = runpy.run_path(str(PIPELINE))["main"]
    main(str(inputs / "small"), str(outputs / "small"))
    # No engine is to pay for filling the page cache.
    for file in (inputs / "large").rglob("*.*"):
        file.read_bytes()
    return seconds(lambda: main(str(inputs / "large"), str(outputs / "large")))


def net_cents(quantity: pd.Series, cents: pd.Series, discount: pd.Series) -> pd.Series:
    return quantity * cents - discount


def pandas_udf(spark: SparkSession, inputs: Path) -> float:
    net = F.pandas_udf(net_cents, "long")("quantity", "cents", "discount")
    revenue = spark.read.parquet(str(inputs / "sales")).groupBy(F.upper("region")).agg(F.sum(net))
    expected = json.loads((inputs / "revenue.json").read_text())

    def run() -> None:
        # A new DataFrame, since Spark would reuse the shuffle of one that has run.
        if dict(revenue.select("*").collect()) != expected:
            raise ValueError("a wrong answer")

    return after_warm_up(run, ROUNDS)


def small_action(spark: SparkSession) -> float:
    def run() -> None:
        if spark.range(100).where("id % 2 = 0").count() != 50:
            raise ValueError("a wrong answer")

    return after_warm_up(run, SMALL_ROUNDS)


def schema_call(spark: SparkSession, inputs: Path) -> float:
    sales = spark.read.parquet(str(inputs / "sales"))
    gross = F.col("quantity") * F.col("cents")
    frames = iter([sales.withColumn(f"gross{it}", gross) for it in range(SMALL_ROUNDS + 1)])
    return after_warm_up(lambda: next(frames).schema, SMALL_ROUNDS)


def measure(spark: SparkSession, inputs: Path, outputs: Path) -> None:
    """Writes the seconds of each piece of work to `times.json`, or else its error."""
    works: dict[str, Callable[[], float]] = {
        "pipeline": lambda: pipeline(inputs, outputs),
        "udf": lambda: pandas_udf(spark, inputs),
        "action": lambda: small_action(spark),
        "schema": lambda: schema_call(spark, inputs),
    }
    # The session must outlive the pipeline, which stops it.
    stop, type(spark).stop = type(spark).stop, lambda _: None
    times: dict[str, float | str] = {}
    for name, work in works.items():
        try:
            times[name] = work()
        except Exception as error:
            times[name] = f"{type(error).__name__}: {str(error).strip().splitlines()[0]:.200}"
    type(spark).stop = stop
    outputs.mkdir(exist_ok=True)
    (outputs / "times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    with sail_session() if sys.argv[1] == "sail" else SparkSession.builder.getOrCreate() as session:
        measure(session, Path(sys.argv[2]), Path(sys.argv[3]))
