//! `explain --analyze`, and the rules in `status`.

use super::*;
use crate::harness::Cluster;

#[test]
fn analyze_shows_each_operator_and_publishes_nothing() {
    let cluster = Cluster::with(1, 1);
    table(&cluster, "x", "select value % 10 as k from range(1000)", 500);
    let explain = |more: &[&str]| {
        let sql = "select k, rank() over (order by count(*)) as r from x where k > 2 group by k";
        cluster.batchctl(
            &[&["explain", "--analyze", "--tables=t", "-e", sql], &SPREAD[..], more].concat(),
        )
    };
    let status = explain(&["--json", "--output=lake/out", "--server", &cluster.server]).json();
    let operators = status["stages"][0]["operators"].as_array().unwrap().iter();
    let rows: Vec<_> =
        operators.map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["rows"])).collect();
    assert_eq!(rows, ["AggregateExec 14", "FilterExec 700", "Scan 1000"]);
    assert_eq!(cluster.list("lake"), [""; 0]);
    let shown = cluster.batchctl(&["status", status["id"].as_str().unwrap()]).ok();
    assert!(shown.contains("coalesce") && shown.contains("make 1 task"), "{shown}");
    let text = explain(&[]).ok();
    assert!(text.contains("WindowExec [7 rows, ") && text.contains("Read [14 rows, "), "{text}");
}

#[test]
fn a_job_that_has_run_can_be_explained() {
    let desk = crate::harness::Desk::new();
    let job = ["-e", "select 1 as n", "--output=lake/out"];
    desk.batchctl(&[&["run"], &job[..]].concat()).ok();
    let files = desk.list("lake/out");
    for command in [&["explain"][..], &["explain", "--analyze"]] {
        assert!(desk.batchctl(&[command, &job].concat()).ok().contains("stage 0"));
    }
    assert_eq!((desk.list("lake"), desk.list("lake/out")), (vec!["out".to_owned()], files));
    desk.batchctl(&[&["run", "--dry-run"], &job[..]].concat()).fails(2, &["already exists"]);
}
