//! Reading a task's share of a table.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use batchctl_job::engine::LineOptions;
use batchctl_runtime::Failure;
use datafusion::common::{ScalarValue, exec_datafusion_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use serde::{Deserialize, Serialize};

use super::avro::AvroScan;
use super::deletions::DeletionVector;
use super::lines;
use super::listing::{Entry, Extras};
use super::outline::Piece;
use super::parquet::ParquetScan;
use super::text::TextScan;
use crate::{PinnedFile, Values, hive};

/// Which columns of a table to read, and how. It is the same for every task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scan {
    pub(crate) reader: Reader,
    pub(crate) columns: Vec<Column>,
}

/// What the reader of one file format needs to know.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Reader {
    Parquet(ParquetScan),
    Text(Arc<TextScan>),
    Lines(LineOptions),
    Avro(Arc<AvroScan>),
}

/// Where a column's values are stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    /// As the files spell it.
    pub name: String,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    File,
    /// The partition folder at this level.
    Folder(usize),
    /// The URL of the file.
    FileName,
    /// The index of the file in the table's listing.
    FileNumber,
    /// The row's position in its Parquet file, in which deleted rows count too.
    RowNumber,
}

/// The rows that start in one range of one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub file: PinnedFile,
    /// For a compressed text file, it ends at `u64::MAX`.
    pub(crate) bytes: Range<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_line: Option<u64>,
    folders: Values,
    /// Set if the table has a column of [`Origin::FileNumber`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) file_number: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) deletions: Option<DeletionVector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) extras: Option<Arc<Extras>>,
}

impl Split {
    pub(crate) fn new(entry: &Entry, piece: &Piece) -> Self {
        Self {
            file: entry.file.clone(),
            bytes: piece.bytes.clone(),
            first_line: piece.first_line,
            folders: hive::values(&entry.folders),
            file_number: None,
            deletions: entry.deletions.clone(),
            extras: entry.extras.clone(),
        }
    }

    /// How many bytes it takes on storage.
    pub fn size(&self) -> u64 {
        if self.bytes.end == u64::MAX { self.file.size } else { self.bytes.end - self.bytes.start }
    }

    /// The value that all its rows have in a column that the file does not hold.
    pub(super) fn constant(&self, origin: Origin, data_type: &DataType) -> Result<ScalarValue> {
        if origin == Origin::FileNumber {
            return Ok(self.file_number.into());
        }
        let Origin::Folder(level) = origin else {
            let url = crate::storage::url(&self.file.path)?;
            return ScalarValue::from(url.as_str().trim_end_matches('/')).cast_to(data_type);
        };
        ScalarValue::Utf8(self.folders[level].clone()).cast_to(data_type).map_err(|_| {
            exec_datafusion_err!("a folder of {} is no {data_type}", self.file.path.display())
        })
    }
}

impl Scan {
    /// Whether it reads every byte of its splits. The Parquet reader counts its own bytes.
    pub fn is_text(&self) -> bool {
        !matches!(self.reader, Reader::Parquet(_))
    }

    /// A plan with one partition, which gives the rows of `splits` in order as `schema`.
    pub fn open(
        self,
        schema: SchemaRef,
        splits: Vec<Split>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reader = match self.reader {
            _ if splits.is_empty() => return Ok(Arc::new(EmptyExec::new(schema))),
            Reader::Parquet(it) => return it.open(&self.columns, &schema, &splits, runtime),
            Reader::Text(reader) => TextReader::Records(reader),
            Reader::Lines(options) => TextReader::Lines(options),
            Reader::Avro(scan) => TextReader::Avro(scan),
        };
        let columns = self.columns.into();
        let partition = TextPartition { reader, columns, schema: schema.clone(), splits };
        let partitions: Vec<Arc<dyn PartitionStream>> = vec![Arc::new(partition)];
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
    }
}

#[derive(Debug, Clone)]
enum TextReader {
    Records(Arc<TextScan>),
    Lines(LineOptions),
    Avro(Arc<AvroScan>),
}

impl TextReader {
    fn read(&self, split: &Split) -> Box<dyn Iterator<Item = Result<RecordBatch, Failure>> + Send> {
        let (file, bytes) = (&split.file, split.bytes.clone());
        match self {
            Self::Records(scan) => Box::new(scan.read(file, bytes, split.first_line)),
            Self::Avro(scan) => Box::new(scan.read(file, bytes)),
            Self::Lines(options) => Box::new(lines::read(options, file, bytes)),
        }
    }
}

/// A task's splits of text or Avro files.
#[derive(Debug)]
struct TextPartition {
    reader: TextReader,
    columns: Arc<[Column]>,
    schema: SchemaRef,
    splits: Vec<Split>,
}

impl PartitionStream for TextPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (reader, columns, schema) =
            (self.reader.clone(), self.columns.clone(), self.schema.clone());
        let batches = self.splits.clone().into_iter().flat_map(move |split| {
            let (columns, schema) = (columns.clone(), schema.clone());
            reader.read(&split).map(move |batch| {
                let batch = batch.map_err(|failure| DataFusionError::External(failure.into()))?;
                with_partition_columns(&batch, &split, &columns, &schema)
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

/// `stored` has those of `columns` that come from the file.
fn with_partition_columns(
    stored: &RecordBatch,
    split: &Split,
    columns: &[Column],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let (mut from_file, rows) = (stored.columns().iter().cloned(), stored.num_rows());
    let arrays = columns.iter().zip(schema.fields()).map(|(column, field)| match column.origin {
        Origin::File => from_file.next().ok_or_else(|| {
            internal_datafusion_err!("the text reader gave no column {}", column.name)
        }),
        origin => split.constant(origin, field.data_type())?.to_array_of_size(rows),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}
