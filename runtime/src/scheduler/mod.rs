//! Every decision about jobs, as a pure state machine: `apply(event, now) -> effects`.
//!
//! There is no I/O, clock or randomness here, and every map is ordered, so the same events
//! give the same effects. Any event may be late or repeated.
//!
//! - `event`: the events and the effects.
//! - `job`, `stage`, `stage_metrics`: the state.
//! - `lifecycle`: a job from its submit to its end.
//! - `history`: the jobs that have ended.
//! - `accounting`, `findings`: a job's use of the cluster, and what slowed it.
//! - `membership`: nodes joining and dying.
//! - `placement`: which task runs where, and which home it pushes to.
//! - `queueing`: handing a busy worker its next task.
//! - `attempts`: accepting outputs and retrying failures.
//! - `barrier`: sealing a stage.
//! - `lineage`: recomputing lost outputs, and rolling back their consumers if they change.
//! - `kept`: results that other jobs read.
//! - `speculation`, `set_aside`, `drain`: slow, failing and leaving nodes.
//! - `journal`: the records from which a new leader resumes. `compaction`: making them fewer.
//! - `queries`, `lookups`: read-only answers for clients and workers.

mod accounting;
mod attempts;
mod barrier;
mod compaction;
mod drain;
mod event;
mod findings;
mod history;
mod job;
mod journal;
mod kept;
mod lifecycle;
mod lineage;
mod lookups;
mod membership;
mod placement;
mod queries;
mod queueing;
mod set_aside;
#[cfg(test)]
mod simulation;
mod speculation;
mod stage;
mod stage_metrics;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use batchctl_bus::{AttemptId, JobId};

use self::attempts::Running;
pub(crate) use self::compaction::compact;
pub(crate) use self::event::{Effect, Event};
use self::history::EndedJob;
pub use self::history::Retention;
use self::job::Job;
pub(crate) use self::journal::Record;
pub(crate) use self::lifecycle::MAX_UNFINISHED_JOBS;
use self::membership::Nodes;
pub(crate) use self::queries::Load;

#[derive(Default)]
pub(crate) struct Scheduler {
    epoch: u64,
    fingerprint: String,
    /// The time of the current event, since the Unix epoch. It never goes back.
    now: Duration,
    last_tick: Option<Duration>,
    pub(crate) retention: Retention,
    /// The bytes that the journal may have, if it is stored anywhere.
    pub(crate) journal_capacity: Option<u64>,
    /// A worker that finishes a task in less than this is handed a later one early.
    pub(crate) short_task: Duration,
    nodes: Nodes,
    jobs: BTreeMap<JobId, Job>,
    /// The jobs that have ended, oldest first.
    history: VecDeque<EndedJob>,
    /// The running attempts. A report on any other attempt is stale.
    running: BTreeMap<AttemptId, Running>,
    /// Those of them that wait on their worker for a slot.
    queued: BTreeSet<AttemptId>,
    attempts_made: u64,
    /// For each priority, how many slots have gone to others while it was waiting and had none.
    passed_over: [usize; 3],
    records_made: u64,
    records_stored: u64,
    /// Effects that wait for the journal, each with the number of records that must be stored first
    /// and the time when it began to wait.
    deferred: VecDeque<(u64, Duration, Effect)>,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub(crate) fn new(epoch: u64, fingerprint: String) -> Self {
        Self { epoch, fingerprint, ..Self::default() }
    }

    pub(crate) fn apply(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = now;
        let finisher = self.finisher(&event);
        match event {
            Event::Elected(records) => self.on_elected(records),
            Event::Recorded(count) => self.on_recorded(count),
            Event::Overflowed { job, failure } => self.on_overflowed(job, failure),
            Event::Submitted(request) => self.on_submitted(request),
            Event::Pinned { job, name, value } => self.on_pinned(job, name, value),
            Event::StagePlanned { job, spec, hash } => self.on_stage_planned(job, spec, hash),
            Event::Released { job, stages } => self.on_released(job, &stages),
            Event::PlannerRestarted(job) => self.on_planner_restarted(job),
            Event::Planned { job, outcome } => self.on_planned(job, outcome),
            Event::Reported(report) => self.on_reported(report),
            Event::Sealed { shuffle, version, home, answer } => {
                self.on_sealed(shuffle, version, &home, answer)
            }
            Event::Watched(job) => self.on_watched(job),
            Event::Delivered { job, outcome } => self.on_delivered(job, outcome),
            Event::Committed { job, outcome } => self.end(job, outcome),
            Event::Cancelled(job) => self.on_cancelled(job),
            Event::CleanedUp(job) => self.on_cleaned_up(job),
            Event::Heard(heartbeat) => self.on_heard(heartbeat),
            Event::Left(node) => self.on_node_lost(&node, "it was stopped"),
            Event::Drain(node) => self.on_drain(&node),
            Event::HandedOver { from, order, moved } => self.on_handed_over(&from, order, moved),
            Event::Echo => self.on_echo(),
            Event::Tick => self.on_tick(),
        }
        self.advance_jobs();
        self.fill_slots();
        self.fill_queues(finisher);
        std::mem::take(&mut self.effects)
    }
}
