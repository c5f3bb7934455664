//! Operators that share state with others: subqueries, materialized and recursive CTEs.
//!
//! A subquery's value reaches tasks as a stage's output, never as a literal in their plan. So
//! lineage covers it: if it is recomputed and differs, all that used it is rolled back.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_datafusion_err, not_impl_err};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::materialized_cte::{MaterializedCteExec, MaterializedCteScanExec};
use futures::future::try_join_all;

use super::Distributor;
use super::deferred::Deferred;
use super::estimate::Estimate;
use super::exchange::Shuffled;
use super::fragment::{Fragment, Spread, renamed, with_children};
use super::order::first_of_each_task;
use crate::leaf::Leaf;
use crate::{Expression, Plan};

pub(super) fn all<T: ExecutionPlan>(plan: &Plan) -> Vec<&T> {
    let below = plan.children().into_iter().flat_map(all::<T>);
    plan.downcast_ref().into_iter().chain(below).collect()
}

/// Among its own, not its children's.
pub(super) fn has_expression(plan: &Plan, is: impl Fn(&Expression) -> bool) -> Result<bool> {
    let walk = plan.apply_expressions(&mut |expression| {
        let found = expression.exists(|part| Ok(is(part)))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(walk? == TreeNodeRecursion::Stop)
}

pub(super) fn uses_subquery(plan: &Plan) -> Result<bool> {
    has_expression(plan, |it| it.is::<ScalarSubqueryExpr>())
}

impl Distributor<'_> {
    /// `plan` computes its subqueries, its later children, for the expressions in `input`.
    pub(super) async fn with_subqueries(&self, plan: Plan, input: Plan) -> Result<Fragment> {
        let mut outside = Self { subqueries: None, ..self.clone() };
        for subquery in &plan.children()[1..] {
            outside.run_ctes_read_by(subquery, &input).await?;
        }
        let value = async |subquery: &Plan| {
            // A second row is all it takes to show that there are too many.
            let rows = first_of_each_task(outside.distribute(subquery.clone()).await?, 2)?;
            Result::<_>::Ok(self.copy_to_all(&outside.shuffle_together(rows, Vec::new()).await?))
        };
        let values: Vec<_> = plan.children().into_iter().skip(1).map(value).collect();
        let children = [vec![input.clone()], try_join_all(values).await?].concat();
        let inside = Self { subqueries: Some(with_children(&plan, children)?), ..outside };
        inside.give_subqueries(inside.distribute(input).await?)
    }

    pub(super) fn give_subqueries(&self, fragment: Fragment) -> Result<Fragment> {
        let Some(subqueries) = &self.subqueries else { return Ok(fragment) };
        fragment.map(|plan| {
            // Without them, it may be a stage that a subquery has run already.
            if !plan.exists(uses_subquery)? {
                return Ok(plan);
            }
            let values = subqueries.children().into_iter().skip(1).cloned();
            with_children(subqueries, [plan].into_iter().chain(values).collect())
        })
    }

    /// `plan` has two children: the CTE's body, and the query that reads it.
    pub(super) async fn with_cte(&self, plan: Plan, id: u64) -> Result<Fragment> {
        let mut inside = self.clone();
        inside.run_cte(id, plan.children()[0]).await?;
        inside.distribute(plan.children()[1].clone()).await
    }

    /// DataFusion lifts subqueries above the CTEs that they read, which stay in `query`.
    async fn run_ctes_read_by(&mut self, reader: &Plan, query: &Plan) -> Result<()> {
        let (scans, ctes) =
            (all::<MaterializedCteScanExec>(reader), all::<MaterializedCteExec>(query));
        for scan in scans {
            if let Some(cte) = ctes.iter().find(|cte| cte.buffer().id() == scan.id()) {
                if cte.body().exists(uses_subquery)? {
                    return not_impl_err!(
                        "a scalar subquery that reads a MATERIALIZED CTE which has one of its own"
                    );
                }
                Box::pin(self.run_ctes_read_by(cte.body(), query)).await?;
                self.run_cte(scan.id(), cte.body()).await?;
            }
        }
        Ok(())
    }

    async fn run_cte(&mut self, id: u64, body: &Plan) -> Result<()> {
        if self.ctes.contains_key(&id) {
            return Ok(());
        }
        let shuffled = self.materialize(self.distribute(body.clone()).await?).await?;
        self.ctes.insert(id, Arc::new(shuffled));
        Ok(())
    }

    fn cte(&self, scan: &MaterializedCteScanExec) -> Result<&Shuffled> {
        let missing = || not_impl_datafusion_err!("a MATERIALIZED CTE inside a recursive one");
        self.ctes.get(&scan.id()).map(AsRef::as_ref).ok_or_else(missing)
    }

    pub(super) fn read_cte(&self, scan: &MaterializedCteScanExec) -> Result<Fragment> {
        self.settle(self.cte(scan)?.by_partition()).map(|plan| renamed(plan, &scan.schema()))
    }

    /// Each round reads the one before from memory, so the whole subtree stays uncut.
    pub(super) async fn recursive(&self, plan: Plan) -> Result<Fragment> {
        let (mut resolved, address) = (HashMap::new(), |it: &Arc<Deferred>| Arc::as_ptr(it).addr());
        let deferred: Vec<_> = all::<Leaf>(&plan).into_iter().filter_map(Deferred::of).collect();
        for deferred in deferred {
            resolved.insert(address(deferred), self.resolve(deferred).await?);
        }
        let plan = plan.transform_up(|plan| {
            let rows = match (plan.downcast_ref(), plan.downcast_ref().and_then(Deferred::of)) {
                (Some(scan), _) => renamed(self.copy_to_all(self.cte(scan)?), &plan.schema()),
                (_, Some(it)) => {
                    it.shaped(self.copy_to_all(&resolved[&address(it)]), &plan.schema())
                }
                _ => return Ok(Transformed::no(plan)),
            };
            rows.map(Transformed::yes)
        });
        let fragment = Fragment::new(plan.data()?, Spread::One, Estimate::UNKNOWN);
        Ok(fragment.noting("runs in one task: a recursive CTE"))
    }
}
