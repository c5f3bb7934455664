//! The functions of the outermost object or array. Malformed JSON gives NULL in every mode.

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::copying::extract;
use super::tokens::{Leniency, Malformed, Parsed, Token, Tokens, expect};
use crate::binding::{Call, Generator, Input, Registry, Value};
use crate::formats::cells::{Cell, Cells};
use crate::formats::string;
use crate::types::{INT, STRING, array_of};

/// That of the functions that take no options.
pub(super) const LENIENCY: Leniency = Leniency {
    control_characters: true,
    leading_zeros: false,
    nan_and_infinity: false,
    unquoted_names: false,
};

pub(super) fn register(registry: &mut Registry) {
    for (name, result) in [("json_array_length", INT), ("json_object_keys", array_of(STRING))] {
        registry.function(name, move |call| {
            let [json] = call.take()?;
            call.kernel(name, [string(call, json)?], result.clone())
        });
    }
    registry.kernel("json_array_length", |input| {
        let mut tokens = Tokens::new(LENIENCY);
        input.map(|text: &str| array_length(&mut tokens, text).ok())
    });
    registry.kernel("json_object_keys", json_object_keys);
    registry.generator("json_tuple", bind_tuple);
    registry.kernel("json_tuple", json_tuple);
}

fn array_length<'a>(tokens: &mut Tokens<'a>, text: &'a str) -> Parsed<i32> {
    expect(tokens.start(text)? == Token::StartArray)?;
    let mut length = 0;
    while tokens.advance()? != Token::EndArray {
        tokens.skip_children()?;
        length += 1;
    }
    Ok(length)
}

/// Calls `visit` at the first token of each field's value.
fn for_each_field<'a>(
    tokens: &mut Tokens<'a>,
    text: Option<&'a str>,
    mut visit: impl FnMut(&mut Tokens<'a>) -> Parsed<()>,
) -> Parsed<()> {
    expect(tokens.start(text.ok_or(Malformed)?)? == Token::StartObject)?;
    while tokens.advance()? == Token::Name {
        tokens.advance()?;
        visit(tokens)?;
        tokens.skip_children()?;
    }
    Ok(())
}

fn json_object_keys(input: &Input) -> Result<ArrayRef> {
    let texts = input.column::<&str>(0)?;
    let (mut tokens, mut cells) = (Tokens::new(LENIENCY), Cells::default());
    let rows = Vec::from_iter((0..input.rows).map(|row| {
        let first = cells.parts.len();
        let outcome = for_each_field(&mut tokens, texts.get(row), |tokens| {
            let start = cells.text.len();
            tokens.name().ok_or(Malformed)?.decode(&mut cells.text);
            cells.parts.push(cells.written_since(start));
            Ok(())
        });
        outcome.map_or(Cell::Null, |()| Cell::Parts(first, cells.parts.len()))
    }));
    cells.to_array(&rows, input.result)
}

/// Each column is a slice of one common expression, so that the text is parsed once.
fn bind_tuple(call: &mut Call) -> Result<Generator> {
    call.expect_count(2..)?;
    let arguments = call.take_all().into_iter().map(|it| string(call, it));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let width = arguments.len() as i32 - 1;
    let values = call.kernel("json_tuple", arguments, array_of(STRING))?;
    let column = |position: i32| {
        let arguments = [values.clone(), Value::literal(position + 1), Value::literal(1)];
        Ok(call.call("slice", arguments)?.named(format!("c{position}")))
    };
    Ok(Generator { columns: (0..width).map(column).collect::<Result<_>>()?, is_outer: false })
}

/// Gives an array with one value for each name. Of equal names, the last that is not null counts.
fn json_tuple(input: &Input) -> Result<ArrayRef> {
    let texts = input.column::<&str>(0)?;
    let names = (1..input.arguments.len()).map(|position| input.column::<&str>(position));
    let names = names.collect::<Result<Vec<_>>>()?;
    let (mut tokens, mut cells) = (Tokens::new(LENIENCY), Cells::default());
    let rows = Vec::from_iter((0..input.rows).map(|row| {
        let first = cells.reserve(names.len());
        let outcome = for_each_field(&mut tokens, texts.get(row), |tokens| {
            let name = tokens.name().ok_or(Malformed)?;
            let is_wanted = |it: &usize| names[*it].get(row).is_some_and(|it| name.is(it));
            let mut positions = (0..names.len()).filter(is_wanted).peekable();
            if tokens.current() != Token::Null && positions.peek().is_some() {
                let start = cells.text.len();
                extract(tokens, &mut cells.text)?;
                let value = cells.written_since(start);
                positions.for_each(|position| cells.parts[first + position] = value);
            }
            Ok(())
        });
        if outcome.is_err() {
            cells.parts[first..].fill(Cell::Null);
        }
        Cell::Parts(first, first + names.len())
    }));
    cells.to_array(&rows, input.result)
}
