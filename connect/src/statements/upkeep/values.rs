//! The columns of answers that are no plain text.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, MapBuilder, StringBuilder, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::datatypes::{DataType, Field};
use batchctl_functions::types::{STRING, timestamp};

use crate::error::Result;

pub(super) fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

pub(super) fn integer(value: Option<i32>) -> ArrayRef {
    Arc::new(Int32Array::from(vec![value]))
}

/// From microseconds since 1970.
pub(super) fn instants(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(values).with_data_type(timestamp()))
}

pub(super) fn maps<'a>(
    values: impl IntoIterator<Item = &'a BTreeMap<String, String>>,
) -> Result<ArrayRef> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for map in values {
        for (key, value) in map {
            maps.keys().append_value(key);
            maps.values().append_value(value);
        }
        maps.append(true)?;
    }
    Ok(Arc::new(maps.finish()))
}

/// `rows` NULLs of a struct whose fields are text.
pub(super) fn null_structs(fields: &[&str], rows: usize) -> ArrayRef {
    let fields = fields.iter().map(|name| Field::new(*name, STRING, true));
    new_null_array(&DataType::Struct(fields.collect()), rows)
}
