//! A snapshot's columns, and how a task finds each of them in a file.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use iceberg::spec::{
    Literal, NameMapping, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Schema,
    StructType, TableMetadata, Type,
};

use crate::Result;
use crate::files::constant::Constant;
use crate::files::parquet::{FieldMapping, KeyColumn, MappedField};
use crate::files::scan::{Column, Origin};
use crate::formats::iceberg::types::{query_type, scalar, to_arrow};
use crate::snapshot::TableColumn;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// Finds the fields of a table in its files.
pub(super) struct Mapper<'a> {
    table: &'a TableMetadata,
    /// What files without ids call each field, if the table says so.
    names: Option<HashMap<i32, Vec<String>>>,
}

impl<'a> Mapper<'a> {
    pub(super) fn new(table: &'a TableMetadata) -> Result<Self> {
        fn collect(field: &iceberg::spec::MappedField, names: &mut HashMap<i32, Vec<String>>) {
            names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            field.fields().iter().for_each(|inner| collect(inner, names));
        }
        let Some(json) = table.properties().get(NAME_MAPPING) else {
            return Ok(Self { table, names: None });
        };
        let mapping: NameMapping = serde_json::from_str(json)
            .map_err(|error| format!("cannot read its {NAME_MAPPING}: {error}"))?;
        let mut names = HashMap::new();
        mapping.fields().iter().for_each(|field| collect(field, &mut names));
        Ok(Self { table, names: Some(names) })
    }

    /// `keys` are the partition columns of the listing.
    pub(super) fn columns(
        &self,
        schema: &Schema,
        keys: &[String],
    ) -> (Vec<TableColumn>, FieldMapping) {
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for field in schema.as_struct().fields() {
            let level = keys.iter().position(|key| *key == field.name);
            let data_type = match query_type(&field.field_type) {
                DataType::Utf8 if level.is_none() => DataType::Utf8View,
                other => other,
            };
            let refusal =
                to_arrow(field).and_then(|_| self.mapped(field)).map(|it| fields.push(it));
            let origin = level.map_or(Origin::File, Origin::Folder);
            columns.push(TableColumn {
                field: Field::new(&field.name, data_type, true),
                stored: Column { name: field.name.clone(), origin },
                refusal: refusal.err().map(|it| format!("{it}; leave it out of the query")),
            });
        }
        (columns, FieldMapping { fields, needs_ids: self.names.is_none() })
    }

    /// A field by which rows are deleted. It goes on deleting them after it has been dropped.
    pub(super) fn key_column(&self, id: i32) -> Result<KeyColumn> {
        let path = schemas(self.table).find_map(|schema| fields_down_to(schema.as_struct(), id));
        let path = path.unwrap_or_default();
        let Some(leaf) = path.last().filter(|it| it.field_type.is_primitive()) else {
            return Err(format!("rows are deleted by the field {id}, which cannot be a key").into());
        };
        let data_type = query_type(&leaf.field_type);
        let step =
            |field: &&NestedField| Ok(MappedField { fields: Vec::new(), ..self.mapped(field)? });
        Ok(KeyColumn { path: path.iter().map(step).collect::<Result<_>>()?, data_type })
    }

    fn mapped(&self, field: &NestedField) -> Result<MappedField> {
        let inner: Vec<&NestedFieldRef> = match field.field_type.as_ref() {
            Type::Struct(inner) => inner.fields().iter().collect(),
            Type::List(list) => vec![&list.element_field],
            Type::Map(map) => vec![&map.key_field, &map.value_field],
            Type::Primitive(_) | Type::Variant(_) => Vec::new(),
        };
        let default = match &field.initial_default {
            None => None,
            Some(Literal::Primitive(value)) => Some(constant(value, field)?),
            Some(_) => return Err(format!("{} has a default that is nested", field.name).into()),
        };
        let names = self.names.as_ref().and_then(|names| names.get(&field.id));
        Ok(MappedField {
            name: field.name.clone(),
            id: Some(field.id),
            stored_names: names.cloned().unwrap_or_default(),
            fields: inner.into_iter().map(|it| self.mapped(it)).collect::<Result<_>>()?,
            default,
        })
    }
}

/// The current schema, and then all from the latest to the first.
fn schemas(table: &TableMetadata) -> impl Iterator<Item = &Schema> {
    let earlier = std::iter::once_with(|| {
        let mut all = Vec::from_iter(table.schemas_iter());
        all.sort_by_key(|schema| std::cmp::Reverse(schema.schema_id()));
        all
    });
    [table.current_schema()].into_iter().chain(earlier.flatten()).map(AsRef::as_ref)
}

/// The field as it is now, or as it was when it was dropped.
pub(super) fn latest_field(table: &TableMetadata, id: i32) -> Option<&NestedField> {
    schemas(table).find_map(|schema| schema.field_by_id(id)).map(AsRef::as_ref)
}

/// The structs around the field with this id, and then the field. It is in no list or map.
pub(in crate::formats::iceberg) fn fields_down_to(
    fields: &StructType,
    id: i32,
) -> Option<Vec<&NestedField>> {
    fields.fields().iter().find_map(|field| match field.field_type.as_ref() {
        _ if field.id == id => Some(vec![field.as_ref()]),
        Type::Struct(inner) => Some([vec![field.as_ref()], fields_down_to(inner, id)?].concat()),
        _ => None,
    })
}

/// A value of `field` as queries see it.
pub(super) fn query_value(value: &PrimitiveLiteral, field: &NestedField) -> Option<ScalarValue> {
    let of = field.field_type.as_primitive_type()?;
    match scalar(value, of)? {
        ScalarValue::FixedSizeBinary(_, bytes) if *of == PrimitiveType::Uuid => {
            Some(uuid::Uuid::from_slice(&bytes?).ok()?.to_string().into())
        }
        ScalarValue::FixedSizeBinary(_, bytes) => Some(ScalarValue::Binary(bytes)),
        other => Some(other),
    }
}

pub(super) fn constant(value: &PrimitiveLiteral, field: &NestedField) -> Result<Constant> {
    let constant = query_value(value, field).as_ref().and_then(Constant::of);
    Ok(constant.ok_or_else(|| format!("a value given for {} is of another type", field.name))?)
}
