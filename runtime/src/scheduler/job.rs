use std::time::Duration;

use batchctl_bus::{ShuffleId, StageId};

use super::stage::Stage;
use crate::protocol::JobRequest;
use crate::{Ending, Failure, StageOutput, Staged};

pub(super) struct Job {
    pub request: JobRequest,
    pub unix_micros: i64,
    pub submitted: Duration,
    pub phase: Phase,
    pub stages: Vec<Stage>,
    pub attempts_running: usize,
    pub rollbacks: u32,
    /// When the cluster last had the nodes that the job needs.
    pub last_served: Duration,
    pub last_watched: Duration,
    /// The stage whose error ended the job.
    pub culprit: Option<StageId>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    Queued,
    /// `None` while the planner may add stages.
    Running(Option<Ending>),
    Committing,
    /// The outcome is settled, and is shown once nothing staged is left.
    CleaningUp(Result<(), Failure>),
}

impl Job {
    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running(_))
    }

    pub(super) fn shuffle(&self, stage: StageId) -> ShuffleId {
        ShuffleId { job: self.request.id, stage }
    }

    /// The seal of each input of `stage`, if all are sealed.
    pub(super) fn seals(&self, stage: &Stage) -> Option<Vec<u64>> {
        stage
            .spec
            .inputs
            .iter()
            .map(|input| Some(self.stages[input.index()].location()?.version))
            .collect()
    }

    /// By stage: whether anything still waits for its output, or will read it.
    pub(super) fn needed(&self) -> Vec<bool> {
        let is_goal = |stage: &Stage| {
            stage.first_barrier.is_none()
                || matches!(stage.spec.output, StageOutput::Files { .. })
                || matches!(&self.phase, Phase::Running(Some(Ending::Deliver { stage: result, .. })) if *result == stage.id)
        };
        let mut needed: Vec<_> = self.stages.iter().map(is_goal).collect();
        for stage in self.stages.iter().rev() {
            if needed[stage.id.index()] && !stage.is_complete() {
                stage.spec.inputs.iter().for_each(|input| needed[input.index()] = true);
            }
        }
        needed
    }

    /// The files for each destination, if every task that writes files is done.
    pub(super) fn staged(&self) -> Option<Vec<Staged>> {
        let sinks = self.stages.iter().filter_map(|stage| match &stage.spec.output {
            StageOutput::Files { destination } => Some((stage, destination)),
            StageOutput::Shuffle { .. } => None,
        });
        let staged = |(stage, destination): (&Stage, &String)| {
            let files = || stage.outputs().flat_map(|(_, output)| output.files.clone()).collect();
            stage.is_complete().then(|| Staged { destination: destination.clone(), files: files() })
        };
        sinks.map(staged).collect()
    }
}
