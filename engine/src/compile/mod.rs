//! From a program's logical plans to physical ones, in one pass over each.
//!
//! Readers are optimised before the nodes that they read, so that a cache knows what is wanted of
//! it. Physical plans are then made in the other order.
//!
//! - `partition`: a DataFrame's repartition.
//! - `logical`: what DataFusion does to one plan. `compiled`: how it is given our nodes' plans.
//! - `operator`: an operator's plan. `invariants`: what a loop computes once.
//! - `python`: the operators that compute calls of Python functions.
//! - `sharing`: an aggregate that a plan has several times becomes a cache.
//! - `early`: the nodes that were compiled before the program was whole.

mod compiled;
mod early;
mod invariants;
mod logical;
mod operator;
mod partition;
mod python;
mod sharing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use batchctl_runtime::Failure;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, MaterializedCteId, MaterializedCtePlan};
use futures::FutureExt;
use futures::future::BoxFuture;

use self::compiled::compiled;
use self::invariants::cache_invariants;
pub(crate) use self::logical::QueryPlanner;
use crate::error::planning_failure;
use crate::operators::Call;
use crate::physical::{
    CacheSource, CachedRows, Input, Leaf, LoopPlan, Plan, RepartitionRequestExec, StoragePolicy,
    find_all, reads_round, renamed, select_as,
};
use crate::program::{Demand, Node, NodeKind, for_each_reference};

/// A node that some plan reads, with its inputs optimised.
struct OptimisedNode {
    node: Node,
    inputs: Vec<LogicalPlan>,
    demand: Demand,
}

#[derive(Clone)]
enum CompiledNode {
    Plan(Plan),
    /// With the place that each of its columns has in the node's schema.
    Cache(Arc<CachedRows>, Vec<usize>),
    /// Likewise.
    Partition(Plan, Vec<usize>),
}

pub(crate) struct Compiler<'a> {
    planner: &'a QueryPlanner,
    /// By id.
    nodes: HashMap<u64, CompiledNode>,
    ctes: HashMap<MaterializedCteId, Arc<CachedRows>>,
}

impl<'a> Compiler<'a> {
    /// Compiles every node that these optimised plans need.
    pub(crate) async fn for_plans(
        planner: &'a QueryPlanner,
        plans: &[&LogicalPlan],
    ) -> Result<Self, Failure> {
        Self::new(planner, plans, false).await
    }

    /// Likewise, for a plan that runs before the others of its program are known.
    pub(crate) async fn for_early_plan(
        planner: &'a QueryPlanner,
        plan: &LogicalPlan,
    ) -> Result<Self, Failure> {
        Self::new(planner, &[plan], true).await
    }

    async fn new(
        planner: &'a QueryPlanner,
        plans: &[&LogicalPlan],
        is_early: bool,
    ) -> Result<Self, Failure> {
        let nodes = optimise_nodes(planner, plans, is_early)?;
        let labels = nodes.iter().filter_map(|it| match &it.node.0.kind {
            NodeKind::Operator(operator) => Some(&operator.call.step.requires),
            _ => None,
        });
        let has_mixed_labels = labels.filter(|it| !it.is_empty()).collect::<HashSet<_>>().len() > 1;
        let known = planner.early_nodes.lock().compiled.clone();
        let mut compiler = Self { planner, nodes: known, ctes: HashMap::new() };
        for optimised in nodes.into_iter().rev() {
            let Node(definition) = optimised.node.clone();
            let done = compiler.node(optimised, has_mixed_labels).await;
            let done = done.map_err(|error| planning_failure(error).context(&definition.label))?;
            let mut early = planner.early_nodes.lock();
            if is_early && early.keeps(&Node(definition.clone())) {
                early.compiled.insert(definition.id, done.clone());
            }
            compiler.nodes.insert(definition.id, done);
        }
        Ok(compiler)
    }

    /// The physical plan of one of the plans that the compiler was made for.
    pub(crate) fn physical(&mut self, optimised: LogicalPlan) -> BoxFuture<'_, Result<Plan>> {
        async move {
            let (plan, ctes) = take_ctes(optimised)?;
            for (id, name, body) in ctes {
                if !self.ctes.contains_key(&id) {
                    let cache = cache(
                        self.physical(body).await?,
                        format!("CTE {name}"),
                        Default::default(),
                    )?;
                    self.ctes.insert(id, cache);
                }
            }
            let plan = plan.transform_up_with_subqueries(|leaf| {
                Ok(match self.plan_of(&leaf)? {
                    Some(plan) => Transformed::yes(compiled(plan, leaf.schema().clone())),
                    None => Transformed::no(leaf),
                })
            });
            let plan = python::extract_calls(plan.data()?, &self.planner.settings)?;
            self.planner.physical(&plan).await
        }
        .boxed()
    }

    /// `None` unless `leaf` reads one of our nodes or a materialized CTE.
    fn plan_of(&self, leaf: &LogicalPlan) -> Result<Option<Plan>> {
        let schema = leaf.schema().inner().clone();
        if let LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) = leaf {
            return Ok(self.ctes.get(&scan.id).map(|cache| cache.read_all(schema)));
        }
        let Some(node) = Node::read_by(leaf) else { return Ok(None) };
        match (self.nodes.get(&node.0.id), leaf) {
            (Some(CompiledNode::Plan(plan)), _) => Ok(Some(plan.clone())),
            (Some(CompiledNode::Cache(cache, stored)), LogicalPlan::TableScan(scan)) => {
                let columns = Demand::columns_of(scan).into_iter();
                let places = columns.map(|column| stored.partition_point(|it| *it < column));
                Ok(Some(cache.read(places.collect(), schema)))
            }
            (Some(CompiledNode::Partition(plan, kept)), LogicalPlan::TableScan(scan)) => {
                let columns = Demand::columns_of(scan).into_iter();
                let places = columns.map(|column| kept.partition_point(|it| *it < column));
                select_as(plan.clone(), &Vec::from_iter(places), &schema).map(Some)
            }
            _ => internal_err!("{} is read before it is compiled", node.0.label),
        }
    }

    async fn node(
        &mut self,
        optimised: OptimisedNode,
        has_mixed_labels: bool,
    ) -> Result<CompiledNode> {
        let OptimisedNode { node: Node(definition), inputs: logical, demand } = optimised;
        let (schema, mut inputs) = (definition.schema.inner().clone(), Vec::new());
        for input in logical {
            // DataFusion may name a physical column otherwise than the logical one.
            let (columns, plan) = (input.schema().inner().clone(), self.physical(input).await?);
            inputs.push(renamed(plan, &columns)?);
        }
        let every_column = Vec::from_iter(0..schema.fields().len());
        Ok(CompiledNode::Plan(match &definition.kind {
            NodeKind::Cache { is_broadcast, .. } => {
                let policy = StoragePolicy {
                    is_broadcast: *is_broadcast,
                    is_broadcast_if_small: false,
                    keeps_order: true,
                };
                let cache = cache(inputs.remove(0), definition.label.clone(), policy)?;
                return Ok(CompiledNode::Cache(cache, demand.columns.into_iter().collect()));
            }
            NodeKind::Operator(it) => {
                let ends_stage = has_mixed_labels && !it.call.step.requires.is_empty();
                operator::plan(
                    Call { ends_stage, ..it.call.clone() },
                    &it.description,
                    inputs,
                    schema,
                )?
            }
            NodeKind::Repartition { scheme, tasks, .. } => {
                let input = select_as(inputs.remove(0), &every_column, &schema)?;
                RepartitionRequestExec::plan(input, scheme.clone(), Some(*tasks))
            }
            NodeKind::Partition { arrangement, .. } => {
                let plan = partition::plan(arrangement.clone(), inputs.remove(0), &demand.columns);
                return Ok(CompiledNode::Partition(plan, demand.columns.into_iter().collect()));
            }
            NodeKind::Round(_, part) => Leaf::plan(Input::Round(*part), schema, None),
            NodeKind::Loop(it) => {
                let rounds = LoopPlan {
                    first: select_as(inputs.remove(0), &every_column, &schema)?,
                    next: cache_invariants(select_as(inputs.remove(0), &every_column, &schema)?)?,
                    until: inputs.pop().map(cache_invariants).transpose()?,
                    max_rounds: it.max_rounds,
                };
                CachedRows::new(CacheSource::Loop(rounds), None, Default::default())
                    .read_all(schema)
            }
        }))
    }
}

/// The nodes that `plans` need, each before those that it reads.
fn optimise_nodes(
    planner: &QueryPlanner,
    plans: &[&LogicalPlan],
    is_early: bool,
) -> Result<Vec<OptimisedNode>, Failure> {
    let early = planner.early_nodes.lock();
    let (mut pending, mut done) = (BTreeMap::new(), Vec::new());
    for plan in plans {
        note_references(plan, &mut pending).map_err(planning_failure)?;
    }
    while let Some((_, (node, mut demand))) = pending.pop_last() {
        if early.compiled.contains_key(&node.0.id) {
            continue;
        } else if is_early && early.keeps(&node) {
            demand = Demand::whole(node.0.schema.as_arrow());
        }
        if let NodeKind::Partition { arrangement, .. } = &node.0.kind {
            demand.columns.extend(arrangement.clone().columns_mut().into_iter().map(|it| *it));
        }
        let mut optimise = |input: &LogicalPlan| {
            let input = match node.0.kind {
                NodeKind::Cache { .. } | NodeKind::Partition { .. } => {
                    planner.optimise(&demand.narrow(input.clone(), node.0.schema.as_arrow())?)
                }
                _ => planner.optimise(input),
            }?;
            note_references(&input, &mut pending).map(|()| input)
        };
        let inputs = node.0.kind.inputs().into_iter().map(&mut optimise).collect::<Result<_>>();
        let inputs = inputs.map_err(|error| planning_failure(error).context(&node.0.label))?;
        done.push(OptimisedNode { node, inputs, demand });
    }
    Ok(done)
}

fn note_references(plan: &LogicalPlan, nodes: &mut BTreeMap<u64, (Node, Demand)>) -> Result<()> {
    for_each_reference(plan, |node, leaf| {
        let (_, demand) = nodes.entry(node.0.id).or_insert_with(|| (node, Demand::default()));
        if let LogicalPlan::TableScan(scan) = leaf {
            demand.add(scan);
        }
    })
}

fn cache(mut plan: Plan, label: String, policy: StoragePolicy) -> Result<Arc<CachedRows>> {
    if find_all(&plan).into_iter().any(reads_round) {
        plan = cache_invariants(plan)?;
    }
    Ok(CachedRows::new(CacheSource::Plan(plan), Some(label), policy))
}

/// A materialized CTE's id, name and body.
type Cte = (MaterializedCteId, String, LogicalPlan);

/// `plan` without the bodies of its materialized CTEs, and those in the order of their definition.
fn take_ctes(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Cte>)> {
    let mut ctes = Vec::new();
    let plan = plan.transform_down_with_subqueries(|mut node| {
        let count = ctes.len();
        while let LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)) = node {
            if reads_outer_work_table(&cte.cte)? {
                return not_impl_err!("a MATERIALIZED CTE that reads the recursive CTE around it");
            }
            ctes.push((cte.id, cte.name, Arc::unwrap_or_clone(cte.cte)));
            node = Arc::unwrap_or_clone(cte.continuation);
        }
        Ok(Transformed::new(node, ctes.len() > count, TreeNodeRecursion::Continue))
    });
    Ok((plan.data()?, ctes))
}

fn reads_outer_work_table(body: &LogicalPlan) -> Result<bool> {
    let (mut defined, mut found) = (HashSet::new(), false);
    body.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::RecursiveQuery(query) => defined.extend([query.name.clone()]),
            LogicalPlan::TableScan(scan) => {
                let source = source_as_provider(&scan.source)?;
                found |= source
                    .downcast_ref::<CteWorkTable>()
                    .is_some_and(|it| !defined.contains(it.name()));
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
