"""SeaweedFS on loopback: a real S3 server, with a real Iceberg REST catalog."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
import requests
from botocore.config import Config
from pyiceberg.catalog.rest import RestCatalog

from desk import wait_until

KEY, SECRET, REGION = "lakekey", "lakesecret", "us-east-1"
# The catalog serves the table bucket of this name, whichever warehouse a client asks for.
BUCKET = "warehouse"
PORTS = [f"{it}.port{kind}" for it in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]


class Seaweed:
    """Its catalog has one warehouse, and takes requests that are signed with SigV4."""

    def __init__(self, s3_port, catalog_port):
        self.s3_url = f"http://127.0.0.1:{s3_port}"
        self.catalog_url = f"http://127.0.0.1:{catalog_port}"
        self.warehouse = f"s3://{BUCKET}/"
        self.env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.env |= {"AWS_REGION": REGION, "AWS_ENDPOINT_URL": self.s3_url}
        self.s3 = self.client("s3")

    def client(self, service):
        session = boto3.Session(KEY, SECRET, region_name=REGION)
        once = Config(retries={"total_max_attempts": 1})
        return session.client(service, endpoint_url=self.s3_url, config=once)

    def is_up(self):
        try:
            return all(requests.get(it) is not None for it in [self.s3_url, self.catalog_url])
        except requests.ConnectionError:
            return False

    def catalog_env(self, url=None):
        """What lets batchctl use the catalog, or a proxy of it at `url`."""
        return self.env | {
            "BATCHCTL_CATALOG_LAKE_URL": url or self.catalog_url,
            "BATCHCTL_CATALOG_LAKE_SIGV4_SERVICE": "s3tables",
        }

    def catalog_flag(self, url=None):
        return f"--catalog=lake={url or self.catalog_url}?warehouse={self.warehouse}"

    def pyiceberg(self):
        return RestCatalog(
            "lake",
            uri=self.catalog_url,
            warehouse=self.warehouse,
            **{
                "rest.sigv4-enabled": "true",
                "rest.signing-name": "s3tables",
                "rest.signing-region": REGION,
                "client.region": REGION,
                "client.access-key-id": KEY,
                "client.secret-access-key": SECRET,
                "s3.endpoint": self.s3_url,
            },
        )

    def objects(self, prefix=""):
        """The content of each object below `prefix` in the warehouse, by its key."""
        listed = self.s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        keys = [it["Key"] for it in listed if not it["Key"].endswith("/")]
        return {key: self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [it.getsockname()[1] for it in sockets]


@contextmanager
def run_seaweed(folder):
    identity = {"name": "lake", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identity["actions"] = ["Admin", "Read", "Write", "List", "Tagging"]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip([*PORTS, "s3.port.iceberg"], free_ports(len(PORTS) + 1), strict=True))
    command = ["weed", "server", "-filer", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64"]
    command += [
        "-master.peers=none",
        "-volume.max=64",
        "-filer.localSocket=filer.sock",
        "-s3.localSocket=s3.sock",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    with server:
        try:
            seaweed = Seaweed(ports["s3.port"], ports["s3.port.iceberg"])
            wait_until("SeaweedFS", lambda: server.poll() is not None or seaweed.is_up())
            assert server.poll() is None, (folder / "log").read_text()
            seaweed.client("s3tables").create_table_bucket(name=BUCKET)
            yield seaweed
        finally:
            server.kill()
            # It has no flag for where these go.
            for name, port in ports.items():
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(
                    missing_ok=True
                )
