//! A second attempt for a task that takes far longer than its siblings did.

use std::collections::BTreeMap;
use std::time::Duration;

use batchctl_bus::NodeName;

use super::Scheduler;
use super::findings::spread;
use super::placement::home_for;

/// This is longer than it takes to detect a dead node, so that a death does not also count as a
/// straggler.
pub(super) const MIN_STRAGGLER_TIME: Duration = Duration::from_secs(5);

/// An attempt is a straggler after this many times the median of its stage's finished attempts.
const STRAGGLER_FACTOR: u32 = 3;

impl Scheduler {
    /// Uses only slots that have nothing else to do.
    pub(super) fn speculate(&mut self) {
        if self.nodes.free_slots.is_empty() {
            return;
        }
        let mut limits = BTreeMap::new();
        let stragglers = self.attempts_where(|attempt| {
            let stage = &self.jobs[&attempt.job].stages[attempt.stage.index()];
            let limit = limits.entry((attempt.job, attempt.stage)).or_insert_with(|| {
                let is_late =
                    !stage.runs.is_empty() && stage.done as usize * 2 >= stage.tasks.len();
                let median = || Duration::from_millis(spread(&stage.runs, |it| it.took_ms).median);
                is_late.then(|| MIN_STRAGGLER_TIME.max(median() * STRAGGLER_FACTOR))
            });
            self.jobs[&attempt.job].request.speculate
                && stage.spec.speculate
                && attempt.has_slot
                && stage.tasks[attempt.task as usize].running == 1
                && limit.is_some_and(|limit| self.now - attempt.launched > limit)
        });
        for id in stragglers {
            let slow = &self.running[&id];
            let (job, stage, task, slow) =
                (slow.job, slow.stage, slow.task, slow.worker.name.clone());
            let state = &self.jobs[&job].stages[stage.index()];
            let suits = |name: &NodeName| {
                let worker = &self.nodes.workers[name];
                *name != slow
                    && worker.state.capabilities.satisfy(&state.spec.needs)
                    && !self.nodes.should_avoid(worker, state, task)
            };
            let Some(slot) = self.nodes.free_slots.iter().position(suits) else {
                continue;
            };
            let host = &self.nodes.workers[&self.nodes.free_slots[slot]].identity.host;
            let state = &self.jobs[&job];
            if let Some(home) = home_for(state, &state.stages[stage.index()], &self.nodes, host)
                && let Some(worker) = self.nodes.free_slots.remove(slot)
            {
                self.add_incident(job, format!("stage {stage}: a task was slow on worker {slow}, so a second attempt was started on another worker"));
                self.launch(job, stage, task, &worker, home);
            }
        }
    }
}
