//! A table's columns as Spark's JSON, in which catalogs and logs keep them.

use arrow::datatypes::DataType;
use batchctl_functions::types::{element_of, entry_of, fields_of, name_of};
use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Column, Expression, Position, Relation, RelationKind, Step};
use batchctl_sql::syntax::{DECLARED_TEXT, json_type_name};
use serde_json::{Value, json};

use crate::error::{Exception, Result};
use crate::files::plans::{alias, null};
use crate::types;

#[derive(Clone)]
pub(in crate::statements) struct StoredColumn {
    pub name: String,
    pub data_type: DataType,
    /// The whole field.
    pub json: Value,
}

impl StoredColumn {
    /// It allows NULL everywhere.
    pub(in crate::statements) fn of(column: &Column) -> Self {
        let of_type = match column.of_type.interval_fields {
            None => type_json(&column.of_type.data_type),
            fields => name_of(&column.of_type.data_type, fields).into(),
        };
        let (name, data_type) = (column.name.clone(), column.of_type.data_type.clone());
        Self { json: field(&name, of_type), name, data_type }
    }

    pub(in crate::statements) fn parse(json: Value) -> Result<Self> {
        let (of_type, _) = types::decode(&types::parse(&json["type"].to_string())?)?;
        let name = json["name"].as_str().unwrap_or_default().into();
        Ok(Self { name, data_type: of_type.data_type, json })
    }

    pub(in crate::statements) fn comment(&self) -> Option<&str> {
        self.json["metadata"]["comment"].as_str()
    }

    pub(in crate::statements) fn is_nullable(&self) -> bool {
        self.json["nullable"] != false
    }

    /// As `DESCRIBE` spells it.
    pub(in crate::statements) fn type_name(&self) -> String {
        let interval = self.json["type"].as_str().filter(|it| it.starts_with("interval"));
        let declared = self.json["metadata"][DECLARED_TEXT].as_str().or(interval);
        declared.map_or_else(|| name_of(&self.data_type, None), Into::into)
    }

    /// The `n` of `VARCHAR(n)`.
    pub(in crate::statements) fn max_characters(&self) -> Option<i32> {
        self.type_name().strip_prefix("varchar(")?.strip_suffix(')')?.parse().ok()
    }

    pub(in crate::statements) fn is_named(&self, name: &str) -> bool {
        fold_case(&self.name) == fold_case(name)
    }
}

pub(super) fn field(name: &str, of_type: Value) -> Value {
    json!({"name": name, "type": of_type, "nullable": true, "metadata": {}})
}

#[recursive::recursive]
fn type_json(data_type: &DataType) -> Value {
    if let Some(element) = element_of(data_type) {
        json!({"type": "array", "elementType": type_json(element), "containsNull": true})
    } else if let Some((key, value)) = entry_of(data_type) {
        let (key, value) = (type_json(key), type_json(value));
        json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
    } else if let Some(fields) = fields_of(data_type) {
        let fields = fields.iter().map(|it| field(it.name(), type_json(it.data_type())));
        json!({"type": "struct", "fields": Vec::from_iter(fields)})
    } else {
        json_type_name(&name_of(data_type, None)).into()
    }
}

/// Calls `change` for the type and for each part of it.
#[recursive::recursive]
pub(super) fn visit(json: &mut Value, change: &impl Fn(&mut Value)) {
    change(json);
    if let Some(fields) = json.get_mut("fields").and_then(Value::as_array_mut) {
        return fields.iter_mut().for_each(|it| visit(it, change));
    }
    for key in ["type", "elementType", "keyType", "valueType"] {
        json.get_mut(key).into_iter().for_each(|it| visit(it, change));
    }
}

pub(super) fn parse_json(text: &str) -> Result<Value> {
    let damaged = |it| Exception::Runtime.because(format!("a table's columns are damaged: {it}"));
    serde_json::from_str(text).map_err(damaged)
}

pub(in crate::statements) fn decode(text: &str) -> Result<Vec<StoredColumn>> {
    let whole = parse_json(text)?;
    whole["fields"].as_array().into_iter().flatten().cloned().map(StoredColumn::parse).collect()
}

pub(super) fn encode(columns: &[StoredColumn]) -> String {
    let fields = Vec::from_iter(columns.iter().map(|it| &it.json));
    json!({"type": "struct", "fields": fields}).to_string()
}

pub(in crate::statements) fn without_rows(rows: Relation) -> Relation {
    rows.then(Step::Filter(Expression::literal(false, Position::NOWHERE)))
}

pub(super) fn no_rows<'a>(columns: impl IntoIterator<Item = &'a StoredColumn>) -> Relation {
    let nulls = columns.into_iter().map(|it| alias(null(&it.data_type), &it.name));
    without_rows(Relation::from(RelationKind::OneRow).then(Step::Project(nulls.collect())))
}
