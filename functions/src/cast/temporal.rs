//! The casts that have a date, a timestamp or an interval on either side.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder, new_null_array};
use arrow::datatypes::{DataType, IntervalMonthDayNano, i256};
use datafusion::common::{Result, internal_err};

use crate::Condition;
use crate::binding::{Context, Input, Mode, Readable, RowError, Value};
use crate::calendar::{SECOND, day_of, local_time};
use crate::time_text::datetimes::{
    parse_date, parse_local_time, parse_timestamp, special_time, write_date, write_instant,
    write_local_time,
};
use crate::time_text::intervals::{
    UnitList, fields_of, parse_interval, size_of_unit, write_calendar_interval, write_interval,
};
use crate::types::{
    self, BIGINT, BOOLEAN, CALENDAR_INTERVAL, DATE, DAY_TIME, DOUBLE, FLOAT, INT, IntervalField,
    IntervalFields, SMALLINT, STRING, TIMESTAMP_NTZ, TINYINT, YEAR_MONTH, is_datetime,
};
use crate::zone::Rules;

pub(super) fn allows(from: &DataType, to: &DataType, mode: Mode) -> bool {
    let is_instant = |it: &DataType| matches!(it, DataType::Timestamp(_, Some(_)));
    let is_exact = |it: &DataType| it.is_integer() || matches!(it, DataType::Decimal128(..));
    let is_number = |it: &DataType| is_exact(it) || it.is_floating();
    let is_legacy = mode == Mode::Legacy;
    match (from, to) {
        _ if from == to || from.is_null() || is_datetime(from) && is_datetime(to) => true,
        (&STRING, _) | (_, &STRING) => true,
        (&YEAR_MONTH | &DAY_TIME, other) | (other, &YEAR_MONTH | &DAY_TIME) => is_exact(other),
        (&DATE, other) => is_legacy && (is_number(other) || *other == BOOLEAN),
        (instant, other) | (other, instant) if is_instant(instant) => {
            is_number(other) || is_legacy && *other == BOOLEAN
        }
        _ => false,
    }
}

/// The value of a constant such as `'today'`. In a column such a word is no date.
pub(super) fn special_word(
    context: &Context,
    value: &Value,
    to: &DataType,
) -> Result<Option<Value>> {
    let text = value.expr.as_literal().and_then(|it| it.try_as_str()?);
    if !is_datetime(to) || text.and_then(|it| special_time(it, 0, Rules::UTC)).is_none() {
        return Ok(None);
    }
    let literal = format!("{}_literal", types::name_of(to, None));
    context.call(&literal, [value.clone()]).map(Some)
}

pub(super) fn cast(
    input: &Input,
    values: &ArrayRef,
    to: &DataType,
    from_fields: Option<IntervalFields>,
    to_fields: Option<IntervalFields>,
) -> Result<ArrayRef> {
    let from = values.data_type();
    let (from_fields, to_fields) = (fields_of(from, from_fields), fields_of(to, to_fields));
    // Integers and numbers of months are all read as `i64`, and floats as `f64`.
    let values = match *from {
        YEAR_MONTH => input.over(values, &BIGINT).map(|months: i32| i64::from(months))?,
        TINYINT | SMALLINT | INT => arrow::compute::cast(values, &BIGINT)?,
        FLOAT => arrow::compute::cast(values, &DOUBLE)?,
        _ => values.clone(),
    };
    let input = &input.over(&values, to);
    match (from, to) {
        (DataType::Null, _) => Ok(new_null_array(to, values.len())),
        (&STRING, _) => from_text(input, to_fields),
        (_, &STRING) => to_text(input, from, from_fields),
        _ if is_datetime(from) && is_datetime(to) => between_datetimes(input, from),
        (_, &YEAR_MONTH | &DAY_TIME) => to_interval(input, from, to_fields),
        (&YEAR_MONTH | &DAY_TIME, _) => interval_to_number(input, from_fields.1),
        _ if from == to => Ok(values),
        (&DATE, _) => Ok(new_null_array(to, values.len())),
        (DataType::Timestamp(..), _) => instant_to_number(input),
        _ => number_to_instant(input, from),
    }
}

fn misfit(value: impl std::fmt::Display, to: &DataType) -> String {
    format!("{value} does not fit {}; try_cast gives NULL for it", types::sql_name(to))
}

fn from_text(input: &Input, fields: IntervalFields) -> Result<ArrayRef> {
    let (to, zone) = (input.result, input.zone.rules);
    let message = |text: &str, fields| {
        let to = types::name_of(to, fields).to_uppercase();
        format!("'{text:.100}' is not a valid {to}; try_cast gives NULL for it")
    };
    let invalid = |text: &str| RowError::Ansi(message(text, None)).of(Condition::InvalidDatetime);
    let interval = |text: &str| {
        parse_interval(text, fields).ok_or_else(|| {
            RowError::Always(message(text, Some(fields))).of(Condition::InvalidInterval)
        })
    };
    match *to {
        DATE => input.map(|text: &str| parse_date(text).ok_or_else(|| invalid(text))),
        TIMESTAMP_NTZ => {
            input.map(|text: &str| parse_local_time(text).ok_or_else(|| invalid(text)))
        }
        YEAR_MONTH => input.map(|text: &str| interval(text).map(|months| months as i32)),
        DAY_TIME => input.map(interval),
        CALENDAR_INTERVAL => input.map(|text: &str| UnitList::parse(text)?.to_calendar_interval()),
        _ => input.map(|text: &str| parse_timestamp(text, zone).ok_or_else(|| invalid(text))),
    }
}

fn to_text(input: &Input, from: &DataType, fields: IntervalFields) -> Result<ArrayRef> {
    let zone = input.zone.rules;
    match *from {
        DATE => write_each(input, write_date),
        TIMESTAMP_NTZ => write_each(input, write_local_time),
        YEAR_MONTH | DAY_TIME => write_each(input, |out, it| write_interval(out, it, fields)),
        CALENDAR_INTERVAL => write_each::<IntervalMonthDayNano>(input, write_calendar_interval),
        _ => write_each(input, |out, instant| write_instant(out, instant, zone)),
    }
}

fn write_each<'a, T: Readable<'a>>(
    input: &'a Input,
    write: impl Fn(&mut String, T),
) -> Result<ArrayRef> {
    let (values, mut text) = (input.column::<T>(0)?, String::new());
    let mut texts = StringViewBuilder::with_capacity(input.rows);
    for row in 0..input.rows {
        text.clear();
        texts.append_option(values.get(row).map(|value| write(&mut text, value)).map(|()| &text));
    }
    Ok(Arc::new(texts.finish()))
}

fn between_datetimes(input: &Input, from: &DataType) -> Result<ArrayRef> {
    let zone_of = |it: &DataType| if *it == TIMESTAMP_NTZ { Rules::UTC } else { input.zone.rules };
    let (source, target) = (zone_of(from), zone_of(input.result));
    let place = |local: Option<i64>| {
        let instant = local.and_then(|it| target.to_instant(it));
        instant.ok_or_else(|| RowError::Always(misfit("the year", input.result)))
    };
    match (from, input.result) {
        (from, to) if from == to => input.array(0),
        (&DATE, _) => input.map(|day: i32| place(local_time(day, 0))),
        (_, &DATE) => input.map(|time: i64| day_of(source.to_local(time))),
        _ => input.map(|time: i64| place(Some(source.to_local(time)))),
    }
}

fn to_interval(input: &Input, from: &DataType, (_, last): IntervalFields) -> Result<ArrayRef> {
    let (size, to) = (size_of_unit(last), input.result);
    let overflow = || RowError::Always(misfit("the number", to)).of(Condition::CastOverflow);
    let wide = input.over(&input.arguments[0].values, &BIGINT);
    let counts = match *from {
        YEAR_MONTH | DAY_TIME if last == IntervalField::Second => input.array(0),
        YEAR_MONTH | DAY_TIME => wide.map(|count: i64| count - count % size),
        DataType::Decimal128(_, scale) => wide.map(|unscaled: i128| {
            let count = rescale(i256::from_i128(unscaled) * i256::from(size), scale, 0);
            count.and_then(|it| i64::try_from(it).ok()).ok_or_else(overflow)
        }),
        _ => wide.map(|count: i64| count.checked_mul(size).ok_or_else(overflow)),
    }?;
    match *to {
        YEAR_MONTH => {
            input.over(&counts, to).map(|it: i64| i32::try_from(it).map_err(|_| overflow()))
        }
        _ => input.over(&counts, to).map(|microseconds: i64| microseconds),
    }
}

/// An interval counts in its last unit.
fn interval_to_number(input: &Input, last: IntervalField) -> Result<ArrayRef> {
    let size = size_of_unit(last);
    match input.result {
        DataType::Decimal128(..) if size == SECOND => {
            to_decimal(input, RowError::Always, 6, |it| it)
        }
        DataType::Decimal128(..) => to_decimal(input, RowError::Always, 0, |it| it / size),
        _ => to_integer(input, RowError::Always, |it| it / size),
    }
}

/// An instant counts in seconds.
fn instant_to_number(input: &Input) -> Result<ArrayRef> {
    let seconds = |instant: i64| instant as f64 / SECOND as f64;
    match *input.result {
        BOOLEAN => input.map(|instant: i64| instant != 0),
        DOUBLE => input.map(seconds),
        FLOAT => input.map(|instant: i64| seconds(instant) as f32),
        // Spark goes through a double, which loses microseconds after the year 2242.
        DataType::Decimal128(..) => to_decimal(input, RowError::Ansi, 6, |instant| {
            if instant.unsigned_abs() < (1 << 33) * SECOND as u64 {
                return instant;
            }
            let text = seconds(instant).to_string();
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            format!("{whole}{fraction:0<6.6}").parse().unwrap_or(instant)
        }),
        _ => to_integer(input, RowError::Ansi, |instant| instant.div_euclid(SECOND)),
    }
}

fn number_to_instant(input: &Input, from: &DataType) -> Result<ArrayRef> {
    match *from {
        BOOLEAN => input.map(|value: bool| i64::from(value)),
        DataType::Decimal128(_, scale) => input.map(|unscaled: i128| {
            let microseconds = i256::from_i128(unscaled) * i256::from(SECOND);
            Some(microseconds.checked_div(power_of_ten(scale)?)?.as_i128() as i64)
        }),
        FLOAT | DOUBLE => input.map(|seconds: f64| {
            let microseconds = seconds * SECOND as f64;
            let fits = microseconds.abs() <= i64::MAX as f64 || input.mode == Mode::Legacy;
            match seconds.is_finite() && fits {
                true => Ok(microseconds as i64),
                false => Err(RowError::Ansi(misfit(format_args!("{seconds:?}"), input.result)).of(
                    if seconds.is_finite() {
                        Condition::CastOverflow
                    } else {
                        Condition::InvalidDatetime
                    },
                )),
            }
        }),
        _ if from.is_integer() => input.map(|seconds: i64| seconds.saturating_mul(SECOND)),
        _ => internal_err!("there is no cast from {from} to {}", input.result),
    }
}

fn to_integer(
    input: &Input,
    error: fn(String) -> RowError,
    count: impl Fn(i64) -> i64,
) -> Result<ArrayRef> {
    let overflow = |value| error(misfit(count(value), input.result)).of(Condition::CastOverflow);
    match *input.result {
        TINYINT => input.map(|it: i64| i8::try_from(count(it)).map_err(|_| overflow(it))),
        SMALLINT => input.map(|it: i64| i16::try_from(count(it)).map_err(|_| overflow(it))),
        INT => input.map(|it: i64| i32::try_from(count(it)).map_err(|_| overflow(it))),
        _ => input.map(&count),
    }
}

/// `unscaled` gives a number with `scale` digits after the point.
fn to_decimal(
    input: &Input,
    error: fn(String) -> RowError,
    scale: i8,
    unscaled: impl Fn(i64) -> i64,
) -> Result<ArrayRef> {
    let (precision, to_scale) = types::as_decimal(input.result).unwrap_or_default();
    let limit = 10_u128.saturating_pow(precision.into());
    input.map(|value: i64| {
        let number = rescale(unscaled(value).into(), scale, to_scale);
        let fitting = number.filter(|it| it.unsigned_abs() < limit);
        fitting
            .ok_or_else(|| error(misfit("the value", input.result)).of(Condition::DecimalOverflow))
    })
}

fn power_of_ten(exponent: i8) -> Option<i256> {
    10_i128.checked_pow(exponent.try_into().ok()?).map(i256::from_i128)
}

/// Halves are rounded away from zero.
fn rescale(unscaled: i256, from: i8, to: i8) -> Option<i128> {
    let (scaled, divisor) = (unscaled.checked_mul(power_of_ten(to)?)?, power_of_ten(from)?);
    let half = divisor / i256::from(2) * scaled.signum();
    (scaled.checked_add(half)? / divisor).to_i128()
}
