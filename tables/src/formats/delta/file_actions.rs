//! The actions that add a file to a table and remove it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::json::WriterBuilder;
use arrow::json::writer::LineDelimited;
use delta_kernel::scan::StatsOptions;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Log;
use super::columns::{Column, Type};
use super::definition::Definition;
use super::live_files::{column, live_rows, text_at};
use crate::Result;
use crate::transaction::NewFile;

/// The log holds paths as URIs.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=');

/// A data file as an `add` action describes it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoggedFile {
    pub path: String,
    pub size: u64,
    modification_time: Option<i64>,
    stats: Option<String>,
    pub deletion_vector: Option<Value>,
    #[serde(flatten)]
    pub constants: Constants,
}

/// What holds for each of a file's rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Constants {
    partition_values: Option<BTreeMap<String, Option<String>>>,
    pub base_row_id: Option<i64>,
    pub default_row_commit_version: Option<i64>,
    tags: Option<BTreeMap<String, Option<String>>>,
    clustering_provider: Option<String>,
}

/// A row of the kernel's scan.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanRow {
    #[serde(flatten)]
    file: LoggedFile,
    file_constant_values: Constants,
}

impl LoggedFile {
    pub(super) fn new(file: &NewFile, table: &Definition, now: i64) -> Result<Self> {
        let value = |(column, text): (&Column, &Option<String>)| {
            let text = text.as_deref().map(|text| partition_value(text, &column.data_type));
            (table.mapping().name_of(column).to_owned(), text)
        };
        let values = table.partition_columns()?.into_iter().zip(&file.detail.values).map(value);
        let count = || json!({ "numRecords": file.rows }).to_string();
        Ok(Self {
            path: utf8_percent_encode(&file.path, ESCAPED).to_string(),
            size: file.bytes,
            modification_time: Some(now),
            stats: Some(file.detail.stats.as_deref().map_or_else(count, |it| it.trim().into())),
            deletion_vector: None,
            constants: Constants {
                partition_values: Some(values.collect()),
                ..Constants::default()
            },
        })
    }

    /// How many rows it stores, if its statistics say.
    pub(super) fn rows(&self) -> Option<u64> {
        serde_json::from_str::<Value>(self.stats.as_deref()?).ok()?["numRecords"].as_u64()
    }

    pub(super) fn add(&self, data_change: bool) -> Value {
        let more = json!({"dataChange": data_change, "modificationTime": self.modification_time.unwrap_or(0)});
        json!({ "add": self.action(&[], more) })
    }

    /// It leaves out the statistics, which hold values of the rows that are to go.
    pub(super) fn remove(&self, data_change: bool, now: i64) -> Value {
        let more = json!({"dataChange": data_change, "deletionTimestamp": now, "extendedFileMetadata": true});
        json!({ "remove": self.action(&["stats", "modificationTime", "clusteringProvider"], more) })
    }

    fn action(&self, left_out: &[&str], more: Value) -> Value {
        let mut action = json!(self);
        if let (Value::Object(fields), Value::Object(more)) = (&mut action, more) {
            fields.retain(|key, value| !value.is_null() && !left_out.contains(&key.as_str()));
            fields.entry("partitionValues").or_insert(json!({}));
            fields.extend(more);
        }
        action
    }
}

/// A reader takes a time with no zone for one in its own, so an instant says that it is in UTC.
fn partition_value(text: &str, data_type: &Type) -> String {
    if !matches!(data_type, Type::Leaf(name) if name == "timestamp") {
        return text.into();
    }
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{}.{fraction:0<6}Z", seconds.replace(' ', "T"))
}

impl Log {
    /// The live files whose path is `wanted`, as the log has them.
    pub(super) fn logged_files(
        &self,
        wanted: impl Fn(&PathBuf) -> bool,
    ) -> Result<Vec<LoggedFile>> {
        let has_json = self.snapshot.table_properties().should_write_stats_as_json();
        let options = if has_json { StatsOptions::json_only() } else { StatsOptions::all() };
        let mut files = Vec::new();
        for batch in self.scan_with(options)? {
            let batch = batch?;
            let paths = column(&batch, "path")?;
            let mut chosen = vec![false; paths.len()];
            for row in live_rows(&batch) {
                chosen[row] = wanted(&self.path_or_url(text_at(paths, row)?));
            }
            let names = [
                "path",
                "size",
                "modificationTime",
                "stats",
                "deletionVector",
                "fileConstantValues",
            ];
            let columns = names.iter().map(|name| Ok((name, column(&batch, name)?.clone())));
            let rows = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
            // A partition's NULL must keep its key.
            let mut writer = WriterBuilder::new()
                .with_explicit_nulls(true)
                .build::<_, LineDelimited>(Vec::new());
            writer.write(&filter_record_batch(&rows, &BooleanArray::from(chosen))?)?;
            for row in serde_json::Deserializer::from_slice(&writer.into_inner()).into_iter() {
                let ScanRow { mut file, file_constant_values } = row?;
                file.constants = file_constant_values;
                file.deletion_vector.take_if(|it| it["storageType"].is_null());
                if let Some(Value::Object(parts)) = &mut file.deletion_vector {
                    parts.retain(|_, value| !value.is_null());
                }
                if !has_json {
                    // The kernel wraps some of the instants that it takes from a checkpoint's struct.
                    file.stats = file.rows().map(|rows| json!({ "numRecords": rows }).to_string());
                }
                files.push(file);
            }
        }
        Ok(files)
    }
}
