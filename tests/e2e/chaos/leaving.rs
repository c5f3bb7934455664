//! Nodes that join and leave in good order.

use rustix::process::Signal;

use super::arena::{Arena, STABLE, twice_shuffled};
use crate::harness::{ENDLESS, signal};

#[test]
fn nodes_that_join_mid_job_are_used() {
    let arena = Arena::new(1, 1, 1);
    arena.arm("push-0");
    let job = arena.launch(&twice_shuffled(STABLE), &[]);
    arena.held_at("push-0");
    let home = arena.add(&["shuffle", "--dir=s"]);
    arena.add(&["worker"]);
    arena.wait_for_tasks(0, 9);
    arena.wait_for_node(home, |node| node.is_some_and(|node| node["shuffle_memory_bytes"] != 0));
    arena.release("push-0");
    assert_eq!(arena.outcome(job).recomputed(), [0, 0, 0]);
}

#[test]
fn a_drained_worker_finishes_its_task_first() {
    let arena = Arena::new(1, 2, 2);
    let (job, held) = arena.run_until("push-0");
    let name = if held == arena.pid("worker-1") { "worker-1" } else { "worker-2" };
    let drain = arena.start(&["drain", name]);
    arena.wait_for_node(held, |node| node.is_some_and(|node| node["state"] == "draining"));
    arena.release("push-0");
    assert_eq!(drain.wait().ok(), format!("{name} has left\n"));
    assert_eq!(arena.outcome(job).each("tasks_retried"), [0, 0, 0]);
    arena.batchctl(&["drain", name]).fails(2, &["no node"]);
    arena.batchctl(&["drain", "coordinator-1"]).fails(2, &["SIGTERM"]);
}

#[test]
fn a_shuffle_node_with_a_spot_notice_hands_over_what_it_holds() {
    for point in ["barrier-0", "barrier-1"] {
        let arena = Arena::new(1, 2, 2);
        let ((job, _), leaving) = (arena.run_until(point), arena.pid("shuffle-1"));
        arena.arm("commit-0");
        signal(leaving, Signal::TERM);
        arena.wait_for_node(leaving, |node| node.is_none());
        arena.held_at("commit-0");
        arena.release("commit-0");
        let outcome = arena.outcome(job);
        assert_eq!(outcome.recomputed(), [0, 0, 0]);
        outcome.assert_told(&format!("stage {}: shuffle node shuffle-1 drained", &point[8..]));
    }
}

#[test]
fn a_worker_that_cannot_finish_leaves_at_its_deadline() {
    let arena = Arena::new(1, 0, 1);
    let worker = arena.start(&["worker", "--slots=1", "--dir=w", "--drain-timeout=300ms"]);
    arena.submit(ENDLESS, &["--detach", "--output", "out"]).ok();
    arena.running_job();
    signal(worker.pid(), Signal::TERM);
    worker.wait().ok();
    let job = arena.job_where(|job| job["waiting_for"] == "a worker");
    assert!(job["incidents"][0]["message"].as_str().unwrap().ends_with("it was stopped"), "{job}");
}
