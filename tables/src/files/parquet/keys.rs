//! Reading the few fields by which rows are deleted, from a delete file or from a data file.

use std::error::Error;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType;
use batchctl_bus::Progress;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::schema::types::Type;
use serde::{Deserialize, Serialize};

use super::columns::decoded_schema;
use super::convert::convert;
use super::footers;
use super::mapping::{MappedField, has_ids};
use crate::files::listing::Extras;
use crate::files::scan::Split;
use crate::{PinnedFile, Result, storage};

const BATCH_ROWS: usize = 8192;

/// A field that is not nested, and is in no list or map.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct KeyColumn {
    /// The structs around it, and then itself.
    pub path: Vec<MappedField>,
    #[serde(with = "crate::files::encoded_schema::data_type")]
    pub data_type: DataType,
}

impl KeyColumn {
    pub(crate) fn id(&self) -> Option<i32> {
        self.path.last()?.id
    }

    /// The file's names for the fields of its path, if the file has them all.
    fn stored_path(&self, root: &Type) -> Option<Vec<String>> {
        let (mut parent, by_id) = (root, has_ids(root));
        let step = |field: &MappedField| {
            let children = parent.is_group().then(|| parent.get_fields())?;
            parent = children.iter().find(|stored| field.matches(stored, by_id))?;
            Some(parent.name().to_owned())
        };
        self.path.iter().map(step).collect()
    }
}

pub(crate) struct KeyReader<'a> {
    file: &'a PinnedFile,
    bytes: Range<u64>,
    columns: &'a [KeyColumn],
    /// `None` for a delete file, which must have every column.
    extras: Option<&'a Extras>,
}

impl<'a> KeyReader<'a> {
    pub(crate) fn of_delete_file(file: &'a PinnedFile, columns: &'a [KeyColumn]) -> Self {
        Self { file, bytes: 0..u64::MAX, columns, extras: None }
    }

    pub(crate) fn of_split(split: &'a Split, columns: &'a [KeyColumn]) -> Self {
        let (file, bytes) = (&split.file, split.bytes.clone());
        Self { file, bytes, columns, extras: split.extras.as_deref() }
    }

    /// Gives `take` each batch of the columns, with the number of its first row in the file.
    pub(crate) fn for_each(
        &self,
        mut take: impl FnMut(u64, &[ArrayRef]) -> Result<()>,
    ) -> Result<()> {
        self.read(&mut take).map_err(|error| -> Box<dyn Error + Send + Sync> {
            // An error of storage names its file, and its kind says whether to try again.
            match error.is::<io::Error>() {
                true => error,
                false => format!("in {}, {error}", self.file.path.display()).into(),
            }
        })
    }

    fn read(&self, take: &mut dyn FnMut(u64, &[ArrayRef]) -> Result<()>) -> Result<()> {
        let footer = Arc::new(footers::read(self.file)?);
        let schema = footer.file_metadata().schema_descr();
        let paths: Vec<_> =
            self.columns.iter().map(|it| it.stored_path(schema.root_schema())).collect();
        let is_wanted = |leaf: &usize| {
            paths.iter().flatten().any(|path| schema.column(*leaf).path().parts() == path)
        };
        let leaves = ProjectionMask::leaves(schema, (0..schema.num_columns()).filter(is_wanted));
        let types = ArrowReaderOptions::new()
            .with_schema(Arc::new(decoded_schema(footer.file_metadata())?));
        let metadata = ArrowReaderMetadata::try_new(footer.clone(), types)?;
        let mut end = 0;
        for (place, group) in footer.row_groups().iter().enumerate() {
            let mut row = end;
            end += u64::try_from(group.num_rows())?;
            if !footers::starts_in(group, &self.bytes) {
                continue;
            }
            let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
                .with_projection(leaves.clone())
                .with_row_groups(vec![place])
                .with_batch_size(BATCH_ROWS)
                .build()?;
            loop {
                match decoder.try_decode()? {
                    DecodeResult::NeedsData(ranges) => {
                        let read = |it: &Range<u64>| storage::read(&self.file.path, it.clone());
                        let data = ranges.iter().map(read).collect::<io::Result<_>>()?;
                        decoder.push_ranges(ranges, data)?;
                    }
                    DecodeResult::Data(batch) => {
                        let columns = self.columns.iter().zip(&paths);
                        let values =
                            columns.map(|(it, path)| self.values(it, path.as_deref(), &batch));
                        take(row, &values.collect::<Result<Vec<_>>>()?)?;
                        row += batch.num_rows() as u64;
                        Progress::note();
                    }
                    DecodeResult::Finished => break,
                }
            }
            if row != end {
                return Err("a row group has other rows than the footer says".into());
            }
        }
        Ok(())
    }

    fn values(
        &self,
        column: &KeyColumn,
        path: Option<&[String]>,
        batch: &RecordBatch,
    ) -> Result<ArrayRef> {
        let field = column.path.last().ok_or("a key has no field")?;
        let lacking = || format!("the field {} is missing", field.name);
        let Some([top, inner @ ..]) = path else {
            return Ok(match field.value_if_missing(self.extras.ok_or_else(lacking)?) {
                Some(_) if column.path.len() > 1 => return Err(lacking().into()),
                Some(constant) => {
                    constant.value(&column.data_type)?.to_array_of_size(batch.num_rows())?
                }
                None => new_null_array(&column.data_type, batch.num_rows()),
            });
        };
        let mut values = batch.column_by_name(top).ok_or_else(lacking)?.clone();
        for name in inner {
            let child = values.as_struct_opt().and_then(|it| it.column_by_name(name));
            // A field that may not be NULL has some value even where its struct is NULL.
            values = nullif(child.ok_or_else(lacking)?, &is_null(&values)?)?;
        }
        convert(&values, &column.data_type)
    }
}
