//! A node that dies mid-job costs time, never rows.

use rustix::process::Signal;

use crate::harness::{Cluster, ENDLESS, signal};
use crate::output::{first_column, shuffled_ids};

const ROWS: i64 = 100_000;

/// Kills `node` while the first stage runs, and gives the job's final status.
fn survive_the_loss_of(node: &str) -> serde_json::Value {
    let cluster = Cluster::new();
    shuffled_ids(&cluster, ROWS);
    let (victim, workers) = (cluster.pid(node), ["worker-1", "worker-2"].map(|id| cluster.pid(id)));
    // With one worker stopped, its task cannot end, and neither can the stage.
    signal(workers[0], Signal::STOP);
    let settings = ["--set=scan.split_bytes=1", "--set=shuffle.partitions=6", "--json"];
    let sql = "select id from ids group by id having count(*) = 1 order by id";
    let job = cluster
        .start(&[&["submit", "--tables=t", "--output=out", "-e", sql][..], &settings].concat());
    cluster.job_where(|job| job["stages"][0]["tasks_done"].as_u64() >= Some(4));
    signal(victim, Signal::KILL);
    if victim != workers[0] {
        signal(workers[0], Signal::CONT);
    }
    let status = job.wait().json();
    assert!(first_column(&cluster, "out").into_iter().eq(0..ROWS));
    status
}

#[test]
fn a_dead_worker_costs_only_its_running_attempt() {
    let first = &survive_the_loss_of("worker-1")["stages"][0];
    assert_eq!((&first["tasks_retried"], &first["tasks_recomputed"]), (&1.into(), &0.into()));
}

#[test]
fn what_a_dead_shuffle_node_held_is_recomputed() {
    let status = survive_the_loss_of("shuffle-1");
    assert!(status["stages"][0]["tasks_recomputed"].as_u64() > Some(0), "{status}");
}

#[test]
fn a_dead_coordinator_leaves_the_outcome_unknown() {
    let cluster = Cluster::with(1, 1);
    let job = cluster.start(&["submit", "--set=cluster.wait=1s", "--output=out", "-e", ENDLESS]);
    let id = cluster.running_job()["id"].as_str().unwrap().to_owned();
    signal(cluster.pid("coordinator-1"), Signal::KILL);
    job.wait().fails(4, &[&id, "unknown"]);
    assert!(!cluster.path("out").exists());
    cluster.submit("select 1", &[]).fails(3, &["no coordinator"]);
}
