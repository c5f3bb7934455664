//! Running counts and sums, and any other aggregate by its accumulator.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, new_empty_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Decimal128Type};
use batchctl_functions::{Ends, Running};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

/// The rows that pass the filter, and have no NULL among `values`.
pub(super) fn chosen(
    values: &[ArrayRef],
    filter: Option<&BooleanArray>,
    rows: usize,
) -> BooleanBuffer {
    let nulls =
        values.iter().map(|it| it.logical_nulls()).chain(filter.map(|it| it.logical_nulls()));
    let passing = filter.map_or_else(|| BooleanBuffer::new_set(rows), |it| it.values().clone());
    nulls.flatten().fold(passing, |chosen, nulls| &chosen & nulls.inner())
}

/// Adds each chosen row to `state`, and gives the state at the end of each frame.
pub(super) fn run<S: Copy + Default>(
    state: &mut S,
    chosen: &BooleanBuffer,
    ends: Ends,
    mut add: impl FnMut(S, usize) -> S,
) -> Vec<S> {
    let (mut own, mut states) = (*state, Vec::with_capacity(ends.frames.count_set_bits()));
    for (row, (is_chosen, ends_frame)) in chosen.iter().zip(ends.frames).enumerate() {
        if is_chosen {
            own = add(own, row);
        }
        if ends_frame {
            states.push(own);
            if ends.partitions.value(row) {
                own = S::default();
            }
        }
    }
    *state = own;
    states
}

#[derive(Default)]
pub(super) struct Count(i64);

impl Running for Count {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef> {
        let chosen = chosen(arguments, filter, ends.frames.len());
        Ok(Arc::new(Int64Array::from(run(&mut self.0, &chosen, ends, |count, _| count + 1))))
    }
}

/// Integers are added as decimals too, of a type that no number of rows can fill.
pub(super) struct DecimalSum {
    pub result: DataType,
    pub total: Option<i128>,
}

impl Running for DecimalSum {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef> {
        let values = arguments[0].as_primitive::<Decimal128Type>().values();
        let totals =
            run(&mut self.total, &chosen(arguments, filter, values.len()), ends, |sum, row| {
                Some(sum.unwrap_or_default().wrapping_add(values[row]))
            });
        let nulls = BooleanBuffer::collect_bool(totals.len(), |it| totals[it].is_some());
        let totals = totals.iter().map(|it| it.unwrap_or_default()).collect();
        let totals = Decimal128Array::new(totals, Some(NullBuffer::new(nulls)));
        Ok(Arc::new(totals.with_data_type(self.result.clone())))
    }
}

pub(super) struct Accumulated {
    pub call: Arc<AggregateFunctionExpr>,
    pub accumulator: Box<dyn Accumulator>,
}

impl Running for Accumulated {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        condition: Option<&BooleanArray>,
        ends: Ends,
    ) -> Result<ArrayRef> {
        let add = |accumulator: &mut Box<dyn Accumulator>, start: usize, end: usize| {
            let part = |all: &ArrayRef| match (all.slice(start, end - start), condition) {
                (part, Some(condition)) => filter(&part, &condition.slice(start, end - start)),
                (part, None) => Ok(part),
            };
            let parts = arguments.iter().map(part).collect::<Result<Vec<_>, _>>()?;
            match parts.first().is_some_and(|it| it.is_empty()) {
                true => Ok(()),
                false => accumulator.update_batch(&parts),
            }
        };
        let (mut start, mut values) = (0, Vec::new());
        for last in ends.frames.set_indices() {
            add(&mut self.accumulator, start, last + 1)?;
            values.push(self.accumulator.evaluate()?);
            if ends.partitions.value(last) {
                self.accumulator = self.call.create_accumulator()?;
            }
            start = last + 1;
        }
        add(&mut self.accumulator, start, ends.frames.len())?;
        match values.is_empty() {
            true => Ok(new_empty_array(self.call.field().data_type())),
            false => ScalarValue::iter_to_array(values),
        }
    }

    fn bytes(&self) -> usize {
        self.accumulator.size()
    }
}
