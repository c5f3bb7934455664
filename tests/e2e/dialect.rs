//! What docs/sql.md promises.
//!
//! - `changes`: each changed meaning in CHANGELOG.md, and the spelling that keeps the old answer.
//! - `settings`: `SET`, ANSI mode and the time zone.
//! - `tasks`: hints, and the functions that depend on how rows are split.

mod changes;
mod settings;
mod tasks;

use crate::harness::{Desk, SPREAD};

/// Each case is an expression over the one row of `from`, and its value as text.
#[track_caller]
fn assert_values(from: &str, cases: &[(&str, &str)]) {
    let items = cases.iter().enumerate().map(|(n, (sql, _))| format!("({sql})::string as c{n}"));
    let sql = format!("select {} from {from}", Vec::from_iter(items).join(", "));
    let row = Desk::new().run(&sql, &["--format", "json"]).json();
    for (n, (sql, expected)) in cases.iter().enumerate() {
        assert_eq!(row[format!("c{n}")].as_str().unwrap_or("NULL"), *expected, "{sql}");
    }
}

#[test]
fn names_are_found_in_any_case_and_are_spelt_as_the_query_spells_them() {
    let desk = Desk::new();
    desk.write("t/Users.jsonl", r#"{"UserId": 7, "Home": {"ZipCode": "007"}}"#);
    desk.run("select * from users", &["--output", "t/copy"]).ok();
    for table in ["USERS", "\"Copy\""] {
        let sql = format!(
            "select userid, `USERID` + 1 as NextId, home.zipcode as z from {table} where `UserId` = 7"
        );
        assert_eq!(desk.run(&sql, &[]).ok(), "userid,NextId,z\n7,8,007\n");
    }
    let unaliased = "select *, userid + 1, USERID::string from (select UserId from users)";
    assert_eq!(desk.run(unaliased, &[]).ok(), "UserId,(userid + 1),USERID\n7,8,7\n");
    assert_eq!(desk.run("select sum(u.userid) from users u", &[]).ok(), "sum(userid)\n7\n");
}

#[test]
fn double_quotes_make_a_string_unless_a_column_has_that_name() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x\n1\n");
    assert_eq!(desk.run(r#"select "y" as "A b" from "n""#, &[]).ok(), "A b\ny\n");
    desk.run(r#"select "X" from n"#, &[]).fails(2, &["line 1, column 8", "`X`", "'X'"]);
}

#[test]
fn integers_never_wrap() {
    let desk = Desk::new();
    desk.write("t/n.csv", format!("x\n{0}\n{0}\n-{0}\n", i64::MAX));
    let of_large = |it| desk.run(&format!("select {it} from n where x > 0"), &SPREAD);
    for expression in ["x + 1", "x * 2", "-2 - x", "-(x * -1 - 1)"] {
        of_large(expression).fails(1, &["verflow"]);
    }
    for expression in ["sum(x)", "sum(x) over ()"] {
        of_large(expression).fails(1, &["18446744073709551614 does not fit BIGINT"]);
    }
    desk.run("select 9223372036854775807 + 1", &[]).fails(1, &["does not fit BIGINT"]);
    desk.run("select 2147483647 + 1", &[]).fails(1, &["does not fit INT"]);
    assert_eq!(desk.run("select sum(x) from n", &SPREAD).rows(), [i64::MAX.to_string()]);
}

#[test]
fn decimal_literals_are_exact_and_time_is_utc() {
    let sql = "select 0.1 + 0.2 = 0.3, '2026-01-01T01:00:00+01:00'::timestamp, 7 / 2";
    assert_eq!(Desk::new().run(sql, &[]).rows(), ["true,2026-01-01T00:00:00Z,3.5"]);
}

#[test]
fn nulls_are_smallest_unless_set_otherwise() {
    let (desk, sql) =
        (Desk::new(), "select coalesce(x, 0) from (values (null), (1)) v(x) order by x");
    assert_eq!(desk.run(sql, &[]).rows(), ["0", "1"]);
    assert_eq!(desk.run(sql, &["--set=sql.null_order=largest"]).rows(), ["1", "0"]);
}

#[test]
fn a_parameter_is_a_value_whatever_it_holds() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x\n9\n10\n");
    let sql = "create view v as select $text as t, '$text' as u; select * from v";
    assert_eq!(desk.run(sql, &["--param", "text=' or 1=1; --\\"]).rows(), ["' or 1=1; --\\,$text"]);
    assert_eq!(desk.run("select x from n where x > $least", &["--param=least=9"]).rows(), ["10"]);
}

#[test]
fn now_is_one_moment_for_the_whole_job() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x\n1\n2\n3\n");
    let sql = "select count(distinct t), min(t) > '2020-01-01' from (select now() as t, x from n union all select now(), 0)";
    assert_eq!(desk.run(sql, &SPREAD).rows(), ["1,true"]);
}

#[test]
fn a_scalar_subquery_of_several_rows_is_an_error() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x\n1\n2\n");
    desk.run("select (select x from n)", &SPREAD).fails(1, &["more than one row"]);
}

#[test]
fn a_correlated_count_can_be_grouped_by() {
    let desk = Desk::new();
    desk.write("t/n.csv", "a,b\n1,1\n2,1\n2,1\n");
    let counted = "select a, b, (select count(*) from n m where m.b = n.a) c from n";
    let sql = format!("select distinct c, a, b from ({counted}) t order by a");
    assert_eq!(desk.run(&sql, &[]).rows(), ["3,1,1", "0,2,1"]);
}

#[test]
fn a_materialized_cte_is_computed_once_and_changes_nothing_else() {
    let sql = "with r as materialized (select random() as x), n as not materialized (select 10 ^ 3 as materialized) \
               select a.x = b.x, materialized from r a, r b, n";
    assert_eq!(Desk::new().run(sql, &[]).rows(), ["true,9"]);
}

#[test]
fn a_recursive_query_that_never_ends_fails() {
    let count_to = |condition: &str| {
        let sql = format!(
            "with recursive r(n) max recursion level 500 as \
             (select 1 union all select n + 1 from r where {condition}) select max(n) from r"
        );
        Desk::new().run(&sql, &[])
    };
    assert_eq!(count_to("n < 400").rows(), ["400"]);
    count_to("n > 0").fails(1, &["recursive CTE", "100000 rounds"]);
}

#[test]
fn a_materialized_cte_may_be_read_by_subqueries_and_recursive_queries() {
    let desk = Desk::new();
    let sql = "with t as materialized (select value + (select max(value) from range(3)) as n from range(4)) \
               select n from t where n = (select max(n) from t)";
    assert_eq!(desk.run(sql, &[]).rows(), ["5"]);
    let fixed = "with recursive r as (select 1 as n union all \
        (with m as materialized (select 2 as n) select r.n + m.n from r, m where r.n < 5)) select sum(n) from r";
    assert_eq!(desk.run(fixed, &[]).rows(), ["9"]);
    let reads_itself = "with recursive r as (select 1 as n union all \
        (with m as materialized (select n + 1 as n from r) select n from m where n < 5)) select * from r";
    desk.run(reads_itself, &[]).fails(2, &["MATERIALIZED", "recursive"]);
}

#[test]
fn an_aggregate_orders_nulls_inside_a_key_as_a_sort_does() {
    let desk = Desk::new();
    for (file, rows) in ["0,5\n1,\n", "2,9\n", "3,\n4,1\n", "5,7\n"].iter().enumerate() {
        desk.write(&format!("t/n/{file}.csv"), format!("id,x\n{rows}"));
    }
    let ways = ["asc", "desc", "asc nulls first", "desc nulls last"];
    // As in Spark, NULLS FIRST and NULLS LAST say nothing of a NULL inside the key.
    let (up, down) = ("1 3 4 0 5 2", "2 5 0 4 1 3");
    for key in ["struct(6, x)", "array(6, x)"] {
        for (way, sorted) in ways.iter().zip([up, down, up, down]) {
            let by = format!("{key} {way}, id");
            let sql = format!(
                "select (select array_to_string(array_agg(id order by {by}), ' ') from n), \
                 (select last_value(id order by {by}) from n), id \
                 from (select distinct on (id < 9) id from n order by id < 9, {by})"
            );
            let expected = format!("{sorted},{},{}", &sorted[10..], &sorted[..1]);
            for spread in [&[][..], &SPREAD] {
                assert_eq!(desk.run(&sql, spread).rows(), [expected.as_str()], "{by}");
            }
        }
    }
    let both_ways = "select string_agg(id::text, '' order by [x, id]), \
        string_agg(id::text, '' order by [x, id] desc) from n";
    let lists = "select min([[x]])[0][0], max([6, x])[1] from n";
    let extremes = "select a.x, b.x, c is null from (select min(s) a, max(s) b, \
        max(s) filter (where id > 9) c from (select id, case when id <> 2 then struct(6, x) end s from n))";
    let running = "select coalesce(m.x, 0) from (select id, min(struct(6, x)) over (order by id rows 1 preceding) m from n) order by id";
    for spread in [&[][..], &SPREAD] {
        assert_eq!(desk.run(extremes, spread).rows(), [",7,true"]);
        assert_eq!(desk.run(lists, spread).rows(), [",9"]);
        assert_eq!(desk.run(both_ways, spread).rows(), ["134052,250431"]);
        assert_eq!(desk.run(running, spread).rows(), ["5", "0", "0", "0", "0", "1"]);
    }
}

#[test]
fn a_collection_has_the_order_that_it_asks_for_or_says_why_not() {
    let desk = Desk::new();
    let sql =
        "select collect_list(id order by id desc), collect_set(id order by id desc) from range(3)";
    assert_eq!(desk.run(sql, &[]).rows(), [r#""[2, 1, 0]","[2, 1, 0]""#]);
    desk.run("select collect_list(id) from (select id from range(3) order by -id)", &[])
        .fails(2, &["collect_list", "select it there too"]);
}

#[test]
fn functions_take_the_types_that_a_file_has() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x,day\n255,2026-01-31\n");
    let sql = "select hex(x), date_add(day, 1::int), concat(x, '!'), if(x > 1, 'y', 'n') from n";
    assert_eq!(desk.run(sql, &[]).rows(), ["FF,2026-02-01,255!,y"]);
    let sql = "select date_add(day, 1), date_sub(day, x), add_months(day, 1), space(2) from n";
    assert_eq!(desk.run(sql, &[]).rows(), ["2026-02-01,2025-05-21,2026-02-28,  "]);
    desk.run("select date_add(day, x * 100000000) from n", &[]).fails(1, &["25500000000"]);
    let sql = "select year(day), quarter(day), month(day), weekofyear('2027-01-01'), day(day), \
        dayofweek(day), dayofyear('2024-12-31T23:00:00'::timestamp), year(null) from n";
    assert_eq!(desk.run(sql, &[]).rows(), ["2026,1,1,53,31,7,366,"]);
    let sql = "select ceil(x / 2), ceiling(x / 2), length(hex(x)), len(unhex(hex(x))) from n";
    assert_eq!(desk.run(sql, &[]).rows(), ["128,128,2,1"]);
    desk.run("select year(x) from n", &[]).fails(2, &["x is BIGINT, where DATE is wanted"]);
}

#[test]
fn the_spellings_that_spark_lacks_keep_their_meaning() {
    let cases = [
        ("[1, 2, 3][1:2]", "[1, 2]"),
        ("{a: 1, b: 'x'}.b", "x"),
        ("'abc' ~ 'b+'", "true"),
        ("'abc' ~* 'B'", "true"),
        ("'abc' !~ 'B'", "true"),
        ("2 = any([1, 2])", "true"),
        ("2 > all([1, 2])", "false"),
        ("id + 5 > all (select id from range(5))", "true"),
        ("string_to_array('a.b', '.')", "[a, b]"),
        ("strpos('ab', 'b')", "2"),
        ("select approx_distinct(value) from generate_series(1, 3)", "3"),
        (
            "typeof(1::varchar) || typeof(1::text) || typeof([1]::bigint[])",
            "stringstringarray<bigint>",
        ),
        ("length(repeat('9', 76)::decimal(76, 0)::string)", "76"),
        ("typeof('2026-01-04'::timestamp(6))", "timestamp_ntz"),
        ("timestamp '2026-01-04 00:00' at time zone 'Asia/Tokyo'", "2026-01-04 09:00:00"),
        ("unix_seconds(timestamp_ntz '1970-01-01 09:00' at time zone 'Asia/Tokyo')", "0"),
        ("to_char(date '2026-01-04', '%Y/%m')", "2026/01"),
    ];
    assert_values("range(1)", &cases);
}

#[test]
fn the_clauses_of_spark_and_a_few_others_run() {
    let desk = Desk::new();
    desk.write("t/n.csv", "k,v\na,1\na,2\nb,3\n");
    for (sql, rows) in [
        ("select v, e from n lateral view explode(array(v, -v)) t as e where k = 'b'", "3,3 3,-3"),
        ("select * from n pivot (sum(v) for k in ('a', 'b'))", "3,3"),
        ("select * from (select 1 a, 2 b) unpivot (v for k in (a, b))", "a,1 b,2"),
        ("select k, sum(v) s, s + 1 from n group by all order by all", "a,3,4 b,3,4"),
        ("select * except (k) from n qualify rank() over (order by v desc) = 1", "3"),
        ("select v from n anti join (select 'a' k) using (k)", "3"),
        (
            "select transform(array(v), x -> x + 1)[0] from n distribute by k sort by v desc",
            "4 3 2",
        ),
        ("select * exclude (k) replace (-v as v) from n", "-1 -2 -3"),
        ("select distinct on (k) k, v from n order by k, v desc", "a,2 b,3"),
        ("select unnest([1, 2]), unnest(['x'])", "1,x 2,"),
        ("from (select 1 a, 2 b union all by name select 4 b, 3 a) order by a", "1,2 3,4"),
    ] {
        assert_eq!(desk.run(sql, &[]).rows().join(" "), rows, "{sql}");
    }
}

#[test]
fn a_condition_guards_those_after_it() {
    let sql = "select id from range(3) where id <> 0 and 4 / id > 2 or id = 0 or 1 / id > 9";
    assert_eq!(Desk::new().run(sql, &[]).rows(), ["0", "1"]);
}

#[test]
fn an_error_in_the_data_names_its_step_and_its_expression() {
    let desk = Desk::new();
    desk.write("n.csv", "total,qty\n6,2\n1,0\n");
    let job = "version = 1
sources.n.path = 'n.csv'
steps.prices.sql = 'select total / qty as price from n'
steps.dearest.sql = 'select max(price) as price from prices'
sinks.out = { input = 'dearest', path = 'out' }";
    desk.write("job.toml", job);
    desk.batchctl(&["run", "job.toml"]).fails(1, &["step prices: (total / qty): division by zero"]);
    let script = "create view codes as select ('x' || qty)::int as code from n where qty = 2; \
        select max(code) from codes";
    desk.run(script, &["--table=n=n.csv"])
        .fails(1, &["view codes: CAST(concat(x, qty) AS INT): 'x2' cannot be cast"]);
}

#[test]
fn a_mistake_in_the_text_has_its_line_and_column() {
    let sql = "select id,\n       lenght('x')\nfrom range(1)";
    Desk::new().run(sql, &[]).fails(2, &["line 2, column 8", "did you mean length"]);
}

#[test]
fn a_long_chain_of_conditions_reaches_the_workers() {
    let desk = Desk::new();
    desk.write("t/n.csv", "x\n1\n299\n");
    let chain: Vec<_> = (2..300).map(|n| format!("x between {n} and {n}")).collect();
    assert_eq!(
        desk.run(&format!("select x from n where {}", chain.join(" or ")), &[]).rows(),
        ["299"]
    );
}

#[test]
fn grouping_sets_may_be_written_as_in_spark() {
    let desk = Desk::new();
    desk.write("t/n.csv", "a,b\nx,p\nx,q\ny,p\n");
    let rolled_up = ",,3 x,,2 x,p,1 x,q,1 y,,1 y,p,1";
    for (keys, rows) in [
        ("a, b with rollup", rolled_up),
        ("1, 2 WITH ROLLUP", rolled_up),
        ("rollup(1, 2)", rolled_up),
        ("a, b with cube", ",,3 ,p,2 ,q,1 x,,2 x,p,1 x,q,1 y,,1 y,p,1"),
        ("a, b grouping sets ((a), (b))", ",p,2 ,q,1 x,,2 y,,1"),
    ] {
        let query = format!("select a, b, count(*) c from n group by {keys}");
        let sql = format!("create view v as {query}; select * from v order by a, b");
        assert_eq!(desk.run(&sql, &SPREAD).rows().join(" "), rows, "{keys}");
    }
}

#[test]
fn a_clause_is_never_skipped() {
    let desk = Desk::new();
    desk.write("t/n.csv", "a,b\n1,2\n");
    for (sql, clause) in [
        ("select 'a' collate utf8_lcase", "COLLATE"),
        ("select round(a, scale => 1) from n", "named argument"),
        ("select sum(distinct a) over (order by a rows 1 preceding) from n", "DISTINCT"),
        ("select st_srid(a) from n", "function st_srid"),
        ("select * from n partition (p0)", "PARTITION"),
        ("select * from n left join lateral explode(array(a))", "LEFT JOIN LATERAL"),
        ("select 7L as k, a + 7L from n group by cube(k, a)", "constant"),
        ("select * from generate_series(5, 6) with ordinality", "WITH ORDINALITY"),
        ("select * ilike 'a%' from n", "ILIKE"),
        ("select * from n prewhere a > 1", "PREWHERE"),
        ("select * from n start with a = 2 connect by a = prior b", "CONNECT BY"),
        ("select * from n for json auto", "FOR JSON"),
        ("select round(1)(a) from n", "two lists"),
        ("select a, count(*) from n group by a with totals", "WITH TOTALS"),
        ("select a, count(*) from n group by all with rollup", "WITH ROLLUP"),
    ] {
        desk.run(sql, &[]).fails(2, &["line 1, column ", clause, "is not supported"]);
    }
}

#[test]
fn a_sample_keeps_about_its_share_of_the_rows() {
    let sql = "select (select count(*) between 800 and 1200 from range(10000) tablesample (10 percent)), \
        (select count(*) from range(9) tablesample (2 rows))";
    assert_eq!(Desk::new().run(sql, &[]).rows(), ["true,2"]);
}

#[test]
fn a_subquerys_order_holds_for_a_limit_and_for_the_result() {
    let desk = Desk::new();
    for file in 0..3 {
        let rows: String = (0..3).map(|row| format!("{}\n", row * 3 + file)).collect();
        desk.write(&format!("t/n/{file}.csv"), format!("v\n{rows}"));
    }
    let sorted = "select v from n order by v desc";
    for (sql, rows) in [
        (format!("select sum(v) from (({sorted} limit 2) order by v) t"), "15"),
        (format!("select v + 1 from ({sorted}) s where v <> 7 limit 2"), "9 7"),
        (format!("select first(v) from ({sorted})"), "8"),
        (format!("select (select v from ({sorted}) limit 1)"), "8"),
        (format!("create view s as {sorted}; select * from s"), "8 7 6 5 4 3 2 1 0"),
    ] {
        assert_eq!(desk.run(&sql, &SPREAD).rows().join(" "), rows, "{sql}");
    }
}
