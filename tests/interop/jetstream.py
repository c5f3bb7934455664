"""A cluster started node by node, with a way to look into JetStream and to falsify its answers."""

import base64
import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading

from desk import DEADLINE_SECONDS, wait_until

JOURNAL = "batchctl-default-journal"
JOURNAL_SUBJECTS = "batchctl.default.journal."
LEASE_SUBJECT = "$KV.batchctl-default.leader"
BUNDLES = "OBJ_batchctl-default-bundles"
BUNDLE_SUBJECTS = "$O.batchctl-default-bundles."

# What nats-server 2.10.27 answers when its disk is full.
NO_SPACE = {
    "error": {
        "code": 503,
        "err_code": 10077,
        "description": "write msgs/1.blk: no space left on device",
    }
}

# A proxy's rule returns this to have a write stored and its answer lost.
LOSE_ANSWER = object()


def publication(subject, reply, payload):
    return f"PUB {subject} {reply} {len(payload)}\r\n".encode() + payload + b"\r\n"


class Proxy:
    """Passes connections on to a server. `rule(subject)` may give an answer in place of the
    server's, and the server then never sees that message."""

    def __init__(self, port):
        self.port, self.rule, self.subjects = port, lambda subject: None, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for relay in (self.relay_requests, self.relay_answers):
                    threading.Thread(target=relay, args=(client, server), daemon=True).start()

    def relay_answers(self, client, server):
        with contextlib.suppress(OSError), client:
            while data := server.recv(1 << 16):
                client.sendall(data)

    def relay_requests(self, client, server):
        with contextlib.suppress(OSError), client.makefile("rb") as requests:
            for line in requests:
                words = line.decode().split()
                if words[0] in ("PUB", "HPUB"):
                    line = self.apply_rule(words, requests.read(int(words[-1]) + 2))
                server.sendall(line)
        with contextlib.suppress(OSError), server:
            server.shutdown(socket.SHUT_RDWR)

    def apply_rule(self, words, body):
        self.subjects.append(words[1])
        answer = self.rule(words[1])
        if answer is LOSE_ANSWER:
            del words[2]
        elif answer is not None:
            return publication(words[2], "", json.dumps(answer).encode())
        return " ".join(words).encode() + b"\r\n" + body

    def answer_next(self, prefix, answers):
        """Uses up `answers` on the next messages whose subjects have that prefix."""
        self.rule = lambda it: answers.pop(0) if answers and it.startswith(prefix) else None


class Cluster:
    """One nats-server. Commands of the desk and coordinators reach it through `proxy`."""

    def __init__(self, desk, max_file_store="1GB"):
        self.desk, self.processes, self.leader = desk, [], None
        config = desk / "nats.conf"
        config.write_text(f"jetstream {{ store_dir: store, max_file_store: {max_file_store} }}")
        program = os.environ.get("BATCHCTL_NATS_SERVER") or shutil.which("nats-server")
        flags = ["--addr=127.0.0.1", "--port=-1", "--ports_file_dir=.", f"--config={config}"]
        server = self.start("nats", program or "/usr/sbin/nats-server", *flags)
        ports = desk / f"nats-server_{server.pid}.ports"
        wait_until("nats-server", lambda: ports.exists() and ports.read_text().endswith("}"))
        self.url = json.loads(ports.read_text())["nats"][0]
        port = int(self.url.rpartition(":")[2])
        self.connection = socket.create_connection(("127.0.0.1", port), DEADLINE_SECONDS)
        self.connection.sendall(b'CONNECT {"verbose": false}\r\nSUB answers 1\r\n')
        self.answers = self.connection.makefile("rb")
        self.proxy = Proxy(port)
        desk.env["NATS_URL"] = self.proxy.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        for resource in (self.answers, self.connection, self.proxy.listener):
            resource.close()

    def start(self, name, *command):
        with (self.desk / f"{name}.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(command, cwd=self.desk.root, env=self.desk.env, **streams)
        self.processes.append(process)
        return process

    def node(self, role, name, *flags):
        return self.start(name, os.environ["BATCHCTL"], role, f"--name={name}", *flags)

    def log(self, name):
        return (self.desk / f"{name}.log").read_text()

    def start_coordinator(self):
        """Kills the one before, if there is one, and returns once the new one leads."""
        if self.leader:
            self.kill_coordinator()
        (self.desk / "coordinator.log").write_text("")
        self.leader = self.node("coordinator", "coordinator")
        wait_until("a leader", lambda: " leading " in self.log("coordinator"))

    def kill_coordinator(self):
        self.leader.kill()
        self.leader.wait()

    def start_workers(self):
        server = f"--server={self.url}"
        self.node("worker", "worker", server, "--slots=2", "--memory=1GiB", "--dir=spill")
        self.node("shuffle", "shuffle", server, "--memory=256MiB", "--dir=blocks")

    def outcome(self, job):
        def ended():
            status = self.desk.batchctl("status", job, "--json").json()
            return status["state"] in ("succeeded", "failed", "cancelled") and status

        return wait_until("the job to end", ended)

    def request(self, subject, body=b""):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.sendall(publication(subject, "answers", payload))
        while not (line := self.answers.readline()).startswith(b"MSG"):
            assert line, "nats-server has closed the connection"
            if line.startswith(b"PING"):
                self.connection.sendall(b"PONG\r\n")
        return json.loads(self.answers.read(int(line.split()[-1]) + 2))

    def stream(self, name):
        return self.request(f"$JS.API.STREAM.INFO.{name}", {"subjects_filter": ">"})

    def pages(self, job):
        """The job's entries in the journal, if each fits in one message."""
        pages, query = [], {"seq": 1, "next_by_subj": JOURNAL_SUBJECTS + job}
        while stored := self.request(f"$JS.API.STREAM.MSG.GET.{JOURNAL}", query).get("message"):
            pages.append(json.loads(base64.b64decode(stored["data"])))
            query["seq"] = stored["seq"] + 1
        return pages

    def append(self, job, *records):
        """Adds an entry as the first release would have."""
        page = {"version": 1, "epoch": 1, "records": records}
        assert "error" not in self.request(JOURNAL_SUBJECTS + job, page)
