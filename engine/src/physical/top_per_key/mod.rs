//! Drops the rows that cannot be among the first of their window's partition, with no sort.
//!
//! - `select`: which rows those are.

mod select;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use batchctl_shuffle_service::{SortKey, batch_bytes};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{Expression, Plan};

/// Rows are first thinned when there are this many, and then at this multiple of those left.
const FIRST_ROWS: usize = 128 << 10;
const GROWTH: usize = 4;

/// If more than this share is left, the keys seldom repeat, and the rest is passed on as it is.
const WORTHWHILE_SHARE: f64 = 0.75;

/// What a selection takes for each row, beside the row.
const ROW_BYTES: usize = 48;
const COMBINER_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Top {
    /// The columns that it partitions by.
    pub keys: Vec<usize>,
    pub order: Vec<SortKey>,
    /// At least one.
    pub rows: usize,
    /// Whether the peers of the last of those stay too. If not, the earliest of them do.
    pub keeps_ties: bool,
    /// It gives no other rows, and holds as many as that takes. If not, it drops what is cheap to find.
    pub is_exact: bool,
}

/// The rows that stay keep their order.
#[derive(Debug)]
pub(crate) struct TopPerKeyExec {
    pub input: Plan,
    pub top: Top,
}

impl DisplayAs for TopPerKeyExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (schema, Top { keys, rows, is_exact, .. }) = (self.input.schema(), &self.top);
        let keys: Vec<_> = keys.iter().map(|key| schema.field(*key).name().as_str()).collect();
        let mode = if *is_exact { "Final" } else { "Partial" };
        write!(f, "TopPerKey: mode={mode}, rows={rows}, keys=[{}]", keys.join(", "))
    }
}

impl ExecutionPlan for TopPerKeyExec {
    fn name(&self) -> &str {
        "TopPerKeyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.remove(0), top: self.top.clone() }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let consumer = MemoryConsumer::new("Window").with_can_spill(!self.top.is_exact);
        let thinning = Thinning {
            memory: consumer.register(context.memory_pool()),
            input: self.input.execute(partition, context)?.fuse(),
            top: self.top.clone(),
            has_given_up: false,
        };
        let rounds = stream::try_unfold(thinning, async |mut thinning| {
            let batches = thinning.next().await?;
            Result::<_>::Ok(
                (!batches.is_empty()).then(|| (stream::iter(batches).map(Ok), thinning)),
            )
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rounds.try_flatten())))
    }
}

struct Thinning {
    input: Fuse<SendableRecordBatchStream>,
    top: Top,
    memory: MemoryReservation,
    has_given_up: bool,
}

fn weight(batch: &RecordBatch) -> usize {
    batch_bytes(batch) + ROW_BYTES * batch.num_rows()
}

impl Thinning {
    /// The next rows to give. There are none only at the end.
    async fn next(&mut self) -> Result<Vec<RecordBatch>> {
        self.memory.free();
        if self.has_given_up {
            return Ok(Vec::from_iter(self.input.try_next().await?));
        }
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        let mut most = if self.top.is_exact { usize::MAX } else { FIRST_ROWS };
        while let Some(batch) = self.input.try_next().await? {
            (rows, bytes) = (rows + batch.num_rows(), bytes + weight(&batch));
            held.push(batch);
            let is_full = self.memory.try_resize(bytes).is_err()
                || !self.top.is_exact && bytes > COMBINER_BYTES;
            if rows < most && !is_full {
                continue;
            }
            held = select::first_rows(held, &self.top)?;
            let (left, left_bytes) = held.iter().fold((0, 0), |(rows, bytes), batch| {
                (rows + batch.num_rows(), bytes + weight(batch))
            });
            if self.top.is_exact {
                // Without room to go on, each batch would cost a selection among all the rows.
                self.memory.try_resize(2 * left_bytes)?;
            } else if left as f64 > WORTHWHILE_SHARE * rows as f64 {
                self.has_given_up = true;
                return Ok(held);
            } else if is_full && 2 * left_bytes > bytes {
                return Ok(held);
            } else {
                most = most.max(GROWTH * left);
            }
            (rows, bytes) = (left, left_bytes);
        }
        select::first_rows(held, &self.top)
    }
}
