//! A subquery's `ORDER BY` is kept if nothing but a select list, a `WHERE` or a
//! `UNION ALL` stands between it and a `LIMIT` or the result. Elsewhere it is dropped.
//!
//! This stands in for DataFusion's own step, which decides before it has seen the outer query, and
//! so makes `select * from (... order by x) limit 3` give any three rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

pub(super) fn drop_needless(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down_with_subqueries(|node| match node {
        // Whoever reads a view decides.
        LogicalPlan::Limit(_) | LogicalPlan::MaterializedCte(_) | LogicalPlan::Ddl(_) => {
            Ok(Transformed::no(node))
        }
        node if passes_order_on(&node) => Ok(Transformed::no(node)),
        node => node.map_children(|rows| unsort(rows).map(Transformed::yes)),
    })
    .data()
}

fn passes_order_on(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, Union};
    matches!(node, Projection(_) | SubqueryAlias(_) | Filter(_) | Union(_))
}

fn unsort(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down(|mut node| {
        while let LogicalPlan::Sort(sort) = node {
            node = Arc::unwrap_or_clone(sort.input);
        }
        let next = match passes_order_on(&node) {
            true => TreeNodeRecursion::Continue,
            false => TreeNodeRecursion::Jump,
        };
        Ok(Transformed::new(node, true, next))
    })
    .data()
}
