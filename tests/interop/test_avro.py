"""Avro files, beside fastavro."""

import datetime as dt
import uuid
from decimal import Decimal

import fastavro
import pytest
from pyspark.errors import PySparkException

INSTANT = dt.datetime(2026, 1, 31, 9, 0, 0, 123000, tzinfo=dt.UTC)
LOCAL = INSTANT.replace(tzinfo=None)
ID = uuid.UUID(int=7)
SMALL_SPLITS = "--set=scan.split_bytes=16KiB"


def record(name, /, **fields):
    fields = [{"name": key, "type": it} for key, it in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def logical(stored, name, **more):
    return {"type": stored, "logicalType": name, **more}


def write(path, fields, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        fastavro.writer(file, record("row", **fields), rows, **options)


def read(folder):
    """Each file's codec and rows."""
    found = []
    for path in sorted(folder.rglob("*.avro")):
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            found.append((reader.codec, list(reader)))
    return found


def test_columns_have_sparks_types(ours, tmp_path):
    # A column's Avro type and value, and then Spark's.
    columns = {
        "flag": (["boolean", "null"], True, "boolean", True),
        "kind": (
            ["null", {"type": "enum", "name": "e", "symbols": ["A", "B"]}],
            "B",
            "string",
            "B",
        ),
        "pair": (["null", {"type": "fixed", "name": "f", "size": 2}], b"ab", "binary", b"ab"),
        "id": (["null", logical("string", "uuid")], ID, "string", str(ID)),
        "clock": (["null", logical("int", "time-millis")], dt.time(0, 0, 1), "int", 1000),
        "day": (["null", logical("int", "date")], INSTANT.date(), "date", INSTANT.date()),
        "at": (["null", logical("long", "timestamp-millis")], INSTANT, "timestamp", LOCAL),
        "local": (
            ["null", logical("long", "local-timestamp-micros")],
            LOCAL,
            "timestamp_ntz",
            LOCAL,
        ),
        "price": (
            ["null", logical("bytes", "decimal", precision=9, scale=2)],
            *(Decimal("-1.25"), "decimal(9,2)", Decimal("-1.25")),
        ),
        "wide": (["int", "null", "long"], 2**40, "bigint", 2**40),
        "either": (
            ["null", "int", "string"],
            "x",
            "struct<member0:int,member1:string>",
            (None, "x"),
        ),
        "tags": (
            ["null", {"type": "map", "values": {"type": "array", "items": ["float", "double"]}}],
            *({"a": [0.5]}, "map<string,array<double>>", {"a": [0.5]}),
        ),
        "point": (["null", record("p", x="int")], {"x": 1}, "struct<x:int>", (1,)),
        "other": (["null", "p"], {"x": 2}, "struct<x:int>", (2,)),
    }
    types, values, names, expected = zip(*columns.values(), strict=True)
    rows = [dict(zip(columns, values, strict=True)), dict.fromkeys(columns)]
    write(tmp_path / "a.avro", dict(zip(columns, types, strict=True)), rows)
    frame = ours.read.format("avro").load(str(tmp_path))
    assert frame.dtypes == list(zip(columns, names, strict=True))
    found = frame.withColumn("at", frame.at.cast("timestamp_ntz")).collect()
    assert [tuple(it) for it in found] == [expected, (None,) * len(columns)]
    # The first of these names a type that a column which is left out defines.
    assert frame.select("other.x", "wide").collect() == [(2, 2**40), (None, None)]
    assert frame.select("either.member1", "kind").collect() == [("x", "B"), (None, None)]


def test_each_row_is_read_once_from_split_files_of_any_codec_and_schema(desk):
    codecs = ["null", "deflate", "snappy", "bzip2", "xz"]
    for place, codec in enumerate(codecs):
        fields = {"pad": "string", "N": "long", "new": "int"} if place else {"n": "int"}
        rows = [{"n": n, "N": n, "pad": str(uuid.UUID(int=n**9)), "new": 1} for n in range(3000)]
        write(desk / f"t/p={place}/a.avro", fields, rows, codec=codec, sync_interval=700)
    # So many headers are read by a stage.
    for empty in range(70):
        write(desk / f"t/p=4/{empty}.avro", {"n": "int"}, [])
    sql = "select p, count(*), count(distinct n), sum(n), count(new) from t group by p order by p"
    assert desk.rows(sql, SMALL_SPLITS, t="t") == [
        (str(place), 3000, 3000, sum(range(3000)), 3000 if place else 0) for place in range(5)
    ]
    assert desk.rows("select count(*) from t where p > '2'", SMALL_SPLITS, t="t") == [(6000,)]


def test_a_damaged_file_fails_by_its_name(ours, tmp_path):
    marker = bytes(range(16))
    write(tmp_path / "whole.avro", {"n": "int"}, [{"n": 1}] * 9, sync_marker=marker)
    whole = (tmp_path / "whole.avro").read_bytes()
    block = whole.index(marker) + len(marker)
    for name, (content, reason) in {
        "cut": (whole[:-20], "cut short"),
        "count": (whole[:block] + b"\x02" + whole[block + 1 :], "more bytes than its rows"),
        "marker": (whole[:-1] + b"x", "lacks its marker"),
        "text": (b"n\n1\n", "does not start as one"),
    }.items():
        (tmp_path / f"{name}.avro").write_bytes(content)
        with pytest.raises(PySparkException, match=f"{name}.avro.*{reason}"):
            ours.read.format("avro").load(str(tmp_path / f"{name}.avro")).collect()


def test_a_dataframe_is_written_with_each_codec(ours, tmp_path):
    frame = ours.range(0, 50, 1, 1).selectExpr(
        "tinyint(id) AS n",
        "if(id % 3 = 0, NULL, repeat('ż', id)) AS text",
        "map('k', array(named_struct('x', id, 'y', NULL::DOUBLE))) AS nested",
        "-id::DECIMAL(20, 2) AS price",
        "binary('a') AS raw",
        "DATE '2026-01-31' AS day",
        f"TIMESTAMP '{INSTANT}' AS at",
        f"TIMESTAMP_NTZ '{LOCAL}' AS local",
    )
    expected = [
        {
            "n": n,
            "text": "ż" * n if n % 3 else None,
            "nested": {"k": [{"x": n, "y": None}]},
            "price": -n,
            "raw": b"a",
            "day": INSTANT.date(),
            "at": INSTANT,
            "local": LOCAL,
        }
        for n in range(50)
    ]
    writer = frame.write.format("avro").mode("append").option("maxRecordsPerFile", 20)
    writer.save(str(tmp_path))
    for codec in ["deflate", "uncompressed"]:
        writer.option("compression", codec).save(str(tmp_path))
    for codec in ["snappy", "deflate", "null"]:
        rows = [row for own, rows in read(tmp_path) if own == codec for row in rows]
        assert sorted(rows, key=lambda it: it["n"]) == expected
    writer.mode("overwrite").option("compression", "zstandard").save(str(tmp_path))
    assert [it.name.endswith(".zstandard.avro") for it in tmp_path.glob("*.avro")] == [True] * 3
    assert ours.read.format("avro").load(str(tmp_path)).groupBy().sum("n").first() == (1225,)


def test_a_sink_appends_to_partition_folders(desk):
    sink = {"path": "t", "format": "avro", "mode": "append", "partition_by": ["p"]}
    desk.write("select 1L as n, 'a' as p", **sink).ok()
    desk.write("select 2 as n, 'x' as new, 'b' as p", **sink).ok()
    assert read(desk / "t") == [("snappy", [{"n": 1}]), ("snappy", [{"n": 2, "new": "x"}])]
    desk.write("select 1 as `a b`, 'a' as p", **sink).fails("cannot keep the name 'a b'")
    desk.write("select map(1, 2) as m, 'a' as p", **sink).fails("Avro cannot hold column m")


def test_what_is_not_supported_is_refused_by_name(ours, tmp_path):
    old = {"org.apache.spark.legacyDateTime": ""}
    write(tmp_path / "a.avro", {"d": logical("int", "date")}, [{"d": -200_000}], metadata=old)
    for reader, message in [
        (ours.read.format("avro"), "legacy calendar"),
        (ours.read.format("avro").option("avroSchema", "{}"), "avroSchema"),
        (ours.read.format("orc"), "format orc"),
        (ours.read.format("hudi"), "format hudi"),
    ]:
        with pytest.raises(PySparkException, match=message):
            reader.load(str(tmp_path)).collect()


def test_a_cluster_reads_split_files_from_s3_and_writes_there(desk, seaweed):
    seaweed.s3.create_bucket(Bucket="avro")
    rows = [{"n": n, "pad": str(uuid.UUID(int=n**9))} for n in range(3000)]
    write(desk / "a.avro", {"n": "long", "pad": "string"}, rows, codec="deflate", sync_interval=700)
    seaweed.s3.upload_file(str(desk / "a.avro"), "avro", "in/a.avro")
    desk.env |= seaweed.env
    desk.cluster_up("--workers=2", "--shuffle-nodes=1")
    sink = {"path": "s3://avro/out", "format": "avro", "partition_by": ["p"]}
    job = desk.job("select *, n % 2 p from t", {"t": "s3://avro/in"}, **sink)
    desk.batchctl("submit", job, SMALL_SPLITS).ok()
    keys = [
        it["Key"] for it in seaweed.s3.list_objects_v2(Bucket="avro", Prefix="out/p=")["Contents"]
    ]
    bodies = [seaweed.s3.get_object(Bucket="avro", Key=key)["Body"] for key in keys]
    written = [row for body in bodies for row in fastavro.reader(body)]
    assert sorted(written, key=lambda it: it["n"]) == rows
    assert desk.rows("select count(*) from t where p = 1", t="s3://avro/out") == [(1500,)]
