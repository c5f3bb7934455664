//! Sorts and windows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use batchctl_job::engine::Rule;
use batchctl_operators::engine::KeySampler;
use batchctl_shuffle_service::SortKey;
use datafusion::common::Result;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Distributor;
use super::exchange::ShuffleOutput;
use super::fragment::{Fragment, can_route_by};
use super::limit::first_of_each_task;
use crate::physical::{
    Expression, Input, Leaf, Plan, ReadMode, ShuffleRead, renamed, window_calls,
};
use crate::wire::{OutputSpec, Routing};

/// Keys sampled by each task.
const SAMPLE_KEYS: usize = 1000;

pub(super) fn sort_key(column: usize, options: SortOptions) -> SortKey {
    SortKey { column, descending: options.descending, nulls_first: options.nulls_first }
}

/// What every function of a window operator partitions by, if `plan` is one.
pub(super) fn window_keys(plan: &Plan) -> Option<Vec<Expression>> {
    let functions = window_calls(plan)?;
    let is_common = |key: &&Expression| functions.iter().all(|it| it.partition_by().contains(key));
    Some(functions.first()?.partition_by().iter().filter(is_common).cloned().collect())
}

/// The order that `plan` needs of its input, if it is one of plain columns.
fn required_order(plan: &Plan) -> Option<Vec<SortKey>> {
    let required = plan.required_input_ordering().pop()??;
    let keys = required.first().iter().map(|key| {
        let column = key.expr.downcast_ref::<Column>()?.index();
        Some(sort_key(column, key.options.unwrap_or_default()))
    });
    keys.collect()
}

/// Whether it only picks columns and rows from input that needs no parsing.
fn is_cheap_to_repeat(plan: &Plan) -> bool {
    match Leaf::input_of(plan) {
        Some(Input::Table { scan, .. }) => !scan.is_text(),
        Some(_) => true,
        None => {
            let is_narrow = plan.is::<ProjectionExec>() || plan.is::<FilterExec>();
            is_narrow && is_cheap_to_repeat(plan.children()[0])
        }
    }
}

impl Distributor<'_> {
    pub(super) async fn window(&self, plan: Plan) -> Result<Fragment> {
        self.window_over(self.distribute(plan.children()[0].clone()).await?, plan).await
    }

    pub(super) async fn window_over(&self, input: Fragment, plan: Plan) -> Result<Fragment> {
        let keys = window_keys(&plan).unwrap_or_default();
        // Where the shuffle does not give the order, the worker adds a sort.
        let order = required_order(&plan).unwrap_or_default();
        if input.is_one_task() || can_route_by(&keys) {
            return self.group(input, keys, order).await?.then(&plan);
        }
        let all = self.shuffle_to_one(input, order).await?.whole();
        all.noting("runs in one task: a window has no PARTITION BY to spread by").then(&plan)
    }

    pub(super) async fn sort(&self, sort: SortExec) -> Result<Fragment> {
        let input = self.distribute(sort.input().clone()).await?;
        let order = Vec::from_iter(sort.expr().iter().map(|key| (key.expr.clone(), key.options)));
        let keys = Vec::from_iter(order.iter().map(|(key, _)| key.clone()));
        let (schema, is_top, plan) =
            (input.schema(), sort.fetch().is_some(), Arc::new(sort) as Plan);
        if input.is_one_task() {
            return input.then(&plan);
        } else if is_top && can_route_by(&keys) {
            return self.gather(input.then(&plan)?).await?.then(&plan);
        }
        let input = self.for_two_passes(input).await?;
        if input.is_one_task() && can_route_by(&keys) {
            return input.then(&plan);
        }
        let (partitions, spreads) =
            (self.sizing.partitions(input.bytes()), self.sizing.allows(Rule::Skew));
        let ranges = self.shuffle_by_range(input, order, partitions, spreads).await?;
        let sorted = self
            .merge_small_partitions(ranges.by_partition())
            .map(|plan| renamed(plan, &schema))?;
        let Some(fetch) = plan.fetch() else { return Ok(sorted) };
        first_of_each_task(self.gather(first_of_each_task(sorted, fetch)?).await?, fetch)
    }

    /// Ranges take one pass to sample and one to route. Rows that cost more than a scan are stored.
    async fn for_two_passes(&self, input: Fragment) -> Result<Fragment> {
        if input.branches.iter().all(|branch| is_cheap_to_repeat(&branch.plan)) {
            return Ok(input);
        }
        let stored = self.shuffle_to_one(input, Vec::new()).await?;
        let tasks = stored.bytes().div_ceil(self.sizing.bytes_per_task(stored.bytes()));
        Ok(match tasks {
            _ if !self.sizing.coalesces() => stored.by_maps(stored.maps),
            0 | 1 => stored.whole(),
            _ => stored.by_maps(stored.maps.min(tasks as u32)),
        })
    }

    /// Its partitions are in `order`. It has one more column for each key that is not one. With
    /// `spreads`, a key that fills several partitions is spread over them.
    pub(super) async fn shuffle_by_range(
        &self,
        input: Fragment,
        order: Vec<(Expression, SortOptions)>,
        partitions: u32,
        spreads: bool,
    ) -> Result<ShuffleOutput> {
        let (keys, options): (Vec<_>, Vec<_>) = order.into_iter().unzip();
        let input = self.for_two_passes(input).await?;
        let sampled = input.clone().map(|plan| {
            let named = keys.iter().enumerate().map(|(i, key)| (key.clone(), format!("key_{i}")));
            Ok(Arc::new(ProjectionExec::try_new(named, plan)?))
        })?;
        let by = |columns: Vec<usize>| {
            columns.into_iter().zip(&options).map(|(column, how)| sort_key(column, *how)).collect()
        };
        let routing = Routing::Sample(by((0..keys.len()).collect()), SAMPLE_KEYS);
        let output_spec = OutputSpec::unsorted(routing);
        let sample = self.shuffle(sampled, &KeySampler::schema(), output_spec, 1).await?;
        // Each key is computed once and travels with its row, so that even `random()` sorts.
        let (keyed, columns) = input.with_keys(&keys)?;
        let samples = ShuffleRead { mode: ReadMode::Broadcast, ..sample.read };
        let routing = Routing::Range { samples, spreads };
        let (output_spec, keyed_schema) =
            (OutputSpec { routing, order: by(columns) }, keyed.schema());
        self.shuffle(keyed, &keyed_schema, output_spec, partitions).await
    }
}
