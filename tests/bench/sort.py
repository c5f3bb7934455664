"""Times a sort of 4 GB from Parquet to Parquet on each engine, checking every row."""

import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cluster import CORES
from engines import ENGINES, start
from records import batches_of, generate_records, survey
from report import LABELS, cpu_model

SORT = "select * from records order by key"
SAIL_BATCH_ROWS = 8192


def first_key(file: Path) -> bytes:
    return next((it["key"][0].as_py() for it in pq.ParquetFile(file).iter_batches(1)), b"")


def as_written(name: str, folder: Path) -> Iterator[pa.RecordBatch]:
    """Only ours promises to name its files in order."""
    files = sorted(folder.glob("*.parquet"))
    files = files if name in LABELS else sorted(files, key=first_key)
    if name != "sail":
        return batches_of(files)
    # Sail deals its sorted batches out to its files in turn.
    turns = zip_longest(*(pq.ParquetFile(file).iter_batches(SAIL_BATCH_ROWS) for file in files))
    return (batch for turn in turns for batch in turn if batch is not None)


def main(release: Path, cache: Path, names: list[str]) -> None:
    if not set(names) <= set(ENGINES):
        sys.exit(f"the engines are {' '.join(ENGINES)}")
    tables = generate_records(cache)
    rows, total, _ = survey(batches_of((tables / "records").iterdir()))
    print(f"{cpu_model()}, {CORES} cores. Once each, after a sort of a thousandth of the rows.")
    wrong: list[str] = []
    for name in names:
        with tempfile.TemporaryDirectory(prefix="bench-sort-") as scratch:
            with start(name, release, cache) as (version, engine):
                engine.use(tables)
                few = f"select * from (select * from records limit {rows // 1000}) order by key"
                engine.write(few, Path(scratch) / "few")
                began = time.perf_counter()
                engine.write(SORT, Path(scratch) / "sorted")
                seconds = time.perf_counter() - began
            *content, is_sorted = survey(as_written(name, Path(scratch) / "sorted"))
        faults = {"WRONG ROWS": content != [rows, total], "NOT IN ORDER": not is_sorted}
        marks = [fault for fault, is_found in faults.items() if is_found]
        print(f"{name} {version}: {seconds:.1f} s", *marks, flush=True)
        wrong += [name] if marks else []
    if wrong:
        sys.exit(f"a wrong answer from {', '.join(wrong)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ENGINES)
