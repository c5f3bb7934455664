//! One data file, in any format.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_job::engine::Compression as Codec;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::avro::AvroWriter;
use super::lines::LineWriter;
use super::text::{json_lines, write_csv};
use crate::files::types::without_views;
use crate::storage::Upload;
use crate::transaction::FileStatistics;
use crate::{Format, Layout, Result, formats};

/// A row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// A Bloom filter, or a minimum and a maximum, rules out a whole row group or none of it.
const LOOKUP_GROUP_ROWS: usize = 128 << 10;
const BLOOM_FALSE_POSITIVES: f64 = 0.01;

/// A file takes this many rows before anything is known of their size.
const FIRST_ROWS: u64 = 16;

enum Encoder {
    Parquet(Box<ArrowWriter<Upload>>),
    Csv(Upload, u8),
    Json(Upload),
    Avro(Box<AvroWriter>),
    Lines(Box<LineWriter>),
}

pub(super) struct DataFile {
    encoder: Encoder,
    rows: u64,
    statistics: Option<Box<dyn FileStatistics>>,
}

/// A file that has all its bytes. In an object store it appears once its upload is finished.
pub(super) struct EncodedFile {
    pub upload: Upload,
    pub rows: u64,
    /// What its table's format has collected.
    pub stats: Option<String>,
}

impl DataFile {
    pub(super) fn create<'a>(
        path: &Path,
        schema: SchemaRef,
        layout: &Layout,
        bloom_filters: impl Iterator<Item = &'a String>,
    ) -> Result<Self> {
        let mut upload = Upload::new(path)?;
        let statistics = formats::named(layout.format).file_statistics(&layout.rules, &schema)?;
        let lines = layout.frame.as_ref().and_then(|it| Some((it.lines.as_ref()?, it.compression)));
        let encoder = match layout.format {
            _ if let Some((lines, codec)) = lines => {
                Encoder::Lines(LineWriter::new(upload, lines, codec)?.into())
            }
            Format::Avro => {
                let codec = layout.frame.as_ref().map(|it| it.compression);
                Encoder::Avro(AvroWriter::new(upload, &schema, codec)?.into())
            }
            Format::Json => Encoder::Json(upload),
            Format::Csv => {
                let delimiter = layout.rules.delimiter.unwrap_or(b',');
                write_csv(&mut upload, &RecordBatch::new_empty(schema), delimiter, true)?;
                Encoder::Csv(upload, delimiter)
            }
            _ => {
                let options = parquet_options(&schema, layout, bloom_filters);
                Encoder::Parquet(ArrowWriter::try_new_with_options(upload, schema, options)?.into())
            }
        };
        Ok(Self { encoder, rows: 0, statistics })
    }

    /// Writes as many of `rows` as fit, and gives their number. That is 0 once the file is full.
    pub(super) fn write_some(&mut self, rows: &RecordBatch, layout: &Layout) -> Result<usize> {
        // Parquet reckons what it has yet to compress at its full size. Only the end of the row
        // group shows how much room is left.
        if let Encoder::Parquet(writer) = &mut self.encoder {
            let (written, waiting) =
                (writer.bytes_written() as u64, writer.in_progress_size() as u64);
            if written + waiting >= layout.file_bytes || writer.memory_size() > ROW_GROUP_BYTES {
                writer.flush()?;
                if writer.bytes_written() as u64 >= layout.file_bytes / 8 * 7 {
                    return Ok(0);
                }
            }
        }
        let bytes = match &self.encoder {
            Encoder::Parquet(writer) => (writer.bytes_written() + writer.in_progress_size()) as u64,
            Encoder::Csv(upload, _) | Encoder::Json(upload) => upload.written,
            Encoder::Avro(writer) => writer.written(),
            Encoder::Lines(writer) => writer.written(),
        };
        let room = match self.rows {
            0 => FIRST_ROWS,
            _ => layout.file_bytes.saturating_sub(bytes).div_ceil(bytes.div_ceil(self.rows).max(1)),
        };
        let count = room.min(layout.file_rows - self.rows).min(rows.num_rows() as u64);
        let rows = rows.slice(0, count as usize);
        match &mut self.encoder {
            _ if count == 0 => return Ok(0),
            Encoder::Parquet(writer) => writer.write(&rows)?,
            Encoder::Csv(upload, delimiter) => write_csv(upload, &rows, *delimiter, false)?,
            Encoder::Json(upload) => upload.write_all(&json_lines(&rows)?)?,
            Encoder::Avro(writer) => writer.write(&rows)?,
            Encoder::Lines(writer) => writer.write(&rows)?,
        }
        self.statistics.iter_mut().try_for_each(|statistics| statistics.add(&rows))?;
        self.rows += count;
        Ok(rows.num_rows())
    }

    pub(super) fn finish(self) -> Result<EncodedFile> {
        let upload = match self.encoder {
            Encoder::Parquet(writer) => writer.into_inner()?,
            Encoder::Csv(upload, _) | Encoder::Json(upload) => upload,
            Encoder::Avro(writer) => writer.finish(),
            Encoder::Lines(writer) => writer.finish()?,
        };
        let stats = self.statistics.map(FileStatistics::finish).transpose()?.flatten();
        Ok(EncodedFile { upload, rows: self.rows, stats })
    }
}

fn parquet_options<'a>(
    schema: &Schema,
    layout: &Layout,
    bloom_filters: impl Iterator<Item = &'a String>,
) -> ArrowWriterOptions {
    let compression = match layout.frame.as_ref().map_or(Codec::Snappy, |it| it.compression) {
        Codec::None => Compression::UNCOMPRESSED,
        Codec::Snappy => Compression::SNAPPY,
        Codec::Gzip => Compression::GZIP(Default::default()),
        Codec::Zstd => Compression::ZSTD(Default::default()),
        Codec::Lz4 => Compression::LZ4,
        Codec::Lz4Raw => Compression::LZ4_RAW,
    };
    let mut builder = WriterProperties::builder().set_compression(compression);
    if layout.is_for_lookups {
        builder = builder.set_max_row_group_row_count(Some(LOOKUP_GROUP_ROWS));
    }
    for name in bloom_filters {
        builder = builder.set_column_bloom_filter_fpp(name.as_str().into(), BLOOM_FALSE_POSITIVES);
    }
    let keys = layout.footer_keys.iter().cloned().map(|(key, value)| KeyValue::new(key, value));
    let mut properties = builder.set_key_value_metadata(Some(keys.collect())).build();
    let fields = schema.fields().iter();
    let fields = fields.map(|it| Field::clone(it).with_data_type(without_views(it.data_type())));
    let metadata: HashMap<_, _> = layout.footer_keys.iter().cloned().collect();
    let hint = Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata);
    // The hint has no field ids, and some readers would take its fields in place of Parquet's.
    if layout.rules.stored_fields.is_empty() {
        add_encoded_arrow_schema_to_metadata(&hint, &mut properties);
    }
    ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true)
}
