//! What Parquet files hold, from their footers.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::datasource::physical_plan::parquet::{Int96Coercer, transform_schema_to_view};
use indexmap::IndexMap;
use parking_lot::Mutex;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};

use crate::table::{Outline, Piece};
use crate::{Outcome, PinnedFile, storage};

/// How much of a file's end is read in the hope that it holds the footer.
pub(crate) fn tail_bytes(path: &Path) -> usize {
    if storage::is_remote(path) { 128 << 10 } else { 4 << 10 }
}

/// Each file's columns and row groups. INT96 timestamps are given `int96_zone`.
pub(crate) fn outline(
    files: &[PinnedFile],
    int96_zone: Option<&str>,
) -> Outcome<Vec<(SchemaRef, Outline)>> {
    let Some(first) = files.first() else { return Ok(Vec::new()) };
    // Most files are like the one before, and comparing costs less than converting.
    let latest = Mutex::new(None::<Arc<(FileMetaData, SchemaRef)>>);
    let outline = |file: &PinnedFile| -> Outcome<_> {
        let footer = read(file)?;
        let (own, known) = (footer.file_metadata(), latest.lock().clone());
        let schema = match known.filter(|known| is_alike(&known.0, own)) {
            Some(known) => known.1.clone(),
            None => {
                let schema = columns(own, int96_zone)?;
                *latest.lock() = Some(Arc::new((own.clone(), schema.clone())));
                schema
            }
        };
        Ok((schema, Outline { pieces: row_groups(&footer, file.size), ..Outline::default() }))
    };
    storage::for_each(&first.path, files, |file| {
        let path = file.path.display();
        outline(file).map_err(|it| format!("{path} is not a readable Parquet file: {it}").into())
    })
}

/// Without the statistics.
pub(crate) fn read(file: &PinnedFile) -> Outcome<ParquetMetaData> {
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
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = &tail[start..tail.len() - 8];
    Ok(ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?)
}

fn is_alike(one: &FileMetaData, other: &FileMetaData) -> bool {
    fn hint(file: &FileMetaData) -> Option<&String> {
        file.key_value_metadata()?.iter().find(|it| it.key == ARROW_SCHEMA_META_KEY)?.value.as_ref()
    }
    one.schema() == other.schema() && hint(one) == hint(other)
}

fn columns(file: &FileMetaData, int96_zone: Option<&str>) -> Outcome<SchemaRef> {
    let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    // Spark's INT96 holds microseconds. As nanoseconds, the year 9999 would wrap.
    let coercer = Int96Coercer::new(file.schema_descr(), &stored, &TimeUnit::Microsecond);
    let coerced = coercer.with_timezone(int96_zone.map(Arc::from)).coerce();
    let schema = transform_schema_to_view(coerced.as_ref().unwrap_or(&stored));
    let mut fields = schema.fields().iter().enumerate();
    if fields.any(|(index, field)| schema.index_of(field.name()).ok() != Some(index)) {
        return Err("it has two columns of the same name".into());
    }
    // A column that one file lacks is null there, and files may differ in metadata.
    let plain =
        schema.fields().iter().map(|it| Field::new(it.name(), it.data_type().clone(), true));
    Ok(Arc::new(Schema::new(plain.collect::<Vec<_>>())))
}

/// The columns of all files, matched by name.
pub(crate) fn merge<'a>(
    files: impl Iterator<Item = (&'a PinnedFile, &'a SchemaRef)>,
) -> Outcome<Vec<Field>> {
    let (mut merged, mut previous) = (IndexMap::<String, Field>::new(), None);
    for (file, schema) in files {
        if previous.replace(schema).is_some_and(|previous| Arc::ptr_eq(previous, schema)) {
            continue;
        }
        for field in schema.fields() {
            let known = merged.entry(field.name().clone()).or_insert_with(|| Field::clone(field));
            match wider(known.data_type(), field.data_type()) {
                Some(wider) => known.set_data_type(wider),
                None => known.try_merge(field).map_err(|error| {
                    format!("{} does not fit the files before it: {error}", file.path.display())
                })?,
            }
        }
    }
    Ok(merged.into_values().collect())
}

/// The one of two plain types that holds every value of both.
fn wider(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    let both = |is: fn(&DataType) -> bool| is(one) && is(other);
    match (one, other) {
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) => {
            Some(Timestamp(*unit.max(other_unit), zone.clone().or(other_zone.clone())))
        }
        (Decimal128(digits, scale), Decimal128(others, same)) if scale == same => {
            Some(Decimal128(*digits.max(others), *scale))
        }
        // As pandas writes a category.
        (Dictionary(_, values), plain) | (plain, Dictionary(_, values))
            if values.is_string() && plain.is_string() =>
        {
            Some(plain.clone())
        }
        _ if both(DataType::is_signed_integer) || both(DataType::is_floating) => {
            Some(std::cmp::max_by_key(one, other, |it| it.primitive_width()).clone())
        }
        _ => None,
    }
}

/// Ranges that cover the file. A reader takes each row group whose first page is in its range.
fn row_groups(metadata: &ParquetMetaData, size: u64) -> Vec<Piece> {
    let start = |group: &RowGroupMetaData| {
        let first = group.columns().first()?;
        let offset = first.dictionary_page_offset().unwrap_or(first.data_page_offset());
        Some(((offset.max(0) as u64).min(size), group.num_rows().max(0) as u64))
    };
    let mut starts: Vec<_> = metadata.row_groups().iter().filter_map(start).collect();
    starts.sort_unstable();
    let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([size]);
    let piece = |(&(start, rows), end)| Piece { bytes: start..end, rows, line: 0 };
    starts.iter().zip(ends).map(piece).collect()
}
