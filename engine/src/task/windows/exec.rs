//! Our window operator: it marks where partitions end, and runs the steps of each function.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use batchctl_shuffle_service::SpillSpace;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexRequirement, OrderingRequirements};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    WindowExpr,
};
use futures::StreamExt;

use super::boundaries;
use super::calls::Function;
use super::steps::Steps;
use crate::physical::{Expression, Plan};

/// The calls have the same keys.
type Calls = Arc<[(Function, Arc<dyn WindowExpr>)]>;

#[derive(Debug)]
pub(super) struct WindowExec {
    input: Plan,
    calls: Calls,
    order: Option<LexRequirement>,
    spill: SpillSpace,
    properties: Arc<PlanProperties>,
}

impl WindowExec {
    pub(super) fn new(
        input: Plan,
        calls: Calls,
        order: Option<LexRequirement>,
        spill: SpillSpace,
    ) -> Result<Self> {
        let given = input.schema();
        let fields = given.fields().iter().cloned().map(Ok);
        let fields = fields.chain(calls.iter().map(|(_, call)| call.field()));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new_with_metadata(fields, given.metadata().clone()));
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema).extend(input.equivalence_properties().clone())?,
            input.output_partitioning().clone(),
            input.pipeline_behavior(),
            input.boundedness(),
        ));
        // A window with no keys numbers the rows as they come, so a sort below it must stay.
        let order = order.or_else(|| input.output_ordering().cloned().map(Into::into));
        Ok(Self { input, calls, order, spill, properties })
    }
}

impl DisplayAs for WindowExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.calls.iter().map(|(_, call)| call.name()).collect();
        write!(f, "WindowExec: [{}]", names.join(", "))
    }
}

/// It does not say that it keeps the order of its rows, or DataFusion would move a later sort
/// below it, in the place of the one that it needs.
impl ExecutionPlan for WindowExec {
    fn name(&self) -> &str {
        "WindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order.clone().map(Into::into)]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let all = self.calls.iter().map(|(_, call)| call.all_expressions());
        let all = all.flat_map(|it| [it.args, it.partition_by_exprs, it.order_by_exprs]);
        all.flatten().apply_until_stop(|expression| visit(&expression))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (calls, order, spill) = (self.calls.clone(), self.order.clone(), self.spill.clone());
        Ok(Arc::new(Self::new(children.remove(0), calls, order, spill)?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (keys, width) = (&self.calls[0].1, self.input.schema().fields().len());
        let has_peers = self.calls.iter().any(|(function, _)| function.needs_peers());
        let order = keys.order_by().iter().filter(|_| has_peers).map(|key| key.expr.clone());
        let rows = self.input.execute(partition, context.clone())?;
        let rows = boundaries::mark(rows.boxed(), keys.partition_by().to_vec(), order.collect());
        let mut steps = Steps::new(rows, width, context, self.spill.clone());
        let mut columns = Vec::from_iter(0..width);
        for (function, _) in self.calls.iter() {
            columns.push(function.add_to(&mut steps)?);
        }
        let schema = self.schema();
        let rows = steps.finish().map(move |batch| {
            let batch = batch?;
            let columns = columns.iter().map(|it| batch.column(*it).clone()).collect();
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
