//! Gives DataFusion's reader a corrected footer in place of the one that a file has.

use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, iter};

use arrow::datatypes::{FieldRef, Fields, Schema};
use batchctl_bus::Progress;
use batchctl_runtime::ErrorClass;
use bytes::Bytes;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetFileReaderFactory;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor};
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::columns::{FileColumns, decoded_schema};
use super::mapping::{FieldMapping, Mapped};
use super::schema_check::{SchemaCheck, check_readable};
use super::statistics::untrusted_columns;
use super::widths;
use crate::files::constant::Constant;
use crate::files::listing::Extras;

const NOTES_KEY: &str = "batchctl.notes";

const FULL_BATCH_ROWS: i64 = 8192;

/// What the adapter needs to know of a file. DataFusion shows it only the file's schema, whose
/// metadata comes from the footer, so the notes are added to the footer in memory.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FileNotes {
    pub path: String,
    /// The leaf columns that must be rebased, by their place.
    pub calendars: Vec<(usize, Calendar)>,
    /// The columns that the file lacks and that are not NULL in it, by name.
    pub constants: Vec<(String, Constant)>,
}

impl FileNotes {
    /// Takes them out of the file's `fields`, if they are there and not in its schema.
    pub(super) fn of(
        file_schema: &Schema,
        fields: &mut [FieldRef],
    ) -> datafusion::error::Result<Self> {
        let notes = file_schema.metadata.get(NOTES_KEY).cloned();
        let first = fields.first_mut().filter(|it| it.metadata().contains_key(NOTES_KEY));
        let notes =
            first.and_then(|it| Arc::make_mut(it).metadata_mut().remove(NOTES_KEY)).or(notes);
        let notes = notes.and_then(|it| serde_json::from_str(&it).ok());
        notes.ok_or_else(|| internal_datafusion_err!("a Parquet footer has not been corrected"))
    }
}

/// Wraps the readers of another factory. Each file needs its path and its extras as extensions.
#[derive(Debug)]
pub(super) struct CorrectingReaderFactory {
    pub inner: Arc<dyn ParquetFileReaderFactory>,
    pub check: Option<Arc<ColumnCheck>>,
    /// Those that are read.
    pub columns: Fields,
    pub mapping: Option<Arc<FieldMapping>>,
    /// The scan asks for the rows' positions.
    pub numbers_rows: bool,
}

/// A check that each footer must pass, and the columns that are read.
type ColumnCheck = (SchemaCheck, Fields);

impl ParquetFileReaderFactory for CorrectingReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let path = file.extensions.get::<PathBuf>().cloned().unwrap_or_default();
        let extras = file.extensions.get::<Option<Arc<Extras>>>().cloned().flatten();
        let mapping = self.mapping.clone().map(|it| (it, extras.unwrap_or_default()));
        let bytes = file.range.as_ref().map_or(0..u64::MAX, |it| it.start as u64..it.end as u64);
        let inner = self.inner.create_reader(partition, file, footer_bytes, metrics)?;
        let (check, columns) = (self.check.clone(), self.columns.clone());
        let numbers_rows = self.numbers_rows;
        Ok(Box::new(CorrectingReader { inner, path, bytes, columns, check, mapping, numbers_rows }))
    }
}

struct CorrectingReader {
    inner: Box<dyn AsyncFileReader + Send>,
    path: PathBuf,
    bytes: Range<u64>,
    columns: Fields,
    check: Option<Arc<ColumnCheck>>,
    mapping: Option<(Arc<FieldMapping>, Arc<Extras>)>,
    numbers_rows: bool,
}

impl AsyncFileReader for CorrectingReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.inner.get_bytes(range).inspect(|_| Progress::note()).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.inner.get_byte_ranges(ranges).inspect(|_| Progress::note()).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move {
            let path = self.path.display().to_string();
            let footer = self.inner.get_metadata(options).await.map_err(|it| naming(&path, it))?;
            Progress::note();
            if let Some(check) = &self.check {
                check_columns(&path, footer.file_metadata(), check)
                    .map_err(|it| ParquetError::External(ErrorClass::User.because(it).into()))?;
            }
            let schema = footer.file_metadata().schema();
            let mapped = self.mapping.as_ref().map(|(it, extras)| it.apply(schema, extras));
            let mapped = mapped.transpose().map_err(|error| {
                let message = format!("cannot read {path}: {error}");
                ParquetError::External(ErrorClass::User.because(message).into())
            })?;
            let footer = corrected(&footer, path, mapped)?;
            let read = (&self.columns, &self.bytes);
            let rows = widths::batch_rows(&footer, read, self.inner.as_mut()).await?;
            let footer = with_batch_rows(footer, rows);
            Ok(Arc::new(if self.numbers_rows { with_notes_in_field(footer)? } else { footer }))
        }
        .boxed()
    }
}

/// The planner may not have seen the footer, so this can be the first sign that a file is damaged.
/// An error of storage is left as it is, so that the task is tried again.
fn naming(path: &str, error: ParquetError) -> ParquetError {
    let mut causes = iter::successors(Some(&error as &(dyn Error + 'static)), |it| (*it).source());
    if causes.any(|cause| cause.is::<io::Error>() || cause.is::<object_store::Error>()) {
        return error;
    }
    let message = format!("{path} is not a readable Parquet file: {error}");
    ParquetError::External(ErrorClass::User.because(message).into())
}

fn check_columns(
    path: &str,
    file: &FileMetaData,
    (check, wanted): &ColumnCheck,
) -> crate::Result<()> {
    let columns = FileColumns::of(file)
        .map_err(|error| format!("{path} is not a readable Parquet file: {error}"))?;
    check_readable(path, &columns, wanted)?;
    check.check(path, &columns, wanted)
}

fn corrected(
    footer: &ParquetMetaData,
    path: String,
    mapped: Option<Mapped>,
) -> Result<ParquetMetaData> {
    let (file, untrusted) = (footer.file_metadata(), untrusted_columns(footer));
    let (schema, constants) = mapped.map(|it| (it.schema, it.constants)).unzip();
    let renamed = schema.filter(|schema| schema != file.schema());
    let renamed = renamed.map(|schema| Arc::new(SchemaDescriptor::new(Arc::new(schema))));
    // The reader limits its batches to the file's total, so it reads nothing if that says 0.
    let rows = footer.row_groups().iter().fold(0, |sum: i64, it| sum.saturating_add(it.num_rows()));
    let remade = |schema: SchemaDescPtr, keys| {
        let (writer, orders) = (file.created_by().map(String::from), file.column_orders().cloned());
        FileMetaData::new(file.version(), rows, writer, keys, schema, orders)
    };
    let (calendars, constants) = (Calendar::of_columns(footer), constants.unwrap_or_default());
    let notes = FileNotes { path, calendars, constants };
    let keys = match &renamed {
        // Arrow's hint has the old names.
        Some(schema) => corrected_keys(&remade(schema.clone(), None), &notes)?,
        None => corrected_keys(file, &notes)?,
    };
    if untrusted.is_empty() && rows == file.num_rows() && renamed.is_none() {
        // This shares the row groups, of which a large file has many.
        return Ok(footer.clone().into_builder().set_key_value_metadata(Some(keys)).build());
    }
    let file = remade(renamed.unwrap_or_else(|| file.schema_descr_ptr()), Some(keys));
    let groups = footer.row_groups().iter().map(|group| without_statistics(group, &untrusted));
    Ok(ParquetMetaDataBuilder::new(file).set_row_groups(groups.collect::<Result<_>>()?).build())
}

/// DataFusion has one size of batch for all files. The file's total of rows is the only other limit,
/// and the reader has no other use for it.
fn with_batch_rows(footer: ParquetMetaData, rows: Option<i64>) -> ParquetMetaData {
    let file = footer.file_metadata();
    let Some(rows) = rows.filter(|rows| *rows < file.num_rows().min(FULL_BATCH_ROWS)) else {
        return footer;
    };
    let (writer, orders) = (file.created_by().map(String::from), file.column_orders().cloned());
    let (keys, schema) = (file.key_value_metadata().cloned(), file.schema_descr_ptr());
    let file = FileMetaData::new(file.version(), rows, writer, keys, schema, orders);
    ParquetMetaDataBuilder::new(file).set_row_groups(footer.row_groups().to_vec()).build()
}

/// DataFusion drops the metadata of a schema to which it adds row numbers, and keeps that of fields.
fn with_notes_in_field(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let mut fields = schema.fields().to_vec();
    if let Some((first, notes)) = fields.first_mut().zip(schema.metadata.get(NOTES_KEY)) {
        Arc::make_mut(first).metadata_mut().insert(NOTES_KEY, notes.clone());
    }
    let hint = encode_arrow_schema(&Schema::new(fields));
    let keys = vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), hint)];
    Ok(footer.into_builder().set_key_value_metadata(Some(keys)).build())
}

fn corrected_keys(file: &FileMetaData, notes: &FileNotes) -> Result<Vec<KeyValue>> {
    let notes = serde_json::to_string(notes).map_err(|it| ParquetError::External(it.into()))?;
    let mut keys = vec![KeyValue::new(NOTES_KEY.into(), notes)];
    if file.schema_descr().columns().iter().any(|it| it.physical_type() == Physical::INT96) {
        let hint = encode_arrow_schema(&decoded_schema(file)?);
        keys.push(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), hint));
    } else {
        let own = file.key_value_metadata().into_iter().flatten();
        keys.extend(own.filter(|it| it.key == ARROW_SCHEMA_META_KEY).cloned());
    }
    Ok(keys)
}

fn without_statistics(group: &RowGroupMetaData, columns: &[usize]) -> Result<RowGroupMetaData> {
    let mut group = group.clone();
    for place in columns {
        let chunk = &mut group.columns_mut()[*place];
        *chunk = (chunk.clone().into_builder().clear_statistics())
            .set_column_index_offset(None)
            .set_column_index_length(None)
            .build()?;
    }
    Ok(group)
}
