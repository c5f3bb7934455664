"""Running programs, and reading the systemd files as systemd does."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
BATCHCTL = os.environ["BATCHCTL_BINARY"]
ROLES = ["nats", "coordinator", "shuffle", "worker", "ui"]
SERVERS = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]

# Only a hang takes this many seconds.
DEADLINE = 120

Env = dict[str, str]
T = TypeVar("T")


def environment(env: Env | None) -> Env:
    """Has none of the caller's servers, keys or proxies. Nothing can listen on port 0."""
    kept = {name: os.environ[name] for name in ["PATH", "HOME", "TMPDIR"] if name in os.environ}
    return {**kept, "NATS_URL": "nats://127.0.0.1:0", **(env or {})}


def run(*command: str | Path, env: Env | None = None, cwd: Path = ROOT, stdin: str = "") -> str:
    """Gives the output of a command that must succeed."""
    ran = subprocess.run(
        command,
        env=environment(env),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=5 * DEADLINE,
    )
    if ran.returncode != 0:
        raise ChildProcessError(f"{command} exited with {ran.returncode}\n{ran.stdout}{ran.stderr}")
    return ran.stdout


def wait_until(what: str, holds: Callable[[], T | None]) -> T:
    """A command or a connection that fails counts as "not yet"."""
    end, error = time.monotonic() + DEADLINE, None
    while time.monotonic() < end:
        try:
            if value := holds():
                return value
        except OSError as failure:
            error = failure
        time.sleep(0.2)
    raise TimeoutError(f"gave up waiting for {what}") from error


def assignments(text: str) -> Env:
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def new_passwords() -> Env:
    return assignments(run(DEPLOY / "passwords"))


def install(root: Path, address: str, passwords: Env) -> None:
    """Installs every role, as on a machine whose file system is at `root`."""
    servers = {f"NATS_{number}": server for number, server in enumerate(SERVERS, 1)}
    env = {**passwords, **servers, "ADDRESS": address, "DESTDIR": str(root)}
    run(DEPLOY / "systemd/install", *ROLES, env=env)


def unit(root: Path, role: str) -> Env:
    return assignments((root / f"etc/systemd/system/batchctl-{role}.service").read_text())


def unit_command(root: Path, role: str) -> tuple[list[str], Env]:
    """An installed unit's command and environment, with /etc and /var moved into `root`."""

    def moved(text: str) -> str:
        return re.sub(r"(?<==)/(?=etc/|var/)", f"{root}/", text)

    settings = unit(root, role)
    env = assignments(moved(Path(f"{root}{settings['EnvironmentFile']}").read_text()))
    command = []
    for word in shlex.split(moved(settings["ExecStart"]).replace("%l", root.name)):
        if re.fullmatch(r"\$\w+", word):
            command += env[word[1:]].split()
        else:
            command.append(re.sub(r"\$\{(\w+)\}", lambda name: env[name[1]], word))
    return command, env
