//! What Parquet files hold, from their footers.

use std::ops::Range;
use std::path::Path;

use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use serde::{Deserialize, Serialize};

use super::spark;
use crate::{PinnedFile, Result, storage};

/// Planning takes the row groups of a file that has more than this several at a time.
const MAX_ROW_GROUPS: usize = 1024;

/// A row group, or a run of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RowGroup {
    /// The offset of its first page.
    pub start: u64,
    pub rows: u64,
}

/// How much of a file's end is read in the hope that it holds the footer.
pub(crate) fn tail_bytes(path: &Path) -> usize {
    if storage::is_remote(path) { 128 << 10 } else { 4 << 10 }
}

/// Reads a file's footer, without its statistics.
pub(crate) fn read(file: &PinnedFile) -> Result<ParquetMetaData> {
    read_with(file, false)
}

/// Statistics that are malformed are left out.
pub(super) fn read_with(file: &PinnedFile, has_statistics: bool) -> Result<ParquetMetaData> {
    let end = |bytes: u64| storage::read(&file.path, file.size.saturating_sub(bytes)..file.size);
    if file.size < 12 {
        return Err("it is too short".into());
    }
    let mut tail = end(tail_bytes(&file.path) as u64)?;
    let last = FooterTail::try_new(tail.last_chunk().ok_or("it is too short")?)?;
    if last.is_encrypted_footer() {
        return Err("it is encrypted".into());
    }
    let length = last.metadata_length() + 8;
    if length > tail.len() {
        tail = end(length as u64)?;
    }
    let start = tail.len().checked_sub(length).ok_or("its footer is longer than it is")?;
    let options = ParquetMetaDataOptions::new()
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = &tail[start..tail.len() - 8];
    let decode = |options: &ParquetMetaDataOptions| {
        ParquetMetaDataReader::decode_metadata_with_options(footer, Some(options))
    };
    if has_statistics && let Ok(whole) = decode(&options) {
        return Ok(whole);
    }
    Ok(decode(&options.with_column_stats_policy(ParquetStatisticsPolicy::SkipAll))?)
}

/// The value of one of the footer's keys. It is empty if the key has none.
pub(super) fn key_value<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let pair = file.key_value_metadata()?.iter().find(|it| it.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

pub(super) fn have_same_columns(one: &FileMetaData, other: &FileMetaData) -> bool {
    let agree = |key| key_value(one, key) == key_value(other, key);
    one.schema() == other.schema() && agree(ARROW_SCHEMA_META_KEY) && agree(spark::SCHEMA_KEY)
}

/// Where a row group's first page is. A reader takes each row group that starts in its range.
fn start_of(group: &RowGroupMetaData) -> Option<u64> {
    let first = group.columns().first()?;
    Some(first.dictionary_page_offset().unwrap_or(first.data_page_offset()).max(0) as u64)
}

pub(crate) fn starts_in(group: &RowGroupMetaData, bytes: &Range<u64>) -> bool {
    start_of(group).is_some_and(|start| bytes.contains(&start))
}

/// The row groups of a file of `size` bytes, in order.
pub(super) fn row_groups(metadata: &ParquetMetaData, size: u64) -> Vec<RowGroup> {
    let summary = |group: &RowGroupMetaData| {
        Some(RowGroup { start: start_of(group)?.min(size), rows: group.num_rows().max(0) as u64 })
    };
    let mut groups: Vec<_> = metadata.row_groups().iter().filter_map(summary).collect();
    groups.sort_unstable();
    let together = |run: &[RowGroup]| {
        let rows = run.iter().map(|group| group.rows).fold(0, u64::saturating_add);
        RowGroup { start: run[0].start, rows }
    };
    groups.chunks(groups.len().div_ceil(MAX_ROW_GROUPS).max(1)).map(together).collect()
}
