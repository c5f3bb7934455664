"""`spark.read` and `df.write`, against real Spark on the same files."""

import gzip
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyspark.errors import AnalysisException, PySparkException


def put(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(root)


def contents(frame):
    return frame.schema, sorted(map(repr, frame.collect()))


def data_files(root):
    return sorted(it for it in root.rglob("part-*") if it.is_file())


def texts(root):
    """The bytes of each data file, by its folder and its extension."""
    found = []
    for path in data_files(root):
        stored = path.read_bytes()
        name = f"{path.parent.relative_to(root)}/{path.name.replace('.c000', '').partition('.')[2]}"
        found.append((name, gzip.decompress(stored) if name.endswith(".gz") else stored))
    return sorted(found)


def varied_json(dice, repeats_keys=True):
    """A line whose keys vary in presence, order and spelling, and that now and then has a fault."""
    text = dice.choice(["", "short", "a string of some length", 'é\n"/😀', None, 1.50, {"k": [1]}])
    items = [{"x": dice.choice([1, -2, None]), "y": text} for _ in range(dice.randrange(3))]
    members = [("n", dice.randrange(-9, 2**40)), ("text", text), ("items", items), ("é", True)]
    members += [("tags", {"k": 0.5}), ("a key that is long", "2026-01-31"), ("other", [{}])]
    members = [it for it in members if dice.random() < 0.8]
    if dice.random() < 0.2:
        dice.shuffle(members)
    if dice.random() < 0.1:
        fault = dice.choice([("n", 7), ("n", "seven"), ("items", None), ("é", 1)])
        members = [*members, fault] if repeats_keys else dict([*members, fault]).items()
    comma, colon = dice.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    pairs = (colon.join(json.dumps(it, ensure_ascii=comma == ",") for it in p) for p in members)
    line = "{" + comma.join(pairs) + "}"
    return line[:-1] if dice.random() < 0.05 else line


def varied_csv(dice):
    fields = [["1", "-20", "", "x"], ["a", "", '"b,c"', "a string of some length"], ["1.5", "1e3"]]
    return ",".join([*map(dice.choice, fields), "more"][: dice.choice([2, 3, 3, 3, 3, 4])])


def seeded_file(line):
    dice = random.Random(1)
    return {"a": "".join(line(dice) + dice.choice(["\n", "\r\n"]) for _ in range(400))}


VARIED = """n bigint, _corrupt_record string, text string, items array<struct<x: int, y: string>>,
    `é` boolean, tags map<string, double>, `a key that is long` date"""
MESSY_CSV = {
    "a.csv": "\ufeff# made by hand\r\n\r\nid,Name,,name,when,day,big\r\n"
    '1,"Smith, \\"J\\"",1.5,true,2026-01-31 09:05:00,2026-01-31,12345678901\r\n'
    "   \r\n"
    '2,"",NaN,FALSE,2026-01-31,2026-02-01,123456789012345678901\r'
    "3, padded \n"
    "# between\n"
    '4,a"b,1e3,,2026-01-31T09:05:00+01:00,,7,extra\n'
    "id,Name,,name,when,day,big\n"
    "5,é",
    "no-extension": b"id,other\n6,caf\xe9\n",
    "b.csv.gz": gzip.compress(b"id\n7,z,2\n"),
    "empty.csv": "",
    "_SUCCESS": "8,hidden\n",
    ".hidden.csv": "9,hidden\n",
    "below/skipped.csv": "id\n10\n",
}
MESSY_JSON = {
    "a.json": '\ufeff{"z": 1, "a": {"y": [1, 2.5], "b": null}, "e": {}, "mixed": 1}\n'
    "\n"
    '[{"z": 2, "big": 12345678901234567890123}, {"z": 3, "mixed": {"k": [true]}}]\n'
    "[]\n"
    '{"z": 4, "lost": 1, "a": \n'
    "not json\n"
    "[1, 2]\n"
    "null\n"
    "{'z': 5, 'text': ''} trailing\r\n"
    '{"z": 6.5, "list": [{"k": 1}, {"j": "x"}], "none": []}',
}
QUOTED_CSV = {"a": b'\xef\xbb\xbfa;b\r\n"x\r\n""y"";";1\r\n\r\nin"side;2\r\n"caf\xc3\xa9";"3'}
TYPED = "id int, name string, x double, bad string"
PARTITIONS = {
    "t/n=007/day=2026-01-31/at=2026-01-31 09%3A05%3A00/s=a%2Fb/x=1/f": {"v": [1], "N": [0]},
    "t/n=12345678901/day=2026-02-01/at=2026-02-01/s=1/x=1.5/g": {"v": [2], "later": ["b"]},
    "t/n=__HIVE_DEFAULT_PARTITION__/day=2026-02-01/at=2026-02-01/s=c/x=2/h.pq": {"V": [3]},
}
ARROW_TYPES = {
    "a": {
        "unsigned": pa.array([255], pa.uint8()),
        "huge": pa.array([2**63], pa.uint64()),
        "local": pa.array([1], pa.timestamp("ms")),
        "instant": pa.array([1], pa.timestamp("us", "Asia/Tokyo")),
        "category": pa.array(["x"]).dictionary_encode(),
        "nested": [{"l": [1], "s": "x"}],
    }
}

READS = {
    "varied json": (seeded_file(varied_json), lambda read, at: read.json(at, VARIED)),
    "varied json, inferred": (
        seeded_file(lambda dice: varied_json(dice, repeats_keys=False)),
        lambda read, at: read.json(at),
    ),
    "varied csv": (
        seeded_file(varied_csv),
        lambda read, at: read.csv(at, "id int, _corrupt_record string, name string, x double"),
    ),
    "csv as strings": (MESSY_CSV, lambda read, at: read.csv(at)),
    "csv inferred": (
        MESSY_CSV,
        lambda read, at: read.csv(at, header=True, inferSchema=True, comment="#"),
    ),
    "csv with corrupt records": (
        {"a": b"1|x|-\nNA|NA|1\n2|''|bad\n3\n4| 'a|b' |1|2\n5|\xe9|1\n"},
        lambda read, at: (
            read.schema(TYPED)
            .options(sep="|", quote="'", nullValue="NA", nanValue="-", emptyValue="?")
            .options(encoding="ISO-8859-1", ignoreLeadingWhiteSpace=True)
            .csv(at, columnNameOfCorruptRecord="bad")
        ),
    ),
    "csv dropping": (
        {"a": '1,"a,31.01.2026\nx,b,31.01.2026\n2,c\n3,d,2026-01-31\n'},
        lambda read, at: read.csv(
            at, "a int, b string, c date", mode="dropMalformed", dateFormat="dd.MM.yyyy", quote=""
        ),
    ),
    "csv of several lines": (
        QUOTED_CSV,
        lambda read, at: read.csv(
            at, header=True, multiLine=True, sep=";", escape='"', inferSchema=True
        ),
    ),
    "json inferred": (MESSY_JSON, lambda read, at: read.option("header", True).json(at)),
    "json dropping": (
        MESSY_JSON,
        lambda read, at: read.json(at, "z int, mixed string", mode="DROPMALFORMED"),
    ),
    "json documents": (
        {"p=1/a": '[\n{"a": 1},\n{"a": 2, "p": "x"}\n]', "p=2/b": '{\n"b": 1\n}', "p=2/c": "[{"},
        lambda read, at: read.json(at, multiLine=True),
    ),
    "text": (
        {"d/a.txt": "\ufeffa\r\n\nb\rc\n", "d/e/b.txt": "d", "d/k=1/c.log": "e"},
        lambda read, at: read.text(
            [f"file:{at}/d", f"{at}/d/a.txt"], recursiveFileLookup=True, pathGlobFilter="*.{txt,x}"
        ),
    ),
    "whole texts": (
        {"a": "a\nb\n", "b": "", "c": "c", "_d": "d"},
        lambda read, at: read.text([f"{at}/[^c]", f"{at}/a", f"{at}/_d"], wholetext=True),
    ),
    "partitions": (PARTITIONS, lambda read, at: read.parquet(f"{at}/t")),
    "merged": (
        {"k=1/a": {"v": [1]}, "k=2/b": {"w": [{"x": 1}]}, "k=3/c": {"u": [1]}},
        lambda read, at: read.parquet(f"{at}/k={{1,2}}", mergeSchema=True),
    ),
    "given schema": (
        PARTITIONS,
        lambda read, at: (
            read.schema("X string, absent array<int>, v bigint")
            .option("basePath", f"{at}/t")
            .parquet(f"{at}/t/*/day=2026-02-*")
            .where("s = 'c'")
        ),
    ),
    "arrow's types": (ARROW_TYPES, lambda read, at: read.load(at)),
    "no files": ({"_SUCCESS": ""}, lambda read, at: read.schema("a int").parquet(at)),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_gives_the_columns_and_rows_that_it_does_in_spark(name, spark, ours, tmp_path):
    files, read = READS[name]
    root = put(tmp_path, files)
    assert contents(read(ours.read, root)) == contents(read(spark.read, root))


def test_a_dataframe_keeps_its_files_and_a_new_read_sees_new_files(ours, tmp_path):
    root = put(tmp_path, {"a.json": '{"a": 1}'})
    old = ours.read.json(root)
    assert old.columns == ["a"]
    put(tmp_path, {"b.json": '{"b": 2}'})
    assert [it.asDict() for it in old.select("*").collect()] == [{"a": 1}]
    named = ours.read.json(root).selectExpr("a", "b", "input_file_name()").where("b = 2")
    assert [tuple(it) for it in named.collect()] == [(None, 2, f"file://{root}/b.json")]
    assert named.inputFiles() == [f"file://{root}/{name}.json" for name in "ab"]


def test_a_rewrite_of_a_folder_loses_nothing_that_another_program_has_added(ours, tmp_path):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "1.parquet")
    rows = ours.read.parquet(str(tmp_path))
    assert rows.columns == ["id"]
    pq.write_table(pa.table({"id": [2]}), tmp_path / "2.parquet")
    rows.write.mode("overwrite").parquet(str(tmp_path))
    assert sorted(pq.read_table(tmp_path)["id"].to_pylist()) == [1, 2]


def test_a_dataframe_does_not_see_what_its_program_appends(ours, tmp_path):
    table = str(tmp_path / "table")
    ours.range(2).write.parquet(table)
    new = ours.range(5).join(ours.read.parquet(table), "id", "left_anti")
    new.write.mode("append").parquet(table)
    assert sorted(it.id for it in new.collect()) == [2, 3, 4]
    new.write.mode("append").parquet(table)
    doubled = ours.read.parquet(table).selectExpr("id * 2 as id")
    doubled.write.mode("overwrite").parquet(table)
    assert sorted(pq.read_table(table)["id"].to_pylist()) == [0, 2, 4, 4, 6, 6, 8, 8]
    with pytest.raises(Exception, match=r"table/part-"):
        doubled.collect()


def test_each_line_is_read_once_when_tasks_share_a_file(ours, tmp_path):
    lines = [f"{it},é{'x' * (it % 7)}" + ["\n", "\r\n", "\r", "\n\n"][it % 4] for it in range(50)]
    root = put(tmp_path, {"a": "\ufeff" + "#\r\n" * 40 + "id,text\r\n" + "".join(lines)})
    ours.conf.set("scan.split_bytes", "97")
    rows = ours.read.csv(root, header=True, comment="#", inferSchema=True)
    rows = rows.selectExpr("id", "spark_partition_id() task").collect()
    assert sorted(it.id for it in rows) == list(range(50))
    assert len({it.task for it in rows}) > 2


def test_malformed_records_are_counted(desk):
    put(desk / "t", {"a.csv": "1\nx\ny\nz\n"})
    (desk / "job.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "print(len(SparkSession.builder.getOrCreate().read.csv('t', 'a int').collect()))\n"
    )
    ran = desk.batchctl("run", "job.py")
    assert ran.ok() == "4\n"
    assert "3 of its CSV or JSON records" in ran.stderr, ran.stderr


ROWS = """select * from values
    (1, ' a,"b" ', 1.0e10, timestamp '2026-01-31 09:05:00.5', 'x/y=%'),
    (2, '', double('NaN'), null, null),
    (3, null, null, null, ''),
    (4, 'two\\nlines', 0.5, null, 'x/y=%') t(id, `the text`, x, at, k)"""

WRITES = {
    "csv": lambda rows, at: rows.write.partitionBy("k").csv(at, header=True),
    "csv with options": lambda rows, at: rows.write.csv(
        at, sep=";", quote="'", nullValue="-", emptyValue="", lineSep="\r\n", compression="gzip"
    ),
    "json": lambda rows, at: rows.write.option("maxRecordsPerFile", 3).json(at),
    "text": lambda rows, at: (
        rows.select("the text", "x", "at").write.partitionBy("x", "at").text(at)
    ),
    "no rows": lambda rows, at: rows.where("id > 9").write.csv(at, header=True),
}


@pytest.mark.parametrize("name", WRITES)
def test_text_is_written_byte_for_byte_as_by_spark(name, spark, ours, tmp_path):
    for session, folder in [(spark, "theirs"), (ours, "ours")]:
        WRITES[name](session.sql(ROWS).coalesce(1), str(tmp_path / folder))
    assert texts(tmp_path / "ours") == texts(tmp_path / "theirs") != []


def test_each_save_mode_leaves_the_rows_that_it_does_in_spark(spark, ours, tmp_path):
    def history(session, path):
        def write(query, mode, **options):
            session.sql(query).write.options(**options).parquet(path, mode, partitionBy="k")
            return contents(spark.read.parquet(path))

        yield write(ROWS, "ignore", compression="zstd")
        yield write("select 1 id, 'new' k", "ignore")
        with pytest.raises(AnalysisException) as raised:
            write(ROWS, "error")
        yield raised.value.getCondition()
        yield write(f"{ROWS} where id = 1", "append")
        yield write(f"{ROWS} where id = 2", "overwrite", partitionOverwriteMode="DYNAMIC")
        yield write("select array('other') id, 7 k", "overwrite")
        session.sql("select 1 a where false").write.parquet(path, "overwrite")
        yield contents(spark.read.parquet(path))

    assert list(history(ours, f"{tmp_path}/ours")) == list(history(spark, f"{tmp_path}/theirs"))


def test_files_follow_the_partitions_and_the_order_of_a_dataframe(ours, tmp_path):
    def written(name):
        return [pq.ParquetFile(it).read()["v"].to_pylist() for it in data_files(tmp_path / name)]

    rows = ours.range(0, 20_000, 1, 4).selectExpr("id * 7919 % 20000 v", "id % 2 k")
    rows.repartition(3).write.parquet(f"{tmp_path}/three")
    assert len(written("three")) == 3
    falling = rows.orderBy("v", ascending=False)
    falling.coalesce(1).write.parquet(f"{tmp_path}/one")
    assert written("one") == [list(range(19_999, -1, -1))]
    falling.write.partitionBy("k").parquet(f"{tmp_path}/folders")
    assert all(values == sorted(values, reverse=True) for values in written("folders"))
    assert sorted(value for values in written("folders") for value in values) == list(range(20_000))


def test_a_delta_table_keeps_its_partitions_and_its_columns(ours, tmp_path):
    path = str(tmp_path / "t")

    def write(query, mode, **options):
        ours.sql(query).write.save(path, "delta", mode, **options)

    write("select * from values (1, 1), (2, 2) t(v, k)", "error", partitionBy="k")
    write("select 3 v, 2 k", "append", mergeSchema=True)
    write("select 4 v, 1 k", "overwrite", partitionOverwriteMode="dynamic")
    expected = [{"v": 2, "k": 2}, {"v": 3, "k": 2}, {"v": 4, "k": 1}]
    assert DeltaTable(path).to_pyarrow_table().sort_by("v").to_pylist() == expected
    assert [it.asDict() for it in ours.read.load(path, "delta").sort("v").collect()] == expected


def test_what_cannot_be_done_is_refused_by_name(ours, tmp_path):
    root = put(tmp_path, {"a.csv": "x\n", "b.bz2": "BZh", "none/_SUCCESS": ""})
    for path, condition in [("no", "PATH_NOT_FOUND"), ("none", "UNABLE_TO_INFER_SCHEMA")]:
        with pytest.raises(AnalysisException) as raised:
            ours.read.parquet(f"{root}/{path}").collect()
        assert raised.value.getCondition() == condition
    file, out, rows = f"{root}/a.csv", f"{root}/out", ours.range(1)
    for word, action in {
        "heder": lambda: ours.read.option("heder", True).csv(file).collect(),
        "enforceSchema": lambda: ours.read.csv(file, enforceSchema=False).collect(),
        "UTF-16": lambda: ours.read.csv(file, encoding="UTF-16").collect(),
        "'x' is malformed": lambda: ours.read.csv(file, "a int", mode="FAILFAST").collect(),
        "bz2": lambda: ours.read.text(root).collect(),
        "orc": lambda: ours.read.orc(file).collect(),
        "versionAsOf": lambda: ours.read.load(root, "csv", versionAsOf=0).collect(),
        "replaceWhere": lambda: rows.write.save(out, "parquet", replaceWhere="id = 0"),
        "bucketBy": lambda: rows.write.bucketBy(2, "id").save(out),
        "clusterBy": lambda: rows.write.clusterBy("id").saveAsTable("t"),
        "bzip2": lambda: rows.write.csv(out, compression="bzip2"),
        "a.csv": lambda: rows.write.parquet(root, "overwrite"),
    }.items():
        with pytest.raises(PySparkException, match=re.escape(word)):
            action()
    assert sorted(it.name for it in tmp_path.iterdir()) == ["a.csv", "b.bz2", "none"]
