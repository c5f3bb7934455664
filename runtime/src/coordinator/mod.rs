//! The actor that turns messages and time into the scheduler's events.

mod clients;
mod effects;
mod planning;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use actix::{Actor, Arbiter, AsyncContext, Context, Handler, StreamHandler};
use batchctl_bus::{Bus, BusError, JobId, NodeId, Received, Responder, ShuffleId, Subject};

use self::planning::Planning;
use crate::heartbeat::HEARTBEAT_INTERVAL;
use crate::protocol::{FromClient, FromNode, ToNode};
use crate::scheduler::{Event, Scheduler};
use crate::threads::compute_arbiter;
use crate::{Committer, Identity, Planner};

/// What a coordinator works with.
pub struct CoordinatorOptions {
    pub identity: Identity,
    /// Workers with another fingerprint are refused.
    pub fingerprint: String,
    pub planner: Arc<dyn Planner>,
    pub committer: Arc<dyn Committer>,
}

/// Starts a coordinator on the current arbiter. The future that it gives ends if the actor does.
pub async fn start_coordinator(
    bus: Bus,
    options: CoordinatorOptions,
) -> Result<impl Future<Output = ()>, String> {
    match bus.request(&Subject::clients(), &FromClient::Nodes, Duration::from_secs(2)).await {
        Err(BusError::NoResponders(_)) => {}
        // Someone listens without answering: a monitor on a wildcard, say.
        Err(BusError::Timeout(..)) => {}
        _ => return Err("another coordinator is running on this server; stop it first".into()),
    }
    let nodes =
        bus.subscribe::<FromNode>(&Subject::nodes()).await.map_err(|error| error.to_string())?;
    let clients = bus
        .subscribe::<FromClient>(&Subject::clients())
        .await
        .map_err(|error| error.to_string())?;
    let planning_arbiter = compute_arbiter("planner", 2).map_err(|error| error.to_string())?;
    let (alive, stopped) = tokio::sync::oneshot::channel();
    let scheduler = Scheduler::new(unix_micros() as u64, options.fingerprint.clone());
    Coordinator::create(|context| {
        context.add_stream(nodes);
        context.add_stream(clients);
        context.run_interval(HEARTBEAT_INTERVAL, Coordinator::tick);
        let (planning, opened, watchers) = Default::default();
        Coordinator {
            bus,
            options,
            scheduler,
            started: Instant::now(),
            planning_arbiter,
            planning,
            opened,
            watchers,
            _alive: alive,
        }
    });
    Ok(async { stopped.await.unwrap_or(()) })
}

struct Coordinator {
    bus: Bus,
    options: CoordinatorOptions,
    scheduler: Scheduler,
    started: Instant,
    /// Planning and committing run here, so that they never delay a heartbeat.
    planning_arbiter: Arbiter,
    planning: HashMap<JobId, Planning>,
    /// The homes that have confirmed a shuffle open.
    opened: HashSet<(ShuffleId, NodeId)>,
    /// Clients waiting for news of a job.
    watchers: HashMap<JobId, Vec<Responder>>,
    _alive: tokio::sync::oneshot::Sender<()>,
}

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Coordinator {
    fn apply(&mut self, event: Event, context: &mut Context<Self>) {
        for effect in self.scheduler.apply(event, self.started.elapsed()) {
            self.perform(effect, context);
        }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        self.publish(Subject::nodes(), FromNode::Echo);
        self.apply(Event::Tick, context);
    }
}

impl StreamHandler<Received<FromNode>> for Coordinator {
    fn handle(&mut self, received: Received<FromNode>, context: &mut Context<Self>) {
        match received.message {
            FromNode::Echo => self.apply(Event::Echo, context),
            FromNode::Report(report) => self.apply(Event::Reported(report), context),
            FromNode::Describe(stage) => {
                received.responder.reply(&ToNode::Stage(self.scheduler.describe(&stage)))
            }
            FromNode::Heartbeat(heartbeat) => {
                received.responder.reply(&self.scheduler.answer(&heartbeat));
                self.apply(Event::Heard(heartbeat), context);
            }
        }
    }
}

impl actix::Message for Event {
    type Result = ();
}

impl Handler<Event> for Coordinator {
    type Result = ();

    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        self.apply(event, context);
    }
}

fn unix_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}
