//! Functions of the rows near a row: `lag`, `lead`, and aggregates over short moving frames.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and, concat, interleave, take};
use batchctl_functions::{Ends, Running};
use batchctl_shuffle_service::compact;
use datafusion::common::Result;

use super::steps::{Delayed, Marks, Steps, with_column};
use crate::physical::{Expression, evaluate_all};

/// So many rows are copied for each batch, so a larger offset is left to DataFusion.
pub(super) const MAX_OFFSET: i64 = 8192;

/// Each frame is aggregated afresh, as in Spark, so a longer one is left to DataFusion too.
pub(super) const MAX_FRAME_ROWS: i64 = 64;

/// The rows of this many frames are gathered at once.
const FRAMES_AT_ONCE: usize = 256;

/// The first and the last row of a frame, counted from the current row.
pub(super) type Offsets = RangeInclusive<i64>;

/// `default` is one value, for a row whose partition has no row at the offset.
pub(super) fn shift(steps: &mut Steps, value: Expression, offset: i64, default: ArrayRef) -> usize {
    add(steps, vec![value], offset..=offset, move |values, frames| {
        let place = |it: &Range<u32>| if it.is_empty() { (1, 0) } else { (0, it.start as usize) };
        Ok(interleave(&[&values[0], &default], &Vec::from_iter(frames.iter().map(place)))?)
    })
}

pub(super) fn moving(
    steps: &mut Steps,
    mut running: Box<dyn Running>,
    arguments: Vec<Expression>,
    filter: Option<Expression>,
    offsets: Offsets,
) -> usize {
    let count = arguments.len();
    add(steps, arguments.into_iter().chain(filter).collect(), offsets, move |values, frames| {
        let parts = frames.chunks(FRAMES_AT_ONCE).map(|frames| {
            // Each frame becomes a partition of its own. An empty one gets a row that is filtered out.
            let (mut rows, mut is_real, mut ends) = (Vec::new(), Vec::new(), Vec::new());
            for frame in frames {
                rows.extend(if frame.is_empty() { 0..1 } else { frame.clone() });
                is_real.resize(rows.len(), !frame.is_empty());
                ends.resize(rows.len() - 1, false);
                ends.push(true);
            }
            let (rows, ends) = (UInt32Array::from(rows), BooleanBuffer::from(ends));
            let values = values.iter().map(|it| take(it, &rows, None));
            let (values, mut filter) =
                (values.collect::<Result<Vec<_>, _>>()?, BooleanArray::from(is_real));
            if let Some(own) = values.get(count) {
                filter = and(&filter, own.as_boolean())?;
            }
            running.update(
                &values[..count],
                Some(&filter),
                Ends { frames: &ends, partitions: &ends },
            )
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    })
}

/// `compute` is given the values of a batch and of the rows around it, and each row's frame in them.
fn add(
    steps: &mut Steps,
    values: Vec<Expression>,
    offsets: Offsets,
    compute: impl FnMut(&[ArrayRef], &[Range<u32>]) -> Result<ArrayRef> + Send + 'static,
) -> usize {
    let (marks, waiting) = (steps.marks, VecDeque::new());
    steps.delay(Neighbours { values, offsets, compute, marks, earlier: None, waiting, rows: 0 })
}

struct Neighbours<F> {
    values: Vec<Expression>,
    offsets: Offsets,
    compute: F,
    marks: Marks,
    /// The last rows that were given, as far as frames may reach them: their number and values.
    earlier: Option<(usize, Vec<ArrayRef>)>,
    /// Each batch has its values beside it.
    waiting: VecDeque<(RecordBatch, Vec<ArrayRef>)>,
    rows: usize,
}

impl<F> Delayed for Neighbours<F>
where
    F: FnMut(&[ArrayRef], &[Range<u32>]) -> Result<ArrayRef> + Send + 'static,
{
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let values = evaluate_all(&self.values, &batch)?;
        self.rows += batch.num_rows();
        self.waiting.push_back((batch, values));
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let (Some((batch, _)), Some((last, _))) = (self.waiting.front(), self.waiting.back())
        else {
            return Ok(None);
        };
        let (own, (from, to)) = (batch.num_rows(), self.offsets.clone().into_inner());
        let wanted = own + to.max(0) as usize;
        if self.rows < wanted && !self.marks.partitions(last).value(last.num_rows() - 1) {
            return Ok(None);
        }
        let (before, earlier) = self.earlier.take().unzip();
        let (before, mut parts) = (before.unwrap_or(0), Vec::from_iter(earlier));
        // Where each partition's rows end, or else those that are at hand.
        let (mut ends, mut total) = (Vec::new(), before);
        for (batch, values) in &self.waiting {
            let count = batch.num_rows().min(before + wanted - total);
            parts.push(values.iter().map(|it| it.slice(0, count)).collect());
            let marks = self.marks.partitions(batch).slice(0, count);
            ends.extend(marks.set_indices().map(|row| total + row + 1));
            total += count;
            if total == before + wanted {
                break;
            }
        }
        let joined =
            |which: usize| concat(&Vec::from_iter(parts.iter().map(|it| it[which].as_ref())));
        let values = (0..self.values.len()).map(joined).collect::<Result<Vec<_>, _>>()?;

        let (mut ends, mut start) = (ends.into_iter().peekable(), 0);
        let frames = Vec::from_iter((before..before + own).map(|row| {
            let end = ends.peek().copied().unwrap_or(total);
            let within = |offset: i64| (row as i64 + offset).clamp(start as i64, end as i64) as u32;
            let frame = within(from)..within(to + 1);
            start = ends.next_if_eq(&(row + 1)).unwrap_or(start);
            frame
        }));
        let column = (self.compute)(&values, &frames)?;

        let reach = (before + own).saturating_sub(from.min(0).unsigned_abs() as usize);
        let kept = UInt32Array::from_iter_values(start.max(reach) as u32..(before + own) as u32);
        let values = values.iter().map(|it| compact(&take(it, &kept, None)?));
        self.earlier = Some((kept.len(), values.collect::<Result<_, _>>()?));
        self.rows -= own;
        self.waiting.pop_front().map(|(batch, _)| with_column(batch, column)).transpose()
    }
}
