//! How many of a file's rows fit in a batch, from the sizes in its footer.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Fields;
use bytes::Bytes;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::basic::Type as Physical;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::footers::starts_in;

/// What a batch of rows may take. Batches of narrow rows end sooner, at their number of rows.
pub const BATCH_BYTES: usize = 8 << 20;

/// Writers cut a minimum and a maximum to this length or more, or leave out long ones.
const SHORT_STATISTIC: usize = 64;

/// A chunk that is smaller than this, before compression, has no wide value.
const SMALL_CHUNK: i64 = 4 << 10;

/// A few wide rows may make the batches of all the others at most this many times smaller.
const MOST_SKEW: u64 = 16;

/// `None` if the row groups that start in `bytes` fit in one batch together.
pub(super) async fn batch_rows(
    footer: &ParquetMetaData,
    (columns, bytes): (&Fields, &Range<u64>),
    file: &mut (dyn AsyncFileReader + Send),
) -> Result<Option<i64>> {
    let schema = footer.file_metadata().schema_descr();
    let is_read = |leaf: &usize| {
        let name = schema.get_column_root(*leaf).name();
        columns.iter().any(|it| it.name().eq_ignore_ascii_case(name))
    };
    let mut leaves: Vec<_> =
        (0..schema.num_columns()).filter(is_read).map(|it| (it, None)).collect();
    let (mut all_rows, mut all_bytes, mut widest) = (0_u64, 0_u64, 0);
    for group in footer.row_groups().iter().filter(|group| starts_in(group, bytes)) {
        let (rows, mut bytes) = (group.num_rows().max(1) as u64, 0_u64);
        for (leaf, entry_bytes) in &mut leaves {
            let Some(chunk) = group.columns().get(*leaf) else { continue };
            if entry_bytes.is_none()
                && let Some(page) = doubtful_dictionary(chunk)
            {
                *entry_bytes = Some(mean_entry(chunk, file.get_bytes(page).await?).unwrap_or(0));
            }
            bytes = bytes.saturating_add(decoded_bytes(chunk, entry_bytes.unwrap_or(0)));
        }
        all_rows = all_rows.saturating_add(rows);
        all_bytes = all_bytes.saturating_add(bytes);
        widest = widest.max(bytes / rows);
    }
    let row_bytes = widest.min((all_bytes / all_rows.max(1)).saturating_mul(MOST_SKEW));
    let rows = (BATCH_BYTES as u64 / row_bytes.max(1)).max(1);
    Ok((all_bytes > BATCH_BYTES as u64).then_some(rows as i64))
}

/// `entry_bytes` is the size of a value in the column's dictionary, if that has been looked at.
fn decoded_bytes(chunk: &ColumnChunkMetaData, entry_bytes: u64) -> u64 {
    let values = chunk.num_values().max(0) as u64;
    let each = match chunk.column_type() {
        Physical::BOOLEAN => 1,
        Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::INT96 | Physical::DOUBLE => 8,
        Physical::FIXED_LEN_BYTE_ARRAY => chunk.column_descr().type_length().max(0) as u64,
        Physical::BYTE_ARRAY => 16,
    };
    let text = match (chunk.column_type(), chunk.unencoded_byte_array_data_bytes()) {
        (_, Some(known)) => known.max(0) as u64,
        (Physical::BYTE_ARRAY, None) => {
            values.saturating_mul(entry_bytes).max(chunk.uncompressed_size().max(0) as u64)
        }
        _ => 0,
    };
    values.saturating_mul(each).saturating_add(text)
}

/// Where the chunk's dictionary is, if it may have wide values. Older writers do not say how large
/// the values are once they are decoded.
fn doubtful_dictionary(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let is_short = |it: Option<&[u8]>| it.is_some_and(|it| it.len() < SHORT_STATISTIC);
    let is_doubtful = chunk.column_type() == Physical::BYTE_ARRAY
        && chunk.unencoded_byte_array_data_bytes().is_none()
        && chunk.uncompressed_size() >= SMALL_CHUNK
        && !chunk
            .statistics()
            .is_some_and(|it| is_short(it.min_bytes_opt()) && is_short(it.max_bytes_opt()));
    let (start, end) = (chunk.dictionary_page_offset()?, chunk.data_page_offset());
    let is_in_chunk = 0 < start && start < end && end - start <= chunk.compressed_size();
    (is_doubtful && is_in_chunk).then_some(start as u64..end as u64)
}

/// A damaged page is left for the reader to find.
fn mean_entry(chunk: &ColumnChunkMetaData, page: Bytes) -> Option<u64> {
    let alone = chunk.clone().into_builder().set_dictionary_page_offset(Some(0));
    let alone = alone.set_total_compressed_size(page.len() as i64).build().ok()?;
    match SerializedPageReader::new(Arc::new(page), &alone, 0, None)
        .ok()?
        .get_next_page()
        .ok()??
    {
        Page::DictionaryPage { buf, num_values, .. } => {
            (buf.len() as u64).checked_div(num_values.into())
        }
        _ => None,
    }
}
