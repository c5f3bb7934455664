//! Rule `rollup`: a task aggregates its rows once, by all the keys of the grouping sets. Only those
//! groups' states are then copied for each set, and merged.

use std::collections::HashMap;
use std::sync::Arc;

use batchctl_functions::WIDE_SUM;
use batchctl_job::engine::Rule;
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};

use super::Distributor;
use super::aggregate::Halves;
use super::fragment::Fragment;
use super::statistics::distinct_values;
use crate::physical::Plan;
use crate::physical::expand::{Cell, ExpandExec};

/// Their states are small, and the order in which they are merged changes at most a float's rounding.
const MERGED_IN_ANY_ORDER: [&str; 10] = [
    "count",
    "sum",
    WIDE_SUM,
    "avg",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "batchctl_moments",
    "batchctl_approx_count_distinct",
];

/// If no set has all the keys, groups by them all must be expected to have this many rows each.
const MIN_REDUCTION: f64 = 8.0;

/// For each grouping set, its keys and then its id. The keys are the columns from `first` on.
pub(super) fn cells_of_sets(groups: &PhysicalGroupBy, first: usize) -> Vec<Vec<Cell>> {
    let mut repeats = HashMap::<&[bool], u64>::new();
    let mut sets = Vec::new();
    for left_out in groups.groups() {
        // As DataFusion numbers a set: how often it came before, and a bit for each key that it lacks.
        let before = repeats.entry(left_out).or_default();
        let id = left_out.iter().fold(*before, |id, is_out| id << 1 | u64::from(*is_out));
        *before += 1;
        let key = |(place, is_out): (usize, &bool)| {
            if *is_out { Cell::Null } else { Cell::Column(first + place) }
        };
        let id = groups.has_grouping_set().then_some(Cell::Number(id));
        sets.push(left_out.iter().enumerate().map(key).chain(id).collect());
    }
    sets
}

/// A set with no key has a row even if there is no input, which no copy of the input would give.
pub(super) fn has_empty_set(groups: &PhysicalGroupBy) -> bool {
    groups.has_grouping_set() && groups.groups().iter().any(|left_out| !left_out.contains(&false))
}

impl Distributor<'_> {
    pub(super) fn rolls_up(&self, Halves { partial, .. }: &Halves, input: &Fragment) -> bool {
        let groups = partial.group_expr();
        let mut calls = partial.aggr_expr().iter();
        let reduces = || {
            let finest = distinct_values(&groups.input_exprs(), partial.input());
            finest.is_some_and(|it| it * MIN_REDUCTION <= input.estimate.rows)
        };
        self.sizing.allows(Rule::Rollup)
            && groups.groups().len() > 1
            && !has_empty_set(groups)
            && calls.all(|it| {
                !it.is_distinct()
                    && it.order_bys().is_empty()
                    && MERGED_IN_ANY_ORDER.contains(&it.fun().name())
            })
            && (groups.groups().iter().any(|left_out| !left_out.contains(&true)) || reduces())
    }
}

/// The states that the lower half would give.
pub(super) fn from_finest(input: Fragment, halves: &Halves) -> Result<Fragment> {
    let (partial, schema) = (&halves.partial, halves.lower().schema());
    let groups = partial.group_expr();
    let over = |mode, groups: PhysicalGroupBy, rows: Plan| {
        let (calls, filters) = (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
        let half =
            AggregateExec::try_new(mode, groups, calls, filters, rows, partial.input_schema());
        half.map(|it| Arc::new(it) as Plan)
    };
    let every_key = PhysicalGroupBy::new_single(groups.expr().to_vec());
    let finest = over(AggregateMode::Partial, every_key, partial.input().clone())?;
    let states = (groups.expr().len()..finest.schema().fields().len()).map(Cell::Column);
    let mut copies = cells_of_sets(groups, 0);
    copies.iter_mut().for_each(|cells| cells.extend(states.clone()));
    let detail =
        format!("{} grouping sets are fed from the groups by all their keys", copies.len());
    let expanded = ExpandExec::plan(finest.clone(), copies, &schema);
    let rows = input.then(&finest)?.then(&expanded)?.adapted(Rule::Rollup, detail);
    match rows.is_one_task() {
        true => Ok(rows),
        false => rows.then(&over(AggregateMode::PartialReduce, groups.as_final(), expanded)?),
    }
}
