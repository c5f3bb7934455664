"""Each file in deploy/ against its own validator and the real binary. `check` runs this."""

import json
import os
import re
import socket
import subprocess
import tarfile
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from csv import DictReader
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml
from common import (
    BATCHCTL,
    DEPLOY,
    ROLES,
    ROOT,
    SERVERS,
    Env,
    assignments,
    environment,
    install,
    new_passwords,
    run,
    unit,
    unit_command,
    wait_until,
)

KUBERNETES_VERSION = "1.34"

Document = dict[str, Any]


def assert_accepted(command: list[str], env: Env, grace: int) -> None:
    """The program takes these arguments and variables, and has time to drain."""
    if command[0] == "nats-server":
        run(*command, "-t", env=env)
        return
    assert command[0] == "batchctl"
    # The arguments before --help are parsed, values included.
    usage = run(BATCHCTL, *command[1:], "--help")
    known = usage + run(BATCHCTL, "coordinator", "--help")
    for name in env:
        assert not name.startswith(("BATCHCTL_", "NATS_")) or f"[env: {name}" in known
    if "--drain-timeout" in usage:
        drain = re.search(r"--drain-timeout=(\d+)s\b", " ".join(command))
        assert drain and int(drain[1]) < grace, command


def test_scripts() -> None:
    scripts = ["deploy/pack", "deploy/passwords", "deploy/systemd/install"]
    scripts += ["tests/deploy/check", "tests/deploy/hosts", "tests/deploy/setup.sh"]
    run("shellcheck", "--external-sources", "--source-path=SCRIPTDIR", *scripts)


def test_single_nats_server() -> None:
    run("nats-server", "-t", "-c", DEPLOY / "nats.conf")


def test_dockerfile() -> None:
    # It exits with 0 after warnings.
    assert run("dockerfile-utils", "lint", DEPLOY / "Dockerfile") == ""
    text = (DEPLOY / "Dockerfile").read_text()
    rust = re.findall(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[0]
    assert f"FROM rust:{rust}-" in text
    assert re.findall(r"pyarrow==\S+", (ROOT / "tests/requirements.txt").read_text())[0] in text
    assert re.search(r"^USER [1-9]", text.rpartition("\nFROM ")[2], re.MULTILINE)


def test_the_image_is_built_from_all_sources_and_no_passwords() -> None:
    ignored = run("git", "ls-files", "--cached", "--ignored", "--exclude-from=.dockerignore")
    assert ignored == run("git", "ls-files", "deploy")


def test_compose() -> None:
    command = ["docker-compose", f"--file={DEPLOY}/compose.yaml", "--env-file=/dev/null"]
    command += ["--profile=client", "config", "--format=json"]
    with pytest.raises(ChildProcessError, match="PASSWORD"):
        run(*command)
    for service in json.loads(run(*command, env=new_passwords()))["services"].values():
        words = (["batchctl"] if service["image"] == "batchctl" else []) + service["command"]
        for volume in service.get("volumes", []):
            if volume["type"] == "bind":
                assert Path(volume["source"]).exists()
                words = [word.replace(volume["target"], volume["source"]) for word in words]
        env = {name: value for name, value in service["environment"].items() if value}
        minutes, seconds = re.findall(
            r"(?:(\d+)m)?(\d+)s", service.get("stop_grace_period", "10s")
        )[0]
        assert_accepted(words, env, 60 * int(minutes or 0) + int(seconds))


@pytest.mark.parametrize("role", ROLES)
def test_systemd(role: str, tmp_path: Path) -> None:
    root = tmp_path / "host"
    install(root, SERVERS[0], new_passwords())
    settings = unit(root, role)
    assert_accepted(*unit_command(root, role), int(settings.get("TimeoutStopSec", 90)))
    assert Path(f"{root}{settings['EnvironmentFile']}").stat().st_mode & 0o077 == 0

    # It wants the program installed, and exits with 0 after warnings.
    path = root / f"etc/systemd/system/batchctl-{role}.service"
    path.write_text(re.sub(r"ExecStart=\S+", f"ExecStart={BATCHCTL}", path.read_text()))
    assert run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', path) == ""


def test_install_refuses_a_missing_password_and_keeps_edits(tmp_path: Path) -> None:
    with pytest.raises(ChildProcessError, match="Set BATCHCTL_ROUTE_PASSWORD"):
        install(tmp_path, SERVERS[0], {})
    assert not list(tmp_path.glob("etc/batchctl/*"))
    edited = tmp_path / "etc/batchctl/node.env"
    edited.write_text("WORKER_FLAGS=--slots=3\n")
    install(tmp_path, SERVERS[0], new_passwords())
    assert assignments(edited.read_text()) == {"WORKER_FLAGS": "--slots=3"}


@pytest.fixture(scope="module")
def manifests() -> dict[str, Document]:
    built = yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes"))
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in built}


def test_kubernetes_schemas(manifests: dict[str, Document]) -> None:
    keda = """
        import { ScaledObject } from "@kubernetes-models/keda/keda.sh/v1alpha1/ScaledObject";
        new ScaledObject(JSON.parse(process.argv[1])).validate();
    """
    for manifest in manifests.values():
        assert manifest["kind"] != "Secret"
        if manifest["kind"] == "ScaledObject":
            tools = Path(os.environ["NPM_TOOLS"])
            run("node", "--input-type=module", "--eval", keda, json.dumps(manifest), cwd=tools)
        else:
            kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


@pytest.mark.parametrize(
    "name",
    ["StatefulSet/nats", "DaemonSet/shuffle"]
    + [f"Deployment/{name}" for name in ["coordinator", "worker", "ui"]],
)
def test_kubernetes_pods(name: str, manifests: dict[str, Document], tmp_path: Path) -> None:
    spec = manifests[name]["spec"]
    pod = spec["template"]["spec"]
    [container] = pod["containers"]
    assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]
    assert pod["securityContext"]["runAsNonRoot"]
    for probe in ["readinessProbe", "livenessProbe"]:
        assert container[probe]["httpGet"]["port"] in [port["name"] for port in container["ports"]]

    # As the kubelet does it: $(NAME) is a variable that was defined earlier.
    secret, env = new_passwords(), {}
    if {"secretRef": {"name": "batchctl"}} in container.get("envFrom", []):
        env |= secret

    def expanded(text: str) -> str:
        return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)

    for variable in container["env"]:
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": "batchctl", "key": key}}}:
                env[variable["name"]] = secret[key]
            case {"valueFrom": {"fieldRef": _}}:
                env[variable["name"]] = "pod-0"
            case _:
                env[variable["name"]] = expanded(variable["value"])
    command = [*container.get("command", ["batchctl"]), *map(expanded, container.get("args", []))]

    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    volumes |= {claim["metadata"]["name"]: {} for claim in spec.get("volumeClaimTemplates", [])}
    for mount in container.get("volumeMounts", []):
        match volumes[mount["name"]]:
            case {"persistentVolumeClaim": {"claimName": claim}}:
                assert f"PersistentVolumeClaim/{claim}" in manifests
            case {"configMap": {"name": files}}:
                for file, text in manifests[f"ConfigMap/{files}"]["data"].items():
                    (tmp_path / file).write_text(text)
                command = [word.replace(mount["mountPath"], str(tmp_path)) for word in command]

    if command[0] == "batchctl":
        env.pop("PASSWORD")
    assert_accepted(command, env, pod.get("terminationGracePeriodSeconds", 30))


def test_workers_have_a_shuffle_node_and_an_autoscaler(manifests: dict[str, Document]) -> None:
    names = ["Deployment/worker", "DaemonSet/shuffle"]
    worker, shuffle = (manifests[name]["spec"]["template"]["spec"] for name in names)
    assert worker["nodeSelector"] == shuffle["nodeSelector"]
    host = {"name": "BATCHCTL_HOST", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    assert host in worker["containers"][0]["env"] and host in shuffle["containers"][0]["env"]
    scaler = manifests["ScaledObject/worker"]["spec"]
    assert scaler["scaleTargetRef"] == {"name": "worker"}
    threshold = scaler["triggers"][0]["metadata"]["threshold"]
    assert f"--slots={threshold}" in worker["containers"][0]["args"]


def rules() -> list[Document]:
    return yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"][0]["rules"]


def test_alerts() -> None:
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yaml")
    tests = DEPLOY / "prometheus/alerts.test.yaml"
    run("promtool", "test", "rules", tests)
    assert [rule["alert"] for rule in rules() if rule["alert"] not in tests.read_text()] == []


@pytest.fixture(scope="module")
def queries(manifests: dict[str, Document]) -> list[str]:
    """Those of the dashboard, the rules and the autoscaler."""
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    found = [target["expr"] for panel in panels for target in panel["targets"]]
    found = [re.sub(r"\$__(range|rate_interval)\b", "5m", query) for query in found]
    triggers = manifests["ScaledObject/worker"]["spec"]["triggers"]
    return found + [rule["expr"] for rule in rules()] + [it["metadata"]["query"] for it in triggers]


def test_queries_parse(queries: list[str], tmp_path: Path) -> None:
    records = [{"record": f"query{number}", "expr": it} for number, it in enumerate(queries)]
    path = tmp_path / "rules.yaml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": records}]}))
    run("promtool", "check", "rules", path)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def get(address: str, path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=10) as response:
        return response.read().decode()


@pytest.fixture
def nodes(tmp_path: Path) -> Iterator[dict[str, str]]:
    """The HTTP address of each role, in a cluster that has run no job."""
    with ExitStack() as stack:

        def start(*command: str) -> None:
            process = subprocess.Popen(command, env=environment(env), cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)

        server, monitor = free_address(), free_address()
        env = {"NATS_URL": f"nats://{server}", "TMPDIR": str(tmp_path)}
        ports = ["--port", server.split(":")[1], "--http_port", monitor.split(":")[1]]
        start("nats-server", "--config", f"{DEPLOY}/nats.conf", *ports)
        wait_until("NATS", lambda: get(monitor, "/healthz"))
        addresses = {}
        for role in ["coordinator", "shuffle", "worker", "ui"]:
            address = addresses[role] = free_address()
            start(BATCHCTL, role, "--listen" if role == "ui" else "--http", address)
            path = "/healthz" if role == "ui" else "/readyz"
            wait_until(role, lambda address=address, path=path: [get(address, path)])
        yield addresses


def test_metrics_and_probes_exist(
    nodes: dict[str, str], queries: list[str], manifests: dict[str, Document]
) -> None:
    for role, address in nodes.items():
        owner = manifests.get(f"Deployment/{role}") or manifests[f"DaemonSet/{role}"]
        for probe in ["readinessProbe", "livenessProbe"]:
            get(
                address,
                owner["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"],
            )

    served = "".join(get(address, "/metrics") for role, address in nodes.items() if role != "ui")
    series = [
        (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)))
        for name, labels in re.findall(r"^(\w+)(\{.*\})? ", served, re.MULTILINE)
    ]
    selectors = re.findall(r"\b((?:batchctl|process)_\w+)(\{[^}]*\})?", " ".join(queries))
    assert selectors
    for name, matchers in selectors:
        found = [labels for it, labels in series if it == name]
        assert found, f"no node serves {name}"
        for label, values in re.findall(r'(\w+)=~?"([^"]*)"', matchers):
            # Prometheus adds these. A counter must start at 0, or its first rise is missed.
            if label not in ["job", "namespace"]:
                assert set(values.split("|")) <= {it.get(label) for it in found}, name + matchers


def test_the_tarball_runs_on_its_own(tmp_path: Path) -> None:
    packed = run(DEPLOY / "pack", BATCHCTL, env={"CARGO_TARGET_DIR": str(tmp_path)})
    with tarfile.open(packed.strip()) as tarball:
        tarball.extractall(tmp_path / "unpacked")
    [root] = (tmp_path / "unpacked").iterdir()
    for name in ["docs/commands.md", "deploy/nats/users.conf", "python/pyproject.toml"]:
        assert (root / name).is_file()
    for name in ["batchctl.bash", "_batchctl", "batchctl.fish"]:
        assert "submit" in (root / "completions" / name).read_text()

    run("bin/batchctl", "run", "examples/revenue.toml", cwd=root)
    count = ["--table=mart=examples/out/revenue", "-e", "select count(*) from mart"]
    assert run("bin/batchctl", "run", *count, "--format=csv", cwd=root).split()[1] == "6"

    blocks = re.findall(r"```sh\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    [script] = [block for block in blocks if "cluster up" in block]
    cluster = tmp_path / "cluster"
    assert "/tmp/cluster" in script
    script = script.replace("/tmp/cluster", str(cluster))
    try:
        env = {"PATH": f"{root}/bin:{os.environ['PATH']}"}
        printed = run("bash", "-euo", "pipefail", "-c", script, cwd=root, env=env)
    finally:
        subprocess.run([BATCHCTL, "cluster", "down", "--dir", cluster], capture_output=True)
    orders = DictReader((root / "examples/data/orders.csv").read_text().splitlines())
    rows = re.findall(r"(\d{4}-\d\d-\d\d)\W+(\d+) ", printed)
    assert {day: int(n) for day, n in rows} == Counter(order["day"] for order in orders), printed
