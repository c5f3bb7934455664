//! Iceberg's types and values as Arrow's, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::ScalarValue;
use iceberg::spec::{
    Datum, ListType, MapType, NestedField, PrimitiveLiteral, PrimitiveType, StructType, Type,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::{Value, json};

use crate::Result;

const MAX_DECIMAL_DIGITS: u8 = 38;

/// The field as a data file stores it, with its id on it and on each field within it.
pub(super) fn to_arrow(field: &NestedField) -> Result<Field> {
    let data_type = match field.field_type.as_ref() {
        Type::Primitive(primitive) => arrow_type(primitive),
        Type::Struct(inner) => {
            let fields = inner.fields().iter().map(|field| to_arrow(field));
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        Type::List(list) => DataType::List(Arc::new(to_arrow(&list.element_field)?)),
        Type::Map(map) => {
            let pair = vec![to_arrow(&map.key_field)?, to_arrow(&map.value_field)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        Type::Variant(_) => {
            return Err(format!("{} is a VARIANT, which batchctl lacks", field.name).into());
        }
    };
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string())]);
    Ok(Field::new(&field.name, data_type, !field.required).with_metadata(id))
}

/// The type as a data file stores it.
pub(super) fn arrow_type(primitive: &PrimitiveType) -> DataType {
    use TimeUnit::{Microsecond, Nanosecond};
    match primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(Microsecond, Some("UTC".into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(Nanosecond, Some("UTC".into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(bytes) => DataType::FixedSizeBinary(*bytes as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// The type as queries see it. As in Spark, a UUID is text and a fixed length is not kept.
pub(super) fn query_type(data_type: &Type) -> DataType {
    let field =
        |it: &NestedField, nullable| Field::new(&it.name, query_type(&it.field_type), nullable);
    match data_type {
        Type::Primitive(PrimitiveType::Uuid) => DataType::Utf8,
        Type::Primitive(PrimitiveType::Fixed(_)) => DataType::Binary,
        Type::Primitive(primitive) => arrow_type(primitive),
        Type::Struct(inner) => {
            DataType::Struct(inner.fields().iter().map(|it| field(it, true)).collect())
        }
        Type::List(list) => DataType::List(Arc::new(field(&list.element_field, true))),
        Type::Map(map) => {
            let pair = vec![field(&map.key_field, false), field(&map.value_field, true)];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        Type::Variant(_) => {
            let part = |name| Field::new(name, DataType::Binary, true);
            DataType::Struct(Fields::from(vec![part("metadata"), part("value")]))
        }
    }
}

/// A new field, which takes its id and those of the fields within it from `next_id`.
pub(super) fn from_arrow(field: &Field, next_id: &mut i32) -> Result<NestedField> {
    use DataType::*;
    let id = std::mem::replace(next_id, *next_id + 1);
    let mut inner = |field: &Field, name: &str| -> Result<_> {
        Ok(Arc::new(NestedField { name: name.into(), ..from_arrow(field, next_id)? }))
    };
    let data_type = match field.data_type() {
        Struct(fields) => {
            let fields = fields.iter().map(|field| inner(field, field.name()));
            Type::Struct(StructType::new(fields.collect::<Result<_>>()?))
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) => {
            Type::List(ListType::new(inner(item, "element")?))
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let key = inner(&pair[0].as_ref().clone().with_nullable(false), "key")?;
                Type::Map(MapType::new(key, inner(&pair[1], "value")?))
            }
            _ => return Err(format!("the map {} has no keys and values", field.name()).into()),
        },
        leaf => Type::Primitive(primitive_type(leaf).ok_or_else(|| {
            format!("Iceberg cannot hold {} of type {leaf}; cast it", field.name())
        })?),
    };
    Ok(NestedField::new(id, field.name(), data_type, !field.is_nullable()))
}

fn primitive_type(leaf: &DataType) -> Option<PrimitiveType> {
    use DataType::*;
    Some(match leaf {
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int,
        Int64 | UInt32 => PrimitiveType::Long,
        UInt64 => PrimitiveType::Decimal { precision: 20, scale: 0 },
        Float16 | Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale)
            if *digits <= MAX_DECIMAL_DIGITS =>
        {
            PrimitiveType::Decimal { precision: (*digits).into(), scale: (*scale).try_into().ok()? }
        }
        Date32 | Date64 => PrimitiveType::Date,
        Time32(_) | Time64(_) => PrimitiveType::Time,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
        FixedSizeBinary(bytes) => PrimitiveType::Fixed((*bytes).try_into().ok()?),
        Dictionary(_, values) => return primitive_type(values),
        _ => return None,
    })
}

/// The value as its [`arrow_type`]. It may have been written before an `int` or a `float` was
/// promoted. `None` if it is of another type.
pub(super) fn scalar(value: &PrimitiveLiteral, of: &PrimitiveType) -> Option<ScalarValue> {
    use {DataType as To, PrimitiveLiteral as From};
    Some(match (value, arrow_type(of)) {
        (From::Boolean(it), To::Boolean) => (*it).into(),
        (From::Int(it), To::Int32) => (*it).into(),
        (From::Int(it), To::Int64) => i64::from(*it).into(),
        (From::Int(it), To::Date32) => ScalarValue::Date32(Some(*it)),
        (From::Long(it), To::Int64) => (*it).into(),
        (From::Long(it), To::Time64(_)) => ScalarValue::Time64Microsecond(Some(*it)),
        (From::Long(it), To::Timestamp(TimeUnit::Nanosecond, zone)) => {
            ScalarValue::TimestampNanosecond(Some(*it), zone)
        }
        (From::Long(it), To::Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(*it), zone)
        }
        (From::Float(it), To::Float32) => it.0.into(),
        (From::Float(it), To::Float64) => f64::from(it.0).into(),
        (From::Double(it), To::Float64) => it.0.into(),
        (From::Int128(it), To::Decimal128(digits, scale)) => {
            ScalarValue::Decimal128(Some(*it), digits, scale)
        }
        (From::String(it), To::Utf8) => it.as_str().into(),
        (From::Binary(it), To::Binary) => ScalarValue::Binary(Some(it.clone())),
        (From::Binary(it), To::FixedSizeBinary(bytes)) => {
            ScalarValue::FixedSizeBinary(bytes, Some(it.clone()))
        }
        (From::UInt128(it), To::FixedSizeBinary(16)) => {
            ScalarValue::FixedSizeBinary(16, Some(it.to_be_bytes().into()))
        }
        _ => return None,
    })
}

/// `None` if `value` is NULL, or has neither the [`arrow_type`] nor the [`query_type`] of `of`.
pub(super) fn datum(value: &ScalarValue, of: &PrimitiveType) -> Option<Datum> {
    use ScalarValue::*;
    let stored = arrow_type(of);
    let is_binary = matches!(stored, DataType::Binary | DataType::FixedSizeBinary(_));
    let bytes: Vec<u8> = match (value, value.try_as_str().flatten(), of) {
        (_, Some(text), PrimitiveType::String) => text.into(),
        (_, Some(text), PrimitiveType::Uuid) => return Datum::uuid_from_str(text).ok(),
        (Binary(it) | LargeBinary(it) | BinaryView(it) | FixedSizeBinary(_, it), ..)
            if is_binary =>
        {
            it.clone()?
        }
        _ if value.data_type() != stored => return None,
        (Boolean(it), ..) => vec![u8::from((*it)?)],
        (Int32(it) | Date32(it), ..) => (*it)?.to_le_bytes().into(),
        (Int64(it) | Time64Microsecond(it), ..) => (*it)?.to_le_bytes().into(),
        (TimestampMicrosecond(it, _) | TimestampNanosecond(it, _), ..) => {
            (*it)?.to_le_bytes().into()
        }
        (Float32(it), ..) => (*it)?.to_le_bytes().into(),
        (Float64(it), ..) => (*it)?.to_le_bytes().into(),
        (Decimal128(it, ..), ..) => (*it)?.to_be_bytes().into(),
        _ => return None,
    };
    Datum::try_from_bytes(&bytes, of.clone()).ok()
}

/// The columns in Spark's JSON, with their comments.
pub(super) fn spark_json(columns: &StructType) -> String {
    spark_struct(columns).to_string()
}

fn spark_struct(inner: &StructType) -> Value {
    let field = |it: &Arc<NestedField>| {
        let metadata = it.doc.as_ref().map_or(json!({}), |doc| json!({ "comment": doc }));
        let data_type = spark_type(&it.field_type);
        json!({ "name": it.name, "type": data_type, "nullable": !it.required, "metadata": metadata })
    };
    json!({ "type": "struct", "fields": Vec::from_iter(inner.fields().iter().map(field)) })
}

fn spark_type(data_type: &Type) -> Value {
    use PrimitiveType as P;
    match data_type {
        Type::Struct(inner) => spark_struct(inner),
        Type::List(ListType { element_field: element }) => json!({
            "type": "array",
            "elementType": spark_type(&element.field_type),
            "containsNull": !element.required,
        }),
        Type::Map(MapType { key_field: key, value_field: value }) => json!({
            "type": "map",
            "keyType": spark_type(&key.field_type),
            "valueType": spark_type(&value.field_type),
            "valueContainsNull": !value.required,
        }),
        Type::Variant(_) => "variant".into(),
        Type::Primitive(primitive) => match primitive {
            P::Boolean => "boolean".into(),
            P::Int => "integer".into(),
            P::Long => "long".into(),
            P::Float => "float".into(),
            P::Double => "double".into(),
            P::Decimal { precision, scale } => format!("decimal({precision},{scale})").into(),
            P::Date => "date".into(),
            P::Time => "time".into(),
            P::Timestamp | P::TimestampNs => "timestamp_ntz".into(),
            P::Timestamptz | P::TimestamptzNs => "timestamp".into(),
            P::String | P::Uuid => "string".into(),
            P::Fixed(_) | P::Binary => "binary".into(),
        },
    }
}
