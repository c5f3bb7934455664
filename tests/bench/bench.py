"""Times TPC-H on batchctl, Spark and DataFusion over the same files, checking every answer."""

import argparse
import signal
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from answers import Answer
from engines import CORES, Engine, start_batchctl, start_datafusion, start_spark
from report import Measurement, Report, cpu_model
from workload import QUERIES, generate_tables, write_queries

ENGINES = ["batchctl", "spark", "datafusion"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds (default: 3)")
    parser.add_argument("--engines", default=",".join(ENGINES), help="(default: %(default)s)")
    parser.add_argument("--queries", help="query numbers, such as 1,5 (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every round's time")
    for supplied_by_wrapper in ["--batchctl", "--kit", "--cache"]:
        parser.add_argument(supplied_by_wrapper, type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    def choose(option: str, given: str | None, known: list[str]) -> list[str]:
        chosen = known if given is None else list(dict.fromkeys(given.split(",")))
        if not set(chosen) <= set(known):
            parser.error(f"{option} takes some of {','.join(known)}")
        return chosen

    if not (arguments.scale > 0 and arguments.rounds > 0):
        parser.error("--scale and --rounds must be positive")
    arguments.engines = choose("--engines", arguments.engines, ENGINES)
    queries = choose("--queries", arguments.queries, [str(query) for query in QUERIES])
    arguments.queries = [int(query) for query in queries]
    return arguments


def expected_answers(scripts: dict[int, Path], tables: Path, scale: Decimal) -> dict[int, Answer]:
    """Answers are published for scale 1 only; DataFusion is the reference elsewhere."""
    if scale == 1:
        return {
            query: Answer.from_published(query, script.with_suffix(".answer").read_text())
            for query, script in scripts.items()
        }
    with start_datafusion(tables) as reference:
        return {
            query: Answer.from_result(query, reference.run(script)[1])
            for query, script in scripts.items()
        }


def measure(
    name: str, engine: Engine, scripts: dict[int, Path], answers: dict[int, Answer], rounds: int
) -> Measurement:
    """Runs an untimed round first, which fills the page cache and lets the JVM compile."""
    measurement = Measurement(engine.version)
    for number in range(rounds + 1):
        print(f"{name}: {f'round {number}' if number else 'warm-up'}", file=sys.stderr)
        for query, script in scripts.items():
            seconds, rows = engine.run(script)
            if number:
                measurement.seconds.setdefault(query, []).append(seconds)
            if mismatch := answers[query].mismatch(rows):
                print(f"{name}: wrong answer to Q{query}: {mismatch}", file=sys.stderr)
                measurement.wrong.setdefault(query, mismatch)
    return measurement


def main() -> int:
    arguments = parse_arguments()
    scale = Decimal(str(arguments.scale))
    tables = generate_tables(arguments.cache, scale)
    start = {
        "batchctl": lambda: start_batchctl(arguments.batchctl, tables),
        "spark": lambda: start_spark(tables),
        "datafusion": lambda: start_datafusion(tables),
    }
    measured = {}
    with tempfile.TemporaryDirectory(prefix="bench-queries-") as folder:
        every_script = write_queries(arguments.kit, Path(folder), scale)
        scripts = {query: every_script[query] for query in arguments.queries}
        answers = expected_answers(scripts, tables, scale)
        for name in arguments.engines:
            with start[name]() as engine:
                measured[name] = measure(name, engine, scripts, answers, arguments.rounds)

    report = Report(arguments.scale, arguments.rounds, list(scripts), cpu_model(), CORES, measured)
    print(report.markdown())
    if arguments.json:
        arguments.json.write_text(report.json())
    return 1 if any(measurement.wrong for measurement in measured.values()) else 0


if __name__ == "__main__":
    # Unwinding on SIGTERM takes the cluster down, which would otherwise outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"exit status {error.returncode} from: {' '.join(map(str, error.cmd))}")
