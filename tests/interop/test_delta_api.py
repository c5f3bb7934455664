"""Delta's `DeltaTable`, `df.mergeInto`, and the statements that keep a table in shape."""

import textwrap

import deltalake
import pyarrow as pa
import pytest
from delta.connect.tables import DeltaTable
from pyiceberg.table import StaticTable
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql.connect import functions as F

RETENTION_CHECK = "spark.databricks.delta.retentionDurationCheck.enabled"


def rows_of(path):
    rows = deltalake.DeltaTable(path).to_pyarrow_table().to_pylist()
    return sorted(tuple(row.values()) for row in rows)


def test_rows_are_changed_and_restored(ours, tmp_path):
    path = str(tmp_path / "t")
    assert not DeltaTable.isDeltaTable(ours, path)
    with pytest.raises(AnalysisException, match="not a Delta table"):
        DeltaTable.forPath(ours, path).toDF().count()
    deltalake.write_deltalake(path, pa.table({"id": [1, 2, 3, 4, 5], "n": [10, 20, 30, 40, 50]}))
    assert DeltaTable.isDeltaTable(ours, path)

    table = DeltaTable.forPath(ours, path)
    source = ours.sql(
        "select * from values (1L, 1L, 'a'), (2L, 0L, 'b'), (6L, 6L, 'c') s(id, n, x)"
    )
    merge = table.alias("t").merge(source.alias("s"), F.col("t.id") == source["id"])
    merge.whenMatchedDelete("s.n = 0").whenMatchedUpdate(set={"n": "t.n + s.n"})
    merge.whenNotMatchedInsertAll().whenNotMatchedBySourceDelete("t.id = 3")
    merge.whenNotMatchedBySourceUpdate(set={"t.n": F.lit(0)}).withSchemaEvolution().execute()
    table.update("id = 4", {"n": F.col("id") * 2})
    table.delete(F.col("id") == 5)
    assert rows_of(path) == [(1, 11, None), (4, 8, None), (6, 6, "c")]

    into = source.alias("s").mergeInto(f"delta.`{path}`", F.expr(f"`{path}`.id = s.id"))
    into.whenMatched().update({"x": F.col("s.x")}).whenNotMatched().insertAll().merge()
    assert rows_of(path) == [(1, 11, "a"), (2, 0, "b"), (4, 8, None), (6, 6, "c")]

    assert table.restoreToVersion(0).first().num_restored_files == 1
    assert rows_of(path) == [(1, 10), (2, 20), (3, 30), (4, 40), (5, 50)]
    theirs = [(it["version"], it["operation"]) for it in deltalake.DeltaTable(path).history(3)]
    assert [(it.version, it.operation) for it in table.history(3).collect()] == theirs
    with pytest.raises(PySparkException, match="generate"):
        table.generate("symlink_format_manifest")


def test_a_table_is_built_altered_compacted_and_vacuumed(ours, tmp_path):
    path = tmp_path / "it's ${x}"
    builder = DeltaTable.createIfNotExists(ours).location(str(path)).comment("it's")
    builder.addColumn("id", "int", nullable=False, comment="a\\b").addColumn("s", "struct<a: int>")
    table = builder.addColumn("day", "string").partitionedBy("day").property("k", "v").execute()
    frame = ours.sql("select 1 id, named_struct('a', 1) s, explode(array('a', 'b')) day")
    for _ in range(2):
        frame.write.format("delta").mode("append").save(str(path))
    metrics = table.optimize().where("day = 'a'").executeZOrderBy("id").first().metrics
    assert (metrics["numFilesAdded"], metrics["numFilesRemoved"]) == (1, 2)

    with pytest.raises(PySparkException, match=RETENTION_CHECK):
        table.vacuum(0)
    ours.conf.set(RETENTION_CHECK, "false")
    table.vacuum(0)
    assert len(list(path.rglob("day=*/*.parquet"))) == 3

    path = path.rename(tmp_path / "t")
    alter = f"alter table delta.`{path}`"
    ours.sql(f"{alter} add columns (s.b string comment 'new' first, n long after id)")
    ours.sql(f"{alter} set tblproperties (owner.team = 'x')")
    ours.sql(f"{alter} unset tblproperties if exists ('k', 'absent')")
    theirs = deltalake.DeltaTable(path)
    fields = theirs.schema().fields
    assert [it.name for it in fields] == ["id", "n", "s", "day"]
    assert (fields[0].nullable, fields[0].metadata) == (False, {"comment": "a\\b"})
    assert [it.name for it in fields[2].type.fields] == ["b", "a"]
    detail = ours.sql(f"describe detail '{path}'").first()
    assert (detail.id, detail.description) == (theirs.metadata().id, "it's")
    assert detail.properties == theirs.metadata().configuration == {"owner.team": "x"}
    assert (detail.partitionColumns, detail.numFiles) == (["day"], 3)
    assert detail.sizeInBytes == sum(it.stat().st_size for it in path.rglob("day=*/*.parquet"))


def test_iceberg_procedures_are_the_same_statements(ours, tmp_path):
    def theirs():
        latest = max(tmp_path.glob("t/metadata/*.metadata.json"), key=lambda it: it.stat().st_mtime)
        return StaticTable.from_metadata(str(latest))

    ours.conf.set("spark.sql.catalog.ice.type", "hadoop")
    ours.conf.set("spark.sql.catalog.ice.warehouse", str(tmp_path))
    tmp_path = tmp_path / "db"
    ours.sql("create database ice.db")
    ours.sql("create table ice.db.t using iceberg as select 1 id")
    first = theirs().current_snapshot().snapshot_id
    ours.sql("insert into ice.db.t values (2)")
    ours.sql("call ice.system.rewrite_data_files(table => 'db.t', sort_order => 'id desc')")
    assert theirs().scan().to_arrow()["id"].to_pylist() == [2, 1]
    ours.sql(f"call ice.system.rollback_to_snapshot('ice.db.t', {first})")
    ours.conf.set(RETENTION_CHECK, "false")
    ours.sql("call ice.system.expire_snapshots('db.t', current_timestamp(), 1)")
    assert theirs().scan().to_arrow()["id"].to_pylist() == [1]
    assert len(theirs().snapshots()) == len(list(tmp_path.glob("t/data/*"))) == 1


def test_a_program_has_the_usual_preamble_and_the_tables_of_its_command_line(desk):
    program = """
        import pyspark
        from delta import *
        from pyspark.errors import AnalysisException

        builder = (
            pyspark.sql.SparkSession.builder.appName("upsert")
            .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
            .config(
                "spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog"
            )
        )
        spark = configure_spark_with_delta_pip(builder).getOrCreate()
        try:
            DeltaTable.forPath(spark, "absent")
        except AnalysisException:
            print("absent")
        DeltaTable.createIfNotExists().tableName("counts").addColumn("n", "long").execute()
        table = DeltaTable.forName(spark, "counts")
        table.merge(spark.table("given"), "false").whenNotMatchedInsertAll().execute()
        print(table.toDF().count())
    """
    (desk / "job.py").write_text(textwrap.dedent(program))
    (desk / "given.csv").write_text("n\n7\n")
    ran = desk.batchctl("run", "job.py", "--warehouse=lake", "--table=given=given.csv")
    assert ran.ok() == "absent\n1\n"
    assert rows_of(desk / "lake/counts") == [(7,)]
