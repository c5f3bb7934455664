//! A job from its submit to its end.

use std::collections::BTreeSet;
use std::time::Duration;

use batchctl_bus::{JobId, StageId};
use batchctl_shuffle_service::protocol::Control;
use bytes::Bytes;

use super::job::{Job, Phase};
use super::stage::Stage;
use super::{Effect, Scheduler};
use crate::protocol::JobRequest;
use crate::{Ending, ErrorClass, Failure, JobStatus, PlanRequest, StageSpec};

const JOBS_REMEMBERED: usize = 1000;

/// A job that prints its result is cancelled once nobody has watched it for this long.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

/// A job that has ended.
pub(super) struct Past {
    pub status: JobStatus,
    /// Kept for a job with a key, to tell a rerun from another job.
    pub spec: Option<Bytes>,
}

impl Scheduler {
    pub(super) fn on_submitted(&mut self, request: JobRequest, unix_micros: i64) {
        if self.earlier_job(&request) != Ok(None) {
            return;
        }
        tracing::info!(job = %request.id, name = ?request.name, "submitted");
        let job = Job {
            request,
            unix_micros,
            submitted: self.now,
            phase: Phase::Queued,
            stages: Vec::new(),
            attempts_running: 0,
            rollbacks: 0,
            last_served: self.now,
            last_watched: self.now,
            culprit: None,
        };
        self.jobs.insert(job.request.id, job);
    }

    pub(super) fn on_stage_planned(&mut self, job: JobId, spec: StageSpec) {
        let (Some(id), Some(state)) = (self.next_stage(job), self.jobs.get_mut(&job)) else {
            return;
        };
        if spec.tasks.is_empty() || spec.inputs.iter().any(|input| *input >= id) {
            return self.fail(
                job,
                None,
                ErrorClass::User.because(format!("internal error: stage {id} is malformed")),
            );
        }
        state.stages.push(Stage::new(id, spec));
    }

    pub(super) fn on_planned(&mut self, job: JobId, ending: Result<Ending, Failure>) {
        let Some(state) = self.jobs.get_mut(&job).filter(|job| job.phase == Phase::Running(None))
        else {
            return;
        };
        match ending {
            Ok(ending) => {
                state.phase = Phase::Running(Some(ending));
                self.effects.extend(self.result(job).map(|_| Effect::Notify(job)));
            }
            Err(failure) => self.fail(job, None, failure),
        }
    }

    /// Starts the jobs that can start, and commits those that have staged everything.
    pub(super) fn advance_jobs(&mut self) {
        let served = self.nodes.lacking().is_none();
        for (id, job) in &mut self.jobs {
            if served {
                job.last_served = self.now;
            }
            match job.phase {
                Phase::Queued if served => {
                    job.phase = Phase::Running(None);
                    let (spec, destinations) =
                        (job.request.spec.clone(), job.request.destinations.clone());
                    let request = PlanRequest {
                        spec,
                        slots: self.nodes.slots(),
                        submitted_micros: job.unix_micros,
                    };
                    self.effects.push(Effect::Plan { job: *id, destinations, request });
                }
                Phase::Running(Some(Ending::Publish)) => {
                    if let Some(staged) = job.staged() {
                        job.phase = Phase::Committing;
                        self.effects.push(Effect::Commit { job: *id, staged });
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn on_watched(&mut self, job: JobId) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.last_watched = self.now;
        }
    }

    pub(super) fn on_delivered(&mut self, job: JobId, outcome: Result<(), Failure>) {
        let delivering =
            |job: &Job| matches!(job.phase, Phase::Running(Some(Ending::Deliver { .. })));
        match outcome {
            _ if !self.jobs.get(&job).is_some_and(delivering) => {}
            Err(Failure { class: ErrorClass::LostInput { stage, attempts }, message }) => {
                self.on_outputs_unreadable(job, stage, &attempts, &message);
            }
            outcome => self.end(job, outcome),
        }
    }

    pub(super) fn on_cancelled(&mut self, job: JobId) {
        self.fail(job, None, ErrorClass::Cancelled.because("the job was cancelled"));
    }

    pub(super) fn on_tick(&mut self) {
        let overdue = |job: &Job| {
            let wait = job.request.node_wait;
            if let Some(lacking) =
                self.nodes.lacking().filter(|_| self.now - job.last_served >= wait)
            {
                return Some(ErrorClass::LostNode.because(format!(
                    "the cluster has had no {} for {}; start one with `batchctl {lacking}`, or wait longer with --set cluster.wait=10m",
                    lacking.noun(),
                    humantime::format_duration(wait),
                )));
            }
            let abandoned =
                job.request.destinations.is_empty() && self.now - job.last_watched > CLIENT_TIMEOUT;
            abandoned.then(|| {
                ErrorClass::Cancelled.because("the client that was to print the result is gone")
            })
        };
        let failures: Vec<_> =
            self.jobs.iter().filter_map(|(id, job)| Some((*id, overdue(job)?))).collect();
        for (job, failure) in failures {
            self.fail(job, None, failure);
        }
    }

    /// Ends a job early, unless it is committing or has ended.
    pub(super) fn fail(&mut self, job: JobId, culprit: Option<StageId>, failure: Failure) {
        if let Some(state) = self
            .jobs
            .get_mut(&job)
            .filter(|job| matches!(job.phase, Phase::Queued | Phase::Running(_)))
        {
            state.culprit = culprit;
            self.end(job, Err(failure));
        }
    }

    pub(super) fn end(&mut self, job: JobId, outcome: Result<(), Failure>) {
        self.stop_attempts(|attempt| attempt.job == job);
        let Some(state) =
            self.jobs.get_mut(&job).filter(|job| !matches!(job.phase, Phase::CleaningUp(_)))
        else {
            return;
        };
        tracing::info!(%job, ?outcome, "ended");
        state.phase = Phase::CleaningUp(outcome);
        let homes: BTreeSet<_> = state.stages.iter().flat_map(|stage| stage.homes.keys()).collect();
        self.effects.extend(
            homes
                .into_iter()
                .map(|home| Effect::Drop { home: home.clone(), order: Control::DropJob(job) }),
        );
        self.effects
            .push(Effect::CleanUp { job, destinations: state.request.destinations.clone() });
    }

    pub(super) fn on_cleaned_up(&mut self, job: JobId) {
        let Some(state @ Job { phase: Phase::CleaningUp(outcome), .. }) = self.jobs.get(&job)
        else {
            return;
        };
        let status = self.final_status(state, outcome);
        let spec = state.request.key.as_ref().map(|_| state.request.spec.clone());
        self.jobs.remove(&job);
        if self.past.len() == JOBS_REMEMBERED {
            self.past.pop_front();
        }
        self.past.push_back(Past { status, spec });
        self.effects.push(Effect::Notify(job));
    }
}
