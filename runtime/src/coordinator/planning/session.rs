//! Serves the requests of one planner process, and watches its memory and CPU time.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::SemaphorePermit;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::memory::{Reservation, Usage, Verdict};
use super::process::{Exit, PlannerProcess};
use super::protocol::{Frame, FromPlanner, ToPlanner};
use super::stages::{JobStages, job_has_ended};
use crate::engine::StageResult;
use crate::threads::fail_on_panic;
use crate::{Failure, FinalStep, PlanRequest, Stages};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A planner stops counting as starting after this long, so that slow ones cannot keep others out.
const START_TIME: Duration = Duration::from_millis(200);

/// A planner that has computed for this long without asking for a stage is made this much nicer.
const NICENESS_STEPS: [(Duration, i32); 3] =
    [(Duration::from_millis(500), 5), (Duration::from_secs(5), 10), (Duration::from_secs(30), 15)];

const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// What starting a process is taken to cost, since the system counts CPU time in coarse ticks.
const START_CPU_TIME: Duration = Duration::from_millis(10);

/// What the coordinator keeps of a job's planning from one process to the next.
pub(super) struct PlanningState {
    /// Has every pin that has been made so far.
    request: PlanRequest,
    stages: JobStages,
    /// The stages that the latest process is waiting for, each with the number of its request.
    /// One yields `None` if the job ends first.
    barriers: FuturesUnordered<BoxFuture<'static, Option<(u64, StageResult)>>>,
    /// Of all its processes.
    cpu_time: Duration,
    has_started: bool,
}

impl PlanningState {
    pub(super) fn new(request: PlanRequest, stages: JobStages) -> Self {
        let barriers = FuturesUnordered::new();
        Self { request, stages, barriers, cpu_time: Duration::ZERO, has_started: false }
    }

    pub(super) async fn wait_for_a_stage(&mut self) {
        self.barriers.next().await;
    }
}

pub(super) enum SessionEnd {
    Planned(FinalStep),
    Suspended,
    Preempted { memory: u64 },
    OverMemoryLimit,
    Exited(Exit),
}

pub(super) struct Session<'a> {
    job: &'a mut PlanningState,
    process: PlannerProcess,
    reservation: Reservation<'a>,
    start_permit: Option<SemaphorePermit<'a>>,
    started: Instant,
    /// The process's CPU time at the last check.
    cpu_time: Duration,
    /// Its CPU time since it last asked for a stage.
    cpu_time_since_stage: Duration,
    niceness: i32,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        job: &'a mut PlanningState,
        process: PlannerProcess,
        reservation: Reservation<'a>,
        start_permit: SemaphorePermit<'a>,
    ) -> Self {
        Self {
            job,
            process,
            reservation,
            start_permit: Some(start_permit),
            started: Instant::now(),
            cpu_time: Duration::ZERO,
            cpu_time_since_stage: Duration::ZERO,
            niceness: 0,
        }
    }

    /// The process is killed when this returns.
    pub(super) async fn run(mut self) -> Result<SessionEnd, Failure> {
        self.start_planning().await?;
        let mut checks = interval_at(self.started + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let end = tokio::select! {
                message = self.process.incoming.next() => match message {
                    Some(Ok(message)) => self.handle(message).await?,
                    Some(Err(_)) | None => break,
                },
                Some(barrier) = self.job.barriers.next() => {
                    let (number, result) = barrier.ok_or_else(job_has_ended)?;
                    self.announce(number, result).await?;
                    None
                }
                _ = checks.tick() => self.check(),
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
        drop(self.start_permit);
        Ok(SessionEnd::Exited(self.process.wait_for_exit().await))
    }

    async fn start_planning(&mut self) -> Result<(), Failure> {
        if std::mem::replace(&mut self.job.has_started, true) {
            self.job.barriers.clear();
            self.job.stages.restart().await;
        }
        self.job.cpu_time += START_CPU_TIME;
        let (job, request) = (self.job.stages.job, self.job.request.clone());
        self.send(move || ToPlanner::Plan { job, request }).await
    }

    /// A small result is encoded here, since the next stage would wait for another thread to wake.
    async fn announce(&mut self, number: u64, result: StageResult) -> Result<(), Failure> {
        let answers: usize = result.answers.iter().map(|answer| answer.len() + 1).sum();
        let is_small = answers + size_of_val(&result.sizes[..]) <= SMALL_MESSAGE_BYTES;
        let message = move || ToPlanner::StageFinished { number, finished: result.into() };
        if !is_small {
            return self.send(message).await;
        }
        let frame = Frame::new(&message())?;
        self.process.send(&frame).await;
        Ok(())
    }

    /// A message may be large, so it is built and encoded on a thread that no other job needs.
    async fn send(
        &mut self,
        message: impl FnOnce() -> ToPlanner + Send + 'static,
    ) -> Result<(), Failure> {
        let frame = fail_on_panic(spawn_blocking(|| Frame::new(&message())).await)??;
        self.process.send(&frame).await;
        Ok(())
    }

    async fn handle(&mut self, message: FromPlanner) -> Result<Option<SessionEnd>, Failure> {
        match message {
            FromPlanner::Pin { name, value } => {
                self.job.request.pins.insert(name.clone(), value.clone());
                self.job.stages.pin(name, value).await;
            }
            FromPlanner::RunStage { number, spec, hash } => {
                self.start_permit = None;
                self.cpu_time_since_stage = Duration::ZERO;
                let result = self.job.stages.add(*spec, hash).await;
                self.job.barriers.push(result.map(move |it| Some((number, it.ok()?))).boxed());
            }
            FromPlanner::Release(stages) => self.job.stages.release(stages).await,
            FromPlanner::Done(outcome) => return outcome.map(|it| Some(SessionEnd::Planned(it))),
        }
        Ok(None)
    }

    fn check(&mut self) -> Option<SessionEnd> {
        if self.started.elapsed() >= START_TIME {
            self.start_permit = None;
        }
        self.count_cpu_time();
        let usage = Usage {
            memory: self.process.memory(),
            cpu_time: self.job.cpu_time,
            age: self.started.elapsed(),
            is_waiting_for_stage: !self.job.barriers.is_empty(),
        };
        match self.reservation.update(usage) {
            Verdict::Continue => None,
            Verdict::Suspend => Some(SessionEnd::Suspended),
            Verdict::Preempt => Some(SessionEnd::Preempted { memory: usage.memory }),
            Verdict::OverLimit => Some(SessionEnd::OverMemoryLimit),
        }
    }

    /// Also lowers the priority of a process that has been computing for long.
    fn count_cpu_time(&mut self) {
        let used = self.process.cpu_time().saturating_sub(self.cpu_time);
        self.cpu_time += used;
        self.cpu_time_since_stage += used;
        self.job.cpu_time += used;
        let step = NICENESS_STEPS.iter().rfind(|(after, _)| self.cpu_time_since_stage >= *after);
        if let Some(&(_, niceness)) = step.filter(|(_, niceness)| *niceness > self.niceness) {
            self.niceness = niceness;
            self.process.lower_priority(niceness);
        }
    }
}
