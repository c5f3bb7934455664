//! Tasks that wait on a busy worker.

use std::time::Duration;

use super::cases::Rig;
use super::identity;
use crate::scheduler::Event;
use crate::{AttemptOutcome, JobLimits};

/// Its one slot has finished a task, runs a second, and has a third waiting.
fn with_a_queued_task(tasks: usize) -> Rig {
    let mut rig = Rig::with_workers(&[1]);
    rig.scheduler.short_task = Duration::from_secs(2);
    rig.stage(tasks, &[]);
    rig.finish_at(1, 0, 0);
    assert_eq!(rig.tasks(), [("worker-0".into(), 1), ("worker-0".into(), 2)]);
    rig
}

impl Rig {
    fn tasks(&self) -> Vec<(String, u32)> {
        self.scheduler.assert_invariants();
        self.launched.iter().map(|(worker, it)| (worker.name.to_string(), it.task)).collect()
    }
}

#[test]
fn a_queued_task_has_no_time_until_it_starts_and_none_follows_a_long_one() {
    let mut rig = with_a_queued_task(9);
    assert_eq!(rig.status().stages[0].tasks_running, 1);
    rig.finish_at(30, 0, 0);
    assert_eq!(rig.tasks(), [("worker-0".into(), 2)]);
    assert_eq!(rig.status().slot_ms, 30_000);
}

#[test]
fn a_queued_task_moves_to_a_slot_that_is_free() {
    let mut rig = with_a_queued_task(3);
    rig.beat(identity("worker-1", "", 0), 1);
    assert_eq!(rig.tasks(), [("worker-0".into(), 1), ("worker-1".into(), 2)]);
    let attempts = rig.scheduler.detail(rig.job).unwrap().timeline.attempts;
    assert!(attempts.iter().all(|it| it.5 != AttemptOutcome::Stopped));
}

#[test]
fn a_queued_task_gives_way_to_another_job() {
    let mut rig = with_a_queued_task(9);
    let other = rig.submit(JobLimits::default(), 9);
    rig.finish_at(2, 0, 0);
    assert_eq!((rig.tasks().len(), rig.slots_of(other)), (1, 1));
}

#[test]
fn a_drain_or_a_cancel_takes_a_queued_task_back() {
    let mut rig = with_a_queued_task(9);
    rig.apply(Event::Drain("worker-0".parse().unwrap()));
    assert_eq!(rig.tasks(), [("worker-0".into(), 1)]);
    let mut rig = with_a_queued_task(9);
    rig.apply(Event::Cancelled(rig.job));
    assert!(rig.tasks().is_empty());
}
