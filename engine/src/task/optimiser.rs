//! DataFusion's physical rules, which every task runs on its own plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_planner::DefaultPhysicalPlanner;

use crate::optimiser::session_builder;
use crate::physical::Plan;

/// Join sides were chosen from measured sizes, and a scan gives its splits in order.
const SKIPPED: [&str; 2] = ["join_selection", "PushdownSort"];

/// These add, move and remove sorts and exchanges. They rebuild a plan even if it needs none,
/// which is much of what a small task costs.
const FOR_ORDER: [&str; 2] = ["OutputRequirements", "EnsureRequirements"];

pub(super) struct Optimiser {
    ordered: SessionState,
    unordered: SessionState,
}

impl Optimiser {
    pub(super) fn new() -> Self {
        let without = |names: &[&str]| {
            let mut rules = PhysicalOptimizer::new().rules;
            rules.retain(|rule| !SKIPPED.iter().chain(names).any(|name| *name == rule.name()));
            for rule in rules.iter_mut().filter(|rule| rule.name() == CombineHalves.name()) {
                *rule = Arc::new(CombineHalves);
            }
            session_builder().with_physical_optimizer_rules(rules).build()
        };
        Self { ordered: without(&[]), unordered: without(&FOR_ORDER) }
    }

    /// Whichever rules run, DataFusion then refuses a plan that lacks an order which it needs.
    pub(super) fn optimise(&self, plan: Plan) -> Result<Plan> {
        let has_order = plan.exists(|node| Ok(!is_unordered(node)))?;
        let plan = super::deep_projections::fence(super::row_order::fence(plan)?)?;
        let state = if has_order { &self.ordered } else { &self.unordered };
        DefaultPhysicalPlanner::default().optimize_physical_plan(plan, state, |_, _| {})
    }
}

/// It gives one stream of rows in no known order, and asks for none.
fn is_unordered(node: &Plan) -> bool {
    let is_known = node.is::<DataSourceExec>()
        || node.is::<StreamingTableExec>()
        || node.is::<ProjectionExec>()
        || node.is::<FilterExec>()
        || node.is::<AggregateExec>()
        || node.is::<HashJoinExec>();
    is_known
        && node.output_partitioning().partition_count() == 1
        && node.output_ordering().is_none()
        && node.required_input_ordering().iter().all(Option::is_none)
}

/// DataFusion's rule of this name, but for an aggregate whose schema it would change, and so fail
/// the task. A key that cannot be NULL is nullable once it has been through a shuffle.
#[derive(Debug)]
struct CombineHalves;

impl PhysicalOptimizerRule for CombineHalves {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_down(|halves| {
            let whole = AggregateExec::try_combine_partial_final(halves.clone())?;
            let fits = !whole.transformed || halves.schema().contains(&whole.data.schema());
            Ok(if fits { whole } else { Transformed::no(halves) })
        })
        .data()
    }

    fn name(&self) -> &str {
        "CombinePartialFinalAggregate"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rule that DataFusion renames would run again, without a word.
    #[test]
    fn every_rule_that_is_named_exists() {
        let rules = PhysicalOptimizer::new().rules;
        for name in SKIPPED.iter().chain(&FOR_ORDER).chain(&[CombineHalves.name()]) {
            assert!(rules.iter().any(|rule| rule.name() == *name), "{name}");
        }
    }
}
