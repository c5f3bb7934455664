"""Times TPC-H on batchctl and its peers over the same files, checking every answer."""

import argparse
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from answers import Answer
from cluster import CORES
from engines import ENGINES, Engine, start
from report import Measurement, Report, cpu_model
from workload import QUERIES, generate_tables, write_queries

WARM_UP_SCALE = Decimal(1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="TPC-H scale factor (default: 10)")
    parser.add_argument("--rounds", type=int, default=1, help="timed rounds (default: 1)")
    parser.add_argument("--engines", default=",".join(ENGINES), help="(default: %(default)s)")
    parser.add_argument("--queries", help="query numbers, such as 1,5 (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every round's time")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the totals, as SVG")
    for supplied_by_wrapper in ["release", "cache"]:
        parser.add_argument(supplied_by_wrapper, type=Path, help=argparse.SUPPRESS)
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


def expected_answers(
    release: Path, cache: Path, scripts: dict[int, Path], scale: Decimal
) -> dict[int, Answer]:
    """Answers are published for scale 1 only; DuckDB is the reference elsewhere."""
    if scale == 1:
        return {
            query: Answer.from_published(query, script.with_suffix(".answer").read_text())
            for query, script in scripts.items()
        }
    with start("duckdb", release, cache) as (_, reference):
        reference.use(generate_tables(cache, scale))
        return {
            query: Answer.from_result(query, reference.query(script)[1])
            for query, script in scripts.items()
        }


def measure(
    engine: Engine, scripts: dict[int, Path], answers: dict[int, Answer], into: Measurement
) -> None:
    """One round."""
    for query, script in scripts.items():
        seconds, rows = engine.query(script)
        into.seconds.setdefault(query, []).append(seconds)
        if mismatch := answers[query].mismatch(rows):
            print(f"a wrong answer to Q{query}: {mismatch}", file=sys.stderr)
            into.wrong.setdefault(query, mismatch)


def main() -> int:
    arguments = parse_arguments()
    scale = Decimal(str(arguments.scale))
    release, cache, measured = arguments.release, arguments.cache, {}
    with tempfile.TemporaryDirectory(prefix="bench-queries-") as folder:
        every_script = write_queries(release / "examples/tpch-kit", Path(folder), scale)
        scripts = {query: every_script[query] for query in arguments.queries}
        # At any scale but 1, this fills the page cache.
        answers = expected_answers(release, cache, scripts, scale)
        for name in arguments.engines:
            with start(name, release, cache) as (version, engine):
                print(f"{name}: warming up", file=sys.stderr)
                engine.use(generate_tables(cache, min(scale, WARM_UP_SCALE)))
                for script in scripts.values():
                    engine.query(script)
                engine.use(generate_tables(cache, scale))
                measured[name] = Measurement(version)
                for _ in range(arguments.rounds):
                    measure(engine, scripts, answers, measured[name])

    report = Report(arguments.scale, arguments.rounds, list(scripts), cpu_model(), CORES, measured)
    print(report.markdown())
    if arguments.json:
        arguments.json.write_text(report.json())
    if any(measurement.wrong for measurement in measured.values()):
        return 1
    if arguments.chart:
        arguments.chart.write_text(report.svg())
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"exit status {error.returncode} from: {' '.join(map(str, error.cmd))}")
