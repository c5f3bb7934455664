//! Numbers and bytes as the digits of another base.

use crate::Condition;
use crate::binding::{Mode, Registry, RowError};
use crate::types::{BIGINT, BINARY, INT, STRING};

pub(super) fn register(registry: &mut Registry) {
    registry.plain("bin", &[BIGINT], STRING, |input| input.map(|it: i64| format!("{it:b}")));
    registry.kernel("hex_integer", |input| input.map(|it: i64| format!("{it:X}")));
    registry.kernel("hex_bytes", |input| input.map(|it: &[u8]| hex::encode_upper(it)));
    registry.function("hex", |call| {
        let [value] = call.take()?;
        match value.data_type {
            BINARY => call.kernel("hex_bytes", [value], STRING),
            _ if value.data_type.is_numeric() => {
                call.kernel("hex_integer", [call.cast(value, &BIGINT)?], STRING)
            }
            _ => {
                let text = call.coerce(value, &STRING)?;
                call.kernel("hex_bytes", [call.cast(text, &BINARY)?], STRING)
            }
        }
    });
    registry.plain("unhex", &[STRING], BINARY, |input| {
        input.map(|digits: &str| match digits.len() % 2 {
            0 => hex::decode(digits).ok(),
            _ => hex::decode(format!("0{digits}")).ok(),
        })
    });
    registry.plain("conv", &[STRING, INT, INT], STRING, |input| {
        input.map3(|text: &str, from: i32, to: i32| convert(text, from, to, input.mode))
    });
}

/// The number has 64 bits, and has a sign only if `to` is negative. It ends before the first
/// character that is no digit.
fn convert(text: &str, from: i32, to: i32, mode: Mode) -> Option<Result<String, RowError>> {
    let (text, base) = (text.trim_matches(' '), to.unsigned_abs());
    if !(2..=36).contains(&from) || !(2..=36).contains(&base) || text.is_empty() {
        return None;
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let mut digits = unsigned.chars().map_while(|it| it.to_digit(from as u32));
    let read = digits
        .try_fold(0u64, |so_far, digit| so_far.checked_mul(from as u64)?.checked_add(digit.into()));
    if read.is_none() && mode != Mode::Legacy {
        let message = format!("arithmetic overflow: '{text:.100}' does not fit 64 bits");
        return Some(Err(RowError::Ansi(message).of(Condition::Overflow)));
    }
    let (value, has_minus) = (read.unwrap_or(u64::MAX) as i64, text.starts_with('-'));
    let (mut rest, is_negative) = match (to < 0, has_minus) {
        (true, _) => (value.unsigned_abs(), has_minus || value < 0),
        (false, true) => (if value < 0 { u64::MAX } else { -value as u64 }, false),
        (false, false) => (value as u64, false),
    };
    let mut reversed = Vec::new();
    while rest > 0 || reversed.is_empty() {
        reversed.push(char::from_digit((rest % u64::from(base)) as u32, base)?);
        rest /= u64::from(base);
    }
    reversed.extend(is_negative.then_some('-'));
    Some(Ok(reversed.iter().rev().map(char::to_ascii_uppercase).collect()))
}
