//! The description of a job's output. The field names are keys of the job file.

use std::collections::HashSet;
use std::path::PathBuf;

use bytesize::ByteSize;
use chrono::NaiveDate;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Format;
use crate::frame_files::FrameWrite;
use crate::names::fold_case;
use crate::table_change::TableChange;

const MAX_BUCKETS: u32 = 10_000;

/// Each column gets ten bits of a 64-bit key.
const MAX_ZORDER_COLUMNS: usize = 6;

/// Where and how a job publishes the rows of a step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `input` and `path`")]
#[non_exhaustive]
pub struct Sink {
    /// A source or a step.
    pub input: String,
    /// A folder, or the URL of one in an object store, such as `s3://bucket/prefix`.
    #[serde(default)]
    pub path: PathBuf,
    /// The name of a table in a catalog, in place of `path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The default is Parquet.
    pub format: Option<Format>,
    /// What becomes of the rows that are there.
    #[serde(default)]
    pub mode: Mode,
    /// The columns that become `key=value` folders.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// The order within each folder. A column may be followed by ` desc`.
    #[serde(default)]
    pub sort_by: Vec<String>,
    /// Keeps rows together that are near in all of these columns.
    #[serde(default)]
    pub zorder_by: Vec<String>,
    /// The columns that get a Bloom filter.
    #[serde(default)]
    pub bloom_filter: Vec<String>,
    /// The columns whose hash chooses a row's bucket.
    #[serde(default)]
    pub bucket_by: Vec<String>,
    /// How many buckets there are.
    pub buckets: Option<u32>,
    /// The size that files aim for, in bytes. The default is 128 MiB.
    #[serde(default, deserialize_with = "size")]
    pub target_file_size: Option<u64>,
    /// The most rows that one file may have.
    pub max_rows_per_file: Option<u64>,
    /// The most partition folders that the job may write to. The default is 5,000.
    pub max_folders: Option<usize>,
    /// Lets an overwrite with no rows empty the table.
    #[serde(default)]
    pub allow_empty: bool,
    // Those below are left out when unset, since tables store a checksum of the job that wrote them.
    /// For the mode `merge`: the columns that identify a row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merge_on: Vec<String>,
    /// For the mode `overwrite`: only the rows that meet this SQL condition are replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_where: Option<String>,
    /// The table gains the columns and the nested fields that only the new rows have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merge_schema: bool,
    /// For the mode `overwrite`: the table gets the new rows' columns and partitioning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overwrite_schema: bool,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<TableChange>>,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<Box<FrameWrite>>,
    /// The path is that of a name in a warehouse, so a table that the job creates there is the name's.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_managed: bool,
    /// For a compaction: it takes only the files that store deleted rows.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_purges: bool,
}

/// What a sink does where there is a table already.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// Fails.
    #[default]
    ErrorIfExists,
    /// Adds to it.
    Append,
    /// Replaces all of it.
    Overwrite,
    /// Replaces each partition for which there are new rows.
    OverwritePartitions,
    /// Replaces each row that has the `merge_on` of a new one, and adds the other new rows.
    Merge,
}

/// The day of a backfill that a commit belongs to. The commit stores it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The job's name.
    pub series: String,
    pub day: NaiveDate,
    /// Changes when the job does.
    pub job_checksum: u32,
}

/// The `--id` that a job was submitted with. Its commits store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobKey {
    pub key: String,
    /// Tells a repeat from another job with the same key.
    pub job_checksum: u32,
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<ByteSize>::deserialize(from)?.map(|size| size.as_u64()))
}

impl Sink {
    /// S3 copies at most 5 GiB in one request, which is how a plain folder gets its files there.
    #[doc(hidden)]
    pub const MAX_FILE_BYTES: u64 = 4 << 30;

    /// Publishes the source or step `input` as a new Parquet folder. Set its fields to say more.
    pub fn new(input: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self { input: input.into(), path: path.into(), ..Self::default() }
    }

    /// Whether it replaces some rows of a table, and so reads the table.
    #[doc(hidden)]
    pub fn changes_rows(&self) -> bool {
        self.mode == Mode::Merge || self.replace_where.is_some()
    }

    /// Fails if a key is out of range, or if two do not go together.
    pub(crate) fn check(&self) -> Result<(), String> {
        let format = self.format.unwrap_or(Format::Parquet);
        let mut seen = HashSet::new();
        let mut keys = self.partition_by.iter().chain(&self.bucket_by).chain(&self.zorder_by);
        Err(if let Some(twice) = keys.find(|name| !seen.insert(fold_case(name))) {
            format!("column {twice} is named twice in `partition_by`, `bucket_by` and `zorder_by`")
        } else if self.mode == Mode::OverwritePartitions
            && self.partition_by.is_empty()
            && !format.traits().hides_partitions
        {
            "overwrite-partitions needs `partition_by`; to replace it all, use overwrite".into()
        } else if (self.mode == Mode::Merge) == self.merge_on.is_empty() {
            "the mode merge and `merge_on` go together".into()
        } else if self.replace_where.is_some() && self.mode != Mode::Overwrite {
            "`replace_where` is only for the mode overwrite".into()
        } else if self.changes_rows() && (self.overwrite_schema || self.change.is_some()) {
            "a table's definition cannot be replaced while some of its rows stay".into()
        } else if self.changes_rows() && self.table.is_none() && !format.traits().has_log {
            "the mode merge and `replace_where` are only for the formats delta and iceberg".into()
        } else if !self.sort_by.is_empty() && !self.zorder_by.is_empty() {
            "rows have one order: choose `sort_by` or `zorder_by`".into()
        } else if self.zorder_by.len() > MAX_ZORDER_COLUMNS {
            format!("`zorder_by` takes at most {MAX_ZORDER_COLUMNS} columns")
        } else if self.bucket_by.is_empty() != self.buckets.is_none() {
            "`bucket_by` and `buckets` go together".into()
        } else if self.buckets.is_some_and(|count| !(1..=MAX_BUCKETS).contains(&count)) {
            format!("`buckets` must be from 1 to {MAX_BUCKETS}")
        } else if self.buckets.is_some() && !format.traits().has_buckets {
            "`bucket_by` is only for the formats parquet and iceberg".into()
        } else if !self.bloom_filter.is_empty()
            && matches!(format, Format::Csv | Format::Json | Format::Avro)
        {
            "`bloom_filter` is only for the formats parquet and delta".into()
        } else if self
            .target_file_size
            .is_some_and(|it| !(1024..=Self::MAX_FILE_BYTES).contains(&it))
        {
            "`target_file_size` must be from 1KiB to 4GiB".into()
        } else if format == Format::Text && self.frame.is_none() {
            "only a DataFrame writes the format text; choose csv or json".into()
        } else if self.max_rows_per_file == Some(0) || self.max_folders == Some(0) {
            "`max_rows_per_file` and `max_folders` must be at least 1".into()
        } else {
            return Ok(());
        })
    }
}
