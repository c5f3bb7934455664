//! Which task runs next, on which worker, pushing to which home.

use std::collections::BTreeMap;

use batchctl_bus::{AttemptId, JobId, NodeName, StageId};
use batchctl_shuffle_service::protocol::Home;

use super::attempts::Running;
use super::job::Job;
use super::membership::{Node, ShuffleNode};
use super::stage::Stage;
use super::{Effect, Scheduler};
use crate::StageOutput;
use crate::protocol::{Assignment, StageVersion};

type Homes = BTreeMap<NodeName, Node<ShuffleNode>>;

impl Scheduler {
    /// Gives each free slot to the job that has the fewest, and among equals to the oldest.
    pub(super) fn fill_slots(&mut self) {
        while let Some(worker) = self.nodes.free_slots.front().cloned() {
            let host = &self.nodes.workers[&worker].identity.host;
            let runnable = self
                .jobs
                .values()
                .filter_map(|job| Some((job, next_stage(job, &self.nodes.homes, host)?)));
            let Some((job, (stage, home))) = runnable.min_by_key(|(job, _)| job.attempts_running)
            else {
                return;
            };
            self.nodes.free_slots.pop_front();
            self.launch(job.request.id, stage, &worker, home);
        }
    }

    fn launch(&mut self, job_id: JobId, stage_id: StageId, worker: &NodeName, home: Option<Home>) {
        let (Some(job), Some(worker)) =
            (self.jobs.get_mut(&job_id), self.nodes.workers.get_mut(worker))
        else {
            return;
        };
        let seals = job.seals(&job.stages[stage_id.index()]).unwrap_or_default();
        let stage = &mut job.stages[stage_id.index()];
        let Some(task) = stage.pending.pop_first() else { return };
        self.attempts_made += 1;
        let attempt = AttemptId { epoch: self.epoch, number: self.attempts_made };
        job.attempts_running += 1;
        stage.first_launch.get_or_insert(self.now);
        worker.state.attempts.insert(attempt);
        let worker = worker.identity.node.clone();
        if let Some(home) = &home {
            *stage.homes.entry(home.node.clone()).or_default() += 1;
            self.nodes.home_mut(&home.node).into_iter().for_each(|node| node.pushing += 1);
        }
        let running = Running {
            job: job_id,
            stage: stage_id,
            task,
            worker: worker.clone(),
            home: home.clone(),
            launched: self.now,
            last_listed: self.now,
        };
        self.running.insert(attempt, running);
        let version = StageVersion { job: job_id, stage: stage_id, seals };
        let assignment = Assignment {
            attempt,
            stage: version,
            task,
            payload: stage.spec.tasks[task as usize].clone(),
            home,
        };
        self.effects.push(Effect::Launch {
            worker,
            assignment,
            partitions: stage.spec.output.partitions(),
        });
    }
}

/// The earliest stage with a task that is needed and can run, and a home for that task.
fn next_stage(job: &Job, homes: &Homes, host: &str) -> Option<(StageId, Option<Home>)> {
    if !job.is_running() {
        return None;
    }
    let needed = job.needed();
    let ready = |stage: &&Stage| {
        needed[stage.id.index()] && !stage.pending.is_empty() && job.seals(stage).is_some()
    };
    job.stages.iter().filter(ready).find_map(|stage| match stage.spec.output {
        StageOutput::Files { .. } => Some((stage.id, None)),
        StageOutput::Shuffle { small, .. } => {
            Some((stage.id, Some(choose_home(stage, small, homes, host)?)))
        }
    })
}

/// A small shuffle stays where it is. Otherwise the worker's own host comes first, and then
/// the home with the least of this stage, so that one death costs only its share.
fn choose_home(stage: &Stage, small: bool, homes: &Homes, host: &str) -> Option<Home> {
    let usable = homes
        .values()
        .filter(|node| !node.state.suspect && !stage.full_homes.contains(&node.identity.node));
    let best = usable.min_by_key(|node| {
        let share = stage.homes.get(&node.identity.node).copied().unwrap_or(0);
        let held = node.state.usage.memory_bytes + node.state.usage.disk_bytes;
        (small && share == 0, node.identity.host != host, share, node.state.pushing, held)
    });
    best.map(Node::home)
}
