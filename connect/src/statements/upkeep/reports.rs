//! `DESCRIBE HISTORY` and `DESCRIBE DETAIL`, with the columns that Delta gives them.

use std::sync::Arc;

use arrow::array::BooleanArray;
use batchctl_job::Source;
use batchctl_sql::plan::Relation;
use batchctl_tables::{Survey, commits, describe};

use super::values::{instants, integer, longs, maps, null_structs};
use crate::error::Result;
use crate::statements::Target;
use crate::statements::answers::Answer;
use crate::statements::definitions::reports::field_text;

const JOB_FIELDS: [&str; 6] =
    ["jobId", "jobName", "jobRunId", "runId", "jobOwnerId", "triggerType"];

pub(super) fn history(table: &Target, limit: usize) -> Result<Relation> {
    let all = commits(&table.path, limit)?;
    let blind_appends = BooleanArray::from_iter(all.iter().map(|it| it.is_blind_append));
    Answer::default()
        .column("version", longs(all.iter().map(|it| Some(it.version))), false)
        .column("timestamp", instants(all.iter().map(|it| Some(it.at.timestamp_micros()))), false)
        .nulls("userId")
        .nulls("userName")
        .optional_texts("operation", all.iter().map(|it| it.operation.as_deref()))
        .column("operationParameters", maps(all.iter().map(|it| &it.parameters))?, false)
        .column("job", null_structs(&JOB_FIELDS, all.len()), false)
        .column("notebook", null_structs(&["notebookId"], all.len()), false)
        .nulls("clusterId")
        .column("readVersion", longs(all.iter().map(|it| it.read_version)), false)
        .nulls("isolationLevel")
        .column("isBlindAppend", Arc::new(blind_appends), false)
        .column("operationMetrics", maps(all.iter().map(|it| &it.metrics))?, false)
        .optional_texts("userMetadata", all.iter().map(|it| it.user_metadata.as_deref()))
        .optional_texts("engineInfo", all.iter().map(|it| it.engine.as_deref()))
        .finish()
}

/// A plain folder has only a format, a location, partitions and files.
pub(super) fn detail(table: &Target) -> Result<Relation> {
    let description = describe(&table.path)?;
    let own = description.as_ref();
    let mut source = Source::new(&table.path);
    source.format = Some(table.format);
    let size = Survey::of(&source).ok().map(|it| it.size());
    let partitions = match own {
        Some(it) => it.partitioning.iter().map(|field| field_text(field, str::to_owned)).collect(),
        None => table.sink.partition_by.clone(),
    };
    let (protocol, folder) =
        (own.and_then(|it| it.protocol.as_ref()), table.path.to_string_lossy());
    let location = own.map_or(&*folder, |it| &it.location);
    let (is_by_path, no_properties) = (table.name.contains('/'), Default::default());
    let features = protocol.map(|it| it.2.iter().map(String::as_str).collect());
    Answer::default()
        .optional_texts("format", [Some(&*table.format.to_string())])
        .optional_texts("id", [own.map(|it| &*it.id)])
        .optional_texts("name", [(!is_by_path).then_some(&*table.name)])
        .optional_texts("description", [own.and_then(|it| it.comment.as_deref())])
        .optional_texts("location", [Some(&*url(location))])
        .column(
            "createdAt",
            instants([own.and_then(|it| Some(it.created?.timestamp_micros()))]),
            false,
        )
        .column("lastModified", instants([own.map(|it| it.modified.timestamp_micros())]), false)
        .lists("partitionColumns", [Some(partitions.iter().map(String::as_str).collect())])
        .lists("clusteringColumns", [Some(Vec::new())])
        .column("numFiles", longs([size.and_then(|it| it.0.try_into().ok())]), false)
        .column("sizeInBytes", longs([size.and_then(|it| it.1.try_into().ok())]), false)
        .column("properties", maps([own.map_or(&no_properties, |it| &it.properties)])?, false)
        .column("minReaderVersion", integer(protocol.map(|it| it.0)), false)
        .column("minWriterVersion", integer(protocol.map(|it| it.1)), false)
        .lists("tableFeatures", [features])
        .finish()
}

/// Looks up what the table's latest commit has measured.
pub(super) fn latest_metrics(table: &Target) -> impl Fn(&str) -> Option<i64> {
    // The statement has committed by now, so it must not fail for the sake of its report.
    let latest = commits(&table.path, 1).ok().and_then(|mut it| it.pop());
    move |key| latest.as_ref()?.metrics.get(key)?.parse().ok()
}

/// A path as Spark prints it.
pub(super) fn url(path: &str) -> String {
    if path.starts_with('/') { format!("file:{path}") } else { path.into() }
}
