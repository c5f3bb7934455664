//! How a join runs.

use rustix::process::Signal;

use super::*;
use crate::chaos::arena::Arena;
use crate::harness::signal;
use crate::tables::Table;

const HASHED: &str = "--set=join.broadcast_bytes=0";

fn facts_and_names() -> Desk {
    let desk = Desk::new();
    table(
        &desk,
        "facts",
        "select value div 4 as k, nullif(value % 4, 0) * value as n from range(40000)",
        5000,
    );
    table(&desk, "names", "select value as k, 'name ' || value as name from range(10000)", 5000);
    desk
}

#[test]
fn measured_sizes_choose_between_broadcast_hash_and_sort_merge() {
    let (desk, sql) =
        (facts_and_names(), "select count(name), count(n) from facts join names using (k)");
    let rows = ["40000,30000"];
    let [with, without] = with_and_without(&desk, "broadcast", sql, "", &rows, "KiB");
    assert!(total(&with, "rows") < 11_000 && total(&without, "rows") > 50_000);
    let flags = format!("{HASHED} --set=join.hash_bytes=1KB");
    with_and_without(&desk, "sort_merge", sql, &flags, &rows, "would hold");
    assert_eq!(told(&run(&desk, sql, HASHED).status, "sort_merge"), "");
    let [with, without] = with_and_without(&desk, "coalesce", sql, HASHED, &rows, "1 task");
    assert!(total(&with, "tasks") < total(&without, "tasks"));
}

#[test]
fn a_worker_builds_one_table_for_each_key_of_a_broadcast() {
    let desk = facts_and_names();
    table(&desk, "pairs", "select value as a, value * 2 as b from range(100)", 50);
    let sql = "select count(*), sum(x.b), sum(y.a) from facts join pairs x on k = x.a join pairs y on k = y.b";
    let ran = run(&desk, sql, "--set=adapt.join_order=false");
    assert_eq!(ran.rows, ["200,19600,4900"]);
    assert!(told(&ran.status, "broadcast").contains("worker's tasks: 2\""), "{}", ran.status);
}

#[test]
fn a_step_can_ask_to_be_broadcast() {
    let desk = facts_and_names();
    let keys = "[steps.all_names]\nsql = 'select * from names'\nbroadcast = true";
    let (out, sql) = (
        Table::new(&desk, "out", "parquet"),
        "select count(name) from facts join all_names using (k)",
    );
    let status =
        out.start(&["run", "--json", HASHED, SPREAD[0], SPREAD[1]], sql, keys).wait().json();
    assert_eq!(
        (rows_of(&desk, "out"), told(&status, "broadcast").lines().count()),
        (vec!["40000".into()], 1)
    );
}

#[test]
fn a_join_that_lost_its_equality_gets_a_warning() {
    let desk = Desk::new();
    table(&desk, "a", "select value as k from range(100000)", 100_000);
    let explain = |on: &str| {
        let sql = format!("select count(*) from a join a b on {on}");
        desk.batchctl(&["explain", "--tables=t", "-e", &sql]).ok()
    };
    assert!(explain("a.k = b.k or a.k = -b.k").contains("warning: a join has no equality"));
    assert!(!explain("a.k = b.k").contains("warning"));
    let ran = desk.run("select a.k from a join a b on a.k < b.k limit 1", &[]);
    assert!(ran.stderr.contains("warning: stage 0: a join has no equality"), "{ran:?}");
}

#[test]
fn the_other_side_of_an_empty_one_does_not_run() {
    let desk = facts_and_names();
    let sql = "select count(*) from facts join names using (k) where name = 'nobody'";
    let [with, without] = with_and_without(&desk, "empty", sql, "", &["0"], "gave no rows");
    assert!(!with.to_string().contains("scan facts") && without.to_string().contains("scan facts"));
    let kept = "select count(*) from facts left join (select * from names where name = 'nobody') using (k)";
    assert_eq!(run(&desk, kept, "").rows, ["40000"]);
}

#[test]
fn null_keys_are_left_out_or_spread() {
    let desk = facts_and_names();
    let sql =
        |kind| format!("select count(*), count(n) from facts {kind} join names on n = names.k");
    let flags = format!("{HASHED} --set=shuffle.partitions=4");
    let reference = |kind| desk.run(&sql(kind), &[]).rows().remove(0);
    for (kind, words) in
        [("inner", "left out for a NULL key: 10000"), ("full", "spread for a NULL key: 10000")]
    {
        with_and_without(&desk, "null_keys", &sql(kind), &flags, &[&reference(kind)], words);
    }
}

#[test]
fn a_selective_side_filters_the_other_before_it_is_read_or_shuffled() {
    let desk = facts_and_names();
    let sql = "select count(*), sum(c) from (select k, count(*) as c from facts group by k) join names using (k)
        where name in ('name 10', 'name 20', 'name 1200')";
    let flags = "--set=join.filter_bytes=0";
    let [with, without] = with_and_without(&desk, "filter", sql, flags, &["3,12"], "3 rows");
    assert!(total(&with, "rows") < 100 && total(&without, "rows") > 10_000, "{with}");
    let scanned = |status| {
        stages(status).find(|it| it["label"].to_string().contains("scan facts")).unwrap()["scan_bytes"].as_u64().unwrap()
    };
    assert!(scanned(&with) * 4 < scanned(&without));
}

#[test]
fn a_filter_computes_no_key_that_a_where_guards() {
    let desk = facts_and_names();
    let sql = "select count(b.q) from (select * from names where name = 'name 2') a
        left join (select 10 div k as q from facts where k % 100 = 5) b on a.k = b.q";
    let flags = format!("{HASHED} --set=join.filter_bytes=0");
    with_and_without(&desk, "filter", sql, &flags, &["4"], "1 rows");
}

#[test]
fn a_filter_skips_partition_folders() {
    let desk = facts_and_names();
    let by_day = "partition_by = ['day']";
    Table::new(&desk, "t/days", "parquet")
        .write("select (k % 8)::text as day, n from facts", by_day)
        .ok();
    let sql = "select count(n) from days join (select k::text as day from names where name = 'name 3') s using (day)";
    let flags = format!("{HASHED} --set=join.filter_bytes=0");
    let [with, without] = with_and_without(&desk, "filter", sql, &flags, &["3750"], "1 rows");
    let scanned = |status| {
        stages(status).find(|it| it["label"].to_string().contains("scan days")).unwrap()["scan_bytes"].as_u64().unwrap()
    };
    assert!(scanned(&with) * 6 < scanned(&without), "{with}");
}

/// Key 0 holds nine tenths of `rows`.
fn hot_and_keys(desk: &Desk, rows: u64) {
    table(
        desk,
        "hot",
        &format!(
            "select case when value % 10 = 0 then value % 1000 else 0 end as k from range({rows})"
        ),
        rows / 8,
    );
    table(desk, "keys", "select value as k from range(1000)", 500);
}

const BY_KEY: &str = "select count(*), sum(n), max(n) from (select k, count(*) as n from hot join keys using (k) group by k)";

#[test]
fn a_hot_key_is_split_and_is_still_one_group() {
    let desk = Desk::new();
    hot_and_keys(&desk, 1_000_000);
    let flags = format!("{HASHED} --set=join.skew_bytes=1MB");
    with_and_without(&desk, "skew", BY_KEY, &flags, &["100,1000000,901000"], "1 of 8 partitions");
}

#[test]
fn a_split_partition_survives_its_shuffle_node_after_one_slice() {
    let arena = Arena::new(1, 1, 1);
    hot_and_keys(&arena, 100_000);
    arena.arm("push-2");
    let flags = ["--set=shuffle.partitions=1", "--set=join.skew_bytes=100KB", HASHED];
    let job = arena.launch(BY_KEY, &flags);
    // A second worker runs the other slices while one is held.
    arena.held_at("push-2");
    arena.add(&["worker"]);
    arena.wait_for_tasks(2, 1);
    signal(arena.pid("shuffle-1"), Signal::KILL);
    arena.add(&["shuffle"]);
    arena.release("push-2");
    let status = job.wait().json();
    assert!(
        !told(&status, "skew").is_empty()
            && status["stages"][2]["tasks_recomputed"].as_u64() > Some(0),
        "{status}"
    );
    assert_eq!(rows_of(&arena, "lake/out"), ["100,100000,90100"]);
}
