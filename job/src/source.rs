//! What a job says about a table. These names are keys of the job file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::Utc;
use serde::{Deserialize, Deserializer, Serialize};

use crate::frame_files::FrameRead;
use crate::table_change::AsOf;

/// Where a table is, and how to read it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Source {
    /// A file, a folder or a glob, local or in an object store.
    #[serde(default)]
    pub path: PathBuf,
    /// The name of a table in a catalog, in place of `path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Without it, the files' extension decides.
    pub format: Option<Format>,
    /// SQL types for partition columns, and for columns of a text file.
    #[serde(default)]
    pub schema: BTreeMap<String, String>,
    /// How to read a text file.
    #[serde(default)]
    pub options: TextOptions,
    /// Take a Parquet folder's columns from all its files, even if there are over 1,000.
    // Left out when false, since tables store a checksum of the job that wrote them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merge_schema: bool,
    /// Reads this version of a Delta table, or this snapshot of an Iceberg table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<i64>,
    /// Reads the table as it was at this time, which is in UTC unless it has an offset.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "time")]
    pub timestamp: Option<String>,
    /// What those two become. Without it, the table is read as it is when the job is planned.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<AsOf>,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<Box<FrameRead>>,
}

impl Source {
    /// A table whose format and columns are found from its files. Set its fields to say more.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Turns `version` or `timestamp` into `as_of`.
    pub(crate) fn settle_time_travel(&mut self) -> Result<(), String> {
        match (self.version.take(), self.timestamp.take()) {
            (None, None) => {}
            (Some(version), None) => self.as_of = Some(AsOf::Version(version)),
            (None, Some(text)) => {
                let time = string_to_datetime(&Utc, &text).map_err(|_| {
                    format!("`timestamp` must be a time such as 2026-01-31T09:00:00Z, not {text:?}")
                })?;
                self.as_of = Some(AsOf::Instant(time.timestamp_micros()));
            }
            (Some(_), Some(_)) => return Err("give `version` or `timestamp`, not both".into()),
        }
        Ok(())
    }
}

/// TOML has times both with and without quotes.
fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<toml::Value>::deserialize(from)?.map(|value| match value {
        toml::Value::String(text) => text,
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }))
}

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// Text with any delimiter.
    Csv,
    /// JSON Lines.
    Json,
    /// A Delta Lake table.
    Delta,
    /// Lines of text, as the one column `value`.
    Text,
    /// An Apache Iceberg table.
    Iceberg,
    /// Apache Avro files.
    Avro,
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Delta => "delta",
            Self::Text => "text",
            Self::Iceberg => "iceberg",
            Self::Avro => "avro",
        })
    }
}

impl Format {
    /// The format that a file's extension stands for. Text may have `.gz` or `.zst` after it.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" | "gzip" | "zst" | "zstd" => Self::of(Path::new(path.file_stem()?))
                .filter(|inner| !matches!(inner, Self::Parquet | Self::Avro)),
            "parquet" | "pq" => Some(Self::Parquet),
            "avro" => Some(Self::Avro),
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }
}

/// Settles what a text file leaves open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct TextOptions {
    /// The mark between fields.
    pub delimiter: Option<char>,
    /// What stands before a quote inside a quoted field, if that is not doubled.
    pub escape: Option<char>,
    /// With `false`, the columns are `_c0`, `_c1` and so on.
    pub header: Option<bool>,
    /// Rows above the header, not counting empty ones.
    pub skip_rows: usize,
    /// As for `strftime`.
    pub date_format: Option<String>,
    /// The mark between a number's whole part and its fraction.
    pub decimal: Option<char>,
    /// What stands for NULL, besides an empty field.
    pub nulls: Vec<String>,
    /// The folder to which bad rows are appended, where they would otherwise fail the job.
    pub quarantine: Option<PathBuf>,
}
