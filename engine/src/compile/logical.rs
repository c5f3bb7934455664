//! Optimising one logical plan, and turning it into a physical one, with DataFusion.

use std::sync::Arc;

use batchctl_functions::add_doubles_in_order;
use batchctl_functions::packs::without_unread_members;
use batchctl_job::engine::{Rule, Settings};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use parking_lot::Mutex;

use super::compiled::CompiledPlanner;
use super::early::EarlyNodes;
use super::sharing::share_aggregates;
use crate::optimiser::{self, guards};
use crate::physical::Plan;
use crate::program::NodeTable;
use crate::tables::{PinnedTable, StoredTable};
use crate::wire::pack_clauses;

/// DataFusion's optimiser and physical planner, set up for one job.
pub(crate) struct QueryPlanner {
    pub state: SessionState,
    pub settings: Settings,
    /// The value of `now()`, in microseconds.
    pub now: i64,
    pub early_nodes: Mutex<EarlyNodes>,
    capture: Arc<Capture>,
}

impl QueryPlanner {
    /// `now()` is `now_micros`.
    pub(crate) fn new(settings: Settings, now_micros: i64) -> Self {
        let capture = Arc::<Capture>::default();
        let mut builder =
            optimiser::session_builder().with_physical_optimizer_rules(vec![capture.clone()]);
        if !settings.allows(Rule::Distinct) {
            let mut rules = optimiser::rules();
            rules.retain(|rule| rule.name() != guards::SINGLE_DISTINCT);
            builder = builder.with_optimizer_rules(rules);
        }
        let mut state = builder.build();
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time =
            chrono::DateTime::from_timestamp_micros(now_micros);
        Self { state, settings, now: now_micros, early_nodes: Mutex::default(), capture }
    }

    pub(crate) fn optimise(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let shared = match self.settings.allows(Rule::Reuse) {
            true => share_aggregates(plan, &self.state)?,
            false => None,
        };
        let plan = self.state.optimize(shared.as_ref().unwrap_or(plan))?;
        let plan = optimiser::null_safe::extract_keys(plan)?;
        make_encodable(add_doubles_in_order(self.with_pruned_packs(plan)?)?)
    }

    /// A column that nothing reads must not be computed, since that may fail.
    fn with_pruned_packs(&self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        loop {
            let pruned = without_unread_members(plan)?;
            if !pruned.transformed {
                return Ok(pruned.data);
            }
            let pruner = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
            plan = pruner.optimize(pruned.data, &self.state, |_, _| {})?;
        }
    }

    /// A plan for one thread. Each worker optimises its own part of it.
    pub(super) async fn physical(&self, optimised: &LogicalPlan) -> Result<Plan> {
        let planner =
            DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(CompiledPlanner)]);
        planner.create_physical_plan(optimised, &self.state).await?;
        self.capture
            .0
            .lock()
            .take()
            .ok_or_else(|| internal_datafusion_err!("no physical plan was made"))
    }
}

/// The same plan, in a form whose physical plan survives encoding.
fn make_encodable(plan: LogicalPlan) -> Result<LogicalPlan> {
    pack_clauses(plan)?
        .transform_up_with_subqueries(|node| match &node {
            // For `range` and `generate_series`, it is forgotten that the scan wanted no column.
            LogicalPlan::TableScan(scan)
                if node.schema().fields().is_empty()
                    && !source_as_provider(&scan.source).is_ok_and(|it| {
                        it.is::<PinnedTable>() || it.is::<NodeTable>() || it.is::<StoredTable>()
                    }) =>
            {
                let whole =
                    LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), None)?;
                whole.project(Vec::<Expr>::new())?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
}

/// Takes the plan from DataFusion before it is optimised, which it offers no other way to do.
#[derive(Debug, Default)]
struct Capture(Mutex<Option<Plan>>);

impl PhysicalOptimizerRule for Capture {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let empty = Arc::new(EmptyExec::new(plan.schema()));
        *self.0.lock() = Some(plan);
        Ok(empty)
    }

    fn name(&self) -> &str {
        "capture"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
