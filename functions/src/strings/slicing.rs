//! Lengths, substrings and trimming.

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::sequence::{Sequence, string_or_binary};
use crate::Condition;
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::types::{BINARY, INT, STRING};

pub(super) fn register(registry: &mut Registry) {
    registry.function("length len char_length character_length", |call| measure(call, "length"));
    registry.function("octet_length", |call| measure(call, "octet_length"));
    registry.function("bit_length", |call| measure(call, "bit_length"));
    registry.kernel("length", |input| match *input.arguments[0].values.data_type() {
        STRING => input.map(|text: &str| text.units() as i32),
        _ => size_times(input, 1),
    });
    registry.kernel("octet_length", |input| size_times(input, 1));
    registry.kernel("bit_length", |input| size_times(input, 8));

    registry.function("substring substr", |call| {
        call.expect_count(2..=3)?;
        call.default(2, i32::MAX);
        let kind = string_or_binary(call.arguments.first());
        let arguments = call.take_as(&[kind.clone(), INT, INT])?;
        call.kernel("substring", arguments, kind)
    });
    registry.kernel("substring", |input| match *input.result {
        BINARY => input.map3(<[u8]>::substring),
        _ => input.map3(str::substring),
    });
    registry.function("left", |call| {
        let [value, length] = call.take()?;
        call.call("substring", [value, Value::literal(1), length])
    });
    registry.plain("right", &[STRING, INT], STRING, |input| {
        input.map2(|text: &str, length: i32| {
            text.after(text.units().saturating_sub(length.max(0) as usize))
        })
    });
    registry.plain("split_part", &[STRING, STRING, INT], STRING, |input| input.map3(split_part));
    registry.plain("substring_index", &[STRING, STRING, INT], STRING, |input| {
        input.map3(substring_index)
    });

    registry.function("trim", |call| bind_trim(call, "BOTH"));
    registry.function("ltrim", |call| bind_trim(call, "LEADING"));
    registry.function("rtrim", |call| bind_trim(call, "TRAILING"));
    registry.function("btrim", |call| {
        call.expect_count(1..=2)?;
        call.arguments.reverse();
        let arguments = call.take_all();
        call.call("trim", arguments)
    });
    registry.kernel("trim", |input| {
        input.map2(|set: &str, text: &str| text.trim_matches(member_of(set)))
    });
    registry.kernel("ltrim", |input| {
        input.map2(|set: &str, text: &str| text.trim_start_matches(member_of(set)))
    });
    registry.kernel("rtrim", |input| {
        input.map2(|set: &str, text: &str| text.trim_end_matches(member_of(set)))
    });
}

fn measure(call: &mut Call, kernel: &str) -> Result<Value> {
    let kind = string_or_binary(&call.arguments);
    let arguments = call.take_as(&[kind])?;
    call.kernel(kernel, arguments, INT)
}

fn size_times(input: &Input, factor: i32) -> Result<ArrayRef> {
    match *input.arguments[0].values.data_type() {
        STRING => input.map(|text: &str| (text.len() as i32).wrapping_mul(factor)),
        _ => input.map(|bytes: &[u8]| (bytes.len() as i32).wrapping_mul(factor)),
    }
}

/// The characters to take off come first, if they are given.
fn bind_trim(call: &mut Call, side: &str) -> Result<Value> {
    call.expect_count(1..=2)?;
    let name = match &call.argument_names[..] {
        [set, text] => format!("TRIM({side} {set} FROM {text})"),
        _ => {
            call.arguments.insert(0, Value::literal(" "));
            call.column_name()
        }
    };
    let arguments = call.take_as(&[STRING, STRING])?;
    Ok(call.kernel(call.name, arguments, STRING)?.named(name))
}

fn member_of(set: &str) -> impl Fn(char) -> bool {
    move |character| set.chars().any(|member| member == character)
}

fn split_part<'a>(text: &'a str, delimiter: &str, part: i32) -> Result<&'a str, RowError> {
    let index = match part.unsigned_abs() as usize {
        0 => {
            return Err(RowError::Always("there is no part 0: the first is 1".into())
                .of(Condition::IndexOfZero));
        }
        1 if delimiter.is_empty() => return Ok(text),
        _ if delimiter.is_empty() => None,
        // Splitting from the end would find other parts where delimiters overlap.
        from_end if part < 0 => text.split(delimiter).count().checked_sub(from_end),
        from_start => Some(from_start - 1),
    };
    Ok(index.and_then(|index| text.split(delimiter).nth(index)).unwrap_or(""))
}

/// Here delimiters that overlap all count.
fn substring_index<'a>(text: &'a str, delimiter: &str, count: i32) -> &'a str {
    if delimiter.is_empty() || count == 0 {
        return "";
    }
    let windows = text.as_bytes().windows(delimiter.len()).enumerate();
    let mut starts = windows.filter(|(_, it)| *it == delimiter.as_bytes()).map(|(start, _)| start);
    let skipped = count.unsigned_abs() as usize - 1;
    match count > 0 {
        true => starts.nth(skipped).map_or(text, |start| &text[..start]),
        false => starts.nth_back(skipped).map_or(text, |start| &text[start + delimiter.len()..]),
    }
}
