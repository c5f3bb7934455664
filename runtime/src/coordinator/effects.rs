//! Performs the scheduler's effects. The outcome of each goes back to it as an event.

use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use batchctl_bus::{BusError, FailurePoint, Message, NodeId, ShuffleId, Subject};
use batchctl_shuffle_service::protocol::{Accepted, Control, ControlReply, Ordered};
use futures::FutureExt;

use super::Coordinator;
use super::journal::Write;
use crate::protocol::{Assignment, HandOver, HandedOver, Order, Report};
use crate::scheduler::{Effect, Event};
use crate::{ErrorClass, metrics};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

impl Coordinator {
    pub(super) fn perform(&mut self, effect: Effect, context: &mut Context<Self>) {
        match effect {
            Effect::Plan { job, destinations, request } => {
                self.plan(job, destinations, request, context)
            }
            Effect::StopPlanner(job) => drop(self.planning.remove(&job)),
            Effect::Announce { job, result } => self.announce(job, result),
            Effect::Launch { worker, assignment, partitions } => {
                self.launch(worker, assignment, partitions, context)
            }
            Effect::Stop { worker, attempt } => {
                self.publish(Subject::worker(&worker), Order::Stop(attempt))
            }
            Effect::Seal { home, shuffle, version, accepted } => {
                self.seal(home, shuffle, version, accepted, context)
            }
            // If this message is lost, the blocks stay only until a heartbeat shows that their job
            // has ended.
            Effect::Drop { home, order } => self.publish(
                Subject::shuffle_control(&home),
                Ordered { epoch: self.term.epoch, order },
            ),
            Effect::HandOver { from, order } => self.hand_over(from, order, context),
            Effect::Record(job, record) => self.write(Write::Record(job, record), context),
            Effect::Rewrite(job, record) => self.write(Write::Rewrite(job, record), context),
            Effect::Forget(job) => self.write(Write::Forget(job), context),
            Effect::Commit { job, staged } => self.commit(job, staged, context),
            Effect::CleanUp { job, destinations } => {
                self.opened.retain(|(shuffle, _)| shuffle.job != job);
                self.introduced.retain(|(shuffle, _)| shuffle.job != job);
                self.clean_up(job, destinations, context);
            }
            Effect::Notify(job) => self.notify(job),
        }
    }

    fn write(&mut self, write: Write, context: &mut Context<Self>) {
        if let Write::Record(_, record) = &write {
            self.records_made += 1;
            metrics::count(record);
        }
        match &self.term.journal {
            Some(journal) => drop(journal.send(write)),
            None => context.notify(Event::Recorded(self.records_made)),
        }
    }

    /// A handover may take as long as the node's drain timeout. The order is repeated only if it or
    /// its reply was lost.
    fn hand_over(&mut self, from: NodeId, order: HandOver, context: &mut Context<Self>) {
        let (bus, coordinator) = (self.bus.clone(), context.address());
        actix::spawn(async move {
            let reply =
                bus.request_with_retry(&Subject::worker(&from), &order, HANDOVER_TIMEOUT).await;
            let moved = reply.map_or(Vec::new(), |HandedOver(moved)| moved);
            coordinator.send(Event::HandedOver { from, order, moved }).await.ok();
        });
    }

    pub(super) fn publish(&self, subject: Subject, message: impl Message) {
        let bus = self.bus.clone();
        actix::spawn(async move {
            if let Err(error) = bus.publish(&subject, &message).await {
                tracing::warn!(%subject, %error, "could not send a message");
            }
        });
    }

    pub(super) fn order(
        &self,
        home: &NodeId,
        order: Control,
    ) -> impl Future<Output = Result<ControlReply, BusError>> + use<> {
        let (bus, subject) = (self.bus.clone(), Subject::shuffle_control(home));
        let order = Ordered { epoch: self.term.epoch, order };
        async move { bus.request_with_retry(&subject, &order, REQUEST_TIMEOUT).await }
    }

    /// Opens the shuffle on the attempt's home first, unless it is known to be open.
    fn launch(
        &mut self,
        worker: NodeId,
        assignment: Assignment,
        partitions: u32,
        context: &mut Context<Self>,
    ) {
        let shuffle = ShuffleId { job: assignment.stage.job, stage: assignment.stage.stage };
        let unopened = assignment
            .home
            .as_ref()
            .map(|home| (shuffle, home.node.clone()))
            .filter(|key| !self.opened.contains(key));
        let Some(key) = unopened else {
            return self.send_task(shuffle, worker, assignment);
        };
        let opening = self.order(&key.1, Control::Open { shuffle, partitions }).into_actor(self);
        context.spawn(opening.map(move |opened, coordinator, context| match opened {
            _ if !coordinator.scheduler.is_running(assignment.attempt) => {}
            Ok(_) => {
                coordinator.opened.insert(key);
                coordinator.send_task(shuffle, worker, assignment);
            }
            Err(error) => {
                let failure =
                    ErrorClass::LostNode.because(format!("shuffle node {}: {error}", key.1));
                let report =
                    Report { attempt: assignment.attempt, outcome: Err(failure), log: Vec::new() };
                coordinator.apply(Event::Reported(report), context);
            }
        }));
    }

    /// A worker's first task of a stage brings the stage with it, if that is small.
    fn send_task(&mut self, shuffle: ShuffleId, worker: NodeId, assignment: Assignment) {
        let subject = Subject::worker(&worker);
        let is_first = self.introduced.insert((shuffle, worker));
        match is_first.then(|| self.scheduler.describe_if_small(&assignment)).flatten() {
            Some(stage) => self.publish(subject, Order::RunFirst(assignment, stage)),
            None => self.publish(subject, Order::Run(assignment)),
        }
    }

    fn seal(
        &mut self,
        home: NodeId,
        shuffle: ShuffleId,
        version: u64,
        accepted: Vec<Accepted>,
        context: &mut Context<Self>,
    ) {
        let all = accepted.iter().map(|accepted| accepted.attempt).collect();
        let point = FailurePoint::pass("barrier", shuffle.stage);
        let sealing = self.order(&home, Control::Seal { shuffle, accepted });
        let sealing = point.wait().then(|()| sealing).into_actor(self);
        context.spawn(ActorFutureExt::map(sealing, move |reply, coordinator, context| {
            let answer = match reply {
                Ok(ControlReply::Sealed(sizes)) => Ok(sizes),
                Ok(ControlReply::Missing(attempts)) => Err(attempts),
                Ok(ControlReply::Done) | Err(_) => Err(all),
            };
            coordinator.apply(Event::Sealed { shuffle, version, home, answer }, context);
        }));
    }
}
