//! Partition specs: making one, and the partition of a row or of a file under one.

use batchctl_job::engine::{self as job, Transform as Given};
use iceberg::spec::{
    FormatVersion, Literal, PartitionField, PartitionSpec, PrimitiveType, Schema, SchemaRef,
    Struct, TableMetadata, Transform, Type, UnboundPartitionField, UnboundPartitionSpec,
};

use super::columns::{find, indices_of, is_uuid};
use super::refusal;
use crate::formats::iceberg::types::scalar;
use crate::hive::Folders;
use crate::partition_key::key_texts;
use crate::{PartitionKey, Result};

/// The id of a table's first partition field.
const FIRST_ID: i32 = 1000;

/// What a partition field means: the id of its source, and its transform.
pub(super) type Term = (i32, Transform);

/// Version 1 cannot drop a field, and gives it the transform `void` instead.
fn live_fields(spec: &PartitionSpec) -> impl Iterator<Item = &PartitionField> {
    spec.fields().iter().filter(|field| field.transform != Transform::Void)
}

pub(super) fn terms(spec: &PartitionSpec) -> Vec<Term> {
    live_fields(spec).map(|field| (field.source_id, field.transform)).collect()
}

pub(super) fn term(schema: &Schema, given: &job::PartitionField) -> Result<Term> {
    let (columns, name) = (schema.as_struct().fields(), given.column.join("."));
    let source = find(columns, &given.column)?;
    let transform = match given.transform {
        Given::Identity => Transform::Identity,
        Given::Years => Transform::Year,
        Given::Months => Transform::Month,
        Given::Days => Transform::Day,
        Given::Hours => Transform::Hour,
        Given::Bucket(count @ 1..0x8000_0000) => Transform::Bucket(count),
        Given::Truncate(width @ 1..0x8000_0000) => Transform::Truncate(width),
        Given::Bucket(number) | Given::Truncate(number) => {
            return Err(format!("{number} is out of range in the partitioning by {name}").into());
        }
    };
    if indices_of(columns, source.id).is_none() {
        Err(format!("a table cannot be partitioned by {name}, which is in a list or a map").into())
    } else if transform.result_type(&source.field_type).is_err() {
        let data_type = &source.field_type;
        Err(format!(
            "a table cannot be partitioned by {transform} of {name}, whose type is {data_type}"
        )
        .into())
    } else {
        Ok((source.id, transform))
    }
}

/// The spec of `wanted`. A field that `table` has had keeps its id.
pub(super) fn new_spec(
    table: Option<&TableMetadata>,
    schema: &Schema,
    wanted: &[Term],
) -> Result<PartitionSpec> {
    let is_first_version = table.is_some_and(|it| it.format_version() == FormatVersion::V1);
    let current = table.map_or(&[][..], |it| it.default_partition_spec().fields());
    let term_of = |field: &PartitionField| (field.source_id, field.transform);
    let mut fields = if is_first_version { current.to_vec() } else { Vec::new() };
    for field in fields.iter_mut().filter(|it| it.transform != Transform::Void) {
        if !wanted.contains(&term_of(field)) {
            (field.transform, field.name) =
                (Transform::Void, format!("{}_{}", field.name, field.field_id));
        }
    }
    let mut next_id = match table {
        Some(table) if !is_first_version => table.last_partition_id() + 1,
        _ => FIRST_ID + fields.len() as i32,
    };
    for term @ (source_id, transform) in wanted.iter().copied() {
        match current.iter().find(|it| term_of(it) == term) {
            Some(_) if is_first_version => {}
            Some(field) => fields.push(field.clone()),
            None => {
                let specs = table.into_iter().flat_map(TableMetadata::partition_specs_iter);
                let mut earlier =
                    specs.flat_map(|spec| spec.fields()).filter(|_| !is_first_version);
                let field_id = earlier.find(|it| term_of(it) == term).map(|it| it.field_id);
                let field_id = field_id.unwrap_or(next_id);
                next_id = next_id.max(field_id + 1);
                let name = field_name(schema, term, table.is_some());
                fields.push(PartitionField { source_id, field_id, name, transform });
            }
        }
    }
    if let Some(field) = fields.iter().find(|it| schema.field_by_id(it.source_id).is_none()) {
        let name = &field.name;
        return Err(format!(
            "a table of format version 1 must keep the column of its partition field {name}"
        )
        .into());
    }
    bind(fields, schema)
}

fn bind(fields: Vec<PartitionField>, schema: &Schema) -> Result<PartitionSpec> {
    let fields = fields.into_iter().map(UnboundPartitionField::from);
    let unbound = UnboundPartitionSpec::builder().add_partition_fields(fields).map_err(refusal)?;
    Ok(unbound.build().bind(schema.clone()).map_err(refusal)?)
}

/// As the Java library names it. A field that is added later has its number in its name.
fn field_name(schema: &Schema, (source, transform): Term, is_added: bool) -> String {
    let column = schema.name_by_field_id(source).unwrap_or_default();
    let number = |number| if is_added { format!("_{number}") } else { String::new() };
    match transform {
        Transform::Identity => column.into(),
        Transform::Bucket(count) => format!("{column}_bucket{}", number(count)),
        Transform::Truncate(width) => format!("{column}_trunc{}", number(width)),
        time => format!("{column}_{time}"),
    }
}

/// How tasks compute each field that is not void, with the type of its values.
pub(super) fn keys(spec: &PartitionSpec, schema: &Schema) -> Result<Vec<(PartitionKey, Type)>> {
    let key = |field: &PartitionField| {
        let cannot =
            |why| format!("batchctl cannot write the partition field {}: {why}", field.name);
        let transform = given(field.transform).ok_or_else(|| cannot("its transform is unknown"))?;
        let source = schema.field_by_id(field.source_id);
        let indices = indices_of(schema.as_struct().fields(), field.source_id);
        let (source, mut path) = source.zip(indices).ok_or_else(|| cannot("it has no column"))?;
        if is_uuid(source) && transform == Given::Identity {
            // The crate would write it to manifests as a string, which other readers refuse.
            return Err(cannot("it is a UUID").into());
        }
        let key =
            PartitionKey { column: path.remove(0), path, transform, is_uuid: is_uuid(source) };
        Ok((key, field.transform.result_type(&source.field_type)?))
    };
    live_fields(spec).map(key).collect()
}

fn given(transform: Transform) -> Option<Given> {
    Some(match transform {
        Transform::Identity => Given::Identity,
        Transform::Year => Given::Years,
        Transform::Month => Given::Months,
        Transform::Day => Given::Days,
        Transform::Hour => Given::Hours,
        Transform::Bucket(count) => Given::Bucket(count),
        Transform::Truncate(width) => Given::Truncate(width),
        Transform::Void | Transform::Unknown => return None,
    })
}

/// The latest schema that has the source of every field of `spec`.
pub(super) fn schema_for<'a>(
    table: &'a TableMetadata,
    spec: &PartitionSpec,
) -> Option<&'a SchemaRef> {
    let suits = |schema: &&SchemaRef| {
        spec.fields().iter().all(|field| schema.field_by_id(field.source_id).is_some())
    };
    let earlier = || table.schemas_iter().filter(suits).max_by_key(|it| it.schema_id());
    Some(table.current_schema()).filter(suits).or_else(earlier)
}

/// A file's partition, spelt as the writer spells that of its rows.
pub(in crate::formats::iceberg) fn partition_of(
    table: &TableMetadata,
    spec_id: i32,
    values: &Struct,
) -> Result<Folders> {
    let missing = || format!("the table has no partition spec {spec_id}");
    let spec = table.partition_spec_by_id(spec_id).ok_or_else(missing)?;
    let schema = schema_for(table, spec);
    let text = |field: &PartitionField, value: &Literal| {
        let source = schema?.field_by_id(field.source_id)?;
        let data_type = match field.transform.result_type(&source.field_type).ok()? {
            Type::Primitive(primitive) => primitive,
            _ => PrimitiveType::String,
        };
        let value = scalar(&value.as_primitive_literal()?, &data_type)?.to_array().ok()?;
        key_texts(given(field.transform)?, &value).ok()?.pop()?
    };
    let fields = spec.fields().iter().zip(values.iter());
    let folders =
        fields.filter(|(field, _)| field.transform != Transform::Void).map(|(field, value)| {
            // No such partition can be written, so it need only be told from NULL.
            (field.name.clone(), value.map(|it| text(field, it).unwrap_or_else(|| "?".into())))
        });
    Ok(folders.collect())
}
