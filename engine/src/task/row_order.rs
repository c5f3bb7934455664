//! DataFusion moves and drops sorts, though row ids and seeded numbers depend on the order of their rows.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::tap::Tap;
use crate::physical::{Plan, has_expression, with_children};

/// No sort is moved past a select list or a filter that calls a volatile function.
pub(super) fn fence(plan: Plan) -> Result<Plan> {
    let fenced = plan.transform_up(|node| {
        let is_volatile = (node.is::<ProjectionExec>() || node.is::<FilterExec>())
            && has_expression(&node, |it| it.is_volatile_node())?;
        if !is_volatile {
            return Ok(Transformed::no(node));
        }
        let children = node.children().into_iter().cloned().map(Tap::keeping_order).collect();
        with_children(&node, children).map(Transformed::yes)
    });
    fenced.data()
}
