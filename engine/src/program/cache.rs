//! A cache is a table to its readers, so that the optimiser tells it what each of them needs.
//! It is then computed for just the columns and the rows that some reader wants.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, ident};
use indexmap::IndexSet;

/// Whether computing `rows` once is better than doing so for each reader. Scanning and
/// filtering again costs less than a shuffle, and gives the same rows.
pub fn is_worth_caching(rows: &LogicalPlan) -> Result<bool> {
    rows.exists(|node| {
        Ok(match node {
            LogicalPlan::TableScan(_) => false,
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Values(_)
            | LogicalPlan::EmptyRelation(_)
            | LogicalPlan::Unnest(_) => {
                node.expressions().iter().any(|it| it.is_volatile() || has_subquery(it))
            }
            _ => true,
        })
    })
}

/// Whether a cache is told of this condition of a reader's.
pub(super) fn narrows_cache(filter: &Expr) -> bool {
    let is_plain = !filter.is_volatile() && !filter.contains_outer() && !has_subquery(filter);
    is_plain && filter.column_refs().len() == 1
}

fn has_subquery(expression: &Expr) -> bool {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let is_one = |it: &Expr| {
        Ok(matches!(it, ScalarSubquery(_) | InSubquery(_) | Exists(_) | SetComparison(_)))
    };
    expression.exists(is_one).unwrap_or(true)
}

/// What the optimised scans of one cache or repartition ask of it.
#[derive(Default)]
pub(crate) struct Demand {
    pub columns: BTreeSet<usize>,
    /// For each scan, its conditions.
    filters: Vec<Vec<Expr>>,
}

impl Demand {
    pub(crate) fn whole(schema: &Schema) -> Self {
        Self { columns: (0..schema.fields().len()).collect(), filters: vec![Vec::new()] }
    }

    pub(crate) fn columns_of(scan: &TableScan) -> Vec<usize> {
        let all = || (0..scan.source.schema().fields().len()).collect();
        scan.projection.clone().unwrap_or_else(all)
    }

    pub(crate) fn add(&mut self, scan: &TableScan) {
        self.columns.extend(Self::columns_of(scan));
        self.filters.push(unnormalize_cols(scan.filters.clone()));
    }

    /// The wanted columns of `rows`. Where every scan has a condition on one column, only the rows
    /// that meet one of those conditions.
    pub(crate) fn narrow(&self, rows: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
        let condition_on = |field: &Arc<Field>| {
            let is_on_field =
                |filter: &&Expr| filter.column_refs().iter().all(|it| it.name == *field.name());
            let of_each_scan =
                self.filters.iter().map(|all| conjunction(all.iter().filter(is_on_field).cloned()));
            disjunction(of_each_scan.collect::<Option<IndexSet<_>>>()?)
        };
        let mut conditions = schema.fields().iter().filter_map(condition_on);
        let rows =
            conditions.try_fold(LogicalPlanBuilder::from(rows), LogicalPlanBuilder::filter)?;
        rows.project(self.columns.iter().map(|index| ident(schema.field(*index).name())))?.build()
    }
}
