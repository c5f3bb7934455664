//! A table's definition and history, as users are shown them.

use std::collections::BTreeMap;
use std::path::Path;

use batchctl_job::engine::{PartitionField, Transform as Named};
use chrono::DateTime;
use iceberg::spec::{Operation, SnapshotLog, TableMetadata, Transform};

use super::metadata::Metadata;
use super::read::fields_down_to;
use super::types::spark_json;
use super::write::origin;
use crate::{CommitRecord, Format, Result, TableDescription};

/// Starts the properties, and the keys of a snapshot's summary, that are for our own use.
const OWN_KEYS: &str = "batchctl.";

/// The statement that made a snapshot, where Iceberg's four operations say less.
const STATEMENT: &str = "batchctl.operation";

pub(super) fn describe(metadata: &Metadata, path: &Path) -> Result<TableDescription> {
    let table = metadata.table.as_ref();
    let mut properties = BTreeMap::from_iter(table.properties().clone());
    properties.retain(|key, _| !key.starts_with(OWN_KEYS));
    properties.insert("format-version".into(), (table.format_version() as u8).to_string());
    Ok(TableDescription {
        format: Format::Iceberg,
        id: table.uuid().to_string(),
        location: metadata.root(path)?.display().to_string(),
        columns: spark_json(table.current_schema().as_struct()),
        partitioning: partitioning(table)?,
        comment: properties.remove("comment"),
        properties,
        created: None,
        modified: table.last_updated_timestamp()?,
        protocol: None,
    })
}

fn partitioning(table: &TableMetadata) -> Result<Vec<PartitionField>> {
    let mut fields = Vec::new();
    for field in table.default_partition_spec().fields() {
        let unknown = |what| format!("the partition field {} has an unknown {what}", field.name);
        let transform = match field.transform {
            // Version 1 leaves this in the place of a field that has been dropped.
            Transform::Void => continue,
            Transform::Identity => Named::Identity,
            Transform::Year => Named::Years,
            Transform::Month => Named::Months,
            Transform::Day => Named::Days,
            Transform::Hour => Named::Hours,
            Transform::Bucket(count) => Named::Bucket(count),
            Transform::Truncate(width) => Named::Truncate(width),
            Transform::Unknown => return Err(unknown("transform").into()),
        };
        let path = fields_down_to(table.current_schema().as_struct(), field.source_id);
        let path = path.ok_or_else(|| unknown("column"))?;
        let column = path.iter().map(|it| it.name.clone()).collect();
        fields.push(PartitionField { column, transform });
    }
    Ok(fields)
}

/// Each time that a snapshot became current, so one that the table was rolled back to comes twice.
pub(super) fn commits(table: &TableMetadata, limit: usize) -> Vec<CommitRecord> {
    let record = |entry: &SnapshotLog| {
        let snapshot = origin(table, table.snapshot_by_id(entry.snapshot_id)?);
        let (operation, summary) =
            (&snapshot.summary().operation, &snapshot.summary().additional_properties);
        let shown = summary.clone().into_iter().filter(|(key, _)| !key.starts_with(OWN_KEYS));
        let (metrics, parameters) = shown.partition(|(_, value)| value.parse::<u64>().is_ok());
        let statement = summary.get(STATEMENT).cloned();
        Some(CommitRecord {
            version: entry.snapshot_id,
            at: DateTime::from_timestamp_millis(entry.timestamp_ms)?,
            operation: statement.or_else(|| Some(operation.as_str().to_uppercase())),
            parameters,
            metrics,
            read_version: snapshot.parent_snapshot_id(),
            // An append does not say whether its job read the table.
            is_blind_append: (*operation != Operation::Append).then_some(false),
            user_metadata: None,
            engine: summary.get("engine-name").cloned(),
        })
    };
    table.history().iter().rev().filter_map(record).take(limit).collect()
}
