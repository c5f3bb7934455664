//! Jobs that commit to one table at the same time. One is held until the other has finished.

use super::{Table, by_p, values};
use crate::harness::{Desk, Ran, Running};

fn overtaken(desk: &Desk, start: impl FnOnce() -> Running, meanwhile: impl FnOnce() -> Ran) -> Ran {
    // Each is the last point before its format's commit is decided.
    let points = ["commit-step-decided", "commit-step-placed"];
    points.iter().for_each(|point| desk.arm(point));
    let slow = start();
    let held = crate::harness::wait_until("a commit", || {
        points.iter().find(|it| desk.holder(it).is_some())
    });
    for point in points {
        std::fs::remove_file(desk.path(&format!("points/{point}.armed"))).ok();
    }
    meanwhile().ok();
    desk.release(held);
    slow.wait()
}

pub fn try_rivals(table: Table) {
    let desk = table.desk;
    let start = |sql: &str, mode| table.start(&["run"], sql, &by_p(mode));
    let race = |slow: &str, slow_mode, fast, fast_mode| {
        overtaken(desk, || start(slow, slow_mode), || start(&values(fast), fast_mode).wait())
    };
    let holds = |rows: &str| assert_eq!(table.rows("n || p"), rows, "{}", table.format);
    race(&values("1a"), "error-if-exists", "2a", "error-if-exists").fails(1, &["already exists"]);
    holds("2a");
    race(&values("3a"), "append", "4a 5b", "append").ok();
    holds("2a 3a 4a 5b");
    race(&values("6a"), "overwrite-partitions", "7a 8c", "overwrite-partitions").ok();
    holds("5b 6a 8c");
    race("select n + 1 as n, p from x", "overwrite", "1b", "append").fails(1, &["would be lost"]);
    holds("1b 5b 6a 8c");

    let compact = || desk.start(&["compact", table.path, "--local"]);
    overtaken(desk, compact, || start(&values("2b"), "append").wait()).ok();
    holds("1b 2b 5b 6a 8c");
    assert_eq!(table.inspect()["partitions"]["p=b"]["files"], 2);
    overtaken(desk, compact, || start(&values("3b"), "overwrite-partitions").wait())
        .fails(1, &["being compacted"]);
    holds("3b 6a 8c");
}

#[test]
fn an_overtaken_job_commits_after_its_rival_or_says_why_not() {
    for format in ["parquet", "delta"] {
        let desk = Desk::new();
        try_rivals(Table::new(&desk, "lake/x", format));
        assert_eq!(desk.list("lake"), ["x"]);
    }
}

#[test]
fn appends_at_once_all_land_once() {
    for format in ["parquet", "delta"] {
        let desk = Desk::new();
        let table = Table::new(&desk, "x", format);
        let keys = by_p("append") + "max_rows_per_file = 1";
        let start = |n| table.start(&["run"], &values(&format!("{n}a {n}a {n}b")), &keys);
        for job in (1..=6).map(start).collect::<Vec<_>>() {
            job.wait().ok();
        }
        assert_eq!(table.rows("count(*), sum(n)"), "18,63");
    }
}
