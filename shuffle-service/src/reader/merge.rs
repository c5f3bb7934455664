//! Merges sorted runs by key, a bounded number at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::Rows;
use batchctl_bus::{AttemptId, ShuffleId};
use futures::{StreamExt, TryStreamExt, stream};

use super::BatchStream;
use super::runs::{Run, Runs};
use crate::block::Header;
use crate::codec::{Decoder, Encoder};
use crate::gather::{Gatherer, batch_bytes, rows_per_block};
use crate::order::{KeyEncoder, prefix};
use crate::{ShuffleError, SortKey};

const MAX_FAN_IN: usize = 256;

/// Merges groups of neighbouring runs until one merge can take the rest, and streams that one.
pub(super) async fn merge_all(
    mut runs: Runs,
    shuffle: ShuffleId,
    schema: SchemaRef,
    order: &[SortKey],
) -> Result<BatchStream, ShuffleError> {
    let keys = Arc::new(KeyEncoder::new(&schema, order)?);
    // An open run holds a decoded block and its keys.
    let mut fan_in = runs.runs.len().clamp(2, MAX_FAN_IN);
    while !runs.reserve(fan_in * 2 * runs.largest_block) && fan_in > 2 {
        fan_in = fan_in.div_ceil(2);
    }
    while runs.runs.len() > fan_in {
        let mut encoder = Encoder::new(schema.clone())?;
        for group in runs.start_pass().chunks_mut(fan_in) {
            let mut merge =
                Merge::new(group.iter_mut().map(std::mem::take), shuffle, &schema, keys.clone())?;
            let mut merged = Run::new();
            while let Some(batches) = merge.next()? {
                for batch in batches {
                    merged.push_back(runs.spill(&frame(&mut encoder, shuffle, &batch)?)?);
                }
                // Lets a cancellation in.
                tokio::task::yield_now().await;
            }
            runs.runs.push(merged);
        }
    }
    let mut merge = Merge::new(runs.start_pass(), shuffle, &schema, keys)?;
    let batches = std::iter::from_fn(move || {
        let _reservation = &runs;
        merge.next().transpose()
    });
    Ok(stream::iter(batches).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed())
}

/// A block that only this task will read, so its header names no origin.
fn frame(
    encoder: &mut Encoder,
    shuffle: ShuffleId,
    batch: &RecordBatch,
) -> Result<Vec<u8>, ShuffleError> {
    let (payload, raw_bytes) = encoder.encode(batch)?;
    let (attempt, rows) = (AttemptId { epoch: 0, number: 0 }, batch.num_rows() as u32);
    let header = Header { map: 0, attempt, partition: 0, sequence: 0, run: 0, rows, raw_bytes };
    Ok([&header.encode(shuffle, payload), payload].concat())
}

/// The next row of one run.
struct Cursor {
    rest: Run,
    keys: Rows,
    row: usize,
    prefix: u128,
    /// The current block's index in [`Merge::batches`].
    batch: usize,
    rows_per_block: usize,
}

struct Merge {
    shuffle: ShuffleId,
    decoder: Decoder,
    keys: Arc<KeyEncoder>,
    cursors: Vec<Cursor>,
    /// The unfinished cursors, as a binary heap with the least row first.
    heap: Vec<usize>,
    /// Every block that the batch being built may take rows from.
    batches: Vec<RecordBatch>,
}

impl Merge {
    fn new(
        runs: impl IntoIterator<Item = Run>,
        shuffle: ShuffleId,
        schema: &SchemaRef,
        keys: Arc<KeyEncoder>,
    ) -> Result<Self, ShuffleError> {
        let decoder = Decoder::new(schema)?;
        let mut merge = Self {
            shuffle,
            decoder,
            keys,
            cursors: Vec::new(),
            heap: Vec::new(),
            batches: Vec::new(),
        };
        for run in runs {
            let cursor = merge.open(run)?;
            merge.cursors.extend(cursor);
        }
        merge.heap = (0..merge.cursors.len()).collect();
        (0..merge.heap.len() / 2).rev().for_each(|at| merge.sift_down(at));
        Ok(merge)
    }

    /// A cursor on the first row of `run`, unless it is used up.
    fn open(&mut self, mut run: Run) -> Result<Option<Cursor>, ShuffleError> {
        let Some(held) = run.pop_front() else { return Ok(None) };
        let batch = self.decoder.decode(&held.load(self.shuffle)?)?;
        let keys = self.keys.encode(&batch)?;
        let rows_per_block = rows_per_block(batch.num_rows(), batch_bytes(&batch));
        self.batches.push(batch);
        let (prefix, batch) = (prefix(keys.row(0).data()), self.batches.len() - 1);
        Ok(Some(Cursor { rest: run, keys, row: 0, prefix, batch, rows_per_block }))
    }

    /// The next rows in order, about a block's worth.
    fn next(&mut self) -> Result<Option<Vec<RecordBatch>>, ShuffleError> {
        let (mut rows, mut limit) = (Vec::new(), usize::MAX);
        while let Some(&least) = self.heap.first().filter(|_| rows.len() < limit) {
            let cursor = &mut self.cursors[least];
            rows.push((cursor.batch, cursor.row));
            limit = limit.min(cursor.rows_per_block);
            cursor.row += 1;
            if cursor.row < cursor.keys.num_rows() {
                cursor.prefix = prefix(cursor.keys.row(cursor.row).data());
            } else {
                let rest = std::mem::take(&mut cursor.rest);
                match self.open(rest)? {
                    Some(cursor) => self.cursors[least] = cursor,
                    None => drop(self.heap.swap_remove(0)),
                }
            }
            self.sift_down(0);
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut out = Vec::new();
        Gatherer::new(&self.batches).gather(&rows, &mut out)?;
        // Only the blocks that cursors still stand in are needed again.
        let used = std::mem::take(&mut self.batches);
        for &index in &self.heap {
            let batch = std::mem::replace(&mut self.cursors[index].batch, self.batches.len());
            self.batches.push(used[batch].clone());
        }
        Ok(Some(out))
    }

    fn precedes(&self, a: usize, b: usize) -> bool {
        let (left, right) = (&self.cursors[a], &self.cursors[b]);
        let by_key = || left.keys.row(left.row).cmp(&right.keys.row(right.row));
        left.prefix.cmp(&right.prefix).then_with(by_key).then(a.cmp(&b)).is_lt()
    }

    fn sift_down(&mut self, mut at: usize) {
        loop {
            let mut least = at;
            for child in [2 * at + 1, 2 * at + 2] {
                if child < self.heap.len() && self.precedes(self.heap[child], self.heap[least]) {
                    least = child;
                }
            }
            if least == at {
                return;
            }
            self.heap.swap(at, least);
            at = least;
        }
    }
}
