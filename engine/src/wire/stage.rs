//! A stage and a task, as the planner writes them and a worker reads them.

use std::collections::BTreeMap;
use std::ops::Range;

use batchctl_shuffle_service::SortKey;
use batchctl_tables::{Layout, Split};
use serde::{Deserialize, Serialize};

use crate::physical::key_filter::SetSizes;
use crate::physical::{Share, ShuffleRead};

/// What every task of a stage does.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum StageWork {
    /// It runs one of the stage's plans, as its [`TaskPlan`] says.
    Rows(Box<OutputSpec>),
    /// The one plan is an operator, which is not run. The task answers with its description.
    DescribeOperator,
    /// There is no plan. Each task is a [`MetadataTask`](batchctl_tables::MetadataTask).
    ReadMetadata,
}

/// What becomes of the rows that a stage's plan gives.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Routing {
    /// To one partition.
    Single,
    /// To each partition in turn.
    RoundRobin,
    /// To the partition whose number this column has.
    Numbered(usize),
    Files(Box<Layout>),
    /// For the user's check of this name. The task fails if it has a row.
    FailOnRows(String),
    /// By a hash of these columns. Those beyond the stage's schema are then dropped.
    Hash(Vec<usize>, NullKeys),
    /// By the stage's order, between bounds drawn from `samples`.
    Range {
        samples: ShuffleRead,
        /// Whether a key that fills several partitions is spread over them.
        spreads: bool,
    },
    /// Only a summary of the keys is written.
    KeySummary(SetSizes),
    /// Only a sample of this many keys is written.
    Sample(Vec<SortKey>, usize),
    /// The stage answers whether its one row is true.
    LoopCondition,
    /// The stage answers with its rows. This says what they are for.
    Answer(String),
}

/// What becomes of a row that has a NULL among the columns that it is hashed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NullKeys {
    Hash,
    Drop,
    Spread,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OutputSpec {
    pub routing: Routing,
    /// What each partition's rows are sorted by.
    pub order: Vec<SortKey>,
}

impl OutputSpec {
    pub(crate) fn unsorted(routing: Routing) -> Self {
        Self { routing, order: Vec::new() }
    }
}

/// What a scan reads.
#[derive(Serialize, Deserialize)]
pub(crate) enum Splits {
    OfTask,
    These(Vec<Split>),
    /// Those for the task's partitions.
    ByPartition(Vec<Vec<Split>>),
}

/// What sets a task apart from the others of its stage.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct TaskPlan {
    /// Which of the stage's plans it runs. A union has one for each input.
    pub branch: usize,
    /// Where tasks run in waves, each a stage, the number of tasks in the earlier ones.
    pub earlier_tasks: u32,
    /// The task that each sequence counts from, unless that is the first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub first_tasks: BTreeMap<i64, u32>,
    pub splits: Vec<Split>,
    /// Of stored rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    pub partitions: Option<Range<u32>>,
    /// Of those partitions, it reads only what these tasks wrote.
    pub maps: Option<Range<u32>>,
    /// The side of a join that `maps` is for.
    pub side: usize,
    /// Running it on a few of its partitions at a time gives the same result.
    pub is_divisible: bool,
    pub is_profiled: bool,
    /// What planning has counted, for the task to add to the job's counters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    /// Partial aggregates go on even where they reduce little.
    pub always_aggregates: bool,
    /// The split that a source is to make, if any. It may be JSON's null.
    pub source_splits: Vec<serde_json::Value>,
}
