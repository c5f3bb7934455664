//! Concatenation, padding and repetition.

use std::iter::repeat_n;

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion::common::{Result, ScalarValue};

use super::sequence::{Sequence, string_or_binary};
use super::writing::{Budget, write_strings};
use crate::Condition;
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::types::{BINARY, INT, STRING, array_of, element_of};

pub(super) fn register(registry: &mut Registry) {
    registry.function("concat", bind_concat);
    registry.kernel("concat", concat);
    registry.function("concat_ws", bind_concat_ws);
    registry.kernel("concat_ws", concat_ws);
    registry.function("elt", |call| {
        call.expect_count(2..)?;
        let kind = string_or_binary(&call.arguments[1..]);
        let mut wanted = vec![kind.clone(); call.arguments.len()];
        wanted[0] = INT;
        let arguments = call.take_as(&wanted)?;
        call.kernel("elt", arguments, kind)
    });
    registry.kernel("elt", elt);
    registry.function("lpad rpad", bind_pad);
    registry.kernel("lpad", |input| pad(input, true));
    registry.kernel("rpad", |input| pad(input, false));
    registry.plain("repeat", &[STRING, INT], STRING, |input| {
        let mut budget = Budget::default();
        input.map2(|text: &str, times: i32| repeat(text, times, &mut budget))
    });
    registry.plain("space", &[INT], STRING, |input| {
        let mut budget = Budget::default();
        input.map(|times: i32| repeat(" ", times, &mut budget))
    });
    registry.function("overlay", |call| {
        call.expect_count(3..=4)?;
        call.default(3, -1);
        let kind = string_or_binary(&call.arguments[..2]);
        let arguments = call.take_as(&[kind.clone(), kind.clone(), INT, INT])?;
        call.kernel("overlay", arguments, kind)
    });
    registry.kernel("overlay", |input| match *input.result {
        BINARY => input.map4(|old: &[u8], new, at, length| overlay(old, new, at, length).concat()),
        _ => input.map4(|old: &str, new, at, length| overlay(old, new, at, length).concat()),
    });
}

fn bind_concat(call: &mut Call) -> Result<Value> {
    if call.arguments.is_empty() {
        return Ok(Value::literal(""));
    } else if call.arguments.iter().any(|it| element_of(&it.data_type).is_some()) {
        let arrays = call.take_all();
        return call.call("concat_arrays", arrays);
    }
    let kind = string_or_binary(&call.arguments);
    let arguments = call.take_as(&vec![kind.clone(); call.arguments.len()])?;
    call.kernel("concat", arguments, kind)
}

fn concat(input: &Input) -> Result<ArrayRef> {
    let positions = 0..input.arguments.len();
    if *input.result == BINARY {
        let parts = positions.map(|it| input.column::<&[u8]>(it)).collect::<Result<Vec<_>>>()?;
        let mut budget = Budget::default();
        return input.build(|row| {
            let whole = parts.iter().map(|it| it.get(row)).collect::<Option<Vec<_>>>()?.concat();
            Some(budget.spend(whole.len()).map(|()| whole))
        });
    }
    let parts = positions.map(|it| input.column::<&str>(it)).collect::<Result<Vec<_>>>()?;
    write_strings(input, |row, whole| {
        for part in &parts {
            whole.push_str(part.get(row)?);
        }
        Some(Ok(()))
    })
}

fn bind_concat_ws(call: &mut Call) -> Result<Value> {
    call.expect_count(1..)?;
    let wanted = |it: &Value| element_of(&it.data_type).map_or(STRING, |_| array_of(STRING));
    let mut wanted: Vec<_> = call.arguments.iter().map(wanted).collect();
    wanted[0] = STRING;
    let arguments = call.take_as(&wanted)?;
    call.kernel("concat_ws", arguments, STRING)
}

fn concat_ws(input: &Input) -> Result<ArrayRef> {
    let separators = input.column::<&str>(0)?;
    let parts = input.arguments[1..].iter().map(|it| {
        let lists = it.values.as_list_opt::<i32>();
        (it.is_constant, lists, lists.map_or(&it.values, |it| it.values()).as_string_view())
    });
    let parts: Vec<_> = parts.collect();
    write_strings(input, |row, whole| {
        let (separator, mut before) = (separators.get(row)?, "");
        for (is_constant, lists, texts) in &parts {
            let row = if *is_constant { 0 } else { row };
            let range = match lists {
                Some(lists) if lists.is_null(row) => continue,
                Some(lists) => lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize,
                None => row..row + 1,
            };
            for index in range.filter(|index| texts.is_valid(*index)) {
                whole.extend([std::mem::replace(&mut before, separator), texts.value(index)]);
            }
        }
        Some(Ok(()))
    })
}

fn elt(input: &Input) -> Result<ArrayRef> {
    let (indexes, choices) = (input.column::<i32>(0)?, 1..input.arguments.len());
    let chosen = |row| {
        let (index, count) = (indexes.get(row)?, choices.len());
        let found = usize::try_from(index).ok().filter(|it| choices.contains(it));
        Some(found.map(|it| it - 1).ok_or_else(|| {
            RowError::Ansi(format!("the index is {index}, and must be from 1 to {count}"))
                .of(Condition::InvalidIndex)
        }))
    };
    if *input.result == BINARY {
        let all = choices.clone().map(|it| input.column::<&[u8]>(it));
        let all = all.collect::<Result<Vec<_>>>()?;
        return input.build(|row| Some(chosen(row)?.map(|index| all[index].get(row))));
    }
    let all = choices.clone().map(|it| input.column::<&str>(it)).collect::<Result<Vec<_>>>()?;
    input.build(|row| Some(chosen(row)?.map(|index| all[index].get(row))))
}

fn bind_pad(call: &mut Call) -> Result<Value> {
    call.expect_count(2..=3)?;
    let kind = string_or_binary(call.arguments.iter().step_by(2));
    if kind == BINARY && call.arguments.len() == 2 {
        call.default(2, ScalarValue::Binary(Some(vec![0])));
        call.argument_names[2] = "X'00'".into();
    }
    call.default(2, " ");
    let arguments = call.take_as(&[kind.clone(), INT, kind.clone()])?;
    call.kernel(call.name, arguments, kind)
}

fn pad(input: &Input, is_left: bool) -> Result<ArrayRef> {
    let mut budget = Budget::default();
    if *input.result == BINARY {
        return input.map3(|bytes: &[u8], length: i32, filler: &[u8]| {
            let mut whole = Vec::new();
            padded(bytes, length, filler, is_left, &mut budget, |it| whole.extend(it))?;
            Ok::<_, RowError>(whole)
        });
    }
    let (texts, lengths, fillers) = (input.column::<&str>(0)?, input.column(1)?, input.column(2)?);
    write_strings(input, |row, whole| {
        let (text, length, filler) = (texts.get(row)?, lengths.get(row)?, fillers.get(row)?);
        Some(padded(text, length, filler, is_left, &mut budget, |it| whole.push_str(it)))
    })
}

/// Gives `append` each piece of the result in turn.
fn padded<S: Sequence + ?Sized>(
    value: &S,
    length: i32,
    filler: &S,
    is_left: bool,
    budget: &mut Budget,
    append: impl FnMut(&S),
) -> Result<(), RowError> {
    let length = length.max(0) as usize;
    let missing = length.saturating_sub(value.units());
    let (kept, filler_length) = (value.prefix(length), filler.units());
    let times = missing.checked_div(filler_length).unwrap_or(0);
    budget.spend(times.saturating_mul(filler.size()))?;
    let padding = repeat_n(filler, times).chain([filler.prefix(missing - times * filler_length)]);
    match is_left {
        true => padding.chain([kept]).for_each(append),
        false => [kept].into_iter().chain(padding).for_each(append),
    }
    Ok(())
}

fn repeat(text: &str, times: i32, budget: &mut Budget) -> Result<String, RowError> {
    let times = if text.is_empty() { 0 } else { times.max(0) as usize };
    budget.spend(text.len().saturating_mul(times)).map(|()| text.repeat(times))
}

/// The pieces of the result. Positions wrap around, as they do in Spark.
fn overlay<'a, S: Sequence + ?Sized>(old: &'a S, new: &'a S, at: i32, length: i32) -> [&'a S; 3] {
    let length = if length < 0 { new.units() as i32 } else { length };
    [old.substring(1, at.wrapping_sub(1)), new, old.substring(at.wrapping_add(length), i32::MAX)]
}
