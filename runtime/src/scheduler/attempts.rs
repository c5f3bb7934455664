//! Accepting an attempt's output, and deciding what a failure costs.

use std::sync::Arc;
use std::time::Duration;

use batchctl_bus::{AttemptId, JobId, NodeId, ShuffleId, StageId};
use batchctl_shuffle_service::protocol::{Control, Home, Location};

use super::stage::Stage;
use super::{Effect, Record, Scheduler};
use crate::protocol::Report;
use crate::{AttemptOutcome, ErrorClass, Failure, LogLine, MemoryRetryMode, TaskOutput};

/// How many times a task may fail by its own fault.
pub(super) const MAX_FAILURES: u32 = 4;

/// How many times a task may lose a node, an input or its output.
pub(super) const MAX_LOSSES: u32 = 16;

pub(super) struct Running {
    pub job: JobId,
    pub stage: StageId,
    pub task: u32,
    pub worker: NodeId,
    pub home: Option<Home>,
    pub inputs: Vec<Arc<Location>>,
    pub memory_mode: MemoryRetryMode,
    /// Until then it is queued on its worker.
    pub has_slot: bool,
    pub launched: Duration,
    pub last_listed: Duration,
}

impl Running {
    /// Whether it pushes to `node`, or reads from it.
    pub(super) fn uses_home(&self, node: &NodeId) -> bool {
        let holds = |input: &Arc<Location>| {
            input.homes.binary_search_by(|(home, _)| home.node.cmp(node)).is_ok()
        };
        self.home.as_ref().is_some_and(|home| home.node == *node) || self.inputs.iter().any(holds)
    }
}

impl Scheduler {
    pub(super) fn on_reported(&mut self, report: Report) {
        if let Some(Running { job, stage, task, worker, .. }) = self.running.get(&report.attempt)
            && !report.log.is_empty()
        {
            let line =
                |text| LogLine { stage: *stage, task: *task, worker: worker.name.clone(), text };
            let (job, lines): (_, Vec<_>) = (*job, report.log.into_iter().map(line).collect());
            self.jobs.get_mut(&job).into_iter().for_each(|job| job.log.add(lines.clone()));
            self.record(job, Record::Logged(lines));
        }
        match report.outcome {
            Ok(output) => self.on_succeeded(report.attempt, output),
            Err(failure) => self.on_failed(report.attempt, failure),
        }
    }

    /// If a task has two attempts, the first to succeed is accepted.
    fn on_succeeded(&mut self, attempt: AttemptId, task_output: TaskOutput) {
        let Some(removed) = self.remove_attempt(attempt) else { return };
        let Running { job, stage, task, .. } = removed;
        let outcome =
            match self.jobs[&job].stages[stage.index()].tasks[task as usize].finished_before {
                true => AttemptOutcome::Recomputed,
                false => AttemptOutcome::Done,
            };
        self.record_attempt(
            &removed,
            outcome,
            task_output.scan_bytes + task_output.shuffle_read_bytes,
        );
        let Running { home, worker, .. } = removed;
        self.nodes
            .workers
            .get_mut(&worker.name)
            .into_iter()
            .for_each(|node| node.state.consecutive_failures = 0);
        let stage_state = &self.jobs[&job].stages[stage.index()];
        // The planner has acted on the earlier answer, so a new leader must not find this one.
        if stage_state.first_barrier.is_some()
            && stage_state.tasks[task as usize].answer.as_deref() != task_output.answer.as_deref()
        {
            let message = format!(
                "stage {stage} ({}) is not deterministic: it returned a different result when its input was recomputed; write its input to a table first",
                stage_state.spec.label
            );
            return self.fail(job, Some(stage), ErrorClass::LostNode.because(message));
        }
        self.record(
            job,
            Record::Accepted {
                stage,
                task,
                attempt,
                home: home.clone(),
                task_output: task_output.clone(),
            },
        );
        let Some(state) = self.jobs.get_mut(&job) else { return };
        let rollback = state.accept(stage, task, attempt, home, task_output);
        if state.stages[stage.index()].tasks[task as usize].running > 0 {
            self.stop_attempts(|other| (other.job, other.stage, other.task) == (job, stage, task));
        }
        self.discard(job, stage, rollback);
        self.seal_if_complete(job, stage);
    }

    pub(super) fn on_failed(&mut self, id: AttemptId, failure: Failure) {
        let Some(attempt) = self.abandon(id, AttemptOutcome::Failed) else { return };
        let Running { job, stage, task, .. } = attempt;
        tracing::info!(%job, %stage, task, attempt = %id, %failure, "an attempt failed");
        match (&failure.class, attempt.memory_mode.next()) {
            (ErrorClass::OutOfMemory, Some(mode)) => return self.retry_in_mode(&attempt, mode),
            (ErrorClass::Invalid | ErrorClass::User | ErrorClass::OutOfMemory, _) => {
                return self.fail(job, Some(stage), failure);
            }
            (ErrorClass::LostInput { attempts, .. }, _)
                if attempt.reads_from_another_job(attempts) =>
            {
                return self.on_kept_result_unreadable(&attempt, failure);
            }
            _ => {}
        }
        if let Some(limit) = self.count_failure(&attempt, &failure.class) {
            // Only a user's cancel may end a job as cancelled.
            let class = if failure.class == ErrorClass::Cancelled {
                ErrorClass::LostNode
            } else {
                failure.class.clone()
            };
            let place = format!("task {task} of stage {stage} failed {limit} times");
            return self.fail(job, Some(stage), Failure { class, ..failure }.context(place));
        }
        match (&failure.class, &attempt.home) {
            (ErrorClass::LostInput { stage, home, attempts }, _) => {
                self.count_unreachable_home(&attempt, home);
                return self.on_outputs_unreadable(
                    ShuffleId { job, stage: *stage },
                    home,
                    attempts,
                    &failure.message,
                );
            }
            (ErrorClass::HomeFull, Some(home)) => {
                self.on_home_full(&attempt, &home.node, failure.clone())
            }
            (ErrorClass::LostNode, Some(home)) => {
                self.count_unreachable_home(&attempt, &home.node);
                self.nodes.home_mut(&home.node).into_iter().for_each(|node| node.suspect = true)
            }
            (ErrorClass::Transient | ErrorClass::Stalled, _) => {
                self.count_worker_failure(job, &attempt.worker.name)
            }
            _ => {}
        }
        self.add_incident(
            job,
            format!("stage {stage}: a task on worker {} runs again: {failure}", attempt.worker),
        );
    }

    fn retry_in_mode(
        &mut self,
        &Running { job, stage, task, .. }: &Running,
        memory_mode: MemoryRetryMode,
    ) {
        let Some(state) = self.stage_mut(job, stage) else { return };
        state.metrics.retried += 1;
        state.tasks[task as usize].memory_mode = memory_mode;
        let how = if memory_mode == MemoryRetryMode::WholeWorker {
            "alone on its worker"
        } else {
            "with a leaner plan"
        };
        self.add_incident(
            job,
            format!("stage {stage}: a task ran out of memory, and runs again {how}"),
        );
    }

    /// Counts a failure against its task. Returns the limit if the task has now reached it.
    fn count_failure(&mut self, attempt: &Running, class: &ErrorClass) -> Option<u32> {
        let has_choice = self.nodes.has_worker_besides(&attempt.worker.name);
        let stage = self.stage_mut(attempt.job, attempt.stage)?;
        stage.metrics.retried += 1;
        let task = &mut stage.tasks[attempt.task as usize];
        // A second failure on the same worker points to the worker, which will be set aside.
        let is_own_fault = match class {
            ErrorClass::Transient => task.failed_on.insert(attempt.worker.clone()) || !has_choice,
            ErrorClass::Stalled => {
                stage.stalled_on.entry(attempt.task).or_default().insert(attempt.worker.clone());
                true
            }
            class => *class == ErrorClass::Operator,
        };
        let (count, limit) = match is_own_fault {
            true => (&mut task.failures, MAX_FAILURES),
            false => (&mut task.losses, MAX_LOSSES),
        };
        *count += 1;
        (*count >= limit).then_some(limit)
    }

    /// A dead worker does not use up a retry. It counts as a loss, so that a task which kills its
    /// workers does not run for ever.
    pub(super) fn count_death(&mut self, Running { job, stage, task, .. }: &Running) {
        let Some(state) = self.stage_mut(*job, *stage) else { return };
        let losses = &mut state.tasks[*task as usize].losses;
        *losses += 1;
        if *losses >= MAX_LOSSES {
            let message = format!(
                "workers keep dying while they run task {task} of stage {stage}; it may need more memory than they have"
            );
            self.fail(*job, Some(*stage), ErrorClass::LostNode.because(message));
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

    pub(super) fn attempts_where(
        &self,
        mut matches: impl FnMut(&Running) -> bool,
    ) -> Vec<AttemptId> {
        self.running.iter().filter(|(_, attempt)| matches(attempt)).map(|(id, _)| *id).collect()
    }

    pub(super) fn stop_attempts(&mut self, matches: impl Fn(&Running) -> bool) {
        let mut attempts = self.attempts_where(matches);
        // A worker would start a queued attempt when the one before it stops.
        attempts.sort_by_key(|id| !self.queued.contains(id));
        for id in attempts {
            self.abandon(id, AttemptOutcome::Stopped);
        }
    }

    /// Abandons an attempt: stops it, and frees the blocks that it pushed.
    pub(super) fn abandon(&mut self, id: AttemptId, outcome: AttemptOutcome) -> Option<Running> {
        let attempt = self.remove_attempt(id)?;
        if attempt.has_slot || outcome != AttemptOutcome::Stopped {
            self.record_attempt(&attempt, outcome, 0);
        }
        self.effects.push(Effect::Stop { worker: attempt.worker.clone(), attempt: id });
        self.drop_blocks(
            ShuffleId { job: attempt.job, stage: attempt.stage },
            attempt.home.as_ref(),
            id,
        );
        Some(attempt)
    }

    /// Removes a running attempt and frees its slot. Later reports on it are ignored.
    fn remove_attempt(&mut self, id: AttemptId) -> Option<Running> {
        let attempt = self.running.remove(&id)?;
        self.queued.remove(&id);
        if let Some(worker) = self.nodes.workers.get_mut(&attempt.worker.name) {
            worker.state.queued.retain(|queued| *queued != id);
            if worker.state.attempts.remove(&id) {
                self.free_slot(&attempt.worker.name);
            }
        }
        if let Some(node) = attempt.home.as_ref().and_then(|home| self.nodes.home_mut(&home.node)) {
            node.pushing -= 1;
        }
        let job = self.jobs.get_mut(&attempt.job)?;
        job.attempts_running -= usize::from(attempt.has_slot);
        let stage = &mut job.stages[attempt.stage.index()];
        let task = &mut stage.tasks[attempt.task as usize];
        task.running -= 1;
        if task.running == 0 && task.output.is_none() {
            stage.pending.insert(attempt.task);
        }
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

    /// `None` once the job's outputs no longer matter.
    pub(super) fn stage_mut(&mut self, job: JobId, stage: StageId) -> Option<&mut Stage> {
        self.jobs.get_mut(&job).filter(|job| job.is_active())?.stages.get_mut(stage.index())
    }
}
