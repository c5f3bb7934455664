//! A worker: a supervisor actor that takes orders, and one arbiter for each slot.

mod partition;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter, AsyncContext, Context, Handler, MessageResult, StreamHandler};
use batchctl_bus::{AttemptId, Bus, Fence, JobId, NodeName, Received, Subject};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::partition::{PartitionActor, StageCell};
use crate::heartbeat::{Member, Membership};
use crate::protocol::{Assignment, FromNode, Holding, Order, Report, StageVersion, Welcome};
use crate::threads::compute_arbiter;
use crate::{Abilities, DataPlane, Departure, Identity, TaskRunner};

/// How long a stopped attempt may keep its slot. One that waits on a dead mount never ends.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// What a worker offers.
pub struct WorkerOptions {
    pub identity: Identity,
    pub slots: u32,
    pub abilities: Abilities,
    /// Must equal the coordinator's. It covers whatever builds must agree on, such as hashing.
    pub fingerprint: String,
    pub runner: Arc<dyn TaskRunner>,
    pub departure: Departure,
}

/// Runs a worker whose supervisor is on the current arbiter, until it has left the cluster or
/// must exit for a reason.
pub async fn run_worker(
    control: Bus,
    data: DataPlane,
    options: WorkerOptions,
) -> Result<(), String> {
    let WorkerOptions { identity, slots, abilities, fingerprint, runner, departure } = options;
    let idle = (0..slots).map(|_| compute_arbiter("slot", 1)).collect::<Result<_, _>>();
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
        let (queued, running, finished, stages) = Default::default();
        let fence = fence.clone();
        Supervisor {
            services,
            fence,
            slots,
            abilities,
            fingerprint,
            idle,
            queued,
            running,
            finished,
            stages,
        }
    });
    Membership { bus: control, identity, fence, departure }.keep(supervisor).await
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
    abilities: Abilities,
    fingerprint: String,
    idle: Vec<Arbiter>,
    /// The coordinator reuses a slot as soon as it stops an attempt, which may take a moment.
    queued: VecDeque<Assignment>,
    /// Dropping the guard stops the attempt.
    running: HashMap<AttemptId, (Arbiter, Option<DropGuard>)>,
    /// Reports that no heartbeat has carried yet.
    finished: Vec<Report>,
    stages: HashMap<StageVersion, StageCell>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    fn fill_slots(&mut self, context: &mut Context<Self>) {
        while !self.idle.is_empty()
            && let Some(assignment) = self.queued.pop_front()
            && let Some(slot) = self.idle.pop()
        {
            let (attempt, stop) = (assignment.attempt, CancellationToken::new());
            let stage = self.stages.entry(assignment.stage.clone()).or_default().clone();
            let actor = PartitionActor::new(
                self.services.clone(),
                assignment,
                stage,
                stop.clone(),
                context.address(),
            );
            PartitionActor::start_in_arbiter(&slot.handle(), |_| actor);
            self.running.insert(attempt, (slot, Some(stop.drop_guard())));
        }
    }

    fn stop(&mut self, attempt: AttemptId, context: &mut Context<Self>) {
        self.queued.retain(|queued| queued.attempt != attempt);
        if self.running.get_mut(&attempt).and_then(|(_, guard)| guard.take()).is_some() {
            context.run_later(STOP_TIMEOUT, move |this, context| this.give_up(attempt, context));
        }
    }

    /// Leaves an attempt that has not ended to its thread, and gives the slot a new one.
    fn give_up(&mut self, attempt: AttemptId, context: &mut Context<Self>) {
        if self.running.contains_key(&attempt)
            && let Ok(fresh) = compute_arbiter("slot", 1)
            && let Some((stuck, _)) = self.running.remove(&attempt)
        {
            tracing::warn!(%attempt, "an attempt does not stop; its slot has a new thread");
            stuck.stop();
            self.idle.push(fresh);
            self.fill_slots(context);
        }
    }

    fn unfinished(&self) -> impl Iterator<Item = AttemptId> {
        self.running.keys().copied().chain(self.queued.iter().map(|queued| queued.attempt))
    }
}

impl StreamHandler<Received<Order>> for Supervisor {
    fn handle(&mut self, order: Received<Order>, context: &mut Context<Self>) {
        match order.message {
            Order::Stop(attempt) => self.stop(attempt, context),
            Order::Run(assignment) if !self.fence.admits(assignment.attempt.epoch) => {}
            Order::Run(assignment) => {
                let mut known =
                    self.unfinished().chain(self.finished.iter().map(|report| report.attempt));
                let repeated = known.any(|attempt| attempt == assignment.attempt);
                drop(known);
                if !repeated {
                    self.queued.push_back(assignment);
                    self.fill_slots(context);
                }
            }
        }
    }
}

/// A partition actor's last word.
#[derive(actix::Message)]
#[rtype(result = "()")]
struct Ended(Report);

impl Handler<Ended> for Supervisor {
    type Result = ();

    fn handle(&mut self, Ended(report): Ended, context: &mut Context<Self>) {
        self.idle.extend(self.running.remove(&report.attempt).map(|(slot, _)| slot));
        self.finished.push(report.clone());
        let control = self.services.control.clone();
        actix::spawn(
            async move { control.publish(&Subject::nodes(), &FromNode::Report(report)).await },
        );
        self.fill_slots(context);
    }
}

#[derive(actix::Message)]
#[rtype(result = "Holding")]
struct HoldingQuery;

impl Handler<HoldingQuery> for Supervisor {
    type Result = MessageResult<HoldingQuery>;

    fn handle(&mut self, _: HoldingQuery, _: &mut Context<Self>) -> Self::Result {
        let mut jobs: Vec<_> = self.stages.keys().map(|stage| stage.job).collect();
        jobs.sort();
        jobs.dedup();
        let (running, finished) = (self.unfinished().collect(), self.finished.clone());
        MessageResult(Holding::Worker {
            slots: self.slots,
            task_memory: self.services.runner.task_memory(),
            abilities: self.abilities.clone(),
            fingerprint: self.fingerprint.clone(),
            running,
            finished,
            jobs,
        })
    }
}

#[derive(actix::Message)]
#[rtype(result = "()")]
struct Welcomed {
    reports_heard: usize,
    stop: Vec<AttemptId>,
    forget: Vec<JobId>,
}

impl Handler<Welcomed> for Supervisor {
    type Result = ();

    fn handle(&mut self, welcomed: Welcomed, context: &mut Context<Self>) {
        self.finished.drain(..welcomed.reports_heard);
        // An attempt that is still winding down could cache something again, so its job
        // stays listed until a heartbeat finds nothing left to stop.
        if welcomed.stop.is_empty() {
            for job in welcomed.forget {
                self.stages.retain(|stage, _| stage.job != job);
                self.services.runner.forget(job);
            }
        }
        welcomed.stop.into_iter().for_each(|attempt| self.stop(attempt, context));
    }
}

impl Member for Addr<Supervisor> {
    async fn holding(&mut self) -> Result<Holding, String> {
        self.send(HoldingQuery).await.map_err(|_| "the worker's supervisor has stopped".into())
    }

    async fn welcomed(&mut self, sent: Holding, Welcome { stop, forget, .. }: Welcome) {
        if let Holding::Worker { finished, .. } = sent {
            self.send(Welcomed { reports_heard: finished.len(), stop, forget }).await.ok();
        }
    }
}
