//! Our physical nodes, and small helpers for physical plans.
//!
//! - `leaf`: where a stage's rows come from. `cache`: rows that several leaves read.
//! - `stored`: rows that are in no table. `sorted`: sorting each task's rows.
//! - `repartition`: a step's own choice of tasks. `key_filter`: a filter by another stage's keys.
//! - `top_per_key`: the best rows of each key.
//! - `expand`: several copies of each row.
//! - `sort_merge`: the join that the planner or a task turns to for lack of memory.

mod cache;
pub(crate) mod expand;
pub(crate) mod key_filter;
mod leaf;
mod repartition;
mod sort_merge;
mod sorted;
mod stored;
mod top_per_key;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_shuffle_service::SortKey;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{
    Boundedness, ChildrenPropertiesMode, EmissionType, ReplaceChildrenOptions,
};
use datafusion::physical_plan::expressions::{Column, cast};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{
    ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, WindowExpr,
};

pub use self::cache::RoundPart;
pub(crate) use self::cache::{CacheSource, CachedRows, LoopPlan, StoragePolicy, reads_round};
pub(crate) use self::leaf::{Input, Leaf, ReadMode, ScanMode, ShuffleRead};
pub(crate) use self::repartition::RepartitionRequestExec;
pub use self::repartition::RepartitionScheme;
pub(crate) use self::sort_merge::to_sort_merge_join;
pub(crate) use self::sorted::SortedWithinExec;
pub use self::stored::{RowStore, StoredRows};
pub(crate) use self::stored::{Share, StoredScan};
pub(crate) use self::top_per_key::{Top, TopPerKeyExec};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Expression = Arc<dyn PhysicalExpr>;

pub(crate) fn column(schema: &Schema, index: usize) -> Expression {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn ordering(schema: &Schema, keys: &[SortKey]) -> Option<LexOrdering> {
    LexOrdering::new(
        keys.iter().map(|it| PhysicalSortExpr::new(column(schema, it.column), it.options())),
    )
}

/// DataFusion carries `hashed_by` up through the plan, which is how we know when rows
/// already meet. It counts one partition: that of the task.
pub(crate) fn properties(
    schema: SchemaRef,
    hashed_by: Option<Vec<Expression>>,
) -> Arc<PlanProperties> {
    let unknown = Partitioning::UnknownPartitioning(1);
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        hashed_by.map_or(unknown, |keys| Partitioning::Hash(keys, 1)),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

pub(crate) fn with_children(plan: &Plan, children: Vec<Plan>) -> Result<Plan> {
    let afresh = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    plan.clone().replace_children(children, afresh)
}

/// The first columns of `plan`, under the names of `schema`.
pub(crate) fn renamed(plan: Plan, schema: &Schema) -> Result<Plan> {
    let own = plan.schema();
    let names =
        |schema: &Schema| schema.fields().iter().map(|f| f.name().clone()).collect::<Vec<_>>();
    if names(&own) == names(schema) {
        return Ok(plan);
    }
    let columns = names(schema).into_iter().enumerate().map(|(i, name)| (column(&own, i), name));
    Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
}

/// These columns of `plan`, with the names and types of `schema`.
pub(crate) fn select_as(plan: Plan, columns: &[usize], schema: &Schema) -> Result<Plan> {
    let own = plan.schema();
    let is_in_place = |(place, field): (usize, &Arc<Field>)| {
        let given = own.field(place);
        columns[place] == place
            && (given.name(), given.data_type()) == (field.name(), field.data_type())
    };
    if columns.len() == own.fields().len() && schema.fields().iter().enumerate().all(is_in_place) {
        return Ok(plan);
    }
    let selected = columns.iter().zip(schema.fields()).map(|(index, field)| {
        Ok((cast(column(&own, *index), &own, field.data_type().clone())?, field.name().clone()))
    });
    Ok(Arc::new(ProjectionExec::try_new(selected.collect::<Result<Vec<_>>>()?, plan)?))
}

/// The same columns, any of which may be NULL.
pub fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

/// Every node of this type in `plan`.
pub(crate) fn find_all<T: ExecutionPlan>(plan: &Plan) -> Vec<&T> {
    let below = plan.children().into_iter().flat_map(find_all::<T>);
    plan.downcast_ref().into_iter().chain(below).collect()
}

/// Looks at the node's own expressions, not its children's.
pub(crate) fn has_expression(plan: &Plan, is: impl Fn(&Expression) -> bool) -> Result<bool> {
    let walk = plan.apply_expressions(&mut |expression| {
        let found = expression.exists(|part| Ok(is(part)))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(walk? == TreeNodeRecursion::Stop)
}

pub(crate) fn uses_subquery(plan: &Plan) -> Result<bool> {
    has_expression(plan, is_subquery)
}

pub(crate) fn is_subquery(expression: &Expression) -> bool {
    expression.is::<ScalarSubqueryExpr>()
}

pub(crate) fn evaluate_all(
    expressions: &[Expression],
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    expressions.iter().map(|it| it.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// The calls of `plan`, if it is either of DataFusion's window operators.
pub(crate) fn window_calls(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(|it| it.window_expr());
    bounded.or(plan.downcast_ref::<WindowAggExec>().map(|it| it.window_expr()))
}

/// The function that `call` calls, unless that is an aggregate.
pub(crate) fn window_function(call: &Arc<dyn WindowExpr>) -> Option<&WindowUDFExpr> {
    let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?;
    standard.get_standard_func_expr().as_any().downcast_ref()
}

pub(crate) fn window_aggregate(call: &Arc<dyn WindowExpr>) -> Option<&AggregateFunctionExpr> {
    let plain = call.as_any().downcast_ref::<PlainAggregateWindowExpr>();
    let sliding = call.as_any().downcast_ref::<SlidingAggregateWindowExpr>();
    plain.map(|it| it.get_aggregate_expr()).or(sliding.map(|it| it.get_aggregate_expr()))
}
