//! Reading a task's share of a table.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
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
use serde::{Deserialize, Serialize};

use crate::text::{CsvLayout, Reading, TextPartition};
use crate::{Format, PinnedFile, footers};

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
    pub(crate) bytes: Range<u64>,
    pub(crate) line: u64,
    pub(crate) folders: Vec<Option<String>>,
    pub(crate) csv: Option<Arc<CsvLayout>>,
}

impl Scan {
    /// A plan with one partition, which gives the rows of `splits` in order as `schema`.
    pub fn open(
        self,
        schema: SchemaRef,
        splits: Vec<Split>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.format == Format::Parquet {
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
                    in_folders.push(field);
                    levels.push(level);
                }
            }
        }
        let file = |split: &Split| {
            let values =
                levels.iter().map(|level| ScalarValue::Utf8(split.folders[*level].clone()));
            Ok(PartitionedFile::new_from_meta(footers::object(&split.file)?)
                .with_range(split.bytes.start as i64, split.bytes.end as i64)
                .with_partition_values(values.collect()))
        };
        let files = FileGroup::new(splits.iter().map(file).collect::<Result<_>>()?);
        let table = TableSchema::builder(Arc::new(Schema::new(in_files)))
            .with_table_partition_cols(in_folders)
            .build();
        let (url, mut options) = (ObjectStoreUrl::local_filesystem(), TableParquetOptions::new());
        options.global.coerce_int96 = Some("us".parse()?);
        let readers = CachedParquetFileReaderFactory::new(
            runtime.object_store(&url)?,
            runtime.cache_manager.get_file_metadata_cache(),
        );
        let source = ParquetSource::new(table)
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(Arc::new(readers));
        let config = FileScanConfigBuilder::new(url, Arc::new(source)).with_file_group(files);
        let files: Arc<dyn ExecutionPlan> = DataSourceExec::from_data_source(config.build());
        let folded =
            self.columns.iter().zip(schema.fields()).map(|(column, field)| {
                Ok((col(&column.name, &files.schema())?, field.name().clone()))
            });
        let folded = folded.collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(folded, files)?))
    }
}
