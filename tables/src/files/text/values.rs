//! Parsing a column of text as a scalar type, and finding the values that do not fit.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, BooleanBuilder, PrimitiveBuilder,
    StringViewArray, StringViewBuilder,
};
use arrow::compute::kernels::cast_utils::Parser;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;

use super::plain::{PlainTime, plain_double};

/// What programs and people write where there is no value.
const PLACEHOLDERS: [&str; 9] = ["na", "n/a", "nan", "null", "none", "nil", "-", "?", "\\n"];

/// Whether `text` stands where there is no value, as `N/A` and `#DIV/0!` do.
pub(crate) fn is_placeholder(text: &str) -> bool {
    let is_spreadsheet_error = text.starts_with('#') && text.ends_with(['!', '?', 'A']);
    is_spreadsheet_error || PLACEHOLDERS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A value that does not fit its type.
pub(crate) struct InvalidValue {
    pub row: usize,
    /// It starts with the path from the column to the value, which is empty for a scalar.
    pub error: String,
}

/// A column, or the values that keep it from being one.
pub(crate) type Parsed = Result<ArrayRef, Vec<InvalidValue>>;

/// Parses `values` as `CAST` would. The commonest types go straight into their arrays. The others,
/// and any column with a value that fails, are collected as text for Arrow's cast kernel.
pub(crate) fn parse_values<'a>(
    values: impl ExactSizeIterator<Item = Option<Cow<'a, str>>> + Clone,
    wanted: &DataType,
) -> Result<Parsed, ArrowError> {
    let parsed = match wanted {
        DataType::Int64 => parse_primitives::<Int64Type>(values.clone(), wanted, Int64Type::parse),
        DataType::Int32 => parse_primitives::<Int32Type>(values.clone(), wanted, Int32Type::parse),
        DataType::Date32 => {
            parse_primitives::<Date32Type>(values.clone(), wanted, Date32Type::parse)
        }
        // Only the cast tells `Infinity` from a number that is too large.
        DataType::Float64 => parse_primitives::<Float64Type>(values.clone(), wanted, |text| {
            plain_double(text).or_else(|| Float64Type::parse(text).filter(|it| !it.is_infinite()))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, zone)
            if matches!(zone.as_deref(), None | Some("UTC")) =>
        {
            parse_primitives::<TimestampMicrosecondType>(values.clone(), wanted, |text| {
                PlainTime::parse(text).map(PlainTime::microseconds)
            })
        }
        DataType::Boolean => parse_booleans(values.clone()),
        _ => None,
    };
    if let Some(parsed) = parsed {
        return Ok(Ok(parsed));
    }
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for value in values {
        match value {
            Some(text) => texts.append_value(&*text),
            None => texts.append_null(),
        }
    }
    cast_values(&texts.finish(), wanted)
}

fn parse_primitives<'a, T: ArrowPrimitiveType>(
    values: impl ExactSizeIterator<Item = Option<Cow<'a, str>>>,
    wanted: &DataType,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let mut builder =
        PrimitiveBuilder::<T>::with_capacity(values.len()).with_data_type(wanted.clone());
    for value in values {
        match value {
            Some(text) => builder.append_value(parse(&text)?),
            None => builder.append_null(),
        }
    }
    Some(Arc::new(builder.finish()))
}

fn parse_booleans<'a>(
    values: impl ExactSizeIterator<Item = Option<Cow<'a, str>>>,
) -> Option<ArrayRef> {
    let mut builder = BooleanBuilder::with_capacity(values.len());
    for value in values {
        match value {
            Some(text) if text.eq_ignore_ascii_case("true") => builder.append_value(true),
            Some(text) if text.eq_ignore_ascii_case("false") => builder.append_value(false),
            Some(_) => return None,
            None => builder.append_null(),
        }
    }
    Some(Arc::new(builder.finish()))
}

fn cast_values(texts: &StringViewArray, wanted: &DataType) -> Result<Parsed, ArrowError> {
    // Each of these gives NULL for a value that does not fit.
    let typed = if wanted.is_binary() {
        cast(&texts.iter().map(|hex| from_hex(hex?)).collect::<BinaryArray>(), wanted)?
    } else if wanted.is_floating() {
        without_overflows(cast(texts, wanted)?, texts)?
    } else {
        cast(texts, wanted)?
    };
    if typed.null_count() <= texts.null_count() {
        return Ok(Ok(typed));
    }
    let rows = (0..texts.len()).filter(|row| typed.is_null(*row) && texts.is_valid(*row));
    let in_hex = if wanted.is_binary() { " in hex digits" } else { "" };
    let invalid = |row| {
        let error = format!(": {:.100} is not a valid {wanted}{in_hex}", texts.value(row));
        InvalidValue { row, error }
    };
    Ok(Err(rows.map(invalid).collect()))
}

/// The cast makes infinity of a number that is too large. This makes it NULL.
fn without_overflows(floats: ArrayRef, texts: &StringViewArray) -> Result<ArrayRef, ArrowError> {
    let doubles = cast(&floats, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>().values();
    if !doubles.iter().any(|value| value.is_infinite()) {
        return Ok(floats);
    }
    let overflows = doubles.iter().zip(texts).map(|(value, text)| {
        Some(value.is_infinite() && text?.contains(|it: char| it.is_ascii_digit()))
    });
    nullif(&floats, &overflows.collect::<BooleanArray>())
}

/// Text files are written with two hex digits for each byte.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? * 16 + digit(pair.get(1)?)?) as u8);
    text.as_bytes().chunks(2).map(byte).collect()
}
