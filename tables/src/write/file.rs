//! One data file, in any format.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use delta_kernel::expressions::ColumnName;
use delta_kernel_default_engine::stats::FileStatsAccumulator;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::text::{json_lines, write_csv};
use super::types::without_views;
use crate::storage::Upload;
use crate::{Format, Layout, Outcome};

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
}

pub(super) struct DataFile {
    encoder: Encoder,
    rows: u64,
    stats: Option<FileStatsAccumulator>,
}

impl DataFile {
    pub(super) fn create<'a>(
        path: &Path,
        schema: SchemaRef,
        layout: &Layout,
        bloom_filters: impl Iterator<Item = &'a String>,
    ) -> Outcome<Self> {
        let (mut upload, mut stats) = (Upload::new(path)?, None);
        if layout.format == Format::Delta {
            let names: Vec<_> = layout.stats_columns.iter().map(ColumnName::new).collect();
            stats = Some(FileStatsAccumulator::new(&names, &schema.as_ref().try_into_kernel()?));
        }
        let encoder = match layout.format {
            Format::Json => Encoder::Json(upload),
            Format::Csv => {
                write_csv(&mut upload, &RecordBatch::new_empty(schema), layout.delimiter, true)?;
                Encoder::Csv(upload, layout.delimiter)
            }
            _ => {
                let mut builder = WriterProperties::builder().set_compression(Compression::SNAPPY);
                if layout.is_for_lookups {
                    builder = builder.set_max_row_group_row_count(Some(LOOKUP_GROUP_ROWS));
                }
                for name in bloom_filters {
                    builder = builder
                        .set_column_bloom_filter_fpp(name.as_str().into(), BLOOM_FALSE_POSITIVES);
                }
                let keys = layout.footer_keys.iter().cloned();
                let keys = keys.map(|(key, value)| KeyValue::new(key, value)).collect();
                let mut properties = builder.set_key_value_metadata(Some(keys)).build();
                let hint = schema
                    .fields()
                    .iter()
                    .map(|it| Field::clone(it).with_data_type(without_views(it.data_type())));
                add_encoded_arrow_schema_to_metadata(
                    &Schema::new_with_metadata(
                        hint.collect::<Vec<_>>(),
                        layout.footer_keys.iter().cloned().collect::<HashMap<_, _>>(),
                    ),
                    &mut properties,
                );
                let options = ArrowWriterOptions::new()
                    .with_properties(properties)
                    .with_skip_arrow_metadata(true);
                Encoder::Parquet(ArrowWriter::try_new_with_options(upload, schema, options)?.into())
            }
        };
        Ok(Self { encoder, rows: 0, stats })
    }

    /// Writes the first of `rows`, and says how many. That is none once it is full.
    pub(super) fn take(&mut self, rows: &RecordBatch, layout: &Layout) -> Outcome<usize> {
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
            Encoder::Json(upload) => upload.write_all(&json_lines(&rows, true)?)?,
        }
        self.stats.iter_mut().try_for_each(|stats| stats.merge(&rows))?;
        self.rows += count;
        Ok(rows.num_rows())
    }

    /// Gives its rows, its bytes, and for a Delta table its statistics as JSON.
    pub(super) fn finish(self) -> Outcome<(u64, u64, Option<String>)> {
        let upload = match self.encoder {
            Encoder::Parquet(writer) => writer.into_inner()?,
            Encoder::Csv(upload, _) | Encoder::Json(upload) => upload,
        };
        let stats = self.stats.map(FileStatsAccumulator::finish).transpose()?.flatten();
        let stats =
            stats.and_then(|stats| String::from_utf8(json_lines(&stats.into(), false).ok()?).ok());
        Ok((self.rows, upload.finish()?, stats))
    }
}
