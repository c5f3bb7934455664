//! Leaves whose rows are only there once other stages have run: a loop's result, its rounds,
//! what its rounds have in common, and a step that has several readers.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::expressions::{cast, col};
use datafusion::physical_plan::materialized_cte::{MaterializedCteExec, MaterializedCteScanExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::UnionExec;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Distributor;
use super::estimate::Estimate;
use super::exchange::Shuffled;
use super::fragment::{Fragment, renamed, with_children};
use super::rounds::Loop;
use super::shared::{all, uses_subquery};
use crate::Plan;
use crate::leaf::{Input, Leaf};

pub(crate) struct Deferred(Kind, OnceCell<Arc<Shuffled>>);

enum Kind {
    Once(Plan),
    Loop(Loop),
    /// Each of its leaves has some of its columns.
    Step {
        name: String,
        is_broadcast: bool,
        plan: Mutex<Option<Plan>>,
    },
    /// The rows that a round of the loop `name` starts from, or those that it has made.
    Round {
        name: String,
        is_next: bool,
    },
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deferred")
    }
}

impl Deferred {
    fn plan(kind: Kind, schema: SchemaRef) -> Plan {
        Arc::new(Self(kind, OnceCell::new())).leaf(schema)
    }

    pub(crate) fn leaf(self: &Arc<Self>, schema: SchemaRef) -> Plan {
        Leaf::plan(Input::Deferred(self.clone()), schema, None)
    }

    /// It must be told what it [stands for](Self::stand_for) before it is read.
    pub(crate) fn step(name: &str, is_broadcast: bool) -> Arc<Self> {
        Arc::new(Self(
            Kind::Step { name: name.into(), is_broadcast, plan: Mutex::default() },
            OnceCell::new(),
        ))
    }

    pub(crate) fn stand_for(&self, rows: Plan) {
        if let Kind::Step { plan, .. } = &self.0 {
            *plan.lock() = Some(rows);
        }
    }

    pub(super) fn estimate(&self) -> Estimate {
        match &self.0 {
            Kind::Once(plan) => Estimate::of_plan(plan),
            Kind::Step { plan, .. } => {
                plan.lock().as_ref().map_or(Estimate::UNKNOWN, Estimate::of_plan)
            }
            Kind::Loop(_) | Kind::Round { .. } => Estimate::UNKNOWN,
        }
    }

    /// Its `rows` as a leaf of `schema` gives them.
    pub(super) fn shaped(&self, rows: Plan, schema: &Schema) -> Result<Plan> {
        let Kind::Step { .. } = self.0 else { return renamed(rows, schema) };
        let own = rows.schema();
        let columns = schema.fields().iter().map(|field| {
            Ok((
                cast(col(field.name(), &own)?, &own, field.data_type().clone())?,
                field.name().clone(),
            ))
        });
        Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, rows)?))
    }

    pub(crate) fn round(name: &str, is_next: bool, schema: SchemaRef) -> Plan {
        Self::plan(Kind::Round { name: name.to_owned(), is_next }, schema)
    }

    pub(super) fn of(leaf: &Leaf) -> Option<&Arc<Self>> {
        if let Input::Deferred(deferred) = &leaf.input { Some(deferred) } else { None }
    }

    fn loop_name(leaf: &Leaf) -> Option<&str> {
        if let Kind::Round { name, .. } = &Self::of(leaf)?.0 { Some(name) } else { None }
    }
}

pub(crate) fn reads_another_loop(plan: &Plan, own: &str) -> bool {
    all::<Leaf>(plan).into_iter().filter_map(Deferred::loop_name).any(|name| name != own)
}

impl Loop {
    pub(crate) fn plan(self, schema: SchemaRef) -> Result<Plan> {
        let (next, until) =
            (hoist(self.next, false)?, self.until.map(|it| hoist(it, false)).transpose()?);
        Ok(Deferred::plan(Kind::Loop(Self { next, until, ..self }), schema))
    }
}

/// Has each largest part of `plan` that is the same in every round computed once.
fn hoist(plan: Plan, may_need_order: bool) -> Result<Plan> {
    let is_deferred = plan.downcast_ref().and_then(Deferred::of).is_some();
    // Rows lose their order when they are kept.
    let needs_order = may_need_order && plan.output_ordering().is_some();
    if !is_deferred && !needs_order && stands_alone(&plan, false)? {
        Ok(Deferred::plan(Kind::Once(plan.clone()), plan.schema()))
    } else if plan.children().is_empty() || plan.is::<RecursiveQueryExec>() {
        Ok(plan)
    } else {
        let mixes_rows = plan.name().ends_with("JoinExec") || plan.is::<UnionExec>();
        let children = plan.children().into_iter().map(|it| hoist(it.clone(), !mixes_rows));
        with_children(&plan, children.collect::<Result<_>>()?)
    }
}

/// Whether it reads no round, and shares no subquery or CTE with the plan around it.
fn stands_alone(plan: &Plan, has_own_subqueries: bool) -> Result<bool> {
    let has_own_subqueries = has_own_subqueries || plan.is::<ScalarSubqueryExec>();
    let is_tied = plan.downcast_ref().and_then(Deferred::loop_name).is_some()
        || plan.is::<MaterializedCteExec>()
        || plan.is::<MaterializedCteScanExec>()
        || !has_own_subqueries && uses_subquery(plan)?;
    let mut children = plan.children().into_iter();
    children
        .try_fold(!is_tied, |alone, child| Ok(alone && stands_alone(child, has_own_subqueries)?))
}

impl Distributor<'_> {
    pub(super) async fn read_deferred(
        &self,
        deferred: &Deferred,
        schema: &Schema,
    ) -> Result<Fragment> {
        let stored = self.resolve(deferred).await?;
        let rows = match deferred.0 {
            Kind::Step { is_broadcast, .. } => {
                Fragment { wants_broadcast: is_broadcast, ..self.read_kept(&stored) }
            }
            _ => self.settle(stored.by_partition()),
        };
        match rows.schema().fields() == schema.fields() {
            true => Ok(rows),
            false => rows.map(|rows| deferred.shaped(rows, schema)),
        }
    }

    /// Runs what it stands for, unless that has been done.
    pub(super) fn resolve<'a>(
        &'a self,
        Deferred(kind, cell): &'a Deferred,
    ) -> BoxFuture<'a, Result<Arc<Shuffled>>> {
        async move {
            let outside = self.outside();
            let rows = match kind {
                Kind::Once(plan) => {
                    let run = async || {
                        Ok(Arc::new(
                            outside.materialize(outside.distribute(plan.clone()).await?).await?,
                        ))
                    };
                    cell.get_or_try_init(run).await
                }
                Kind::Step { name, plan, .. } => {
                    let plan = plan
                        .lock()
                        .clone()
                        .ok_or_else(|| internal_datafusion_err!("step {name} has no plan"))?;
                    let run = async || {
                        let kept = outside.keep(outside.distribute(plan).await?).await?;
                        Ok(Arc::new(kept.reused(&format!("step {name}"))))
                    };
                    cell.get_or_try_init(run).await
                }
                Kind::Loop(rounds) => cell.get_or_try_init(|| outside.iterate(rounds)).await,
                Kind::Round { is_next, .. } => {
                    let rows = self.round.get(usize::from(*is_next));
                    rows.ok_or_else(|| internal_datafusion_err!("a round is read outside its loop"))
                }
            };
            rows.cloned()
        }
        .boxed()
    }
}
