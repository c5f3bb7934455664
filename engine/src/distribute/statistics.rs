//! What tables say of their columns, traced up through a plan. It only ever informs an estimate.

use std::collections::BTreeMap;

use batchctl_tables::ColumnSummary;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, LikeExpr, Literal,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::join::{Join, LEFT, RIGHT};
use crate::physical::{CacheSource, Expression, Input, Leaf, Plan};

/// A trace gives up after this many steps, since it branches at each union and expression.
const MAX_STEPS: u32 = 400;

/// Values are never spread evenly, so no one comparison is trusted to keep less.
const LEAST_SHARE: f64 = 0.01;

/// Of one column of `rows`. It does not allow for filters.
pub(super) fn summary(rows: &Plan, column: usize) -> Option<ColumnSummary> {
    Trace(MAX_STEPS).column(rows, column)
}

/// About the most combinations of `keys` that `rows` have.
pub(super) fn distinct_values(keys: &[Expression], rows: &Plan) -> Option<f64> {
    keys.iter().map(|key| Trace(MAX_STEPS).value(key, rows)?.distinct).product()
}

/// The steps that are left.
struct Trace(u32);

impl Trace {
    fn value(&mut self, value: &Expression, rows: &Plan) -> Option<ColumnSummary> {
        self.0 = self.0.checked_sub(1)?;
        if let Some(column) = value.downcast_ref::<Column>() {
            return self.column(rows, column.index());
        } else if let Some(cast) = value.downcast_ref::<CastExpr>()
            && cast.cast_type().is_integer()
            && cast.expr().data_type(&rows.schema()).ok()?.is_integer()
        {
            return self.value(cast.expr(), rows);
        }
        let parts = value.children().into_iter().map(|part| self.value(part, rows)?.distinct);
        let distinct = parts.product::<Option<f64>>().filter(|_| !value.is_volatile_node());
        Some(ColumnSummary { distinct, range: None })
    }

    fn column(&mut self, rows: &Plan, place: usize) -> Option<ColumnSummary> {
        self.0 = self.0.checked_sub(1)?;
        let inputs = rows.children();
        if let Some(input) = Leaf::input_of(rows) {
            match input {
                Input::Table { files, scan, .. } => files.summary(scan, place),
                Input::Cache(cache, columns) => match &cache.source {
                    CacheSource::Plan(plan) => self.column(plan, *columns.get(place)?),
                    CacheSource::Loop(_) => None,
                },
                _ => None,
            }
        } else if let Some(list) = rows.downcast_ref::<ProjectionExec>() {
            self.value(&list.expr().get(place)?.expr, list.input())
        } else if let Some(aggregate) = rows.downcast_ref::<AggregateExec>() {
            self.value(&aggregate.group_expr().expr().get(place)?.0, aggregate.input())
        } else if rows.is::<UnionExec>() {
            let branches = inputs.into_iter().map(|input| self.column(input, place)?.distinct);
            Some(ColumnSummary { distinct: branches.sum(), range: None })
        } else if let Some(join) = Join::of(rows) {
            let width = inputs[LEFT].schema().fields().len();
            match (join.kind, place.checked_sub(width)) {
                (JoinType::RightSemi | JoinType::RightAnti, _) => self.column(inputs[RIGHT], place),
                (JoinType::RightMark, _) | (JoinType::LeftMark, Some(_)) => None,
                (_, Some(place)) => self.column(inputs[RIGHT], place),
                (_, None) => self.column(inputs[LEFT], place),
            }
        } else {
            let (input, own) = (inputs.first()?, rows.schema());
            let is_passed_on =
                input.schema().fields().get(place)?.name() == own.fields().get(place)?.name();
            is_passed_on.then(|| self.column(input, place))?
        }
    }
}

/// The share of `rows` for which `predicate` is true.
pub(super) fn selectivity(predicate: &Expression, rows: &Plan) -> f64 {
    let (mut share, mut spans) = (1.0, BTreeMap::new());
    for condition in split_conjunction(predicate) {
        match span(condition, rows) {
            Some((column, from, to)) => {
                let both = spans.entry(column).or_insert((from, to));
                *both = (from.max(both.0), to.min(both.1));
            }
            None => share *= share_of(condition, rows),
        }
    }
    spans.values().fold(share, |share, (from, to)| share * (to - from).max(LEAST_SHARE))
}

fn share_of(condition: &Expression, rows: &Plan) -> f64 {
    let one_value = |value: &Expression| {
        let column = value.downcast_ref::<Column>()?;
        Some((1.0 / summary(rows, column.index())?.distinct?).max(LEAST_SHARE))
    };
    if let Some(pair) = condition.downcast_ref::<BinaryExpr>() {
        let equal =
            || one_value(pair.left()).filter(|_| pair.right().is::<Literal>()).unwrap_or(0.1);
        match pair.op() {
            Operator::Or => {
                (selectivity(pair.left(), rows) + selectivity(pair.right(), rows)).min(1.0)
            }
            Operator::Eq => equal(),
            Operator::NotEq => (1.0 - equal()).max(0.5),
            _ => 0.45,
        }
    } else if let Some(like) = condition.downcast_ref::<LikeExpr>() {
        if like.negated() { 0.9 } else { 0.1 }
    } else if let Some(list) = condition.downcast_ref::<InListExpr>() {
        let share = one_value(list.expr()).map_or(0.3, |one| (one * list.len() as f64).min(0.5));
        if list.negated() { 0.9 } else { share }
    } else if condition.is::<IsNotNullExpr>() {
        1.0
    } else {
        0.5
    }
}

/// The column that `condition` bounds, and the part of its range that it leaves, from 0 to 1.
fn span(condition: &Expression, rows: &Plan) -> Option<(usize, f64, f64)> {
    let pair = condition.downcast_ref::<BinaryExpr>()?;
    let column = pair.left().downcast_ref::<Column>()?.index();
    let literal = pair.right().downcast_ref::<Literal>()?.value();
    let (least, greatest) = summary(rows, column)?.range?;
    let bound = match *literal {
        ScalarValue::Int8(number) => number?.into(),
        ScalarValue::Int16(number) => number?.into(),
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => number?.into(),
        ScalarValue::Int64(number) => number? as f64,
        ScalarValue::Decimal128(number, ..) => number? as f64,
        // Outside the range, the files most likely have another unit.
        ScalarValue::TimestampMicrosecond(number, _) => {
            Some(number? as f64).filter(|it| (least..=greatest).contains(it))?
        }
        _ => return None,
    };
    let below = |value: f64| ((value - least) / (greatest - least + 1.0).max(1.0)).clamp(0.0, 1.0);
    Some(match pair.op() {
        Operator::Lt => (column, 0.0, below(bound)),
        Operator::LtEq => (column, 0.0, below(bound + 1.0)),
        Operator::Gt => (column, below(bound + 1.0), 1.0),
        Operator::GtEq => (column, below(bound), 1.0),
        _ => return None,
    })
}
