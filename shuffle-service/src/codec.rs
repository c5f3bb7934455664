//! A block's payload: the Arrow IPC messages of one batch, with its dictionaries but without
//! the schema, compressed as a whole with zstd.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;

use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_select::dictionary::garbage_collect_any_dictionary;

use crate::ShuffleError;
use crate::block::{Block, MAX_RAW_BYTES};

/// Blocks are written once and read once, so speed counts for more than size.
const ZSTD_LEVEL: i32 = 1;

/// A writer that has written the schema into `buffer`.
fn start_stream(schema: &SchemaRef, buffer: Vec<u8>) -> Result<StreamWriter<Vec<u8>>, ArrowError> {
    // 16 is the widest alignment that an Arrow value needs.
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
    StreamWriter::try_new_with_options(buffer, schema, options)
}

/// Encodes the batches of one schema, reusing its buffers and zstd context.
pub(crate) struct Encoder {
    schema: SchemaRef,
    stream: StreamWriter<Vec<u8>>,
    has_dictionaries: bool,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self, ShuffleError> {
        let is_dictionary = |kind: &DataType| matches!(kind, DataType::Dictionary(..));
        Ok(Self {
            stream: start_stream(&schema, Vec::new())?,
            has_dictionaries: schema
                .flattened_fields()
                .iter()
                .any(|field| is_dictionary(field.data_type())),
            compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL)?,
            payload: Vec::new(),
            schema,
        })
    }

    /// Gives the payload and its size before compression.
    pub(crate) fn encode(&mut self, batch: &RecordBatch) -> Result<(&[u8], u32), ShuffleError> {
        if self.has_dictionaries {
            // A stream skips a dictionary that it has sent before, but a block stands alone.
            self.stream = start_stream(&self.schema, std::mem::take(self.stream.get_mut()))?;
        }
        let columns = batch.columns().iter().map(compact).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        self.stream.get_mut().clear();
        self.stream.write(&RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &options,
        )?)?;
        let raw = self.stream.get_ref();
        if raw.len() > MAX_RAW_BYTES {
            return Err(ShuffleError::RowTooLarge(raw.len()));
        }
        self.payload.clear();
        self.payload.reserve(zstd::zstd_safe::compress_bound(raw.len()));
        self.compressor.compress_to_buffer(raw, &mut self.payload)?;
        Ok((&self.payload, raw.len() as u32))
    }
}

/// Drops what a view or dictionary array holds but no row uses. IPC would send all of it.
fn compact(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let array: ArrayRef = match array.data_type() {
        DataType::Utf8View => return Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Dictionary(..) => garbage_collect_any_dictionary(array.as_any_dictionary())?,
        kind if kind.is_nested() => array.clone(),
        _ => return Ok(array.clone()),
    };
    let data = array.to_data();
    let children =
        data.child_data().iter().map(|child| Ok(compact(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// Decodes the blocks of one schema, validating every array.
pub(crate) struct Decoder {
    stream: StreamDecoder,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl Decoder {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self, ShuffleError> {
        let mut stream = StreamDecoder::new();
        let preamble = std::mem::take(start_stream(schema, Vec::new())?.get_mut());
        stream.decode(&mut Buffer::from_vec(preamble))?;
        Ok(Self { stream, decompressor: zstd::bulk::Decompressor::new()? })
    }

    pub(crate) fn decode(&mut self, block: &Block) -> Result<RecordBatch, ArrowError> {
        let mut raw = Vec::with_capacity((block.header.raw_bytes as usize).min(MAX_RAW_BYTES));
        self.decompressor.decompress_to_buffer(block.payload(), &mut raw)?;
        match self.stream.decode(&mut Buffer::from_vec(raw))? {
            Some(batch) if batch.num_rows() == block.header.rows as usize => Ok(batch),
            _ => Err(ArrowError::IpcError("a block does not hold the rows that it claims".into())),
        }
    }
}
