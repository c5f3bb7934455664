//! Draining a node: a worker finishes its attempts, and a shuffle node hands the outputs that are
//! still needed to another.

use batchctl_bus::{AttemptId, NodeId, NodeName, ShuffleId};
use batchctl_shuffle_service::protocol::{Accepted, Home};

use super::membership::{Node, ShuffleNode};
use super::stage::Stage;
use super::{Effect, Record, Scheduler};
use crate::protocol::HandOver;

impl Scheduler {
    pub(super) fn on_drain(&mut self, name: &NodeName) {
        self.nodes.workers.get_mut(name).into_iter().for_each(|node| node.draining = true);
        self.nodes.homes.get_mut(name).into_iter().for_each(|node| node.draining = true);
        self.nodes.free_slots.retain(|worker| worker != name);
        self.recall_queued_on(name);
    }

    /// Whether nothing would be lost if `node` were gone.
    pub(super) fn can_do_without(&self, node: &NodeId) -> bool {
        let is_in_use = self.running.values().any(|it| it.worker == *node || it.uses_home(node));
        !is_in_use && self.needed_on(node).next().is_none()
    }

    fn needed_on(&self, node: &NodeId) -> impl Iterator<Item = (ShuffleId, &Stage)> {
        let stages = self.jobs.values().filter(|job| job.is_active()).flat_map(|job| {
            let wanted = job.stages.iter().zip(job.consumed()).filter(|(_, consumed)| !consumed);
            wanted.map(|(stage, _)| (job.shuffle(stage.id), stage))
        });
        stages.filter(|(_, stage)| stage.outputs().any(|(_, output)| output.is_on(node)))
    }

    /// Starts one handover for each shuffle, to the home that holds the least.
    pub(super) fn hand_over(&mut self, from: &NodeId) {
        let Some(moving) = self.nodes.homes.get(&from.name).map(|node| &node.state.moving) else {
            return;
        };
        let waiting = self.needed_on(from).filter(|(shuffle, _)| !moving.contains(shuffle));
        let order = |(shuffle, stage): (ShuffleId, &Stage)| {
            let homes = self.untried_homes(from, shuffle).filter(|node| node.can_take(stage));
            let to = homes.min_by_key(|node| node.stored_bytes()).map(Node::home)?;
            let here = stage.outputs().filter(|(_, output)| output.is_on(from));
            let accepted =
                here.map(|(map, output)| Accepted { map, attempt: output.attempt }).collect();
            Some(HandOver {
                epoch: self.epoch,
                shuffle,
                partitions: stage.spec.output.partitions(),
                accepted,
                to,
            })
        };
        for order in waiting.filter_map(order).collect::<Vec<_>>() {
            self.nodes
                .home_mut(from)
                .into_iter()
                .for_each(|node| node.moving.extend([order.shuffle]));
            self.effects.push(Effect::HandOver { from: from.clone(), order });
        }
    }

    fn untried_homes(
        &self,
        from: &NodeId,
        shuffle: ShuffleId,
    ) -> impl Iterator<Item = &Node<ShuffleNode>> + use<'_> {
        let failed = self.nodes.homes.get(&from.name).map(|node| &node.state.failed_moves);
        self.nodes.homes.values().filter(move |node| {
            let tried = (shuffle, node.identity.node.clone());
            !node.draining && !failed.is_some_and(|failed| failed.contains(&tried))
        })
    }

    /// Outputs that were not copied are offered to the next home. They count as lost once every
    /// home has been tried.
    pub(super) fn on_handed_over(
        &mut self,
        from: &NodeId,
        order: HandOver,
        mut moved: Vec<AttemptId>,
    ) {
        let HandOver { shuffle, accepted, to, .. } = order;
        let (to_is_alive, ShuffleId { job, stage: id }) =
            (self.nodes.home_mut(&to.node).is_some(), shuffle);
        self.nodes
            .home_mut(from)
            .into_iter()
            .for_each(|node| node.moving.retain(|it| *it != shuffle));
        let Some(stage) = self.stage_mut(job, id) else { return };
        let (is_whole, tried) = (moved.len() == accepted.len(), (shuffle, to.node.clone()));
        moved.sort();
        let here = stage.outputs().filter(|(_, output)| output.is_on(from) && to_is_alive);
        let moved: Vec<_> =
            here.map(|(_, it)| it.attempt).filter(|it| moved.binary_search(it).is_ok()).collect();
        stage.homes.entry(to.node.clone()).or_default();
        if !moved.is_empty() {
            stage.rehome(&moved, &to);
            self.record_move(shuffle, from, moved, to);
            self.seal_if_complete(job, id);
        }
        if is_whole {
            return;
        }
        self.nodes
            .home_mut(from)
            .into_iter()
            .for_each(|node| node.failed_moves.push(tried.clone()));
        if self.untried_homes(from, shuffle).next().is_none() {
            let rest: Vec<_> = accepted.iter().map(|accepted| accepted.attempt).collect();
            self.on_outputs_unreadable(
                shuffle,
                from,
                &rest,
                "the node could not copy them to another before it left",
            );
        }
    }

    fn record_move(
        &mut self,
        shuffle: ShuffleId,
        from: &NodeId,
        attempts: Vec<AttemptId>,
        to: Home,
    ) {
        let (ShuffleId { job, stage }, count) = (shuffle, attempts.len());
        self.add_incident(job, format!("stage {stage}: shuffle node {from} drained, and handed {count} of its outputs to {}", to.node));
        self.record(job, Record::Moved { stage, attempts, to });
    }
}
