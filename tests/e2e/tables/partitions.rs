//! Hive's folders: their names, how many there are, and which a query opens.

use super::{Table, by_p, values};
use crate::harness::{Cluster, Desk, SPREAD};
use crate::output::shuffled_ids;

pub const AWKWARD: &str = "select * from (values (1, 'a/b'), (2, '50%'), (3, 'x=y'), (4, 'é +?#'), (5, '..'), (6, '%41'), (7, ''), (8, null)) v(n, p)";

pub fn try_awkward_values(table: Table) {
    table.write(AWKWARD, &by_p("append")).ok();
    table.write(AWKWARD, &by_p("overwrite-partitions")).ok();
    // Hive's layout has no empty string.
    assert_eq!(table.rows("n || coalesce(p, '!')"), "1a/b 250% 3x=y 4é +?# 5.. 6%41 7! 8!");
    let matching = "select sum(n) from x where p in ('a/b', '50%', 'x=y', '%41') or p is null";
    assert_eq!(table.ask(matching).rows(), ["27"]);
}

#[test]
fn the_hour_that_repeats_makes_two_partitions() {
    let desk = Desk::new();
    let moment =
        "arrow_cast(1792888200 + value * 3600, 'Timestamp(Second, Some(\\\"Europe/Berlin\\\"))')";
    let table = Table::new(&desk, "x", "parquet");
    table.write(&format!("select value as n, {moment} as p from range(2)"), &by_p("append")).ok();
    assert_eq!(table.rows("p"), "2026-10-25 00:30:00 2026-10-25 01:30:00");
}

#[test]
fn awkward_partition_values_read_back() {
    for format in ["parquet", "json", "delta"] {
        try_awkward_values(Table::new(&Desk::new(), "x", format));
    }
}

#[test]
fn a_filter_keeps_other_partitions_from_being_opened() {
    for format in ["parquet", "csv", "delta"] {
        let desk = Desk::new();
        let table = Table::new(&desk, "t/x", format);
        table.write(&values("1a 2b 3c 4d"), &by_p("append")).ok();
        for folder in ["t/x/p=a", "t/x/p=d"] {
            let file = format!("{folder}/{}", desk.list(folder)[0]);
            let size = std::fs::metadata(desk.path(&file)).unwrap().len();
            desk.write(&file, vec![0xff; size as usize]);
        }
        let sql = "select sum(n) from x where p > 'a' and upper(p) <> 'D'";
        assert_eq!(table.ask(sql).rows(), ["5"]);
        assert!(desk.batchctl(&["explain", "--tables=t", "-e", sql]).ok().contains("files=2 of 4"));
        table.ask("select sum(n) from x").fails(1, &["p=a"]);
    }
}

#[test]
fn a_column_that_only_some_partitions_have_is_found() {
    let desk = Desk::new();
    let table = Table::new(&desk, "x", "parquet");
    table.write("select 1 as n, 'old' as gone, 'a' as p", &by_p("append")).ok();
    table.write("select 2 as n, 'new' as added, 'b' as p", &by_p("append")).ok();
    assert_eq!(table.rows("n, gone, added"), "1,old, 2,,new");
    assert_eq!(table.ask("select n, gone from x where p = 'b'").rows(), ["2,"]);
    assert_eq!(table.ask("select n, added from x where p = 'a'").rows(), ["1,"]);
}

#[test]
fn a_partition_never_gets_a_second_spelling() {
    let desk = Desk::new();
    let table = Table::new(&desk, "x", "parquet");
    table.write(&values("101"), &by_p("append")).ok();
    table.write("select 2 as n, 1 as p", &by_p("overwrite-partitions")).fails(2, &["p=01", "p=1"]);
}

#[test]
fn many_tasks_make_one_file_for_each_partition_and_too_many_are_refused() {
    let cluster = Cluster::new();
    shuffled_ids(&cluster, 6000);
    let table = Table::new(&cluster, "lake/x", "parquet");
    let submit = |key: &str, keys: &str| {
        let sql = format!("select id, {key} as p from ids");
        table.start(&["submit", SPREAD[0], SPREAD[1]], &sql, &(by_p("overwrite") + keys)).wait()
    };
    submit("id % 7", "").ok();
    submit("id % 50", "max_folders = 20").fails(1, &["more than 20 folders", "coarser"]);
    assert_eq!(cluster.find("lake", ".parquet").len(), 7);
    assert_eq!(
        table.rows("count(distinct id), count(*) filter (where id % 7 = p::int)"),
        "6000,6000"
    );
}
