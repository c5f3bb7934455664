//! How many values a column has, and their range, as far as footers tell. It is only for estimates,
//! so it takes any writer's word.

use std::collections::BTreeMap;

use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

/// Of a wider file, the later columns get no summary.
const MAX_COLUMNS: usize = 256;

/// A larger dictionary may have filled up, and then lacks the later values.
const MAX_DICTIONARY_BYTES: i64 = 256 << 10;

/// A guess at one column of a whole table.
#[derive(Debug, Clone, Copy)]
pub struct ColumnSummary {
    /// About the most values that it has.
    pub distinct: Option<f64>,
    /// The least and the greatest, if they are stored as integers: days, or unscaled decimals.
    pub range: Option<(f64, f64)>,
}

/// One file's columns, by name.
pub(super) type Tallies = Vec<(String, Tally)>;

/// One column of some row groups.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tally {
    range: Option<(i64, i64)>,
    /// The sum of their distinct values, and the most that one has.
    values: Option<(f64, f64)>,
    /// In each of them, values repeat often.
    is_repetitive: bool,
}

impl Tally {
    /// With `is_encoded`, the writer makes dictionaries where they pay.
    fn of(chunk: &ColumnChunkMetaData, rows: f64, is_encoded: bool) -> Self {
        let range = match chunk.statistics() {
            Some(Statistics::Int32(it)) => {
                it.min_opt().zip(it.max_opt()).map(|(a, b)| (i64::from(*a), i64::from(*b)))
            }
            Some(Statistics::Int64(it)) => it.min_opt().copied().zip(it.max_opt().copied()),
            _ => None,
        };
        let few = few_values(chunk).filter(|it| *it <= rows / 4.0);
        let values = few.or(is_encoded.then_some(rows));
        Self { range, values: values.map(|it| (it, it)), is_repetitive: few.is_some() }
    }

    fn merge(self, other: Self) -> Self {
        let ranges = self.range.into_iter().chain(other.range);
        Self {
            range: ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            values: self.values.zip(other.values).map(|(a, b)| (a.0 + b.0, a.1.max(b.1))),
            is_repetitive: self.is_repetitive && other.is_repetitive,
        }
    }

    /// The table has `scale` times as many files as were tallied.
    fn summary(self, scale: f64) -> ColumnSummary {
        let range = self.range.map(|(least, greatest)| (least as f64, greatest as f64));
        let counted = match self.values {
            // Few labels are most likely the same ones everywhere. Numbers may well be in order.
            Some((_, most)) if self.is_repetitive && range.is_none() => Some(most),
            values => values.map(|(sum, _)| sum * scale),
        };
        let spanned = range.map(|(least, greatest)| (greatest - least + 1.0) * scale);
        let distinct = counted.into_iter().chain(spanned).reduce(f64::min);
        ColumnSummary { distinct: distinct.map(|it| it.max(1.0)), range }
    }
}

/// The writer's count, or else what the size of a small dictionary suggests.
fn few_values(chunk: &ColumnChunkMetaData) -> Option<f64> {
    if let Some(count) = chunk.statistics().and_then(Statistics::distinct_count_opt) {
        return Some(count as f64);
    }
    let compressed_entry_bytes = match chunk.column_type() {
        Physical::BOOLEAN => return Some(2.0),
        Physical::BYTE_ARRAY => 8.0,
        _ => 4.0,
    };
    let bytes = chunk.data_page_offset().checked_sub(chunk.dictionary_page_offset()?)?;
    (1..MAX_DICTIONARY_BYTES).contains(&bytes).then(|| bytes as f64 / compressed_entry_bytes)
}

pub(super) fn tally(footer: &ParquetMetaData) -> Tallies {
    let groups = || footer.row_groups().iter().filter(|it| it.num_rows() > 0);
    let is_encoded = groups()
        .flat_map(RowGroupMetaData::columns)
        .any(|it| it.dictionary_page_offset().is_some());
    let columns = footer.file_metadata().schema_descr().columns().iter().take(MAX_COLUMNS);
    let flat = columns.enumerate().filter(|(_, column)| column.path().parts().len() == 1);
    flat.filter_map(|(place, column)| {
        let chunks = groups().filter_map(|group| {
            Some(Tally::of(group.columns().get(place)?, group.num_rows() as f64, is_encoded))
        });
        Some((column.name().to_owned(), chunks.reduce(Tally::merge)?))
    })
    .collect()
}

/// From the tallies of some of a table's `files`.
pub(super) fn summarise<'a>(
    tallies: impl Iterator<Item = &'a Tallies>,
    files: usize,
) -> BTreeMap<String, ColumnSummary> {
    let mut merged = BTreeMap::<&String, (Tally, f64)>::new();
    for (name, tally) in tallies.flatten() {
        let add =
            |(all, count): &mut (Tally, f64)| (*all, *count) = (all.merge(*tally), *count + 1.0);
        merged.entry(name).and_modify(add).or_insert((*tally, 1.0));
    }
    let summaries = merged.into_iter();
    summaries
        .map(|(name, (all, count))| (name.clone(), all.summary(files as f64 / count)))
        .collect()
}
