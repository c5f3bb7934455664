//! DataFusion's SQL planner acts on types before there is a plan to convert.
//!
//! It casts the cells of `VALUES`, and a cast that it adds looks like one that the user wrote. So a
//! cell that may be a cast to a decimal is wrapped in a `coalesce` of one argument.
//!
//! It also refuses a recursive CTE whose terms differ in type. So their select lists are wrapped in
//! a marker, and converted as they are planned.
//!
//! And it refuses to look for a decimal in a list or a map of doubles, or the reverse. Such calls are
//! converted as they are planned too.

use std::convert::Infallible;
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr,
};
use datafusion::logical_expr::{
    ExprSchemable, GetFieldAccess, ScalarUDF, Volatility, create_udf, lit,
};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments,
    GroupByExpr, Ident, Query, SelectItem, SetExpr, Statement, Value, VisitMut, VisitorMut,
};

use super::expressions::{Meeting, convert_all, decimals_to_doubles, meeting};

/// Users' names are folded to lower case, so no user can call it.
const MARKER: &str = "CONVERT EARLY";

pub(in crate::dialect) fn marker() -> Arc<ScalarUDF> {
    let run = Arc::new(|_: &[_]| internal_err!("{MARKER} is only for planning"));
    Arc::new(create_udf(MARKER, Vec::new(), DataType::Null, Volatility::Immutable, run))
}

#[derive(Debug)]
pub(in crate::dialect) struct EarlyConversion;

impl ExprPlanner for EarlyConversion {
    fn plan_scalar(
        &self,
        mut call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        if call.func.name() == MARKER {
            return decimals_to_doubles(call.args.remove(0), schema).map(PlannerResult::Planned);
        }
        if meeting(&call.func, &call.args, schema) == Some(Meeting::Refused) {
            convert_all(call.args.iter_mut().collect(), schema);
        }
        Ok(PlannerResult::Original(call))
    }

    fn plan_binary_op(
        &self,
        mut pair: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_list = |side: &_| ExprSchemable::get_type(side, schema).is_ok_and(|it| it.is_list());
        if pair.op == BinaryOperator::StringConcat && (is_list(&pair.left) || is_list(&pair.right))
        {
            convert_all(vec![&mut pair.left, &mut pair.right], schema);
        }
        Ok(PlannerResult::Original(pair))
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::ListIndex { key } = &mut access.field_access
            && matches!(access.expr.get_type(schema), Ok(DataType::Map(..)))
        {
            // The key of a map must stay a literal.
            let literal = key.as_literal().cloned();
            if convert_all(vec![&mut access.expr, key], schema)
                && let Some(literal) = literal
            {
                **key = lit(literal.cast_to(&key.get_type(schema)?)?);
            }
        }
        Ok(PlannerResult::Original(access))
    }
}

pub(in crate::dialect) fn mark(statement: &mut Statement) {
    let ControlFlow::Continue(()) = statement.visit(&mut Queries);
}

struct Queries;

impl VisitorMut for Queries {
    type Break = Infallible;

    /// `= ANY (list)` becomes a call that no planner is asked about.
    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = expression
            && !matches!(**right, Expr::Subquery(_))
        {
            wrap(expression, MARKER);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        for_each_term(&mut query.body, mark_cells);
        let recursive = query.with.iter_mut().filter(|with| with.recursive);
        for cte in recursive.flat_map(|with| &mut with.cte_tables) {
            if matches!(*cte.query.body, SetExpr::SetOperation { .. }) {
                for_each_term(&mut cte.query.body, mark_select_list);
            }
        }
        ControlFlow::Continue(())
    }
}

fn for_each_term(body: &mut SetExpr, mark: fn(&mut SetExpr)) {
    let mut pending = vec![body];
    while let Some(next) = pending.pop() {
        match next {
            SetExpr::SetOperation { left, right, .. } => pending.extend([&mut **left, right]),
            term => mark(term),
        }
    }
}

fn mark_cells(term: &mut SetExpr) {
    let SetExpr::Values(values) = term else { return };
    let cells = values.rows.iter_mut().flat_map(|row| &mut row.content);
    for cell in cells.filter(|cell| !matches!(cell, Expr::Value(_))) {
        let text = cell.to_string().to_uppercase();
        if text.contains("DEC") || text.contains("NUMERIC") {
            wrap(cell, "coalesce");
        }
    }
}

fn mark_select_list(term: &mut SetExpr) {
    let select = match term {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) if query.order_by.is_none() => {
            return for_each_term(&mut query.body, mark_select_list);
        }
        _ => return,
    };
    // An item must stay equal to the key of `GROUP BY` that it repeats.
    if !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty()) {
        return;
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
            wrap(expr, MARKER);
        }
    }
}

fn wrap(expression: &mut Expr, function: &str) {
    let argument = mem::replace(expression, Expr::value(Value::Null));
    *expression = Expr::Function(Function {
        name: vec![Ident::with_quote('"', function)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: vec![FunctionArg::Unnamed(argument.into())],
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    });
}
