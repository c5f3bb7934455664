use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use batchctl_bus::{AttemptId, NodeId, StageId};
use batchctl_shuffle_service::protocol::{Home, Location, Size};

use crate::{StageSpec, StagedFile};

pub(super) struct Stage {
    pub id: StageId,
    pub spec: StageSpec,
    pub tasks: Vec<Task>,
    /// The tasks with neither an output nor a running attempt.
    pub pending: BTreeSet<u32>,
    pub done: u32,
    pub barrier: Barrier,
    pub seals_made: u64,
    /// How many attempts each home has been given.
    pub homes: BTreeMap<NodeId, u32>,
    pub full_homes: BTreeSet<NodeId>,
    pub first_launch: Option<Duration>,
    /// When the planner was told that the stage had finished. It is told only once.
    pub first_barrier: Option<Duration>,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Task {
    pub output: Option<Output>,
    /// The digest of the output that consumers may have read. It outlives a lost output.
    pub seen: Option<Option<u64>>,
    pub finished_before: bool,
    pub failures: u32,
    pub losses: u32,
}

/// What an accepted attempt left, and where.
pub(super) struct Output {
    pub attempt: AttemptId,
    pub home: Option<Home>,
    pub files: Vec<StagedFile>,
}

pub(super) enum Barrier {
    /// Some task has no output.
    Open,
    Sealing {
        location: Location,
        waiting: BTreeSet<NodeId>,
        sizes: Vec<Size>,
    },
    Sealed(Arc<Location>),
}

#[derive(Default)]
pub(super) struct Tally {
    pub retried: u32,
    pub recomputed: u32,
    pub rows: u64,
    pub shuffle_bytes: u64,
    pub spill_bytes: u64,
}

impl Stage {
    pub(super) fn new(id: StageId, spec: StageSpec) -> Self {
        Self {
            id,
            tasks: spec.tasks.iter().map(|_| Task::default()).collect(),
            pending: (0..spec.tasks.len() as u32).collect(),
            spec,
            done: 0,
            barrier: Barrier::Open,
            seals_made: 0,
            homes: BTreeMap::new(),
            full_homes: BTreeSet::new(),
            first_launch: None,
            first_barrier: None,
            tally: Tally::default(),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.done as usize == self.tasks.len()
    }

    pub(super) fn location(&self) -> Option<&Arc<Location>> {
        match &self.barrier {
            Barrier::Sealed(location) => Some(location),
            _ => None,
        }
    }

    /// The accepted outputs, by task.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (u32, &Output)> {
        (0..).zip(&self.tasks).filter_map(|(index, task)| Some((index, task.output.as_ref()?)))
    }

    /// Makes the tasks whose output is `lost` pending again, and gives those outputs.
    pub(super) fn forget_outputs(&mut self, lost: impl Fn(&Output) -> bool) -> Vec<(u32, Output)> {
        let take = |(index, task): (u32, &mut Task)| {
            Some((index, task.output.take_if(|output| lost(output))?))
        };
        let forgotten: Vec<_> = (0..).zip(&mut self.tasks).filter_map(take).collect();
        if !forgotten.is_empty() {
            self.done -= forgotten.len() as u32;
            self.pending.extend(forgotten.iter().map(|(index, _)| *index));
            self.barrier = Barrier::Open;
        }
        forgotten
    }
}

impl Output {
    pub(super) fn is_on(&self, node: &NodeId) -> bool {
        self.home.as_ref().is_some_and(|home| home.node == *node)
    }
}
