//! Hot keys and useless work in aggregates and sorts.

use super::*;

#[test]
fn distinct_values_of_a_hot_key_are_spread() {
    let desk = Desk::new();
    table(
        &desk,
        "x",
        "select value div 9000 as k, value % 700 as a, nullif(value % 300, 0) as b from range(10000)",
        2500,
    );
    let sql = "select k, count(distinct a), count(distinct b) filter (where a < 100), sum(distinct b), count(*),
        count(b), sum(a), avg(a) filter (where b = 1), max(b) from x group by k order by k";
    let expected = run(&desk, sql, "--set=adapt.distinct=false").rows;
    assert!(expected[0].starts_with("0,700,299,44850,9000,8970,"), "{expected:?}");
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    with_and_without(
        &desk,
        "distinct",
        sql,
        "--set=shuffle.partitions=3",
        &expected,
        "spread by value",
    );
    let nested = "select max(n), max(p + q) from (select count(*) as n, count(distinct a) as p, count(distinct b) as q from x group by k)";
    assert_eq!(run(&desk, nested, "").rows, ["9000,999"]);
    let none = "select count(distinct a), count(*), sum(b) from x where a < 0";
    with_and_without(&desk, "distinct", none, "", &["0,0,"], "for a set");
    let flags = "--set=join.hash_bytes=0";
    with_and_without(&desk, "distinct", none, flags, &["0,0,"], "spread by value");
}

#[test]
fn a_partial_aggregate_that_does_not_reduce_steps_aside() {
    let desk = Desk::new();
    table(&desk, "x", "select value as k from range(260000)", 130_000);
    let sql = "select max(n) from (select count(*) as n from x group by k)";
    with_and_without(&desk, "partial_aggregation", sql, "", &["1"], "passed on");
}

#[test]
fn a_sort_spreads_one_repeated_key() {
    let desk = Desk::new();
    table(
        &desk,
        "x",
        "select case when value % 10 = 0 then value else 5000 end as k from range(10000)",
        2500,
    );
    let mut sorted: Vec<_> = (0..10_000).map(|it| if it % 10 == 0 { it } else { 5000 }).collect();
    sorted.sort_unstable();
    let sorted: Vec<_> = sorted.iter().map(ToString::to_string).collect();
    let sorted: Vec<_> = sorted.iter().map(String::as_str).collect();
    let (sql, flags) = ("select k from x order by k", "--set=shuffle.partitions=8");
    let [with, without] = with_and_without(&desk, "skew", sql, flags, &sorted, "9001");
    assert_eq!([&with["outputs"][0]["files"], &without["outputs"][0]["files"]], [8, 2]);
}
