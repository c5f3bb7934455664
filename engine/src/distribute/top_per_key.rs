//! Rule `top_per_key`: a filter such as `row_number() over (...) <= 3` needs only the first rows of
//! each key. The others are dropped before the shuffle, and the very first are found with no sort.

use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_job::engine::Rule;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::Distributor;
use super::fragment::Fragment;
use super::order::sort_key;
use crate::physical::{Expression, Plan, Top, TopPerKeyExec, window_calls, window_function};

/// Keeping more rows of each key than this seldom drops any.
const MAX_ROWS: usize = 10_000;

/// What `plan` needs of its window's rows, if it is such a filter.
pub(super) fn wanted_by(plan: &Plan) -> Option<Top> {
    let filter = plan.downcast_ref::<FilterExec>()?;
    let (window, kept) = below(plan);
    // Any other function of the window might see the rows that are dropped.
    let [call] = window_calls(window)? else { return None };
    let rank = Some(window.schema().fields().len() - 1);
    let kept = kept.and_then(|it| it.downcast_ref::<ProjectionExec>());
    let is_rank = |index: usize| match kept {
        Some(kept) => column_of(&kept.expr()[index].expr) == rank,
        None => Some(index) == rank,
    };
    let limits = split_conjunction(filter.predicate()).into_iter().filter_map(greatest);
    let rows = limits.filter(|(column, _)| is_rank(*column)).map(|(_, most)| most).min()?;
    let keeps_ties = match window_function(call)?.fun().name() {
        "row_number" => false,
        "rank" => true,
        "dense_rank" if rows == 1 => true,
        _ => return None,
    };
    let index = |key: &Expression| key.downcast_ref::<Column>().map(Column::index);
    let keys = call.partition_by().iter().map(index).collect::<Option<_>>()?;
    let order = call.order_by().iter().map(|key| Some(sort_key(index(&key.expr)?, key.options)));
    let top = Top { keys, order: order.collect::<Option<_>>()?, rows, keeps_ties, is_exact: false };
    (1..=MAX_ROWS).contains(&rows).then_some(top)
}

/// The operator below `filter`, and the select list between them, if that only picks columns.
fn below(filter: &Plan) -> (&Plan, Option<&Plan>) {
    let input = filter.children()[0];
    match input.downcast_ref::<ProjectionExec>() {
        Some(kept) if kept.expr().iter().all(|it| column_of(&it.expr).is_some()) => {
            (kept.input(), Some(input))
        }
        _ => (input, None),
    }
}

/// A column, and its greatest value that `condition` lets pass.
fn greatest(condition: &Expression) -> Option<(usize, usize)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let (value, operator, bound) = match comparison.left().is::<Literal>() {
        true => (comparison.right(), comparison.op().swap()?, comparison.left()),
        false => (comparison.left(), *comparison.op(), comparison.right()),
    };
    let (column, bound) = (column_of(value)?, bound.downcast_ref::<Literal>()?.value());
    if !bound.data_type().is_integer() {
        return None;
    }
    let ScalarValue::UInt64(Some(bound)) = bound.cast_to(&DataType::UInt64).ok()? else {
        return None;
    };
    match operator {
        Operator::Eq | Operator::LtEq => Some((column, bound as usize)),
        Operator::Lt => Some((column, (bound as usize).checked_sub(1)?)),
        _ => None,
    }
}

/// The column that `value` is, as it stands or as a whole number.
fn column_of(value: &Expression) -> Option<usize> {
    match value.downcast_ref::<CastExpr>() {
        Some(cast) if matches!(cast.cast_type(), DataType::Int32 | DataType::Int64) => {
            column_of(cast.expr())
        }
        _ => value.downcast_ref::<Column>().map(Column::index),
    }
}

impl Distributor<'_> {
    pub(super) async fn top_per_key(&self, filter: Plan, top: Top) -> Result<Fragment> {
        let (window, kept) = below(&filter);
        let (window, above) = (window.clone(), Vec::from_iter(kept.into_iter().chain([&filter])));
        let filtered = |rows: Fragment| above.iter().try_fold(rows, |rows, plan| rows.then(plan));
        let input = self.distribute(window.children()[0].clone()).await?;
        let thinned = |rows: Fragment, is_exact| {
            let top = Top { is_exact, ..top.clone() };
            rows.map(|input| Ok(Arc::new(TopPerKeyExec { input, top: top.clone() })))
        };
        // Few rows are sorted, which gives them in the order that Spark's users are used to.
        let is_few = |rows: &Fragment| rows.is_one_task() && rows.is_small();
        if !self.sizing.allows(Rule::TopPerKey) || is_few(&input) {
            return filtered(self.window_over(input, window).await?);
        }
        let rows = if top.rows > 1 || top.keys.is_empty() || input.is_one_task() {
            self.window_over(thinned(input, false)?, window).await?
        } else {
            let keys = super::order::window_keys(&window).unwrap_or_default();
            let input = if input.hashing(&keys).is_some() { input } else { thinned(input, false)? };
            let rows = self.group(input, keys, Vec::new()).await?;
            if is_few(&rows) { rows } else { thinned(rows, true)? }.then(&window)?
        };
        let detail = format!("the window sees only the rows that may rank {} or better", top.rows);
        let ranked = rows.estimate;
        let mut rows = filtered(rows.adapted(Rule::TopPerKey, detail))?;
        // Such a filter often drops only a few duplicates.
        rows.estimate = ranked;
        Ok(rows)
    }
}
