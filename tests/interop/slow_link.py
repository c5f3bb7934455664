"""A real NATS server that drops slow readers early, and a slow way to it on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time
import urllib.request

from desk import wait_until


class StrictServer:
    """Disconnects a reader that is `backlog` behind, where a stock server allows 64 MiB."""

    def __init__(self, folder, backlog):
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        config = folder / "nats.conf"
        config.write_text(
            f'listen: "127.0.0.1:-1"\nhttp: "127.0.0.1:-1"\nmax_pending: {backlog}\n'
            f'ports_file_dir: "{folder}"\njetstream {{ store_dir: "{folder}/store" }}\n'
        )
        self.process = subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL)
        file = folder / f"nats-server_{self.process.pid}.ports"
        wait_until("nats-server", lambda: file.exists() and file.read_text().strip().endswith("}"))
        ports = json.loads(file.read_text())
        self.url, self.monitor = ports["nats"][0], ports["monitoring"][0]

    def dropped_readers(self):
        with urllib.request.urlopen(f"{self.monitor}/varz") as page:
            return json.load(page)["slow_consumers"]

    def close(self):
        self.process.kill()
        self.process.wait()


class SlowLink:
    """All connections through it share one rate in each direction."""

    def __init__(self, url, bytes_per_second):
        self.server = ("127.0.0.1", int(url.rpartition(":")[2]))
        self.rate = bytes_per_second
        self.carried = {"up": 0, "down": 0}
        self.locks = {way: threading.Lock() for way in self.carried}
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.server)
                for lane in [(near, far, "up"), (far, near, "down")]:
                    threading.Thread(target=self.carry, args=lane, daemon=True).start()

    def carry(self, source, sink, way):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(128 << 10):
                with self.locks[way]:
                    self.carried[way] += len(piece)
                    time.sleep(len(piece) / self.rate)
                sink.sendall(piece)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def close(self):
        self.listener.close()
