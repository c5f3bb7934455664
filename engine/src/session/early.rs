//! Running parts of a program while the rest is still being planned.

use std::sync::Arc;

use arrow::array::RecordBatch;
use batchctl_runtime::Failure;
use datafusion::logical_expr::LogicalPlan;

use super::Session;
use crate::compile::Compiler;
use crate::error::planning_failure;
use crate::physical::{CacheSource, CachedRows, Plan, StoragePolicy, nullable, renamed};
use crate::tables::ComputedTable;

impl Session {
    /// From now on, a cache that an early plan reads keeps all its rows and columns, so that the
    /// plans which are still to come can share it.
    pub fn expect_more_outputs(&self) {
        self.planner.early_nodes.lock().start_sharing();
    }

    /// Rows that are computed once, for [answers](Self::answer) and for the program alike. Their
    /// columns' names differ. `label` is such as `the source`.
    pub async fn compute_once(
        &self,
        label: &str,
        rows: &LogicalPlan,
    ) -> Result<Arc<ComputedTable>, Failure> {
        self.compute(label, rows, false).await
    }

    /// Likewise, but a join broadcasts them if they turn out small enough, however small it expects
    /// its other side to be.
    pub async fn compute_for_joins(
        &self,
        label: &str,
        rows: &LogicalPlan,
    ) -> Result<Arc<ComputedTable>, Failure> {
        self.compute(label, rows, true).await
    }

    async fn compute(
        &self,
        label: &str,
        rows: &LogicalPlan,
        is_broadcast_if_small: bool,
    ) -> Result<Arc<ComputedTable>, Failure> {
        let (schema, plan) = (nullable(rows.schema().as_arrow()), self.compile_early(rows).await?);
        let policy =
            StoragePolicy { is_broadcast: false, is_broadcast_if_small, keeps_order: true };
        let rows = CachedRows::new(CacheSource::Plan(plan), Some(label.into()), policy);
        Ok(Arc::new(ComputedTable { schema, rows }))
    }

    /// Runs the plan now, and gives its few rows in no particular order. The journal keeps them, so
    /// a new leader plans the same, and the job fails if they differ when they are recomputed.
    ///
    /// Its columns are strings, booleans, integers, decimals, dates or timestamps. It gives `None`
    /// if the job is only explained.
    pub async fn answer(
        &self,
        purpose: &str,
        rows: &LogicalPlan,
    ) -> Result<Option<RecordBatch>, Failure> {
        let plan = self.compile_early(rows).await?;
        self.distributor().answer(plan, purpose).await.map_err(planning_failure)
    }

    async fn compile_early(&self, rows: &LogicalPlan) -> Result<Plan, Failure> {
        let optimised = self.planner.optimise(rows).map_err(planning_failure)?;
        let mut compiler = Compiler::for_early_plan(&self.planner, &optimised).await?;
        let plan = compiler.physical(optimised).await;
        plan.and_then(|it| renamed(it, rows.schema().as_arrow())).map_err(planning_failure)
    }
}
