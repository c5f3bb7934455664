"""Times what nightly jobs do and TPC-H does not: reading text, deduplicating, windows, and
grouping by millions of strings. Each query goes from files with no schema to snappy Parquet."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from cluster import CORES
from engines import start
from report import cpu_model

QUERIES = {
    "json": """
        select event_id, user_id, cast(ts as timestamp) ts, kind, amount, url
        from raw_json where kind <> 'view'""",
    "csv": "select kind, count(*) n, max(amount) most, max(url) url from raw_csv group by kind",
    # The second key of the order leaves no tie, so that the answer can be checked.
    "dedupe": """
        select event_id, user_id, ts, amount
        from (select *, row_number() over (partition by event_id order by ts, user_id) r
              from events) t
        where r = 1""",
    "window": """
        select count(*) n
        from (select ts, lag(ts) over (partition by user_id order by ts) prior from events) t
        where ts > prior + interval '30' minute""",
    "users": """
        select user_id, count(*) n, sum(amount) spent, count(distinct url) pages
        from events group by user_id""",
    "regexp": """
        select regexp_replace(url, '[?].*', '') page, count(*) n
        from events group by 1 order by n desc, page limit 100""",
}
FILES = 4
# The extension of each table's files, and its rows at full size.
TABLES = {
    "raw_json": ("json", 8_000_000),
    "raw_csv": ("csv", 8_000_000),
    "events": ("parquet", 30_000_000),
}
# One event in 20 is delivered twice.
EVENTS = """
    select md5((i - (i % 20 = 0)::int)::text) event_id,
           'u' || hash(i) % $users user_id,
           timestamp '2026-01-01' + to_seconds((hash(i + 1) % 864000)::bigint) ts,
           ['view', 'cart', 'buy'][1 + i % 3] kind,
           hash(i + 2) % 100000 / 100 amount,
           'https://shop.example/p/' || hash(i + 3) % 200000 || '?ref=' || i % 50 url
    from range($first, $last) t(i)"""


def generate(cache: Path, divisor: int) -> Path:
    tables = cache / f"nightly-{divisor}"
    if not tables.exists():
        with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
            for name, (extension, rows) in TABLES.items():
                folder, each = Path(scratch) / "tables" / name, rows // divisor // FILES
                folder.mkdir(parents=True)
                for part in range(FILES):
                    sizes = {"first": part * each, "last": (part + 1) * each}
                    sizes["users"] = 3_000_000 // divisor
                    duckdb.execute(f"copy ({EVENTS}) to '{folder}/{part}.{extension}'", sizes)
            (Path(scratch) / "tables").rename(tables)
    return tables


def fill_page_cache(tables: Path, sql: str) -> None:
    for name in TABLES.keys() & sql.split():
        for file in (tables / name).iterdir():
            with file.open("rb") as stream:
                while stream.read(1 << 20):
                    pass


def digest(folder: Path) -> object:
    """The count of its rows and a sum of their hashes. Sums of doubles are rounded to cents."""
    rows = duckdb.read_parquet(f"{folder}/*.parquet")
    forms = {"DOUBLE": "round({} * 100)::bigint", "TIMESTAMP": "epoch_us({})"}
    values = [
        forms.get(str(kind).split()[0], "{}::varchar").format(name)
        for name, kind in zip(rows.columns, rows.types, strict=True)
    ]
    return rows.aggregate(f"count(*), sum(hash({', '.join(values)}))").fetchall()


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run nightly", description=__doc__)
    parser.add_argument("release", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("cache", type=Path, help=argparse.SUPPRESS)
    engines = ["batchctl", "run", "spark"]
    parser.add_argument("--engines", nargs="+", choices=engines, default=["batchctl", "spark"])
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES))
    parser.add_argument("--tenth", action="store_true", help="use a tenth of the rows")
    given = parser.parse_args()
    small, tables = generate(given.cache, 100), generate(given.cache, 10 if given.tenth else 1)
    names = ["duckdb", *given.engines]
    times: dict[str, dict[str, float]] = {name: {} for name in names}
    expected: dict[str, object] = {}
    for name in names:
        with (
            tempfile.TemporaryDirectory(prefix="bench-nightly-") as scratch,
            start(name, given.release, given.cache) as (_, engine),
        ):
            output = Path(scratch) / "output"
            for inputs in [small, tables]:
                engine.use(inputs)
                for query in given.queries:
                    fill_page_cache(inputs, QUERIES[query])
                    began = time.perf_counter()
                    engine.write(QUERIES[query], output)
                    times[name][query] = time.perf_counter() - began
                    if inputs == tables and expected.setdefault(query, it := digest(output)) != it:
                        sys.exit(f"{name} and DuckDB give different rows for {query}")
                    shutil.rmtree(output)
    print(f"{cpu_model()}, {CORES} cores. Seconds, once each, after a hundredth of the rows.")
    print(f"| Query | {' | '.join(names)} |\n|---|{'---:|' * len(names)}")
    for query in given.queries:
        print(f"| {query} | {' | '.join(f'{times[it][query]:.1f}' for it in names)} |")
    print(f"| Total | {' | '.join(f'{sum(times[it].values()):.1f}' for it in names)} |")


if __name__ == "__main__":
    main()
