//! Changes to a table's definition that write no rows: `ALTER TABLE`, and the part of `RESTORE`
//! that brings back earlier columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_job::engine::{Alteration, ColumnPlace, NewColumn, PartitionField};
use iceberg::spec::{
    NestedField, PartitionSpecRef, Schema, Snapshot, SortOrder, TableMetadata,
    TableMetadataBuilder, Transform,
};

use super::columns::{Fields, edit_struct, find, locate, position, schema_of};
use super::partitions::{self, Term};
use super::properties::{self, COLUMN_METRICS};
use super::snapshot::DEFAULT_SPEC;
use super::{refusal, spark_types};
use crate::Result;
use crate::formats::iceberg::manifests::manifest_list;

pub(super) fn alter(
    table: &TableMetadata,
    mut builder: TableMetadataBuilder,
    alteration: &Alteration,
) -> Result<TableMetadataBuilder> {
    let mut fields = table.current_schema().as_struct().fields().to_vec();
    match alteration {
        Alteration::AddColumns(columns) => {
            let mut next_id = table.last_column_id() + 1;
            columns.iter().try_for_each(|column| add(&mut fields, column, &mut next_id))?;
        }
        Alteration::RenameColumn { column, name } => rename(&mut fields, column, name)?,
        Alteration::DropColumns { columns, if_exists } => {
            for column in columns {
                if !if_exists || find(&fields, column).is_ok() {
                    let (name, parent) = column.split_last().ok_or("a column needs a name")?;
                    edit_struct(&mut fields, parent, |fields| {
                        fields.remove(locate(fields, name)?);
                        Ok(())
                    })?;
                }
            }
            let schema = schema_of(fields.clone(), None)?;
            check_keeps_needed(table, &schema)?;
            builder = builder.remove_partition_specs(&obsolete_specs(table, &schema)?)?;
        }
        Alteration::SetProperties(given) => return properties::set(builder, given),
        Alteration::UnsetProperties { keys, if_exists } => {
            keys.iter().try_for_each(|key| properties::check_users_key(key))?;
            let missing = keys.iter().find(|key| !table.properties().contains_key(*key));
            return match missing.filter(|_| !if_exists) {
                Some(key) => Err(format!("the table has no property {key}").into()),
                None => Ok(builder.remove_properties(keys).map_err(refusal)?),
            };
        }
        Alteration::AddPartitionField(field) => return repartition(table, builder, field, true),
        Alteration::DropPartitionField(field) => return repartition(table, builder, field, false),
    }
    let schema = schema_of(fields, Some(table.current_schema()))?;
    let builder = move_metrics_modes(table, builder, &schema)?;
    Ok(builder.add_current_schema(schema).map_err(refusal)?)
}

fn add(fields: &mut Fields, column: &NewColumn, next_id: &mut i32) -> Result<()> {
    let (name, parent) = column.path.split_last().ok_or("a column needs a name")?;
    let mut new = spark_types::column(name, &column.data_type, next_id)?;
    new.doc = column.comment.clone();
    edit_struct(fields, parent, |fields| {
        if position(fields, name).is_some() {
            return Err(format!("the table has a column {} already", column.path.join(".")).into());
        }
        let place = match &column.place {
            ColumnPlace::Last => fields.len(),
            ColumnPlace::First => 0,
            ColumnPlace::After(other) => locate(fields, other)? + 1,
        };
        fields.insert(place, new.into());
        Ok(())
    })
}

fn rename(fields: &mut Fields, column: &[String], name: &str) -> Result<()> {
    let (old, parent) = column.split_last().ok_or("a column needs a name")?;
    edit_struct(fields, parent, |fields| {
        let place = locate(fields, old)?;
        if position(fields, name).is_some_and(|other| other != place) {
            return Err(format!("the table has a column {name} already").into());
        }
        Arc::<NestedField>::make_mut(&mut fields[place]).name = name.into();
        Ok(())
    })
}

/// Fails if `schema` lacks a field on which the table's layout depends.
fn check_keeps_needed(table: &TableMetadata, schema: &Schema) -> Result<()> {
    if schema.as_struct().fields().is_empty() {
        return Err("a table must keep one column".into());
    }
    let mut specs = vec![table.default_partition_spec()];
    specs.extend(
        table.current_snapshot().map(|it| specs_in(table, it)).transpose()?.into_iter().flatten(),
    );
    let sources = specs.into_iter().flat_map(|spec| spec.fields()).map(|it| it.source_id);
    let sorted = table.default_sort_order().fields.iter().map(|it| it.source_id);
    let needed = sources
        .map(|id| (id, "some of its files or its new rows are partitioned"))
        .chain(sorted.map(|id| (id, "it is sorted")))
        .chain(
            table.current_schema().identifier_field_ids().map(|id| (id, "its rows are identified")),
        );
    for (id, how) in needed.filter(|(id, _)| schema.field_by_id(*id).is_none()) {
        if let Some(name) = table.current_schema().name_by_field_id(id) {
            return Err(format!("the table must keep column {name}, by which {how}").into());
        }
    }
    Ok(())
}

/// The earlier specs by a field that `schema` drops. Other readers look for the fields of every spec
/// among the current columns, so those must go too. Fails if a snapshot still needs one.
fn obsolete_specs(table: &TableMetadata, schema: &Schema) -> Result<Vec<i32>> {
    let dropped = |spec: &PartitionSpecRef| {
        let lacking = spec.fields().iter().filter(|it| schema.field_by_id(it.source_id).is_none());
        let mut names =
            lacking.filter_map(|it| table.current_schema().name_by_field_id(it.source_id));
        Some((spec.spec_id(), names.next()?))
    };
    let obsolete = BTreeMap::from_iter(table.partition_specs_iter().filter_map(dropped));
    for snapshot in table.snapshots().filter(|_| !obsolete.is_empty()) {
        let manifests = manifest_list(table, snapshot)?;
        if let Some(name) = manifests.iter().find_map(|it| obsolete.get(&it.partition_spec_id)) {
            return Err(format!(
                "the table must keep column {name}, by which the files of earlier snapshots are partitioned, until VACUUM has expired those"
            ).into());
        }
    }
    Ok(obsolete.into_keys().collect())
}

/// The specs of the snapshot's live files.
fn specs_in<'a>(
    table: &'a TableMetadata,
    snapshot: &Snapshot,
) -> Result<Vec<&'a PartitionSpecRef>> {
    let manifests = manifest_list(table, snapshot)?.into_iter();
    let live = manifests.filter(|it| it.has_added_files() || it.has_existing_files());
    Ok(live.filter_map(|it| table.partition_spec_by_id(it.partition_spec_id)).collect())
}

/// A column's mode of metrics is kept under its name, and may be what keeps its values private.
fn move_metrics_modes(
    table: &TableMetadata,
    mut builder: TableMetadataBuilder,
    schema: &Schema,
) -> Result<TableMetadataBuilder> {
    for (id, old) in table.current_schema().field_id_to_name_map() {
        let (key, new) = (format!("{COLUMN_METRICS}{old}"), schema.name_by_field_id(*id));
        if let Some(mode) = table.properties().get(&key).filter(|_| new != Some(old)) {
            let moved = new.map(|name| (format!("{COLUMN_METRICS}{name}"), mode.clone()));
            builder =
                builder.remove_properties(&[key])?.set_properties(moved.into_iter().collect())?;
        }
    }
    Ok(builder)
}

fn repartition(
    table: &TableMetadata,
    builder: TableMetadataBuilder,
    field: &PartitionField,
    is_added: bool,
) -> Result<TableMetadataBuilder> {
    let schema = table.current_schema();
    let (term, mut terms) =
        (partitions::term(schema, field)?, partitions::terms(table.default_partition_spec()));
    let shown = match term.1 {
        Transform::Identity => field.column.join("."),
        transform => format!("{transform} of {}", field.column.join(".")),
    };
    match (terms.contains(&term), is_added) {
        (true, true) => return Err(format!("the table is partitioned by {shown} already").into()),
        (false, false) => return Err(format!("the table is not partitioned by {shown}").into()),
        (false, true) => terms.push(term),
        (true, false) => terms.retain(|it: &Term| *it != term),
    }
    let spec = partitions::new_spec(Some(table), schema, &terms)?;
    partitions::keys(&spec, schema)?;
    Ok(builder.add_default_partition_spec(spec.into_unbound()).map_err(refusal)?)
}

/// Gives the table the columns and the partitioning that it had at `snapshot`.
pub(super) fn restore(
    table: &TableMetadata,
    builder: TableMetadataBuilder,
    snapshot: &Snapshot,
) -> Result<TableMetadataBuilder> {
    let schema = snapshot.schema(table)?;
    let has = |id: i32| schema.field_by_id(id).is_some();
    let suits = |spec: &&PartitionSpecRef| spec.fields().iter().all(|it| has(it.source_id));
    // Only our own snapshots say which spec was the table's.
    let recorded = snapshot.summary().additional_properties.get(DEFAULT_SPEC);
    let recorded = recorded.and_then(|id| table.partition_spec_by_id(id.parse().ok()?));
    let mut specs = recorded
        .into_iter()
        .chain([table.default_partition_spec()])
        .chain(specs_in(table, snapshot)?);
    let spec = specs
        .find(suits)
        .ok_or("none of the table's partition specs suits that snapshot's columns")?;
    let mut builder = builder
        .set_current_schema(schema.schema_id())?
        .set_default_partition_spec(spec.spec_id())?;
    if !table.default_sort_order().fields.iter().all(|it| has(it.source_id)) {
        builder = unsorted(builder)?;
    }
    move_metrics_modes(table, builder, &schema)
}

pub(super) fn unsorted(builder: TableMetadataBuilder) -> Result<TableMetadataBuilder> {
    let builder = builder.add_sort_order(SortOrder::unsorted_order())?;
    Ok(builder.set_default_sort_order(TableMetadataBuilder::LAST_ADDED.into())?)
}
