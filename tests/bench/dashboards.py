"""Times dashboard queries over a star schema on a cluster, beside DuckDB, checking every answer."""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from answers import Answer
from cluster import CORES
from dashboards_tables import generate_star
from engines import ENGINES, start
from report import cpu_model

WARM_UP_SCALE = 0.05


def read_queries() -> dict[str, str]:
    """By name. Each has one right order of rows."""
    text = Path(__file__).with_suffix(".sql").read_text()
    parts = re.split(r"^-- name: (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def parse_arguments(queries: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run dashboards", description=__doc__)
    for supplied_by_wrapper in ["release", "cache"]:
        parser.add_argument(supplied_by_wrapper, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=1, help="1 has 34 million facts (default)")
    parser.add_argument("--rounds", type=int, default=1, help="timed rounds (default: 1)")
    others = [name for name in ENGINES if name != "duckdb"]
    parser.add_argument("--engines", nargs="+", choices=others, default=["batchctl"])
    parser.add_argument("--queries", nargs="+", choices=queries, default=queries)
    given = parser.parse_args()
    if not (given.scale >= 0.001 and given.rounds > 0):
        parser.error("--scale must be at least 0.001, and --rounds positive")
    return given


def print_table(seconds: dict[str, dict[str, float]]) -> None:
    reference, *others = seconds
    header = ["query", *seconds, *(f"{name} / {reference}" for name in others)]
    print(f"| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    rows = {query: [it[query] for it in seconds.values()] for query in seconds[reference]}
    rows["total"] = [sum(it.values()) for it in seconds.values()]
    for query, times in rows.items():
        figures = [*times, *(it / times[0] for it in times[1:])]
        print(f"| {query} | {' | '.join(f'{it:.2f}' for it in figures)} |")


def main() -> None:
    queries = read_queries()
    given = parse_arguments(list(queries))
    small = generate_star(given.cache, min(given.scale, WARM_UP_SCALE))
    tables = generate_star(given.cache, given.scale)
    # No engine is to pay for filling the page cache.
    for file in tables.glob("*/*.parquet"):
        file.read_bytes()
    seconds: dict[str, dict[str, float]] = {}
    answers: dict[str, Answer] = {}
    wrong: list[str] = []
    with tempfile.TemporaryDirectory(prefix="bench-queries-") as folder:
        scripts = {query: Path(folder) / f"{query}.sql" for query in given.queries}
        for query, script in scripts.items():
            script.write_text(queries[query])
        for name in ["duckdb", *given.engines]:
            with start(name, given.release, given.cache) as (_, engine):
                engine.use(small)
                for script in scripts.values():
                    engine.query(script)
                engine.use(tables)
                seconds[name] = {}
                for query, script in scripts.items():
                    rounds = [engine.query(script) for _ in range(given.rounds)]
                    seconds[name][query] = median(time for time, _ in rounds)
                    answer = answers.setdefault(query, Answer.from_result(0, rounds[0][1]))
                    found = (answer.mismatch(rows) for _, rows in rounds)
                    wrong += [f"{name}, {query}: {it}" for it in found if it]
    print(f"Scale {given.scale:g}, in seconds: median of {given.rounds} after a warm-up.")
    print(f"{cpu_model()}, {CORES} cores. Checked against DuckDB's answers.\n")
    print_table(seconds)
    if wrong:
        sys.exit("\n".join(["wrong answers:", *wrong]))


if __name__ == "__main__":
    main()
