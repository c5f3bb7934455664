//! DataFusion moves a filter or a select list down by writing out the columns that it reads. Down a
//! chain of select lists, each of which reads a column twice, an expression would double at each.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use super::tap::Tap;
use crate::physical::{Expression, Plan, with_children};

/// Nothing is moved past a select list of which a column, written out, has more parts than this.
const MOST_PARTS: usize = 200;

pub(super) fn fence(plan: Plan) -> Result<Plan> {
    fenced(plan).map(|(plan, _)| plan)
}

/// Also gives the most parts that any column has when it is written out.
#[recursive::recursive]
fn fenced(plan: Plan) -> Result<(Plan, usize)> {
    let children = plan.children().into_iter().map(|child| fenced(child.clone()));
    let (children, parts): (Vec<_>, Vec<_>) =
        children.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let is_same =
        children.iter().zip(plan.children()).all(|(new, old)| std::sync::Arc::ptr_eq(new, old));
    let plan = if is_same { plan } else { with_children(&plan, children)? };
    let below = parts.into_iter().max().unwrap_or(1);
    let Some(list) = plan.downcast_ref::<ProjectionExec>() else { return Ok((plan, below)) };
    let parts = list
        .expr()
        .iter()
        .map(|it| written_out(&it.expr, below))
        .try_fold(1, |most, it| it.map(|it| it.max(most)))?;
    Ok(if parts > MOST_PARTS { (Tap::on(plan, |_, _| Ok(())), 1) } else { (plan, parts) })
}

fn written_out(expression: &Expression, parts_of_column: usize) -> Result<usize> {
    let mut parts = 0;
    expression.apply(|part| {
        parts += if part.is::<Column>() { parts_of_column } else { 1 };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(parts)
}
