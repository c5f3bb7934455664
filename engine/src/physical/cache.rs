//! Rows that are computed once, however many leaves read them: a cached step, a `MATERIALIZED`
//! CTE, the part of a loop that no round changes, and a loop's result.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;

use super::{Input, Leaf, Plan, find_all};

pub(crate) struct CachedRows {
    pub id: u64,
    pub source: CacheSource,
    /// What its readers' notes call it, such as `step totals`.
    pub label: Option<String>,
    pub policy: StoragePolicy,
    /// It reads a round of the loop around it, and so is computed once in each round.
    pub is_per_round: bool,
    /// The distributor's estimate of its rows. Without it, a chain of caches that are each read
    /// twice would take exponential time to plan.
    pub estimate: OnceLock<[f64; 3]>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct StoragePolicy {
    /// A join copies it to every task, whatever its size.
    pub is_broadcast: bool,
    /// Likewise, but only if it is within the limit for a broadcast.
    pub is_broadcast_if_small: bool,
    /// Its readers get the rows in their order, unless those are hashed.
    pub keeps_order: bool,
}

pub(crate) enum CacheSource {
    Plan(Plan),
    Loop(LoopPlan),
}

pub(crate) struct LoopPlan {
    pub first: Plan,
    pub next: Plan,
    pub until: Option<Plan>,
    pub max_rounds: u32,
}

/// Which rows of a loop's current round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoundPart {
    /// Those that it starts from.
    Input,
    /// Those that it has made. Only the loop's condition can read them.
    Output,
}

impl CachedRows {
    pub(crate) fn new(
        source: CacheSource,
        label: Option<String>,
        policy: StoragePolicy,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let is_per_round = match &source {
            CacheSource::Plan(plan) => find_all(plan).into_iter().any(reads_round),
            CacheSource::Loop(_) => false,
        };
        Arc::new(Self { id, source, label, policy, is_per_round, estimate: OnceLock::new() })
    }

    /// A leaf that reads all of its columns, as `schema`.
    pub(crate) fn read_all(self: &Arc<Self>, schema: SchemaRef) -> Plan {
        self.read((0..schema.fields().len()).collect(), schema)
    }

    pub(crate) fn read(self: &Arc<Self>, columns: Vec<usize>, schema: SchemaRef) -> Plan {
        Leaf::plan(Input::Cache(self.clone(), columns), schema, None)
    }
}

/// Whether its rows change from one round of a loop to the next.
pub(crate) fn reads_round(leaf: &Leaf) -> bool {
    match &leaf.input {
        Input::Round(_) => true,
        Input::Cache(cache, _) => cache.is_per_round,
        Input::Table { .. } | Input::Stored { .. } | Input::Shuffle(_) => false,
    }
}

/// Leaves its plan out, which would be printed once for each reader.
impl fmt::Debug for CachedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedRows").field("label", &self.label).finish_non_exhaustive()
    }
}
