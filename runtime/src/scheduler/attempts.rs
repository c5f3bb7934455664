//! Accepting an attempt's output, and deciding what a failure costs.

use std::time::Duration;

use batchctl_bus::{AttemptId, JobId, NodeId, ShuffleId, StageId};
use batchctl_shuffle_service::protocol::{Control, Home};

use super::stage::{Output, Stage};
use super::{Effect, Scheduler};
use crate::protocol::Report;
use crate::{ErrorClass, Failure, TaskOutput};

/// How often a task may fail by its own fault.
pub(super) const MAX_FAILURES: u32 = 4;

/// How often a task may lose a node, an input or its output.
pub(super) const MAX_LOSSES: u32 = 16;

pub(super) struct Running {
    pub job: JobId,
    pub stage: StageId,
    pub task: u32,
    pub worker: NodeId,
    pub home: Option<Home>,
    pub launched: Duration,
    pub last_listed: Duration,
}

impl Running {
    pub(super) fn is_pushing_to(&self, node: &NodeId) -> bool {
        self.home.as_ref().is_some_and(|home| home.node == *node)
    }
}

impl Scheduler {
    pub(super) fn on_reported(&mut self, report: Report) {
        match report.outcome {
            Ok(output) => self.on_succeeded(report.attempt, output),
            Err(failure) => self.on_failed(report.attempt, failure),
        }
    }

    fn on_succeeded(&mut self, id: AttemptId, made: TaskOutput) {
        let Some(attempt) = self.retire(id) else { return };
        let Some(stage) = self.stage_mut(attempt.job, attempt.stage) else { return };
        let task = &mut stage.tasks[attempt.task as usize];
        let changed = task
            .seen
            .replace(made.digest)
            .is_some_and(|seen| seen.is_none() || seen != made.digest);
        if std::mem::replace(&mut task.finished_before, true) {
            stage.tally.recomputed += 1;
        } else {
            stage.tally.rows += made.rows;
            stage.tally.shuffle_bytes += made.shuffle_bytes;
            stage.tally.spill_bytes += made.spill_bytes;
        }
        task.output = Some(Output { attempt: id, home: attempt.home, files: made.files });
        stage.done += 1;
        if changed {
            self.roll_back_consumers(attempt.job, attempt.stage);
        }
        self.seal_if_complete(attempt.job, attempt.stage);
    }

    pub(super) fn on_failed(&mut self, id: AttemptId, failure: Failure) {
        let Some(attempt) = self.abandon(id) else { return };
        tracing::info!(job = %attempt.job, stage = %attempt.stage, task = attempt.task, %failure, "an attempt failed");
        let Some(stage) = self.stage_mut(attempt.job, attempt.stage) else { return };
        let task = &mut stage.tasks[attempt.task as usize];
        let (count, limit) = match failure.class {
            ErrorClass::Invalid | ErrorClass::User | ErrorClass::OutOfMemory => {
                return self.fail(attempt.job, Some(attempt.stage), failure);
            }
            ErrorClass::Transient => (&mut task.failures, MAX_FAILURES),
            ErrorClass::LostInput { .. }
            | ErrorClass::LostNode
            | ErrorClass::HomeFull
            | ErrorClass::Cancelled => (&mut task.losses, MAX_LOSSES),
        };
        *count += 1;
        if *count >= limit {
            let place =
                format!("task {} of stage {} failed {limit} times", attempt.task, attempt.stage);
            // Only a user's cancel may end a job as cancelled.
            let class = if failure.class == ErrorClass::Cancelled {
                ErrorClass::LostNode
            } else {
                failure.class
            };
            return self.fail(
                attempt.job,
                Some(attempt.stage),
                class.because(failure.message).context(place),
            );
        }
        stage.tally.retried += 1;
        match (&failure.class, &attempt.home) {
            (ErrorClass::LostInput { stage, attempts }, _) => {
                self.on_outputs_unreadable(attempt.job, *stage, attempts, &failure.message)
            }
            (ErrorClass::HomeFull, Some(home)) => self.on_home_full(&attempt, &home.node, failure),
            (ErrorClass::LostNode, Some(home)) => {
                self.nodes.home_mut(&home.node).into_iter().for_each(|node| node.suspect = true)
            }
            _ => {}
        }
    }

    fn on_home_full(&mut self, attempt: &Running, home: &NodeId, failure: Failure) {
        self.evict_consumed_outputs(home);
        let freed_since_launch = self
            .nodes
            .home_mut(home)
            .is_some_and(|node| node.last_eviction > Some(attempt.launched));
        let homes: Vec<_> =
            self.nodes.homes.values().map(|node| node.identity.node.clone()).collect();
        let Some(stage) =
            self.stage_mut(attempt.job, attempt.stage).filter(|_| !freed_since_launch)
        else {
            return;
        };
        stage.full_homes.insert(home.clone());
        if homes.iter().all(|home| stage.full_homes.contains(home)) {
            let place = format!("no shuffle node has room for stage {}", attempt.stage);
            self.fail(attempt.job, Some(attempt.stage), failure.context(place));
        }
    }

    pub(super) fn attempts_where(&self, matches: impl Fn(&Running) -> bool) -> Vec<AttemptId> {
        self.running.iter().filter(|(_, attempt)| matches(attempt)).map(|(id, _)| *id).collect()
    }

    pub(super) fn stop_attempts(&mut self, matches: impl Fn(&Running) -> bool) {
        for id in self.attempts_where(matches) {
            self.abandon(id);
        }
    }

    /// Gives an attempt up: stops it, frees what it pushed, and makes its task pending again.
    fn abandon(&mut self, id: AttemptId) -> Option<Running> {
        let attempt = self.retire(id)?;
        self.effects.push(Effect::Stop { worker: attempt.worker.clone(), attempt: id });
        self.drop_blocks(
            ShuffleId { job: attempt.job, stage: attempt.stage },
            attempt.home.as_ref(),
            id,
        );
        self.stage_mut(attempt.job, attempt.stage)?.pending.insert(attempt.task);
        Some(attempt)
    }

    /// Takes an attempt off the books and frees its slot. Later news of it is ignored.
    fn retire(&mut self, id: AttemptId) -> Option<Running> {
        let attempt = self.running.remove(&id)?;
        if self
            .nodes
            .workers
            .get_mut(&attempt.worker.name)
            .is_some_and(|worker| worker.state.attempts.remove(&id))
        {
            self.nodes.free_slots.push_back(attempt.worker.name.clone());
        }
        if let Some(node) = attempt.home.as_ref().and_then(|home| self.nodes.home_mut(&home.node)) {
            node.pushing -= 1;
        }
        self.jobs.get_mut(&attempt.job)?.attempts_running -= 1;
        Some(attempt)
    }

    pub(super) fn drop_blocks(
        &mut self,
        shuffle: ShuffleId,
        home: Option<&Home>,
        attempt: AttemptId,
    ) {
        let order = Control::DropAttempts { shuffle, attempts: vec![attempt] };
        self.effects.extend(home.map(|home| Effect::Drop { home: home.node.clone(), order }));
    }

    pub(super) fn stage_mut(&mut self, job: JobId, stage: StageId) -> Option<&mut Stage> {
        self.jobs.get_mut(&job)?.stages.get_mut(stage.index())
    }
}
