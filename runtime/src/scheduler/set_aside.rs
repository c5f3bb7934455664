//! A worker that keeps failing gets no work for a while. A broken one fails fast, and would
//! otherwise take every task and use up its retries.

use std::time::Duration;

use batchctl_bus::{JobId, NodeId, NodeName};

use super::Scheduler;
use super::attempts::Running;

/// A worker is set aside after this many failures in a row.
pub(super) const MAX_WORKER_FAILURES: u32 = 3;
pub(super) const SET_ASIDE_FOR: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn count_worker_failure(&mut self, job: JobId, name: &NodeName) {
        let can_do_without = self.nodes.has_worker_besides(name);
        let Some(worker) = self.nodes.workers.get_mut(name) else { return };
        worker.state.consecutive_failures += 1;
        if worker.state.consecutive_failures >= MAX_WORKER_FAILURES && can_do_without {
            worker.state.aside_until = Some(self.now + SET_ASIDE_FOR);
            self.nodes.free_slots.retain(|slot| slot != name);
            self.recall_queued_on(name);
            let time = humantime::format_duration(SET_ASIDE_FOR);
            self.add_incident(
                job,
                format!("worker {name} is set aside for {time}, as its tasks keep failing"),
            );
        }
    }

    /// If a worker cannot reach a home that was just heard from, the worker may be the one that is
    /// cut off. A dead home stays suspect, so it is counted against only one worker.
    pub(super) fn count_unreachable_home(&mut self, attempt: &Running, home: &NodeId) {
        if self.nodes.home_mut(home).is_some_and(|node| !node.suspect) {
            self.count_worker_failure(attempt.job, &attempt.worker.name);
        }
    }

    /// Ends each worker's time aside when it is over, or early if no other worker takes work.
    pub(super) fn bring_workers_back(&mut self) {
        let is_needed = !self.nodes.workers.values().any(|worker| worker.takes_work());
        for (name, worker) in &mut self.nodes.workers {
            let is_back = worker.state.aside_until.take_if(|until| is_needed || self.now >= *until);
            if is_back.is_some() && worker.takes_work() {
                let free = worker.state.slots as usize - worker.state.attempts.len();
                self.nodes.free_slots.extend(std::iter::repeat_n(name.clone(), free));
            }
        }
    }
}
