"""Times a MERGE of 1% of a Delta table's rows on small workers, beside delta-rs and Sail."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import duckdb
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from cluster import CORES, local_cluster
from engines import start_sail
from report import cpu_model

ROUNDS = 3
DAYS, DAY_ROWS, RECENT_DAYS = 60, 1_000_000, 3
UPDATES, INSERTS = 500_000, 100_000
SAIL_MEMORY = 8 << 30
CONDITIONS = ["t.id = s.id and t.day = s.day", "t.id = s.id"]

ORDERS = f"""select id, date '2026-01-01' + least(id // {DAY_ROWS}, {DAYS - 1})::int as day,
    (hash(id) % 5000000)::bigint as customer, (hash(id, '{{0}}') % 100000)::bigint as cents,
    '{{0}}' as status, md5(id::varchar) as reference from ({{1}}) ids(id)"""
RECENT, END = (DAYS - RECENT_DAYS) * DAY_ROWS, DAYS * DAY_ROWS
CHANGED_IDS = f"""from range({RECENT}, {END}, {RECENT_DAYS * DAY_ROWS // UPDATES})
    union all from range({END}, {END + INSERTS})"""
DIGEST = "select count(*), sum(hash(id, day, customer, cents, status, reference)) from ({})"

Merge = Callable[[Path, Path, str], None]


def generate_orders(cache: Path) -> Path:
    """A folder with the Delta table `orders`, partitioned by day, and the Parquet `changes`."""
    inputs = cache / "merge-inputs"
    if not inputs.exists():
        with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
            staged = Path(scratch) / "inputs"
            (staged / "changes").mkdir(parents=True)
            for day in range(DAYS):
                ids = f"from range({day * DAY_ROWS}, {(day + 1) * DAY_ROWS})"
                rows = duckdb.sql(ORDERS.format("placed", ids)).to_arrow_table()
                write_deltalake(staged / "orders", rows, mode="append", partition_by=["day"])
            changes = duckdb.sql(ORDERS.format("shipped", CHANGED_IDS))
            changes.write_parquet(str(staged / "changes/0.parquet"))
            staged.rename(inputs)
    return inputs


def statement(table: Path, changes: Path, on: str) -> str:
    return f"""merge into delta.`{table}` t using parquet.`{changes}` s on {on}
        when matched then update set * when not matched then insert *"""


def by_delta_rs(table: Path, changes: Path, on: str) -> None:
    merge = DeltaTable(table).merge(pq.read_table(changes), on, source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()


def check(table: Path, before: set[str], changes: Path) -> int:
    """Holds the rewritten files against DuckDB's upsert of the old ones, and gives their count."""
    after = set(DeltaTable(table).file_uris())
    old, new = (
        f"select * from read_parquet({sorted(files)}, hive_partitioning = true)"
        for files in [before - after, after - before]
    )
    source = f"read_parquet('{changes}/*.parquet')"
    kept = f"{old} where id not in (select id from {source})"
    upserted = f"{kept} union all by name select * from {source}"
    [found], [expected] = (duckdb.sql(DIGEST.format(it)).fetchall() for it in [new, upserted])
    if found != expected or found[0] != len(before - after) * DAY_ROWS + INSERTS:
        sys.exit("a wrong answer")
    return len(before - after)


def measure(merge: Merge, inputs: Path, scratch: Path) -> Iterator[str]:
    """For each condition, the median after a warm-up. Each round has a new copy of the table."""
    for on in CONDITIONS:
        times = []
        for _ in range(ROUNDS + 1):
            table = Path(tempfile.mkdtemp(dir=scratch)) / "orders"
            shutil.copytree(inputs / "orders", table, copy_function=os.link)
            before, begun = set(DeltaTable(table).file_uris()), time.perf_counter()
            merge(table, inputs / "changes", on)
            times.append(time.perf_counter() - begun)
            rewritten = check(table, before, inputs / "changes")
            shutil.rmtree(table)
        yield f"on {on}: {median(times[1:]):.2f} s, {rewritten} of {DAYS} files rewritten"


def sail_memory() -> int:
    """Sail can take all that there is, and the kernel may then end any process for it."""
    return min(SAIL_MEMORY, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)


def main(release: Path, cache: Path) -> None:
    print(f"{cpu_model()}, {CORES} cores.")
    inputs = generate_orders(cache)
    with tempfile.TemporaryDirectory(dir=cache, prefix="merging-") as folder:

        def report(name: str, merge: Merge) -> None:
            for line in measure(merge, inputs, Path(folder)):
                print(f"{name}, {line}", flush=True)

        with local_cluster(release / "batchctl", memory="512MiB") as cluster:

            def by_batchctl(table: Path, changes: Path, on: str) -> None:
                cluster.submit("-e", statement(table, changes, on))

            report("batchctl", by_batchctl)
            print(f"a worker took at most {cluster.peak_mib('worker'):.0f} MiB")
        report("delta-rs", by_delta_rs)
        limit = sail_memory()
        try:
            with start_sail(cache, limit) as sail:
                report("Sail", lambda *it: sail.execute(statement(*it)))
        except (EOFError, BrokenPipeError):
            print(f"Sail failed: its process ended, under a limit of {limit / 2**30:.1f} GiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
