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

/// A smaller block is gathered with others even if it could be given as it is.
const MIN_WHOLE_ROWS: usize = 256;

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
                // Yield, so that the task can be cancelled.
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

/// Frames a block that only this task will read, so its header needs no map or attempt.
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
    /// The current block's index in [`Merge::batches`].
    batch: usize,
    rows_per_block: usize,
}

impl Cursor {
    fn key(&self) -> &[u8] {
        self.keys.row(self.row).data()
    }
}

struct Merge {
    shuffle: ShuffleId,
    decoder: Decoder,
    keys: Arc<KeyEncoder>,
    cursors: Vec<Cursor>,
    /// The unfinished cursors with their keys' prefixes, as a binary heap with the least row first.
    heap: Vec<(u128, usize)>,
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
        merge.heap = merge.cursors.iter().map(|cursor| prefix(cursor.key())).zip(0..).collect();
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
        Ok(Some(Cursor { rest: run, keys, row: 0, batch: self.batches.len() - 1, rows_per_block }))
    }

    /// The next rows in order, about a block's worth.
    fn next(&mut self) -> Result<Option<Vec<RecordBatch>>, ShuffleError> {
        let (mut rows, mut limit, mut whole) = (Vec::new(), usize::MAX, None);
        while let Some(&(_, least)) = self.heap.first().filter(|_| rows.len() < limit) {
            let is_whole = self.cursors[least].row == 0 && self.block_comes_first(least);
            if is_whole && !rows.is_empty() {
                break;
            }
            let cursor = &mut self.cursors[least];
            if is_whole {
                (whole, limit) = (Some(self.batches[cursor.batch].clone()), 0);
                cursor.row = cursor.keys.num_rows();
            } else {
                rows.push((cursor.batch, cursor.row));
                limit = limit.min(cursor.rows_per_block);
                cursor.row += 1;
            }
            if cursor.row == cursor.keys.num_rows() {
                let rest = std::mem::take(&mut cursor.rest);
                let Some(cursor) = self.open(rest)? else {
                    self.heap.swap_remove(0);
                    self.sift_down(0);
                    continue;
                };
                self.cursors[least] = cursor;
            }
            self.heap[0].0 = prefix(self.cursors[least].key());
            self.sift_down(0);
        }
        let mut out = Vec::from_iter(whole);
        if !rows.is_empty() {
            Gatherer::new(&self.batches).gather(&rows, &mut out)?;
        } else if out.is_empty() {
            return Ok(None);
        }
        // Only the blocks that a cursor still points into are needed again.
        let used = std::mem::take(&mut self.batches);
        for &(_, index) in &self.heap {
            let batch = std::mem::replace(&mut self.cursors[index].batch, self.batches.len());
            self.batches.push(used[batch].clone());
        }
        Ok(Some(out))
    }

    /// Whether all of the least cursor's block precedes the other runs, so that it need not be copied.
    /// That is common where rows are sorted by their folder, or were sorted already.
    fn block_comes_first(&self, least: usize) -> bool {
        let keys = &self.cursors[least].keys;
        let last = (keys.row(keys.num_rows() - 1).data(), least);
        let mut next = self.heap.iter().skip(1).take(2);
        keys.num_rows() >= MIN_WHOLE_ROWS
            && next.all(|(_, it)| last < (self.cursors[*it].key(), *it))
    }

    fn precedes(&self, a: (u128, usize), b: (u128, usize)) -> bool {
        match a.0 == b.0 {
            true => (self.cursors[a.1].key(), a.1) < (self.cursors[b.1].key(), b.1),
            false => a.0 < b.0,
        }
    }

    fn sift_down(&mut self, mut at: usize) {
        let Some(&sinking) = self.heap.get(at) else { return };
        while let Some(&left) = self.heap.get(2 * at + 1) {
            let is_right = self.heap.get(2 * at + 2).is_some_and(|it| self.precedes(*it, left));
            let child = 2 * at + 1 + usize::from(is_right);
            if self.precedes(sinking, self.heap[child]) {
                break;
            }
            self.heap[at] = self.heap[child];
            at = child;
        }
        self.heap[at] = sinking;
    }
}
