//! Keeps a long chain of select lists from becoming one expression.
//!
//! DataFusion merges adjacent projections, and its work on an expression grows with the cube of its
//! depth. It merges none through an alias.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, SubqueryAlias};

use super::QueryResolver;
use super::nodes::replace_columns;
use super::rows::{Attribute, Order, Rows};

const MOST_MERGED_PROJECTIONS: usize = 16;

impl QueryResolver<'_> {
    /// Puts an alias over `rows` if they end in many projections, and tells whether it has.
    /// `others` are further columns of their plan.
    pub(super) fn cut_long_chain(&self, rows: &mut Rows, others: &mut [Attribute]) -> Result<bool> {
        if projections_on_top(&rows.plan) < MOST_MERGED_PROJECTIONS {
            return Ok(false);
        }
        let (old, input) = (rows.plan.schema().columns(), std::mem::take(&mut rows.plan));
        let alias = SubqueryAlias::try_new(Arc::new(input), self.qualifier(""))?;
        let new = alias.schema.columns().into_iter().map(Expr::Column);
        let moves: HashMap<_, _> = old.into_iter().zip(new).collect();
        rows.plan = LogicalPlan::SubqueryAlias(alias);
        let keys = if let Order::By(keys) = &mut rows.order { &mut keys[..] } else { &mut [] };
        let columns = rows.attributes.iter_mut().chain(others).map(|it| &mut it.value);
        for value in columns.chain(keys.iter_mut().map(|it| &mut it.value)) {
            replace_columns(&mut value.expr, &moves)?;
        }
        Ok(true)
    }
}

/// Filters are pushed out from between them.
fn projections_on_top(plan: &LogicalPlan) -> usize {
    let nodes = std::iter::successors(Some(plan), |node| match node {
        LogicalPlan::Projection(it) => Some(&it.input),
        LogicalPlan::Filter(it) => Some(&it.input),
        _ => None,
    });
    nodes.filter(|it| matches!(it, LogicalPlan::Projection(_))).count()
}
