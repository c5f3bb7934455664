//! The types and the names that an Avro file can hold.

use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::Result;
use crate::files::types::{has_leaf, map_leaves};

/// The type that a column has once it is stored and read again, if Avro has one for it.
pub(crate) fn avro_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    let stored = map_leaves(data_type, &|leaf| match leaf {
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    });
    let is_unknown = |leaf: &DataType| {
        !matches!(leaf, Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary | Date32)
            && !matches!(leaf, Timestamp(..) | Decimal128(_, 0..))
    };
    (!has_leaf(&stored, is_unknown) && has_avro_parts(&stored)).then_some(stored)
}

fn has_avro_parts(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_avro_parts(item.data_type()),
        DataType::Struct(fields) => fields.iter().all(|it| has_avro_parts(it.data_type())),
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            pair[0].data_type().is_string() && has_avro_parts(pair[1].data_type())
        }
        other => !other.is_nested(),
    }
}

/// `arrow-avro` would silently respell a name that Avro does not allow.
pub(crate) fn check_avro_names(field: &Field) -> Result<()> {
    let name = field.name();
    let is_part = |it: char| it.is_ascii_alphanumeric() || it == '_';
    if !name.starts_with(|it: char| !it.is_ascii_digit()) || !name.chars().all(is_part) {
        return Err(format!(
            "Avro cannot keep the name '{name:.100}'; use letters, digits and _, and start with no digit"
        )
        .into());
    }
    check_nested_names(field.data_type())
}

fn check_nested_names(data_type: &DataType) -> Result<()> {
    match data_type {
        DataType::List(part) | DataType::Map(part, _) => check_nested_names(part.data_type()),
        DataType::Struct(fields) => fields.iter().try_for_each(|it| check_avro_names(it)),
        _ => Ok(()),
    }
}
