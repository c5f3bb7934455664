//! Windows. DataFusion's operator works on one partition at a time and holds all of it, which is
//! slow for millions of small ones and fails on a large one. Ours works on whole batches of the
//! sorted rows, and spills what must wait for the end of its partition. Only long frames whose
//! start moves, and a few rare functions, are left to DataFusion.
//!
//! - `calls`: which functions are ours, and the steps that compute each.
//! - `exec`: the operator. `boundaries`: where partitions and peers end.
//! - `steps`: how a column is added to the rows.
//! - `ranks`, `neighbours`, `totals`, `picks`: the functions.
//! - `guard`: the memory of DataFusion's operator.

mod boundaries;
mod calls;
mod exec;
mod guard;
mod neighbours;
mod picks;
mod ranks;
mod steps;
mod totals;

use std::sync::Arc;

use batchctl_runtime::MemoryRetryMode;
use batchctl_shuffle_service::SpillSpace;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::expressions::lit;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};

use self::calls::Function;
use self::exec::WindowExec;
pub(super) use self::guard::guard;
use crate::physical::{Plan, TopPerKeyExec, column, window_calls};
use crate::wire::windows::WindowCall;

/// Puts our operator in the place of DataFusion's, as far as it serves. This comes before the
/// optimiser, which reverses functions in ways that cannot be seen afterwards.
pub(super) fn take_over(plan: Plan, mode: MemoryRetryMode, spill: &SpillSpace) -> Result<Plan> {
    plan.transform_up(|plan| {
        let Some(calls) = window_calls(&plan) else { return Ok(Transformed::no(plan)) };
        let mut input = plan.children()[0].clone();
        if let Some(top) = input.downcast_ref::<TopPerKeyExec>().filter(|it| it.top.is_exact) {
            if mode == MemoryRetryMode::Normal {
                return all_first(input, &plan).map(Transformed::yes);
            }
            // It would hold a row of each key, and a sort can spill.
            input = top.input.clone();
        }
        replace(&plan, calls, input, spill).map(Transformed::yes)
    })
    .data()
}

/// Every row of `input` is the first of its partition, and `window` only ranks them.
fn all_first(input: Plan, window: &Plan) -> Result<Plan> {
    let (schema, width) = (window.schema(), input.schema().fields().len());
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let one = || lit(ScalarValue::UInt64(Some(1)));
        (if index < width { column(&schema, index) } else { one() }, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Vec<_>>(), input)?))
}

fn replace(
    window: &Plan,
    calls: &[Arc<dyn WindowExpr>],
    mut plan: Plan,
    spill: &SpillSpace,
) -> Result<Plan> {
    let (given, keys) = (plan.schema(), &calls[0]);
    let (mut ours, mut theirs, mut is_ours) = (Vec::new(), Vec::new(), Vec::new());
    for call in calls {
        let call = WindowCall::unpack(call, given.clone())?;
        let has_keys = call.whole.partition_by() == keys.partition_by()
            && call.whole.order_by() == keys.order_by();
        let function = Function::of(&call, &given).filter(|_| has_keys);
        is_ours.push(function.is_some());
        match function {
            Some(function) => ours.push((function, call.whole)),
            None => theirs.push(call.whole),
        }
    }
    let (width, count) = (given.fields().len(), ours.len());
    if count > 0 {
        let order = window.required_input_ordering().pop().flatten().map(|it| it.into_single());
        plan = Arc::new(WindowExec::new(plan, ours.into(), order, spill.clone())?);
    }
    if theirs.is_empty() {
        return Ok(plan);
    }
    plan = match theirs.iter().all(|call| call.uses_bounded_memory()) {
        true => {
            Arc::new(BoundedWindowAggExec::try_new(theirs, plan, InputOrderMode::Sorted, false)?)
        }
        false => Arc::new(WindowAggExec::try_new(theirs, plan, false)?),
    };
    if count == 0 {
        return Ok(plan);
    }
    let (schema, mut next) = (plan.schema(), [width + count, width]);
    let results = is_ours.into_iter().map(|is_ours| {
        next[usize::from(is_ours)] += 1;
        next[usize::from(is_ours)] - 1
    });
    let columns = (0..width).chain(results);
    let columns = columns.map(|it| (column(&schema, it), schema.field(it).name().clone()));
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Vec<_>>(), plan)?))
}
