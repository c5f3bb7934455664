//! A block's payload: the columns of one batch without their schema, compressed as a whole with zstd.
//!
//! - `packed`: columns of the usual types come first, each in a form that zstd gets through quickly.
//!   `lanes`: that of integers. `text`: that of strings.
//! - `ipc`: all other columns follow, as Arrow IPC messages.

mod ipc;
mod lanes;
mod packed;
mod text;

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use self::packed::Packing;
use crate::ShuffleError;
use crate::block::{Block, MAX_RAW_BYTES};
use crate::gather::BLOCK_ROWS;

/// Blocks are written once and read once, so speed counts for more than size.
const ZSTD_LEVEL: i32 = 1;

// Making a context asks the CPU what it can do, which is slow in a virtual machine.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

fn damaged() -> ArrowError {
    ArrowError::IpcError("a block does not hold the rows that it claims".into())
}

/// A slice keeps its whole block alive, which no memory budget counts. So a small one is copied.
fn copy_if_small(slice: Buffer) -> Buffer {
    if 4 * slice.len() < 3 * slice.capacity() { Buffer::from(slice.as_slice()) } else { slice }
}

/// How each column is packed, and the schema of those that are not, if there are any.
fn plan_packing(
    schema: &SchemaRef,
) -> Result<(Vec<Option<Packing>>, Option<SchemaRef>), ArrowError> {
    let packings: Vec<_> = schema.fields().iter().map(|it| Packing::of(it.data_type())).collect();
    let others: Vec<_> = (0..packings.len()).filter(|it| packings[*it].is_none()).collect();
    Ok((packings, (!others.is_empty()).then_some(Arc::new(schema.project(&others)?))))
}

/// Encodes the batches of one schema, reusing its buffers.
pub(crate) struct Encoder {
    packings: Vec<Option<Packing>>,
    others: Option<ipc::Writer>,
    raw: Vec<u8>,
    payload: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self, ShuffleError> {
        let (packings, others) = plan_packing(&schema)?;
        Ok(Self {
            packings,
            others: others.map(ipc::Writer::new).transpose()?,
            raw: Vec::new(),
            payload: Vec::new(),
        })
    }

    /// Returns the payload, and the size of the rows as Arrow arrays.
    pub(crate) fn encode(&mut self, batch: &RecordBatch) -> Result<(&[u8], u32), ShuffleError> {
        let (raw, mut others, mut arrow_bytes) = (&mut self.raw, Vec::new(), 0);
        raw.clear();
        for (column, packing) in batch.columns().iter().zip(&self.packings) {
            match packing {
                Some(packing) => arrow_bytes += packing.pack(column, raw),
                None => others.push(column),
            }
        }
        if let Some(writer) = &mut self.others {
            let messages = writer.write(&others, batch.num_rows())?;
            raw.resize(raw.len().next_multiple_of(ipc::ALIGNMENT), 0);
            raw.extend_from_slice(messages);
            arrow_bytes += messages.len();
        }
        if let bytes @ MAX_RAW_BYTES.. = arrow_bytes.max(raw.len()) {
            return Err(ShuffleError::RowTooLarge(bytes));
        }
        self.payload.clear();
        self.payload.reserve(zstd::zstd_safe::compress_bound(raw.len()));
        COMPRESSOR.with_borrow_mut(|zstd| {
            zstd.set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL))?;
            zstd.compress_to_buffer(raw, &mut self.payload)
        })?;
        Ok((&self.payload, arrow_bytes as u32))
    }
}

/// Decodes the blocks of one schema, validating every array.
pub(crate) struct Decoder {
    schema: SchemaRef,
    packings: Vec<Option<Packing>>,
    others: Option<ipc::Reader>,
}

impl Decoder {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self, ShuffleError> {
        let (packings, others) = plan_packing(schema)?;
        Ok(Self {
            schema: schema.clone(),
            packings,
            others: others.as_ref().map(ipc::Reader::new).transpose()?,
        })
    }

    pub(crate) fn decode(&mut self, block: &Block) -> Result<RecordBatch, ArrowError> {
        self.decode_payload(block.payload(), block.header.rows as usize)
    }

    pub(crate) fn decode_payload(
        &mut self,
        payload: &[u8],
        rows: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let size = zstd::zstd_safe::get_frame_content_size(payload).ok().flatten();
        let size = size.filter(|size| *size <= MAX_RAW_BYTES as u64 && rows <= BLOCK_ROWS);
        let mut raw = Vec::with_capacity(size.ok_or_else(damaged)? as usize);
        DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(payload, &mut raw))?;
        let mut rest = Buffer::from_vec(raw);
        let mut columns = Vec::with_capacity(self.packings.len());
        for (packing, field) in self.packings.iter().zip(self.schema.fields()) {
            columns.push(
                packing
                    .as_ref()
                    .map(|it| it.unpack(field.data_type(), rows, &mut rest))
                    .transpose()?,
            );
        }
        let mut others = match &mut self.others {
            Some(reader) => reader.read(rest)?.into_iter(),
            None => Default::default(),
        };
        let columns = columns.into_iter().filter_map(|it| it.or_else(|| others.next())).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::*;
    use arrow::buffer::OffsetBuffer;
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, Field, TimeUnit};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Row = (Option<i128>, Option<String>);

    /// Numbers of every width, around any centre, beside texts that may or may not repeat.
    fn rows() -> impl Strategy<Value = Vec<Row>> {
        let texts = prop::sample::select(
            &["\\PC{0,9}", "a?b?", "the same start [xy] and the same end"][..],
        );
        (any::<i128>(), 0..128_u32, 0..128_u32, texts).prop_flat_map(
            |(centre, near, narrow, texts)| {
                let number =
                    any::<i128>().prop_map(move |it| (centre >> near).wrapping_add(it >> narrow));
                let text = prop::option::of(prop::string::string_regex(texts).unwrap());
                prop::collection::vec((prop::option::weighted(0.9, number), text), 1..120)
            },
        )
    }

    fn batch(rows: &[Row]) -> RecordBatch {
        let numbers = || rows.iter().map(|row| row.0);
        let longs = Int64Array::from_iter(numbers().map(|it| it.map(|it| it as i64)));
        let ints = Int32Array::from_iter(numbers().map(|it| it.map(|it| it as i32)));
        let texts = StringArray::from_iter(rows.iter().map(|row| row.1.as_deref()));
        let casts: [(&dyn Array, _); 10] = [
            (&longs, DataType::Int64),
            (&longs, DataType::Float64),
            (&longs, DataType::Timestamp(TimeUnit::Microsecond, None)),
            (&ints, DataType::Int32),
            (&ints, DataType::Date32),
            (&ints, DataType::Boolean),
            (&texts, DataType::Utf8),
            (&texts, DataType::Utf8View),
            (&texts, DataType::Binary),
            (&texts, DataType::BinaryView),
        ];
        let decimals = Decimal128Array::from_iter(numbers()).with_precision_and_scale(38, 2);
        let unsigned = UInt64Array::from_iter(numbers().map(|it| it.map(|it| it as u64)));
        let columns = casts.map(|(column, to)| cast(column, &to).unwrap()).into_iter();
        let columns = columns.chain([Arc::new(decimals.unwrap()) as _, Arc::new(unsigned) as _]);
        let mut columns: Vec<ArrayRef> = columns.collect();
        let fields =
            columns.iter().map(|it| Field::new("", it.data_type().clone(), true)).collect();
        let structs = StructArray::new(fields, columns.clone(), longs.nulls().cloned());
        let lengths =
            (0..rows.len()).map(|row| if row % 2 == 0 { (rows.len() - row).min(2) } else { 0 });
        let element = Field::new_list_field(structs.data_type().clone(), true).into();
        let offsets = OffsetBuffer::from_lengths(lengths);
        let lists = ListArray::new(element, offsets, Arc::new(structs), texts.nulls().cloned());
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
        for (text, int) in texts.iter().zip(&ints) {
            if let Some(text) = text {
                maps.keys().append_value(text);
                maps.values().append_option(int);
            }
            maps.append(text.is_some()).unwrap();
        }
        let large = cast(&texts, &DataType::LargeUtf8).unwrap();
        columns.extend([Arc::new(lists) as ArrayRef, Arc::new(maps.finish()), large]);
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|it| ("", it, true)))
            .unwrap()
    }

    #[test]
    fn a_claim_of_too_many_bytes_or_rows_is_refused() {
        let one = batch(&[(Some(1), None)]).project(&[0]).unwrap();
        let mut decoder = Decoder::new(&one.schema()).unwrap();
        let payload = Encoder::new(one.schema()).unwrap().encode(&one).unwrap().0.to_vec();
        assert!(decoder.decode_payload(&payload, BLOCK_ROWS).is_ok());
        assert!(decoder.decode_payload(&payload, BLOCK_ROWS + 1).is_err());
        // The start of a zstd frame, with its size in eight bytes.
        let huge = [&[0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0][..], &(1_u64 << 50).to_le_bytes()].concat();
        assert!(decoder.decode_payload(&huge, 1).unwrap_err().to_string().contains("claims"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn every_value_survives(rows in rows(), start: prop::sample::Index) {
            let start = start.index(rows.len());
            let batch = batch(&rows).slice(start, rows.len() - start);
            let mut encoder = Encoder::new(batch.schema()).unwrap();
            let (payload, _) = encoder.encode(&batch).unwrap();
            let decoded = Decoder::new(&batch.schema()).unwrap().decode_payload(payload, batch.num_rows());
            prop_assert_eq!(decoded.unwrap(), batch);
        }

        #[test]
        fn damage_gives_an_error_or_valid_arrays(rows in rows(), at: prop::sample::Index, byte: u8, cuts: bool) {
            let batch = batch(&rows);
            let mut encoder = Encoder::new(batch.schema()).unwrap();
            encoder.encode(&batch).unwrap();
            let (at, mut raw) = (at.index(encoder.raw.len()), encoder.raw);
            if cuts { raw.truncate(at) } else { raw[at] = byte }
            let payload = zstd::bulk::compress(&raw, 1).unwrap();
            if let Ok(decoded) = Decoder::new(&batch.schema()).unwrap().decode_payload(&payload, rows.len()) {
                prop_assert!(!cuts && decoded.columns().iter().all(|it| it.to_data().validate_full().is_ok()));
            }
        }
    }
}
