//! Multiplying and dividing intervals. Halves are rounded away from zero.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalMonthDayNano, i256};
use datafusion::common::{Result, plan_err};

use super::operands::in_range;
use crate::Condition;
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::calendar::DAY;
use crate::types::{BIGINT, CALENDAR_INTERVAL, DAY_TIME, DOUBLE, YEAR_MONTH, is_interval};

pub(super) fn register(registry: &mut Registry) {
    registry.function("datetime_multiply", |call| match call.take()? {
        [factor, interval] if is_interval(&interval.data_type) => bind(call, interval, factor, "*"),
        [interval, factor] => bind(call, interval, factor, "*"),
    });
    registry.function("datetime_divide", |call| {
        let [interval, divisor] = call.take()?;
        bind(call, interval, divisor, "/")
    });
    registry.function("datetime_div", |call| {
        let [left, right] = call.take()?;
        let name = format!("({} div {})", left.name, right.name);
        let operands = call.unify(vec![left, right])?;
        match operands[0].data_type {
            YEAR_MONTH | DAY_TIME => Ok(call.kernel("interval_div", operands, BIGINT)?.named(name)),
            _ => plan_err!("div does not take {}", operands[0].type_name()),
        }
    });
    registry.kernel("multiply_interval", |input| scale(input, false));
    registry.kernel("divide_interval", |input| scale(input, true));
    registry.kernel("interval_div", |input| {
        let divide = |left: i64, right: i64| match right {
            0 => Err(RowError::Ansi(DIVISION_BY_ZERO.into()).of(Condition::IntervalDividedByZero)),
            _ => in_range(left.checked_div(right)),
        };
        match *input.arguments[0].values.data_type() {
            YEAR_MONTH => input.map2(|left: i32, right: i32| divide(left.into(), right.into())),
            _ => input.map2(divide),
        }
    });
}

const DIVISION_BY_ZERO: &str = "division by zero; try_divide gives NULL for it";

fn bind(call: &Call, interval: Value, number: Value, operator: &str) -> Result<Value> {
    let result = interval.data_type.clone();
    if !is_interval(&result) || is_interval(&number.data_type) {
        return plan_err!(
            "{operator} does not take {} and {}",
            interval.type_name(),
            number.type_name()
        );
    }
    let kernel = if operator == "*" { "multiply_interval" } else { "divide_interval" };
    let name = match result {
        CALENDAR_INTERVAL => format!("{kernel}({}, {})", interval.name, number.name),
        _ => format!("({} {operator} {})", interval.name, number.name),
    };
    let number = match number.data_type {
        _ if result == CALENDAR_INTERVAL => call.coerce(number, &DOUBLE)?,
        DataType::Decimal128(..) => number,
        _ if number.data_type.is_integer() => call.cast(number, &BIGINT)?,
        _ => call.coerce(number, &DOUBLE)?,
    };
    Ok(call.kernel(kernel, [interval, number], result)?.named(name))
}

fn scale(input: &Input, divides: bool) -> Result<ArrayRef> {
    if *input.result == CALENDAR_INTERVAL {
        return input.map2(|interval, number| scale_calendar_interval(interval, number, divides));
    }
    let by_zero = || RowError::Always(DIVISION_BY_ZERO.into()).of(Condition::IntervalDividedByZero);
    let by_ratio = |count: i64, number: i128, unit: i128| match divides {
        true if number == 0 => Err(by_zero()),
        true => in_range(times_ratio(count, unit, number)),
        false => in_range(times_ratio(count, number, unit)),
    };
    match *input.arguments[1].values.data_type() {
        BIGINT => {
            let numbers = input.column::<i64>(1)?;
            map_counts(input, |count, row| Some(by_ratio(count, numbers.get(row)?.into(), 1)))
        }
        DataType::Decimal128(_, scale) => {
            let numbers = input.column::<i128>(1)?;
            let unit = 10_i128.saturating_pow(scale.unsigned_abs().into());
            map_counts(input, |count, row| Some(by_ratio(count, numbers.get(row)?, unit)))
        }
        _ => {
            let numbers = input.column::<f64>(1)?;
            map_counts(input, |count, row| {
                Some(match (numbers.get(row)?, divides) {
                    (0.0, true) => Err(by_zero()),
                    (number, true) => in_range(whole((count as f64 / number).round())),
                    (number, false) => in_range(whole((count as f64 * number).round())),
                })
            })
        }
    }
}

/// Changes each row's number of months or microseconds.
fn map_counts(
    input: &Input,
    change: impl Fn(i64, usize) -> Option<Result<i64, RowError>>,
) -> Result<ArrayRef> {
    if *input.result == DAY_TIME {
        let times = input.column::<i64>(0)?;
        return input.build(|row| change(times.get(row)?, row));
    }
    let months = input.column::<i32>(0)?;
    let narrow = |count| in_range(i32::try_from(count).ok());
    input.build(|row| Some(change(months.get(row)?.into(), row)?.and_then(narrow)))
}

fn times_ratio(count: i64, numerator: i128, denominator: i128) -> Option<i64> {
    if denominator == 1 {
        return numerator.checked_mul(count.into())?.try_into().ok();
    }
    let product = i256::from(count) * i256::from_i128(numerator);
    let half = i256::from_i128((denominator / 2).abs()) * product.signum();
    ((product + half) / i256::from_i128(denominator)).to_i128()?.try_into().ok()
}

fn whole<T: TryFrom<i128>>(number: f64) -> Option<T> {
    T::try_from(number as i128).ok().filter(|_| !number.is_nan())
}

/// A fraction of a month is dropped, and a fraction of a day becomes time.
fn scale_calendar_interval(
    interval: IntervalMonthDayNano,
    number: f64,
    divides: bool,
) -> Result<IntervalMonthDayNano, RowError> {
    if divides && number == 0.0 {
        return Err(RowError::Ansi(DIVISION_BY_ZERO.into()).of(Condition::IntervalDividedByZero));
    }
    let scale = |count: i64| if divides { count as f64 / number } else { count as f64 * number };
    let days = scale(interval.days.into());
    let time = scale(interval.nanoseconds / 1000) + days.fract() * DAY as f64;
    let nanoseconds = whole::<i64>((time + 0.5).floor()).and_then(|it| it.checked_mul(1000));
    let months = in_range(whole(scale(interval.months.into())))?;
    Ok(IntervalMonthDayNano::new(months, in_range(whole(days))?, in_range(nanoseconds)?))
}
