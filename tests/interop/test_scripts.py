"""Scripts of many statements, their reruns, and the tables that commands name in a warehouse."""

import json
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from desk import contents

WAREHOUSE = "--warehouse=lake"


def rows_of(path):
    return sorted(tuple(row.values()) for row in DeltaTable(path).to_pyarrow_table().to_pylist())


def test_statements_run_in_order_and_stop_at_the_first_that_fails(desk):
    (desk / "people.csv").write_text("id,name\n1,ann\n2,bo\n")
    (desk / "load.sql").write_text(
        """create database shop; use shop;
        create table people using delta as select * from given where id >= $least::int;
        create view named as select name from people; -- ; is no end here
        insert into people values (3, $name), (4, 'a;${b}');
        show tables like 'people';
        select * from named order by name;
        select 1,
          nosuch from people;
        delete from people;
        """
    )
    flags = ["--table=given=people.csv", "--param=least=2", "--param=name=o'); --", WAREHOUSE]
    ran = desk.batchctl("run", "load.sql", "--format=csv", *flags)
    ran.fails("line 8, column 11", "nosuch")
    assert ran.code == 2 and "the statement at line 7" in ran.stderr
    assert ran.stdout.splitlines() == [
        *["namespace,tableName,isTemporary", "shop,people,false"],
        *["name", "a;${b}", "bo", "o'); --"],
    ]
    assert rows_of(desk / "lake/shop.db/people") == [(2, "bo"), (3, "o'); --"), (4, "a;${b}")]
    failed = desk.query("select 1; select 1 / (id - 2) from shop.people", WAREHOUSE)
    assert (failed.code, failed.stdout) == (1, '{"1":1}\n')


@pytest.mark.parametrize(
    ("command", "rest", "words"),
    [
        (["run"], "\nselect (1", ["line 2", "expected"]),
        (["run"], "select $day", ["--param day="]),
        (["run"], "alter table t alter column a type bigint", ["ALTER COLUMN", "not supported"]),
        (["run"], "call system.migrate('t')", ["system.migrate", "not supported"]),
        (["run"], "set shuffle.partitions = 2", ["--set"]),
        (["run"], "create view v as select 1", ["default.v"]),
        (["run"], "create view v as select 1; set sql.ansi = false; from v", ["sql.ansi"]),
        (["run", "--output=out"], "show tables", ["--output", "query"]),
        (["run", "--dry-run"], "", ["--dry-run", "not supported"]),
        (["explain"], "", ["explain", "not supported"]),
        (["submit", "--detach"], "", ["--detach", "not supported"]),
        (["submit", "--id=k"], "alter table t rename to u", ["RENAME TO", "--id"]),
    ],
)
def test_a_script_is_refused_before_its_first_statement_runs(desk, command, rest, words):
    sql = f"create table t (a int) using delta; {rest}"
    desk.batchctl(*command, "-e", sql, WAREHOUSE).fails(*words)
    assert not (desk / "lake").exists()


def test_a_script_means_the_same_as_one_job_and_as_many(desk):
    (desk / "t.csv").write_text("n,at\n1,2026-01-01 12:00:00\n")
    views = """
        set SPARK.SQL.ANSI.ENABLED = 'false'; set time zone 'Asia/Tokyo';
        create view v(m) as select n from t; create view w as select m + 1 as m from v;
        create or replace view v as select m + 10 as m from v;
        create view if not exists w as select 0 as m;
    """
    query = """select v.m, w.m k, 1 / 0 z, "x" x, '${a}' y, hour(timestamp '2026-01-01 00:00:00Z') h
        from v, w"""
    expected = (11, 2, None, "x", "${a}", 9)
    assert desk.rows(views + query, t="t.csv") == [expected]
    assert desk.rows(f"{views} use default; {query}", t="t.csv") == [expected]
    desk.query('use default; select "n" from t', t="t.csv").fails("`n`", "'n'")


def test_one_query_over_a_catalog_is_one_job_and_job_files_name_tables(desk):
    table = desk / "lake/events"
    write_deltalake(table, pa.table({"id": [1], "day": ["a"]}), partition_by=["day"])
    append = desk.job("select 2L id, 'b' day", table="events", mode="append")
    desk.batchctl("run", append, WAREHOUSE).ok()
    assert rows_of(table) == [(1, "a"), (2, "b")]

    desk.env["BATCHCTL_WAREHOUSE"] = "lake"
    sources = {
        "first": {"table": "default.events", "version": 0},
        "latest": {"table": "events"},
    }
    sql = "select id from latest except select id from first"
    desk.write(sql, sources, table="added", format="delta").ok()
    assert rows_of(desk / "lake/added") == [(2,)]
    both = {"t": {"table": "events", "path": "lake/events"}}
    desk.write("from t", both, path="out").fails("sources.t", "not both")
    desk.write("from t", {"t": {"table": "nosuch"}}, path="out").fails("source t", "nosuch")

    sql = "create view v as from delta.`lake/events` version as of 0; from events except from v"
    assert desk.batchctl("explain", "-e", sql, "--json").json()["stages"]
    status = desk.batchctl("run", "-e", sql, "--output=out", "--json").json()
    assert status["outputs"][0]["rows"] == 1
    assert pq.read_table(desk / "out").to_pylist() == [{"id": 2, "day": "b"}]
    assert desk.batchctl("inspect", "default.events", "--json").json()["rows"] == 2
    desk.batchctl("vacuum", "default.nosuch").fails("nosuch")


NIGHT = [
    "create table totals (id int, n int) using delta",
    "drop table if exists staging",
    "create table staging using delta as select * from values (1, 1), (2, 5) as s(id, n)",
    "create view fresh as select * from staging",
    "insert into totals select * from fresh where id = 1",
    """merge into totals t using fresh s on t.id = s.id
       when matched then update set n = t.n + s.n when not matched then insert *""",
    "drop table staging",
]


@pytest.mark.parametrize("history", [1000, 1])
def test_a_rerun_goes_on_after_the_last_statement_that_was_done(desk, history):
    """With no history in the cluster, only the tables tell how far a run has come."""
    desk.env["BATCHCTL_HISTORY_JOBS"] = str(history)
    desk.cluster_up()

    def night(statements):
        if history == 1:
            desk.query("select 'this job pushes the last one out'").ok()
        return ["submit", "-e", ";\n".join(statements), WAREHOUSE, "--id=night"]

    for count in [1, 2, 3, 5]:
        desk.batchctl(*night(NIGHT[:count])).ok()
    # Mending a statement that has failed makes no other script of it.
    desk.batchctl(*night([*NIGHT[:5], "update totals set n = n / 0"])).fails("zero")

    dying = desk.hold("commit-0", *night(NIGHT))
    dying.kill()
    rerun = desk.start(*dying.args[1:])
    assert "waiting for job" in rerun.stderr.readline()
    desk.release("commit-0")
    rerun.finish().ok()
    assert rows_of(desk / "lake/totals") == [(1, 2), (2, 5)]
    assert not (desk / "lake/staging").exists()

    before = contents(desk / "lake")
    desk.batchctl(*night([f"-- again\n  {it}" for it in NIGHT])).ok()
    for changed in [[*NIGHT[:4], NIGHT[4].replace("= 1", "= 2")], ["delete from totals"]]:
        desk.batchctl(*night(changed)).fails("different script", "--id night")
    assert contents(desk / "lake") == before


def test_an_interrupt_cancels_the_statement_and_runs_no_more(desk):
    sql = "select count(*) from range(10000000000000) where id % 7 = 9; create database late"
    running = desk.start("run", "-e", sql, WAREHOUSE)
    assert running.stderr.readline().startswith("job ")
    running.send_signal(signal.SIGINT)
    assert running.finish().code == 130
    assert not (desk / "lake").exists()


def test_a_write_with_no_id_leaves_only_its_job_in_the_table(ours, tmp_path):
    ours.range(1).write.format("delta").save(str(tmp_path / "t"))
    actions = map(json.loads, (tmp_path / f"t/_delta_log/{0:020}.json").read_text().splitlines())
    assert [it["txn"]["appId"].split("/")[2] for it in actions if "txn" in it] == ["job"]
