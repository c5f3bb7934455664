//! Rows as an Avro file.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use batchctl_job::engine::Compression;

use crate::Result;
use crate::storage::Upload;

/// A reader holds a whole block in memory, and a split starts only at one.
const BLOCK_BYTES: usize = 1 << 20;
const LEAST_BLOCK_ROWS: usize = 16;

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
