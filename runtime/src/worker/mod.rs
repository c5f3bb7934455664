//! A worker: a supervisor actor that takes orders, and one arbiter for each slot.
//!
//! - `slot`, `partition`: the threads that run an attempt, and the actor that owns it.
//! - `stall`: finding that it makes no progress. `report`: saying how it ended.

mod partition;
mod report;
mod slot;
mod stall;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, MessageResult, SpawnHandle,
    StreamHandler, WrapFuture,
};
use batchctl_bus::{AttemptId, Bus, Fence, JobId, NodeName, Received, Subject};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::partition::{PartitionActor, StageCell};
use self::report::EncodedReport;
use self::slot::Slot;
use self::stall::{Activity, StallWatch};
use crate::heartbeat::{Member, Membership};
use crate::protocol::{
    Assignment, HeartbeatReply, NodeInventory, Order, Report, StageDescription, StageVersion,
};
use crate::{Capabilities, DataPlane, Identity, Shutdown, TaskLog, TaskRunner};

/// How long a stopped attempt may keep its slot. One that waits on a dead mount never ends.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A worker's settings, and the engine that runs its tasks.
pub struct WorkerOptions {
    pub identity: Identity,
    pub slots: u32,
    pub capabilities: Capabilities,
    /// Must equal the coordinator's. It covers whatever builds must agree on, such as hashing.
    pub fingerprint: String,
    pub runner: Arc<dyn TaskRunner>,
    pub shutdown: Shutdown,
}

/// Runs a worker whose supervisor is on the current arbiter, until it has left the cluster or
/// must exit for a reason.
pub async fn run_worker(
    control: Bus,
    data: DataPlane,
    options: WorkerOptions,
) -> Result<(), String> {
    let WorkerOptions { identity, slots, capabilities, fingerprint, runner, shutdown } = options;
    let idle = (0..slots).map(|_| Slot::start()).collect::<Result<_, _>>();
    let idle = idle.map_err(|error| format!("cannot start {slots} slots: {error}"))?;
    let orders = control.subscribe::<Order>(&Subject::worker(&identity.node)).await;
    let (orders, fence) = (orders.map_err(|error| error.to_string())?, Arc::<Fence>::default());
    let services = Arc::new(Services {
        name: identity.node.name.clone(),
        control: control.clone(),
        data,
        runner,
    });
    let supervisor = Supervisor::create(|context| {
        context.add_stream(orders);
        context.run_interval(stall::CHECK_INTERVAL, Supervisor::stop_stalled);
        Supervisor {
            services,
            fence: fence.clone(),
            slots,
            capabilities,
            fingerprint,
            idle,
            queued: VecDeque::new(),
            running: HashMap::new(),
            reporting: HashMap::new(),
            stages: HashMap::new(),
            last_check: Instant::now(),
        }
    });
    Membership { bus: control, identity, fence, shutdown }.run(supervisor).await
}

/// What every attempt on this worker shares.
struct Services {
    name: NodeName,
    control: Bus,
    data: DataPlane,
    runner: Arc<dyn TaskRunner>,
}

struct Supervisor {
    fence: Arc<Fence>,
    services: Arc<Services>,
    slots: u32,
    capabilities: Capabilities,
    fingerprint: String,
    idle: Vec<Slot>,
    /// The coordinator sends short tasks early. It also reuses a slot as soon as it stops an
    /// attempt, which may take a moment.
    queued: VecDeque<Assignment>,
    running: HashMap<AttemptId, Running>,
    /// The deliveries of the reports that the coordinator does not have yet.
    reporting: HashMap<AttemptId, SpawnHandle>,
    stages: HashMap<StageVersion, StageCell>,
    /// When the attempts were last checked for stalls.
    last_check: Instant,
}

struct Running {
    slot: Slot,
    /// Dropping it stops the attempt, whose report is then no longer wanted.
    guard: Option<DropGuard>,
    watch: StallWatch,
    log: TaskLog,
}

impl Running {
    /// Where CPU time cannot be measured, a quiet attempt may be a busy one.
    fn activity(&self) -> Activity {
        let progress = &self.slot.progress;
        match (!progress.take_activity()).then(|| self.slot.cpu_time()).flatten() {
            Some(cpu_time) => Activity::Quiet { cpu_time, allowed: progress.allowed_silence() },
            None => Activity::Progress,
        }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    fn take(
        &mut self,
        assignment: Assignment,
        stage: Option<StageDescription>,
        context: &mut Context<Self>,
    ) {
        let is_repeated = self.reporting.contains_key(&assignment.attempt)
            || self.unfinished().any(|attempt| attempt == assignment.attempt);
        if self.fence.admits(assignment.attempt.epoch) && !is_repeated {
            if let Some(stage) = stage {
                self.stages.entry(assignment.stage.clone()).or_default().set(stage).ok();
            }
            self.queued.push_back(assignment);
            self.fill_slots(context);
        }
    }

    fn fill_slots(&mut self, context: &mut Context<Self>) {
        while !self.idle.is_empty()
            && let Some(assignment) = self.queued.pop_front()
            && let Some(slot) = self.idle.pop()
        {
            let (attempt, stop) = (assignment.attempt, CancellationToken::new());
            let stage = self.stages.entry(assignment.stage.clone()).or_default().clone();
            let (watch, log) = (StallWatch::new(assignment.stall_timeout), TaskLog::default());
            let actor = PartitionActor {
                services: self.services.clone(),
                assignment,
                stage,
                log: log.clone(),
                stop: stop.clone(),
                supervisor: context.address(),
            };
            slot.progress.begin_task();
            PartitionActor::start_in_arbiter(&slot.arbiter.handle(), |_| actor);
            self.running
                .insert(attempt, Running { slot, guard: Some(stop.drop_guard()), watch, log });
        }
    }

    fn stop(&mut self, attempt: AttemptId, context: &mut Context<Self>) {
        self.queued.retain(|queued| queued.attempt != attempt);
        if let Some(delivery) = self.reporting.remove(&attempt) {
            context.cancel_future(delivery);
        }
        if self.running.get_mut(&attempt).and_then(|running| running.guard.take()).is_some() {
            context.run_later(STOP_TIMEOUT, move |this, context| this.give_up(attempt, context));
        }
    }

    /// A stalled attempt may have blocked any of its slot's threads, so the slot gets new ones.
    fn stop_stalled(&mut self, context: &mut Context<Self>) {
        let passed = std::mem::replace(&mut self.last_check, Instant::now()).elapsed();
        let mut stalled = Vec::new();
        for (&attempt, running) in self.running.iter_mut().filter(|(_, it)| it.guard.is_some()) {
            let activity = running.activity();
            if let Some(quiet) = running.watch.check(passed, activity) {
                running.guard = None;
                let outcome = Err(stall::failure(&self.services.name, quiet));
                stalled.push(EncodedReport::new(Report {
                    attempt,
                    outcome,
                    log: running.log.take(),
                }));
            }
        }
        for report in stalled {
            self.give_up(report.attempt, context);
            self.report(report, context);
        }
    }

    /// Abandons a blocked attempt and its threads, and reclaims its slot and its memory budget.
    fn give_up(&mut self, attempt: AttemptId, context: &mut Context<Self>) {
        if self.running.contains_key(&attempt)
            && let Ok(fresh) = Slot::start()
            && let Some(stuck) = self.running.remove(&attempt)
        {
            tracing::warn!(%attempt, "an attempt is blocked; its slot has a new thread");
            stuck.slot.arbiter.stop();
            self.services.runner.abandon(attempt);
            self.idle.push(fresh);
            self.fill_slots(context);
        }
    }

    fn report(&mut self, report: EncodedReport, context: &mut Context<Self>) {
        let attempt = report.attempt;
        let delivery = report.deliver(self.services.control.clone()).into_actor(self);
        let delivery = delivery.map(move |(), this, _| _ = this.reporting.remove(&attempt));
        self.reporting.insert(attempt, context.spawn(delivery));
    }

    fn unfinished(&self) -> impl Iterator<Item = AttemptId> {
        self.running.keys().copied().chain(self.queued.iter().map(|queued| queued.attempt))
    }
}

impl StreamHandler<Received<Order>> for Supervisor {
    fn handle(&mut self, order: Received<Order>, context: &mut Context<Self>) {
        match order.message {
            Order::Stop(attempt) => self.stop(attempt, context),
            Order::Run(assignment) => self.take(assignment, None, context),
            Order::RunFirst(assignment, stage) => self.take(assignment, Some(stage), context),
        }
    }
}

/// Sent by a partition actor when its attempt has ended.
#[derive(actix::Message)]
#[rtype(result = "()")]
struct Ended(EncodedReport);

impl Handler<Ended> for Supervisor {
    type Result = ();

    fn handle(&mut self, Ended(report): Ended, context: &mut Context<Self>) {
        let Some(Running { slot, guard, .. }) = self.running.remove(&report.attempt) else {
            return;
        };
        self.idle.push(slot);
        if guard.is_some() {
            self.report(report, context);
        }
        self.fill_slots(context);
    }
}

#[derive(actix::Message)]
#[rtype(result = "NodeInventory")]
struct InventoryQuery;

impl Handler<InventoryQuery> for Supervisor {
    type Result = MessageResult<InventoryQuery>;

    fn handle(&mut self, _: InventoryQuery, _: &mut Context<Self>) -> Self::Result {
        let mut jobs: Vec<_> = self.stages.keys().map(|stage| stage.job).collect();
        jobs.sort();
        jobs.dedup();
        MessageResult(NodeInventory::Worker {
            slots: self.slots,
            task_memory: self.services.runner.task_memory(),
            capabilities: self.capabilities.clone(),
            fingerprint: self.fingerprint.clone(),
            running: self.unfinished().collect(),
            reporting: self.reporting.keys().copied().collect(),
            jobs,
        })
    }
}

#[derive(actix::Message)]
#[rtype(result = "()")]
struct HeartbeatAnswered {
    stop: Vec<AttemptId>,
    forget: Vec<JobId>,
}

impl Handler<HeartbeatAnswered> for Supervisor {
    type Result = ();

    fn handle(&mut self, on_reply: HeartbeatAnswered, context: &mut Context<Self>) {
        // An attempt that is still winding down could cache something again, so its job
        // stays listed until a heartbeat finds nothing left to stop.
        if !on_reply.stop.iter().any(|attempt| self.running.contains_key(attempt)) {
            for job in on_reply.forget {
                self.stages.retain(|stage, _| stage.job != job);
                self.services.runner.forget(job);
            }
        }
        on_reply.stop.into_iter().for_each(|attempt| self.stop(attempt, context));
    }
}

impl Member for Addr<Supervisor> {
    async fn inventory(&mut self) -> Result<NodeInventory, String> {
        self.send(InventoryQuery).await.map_err(|_| "the worker's supervisor has stopped".into())
    }

    async fn on_reply(&mut self, HeartbeatReply { stop, forget, .. }: HeartbeatReply) {
        self.send(HeartbeatAnswered { stop, forget }).await.ok();
    }
}
