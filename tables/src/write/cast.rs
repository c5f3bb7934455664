//! Giving rows the types and the names of a table's columns without changing a value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType, Field, Fields, TimeUnit};
use batchctl_job::engine::fold_case;

use crate::Result;
use crate::files::parquet::in_utc;
use crate::files::types::without_views;

/// The field of exactly this name, or else one that differs only in case.
pub(super) fn position_of(name: &str, fields: &Fields) -> Option<usize> {
    let exact = fields.find(name).map(|(place, _)| place);
    exact.or_else(|| fields.iter().position(|it| fold_case(it.name()) == fold_case(name)))
}

/// Fails unless casting back gives the same values. A struct's fields are matched by name, and one
/// that it lacks is NULL.
pub(super) fn cast_exactly(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    cast_field(column, field, field.name(), None)
}

/// `parent` says in which rows the struct that holds the field is itself NULL.
fn cast_field(
    values: &ArrayRef,
    field: &Field,
    path: &str,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let cast = cast_values(values, field.data_type(), path, parent)?;
    let nulls = cast.logical_nulls().filter(|it| !field.is_nullable() && it.null_count() > 0);
    match nulls.is_some_and(|own| parent.is_none_or(|parent| !parent.contains(&own))) {
        true => Err(format!("column {path} has a NULL, and the table allows none").into()),
        false => Ok(cast),
    }
}

fn cast_values(
    values: &ArrayRef,
    to: &DataType,
    path: &str,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    use DataType::*;
    let part = |values: ArrayRef, field: &Field, name: &str| {
        cast_field(&values, field, &format!("{path}.{name}"), None)
    };
    Ok(match (values.data_type(), to) {
        (from, to) if from == to => values.clone(),
        (Null, to) => new_null_array(to, values.len()),
        (Dictionary(_, plain), to) if to.is_nested() => {
            cast_values(&strictly(values, plain)?, to, path, parent)?
        }
        (Struct(_), Struct(fields)) => cast_struct(values.as_struct(), fields, path, parent)?,
        (Map(..), Map(entries, is_sorted)) if let Struct(pair) = entries.data_type() => {
            let map = values.as_map();
            let (offsets, start, count) = from_zero(map.offsets());
            let keys = part(map.keys().slice(start, count), &pair[0], "key")?;
            let items = part(map.values().slice(start, count), &pair[1], "value")?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, items], None)?;
            let nulls = map.nulls().cloned();
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *is_sorted)?)
        }
        (
            List(from)
            | LargeList(from)
            | ListView(from)
            | LargeListView(from)
            | FixedSizeList(from, _),
            List(item) | LargeList(item) | FixedSizeList(item, _),
        ) => {
            let list = strictly(values, &LargeList(from.clone()))?;
            let list = list.as_list::<i64>();
            let (offsets, start, count) = from_zero(list.offsets());
            let items = part(list.values().slice(start, count), item, "element")?;
            let list = LargeListArray::try_new(item.clone(), offsets, items, list.nulls().cloned());
            strictly(&list?, to).map_err(|it| format!("column {path} does not fit {to}: {it}"))?
        }
        _ => cast_leaf(values, to, path)?,
    })
}

fn cast_struct(
    values: &StructArray,
    fields: &Fields,
    path: &str,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let (nulls, mut given) = (NullBuffer::union(values.nulls(), parent), vec![None; fields.len()]);
    for (field, column) in values.fields().iter().zip(values.columns()) {
        let lost = || format!("the table has no field {path}.{}", field.name());
        given[position_of(field.name(), fields).ok_or_else(lost)?] = Some(column.clone());
    }
    let mut columns = Vec::new();
    for (field, column) in fields.iter().zip(given) {
        let column = column.unwrap_or_else(|| new_null_array(field.data_type(), values.len()));
        let path = format!("{path}.{}", field.name());
        columns.push(cast_field(&column, field, &path, nulls.as_ref())?);
    }
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, values.len())?))
}

/// The offsets of a slice of lists as if it were all of them, and where and how many its items are.
fn from_zero<O: ArrowNativeType + std::ops::Sub<Output = O>>(
    offsets: &OffsetBuffer<O>,
) -> (OffsetBuffer<O>, usize, usize) {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let moved = OffsetBuffer::new(offsets.iter().map(|it| *it - first).collect());
    (moved, first.as_usize(), (last - first).as_usize())
}

fn cast_leaf(values: &ArrayRef, to: &DataType, path: &str) -> Result<ArrayRef> {
    let from = values.data_type();
    let is_safe = without_views(from) == without_views(to);
    // A time without a zone is one in UTC, whatever zone the table's files are shown in.
    let cast = strictly(values, &in_utc(to))
        .ok()
        .filter(|cast| is_safe || strictly(cast, from).is_ok_and(|back| back == values.clone()));
    let advice = match (from, to) {
        (DataType::Timestamp(TimeUnit::Nanosecond, _), DataType::Timestamp(..)) => {
            "cast it to timestamp(6), or keep nanoseconds in a new Parquet table with --set write.nanoseconds=true"
        }
        _ => "cast it",
    };
    cast.and_then(|cast| strictly(&cast, to).ok()).ok_or_else(|| {
        format!("column {path} has a value of type {from} that the table's {to} cannot hold exactly; {advice}").into()
    })
}

fn strictly(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
