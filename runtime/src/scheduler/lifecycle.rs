//! A job from its submit to its end.

use std::collections::BTreeSet;
use std::time::Duration;

use batchctl_bus::{JobId, StageId};
use batchctl_shuffle_service::protocol::Control;

use super::history::EndedJob;
use super::job::{Job, Phase};
use super::queries::hash_spec;
use super::stage::{Barrier, Stage};
use super::{Effect, Record, Scheduler};
use crate::protocol::JobRequest;
use crate::{ErrorClass, Failure, FinalStep, PlanRequest, StageSpec};

/// Every unfinished job has a planner, and every event scans all of them.
pub(crate) const MAX_UNFINISHED_JOBS: usize = 1000;

/// A job that prints its result is cancelled once nobody has watched it for this long.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn on_submitted(&mut self, request: JobRequest) {
        if self.earlier_job(&request) != Ok(None) {
            return;
        }
        let JobRequest {
            id,
            key,
            name,
            spec,
            destinations,
            node_wait,
            speculate,
            limits,
            text,
            identity,
            is_minor,
        } = request.clone();
        tracing::info!(job = %id, name, "submitted");
        let node_wait_ms = node_wait.as_millis().try_into().unwrap_or(u64::MAX);
        let at_micros = self.now.as_micros() as u64;
        self.record(
            id,
            Record::Submitted {
                key,
                name,
                spec,
                destinations,
                node_wait_ms,
                speculate,
                at_micros,
                limits,
                text,
                identity,
                is_minor,
            },
        );
        self.jobs.insert(
            id,
            Job { admitted_at: self.records_made, ..Job::new(request, self.now, self.now) },
        );
        self.once_stored(Effect::Notify(id));
    }

    pub(super) fn on_pinned(&mut self, job: JobId, name: String, value: String) {
        if self.jobs.get(&job).is_some_and(Job::is_running) {
            self.record(job, Record::Pinned { name, value });
        }
    }

    pub(super) fn on_stage_planned(&mut self, job: JobId, spec: StageSpec, hash: String) {
        let (Some(id), Some(state)) = (self.stage_for(job, &hash), self.jobs.get_mut(&job)) else {
            return;
        };
        state.detail.add_plan(id, &spec.plan_text);
        if let Some(recorded) = state.stages.get_mut(id.index()) {
            (recorded.spec, recorded.is_requested) = (spec, true);
            self.effects.extend(recorded.result().map(|result| Effect::Announce { job, result }));
            // A second seal would make the attempts that are reading the stage start again.
            if matches!(recorded.barrier, Barrier::Open) {
                self.seal_if_complete(job, id);
            }
            return;
        }
        if spec.tasks.is_empty() || spec.inputs.iter().any(|input| *input >= id) {
            let message = format!("internal error: stage {id} is malformed");
            return self.fail(job, None, ErrorClass::User.because(message));
        }
        let (label, inputs, output) =
            (spec.label.clone(), spec.inputs.clone(), spec.output.clone());
        let tasks = spec.tasks.len() as u32;
        state.stages.push(Stage::new(id, spec, hash.clone()));
        self.record(job, Record::Planned { hash, label, tasks, inputs, output });
    }

    /// As after a failover, a stage counts only if the new planner asks for it too. A planner that
    /// chooses other stages therefore cannot publish two sets of files. Running attempts go on.
    pub(super) fn on_planner_restarted(&mut self, job: JobId) {
        if let Some(job) = self.jobs.get_mut(&job).filter(|job| job.phase == Phase::Running(None)) {
            for stage in &mut job.stages {
                stage.is_requested = false;
                stage.released = false;
            }
        }
    }

    pub(super) fn on_planned(&mut self, job: JobId, outcome: Result<FinalStep, Failure>) {
        let Some(state) = self.jobs.get_mut(&job).filter(|job| job.phase == Phase::Running(None))
        else {
            return;
        };
        match outcome {
            Ok(final_step) => {
                state.phase = Phase::Running(Some(final_step));
                state.is_planned = true;
                self.effects.extend(self.result(job).map(|_| Effect::Notify(job)));
            }
            Err(failure) => self.fail(job, None, failure),
        }
    }

    /// Starts the jobs that can start, and commits those that have staged everything.
    pub(super) fn advance_jobs(&mut self) {
        let (served, mut steps) = (self.nodes.missing_role().is_none(), Vec::new());
        let mut discarded = Vec::new();
        for (&id, job) in &mut self.jobs {
            if served && self.nodes.unmet(job).is_none() {
                job.last_served = self.now;
            }
            match job.phase {
                Phase::Queued if served => {
                    job.phase = Phase::Running(None);
                    if job.slots.is_none() {
                        job.task_memory = self.nodes.task_memory();
                    }
                    let slots = *job.slots.get_or_insert_with(|| self.nodes.slots());
                    let task_memory = job.task_memory;
                    let (spec, pins) = (job.request.spec.clone(), std::mem::take(&mut job.pins));
                    let submitted_micros = job.submitted.as_micros() as i64;
                    let key = job.request.key.clone();
                    let request =
                        PlanRequest { spec, key, slots, task_memory, submitted_micros, pins };
                    let destinations = job.request.destinations.clone();
                    steps.push((
                        id,
                        Record::Started { slots, task_memory, build: self.fingerprint.clone() },
                        Effect::Plan { job: id, destinations, request },
                    ));
                }
                Phase::Running(Some(FinalStep::Publish)) => {
                    if let Some(staged) = job.staged() {
                        (job.phase, job.committed) = (Phase::Committing, staged.clone());
                        let record = Record::Committing { staged: staged.clone() };
                        steps.push((id, record, Effect::Commit { job: id, staged }));
                    }
                }
                Phase::Running(Some(FinalStep::Discard)) => discarded.push(id),
                _ => {}
            }
        }
        discarded.into_iter().for_each(|job| self.end(job, Ok(())));
        for (job, record, effect) in steps {
            // Nothing that is still running can matter to a commit.
            self.stop_attempts(|attempt| attempt.job == job);
            self.record(job, record);
            self.once_stored(effect);
        }
    }

    pub(super) fn on_watched(&mut self, job: JobId) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.last_watched = self.now;
        }
    }

    pub(super) fn on_delivered(&mut self, job: JobId, outcome: Result<(), Failure>) {
        let delivering =
            |job: &&Job| matches!(job.phase, Phase::Running(Some(FinalStep::Deliver { .. })));
        let Some(state) = self.jobs.get(&job).filter(delivering) else { return };
        match outcome {
            Err(Failure {
                class: ErrorClass::LostInput { stage, home, attempts },
                message,
                ..
            }) => {
                self.on_outputs_unreadable(state.shuffle(stage), &home, &attempts, &message);
            }
            outcome => self.end(job, outcome),
        }
    }

    pub(super) fn on_cancelled(&mut self, job: JobId) {
        self.fail(job, None, ErrorClass::Cancelled.because("the job was cancelled"));
    }

    pub(super) fn on_tick(&mut self) {
        let check_deadlines =
            self.jobs.iter().filter_map(|(id, job)| Some((*id, self.check_deadlines(job)?)));
        for (job, failure) in check_deadlines.collect::<Vec<_>>() {
            self.fail(job, None, failure);
        }
        self.count_waiting();
        self.trim_history();
        self.bring_workers_back();
        self.fill_slots();
        self.speculate();
    }

    fn check_deadlines(&self, job: &Job) -> Option<Failure> {
        if let Some(failure) = self.over_limits(job) {
            return Some(failure);
        }
        let wait = job.request.node_wait;
        if let Some((role, node)) =
            self.nodes.awaited_node(job).filter(|_| self.now - job.last_served >= wait)
        {
            return Some(ErrorClass::LostNode.because(format!(
                "the cluster has had no {node} for {}; start one with `batchctl {role}`, or wait longer with --set cluster.wait=10m",
                humantime::format_duration(wait),
            )));
        }
        // The homes that had room may have died since the last one filled up.
        let has_no_room = |stage: &&Stage| {
            let is_full = |home| stage.full_homes.contains(home);
            self.nodes.homes.values().map(|it| &it.identity.node).all(is_full)
        };
        if let Some(stage) =
            job.waiting().filter(|_| !self.nodes.homes.is_empty()).find(has_no_room)
        {
            return Some(
                ErrorClass::HomeFull
                    .because(format!("no shuffle node has room for stage {}", stage.id)),
            );
        }
        let abandoned = job.request.destinations.is_empty()
            && self.nodes.silence(job.last_watched) > CLIENT_TIMEOUT;
        abandoned.then(|| {
            ErrorClass::Cancelled
                .because("the client that was waiting for the result has disconnected")
        })
    }

    /// Ends a job early, unless it is committing or has ended.
    pub(super) fn fail(&mut self, job: JobId, failed_stage: Option<StageId>, failure: Failure) {
        if let Some(state) = self.jobs.get_mut(&job).filter(|job| job.is_active()) {
            state.failed_stage = failed_stage;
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
        let settled =
            Record::Settled { error: outcome.clone().err(), failed_stage: state.failed_stage };
        state.phase = Phase::CleaningUp(outcome);
        let homes: BTreeSet<_> =
            state.stages.iter().flat_map(|it| it.homes.keys().cloned()).collect();
        let destinations = state.request.destinations.clone();
        self.record(job, settled);
        self.deferred.retain(
            |(.., effect)| !matches!(effect, Effect::Plan { job: held, .. } if *held == job),
        );
        self.effects.push(Effect::StopPlanner(job));
        for home in homes {
            self.once_stored(Effect::Drop { home, order: Control::DropJob(job) });
        }
        self.once_stored(Effect::CleanUp { job, destinations });
    }

    pub(super) fn on_cleaned_up(&mut self, job: JobId) {
        let Some(state @ Job { phase: Phase::CleaningUp(outcome), .. }) = self.jobs.get(&job)
        else {
            return;
        };
        let (status, spec_hash) = (self.final_status(state, outcome), hash_spec(&state.request));
        let (log, detail) = (state.log.clone(), state.detail.clone());
        let ended_job =
            EndedJob::new(status, spec_hash, log, detail, false, state.request.is_minor);
        self.jobs.remove(&job);
        self.record(job, ended_job.record());
        self.history.push_back(ended_job);
        self.effects.push(Effect::Notify(job));
    }
}
