//! The Parquet file of one attempt.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use batchctl_bus::{AttemptId, FailurePoint, JobId};
use batchctl_runtime::{ErrorClass, Failure, StagedFile};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::staging::Staging;

/// A row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// Writes one attempt's rows where no reader finds them.
pub struct StagedWriter {
    name: String,
    path: PathBuf,
    schema: SchemaRef,
    /// Made with the first row.
    writer: Option<ArrowWriter<File>>,
    rows: u64,
}

impl StagedWriter {
    /// Fails if Parquet cannot hold such rows.
    pub fn check(schema: &Schema) -> Result<(), String> {
        fn is_storable(data_type: &DataType) -> bool {
            let nanoseconds = DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano);
            match data_type {
                DataType::Union(..) => false,
                DataType::Struct(fields) => fields.iter().all(|f| is_storable(f.data_type())),
                DataType::List(item) | DataType::Map(item, _) => is_storable(item.data_type()),
                other => *other != nanoseconds,
            }
        }
        let fits = |field: &FieldRef| {
            let alone = Schema::new([field.clone()]);
            is_storable(field.data_type()) && ArrowSchemaConverter::new().convert(&alone).is_ok()
        };
        schema.fields().iter().find(|field| !fits(field)).map_or(Ok(()), |field| {
            let (name, data_type) = (field.name(), field.data_type());
            Err(format!("Parquet cannot hold column {name} of type {data_type}; cast it"))
        })
    }

    pub fn new(job: JobId, attempt: AttemptId, destination: &str, schema: &Schema) -> Self {
        let name = format!("{attempt}.staged");
        let path = Staging::new(job, destination).attempts().join(&name);
        // Parquet has no seconds, so other readers would see bare integers.
        let storable = |field: &FieldRef| match field.data_type() {
            DataType::Timestamp(TimeUnit::Second, zone) => Field::clone(field)
                .with_data_type(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
            _ => Field::clone(field),
        };
        let schema =
            Arc::new(Schema::new(schema.fields().iter().map(storable).collect::<Vec<_>>()));
        Self { name, path, schema, writer: None, rows: 0 }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.rows += batch.num_rows() as u64;
        self.try_write(batch).map_err(|error| self.failure(error))
    }

    fn try_write(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(array, f)| cast_with_options(array, f.data_type(), &strictly));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        let writer = self.open()?;
        writer.write(&batch)?;
        if writer.memory_size() > ROW_GROUP_BYTES { writer.flush() } else { Ok(()) }
    }

    /// Closes the file. With no rows there is none, unless `even_if_empty`.
    pub fn finish(mut self, even_if_empty: bool) -> Result<Option<StagedFile>, Failure> {
        if self.rows == 0 && !even_if_empty {
            return Ok(None);
        }
        let closed = self.open().and_then(|writer| {
            writer.finish()?;
            writer.inner().sync_all()?;
            Ok(writer.inner().metadata()?.len())
        });
        let bytes = closed.map_err(|error| self.failure(error))?;
        FailurePoint::pass("staged", 0).block();
        Ok(Some(StagedFile { name: self.name, rows: self.rows, bytes }))
    }

    fn open(&mut self) -> Result<&mut ArrowWriter<File>, ParquetError> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let builder = WriterProperties::builder().set_compression(Compression::SNAPPY);
                let mut properties = builder.build();
                let hint: Vec<_> = self.schema.fields().iter().map(without_views).collect();
                add_encoded_arrow_schema_to_metadata(&Schema::new(hint), &mut properties);
                let options = ArrowWriterOptions::new()
                    .with_properties(properties)
                    .with_skip_arrow_metadata(true);
                // Never makes the folder: an attempt that outlives its job must leave nothing.
                let file = File::create_new(&self.path)?;
                ArrowWriter::try_new_with_options(file, self.schema.clone(), options)?
            }
        };
        Ok(self.writer.insert(writer))
    }

    fn failure(&self, error: ParquetError) -> Failure {
        let path = self.path.display();
        match error {
            ParquetError::External(error) if !self.path.exists() => ErrorClass::Transient.because(
                format!("cannot create {path}: {error}; every node needs the same output folder"),
            ),
            ParquetError::External(error) => {
                ErrorClass::Transient.because(format!("cannot write {path}: {error}"))
            }
            error => ErrorClass::User.because(format!("cannot write {path}: {error}")),
        }
    }
}

/// The same bytes in Parquet, but older Arrow readers refuse a file whose hint names a view.
fn without_views(field: &FieldRef) -> FieldRef {
    let plain = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::LargeList(item) => DataType::LargeList(without_views(item)),
        DataType::Map(entries, sorted) => DataType::Map(without_views(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(plain))
}
