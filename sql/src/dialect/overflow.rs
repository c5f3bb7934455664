//! DataFusion's integer `+`, `-`, `*` and `SUM` wrap around. Ours fail.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::stand_in::{self, StandIn};
use datafusion::physical_expr_common::datum::apply;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

const CHECKED: [(Operator, &str, Kernel); 3] = [
    (Operator::Plus, "checked_add", numeric::add),
    (Operator::Minus, "checked_subtract", numeric::sub),
    (Operator::Multiply, "checked_multiply", numeric::mul),
];

/// An entry of [`CHECKED`] as a function, which constant folding treats as any other.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(usize, Signature);

fn function(index: usize) -> ScalarUDF {
    Checked(index, Signature::any(2, Volatility::Immutable)).into()
}

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    (0..CHECKED.len()).map(function).map(Arc::new)
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        CHECKED[self.0].1
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = arguments.arg_fields;
        let nullable = fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), fields[0].data_type().clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        apply(&call.args[0], &call.args[1], CHECKED[self.0].2)
    }
}

/// Runs after type coercion, when both operands have one type, and before constants are folded.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |node: LogicalPlan| {
            let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            let rewrite_one = |expression: Expr| {
                let name = names.save(&expression);
                let checked = expression.transform_up(|part| check(part, &schema))?;
                Ok(checked.update_data(|expression| name.restore(expression)))
            };
            node.map_expressions(|expression| match expression {
                // Each of its members is a column with a name of its own.
                Expr::GroupingSet(_) => expression.map_children(rewrite_one),
                _ => rewrite_one(expression),
            })
        };
        plan.transform_up_with_subqueries(rewrite).data()
    }
}

fn check(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operator, left, right) = match &expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => (*op, Some(left), right),
        Expr::Negative(operand) => (Operator::Minus, None, operand),
        _ => return Ok(Transformed::no(expression)),
    };
    let Some(index) = CHECKED.iter().position(|(checked, ..)| *checked == operator) else {
        return Ok(Transformed::no(expression));
    };
    let data_type = right.get_type(schema)?;
    let left = left.map_or_else(|| cast(lit(0), data_type.clone()), |left| left.as_ref().clone());
    if !data_type.is_integer() || left.get_type(schema)? != data_type {
        return Ok(Transformed::no(expression));
    }
    Ok(Transformed::yes(function(index).call(vec![left, right.as_ref().clone()])))
}

/// Sums integers in 128 bits, and casts the result back. So only a total that does not fit is
/// an error, whatever the order of the rows. Runs last, since the optimiser adds sums of its own.
pub(crate) fn widen_sums(plan: LogicalPlan) -> Result<LogicalPlan> {
    stand_in::apply(plan, &WideSums)
}

struct WideSums;

impl StandIn for WideSums {
    fn argument(&self, function: &str, given: &Expr, data_type: &DataType) -> Option<Expr> {
        (function == "sum" && data_type.is_integer())
            .then(|| cast(given.clone(), DataType::Decimal128(20, 0)))
    }

    fn result(&self, given: Expr, wanted: &DataType) -> Result<Expr> {
        Ok(cast(given, wanted.clone()))
    }
}
