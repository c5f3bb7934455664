//! Spark's `CAST`.
//!
//! - `rules`: which casts there are, and which of them Arrow does as Spark does.
//! - `nested`: arrays, maps and structs. `temporal`: dates, timestamps and intervals.
//! - `numbers`: between numbers and booleans. `parsing`: from text. `printing`: to text.
//! - `decimals`: the digits of a decimal. `pretty`: any value as `show()` prints it.
//! - `variant`: the type that holds a value of any other, and its functions.

pub(crate) mod decimals;
mod nested;
mod numbers;
mod parsing;
mod pretty;
mod printing;
mod rules;
mod temporal;
pub(crate) mod variant;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, cast as arrow_cast};

pub(crate) use self::parsing::float as parse_float;
pub(crate) use self::printing::{decimal_text, double_text, float_text};
pub(crate) use self::rules::allows as allows_cast;
use crate::binding::{Context, Input, Kind, Mode, Registry, Value};
use crate::raise;
use crate::types::{
    self, BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, IntervalField, IntervalFields,
    SMALLINT, STRING, TINYINT, canonical, is_variant,
};

pub(crate) fn register(registry: &mut Registry) {
    registry.kernel("cast", run);
    // A table's column takes no value that overflows, whatever the mode. The second has its type.
    registry.function("#store", |call| {
        let [value, model] = call.take()?;
        call.in_mode(Mode::Ansi).cast(value, &model.data_type)
    });
    pretty::register(registry);
    let integers = [TINYINT, SMALLINT, INT, BIGINT];
    let others = [BOOLEAN, FLOAT, DOUBLE, STRING, BINARY, DATE, types::timestamp()];
    let named = integers.into_iter().chain(others).map(|it| (types::name_of(&it, None), it));
    for (name, to) in named.chain([("decimal".into(), DataType::Decimal128(10, 0))]) {
        registry.of_kind(Kind::Scalar, &name, move |call| {
            let [value] = call.take()?;
            let name = value.name.clone();
            Ok(call.cast(value, &to)?.named(name))
        });
    }
}

pub(crate) fn bind(
    context: &Context,
    value: Value,
    to: &DataType,
    to_fields: Option<IntervalFields>,
) -> Result<Value> {
    let (from, from_fields) = (&value.data_type, value.interval_fields);
    let is_null = from.is_null() && matches!(value.expr, Expr::Literal(..));
    if is_null {
        return Value::null(to);
    } else if from == to && (to_fields.is_none() || to_fields == from_fields) {
        return Ok(value);
    }
    let (own, wanted) = (canonical(from), canonical(to));
    if !rules::allows(&own, &wanted, context.mode) {
        let (from, to) = (value.type_name(), types::name_of(to, to_fields).to_uppercase());
        let hint =
            if rules::allows(&own, &wanted, Mode::Legacy) { " while sql.ansi is on" } else { "" };
        return raise!(ImpossibleCast, "{from} cannot be cast to {to}{hint}");
    }
    if let Some(word) = temporal::special_word(context, &value, &wanted)? {
        return context.cast(word, to);
    }
    let is_arrows = to_fields.is_none() && rules::is_arrows(from, to, context.zone.is_utc());
    if is_arrows || from.is_null() {
        let constant = value.expr.as_literal().and_then(|it| it.cast_to(to).ok());
        let expr = match constant {
            Some(constant) => Expr::Literal(constant, None),
            None => arrow_cast(value.expr, to.clone()),
        };
        return Ok(Value::new(expr, to.clone()));
    }
    let mut arguments = vec![value];
    if from_fields.or(to_fields).is_some() {
        arguments.extend([from_fields, to_fields].into_iter().flat_map(|fields| {
            let units = [fields.map(|it| it.0), fields.map(|it| it.1)];
            units.map(|unit| Value::literal(ScalarValue::Int8(unit.map(|it| it as i8))))
        }));
    }
    context.kernel("cast", arguments, to.clone())
}

/// After the value may come the first and the last unit of its interval type, and of the result's.
fn run(input: &Input) -> Result<ArrayRef> {
    let unit = |position: usize| {
        input.arguments.get(position)?;
        IntervalField::ALL.get(input.column::<i8>(position).ok()?.get(0)? as usize).copied()
    };
    let fields = (unit(1).zip(unit(2)), unit(3).zip(unit(4)));
    cast_with_fields(input, &input.array(0)?, input.result, fields)
}

/// Casts `values` in the mode and the zone of `input`. Neither type need be canonical.
pub(crate) fn cast_array(input: &Input, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_fields(input, values, to, (None, None))
}

fn cast_with_fields(
    input: &Input,
    values: &ArrayRef,
    to: &DataType,
    (from_fields, to_fields): (Option<IntervalFields>, Option<IntervalFields>),
) -> Result<ArrayRef> {
    let by_arrow = |values: &ArrayRef, to: &DataType| {
        let options = CastOptions { safe: input.mode != Mode::Ansi, ..Default::default() };
        cast_with_options(values, to, &options)
    };
    if values.data_type() == to && to_fields.is_none() {
        return Ok(values.clone());
    } else if values.data_type().is_null() || values.is_empty() {
        return Ok(new_null_array(to, values.len()));
    }
    let (from, wanted) = (canonical(values.data_type()), canonical(to));
    let prints_time = types::is_time(&from) && wanted == STRING;
    let is_foreign = !prints_time && (rules::is_foreign(&from) || rules::is_foreign(&wanted));
    if is_foreign || from == wanted && to_fields.is_none() {
        return Ok(by_arrow(values, to)?);
    }
    let values = &by_arrow(values, &from)?;
    let cast = match (&from, &wanted) {
        _ if is_variant(&from) || is_variant(&wanted) => {
            crate::cast::variant::cast(input, values, &wanted)?
        }
        (_, &STRING) if from.is_nested() => nested::to_text(input, values)?,
        _ if from.is_nested() => nested::cast(input, values, &wanted)?,
        _ if rules::is_temporal(&from) || rules::is_temporal(&wanted) => {
            temporal::cast(input, values, &wanted, from_fields, to_fields)?
        }
        (_, &STRING) => printing::cast(&input.over(values, &wanted))?,
        (&STRING, _) => parsing::cast(&input.over(values, &wanted))?,
        _ => numbers::cast(&input.over(values, &wanted))?,
    };
    Ok(if wanted == *to { cast } else { by_arrow(&cast, to)? })
}
