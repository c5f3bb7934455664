//! Rule `join_order`: joins run in the order that is expected to cost least, whatever the order in
//! which they were written.
//!
//! Small tables with filters are run first, so that what they keep is known and not guessed. Most
//! would have been a stage of their own anyway, to be broadcast.
//!
//! - `region`: joins that may run in any order, taken apart. `expressions`: what may move with them.
//! - `costs`: the size and the cost of any of those joins.
//! - `search`: the cheapest order. `rebuild`: the plan that has it.

mod costs;
mod expressions;
mod rebuild;
mod region;
mod search;

use std::sync::Arc;

use batchctl_job::engine::Rule;
use batchctl_runtime::Adaptation;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use self::costs::Costs;
use self::region::{Region, Tree};
use super::Distributor;
use super::estimate::{Estimate, row_bytes};
use super::filter::has_buckets;
use super::fragment::Fragment;
use crate::physical::{
    CacheSource, CachedRows, Input, Leaf, Plan, StoragePolicy, find_all, nullable, uses_subquery,
    with_children,
};

/// If no side has this many rows, a poor order costs less than the stages that would prevent it.
const MIN_ROWS_TO_MEASURE: f64 = 500_000.0;

/// A table is small if another has this many times its rows.
const SMALL: f64 = 16.0;

/// A plan, and what `status` is to say of it.
type Ordered = (Plan, Vec<Adaptation>);

impl Distributor<'_> {
    pub(super) async fn with_ordered_joins(&self, plan: Plan) -> Result<Fragment> {
        let (plan, notes) = match self.sizing.allows(Rule::JoinOrder) {
            true => self.order_joins(plan).await?,
            false => (plan, Vec::new()),
        };
        let mut rows = Self { has_ordered_joins: true, ..self.clone() }.distribute(plan).await?;
        rows.notes.extend(notes);
        Ok(rows)
    }

    fn order_joins(&self, plan: Plan) -> BoxFuture<'_, Result<Ordered>> {
        async move {
            if plan.is::<RecursiveQueryExec>() {
                return Ok((plan, Vec::new()));
            } else if let Some(region) = Region::of(&plan)? {
                return self.order_region(region).await;
            }
            let inputs = Vec::from_iter(plan.children().into_iter().cloned());
            let ordered =
                try_join_all(inputs.iter().map(|it| self.order_joins(it.clone()))).await?;
            let (ordered, notes): (Vec<_>, Vec<_>) = ordered.into_iter().unzip();
            let is_same = inputs.iter().zip(&ordered).all(|(old, new)| Arc::ptr_eq(old, new));
            Ok((if is_same { plan } else { with_children(&plan, ordered)? }, notes.concat()))
        }
        .boxed()
    }

    async fn order_region(&self, mut region: Region) -> Result<Ordered> {
        let plans = Vec::from_iter(region.relations.iter().map(|it| it.plan.clone()));
        let most = plans.iter().map(|it| Estimate::of_plan(it).unfiltered).fold(0.0, f64::max);
        let ready = plans.iter().map(|plan| match self.is_worth_measuring(plan, most) {
            true => self.measure(plan.clone()).boxed(),
            false => self.order_joins(plan.clone()),
        });
        let (ready, mut notes) = (try_join_all(Vec::from_iter(ready)).await?, Vec::new());
        for (relation, (plan, own)) in region.relations.iter_mut().zip(ready) {
            relation.plan = plan;
            notes.extend(own);
        }
        // Buckets spare the shuffle only for the tables that are joined first.
        let are_bucketed = plans.iter().filter(|it| has_buckets(it)).count() > 1;
        let costs = Costs::new(&region, self.sizing.join_broadcast_bytes());
        let better = if are_bucketed { None } else { search::better_order(&costs) };
        let detail =
            better.iter().map(|it| format!("joins are ordered as {}", describe(it, &plans)));
        notes.extend(detail.map(|it| Adaptation::new(Rule::JoinOrder, it)));
        Ok((rebuild::plan(&costs, better.as_ref().unwrap_or(&region.written))?, notes))
    }

    /// Whether `plan` only filters a small table. The largest beside it has `most` rows.
    fn is_worth_measuring(&self, plan: &Plan, most: f64) -> bool {
        let is_other = |node: &Plan| {
            let is_table = matches!(Leaf::input_of(node), Some(Input::Table { .. }));
            let is_narrow = node.is::<FilterExec>() || node.is::<ProjectionExec>();
            Ok(!is_table && !is_narrow || uses_subquery(node)?)
        };
        let estimate = Estimate::of_plan(plan);
        most >= MIN_ROWS_TO_MEASURE.max(estimate.unfiltered * SMALL)
            && estimate.rows * row_bytes(&plan.schema())
                <= self.sizing.join_broadcast_bytes() as f64
            && !plan.exists(is_other).unwrap_or(true)
            && !find_all::<FilterExec>(plan).is_empty()
            && !has_buckets(plan)
    }

    /// Runs `plan`, and gives a leaf that reads its rows.
    async fn measure(&self, plan: Plan) -> Result<Ordered> {
        let (schema, policy) =
            (nullable(&plan.schema()), StoragePolicy { keeps_order: true, ..Default::default() });
        let cache = CachedRows::new(CacheSource::Plan(plan), None, policy);
        self.compute_cache(&cache).await?.estimate.pin_on(&cache);
        Ok((cache.read_all(schema), Vec::new()))
    }
}

/// Such as `(sales, days, (items, brands))`.
fn describe(tree: &Tree, relations: &[Plan]) -> String {
    match tree {
        Tree::Leaf(relation) => match find_all::<Leaf>(&relations[*relation])[..] {
            [Leaf { input: Input::Table { files, .. }, .. }] => files.table.name().to_owned(),
            _ => "a subquery".to_owned(),
        },
        Tree::Join(sides) => {
            let [left, right] = sides.each_ref().map(|side| describe(side, relations));
            match sides[0] {
                Tree::Join(_) => format!("{}, {right})", &left[..left.len() - 1]),
                Tree::Leaf(_) => format!("({left}, {right})"),
            }
        }
    }
}
