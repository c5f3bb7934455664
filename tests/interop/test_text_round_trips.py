"""What batchctl writes or prints as text reads back the same, in batchctl and in Spark."""

import math
import random
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 300

PIECES = [*'ab ,;|\t"\\\n\r#\0\ufeff\u00a0é𠮷', "", "NaN", "null", "\r\n", '""', "\\N", "\0end"]
ODD_FLOATS = [math.nan, math.inf, -math.inf, -0.0, 1e16, 2.0**53 + 2, 1e22, 5e-324, 1.0]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(4)))


def double(rng):
    return rng.choice([rng.choice(ODD_FLOATS), struct.unpack("d", rng.randbytes(8))[0]])


def maybe(make, rng):
    return None if rng.random() < 0.3 else make(rng)


def record(rng):
    return {"s": maybe(text, rng), "l": [maybe(double, rng) for _ in range(rng.randrange(3))]}


# Each with its type in SQL and in Arrow.
COLUMNS = {
    "s": ("varchar", pa.string(), text),
    "f": ("double", pa.float64(), double),
    "n": ("bigint", pa.int64(), lambda rng: rng.randrange(-(2**63), 2**63)),
    "b": ("boolean", pa.bool_(), lambda rng: rng.random() < 0.5),
    "big": ("decimal(38, 0)", pa.decimal128(38), lambda rng: Decimal(rng.randrange(10**38))),
    "day": ("date", pa.date32(), lambda rng: date.min + timedelta(rng.randrange(3_650_000))),
    "at": (
        "timestamp(6)",
        pa.timestamp("us"),
        lambda rng: datetime.min + timedelta(microseconds=rng.randrange(3 * 10**17)),
    ),
    "real": ("float", pa.float32(), lambda rng: rng.choice([*ODD_FLOATS, rng.random()])),
    "money": (
        "decimal(38, 10)",
        pa.decimal128(38, 10),
        lambda rng: Decimal(f"{rng.randrange(-(10**38) + 1, 10**38)}e-10"),
    ),
    "bytes": ("bytea", pa.binary(), lambda rng: rng.randbytes(rng.randrange(1, 4))),
    "record": (
        "struct<s:varchar, l:array<double>>",
        pa.struct({"s": pa.string(), "l": pa.list_(pa.float64())}),
        record,
    ),
    "pairs": (
        "map(varchar, double)",
        pa.map_(pa.string(), pa.float64()),
        lambda rng: [(text(rng), maybe(double, rng))],
    ),
}

INFERRED = {"csv": "s f n b big money day at", "json": "s f n b big money record"}
DECLARED = {"csv": INFERRED["csv"] + " real bytes", "json": " ".join(COLUMNS)}


def random_table(desk, seed, names):
    rng = random.Random(seed)
    columns = {
        name: pa.array([maybe(COLUMNS[name][2], rng) for _ in range(ROWS)], COLUMNS[name][1])
        for name in names.split()
    }
    table = pa.table(columns)
    pq.write_table(table, desk / "in.parquet")
    return table


def bag(table):
    """Its rows in any order. As text, NaN equals NaN and 0.0 differs from -0.0."""
    return sorted(map(repr, table.to_pylist()))


def read_back(desk, path, **source):
    job = desk.job("select * from t", {"t": {"path": path, **source}}, path="back")
    desk.batchctl("run", job, "--set=scan.split_bytes=2KB").ok()
    return pq.read_table(desk / "back")


@pytest.mark.parametrize("format", ["csv", "json"])
@pytest.mark.parametrize(("seed", "is_declared"), [(1, False), (2, True)])
def test_written_rows_read_back_the_same(desk, format, seed, is_declared):
    table = random_table(desk, seed, (DECLARED if is_declared else INFERRED)[format])
    desk.write("select * from t", {"t": "in.parquet"}, path="text", format=format).ok()
    schema = {name: COLUMNS[name][0] for name in table.schema.names if is_declared}
    assert bag(read_back(desk, "text", schema=schema)) == bag(table)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_printed_rows_read_back_the_same_even_if_all_is_null(desk, format):
    table = random_table(desk, 3, "s f")
    assert {"s": None, "f": None} in table.to_pylist()
    running = desk.start("run", "-e", "select * from t", "--table=t=in.parquet", "--format", format)
    # As bytes, since text would have its line breaks changed.
    (desk / f"printed.{format}").write_bytes(running.stdout.buffer.read())
    running.finish().ok()
    assert bag(read_back(desk, f"printed.{format}")) == bag(table)


def test_a_lone_column_of_text_reads_back_the_same(desk):
    rng = random.Random(4)
    table = pa.table({"s": [text(rng) for _ in range(ROWS)]})
    pq.write_table(table, desk / "in.parquet")
    desk.write("select * from t", {"t": "in.parquet"}, path="text", format="csv").ok()
    assert bag(read_back(desk, "text")) == bag(table)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_spark_reads_the_same_rows(desk, spark, format):
    table = random_table(desk, 5, "s f n b big" + " record" * (format == "json"))
    if format == "csv":
        # Spark changes line breaks, and takes the word that is to stand for NULL.
        texts = table["s"].to_pylist()
        texts = [text and text.replace("\r", "").replace("\\N", "") for text in texts]
        table = table.set_column(0, "s", pa.array(texts))
        pq.write_table(table, desk / "in.parquet")
    desk.write("select * from t", {"t": "in.parquet"}, path="text", format=format).ok()
    options = {"header": True, "inferSchema": True, "escape": '"', "nullValue": "\\N"}
    reader = spark.read.options(**options, multiLine=format == "csv").format(format)
    found = reader.load(str(desk / "text")).toArrow()
    assert bag(found.select(table.schema.names).cast(table.schema)) == bag(table)


def test_a_delta_log_has_no_nan(desk):
    sql = "select * from (values ('NaN'::double), ('-inf'::double), (1.5::double)) v(f)"
    desk.write(sql, path="delta", format="delta").ok()
    log = next((desk / "delta/_delta_log").glob("*.json")).read_text()
    assert "numRecords" in log and "NaN" not in log and "Infinity" not in log
