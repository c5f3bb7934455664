//! Rule `distinct`: where the values of DISTINCT aggregates meet.
//!
//! Sets of values are quickest, but one group's set cannot spill, and is one task's work. So they are
//! used where no group can be large. Otherwise the values are [grouped by](super::two_phases) first.

use std::sync::Arc;

use batchctl_functions::{distinct_count, distinct_count_takes};
use batchctl_job::engine::Rule;
use bytesize::ByteSize;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::Distributor;
use super::aggregate::{Call, Halves};
use super::exchange::ShuffleOutput;
use super::fragment::{Distribution, Fragment, can_route_by};
use super::join::is_join;
use super::sizing::map_slices;
use super::statistics::distinct_values;
use super::two_phases::TwoPhases;
use crate::operators::OperatorExec;
use crate::physical::{Leaf, Plan};

/// Sets cross a shuffle only if they are expected to be this small in all, and for one group.
const MAX_SHUFFLED_BYTES: f64 = (256 << 20) as f64;
const MAX_GROUP_BYTES: f64 = (32 << 20) as f64;

/// With fewer rows in a group, little is saved by combining them before a shuffle.
const FEW_ROWS: f64 = 16.0;

/// The bytes of a text that is likely, and of one that is taken to be the worst.
const LIKELY_TEXT_BYTES: usize = 32;
const LONG_TEXT_BYTES: usize = 256;

/// How many times the median a partition must be to have a hot key.
const SKEW: u64 = 3;

/// The same aggregate, whose distinct counts keep the sets of all groups in one table.
fn with_sets(halves: &Halves) -> Result<Halves> {
    let (partial, schema) = (&halves.partial, halves.partial.input().schema());
    let swap = |(call, filter): Call| {
        let values = call.expressions();
        let is_count = call.is_distinct() && call.fun().name() == "count" && values.len() == 1;
        if !is_count || !distinct_count_takes(&values[0].data_type(&schema)?) {
            return Ok((call, filter));
        }
        let own = AggregateExprBuilder::new(distinct_count(), values).schema(schema.clone());
        Ok((Arc::new(own.alias(call.name()).build()?), filter))
    };
    let calls = halves.calls().into_iter().map(swap).collect::<Result<_>>()?;
    Halves::new(partial.input().clone(), partial.group_expr().clone(), calls)
}

/// What one row adds to the sets of one grouping set.
fn value_bytes(halves: &Halves, text_bytes: usize) -> f64 {
    let (partial, schema) = (&halves.partial, halves.partial.input().schema());
    let calls = partial.aggr_expr().iter().filter(|it| it.is_distinct());
    let widths = calls.flat_map(|it| it.expressions()).map(|value| {
        value.data_type(&schema).ok().and_then(|it| it.primitive_width()).unwrap_or(text_bytes)
    });
    widths.sum::<usize>() as f64
}

/// About how many groups the coarsest grouping set has.
fn fewest_groups(Halves { partial, .. }: &Halves) -> Option<f64> {
    let groups = partial.group_expr();
    let of_set = |left_out: &Vec<bool>| {
        let keys = groups.input_exprs().into_iter().zip(left_out).filter(|(_, is_out)| !**is_out);
        distinct_values(&Vec::from_iter(keys.map(|(key, _)| key)), partial.input())
    };
    let counts = groups.groups().iter().map(of_set).collect::<Option<Vec<_>>>()?;
    counts.into_iter().reduce(f64::min)
}

/// Whether the number of its rows follows from those of tables and shuffles, and is no mere guess.
fn has_counted_rows(rows: &Fragment) -> bool {
    let is_guessed = |node: &Plan| {
        let is_source = node.children().is_empty() && !node.is::<Leaf>();
        let is_loop = is_join(node) && !node.is::<HashJoinExec>();
        Ok(is_source || is_loop || node.is::<UnnestExec>() || node.is::<OperatorExec>())
    };
    rows.branches.iter().all(|it| !it.plan.exists(is_guessed).unwrap_or(true))
}

/// The most that rows with equal keys take, as far as it has been measured.
fn largest_partition(rows: &Fragment) -> Option<u64> {
    let [branch] = &rows.branches[..] else { return None };
    let adds_rows = branch
        .plan
        .exists(|it| Ok(is_join(it) || it.is::<UnnestExec>() || it.is::<OperatorExec>()));
    match (&branch.distribution, &rows.origin) {
        (Distribution::Partitions(sizes), _) if adds_rows.is_ok_and(|it| !it) => {
            sizes.iter().copied().max()
        }
        (_, origin) => origin.as_ref().map(|it| it.bytes()),
    }
}

impl Distributor<'_> {
    pub(super) fn has_distinct_values(&self, halves: &Halves) -> bool {
        let mut calls = halves.partial.aggr_expr().iter();
        self.sizing.allows(Rule::Distinct)
            && calls.any(|it| it.is_distinct())
            && !halves.is_ordered()
    }

    pub(super) async fn aggregate_distinct(
        &self,
        mut input: Fragment,
        halves: &Halves,
    ) -> Result<Fragment> {
        let sets = with_sets(halves)?;
        let Some(phases) = TwoPhases::of(halves)? else {
            return self.states(input, &sets).await?.then(&sets.upper);
        };
        let (groups, keys) = (fewest_groups(halves).unwrap_or(1.0), halves.keys());
        let has_small_groups = input.estimate.rows < groups * FEW_ROWS && can_route_by(&keys);
        if has_small_groups && !halves.is_in_place(&input) {
            let partitions = self.sizing.partitions(input.bytes());
            let shuffled = self.shuffle_by_hash(input, keys, Vec::new(), partitions).await?;
            input = self.spread_if_hot(&shuffled);
        }
        // A set takes up to six times the bytes of its values.
        let limit = self.sizing.hash_bytes() / 2;
        let copies = halves.partial.group_expr().groups().len().max(1) as f64;
        let is_in_place = halves.is_in_place(&input);
        // No barrier measures a task's own sets, so they must fit even if no filter drops a row.
        let tasks = if is_in_place { 1 } else { self.tasks(&input).max(1) };
        let worst = input.estimate.unfiltered * value_bytes(halves, LONG_TEXT_BYTES) * copies;
        let fits_task = has_counted_rows(&input) && worst / f64::from(tasks) < limit as f64;
        let likely = input.estimate.rows * value_bytes(halves, LIKELY_TEXT_BYTES);
        let seems_to_fit = match largest_partition(&input) {
            Some(largest) if is_in_place => largest as f64 * copies < limit as f64,
            _ if is_in_place => fits_task,
            _ => {
                fits_task
                    && likely * copies < MAX_SHUFFLED_BYTES.min(limit as f64)
                    && likely / groups < MAX_GROUP_BYTES
            }
        };
        // Any other DISTINCT aggregate would keep a set of DataFusion's for each group.
        if seems_to_fit && !sets.partial.aggr_expr().iter().any(|it| it.is_distinct()) {
            let states = self.states(input.clone(), &sets).await?;
            if is_in_place || largest_partition(&states).is_some_and(|it| it < limit) {
                let detail = "each group's distinct values are few enough for a set".to_owned();
                return states.adapted(Rule::Distinct, detail).then(&sets.upper);
            }
        }
        self.in_two_phases(input, phases).await
    }

    /// The rows stay hashed by their keys, unless that would leave one task with too many.
    fn spread_if_hot(&self, shuffled: &ShuffleOutput) -> Fragment {
        let mut sizes = Vec::from_iter(shuffled.sizes.iter().map(|it| it.raw_bytes));
        let piece = self.sizing.bytes_per_task(shuffled.bytes());
        let slices = (0..).zip(&sizes).flat_map(|(partition, size)| {
            let pieces = size.div_ceil(piece).min(shuffled.maps.into()).max(1);
            map_slices(partition, shuffled.maps, pieces as u32)
        });
        let slices = slices.collect();
        sizes.sort_unstable();
        let threshold = (SKEW * sizes.get(sizes.len() / 2).unwrap_or(&0)).max(piece + piece / 4);
        match sizes.last().is_some_and(|largest| *largest > threshold) {
            true => shuffled.in_slices(slices),
            false => self.merge_small_partitions(shuffled.by_partition()),
        }
    }

    async fn in_two_phases(&self, input: Fragment, phases: TwoPhases) -> Result<Fragment> {
        let TwoPhases { before, first, second, after } = phases;
        let values = self.states(before.iter().try_fold(input, Fragment::then)?, &first).await?;
        let bytes = ByteSize(values.bytes() as u64);
        let detail =
            format!("{bytes} of distinct values are spread by value before they are counted");
        let values = values.adapted(Rule::Distinct, detail).then(&first.upper)?;
        self.states(values, &second).await?.then(&second.upper)?.then(&after)
    }
}
