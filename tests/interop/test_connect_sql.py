"""`spark.sql`, temporary views, the catalog and `show()`, beside a classic session of Spark's."""

import datetime

import pytest
from pyspark.errors import AnalysisException, ParseException, UnsupportedOperationException

TABLE = "create temp view t as select * from values (1, 'x'), (2, 'y'), (3, 'x') v(a, b)"


@pytest.fixture
def both(spark, ours):
    """Asserts that a function of a session gives the same in Spark's and in ours."""
    theirs = spark.newSession()
    theirs.conf.set("spark.sql.session.timeZone", "UTC")

    def compare(program):
        expected = program(theirs)
        assert program(ours) == expected
        return expected

    yield compare
    theirs.catalog.clearCache()


def outcome(session, step):
    """What a statement or a function of a session gives."""
    answer = session.sql(step) if isinstance(step, str) else step(session)
    return (answer.dtypes, answer.collect()) if hasattr(answer, "dtypes") else answer


def failing(step):
    """A step that gives the class and the condition of the error that `step` must raise."""

    def run(session):
        with pytest.raises(AnalysisException) as raised:
            outcome(session, step)
        return isinstance(raised.value, ParseException), raised.value.getCondition()

    return run


def in_turn(both, *steps):
    for step in steps:
        both(lambda session, step=step: (step, outcome(session, step)))


def test_show_prints_values_and_tables_as_spark_does(both, capsys):
    values = r"""
        select null n, x'41ff' b, array(x'41', null) ab, map('a', null, 'b', 1e10) m, 0.00000001 d,
            named_struct('a', null, 'b', array(1.5f)) s, interval 3 hour i, make_interval(1, 2) c,
            parse_json('"x"') v, array(parse_json('{"a":null}')) av, timestamp_seconds(0) t,
            array(timestamp'2020-07-01 00:00:00.5Z') ts, 'a\tb\nc\u0007' `e\f`, 'ab😀語' `日本`
    """

    def program(session):
        session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        session.conf.set("spark.sql.ansi.enabled", "false")
        wide = session.sql(values)
        wide.show(truncate=False)
        wide.show(truncate=3)
        wide.show(truncate=6, vertical=True)
        tall = session.sql("select id, -id as id, id as `a\nb` from range(30) order by 2")
        tall.show()
        tall.show(1, vertical=True)
        tall.limit(2).select().show()
        tall.where("false").show(vertical=True)
        session.conf.set("spark.sql.repl.eagerEval.enabled", "true")
        session.conf.set("spark.sql.repl.eagerEval.maxNumRows", "1")
        html = session.sql("select '<b>&\"' as `<` from range(2)")._repr_html_()
        return capsys.readouterr().out, html

    both(program)


def test_the_servers_tree_of_a_schema_is_sparks(spark, ours):
    query = """select named_struct('a', array(named_struct('x', 1Y)), 'm', map(1S, array(1L))) s,
        1.0 d, interval 1 day as `a\nb`, cast(null as timestamp_ntz) z"""
    plan, schema = ours.sql(query)._plan.to_proto(ours.client), spark.sql(query)._jdf.schema()
    for level in (1, 3, 9):
        tree = ours.client._analyze(method="tree_string", plan=plan, level=level).tree_string
        assert tree == schema.treeString(level)


def test_parameters_are_values_and_never_text(both):
    named = {"text": "x' or '1'='1", "n": 2, "day": datetime.date(2026, 7, 15), "of": "t", "a": "a"}
    query = """select :text, 'a' :text c, :n + 1, :day + interval :n day d, identifier(:a), "b",
        ':n' e, parse_json('{"n":7}'):n::int f from identifier(:of) where b != :text
        order by a limit :n"""
    in_turn(
        both,
        TABLE,
        lambda it: it.sql(query, named),
        lambda it: it.sql("select ?, '?', count(?) n from t group by (?), ?", [1.5, None, "k", 1]),
        lambda it: it.sql("select a from {t} join {u} on a = id", t=it.table("t"), u=it.range(2)),
        failing(lambda it: it.sql("select :N", {"n": 1})),
        failing(lambda it: it.sql("select ?, ?", [1])),
        "set my.key = 7;",
        "select '${my.key}' a, ${hivevar:my.key} b, '${unset}' c, '${other:key} ${ a}' d",
    )


def test_strings_in_dataframes_are_sql(both):
    def program(session):
        session.sql(TABLE)
        rows = session.table("T").where('b = "x" and T.a in (select a - 1 from t)')
        items = ["*", "a + 1 c", "posexplode(array(a)) as (p, q)", "(select max(a) from t) as m"]
        return rows.selectExpr(*items)

    in_turn(both, program)


def test_a_registered_function_goes_before_all_but_sparks_own(both):
    def program(session):
        session.udf.register("Trim", lambda text, times: text * times)
        session.udf.register("gcd", lambda text, times: text * times)
        listed = session.sql("show user functions").collect()
        exists = [session.catalog.functionExists(it) for it in ("TRIM", "abs", "unheard_of")]
        return listed, exists, session.sql("select trim(' ab '), gcd('ab', 2)").collect()

    both(program)


def test_a_view_of_sql_follows_the_views_that_it_reads(both):
    in_turn(
        both,
        "create temp view v (a comment 'first', b) as select 1, 'x'",
        "create temp view U as select * from v",
        failing("create temp view v as select 2"),
        failing("create temp view w (a, b) as select 1"),
        failing("create temp view w as select 1 a, 2 A"),
        "describe v",
        "create or replace temp view v as select 'y' b, 0 c, 7 a",
        "with v as (select 0 d), w as (from v) from (with u as (select 1 c) from u) i, u, w",
        failing("create or replace temp view v as select * from u"),
        "create or replace temp view v as select 'y' b, 'seven' a",
        failing("select * from u"),
        "drop view v",
        failing("select * from u"),
        failing("drop view v"),
        "drop table if exists v",
        failing("select * from v )"),
    )


def test_a_dataframe_keeps_the_view_that_it_has_read(both):
    def program(session):
        session.range(1).createTempView("v")
        by_name, by_query = session.table("v"), session.sql("select id + 1 as id from v")
        by_name.union(by_query).createOrReplaceTempView("v")
        all_rows = by_name.union(by_query).union(session.sql("table v"))
        return session.catalog.dropTempView("V"), sorted(all_rows.collect())

    both(program)


def test_a_long_chain_of_views_is_planned_once_each(ours):
    # With each view written out where it is read, the last would have 2 ** 40 parts.
    ours.sql("create temp view v0 as select 0L n")
    for number in range(40):
        ours.sql(
            f"create temp view v{number + 1} as "
            f"select max(n) + 1 n from (table v{number} union all table v{number})"
        )
    ours.sql("create or replace temp view v0 as select 100L n")
    assert ours.table("v40").dtypes == [("n", "bigint")]
    assert ours.table("v3").first().n == 103


def test_the_catalog_lists_temporary_views(both, ours, connect_url):
    in_turn(
        both,
        TABLE,
        "create global temp view Shared as select array(1) a",
        lambda it: it.range(1).createTempView("`a b`"),
        failing(lambda it: it.range(1).createTempView("t")),
        "show tables in global_temp like 's*|T'",
        "show views",
        "show databases",
        "show columns in t",
        "show functions like 'acos*'",
        failing("show tables in nowhere"),
        "describe global_temp.shared",
        "describe t b",
        "describe select 1.0 d",
        "use default",
        failing("use nowhere"),
        failing("select * from shared"),
        failing("select * from default.t"),
        lambda it: it.catalog.listTables("global_temp"),
        lambda it: it.catalog.getTable("T"),
        lambda it: it.catalog.listColumns("t"),
        lambda it: it.catalog.listCatalogs(),
        lambda it: [it.catalog.tableExists(name) for name in ("t", "shared", "global_temp.shared")],
        lambda it: (it.catalog.currentDatabase(), it.catalog.databaseExists("global_temp")),
    )
    other = type(ours).builder.remote(connect_url).create()
    assert [it.name for it in other.catalog.listTables("global_temp")] == ["shared"]
    other.stop()
    both(lambda it: [it.catalog.dropGlobalTempView("shared") for _ in range(2)])


def test_statements_change_settings(both):
    in_turn(
        both,
        "set time zone 'Europe/Berlin'",
        "set spark.sql.ansi.enabled=false",
        "select cast('x' as int) n, string(timestamp_seconds(0)) t",
        "set `a b` = 'c' -- d",
        "reset spark.sql.ansi.enabled",
        "set spark.sql.ansi.enabled",
        "reset",
        "set `a b`",
    )


def test_a_cached_view_is_computed_once(ours):
    ours.sql("cache table dice as select uuid() id")
    first = ours.table("dice").collect()
    assert ours.catalog.isCached("dice") and ours.sql("from dice").collect() == first
    ours.sql("uncache table dice")
    assert not ours.catalog.isCached("dice") and ours.sql("from dice").collect() != first


def test_sql_reads_files_by_their_paths(both, tmp_path):
    (tmp_path / "a.csv").write_text("n;s\n1;x\n")
    (tmp_path / "a.json").write_text('{"j": [1]}\n')
    options = f"path '{tmp_path}/a.csv', header true, 'sep' = ';'"
    in_turn(
        both,
        f"create temp view c (n int, s string) using csv options ({options})",
        f"select * from c, JSON.`{tmp_path}/a.json` j",
        failing(f"select * from parquet.`{tmp_path}/missing`"),
    )


@pytest.mark.parametrize("words", ["CREATE FUNCTION", "LOAD", "DESCRIBE FUNCTION", "SET VAR"])
def test_other_statements_are_refused_by_name(ours, words):
    with pytest.raises(UnsupportedOperationException, match=f"{words} is not supported"):
        ours.sql(f"{words.lower()} t as select 1")


PIPES = [
    "select a from t |> where t.a > 1",
    "from t |> extend a + 1 c, c + 1 as d, sum(a) over () s |> where t.a > 1",
    "from t |> set A = a + 1, a = a * 2 |> drop t.b |> as u |> select u.*",
    "select named_struct('x', 1, 'y', 2) s |> drop s.x",
    "from t |> select b, sum(a) group by b |> select distinct 1 one",
    "from t |> aggregate sum(a), count(*) n group by upper(b) as u, a > 1",
    "from t |> aggregate sum(a) s group by 2, 1 as one |> where s > 2",
    "from t |> aggregate group by b |> aggregate count(*) n",
    "from t |> order by a desc |> limit 2 offset 1 |> limit 1",
    "from t |> left join (select 1 a, 5 c) u using (a) |> where a < 3 |> select c, u.a",
    "from t |> except (select 1, 'x') |> intersect table t |> select a union all select 9",
    "select 1 a union all select 2 |> where a > 1 |> tablesample (100 percent)",
    "from t |> pivot (sum(a) for b in ('x', 'y')) |> unpivot (v for k in (x, y))",
    "with c as (from t |> where a > 1) select ((from c) |> aggregate max(a)) m |> select m | 4 n",
]


def test_the_pipe_operator(both, desk):
    each = (f"select {n} n, to_json(struct(*)) j from ({it})" for n, it in enumerate(PIPES))
    query = " union all ".join(each) + " order by n, j"
    in_turn(both, TABLE)
    rows = both(lambda it: [tuple(row) for row in it.sql(query).collect()])
    assert desk.rows(f"{TABLE}; {query}") == rows


@pytest.mark.parametrize(
    "step", ["where b = 'x'", "order by b", "set b = 1", "drop b", "extend sum(a)", "aggregate a"]
)
def test_a_pipes_step_sees_only_the_columns_of_the_one_before(spark, ours, step):
    for session in (spark, ours):
        with pytest.raises(AnalysisException):
            session.sql(f"from values (1, 'x') t(a, b) |> select a |> {step}")
