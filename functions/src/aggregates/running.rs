//! Aggregates over window frames that start with their partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, LargeBinaryBuilder};
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;

use super::accumulators::for_each_row;
use super::fold::{Fold, Reader};

/// The rows of a batch at which something ends. A frame ends wherever a partition does.
#[derive(Debug, Clone, Copy)]
pub struct Ends<'a> {
    pub frames: &'a BooleanBuffer,
    pub partitions: &'a BooleanBuffer,
}

/// It is given the rows of one partition after another, in batches that may end anywhere.
pub trait Running: Send {
    /// Gives a value for each frame that ends in these rows.
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef>;

    /// The memory of a state that grows with the rows.
    fn bytes(&self) -> usize {
        0
    }
}

pub(super) struct RunningFold<F> {
    fold: F,
    settings: Vec<u8>,
}

impl<F: Fold> RunningFold<F> {
    pub(super) fn new(settings: Vec<u8>) -> Self {
        Self { fold: F::default(), settings }
    }
}

impl<F: Fold> Running for RunningFold<F> {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef> {
        let (mut results, mut result, mut outcome) =
            (LargeBinaryBuilder::new(), Vec::new(), Ok(()));
        let mut frames = ends.frames.set_indices().peekable();
        let mut finish_before = |row: usize, fold: &mut F| {
            while let Some(end) = frames.next_if(|end| *end < row) {
                result.clear();
                if outcome.is_ok() {
                    outcome = fold.finish(Reader(&self.settings), &mut result);
                }
                results.append_option(Some(&result).filter(|it| !it.is_empty()));
                if ends.partitions.value(end) {
                    *fold = F::default();
                }
            }
        };
        for_each_row::<F>(arguments, filter, |row, first, second| {
            finish_before(row, &mut self.fold);
            self.fold.add(first, second);
        })?;
        finish_before(usize::MAX, &mut self.fold);
        outcome.map(|()| Arc::new(results.finish()) as ArrayRef)
    }

    fn bytes(&self) -> usize {
        self.fold.heap_bytes()
    }
}
