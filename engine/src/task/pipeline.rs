//! From a stage's plan to a task's rows.

use std::sync::Arc;

use batchctl_job::engine::Rule;
use batchctl_runtime::{MemoryRetryMode, OperatorStatus};
use batchctl_tables::remove_unsafe_float_filters;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::optimiser::Optimiser;
use super::profile::Profile;
use super::shared_tables::SharedTables;
use super::{Inputs, bounded, key_filter, like, unique_keys, windows};
use crate::physical::{Plan, to_sort_merge_join, with_children};
use crate::wire::codec;

/// What a task's plans have done, once they have ended.
#[derive(Default)]
pub(super) struct Metrics {
    pub scan_bytes: u64,
    pub operators: Vec<OperatorStatus>,
}

pub(super) struct Pipeline {
    pub shared: Arc<TaskContext>,
    pub optimiser: Arc<Optimiser>,
    pub context: Arc<TaskContext>,
    pub plan: Bytes,
    pub memory_mode: MemoryRetryMode,
    pub metrics: Mutex<Metrics>,
}

impl Pipeline {
    /// A low-memory attempt takes its partitions a few at a time, as if each few were a task.
    pub(super) async fn rows(
        self: &Arc<Self>,
        inputs: &Arc<Inputs>,
    ) -> Result<SendableRecordBatchStream> {
        let mut slices = if self.memory_mode == MemoryRetryMode::Normal {
            Vec::new()
        } else {
            inputs.in_slices()
        }
        .into_iter();
        let first = self.clone().open(slices.next().unwrap_or(inputs.clone())).await?;
        let (schema, this) = (first.schema(), self.clone());
        let rest = stream::iter(slices).then(move |slice| this.clone().open(slice)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, first.chain(rest))))
    }

    async fn open(self: Arc<Self>, inputs: Arc<Inputs>) -> Result<SendableRecordBatchStream> {
        let plan = codec::decode(&self.plan, &self.shared, inputs.clone())?;
        let plan = windows::take_over(plan, self.memory_mode, &inputs.spill)?;
        let plan = self.optimise(key_filter::fill_in(plan, &inputs, &self.context).await?)?;
        let plan = windows::guard(plan, &self.context)?;
        let mut plan = bounded::guard(plan, &self.context, self.memory_mode)?;
        let mut profile = Profile::default();
        if inputs.own.is_profiled {
            plan = profile.watch(plan, 0, &inputs)?;
        }
        let tables = SharedTables::new(&inputs, &self.context);
        if self.memory_mode == MemoryRetryMode::Normal {
            plan = tables.attach(plan).await?;
        }
        let memory = tables.memory;
        let (schema, rows) = (plan.schema(), execute_stream(plan.clone(), self.context.clone())?);
        // A plan holds its hash tables, so it must not outlive its rows.
        let end = async move {
            drop(memory);
            let skipped = total(&plan, "skipped_aggregation_rows");
            let what = "rows passed on as they were, since most had keys of their own";
            inputs.adapted.add(Rule::PartialAggregation, what, skipped);
            let mut metrics = self.metrics.lock();
            metrics.scan_bytes += total(&plan, "bytes_scanned");
            metrics.operators.extend(profile.finish());
            None
        };
        let rows = rows.chain(stream::once(end).filter_map(std::future::ready));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }

    /// Adds the sorts that operators need, and sinks filters into scans.
    fn optimise(&self, plan: Plan) -> Result<Plan> {
        let plan = plan.transform_up(|plan| {
            if self.memory_mode != MemoryRetryMode::Normal
                && let Some(merge) = to_sort_merge_join(&plan)?
            {
                return Ok(Transformed::yes(merge));
            }
            match plan.downcast_ref::<HashJoinExec>() {
                Some(join) if *join.partition_mode() != PartitionMode::CollectLeft => {
                    let join = join.builder().with_partition_mode(PartitionMode::CollectLeft);
                    join.recompute_properties().build_exec().map(Transformed::yes)
                }
                _ => like::by_searching(plan),
            }
        });
        let plan = self.optimiser.optimise(unique_keys::hide(bounded::fence(plan.data()?)?)?)?;
        remove_unsafe_float_filters(plan)?.transform_up(super::rounds::limit).data()
    }
}

/// A plan whose children stay the same is not built again.
pub(super) async fn map_children<F: Future<Output = Result<Plan>>>(
    plan: Plan,
    change: impl Fn(Plan) -> F,
) -> Result<Plan> {
    let (mut children, mut has_changed) = (Vec::new(), false);
    for child in plan.children().into_iter().cloned().collect::<Vec<_>>() {
        let changed = change(child.clone()).await?;
        has_changed |= !Arc::ptr_eq(&child, &changed);
        children.push(changed);
    }
    if has_changed { with_children(&plan, children) } else { Ok(plan) }
}

fn total(plan: &Plan, metric: &str) -> u64 {
    let own = plan.metrics().and_then(|it| it.sum_by_name(metric)).map_or(0, |it| it.as_usize());
    own as u64 + plan.children().into_iter().map(|child| total(child, metric)).sum::<u64>()
}
