"""The programs in examples/pyspark, as they are, on Spark and on batchctl."""

import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from table_peers import DeltaPeer, IcebergPeer, bag

EXAMPLES = Path(__file__).parents[2] / "examples" / "pyspark"
TABLES = {
    "bronze": ["events"],
    "silver": ["customers", "events", "order_lines", "rejects"],
    "gold": ["channels", "revenue", "sessions"],
}


@pytest.fixture
def on_spark(spark, monkeypatch, capsys):
    """Runs a program in the tests' own session, which outlives it, and gives what it printed."""

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [str(program), *map(str, arguments)])
        monkeypatch.setattr(type(spark), "stop", lambda _: None)
        monkeypatch.setattr(type(spark.sparkContext), "setLogLevel", lambda *_: None)
        runpy.run_path(str(program), run_name="__main__")
        return capsys.readouterr().out

    yield run
    spark.catalog.dropTempView("sessions")


def contents(spark, folder):
    table = spark.read.parquet(str(folder))
    return table.dtypes, sorted(table.collect(), key=repr)


def test_the_first_example_prints_what_spark_prints(desk, on_spark):
    assert desk.batchctl("run", EXAMPLES / "first.py").ok() == on_spark(EXAMPLES / "first.py")


def test_the_pipeline_gives_sparks_tables(desk, spark, on_spark):
    generate = [sys.executable, EXAMPLES / "generate.py", desk / "raw", "--megabytes=0.4"]
    subprocess.run(generate, check=True)
    running = desk.start("run", EXAMPLES / "pipeline.py", "--", "raw", "ours")
    printed = on_spark(EXAMPLES / "pipeline.py", desk / "raw", desk / "spark")
    assert running.finish().ok() == printed

    for layer, names in TABLES.items():
        assert sorted(it.name for it in (desk / "ours" / layer).iterdir()) == names
        for name in names:
            types, rows = contents(spark, desk / "spark" / layer / name)
            assert len(rows) > 1
            assert contents(spark, desk / "ours" / layer / name) == (types, rows), name

    # The input has each of the faults that the pipeline is there for.
    problems = pq.read_table(desk / "spark/silver/rejects")["problem"].to_pylist()
    assert set(problems) == {"malformed", "no customer", "bad time"}
    raw, clean = (pq.read_table(desk / "spark" / it / "events") for it in ["bronze", "silver"])
    assert len(raw) > len(clean) + len(problems)

    check_nights(desk)


def check_nights(desk):
    """nights.py ends with the totals of the whole week, but for one customer."""
    silver = desk / "ours/silver"
    totals = duckdb.sql(f"""
        select customer_id, count(distinct event_id) orders, sum(amount) spent, max(day) last_day,
            if(min(day) <= '2026-07-17', max(known.country), null) country
        from '{silver}/order_lines/*.parquet'
        join (from '{silver}/customers/*.parquet' where is_current) known using (customer_id)
        group by all
    """)
    erased, *expected = totals.to_arrow_table().to_pylist()
    for kind in [DeltaPeer, IcebergPeer]:
        flags = [f"--format={kind.format}", f"--erase={erased['customer_id']}"]
        program = [EXAMPLES / "nights.py", "--", "ours", *flags]
        desk.batchctl("run", "--warehouse", kind.format, *program).ok()
        assert bag(kind(desk / kind.format / "shop.db/customers").rows()) == bag(expected)
