//! A job's priority, timeout and budget, and what `status` says that it took.

use crate::harness::{Cluster, Desk, ENDLESS};
use crate::operators::job;
use crate::output::shuffled_ids;

#[test]
fn a_job_stops_at_its_limit_and_may_run_again_under_its_key_with_another() {
    let cluster = Cluster::with(1, 1);
    let limited = |limit| cluster.submit(ENDLESS, &["--id=night", "--output", "lake/out", limit]);
    limited("--timeout=1s").fails(1, &["--timeout of 1s"]);
    limited("--budget=0.5").fails(1, &["--budget of 0.5 slot-seconds"]);
    let status = cluster.batchctl(&["status", "night", "--json", "--price=7200"]).json();
    let slot_ms = status["slot_ms"].as_f64().unwrap();
    assert!(slot_ms >= 500.0 && status["cost"] == slot_ms / 500.0, "{status}");
    assert_eq!((&status["error"]["class"], cluster.list("lake")), (&"over_limit".into(), vec![]));
    let cheap = cluster.batchctl(&["status", "night", "--price=0.0001"]).ok();
    assert!(cheap.contains("cost less than 0.0001"), "{cheap}");
    limited("--priority=urgent").fails(2, &["low, normal or high"]);
    limited("--budget=-1").fails(2, &["slot-seconds"]);
}

#[test]
fn a_backfill_has_low_priority_unless_it_is_given_one() {
    let cluster = Cluster::with(1, 1);
    cluster.write(
        "job.toml",
        "version = 1\nparams.day.type = 'date'\nsteps.rows.sql = 'select $day as day, 1 as n'
        sinks.out = { input = 'rows', path = 'out', partition_by = ['day'], mode = 'overwrite-partitions' }",
    );
    for (flag, priority) in [("--json", "low"), ("--priority=HIGH", "high")] {
        let days = [
            "backfill",
            "job.toml",
            "--param=day",
            "--from=2026-01-01",
            "--to=2026-01-01",
            "--force",
        ];
        cluster.batchctl(&[&days[..], &[flag]].concat()).ok();
        assert_eq!(cluster.job_where(|_| true)["priority"], priority);
    }
}

#[test]
fn small_files_and_spills_are_put_in_words() {
    let desk = Desk::new();
    (0..100).for_each(|file| desk.write(&format!("t/many/{file}.csv"), "n\n1\n"));
    let found = desk.run("select sum(n) as n from many", &["--output", "sum", "--json"]).json();
    assert!(found["findings"].to_string().contains("100 files of many"), "{found}");
    shuffled_ids(&desk, 100);
    assert_eq!(
        job(&desk, "run", "steps.result.sql = 'select * from ids'", &["--json"]).json()["findings"]
            .to_string(),
        "[]"
    );
    let sort = "select repeat('x', 2000) || value as s from range(30000) order by s";
    let found =
        desk.run(sort, &["--output", "sorted", "--json", "--slots=1", "--memory=64MiB"]).json();
    assert_eq!(found["findings"][0]["kind"], "spill", "{found}");
}
