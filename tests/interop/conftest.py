"""batchctl beside the programs that its users have: Spark, delta-rs, pyiceberg and pyarrow.

They make the tables and give the expected values. BATCHCTL names the binary under test.
"""

import os
import subprocess
import sys

import pytest

from desk import Desk

# Nothing of the caller's cloud account or cluster may reach a test.
CLOUDS = ("AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "GCE_", "STORAGE_EMULATOR_HOST")
for variable in list(os.environ):
    is_ours = variable.startswith(
        ("NATS_", "BATCHCTL_INSTANCE_CREDENTIALS", "BATCHCTL_CATALOG_", "BATCHCTL_WAREHOUSE")
    )
    if is_ours or variable.startswith(CLOUDS) or "proxy" in variable.lower():
        del os.environ[variable]
os.environ.update(
    dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"], os.devnull)
)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in one process, and so do all that need Spark, which then starts once."""
    with_spark = {it.path for it in items if "spark" in it.fixturenames}
    for item in items:
        group = "spark" if item.path in with_spark else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def desk(tmp_path_factory):
    # A test's own name in the path could pass for a word of an error.
    desk = Desk(tmp_path_factory.mktemp("desk").resolve())
    yield desk
    desk.close()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all tests. A test that changes a setting must put it back."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def connect_url(tmp_path_factory):
    """The URL of one `batchctl connect --local`, which all tests share."""
    root = tmp_path_factory.mktemp("connect").resolve()
    command = [os.environ["BATCHCTL"], "connect", "--local", "--listen", "127.0.0.1:0"]
    env = os.environ | {"BATCHCTL_PYTHON": sys.executable}
    with (root / "log").open("w") as log:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        server = subprocess.Popen(command, cwd=root, env=env, text=True, **pipes)
    with server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("sc://"), (root / "log").read_text()
            yield url
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    from seaweed import run_seaweed

    with run_seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def ours(connect_url):
    """A new session of batchctl's, which can be used beside `spark`.

    `pyspark.sql.functions` and `pyspark.sql.Window` make columns for `spark`. For this one, use
    `pyspark.sql.connect.functions` and `pyspark.sql.connect.window.Window`.
    """
    # `pyspark.sql.SparkSession` would switch the whole process over to Spark Connect.
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession.builder.remote(connect_url).create()
    yield session
    session.stop()
