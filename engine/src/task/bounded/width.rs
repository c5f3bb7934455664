//! The bytes that rows would take if each had its own copy of its values. Every batch is measured
//! before every operator, so this takes a time that does not grow with the rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::{DataType, Schema};

/// How many of an array's views are looked at.
const SAMPLED_VIEWS: usize = 64;

/// With no more columns than this, all of a fixed width, a batch is never too large.
const FEW_COLUMNS: usize = 128;

pub(super) fn may_be_wide(schema: &Schema) -> bool {
    schema.fields().len() > FEW_COLUMNS || schema.fields().iter().any(|it| varies(it.data_type()))
}

pub(super) fn varies(data_type: &DataType) -> bool {
    !data_type.is_primitive() && !matches!(data_type, DataType::Boolean | DataType::Null)
}

pub(super) fn of_batch(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(of_column).sum()
}

pub(super) fn of_column(column: &ArrayRef) -> usize {
    of_rows(column.as_ref(), 0..column.len())
}

pub(super) fn of_rows(array: &dyn Array, rows: Range<usize>) -> usize {
    let count = rows.len();
    if count == 0 {
        return 0;
    }
    match array.data_type() {
        DataType::Utf8View => of_views(&array.as_string_view().views()[rows]),
        DataType::BinaryView => of_views(&array.as_binary_view().views()[rows]),
        DataType::Utf8 => 4 * count + span(array.as_string::<i32>().offsets(), rows).len(),
        DataType::Binary => 4 * count + span(array.as_binary::<i32>().offsets(), rows).len(),
        DataType::LargeUtf8 => 8 * count + span(array.as_string::<i64>().offsets(), rows).len(),
        DataType::LargeBinary => 8 * count + span(array.as_binary::<i64>().offsets(), rows).len(),
        DataType::FixedSizeBinary(size) => count * *size as usize,
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            4 * count + of_rows(lists.values().as_ref(), span(lists.offsets(), rows))
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            8 * count + of_rows(lists.values().as_ref(), span(lists.offsets(), rows))
        }
        DataType::FixedSizeList(_, size) => {
            let elements = rows.start * *size as usize..rows.end * *size as usize;
            of_rows(array.as_fixed_size_list().values().as_ref(), elements)
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            4 * count + of_rows(maps.entries(), span(maps.offsets(), rows))
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|it| of_rows(it.as_ref(), rows.clone())).sum()
        }
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            count * (of_column(values) / values.len().max(1))
        }
        other => count * other.primitive_width().unwrap_or(1),
    }
}

fn span<O: OffsetSizeTrait>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

/// A view starts with its value's length. An odd step does not keep to every other row.
fn of_views(views: &[u128]) -> usize {
    let sample = views.iter().step_by((views.len() / SAMPLED_VIEWS) | 1);
    let (sampled, bytes) = (sample.len(), sample.map(|it| *it as u32 as usize).sum::<usize>());
    views.len() * (16 + bytes / sampled)
}
