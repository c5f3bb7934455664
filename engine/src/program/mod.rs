//! What a job asks for, whole: logical plans, each with a purpose.
//!
//! A front end builds the plans from DataFusion's nodes, scans of tables, and these:
//!
//! - `node`: an operator, a repartition and a loop.
//! - `cache`: rows that are computed once for all of their readers.
//! - `table`: how plans scan a cache, and a DataFrame's repartition.

mod cache;
mod node;
mod table;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Schema;
use batchctl_job::Sink;
use batchctl_job::engine::{JobKey, Mark};
use batchctl_tables::{ChangedFiles, Compaction};
use datafusion::logical_expr::LogicalPlan;

pub(crate) use self::cache::Demand;
pub use self::cache::is_worth_caching;
pub use self::node::{Arrangement, Loop, Node};
pub(crate) use self::node::{NodeKind, OperatorCall, for_each_reference};
pub use self::table::NodeTable;
pub use crate::physical::RoundPart;

/// Everything that one job does. Its outputs run side by side, and its writes are published only
/// if all of them succeed.
#[derive(Default)]
pub struct Program {
    pub outputs: Vec<Output>,
    /// The job's `--id`, which its commits record.
    pub key: Option<JobKey>,
    /// The destinations that an earlier job with this key has committed to. They are not written.
    pub committed: Vec<PathBuf>,
    /// All the work is done, and then nothing is published or returned.
    pub discards_results: bool,
}

/// One plan of a program.
pub struct Output {
    /// What an error calls it, such as `sink totals`.
    pub name: Option<String>,
    pub rows: LogicalPlan,
    /// The columns' names as users spell them. In the plan they are folded.
    pub column_names: Vec<String>,
    pub purpose: Purpose,
}

/// What becomes of an output's rows.
pub enum Purpose {
    /// They go to the client.
    Return,
    /// The job fails if there is one. This is the check's name.
    Check(String),
    Write(Box<Write>),
    /// The client gets one row for each partition that this sink would write to.
    ListPartitions(Box<Sink>),
}

/// A write to a table.
pub struct Write {
    pub sink: Sink,
    /// The day of a backfill that the commit records.
    pub mark: Option<Mark>,
    /// The files that it replaces, if it compacts the table.
    pub compaction: Option<Arc<Compaction>>,
    /// Set if it changes some of the table's rows. The output then has the updated and the new ones.
    pub change: Option<RowWrite>,
}

/// What a write that changes some of a table's rows does besides adding rows.
pub struct RowWrite {
    pub files: Arc<ChangedFiles>,
    /// The rows of those files that keep their partitions and their order, with the output's columns.
    pub copied: Option<LogicalPlan>,
    /// What the job's status is to show.
    pub counters: BTreeMap<String, u64>,
}

/// A name that two of the columns have.
pub fn repeated_name(schema: &Schema) -> Option<&String> {
    let mut seen = HashSet::new();
    schema.fields().iter().map(|field| field.name()).find(|name| !seen.insert(*name))
}
