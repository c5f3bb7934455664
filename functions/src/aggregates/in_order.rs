//! The sum and the average of doubles over all rows, added one after another as Spark adds them.
//!
//! DataFusion does so for groups. With no groups it adds several at once, which rounds differently.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, UInt64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, Signature,
    Volatility,
};

use crate::rewrite::map_parts;

#[derive(Debug, PartialEq, Eq, Hash)]
struct InOrder {
    is_average: bool,
    signature: Signature,
}

pub(super) fn function(is_average: bool) -> Arc<AggregateUDF> {
    Arc::new(InOrder { is_average, signature: Signature::any(1, Volatility::Immutable) }.into())
}

/// The same plan, with these in place of DataFusion's. It comes after the optimiser, whose rules know
/// those by name, and may give them groups.
pub fn add_doubles_in_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(totals) = &node else { return Ok(Transformed::no(node)) };
        if !totals.group_expr.is_empty() || totals.aggr_expr.iter().any(has_distinct) {
            return Ok(Transformed::no(node));
        }
        map_parts(node, |mut part, columns| {
            if let Expr::AggregateFunction(call) = &mut part
                && matches!(call.func.name(), "sum" | "avg")
                && call.params.order_by.is_empty()
                && let [value] = &call.params.args[..]
                && value.get_type(columns)? == DataType::Float64
            {
                call.func = function(call.func.name() == "avg");
                return Ok(Transformed::yes(part));
            }
            Ok(Transformed::no(part))
        })
    })
    .data()
}

/// The totals beside such a call are computed for groups first.
fn has_distinct(total: &Expr) -> bool {
    let is_distinct =
        |it: &Expr| Ok(matches!(it, Expr::AggregateFunction(it) if it.params.distinct));
    total.exists(is_distinct).unwrap_or(true)
}

impl AggregateUDFImpl for InOrder {
    fn name(&self) -> &str {
        if self.is_average { "batchctl_avg_in_order" } else { "batchctl_sum_in_order" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part, of| Arc::new(Field::new(format_state_name(call.name, part), of, true));
        Ok(vec![field("sum", DataType::Float64), field("count", DataType::UInt64)])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total { is_average: self.is_average, sum: 0.0, count: 0 }))
    }
}

#[derive(Debug)]
struct Total {
    is_average: bool,
    sum: f64,
    count: u64,
}

impl Total {
    fn add(&mut self, values: &ArrayRef) {
        let values = values.as_primitive::<Float64Type>();
        self.sum = match values.null_count() {
            0 => values.values().iter().fold(self.sum, |sum, it| sum + it),
            _ => values.iter().flatten().fold(self.sum, |sum, it| sum + it),
        };
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0]);
        self.count += (values[0].len() - values[0].null_count()) as u64;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(&states[0]);
        self.count += states[1].as_primitive::<UInt64Type>().iter().flatten().sum::<u64>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.sum.into(), self.count.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = if self.is_average { self.sum / self.count as f64 } else { self.sum };
        Ok((self.count > 0).then_some(total).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
