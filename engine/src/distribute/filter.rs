//! Rule `filter`: a join's larger side waits for a selective smaller one, and is filtered by its
//! keys as near to the scan as they can be traced.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::physical::is_subquery;
use batchctl_bus::StageId;
use batchctl_job::engine::Rule;
use batchctl_runtime::Adaptation;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::future::try_join;

use super::Distributor;
use super::estimate::{Estimate, row_bytes};
use super::exchange::ShuffleOutput;
use super::fragment::Fragment;
use super::join::{Join, LEFT, RIGHT, Sides, by_side};
use crate::physical::find_all;
use crate::physical::key_filter::{KeyFilterExec, SetSizes, summary_schema};
use crate::physical::with_children;
use crate::physical::{Expression, Plan};
use crate::physical::{Input, Leaf, column};
use crate::wire::{OutputSpec, Routing};

/// Less is shuffled about as quickly as a filter is made.
const MIN_FILTERED_BYTES: u64 = 16 << 20;

/// A scan that other conditions have thinned still tests every row, and counts for this share of them.
const SCANNED_SHARE: f64 = 0.125;

/// The share of its rows that a side may keep, and still count as selective.
const MAX_SHARE: f64 = 0.5;

/// Right below a broadcast join, a filter spares only that join's own look-ups.
const MAX_SHARE_IN_PLACE: f64 = 0.25;

/// A side is sure to be broadcast if it seems this many times smaller than the other, and the limit.
const FAR_SMALLER: f64 = 8.0;

/// With 16 bits for each key, about one row in 200 passes by mistake.
const KEYS_PER_WORD: u64 = 4;
const MAX_KEYS: u64 = 32 << 20;

/// A bitmap of up to 16 MiB, and unless it fits the processor's cache, of at most 256 bits a key.
const MAX_BITMAP_WORDS: u64 = 2 << 20;
const CACHED_BITMAP_WORDS: u64 = 64 << 10;
const BITMAP_WORDS_PER_KEY: u64 = 4;

/// The way down from a side to where its rows are filtered.
struct Descent {
    /// Each operator passed, and which of its inputs was taken.
    above: Vec<(Plan, usize)>,
    rows: Plan,
    keys: Vec<Expression>,
}

impl Descent {
    fn new(mut rows: Plan, mut keys: Vec<Expression>) -> Self {
        let mut above = Vec::new();
        while let Some((input, below)) = step_down(&rows, &keys) {
            above.push((rows.clone(), input));
            (rows, keys) = (rows.children()[input].clone(), below);
        }
        Self { above, rows, keys }
    }

    fn may_pass_an_exchange(&self) -> bool {
        self.above.iter().any(|(plan, _)| plan.is::<AggregateExec>() || plan.children().len() > 1)
    }

    /// Filtering a small table pays too, if that makes its join with a large one selective.
    fn largest_input_bytes(&self) -> f64 {
        let passed = self.above.iter().flat_map(|(plan, _)| plan.children());
        let is_table = |leaf: &Leaf| matches!(leaf.input, Input::Table { .. });
        let scanned = match find_all::<Leaf>(&self.rows).into_iter().all(is_table) {
            true => Estimate::of_plan(&self.rows).unfiltered * row_bytes(&self.rows.schema()),
            false => 0.0,
        };
        passed.chain([&self.rows]).map(guessed_bytes).fold(scanned * SCANNED_SHARE, f64::max)
    }

    /// The whole side, with `rows` in the place where the descent ended.
    fn ascend(self, rows: Plan) -> Result<Plan> {
        self.above.into_iter().try_rfold(rows, |rows, (plan, input)| {
            let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
            children[input] = rows;
            with_children(&plan, children)
        })
    }
}

/// An input, and `keys` in its terms, if dropping its rows by them drops just those of `plan`.
fn step_down(plan: &Plan, keys: &[Expression]) -> Option<(usize, Vec<Expression>)> {
    let columns = keys.iter().map(|key| Some(key.downcast_ref::<Column>()?.index()));
    let columns: Vec<_> = columns.collect::<Option<_>>()?;
    // An expression might fail on a row that something above would have dropped.
    let among = |outputs: Vec<Expression>| {
        let plain = |column: &usize| outputs.get(*column).filter(|it| it.is::<Column>()).cloned();
        columns.iter().map(plain).collect::<Option<Vec<_>>>()
    };
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Some((0, among(projection.expr().iter().map(|it| it.expr.clone()).collect())?))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let is_plain = plan.fetch().is_none() && filter.projection().is_none();
        (is_plain && !filter.input().is::<Leaf>()).then(|| (0, keys.to_vec()))
    } else if let Some(filter) = plan.downcast_ref::<KeyFilterExec>() {
        (!filter.input.is::<Leaf>()).then(|| (0, keys.to_vec()))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let below = among(aggregate.group_expr().input_exprs())?;
        // Nothing may come between its halves.
        let passes = *aggregate.mode() == AggregateMode::Partial
            || step_down(aggregate.input(), &below).is_some();
        (passes && !aggregate.group_expr().has_grouping_set()).then_some((0, below))
    } else {
        let join = Join::of(plan).filter(|join| !join.keys[LEFT].is_empty())?;
        let widths = [LEFT, RIGHT].map(|side| plan.children()[side].schema().fields().len());
        let has_both = matches!(join.kind, JoinType::Inner | JoinType::Left | JoinType::Right);
        [LEFT, RIGHT].into_iter().filter(|side| join.follows(*side)).find_map(|side| {
            let (start, schema) =
                (if has_both { side * widths[LEFT] } else { 0 }, plan.children()[side].schema());
            let own = |index: &usize| {
                Some(column(&schema, index.checked_sub(start).filter(|it| *it < widths[side])?))
            };
            Some((side, columns.iter().map(own).collect::<Option<_>>()?))
        })
    }
}

pub(super) fn has_buckets(plan: &Plan) -> bool {
    let mut leaves = find_all::<Leaf>(plan).into_iter();
    leaves.any(|it| matches!(&it.input, Input::Table { files, .. } if files.buckets().is_some()))
}

fn guessed_bytes(plan: &Plan) -> f64 {
    Estimate::of_plan(plan).rows * row_bytes(&plan.schema())
}

impl Distributor<'_> {
    /// A join's sides, or its result if that is known to be empty before the larger has run.
    pub(super) async fn filtered_sides(&self, join: &Join) -> Result<ControlFlow<Fragment, Sides>> {
        let plans = [LEFT, RIGHT].map(|side| join.plan.children()[side].clone());
        // A filter costs by its keys. But a side that can be broadcast spares the other's shuffle.
        let cost = |side: usize| {
            let is_large = guessed_bytes(&plans[side]) > self.sizing.join_broadcast_bytes() as f64;
            (is_large, Estimate::of_plan(&plans[side]).rows)
        };
        let small = usize::from(cost(LEFT) > cost(RIGHT));
        let mut large_plan = plans[1 - small].clone();
        let Some(descent) = self.place_for_filter(join, &plans, small) else {
            let sides = try_join(self.side(join, &plans, LEFT), self.side(join, &plans, RIGHT));
            return Ok(ControlFlow::Continue(sides.await?.into()));
        };
        let mut rows = self.distribute(plans[small].clone()).await?;
        if rows.origin.is_none() && !rows.wants_broadcast {
            let bytes = rows.bytes() + guessed_bytes(&large_plan) * rows.estimate.share();
            let hashing = join.by_every_key(self.sizing.partitions(bytes));
            rows = self.hash_side(join, small, rows, &hashing).await?.by_partition();
        }
        if let Some(nothing) = self.nothing_if_empty(join, small, &rows) {
            return Ok(ControlFlow::Break(nothing));
        }
        let is_useful = |measured: &Arc<ShuffleOutput>| {
            let is_broadcast =
                join.follows(1 - small) && measured.bytes() <= self.sizing.join_broadcast_bytes();
            let is_in_place = is_broadcast && !descent.may_pass_an_exchange();
            self.is_selective(measured.estimate, 1.0)
                && (!is_in_place || measured.estimate.share() <= MAX_SHARE_IN_PLACE)
        };
        if let Some(measured) = rows.origin.clone().filter(is_useful) {
            let filter = KeyFilterExec {
                stage: self.summarise(&measured, &join.keys[small]).await?,
                keys: descent.keys.clone(),
                selectivity: measured.estimate.share(),
                input: descent.rows.clone(),
            };
            large_plan = descent.ascend(Arc::new(filter))?;
            let estimate = measured.estimate.applied();
            let counted = ShuffleOutput { estimate, ..ShuffleOutput::clone(&measured) };
            rows = Fragment { estimate, origin: Some(counted.into()), ..rows };
        }
        Ok(ControlFlow::Continue(by_side(small, rows, self.distribute(large_plan).await?)))
    }

    /// A side that is sure to be broadcast runs at once. Otherwise the dimensions of a star would
    /// run one by one, each when the join below its own had been planned.
    async fn side(&self, join: &Join, plans: &[Plan; 2], side: usize) -> Result<Fragment> {
        let (rows, other) =
            (self.distribute(plans[side].clone()).await?, guessed_bytes(&plans[1 - side]));
        let is_sure = rows.bytes() * FAR_SMALLER
            < other.min(self.sizing.join_broadcast_bytes() as f64)
            && other >= MIN_FILTERED_BYTES as f64
            && join.follows(1 - side)
            && !join.keys[side].is_empty()
            && !plans.iter().any(has_buckets);
        if !is_sure || rows.origin.is_some() || rows.wants_broadcast {
            return Ok(rows);
        }
        let hashing = join.by_every_key(self.sizing.partitions(rows.bytes() + other));
        Ok(self.hash_side(join, side, rows, &hashing).await?.by_partition())
    }

    fn place_for_filter(&self, join: &Join, plans: &[Plan; 2], small: usize) -> Option<Descent> {
        let types = |side: usize| {
            join.keys[side]
                .iter()
                .map(|key| key.data_type(&plans[side].schema()).ok())
                .collect::<Option<Vec<_>>>()
        };
        let applies = self.sizing.allows(Rule::Filter)
            && join.ignores_unmatched(1 - small)
            && !join.keys[1 - small].iter().any(|key| key.exists(|it| Ok(is_subquery(it))).unwrap_or(true))
            && types(LEFT)? == types(RIGHT)?
            && self.is_selective(Estimate::of_plan(&plans[small]), 4.0)
            // Measuring it would cost the join that needs no exchange.
            && !has_buckets(&plans[small]);
        let least = self.sizing.settings.filter_bytes.unwrap_or(MIN_FILTERED_BYTES);
        let descent =
            applies.then(|| Descent::new(plans[1 - small].clone(), join.keys[1 - small].clone()));
        descent.filter(|descent| descent.largest_input_bytes() >= least as f64)
    }

    /// `doubt` is how many times too large the estimate may be.
    fn is_selective(&self, estimate: Estimate, doubt: f64) -> bool {
        // A task holds the filter twice.
        let most = MAX_KEYS.min(self.sizing.task_memory / 32);
        let is_forced = self.sizing.settings.filter_bytes.is_some();
        estimate.rows <= most as f64 * doubt && (is_forced || estimate.share() <= MAX_SHARE)
    }

    /// Runs the stage that makes the filter.
    async fn summarise(&self, rows: &ShuffleOutput, keys: &[Expression]) -> Result<StageId> {
        let named =
            keys.iter().enumerate().map(|(place, key)| (key.clone(), format!("key_{place}")));
        let mut keys = self
            .merge_small_partitions(rows.by_partition())
            .map(|plan| Ok(Arc::new(ProjectionExec::try_new(named.clone(), plan)?)))?;
        let (count, words) = (rows.rows(), rows.rows().div_ceil(KEYS_PER_WORD).max(1));
        keys.notes.push(Adaptation::new(
            Rule::Filter,
            format!("the keys of stage {}, {count} rows, make a filter", rows.read.stage),
        ));
        // Each task may send a whole bitmap, and each that is filtered fetches them all.
        let room = self.sizing.task_memory / 64 / u64::from(self.tasks(&keys)).max(1);
        let wanted = (count * BITMAP_WORDS_PER_KEY).next_power_of_two();
        let most = wanted.clamp(CACHED_BITMAP_WORDS, MAX_BITMAP_WORDS).min(room).max(1);
        let sizes = SetSizes { bloom_words: words as u32, bitmap_words: 1 << most.ilog2() };
        let (schema, routing) = (summary_schema(&keys.schema()), Routing::KeySummary(sizes));
        Ok(self.shuffle(keys, &schema, OutputSpec::unsorted(routing), 1).await?.read.stage)
    }
}
