"""A local cluster of real processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from answers import Row

CORES = len(os.sched_getaffinity(0))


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

    @cached_property
    def server(self) -> str:
        return str(self.status()["server"])

    def submit(self, *arguments: str | Path) -> str:
        return self.batchctl("submit", *arguments, "--server", self.server)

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
    # Unwinding on SIGTERM takes the cluster down, which would otherwise outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="bench-batchctl-") as scratch:
        cluster = Cluster(binary, Path(scratch) / "cluster")
        slots = max(1, CORES // 2) if workers > 1 else 1
        sizes = [f"--workers={workers}", f"--slots={slots}", f"--memory={memory}"]
        sizes += [f"--shuffle-memory={shuffle_memory}"] if shuffle_memory else []
        try:
            cluster.batchctl("cluster", "up", "--dir", cluster.folder, *sizes, "--shuffle-nodes=2")
            _ = cluster.server  # Asked for now, so that no timed call does.
            yield cluster
        finally:
            cluster.batchctl("cluster", "down", "--dir", cluster.folder)


def take_rows(folder: Path) -> list[Row]:
    """Reads a published folder in the order of its files, and removes it."""
    parts = sorted(folder.glob("part-*.parquet"))
    rows = [row for part in parts for row in rows_of(pyarrow.parquet.ParquetFile(part).read())]
    shutil.rmtree(folder)
    return rows


def rows_of(data: pyarrow.Table | pyarrow.RecordBatch) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in data.columns), strict=True))
