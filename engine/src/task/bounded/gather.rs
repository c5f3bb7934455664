//! A filter, a sort, an aggregate and a join fill batches of their own, whose number of rows is
//! fixed when they start. So one starts only when its first rows have shown how wide they are.
//!
//! Far wider rows may follow, and a hash join does not wait for its second input. The attempt then
//! fails for lack of memory before it takes any, and the next has small batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use batchctl_runtime::MemoryRetryMode;
use batchctl_tables::BATCH_BYTES;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::width;
use crate::physical::Plan;
use crate::task::tap::Tap;

/// An attempt fails sooner than fill a batch with more than a quarter of its memory, if that is
/// more than this.
const TOLERATED_BYTES: usize = 4 * BATCH_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Filter,
    Spilling,
    Join,
}

/// One such operator.
#[derive(Clone)]
pub(super) struct Gatherer {
    kind: Kind,
    /// The task's own. The operator's may have smaller batches, which are not for its inputs.
    context: Arc<TaskContext>,
    most_bytes: usize,
    waits_for_rows: bool,
    /// The inputs that have been started, by their place, until the operator asks for them.
    started: Arc<Mutex<HashMap<usize, SendableRecordBatchStream>>>,
}

impl Gatherer {
    pub(super) fn of(
        operator: &Plan,
        context: &Arc<TaskContext>,
        memory_mode: MemoryRetryMode,
    ) -> Option<Self> {
        let kind = kind_of(operator)?;
        let most_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) if memory_mode != MemoryRetryMode::WholeWorker => {
                TOLERATED_BYTES.max(bytes / 4)
            }
            _ => usize::MAX,
        };
        let is_one_stream = |it: &&Plan| it.output_partitioning().partition_count() == 1;
        // What a hash join finds in its first input may spare it much of its second.
        let builds_first = kind == Kind::Join && !operator.is::<SortMergeJoinExec>();
        let waits_for_rows = operator.children().iter().all(is_one_stream)
            && (!builds_first || memory_mode != MemoryRetryMode::Normal);
        let (context, started) = (context.clone(), Arc::default());
        Some(Self { kind, context, most_bytes, waits_for_rows, started })
    }

    /// The rows of an input, for an operator whose batches have `batch_rows`.
    pub(super) fn read(
        &self,
        (place, input): (usize, &Plan),
        partition: usize,
        batch_rows: usize,
    ) -> Result<SendableRecordBatchStream> {
        let started = self.started.lock().remove(&place);
        let rows = started.map_or_else(|| input.execute(partition, self.context.clone()), Ok)?;
        let (is_join, most_bytes, mut taken) = (self.kind == Kind::Join, self.most_bytes, 0);
        let check = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let (rows, bytes) = (batch.num_rows().max(1), width::of_batch(&batch));
            let is_too_wide = |bytes: usize| (bytes / rows).saturating_mul(batch_rows) > most_bytes;
            if !is_too_wide(bytes) {
                taken = 0;
                return Ok(batch);
            }
            // A join asks for the memory of its first input, and may repeat any row of either.
            taken += if is_join && place == 0 { 0 } else { bytes };
            match taken > most_bytes || is_join && is_too_wide(copied_bytes(&batch)) {
                true => resources_err!("its rows take {} bytes each", bytes / rows),
                false => Ok(batch),
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), rows.map(check))))
    }

    /// `operator` has a tap on each input, which calls [`Self::read`].
    pub(super) fn around(self, operator: Plan) -> Plan {
        if !self.waits_for_rows {
            return operator;
        }
        Tap::starting(operator, move |operator, partition, context: Arc<TaskContext>| {
            let inputs = operator.children().into_iter().flat_map(|tap| tap.children());
            let inputs = inputs.map(|input| input.execute(0, context.clone()));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            // Operators that spill share the memory evenly, so this one must be counted from now on.
            let share = (self.kind == Kind::Spilling).then(|| {
                MemoryConsumer::new("waiting").with_can_spill(true).register(context.memory_pool())
            });
            let (this, started) = (self.clone(), operator.clone());
            let rows = stream::once(async move {
                let batch_rows = this.wait_for_rows(inputs).await?;
                drop(share);
                start(&started, partition, context, batch_rows)
            });
            Ok(Box::pin(RecordBatchStreamAdapter::new(operator.schema(), rows.try_flatten())))
        })
    }

    /// Returns how many rows like the first fit in a batch.
    async fn wait_for_rows(&self, inputs: Vec<SendableRecordBatchStream>) -> Result<usize> {
        let mut row_bytes = 0;
        for (place, input) in inputs.into_iter().enumerate() {
            let (schema, mut rest) = (input.schema(), input.fuse());
            let mut first = rest.try_next().await?;
            while first.as_ref().is_some_and(|it| it.num_rows() == 0) {
                first = rest.try_next().await?;
            }
            row_bytes += first.as_ref().map_or(0, |it| width::of_batch(it) / it.num_rows());
            let all =
                RecordBatchStreamAdapter::new(schema, stream::iter(first.map(Ok)).chain(rest));
            self.started.lock().insert(place, Box::pin(all));
        }
        Ok((BATCH_BYTES / row_bytes.max(1)).max(1))
    }
}

fn kind_of(operator: &Plan) -> Option<Kind> {
    let is_join = operator.is::<HashJoinExec>()
        || operator.is::<SortMergeJoinExec>()
        || operator.is::<NestedLoopJoinExec>()
        || operator.is::<CrossJoinExec>();
    let spills = operator.downcast_ref::<SortExec>().is_some_and(|it| it.fetch().is_none())
        || operator.downcast_ref::<AggregateExec>().is_some_and(|it| !it.group_expr().is_empty());
    if is_join {
        Some(Kind::Join)
    } else if spills {
        Some(Kind::Spilling)
    } else {
        operator.is::<FilterExec>().then_some(Kind::Filter)
    }
}

/// The bytes that repeating the rows would copy. Views go on sharing their values.
fn copied_bytes(batch: &RecordBatch) -> usize {
    let is_view = |it: &DataType| matches!(it, DataType::Utf8View | DataType::BinaryView);
    batch.columns().iter().filter(|it| !is_view(it.data_type())).map(width::of_column).sum()
}

fn start(
    operator: &Plan,
    partition: usize,
    mut context: Arc<TaskContext>,
    batch_rows: usize,
) -> Result<SendableRecordBatchStream> {
    if batch_rows < context.session_config().batch_size() {
        let mut config = context.session_config().clone();
        config.options_mut().execution.batch_size = ConfigNonZeroUsize::try_new(batch_rows)?;
        let (id, runtime) = (context.session_id(), context.runtime_env());
        let (scalar, lambda, aggregate, window) =
            (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
        context =
            TaskContext::new(None, id, config, scalar, lambda, aggregate, window, runtime).into();
    }
    let batch_rows = context.session_config().batch_size();
    match operator.downcast_ref::<FilterExec>().filter(|it| it.batch_size() > batch_rows) {
        Some(filter) => filter.with_batch_size(batch_rows)?.execute(partition, context),
        None => operator.execute(partition, context),
    }
}
