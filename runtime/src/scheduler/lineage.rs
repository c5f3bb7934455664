//! Losing outputs, and making good what was built on them.
//!
//! A lost output only makes its task pending. Placement runs it again if and when
//! [`Job::needed`](super::job::Job::needed) says so, which recurses through earlier stages.

use std::collections::BTreeSet;

use batchctl_bus::{AttemptId, JobId, NodeId, ShuffleId, StageId};

use super::Scheduler;
use super::attempts::MAX_LOSSES;
use super::stage::Output;
use crate::ErrorClass;

pub(super) const MAX_ROLLBACKS: u32 = 8;

impl Scheduler {
    pub(super) fn forget_outputs_on(&mut self, node: &NodeId) {
        for shuffle in self.shuffles_where(|_, _| true) {
            self.lose_outputs(
                shuffle,
                |output| output.is_on(node),
                &format!("shuffle node {node} was lost"),
            );
        }
    }

    /// A reader or a seal could not get these attempts' blocks.
    pub(super) fn on_outputs_unreadable(
        &mut self,
        job: JobId,
        stage: StageId,
        attempts: &[AttemptId],
        cause: &str,
    ) {
        let attempts: BTreeSet<_> = attempts.iter().collect();
        for output in self.lose_outputs(
            ShuffleId { job, stage },
            |output| attempts.contains(&output.attempt),
            cause,
        ) {
            let node = output.home.and_then(|home| self.nodes.home_mut(&home.node));
            node.into_iter().for_each(|node| node.suspect = true);
        }
    }

    /// Frees what every reader has finished with. A later loss can have it recomputed.
    pub(super) fn evict_consumed_outputs(&mut self, home: &NodeId) {
        let consumed = self.shuffles_where(|needed, has_consumer| has_consumer && !needed);
        let evicted: usize = consumed
            .into_iter()
            .map(|shuffle| self.forget_outputs(shuffle, |output| output.is_on(home)).len())
            .sum();
        let now = self.now;
        self.nodes
            .home_mut(home)
            .filter(|_| evicted > 0)
            .into_iter()
            .for_each(|node| node.last_eviction = Some(now));
    }

    /// A recomputed output differs from the one that its consumers read. Mixing the two could
    /// lose or repeat rows, so everything downstream starts again.
    pub(super) fn roll_back_consumers(&mut self, job: JobId, changed: StageId) {
        let Some(state) = self.jobs.get_mut(&job) else { return };
        let mut tainted = BTreeSet::new();
        let mut wasted = false;
        for stage in &mut state.stages {
            if stage.spec.inputs.iter().any(|input| *input == changed || tainted.contains(input)) {
                tainted.insert(stage.id);
                wasted |= stage.pending.len() < stage.tasks.len();
                stage.tasks.iter_mut().for_each(|task| task.seen = None);
            }
        }
        state.rollbacks += u32::from(wasted);
        if state.rollbacks > MAX_ROLLBACKS {
            let message = format!(
                "stage {changed} gives different rows each time it runs, and outputs keep being lost"
            );
            return self.fail(job, Some(changed), ErrorClass::LostNode.because(message));
        }
        tracing::info!(%job, stage = %changed, ?tainted, "a recomputed output differs; rolling back its consumers");
        self.stop_attempts(|attempt| attempt.job == job && tainted.contains(&attempt.stage));
        for stage in tainted {
            self.forget_outputs(ShuffleId { job, stage }, |_| true);
        }
    }

    /// Forgets outputs, and fails the job if one task has lost too many.
    fn lose_outputs(
        &mut self,
        shuffle: ShuffleId,
        lost: impl Fn(&Output) -> bool,
        cause: &str,
    ) -> Vec<Output> {
        let (tasks, outputs): (Vec<_>, Vec<_>) =
            self.forget_outputs(shuffle, lost).into_iter().unzip();
        for index in tasks {
            let Some(stage) = self.stage_mut(shuffle.job, shuffle.stage) else { break };
            let task = &mut stage.tasks[index as usize];
            task.losses += 1;
            if task.losses >= MAX_LOSSES {
                let message = format!(
                    "the output of stage {} was lost {MAX_LOSSES} times: {cause}",
                    shuffle.stage
                );
                self.fail(shuffle.job, Some(shuffle.stage), ErrorClass::LostNode.because(message));
            }
        }
        outputs
    }

    fn forget_outputs(
        &mut self,
        shuffle: ShuffleId,
        lost: impl Fn(&Output) -> bool,
    ) -> Vec<(u32, Output)> {
        let stage = self
            .jobs
            .get_mut(&shuffle.job)
            .filter(|job| job.is_running())
            .and_then(|job| job.stages.get_mut(shuffle.stage.index()));
        let forgotten = stage.map(|stage| stage.forget_outputs(lost)).unwrap_or_default();
        forgotten.iter().for_each(|(_, output)| {
            self.drop_blocks(shuffle, output.home.as_ref(), output.attempt)
        });
        forgotten
    }

    /// The shuffles that `keep` picks, given whether each is needed and has a consumer.
    fn shuffles_where(&self, keep: impl Fn(bool, bool) -> bool) -> Vec<ShuffleId> {
        let mut shuffles = Vec::new();
        for job in self.jobs.values() {
            let consumed: BTreeSet<_> =
                job.stages.iter().flat_map(|stage| &stage.spec.inputs).collect();
            let kept = job
                .stages
                .iter()
                .zip(job.needed())
                .filter(|(stage, needed)| keep(*needed, consumed.contains(&stage.id)));
            shuffles.extend(kept.map(|(stage, _)| job.shuffle(stage.id)));
        }
        shuffles
    }
}
