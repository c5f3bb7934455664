//! A type as JSON or as DDL.

use batchctl_functions::types;
use batchctl_sql::syntax;
use serde_json::Value;

use super::{decode, encode, encode_schema, struct_of};
use crate::error::{Error, Exception, Result, required};
use crate::proto;
use crate::proto::data_type::{self as kinds, Kind};

/// A type or a list of columns, as JSON or as DDL.
pub(crate) fn parse(text: &str) -> Result<proto::DataType> {
    if !text.trim_start().starts_with(['{', '"']) {
        return from_ddl(text);
    }
    let invalid = |error| Exception::Parse.because(format!("this schema is not JSON: {error}"));
    from_json(&serde_json::from_str(text).map_err(invalid)?)
}

fn from_ddl(text: &str) -> Result<proto::DataType> {
    if let Ok((of_type, nullability)) = syntax::parse_declared(text) {
        return encode(&of_type, &nullability);
    }
    // One word can only have been meant for a type.
    let error = match syntax::parse_columns(text) {
        Ok(columns) => return encode_schema(&columns),
        Err(error) if text.trim().contains(char::is_whitespace) => error,
        Err(error) => syntax::parse_declared(text).err().unwrap_or(error),
    };
    Err(Error { exception: Exception::Parse, ..error.into() })
}

fn from_json(json: &Value) -> Result<proto::DataType> {
    let part = |key| from_json(&json[key]).map(|it| Some(Box::new(it)));
    let allows_null = |flag: &Value| flag.as_bool().unwrap_or(true);
    let invalid = || Exception::Parse.because(format!("{:.200} is not a type", json.to_string()));
    let kind = match (json, json.get("type").and_then(Value::as_str)) {
        (Value::String(name), _) => return from_ddl(name),
        (_, Some("array")) => Kind::Array(Box::new(kinds::Array {
            element_type: part("elementType")?,
            contains_null: allows_null(&json["containsNull"]),
            ..Default::default()
        })),
        (_, Some("map")) => Kind::Map(Box::new(kinds::Map {
            key_type: part("keyType")?,
            value_type: part("valueType")?,
            value_contains_null: allows_null(&json["valueContainsNull"]),
            ..Default::default()
        })),
        (_, Some("struct")) => {
            let field = |field: &Value| {
                if field["metadata"].get("__COLLATIONS").is_some() {
                    return Err(Error::unsupported("a collation"));
                }
                Ok(kinds::StructField {
                    name: field["name"].as_str().ok_or_else(invalid)?.into(),
                    data_type: Some(from_json(&field["type"])?),
                    nullable: allows_null(&field["nullable"]),
                    metadata: field.get("metadata").map(Value::to_string),
                })
            };
            let fields = json["fields"].as_array().ok_or_else(invalid)?;
            return Ok(struct_of(fields.iter().map(field).collect::<Result<_>>()?));
        }
        (_, Some("udt")) => return Err(Error::unsupported("a user-defined type")),
        _ => return Err(invalid()),
    };
    Ok(proto::DataType { kind: Some(kind) })
}

/// A struct becomes a list of columns.
pub(crate) fn to_ddl(message: &proto::DataType) -> Result<String> {
    match &message.kind {
        Some(Kind::Struct(whole)) if !whole.fields.is_empty() => fields_as_ddl(whole, " ", ","),
        _ => type_as_ddl(message),
    }
}

#[recursive::recursive]
pub(crate) fn type_as_ddl(message: &proto::DataType) -> Result<String> {
    let part = |part: &Option<Box<proto::DataType>>| type_as_ddl(required(part, "type")?);
    Ok(match required(&message.kind, "type")? {
        Kind::Array(it) => format!("ARRAY<{}>", part(&it.element_type)?),
        Kind::Map(it) => format!("MAP<{}, {}>", part(&it.key_type)?, part(&it.value_type)?),
        Kind::Struct(whole) => format!("STRUCT<{}>", fields_as_ddl(whole, ": ", ", ")?),
        _ => {
            let (of_type, _) = decode(message)?;
            types::column_type_name(&of_type.data_type, of_type.interval_fields)
        }
    })
}

fn fields_as_ddl(whole: &kinds::Struct, after_name: &str, separator: &str) -> Result<String> {
    let field = |field: &kinds::StructField| {
        let of_type = type_as_ddl(required(&field.data_type, "field type")?)?;
        let constraint = if field.nullable { "" } else { " NOT NULL" };
        Ok(format!("{}{after_name}{of_type}{constraint}", quoted(&field.name)))
    };
    Ok(whole.fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(separator))
}

fn quoted(name: &str) -> String {
    let is_word = name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    if is_word { name.into() } else { format!("`{}`", name.replace('`', "``")) }
}
