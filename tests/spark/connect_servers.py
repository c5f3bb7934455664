"""Starts a Spark Connect server on a free loopback port. As a program, it is real Spark's."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ENVIRONMENT = {
    "TZ": "UTC",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "BATCHCTL_PYTHON": sys.executable,
}


# As in PySpark's own tests. Spark splits a client's rows into as many slices.
CORES = 4


@dataclass
class Server:
    url: str
    # Its working folder, unless someone else has started it.
    folder: Path | None = None


@contextmanager
def serving(command: list[str]) -> Iterator[Server]:
    """The command prints its URL first. It runs in a scratch folder."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | ENVIRONMENT,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        with process:
            try:
                url = process.stdout.readline().strip() if process.stdout else ""
                if not url.startswith("sc://"):
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} did not start:\n{log.read()}")
                yield Server(url, Path(folder))
            finally:
                process.terminate()


@contextmanager
def batchctl_server(binary: str, *flags: str) -> Iterator[Server]:
    with serving([binary, "connect", "--local", "--listen", "127.0.0.1:0", *flags]) as server:
        yield server


@contextmanager
def spark_server() -> Iterator[Server]:
    with serving([sys.executable, __file__]) as server:
        yield server


def serve_spark() -> None:
    """It ends when its input does."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": "0",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    session = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
    # Only Scala's own form of the object has the port.
    service = getattr(session._jvm, "org.apache.spark.sql.connect.service.SparkConnectService$")
    port = getattr(service, "MODULE$").localPort()
    print(f"sc://127.0.0.1:{port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    serve_spark()
