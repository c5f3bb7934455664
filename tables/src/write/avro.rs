//! Rows as an Avro file.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use batchctl_job::engine::Compression;

use crate::Result;
use crate::files::types::{has_leaf, map_leaves};
use crate::storage::Upload;

/// A reader holds a whole block in memory, and a split starts only at one.
const BLOCK_BYTES: usize = 1 << 20;
const LEAST_BLOCK_ROWS: usize = 16;

/// The type that a column has once it is stored and read again, if Avro has one for it.
pub(crate) fn avro_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    let stored = map_leaves(data_type, &|leaf| match leaf {
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    });
    let is_unknown = |leaf: &DataType| {
        !matches!(leaf, Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary | Date32)
            && !matches!(leaf, Timestamp(..) | Decimal128(_, 0..))
    };
    (!has_leaf(&stored, is_unknown) && has_avro_parts(&stored)).then_some(stored)
}

fn has_avro_parts(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_avro_parts(item.data_type()),
        DataType::Struct(fields) => fields.iter().all(|it| has_avro_parts(it.data_type())),
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            pair[0].data_type().is_string() && has_avro_parts(pair[1].data_type())
        }
        other => !other.is_nested(),
    }
}

/// `arrow-avro` would silently respell a name that Avro does not allow.
pub(crate) fn check_avro_names(field: &Field) -> Result<()> {
    let name = field.name();
    let is_part = |it: char| it.is_ascii_alphanumeric() || it == '_';
    if !name.starts_with(|it: char| !it.is_ascii_digit()) || !name.chars().all(is_part) {
        return Err(format!(
            "Avro cannot keep the name '{name:.100}'; use letters, digits and _, and start with no digit"
        )
        .into());
    }
    check_nested_names(field.data_type())
}

fn check_nested_names(data_type: &DataType) -> Result<()> {
    match data_type {
        DataType::List(part) | DataType::Map(part, _) => check_nested_names(part.data_type()),
        DataType::Struct(fields) => fields.iter().try_for_each(|it| check_avro_names(it)),
        _ => Ok(()),
    }
}

/// The writer does not lend out what it writes to.
struct Counted(Upload, Arc<AtomicU64>);

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.write(bytes)?;
        self.1.store(self.0.written, Ordering::Relaxed);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) struct AvroWriter {
    writer: arrow_avro::writer::AvroWriter<Counted>,
    written: Arc<AtomicU64>,
}

impl AvroWriter {
    pub(super) fn new(upload: Upload, schema: &Schema, codec: Option<Compression>) -> Result<Self> {
        let codec = match codec.unwrap_or(Compression::Snappy) {
            Compression::None => None,
            Compression::Snappy => Some(CompressionCodec::Snappy),
            Compression::Gzip => Some(CompressionCodec::Deflate),
            Compression::Zstd => Some(CompressionCodec::ZStandard),
            Compression::Lz4 | Compression::Lz4Raw => return Err("Avro has no codec lz4".into()),
        };
        let written = Arc::new(AtomicU64::new(0));
        let builder = WriterBuilder::new(Schema::new(schema.fields().clone()));
        let upload = Counted(upload, written.clone());
        Ok(Self {
            writer: builder.with_compression(codec).build::<_, AvroOcfFormat>(upload)?,
            written,
        })
    }

    pub(super) fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    pub(super) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let row_bytes = rows.get_array_memory_size().div_ceil(rows.num_rows().max(1));
        // A slice counts the whole of its buffers, so blocks have a least number of rows.
        let step = (BLOCK_BYTES / row_bytes.max(1)).max(LEAST_BLOCK_ROWS);
        for start in (0..rows.num_rows()).step_by(step) {
            self.writer.write(&rows.slice(start, step.min(rows.num_rows() - start)))?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Upload {
        self.writer.into_inner().0
    }
}
