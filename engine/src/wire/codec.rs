//! Encodes the operators that DataFusion cannot: our own, and recursive queries. Also makes
//! up for what its encoding drops without a word, which a new DataFusion version may change.

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_bus::StageId;
use batchctl_functions::{Sequences, describe_kernel, restore_kernel};
use batchctl_shuffle_service::SortKey;
use batchctl_tables::Scan;
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_datafusion_err, internal_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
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

use super::{Splits, conditions};
use crate::operators::{Call, OperatorContext, OperatorExec};
use crate::payload::Payload;
use crate::physical::expand::{Cell as ExpandCell, ExpandExec};
use crate::physical::key_filter::KeyFilterExec;
use crate::physical::{
    Expression, Input, Leaf, Plan, ScanMode, ShuffleRead, SortedWithinExec, StoredScan, Top,
    TopPerKeyExec,
};

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Scan, Splits),
    /// Its attachment follows it in the payload.
    Stored(StoredScan),
    Shuffle(ShuffleRead),
    Recursive {
        name: String,
        distinct: bool,
    },
    WorkTable(String),
    Operator(Box<Call>),
    /// Its keys are the payload's expressions.
    KeyFilter(StageId),
    SortedWithin(Vec<SortKey>),
    TopPerKey(Top),
    Expand(Vec<Vec<ExpandCell>>),
}

/// What a task puts in the place of a plan's leaves.
pub(crate) trait TaskInputs: std::fmt::Debug + Send + Sync {
    fn scan(
        &self,
        scan: Scan,
        splits: Splits,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Plan>;

    fn stored(&self, scan: StoredScan, schema: SchemaRef) -> Result<Plan>;

    fn shuffle(self: Arc<Self>, read: ShuffleRead, schema: SchemaRef) -> Result<Plan>;

    fn operator_context(&self) -> Arc<OperatorContext>;

    fn sequences(&self) -> Arc<Sequences>;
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

/// The plan with each leaf replaced by this task's share of its input. Its windows' clauses are
/// still packed.
pub(crate) fn decode(
    bytes: &[u8],
    context: &TaskContext,
    inputs: Arc<dyn TaskInputs>,
) -> Result<Plan> {
    let (codec, converter) = (Codec(Some(inputs)), Converter::default());
    physical_plan_from_bytes_with_proto_converter(bytes, context, &codec, &converter)
}

#[derive(Debug)]
struct Codec(Option<Arc<dyn TaskInputs>>);

impl PhysicalExtensionCodec for Codec {
    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if let Some((settings, result)) = describe_kernel(function) {
            let schema = Arc::new(Schema::new(vec![Field::new("", result.clone(), true)]));
            buffer.extend(Payload { content: settings, schema, plans: Vec::new() }.encode()?);
        } else if Sequences::serves(function.name()) {
            // With no bytes, DataFusion would look for the function in the session.
            buffer.push(0);
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        if let Some(function) = self.0.as_ref().and_then(|it| it.sequences().function(name)) {
            return Ok(function);
        } else if bytes.is_empty() {
            return internal_err!("a stage calls {name}, which is no function of this build");
        }
        let Payload { content, schema, .. } = Payload::decode(bytes)?;
        restore_kernel(name, content, schema.field(0).data_type().clone())
    }

    fn try_encode(
        &self,
        plan: Plan,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut expressions = Vec::new();
        let node = if let Some(leaf) = plan.downcast_ref::<Leaf>() {
            match &leaf.input {
                Input::Table { files, scan, mode } => {
                    let splits = match (mode, files.buckets()) {
                        (ScanMode::Splits, _) => Splits::OfTask,
                        (ScanMode::Whole, _) => Splits::These(files.splits(1).concat()),
                        (ScanMode::Buckets, Some((_, splits))) => Splits::ByPartition(splits),
                        (ScanMode::Buckets, None) => return internal_err!("there are no buckets"),
                    };
                    Node::Scan(scan.clone(), splits)
                }
                Input::Stored { rows, columns, is_shared_out } => {
                    let mut store = rows.store.clone();
                    expressions.extend(store.attachment().cloned());
                    Node::Stored(StoredScan {
                        store,
                        columns: columns.clone(),
                        is_shared_out: *is_shared_out,
                    })
                }
                Input::Shuffle(read) => Node::Shuffle(read.clone()),
                Input::Cache(..) | Input::Round(_) => {
                    return internal_err!("a stage reads rows that have not been computed");
                }
            }
        } else if let Some(operator) = plan.downcast_ref::<OperatorExec>() {
            Node::Operator(Call::clone(&operator.call).into())
        } else if let Some(filter) = plan.downcast_ref::<KeyFilterExec>() {
            for key in &filter.keys {
                expressions
                    .push(converter.physical_expr_to_proto(key, self)?.encode_to_vec().into());
            }
            Node::KeyFilter(filter.stage)
        } else if let Some(sorted) = plan.downcast_ref::<SortedWithinExec>() {
            Node::SortedWithin(sorted.keys.clone())
        } else if let Some(thinned) = plan.downcast_ref::<TopPerKeyExec>() {
            Node::TopPerKey(thinned.top.clone())
        } else if let Some(expand) = plan.downcast_ref::<ExpandExec>() {
            Node::Expand(expand.copies.to_vec())
        } else if let Some(query) = plan.downcast_ref::<RecursiveQueryExec>() {
            Node::Recursive { name: query.name().to_owned(), distinct: query.is_distinct() }
        } else if let Some(table) = plan.downcast_ref::<WorkTableExec>() {
            Node::WorkTable(table.name().to_owned())
        } else {
            return not_impl_err!("{} cannot be sent to a worker", plan.name());
        };
        buffer
            .extend(Payload { content: node, schema: plan.schema(), plans: expressions }.encode()?);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        children: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Payload { content, schema, plans: expressions } = Payload::decode(bytes)?;
        match (content, &self.0, children) {
            (Node::Scan(scan, splits), Some(inputs), []) => {
                inputs.scan(scan, splits, schema, context)
            }
            (Node::Stored(mut scan), Some(inputs), []) => {
                if let Some(attachment) = scan.store.attachment() {
                    *attachment = expressions.into_iter().next().unwrap_or_default();
                }
                inputs.stored(scan, schema)
            }
            (Node::Shuffle(read), Some(inputs), []) => inputs.clone().shuffle(read, schema),
            (Node::Operator(call), Some(inputs), _) => {
                let operator = OperatorExec::new(*call, children.to_vec(), schema);
                Ok(Arc::new(operator.within(inputs.operator_context())))
            }
            (Node::KeyFilter(stage), _, [input]) => {
                let context = PhysicalPlanDecodeContext::new(context, self);
                let decode = |bytes| {
                    let key = PhysicalExprNode::decode(bytes)
                        .map_err(|error| internal_datafusion_err!("{error}"))?;
                    converter.proto_to_physical_expr(&key, &schema, &context)
                };
                let keys = expressions.into_iter().map(decode).collect::<Result<_>>()?;
                Ok(Arc::new(KeyFilterExec { stage, keys, selectivity: 1.0, input: input.clone() }))
            }
            (Node::SortedWithin(keys), _, [input]) => {
                Ok(Arc::new(SortedWithinExec { input: input.clone(), keys }))
            }
            (Node::TopPerKey(top), _, [input]) => {
                Ok(Arc::new(TopPerKeyExec { input: input.clone(), top }))
            }
            (Node::Expand(copies), _, [input]) => {
                Ok(ExpandExec::plan(input.clone(), copies, &schema))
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
