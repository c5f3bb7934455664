//! The columns that a statement declares in Spark's JSON, as Iceberg's.

use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use serde_json::Value;

use super::columns::{Fields, position};
use crate::Result;

/// How the keys start that would give a column a meaning which these versions cannot store.
const REFUSED_METADATA: [(&str, &str); 5] = [
    ("CURRENT_DEFAULT", "a default"),
    ("GENERATION_EXPRESSION", "a generated value"),
    ("delta.generationExpression", "a generated value"),
    ("identity.", "an identity"),
    ("__COLLATIONS", "a collation"),
];

/// The fields of a struct, with ids from `next_id`.
pub(super) fn columns(json: &str, next_id: &mut i32) -> Result<Fields> {
    fields(&serde_json::from_str(json)?, next_id)
}

/// A field that allows NULL.
pub(super) fn column(name: &str, json: &str, next_id: &mut i32) -> Result<NestedField> {
    field(name, &serde_json::from_str(json)?, &Value::Null, next_id)
}

fn fields(json: &Value, next_id: &mut i32) -> Result<Fields> {
    let mut all = Fields::new();
    for given in json["fields"].as_array().ok_or("the columns are no struct")? {
        let (name, metadata) = (given["name"].as_str().unwrap_or_default(), &given["metadata"]);
        let keys = || metadata.as_object().into_iter().flat_map(|it| it.keys());
        let mut refused = REFUSED_METADATA.iter();
        if let Some((_, what)) = refused.find(|it| keys().any(|key| key.starts_with(it.0))) {
            return Err(format!("column {name} of an Iceberg table cannot have {what}").into());
        } else if position(&all, name).is_some() {
            return Err(format!("there are two columns named {name}").into());
        }
        let mut new = field(name, &given["type"], &given["nullable"], next_id)?;
        new.doc = metadata["comment"].as_str().map(Into::into);
        all.push(new.into());
    }
    Ok(all)
}

fn field(name: &str, json: &Value, is_nullable: &Value, next_id: &mut i32) -> Result<NestedField> {
    let id = std::mem::replace(next_id, *next_id + 1);
    let mut part = |name, key: &str, is_nullable| -> Result<NestedFieldRef> {
        Ok(Arc::new(field(name, &json[key], is_nullable, next_id)?))
    };
    let data_type = match json["type"].as_str() {
        Some("array") => {
            Type::List(ListType::new(part("element", "elementType", &json["containsNull"])?))
        }
        Some("map") => Type::Map(MapType::new(
            part("key", "keyType", &Value::Bool(false))?,
            part("value", "valueType", &json["valueContainsNull"])?,
        )),
        Some("struct") => Type::Struct(StructType::new(fields(json, next_id)?)),
        other => {
            let text = other.or(json.as_str()).unwrap_or_default();
            let refusal = || format!("Iceberg cannot hold column {name} of type {text}");
            Type::Primitive(primitive(text).ok_or_else(refusal)?)
        }
    };
    Ok(NestedField::new(id, name, data_type, *is_nullable == false))
}

/// As in Spark, a small integer becomes an `int`, and a string loses its length.
fn primitive(text: &str) -> Option<PrimitiveType> {
    let (name, arguments) =
        text.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((text, ""));
    Some(match name {
        "boolean" => PrimitiveType::Boolean,
        "byte" | "short" | "integer" => PrimitiveType::Int,
        "long" => PrimitiveType::Long,
        "float" => PrimitiveType::Float,
        "double" => PrimitiveType::Double,
        "decimal" => {
            let (precision, scale) = arguments.split_once(',')?;
            let precision = precision.trim().parse().ok().filter(|it| (1..=38).contains(it))?;
            PrimitiveType::Decimal { precision, scale: scale.trim().parse().ok()? }
        }
        "date" => PrimitiveType::Date,
        "time" => PrimitiveType::Time,
        "timestamp" => PrimitiveType::Timestamptz,
        "timestamp_ntz" => PrimitiveType::Timestamp,
        "string" | "char" | "varchar" => PrimitiveType::String,
        "binary" => PrimitiveType::Binary,
        _ => return None,
    })
}
