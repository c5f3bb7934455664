//! A worker that keeps failing gets no work for a while. A broken one fails fast, and would
//! otherwise take every task and use up its retries.

use std::time::Duration;

use batchctl_bus::{JobId, NodeId, NodeName};

use super::Scheduler;
use super::attempts::Running;

/// Failures in a row.
pub(super) const MAX_STRIKES: u32 = 3;
pub(super) const SET_ASIDE_FOR: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn strike(&mut self, job: JobId, name: &NodeName) {
        let can_spare = self.nodes.has_worker_besides(name);
        let Some(worker) = self.nodes.workers.get_mut(name) else { return };
        worker.state.strikes += 1;
        if worker.state.strikes >= MAX_STRIKES && can_spare {
            worker.state.aside_until = Some(self.now + SET_ASIDE_FOR);
            self.nodes.free_slots.retain(|slot| slot != name);
            let time = humantime::format_duration(SET_ASIDE_FOR);
            self.note(
                job,
                format!("worker {name} is set aside for {time}, as its tasks keep failing"),
            );
        }
    }

    /// A worker that cannot reach a home which was just heard from may be the one that is cut
    /// off. A dead home stays suspect, and so costs one strike in all.
    pub(super) fn strike_unless_suspect(&mut self, attempt: &Running, home: &NodeId) {
        if self.nodes.home_mut(home).is_some_and(|node| !node.suspect) {
            self.strike(attempt.job, &attempt.worker.name);
        }
    }

    /// Early, if there is no other worker.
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
