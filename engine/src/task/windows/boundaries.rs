//! Finds the last row of each partition, and of each group of peers.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::partition;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::steps::{Batches, with_column};
use crate::physical::{Expression, evaluate_all};

/// A batch, with the values of its partition's keys and of its order's.
type Keyed = (RecordBatch, [Vec<ArrayRef>; 2]);

/// Adds two columns: whether a row ends its partition, and whether it ends its peers. That is known
/// of a batch's last row only when the next has come. No batch is empty.
pub(super) fn mark(
    rows: Batches,
    partition_by: Vec<Expression>,
    order_by: Vec<Expression>,
) -> Batches {
    let rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let keyed = rows.map(move |batch| {
        let batch = batch?;
        let keys = [evaluate_all(&partition_by, &batch)?, evaluate_all(&order_by, &batch)?];
        Result::<Keyed>::Ok((batch, keys))
    });
    let marked = stream::try_unfold((keyed.boxed().fuse(), None), async |(mut rest, next)| {
        let own: Option<Keyed> = if next.is_some() { next } else { rest.try_next().await? };
        let Some((batch, keys)) = own else { return Ok(None) };
        let next = rest.try_next().await?;
        let ends_of = |which: usize| {
            ends(batch.num_rows(), &keys[which], next.as_ref().map(|(_, keys)| &keys[which][..]))
        };
        let partitions = ends_of(0)?;
        let peers = &partitions | &ends_of(1)?;
        let add = |batch, ends| with_column(batch, Arc::new(BooleanArray::new(ends, None)));
        Ok(Some((add(add(batch, partitions)?, peers)?, (rest, next))))
    });
    marked.boxed()
}

fn ends(rows: usize, keys: &[ArrayRef], next: Option<&[ArrayRef]>) -> Result<BooleanBuffer> {
    let mut ends = BooleanBufferBuilder::new(rows);
    ends.append_n(rows, false);
    if !keys.is_empty() {
        partition(keys)?.ranges().into_iter().for_each(|run| ends.set_bit(run.end - 1, true));
    }
    let mut is_end = next.is_none();
    for (key, next) in keys.iter().zip(next.unwrap_or_default()) {
        is_end |= make_comparator(key, next, Default::default())?(rows - 1, 0).is_ne();
    }
    ends.set_bit(rows - 1, is_end);
    Ok(ends.finish())
}
