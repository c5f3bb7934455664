"""Times PySpark programs on a local cluster, beside Spark and Sail, checking every answer."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import duckdb
from pyspark.sql.connect.session import SparkSession

import timed_program
from bench import WARM_UP_SCALE, expected_answers
from cluster import CORES, local_cluster
from engines import Batchctl, Engine, local_spark
from operator_data import write_sales
from report import cpu_model
from spark_like import SparkLike
from workload import generate_tables, write_queries

ENGINES = ["batchctl", "spark", "sail"]
MEGABYTES = {"small": 20, "large": 2000}
TITLES = {
    "pipeline": "The pipeline on 2 GB",
    "udf": "A pandas UDF over 40 million rows",
    "action": "A small action",
    "schema": "A schema call",
}
SCALE = Decimal(10)


def generate_inputs(cache: Path) -> Path:
    inputs = cache / "program-inputs"
    if not inputs.exists():
        with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
            staged, generate = (
                Path(scratch) / "inputs",
                timed_program.PIPELINE.with_stem("generate"),
            )
            for name, size in MEGABYTES.items():
                command = [sys.executable, generate, staged / name, f"--megabytes={size}"]
                subprocess.run(list(map(str, command)), check=True)
            (staged / "revenue.json").write_text(json.dumps(write_sales(staged / "sales")))
            staged.rename(inputs)
    return inputs


def run_program(engine: str, binary: Path, cache: Path, inputs: Path, outputs: Path) -> None:
    program, arguments = Path(timed_program.__file__), [engine, str(inputs), str(outputs)]
    if engine == "batchctl":
        with local_cluster(binary) as cluster:
            cluster.batchctl("submit", "--server", cluster.server, program, "--", *arguments)
    elif engine == "sail":
        command = [str(cache / "sail-venv/bin/python"), str(program), *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    else:
        with local_spark() as session:
            # Spark's workers could not import the program's functions by name.
            sys.modules["pyspark.cloudpickle"].register_pickle_by_value(timed_program)
            timed_program.measure(session, inputs, outputs)


def digests(tables: Path) -> dict[str, object]:
    """For each table of the pipeline, its count of rows and a sum of their hashes, by DuckDB."""
    found = {}
    for table in sorted(tables.glob("*/*")):
        rows = duckdb.read_parquet(f"{table}/**/*.parquet", hive_partitioning=True)
        # Spark's INT96 has no zone.
        values = [
            f'epoch_us("{name}")' if str(kind).startswith("TIMESTAMP") else f'"{name}"::varchar'
            for name, kind in sorted(
                zip(rows.columns, rows.types, strict=True), key=lambda it: it[0]
            )
        ]
        digest = rows.aggregate(f"count(*), sum(hash({', '.join(values)}))").fetchall()
        found[str(table.relative_to(tables))] = digest
    return found


def cell(time: float | str) -> str:
    if isinstance(time, str):
        return time
    return f"{time:.1f} s" if time >= 1 else f"{time * 1000:.1f} ms"


def programs(binary: Path, cache: Path, scratch: Path) -> Iterator[str]:
    inputs, times = generate_inputs(cache), {}
    for engine in ENGINES:
        print(f"{engine}: running", file=sys.stderr)
        run_program(engine, binary, cache, inputs, scratch / engine)
        times[engine] = json.loads((scratch / engine / "times.json").read_text())
    expected = digests(scratch / "spark/large")
    for engine in ["batchctl", "sail"]:
        if not isinstance(times[engine]["pipeline"], str):
            found = digests(scratch / engine / "large")
            if wrong := [name for name in expected if found.get(name) != expected[name]]:
                times[engine]["pipeline"] = f"other rows than Spark's in {', '.join(wrong)}"
    yield "| Work | batchctl | Spark | Sail |\n|---|---:|---:|---:|"
    for work, title in TITLES.items():
        yield f"| {title} | {' | '.join(cell(times[it][work]) for it in ENGINES)} |"
    if any(isinstance(time, str) for it in ["batchctl", "spark"] for time in times[it].values()):
        sys.exit("some work has failed")


def tpch(binary: Path, cache: Path, scratch: Path) -> Iterator[str]:
    """The two doors take turns on one cluster, and each goes first for half of the queries."""
    scripts = write_queries(binary.with_name("examples") / "tpch-kit", scratch / "queries", SCALE)
    answers = expected_answers(binary.parent, cache, scripts, SCALE)
    with local_cluster(binary) as cluster:
        command = [str(binary), "connect", "--server", cluster.server, "--listen=127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                session = SparkSession(server.stdout.readline().strip())
                doors: dict[str, Engine] = {
                    "`submit`": Batchctl(cluster.submit, scratch / "output"),
                    "`spark.sql`": SparkLike(session),
                }
                for door in doors.values():
                    door.use(generate_tables(cache, WARM_UP_SCALE))
                    for script in scripts.values():
                        door.query(script)
                    door.use(generate_tables(cache, SCALE))
                totals = dict.fromkeys(doors, 0.0)
                for query, script in scripts.items():
                    for name in sorted(doors, reverse=query % 2 == 0):
                        seconds, rows = doors[name].query(script)
                        totals[name] += seconds
                        if mismatch := answers[query].mismatch(rows):
                            sys.exit(f"a wrong answer to Q{query} by {name}: {mismatch}")
                session.stop()
            finally:
                server.terminate()
    yield "TPC-H at scale 10: " + ", ".join(f"{it} {totals[it]:.1f} s" for it in doors)


def main(release: Path, cache: Path, chosen: list[str]) -> None:
    os.environ.update(BATCHCTL_PYTHON=sys.executable, TZ="UTC")
    parts = {"pipeline": programs, "tpch": tpch}
    print(f"{cpu_model()}, {CORES} cores.")
    for name in chosen or parts:
        with tempfile.TemporaryDirectory(prefix="bench-programs-") as scratch:
            for line in parts[name](release / "batchctl", cache, Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
