//! Keeps some of DataFusion's rules from the plans that they get wrong, or make too large.

use std::sync::Arc;

use batchctl_functions::distinct_count_takes;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{Rule, null_safe};
use crate::operators::PythonPlaceholder;

/// A condition that has grown past this many parts on its way down goes no further.
const LARGEST_GROWN_CONDITION: usize = 100;

/// The rule that groups by the one argument of a query's DISTINCT aggregates first.
pub(crate) const SINGLE_DISTINCT: &str = "single_distinct_aggregation_to_group_by";

type Rewrite =
    fn(&dyn OptimizerRule, LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>;

pub(super) fn guard(rule: Rule) -> Rule {
    let rewrite: Rewrite = match rule.name() {
        "push_down_filter" => |rule, node, config| {
            let node = batchctl_functions::packs::with_members_alone(node)?;
            match may_push_down(&node)? {
                true => rule.rewrite(node, config),
                false => Ok(Transformed::no(node)),
            }
        },
        "push_down_limit" => |rule, node, config| match limits_counted_rows(&node) {
            true => Ok(Transformed::no(node)),
            false => rule.rewrite(node, config),
        },
        "common_sub_expression_eliminate" => {
            |rule, plan, config| match has_nested_windows(&plan)? {
                true => Ok(Transformed::no(plan)),
                false => rule.rewrite(plan, config),
            }
        }
        SINGLE_DISTINCT => |rule, node, config| match counts_flat_values(&node) {
            true => Ok(Transformed::no(node)),
            false => rule.rewrite(node, config),
        },
        "extract_equijoin_predicate" => null_safe::extract_plain_keys,
        _ => return rule,
    };
    Arc::new(Guarded { rule, rewrite })
}

/// Whether its DISTINCT aggregates are all counts that the distributor has ways of its own for.
fn counts_flat_values(node: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = node else { return false };
    let is_flat = |value: &Expr| {
        value.get_type(aggregate.input.schema()).is_ok_and(|it| distinct_count_takes(&it))
    };
    let is_other = |part: &Expr| match part {
        Expr::AggregateFunction(call) if call.params.distinct => {
            Ok(call.func.name() != "count" || !call.params.args.iter().all(is_flat))
        }
        _ => Ok(false),
    };
    !aggregate.aggr_expr.iter().any(|call| call.exists(is_other).unwrap_or(true))
}

/// Above a limit, such a select list would run in one task, and give other values. Over a sort it
/// does so in Spark too.
fn limits_counted_rows(node: &LogicalPlan) -> bool {
    fn is_sorted(rows: &LogicalPlan) -> bool {
        match rows {
            LogicalPlan::Projection(list) => is_sorted(&list.input),
            other => matches!(other, LogicalPlan::Sort(_)),
        }
    }
    let LogicalPlan::Limit(limit) = node else { return false };
    match limit.input.as_ref() {
        LogicalPlan::Projection(list) => {
            list.expr.iter().any(counts_rows) && !is_sorted(&list.input)
        }
        below => limits_counted_rows(below),
    }
}

/// What the windows of a stack have in common is computed below all of them, even if it reads the
/// result of one.
fn has_nested_windows(plan: &LogicalPlan) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Window(window) = node else { return Ok(TreeNodeRecursion::Continue) };
        let mut rows = &window.input;
        while let LogicalPlan::Window(below) = &**rows {
            rows = &below.input;
        }
        let mut columns = window.window_expr.iter().flat_map(Expr::column_refs);
        Ok(match columns.all(|it| rows.schema().has_column(it)) {
            true => TreeNodeRecursion::Continue,
            false => TreeNodeRecursion::Stop,
        })
    });
    Ok(walk? == TreeNodeRecursion::Stop)
}

fn may_push_down(node: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Filter(filter) = node else { return Ok(true) };
    match filter.input.as_ref() {
        LogicalPlan::Filter(below)
            if counts_rows(&below.predicate) || counts_rows(&filter.predicate) =>
        {
            Ok(false)
        }
        LogicalPlan::Projection(list) if list.expr.iter().any(counts_rows) => Ok(false),
        // A condition that names no column is pushed under any aggregate. But a total has its row
        // even when no row reaches it.
        LogicalPlan::Aggregate(aggregate) => {
            Ok(!matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]))
        }
        LogicalPlan::Projection(list) => {
            Ok(growth(&filter.predicate, list)? <= LARGEST_GROWN_CONDITION)
        }
        below => may_push_down(below),
    }
}

/// Row ids and seeded numbers depend on the rows before, so no row may be ruled out sooner.
pub(crate) fn counts_rows(expression: &Expr) -> bool {
    let varies = |part: &Expr| match PythonPlaceholder::of_scalar(part) {
        Some((function, _)) => Ok(!function.is_deterministic),
        None => Ok(part.is_volatile_node()),
    };
    expression.exists(varies).unwrap_or(true)
}

/// How many parts `condition` gains if the expressions of `list` take the place of its columns. Down
/// a chain of select lists, it could double at each.
fn growth(condition: &Expr, list: &Projection) -> Result<usize> {
    let mut gained = 0;
    condition.apply(|part| {
        if let Some(place) = part.try_as_col().and_then(|it| list.schema.maybe_index_of_column(it))
        {
            list.expr[place].apply(|part| {
                gained += usize::from(!matches!(part, Expr::Alias(_) | Expr::Column(_)));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(if gained > LARGEST_GROWN_CONDITION {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(gained)
}

#[derive(Debug)]
struct Guarded {
    rule: Rule,
    rewrite: Rewrite,
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        (self.rewrite)(self.rule.as_ref(), node, config)
    }
}
