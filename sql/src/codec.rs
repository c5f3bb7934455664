//! Encodes the operators that DataFusion cannot: our leaves, and recursive queries.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_tables::{Scan, Split};
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::catalog::PinnedTable;
use crate::leaf::{Input, Leaf, ShuffleRead};
use crate::stage::Parcel;
use crate::task::Inputs;

#[derive(Serialize, Deserialize)]
enum Node {
    /// With no splits of its own, it reads those of its task.
    Scan(Scan, Option<Vec<Split>>),
    Shuffle(ShuffleRead),
    Recursive {
        name: String,
        distinct: bool,
    },
    WorkTable(String),
}

pub(crate) fn encode(plan: Plan) -> Result<Bytes> {
    physical_plan_to_bytes_with_extension_codec(plan, &Codec(None))
}

/// The plan with each leaf replaced by this task's share of its input.
pub(crate) fn decode(bytes: &[u8], context: &TaskContext, inputs: Arc<Inputs>) -> Result<Plan> {
    physical_plan_from_bytes_with_extension_codec(bytes, context, &Codec(Some(inputs)))
}

/// DataFusion's encoding of `range` and `generate_series` forgets that a scan wanted no column.
pub(crate) fn keep_series_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::TableScan(scan)
            if node.schema().fields().is_empty()
                && !source_as_provider(&scan.source)?.is::<PinnedTable>() =>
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
                Input::Table { table, scan, whole } => {
                    Node::Scan(scan.clone(), whole.then(|| table.splits(1).concat()))
                }
                Input::Shuffle(read) => Node::Shuffle(read.clone()),
            }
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
