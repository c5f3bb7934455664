//! DataFusion counts a batch in rows. Here it is bounded in bytes too, once a plan is optimised.
//!
//! - `width`: the bytes of some rows.
//! - `cut`: no operator is given more at once than it can turn into one batch's bytes.
//! - `expansion`: expressions that make wide values of narrow ones.
//! - `gather`: operators that fill batches of their own, and so must be told how many rows fit.

mod cut;
mod expansion;
mod gather;
mod width;

use std::sync::Arc;

use batchctl_runtime::MemoryRetryMode;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use self::cut::Cutter;
pub(super) use self::expansion::fence;
use self::gather::Gatherer;
use super::tap::Tap;
use crate::physical::Plan;

/// A plan whose columns are few and of fixed width stays as it is.
pub(super) fn guard(
    plan: Plan,
    context: &Arc<TaskContext>,
    memory_mode: MemoryRetryMode,
) -> Result<Plan> {
    let plan = plan.transform_up(|operator| {
        if operator.children().is_empty() || operator.is::<Tap>() || only_selects(&operator) {
            return Ok(Transformed::no(operator));
        }
        let cutter = Arc::new(Cutter::before(&operator)?);
        let has_wide_input = operator.children().iter().any(|it| width::may_be_wide(&it.schema()));
        if !has_wide_input && !cutter.expands() {
            return Ok(Transformed::no(operator));
        }
        let gatherer = Gatherer::of(&operator, context, memory_mode);
        let inputs = operator.children().into_iter().enumerate();
        let inputs = inputs.map(|input| feed(input, cutter.clone(), gatherer.clone()));
        let same = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
        let fed = operator.clone().replace_children(inputs.collect(), same)?;
        Ok(Transformed::yes(gatherer.map_or(fed.clone(), |it| it.around(fed))))
    });
    let plan = plan.data()?;
    Ok(if width::may_be_wide(&plan.schema()) {
        feed((0, &plan), Arc::default(), None)
    } else {
        plan
    })
}

fn feed((place, input): (usize, &Plan), cutter: Arc<Cutter>, gatherer: Option<Gatherer>) -> Plan {
    Tap::running(input.clone(), move |input, partition, context| {
        let batch_rows = context.session_config().batch_size();
        let rows = match &gatherer {
            Some(gatherer) => gatherer.read((place, input), partition, batch_rows)?,
            None => input.execute(partition, context)?,
        };
        Ok(cutter.clone().cut(rows, batch_rows))
    })
}

fn only_selects(operator: &Plan) -> bool {
    let list = operator.downcast_ref::<ProjectionExec>();
    list.is_some_and(|list| list.expr().iter().all(|it| it.expr.is::<Column>()))
}
