//! Which task runs next, on which worker, pushing to which home.

use batchctl_bus::{AttemptId, JobId, NodeName, StageId};
use batchctl_shuffle_service::protocol::Home;

use super::attempts::Running;
use super::job::Job;
use super::lookups::MAX_ORDERED_PAYLOAD_BYTES;
use super::membership::{Node, Nodes, ShuffleNode, Worker};
use super::stage::Stage;
use super::{Effect, Scheduler};
use crate::protocol::{Assignment, StageVersion};
use crate::{Capabilities, Priority, StageOutput};

/// How many slots a priority gets for each one of the priority below it.
const PRIORITY_STEP: usize = 4;

impl Scheduler {
    /// Slots are shared among the priorities first, so that many jobs of one priority cannot crowd
    /// out another. Within a priority, a slot goes to the job with the fewest, and ties take turns.
    pub(super) fn fill_slots(&mut self) {
        let mut slot = 0;
        while let Some(name) = self.nodes.free_slots.get(slot).cloned() {
            let worker = &self.nodes.workers[&name];
            let jobs = self.jobs.values().filter(|job| job.is_running());
            let runnable = jobs.filter_map(|job| Some((job, next_task(job, &self.nodes, worker)?)));
            let level = |job: &Job| job.request.limits.priority as usize;
            let (mut held, mut waits) = ([0; 3], [false; 3]);
            self.jobs.values().for_each(|job| held[level(job)] += job.attempts_running);
            let rank = |job: &Job| {
                let below_top = Priority::High as u32 - level(job) as u32;
                let share = (held[level(job)] + 1) * PRIORITY_STEP.pow(below_top);
                // A priority whose share is less than one slot gets a slot from time to time.
                let share = share.saturating_sub(self.passed_over[level(job)]);
                (share, below_top, job.attempts_running, job.last_attempt)
            };
            let runnable = runnable.inspect(|(job, _)| waits[level(job)] = true);
            if let Some((job, (stage, task, home))) = runnable.min_by_key(|(job, _)| rank(job)) {
                for (other, count) in self.passed_over.iter_mut().enumerate() {
                    let is_left_out = waits[other] && held[other] == 0 && other != level(job);
                    *count = if is_left_out { *count + 1 } else { 0 };
                }
                self.nodes.free_slots.remove(slot);
                self.launch(job.request.id, stage, task, &name, home);
            } else if let Some(later) =
                self.more_capable_slot(slot).into_iter().chain(self.untried_slot(slot)).min()
            {
                slot = later;
            } else {
                return;
            }
        }
    }

    /// Finds a later free slot whose worker has a capability that a waiting task needs, and that
    /// the worker of `slot` lacks.
    fn more_capable_slot(&self, slot: usize) -> Option<usize> {
        let has =
            |slot: usize| &self.nodes.workers[&self.nodes.free_slots[slot]].state.capabilities;
        let waiting = self.jobs.values().filter(|job| job.is_running()).flat_map(Job::waiting);
        let unmet: Vec<&Capabilities> = waiting
            .map(|stage| &stage.spec.needs)
            .filter(|needs| !has(slot).satisfy(needs))
            .collect();
        let mut later = (slot + 1..self.nodes.free_slots.len()).take_while(|_| !unmet.is_empty());
        later.find(|later| unmet.iter().any(|needs| has(*later).satisfy(needs)))
    }

    /// Finds a later free slot for a waiting task that avoids the worker of `slot`, because it
    /// stalled there.
    fn untried_slot(&self, slot: usize) -> Option<usize> {
        let worker = |slot: usize| &self.nodes.workers[&self.nodes.free_slots[slot]];
        let stages = self.jobs.values().filter(|job| job.is_running()).flat_map(|job| &job.stages);
        let stalled = stages.flat_map(|stage| stage.stalled_on.keys().map(move |it| (stage, *it)));
        let leaves = |slot, &(stage, task): &(&Stage, u32)| {
            self.nodes.should_avoid(worker(slot), stage, task)
        };
        let left: Vec<_> =
            stalled.filter(|it| it.0.pending.contains(&it.1) && leaves(slot, it)).collect();
        let mut later = (slot + 1..self.nodes.free_slots.len()).take_while(|_| !left.is_empty());
        later.find(|later| left.iter().any(|task| !leaves(*later, task)))
    }

    pub(super) fn launch(
        &mut self,
        job_id: JobId,
        stage_id: StageId,
        task: u32,
        worker: &NodeName,
        home: Option<Home>,
    ) {
        if let Some(attempt) = self.assign(job_id, stage_id, task, worker, home) {
            self.take_slot(attempt);
        }
    }

    /// Sends a task to a worker. The caller must give the attempt a slot, or queue it.
    pub(super) fn assign(
        &mut self,
        job_id: JobId,
        stage_id: StageId,
        task: u32,
        worker: &NodeName,
        home: Option<Home>,
    ) -> Option<AttemptId> {
        let (job, worker) = (self.jobs.get_mut(&job_id)?, self.nodes.workers.get(worker)?);
        let inputs = job.inputs(&job.stages[stage_id.index()]).unwrap_or_default();
        let stage = &mut job.stages[stage_id.index()];
        self.attempts_made += 1;
        let attempt = AttemptId { epoch: self.epoch, number: self.attempts_made };
        job.last_attempt = attempt.number;
        stage.metrics.speculated += u32::from(!stage.pending.remove(&task));
        stage.tasks[task as usize].running += 1;
        stage.first_launch.get_or_insert(self.now);
        let worker = worker.identity.node.clone();
        if let Some(home) = &home {
            *stage.homes.entry(home.node.clone()).or_default() += 1;
            self.nodes.home_mut(&home.node).into_iter().for_each(|node| node.pushing += 1);
        }
        let seals = inputs.iter().map(|input| input.version).collect();
        let assignment = Assignment {
            attempt,
            stage: StageVersion { epoch: self.epoch, job: job_id, stage: stage_id, seals },
            task,
            memory_mode: stage.tasks[task as usize].memory_mode,
            stall_timeout: job.request.limits.stall_timeout(),
            payload: Some(stage.spec.tasks[task as usize].clone())
                .filter(|payload| payload.len() <= MAX_ORDERED_PAYLOAD_BYTES),
            home: home.clone(),
        };
        let (partitions, memory_mode) = (stage.spec.output.partitions(), assignment.memory_mode);
        self.effects.push(Effect::Launch { worker: worker.clone(), assignment, partitions });
        let (launched, last_listed) = (self.now, self.now);
        let running = Running {
            job: job_id,
            stage: stage_id,
            task,
            worker,
            home,
            inputs,
            memory_mode,
            has_slot: false,
            launched,
            last_listed,
        };
        self.running.insert(attempt, running);
        Some(attempt)
    }
}

/// A task of the earliest stage that is needed and can run, and a home for it.
pub(super) fn next_task(
    job: &Job,
    nodes: &Nodes,
    worker: &Node<Worker>,
) -> Option<(StageId, u32, Option<Home>)> {
    job.waiting().filter(|stage| worker.state.capabilities.satisfy(&stage.spec.needs)).find_map(
        |stage| {
            Some((
                stage.id,
                *stage.pending.iter().find(|task| !nodes.should_avoid(worker, stage, **task))?,
                home_for(job, stage, nodes, &worker.identity.host)?,
            ))
        },
    )
}

/// `None` if no task of `stage` can start now. One that writes no shuffle needs no home.
///
/// A small shuffle stays where it is. Otherwise the worker's own host comes first, and then
/// the home with the least of this stage, so that one death costs only its share. A draining
/// home is used only when there is no other.
pub(super) fn home_for(
    job: &Job,
    stage: &Stage,
    nodes: &Nodes,
    host: &str,
) -> Option<Option<Home>> {
    if !stage.spec.inputs.iter().all(|input| job.stages[input.index()].location().is_some()) {
        return None;
    }
    let StageOutput::Shuffle { small, .. } = stage.spec.output else { return Some(None) };
    let rank = |node: &&Node<ShuffleNode>| {
        let share = stage.homes.get(&node.identity.node).copied().unwrap_or(0);
        let is_remote = node.identity.host != host;
        (
            node.draining,
            small && share == 0,
            is_remote,
            share,
            node.state.pushing,
            node.stored_bytes(),
        )
    };
    // Trying the host's own nodes first gives the same choice, without scanning the whole cluster.
    let local = nodes.homes_by_host.get(host).into_iter().flatten().map(|name| &nodes.homes[name]);
    let local = local.filter(|node| !small && !node.draining && node.can_take(stage));
    let any = || nodes.homes.values().filter(|node| node.can_take(stage)).min_by_key(rank);
    local.min_by_key(rank).or_else(any).map(|node| Some(node.home()))
}
