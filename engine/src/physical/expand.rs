//! Several copies of each row, such as one for each grouping set.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Expression, Plan, nullable, properties};

/// What one copy has in one column.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Cell {
    Column(usize),
    Null,
    Number(u64),
}

#[derive(Debug)]
pub(crate) struct ExpandExec {
    input: Plan,
    pub copies: Arc<[Vec<Cell>]>,
    properties: Arc<PlanProperties>,
}

impl ExpandExec {
    /// Each of `copies` has a cell for each field of `schema`.
    pub(crate) fn plan(input: Plan, copies: Vec<Vec<Cell>>, schema: &Schema) -> Plan {
        let properties = properties(nullable(schema), None);
        Arc::new(Self { input, copies: copies.into(), properties })
    }
}

fn copy(rows: &RecordBatch, cells: &[Cell], schema: &SchemaRef) -> Result<RecordBatch> {
    let count = rows.num_rows();
    let columns = cells.iter().zip(schema.fields()).map(|(cell, field)| match *cell {
        Cell::Column(place) => Ok(rows.column(place).clone()),
        Cell::Null => Ok(new_null_array(field.data_type(), count)),
        Cell::Number(number) => cast(&UInt64Array::from_value(number, count), field.data_type()),
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

impl DisplayAs for ExpandExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Expand: {} copies", self.copies.len())
    }
}

impl ExecutionPlan for ExpandExec {
    fn name(&self) -> &str {
        "ExpandExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (copies, properties) = (self.copies.clone(), self.properties.clone());
        Ok(Arc::new(Self { input: children.remove(0), copies, properties }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (copies, schema) = (self.copies.clone(), self.schema());
        let batches = self.input.execute(partition, context)?.map_ok(move |rows| {
            let (copies, schema) = (copies.clone(), schema.clone());
            stream::iter((0..copies.len()).map(move |number| copy(&rows, &copies[number], &schema)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}
