//! Cuts a batch in halves until each piece, and what the next operator makes of it, is small enough.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use batchctl_tables::BATCH_BYTES;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{TryStreamExt, stream};

use super::expansion::Expansions;
use super::width;
use crate::physical::Plan;

/// An unnest is judged as if every list were as long as the longest, which few are.
const UNNEST_ALLOWANCE: usize = 4;

/// What the next operator does to a row's size.
#[derive(Default)]
pub(super) struct Cutter {
    expansions: Expansions,
    /// The columns that it unnests. It repeats the others for each of their elements.
    lists: Vec<usize>,
    /// It repeats a row of one input for each row in a batch of the other.
    is_cross_join: bool,
}

impl Cutter {
    pub(super) fn before(operator: &Plan) -> Result<Self> {
        Ok(Self {
            expansions: Expansions::of(operator)?,
            lists: operator.downcast_ref::<UnnestExec>().map(unnested).unwrap_or_default(),
            is_cross_join: operator.is::<CrossJoinExec>(),
        })
    }

    pub(super) fn expands(&self) -> bool {
        !self.expansions.is_empty()
    }

    /// `batch_rows` is what the next operator's own batches have.
    pub(super) fn cut(
        self: Arc<Self>,
        rows: SendableRecordBatchStream,
        batch_rows: usize,
    ) -> SendableRecordBatchStream {
        let most_rows = if self.is_cross_join { batch_rows } else { usize::MAX };
        let pieces = move |batch| stream::iter(self.clone().pieces(batch, most_rows));
        Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.map_ok(pieces).try_flatten()))
    }

    fn pieces(
        self: Arc<Self>,
        batch: RecordBatch,
        most_rows: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let most_rows = most_rows.min(self.expansions.rows_that_fit(&batch));
        let (mut whole, mut later) = (Some(batch), Vec::new());
        std::iter::from_fn(move || {
            let mut piece = whole.take().or_else(|| later.pop())?;
            while piece.num_rows() > most_rows || self.bytes(&piece) > BATCH_BYTES {
                let [first, second] = match self.halves(&piece) {
                    Ok(Some(halves)) => halves,
                    Ok(None) => break,
                    Err(error) => return Some(Err(error)),
                };
                later.push(second);
                piece = first;
            }
            Some(Ok(piece))
        })
    }

    fn bytes(&self, batch: &RecordBatch) -> usize {
        let all = width::of_batch(batch);
        let lists: usize = self.lists.iter().map(|it| width::of_column(batch.column(*it))).sum();
        all.max(self.longest_list(batch).saturating_mul(all - lists) / UNNEST_ALLOWANCE)
    }

    fn longest_list(&self, batch: &RecordBatch) -> usize {
        let offsets = self.lists.iter().map(|it| batch.column(*it).as_list::<i32>().offsets());
        offsets.filter_map(|it| it.lengths().max()).max().unwrap_or(0)
    }

    /// One row becomes two that each have a half of its lists, which unnest to the same rows.
    fn halves(&self, batch: &RecordBatch) -> Result<Option<[RecordBatch; 2]>> {
        let rows = batch.num_rows();
        if rows > 1 {
            return Ok(Some([batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)]));
        }
        // A NULL may span elements, which give no rows.
        let lists = self.lists.iter().map(|it| batch.column(*it).as_list::<i32>());
        let lengths = lists.filter(|it| rows == 1 && it.is_valid(0)).map(|it| it.value_length(0));
        let Some(longest @ 2..) = lengths.max() else { return Ok(None) };
        let half = |from: i32, to: i32| {
            let mut columns = batch.columns().to_vec();
            for list in &self.lists {
                columns[*list] = elements(batch.column(*list).as_list(), from, to)?;
            }
            Result::<_>::Ok(RecordBatch::try_new(batch.schema(), columns)?)
        };
        Ok(Some([half(0, longest / 2)?, half(longest / 2, longest)?]))
    }
}

/// There are none unless all are plain lists, of which one level is unnested.
fn unnested(unnest: &UnnestExec) -> Vec<usize> {
    let (lists, input) = (unnest.list_column_indices(), unnest.input().schema());
    let mut columns: Vec<_> = lists.iter().map(|it| it.index_in_input_schema).collect();
    let are_plain = lists.iter().all(|it| it.depth == 1)
        && columns.iter().all(|it| matches!(input.field(*it).data_type(), DataType::List(_)));
    columns.sort_unstable();
    columns.dedup();
    if are_plain { columns } else { Vec::new() }
}

/// As many of these elements as the only list has.
fn elements(list: &ListArray, from: i32, to: i32) -> Result<ArrayRef> {
    let (field, offsets, values, nulls) = list.clone().into_parts();
    let at = |element: i32| offsets[0] + (offsets[1] - offsets[0]).min(element);
    let offsets = OffsetBuffer::new(vec![at(from), at(to)].into());
    Ok(Arc::new(ListArray::try_new(field, offsets, values, nulls)?))
}
