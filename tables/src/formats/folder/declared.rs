//! The columns that a catalog has declared for a folder of plain files.

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde_json::Value;

use crate::Result;

/// `columns` is a struct in Spark's JSON. Every field allows NULL, as in any plain folder.
pub(crate) fn declared_fields(columns: &str) -> Result<Vec<Field>> {
    fields(&serde_json::from_str(columns)?)
}

fn fields(of_struct: &Value) -> Result<Vec<Field>> {
    let field = |it: &Value| {
        let name = it["name"].as_str().ok_or("a declared column has no name")?;
        Ok(Field::new(name, data_type(&it["type"])?, true))
    };
    of_struct["fields"].as_array().into_iter().flatten().map(field).collect()
}

fn data_type(json: &Value) -> Result<DataType> {
    let name = json.as_str().or(json["type"].as_str()).unwrap_or_default();
    let digits = name.strip_prefix("decimal(").and_then(|it| it.strip_suffix(')')?.split_once(','));
    if let Some((precision, scale)) = digits {
        return Ok(DataType::Decimal128(precision.parse()?, scale.parse()?));
    }
    Ok(match name {
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "struct" => DataType::Struct(fields(json)?.into()),
        "array" => DataType::new_list(data_type(&json["elementType"])?, true),
        "map" => {
            let key = Field::new("key", data_type(&json["keyType"])?, false);
            let value = Field::new("value", data_type(&json["valueType"])?, true);
            Field::new_map("", "entries", key, value, false, true).data_type().clone()
        }
        other => {
            return Err(
                format!("a job file cannot name a table with a column of type {other}").into()
            );
        }
    })
}
