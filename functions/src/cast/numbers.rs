//! Casts between numbers and booleans.

use std::fmt::Display;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Int64Type, i256};
use datafusion::common::{Result, internal_err};

use super::decimals::{self, Unscaled, plain_text};
use super::double_text;
use crate::Condition;
use crate::binding::{Input, Mode, Output, Readable, RowError};
use crate::types::{BIGINT, BINARY, BOOLEAN, DOUBLE, FLOAT, INT, SMALLINT, TINYINT, sql_name};

pub(super) fn cast(input: &Input) -> Result<ArrayRef> {
    use DataType::{Decimal128, Decimal256};
    let (values, to) = (&input.arguments[0].values, input.result);
    let from = values.data_type();
    let widened = |wide: DataType| arrow_cast(values, &wide);
    match (from, to) {
        (Decimal128(precision, scale), Decimal256(..)) => {
            cast(&input.over(&widened(Decimal256(*precision, *scale))?, to))
        }
        (Decimal128(_, scale), _) => from_decimal::<i128>(input, *scale),
        (Decimal256(_, scale), _) => from_decimal::<i256>(input, *scale),
        (_, &BOOLEAN) if from.is_floating() => {
            input.over(&widened(DOUBLE)?, to).map(|value: f64| value != 0.0)
        }
        (_, &BOOLEAN | &FLOAT | &DOUBLE) => Ok(arrow_cast(values, to)?),
        _ if from.is_floating() => from_double(&input.over(&widened(DOUBLE)?, to)),
        (_, &BINARY) => {
            let skipped = 8 - from.primitive_width().unwrap_or(8);
            input.over(&widened(BIGINT)?, to).map(|it: i64| it.to_be_bytes()[skipped..].to_vec())
        }
        _ if to.is_decimal() => {
            cast(&input.over(&arrow_cast(&widened(BIGINT)?, &Decimal128(19, 0))?, to))
        }
        _ => from_integer(&input.over(&widened(BIGINT)?, to)),
    }
}

pub(super) fn overflow(value: impl Display, to: &DataType) -> RowError {
    let (condition, to) = (overflow_condition(to), sql_name(to));
    RowError::Ansi(format!(
        "overflow: {value:.100} does not fit {to}; cast to a wider type, or use try_cast for NULL"
    ))
    .of(condition)
}

fn overflow_condition(to: &DataType) -> Condition {
    if to.is_decimal() { Condition::DecimalOverflow } else { Condition::CastOverflow }
}

/// The least and the greatest value of an integer type.
pub(super) fn range_of(integer: &DataType) -> (i64, i64) {
    let unused = 64 - 8 * integer.primitive_width().unwrap_or(8);
    (i64::MIN >> unused, i64::MAX >> unused)
}

/// Keeps the low bits of each of these BIGINTs.
pub(super) fn wrap(values: &ArrayRef, to: &DataType) -> ArrayRef {
    use arrow::datatypes::{Int8Type, Int16Type, Int32Type};
    let wide = values.as_primitive::<Int64Type>();
    match *to {
        TINYINT => std::sync::Arc::new(wide.unary::<_, Int8Type>(|it| it as i8)),
        SMALLINT => std::sync::Arc::new(wide.unary::<_, Int16Type>(|it| it as i16)),
        INT => std::sync::Arc::new(wide.unary::<_, Int32Type>(|it| it as i32)),
        _ => values.clone(),
    }
}

/// An array of the result's integer type, from a BIGINT for each value.
pub(super) fn to_integers<T: for<'a> Readable<'a>>(
    input: &Input,
    convert: impl FnMut(T) -> Result<i64, RowError>,
) -> Result<ArrayRef> {
    Ok(wrap(&input.over(&input.arguments[0].values, &BIGINT).map(convert)?, input.result))
}

fn from_integer(input: &Input) -> Result<ArrayRef> {
    let (values, to) = (&input.arguments[0].values, input.result);
    let (least, most) = range_of(to);
    let fits = |value: i64| (least..=most).contains(&value);
    let all = values.as_primitive::<Int64Type>().values();
    if input.mode == Mode::Legacy || all.iter().fold(true, |so_far, it| so_far & fits(*it)) {
        return Ok(wrap(values, to));
    }
    to_integers(input, |it: i64| if fits(it) { Ok(it) } else { Err(overflow(it, to)) })
}

fn from_double(input: &Input) -> Result<ArrayRef> {
    fn to_decimals<N: Unscaled + Output>(input: &Input, digits: u8, scale: i8) -> Result<ArrayRef> {
        input.map(|value: f64| {
            let overflow = || overflow(double_text(value), input.result);
            let decimal = || decimals::from_double::<N>(value, digits, scale).ok_or_else(overflow);
            value.is_finite().then(decimal)
        })
    }
    let to = input.result;
    match *to {
        DataType::Decimal128(precision, scale) => to_decimals::<i128>(input, precision, scale),
        DataType::Decimal256(precision, scale) => to_decimals::<i256>(input, precision, scale),
        BIGINT if input.mode == Mode::Legacy => input.map(|value: f64| value as i64),
        // Java goes to the narrower types by way of an INT, which saturates.
        _ if input.mode == Mode::Legacy => to_integers(input, |it: f64| Ok((it as i32).into())),
        _ => {
            let (least, most) = range_of(to);
            let range = least as f64..=most as f64;
            to_integers(input, |it: f64| match range.contains(&it) || range.contains(&it.trunc()) {
                true => Ok(it as i64),
                false => Err(overflow(double_text(it), to)),
            })
        }
    }
}

fn from_decimal<N>(input: &Input, scale: i8) -> Result<ArrayRef>
where
    N: Unscaled + Output + for<'a> Readable<'a>,
{
    let to = input.result;
    let overflow = |value: N| overflow(plain_text(value, scale), to);
    let rescale = |value: N, precision: u8, to_scale: i8| {
        let shifted = value.shift(i32::from(to_scale) - i32::from(scale));
        shifted.filter(|it| it.fits(precision)).ok_or_else(|| overflow(value))
    };
    match *to {
        BOOLEAN => input.map(|value: N| !value.is_zero()),
        FLOAT => input.map(|value: N| decimals::to_float(value, scale)),
        DOUBLE => input.map(|value: N| decimals::to_double(value, scale)),
        DataType::Decimal128(precision, scale) => {
            input.map(|value: N| rescale(value, precision, scale).map(N::low_bits))
        }
        DataType::Decimal256(precision, scale) => {
            input.map(|value: N| rescale(value, precision, scale))
        }
        _ if to.is_integer() => {
            let (least, most) = range_of(to);
            let range = N::from(least)..=N::from(most);
            to_integers(input, |value: N| {
                let whole = match u32::try_from(scale) {
                    Ok(scale) => N::power_of_ten(scale).map(|it| value.div_wrapping(it)),
                    Err(_) => value.shift(-i32::from(scale)),
                };
                let whole = whole.filter(|it| input.mode == Mode::Legacy || range.contains(it));
                whole.map(|it| it.low_bits() as i64).ok_or_else(|| overflow(value))
            })
        }
        _ => internal_err!("there is no cast of a decimal to {to}"),
    }
}
