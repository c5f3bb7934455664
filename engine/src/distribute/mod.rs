//! Cuts a plan into stages, from its leaves up.
//!
//! Each operator is given a [`Fragment`] for each input: a plan that no stage runs yet, and how
//! it is spread over tasks. If the operator is right on each task's rows alone, it joins the
//! fragment. If not, the fragment is launched as a stage, and planning goes on past its barrier
//! with measured sizes. An operator that is not known to be safe gets all its rows in one task.
//!
//! - `fragment`, `estimate`: what is passed up. `statistics`: what tables say of their columns.
//! - `sizing`: how many partitions and tasks. `sequences`: their numbers below a union.
//! - `exchange`, `launch`, `summary`: running a fragment as a stage.
//! - `aggregate`, `join`, `order`, `subquery`, `operator`, `repartition`: the operators that need
//!   rows to meet. `strategy`: how a join's rows do. `buckets`: rows that have met on storage.
//! - `distinct`, `empty`, `filter`, `join_order`, `limit`, `null_keys`, `reuse`, `rollup`, `skew`:
//!   one adaptive rule each. `two_phases`: the plan that `distinct` has for many values.
//! - `top_per_key`, `first_wave`: the rules for the best rows of each key, and for direct writes.
//! - `cache`: rows with several readers. `loops`: rounds. `write`: sinks.
//! - `stored`: rows that are in no table.

mod aggregate;
mod buckets;
mod cache;
mod distinct;
mod empty;
mod estimate;
mod exchange;
mod filter;
mod first_wave;
mod fragment;
mod join;
mod join_order;
mod launch;
mod limit;
mod loops;
mod null_keys;
mod operator;
mod order;
mod repartition;
mod reuse;
mod rollup;
mod sequences;
mod sizing;
mod skew;
mod statistics;
mod stored;
mod strategy;
mod subquery;
mod summary;
mod top_per_key;
mod two_phases;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use batchctl_job::engine::Settings;
use batchctl_runtime::{FinalStep, StageOutput, encode_schema};
use batchctl_tables::{Scan, Selection};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use self::cache::ComputedCaches;
use self::estimate::Estimate;
use self::fragment::{Distribution, Fragment};
use self::join::Join;
pub(crate) use self::join::is_join;
use self::limit::first_of_each_task;
use self::loops::Round;
use self::reuse::LaunchedStages;
use self::sizing::Sizing;
pub(crate) use self::write::FileWrite;
use crate::launcher::Launcher;
use crate::operators::OperatorExec;
use crate::physical::key_filter::KeyFilterExec;
use crate::physical::{
    Input, Leaf, Plan, RepartitionRequestExec, ScanMode, SortedWithinExec, nullable, renamed,
    with_children,
};
use crate::wire::{OutputSpec, Routing, answer};

/// How many rows a failed check shows.
const CHECK_ROWS: usize = 5;

/// One output of a program, compiled.
pub(crate) struct Query {
    /// For one thread, and not yet optimised: it lacks the sorts that its operators need.
    pub plan: Plan,
    /// More rows for a write, from files of its own table that each hold a single partition.
    pub copied: Option<Plan>,
    /// What a write adds to the job's counters.
    pub counters: BTreeMap<String, u64>,
    /// With the names as users spell them.
    pub schema: SchemaRef,
    pub destination: Destination,
}

pub(crate) enum Destination {
    Client,
    Files(Box<FileWrite>),
    /// The user's check of this name, which fails the job if there is a row.
    Check(String),
}

/// What has been computed for a whole job, or for one round of a loop. There are two ways to
/// compute something once: an equal stage is found by its hash, and a cache by its id.
#[derive(Default)]
pub(crate) struct Scope {
    stages: LaunchedStages,
    caches: ComputedCaches,
}

#[derive(Clone)]
pub(crate) struct Distributor<'a> {
    launcher: &'a Launcher,
    sizing: Sizing<'a>,
    job: Arc<Scope>,
    /// The current round, inside a loop.
    round: Option<Arc<Round>>,
    /// Gives the values of the scalar subqueries in scope. Each stage's plan becomes its input.
    subqueries: Option<Plan>,
    /// The plans that it is given are parts of one whose joins are in their final order.
    has_ordered_joins: bool,
}

impl<'a> Distributor<'a> {
    /// A `task_memory` of 0 is not known, and is taken to be plenty.
    pub(crate) fn new(
        launcher: &'a Launcher,
        settings: &'a Settings,
        slots: u32,
        task_memory: u64,
        job: Arc<Scope>,
    ) -> Self {
        let task_memory = if task_memory == 0 { u64::MAX } else { task_memory };
        let sizing = Sizing { settings, slots: slots.max(1).into(), task_memory };
        Self { launcher, sizing, job, round: None, subqueries: None, has_ordered_joins: false }
    }

    fn scope(&self) -> &Scope {
        self.round.as_ref().map_or(&self.job, |round| &round.scope)
    }

    /// Runs every stage of `query`. The last keeps its rows in task order, which is sort order.
    pub(crate) async fn run(
        &self,
        Query { plan, copied, counters, schema, destination }: Query,
    ) -> Result<FinalStep> {
        match destination {
            Destination::Files(write) => self.write(plan, copied, counters, *write).await?,
            Destination::Check(name) => self.check(plan, schema, name).await?,
            Destination::Client => return self.deliver(plan, schema).await,
        }
        Ok(FinalStep::Publish)
    }

    /// A check usually has no rows, so all of its tasks run at once, unlike those under a `LIMIT`.
    async fn check(&self, plan: Plan, schema: SchemaRef, name: String) -> Result<()> {
        let mut rows = self.distribute(plan).await?;
        if !rows.is_one_task() {
            rows = self.gather(first_of_each_task(rows, CHECK_ROWS)?).await?;
        }
        let rows = rows.map(|plan| {
            renamed(Arc::new(GlobalLimitExec::new(plan, 0, Some(CHECK_ROWS))), &schema)
        })?;
        let words = format!("check {name}");
        let output_spec = OutputSpec::unsorted(Routing::FailOnRows(name));
        self.launch(rows, output_spec, schema, StageOutput::Answer, words).await.map(drop)
    }

    /// Runs every stage of `plan`, and gives its few rows. `None` if the job is only explained.
    pub(crate) async fn answer(&self, plan: Plan, purpose: &str) -> Result<Option<RecordBatch>> {
        let rows = self.gather(self.distribute(plan).await?).await?;
        let (schema, routing) = (nullable(&rows.schema()), Routing::Answer(purpose.into()));
        let (output_spec, output) = (OutputSpec::unsorted(routing), StageOutput::Answer);
        let stage = self.launch(rows, output_spec, schema.clone(), output, "the planner".into());
        stage.await?.0.answers.first().map(|it| answer::decode(it, schema)).transpose()
    }

    async fn deliver(&self, plan: Plan, schema: SchemaRef) -> Result<FinalStep> {
        let rows = self.distribute(plan).await?;
        let output = StageOutput::Shuffle { partitions: 1, small: rows.is_small() };
        let output_spec = OutputSpec::unsorted(Routing::Single);
        let (last, _) =
            self.launch(rows, output_spec, schema.clone(), output, "the client".into()).await?;
        Ok(FinalStep::Deliver { stage: last.stage, schema: encode_schema(&schema)? })
    }

    fn distribute(&self, plan: Plan) -> BoxFuture<'_, Result<Fragment>> {
        if !self.has_ordered_joins {
            self.with_ordered_joins(plan).boxed()
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
            && let Some(partial) = aggregate::partial_below(aggregate)
        {
            self.aggregate(plan, partial).boxed()
        } else if let Some(join) = Join::of(&plan) {
            self.join(join).boxed()
        } else if order::window_keys(&plan).is_some() {
            self.window(plan).boxed()
        } else if let Some(top) = top_per_key::wanted_by(&plan) {
            self.top_per_key(plan, top).boxed()
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            self.sort(sort.clone()).boxed()
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            self.limit(limit.clone()).boxed()
        } else if let Some(query) = plan.downcast_ref::<ScalarSubqueryExec>() {
            let input = query.input().clone();
            self.with_subqueries(plan, input).boxed()
        } else if plan.is::<RecursiveQueryExec>() {
            self.recursive(plan).boxed()
        } else if let Some(operator) = plan.downcast_ref::<OperatorExec>() {
            self.operator(operator.clone()).boxed()
        } else {
            self.by_inputs(plan).boxed()
        }
    }

    async fn inputs(&self, plan: &Plan) -> Result<Vec<Fragment>> {
        try_join_all(plan.children().into_iter().map(|child| self.distribute(child.clone()))).await
    }

    async fn by_inputs(&self, plan: Plan) -> Result<Fragment> {
        if let Some(request) = plan.downcast_ref::<RepartitionRequestExec>() {
            return self.repartition(request).await;
        }
        let mut inputs = self.inputs(&plan).await?;
        let is_narrow = plan.is::<ProjectionExec>()
            || plan.is::<FilterExec>()
            || plan.is::<KeyFilterExec>()
            || plan.is::<SortedWithinExec>()
            || plan.is::<UnnestExec>()
            || plan.is::<LocalLimitExec>();
        if inputs.is_empty() {
            self.leaf(plan).await
        } else if plan.is::<UnionExec>() {
            Fragment::union(inputs, &plan.schema())
        } else if is_narrow && let Some(input) = inputs.pop() {
            input.then(&plan)
        } else {
            let reason = format!("{} is not known to be safe to spread", plan.name());
            self.in_one_task(plan, inputs, &reason).await
        }
    }

    async fn leaf(&self, plan: Plan) -> Result<Fragment> {
        let schema = plan.schema();
        match Leaf::input_of(&plan) {
            Some(Input::Table { files, scan, .. }) => Ok(self.scan(files, scan, schema)),
            Some(Input::Stored { rows, columns, .. }) => Ok(self.stored(rows, columns, schema)),
            Some(Input::Cache(cache, columns)) => {
                self.read_cache(cache).await?.select_as(columns, &schema)
            }
            Some(Input::Round(part)) => {
                let rows = self.merge_small_partitions(self.round_rows(*part)?.by_partition());
                rows.select_as(&Vec::from_iter(0..schema.fields().len()), &schema)
            }
            Some(Input::Shuffle(_)) | None => {
                Ok(Fragment::new(plan, Distribution::One, Estimate::UNKNOWN))
            }
        }
    }

    fn scan(&self, files: &Arc<Selection>, scan: &Scan, schema: SchemaRef) -> Fragment {
        let estimate = Estimate::of(files.rows());
        let splits = files.splits(self.sizing.scan_tasks(files.weight()));
        let (mode, distribution) = match splits.len() {
            1 => (ScanMode::Whole, Distribution::One),
            _ => (ScanMode::Splits, Distribution::Splits(Arc::new(splits))),
        };
        let input = Input::Table { files: files.clone(), scan: scan.clone(), mode };
        Fragment::new(Leaf::plan(input, schema, None), distribution, estimate)
    }

    /// Runs `plan` on all the rows of its inputs, which is always right.
    async fn in_one_task(
        &self,
        plan: Plan,
        inputs: Vec<Fragment>,
        reason: &str,
    ) -> Result<Fragment> {
        let inputs = try_join_all(inputs.into_iter().map(|input| self.gather(input))).await?;
        let estimate = inputs.first().map_or(Estimate::UNKNOWN, |input| input.estimate);
        let plans = inputs.iter().map(Fragment::only_plan).collect::<Result<_>>()?;
        let mut fragment = Fragment::new(with_children(&plan, plans)?, Distribution::One, estimate);
        fragment.notes = inputs.into_iter().flat_map(|input| input.notes).collect();
        Ok(fragment.noting(format!("runs in one task: {reason}")))
    }
}
