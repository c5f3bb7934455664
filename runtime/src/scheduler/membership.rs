//! Nodes joining and dying.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use batchctl_bus::{AttemptId, JobId, NodeId, NodeName, ShuffleId};
use batchctl_shuffle_service::Usage;
use batchctl_shuffle_service::protocol::Home;

use super::Scheduler;
use super::job::Job;
use super::stage::Stage;
use crate::protocol::{Heartbeat, HeartbeatReply, NodeInventory, ToNode};
use crate::{AttemptOutcome, Capabilities, ErrorClass, Identity, MAX_SLOTS, Role};

/// Seven missed heartbeats. With the wait for an echo, work restarts within five seconds.
pub(super) const NODE_TIMEOUT: Duration = Duration::from_millis(3750);

/// A longer gap between echoes means that the silence may be the coordinator's own.
const ECHO_GAP: Duration = Duration::from_millis(1500);

/// An attempt that its worker has not listed for this long never reached it.
const UNLISTED_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Nodes {
    pub workers: BTreeMap<NodeName, Node<Worker>>,
    pub homes: BTreeMap<NodeName, Node<ShuffleNode>>,
    pub homes_by_host: BTreeMap<String, BTreeSet<NodeName>>,
    /// The homes that the journal names and this leader has not heard from, each with the time when
    /// it began to wait for it.
    pub expected: BTreeMap<NodeId, Duration>,
    /// One entry for each free slot of a worker that takes work, longest idle first.
    pub free_slots: VecDeque<NodeName>,
    last_echo: Duration,
    /// Since when the coordinator has heard its echo without a gap.
    hearing_since: Duration,
}

pub(super) struct Node<T> {
    pub identity: Identity,
    last_heard: Duration,
    pub draining: bool,
    pub state: T,
}

#[derive(Default)]
pub(super) struct Worker {
    pub slots: u32,
    task_memory: u64,
    pub capabilities: Capabilities,
    /// Those that have its slots.
    pub attempts: BTreeSet<AttemptId>,
    /// Those that it starts next, in order. There are some only while it has no free slot.
    pub queued: VecDeque<AttemptId>,
    /// How many of its attempts have failed since the last one succeeded.
    pub consecutive_failures: u32,
    pub aside_until: Option<Duration>,
}

#[derive(Default)]
pub(super) struct ShuffleNode {
    pub data_server: Option<String>,
    pub usage: Usage,
    pub pushing: u32,
    /// Something failed to reach it since its last heartbeat.
    pub suspect: bool,
    pub last_eviction: Option<Duration>,
    /// The shuffles that it is handing over.
    pub moving: Vec<ShuffleId>,
    pub failed_moves: Vec<(ShuffleId, NodeId)>,
}

impl Node<Worker> {
    pub(super) fn takes_work(&self) -> bool {
        !self.draining && self.state.aside_until.is_none()
    }
}

impl Node<ShuffleNode> {
    pub(super) fn home(&self) -> Home {
        Home { node: self.identity.node.clone(), data_server: self.state.data_server.clone() }
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.state.usage.memory_bytes + self.state.usage.disk_bytes
    }

    pub(super) fn can_take(&self, stage: &Stage) -> bool {
        !self.state.suspect && !stage.full_homes.contains(&self.identity.node)
    }
}

impl Nodes {
    /// A role that every job needs and no live node has.
    pub(super) fn missing_role(&self) -> Option<Role> {
        let no_worker = self.workers.is_empty().then_some(Role::Worker);
        no_worker.or(self.homes.is_empty().then_some(Role::Shuffle))
    }

    /// The capabilities that a waiting task of `job` needs and no live worker has.
    pub(super) fn unmet<'a>(&self, job: &'a Job) -> Option<&'a Capabilities> {
        let is_unmet = |needs: &&Capabilities| {
            !needs.is_empty()
                && !self.workers.values().any(|it| it.state.capabilities.satisfy(needs))
        };
        let has_needs = job.is_running() && job.stages.iter().any(|it| !it.spec.needs.is_empty());
        has_needs.then(|| job.waiting().map(|stage| &stage.spec.needs).find(is_unmet))?
    }

    /// The role and a description of the node that `job` is waiting for.
    pub(super) fn awaited_node(&self, job: &Job) -> Option<(Role, String)> {
        let any = self.missing_role().map(|role| (role, role.noun().to_owned()));
        any.or_else(|| Some((Role::Worker, self.unmet(job)?.to_string())))
    }

    /// How long a sender that was last heard at `heard` has been silent while the coordinator could
    /// hear.
    pub(super) fn silence(&self, heard: Duration) -> Duration {
        self.last_echo.saturating_sub(heard.max(self.hearing_since))
    }

    pub(super) fn slots(&self) -> u32 {
        self.workers.values().map(|worker| worker.state.slots).sum()
    }

    pub(super) fn task_memory(&self) -> u64 {
        self.workers.values().map(|worker| worker.state.task_memory).min().unwrap_or(0)
    }

    pub(super) fn has_worker_besides(&self, name: &NodeName) -> bool {
        self.workers.iter().any(|(other, worker)| other != name && worker.takes_work())
    }

    /// Whether `task` should avoid `worker`, because it stalled there and there is a capable worker
    /// where it has not.
    pub(super) fn should_avoid(&self, worker: &Node<Worker>, stage: &Stage, task: u32) -> bool {
        let Some(stalled_on) = stage.stalled_on.get(&task) else { return false };
        let is_untried = |it: &Node<Worker>| !stalled_on.contains(&it.identity.node);
        let may_run =
            |it: &Node<Worker>| it.takes_work() && it.state.capabilities.satisfy(&stage.spec.needs);
        !is_untried(worker) && self.workers.values().any(|it| is_untried(it) && may_run(it))
    }

    pub(super) fn home_mut(&mut self, id: &NodeId) -> Option<&mut ShuffleNode> {
        self.homes
            .get_mut(&id.name)
            .filter(|node| node.identity.node == *id)
            .map(|node| &mut node.state)
    }

    /// The node's identity, and whether it is draining.
    pub(super) fn named(&self, name: &NodeName) -> Option<(&Identity, bool)> {
        let worker = self.workers.get(name).map(|node| (&node.identity, node.draining));
        worker.or_else(|| self.homes.get(name).map(|node| (&node.identity, node.draining)))
    }
}

impl Scheduler {
    /// The reply to a heartbeat.
    pub(crate) fn answer(&self, heartbeat: &Heartbeat) -> ToNode {
        if let Some(reason) = self.refusal(heartbeat) {
            return ToNode::Rejected(reason);
        }
        let (attempts, jobs): ([&[AttemptId]; 2], &[JobId]) = match &heartbeat.inventory {
            NodeInventory::Worker { running, reporting, jobs, .. } => ([running, reporting], jobs),
            NodeInventory::Shuffle { usage, .. } => ([&[], &[]], &usage.jobs),
        };
        let node = &heartbeat.identity.node;
        ToNode::HeartbeatReply(HeartbeatReply {
            epoch: self.epoch,
            stop: attempts
                .into_iter()
                .flatten()
                .copied()
                .filter(|it| !self.is_running(*it))
                .collect(),
            forget: jobs.iter().filter(|job| !self.jobs.contains_key(job)).copied().collect(),
            drain: self
                .nodes
                .named(&node.name)
                .is_some_and(|(it, draining)| draining && it.node == *node),
            may_exit: heartbeat.draining && self.can_do_without(node),
        })
    }

    fn refusal(&self, Heartbeat { identity, inventory, .. }: &Heartbeat) -> Option<String> {
        let name = &identity.node.name;
        match (self.nodes.named(name), inventory) {
            (Some((other, _)), _) if other.node > identity.node => Some(format!(
                "a newer node on {} is also named {name}; give each node its own --name",
                other.host
            )),
            (_, NodeInventory::Worker { slots, .. }) if *slots > MAX_SLOTS => {
                Some(format!("it has more than {MAX_SLOTS} slots"))
            }
            (_, NodeInventory::Worker { fingerprint, .. }) if *fingerprint != self.fingerprint => {
                Some(format!(
                    "it is built as {fingerprint}, and the coordinator as {}",
                    self.fingerprint
                ))
            }
            _ => None,
        }
    }

    pub(super) fn on_heard(&mut self, heartbeat: Heartbeat) {
        if self.refusal(&heartbeat).is_some() {
            return;
        }
        let Heartbeat { identity, inventory, draining } = heartbeat;
        let node = identity.node.clone();
        if draining && self.can_do_without(&node) {
            return self.on_node_lost(&node, "it drained");
        }
        match self.nodes.named(&node.name).map(|(known, _)| known.node.clone()) {
            Some(known) if known == node => {}
            Some(earlier) => self.on_node_lost(&earlier, "it was restarted"),
            None => tracing::info!(%node, host = identity.host, "joined"),
        }
        let (name, last_heard) = (node.name.clone(), self.now);
        match inventory {
            NodeInventory::Shuffle { data_server, usage } => {
                self.nodes.expected.remove(&node);
                self.nodes
                    .homes_by_host
                    .entry(identity.host.clone())
                    .or_default()
                    .insert(name.clone());
                let new = Node { identity, last_heard, draining, state: ShuffleNode::default() };
                let home = self.nodes.homes.entry(name).or_insert(new);
                (home.last_heard, home.draining) = (last_heard, home.draining || draining);
                (home.state.data_server, home.state.usage, home.state.suspect) =
                    (data_server, usage, false);
                if draining {
                    self.hand_over(&node);
                }
            }
            NodeInventory::Worker {
                slots, task_memory, capabilities, running, reporting, ..
            } => {
                let worker = self.nodes.workers.entry(name.clone()).or_insert_with(|| {
                    self.nodes.free_slots.extend(std::iter::repeat_n(name.clone(), slots as usize));
                    Node {
                        identity,
                        last_heard,
                        draining: false,
                        state: Worker { slots, task_memory, capabilities, ..Worker::default() },
                    }
                });
                worker.last_heard = last_heard;
                let assigned = worker.state.attempts.clone();
                if draining {
                    self.on_drain(&name);
                }
                self.check_listed(assigned, &[running, reporting].concat());
            }
        }
    }

    fn check_listed(&mut self, assigned: BTreeSet<AttemptId>, listed: &[AttemptId]) {
        for id in assigned {
            let Some(attempt) = self.running.get_mut(&id) else { continue };
            if listed.contains(&id) {
                attempt.last_listed = self.now;
            } else if self.now - attempt.last_listed > UNLISTED_TIMEOUT {
                self.on_failed(
                    id,
                    ErrorClass::LostNode
                        .because("the message that started it, or its report, was lost"),
                );
            }
        }
    }

    /// Only an echo declares nodes dead: a heartbeat sent before it would have arrived first.
    pub(super) fn on_echo(&mut self) {
        if self.now - std::mem::replace(&mut self.nodes.last_echo, self.now) > ECHO_GAP {
            self.nodes.hearing_since = self.now;
        }
        let workers =
            self.nodes.workers.values().map(|node| (&node.identity.node, node.last_heard));
        let homes = self.nodes.homes.values().map(|node| (&node.identity.node, node.last_heard));
        let expected = self.nodes.expected.iter().map(|(node, since)| (node, *since));
        let silent = |(_, heard): &(_, Duration)| self.nodes.silence(*heard) > NODE_TIMEOUT;
        let all = workers.chain(homes).chain(expected);
        let dead: Vec<_> = all.filter(silent).map(|(node, _)| node.clone()).collect();
        dead.iter().for_each(|node| self.on_node_lost(node, "its heartbeats stopped"));
    }

    /// Also stops the attempts that read from the node. If it is only frozen, they could wait a
    /// long time, in slots that the recomputation needs.
    pub(super) fn on_node_lost(&mut self, node: &NodeId, cause: &str) {
        self.nodes.expected.remove(node);
        self.recall_queued();
        if self.nodes.named(&node.name).is_some_and(|(known, _)| known.node == *node) {
            tracing::warn!(%node, cause, "a node is gone");
            self.record_node_loss(&node.name, cause);
            self.nodes.workers.remove(&node.name);
            self.nodes.homes.remove(&node.name);
            self.nodes
                .homes_by_host
                .retain(|_, names| !(names.remove(&node.name) && names.is_empty()));
            self.nodes.free_slots.retain(|worker| *worker != node.name);
        }
        for id in self.attempts_where(|attempt| attempt.worker == *node || attempt.uses_home(node))
        {
            let Some(attempt) = self.abandon(id, AttemptOutcome::Failed) else { continue };
            let (job, stage) = (attempt.job, attempt.stage);
            if attempt.worker == *node {
                self.count_death(&attempt);
            }
            self.stage_mut(job, stage).into_iter().for_each(|stage| stage.metrics.retried += 1);
            self.add_incident(
                job,
                format!("stage {stage}: tasks that were using node {node} run again: {cause}"),
            );
        }
        self.forget_outputs_on(node, cause);
    }
}
