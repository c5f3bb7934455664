//! Moving by a number of units, and counting the units between two times.

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, plan_err};

use super::arithmetic::{add_months, add_time};
use super::operands::{any_timestamp, constant_text, in_range, whole_number, zone_of};
use crate::Condition;
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::calendar::{
    self, DAY, DAY_NAMES, Date, HOUR, MINUTE, SECOND, day_of, local_time, time_of, weekday,
};
use crate::types::{self, BIGINT, BOOLEAN, DATE, DOUBLE, INT, STRING};
use crate::zone::Rules;

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Microseconds(i64),
}

pub(super) fn register(registry: &mut Registry) {
    registry.function("date_add dateadd date_sub", |call| {
        if call.arguments.len() == 3 && call.name != "date_sub" {
            return timestamp_add(call);
        }
        let [date, days] = call.take()?;
        let kernel = if call.name == "date_sub" { "date_sub" } else { "date_add" };
        call.name = kernel;
        call.kernel(kernel, [call.coerce(date, &DATE)?, whole_number(call, days, &INT)?], DATE)
    });
    registry.function("datediff date_diff", |call| {
        if call.arguments.len() == 3 {
            return timestamp_diff(call);
        }
        let dates = call.take_as(&[DATE, DATE])?;
        call.kernel("datediff", dates, INT)
    });
    registry.kernel("datediff", |input| input.map2(i32::wrapping_sub));
    registry.function("timestampadd", timestamp_add);
    registry.function("timestampdiff timediff", timestamp_diff);
    registry.kernel("timestampadd", add_units);
    registry.kernel("timestampdiff", count_units);
    registry.plain("add_months", &[DATE, INT], DATE, |input| {
        input.map2(|day: i32, months: i32| in_range(calendar::add_months(day, months.into())))
    });
    registry.plain("last_day", &[DATE], DATE, |input| {
        input.map(|day| Date::of(day).last_of_month().day_number() as i32)
    });
    registry.plain("next_day", &[DATE, STRING], DATE, |input| input.map2(next_day));
    let parameters = [types::timestamp(), types::timestamp(), BOOLEAN];
    registry.with_defaults(
        "months_between",
        &parameters,
        &[ScalarValue::from(true)],
        DOUBLE,
        |input| {
            input.map3(|end: i64, start: i64, rounds: bool| {
                let months = months_between(end, start, input.zone.rules);
                if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
            })
        },
    );
}

fn unit_named(name: &str) -> Option<Unit> {
    Some(match name.to_uppercase().as_str() {
        "YEAR" => Unit::Months(12),
        "QUARTER" => Unit::Months(3),
        "MONTH" => Unit::Months(1),
        "WEEK" => Unit::Microseconds(7 * DAY),
        "DAY" | "DAYOFYEAR" => Unit::Microseconds(DAY),
        "HOUR" => Unit::Microseconds(HOUR),
        "MINUTE" => Unit::Microseconds(MINUTE),
        "SECOND" => Unit::Microseconds(SECOND),
        "MILLISECOND" => Unit::Microseconds(1000),
        "MICROSECOND" => Unit::Microseconds(1),
        _ => return None,
    })
}

/// The unit, and the other two arguments.
fn take_with_unit(call: &mut Call) -> Result<[Value; 3]> {
    let [unit, first, second] = call.take()?;
    let name = constant_text(call, &unit)?;
    if unit_named(&name).is_none() {
        return plan_err!(
            "{name:.100} is no unit of {}; write one from YEAR to MICROSECOND",
            call.name
        );
    }
    Ok([Value::literal(name), first, second])
}

fn timestamp_add(call: &mut Call) -> Result<Value> {
    let [unit, count, start] = take_with_unit(call)?;
    let name = format!("timestampadd({}, {}, {})", unit.name, count.name, start.name);
    let (count, start) = (call.coerce(count, &BIGINT)?, any_timestamp(call, start)?);
    let result = start.data_type.clone();
    Ok(call.kernel("timestampadd", [count, start, unit], result)?.named(name))
}

fn timestamp_diff(call: &mut Call) -> Result<Value> {
    let [unit, start, end] = take_with_unit(call)?;
    let name = format!("timestampdiff({}, {}, {})", unit.name, start.name, end.name);
    let [start, end] = [start, end].map(|it| call.coerce(it, &types::timestamp()));
    Ok(call.kernel("timestampdiff", [start?, end?, unit], BIGINT)?.named(name))
}

fn unit_of(input: &Input) -> Result<Unit> {
    let unit = input.column::<&str>(2)?.get(0).and_then(unit_named);
    unit.ok_or_else(|| internal_datafusion_err!("the unit is not known"))
}

fn add_units(input: &Input) -> Result<ArrayRef> {
    let (unit, zone) = (unit_of(input)?, zone_of(input, 1));
    input.map2(|count: i64, start: i64| {
        in_range(match unit {
            Unit::Months(size) => {
                count.checked_mul(size).and_then(|it| add_months(start, it, zone))
            }
            Unit::Microseconds(size) => {
                count.checked_mul(size).and_then(|it| add_time(start, it, zone))
            }
        })
    })
}

/// Counts whole units between the local times.
fn count_units(input: &Input) -> Result<ArrayRef> {
    let (unit, zone) = (unit_of(input)?, input.zone.rules);
    input.map2(|start: i64, end: i64| {
        let (start, end) = (zone.to_local(start), zone.to_local(end));
        in_range(match unit {
            Unit::Months(size) => Some(whole_months(start, end) / size),
            Unit::Microseconds(size) => {
                ((i128::from(end) - i128::from(start)) / i128::from(size)).try_into().ok()
            }
        })
    })
}

fn whole_months(start: i64, end: i64) -> i64 {
    // The last day counts only if it is whole.
    let direction = (day_of(end) - day_of(start)).signum();
    let is_short = (time_of(start) - time_of(end)).signum() == i64::from(direction);
    let last_day = day_of(end) - if is_short { direction } else { 0 };
    let position = |date: Date| date.month_number() * 32 + i64::from(date.day);
    (position(Date::of(last_day)) - position(Date::of(day_of(start)))) / 32
}

/// A part of a month counts in months of 31 days.
fn months_between(end: i64, start: i64, zone: Rules) -> f64 {
    let split = |instant: i64| {
        let day = day_of(zone.to_local(instant));
        let midnight = local_time(day, 0).and_then(|it| zone.to_instant(it)).unwrap_or(instant);
        (Date::of(day), (instant - midnight) / SECOND)
    };
    let ((end, end_seconds), (start, start_seconds)) = (split(end), split(start));
    let months = (end.month_number() - start.month_number()) as f64;
    if end.day == start.day || end == end.last_of_month() && start == start.last_of_month() {
        return months;
    }
    let seconds = i64::from(end.day - start.day) * (DAY / SECOND) + end_seconds - start_seconds;
    months + seconds as f64 / (31 * DAY / SECOND) as f64
}

fn next_day(day: i32, name: &str) -> Result<i32, RowError> {
    let is_named =
        |full: &&str| [&full[..2], &full[..3], full].iter().any(|it| it.eq_ignore_ascii_case(name));
    let wanted = DAY_NAMES.iter().position(is_named).ok_or_else(|| {
        RowError::Ansi(format!("'{name:.100}' is no day of the week; write one such as 'Mon'"))
            .of(Condition::InvalidDayOfWeek)
    })?;
    Ok(day.wrapping_add((wanted as i32 + 6 - weekday(day)) % 7 + 1))
}
