//! Functions that give the value of one row of their frame.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, make_comparator, new_null_array};
use arrow::compute::{concat, take};
use batchctl_functions::{Ends, Running};
use batchctl_shuffle_service::compact;
use datafusion::common::Result;

use super::totals::{chosen, run};

#[derive(Debug, Clone, Copy)]
pub(super) enum Choice {
    /// Counts from 1.
    Nth(u64),
    Last,
    /// The first row than which no other compares like this.
    Extreme(Ordering),
}

pub(super) struct Pick {
    choice: Choice,
    ignores_nulls: bool,
    /// NULL, and then the value that earlier batches have picked for the partition that goes on.
    earlier: Option<ArrayRef>,
    /// The place of the picked value, which is 0 for none, and the number of rows that have counted.
    state: (u32, u64),
}

impl Pick {
    pub(super) fn new(choice: Choice, ignores_nulls: bool) -> Self {
        Self { choice, ignores_nulls, earlier: None, state: (0, 0) }
    }
}

impl Running for Pick {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef> {
        let values = &arguments[0];
        let earlier = self.earlier.take().unwrap_or_else(|| new_null_array(values.data_type(), 2));
        let all = concat(&[&earlier, values])?;
        let chosen = chosen(&arguments[..usize::from(self.ignores_nulls)], filter, values.len());
        let place = |row: usize| (earlier.len() + row) as u32;
        let picked = match self.choice {
            Choice::Nth(nth) => run(&mut self.state, &chosen, ends, |(picked, count), row| {
                (if count + 1 == nth { place(row) } else { picked }, count + 1)
            }),
            Choice::Last => run(&mut self.state, &chosen, ends, |_, row| (place(row), 0)),
            Choice::Extreme(better) => {
                let compare = make_comparator(&all, &all, Default::default())?;
                run(&mut self.state, &chosen, ends, |(picked, _), row| {
                    let is_better =
                        picked == 0 || compare(place(row) as usize, picked as usize) == better;
                    (if is_better { place(row) } else { picked }, 0)
                })
            }
        };
        let kept = UInt32Array::from(vec![0, self.state.0]);
        (self.earlier, self.state.0) =
            (Some(compact(&take(&all, &kept, None)?)?), self.state.0.min(1));
        Ok(take(&all, &UInt32Array::from_iter_values(picked.into_iter().map(|it| it.0)), None)?)
    }
}
