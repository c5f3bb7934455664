//! The operands that meet in one expression.

use std::mem;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{InList, InSubquery, ScalarFunction, SetComparison};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, ScalarUDF, Subquery, cast,
};

use super::plans::{column_types, with_types};
use super::{beside, meet};
use crate::dialect::zeros::null_if;

/// For an expression that is part of no plan.
pub(crate) fn decimals_to_doubles(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    expression.transform_up(|part| convert(part, schema)).data()
}

/// Converts the operands of `expression`, whose own operands have been converted.
pub(super) fn convert(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_changed = match &mut expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if !matches!(op, Operator::And | Operator::Or | Operator::StringConcat) =>
        {
            convert_all(vec![left, right], schema)
        }
        Expr::Between(Between { expr, low, high, .. }) => {
            convert_all(vec![expr, low, high], schema)
        }
        Expr::InList(InList { expr, list, .. }) => {
            convert_all(list.iter_mut().chain([expr.as_mut()]).collect(), schema)
        }
        Expr::Case(case) => convert_case(case, schema),
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            convert_subquery(expr, subquery, schema)?
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => {
            return convert_nullif(call.clone(), schema);
        }
        Expr::ScalarFunction(call) => {
            meeting(&call.func, &call.args, schema).is_some()
                && convert_all(call.args.iter_mut().collect(), schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expression, has_changed))
}

/// Returns whether any operand was cast. An operand with no type is left for DataFusion to report.
pub(super) fn convert_all(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Result<Vec<_>> = operands.iter().map(|operand| operand.get_type(schema)).collect();
    types.is_ok_and(|types| cast_all(operands, &types, &meet(&types)))
}

pub(super) fn cast_all(operands: Vec<&mut Expr>, given: &[DataType], wanted: &[DataType]) -> bool {
    for (operand, (given, wanted)) in operands.into_iter().zip(given.iter().zip(wanted)) {
        if given != wanted {
            *operand = cast(mem::take(operand), wanted.clone());
        }
    }
    given != wanted
}

fn convert_case(case: &mut Case, schema: &DFSchema) -> bool {
    let branches = case.when_then_expr.iter_mut();
    let (mut tests, mut results): (Vec<_>, Vec<_>) =
        branches.map(|(test, result)| (test.as_mut(), result.as_mut())).unzip();
    results.extend(case.else_expr.as_deref_mut());
    let mut has_changed = convert_all(results, schema);
    if let Some(operand) = case.expr.as_deref_mut() {
        tests.push(operand);
        has_changed |= convert_all(tests, schema);
    }
    has_changed
}

/// `value` is compared with the one column of `subquery`, or is a tuple with a member for each.
fn convert_subquery(value: &mut Expr, subquery: &mut Subquery, schema: &DFSchema) -> Result<bool> {
    let columns = column_types(&subquery.subquery);
    let members: Vec<_> = match value {
        Expr::ScalarFunction(tuple) if columns.len() > 1 => tuple.args.iter_mut().collect(),
        value => vec![value],
    };
    let given: Result<Vec<_>> = members.iter().map(|member| member.get_type(schema)).collect();
    let Some(given) = given.ok().filter(|it| it.len() == columns.len()) else { return Ok(false) };
    let (of_members, of_columns): (Vec<_>, Vec<_>) =
        given.iter().zip(&columns).map(|(a, b)| (beside(a, b), beside(b, a))).unzip();
    subquery.subquery = with_types(subquery.subquery.clone(), &of_columns)?;
    Ok(cast_all(members, &given, &of_members) || of_columns != columns)
}

/// `nullif` compares doubles, but gives its first argument in that argument's own type.
fn convert_nullif(mut call: ScalarFunction, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let given = call.args.clone();
    let has_changed = convert_all(call.args.iter_mut().collect(), schema);
    match (&given[..], &call.args[..]) {
        ([value, _], [converted, other]) if value != converted => {
            null_if(converted.clone().eq(other.clone()), value, schema).map(Transformed::yes)
        }
        _ => Ok(Transformed::new_transformed(Expr::ScalarFunction(call), has_changed)),
    }
}

/// Why the floats and decimals among a call's arguments must be converted.
#[derive(PartialEq)]
pub(super) enum Meeting {
    /// DataFusion would cast the one to the other.
    Cast,
    /// It takes the call only once they are converted.
    Refused,
}

/// `None` for a function such as `struct` or `xxhash64`, which takes each argument as it is.
pub(super) fn meeting(
    function: &ScalarUDF,
    arguments: &[Expr],
    schema: &DFSchema,
) -> Option<Meeting> {
    let given: Result<Vec<_>> = arguments.iter().map(|it| it.get_type(schema)).collect();
    let given = given.ok()?;
    let converted = meet(&given);
    if converted == given {
        return None;
    }
    let coerce = |types: &[DataType]| {
        let field = |data_type: &DataType| Arc::new(Field::new("", data_type.clone(), true));
        fields_with_udf(&Vec::from_iter(types.iter().map(field)), function).ok()
    };
    let Some(taken) = coerce(&given) else { return coerce(&converted).map(|_| Meeting::Refused) };
    let mut pairs = given.iter().zip(taken.iter().map(|field| field.data_type()));
    pairs
        .any(|(given, taken)| beside(given, taken) != *given || beside(taken, given) != *taken)
        .then_some(Meeting::Cast)
}
