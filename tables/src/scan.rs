//! Reading a task's share of a table.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    CachedParquetFileReaderFactory, ParquetRowSelection,
};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::expressions::col;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use parquet::arrow::arrow_reader::RowSelection;
use serde::{Deserialize, Serialize};

use crate::listing::Entry;
use crate::table::{Outline, Piece};
use crate::text::{CsvLayout, Reading, TextPartition};
use crate::{Format, PinnedFile, Values, footers, hive, storage};

/// Which columns of a table to read, and how. The same for every task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scan {
    pub(crate) format: Format,
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    /// As the files spell it.
    pub name: String,
    pub origin: Origin,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// With a reading, the value is read as text and then cast.
    File(Option<Reading>),
    /// The partition folder at this level.
    Folder(usize),
}

/// Whole rows of one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub file: PinnedFile,
    /// In a compressed file they count the text inside, and have no end.
    pub(crate) bytes: Range<u64>,
    pub(crate) line: u64,
    folders: Values,
    pub(crate) csv: Option<Arc<CsvLayout>>,
    /// Where the file's bad rows start.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) bad_rows: BTreeSet<u64>,
    /// The file's number of rows, and those that are deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deleted: Option<(u64, Vec<Range<u64>>)>,
}

impl Split {
    pub(crate) fn new(entry: &Entry, outline: &Outline, piece: &Piece) -> Self {
        let rows = || outline.pieces.iter().map(|piece| piece.rows).sum();
        Self {
            file: entry.file.clone(),
            bytes: piece.bytes.clone(),
            line: piece.line,
            folders: hive::values(&entry.folders),
            csv: outline.csv.clone(),
            bad_rows: outline.bad_rows.iter().map(|row| row.byte).collect(),
            deleted: (!outline.deleted.is_empty()).then(|| (rows(), outline.deleted.clone())),
        }
    }

    /// On storage.
    pub fn size(&self) -> u64 {
        if self.bytes.end == u64::MAX { self.file.size } else { self.bytes.end - self.bytes.start }
    }

    pub(crate) fn folder_value(&self, level: usize, data_type: &DataType) -> Result<ScalarValue> {
        ScalarValue::Utf8(self.folders[level].clone()).cast_to(data_type).map_err(|_| {
            exec_datafusion_err!("a folder of {} is no {data_type}", self.file.path.display())
        })
    }

    fn parquet_file(&self, folders: &[(usize, DataType)]) -> Result<PartitionedFile> {
        let values = folders.iter().map(|(level, data_type)| self.folder_value(*level, data_type));
        let file = PartitionedFile::new_from_meta(self.file.object()?)
            .with_range(self.bytes.start as i64, self.bytes.end as i64)
            .with_partition_values(values.collect::<Result<_>>()?);
        let Some((rows, deleted)) = &self.deleted else { return Ok(file) };
        let starts = [0].into_iter().chain(deleted.iter().map(|run| run.end));
        let ends = deleted.iter().map(|run| run.start).chain([*rows]);
        let kept = starts.zip(ends).map(|(start, end)| start as usize..end as usize);
        let kept =
            RowSelection::from_consecutive_ranges(kept.filter(|it| !it.is_empty()), *rows as usize);
        Ok(file.with_extension(ParquetRowSelection::new(kept)))
    }
}

impl Scan {
    /// Whether it reads every byte of its splits. The Parquet reader counts for itself.
    pub fn is_text(&self) -> bool {
        matches!(self.format, Format::Csv | Format::Json)
    }

    /// A plan with one partition, which gives the rows of `splits` in order as `schema`.
    pub fn open(
        self,
        schema: SchemaRef,
        splits: Vec<Split>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.is_text() && !splits.is_empty() {
            return self.open_parquet(&schema, &splits, runtime);
        }
        let partition = Arc::new(TextPartition { scan: self, schema: schema.clone(), splits });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
    }

    fn open_parquet(
        &self,
        schema: &Schema,
        splits: &[Split],
        runtime: &RuntimeEnv,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut in_files, mut in_folders, mut levels) = (Vec::new(), Vec::new(), Vec::new());
        for (column, field) in self.columns.iter().zip(schema.fields()) {
            let field = Arc::new(Field::clone(field).with_name(&column.name));
            match column.origin {
                Origin::File(_) => in_files.push(field),
                Origin::Folder(level) => {
                    levels.push((level, field.data_type().clone()));
                    in_folders.push(field);
                }
            }
        }
        let files = splits.iter().map(|split| split.parquet_file(&levels));
        let files = FileGroup::new(files.collect::<Result<_>>()?);
        let table = TableSchema::builder(Arc::new(Schema::new(in_files)))
            .with_table_partition_cols(in_folders)
            .build();
        let (near, mut options) = (&splits[0].file.path, TableParquetOptions::new());
        options.global.coerce_int96 = Some("us".parse()?);
        let (store, url) = storage::store(near)?;
        runtime.register_object_store(&url, store);
        let mut source = ParquetSource::new(table)
            .with_table_parquet_options(options)
            .with_metadata_size_hint(footers::tail_bytes(near));
        if !storage::is_remote(near) {
            // The cache cannot tell two buckets apart.
            let footers = runtime.cache_manager.get_file_metadata_cache();
            let readers = CachedParquetFileReaderFactory::new(storage::in_place(), footers);
            source = source.with_parquet_file_reader_factory(Arc::new(readers));
        }
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(url)?, Arc::new(source));
        let files: Arc<dyn ExecutionPlan> =
            DataSourceExec::from_data_source(config.with_file_group(files).build());
        let folded =
            self.columns.iter().zip(schema.fields()).map(|(column, field)| {
                Ok((col(&column.name, &files.schema())?, field.name().clone()))
            });
        let folded = folded.collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(folded, files)?))
    }
}
