//! Reading the rows of one split.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::SchemaRef;
use arrow_avro::reader::Decoder;
use batchctl_bus::Progress;
use batchctl_runtime::Failure;
use serde::{Deserialize, Serialize};

use super::container::{Container, damaged};
use super::types::FileSchema;
use crate::PinnedFile;
use crate::files::parquet::{SchemaCheck, convert, counterpart};
use crate::files::text::{BATCH_BYTES, BATCH_ROWS, ReadError};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AvroScan {
    /// The columns to read, with the table's types. One that a file lacks is NULL.
    #[serde(with = "crate::files::encoded_schema")]
    pub(super) wanted: SchemaRef,
    /// For a table whose columns may not hold all that a file has.
    pub(super) check: Option<SchemaCheck>,
}

impl AvroScan {
    /// The rows of the blocks that start in `bytes` of `file`. The iterator blocks while it reads.
    pub(crate) fn read(
        self: &Arc<Self>,
        file: &PinnedFile,
        bytes: Range<u64>,
    ) -> impl Iterator<Item = Result<RecordBatch, Failure>> + Send + use<> {
        let (scan, file, mut reader, mut has_ended) = (self.clone(), file.clone(), None, false);
        std::iter::from_fn(move || {
            let mut next_batch = || match &mut reader {
                Some(reader) => Reader::next_batch(reader),
                None => reader.insert(Reader::open(&scan, &file, bytes.clone())?).next_batch(),
            };
            let next = if has_ended { None } else { next_batch().transpose() };
            has_ended = !matches!(next, Some(Ok(_)));
            Some(next?.map_err(|error| error.into_failure(&file, 0, None)))
        })
    }
}

struct Reader {
    container: Container,
    schema: FileSchema,
    wanted: SchemaRef,
    /// The file's name for each wanted column that it has.
    names: Vec<Option<String>>,
    /// `None` if only the number of rows is needed.
    decoder: Option<Decoder>,
    block: Vec<u8>,
    consumed: usize,
    rows_left: u64,
}

impl Reader {
    fn open(scan: &AvroScan, file: &PinnedFile, split: Range<u64>) -> Result<Self, ReadError> {
        let container = Container::open(file, split)?;
        let schema = FileSchema::of(&container)?;
        let (stored, wanted) = (schema.columns()?, scan.wanted.fields());
        if let Some(check) = &scan.check {
            check.compare(&stored, wanted).map_err(|misfit| {
                ReadError::File(format!("it does not fit the table: {misfit}; {}", check.advice))
            })?;
        }
        let places = wanted.iter().map(|it| counterpart(it.name(), wanted, &stored));
        let places: Vec<_> =
            places.collect::<Result<_, _>>().map_err(|it| ReadError::File(it.to_string()))?;
        let mut read = Vec::from_iter(places.iter().flatten().copied());
        read.sort_unstable();
        let decoder = match read.len() {
            0 => None,
            all if all == stored.len() => Some(schema.decoder(None)?),
            // A column that is left out may define a type that another one names.
            _ => Some(schema.decoder(Some(read)).or_else(|_| schema.decoder(None))?),
        };
        Ok(Self {
            container,
            schema,
            wanted: scan.wanted.clone(),
            names: places.iter().map(|it| it.map(|place| stored[place].name().clone())).collect(),
            decoder,
            block: Vec::new(),
            consumed: 0,
            rows_left: 0,
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ReadError> {
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES && self.has_row()? {
            if let Some(decoder) = &mut self.decoder {
                let length = decoder.decode(&self.block[self.consumed..]).map_err(damaged)?;
                (self.consumed, bytes) = (self.consumed + length, bytes + length);
            }
            (rows, self.rows_left) = (rows + 1, self.rows_left - 1);
        }
        if rows == 0 {
            return Ok(None);
        }
        let decoded = self.decoder.as_mut().map(Decoder::flush).transpose().map_err(damaged)?;
        let (decoded, mut columns) = (decoded.flatten(), Vec::new());
        for (field, name) in self.wanted.fields().iter().zip(&self.names) {
            let stored = decoded.as_ref().zip(name.as_ref());
            columns.push(match stored.and_then(|(batch, name)| batch.column_by_name(name)) {
                Some(values) => convert(&self.schema.values(values)?, field.data_type())
                    .map_err(|it| ReadError::File(format!("in column {}, {it}", field.name())))?,
                None => new_null_array(field.data_type(), rows),
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some(RecordBatch::try_new_with_options(self.wanted.clone(), columns, &options)?))
    }

    /// Moves on to a block that has a row left, if there is one.
    fn has_row(&mut self) -> Result<bool, ReadError> {
        while self.rows_left == 0 {
            if self.consumed < self.block.len() {
                return Err(damaged("a block has more bytes than its rows take"));
            }
            let Some(block) = self.container.next_block()? else { return Ok(false) };
            if self.decoder.is_some() {
                (self.block, self.consumed) = (self.container.decompress(block.stored)?, 0);
            }
            self.rows_left = block.rows;
            Progress::note();
        }
        Ok(true)
    }
}
