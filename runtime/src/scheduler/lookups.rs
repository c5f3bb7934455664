//! What a worker fetches before it runs an attempt, because it may be too large for the order.

use batchctl_bus::AttemptId;
use bytes::Bytes;

use super::Scheduler;
use crate::StageOutput;
use crate::protocol::{Assignment, Lookup, StageDescription, ToNode};

/// A larger payload is left out of its order.
pub(super) const MAX_ORDERED_PAYLOAD_BYTES: usize = 16 << 10;

/// An order of this size is still sent without waiting for credit.
const MAX_ORDER_BYTES: usize = 24 << 10;

impl Scheduler {
    pub(crate) fn look_up(&self, lookup: &Lookup) -> ToNode {
        match lookup {
            Lookup::Stage(stage) => ToNode::Stage(self.describe(stage).map(without_terms)),
            Lookup::Payload(attempt) => ToNode::Payload(self.payload(*attempt)),
        }
    }

    pub(crate) fn describe_if_small(&self, assignment: &Assignment) -> Option<StageDescription> {
        let stage = without_terms(self.describe(&assignment.stage)?);
        let homes = stage.inputs.iter().flat_map(|input| &input.homes);
        let inputs: usize = homes.map(|(_, accepted)| 256 + size_of_val(&accepted[..])).sum();
        let payload = assignment.payload.as_ref().map_or(0, Bytes::len);
        (stage.plan.len() + inputs + payload <= MAX_ORDER_BYTES).then_some(stage)
    }

    fn payload(&self, attempt: AttemptId) -> Option<Bytes> {
        let attempt = self.running.get(&attempt)?;
        let stage = &self.jobs.get(&attempt.job)?.stages[attempt.stage.index()];
        Some(stage.spec.tasks[attempt.task as usize].clone())
    }
}

/// The terms grow with the table's files, and only the committer reads them.
fn without_terms(mut description: StageDescription) -> StageDescription {
    if let StageOutput::Files { terms, .. } = &mut description.output {
        terms.clear();
    }
    description
}
