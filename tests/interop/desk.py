"""A folder to work in, the `batchctl` command, and a cluster that stops when its test ends."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

# Only a hang takes this long.
DEADLINE_SECONDS = 300


def wait_until(what, holds):
    start = time.monotonic()
    while not (found := holds()):
        assert time.monotonic() - start < DEADLINE_SECONDS, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    def ok(self):
        assert self.code == 0, self.stderr
        return self.stdout

    def json(self):
        return json.loads(self.ok())

    def fails(self, *words):
        """Asserts that the command gave one error, which has all of `words`."""
        errors = [line for line in self.stderr.splitlines() if line.startswith("error")]
        assert self.code in (1, 2) and len(errors) == 1, self.stdout + self.stderr
        assert "panicked" not in self.stderr, self.stderr
        for word in words:
            assert word in errors[0], f"no {word!r} in: {errors[0]}"


class Running(subprocess.Popen):
    def finish(self):
        stdout, stderr = self.communicate(timeout=DEADLINE_SECONDS)
        return Ran(self.returncode, stdout, stderr)


class Desk:
    """Runs commands in `root`, so tests may name tables by relative paths."""

    def __init__(self, root):
        self.root = root
        self.points = root / ".points"
        self.points.mkdir()
        self.env = os.environ | {
            "BATCHCTL_PYTHON": sys.executable,
            "BATCHCTL_FAILURE_POINTS": str(self.points),
        }
        self.started = []
        self.has_cluster = False

    def __truediv__(self, name):
        return self.root / name

    def start(self, *args):
        command = [os.environ["BATCHCTL"], *map(str, args)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(Running(command, cwd=self.root, env=self.env, text=True, **pipes))
        return self.started[-1]

    def batchctl(self, *args):
        return self.start(*args).finish()

    def query(self, sql, *flags, **tables):
        """Runs `sql` over `tables`, on the cluster if there is one."""
        named = [f"--table={name}={path}" for name, path in tables.items()]
        command = "submit" if self.has_cluster else "run"
        return self.batchctl(command, "-e", sql, "--format=json", *named, *flags)

    def rows(self, sql, *flags, **tables):
        lines = self.query(sql, *flags, **tables).ok().splitlines()
        return [tuple(json.loads(line).values()) for line in lines]

    def job(self, sql, sources=None, more="", **sink):
        """Writes a job file that publishes `sql`. A source is a path, or a dict of its keys."""
        lines = ["version = 1", 'name = "job"', more, f"steps.rows.sql = {toml(sql)}"]
        lines += [f"sinks.out = {toml({'input': 'rows', **sink})}"]
        for name, source in (sources or {}).items():
            keys = source if isinstance(source, dict) else {"path": source}
            lines.append(f"sources.{name} = {toml(keys)}")
        path = self.root / f"job-{len(list(self.root.glob('job-*.toml')))}.toml"
        path.write_text("\n".join(lines))
        return path

    def write(self, sql, sources=None, **sink):
        """Runs such a job, on the cluster if there is one."""
        return self.batchctl(
            "submit" if self.has_cluster else "run", self.job(sql, sources, **sink)
        )

    def hold(self, point, *args):
        """Starts a command, and returns once its job waits at the failure point."""
        (self.points / f"{point}.armed").touch()
        running, reached = self.start(*args), self.points / f"{point}.reached"
        wait_until(point, lambda: reached.exists() or running.poll() is not None)
        assert reached.exists(), running.finish().stderr
        return running

    def release(self, point):
        (self.points / f"{point}.reached").unlink()

    def cluster_up(self, *flags, memory="1GiB"):
        """Starts a cluster, which later queries use. Gives the process id of each node."""
        self.has_cluster = True
        sizes = [f"--memory={memory}", "--shuffle-memory=256MiB"]
        state = self.batchctl("cluster", "up", "--dir=.cluster", "--json", *sizes, *flags).json()
        self.env["NATS_URL"] = state["server"]
        return {node["id"]: node["pid"] for node in state["nodes"]}

    def cluster_down(self):
        self.has_cluster = False
        self.env.pop("NATS_URL", None)
        self.batchctl("cluster", "down", "--dir=.cluster").ok()

    def close(self):
        for running in self.started:
            if running.returncode is None:
                running.kill()
                running.communicate()
        if self.has_cluster:
            self.cluster_down()


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, default=str, ensure_ascii=False)


def contents(table):
    """Every file below a folder, to show that a refused command has changed nothing."""
    return {path: path.read_bytes() for path in table.rglob("*") if path.is_file()}
