//! The actor that turns messages and time into the scheduler's events, for one term as leader.
//!
//! - `leadership`, `lease`, `journal`: becoming the leader, and what outlives one.
//! - `page`, `job_pages`: the journal's entries, and compacting those of one job.
//! - `bundles`, `reservations`: keeping bundles within their part of JetStream's store.
//! - `health`: what is wrong with that store.
//! - `clients`: answering their requests.
//! - `effects`: doing what the scheduler decides. `planning`, `commits`: the engine's part of that.

mod bundles;
mod clients;
mod commits;
mod effects;
mod health;
mod job_pages;
mod journal;
mod leadership;
mod lease;
mod page;
mod planning;
mod reservations;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use actix::{
    Actor, ActorContext, Addr, ArbiterHandle, AsyncContext, Context, Handler, StreamHandler,
    WrapFuture,
};
use batchctl_bus::{
    ArtifactStoreAdmin, Bus, JobId, NodeId, NodeName, Received, Responder, ShuffleId, Subject,
};
use batchctl_client::protocol::BundleRequest;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::bundles::BundleQuota;
use self::health::Health;
use self::journal::Write;
pub use self::leadership::{run_coordinator, start_coordinator};
pub use self::planning::{PlannerMode, serve_planner};
use self::planning::{Planners, Planning};
use self::reservations::Reservations;
use crate::heartbeat::HEARTBEAT_INTERVAL;
use crate::protocol::{FromClient, FromNode, ToNode};
use crate::scheduler::{Event, Record, Scheduler};
use crate::{Committer, Identity, Retention, metrics};

/// Beside a longer task, a round trip between two counts for nothing.
const SHORT_TASK: Duration = Duration::from_millis(100);

/// A coordinator's settings, and the engine that it uses.
#[derive(Clone)]
pub struct CoordinatorOptions {
    pub identity: Identity,
    /// Identifies this build. Workers of another build are refused, and jobs that another build
    /// started fail.
    pub fingerprint: String,
    pub planner: PlannerMode,
    pub committer: Arc<dyn Committer>,
    pub retention: Retention,
}

/// The state that a leader starts its term with. A cluster inside one process has no journal, lease
/// or bundle store.
#[derive(Default)]
struct Term {
    epoch: u64,
    records: Vec<(JobId, Record)>,
    journal: Option<UnboundedSender<Write>>,
    /// How many bytes of JetStream's store the journal may use.
    journal_capacity: Rc<Cell<u64>>,
    valid_until: Option<Rc<Cell<Instant>>>,
    bundles: Option<ArtifactStoreAdmin>,
    health: Health,
}

struct Coordinator {
    bus: Bus,
    options: CoordinatorOptions,
    term: Term,
    records_made: u64,
    scheduler: Scheduler,
    /// The Unix time and the monotonic time when the term began. The scheduler's clock is derived
    /// from both, so it never jumps.
    started: (Duration, Instant),
    /// Planning and committing run here, so that they never delay a heartbeat.
    background: ArbiterHandle,
    planners: Planners,
    planning: HashMap<JobId, Planning>,
    /// Each closes when its job's call to [`Committer::begin`] has returned, or will not be made.
    staging_begun: HashMap<JobId, oneshot::Receiver<()>>,
    /// The homes that have confirmed opening each shuffle.
    opened: HashSet<(ShuffleId, NodeId)>,
    /// The workers that have been sent a task of each stage.
    introduced: HashSet<(ShuffleId, NodeId)>,
    /// The clients that are waiting for a change in each job.
    watchers: HashMap<JobId, Vec<Responder>>,
    standbys: BTreeMap<NodeName, (Identity, Instant)>,
    reservations: Reservations,
    bundle_requests: UnboundedSender<(BundleRequest, Responder)>,
    _alive: oneshot::Sender<()>,
}

impl Actor for Coordinator {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        metrics::set_load(None);
    }
}

/// Stops its coordinator when dropped.
struct Running {
    address: Addr<Coordinator>,
    alive: oneshot::Receiver<()>,
}

impl Running {
    async fn stopped(&mut self) {
        (&mut self.alive).await.ok();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.address.do_send(StepDown);
    }
}

impl Coordinator {
    async fn begin(
        bus: Bus,
        options: CoordinatorOptions,
        background: ArbiterHandle,
        mut term: Term,
    ) -> Result<Running, String> {
        let nodes = bus.subscribe::<FromNode>(&Subject::nodes()).await;
        let clients = bus.subscribe::<FromClient>(&Subject::clients()).await;
        let (nodes, clients) =
            (nodes.map_err(|e| e.to_string())?, clients.map_err(|e| e.to_string())?);
        let (_alive, alive) = oneshot::channel();
        let address = Self::create(|context| {
            context.add_stream(nodes);
            context.add_stream(clients);
            context.run_interval(HEARTBEAT_INTERVAL, Self::tick);
            let records = std::mem::take(&mut term.records);
            let mut scheduler = Scheduler::new(term.epoch, options.fingerprint.clone());
            scheduler.retention = options.retention;
            scheduler.short_task = SHORT_TASK;
            let (bundle_requests, requests) = unbounded_channel();
            let planners = Planners::start(options.planner.clone(), &background);
            let mut coordinator = Self {
                bus,
                options,
                term,
                records_made: 0,
                scheduler,
                started: (unix_time(), Instant::now()),
                background,
                planners,
                planning: HashMap::new(),
                staging_begun: HashMap::new(),
                opened: HashSet::new(),
                introduced: HashSet::new(),
                watchers: HashMap::new(),
                standbys: BTreeMap::new(),
                reservations: Reservations::default(),
                bundle_requests,
                _alive,
            };
            coordinator.apply(Event::Elected(records), context);
            if let Some(store) = coordinator.term.bundles.take() {
                let quota = BundleQuota::new(store, &coordinator, context.address());
                context.spawn(quota.run(requests).into_actor(&coordinator));
            }
            coordinator
        });
        Ok(Running { address, alive })
    }

    fn apply(&mut self, event: Event, context: &mut Context<Self>) {
        for effect in self.scheduler.apply(event, self.started.0 + self.started.1.elapsed()) {
            self.perform(effect, context);
        }
    }

    /// Runs `work` on other threads, and applies the event that it returns.
    fn in_background(
        &self,
        context: &Context<Self>,
        work: impl Future<Output = Event> + Send + 'static,
    ) {
        let coordinator = context.address();
        self.background.spawn(async move {
            coordinator.send(work.await).await.ok();
        });
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        self.publish(Subject::nodes(), FromNode::Echo(self.term.epoch));
        self.standbys.retain(|_, (_, heard)| heard.elapsed() < HEARTBEAT_INTERVAL * 4);
        self.scheduler.journal_capacity =
            self.term.journal.as_ref().map(|_| self.term.journal_capacity.get());
        self.apply(Event::Tick, context);
        self.explain_to_submitters();
        metrics::set_ready(self.may_answer() && self.term.health.journal.cause().is_none());
        metrics::set_load(self.may_answer().then(|| self.scheduler.load()));
    }

    /// A leader that may have been replaced must not race the new one to answer.
    fn may_answer(&self) -> bool {
        self.term.valid_until.as_ref().is_none_or(|until| Instant::now() < until.get())
    }
}

impl StreamHandler<Received<FromNode>> for Coordinator {
    fn handle(&mut self, received: Received<FromNode>, context: &mut Context<Self>) {
        match received.message {
            _ if !self.may_answer() => {}
            FromNode::Echo(epoch) if epoch == self.term.epoch => {
                let before = self.scheduler.node_count();
                self.apply(Event::Echo, context);
                metrics::count_lost_nodes((before - self.scheduler.node_count()) as u64);
            }
            FromNode::Echo(_) => {}
            FromNode::Report(report) => {
                received.responder.reply(&ToNode::Noted);
                self.apply(Event::Reported(report), context);
            }
            FromNode::Left(node) => self.apply(Event::Left(node), context),
            FromNode::StandingBy(identity) if identity == self.options.identity => {}
            FromNode::StandingBy(identity) => {
                self.standbys.insert(identity.node.name.clone(), (identity, Instant::now()));
            }
            FromNode::Drain(node) => {
                self.apply(Event::Drain(node), context);
                received.responder.reply(&ToNode::Draining);
            }
            FromNode::Describe(lookup) => {
                received.responder.reply(&self.scheduler.look_up(&lookup))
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

#[derive(actix::Message)]
#[rtype(result = "()")]
struct StepDown;

impl Handler<StepDown> for Coordinator {
    type Result = ();

    fn handle(&mut self, _: StepDown, context: &mut Context<Self>) {
        context.stop();
    }
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
