//! Where groups start. The worker marks that, so that no language has to compare keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_buffer::BooleanBuffer;
use arrow_row::{OwnedRow, RowConverter, Rows, SortField};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::take::take_arrays;
use serde::Deserialize;

use crate::{Result, typed};

/// The values of the step's `key_by` columns that all rows of a group share.
#[derive(Debug, Clone)]
pub struct Key(pub(crate) RecordBatch);

impl Key {
    /// The value of one of the columns.
    pub fn get<'de, T: Deserialize<'de>>(&'de self, column: &str) -> Result<T> {
        typed::column(&self.0, column)?.pop().ok_or_else(|| "the key has no row".into())
    }

    /// The columns, with one row.
    pub fn row(&self) -> &RecordBatch {
        &self.0
    }
}

/// Turns keys into bytes that are equal if the keys are.
pub(crate) struct KeyBytes {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl KeyBytes {
    pub(crate) fn new(schema: &Schema, columns: Vec<usize>) -> Result<Self> {
        let types = columns.iter().map(|column| schema.field(*column).data_type().clone());
        // The converter cannot count rows that have no columns.
        let types = types.chain(columns.is_empty().then_some(DataType::Null));
        Ok(Self { converter: RowConverter::new(types.map(SortField::new).collect())?, columns })
    }

    pub(crate) fn columns(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.columns.iter().map(|it| batch.column(*it).clone()).collect()
    }

    pub(crate) fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let mut keys = self.columns(batch);
        if keys.is_empty() {
            keys.push(arrow_array::new_null_array(&DataType::Null, batch.num_rows()));
        }
        Ok(self.converter.convert_columns(&keys)?)
    }

    /// A copy of these rows' keys.
    pub(crate) fn of_rows(&self, batch: &RecordBatch, rows: Vec<u64>) -> Result<RecordBatch> {
        let (keys, rows) = (batch.project(&self.columns)?, UInt64Array::from(rows));
        let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let columns = take_arrays(keys.columns(), &rows, None)?;
        Ok(RecordBatch::try_new_with_options(keys.schema(), columns, &count)?)
    }
}

/// Adds a last column to batches that are sorted by key, which is true where a group starts.
pub struct GroupMarker {
    keys: KeyBytes,
    last: Option<OwnedRow>,
}

impl GroupMarker {
    /// `keys` are columns of `schema`.
    pub fn new(schema: &Schema, keys: Vec<usize>) -> Result<Self> {
        Ok(Self { keys: KeyBytes::new(schema, keys)?, last: None })
    }

    /// Takes the batches in their order.
    pub fn mark(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys = self.keys.encode(batch)?;
        let starts = BooleanBuffer::collect_bool(batch.num_rows(), |row| match row {
            0 => self.last.as_ref().is_none_or(|last| last.row() != keys.row(0)),
            _ => keys.row(row - 1) != keys.row(row),
        });
        if let Some(last) = keys.iter().next_back() {
            self.last = Some(last.owned());
        }
        let (mut fields, mut columns) =
            (batch.schema().fields().to_vec(), batch.columns().to_vec());
        fields.push(Arc::new(Field::new("starts_group", DataType::Boolean, false)));
        columns.push(Arc::new(BooleanArray::new(starts, None)));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// Takes off the column that [`GroupMarker`] added.
pub(crate) fn take_marks(batch: &mut RecordBatch) -> Result<BooleanBuffer> {
    let marks = batch.num_columns().checked_sub(1).map(|last| batch.remove_column(last));
    let marks = marks.as_ref().and_then(|marks| marks.as_boolean_opt());
    Ok(marks.ok_or("the rows are not grouped")?.values().clone())
}
