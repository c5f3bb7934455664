//! Read-only answers for clients and workers.

use std::time::{Duration, SystemTime};

use batchctl_bus::{AttemptId, JobId, StageId};

use super::Scheduler;
use super::job::{Job, Phase};
use super::stage::Stage;
use crate::protocol::{JobRequest, JobResult, StageDescription, StageVersion};
use crate::{
    Ending, ErrorClass, Failure, JobState, JobStatus, NodeStatus, OutputStatus, Role, StageState,
    StageStatus, Staged,
};

impl Scheduler {
    pub(crate) fn is_running(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    /// The id that the job's next stage will get, if it may have one.
    pub(crate) fn next_stage(&self, job: JobId) -> Option<StageId> {
        self.jobs
            .get(&job)
            .filter(|job| job.phase == Phase::Running(None))
            .map(|job| StageId(job.stages.len() as u32))
    }

    pub(crate) fn describe(&self, version: &StageVersion) -> Option<StageDescription> {
        let job = self.jobs.get(&version.job)?;
        let stage = job
            .stages
            .get(version.stage.index())
            .filter(|stage| job.seals(stage).as_ref() == Some(&version.seals))?;
        let inputs = stage
            .spec
            .inputs
            .iter()
            .filter_map(|input| job.stages[input.index()].location().cloned())
            .collect();
        Some(StageDescription {
            plan: stage.spec.plan.clone(),
            inputs,
            output: stage.spec.output.clone(),
        })
    }

    pub(crate) fn result(&self, job: JobId) -> Option<JobResult> {
        let job = self.jobs.get(&job)?;
        let Phase::Running(Some(Ending::Deliver { stage, schema })) = &job.phase else {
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
            Some((id, spec, _)) if spec != request.spec => {
                Err(format!("that --id belongs to job {id}, which is a different job"))
            }
            Some((id, _, stands)) => Ok(stands.then_some(id)),
            None => Ok(None),
        }
    }

    fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id) || self.past.iter().any(|past| past.status.id == id)
    }

    /// The latest job with `key`, its spec, and whether it is under way or has succeeded.
    fn with_key(&self, key: &str) -> Option<(JobId, &[u8], bool)> {
        let live = self.jobs.values().find(|job| job.request.key.as_deref() == Some(key));
        live.map(|job| (job.request.id, &job.request.spec[..], true)).or_else(|| {
            let past = self.past.iter().rfind(|past| past.status.key.as_deref() == Some(key))?;
            Some((past.status.id, past.spec.as_deref()?, past.status.state == JobState::Succeeded))
        })
    }

    pub(crate) fn status(&self, id: JobId) -> Option<JobStatus> {
        let past =
            || self.past.iter().rfind(|past| past.status.id == id).map(|past| past.status.clone());
        self.jobs.get(&id).map(|job| self.live_status(job)).or_else(past)
    }

    /// Oldest first.
    pub(crate) fn jobs(&self) -> Vec<JobStatus> {
        let past = self.past.iter().map(|past| past.status.clone());
        let mut jobs: Vec<_> =
            past.chain(self.jobs.values().map(|job| self.live_status(job))).collect();
        jobs.sort_by_key(|job| job.id);
        jobs
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeStatus> {
        let workers = self.nodes.workers.values().map(|node| NodeStatus {
            slots: node.state.slots,
            tasks_running: node.state.attempts.len() as u32,
            ..NodeStatus::idle(&node.identity, Role::Worker)
        });
        workers.chain(self.nodes.homes.values().map(|node| NodeStatus {
            shuffle_memory_bytes: node.state.usage.memory_bytes,
            shuffle_disk_bytes: node.state.usage.disk_bytes,
            ..NodeStatus::idle(&node.identity, Role::Shuffle)
        }))
    }

    fn live_status(&self, job: &Job) -> JobStatus {
        let state = match job.phase {
            Phase::Queued => JobState::Queued,
            Phase::Committing => JobState::Committing,
            Phase::CleaningUp(Ok(())) if !job.request.destinations.is_empty() => {
                JobState::Committing
            }
            Phase::Running(_) | Phase::CleaningUp(_) => JobState::Running,
        };
        let waiting =
            self.nodes.lacking().filter(|_| job.phase == Phase::Queued || job.is_running());
        let submitted_at = SystemTime::UNIX_EPOCH + Duration::from_micros(job.unix_micros as u64);
        JobStatus {
            id: job.request.id,
            key: job.request.key.clone(),
            name: job.request.name.clone(),
            state,
            submitted_at: humantime::format_rfc3339_seconds(submitted_at).to_string(),
            elapsed_ms: (self.now - job.submitted).as_millis() as u64,
            waiting_for: waiting.map(|role| format!("a {}", role.noun())),
            error: None,
            stages: job
                .stages
                .iter()
                .zip(job.needed())
                .map(|(stage, needed)| self.stage_status(stage, needed))
                .collect(),
            outputs: Vec::new(),
        }
    }

    pub(super) fn final_status(&self, job: &Job, outcome: &Result<(), Failure>) -> JobStatus {
        let mut status =
            JobStatus { waiting_for: None, error: outcome.clone().err(), ..self.live_status(job) };
        status.state = match outcome {
            Ok(()) => JobState::Succeeded,
            Err(Failure { class: ErrorClass::Cancelled, .. }) => JobState::Cancelled,
            Err(_) => JobState::Failed,
        };
        for (stage, state) in status.stages.iter_mut().zip(&job.stages) {
            stage.state = match stage.state {
                _ if job.culprit == Some(stage.id) => StageState::Failed,
                _ if state.first_barrier.is_some() => StageState::Succeeded,
                _ => StageState::Cancelled,
            };
            stage.tasks_done =
                if stage.state == StageState::Succeeded { stage.tasks } else { stage.tasks_done };
        }
        let output = |Staged { destination, files }| OutputStatus {
            path: destination,
            files: files.len() as u64,
            rows: files.iter().map(|file| file.rows).sum(),
            bytes: files.iter().map(|file| file.bytes).sum(),
        };
        status.outputs =
            job.staged().filter(|_| outcome.is_ok()).into_iter().flatten().map(output).collect();
        status
    }

    fn stage_status(&self, stage: &Stage, needed: bool) -> StageStatus {
        let tasks = stage.tasks.len() as u32;
        // An output that nobody needs any more counts as done even if it has been lost.
        let (state, tasks_done) = match stage.first_launch {
            None => (StageState::Queued, 0),
            Some(_) if !needed || stage.location().is_some() => (StageState::Succeeded, tasks),
            Some(_) => (StageState::Running, stage.done),
        };
        let elapsed =
            stage.first_launch.map(|launch| stage.first_barrier.unwrap_or(self.now) - launch);
        StageStatus {
            id: stage.id,
            label: stage.spec.label.clone(),
            state,
            inputs: stage.spec.inputs.clone(),
            tasks,
            tasks_done,
            tasks_running: tasks - stage.done - stage.pending.len() as u32,
            tasks_retried: stage.tally.retried,
            tasks_recomputed: stage.tally.recomputed,
            rows: stage.tally.rows,
            shuffle_write_bytes: stage.tally.shuffle_bytes,
            spill_bytes: stage.tally.spill_bytes,
            elapsed_ms: elapsed.unwrap_or_default().as_millis() as u64,
        }
    }
}
