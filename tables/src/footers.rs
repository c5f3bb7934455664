//! What Parquet files hold, from their footers.

use std::os::unix::fs::MetadataExt;

use arrow::datatypes::{Schema, TimeUnit};
use chrono::DateTime;
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::local::LocalFileSystem;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use crate::PinnedFile;
use crate::table::{Outline, Piece, Stored};

const FOOTERS_AT_ONCE: usize = 16;

/// The files' columns, merged by name, and their row groups.
pub(crate) async fn outline(
    files: &[PinnedFile],
    runtime: &RuntimeEnv,
) -> Result<(Vec<Stored>, Vec<Outline>), String> {
    let reads: Vec<_> = files.iter().map(|file| read(file, runtime)).collect();
    let footers: Vec<_> = stream::iter(reads).buffered(FOOTERS_AT_ONCE).try_collect().await?;
    let (mut merged, mut outlines) = (Schema::empty(), Vec::new());
    for (file, (schema, outline)) in files.iter().zip(footers) {
        merged = Schema::try_merge([merged, schema]).map_err(|error| {
            format!("{} does not fit the files before it: {error}", file.path.display())
        })?;
        outlines.push(outline);
    }
    let stored = merged.fields().iter().map(|field| field.as_ref().clone());
    Ok((stored.map(|field| Stored { field, reading: Ok(None) }).collect(), outlines))
}

async fn read(file: &PinnedFile, runtime: &RuntimeEnv) -> Result<(Schema, Outline), String> {
    let read = async {
        let (store, object) = (LocalFileSystem::new(), object(file)?);
        let footer = DFParquetMetadata::new(&store, &object)
            .with_file_metadata_cache(Some(runtime.cache_manager.get_file_metadata_cache()))
            .with_page_index_policy(Some(PageIndexPolicy::Skip))
            // Spark's INT96 holds microseconds. As nanoseconds, the year 9999 would wrap.
            .with_coerce_int96(Some(TimeUnit::Microsecond));
        let pieces = row_groups(&*footer.fetch_metadata().await?, file.size);
        let schema = transform_schema_to_view(&footer.fetch_schema().await?);
        // A column that one file lacks is null there, and files may differ in metadata.
        let plain = schema.fields().iter().map(|field| {
            arrow::datatypes::Field::new(field.name(), field.data_type().clone(), true)
        });
        Result::Ok((Schema::new(plain.collect::<Vec<_>>()), Outline { pieces, csv: None }))
    };
    let path = file.path.display();
    match read.await as Result<(Schema, Outline)> {
        Ok((schema, _))
            if schema
                .fields()
                .iter()
                .enumerate()
                .any(|(index, field)| schema.index_of(field.name()).ok() != Some(index)) =>
        {
            Err(format!("{path} has two columns of the same name"))
        }
        Ok(footer) => Ok(footer),
        Err(error) => Err(format!("{path} is not a readable Parquet file: {}", error.find_root())),
    }
}

/// Ranges that cover the file. A reader takes each row group whose first page is in its range.
fn row_groups(metadata: &ParquetMetaData, size: u64) -> Vec<Piece> {
    let start = |group: &parquet::file::metadata::RowGroupMetaData| {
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

/// The file as DataFusion names it. Its cache of footers goes by path, size and time.
pub(crate) fn object(file: &PinnedFile) -> Result<ObjectMeta> {
    let metadata = std::fs::metadata(&file.path)?;
    let modified = DateTime::from_timestamp(metadata.mtime(), metadata.mtime_nsec() as u32);
    Ok(ObjectMeta {
        location: object_store::path::Path::from_filesystem_path(&file.path)?,
        last_modified: modified.unwrap_or_default(),
        size: file.size,
        e_tag: None,
        version: None,
    })
}
