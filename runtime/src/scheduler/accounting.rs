//! Accounts for each job's use of the cluster: its attempts on a timeline, and their time against
//! its limits.

use std::time::Duration;

use batchctl_bus::{JobId, NodeName};

use super::attempts::Running;
use super::job::Job;
use super::{Record, Scheduler};
use crate::detail::Run;
use crate::{AttemptOutcome, ErrorClass, Failure, JobDetail, Loss};

impl Job {
    pub(super) fn add_run(&mut self, run: Run) {
        run.add_to(&mut self.detail.timeline);
        self.slot_ms += run.took_ms;
        if matches!(run.outcome, AttemptOutcome::Failed | AttemptOutcome::Recomputed) {
            self.rework_ms += run.took_ms;
        }
        if matches!(run.outcome, AttemptOutcome::Done | AttemptOutcome::Recomputed) {
            self.stages[run.stage.index()].runs.push(run);
        }
    }
}

impl Scheduler {
    fn run(&self, job: &Job, attempt: &Running, outcome: AttemptOutcome) -> Run {
        let [start_ms, end_ms] =
            [attempt.launched, self.now].map(|it| job.age(it).as_millis() as u64);
        let (stage, task, worker) = (attempt.stage, attempt.task, attempt.worker.name.clone());
        Run { stage, task, worker, start_ms, took_ms: end_ms - start_ms, outcome, read_bytes: 0 }
    }

    fn running_attempts(&self, job: &Job) -> impl Iterator<Item = Run> {
        let own = self.running.values().filter(|it| it.job == job.request.id && it.has_slot);
        own.take(job.attempts_running).map(|it| self.run(job, it, AttemptOutcome::Running))
    }

    pub(super) fn record_attempt(
        &mut self,
        attempt: &Running,
        outcome: AttemptOutcome,
        read_bytes: u64,
    ) {
        let Some(job) = self.jobs.get(&attempt.job) else { return };
        let run = Run { read_bytes, ..self.run(job, attempt, outcome) };
        self.record(attempt.job, Record::Ran(run.clone()));
        self.jobs.entry(attempt.job).and_modify(|job| job.add_run(run));
    }

    pub(super) fn record_node_loss(&mut self, node: &NodeName, cause: &str) {
        let mut records = Vec::new();
        for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.is_active()) {
            let at_ms = job.age(self.now).as_millis() as u64;
            let loss = Loss { at_ms, node: node.clone(), cause: cause.to_owned() };
            job.detail.timeline.add_loss(loss.clone());
            records.push((*id, Record::Lost(loss)));
        }
        records.into_iter().for_each(|(job, record)| self.record(job, record));
    }

    /// Adds the time since the last tick to each job that has waiting tasks, weighted by the share
    /// of slots that other jobs hold.
    pub(super) fn count_waiting(&mut self) {
        let passed = self.now - self.last_tick.replace(self.now).unwrap_or(self.now);
        let all = (self.running.len() - self.queued.len()) as u32;
        for job in self.jobs.values_mut().filter(|job| job.is_running()) {
            let own = job.attempts_running as u32;
            if all > own && job.waiting().next().is_some() {
                job.slot_wait += passed * (all - own) / all;
            }
        }
    }

    pub(super) fn slot_ms(&self, job: &Job) -> u64 {
        job.slot_ms + self.running_attempts(job).map(|run| run.took_ms).sum::<u64>()
    }

    pub(super) fn over_limits(&self, job: &Job) -> Option<Failure> {
        let limits = job.request.limits;
        let message = if let Some(most) = limits.timeout_ms
            && job.age(self.now).as_millis() > most.into()
        {
            let most = humantime::format_duration(Duration::from_millis(most));
            format!("the job was stopped at its --timeout of {most}")
        } else {
            let most = limits.budget_ms.filter(|most| self.slot_ms(job) > *most)?;
            format!("the job was stopped at its --budget of {} slot-seconds", most as f64 / 1000.0)
        };
        Some(ErrorClass::OverLimit.because(message))
    }

    pub(crate) fn detail(&self, id: JobId) -> Option<JobDetail> {
        let Some(job) = self.jobs.get(&id) else {
            return self.ended_job(id).map(|it| it.detail.clone());
        };
        let mut detail = job.detail.clone();
        self.running_attempts(job).for_each(|run| run.add_to(&mut detail.timeline));
        Some(detail)
    }
}
