//! The scheduler keeps counts and indexes beside the facts that they follow from.

use crate::scheduler::Scheduler;
use crate::scheduler::stage::Barrier;

impl Scheduler {
    pub(super) fn assert_invariants(&self) {
        for (name, worker) in &self.nodes.workers {
            let on_it = self.running.iter().filter(|(_, it)| it.worker == worker.identity.node);
            let with_slot = |has| on_it.clone().filter(move |(_, it)| it.has_slot == has);
            assert!(with_slot(true).map(|(id, _)| id).eq(&worker.state.attempts));
            assert!(with_slot(false).map(|(id, _)| id).eq(&worker.state.queued));
            let may_queue = worker.takes_work() && self.nodes.free_slots.is_empty();
            assert!(worker.state.queued.is_empty() || may_queue, "queued beside a free slot");
            let free = (worker.state.slots as usize)
                .checked_sub(worker.state.attempts.len())
                .expect("overbooked");
            let listed = self.nodes.free_slots.iter().filter(|slot| *slot == name).count();
            assert_eq!(listed, if worker.takes_work() { free } else { 0 }, "free slots");
        }
        assert!(self.running.iter().filter(|(_, it)| !it.has_slot).map(|it| it.0).eq(&self.queued));
        for home in self.nodes.homes.values() {
            let pushing = self.running.values().filter_map(|attempt| attempt.home.as_ref());
            assert_eq!(
                pushing.filter(|it| it.node == home.identity.node).count(),
                home.state.pushing as usize
            );
        }
        for (id, job) in &self.jobs {
            let attempts = || self.running.values().filter(|attempt| attempt.job == *id);
            assert_eq!(attempts().filter(|it| it.has_slot).count(), job.attempts_running);
            assert!(job.is_running() || job.attempts_running == 0, "an ended job still runs");
            for stage in &job.stages {
                assert_eq!(stage.outputs().count(), stage.done as usize);
                assert!(
                    matches!(stage.barrier, Barrier::Open) || stage.is_complete(),
                    "sealed too early"
                );
                for (index, task) in (0..).zip(&stage.tasks) {
                    let states =
                        [task.output.is_some(), task.running > 0, stage.pending.contains(&index)];
                    assert!(
                        matches!(
                            states,
                            [true, false, false] | [false, true, false] | [false, false, true]
                        ),
                        "done, running, pending: {states:?}"
                    );
                    assert!(task.running <= 2);
                }
            }
        }
    }
}
