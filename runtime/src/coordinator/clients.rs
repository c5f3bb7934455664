//! Answers clients.

use std::time::Duration;

use actix::{AsyncContext, Context, StreamHandler};
use batchctl_bus::{JobId, Received, Responder};

use super::{Coordinator, unix_micros};
use crate::protocol::{FromClient, JobRequest, ToClient};
use crate::scheduler::Event;
use crate::{JobState, NodeStatus, Role};

/// How long a watcher waits when nothing decisive happens: the pace of a progress bar.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

impl StreamHandler<Received<FromClient>> for Coordinator {
    fn handle(&mut self, received: Received<FromClient>, context: &mut Context<Self>) {
        let reply = match received.message {
            FromClient::Watch(job) => return self.watch(job, received.responder, context),
            FromClient::Submit(request) => self.submit(request, context),
            FromClient::Status(name) => {
                self.scheduler.find(&name).map_or(ToClient::UnknownJob, |job| self.news(job))
            }
            FromClient::Cancel(job) => self.cancel(job, context),
            FromClient::Delivered(job, outcome) => {
                self.apply(Event::Delivered { job, outcome }, context);
                self.news(job)
            }
            FromClient::Jobs => ToClient::Jobs(self.scheduler.jobs()),
            FromClient::Nodes => {
                let own = NodeStatus::idle(&self.options.identity, Role::Coordinator);
                ToClient::Nodes(std::iter::once(own).chain(self.scheduler.nodes()).collect())
            }
        };
        received.responder.reply(&reply);
    }
}

impl Coordinator {
    fn submit(&mut self, request: JobRequest, context: &mut Context<Self>) -> ToClient {
        match self.scheduler.earlier_job(&request) {
            Err(reason) => ToClient::Refused(reason),
            Ok(Some(job)) => self.news(job),
            Ok(None) => {
                let job = request.id;
                self.apply(Event::Submitted { request, unix_micros: unix_micros() }, context);
                self.news(job)
            }
        }
    }

    fn cancel(&mut self, job: JobId, context: &mut Context<Self>) -> ToClient {
        self.apply(Event::Cancelled(job), context);
        match self.scheduler.status(job).map(|status| status.state) {
            Some(JobState::Committing) => ToClient::Refused("it is already committing".into()),
            Some(state @ (JobState::Succeeded | JobState::Failed)) => {
                ToClient::Refused(format!("it has already {state}"))
            }
            _ => self.news(job),
        }
    }

    fn watch(&mut self, job: JobId, responder: Responder, context: &mut Context<Self>) {
        self.apply(Event::Watched(job), context);
        match self.news(job) {
            ToClient::Job(status, None) if !status.state.has_ended() => {
                let watchers = self.watchers.entry(job).or_default();
                if watchers.is_empty() {
                    context
                        .run_later(WATCH_INTERVAL, move |coordinator, _| coordinator.notify(job));
                }
                watchers.push(responder);
            }
            news => responder.reply(&news),
        }
    }

    pub(super) fn notify(&mut self, job: JobId) {
        if let Some(watchers) = self.watchers.remove(&job) {
            let news = self.news(job);
            watchers.into_iter().for_each(|watcher| watcher.reply(&news));
        }
    }

    fn news(&self, job: JobId) -> ToClient {
        match self.scheduler.status(job) {
            Some(status) => ToClient::Job(Box::new(status), self.scheduler.result(job)),
            None => ToClient::UnknownJob,
        }
    }
}
