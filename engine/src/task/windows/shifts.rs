//! `lag` and `lead`.

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use batchctl_shuffle_service::compact;
use datafusion::common::Result;

use super::steps::{Delayed, Marks, Steps, with_column};
use crate::physical::Expression;

/// So many rows are copied for each batch, so a larger offset is left to DataFusion.
pub(super) const MAX_OFFSET: usize = 8192;

#[derive(Debug, Clone)]
pub(super) struct Shift {
    pub value: Expression,
    pub offset: usize,
    /// One value, for a row whose partition has no row at the offset.
    pub default: ArrayRef,
}

impl Shift {
    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.value.evaluate(batch)?.into_array(batch.num_rows())
    }

    pub(super) fn add_lag(self, steps: &mut Steps) -> usize {
        // The default comes first, and then the last values of the partition that goes on.
        let (marks, mut earlier) = (steps.marks, self.default.clone());
        steps.scan(move |batch| {
            let all = concat(&[&earlier, &self.values(batch)?])?;
            let mut before = earlier.len() - 1;
            let places = (earlier.len()..).zip(marks.partitions(batch)).map(|(row, is_end)| {
                let place = if before >= self.offset { row - self.offset } else { 0 };
                before = if is_end { 0 } else { before + 1 };
                place as u32
            });
            let shifted = take(&all, &UInt32Array::from_iter_values(places), None)?;
            let kept = (all.len() - before.min(self.offset)..all.len()).map(|row| row as u32);
            let kept = UInt32Array::from_iter_values([0].into_iter().chain(kept));
            earlier = compact(&take(&all, &kept, None)?)?;
            Ok(shifted)
        })
    }

    pub(super) fn add_lead(self, steps: &mut Steps) -> usize {
        steps.delay(Lead { shift: self, marks: steps.marks, waiting: VecDeque::new(), rows: 0 })
    }
}

struct Lead {
    shift: Shift,
    marks: Marks,
    /// Each batch has its values beside it.
    waiting: VecDeque<(RecordBatch, ArrayRef)>,
    rows: usize,
}

impl Delayed for Lead {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let values = self.shift.values(&batch)?;
        self.rows += batch.num_rows();
        self.waiting.push_back((batch, values));
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let Self { shift: Shift { offset, default, .. }, marks, waiting, rows } = self;
        let (Some((batch, _)), Some((last, _))) = (waiting.front(), waiting.back()) else {
            return Ok(None);
        };
        let wanted = batch.num_rows() + *offset;
        if *rows < wanted && !marks.partitions(last).value(last.num_rows() - 1) {
            return Ok(None);
        }
        let (mut parts, mut ends) = (Vec::new(), Vec::new());
        let mut taken = 0;
        for (batch, values) in waiting.iter() {
            let count = values.len().min(wanted - taken);
            parts.push(values.slice(0, count));
            ends.extend(marks.partitions(batch).slice(0, count).set_indices().map(|it| taken + it));
            taken += count;
            if taken == wanted {
                break;
            }
        }
        let all = concat(&Vec::from_iter(parts.iter().chain([&*default]).map(AsRef::as_ref)))?;
        let mut ends = ends.into_iter().peekable();
        let places = (0..batch.num_rows()).map(|row| {
            ends.next_if(|end| *end < row);
            let is_there = ends.peek().is_none_or(|end| row + *offset <= *end);
            (if is_there { row + *offset } else { taken }) as u32
        });
        let shifted = take(&all, &UInt32Array::from_iter_values(places), None)?;
        *rows -= shifted.len();
        waiting.pop_front().map(|(batch, _)| with_column(batch, shifted)).transpose()
    }
}
