//! Giving a file's values the table's type, without changing any of them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, MapArray, StringArray, StructArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields, IntervalUnit, TimeUnit};
use uuid::Uuid;

use super::calendar::Calendar;
use super::columns::{counterpart, in_utc, list_item, map_parts, with_list_item};
use crate::Result;

/// Rebases each leaf of `values` that has a calendar. It takes one item for each leaf, in order.
pub(super) fn rebase(
    values: &ArrayRef,
    calendars: &mut dyn Iterator<Item = &Option<Calendar>>,
) -> Result<ArrayRef> {
    let data = values.to_data();
    if data.child_data().is_empty() {
        let calendar = calendars.next().and_then(Option::as_ref);
        return calendar.map_or_else(|| Ok(values.clone()), |calendar| calendar.rebase(values));
    }
    let mut children = Vec::new();
    for child in data.child_data() {
        children.push(rebase(&make_array(child.clone()), calendars)?.to_data());
    }
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// Struct fields are matched by name, and one that the file lacks is NULL. Where the table has
/// text, 16 bytes are a UUID.
pub(crate) fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    if from == to {
        return Ok(values.clone());
    }
    if let (Some(_), Some(item)) = (list_item(from), list_item(to)) {
        let data = values.to_data();
        let items = convert(&make_array(data.child_data()[0].clone()), item.data_type())?;
        let list = data.into_builder().data_type(with_list_item(from, item.clone()));
        return cast(&make_array(list.child_data(vec![items.to_data()]).build()?), to);
    }
    match (from, to) {
        (DataType::Null, _) => Ok(new_null_array(to, values.len())),
        (DataType::Dictionary(_, plain), _) => convert(&cast(values, plain)?, to),
        (_, DataType::Dictionary(_, plain)) => cast(&convert(values, plain)?, to),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            convert_struct(values.as_struct(), fields)
        }
        (DataType::Map(..), DataType::Map(entries, sorted)) => {
            let (map, (key, value)) = (values.as_map(), map_parts(to).ok_or("a map has no keys")?);
            let parts = vec![
                convert(map.keys(), key.data_type())?,
                convert(map.values(), value.data_type())?,
            ];
            let pairs = StructArray::try_new(vec![key.clone(), value.clone()].into(), parts, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?))
        }
        (DataType::FixedSizeBinary(16), _) if to.is_string() => {
            let text = |bytes| Uuid::from_slice(bytes).ok().map(|id| id.to_string());
            let texts: StringArray =
                values.as_fixed_size_binary().iter().map(|it| text(it?)).collect();
            cast(&(Arc::new(texts) as ArrayRef), to)
        }
        _ => convert_leaf(values, to),
    }
}

fn convert_struct(values: &StructArray, fields: &Fields) -> Result<ArrayRef> {
    let mut columns = Vec::new();
    for field in fields {
        columns.push(match counterpart(field.name(), fields, values.fields())? {
            Some(place) => convert(values.column(place), field.data_type())
                .map_err(|error| format!("in field '{}', {error}", field.name()))?,
            None => new_null_array(field.data_type(), values.len()),
        });
    }
    let (nulls, rows) = (values.nulls().cloned(), values.len());
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, rows)?))
}

fn convert_leaf(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = values.data_type();
    let both = |is: fn(&DataType) -> bool| is(from) && is(to);
    // Spark stores its intervals as these integers.
    let is_interval = matches!(
        (from, to),
        (Int32, Interval(IntervalUnit::YearMonth)) | (Int64, Duration(TimeUnit::Microsecond))
    );
    if is_interval || is_plain_widening(from, to) {
        return cast(values, to);
    }
    let is_alike = both(DataType::is_numeric)
        || both(|it| matches!(it, Date32 | Date64 | Timestamp(..)))
        || both(|it| it.is_string() || is_binary(it) || matches!(it, FixedSizeBinary(_)));
    if !is_alike {
        return Err(format!("it has {from} where the table has {to}").into());
    }
    // A cast to or from another time zone would shift the values.
    let values = cast(values, &in_utc(from))?;
    let is_exact = |converted: &ArrayRef| {
        cast(converted, values.data_type()).is_ok_and(|back| back.to_data() == values.to_data())
    };
    cast(&values, to).ok().filter(is_exact).ok_or_else(|| {
        format!("it has a value of type {from} that the table's {to} cannot hold exactly").into()
    })
}

/// Whether a cast between two leaf types keeps every value, and also the answer of every
/// comparison when DataFusion moves that cast from the column to a literal.
pub(super) fn is_plain_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let both = |is: fn(&DataType) -> bool| is(from) && is(to);
    match (from, to) {
        _ if from == to => true,
        (Dictionary(_, values), _) => is_plain_widening(values, to),
        (Timestamp(unit, _), Timestamp(same, _)) => unit == same && in_utc(to) == *to,
        (Decimal128(digits, scale), Decimal128(more, same)) => scale == same && digits <= more,
        _ if both(DataType::is_string) || both(is_binary) => true,
        _ => {
            let is_one_kind = both(DataType::is_signed_integer)
                || both(DataType::is_unsigned_integer)
                || both(DataType::is_floating);
            is_one_kind && from.primitive_width() <= to.primitive_width()
        }
    }
}

pub(super) fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
