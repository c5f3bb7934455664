//! The bytes that stand for a key, which are those that DataSketches hashes in Java.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::common::Result;

use super::for_fold;
use crate::binding::{Call, Input, Registry, Value};
use crate::collections::Lists;
use crate::types::{BIGINT, BINARY, DOUBLE, FLOAT, INT, STRING, element_of};

pub(super) fn register(registry: &mut Registry) {
    registry.kernel("sketch_float_key", |input| {
        // Adding zero makes 0.0 of -0.0.
        input.map(|key: f64| if key.is_nan() { f64::NAN } else { key + 0.0 }.to_bits() as i64)
    });
    registry.kernel("sketch_array_key", array_keys);
}

pub(super) fn plain_key(call: &Call, key: Value) -> Result<Value> {
    match key.data_type {
        INT | BIGINT | DataType::Null => call.cast(key, &BIGINT),
        STRING | BINARY => call.cast(key, &BINARY).map(for_fold),
        _ => call.wrong_type(&key, "an INT, a BIGINT, a STRING or a BINARY"),
    }
}

pub(super) fn any_key(call: &Call, key: Value) -> Result<Value> {
    match (&key.data_type, element_of(&key.data_type)) {
        (&INT | &BIGINT | &STRING | &BINARY | DataType::Null, _) => plain_key(call, key),
        (&FLOAT | &DOUBLE, _) => {
            call.kernel("sketch_float_key", [call.cast(key, &DOUBLE)?], BIGINT)
        }
        (_, Some(&INT | &BIGINT)) => call.kernel("sketch_array_key", [key], BINARY).map(for_fold),
        _ => call.wrong_type(
            &key,
            "an INT, a BIGINT, an array of either, a FLOAT, a DOUBLE, a STRING or a BINARY",
        ),
    }
}

/// A NULL element counts as 0.
fn array_keys(input: &Input) -> Result<ArrayRef> {
    let lists = Lists::of(&input.array(0)?)?;
    let bytes: Vec<u8> = match lists.values.as_primitive_opt::<Int32Type>() {
        Some(all) => all.iter().flat_map(|it| it.unwrap_or(0).to_le_bytes()).collect(),
        None => {
            let all = lists.values.as_primitive::<Int64Type>();
            all.iter().flat_map(|it| it.unwrap_or(0).to_le_bytes()).collect()
        }
    };
    let width = lists.values.data_type().primitive_width().unwrap_or_default();
    input.build(|row| lists.get(row).map(|it| &bytes[it.start * width..it.end * width]))
}
