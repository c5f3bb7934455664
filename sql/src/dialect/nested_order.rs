//! An aggregate's `ORDER BY` a struct or a list, which `DISTINCT ON` becomes too. Between batches
//! DataFusion places a NULL inside such a key otherwise than within one, so the result would depend
//! on how the rows were split. Here they are ordered by the bytes that a sort compares.

use std::sync::Arc;

use arrow::array::LargeBinaryArray;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};

/// Takes a key, whether it descends, and whether its NULLs come first.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SortBytes(Signature);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(SortBytes(Signature::any(3, Volatility::Immutable)).into())
}

/// For an optimised plan.
pub(crate) fn order_by_bytes(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
        let (rows, names) = (aggregate.input.schema().clone(), NamePreserver::new(&node));
        node.map_expressions(|call| {
            let name = names.save(&call);
            Ok(call.transform_up(|part| rewrite(part, &rows))?.update_data(|it| name.restore(it)))
        })
    })
    .data()
}

fn rewrite(part: Expr, rows: &DFSchema) -> Result<Transformed<Expr>> {
    let mut call = match part {
        // With DISTINCT the key must be the argument itself, which is sorted once, at the end.
        Expr::AggregateFunction(call) if !call.params.distinct => call,
        other => return Ok(Transformed::no(other)),
    };
    let mut has_changed = false;
    for key in &mut call.params.order_by {
        let data_type = key.expr.get_type(rows)?;
        if data_type.is_nested() && RowConverter::supports_fields(&[SortField::new(data_type)]) {
            let arguments = vec![key.expr.clone(), lit(!key.asc), lit(key.nulls_first)];
            (*key, has_changed) = (function().call(arguments).sort(true, false), true);
        }
    }
    Ok(Transformed::new_transformed(Expr::AggregateFunction(call), has_changed))
}

impl ScalarUDFImpl for SortBytes {
    fn name(&self) -> &str {
        "batchctl_sort_bytes"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let flag = |index: usize| match call.args[index] {
            ColumnarValue::Scalar(ScalarValue::Boolean(Some(flag))) => Ok(flag),
            _ => internal_err!("{} is batchctl's own", self.name()),
        };
        let options = SortOptions { descending: flag(1)?, nulls_first: flag(2)? };
        let keys = call.args[0].to_array(call.number_rows)?;
        let field = SortField::new_with_options(keys.data_type().clone(), options);
        let rows = RowConverter::new(vec![field])?.convert_columns(&[keys])?;
        Ok(ColumnarValue::Array(Arc::new(LargeBinaryArray::from_iter_values(&rows))))
    }
}
