//! The columns of JSON files, as Spark infers them.
//!
//! `#json_types` sums up each batch of texts in one of its rows, and is NULL in the others. A summary
//! is itself a line of JSON, with an example of each type. `#json_schema` merges those summaries,
//! and gives a NULL that has the type of a row.

use std::mem::take;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};

use super::inference::{Shape, infer};
use super::keys::Keys;
use super::reading::{SYNTAX_OPTIONS, leniency};
use super::strict::Cursor;
use super::strings::Quoted;
use super::tokens::{Leniency, Malformed, Parsed, Token, Tokens};
use crate::binding::{Call, Input, Registry, Value};
use crate::formats::options::Options;
use crate::formats::records::{self, Policy};
use crate::formats::{constant_string, string};
use crate::json_text::{Surrogates, write_quoted};
use crate::raise;
use crate::types::{self, BIGINT, BOOLEAN, DOUBLE, STRING};

const OPTIONS: [&str; 3] =
    [SYNTAX_OPTIONS, records::OPTIONS, "primitivesAsString dropFieldIfAllNull"];

pub(super) fn register(registry: &mut Registry) {
    registry.function("#json_types", |call| {
        let options = Options::take(call, 1, &OPTIONS)?;
        let [text] = call.take()?;
        Policy::for_files(&options, &DataType::Null)?;
        options.call_kernel(call, string(call, text)?, STRING)
    });
    registry.kernel("#json_types", summarise);
    registry.function("#json_schema", schema);
}

fn summarise(input: &Input) -> Result<ArrayRef> {
    let (options, texts) = (Options::of_kernel(input)?, input.column::<&str>(0)?);
    let (mut tokens, mut row) = (Tokens::new(leniency(&options)?), Shape::Struct(Vec::new()));
    let (has_only_strings, mut malformed) = (options.flag("primitivesAsString", false)?, None);
    let mut keys = Keys::default();
    for text in (0..input.rows).filter_map(|row| texts.get(row)) {
        if text.starts_with('{') && holds(&row, &mut Cursor::new(text), &mut keys).is_some() {
            continue;
        }
        match add_rows(&mut row, text, &mut tokens, has_only_strings) {
            // A new field moves those after it.
            Ok(()) => keys = Keys::default(),
            Err(Malformed) => malformed = malformed.or(Some(text)),
        }
    }
    let mut summary = String::new();
    write_example(&mut summary, &row);
    match (malformed, options.get("mode").map(str::to_ascii_uppercase).as_deref()) {
        (Some(text), Some("FAILFAST")) => {
            return raise!(
                MalformedRecord,
                "the record '{text:.100}' is malformed, and the mode is FAILFAST"
            );
        }
        (Some(_), None | Some("PERMISSIVE")) => {
            let name = options.get("columnNameOfCorruptRecord").unwrap_or("_corrupt_record");
            summary.push('\n');
            write_example(&mut summary, &Shape::Struct(vec![(name.into(), Shape::Text)]));
        }
        _ => {}
    }
    input.build(|row| (row == 0).then_some(summary.as_str()))
}

/// Moves past a value, if it is plain to see that it would not widen `shape`.
pub(super) fn holds<'a>(shape: &Shape, cursor: &mut Cursor<'a>, keys: &mut Keys<'a>) -> Option<()> {
    match (cursor.peek_visible(), shape) {
        (_, Shape::Text) => cursor.skip(),
        (b'"', _) => cursor.string()?.raw.is_empty().then_some(()),
        (b'[', Shape::Array(element)) => cursor.items(b']', |cursor| holds(element, cursor, keys)),
        (b'{', Shape::Struct(fields)) => {
            let find = |name: Quoted| {
                let name = name.decoded();
                fields.binary_search_by(|it| it.0.as_str().cmp(&name)).ok()
            };
            keys.members(cursor, find, |cursor, field, keys| holds(&fields[field?].1, cursor, keys))
        }
        _ => match (cursor.bare_value()?, shape) {
            (Token::Null, _)
            | (Token::Boolean(_), Shape::Boolean)
            | (Token::Integer(_) | Token::Float(_), Shape::Double) => Some(()),
            (Token::Integer(text), Shape::Integer) => text.parse::<i64>().ok().map(drop),
            _ => None,
        },
    }
}

/// Widens `row` to hold the rows of `text`. A malformed text leaves it as it was.
pub(super) fn add_rows<'a>(
    row: &mut Shape,
    text: &'a str,
    tokens: &mut Tokens<'a>,
    has_only_strings: bool,
) -> Parsed<()> {
    if tokens.start(text)? == Token::StartObject {
        tokens.skip_children()?;
        tokens.start(text)?;
        return widen(row, tokens, has_only_strings);
    }
    let mut own = Shape::Unknown;
    widen(&mut own, tokens, has_only_strings)?;
    while let Shape::Array(element) = own {
        own = *element;
    }
    match own {
        Shape::Unknown => Ok(()),
        Shape::Struct(_) => {
            let mut example = String::new();
            write_example(&mut example, &own);
            add_example(row, &example)
        }
        _ => Err(Malformed),
    }
}

fn add_example(row: &mut Shape, example: &str) -> Parsed<()> {
    let mut tokens = Tokens::new(Leniency::default());
    tokens.start(example)?;
    widen(row, &mut tokens, false)
}

/// Makes `shape` hold the value at the current token too. Fields are kept in the order of bytes.
fn widen(shape: &mut Shape, tokens: &mut Tokens, has_only_strings: bool) -> Parsed<()> {
    match (tokens.current(), &*shape) {
        (Token::StartObject, Shape::Unknown) => *shape = Shape::Struct(Vec::new()),
        (Token::StartArray, Shape::Unknown) => *shape = Shape::Array(Box::default()),
        _ => {}
    }
    match (tokens.current(), &mut *shape) {
        (Token::StartObject, Shape::Struct(fields)) => {
            while tokens.advance()? == Token::Name {
                let name = tokens.name().unwrap_or_default().decoded();
                let found = fields.binary_search_by(|it| it.0.as_str().cmp(&name));
                let place = found.unwrap_or_else(|place| {
                    fields.insert(place, (name.into_owned(), Shape::Unknown));
                    place
                });
                tokens.advance()?;
                widen(&mut fields[place].1, tokens, has_only_strings)?;
            }
        }
        (Token::StartArray, Shape::Array(element)) => {
            while tokens.advance()? != Token::EndArray {
                widen(element, tokens, has_only_strings)?;
            }
        }
        (Token::StartObject | Token::StartArray, _) => {
            *shape = Shape::Text;
            tokens.skip_children()?;
        }
        _ => {
            let plain = infer(tokens, has_only_strings).and_then(|it| take(shape).merge(it));
            *shape = plain.map_err(|_| Malformed)?;
        }
    }
    Ok(())
}

pub(super) fn write_example(out: &mut String, shape: &Shape) {
    match shape {
        Shape::Unknown => out.push_str("null"),
        Shape::Boolean => out.push_str("true"),
        Shape::Integer => out.push('1'),
        Shape::Decimal(digits) => out.push_str(&"9".repeat(*digits)),
        Shape::Double => out.push_str("1.5"),
        Shape::Text => out.push_str("\"a\""),
        Shape::Array(element) => {
            out.push('[');
            write_example(out, element);
            out.push(']');
        }
        Shape::Struct(fields) => {
            out.push('{');
            for (place, (name, shape)) in fields.iter().enumerate() {
                out.extend((place > 0).then_some(','));
                write_quoted(out, name, Surrogates::Plain);
                out.push(':');
                write_example(out, shape);
            }
            out.push('}');
        }
    }
}

/// The argument has the summaries, each on its own lines.
fn schema(call: &mut Call) -> Result<Value> {
    let options = Options::take(call, 1, &OPTIONS)?;
    let ([summaries], mut row) = (call.take()?, Shape::Struct(Vec::new()));
    if constant_string(call, &summaries)?.lines().any(|it| add_example(&mut row, it).is_err()) {
        return internal_err!("a summary of types is no JSON");
    }
    let drops_nulls = options.flag("dropFieldIfAllNull", false)?;
    let found = row.pruned().and_then(|it| data_type(it, drops_nulls));
    Value::null(&found.unwrap_or(DataType::Null))
}

/// `None` if nothing is left of it.
fn data_type(shape: Shape, drops_nulls: bool) -> Option<DataType> {
    Some(match shape {
        Shape::Unknown if drops_nulls => return None,
        Shape::Unknown | Shape::Text => STRING,
        Shape::Boolean => BOOLEAN,
        Shape::Integer => BIGINT,
        Shape::Decimal(digits) => DataType::Decimal128(digits as u8, 0),
        Shape::Double => DOUBLE,
        Shape::Array(element) => types::array_of(data_type(*element, drops_nulls)?),
        Shape::Struct(mut fields) => {
            fields.sort_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
            let typed = |(name, shape)| Some((name, data_type(shape, drops_nulls)?));
            let fields: Vec<(String, _)> = fields.into_iter().filter_map(typed).collect();
            (!fields.is_empty()).then(|| types::struct_of(fields))?
        }
    })
}
