"""PySpark programs under `run` and `submit`, and the `connect` command."""

import signal
import textwrap
import venv
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException
from pyspark.sql.connect.session import SparkSession

from desk import wait_until

SESSION = "from pyspark.sql import SparkSession\nspark = SparkSession.builder.getOrCreate()\n"


def write(desk, text, name="job.py", start=""):
    (desk / name).parent.mkdir(exist_ok=True)
    (desk / name).write_text(start + textwrap.dedent(text).lstrip())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_program_for_a_jvm_runs_with_its_preamble_and_its_files(desk):
    write(desk, "def twice(n): return 2 * n", "beside.py")
    write(desk, "def thrice(n): return 3 * n", "package/inner.py")
    write(desk, "def negate(n): return -n", "elsewhere/given.py")
    write(desk, "100", "elsewhere/number.txt")
    write(
        desk,
        """
        import sys
        import beside, given, package.inner
        from pyspark import SparkConf, SparkContext, SparkFiles, SQLContext
        from pyspark.sql import DataFrame, SparkSession, functions as F

        conf = SparkConf().setMaster("local[3]").setAppName("nightly").set("spark.mine", "1")
        sc = SparkContext(conf=conf)
        spark = SparkSession.builder.master("yarn").enableHiveSupport().getOrCreate()
        assert spark is SparkSession(sc) is SQLContext(sc).sparkSession
        assert isinstance(spark, SparkSession) and spark.sparkContext is SparkContext.getOrCreate()
        sc.setLogLevel("warn")
        sc.addFile("elsewhere/number.txt")
        print(__name__, sys.argv, sc.appName, sc.getConf().get("spark.given"))
        print(spark.conf.get("spark.mine"), spark.conf.get("spark.sql.ansi.enabled"))

        offsets = sc.broadcast([10, 20])
        def compute(n, place):
            added = offsets.value[place] + int(open(SparkFiles.get("number.txt")).read())
            return given.negate(beside.twice(package.inner.thrice(n))) + added
        df = spark.range(1, 2)
        for place in range(2):
            df = df.withColumn(f"c{place}", F.udf(lambda n: compute(n, place), "long")("id"))
        print(isinstance(df, DataFrame), hasattr(df, "absent"), df.first())

        for refused in [
            'SparkSession.builder.config("spark.sql.caseSensitive", True).getOrCreate()',
            "spark._jvm", "sc._jsc", "spark.readStream", "sc.accumulator(0)", "import pyspark.ml",
        ]:
            try:
                exec(refused)
            except Exception as error:
                print(str(error).splitlines()[0])
        sys.exit(7)
        """,
    )
    desk.env["MASTER"] = "yarn"
    settings = ["--set=spark.given=yes", "--set=spark.sql.ansi.enabled=false"]
    ran = desk.batchctl(
        "run", "job.py", "--py-files=elsewhere/given.py", *settings, "--", "--table", "a b"
    )
    assert ran.code == 7, ran.stderr
    lines = ran.stdout.splitlines()
    assert lines[:3] == [
        "__main__ ['job.py', '--table', 'a b'] nightly yes",
        "1 false",
        "True False Row(id=1, c0=104, c1=114)",
    ]
    names = ["caseSensitive", "_jvm", "_jsc", "readStream", "accumulator", "pyspark.ml"]
    for name, line in zip(names, lines[3:], strict=True):
        assert name in line and "not supported" in line


def test_mistakes_on_the_command_line_are_refused_before_the_program_runs(desk):
    write(desk, "open('ran', 'w')")
    for args, words in [
        (["run", "job.py", "--tables=x"], ["--tables", "PySpark"]),
        (["run", "job.py", "--dry-run"], ["--dry-run"]),
        (["submit", "job.py", "--detach", "--server=not a URL"], ["--detach"]),
        (["explain", "job.py"], ["job.py", "`run` and `submit`"]),
        (["run", "-e", "select 1", "--", "x"], ["after --", "--param"]),
        (["run", "absent.py"], ["cannot read absent.py"]),
        (["run", "job.py", "--py-files=absent.zip"], ["cannot read absent.zip"]),
        (["run", "job.py", "--set=spark.sql.caseSensitive=true"], ["spark.sql.caseSensitive"]),
    ]:
        desk.batchctl(*args).fails(*words)
    venv.create(desk / "bare", symlinks=True)
    desk.env["BATCHCTL_PYTHON"] = str(desk / "bare/bin/python")
    desk.batchctl("run", "job.py").fails("bare/bin/python", "no Spark Connect client")
    assert not (desk / "ran").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_program_and_its_functions_end_with_batchctl(desk, stop):
    write(
        desk,
        """
        import os, sys, threading
        folder, program = os.getcwd(), os.getpid()
        def wait_for_ever(_):
            with open(f"{folder}/pids.new", "w") as file:
                print(program, os.getpid(), file=file)
            os.rename(file.name, f"{folder}/pids")
            threading.Event().wait()
        # Python waits for this thread before it exits, so its job must be cancelled too.
        numbers = spark.sparkContext.range(1, numSlices=1)
        threading.Thread(target=numbers.foreach, args=[wait_for_ever]).start()
        try:
            threading.Event().wait()
        finally:
            print(spark.range(3).count())
        """,
        start=SESSION,
    )
    desk.env["TMPDIR"] = str(desk.root)
    running = desk.start("run", "job.py")
    wait_until("the function", lambda: (desk / "pids").exists() or running.poll() is not None)
    pids = (desk / "pids").read_text().split()
    running.send_signal(stop)
    ran = running.finish()
    if stop == signal.SIGINT:
        assert (ran.code, ran.stdout) == (130, "3\n"), ran.stderr
        assert not list(desk.root.glob("batchctl-*"))
    wait_until("the processes to end", lambda: not any(map(is_running, pids)))


def test_a_rerun_under_its_id_skips_the_writes_that_were_committed(desk):
    write(
        desk,
        """
        import sys
        spark.range(2).write.mode("append").parquet("first")
        assert sys.argv[1] == "mended", "broken"
        spark.sparkContext.setJobDescription("the rest")
        spark.range(2, 4).write.mode("append").parquet("first")
        """,
        start=SESSION,
    )
    desk.cluster_up()
    died = desk.batchctl("submit", "job.py", "--id=night", "--", "broken")
    assert died.code == 1
    frames = [line for line in died.stderr.splitlines() if line.startswith("  File")]
    assert frames == [f'  File "{desk / "job.py"}", line 5, in <module>'], died.stderr
    desk.batchctl("submit", "job.py", "--id=night", "--", "mended").ok()
    assert sorted(pq.read_table(desk / "first")["id"].to_pylist()) == [0, 1, 2, 3]
    names = [job["name"] for job in desk.batchctl("jobs", "--json").json()]
    # The second job finds its key in the table, and does nothing.
    assert names == ["job.py:4", "job.py:4", "job.py:7 the rest"]


def test_connect_needs_a_token_beyond_loopback_and_then_asks_for_it(desk):
    desk.env.pop("BATCHCTL_CONNECT_TOKEN", None)
    desk.batchctl("connect", "--local", "--listen=0.0.0.0:0").fails("BATCHCTL_CONNECT_TOKEN")
    desk.env["BATCHCTL_CONNECT_TOKEN"] = ""
    desk.batchctl("connect", "--local", "--listen=0.0.0.0:0").fails("not empty")

    desk.env["BATCHCTL_CONNECT_TOKEN"] = "secret"
    server = desk.start("connect", "--local", "--listen=127.0.0.1:0", "--set=spark.mine=1")
    url = server.stdout.readline().strip()

    def setting(remote):
        session = SparkSession.builder.remote(remote).create()
        try:
            return session.conf.get("spark.mine")
        finally:
            session.stop()

    assert setting(f"{url}/;authorization=Bearer%20secret") == "1"
    assert setting(f"{url.replace('127.0.0.1', 'localhost')}/;token=secret") == "1"
    for remote in [url, f"{url}/;authorization=Bearer%20guess"]:
        with pytest.raises(PySparkException, match="token"):
            setting(remote)
    server.terminate()
    server.finish().ok()


def test_a_plan_may_be_deeper_than_pythons_usual_stack(desk):
    (desk / "job.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "rows = SparkSession.builder.getOrCreate().range(1)\n"
        "for step in range(1200):\n"
        "    rows = rows.withColumnRenamed(f'c{step - 1}' if step else 'id', f'c{step}')\n"
        "print(rows.collect())\n"
    )
    assert desk.batchctl("run", "job.py").ok() == "[Row(c1199=0)]\n"
