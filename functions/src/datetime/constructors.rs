//! Making a date, a timestamp or an interval of its parts.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Result, ScalarValue};

use super::operands::{LastCompiled, in_range, zone_named};
use crate::Condition;
use crate::binding::{Call, Input, Mode, Registry, RowError, Value};
use crate::calendar::{DAY, Date, HOUR, MINUTE, local_time};
use crate::types::{
    self, CALENDAR_INTERVAL, DATE, DAY_TIME, INT, STRING, TIMESTAMP_NTZ, YEAR_MONTH,
};
use crate::zone::Rules;

/// Its unscaled value is in microseconds.
const SECONDS: DataType = DataType::Decimal128(18, 6);

pub(super) fn register(registry: &mut Registry) {
    registry.plain("make_date", &[INT, INT, INT], DATE, |input| {
        input.map3(|year, month, day| in_range(i32::try_from(day_number(year, month, day)?).ok()))
    });
    registry.function("make_timestamp make_timestamp_ltz make_timestamp_ntz", bind_timestamp);
    registry.kernel("make_timestamp", make_timestamp);
    let tries = "try_make_timestamp try_make_timestamp_ltz try_make_timestamp_ntz";
    registry.function(tries, bind_timestamp);

    let zeros = [ScalarValue::from(0), ScalarValue::from(0)];
    registry.with_defaults("make_ym_interval", &[INT, INT], &zeros, YEAR_MONTH, |input| {
        input.map2(|years: i32, months: i32| {
            in_range(years.checked_mul(12).and_then(|it| it.checked_add(months)))
        })
    });
    registry.function("make_dt_interval", |call| {
        let parts = interval_parts(call, 3)?;
        call.kernel("make_dt_interval", parts, DAY_TIME)
    });
    registry.kernel("make_dt_interval", |input| {
        input.map4(|days: i32, hours: i32, minutes: i32, microseconds: i128| {
            let time = i128::from(days) * i128::from(DAY) + time(hours, minutes, microseconds);
            in_range(i64::try_from(time).ok())
        })
    });
    registry.function("make_interval try_make_interval", |call| {
        let parts = interval_parts(call, 6)?;
        call.in_mode(mode_of(call)).kernel("make_interval", parts, CALENDAR_INTERVAL)
    });
    registry.kernel("make_interval", make_interval);
}

/// A `try_` function gives NULL for parts that are not valid. A cast of an argument can still fail.
fn mode_of(call: &Call) -> Mode {
    if call.name.starts_with("try_") { Mode::Legacy } else { call.mode }
}

/// So many integers and then the seconds. All are 0 unless they are given.
fn interval_parts(call: &mut Call, integers: usize) -> Result<Vec<Value>> {
    call.expect_count(0..=integers + 1)?;
    (0..integers).for_each(|position| call.default(position, 0));
    if call.arguments.len() == integers {
        call.arguments.push(Value::literal(0));
        call.argument_names.push("0.000000".into());
    }
    call.take_as(&[vec![INT; integers], vec![SECONDS]].concat())
}

fn bind_timestamp(call: &mut Call) -> Result<Value> {
    if call.arguments.len() <= 3 {
        return super::time_of_day::make_timestamp(call);
    }
    let is_local = call.name.ends_with("_ntz");
    call.expect_count(6..=if is_local { 6 } else { 7 })?;
    if call.name == "try_make_timestamp" {
        call.argument_names.truncate(6);
    }
    let parameters = [INT, INT, INT, INT, INT, DataType::Decimal128(16, 6), STRING];
    let arguments = call.take_as(&parameters[..call.arguments.len()])?;
    let result = if is_local { TIMESTAMP_NTZ } else { types::timestamp() };
    call.in_mode(mode_of(call)).kernel("make_timestamp", arguments, result)
}

fn day_number(year: i32, month: i32, day: i32) -> Result<i64, RowError> {
    let date = Date::new(year, month, day).filter(|_| year.unsigned_abs() < 1_000_000_000);
    let invalid = || {
        RowError::Ansi(format!("there is no date {year}-{month:02}-{day:02}"))
            .of(Condition::FieldOutOfBounds)
    };
    date.map(Date::day_number).ok_or_else(invalid)
}

fn time(hours: i32, minutes: i32, microseconds: i128) -> i128 {
    i128::from(hours) * i128::from(HOUR) + i128::from(minutes) * i128::from(MINUTE) + microseconds
}

/// Reads the first `N` arguments of a row, unless one is NULL.
fn integers<'a, const N: usize>(
    input: &'a Input,
) -> Result<impl Fn(usize) -> Option<[i32; N]> + 'a> {
    let columns =
        (0..N).map(|position| input.column::<i32>(position)).collect::<Result<Vec<_>>>()?;
    Ok(move |row| {
        let mut values = [0; N];
        for (value, column) in values.iter_mut().zip(&columns) {
            *value = column.get(row)?;
        }
        Some(values)
    })
}

fn make_timestamp(input: &Input) -> Result<ArrayRef> {
    let (integers, seconds) = (integers(input)?, input.column::<i128>(5)?);
    let zones = (input.arguments.len() > 6).then(|| input.column::<&str>(6)).transpose()?;
    let own_zone = if *input.result == TIMESTAMP_NTZ { Rules::UTC } else { input.zone.rules };
    let mut named = LastCompiled::new();
    input.build(|row| {
        let (parts, microseconds) = (integers(row)?, seconds.get(row)?);
        let zone = match &zones {
            Some(zones) => named.get(zones.get(row)?, zone_named).copied(),
            None => Ok(own_zone),
        };
        Some(zone.and_then(|zone| instant_of(parts, microseconds, zone)))
    })
}

/// The second 60 is the start of the next minute.
fn instant_of(parts: [i32; 5], microseconds: i128, zone: Rules) -> Result<i64, RowError> {
    let [year, month, day, hour, minute] = parts;
    let day = day_number(year, month, day)?;
    if !(0..24).contains(&hour)
        || !(0..60).contains(&minute)
        || !(0..=MINUTE.into()).contains(&microseconds)
    {
        let seconds = microseconds as f64 / 1e6;
        return Err(RowError::Ansi(format!("there is no time {hour:02}:{minute:02}:{seconds:02}"))
            .of(Condition::FieldOutOfBounds));
    }
    in_range(
        local_time(day, time(hour, minute, microseconds) as i64).and_then(|it| zone.to_instant(it)),
    )
}

fn make_interval(input: &Input) -> Result<ArrayRef> {
    let (integers, seconds) = (integers(input)?, input.column::<i128>(6)?);
    input.build(|row| {
        let ([years, months, weeks, days, hours, minutes], microseconds) =
            (integers(row)?, seconds.get(row)?);
        let total = |large: i32, size, small| large.checked_mul(size)?.checked_add(small);
        let nanoseconds = in_range(i64::try_from(time(hours, minutes, microseconds) * 1000).ok());
        Some(match total(years, 12, months).zip(total(weeks, 7, days)) {
            Some((months, days)) => {
                nanoseconds.map(|it| IntervalMonthDayNano::new(months, days, it))
            }
            None => Err(RowError::Ansi(
                "the interval overflows; try_make_interval gives NULL for it".into(),
            )
            .of(Condition::Overflow)),
        })
    })
}
