//! CSV and JSON Lines.
//!
//! Planning reads every file once. So types are inferred from all values and never from a
//! sample, a malformed row is found before any task runs, and splits never cut a quoted line break.

mod csv_file;
mod json_lines;
mod reading;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use batchctl_runtime::ErrorClass;
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

pub(crate) use self::csv_file::CsvLayout;
pub(crate) use self::reading::{Reading, reading_as};
use crate::scan::Origin;
use crate::table::{Outline, Piece, Stored};
use crate::{Format, PinnedFile, Scan, Split, TextOptions};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// The longest record. It also stops a quote that is never closed from filling the memory.
const MAX_RECORD_BYTES: u64 = 256 << 20;

const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8, uncompressed";

pub(crate) fn outline(
    format: Format,
    files: &[PinnedFile],
    options: &TextOptions,
    piece_bytes: u64,
) -> Result<(Vec<Stored>, Vec<Outline>), String> {
    let (stored, outlines) = match format {
        Format::Csv => csv_file::outline(files, options, piece_bytes)?,
        _ => json_lines::outline(files, piece_bytes)?,
    };
    if stored.is_empty() {
        return Err(format!("{} is empty, so it has no columns", files[0].path.display()));
    }
    Ok((stored, outlines))
}

impl Outline {
    /// Notes a record that starts at `byte`, on `line`.
    fn add_record(&mut self, byte: u64, line: u64, file: &PinnedFile, piece_bytes: u64) {
        match self.pieces.last_mut() {
            Some(piece) if byte - piece.bytes.start < piece_bytes => piece.rows += 1,
            last => {
                last.into_iter().for_each(|piece| piece.bytes.end = byte);
                self.pieces.push(Piece { bytes: byte..file.size, rows: 1, line });
            }
        }
    }
}

/// Gives the columns that come from the file, as text where they have a reading, and the
/// number of rows, which is zero at the end.
type Batches = Box<dyn FnMut() -> Result<(Vec<ArrayRef>, usize), String> + Send>;

#[derive(Debug, Clone)]
pub(crate) struct TextPartition {
    pub scan: Scan,
    pub schema: SchemaRef,
    pub splits: Vec<Split>,
}

impl TextPartition {
    fn open(&self, split: &Split) -> Result<Batches, String> {
        let mut file = File::open(&split.file.path).map_err(|error| error.to_string())?;
        file.seek(SeekFrom::Start(split.bytes.start)).map_err(|error| error.to_string())?;
        let bytes = file.take(split.bytes.end - split.bytes.start);
        match &split.csv {
            Some(layout) => Ok(csv_file::batches(bytes, layout.clone(), &self.scan)),
            None => json_lines::batches(bytes, &self.scan, &self.schema),
        }
    }

    fn finish(
        &self,
        split: &Split,
        read: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<RecordBatch, String> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let (mut read, mut columns) = (read.into_iter(), Vec::new());
        for (column, field) in self.scan.columns.iter().zip(self.schema.fields()) {
            let array = match column.origin {
                Origin::File(_) => read.next().ok_or("a column is missing")?,
                Origin::Folder(level) => ScalarValue::Utf8(split.folders[level].clone())
                    .to_array_of_size(rows)
                    .map_err(|error| error.to_string())?,
            };
            let typed = cast_with_options(&array, field.data_type(), &strictly);
            columns.push(typed.map_err(|error| format!("column {}: {error}", column.name))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|error| error.to_string())
    }
}

impl PartitionStream for TextPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (partition, mut index, mut open) = (self.clone(), 0, None);
        let mut next = move || {
            while let Some(split) = partition.splits.get(index) {
                let failed = |error| {
                    let place = format!("{}, from line {}", split.file.path.display(), split.line);
                    DataFusionError::External(ErrorClass::User.because(error).context(place).into())
                };
                let mut batches =
                    open.take().map_or_else(|| partition.open(split), Ok).map_err(failed)?;
                let (columns, rows) = batches().map_err(failed)?;
                if rows > 0 {
                    open = Some(batches);
                    return partition.finish(split, columns, rows).map(Some).map_err(failed);
                }
                index += 1;
            }
            Ok(None)
        };
        let batches = futures::stream::iter(std::iter::from_fn(move || next().transpose()));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
