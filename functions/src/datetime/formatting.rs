//! The functions that write or read a date or a time by a pattern.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::datetime::to_char;

use super::operands::{LastCompiled, any_timestamp};
use super::pattern::{Formatter, Parser};
use super::zones::with_zone;
use crate::Condition;
use crate::Zone;
use crate::binding::{Call, Input, Mode, Registry, RowError, Value};
use crate::calendar::SECOND;
use crate::types::{self, BIGINT, DATE, STRING, TIMESTAMP_NTZ, is_datetime};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn register(registry: &mut Registry) {
    registry.function("date_format", |call| {
        let [time, pattern] = call.take()?;
        if types::is_time(&time.data_type) {
            let pattern = checked(call, pattern, |text| Formatter::of_times(text, &call.zone))?;
            return super::time_of_day::format(call, time, pattern);
        }
        format(call, call.coerce(time, &types::timestamp())?, pattern)
    });
    registry.function("from_unixtime", |call| {
        call.default(1, DEFAULT_PATTERN);
        let [seconds, pattern] = call.take()?;
        format(call, call.call("timestamp_seconds", [call.coerce(seconds, &BIGINT)?])?, pattern)
    });
    registry.function("strftime", strftime);
    registry.kernel("strftime", |input| input.delegate(&to_char()));
    registry.function("to_date", |call| convert(call, &DATE));
    registry.function("to_timestamp to_timestamp_ltz", |call| convert(call, &types::timestamp()));
    registry.function("to_timestamp_ntz", |call| convert(call, &TIMESTAMP_NTZ));
    registry.function("try_to_date try_to_timestamp", |call| {
        call.expect_count(1..=2)?;
        let arguments = call.take_all();
        call.in_mode(Mode::Try).call(call.name.trim_start_matches("try_"), arguments)
    });
    registry.function("unix_timestamp to_unix_timestamp", unix_timestamp);
    registry.kernel("date_format", format_kernel);
    registry.kernel("parse_timestamp", parse_kernel);
    registry.kernel("whole_seconds", |input| input.map(|time: i64| time / SECOND));
}

/// The pattern as a string. A constant is checked now, so that no job starts with a bad one.
fn checked<T>(call: &Call, pattern: Value, compile: impl Fn(&str) -> Result<T>) -> Result<Value> {
    let pattern = call.coerce(pattern, &STRING)?;
    if let Some(ScalarValue::Utf8View(Some(text))) = pattern.constant() {
        compile(&text)?;
    }
    Ok(pattern)
}

fn format(call: &Call, instant: Value, pattern: Value) -> Result<Value> {
    let pattern = checked(call, pattern, |text| Formatter::new(text, &call.zone))?;
    call.kernel("date_format", [instant, pattern], STRING)
}

/// DataFusion's `to_char`, which takes patterns such as `%Y-%m-%d`. It is called through a kernel
/// because its own coercion would turn a timestamp into nanoseconds.
fn strftime(call: &mut Call) -> Result<Value> {
    let [mut value, pattern] = call.take()?;
    if matches!(value.data_type, STRING | DataType::Null) || value.data_type == types::timestamp() {
        value = with_zone(call, value)?;
    } else if !value.data_type.is_temporal() {
        return call.wrong_type(&value, "a date or a time");
    }
    let pattern = call.cast(call.coerce(pattern, &STRING)?, &DataType::Utf8)?;
    call.kernel("strftime", [value, pattern], STRING)
}

fn convert(call: &mut Call, to: &DataType) -> Result<Value> {
    call.expect_count(1..=2)?;
    let pattern = call.arguments.split_off(1).pop();
    let [value] = call.take()?;
    let takes_numbers = call.name == "to_timestamp" || call.name == "to_timestamp_ltz";
    match pattern {
        None if takes_numbers && value.data_type.is_numeric() => call.cast(value, to),
        _ if is_datetime(&value.data_type) => call.cast(value, to),
        None => call.cast(call.coerce(value, &STRING)?, to),
        Some(pattern) if *to == DATE => {
            call.cast(parse(call, value, pattern, types::timestamp())?, to)
        }
        Some(pattern) => parse(call, value, pattern, to.clone()),
    }
}

fn parse(call: &Call, text: Value, pattern: Value, to: DataType) -> Result<Value> {
    let arguments = [call.coerce(text, &STRING)?, checked(call, pattern, Parser::new)?];
    call.kernel("parse_timestamp", arguments, to)
}

fn unix_timestamp(call: &mut Call) -> Result<Value> {
    if call.arguments.is_empty() && call.name == "unix_timestamp" {
        let now = call.call("current_timestamp", [])?;
        call.argument_names.push(now.name.clone());
        call.arguments.push(now);
    }
    call.expect_count(1..=2)?;
    call.default(1, DEFAULT_PATTERN);
    let [value, pattern] = call.take()?;
    let time = match is_datetime(&value.data_type) {
        true => any_timestamp(call, value)?,
        false => parse(call, value, pattern, types::timestamp())?,
    };
    call.kernel("whole_seconds", [time], BIGINT)
}

fn format_kernel(input: &Input) -> Result<ArrayRef> {
    by_pattern(input, Formatter::new, Formatter::write_instant)
}

/// The text of each time in the first argument, by the pattern in the second.
pub(super) fn by_pattern(
    input: &Input,
    compile: impl Fn(&str, &Zone) -> Result<Formatter>,
    write: impl Fn(&Formatter, &mut String, i64),
) -> Result<ArrayRef> {
    let (times, patterns) = (input.column::<i64>(0)?, input.column::<&str>(1)?);
    let (mut formatter, mut text) = (LastCompiled::new(), String::new());
    let mut texts = StringViewBuilder::with_capacity(input.rows);
    for row in 0..input.rows {
        let Some((time, pattern)) = times.get(row).zip(patterns.get(row)) else {
            texts.append_null();
            continue;
        };
        text.clear();
        write(formatter.get(pattern, |it| compile(it, input.zone))?, &mut text, time);
        texts.append_value(&text);
    }
    Ok(Arc::new(texts.finish()))
}

fn parse_kernel(input: &Input) -> Result<ArrayRef> {
    // A fault of the pattern fails the job in every mode.
    let (mut parser, mut fault) = (LastCompiled::new(), Ok(()));
    let times = input.map2(|text: &str, pattern: &str| {
        let time = parser.get(pattern, Parser::new).and_then(|parser| match *input.result {
            TIMESTAMP_NTZ => parser.local_time(text),
            _ => parser.instant(text, input.zone.rules),
        });
        time.map_err(|error| fault = Err(error)).ok().flatten().ok_or_else(|| {
            RowError::Ansi(format!(
                "'{text:.100}' does not match the pattern '{pattern:.100}'; try_to_timestamp gives NULL for it"
            )).of(Condition::UnparsedTimestamp)
        })
    });
    fault.and(times)
}
