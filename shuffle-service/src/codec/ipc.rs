//! Columns of any type, as the Arrow IPC messages of one batch: with its dictionaries, but without
//! the schema.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use super::{copy_if_small, damaged};
use crate::gather::compact;

/// The widest that an Arrow value needs.
pub(super) const ALIGNMENT: usize = 16;

/// A writer that has written the schema into `buffer`.
fn start_stream(schema: &SchemaRef, buffer: Vec<u8>) -> Result<StreamWriter<Vec<u8>>, ArrowError> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    StreamWriter::try_new_with_options(buffer, schema, options)
}

pub(super) struct Writer {
    schema: SchemaRef,
    stream: StreamWriter<Vec<u8>>,
    has_dictionaries: bool,
}

impl Writer {
    pub(super) fn new(schema: SchemaRef) -> Result<Self, ArrowError> {
        let mut types = schema.flattened_fields().into_iter().map(|field| field.data_type());
        let has_dictionaries = types.any(|it| matches!(it, DataType::Dictionary(..)));
        Ok(Self { stream: start_stream(&schema, Vec::new())?, has_dictionaries, schema })
    }

    pub(super) fn write(
        &mut self,
        columns: &[&ArrayRef],
        rows: usize,
    ) -> Result<&[u8], ArrowError> {
        if self.has_dictionaries {
            // A stream skips a dictionary that it has sent before, but a block stands alone.
            self.stream = start_stream(&self.schema, std::mem::take(self.stream.get_mut()))?;
        }
        let columns = columns.iter().copied().map(compact).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        self.stream.get_mut().clear();
        self.stream.write(&batch)?;
        Ok(self.stream.get_ref())
    }
}

pub(super) struct Reader(StreamDecoder);

impl Reader {
    pub(super) fn new(schema: &SchemaRef) -> Result<Self, ArrowError> {
        let mut stream = StreamDecoder::new();
        let preamble = std::mem::take(start_stream(schema, Vec::new())?.get_mut());
        stream.decode(&mut Buffer::from_vec(preamble))?;
        Ok(Self(stream))
    }

    /// `rest` is the end of a block, whose messages start at the next aligned byte.
    pub(super) fn read(&mut self, mut rest: Buffer) -> Result<Vec<ArrayRef>, ArrowError> {
        let padding = rest.ptr_offset().next_multiple_of(ALIGNMENT) - rest.ptr_offset();
        rest.advance(padding.min(rest.len()));
        Ok(self.0.decode(&mut copy_if_small(rest))?.ok_or_else(damaged)?.into_parts().1)
    }
}
