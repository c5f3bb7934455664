"""The units' commands on three hosts, one of which is cut off mid-job. `hosts` runs this.

Each host is a network namespace on one bridge, where the submitter also is. It runs its own NATS
server, a worker and a shuffle node. The first two have a coordinator, and the third has the UI.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from common import (
    BATCHCTL,
    DEADLINE,
    SERVERS,
    Env,
    environment,
    install,
    new_passwords,
    run,
    unit,
    unit_command,
    wait_until,
)

assert os.environ.get("BATCHCTL_OWN_NAMESPACES"), "run tests/deploy/hosts"

ROWS, FILES = 18_000, 9

# Shuffles the ids twice, and keeps any that repeat.
SQL = "ids"
for buckets in [53, 59]:
    SQL = f"(select unnest(array_agg(id)) as id from {SQL} group by id % {buckets})"

# A held task must not get a rival.
SETTINGS = ["scan.split_bytes=12KB", "shuffle.partitions=6", "task.speculate=false"]


class Host:
    def __init__(self, root: Path, address: str, passwords: Env, stack: ExitStack) -> None:
        self.root, self.name, self.address, self.stack = root, root.name, address, stack
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.inside = ["ip", "netns", "exec", self.name]

        run("ip", "netns", "add", self.name)
        stack.callback(run, "ip", "netns", "delete", self.name)
        run(*f"ip link add {self.name} type veth peer name eth0 netns {self.name}".split())
        stack.callback(run, "ip", "link", "delete", self.name)
        run("ip", "link", "set", self.name, "up")
        self.plug_in()
        for command in [f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"]:
            run("ip", "-netns", self.name, *command.split())

        install(root, address, passwords)
        (root / "points").mkdir()
        with (root / "etc/batchctl/node.env").open("a") as file:
            print("WORKER_FLAGS=--slots=1 --memory=256MiB", file=file)
            print(f"BATCHCTL_HOST={self.name}", file=file)
            print(f"BATCHCTL_FAILURE_POINTS={root}/points", file=file)

    def plug_in(self) -> None:
        run("ip", "link", "set", self.name, "master", "switch")

    def cut_off(self) -> None:
        """Its packets vanish, and no connection is told."""
        run("ip", "link", "set", self.name, "nomaster")

    def start(self, role: str) -> None:
        command, env = unit_command(self.root, role)
        command[0] = BATCHCTL if command[0] == "batchctl" else command[0]
        with (self.root / f"{role}.log").open("w") as log:
            process = subprocess.Popen(
                self.inside + command, env=environment(env), cwd="/", stdout=log, stderr=log
            )
        self.processes[role] = self.stack.enter_context(process)
        self.stack.callback(process.kill)

    def assert_running(self, role: str) -> None:
        assert self.processes[role].poll() is None, f"{role} on {self.name} has exited"

    def stop(self, role: str) -> None:
        self.assert_running(role)
        process = self.processes[role]
        process.send_signal(signal.Signals[unit(self.root, role).get("KillSignal", "SIGTERM")])
        assert process.wait(DEADLINE) == 0, f"{role} on {self.name}"

    def get(self, url: str) -> str:
        """Never empty."""
        return run(*self.inside, "curl", "--fail", "--silent", "--max-time", "10", url) + "\n"

    def streams(self) -> list[dict[str, Any]]:
        report = json.loads(self.get("http://127.0.0.1:8222/jsz?streams=true&config=true"))
        return report["account_details"][0]["stream_detail"]

    def arm(self, point: str) -> None:
        (self.root / f"points/{point}.armed").touch()

    def is_held_at(self, point: str) -> bool:
        return (self.root / f"points/{point}.reached").exists()

    def release(self, point: str) -> None:
        (self.root / f"points/{point}.reached").unlink()


class Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.shared, self.stack, passwords = folder / "shared", stack, new_passwords()
        run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        stack.callback(run, "ip", "link", "delete", "switch")
        run("ip", "address", "add", "10.0.0.254/24", "dev", "switch")
        self.hosts = [
            Host(folder / f"host{number}", address, passwords, stack)
            for number, address in enumerate(SERVERS, 1)
        ]
        password = passwords["BATCHCTL_SUBMITTER_PASSWORD"]
        self.env = {"NATS_URL": ",".join(f"nats://submitter:{password}@{it}" for it in SERVERS)}
        self.placement = {
            "nats": self.hosts,
            "coordinator": self.hosts[:2],
            "shuffle": self.hosts,
            "worker": self.hosts,
            "ui": self.hosts[2:],
        }

        (self.shared / "ids").mkdir(parents=True)
        for file in range(FILES):
            lines = ["id", *map(str, range(file, ROWS, FILES)), ""]
            (self.shared / f"ids/{file}.csv").write_text("\n".join(lines))

    def start(self) -> None:
        for role, hosts in self.placement.items():
            for host in hosts:
                host.start(role)
            # systemd would restart a node until NATS is there.
            for host in hosts:
                self.wait_for(host, role)

    def wait_for(self, host: Host, role: str) -> None:
        url = {
            "nats": "127.0.0.1:8222/healthz",
            "coordinator": f"{host.address}:4041/readyz",
            "worker": f"{host.address}:4042/readyz",
            "shuffle": f"{host.address}:4043/readyz",
            "ui": "127.0.0.1:4040/healthz",
        }[role]

        def answers() -> str:
            host.assert_running(role)
            return host.get(f"http://{url}")

        wait_until(f"{role} on {host.name}", answers)

    def stop(self) -> None:
        for role, hosts in reversed(self.placement.items()):
            for host in hosts:
                host.stop(role)

    def ask(self, *args: str) -> Any:  # noqa: ANN401
        return json.loads(run(BATCHCTL, *args, "--json", env=self.env))

    def leader(self) -> Host:
        """Waits until all eight nodes are in the cluster."""
        nodes = wait_until("all nodes", lambda: len(it := self.ask("nodes")) == 8 and it)
        [name] = [
            it["host"] for it in nodes if (it["role"], it["state"]) == ("coordinator", "active")
        ]
        return next(host for host in self.hosts if host.name == name)

    def submit(self, output: str) -> subprocess.Popen[bytes]:
        command = [BATCHCTL, "submit", "--json", "--table=ids=ids", f"--output=lake/{output}"]
        command += ["-e", f"select id from {SQL}", *(f"--set={it}" for it in SETTINGS)]
        job = subprocess.Popen(
            command, env=environment(self.env), cwd=self.shared, stdout=subprocess.PIPE
        )
        self.stack.enter_context(job)
        self.stack.callback(job.kill)
        return job

    def outcome(self, job: subprocess.Popen[bytes], output: str) -> dict[str, Any]:
        """Checks that the job published each id once. Gives its status."""
        status, _ = job.communicate(timeout=DEADLINE)
        assert job.returncode == 0, status
        query = [f"--table=t=lake/{output}", "-e", "select id from t", "--format=csv"]
        ids = run(BATCHCTL, "run", *query, cwd=self.shared).split()[1:]
        assert sorted(map(int, ids)) == list(range(ROWS))
        return json.loads(status)

    def wait_until_all_are_held_at(self, point: str) -> None:
        wait_until(point, lambda: all(host.is_held_at(point) for host in self.hosts))


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:
        stack.callback(print_logs, tmp_path)
        yield Cluster(tmp_path, stack)


def print_logs(folder: Path) -> None:
    """A test that passes leaves none."""
    for log in sorted(folder.glob("*/*.log")):
        print(f"--- {log}", *log.read_text().splitlines()[-40:], sep="\n")
    shutil.rmtree(folder)


@pytest.mark.parametrize("leads", [False, True], ids=["without-the-leader", "with-the-leader"])
def test_a_host_is_cut_off_mid_job(cluster: Cluster, leads: bool) -> None:
    cluster.start()
    leader, hosts = cluster.leader(), cluster.hosts
    streams = leader.streams()
    assert len(streams) >= 2 and all(it["config"]["num_replicas"] == 3 for it in streams), streams
    with pytest.raises(ChildProcessError, match="exited with 3"):
        run(BATCHCTL, "nodes", env={"NATS_URL": f"nats://{leader.address}"})

    # Of the others, prefer one whose NATS server leads a stream.
    leading = [stream["cluster"]["leader"] for stream in streams]
    others = [host for host in hosts if host is not leader]
    victim = leader if leads else max(others, key=lambda it: leading.count(f"nats-{it.address}"))

    # Each worker takes a task of the first stage, so each host has a share of its output.
    for host in hosts:
        host.arm("push-0")
        host.arm("fetch-0")
    job = cluster.submit("first")
    cluster.wait_until_all_are_held_at("push-0")
    for host in hosts:
        host.release("push-0")

    # Each is about to read that output.
    cluster.wait_until_all_are_held_at("fetch-0")
    victim.cut_off()
    cut_at = time.monotonic()
    for host in hosts:
        host.release("fetch-0")

    status = cluster.outcome(job, "first")
    incidents = "\n".join(incident["message"] for incident in status["incidents"])
    print(f"Cut off {victim.name}. The job ended {time.monotonic() - cut_at:.0f} s later.")
    print(incidents)
    assert f"shuffle-{victim.name}" in incidents
    # JetStream takes longer to replace a stream's leader than a lease lasts.
    assert "resumed" in incidents or (not leads and f"worker-{victim.name}" in incidents)
    assert not any(host.name in incidents for host in hosts if host is not victim)
    assert status["stages"][0]["tasks_recomputed"] > 0

    # It joins again without a restart, and the cluster is as good as new.
    victim.plug_in()
    for role in victim.processes:
        cluster.wait_for(victim, role)
    assert cluster.leader() is not victim or not leads
    cluster.outcome(cluster.submit("second"), "second")
    assert sorted(path.name for path in (cluster.shared / "lake").iterdir()) == ["first", "second"]
    cluster.stop()
    for host in hosts:
        for log in host.root.glob("*.log"):
            log.unlink()
