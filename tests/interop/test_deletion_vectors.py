"""Delta's deletion vectors, written here with pyroaring as the protocol lays them out."""

import random
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder
from pyroaring import BitMap64

from parquet_files import make_delta, struct_of

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
FILE_ID = uuid.UUID(int=7)
VECTOR_FILE = f"deletion_vector_{FILE_ID}.bin"


def z85(data):
    words = struct.iter_unpack(">I", data + bytes(-len(data) % 4))
    return "".join(Z85[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))


def make_table(folder, rows, deleted, inline=(), **overrides):
    """One file of the numbers below `rows` for each list in `deleted`, which share one .bin."""
    folder.mkdir()
    stored, vectors = b"\1", {}
    for number, own in enumerate(deleted):
        table = pa.table({"file": pa.repeat(number, rows), "n": pa.arange(0, rows)})
        layout = {"row_group_size": rows // 8, "max_rows_per_page": rows // 40}
        pq.write_table(table, folder / f"{number}.parquet", write_page_index=True, **layout)
        bitmap = struct.pack("<I", 1681511377) + BitMap64(own).serialize()
        if number in inline:
            place = {"storageType": "i", "pathOrInlineDv": z85(bitmap)}
        else:
            place = {
                "storageType": "u",
                "pathOrInlineDv": z85(FILE_ID.bytes),
                "offset": len(stored),
            }
            stored += (
                struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
            )
        sizes = {"sizeInBytes": len(bitmap), "cardinality": len(own)}
        vectors[f"{number}.parquet"] = place | sizes | overrides
    (folder / VECTOR_FILE).write_bytes(stored)
    make_delta(folder, struct_of(file="long", n="long"), ["deletionVectors"], vectors)


def test_just_the_deleted_rows_are_left_out_however_the_files_are_split(desk):
    seeded = random.Random(3)
    deleted = [seeded.sample(range(8000), count) for count in [3, 20, 4000, 7999]]
    deleted += [range(1000, 3001), range(8000)]
    make_table(desk / "t", 8000, deleted, inline=[1])
    sql = "select file, n from t where n >= 500 order by file, n"
    theirs = pa.table(QueryBuilder().register("t", DeltaTable(desk / "t")).execute(sql).read_all())
    expected = [(row["file"], row["n"]) for row in theirs.to_pylist()]
    assert desk.rows(sql, "--set=scan.split_bytes=4KiB", t="t") == expected
    assert desk.rows("select count(*) from t", t="t") == [(48_000 - sum(map(len, deleted)),)]
    desk.batchctl("compact", "t", "--local").ok()
    assert desk.rows(sql, t="t") == expected


def test_a_vector_of_more_runs_than_fit_in_a_message_is_read(desk):
    make_table(desk / "t", 4_000_000, [range(1, 4_000_000, 2)])
    assert desk.rows("select count(n), max(n % 2) from t", t="t") == [(2_000_000, 0)]


@pytest.mark.parametrize(
    ("deleted", "overrides", "cause"),
    [
        ([1], {"cardinality": 2}, "the log says 2"),
        ([80], {}, "row 80"),
        ([1], {"offset": 0}, "size"),
    ],
)
def test_a_vector_that_does_not_fit_its_file_or_the_log_is_an_error(
    desk, deleted, overrides, cause
):
    make_table(desk / "t", 80, [deleted], **overrides)
    desk.query("select n from t", t="t").fails("deletion vector", "0.parquet", cause)


def test_a_damaged_or_missing_vector_is_an_error(desk):
    make_table(desk / "t", 80, [[1]])
    file = desk / "t" / VECTOR_FILE
    damaged = bytearray(file.read_bytes())
    damaged[-6] ^= 2
    file.write_bytes(damaged)
    desk.query("select n from t", t="t").fails("deletion vector", "checksum")
    file.unlink()
    desk.query("select n from t", t="t").fails(VECTOR_FILE)
