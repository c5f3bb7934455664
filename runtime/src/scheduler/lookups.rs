//! What a worker fetches before it runs an attempt, because it may be too large for the order.

use batchctl_bus::AttemptId;
use bytes::Bytes;

use super::Scheduler;
use crate::StageOutput;
use crate::protocol::{StageDescription, ToNode, Wanted};

/// A larger payload is left out of its order.
pub(super) const MAX_ORDERED_PAYLOAD_BYTES: usize = 16 << 10;

impl Scheduler {
    pub(crate) fn look_up(&self, wanted: &Wanted) -> ToNode {
        match wanted {
            Wanted::Stage(stage) => ToNode::Stage(self.describe(stage).map(without_terms)),
            Wanted::Payload(attempt) => ToNode::Payload(self.payload(*attempt)),
        }
    }

    fn payload(&self, attempt: AttemptId) -> Option<Bytes> {
        let attempt = self.running.get(&attempt)?;
        let stage = &self.jobs.get(&attempt.job)?.stages[attempt.stage.index()];
        Some(stage.spec.tasks[attempt.task as usize].clone())
    }
}

/// They grow with the table's files, and only the committer reads them.
fn without_terms(mut description: StageDescription) -> StageDescription {
    if let StageOutput::Files { terms, .. } = &mut description.output {
        terms.clear();
    }
    description
}
