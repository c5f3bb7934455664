//! The few kinds of expression that reads and writes are made of.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use batchctl_functions::{Value, Zone, context, types};
use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Expression, ExpressionKind, Position};
use batchctl_sql::syntax::parse_schema;
use datafusion::common::ScalarValue;

use crate::error::{Error, Exception, Result};

fn expression(kind: ExpressionKind) -> Expression {
    Expression::new(kind, Position::NOWHERE)
}

pub(crate) fn named<'a>(parts: impl IntoIterator<Item = &'a str>) -> Expression {
    expression(ExpressionKind::Name(parts.into_iter().map(Into::into).collect()))
}

pub(crate) fn ordinal(place: usize) -> Expression {
    expression(ExpressionKind::Ordinal(place))
}

pub(crate) fn alias(value: Expression, name: &str) -> Expression {
    expression(ExpressionKind::Alias(value, vec![name.into()]))
}

pub(crate) fn literal(value: impl Into<ScalarValue>) -> Expression {
    Expression::literal(value, Position::NOWHERE)
}

pub(crate) fn cast(value: Expression, to: DataType) -> Expression {
    expression(ExpressionKind::Cast { value, to: to.into(), is_try: false })
}

pub(crate) fn null(of_type: &DataType) -> Expression {
    cast(literal(ScalarValue::Null), of_type.clone())
}

pub(crate) fn call(name: &str, arguments: impl Into<Vec<Expression>>) -> Expression {
    Expression::call(name, arguments, Position::NOWHERE)
}

/// `options` has names and values in turn.
pub(super) fn call_with(
    name: &str,
    mut arguments: Vec<Expression>,
    options: Vec<String>,
) -> Expression {
    if !options.is_empty() {
        arguments.push(call("map", Vec::from_iter(options.into_iter().map(literal))));
    }
    call(name, arguments)
}

/// Calls a function of constants, with no job. Its result must not depend on the time zone.
pub(super) fn evaluate(
    name: &str,
    mut arguments: Vec<Value>,
    options: Vec<String>,
) -> Result<Value> {
    let zone = Zone::named("UTC").ok_or_else(|| Error::unsupported("the time zone UTC"))?;
    let context = context(zone, 0, parse_schema);
    if !options.is_empty() {
        arguments
            .push(context.call("map", Vec::from_iter(options.into_iter().map(Value::literal)))?);
    }
    Ok(context.call(name, arguments)?)
}

/// No file has two columns whose names differ only in case.
pub(crate) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(fold_case(name))) {
        Some(name) => Err(Exception::Analysis
            .because(format!("there are two columns named {name}; rename one"))
            .with_condition("COLUMN_ALREADY_EXISTS")),
        None => Ok(()),
    }
}

pub(super) fn unsuitable(format: impl std::fmt::Display, name: &str, of_type: &DataType) -> Error {
    let of_type = types::sql_name(of_type);
    Exception::Analysis
        .because(format!("{format} cannot hold the column {name} of type {of_type}"))
        .with_condition("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE")
}
