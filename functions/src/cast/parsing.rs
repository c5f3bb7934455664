//! Casts from text to numbers, booleans and bytes.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use datafusion::common::Result;

use super::decimals::{Digits, Unscaled};
use super::numbers::{overflow, range_of, wrap};
use crate::Condition;
use crate::binding::{Input, Mode, Output, RowError};
use crate::types::{BIGINT, BINARY, BOOLEAN, DOUBLE, FLOAT, sql_name};

pub(super) fn cast(input: &Input) -> Result<ArrayRef> {
    let (values, to) = (&input.arguments[0].values, input.result);
    match *to {
        BINARY => Ok(arrow::compute::cast(values, to)?),
        BOOLEAN => read(input, to, boolean),
        FLOAT => read(input, to, |text| float(text, |it| it as f32)),
        DOUBLE => read(input, to, |text| float(text, |it| it)),
        DataType::Decimal128(precision, scale) => decimals::<i128>(input, precision, scale),
        DataType::Decimal256(precision, scale) => decimals::<i256>(input, precision, scale),
        _ => {
            let ((least, most), cuts_fraction) = (range_of(to), input.mode == Mode::Legacy);
            let parse = |text: &str| {
                integer(text, cuts_fraction).filter(|value| (least..=most).contains(value))
            };
            Ok(wrap(&read(&input.over(values, &BIGINT), to, parse)?, to))
        }
    }
}

fn read<O: Output>(
    input: &Input,
    to: &DataType,
    parse: impl Fn(&str) -> Option<O>,
) -> Result<ArrayRef> {
    let condition = match to {
        DataType::Boolean => Condition::InvalidBoolean,
        _ => Condition::InvalidNumber,
    };
    input.map(|text: &str| match parse(text) {
        None if input.mode == Mode::Ansi => Err(RowError::Ansi(format!(
            "'{text:.100}' cannot be cast to {}; use try_cast for NULL",
            sql_name(to)
        ))
        .of(condition)),
        value => Ok(value),
    })
}

fn decimals<N: Unscaled + Output>(input: &Input, precision: u8, scale: i8) -> Result<ArrayRef> {
    read(input, input.result, |text| {
        let value = Digits::parse(trim_as_java(text))?.to_decimal::<N>(precision, scale);
        Some(value.ok_or_else(|| overflow(text, input.result)))
    })
}

fn trim(text: &str) -> &str {
    text.trim_matches(|it| it <= ' ' || it == '\x7f')
}

fn trim_as_java(text: &str) -> &str {
    text.trim_matches(|it| it <= ' ')
}

fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|it| it.eq_ignore_ascii_case(trim(text)));
    match is_among(["true", "t", "yes", "y", "1"]) {
        true => Some(true),
        false => is_among(["false", "f", "no", "n", "0"]).then_some(false),
    }
}

fn integer(text: &str, cuts_fraction: bool) -> Option<i64> {
    let text = trim(text);
    text.parse().ok().or_else(|| {
        let (whole, fraction) = text.split_once('.').filter(|_| cuts_fraction)?;
        let whole = if matches!(whole, "" | "+" | "-") { 0 } else { whole.parse().ok()? };
        fraction.bytes().all(|it| it.is_ascii_digit()).then_some(whole)
    })
}

/// Reads what Java does, which may end in the letter of a type, and Spark's own words.
pub(crate) fn float<F: std::str::FromStr>(text: &str, narrow: fn(f64) -> F) -> Option<F> {
    let text = trim_as_java(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.starts_with(['n', 'N']) {
        return (unsigned == "NaN" || text.eq_ignore_ascii_case("nan")).then(|| narrow(f64::NAN));
    } else if unsigned.starts_with(['i', 'I']) {
        return text.parse().ok();
    }
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    number.parse().ok().or_else(|| {
        let magnitude = hexadecimal(number.get(text.len() - unsigned.len()..)?)?;
        Some(narrow(if text.starts_with('-') { -magnitude } else { magnitude }))
    })
}

/// Such as `0x1.8p3`, which is 12.
fn hexadecimal(text: &str) -> Option<f64> {
    let rest = text.strip_prefix('0')?.strip_prefix(['x', 'X'])?;
    let (digits, exponent) = rest.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = Some([whole, fraction].concat()).filter(|it| !it.starts_with('+'))?;
    let significand = u128::from_str_radix(&digits, 16).ok()? as f64;
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let exponent = exponent.clamp(-2000, 2000) as i32;
    Some(significand * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}
