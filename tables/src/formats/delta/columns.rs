//! A table's columns as its log has them, which is in Spark's JSON.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use batchctl_job::engine::{fold_case, unknown};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::schema::{DataType as KernelType, StructType};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Result;

/// Spark stores `varchar(10)` as a string, with the declared type under this key.
pub(super) const DECLARED_TEXT_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

pub(super) const DEFAULT: &str = "CURRENT_DEFAULT";

/// A column, or a field of a struct.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Type,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(super) enum Type {
    Struct {
        fields: Vec<Column>,
    },
    Array {
        element_type: Box<Type>,
        contains_null: bool,
    },
    Map {
        key_type: Box<Type>,
        value_type: Box<Type>,
        #[serde(default = "yes")]
        value_contains_null: bool,
    },
    #[serde(untagged)]
    Leaf(String),
}

fn yes() -> bool {
    true
}

pub(super) fn parse(json: &str) -> Result<Vec<Column>> {
    match Type::parse(json)? {
        Type::Struct { fields } => Ok(fields),
        _ => Err(format!("{json} is no list of columns").into()),
    }
}

pub(super) fn to_json(columns: &[Column]) -> Result<String> {
    Ok(serde_json::to_string(&Type::Struct { fields: columns.to_vec() })?)
}

/// They keep `NOT NULL` at every depth, and have no metadata.
pub(super) fn to_arrow(columns: &[Column]) -> Result<Vec<Field>> {
    let mut plain = columns.to_vec();
    for_each(&mut plain, &mut |column| column.metadata.clear());
    let in_kernel: StructType = serde_json::from_str(&to_json(&plain)?)?;
    let schema: Schema = (&in_kernel).try_into_arrow()?;
    Ok(schema.fields().iter().map(|field| Field::clone(field)).collect())
}

/// Calls `change` for each column and nested field, a struct before its fields.
pub(super) fn for_each(columns: &mut [Column], change: &mut dyn FnMut(&mut Column)) {
    fn within(data_type: &mut Type, change: &mut dyn FnMut(&mut Column)) {
        match data_type {
            Type::Struct { fields } => for_each(fields, change),
            other => other.parts_mut().into_iter().for_each(|(_, part)| within(part, change)),
        }
    }
    for column in columns {
        change(column);
        within(&mut column.data_type, change);
    }
}

pub(super) fn position(columns: &[Column], name: &str) -> Option<usize> {
    let name = fold_case(name);
    columns.iter().position(|column| fold_case(&column.name) == name)
}

/// As [`position`], with an error that suggests a name.
pub(super) fn find(columns: &[Column], name: &str) -> Result<usize> {
    let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
    Ok(position(columns, name).ok_or_else(|| unknown("column", name, &names))?)
}

/// The fields of the struct at `path`, which are the columns themselves if that is empty.
pub(super) fn struct_at<'a>(
    columns: &'a mut Vec<Column>,
    path: &[String],
) -> Result<&'a mut Vec<Column>> {
    let Some((first, mut rest)) = path.split_first() else { return Ok(columns) };
    let place = find(columns, first)?;
    let mut data_type = &mut columns[place].data_type;
    loop {
        if let Type::Struct { fields } = data_type {
            return struct_at(fields, rest);
        }
        let is_next = |name: &str| rest.first().is_some_and(|it| it.eq_ignore_ascii_case(name));
        let part = data_type.parts_mut().into_iter().find(|(name, _)| is_next(name));
        (_, data_type) = part.ok_or_else(|| {
            format!("{} is no struct; one in an array is reached through `element`, and one in a map through `key` or `value`", path.join("."))
        })?;
        rest = &rest[1..];
    }
}

/// Adds the columns and the nested fields that only `wider` has.
pub(super) fn widen(columns: &mut Vec<Column>, wider: &Fields) -> Result<()> {
    fn within(data_type: &mut Type, wider: &DataType) -> Result<()> {
        match (data_type, wider) {
            (Type::Struct { fields }, DataType::Struct(wider)) => widen(fields, wider),
            (Type::Array { element_type, .. }, DataType::List(item)) => {
                within(element_type, item.data_type())
            }
            (Type::Map { key_type, value_type, .. }, DataType::Map(entries, _))
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                within(key_type, pair[0].data_type())?;
                within(value_type, pair[1].data_type())
            }
            _ => Ok(()),
        }
    }
    for field in wider {
        match columns.iter_mut().find(|column| column.name == *field.name()) {
            Some(column) => within(&mut column.data_type, field.data_type())?,
            None => {
                let in_kernel: KernelType = field.data_type().try_into_kernel()?;
                let data_type = serde_json::from_value(serde_json::to_value(in_kernel)?)?;
                columns.push(Column::new(field.name(), data_type));
            }
        }
    }
    Ok(())
}

/// Fails for a struct with no fields, or with two whose names differ only in case.
pub(super) fn check_structs(columns: &[Column]) -> Result<()> {
    let types =
        columns.iter().flat_map(|column| column.types().into_iter().map(move |it| (column, it)));
    let nested = types.filter_map(|(column, data_type)| match data_type {
        Type::Struct { fields } => {
            Some((format!("a struct in column {}", column.name), &fields[..]))
        }
        _ => None,
    });
    for (owner, fields) in nested.chain([("the table".into(), columns)]) {
        let mut names = HashSet::new();
        if fields.is_empty() {
            return Err(format!("{owner} would have no fields").into());
        } else if let Some(twice) = fields.iter().find(|it| !names.insert(fold_case(&it.name))) {
            return Err(format!("{owner} would have two fields named {}", twice.name).into());
        }
    }
    Ok(())
}

impl Column {
    pub(super) fn new(name: &str, data_type: Type) -> Self {
        Self { name: name.into(), data_type, nullable: true, metadata: Map::new() }
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// Its type, and every type within that.
    pub(super) fn types(&self) -> Vec<&Type> {
        let (mut found, mut left) = (Vec::new(), vec![&self.data_type]);
        while let Some(data_type) = left.pop() {
            found.push(data_type);
            match data_type {
                Type::Struct { fields } => left.extend(fields.iter().map(|it| &it.data_type)),
                Type::Array { element_type, .. } => left.push(element_type),
                Type::Map { key_type, value_type, .. } => left.extend([&**key_type, value_type]),
                Type::Leaf(_) => {}
            }
        }
        found
    }

    /// Itself, and every field within it.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Column> {
        let nested = self.types().into_iter().flat_map(|data_type| match data_type {
            Type::Struct { fields } => &fields[..],
            _ => &[],
        });
        [self].into_iter().chain(nested)
    }

    pub(super) fn has_leaf(&self, test: impl Fn(&str) -> bool) -> bool {
        self.types().iter().any(|it| matches!(it, Type::Leaf(name) if test(name)))
    }

    /// The `n` of a column that was declared `varchar(n)` or `char(n)`.
    pub(super) fn max_characters(&self) -> Option<usize> {
        let declared = self.text(DECLARED_TEXT_TYPE)?.to_lowercase();
        declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?.parse().ok()
    }
}

impl Type {
    pub(super) fn parse(json: &str) -> Result<Self> {
        Ok(serde_json::from_str(json).map_err(|_| format!("Delta has no type {json}"))?)
    }

    /// The types within an array or a map, each with its name in a path.
    fn parts_mut(&mut self) -> Vec<(&'static str, &mut Type)> {
        match self {
            Self::Array { element_type, .. } => vec![("element", element_type)],
            Self::Map { key_type, value_type, .. } => {
                vec![("key", key_type), ("value", value_type)]
            }
            _ => Vec::new(),
        }
    }
}
