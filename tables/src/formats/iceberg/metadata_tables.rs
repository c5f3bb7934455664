//! The tables about a table, such as `orders.snapshots`, with the columns that Spark gives them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray,
};
use iceberg::spec::TableMetadata;

use super::write::ancestors;
use crate::Result;

const NOT_SERVED: [&str; 15] = [
    "all_data_files",
    "all_delete_files",
    "all_entries",
    "all_files",
    "all_manifests",
    "changes",
    "data_files",
    "delete_files",
    "entries",
    "files",
    "manifests",
    "metadata_log_entries",
    "partitions",
    "position_deletes",
    "refs",
];

/// `name` is in lower case. `None` if Iceberg has no such table.
pub(super) fn rows(table: &TableMetadata, name: &str) -> Result<Option<RecordBatch>> {
    match name {
        "snapshots" => snapshots(table).map(Some),
        "history" => history(table).map(Some),
        _ if NOT_SERVED.contains(&name) => Err(format!(
            "Iceberg's metadata table `{name}` is not supported; `snapshots` and `history` are, and `batchctl inspect` shows a table's files and partitions"
        ).into()),
        _ => Ok(None),
    }
}

fn snapshots(table: &TableMetadata) -> Result<RecordBatch> {
    let mut all = Vec::from_iter(table.snapshots());
    all.sort_by_key(|it| (it.sequence_number(), it.timestamp_ms(), it.snapshot_id()));
    let mut summaries = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for snapshot in &all {
        for (key, value) in BTreeMap::from_iter(&snapshot.summary().additional_properties) {
            summaries.keys().append_value(key);
            summaries.values().append_value(value);
        }
        summaries.append(true)?;
    }
    Ok(RecordBatch::try_from_iter([
        ("committed_at", instants(all.iter().map(|it| it.timestamp_ms()))),
        ("snapshot_id", ids(all.iter().map(|it| Some(it.snapshot_id())))),
        ("parent_id", ids(all.iter().map(|it| it.parent_snapshot_id()))),
        ("operation", texts(all.iter().map(|it| it.summary().operation.as_str()))),
        ("manifest_list", texts(all.iter().map(|it| it.manifest_list()))),
        ("summary", Arc::new(summaries.finish())),
    ])?)
}

fn history(table: &TableMetadata) -> Result<RecordBatch> {
    let line = table.current_snapshot_id().into_iter().flat_map(|id| ancestors(table, id));
    let (log, line) = (table.history(), HashSet::<_>::from_iter(line.map(|it| it.snapshot_id())));
    let parents = log.iter().map(|it| table.snapshot_by_id(it.snapshot_id)?.parent_snapshot_id());
    let is_ancestor = Vec::from_iter(log.iter().map(|it| line.contains(&it.snapshot_id)));
    Ok(RecordBatch::try_from_iter([
        ("made_current_at", instants(log.iter().map(|it| it.timestamp_ms))),
        ("snapshot_id", ids(log.iter().map(|it| Some(it.snapshot_id)))),
        ("parent_id", ids(parents)),
        ("is_current_ancestor", Arc::new(BooleanArray::from(is_ancestor))),
    ])?)
}

fn instants(milliseconds: impl Iterator<Item = i64>) -> ArrayRef {
    let microseconds = milliseconds.map(|it| it.saturating_mul(1000));
    Arc::new(TimestampMicrosecondArray::from_iter_values(microseconds).with_timezone("UTC"))
}

fn ids(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn texts<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}
