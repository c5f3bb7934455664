//! Rough guesses of size. They choose what to measure first, and never affect an answer.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::JoinType;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::union::UnionExec;

use super::join::Join;
use super::statistics::{distinct_values, selectivity};
use crate::physical::key_filter::KeyFilterExec;
use crate::physical::{CacheSource, CachedRows, Input, Leaf, Plan};

#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The rows before any filter. A join on a foreign key keeps the same share of its other side.
    pub unfiltered: f64,
    /// The share by which its keys have already filtered the side that it is about to join.
    applied: f64,
}

impl Estimate {
    /// For `VALUES` and table functions.
    pub(super) const UNKNOWN: Self = Self { rows: 1000.0, unfiltered: 1000.0, applied: 1.0 };

    pub(super) fn of(rows: u64) -> Self {
        Self { rows: rows as f64, unfiltered: rows as f64, applied: 1.0 }
    }

    pub(super) fn applied(self) -> Self {
        Self { applied: self.share(), ..self }
    }

    pub(super) fn measured(self, rows: u64) -> Self {
        Self { rows: rows as f64, unfiltered: self.unfiltered.max(rows as f64), ..self }
    }

    /// Makes it what every plan that reads `cache` expects, unless one has been estimated already.
    pub(super) fn pin_on(self, cache: &CachedRows) {
        cache.estimate.get_or_init(|| [self.rows, self.unfiltered, self.applied]);
    }

    /// For a plan of which no part has run.
    pub(super) fn of_plan(plan: &Plan) -> Self {
        let inputs: Vec<_> = plan.children().into_iter().map(Self::of_plan).collect();
        match (plan.downcast_ref::<Leaf>().map(|leaf| &leaf.input), Join::of(plan), &inputs[..]) {
            (Some(Input::Table { files, .. }), ..) => Self::of(files.rows()),
            (Some(Input::Stored { rows, .. }), ..) => Self::of(rows.rows),
            (Some(Input::Cache(cache, _)), ..) => match &cache.source {
                CacheSource::Plan(plan) => {
                    let [rows, unfiltered, applied] = *cache.estimate.get_or_init(|| {
                        let Self { rows, unfiltered, applied } = Self::of_plan(plan);
                        [rows, unfiltered, applied]
                    });
                    Self { rows, unfiltered, applied }
                }
                CacheSource::Loop(_) => Self::UNKNOWN,
            },
            (_, Some(join), [left, right]) => join.estimate(*left, *right),
            _ if plan.is::<UnionExec>() => {
                Self::of(inputs.iter().map(|it| it.rows as u64).fold(0, u64::saturating_add))
            }
            _ => inputs.first().map_or(Self::UNKNOWN, |input| input.after(plan)),
        }
    }

    pub(super) fn share(self) -> f64 {
        self.rows.max(1.0) / self.unfiltered.max(1.0)
    }

    fn scaled(self, share: f64) -> Self {
        Self { rows: self.rows * share, ..self }
    }

    pub(super) fn after(self, operator: &Plan) -> Self {
        let aggregate = operator.downcast_ref::<AggregateExec>();
        if let Some(filter) = operator.downcast_ref::<KeyFilterExec>() {
            self.scaled(filter.selectivity)
        } else if let Some(filter) = operator.downcast_ref::<FilterExec>() {
            self.scaled(selectivity(filter.predicate(), filter.input()))
        } else if let Some(partial) = aggregate.filter(|it| *it.mode() == AggregateMode::Partial) {
            Self::of(if partial.group_expr().is_empty() { 1 } else { (self.rows / 4.0) as u64 })
        } else if let Some(groups) = aggregate.and_then(most_groups) {
            Self::of(self.rows.min(groups) as u64)
        } else {
            Self { rows: operator.fetch().map_or(self.rows, |n| self.rows.min(n as f64)), ..self }
        }
    }

    pub(super) fn joined(left: Self, right: Self, kind: JoinType, on_keys: bool) -> Self {
        let applied = left.applied * right.applied;
        let share = |side: Self| (side.share() / applied).min(1.0);
        let [left, right] = [left, right].map(|side| Self { applied: 1.0, ..side });
        let (many, one) =
            if left.unfiltered > right.unfiltered { (left, right) } else { (right, left) };
        let matched = match on_keys {
            true => many.scaled(share(one)),
            false => Self::of((left.rows * right.rows) as u64),
        };
        let at_least = |rows: f64| Self { rows: matched.rows.max(rows), ..matched };
        match kind {
            JoinType::Inner => matched,
            JoinType::Left => at_least(left.rows),
            JoinType::Right => at_least(right.rows),
            JoinType::Full => at_least(left.rows + right.rows),
            JoinType::LeftSemi => left.scaled(share(right)),
            JoinType::RightSemi => right.scaled(share(left)),
            JoinType::LeftAnti | JoinType::LeftMark => left,
            JoinType::RightAnti | JoinType::RightMark => right,
        }
    }
}

fn most_groups(upper: &AggregateExec) -> Option<f64> {
    let partial = upper.input().downcast_ref::<AggregateExec>()?;
    let groups = partial.group_expr();
    let finest = distinct_values(&groups.input_exprs(), partial.input())?;
    Some(finest * groups.groups().len().max(1) as f64)
}

pub(super) fn row_bytes(schema: &Schema) -> f64 {
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(32);
    schema.fields().iter().map(|field| width(field.data_type())).sum::<usize>().max(1) as f64
}
