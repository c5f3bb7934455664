"""Tables by name: beside Spark for plain files, and else beside delta-rs and pyiceberg."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql.connect import functions as F

from desk import contents
from table_peers import DeltaPeer, IcebergPeer


@pytest.fixture
def lake(ours, tmp_path):
    """The warehouse of the session `ours`."""
    ours.conf.set("spark.sql.warehouse.dir", str(tmp_path / "lake"))
    return tmp_path / "lake"


def run(session, script):
    for statement in script.split(";"):
        session.sql(statement)


def rows(frame):
    return sorted((tuple(it) for it in frame.collect()), key=repr)


def outcome(session, step):
    """A step that starts with ! must fail, and gives its error's condition."""
    if callable(step):
        return step(session)
    if step.startswith("!"):
        with pytest.raises(AnalysisException) as raised:
            session.sql(step[1:])
        return raised.value.getCondition()
    answer = session.sql(step)
    if not answer.columns:
        return None
    return answer.dtypes, rows(answer) if step.startswith("select") else answer.collect()


def saving(query, name, mode=None):
    return lambda it: it.sql(query).write.saveAsTable(name, mode=mode)


STEPS = [
    "create database shop comment 'ours'",
    "!create database Shop",
    "use shop",
    """create table T (p int, Id bigint comment 'key', v varchar(3), s struct<a: int>, q string)
       partitioned by (p, q) comment 'made' tblproperties (k = 'v')""",
    "!create table t (a int)",
    "!create table `a-b` (a int)",
    "!create table nowhere.t (a int)",
    "!create table e (a int) partitioned by (b)",
    "select count(*), current_database() from t",
    "insert into t values (1.9, 22, struct(3.5), 1, 'a'), (2, null, null, 1, 'b/c')",
    "insert into t partition (p = '2', q) (q, id) values ('a', 3), (null, 4)",
    "insert into t by name select 3 p, 'ab   ' v, 'a' q",
    "!insert into t values ('1', 'a', null, 1, 'a')",
    "!insert into t values (1)",
    "!insert into t by name select 1 other",
    "show partitions t",
    "select * from t",
    "insert overwrite t partition (p = 1, q) select 5, 'n', null, 'z'",
    "truncate table t partition (p = 3)",
    lambda it: it.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic"),
    "insert overwrite t select 6, 'd', null, 2, 'a'",
    "create view v (x comment 'kept') as select id from t where p < 3",
    "create temp view all_of as select * from t",
    "alter table t add columns (late date)",
    "describe t",
    "describe v",
    "show tblproperties t",
    lambda it: it.catalog.listColumns("t"),
    "!drop view t",
    "use default",
    "select * from all_of full join shop.v on id = x",
    """create table shop.c using csv options (header true) partitioned by (d)
       as select date'2026-01-31' d, 1 n""",
    saving("select 2 n, date'2026-02-01' d", "shop.c", "ignore"),
    lambda it: it.sql("select 3, date'2026-02-01'").write.insertInto("shop.c"),
    "select * from shop.c",
    "show create table shop.c",
    saving("select 1 a, 'x' b", "shop.s"),
    saving("select array(1) a, 'y' b", "shop.s", "overwrite"),
    saving("select 'z' b, array(2) a", "shop.s", "append"),
    "alter table shop.s rename to shop.r",
    "select * from shop.r",
    "!select * from shop.r version as of 0",
    "show tables in shop",
    lambda it: it.catalog.listTables("shop"),
    "!drop database shop",
    "drop database shop cascade",
    "!select * from shop.r",
]


def test_tables_of_plain_files_are_as_in_spark(spark, ours, lake):
    theirs = spark.newSession()
    for step in STEPS:
        assert outcome(ours, step) == outcome(theirs, step), step
    assert [it.name for it in lake.iterdir()] == ["_batchctl.catalog"]


@pytest.mark.parametrize("peer", [DeltaPeer, IcebergPeer])
def test_tables_with_a_log_are_written_by_name_and_read_as_they_were(ours, lake, peer):
    table, seen = peer(lake / "t"), []

    def holds(*expected):
        assert sorted(tuple(it.values()) for it in table.rows()) == list(expected)
        seen.append((table.version(), list(expected)))

    frame = ours.createDataFrame([(1, "a"), (2, "b")], "id int, p string")
    frame.writeTo("T").using(table.format).partitionedBy("p").create()
    holds((1, "a"), (2, "b"))
    ours.sql("insert overwrite t partition (p = 'a') select 3.2")
    ours.sql("select 'b' p, 4 id").writeTo("t").overwritePartitions()
    holds((3, "a"), (4, "b"))
    wider = ours.sql("select 5 id, 'c' p, true late").write
    wider.saveAsTable("t", mode="append", mergeSchema=True)
    holds((3, "a", None), (4, "b", None), (5, "c", True))
    ours.sql("create or replace table t as select sum(id) n from t")
    holds((12,))
    (first, oldest), (second, older) = seen[:2]
    assert rows(ours.sql(f"select * from t version as of {first} old")) == oldest
    assert rows(ours.read.option("versionAsOf", second).table("t")) == older
    ours.sql("drop table t")
    assert not (lake / "t").exists()


def test_iceberg_takes_partition_transforms_in_its_own_layout(ours, tmp_path):
    ours.conf.set("spark.sql.catalog.ice", "org.apache.iceberg.spark.SparkCatalog")
    ours.conf.set("spark.sql.catalog.ice.type", "hadoop")
    ours.conf.set("spark.sql.catalog.ice.warehouse", str(tmp_path))
    frame = ours.createDataFrame([(1, datetime.date(2026, 1, 31))], "id long, d date")
    keys = F.partitioning.months("d"), F.partitioning.bucket(4, "id")
    frame.writeTo("ice.db.t").partitionedBy(*keys).create()
    spec = IcebergPeer(tmp_path / "db" / "t").table().spec()
    assert [str(it.transform) for it in spec.fields] == ["month", "bucket[4]"]
    assert rows(ours.read.format("iceberg").load("ice.db.t")) == rows(frame)
    with pytest.raises(PySparkException, match="environment") as raised:
        ours.conf.set("spark.sql.catalog.ice.token", "SECRET")
    assert "SECRET" not in str(raised.value)


def test_only_a_managed_table_is_deleted_by_dropping_it(ours, lake, tmp_path):
    one = pa.table({"id": [1]})
    for path in [lake / "db.db" / "Found", lake / "db.db" / "own", tmp_path / "outside"]:
        write_deltalake(path, one)
    (lake / "db.db" / "notes").mkdir()
    pq.write_table(one, lake / "db.db" / "notes" / "a.parquet")
    ours.sql("create table if not exists db.own using delta location 'own'")
    ours.sql(f"create table db.outside location '{tmp_path}/outside'")
    assert [it.tableName for it in ours.sql("show tables in db").collect()] == [
        *["found", "outside", "own"]
    ]
    assert rows(ours.sql("select * from db.found, db.outside")) == [(1, 1)]
    with pytest.raises(AnalysisException, match="has other files"):
        ours.sql("create table db.notes (id int)")
    kept = [tmp_path / "outside", *(lake / "db.db").iterdir()]
    before = [contents(it) for it in kept]
    run(ours, f"drop table delta.`{tmp_path}/outside`; drop table db.own")
    run(ours, "drop table if exists db.own; drop database db cascade")
    assert [contents(it) for it in kept] == before
    assert not ours.catalog.databaseExists("db")


@pytest.mark.parametrize("format", ["parquet", "delta", "iceberg"])
def test_a_table_that_is_saved_by_its_path_into_a_warehouse_is_external(desk, ours, format):
    lake = desk / "spark-warehouse"
    ours.conf.set("spark.sql.warehouse.dir", str(lake))
    desk.write("select 1 id", table="t", format=format).ok()
    ours.sql("insert overwrite t values (2)")
    assert ours.catalog.getTable("t").tableType == "MANAGED"
    (lake / "t").rename(lake / "moved")
    ours.range(2).write.format(format).save(str(lake / "t"))
    run(ours, "alter table t set tblproperties (k = 'v'); insert into t values (2)")
    assert ours.catalog.getTable("t").tableType == "EXTERNAL"
    before = contents(lake / "t")
    run(ours, "drop table t purge; drop table moved")
    assert contents(lake / "t") == before and not (lake / "moved").exists()
    assert ours.catalog.listTables() == []


def test_a_job_that_comes_second_does_not_make_a_table_managed(desk):
    job = desk.job("select 1L id", table="t", format="delta", mode="append")
    held = desk.hold("commit-0", "run", job)
    write_deltalake(desk / "spark-warehouse/t", pa.table({"id": [2]}))
    desk.release("commit-0")
    held.finish().ok()
    desk.batchctl("run", "-e", "drop table t").ok()
    assert len(DeltaPeer(desk / "spark-warehouse/t").rows()) == 2


def test_a_job_file_names_a_table_of_a_hadoop_catalog(desk, ours):
    settings = {
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": desk.root,
    }
    job = desk.job("select 1 id", table="ice.db.t", mode="append")
    copy = desk.job(
        "select id + 1 id from t", {"t": {"table": "ice.db.t"}}, table="ice.db.t", mode="append"
    )
    for it in [job, copy]:
        desk.batchctl("run", it, *(f"--set={key}={value}" for key, value in settings.items())).ok()
    peer = IcebergPeer(desk / "db" / "t")
    assert sorted(it["id"] for it in peer.rows()) == [1, 2]

    for key, value in settings.items():
        ours.conf.set(key, str(value))
    ours.sql(f"restore ice.db.t to version as of {peer.table().snapshots()[0].snapshot_id}")
    for name in ["snapshots", "history"]:
        theirs = getattr(peer.table().inspect, name)()
        found = ours.table(f"ice.db.t.{name}").toArrow().cast(theirs.schema)
        assert found.to_pylist(maps_as_pydicts="strict") == theirs.to_pylist(
            maps_as_pydicts="strict"
        )
    with pytest.raises(PySparkException, match="metadata table `files`"):
        ours.sql(f"select * from {peer.name}.files")


def test_a_failed_create_leaves_the_name_as_it_was(ours, lake):
    failing = "as select 1 / id other from range(1)"
    ours.sql("create table old using json as select 1 n")
    for head in ["create table new", "create or replace table old"]:
        with pytest.raises(PySparkException, match="zero"):
            ours.sql(f"{head} {failing}")
    ours.sql("insert overwrite old values (2)")
    assert [it.name for it in ours.catalog.listTables()] == ["old"]
    assert ours.table("old").collect()[0].asDict() == {"n": 2}
    for words, statement in {
        "no name": "create table `../up` (c int)",
        "CHAR": "create table c (c char(2))",
        "DEFAULT": "create table c (c int default 1)",
        "CLUSTER BY": "create table c (c int) using delta cluster by (c)",
        "transform": "create table c (c int, d date) partitioned by (days(d))",
        "Delta or Iceberg": "delete from old",
        "RESTORE": "restore old version as of 0",
        "drop it first": "replace table old (n int) using delta",
    }.items():
        with pytest.raises(PySparkException, match=words):
            ours.sql(statement)


def test_a_killed_create_leaves_no_table_or_all_of_it(desk):
    # A folder that is not empty is committed to in steps.
    (desk / "lake" / "t").mkdir(parents=True)
    (desk / "lake" / "t" / ".keep").touch()
    create = "create table t using csv partitioned by (p) as select 1 n, '01' p"
    held = desk.hold("commit-step-manifest", "run", "-e", create, "--warehouse=lake")
    held.kill()
    held.finish()
    assert desk.rows("show tables", "--warehouse=lake") == []
    # The commit was decided, so whoever next wants the name finishes it.
    again = "create table if not exists t (other int); select * from t"
    assert desk.rows(again, "--warehouse=lake") == [(1, "01")]


def test_of_many_who_create_a_name_one_wins(ours, lake):
    def create(number):
        try:
            return ours.sql(f"create table t (c{number} int)") and f"c{number}"
        except AnalysisException as error:
            assert error.getCondition() == "TABLE_OR_VIEW_ALREADY_EXISTS"

    with ThreadPoolExecutor(6) as pool:
        winners = [it for it in pool.map(create, range(6)) if it]
        assert ours.table("t").columns == winners
        list(pool.map(lambda it: ours.sql(f"alter table t add columns (n{it} int)"), range(6)))
    assert len(ours.table("t").columns) == 7
    latest = max((lake / "_batchctl.catalog" / "default" / "t").glob("*.json"))
    latest.write_text(json.dumps(json.loads(latest.read_text()) | {"version": 2}))
    with pytest.raises(AnalysisException, match="a later batchctl"):
        ours.sql("drop table t")


def test_a_job_file_keeps_to_a_declared_table_and_creates_others(desk, ours):
    ours.conf.set("spark.sql.warehouse.dir", str(desk / "spark-warehouse"))
    ours.sql("""create table t (id int, s struct<a: int>, p int) partitioned by (p)
                clustered by (id) into 2 buckets""")
    ours.sql("alter table t add columns (s.b string)")
    desk.write("select 1 id, 7 p, named_struct('b', 'x') s", table="t", mode="append").ok()
    desk.write("select 1 id, 7 p, 2 other", table="t", mode="append").fails("other")
    desk.write("select * from t", {"t": {"table": "default.T"}}, table="copy", format="delta").ok()
    copied = DeltaTable(desk / "spark-warehouse" / "copy").to_pyarrow_table().to_pylist()
    assert copied == [{"id": 1, "s": {"a": None, "b": "x"}, "p": 7}]
    assert len(list((desk / "spark-warehouse" / "t").glob("p=7/*-bucket-00001.parquet"))) == 1


def test_a_warehouse_may_be_in_an_object_store(desk, seaweed):
    seaweed.s3.create_bucket(Bucket="names")
    desk.env |= seaweed.env
    script = """create database d; create table d.t (n int, p int) partitioned by (p);
        insert into d.t values (1, 2); create table d.u using delta as select * from d.t;
        create view d.v as select * from d.u; drop table d.t; select * from d.v"""
    assert desk.rows(script, "--warehouse=s3://names/lake") == [(1, 2)]
    keys = [it["Key"] for it in seaweed.s3.list_objects_v2(Bucket="names")["Contents"]]
    assert {it.split("/")[2] for it in keys if it.startswith("lake/d.db/")} == {"u"}
