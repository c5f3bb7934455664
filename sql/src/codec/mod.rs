//! Encodes the operators that DataFusion cannot: our own, and recursive queries. Also makes
//! up for what its encoding drops without a word, which a new DataFusion version may change.
//!
//! - `conditions`: `AND` and `OR` whose operands guard each other.
//! - `windows`: the clauses of a window function.

mod conditions;
mod windows;

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_tables::Scan;
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion_proto::bytes::physical_plan_from_bytes_with_proto_converter;
use datafusion_proto::physical_plan::{
    DefaultPhysicalProtoConverter, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use prost::Message;
use serde::{Deserialize, Serialize};

pub(crate) use self::windows::clause_function;
use crate::catalog::PinnedTable;
use crate::leaf::{Input, Leaf, Portion, ShuffleRead};
use crate::operators::{Call, OperatorExec};
use crate::queries::SharedStep;
use crate::stage::{Parcel, Splits};
use crate::task::Inputs;
use crate::{Expression, Plan};

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Scan, Splits),
    Shuffle(ShuffleRead),
    Recursive { name: String, distinct: bool },
    WorkTable(String),
    Operator(Box<Call>),
}

pub(crate) fn encode(plan: Plan) -> Result<Bytes> {
    Ok(Converter::default().execution_plan_to_proto(&plan, &Codec(None))?.encode_to_vec().into())
}

/// Gives the same bytes for the same plan, by which a new leader knows a stage again. It leaves
/// out dynamic filters, whose ids are random: the worker makes its own.
///
/// Decoding is also the one time that every expression of every operator passes by, so that is when
/// conditions are guarded.
#[derive(Default)]
struct Converter {
    is_decoding_filter: Cell<bool>,
}

impl PhysicalProtoConverterExtension for Converter {
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        let mut node =
            PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self)?;
        match &mut node.physical_plan_type {
            Some(PhysicalPlanType::Sort(sort)) => sort.dynamic_filter = None,
            Some(PhysicalPlanType::Aggregate(aggregate)) => aggregate.dynamic_filter = None,
            _ => {}
        }
        Ok(node)
    }

    fn physical_expr_to_proto(
        &self,
        expression: &Expression,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        DefaultPhysicalProtoConverter {}.physical_expr_to_proto(expression, codec)
    }

    fn proto_to_execution_plan(
        &self,
        node: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<Plan> {
        let is_filter = matches!(node.physical_plan_type, Some(PhysicalPlanType::Filter(_)));
        let parent_is_filter = self.is_decoding_filter.replace(is_filter);
        let plan = self.default_proto_to_execution_plan(node, context);
        self.is_decoding_filter.set(parent_is_filter);
        plan
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<Expression> {
        let whole =
            DefaultPhysicalProtoConverter {}.proto_to_physical_expr(node, schema, context)?;
        conditions::guard(whole, schema, self.is_decoding_filter.get())
    }
}

/// The plan with each leaf replaced by this task's share of its input.
pub(crate) fn decode(bytes: &[u8], context: &TaskContext, inputs: Arc<Inputs>) -> Result<Plan> {
    let (codec, converter) = (Codec(Some(inputs)), Converter::default());
    let plan = physical_plan_from_bytes_with_proto_converter(bytes, context, &codec, &converter);
    plan?.transform_up(windows::unpack_clauses).data()
}

/// The same plan, in a form whose physical plan survives encoding.
pub(crate) fn make_encodable(plan: LogicalPlan) -> Result<LogicalPlan> {
    windows::pack_clauses(plan)?.transform_up_with_subqueries(|node| match &node {
        // These would arrive as no set at all, and give no row.
        LogicalPlan::Aggregate(Aggregate { group_expr, .. })
            if matches!(&group_expr[..], [Expr::GroupingSet(sets)] if sets.distinct_expr().is_empty()) =>
        {
            not_impl_err!("grouping sets that are all empty; leave out GROUP BY")
        }
        // For `range` and `generate_series`, it is forgotten that the scan wanted no column.
        LogicalPlan::TableScan(scan)
            if node.schema().fields().is_empty()
                && !source_as_provider(&scan.source).is_ok_and(|it| it.is::<PinnedTable>() || it.is::<SharedStep>()) =>
        {
            let whole =
                LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), None)?;
            whole.project(Vec::<Expr>::new())?.build().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    })
    .data()
}

#[derive(Debug)]
struct Codec(Option<Arc<Inputs>>);

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        buffer: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some(leaf) = plan.downcast_ref::<Leaf>() {
            match &leaf.input {
                Input::Table { files, scan, portion } => {
                    let splits = match (portion, files.buckets()) {
                        (Portion::Splits, _) => Splits::OfTask,
                        (Portion::Whole, _) => Splits::These(files.splits(1).concat()),
                        (Portion::Buckets, Some((_, splits))) => Splits::ByPartition(splits),
                        (Portion::Buckets, None) => return internal_err!("there are no buckets"),
                    };
                    Node::Scan(scan.clone(), splits)
                }
                Input::Shuffle(read) => Node::Shuffle(read.clone()),
                Input::Deferred(_) => return internal_err!("a stage reads what has not run"),
            }
        } else if let Some(operator) = plan.downcast_ref::<OperatorExec>() {
            Node::Operator(Call::clone(&operator.call).into())
        } else if let Some(query) = plan.downcast_ref::<RecursiveQueryExec>() {
            Node::Recursive { name: query.name().to_owned(), distinct: query.is_distinct() }
        } else if let Some(table) = plan.downcast_ref::<WorkTableExec>() {
            Node::WorkTable(table.name().to_owned())
        } else {
            return not_impl_err!("{} cannot be sent to a worker", plan.name());
        };
        buffer.extend(Parcel::new(node, plan.schema()).encode()?);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        children: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Parcel { content, schema, .. } = Parcel::decode(bytes)?;
        match (content, &self.0, children) {
            (Node::Scan(scan, splits), Some(inputs), []) => {
                inputs.scan(scan, splits, schema, context)
            }
            (Node::Shuffle(read), Some(inputs), []) => inputs.shuffle(read, schema),
            (Node::Operator(call), Some(inputs), _) => {
                let operator = OperatorExec::new(*call, children.to_vec(), schema);
                Ok(Arc::new(operator.within(inputs.surroundings.clone())))
            }
            (Node::WorkTable(name), _, []) => Ok(Arc::new(WorkTableExec::new(name, schema, None)?)),
            (Node::Recursive { name, distinct }, _, [first, next]) => {
                let next = restore_projection(next.clone(), &name, &schema)?;
                Ok(Arc::new(RecursiveQueryExec::try_new(
                    name,
                    schema,
                    first.clone(),
                    next,
                    distinct,
                )?))
            }
            _ => internal_err!("a stage's plan is malformed"),
        }
    }
}

/// A work table shows which columns it gives, but not where they are in its query's rows.
fn restore_projection(term: Plan, name: &str, rows: &SchemaRef) -> Result<Plan> {
    term.transform_up(|plan| {
        let is_ours = plan.downcast_ref::<WorkTableExec>().is_some_and(|it| it.name() == name);
        if !is_ours {
            return Ok(Transformed::no(plan));
        }
        let (mut fields, mut projection) = (rows.fields().to_vec(), Vec::new());
        for field in plan.schema().fields() {
            let index = rows.index_of(field.name())?;
            fields[index] = field.clone();
            projection.push(index);
        }
        let table =
            WorkTableExec::new(name.into(), Arc::new(Schema::new(fields)), Some(projection));
        Ok(Transformed::yes(Arc::new(table?) as Plan))
    })
    .data()
}
