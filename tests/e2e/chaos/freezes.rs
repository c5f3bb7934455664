//! Nodes that stop answering and come back: frozen, cut off, or just slow.

use rustix::process::Signal;

use super::arena::{Arena, STABLE, twice_shuffled};
use super::proxy::Proxy;
use crate::harness::signal;

#[test]
fn a_mapper_that_wakes_after_its_replacement_adds_nothing() {
    let arena = Arena::new(1, 2, 2);
    arena.arm("barrier-1");
    let (job, mapper) = arena.run_until("push-0");
    signal(mapper, Signal::STOP);
    arena.held_at("barrier-1");
    arena.release("push-0");
    signal(mapper, Signal::CONT);
    arena.wait_for_node(mapper, |node| node.is_some());
    arena.release("barrier-1");
    let outcome = arena.outcome(job);
    assert_eq!((outcome.each("tasks_retried")[0], outcome.recomputed()), (1, vec![0, 0, 0]));
}

#[test]
fn a_frozen_shuffle_node_is_replaced_and_may_come_back() {
    let arena = Arena::new(1, 2, 2);
    let ((job, _), frozen) = (arena.run_until("barrier-0"), arena.pid("shuffle-1"));
    signal(frozen, Signal::STOP);
    arena.arm("barrier-1");
    arena.release("barrier-0");
    arena.held_at("barrier-1");
    signal(frozen, Signal::CONT);
    arena.wait_for_node(frozen, |node| node.is_some());
    arena.release("barrier-1");
    assert_eq!(arena.outcome(job).recomputed(), [5, 0, 0]);
}

#[test]
fn a_leader_that_wakes_after_its_replacement_stands_by() {
    let arena = Arena::new(2, 2, 2);
    let ((job, _), leader) = (arena.run_until("fetch-0"), arena.pid("coordinator-1"));
    arena.arm("staged-0");
    signal(leader, Signal::STOP);
    arena.release("fetch-0");
    arena.held_at("staged-0");
    signal(leader, Signal::CONT);
    arena.wait_for_node(leader, |node| node.is_some_and(|node| node["state"] == "standby"));
    arena.release("staged-0");
    let outcome = arena.outcome(job);
    assert_eq!(outcome.recomputed(), [0, 0, 0]);
    outcome.assert_told("resumed");
}

#[test]
fn a_leader_that_wakes_in_the_middle_of_its_commit_changes_nothing() {
    let arena = Arena::new(2, 2, 2);
    let (job, leader) = arena.run_until("commit-0");
    signal(leader, Signal::STOP);
    let outcome = arena.outcome(job);
    assert_eq!(outcome.recomputed(), [0, 0, 0]);
    let published = arena.list("lake/out");
    arena.arm("commit-1");
    arena.release("commit-0");
    signal(leader, Signal::CONT);
    assert_eq!(arena.held_at("commit-1"), leader);
    arena.release("commit-1");
    arena.wait_for_node(leader, |node| node.is_some_and(|node| node["state"] == "standby"));
    assert_eq!((arena.list("lake"), arena.list("lake/out")), (vec!["out".into()], published));
}

#[test]
fn a_connection_that_breaks_for_a_moment_loses_no_finished_work() {
    let arena = Arena::new(1, 2, 1);
    let proxy = Proxy::to(&arena.server);
    arena.add(&["shuffle", "--dir=s", "--server", &proxy.url]);
    let (job, _) = arena.run_until("barrier-0");
    assert!(proxy.cut() > 0);
    arena.release("barrier-0");
    proxy.mend();
    assert_eq!(arena.outcome(job).recomputed(), [0, 0, 0]);
}

#[test]
fn nodes_that_are_cut_off_for_long_are_replaced_and_come_back() {
    let arena = Arena::new(1, 1, 1);
    let proxy = Proxy::to(&arena.server);
    let behind = [&["shuffle", "--dir=s"][..], &["worker"]]
        .map(|it| arena.add(&[it, &["--server", &proxy.url]].concat()));
    let (job, _) = arena.run_until("barrier-0");
    arena.arm("barrier-1");
    assert!(proxy.cut() > 0);
    arena.release("barrier-0");
    arena.held_at("barrier-1");
    proxy.mend();
    behind.into_iter().for_each(|pid| arena.wait_for_node(pid, |node| node.is_some()));
    arena.release("barrier-1");
    assert_eq!(arena.outcome(job).recomputed(), [5, 0, 0]);
}

#[test]
fn an_attempt_that_cannot_be_stopped_does_not_keep_its_slot() {
    let arena = Arena::new(1, 1, 1);
    arena.arm("staged-0");
    let job = arena.start(&["submit", "-e", "select 1 as x", "--output=out"]);
    arena.held_at("staged-0");
    signal(job.pid(), Signal::INT);
    assert_eq!(job.wait().code, Some(130));
    assert_eq!(arena.submit("select 2", &[]).rows(), ["2"]);
    assert!(arena.holder("staged-0").is_some(), "the first attempt was never let go");
}

#[test]
fn a_straggler_is_overtaken_on_another_worker() {
    let arena = Arena::new(1, 2, 2);
    arena.arm("push-0");
    let job = arena.launch(&twice_shuffled(STABLE), &["--set=task.speculate=true"]);
    let outcome = arena.outcome(job);
    assert!(arena.holder("push-0").is_some(), "the first attempt was never let go");
    assert_eq!((outcome.each("tasks_speculated")[0], outcome.recomputed()), (1, vec![0, 0, 0]));
    outcome.assert_told("was slow");
}
