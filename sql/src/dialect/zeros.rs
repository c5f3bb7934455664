//! -0.0 equals 0.0. DataFusion's `=` knows that, but its `nullif` and its `CASE` with an operand
//! compare bits. So for floats they are spelt out with `=`.

use std::mem;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit, when};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite::map_parts;

/// Runs after type coercion, when the values that are compared have one type.
#[derive(Debug)]
pub(super) struct EqualZeros;

impl AnalyzerRule for EqualZeros {
    fn name(&self) -> &str {
        "equal_zeros"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| map_parts(node, spell_out)).data()
    }
}

fn spell_out(mut part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // The value is then computed more than once, so it must not be random.
    let applies = |value: &Expr| {
        value.get_type(schema).is_ok_and(|it| it.is_floating()) && !value.is_volatile()
    };
    match &mut part {
        Expr::ScalarFunction(call) if call.name() == "nullif" && applies(&call.args[0]) => {
            let value = &call.args[0];
            null_if(value.clone().eq(call.args[1].clone()), value, schema).map(Transformed::yes)
        }
        Expr::Case(case) => {
            let Some(operand) = case.expr.take_if(|operand| applies(operand)) else {
                return Ok(Transformed::no(part));
            };
            for (test, _) in &mut case.when_then_expr {
                **test = operand.as_ref().clone().eq(mem::take(test.as_mut()));
            }
            Ok(Transformed::yes(part))
        }
        _ => Ok(Transformed::no(part)),
    }
}

pub(super) fn null_if(condition: Expr, value: &Expr, schema: &DFSchema) -> Result<Expr> {
    when(condition, lit(ScalarValue::try_from(value.get_type(schema)?)?)).otherwise(value.clone())
}
