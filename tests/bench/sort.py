"""Times a sort of 4 GB from Parquet to Parquet on each engine, checking every row."""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from cluster import CORES
from engines import ENGINES, start
from records import generate_records, survey
from report import LABELS, cpu_model

SORT = "select * from records order by key"


def first_key(file: Path) -> bytes:
    return next((it["key"][0].as_py() for it in pq.ParquetFile(file).iter_batches(1)), b"")


def main(release: Path, cache: Path, names: list[str]) -> None:
    if not set(names) <= set(ENGINES):
        sys.exit(f"the engines are {' '.join(ENGINES)}")
    tables = generate_records(cache)
    rows, total, _ = survey((tables / "records").iterdir())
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
            files = sorted(Path(scratch).glob("sorted/*.parquet"))
            # Only ours promises to name its files in order.
            files = files if name in LABELS else sorted(files, key=first_key)
            *content, is_sorted = survey(files)
        faults = {"WRONG ROWS": content != [rows, total], "NOT IN ORDER": not is_sorted}
        marks = [fault for fault, is_found in faults.items() if is_found]
        print(f"{name} {version}: {seconds:.1f} s", *marks, flush=True)
        wrong += [name] if marks else []
    if wrong:
        sys.exit(f"a wrong answer from {', '.join(wrong)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ENGINES)
