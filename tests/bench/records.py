"""The sort's input: 40 million records of a 10-byte random key and 90 hex characters."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES, GROUPS_PER_FILE, GROUP_ROWS = 8, 125, 40_000
ROWS = FILES * GROUPS_PER_FILE * GROUP_ROWS
KEY_BYTES, VALUE_BYTES = 10, 90


def _column(data: bytes, width: int, kind: pa.DataType) -> pa.Array:
    offsets = np.arange(0, len(data) + 1, width, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(data) // width, buffers)


def generate_records(cache: Path) -> Path:
    """Returns a folder with the table `records`, generating it on first use."""
    tables = cache / "sort"
    if not tables.exists():
        random, rows = np.random.default_rng(1), ROWS // FILES
        with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
            folder = Path(scratch) / "tables/records"
            folder.mkdir(parents=True)
            for number in range(FILES):
                keys = _column(random.bytes(rows * KEY_BYTES), KEY_BYTES, pa.binary())
                digits = random.bytes(rows * VALUE_BYTES // 2).hex().encode()
                table = pa.table({"key": keys, "value": _column(digits, VALUE_BYTES, pa.string())})
                pq.write_table(
                    table, folder / f"{number}.parquet", GROUP_ROWS, use_dictionary=False
                )
            folder.parent.rename(tables)
    return tables


def batches_of(files: Iterable[Path]) -> Iterator[pa.RecordBatch]:
    return (batch for file in files for batch in pq.ParquetFile(file).iter_batches())


def survey(batches: Iterable[pa.RecordBatch]) -> tuple[int, int, bool]:
    """The rows, a sum that ties each value to its key, and whether the keys are in order."""
    rows, total, last, is_sorted = 0, 0, b"", True
    for batch in batches:
        keys, sums = batch["key"].cast(pa.binary()), []
        for column, width in [(keys, KEY_BYTES), (batch["value"], VALUE_BYTES)]:
            data = column.cast(pa.binary()).cast(pa.binary(width)).buffers()[1]
            pairs = np.frombuffer(data, np.uint16, len(batch) * width // 2).reshape(len(batch), -1)
            sums.append(pairs.sum(axis=1, dtype=np.uint64))
        rows, total = rows + len(batch), total + int((sums[0] * sums[1]).sum())
        is_sorted &= last <= keys[0].as_py() and not pc.any(pc.less(keys[1:], keys[:-1])).as_py()
        last = keys[-1].as_py()
    return rows, total, is_sorted
