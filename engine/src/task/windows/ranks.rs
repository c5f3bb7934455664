//! Functions of a row's place in its partition.

use std::sync::Arc;

use arrow::array::{ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, UInt64Array};
use arrow::datatypes::{Float64Type, Int64Type, UInt64Type};

use super::steps::{FrameEnd, Steps};
use super::totals::Count;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rank {
    RowNumber,
    Sparse,
    Dense,
    Percent,
    CumeDist,
    Ntile(u64),
}

impl Rank {
    pub(super) fn add_to(self, steps: &mut Steps) -> usize {
        match self {
            Self::RowNumber => number(steps, |rows, _, _| rows + 1),
            Self::Sparse => number(steps, |_, before_peers, _| before_peers + 1),
            Self::Dense => number(steps, |_, _, peer_groups| peer_groups + 1),
            Self::Percent => {
                let rank = Self::Sparse.add_to(steps);
                with_size::<UInt64Type, Float64Type>(steps, rank, |rank, rows| {
                    (rank - 1) as f64 / (rows - 1).max(1) as f64
                })
            }
            Self::CumeDist => {
                let through_peers = count(steps, FrameEnd::Peers);
                with_size::<Int64Type, Float64Type>(steps, through_peers, |count, rows| {
                    count as f64 / rows as f64
                })
            }
            Self::Ntile(buckets) => {
                let number = Self::RowNumber.add_to(steps);
                with_size::<UInt64Type, UInt64Type>(steps, number, move |number, rows| {
                    bucket(number - 1, rows, buckets) + 1
                })
            }
        }
    }
}

/// `value` is given what precedes a row: the rows, those that are not its peers, and their groups.
fn number(steps: &mut Steps, value: impl Fn(u64, u64, u64) -> u64 + Send + 'static) -> usize {
    let (marks, mut before) = (steps.marks, (0, 0, 0));
    steps.scan(move |batch: &RecordBatch| {
        let ends = marks.partitions(batch).iter().zip(marks.peers(batch));
        let numbers = ends.map(|(ends_partition, ends_peers)| {
            let (rows, before_peers, groups) = before;
            before = match (ends_partition, ends_peers) {
                (true, _) => (0, 0, 0),
                (_, true) => (rows + 1, rows + 1, groups + 1),
                _ => (rows + 1, before_peers, groups),
            };
            value(rows, before_peers, groups)
        });
        Ok(Arc::new(UInt64Array::from_iter_values(numbers)))
    })
}

fn count(steps: &mut Steps, end: FrameEnd) -> usize {
    steps.aggregate(Box::<Count>::default(), Vec::new(), None, end)
}

/// `value` is given a row's value in `column`, and the number of rows in its partition.
fn with_size<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    steps: &mut Steps,
    column: usize,
    value: impl Fn(I::Native, u64) -> O::Native + Send + 'static,
) -> usize {
    let size = count(steps, FrameEnd::Partition);
    steps.scan(move |batch| {
        let sizes = batch.column(size).as_primitive::<Int64Type>().values();
        let rows = batch.column(column).as_primitive::<I>().values().iter().zip(sizes);
        let values = rows.map(|(own, size)| value(*own, *size as u64));
        Ok(Arc::new(PrimitiveArray::<O>::from_iter_values(values)))
    })
}

/// Where the rows do not divide evenly, the first buckets have one more.
fn bucket(row: u64, rows: u64, buckets: u64) -> u64 {
    let (least, larger) = (rows / buckets, rows % buckets);
    match row.checked_sub(larger * (least + 1)) {
        Some(beyond) => larger + beyond / least,
        None => row / (least + 1),
    }
}
