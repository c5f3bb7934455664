//! Where a stage's rows come from. A worker puts a real scan or read in each leaf's place.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_bus::StageId;
use batchctl_shuffle_service::SortKey;
use batchctl_tables::{Scan, Selection};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use serde::{Deserialize, Serialize};

use crate::distribute::Deferred;
use crate::{Expression, Plan};

pub(crate) fn column(schema: &Schema, index: usize) -> Expression {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn ordering(schema: &Schema, keys: &[SortKey]) -> Option<LexOrdering> {
    LexOrdering::new(
        keys.iter().map(|it| PhysicalSortExpr::new(column(schema, it.column), it.options())),
    )
}

/// DataFusion carries `hashed_by` up through the plan, which is how we know when rows
/// already meet. It counts one partition: that of the task.
pub(crate) fn properties(
    schema: SchemaRef,
    hashed_by: Option<Vec<Expression>>,
) -> Arc<PlanProperties> {
    let unknown = Partitioning::UnknownPartitioning(1);
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        hashed_by.map_or(unknown, |keys| Partitioning::Hash(keys, 1)),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

#[derive(Debug)]
pub(crate) struct Leaf {
    pub input: Input,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
pub(crate) enum Input {
    Table {
        files: Arc<Selection>,
        scan: Scan,
        portion: Portion,
    },
    Shuffle(ShuffleRead),
    /// Becomes a shuffle before any stage reads it.
    Deferred(Arc<Deferred>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ShuffleRead {
    pub stage: StageId,
    pub partitions: u32,
    pub share: Share,
    /// If not empty, the writers sorted by this and the reader merges.
    pub order: Vec<SortKey>,
    /// Whether the partitions are in that order too.
    pub is_ranged: bool,
    /// A task's range of maps is for one side of a join.
    pub side: usize,
}

impl ShuffleRead {
    pub(crate) fn new(stage: StageId, partitions: u32, share: Share) -> Self {
        Self { stage, partitions, share, order: Vec::new(), is_ranged: false, side: 0 }
    }
}

impl fmt::Display for ShuffleRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = match self.share {
            Share::Own => "by partition",
            Share::All => "whole",
            Share::Broadcast => "broadcast",
            Share::Nothing => "known to be empty",
        };
        let merged = if self.order.is_empty() { "" } else { ", merged by key" };
        write!(f, "Read: stage {}, {share}{merged}", self.stage)
    }
}

/// How much of a table each task reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Portion {
    Whole,
    /// Its own splits.
    Splits,
    /// The buckets that have the numbers of its partitions.
    Buckets,
}

/// How much of a shuffle each task reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Share {
    /// Its own partitions. A task that is given none in particular reads all.
    Own,
    All,
    /// All of it, which is small enough for a worker to fetch once and keep.
    Broadcast,
    /// It had no rows, and the task fails if it has some now.
    Nothing,
}

impl Leaf {
    pub(crate) fn table(files: Arc<Selection>, scan: Scan, schema: SchemaRef) -> Plan {
        Self::plan(Input::Table { files, scan, portion: Portion::Whole }, schema, None)
    }

    pub(crate) fn plan(
        input: Input,
        schema: SchemaRef,
        hashed_by: Option<Vec<Expression>>,
    ) -> Plan {
        Arc::new(Self { input, properties: properties(schema, hashed_by) })
    }
}

impl DisplayAs for Leaf {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.input {
            Input::Table { files, .. } => {
                let schema = self.schema();
                let columns: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
                let (name, rows) = (files.table.name(), files.rows());
                let files = match files.files() {
                    (read, all) if read < all => format!("{read} of {all}"),
                    (_, all) => all.to_string(),
                };
                write!(
                    f,
                    "Scan: {name}, files={files}, rows={rows}, columns=[{}]",
                    columns.join(", ")
                )
            }
            Input::Deferred(_) => f.write_str("Deferred"),
            Input::Shuffle(read) => write!(f, "{read}"),
        }
    }
}

impl ExecutionPlan for Leaf {
    fn name(&self) -> &str {
        "Leaf"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a leaf runs only in a task")
    }
}
