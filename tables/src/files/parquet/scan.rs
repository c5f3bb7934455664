//! Setting up DataFusion's Parquet reader for a task's splits.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    CachedParquetFileReaderFactory, DefaultParquetFileReaderFactory, ParquetFileReaderFactory,
};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::expressions::col;
use datafusion::physical_plan::projection::ProjectionExec;
use parquet::arrow::RowNumber;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::adapter::FileAdapterFactory;
use super::reader::CorrectingReaderFactory;
use super::rewrite::check_no_nanoseconds;
use super::schema_check::SchemaCheck;
use super::{FieldMapping, KeyColumn, footers};
use crate::files::scan::{Column, Origin, Split};
use crate::files::{delete_files, deletions};
use crate::storage;

/// What a task must check of the Parquet files that it reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ParquetScan {
    /// For files whose footers the planner has not seen.
    pub(super) schema_check: Option<SchemaCheck>,
    /// The files will be replaced by what is read of them, so no timestamp may be rounded.
    pub(super) keeps_nanoseconds: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) mapping: Option<Arc<FieldMapping>>,
    /// The fields by which delete files name rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) keys: Vec<KeyColumn>,
}

impl ParquetScan {
    /// `schema` has a field for each of `columns`, and `splits` is not empty.
    pub(crate) fn open(
        self,
        columns: &[Column],
        schema: &Schema,
        splits: &[Split],
        runtime: &RuntimeEnv,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut in_files, mut in_folders, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        let mut row_numbers = Vec::new();
        for (column, field) in columns.iter().zip(schema.fields()) {
            let field = Arc::new(Field::clone(field).with_name(&column.name));
            match column.origin {
                Origin::File => in_files.push(field),
                Origin::RowNumber => {
                    row_numbers.push(Field::clone(&field).with_extension_type(RowNumber));
                }
                origin => {
                    constants.push((origin, field.data_type().clone()));
                    in_folders.push(field);
                }
            }
        }
        let (near, in_files) = (&splits[0].file.path, Fields::from(in_files));
        if self.keeps_nanoseconds {
            storage::for_each(near, splits, |it| check_no_nanoseconds(&it.file, &it.bytes))
                .map_err(|error| read_error(error.to_string(), &*error))?;
        }
        let listed = delete_files::deleted_rows(splits, &self.keys).map_err(|error| {
            read_error(format!("cannot tell which rows are deleted: {error}"), &*error)
        })?;
        let splits: Vec<_> = splits.iter().zip(listed).collect();
        let open = |(split, listed): &(&Split, _)| partitioned_file(split, listed, &constants);
        let files = match splits.iter().any(|it| it.0.deletions.is_some() || !it.1.is_empty()) {
            true => storage::for_each(near, &splits, open)?,
            false => splits.iter().map(open).collect::<Result<_>>()?,
        };
        let table = TableSchema::builder(Arc::new(Schema::new(in_files.clone())))
            .with_table_partition_cols(in_folders)
            .with_virtual_columns(row_numbers)
            .build();
        let (store, url) = storage::store(near)?;
        runtime.register_object_store(&url, store.clone());
        let inner: Arc<dyn ParquetFileReaderFactory> = if storage::is_remote(near) {
            // The cache cannot tell two buckets apart.
            Arc::new(DefaultParquetFileReaderFactory::new(store))
        } else {
            let footers = runtime.cache_manager.get_file_metadata_cache();
            Arc::new(CachedParquetFileReaderFactory::new(storage::in_place(), footers))
        };
        let check = self.schema_check.map(|check| Arc::new((check, in_files.clone())));
        let source = ParquetSource::new(table)
            .with_metadata_size_hint(footers::tail_bytes(near))
            .with_parquet_file_reader_factory(Arc::new(CorrectingReaderFactory {
                inner,
                check,
                columns: in_files,
                mapping: self.mapping,
                numbers_rows: columns.iter().any(|it| it.origin == Origin::RowNumber),
            }));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(url)?, Arc::new(source))
            .with_expr_adapter(Some(Arc::new(FileAdapterFactory)))
            .with_file_group(FileGroup::new(files));
        let files: Arc<dyn ExecutionPlan> = DataSourceExec::from_data_source(config.build());
        let folded = columns
            .iter()
            .zip(schema.fields())
            .map(|(column, field)| Ok((col(&column.name, &files.schema())?, field.name().clone())));
        let folded = folded.collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(folded, files)?))
    }
}

/// `constants` has the origin and the type of each column that is read and that no file holds.
fn partitioned_file(
    split: &Split,
    listed: &RoaringTreemap,
    constants: &[(Origin, DataType)],
) -> Result<PartitionedFile> {
    let values = constants.iter().map(|(origin, data_type)| split.constant(*origin, data_type));
    let file = PartitionedFile::new_from_meta(split.file.object()?)
        .with_range(split.bytes.start as i64, split.bytes.end as i64)
        .with_partition_values(values.collect::<Result<_>>()?)
        .with_extension(split.file.path.clone())
        .with_extension(split.extras.clone());
    let deletes = match &split.deletions {
        Some(_) => "the deletion vector",
        None if listed.is_empty() => return Ok(file),
        None => "a delete file",
    };
    let live_rows = deletions::live_rows(split, listed).map_err(|error| {
        let path = split.file.path.display();
        read_error(format!("cannot use {deletes} of {path}: {error}"), &*error)
    })?;
    Ok(file.with_extension(live_rows))
}

/// An error of storage stays one, so that the task is tried again.
fn read_error(message: String, cause: &(dyn Error + 'static)) -> DataFusionError {
    match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
        None | Some(ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            DataFusionError::Execution(message)
        }
        Some(kind) => io::Error::new(kind, message).into(),
    }
}
