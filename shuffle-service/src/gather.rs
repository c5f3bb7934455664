//! Builds block-sized batches from rows of many batches.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array,
};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow_select::dictionary::garbage_collect_any_dictionary;

/// A row among several batches: the batch's index, then the row's.
pub(crate) type RowRef = (usize, usize);

pub(crate) const BLOCK_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 1 << 20;

/// The bytes that a batch's rows use, leaving out what it shares with other batches.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    let column_bytes = |column: &dyn Array| match column.data_type() {
        DataType::Utf8View => 16 * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => {
            16 * column.len() + column.as_binary_view().total_buffer_bytes_used()
        }
        _ => slice_bytes(&column.to_data()),
    };
    batch.columns().iter().map(|column| column_bytes(column)).sum()
}

fn slice_bytes(data: &ArrayData) -> usize {
    data.get_slice_memory_size().unwrap_or_else(|_| data.get_buffer_memory_size())
}

/// Drops what a view or dictionary array holds but no row uses. That would be kept, or sent, with it.
pub fn compact(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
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

/// How many rows make a block, where `rows` rows take `bytes`.
pub(crate) fn rows_per_block(rows: usize, bytes: usize) -> usize {
    (BLOCK_BYTES * rows / bytes.max(1)).clamp(1, BLOCK_ROWS)
}

/// The columns of several batches, arranged so that many gathers can share the work.
pub(crate) struct Gatherer<'a> {
    first: &'a RecordBatch,
    columns: Vec<Vec<&'a dyn Array>>,
}

impl<'a> Gatherer<'a> {
    /// `batches` is not empty.
    pub(crate) fn new(batches: &'a [RecordBatch]) -> Self {
        let column = |index| batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        Self { first: &batches[0], columns: (0..batches[0].num_columns()).map(column).collect() }
    }

    /// Appends `rows`, in order, to `out`: as one batch unless their values overflow a
    /// dictionary's key type or an offset.
    pub(crate) fn gather(
        &self,
        rows: &[RowRef],
        out: &mut Vec<RecordBatch>,
    ) -> Result<(), ArrowError> {
        match self.columns.iter().map(|arrays| interleave(arrays, rows)).collect() {
            Ok(columns) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                out.push(RecordBatch::try_new_with_options(
                    self.first.schema(),
                    columns,
                    &options,
                )?);
                Ok(())
            }
            Err(ArrowError::DictionaryKeyOverflowError | ArrowError::OffsetOverflowError(_))
                if rows.len() > 1 =>
            {
                let (head, tail) = rows.split_at(rows.len() / 2);
                self.gather(head, out)?;
                self.gather(tail, out)
            }
            Err(error) => Err(error),
        }
    }
}
