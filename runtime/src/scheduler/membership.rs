//! Nodes joining and dying.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use batchctl_bus::{AttemptId, JobId, NodeId, NodeName};
use batchctl_shuffle_service::Usage;
use batchctl_shuffle_service::protocol::Home;

use super::Scheduler;
use crate::protocol::{Heartbeat, Holding, ToNode};
use crate::{ErrorClass, Identity, Role};

/// Eight missed heartbeats.
pub(super) const NODE_TIMEOUT: Duration = Duration::from_secs(4);

/// A longer gap between echoes means that the silence may be the coordinator's own.
const ECHO_GAP: Duration = Duration::from_millis(1500);

/// An attempt that its worker has not listed for this long never reached it.
const UNLISTED_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Nodes {
    pub workers: BTreeMap<NodeName, Node<Worker>>,
    pub homes: BTreeMap<NodeName, Node<ShuffleNode>>,
    /// One entry for each free slot, longest idle first.
    pub free_slots: VecDeque<NodeName>,
    last_echo: Duration,
    /// Since when the coordinator has heard its echo without a gap.
    hearing_since: Duration,
}

pub(super) struct Node<T> {
    pub identity: Identity,
    last_heard: Duration,
    pub state: T,
}

pub(super) struct Worker {
    pub slots: u32,
    pub attempts: BTreeSet<AttemptId>,
}

#[derive(Default)]
pub(super) struct ShuffleNode {
    pub data_server: Option<String>,
    pub usage: Usage,
    pub pushing: u32,
    /// Something failed to reach it since its last heartbeat.
    pub suspect: bool,
    pub last_eviction: Option<Duration>,
}

impl Node<ShuffleNode> {
    pub(super) fn home(&self) -> Home {
        Home { node: self.identity.node.clone(), data_server: self.state.data_server.clone() }
    }
}

impl Nodes {
    /// A role that no job can do without, and no live node has.
    pub(super) fn lacking(&self) -> Option<Role> {
        let no_worker = self.workers.is_empty().then_some(Role::Worker);
        no_worker.or(self.homes.is_empty().then_some(Role::Shuffle))
    }

    pub(super) fn slots(&self) -> u32 {
        self.workers.values().map(|worker| worker.state.slots).sum()
    }

    pub(super) fn home_mut(&mut self, id: &NodeId) -> Option<&mut ShuffleNode> {
        self.homes
            .get_mut(&id.name)
            .filter(|node| node.identity.node == *id)
            .map(|node| &mut node.state)
    }

    fn named(&self, name: &NodeName) -> Option<&Identity> {
        self.workers
            .get(name)
            .map(|node| &node.identity)
            .or(self.homes.get(name).map(|node| &node.identity))
    }
}

impl Scheduler {
    /// What to tell the sender of a heartbeat.
    pub(crate) fn answer(&self, heartbeat: &Heartbeat) -> ToNode {
        if let Some(reason) = self.refusal(heartbeat) {
            return ToNode::Rejected(reason);
        }
        let ended = |jobs: &[JobId]| {
            jobs.iter().filter(|job| !self.jobs.contains_key(job)).copied().collect()
        };
        match &heartbeat.holding {
            Holding::Worker { running, jobs, .. } => {
                let stop =
                    running.iter().filter(|attempt| !self.is_running(**attempt)).copied().collect();
                ToNode::Welcome { stop, forget: ended(jobs) }
            }
            Holding::Shuffle { usage, .. } => {
                ToNode::Welcome { stop: Vec::new(), forget: ended(&usage.jobs) }
            }
        }
    }

    fn refusal(&self, Heartbeat { identity, holding }: &Heartbeat) -> Option<String> {
        let name = &identity.node.name;
        match (self.nodes.named(name), holding) {
            (Some(rival), _) if rival.node > identity.node => Some(format!(
                "a newer node on {} is also named {name}; give each node its own --name",
                rival.host
            )),
            (_, Holding::Worker { fingerprint, .. }) if *fingerprint != self.fingerprint => {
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
        let Heartbeat { identity, holding } = heartbeat;
        let (name, last_heard) = (identity.node.name.clone(), self.now);
        match self.nodes.named(&name).map(|known| known.node.clone()) {
            Some(known) if known == identity.node => {}
            Some(earlier) => self.on_node_lost(&earlier, "it was restarted"),
            None => tracing::info!(node = %name, host = ?identity.host, "joined"),
        }
        match holding {
            Holding::Shuffle { data_server, usage } => {
                let node = self.nodes.homes.entry(name).or_insert(Node {
                    identity,
                    last_heard,
                    state: ShuffleNode::default(),
                });
                node.last_heard = last_heard;
                (node.state.data_server, node.state.usage, node.state.suspect) =
                    (data_server, usage, false);
            }
            Holding::Worker { slots, running, finished, .. } => {
                let node = self.nodes.workers.entry(name.clone()).or_insert_with(|| {
                    self.nodes.free_slots.extend(std::iter::repeat_n(name.clone(), slots as usize));
                    Node {
                        identity,
                        last_heard,
                        state: Worker { slots, attempts: BTreeSet::new() },
                    }
                });
                node.last_heard = last_heard;
                let assigned = node.state.attempts.clone();
                finished.into_iter().for_each(|report| self.on_reported(report));
                self.check_listed(assigned, &running);
            }
        }
    }

    fn check_listed(&mut self, assigned: BTreeSet<AttemptId>, listed: &[AttemptId]) {
        for id in assigned {
            let Some(attempt) = self.running.get_mut(&id) else { continue };
            if listed.contains(&id) {
                attempt.last_listed = self.now;
            } else if self.now - attempt.last_listed > UNLISTED_TIMEOUT {
                let failure = ErrorClass::LostNode
                    .because(format!("the task never reached worker {}", attempt.worker));
                self.on_failed(id, failure);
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
        let silent = |(_, heard): &(_, Duration)| {
            self.now - (*heard).max(self.nodes.hearing_since) > NODE_TIMEOUT
        };
        let dead: Vec<_> =
            workers.chain(homes).filter(silent).map(|(node, _)| node.clone()).collect();
        dead.iter().for_each(|node| self.on_node_lost(node, "its heartbeats stopped"));
    }

    fn on_node_lost(&mut self, node: &NodeId, cause: &str) {
        tracing::warn!(%node, cause, "lost a node");
        self.nodes.workers.remove(&node.name);
        self.nodes.homes.remove(&node.name);
        self.nodes.free_slots.retain(|worker| *worker != node.name);
        let failure = ErrorClass::LostNode.because(format!("node {node} was lost: {cause}"));
        for attempt in
            self.attempts_where(|attempt| attempt.worker == *node || attempt.is_pushing_to(node))
        {
            self.on_failed(attempt, failure.clone());
        }
        self.forget_outputs_on(node);
    }
}
