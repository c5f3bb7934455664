//! Handing a busy worker its next task, so that its slot does not idle for a round trip.
//!
//! A queued attempt holds no slot and has no running time until one of its worker's attempts ends.
//! It is called back as soon as a slot is free elsewhere or another job waits, so slots are shared
//! as if there were no queue. It may have started by then, which is like losing a speculation.

use batchctl_bus::{AttemptId, JobId, NodeName, StageId};

use super::placement::next_task;
use super::{Event, Scheduler};
use crate::AttemptOutcome;

/// A worker that has just finished a short task of a stage.
pub(super) struct Finisher {
    worker: NodeName,
    job: JobId,
    stage: StageId,
}

impl Scheduler {
    /// Asked before `event` is applied.
    pub(super) fn finisher(&self, event: &Event) -> Option<Finisher> {
        let Event::Reported(report) = event else { return None };
        let attempt = self.running.get(&report.attempt).filter(|_| report.outcome.is_ok())?;
        let (worker, job, stage) = (attempt.worker.name.clone(), attempt.job, attempt.stage);
        (self.now - attempt.launched < self.short_task).then_some(Finisher { worker, job, stage })
    }

    /// Called when the slots have been filled.
    pub(super) fn fill_queues(&mut self, finisher: Option<Finisher>) {
        let owner = self.queued.first().map(|id| self.running[id].job);
        if owner.is_some_and(|job| !self.may_queue(job)) {
            self.recall_queued();
            self.fill_slots();
        }
        finisher.into_iter().for_each(|finisher| self.queue_next(finisher));
    }

    /// All the queued attempts are therefore of one job.
    fn may_queue(&self, job: JobId) -> bool {
        let mut others = self.jobs.values().filter(|it| it.request.id != job && it.is_running());
        self.nodes.free_slots.is_empty() && others.all(|it| it.waiting().next().is_none())
    }

    fn queue_next(&mut self, Finisher { worker: name, job: id, stage }: Finisher) {
        let job = self.jobs.get(&id).filter(|job| job.is_running() && job.request.speculate);
        let (Some(job), Some(worker)) = (job, self.nodes.workers.get(&name)) else { return };
        let state = &job.stages[stage.index()];
        // A stage's last tasks go to whichever slots are free first.
        let has_plenty = state.pending.len() >= self.running.len() - self.queued.len();
        if has_plenty
            && state.spec.speculate
            && worker.takes_work()
            && worker.state.queued.len() < worker.state.attempts.len()
            && self.may_queue(id)
            && let Some((next, task, home)) = next_task(job, &self.nodes, worker)
            && next == stage
            && let Some(attempt) = self.assign(id, stage, task, &name, home)
        {
            self.queued.insert(attempt);
            self.nodes.workers.entry(name).and_modify(|it| it.state.queued.push_back(attempt));
        }
    }

    pub(super) fn recall_queued(&mut self) {
        for attempt in self.queued.clone() {
            self.abandon(attempt, AttemptOutcome::Stopped);
        }
    }

    pub(super) fn recall_queued_on(&mut self, worker: &NodeName) {
        let queued = self.nodes.workers.get(worker).map(|it| it.state.queued.clone());
        for attempt in queued.into_iter().flatten() {
            self.abandon(attempt, AttemptOutcome::Stopped);
        }
    }

    /// Gives a slot that has become free to the attempt that its worker starts next, if any.
    pub(super) fn free_slot(&mut self, name: &NodeName) {
        let Some(worker) = self.nodes.workers.get_mut(name) else { return };
        match worker.state.queued.pop_front() {
            Some(next) => {
                self.queued.remove(&next);
                self.take_slot(next);
            }
            None if worker.takes_work() => self.nodes.free_slots.push_back(name.clone()),
            None => {}
        }
    }

    pub(super) fn take_slot(&mut self, id: AttemptId) {
        let Some(attempt) = self.running.get_mut(&id) else { return };
        (attempt.has_slot, attempt.launched, attempt.last_listed) = (true, self.now, self.now);
        self.jobs.entry(attempt.job).and_modify(|job| job.attempts_running += 1);
        let worker = self.nodes.workers.get_mut(&attempt.worker.name);
        worker.into_iter().for_each(|worker| _ = worker.state.attempts.insert(id));
    }

    pub(super) fn queued_of(&self, job: JobId, stage: StageId) -> u32 {
        let queued = self.queued.iter().map(|id| &self.running[id]);
        queued.filter(|it| (it.job, it.stage) == (job, stage)).count() as u32
    }
}
