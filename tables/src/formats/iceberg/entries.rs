//! Decoding the entries of a manifest.
//!
//! The crate's own decoder finds a partition's values by name. Avro respells a name such as
//! `order date`, and the value would then pass for NULL. Here they are taken in the spec's order.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow_avro::reader::ReaderBuilder;
use datafusion::common::ScalarValue;
use iceberg::spec::{
    DataFile, DataFileBuilder, Datum, Literal, ManifestEntry, PrimitiveLiteral, PrimitiveType,
    Schema, Struct,
};

use crate::Result;
use crate::files::delete_files::{FILE_PATH_ID, POSITION_ID};

/// Gives `take` each entry as it is stored, without what it inherits.
pub(super) fn decode(
    avro: &[u8],
    spec_id: i32,
    take: &mut dyn FnMut(ManifestEntry) -> Result<()>,
) -> Result<()> {
    let reader = ReaderBuilder::new().build(avro)?;
    let schema = reader.avro_header().get("schema").ok_or("it has no schema")?;
    let schema = serde_json::from_slice(schema)?;
    for batch in reader {
        let records = StructArray::from(batch?);
        for row in 0..records.len() {
            let entry = Record { records: &records, row };
            let status = entry.number("status").ok_or("an entry has no status")?;
            let file = entry.record("data_file").ok_or("an entry has no file")?;
            take(ManifestEntry {
                status: i32::try_from(status)?.try_into()?,
                snapshot_id: entry.number("snapshot_id"),
                sequence_number: entry.number("sequence_number"),
                file_sequence_number: entry.number("file_sequence_number"),
                data_file: data_file(file, &schema, spec_id)?,
            })?;
        }
    }
    Ok(())
}

fn data_file(file: Record, schema: &Schema, spec_id: i32) -> Result<DataFile> {
    let lacking = |name: &str| format!("an entry has no {name}");
    let text = |name| file.text(name).ok_or_else(|| lacking(name));
    let size = |name| file.count(name).ok_or_else(|| lacking(name));
    let counts = |name| file.by_field_id(name, |_, pair| pair.count("value"));
    let bounds = |name| file.by_field_id(name, |id, pair| bound(pair.bytes("value")?, id, schema));
    let ids = file.numbers("equality_ids").map(|it| it.into_iter().map(i32::try_from).collect());
    let mut builder = DataFileBuilder::default();
    builder
        .content(i32::try_from(file.number("content").unwrap_or(0))?.try_into()?)
        .file_path(text("file_path")?.into())
        .file_format(text("file_format")?.parse()?)
        .partition_spec_id(spec_id)
        .partition(file.record("partition").map_or(Ok(Struct::empty()), partition)?)
        .record_count(size("record_count")?)
        .file_size_in_bytes(size("file_size_in_bytes")?)
        .column_sizes(counts("column_sizes"))
        .value_counts(counts("value_counts"))
        .null_value_counts(counts("null_value_counts"))
        .nan_value_counts(counts("nan_value_counts"))
        .lower_bounds(bounds("lower_bounds"))
        .upper_bounds(bounds("upper_bounds"))
        .key_metadata(file.bytes("key_metadata").map(Into::into))
        .split_offsets(file.numbers("split_offsets"))
        .equality_ids(Option::<Result<_, _>>::transpose(ids)?)
        .first_row_id(file.number("first_row_id"))
        .referenced_data_file(file.text("referenced_data_file").map(Into::into))
        .content_offset(file.number("content_offset"))
        .content_size_in_bytes(file.number("content_size_in_bytes"));
    if let Some(order) = file.number("sort_order_id") {
        builder.sort_order_id(order.try_into()?);
    }
    Ok(builder.build()?)
}

/// Bounds only save work, so one that is not of its field's type is left out.
fn bound(bytes: &[u8], id: i32, schema: &Schema) -> Option<Datum> {
    let of = match id {
        FILE_PATH_ID => PrimitiveType::String,
        POSITION_ID => PrimitiveType::Long,
        _ => schema.field_by_id(id)?.field_type.as_primitive_type()?.clone(),
    };
    Datum::try_from_bytes(bytes, of).ok()
}

fn partition(Record { records, row }: Record) -> Result<Struct> {
    use ScalarValue::*;
    let value = |(field, values): (&arrow::datatypes::FieldRef, &ArrayRef)| {
        let is_uuid = field.metadata().get("logicalType").is_some_and(|it| it == "uuid");
        let literal = match ScalarValue::try_from_array(values, row)? {
            value if value.is_null() => return Ok(None),
            Boolean(Some(it)) => PrimitiveLiteral::Boolean(it),
            Int32(Some(it)) | Date32(Some(it)) => PrimitiveLiteral::Int(it),
            Int64(Some(it))
            | Time64Microsecond(Some(it))
            | TimestampMicrosecond(Some(it), _)
            | TimestampNanosecond(Some(it), _) => PrimitiveLiteral::Long(it),
            Float32(Some(it)) => PrimitiveLiteral::Float(it.into()),
            Float64(Some(it)) => PrimitiveLiteral::Double(it.into()),
            Decimal32(Some(it), ..) => PrimitiveLiteral::Int128(it.into()),
            Decimal64(Some(it), ..) => PrimitiveLiteral::Int128(it.into()),
            Decimal128(Some(it), ..) => PrimitiveLiteral::Int128(it),
            Utf8(Some(it)) => PrimitiveLiteral::String(it),
            FixedSizeBinary(_, Some(it)) if is_uuid => {
                PrimitiveLiteral::UInt128(uuid::Uuid::from_slice(&it)?.as_u128())
            }
            Binary(Some(it)) | FixedSizeBinary(_, Some(it)) => PrimitiveLiteral::Binary(it),
            other => return Err(format!("a partition has a {}", other.data_type()).into()),
        };
        Ok(Some(Literal::Primitive(literal)))
    };
    records.fields().iter().zip(records.columns()).map(value).collect()
}

/// One row of a column of Avro records. A field that is missing or NULL gives `None`.
#[derive(Clone, Copy)]
struct Record<'a> {
    records: &'a StructArray,
    row: usize,
}

impl<'a> Record<'a> {
    fn field(self, name: &str) -> Option<&'a ArrayRef> {
        self.records.column_by_name(name).filter(|values| values.is_valid(self.row))
    }

    fn number(self, name: &str) -> Option<i64> {
        number(self.field(name)?, self.row)
    }

    fn count(self, name: &str) -> Option<u64> {
        self.number(name)?.try_into().ok()
    }

    fn text(self, name: &str) -> Option<&'a str> {
        Some(self.field(name)?.as_string_opt::<i32>()?.value(self.row))
    }

    fn bytes(self, name: &str) -> Option<&'a [u8]> {
        Some(self.field(name)?.as_binary_opt::<i32>()?.value(self.row))
    }

    fn record(self, name: &str) -> Option<Self> {
        Some(Self { records: self.field(name)?.as_struct_opt()?, row: self.row })
    }

    /// The items of all rows' lists, and the places of this row's.
    fn list(self, name: &str) -> Option<(&'a ArrayRef, std::ops::Range<usize>)> {
        let lists = self.field(name)?.as_list_opt::<i32>()?;
        let offsets = lists.value_offsets();
        Some((lists.values(), offsets[self.row] as usize..offsets[self.row + 1] as usize))
    }

    fn numbers(self, name: &str) -> Option<Vec<i64>> {
        let (items, places) = self.list(name)?;
        places.map(|place| number(items, place)).collect()
    }

    /// Avro's maps have only text for keys, so this is stored as a list of pairs.
    fn by_field_id<T>(self, name: &str, value: impl Fn(i32, Self) -> Option<T>) -> HashMap<i32, T> {
        let Some((items, places)) = self.list(name) else { return HashMap::new() };
        let pair = |row| {
            let pair = Self { records: items.as_struct_opt()?, row };
            let id = pair.number("key")?.try_into().ok()?;
            Some((id, value(id, pair)?))
        };
        places.filter_map(pair).collect()
    }
}

fn number(values: &ArrayRef, row: usize) -> Option<i64> {
    match values.data_type() {
        DataType::Int32 => Some(values.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Some(values.as_primitive::<Int64Type>().value(row)),
        _ => None,
    }
}
