//! DataFusion's encoding of a window function silently drops its `FILTER` and `IGNORE NULLS`,
//! and its physical form does not show them. So they travel as a call around the first argument.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, Window, WindowFunctionDefinition,
};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::create_window_expr;

use crate::physical::{Expression, window_aggregate, window_function};

const NAME: &str = "batchctl_window_clause";

/// Gives its first argument. A second is the filter; without one, nulls are to be ignored.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Clause(Signature);

pub(crate) fn clause_function() -> Arc<ScalarUDF> {
    Arc::new(Clause(Signature::variadic_any(Volatility::Immutable)).into())
}

impl ScalarUDFImpl for Clause {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(arguments.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}

pub(crate) fn pack_clauses(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let calls = window.window_expr.iter().map(pack).collect();
        let packed =
            Window::try_new_with_schema(calls, window.input.clone(), window.schema.clone());
        packed.map(LogicalPlan::Window).map(Transformed::yes)
    })
    .data()
}

fn pack(call: &Expr) -> Expr {
    let Expr::WindowFunction(mut window) = call.clone().unalias_nested().data else {
        return call.clone();
    };
    let is_aggregate = matches!(window.fun, WindowFunctionDefinition::AggregateUDF(_));
    let ignores_nulls = window.params.null_treatment == Some(NullTreatment::IgnoreNulls);
    let filter = window.params.filter.as_deref().cloned().filter(|_| is_aggregate);
    match window.params.args.first_mut() {
        Some(first) if filter.is_some() || (ignores_nulls && !is_aggregate) => {
            *first = clause_function().call([first.clone()].into_iter().chain(filter).collect());
        }
        _ => return call.clone(),
    }
    let (qualifier, name) = call.qualified_name();
    Expr::WindowFunction(window).alias_qualified(qualifier, name)
}

/// A call with its clauses back in place, and beside it, where they can be seen.
pub(crate) struct WindowCall {
    pub whole: Arc<dyn WindowExpr>,
    pub filter: Option<Expression>,
    /// Of a function that is no aggregate.
    pub ignores_nulls: bool,
}

impl WindowCall {
    pub(crate) fn unpack(call: &Arc<dyn WindowExpr>, input: SchemaRef) -> Result<Self> {
        let (function, mut arguments, ignores_nulls, distinct) =
            match (window_aggregate(call), window_function(call)) {
                (Some(it), _) => (
                    Arc::new(it.fun().clone()).into(),
                    it.expressions(),
                    it.ignore_nulls(),
                    it.is_distinct(),
                ),
                (_, Some(it)) => (it.fun().clone().into(), it.args().to_vec(), true, false),
                _ => return internal_err!("{} is an unknown kind of window function", call.name()),
            };
        let clause = arguments.first().and_then(|first| first.downcast_ref::<ScalarFunctionExpr>());
        let Some(clause) = clause.filter(|it| it.name() == NAME).map(|it| it.args().to_vec())
        else {
            return Ok(Self { whole: call.clone(), filter: None, ignores_nulls: false });
        };
        arguments[0] = clause[0].clone();
        let filter = clause.get(1).cloned();
        let whole = create_window_expr(
            &function,
            call.name().to_owned(),
            &arguments,
            call.partition_by(),
            call.order_by(),
            call.get_window_frame().clone(),
            input,
            ignores_nulls,
            distinct,
            filter.clone(),
        )?;
        Ok(Self { whole, filter, ignores_nulls })
    }
}
