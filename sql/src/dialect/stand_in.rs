//! An aggregate or a window function that works on another type than it was given.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Window, WindowFunctionDefinition,
};

pub(super) trait StandIn {
    /// What `function` is to take in place of its only argument, if anything.
    fn argument(&self, function: &str, given: &Expr, data_type: &DataType) -> Option<Expr>;

    /// From what it then gives to what it should have.
    fn result(&self, given: Expr, wanted: &DataType) -> Result<Expr>;
}

/// The plan's columns keep their names and types.
pub(super) fn apply(plan: LogicalPlan, how: &impl StandIn) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let change_all = |calls: &[Expr], input: &LogicalPlan| -> Result<Vec<Expr>> {
            calls.iter().map(|call| change(call.clone(), input.schema(), how)).collect()
        };
        let changed = match &node {
            LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
                let calls = change_all(aggr_expr, input)?;
                (calls != *aggr_expr).then(|| {
                    Aggregate::try_new(input.clone(), group_expr.clone(), calls)
                        .map(LogicalPlan::Aggregate)
                })
            }
            LogicalPlan::Window(Window { input, window_expr, .. }) => {
                let calls = change_all(window_expr, input)?;
                (calls != *window_expr)
                    .then(|| Window::try_new(calls, input.clone()).map(LogicalPlan::Window))
            }
            _ => None,
        };
        let Some(changed) = changed.transpose()? else { return Ok(Transformed::no(node)) };
        let restore = |(column, (qualifier, field)): (_, (Option<&_>, &FieldRef))| {
            let column = Expr::Column(column);
            if column.get_type(changed.schema())? == *field.data_type() {
                return Ok(column);
            }
            Ok(how
                .result(column, field.data_type())?
                .alias_qualified(qualifier.cloned(), field.name()))
        };
        let columns = changed.schema().columns().into_iter().zip(node.schema().iter());
        let columns = columns.map(restore).collect::<Result<_>>()?;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, changed.into())?)))
    })
    .data()
}

fn change(call: Expr, schema: &DFSchema, how: &impl StandIn) -> Result<Expr> {
    let mut changed = call.clone().unalias_nested().data;
    let (function, arguments) = match &mut changed {
        Expr::AggregateFunction(aggregate) => (&aggregate.func, &mut aggregate.params.args),
        Expr::WindowFunction(window) => match &window.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &mut window.params.args),
            _ => return Ok(call),
        },
        _ => return Ok(call),
    };
    let [argument] = &mut arguments[..] else { return Ok(call) };
    match how.argument(function.name(), argument, &argument.get_type(schema)?) {
        Some(other) => *argument = other,
        None => return Ok(call),
    }
    let (qualifier, name) = call.qualified_name();
    Ok(changed.alias_qualified(qualifier, name))
}
