//! Read-only answers for clients and workers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use batchctl_bus::{AttemptId, JobId, StageId};
use batchctl_shuffle_service::protocol::Location;

use super::Scheduler;
use super::findings::spread;
use super::job::{Job, Phase};
use super::lifecycle::MAX_UNFINISHED_JOBS;
use super::stage::Stage;
use super::stage_metrics::add_counters;
use crate::protocol::{JobRequest, JobResult, StageDescription, StageVersion};
use crate::{
    ErrorClass, Failure, FinalStep, JobLog, JobState, JobStatus, NodeState, NodeStatus,
    OutputStatus, Role, StageState, StageStatus, Staged,
};

const SLOW_JOURNAL: Duration = Duration::from_secs(2);

/// How many ended jobs are listed with their stages. This keeps the list small.
const MAX_LISTED_WITH_STAGES: usize = 1000;

/// How busy the cluster is.
#[derive(Default)]
pub(crate) struct Load {
    /// The states of the jobs that have not ended.
    pub jobs: Vec<JobState>,
    pub oldest_job: Duration,
    pub pending: usize,
    pub running: usize,
    pub slots: u32,
    pub workers: usize,
    pub homes: usize,
}

/// Tells a rerun under the same key from a different job.
pub(super) fn hash_spec(request: &JobRequest) -> String {
    crate::engine::hash([request.identity.as_ref().unwrap_or(&request.spec).as_bytes()])
}

impl Job {
    fn state(&self) -> JobState {
        match self.phase {
            Phase::Queued if self.slots.is_none() => JobState::Queued,
            Phase::Committing => JobState::Committing,
            Phase::CleaningUp(Ok(())) if !self.request.destinations.is_empty() => {
                JobState::Committing
            }
            _ => JobState::Running,
        }
    }
}

impl Scheduler {
    pub(crate) fn load(&self) -> Load {
        let waiting = self.jobs.values().filter(|job| job.is_running()).flat_map(Job::waiting);
        Load {
            jobs: self.jobs.values().map(Job::state).collect(),
            oldest_job: self.jobs.values().map(|job| job.age(self.now)).max().unwrap_or_default(),
            pending: waiting.map(|stage| stage.pending.len()).sum::<usize>() + self.queued.len(),
            running: self.running.len() - self.queued.len(),
            slots: self.nodes.slots(),
            workers: self.nodes.workers.len(),
            homes: self.nodes.homes.len(),
        }
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.workers.len() + self.nodes.homes.len()
    }

    pub(crate) fn is_running(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    /// Whether an unfinished job names the bundle with this hash.
    pub(crate) fn needs_bundle(&self, hash: &str) -> bool {
        self.jobs.values().any(|job| job.request.spec.contains(hash))
    }

    /// Whether the journal has the job.
    pub(crate) fn is_admitted(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_none_or(|job| job.admitted_at <= self.records_stored)
    }

    /// The id that a stage of this hash would get, if the job may have another.
    pub(crate) fn stage_for(&self, job: JobId, hash: &str) -> Option<StageId> {
        let job = self.jobs.get(&job).filter(|job| job.phase == Phase::Running(None))?;
        let recorded =
            job.stages.iter().position(|stage| !stage.is_requested && stage.hash == hash);
        Some(StageId(recorded.unwrap_or(job.stages.len()) as u32))
    }

    pub(crate) fn describe(&self, version: &StageVersion) -> Option<StageDescription> {
        let job = self.jobs.get(&version.job).filter(|_| version.epoch == self.epoch)?;
        let stage = job.stages.get(version.stage.index())?;
        let is_current =
            |inputs: &Vec<Arc<Location>>| inputs.iter().map(|it| &it.version).eq(&version.seals);
        let inputs = job.inputs(stage).filter(is_current)?;
        Some(StageDescription {
            plan: stage.spec.plan.clone(),
            inputs,
            output: stage.spec.output.clone(),
        })
    }

    pub(crate) fn result(&self, job: JobId) -> Option<JobResult> {
        let job = self.jobs.get(&job).filter(|job| job.answers_are_current())?;
        let Phase::Running(Some(FinalStep::Deliver { stage, schema })) = &job.phase else {
            return None;
        };
        Some(JobResult {
            location: job.stages.get(stage.index())?.location()?.as_ref().clone(),
            schema: schema.clone(),
        })
    }

    /// The job with this id, or the latest with this key.
    pub(crate) fn find(&self, id_or_key: &str) -> Option<JobId> {
        let by_id = id_or_key.parse().ok().filter(|id| self.knows(*id));
        by_id.or_else(|| self.with_key(id_or_key).map(|(id, ..)| id))
    }

    /// The job that `request` repeats and should attach to, or why it is refused.
    pub(crate) fn earlier_job(&self, request: &JobRequest) -> Result<Option<JobId>, String> {
        if self.knows(request.id) {
            return Ok(Some(request.id));
        }
        match request.key.as_deref().and_then(|key| self.with_key(key)) {
            Some((id, spec_hash, _)) if spec_hash != hash_spec(request) => {
                Err(format!("that --id belongs to job {id}, which is a different job"))
            }
            Some((id, _, true)) => Ok(Some(id)),
            _ if self.jobs.len() >= MAX_UNFINISHED_JOBS => Err(format!(
                "the cluster is at its limit of {MAX_UNFINISHED_JOBS} unfinished jobs; submit again when some have ended"
            )),
            _ => Ok(None),
        }
    }

    pub(crate) fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id) || self.ended_job(id).is_some()
    }

    /// The latest job with `key`, its spec's hash, and whether it is under way or has succeeded.
    fn with_key(&self, key: &str) -> Option<(JobId, String, bool)> {
        let live = self.jobs.values().find(|job| job.request.key.as_deref() == Some(key));
        live.map(|job| (job.request.id, hash_spec(&job.request), true)).or_else(|| {
            let ended_job = self
                .history
                .iter()
                .rfind(|ended_job| ended_job.status.key.as_deref() == Some(key))?;
            Some((
                ended_job.status.id,
                ended_job.spec_hash.clone(),
                ended_job.status.state == JobState::Succeeded,
            ))
        })
    }

    pub(crate) fn status(&self, id: JobId) -> Option<JobStatus> {
        let ended_job = || self.ended_job(id).map(|ended_job| ended_job.status.clone());
        self.jobs.get(&id).map(|job| self.live_status(job)).or_else(ended_job)
    }

    pub(crate) fn log(&self, id: JobId) -> Option<&JobLog> {
        let ended_job = || self.ended_job(id).map(|ended_job| &ended_job.log);
        self.jobs.get(&id).map(|job| &job.log).or_else(ended_job)
    }

    /// Oldest first.
    pub(crate) fn jobs(&self, with_stages: bool) -> Vec<JobStatus> {
        let live: Vec<_> = self.jobs.values().map(|job| self.live_status(job)).collect();
        let newest_first =
            live.iter().chain(self.history.iter().rev().map(|ended_job| &ended_job.status));
        let with_stages = if with_stages { live.len() + MAX_LISTED_WITH_STAGES } else { 0 };
        let shown = |(place, job): (usize, &JobStatus)| {
            let mut job = job.clone();
            if place >= with_stages {
                job.stages = Vec::new();
            }
            job
        };
        let mut jobs: Vec<_> = newest_first.enumerate().map(shown).collect();
        jobs.sort_by_key(|job| job.id);
        jobs
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeStatus> {
        let state = |draining, takes_work| match (draining, takes_work) {
            (true, _) => NodeState::Draining,
            (_, false) => NodeState::SetAside,
            _ => NodeState::Active,
        };
        let workers = self.nodes.workers.values().map(move |node| NodeStatus {
            slots: node.state.slots,
            labels: node.state.capabilities.labels.clone(),
            tasks_running: node.state.attempts.len() as u32,
            ..node.identity.idle_status(Role::Worker, state(node.draining, node.takes_work()))
        });
        workers.chain(self.nodes.homes.values().map(move |node| NodeStatus {
            shuffle_memory_bytes: node.state.usage.memory_bytes,
            shuffle_disk_bytes: node.state.usage.disk_bytes,
            ..node.identity.idle_status(Role::Shuffle, state(node.draining, true))
        }))
    }

    fn live_status(&self, job: &Job) -> JobStatus {
        let awaited_node = self.nodes.awaited_node(job).filter(|_| job.is_active());
        let stalled =
            self.deferred.front().filter(|(_, since, _)| self.now - *since > SLOW_JOURNAL);
        let stalled = stalled.map(|_| "JetStream to store the journal".to_owned());
        let submitted_at =
            humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + job.submitted);
        let request = &job.request;
        let mut status = JobStatus::new(request.id, request.name.clone(), submitted_at.to_string());
        status.key = request.key.clone();
        status.state = job.state();
        status.priority = request.limits.priority;
        status.slot_ms = self.slot_ms(job);
        status.findings = job.findings(self.now);
        status.elapsed_ms = job.age(self.now).as_millis() as u64;
        status.waiting_for = awaited_node.map(|(_, node)| format!("a {node}")).or(stalled);
        status.incidents = job.incidents.clone();
        for (stage, needed) in job.stages.iter().zip(job.needed()) {
            // A recorded stage that the new planner did not ask for has no part in the result.
            if stage.is_requested || !job.is_planned {
                add_counters(&mut status.counters, &stage.metrics.counters);
                status.scan_bytes += stage.metrics.scan_bytes;
                status.stages.push(self.stage_status(job.request.id, stage, needed));
            }
        }
        status
    }

    pub(super) fn final_status(&self, job: &Job, outcome: &Result<(), Failure>) -> JobStatus {
        let mut status = self.live_status(job);
        status.waiting_for = None;
        status.error = outcome.clone().err();
        status.state = match outcome {
            Ok(()) => JobState::Succeeded,
            Err(Failure { class: ErrorClass::Cancelled, .. }) => JobState::Cancelled,
            Err(_) => JobState::Failed,
        };
        for stage in &mut status.stages {
            let state = &job.stages[stage.id.index()];
            stage.state = match stage.state {
                _ if job.failed_stage == Some(stage.id) => StageState::Failed,
                _ if state.first_barrier.is_some() => StageState::Succeeded,
                _ => StageState::Cancelled,
            };
            stage.tasks_done =
                if stage.state == StageState::Succeeded { stage.tasks } else { stage.tasks_done };
        }
        let output = |Staged { destination, files, .. }: &Staged| {
            let mut output = OutputStatus::default();
            output.path = destination.clone();
            for file in files.iter().filter(|file| file.rows > 0) {
                output.files += 1;
                output.rows += file.rows;
                output.bytes += file.bytes;
            }
            output
        };
        status.outputs = job.committed.iter().filter(|_| outcome.is_ok()).map(output).collect();
        status
    }

    fn stage_status(&self, job: JobId, stage: &Stage, needed: bool) -> StageStatus {
        let tasks = stage.tasks.len() as u32;
        // An output that nobody needs any more counts as done even if it has been lost.
        let (state, tasks_done) = match stage.first_launch {
            None => (StageState::Queued, 0),
            Some(_) if stage.first_barrier.is_some() && (!needed || stage.is_complete()) => {
                (StageState::Succeeded, tasks)
            }
            Some(_) => (StageState::Running, stage.done),
        };
        let elapsed = stage.first_barrier.or(stage.first_launch.map(|launch| self.now - launch));
        let times = spread(&stage.runs, |run| run.took_ms);
        let planned = stage.spec.adaptations.iter().cloned();
        let mut status = StageStatus::new(stage.id, stage.spec.label.clone());
        status.fastest_task_ms = times.min;
        status.median_task_ms = times.median;
        status.slowest_task_ms = times.max;
        status.task_bytes = spread(&stage.runs, |run| run.read_bytes);
        status.shuffle_read_bytes = stage.metrics.shuffle_read_bytes;
        status.adaptations = planned.chain(stage.metrics.adaptations()).collect();
        status.operators = stage.metrics.plans.concat();
        status.state = state;
        status.inputs = stage.spec.inputs.clone();
        status.tasks = tasks;
        status.tasks_done = tasks_done;
        status.tasks_running =
            tasks - stage.done - stage.pending.len() as u32 - self.queued_of(job, stage.id);
        status.tasks_retried = stage.metrics.retried;
        status.tasks_recomputed = stage.metrics.recomputed;
        status.tasks_speculated = stage.metrics.speculated;
        status.rows = stage.metrics.rows;
        status.shuffle_write_bytes = stage.metrics.shuffle_bytes;
        status.spill_bytes = stage.metrics.spill_bytes;
        status.scan_bytes = stage.metrics.scan_bytes;
        status.elapsed_ms = elapsed.unwrap_or_default().as_millis() as u64;
        status
    }
}
