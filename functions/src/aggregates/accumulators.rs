//! The three ways in which DataFusion runs a [`Fold`]: for one group, for many, and over a frame
//! whose start moves.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, LargeBinaryBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::fold::{Fold, Reader};

const SHORT_FRAME_ROWS: usize = 32;

enum Column<'a> {
    Absent,
    Words(&'a [u8]),
    Bytes(&'a LargeBinaryArray),
}

impl<'a> Column<'a> {
    fn new(values: Option<&'a ArrayRef>) -> Result<Self> {
        let Some(values) = values else { return Ok(Self::Absent) };
        Ok(match values.data_type() {
            DataType::Float64 => Self::Words(values.as_primitive::<Float64Type>().values().inner()),
            DataType::Int64 => Self::Words(values.as_primitive::<Int64Type>().values().inner()),
            DataType::LargeBinary => Self::Bytes(values.as_binary()),
            other => return internal_err!("a fold is given {other}"),
        })
    }

    #[inline]
    fn get(&self, row: usize) -> &'a [u8] {
        match self {
            Self::Absent => &[],
            Self::Words(bytes) => &bytes[row * 8..][..8],
            Self::Bytes(values) => values.value(row),
        }
    }
}

/// Visits the rows that pass the filter and have no NULL.
pub(super) fn for_each_row<F: Fold>(
    values: &[ArrayRef],
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(usize, &[u8], &[u8]),
) -> Result<()> {
    let values = &values[..F::ARGUMENTS];
    let (first, second) = (Column::new(values.first())?, Column::new(values.get(1))?);
    let mut chosen = filter.map(|it| NullBuffer::new(it.values().clone()));
    for nulls in values.iter().map(|it| it.nulls()).chain(filter.map(|it| it.nulls())) {
        chosen = NullBuffer::union(chosen.as_ref(), nulls);
    }
    let visit = |row| visit(row, first.get(row), second.get(row));
    match chosen {
        Some(chosen) => chosen.valid_indices().for_each(visit),
        None => (0..values[0].len()).for_each(visit),
    }
    Ok(())
}

fn saved(fold: &impl Fold) -> Vec<u8> {
    let mut state = Vec::new();
    fold.save(&mut state);
    state
}

fn finished(fold: &impl Fold, settings: &[u8]) -> Result<ScalarValue> {
    let mut result = Vec::new();
    fold.finish(Reader(settings), &mut result)?;
    Ok(ScalarValue::LargeBinary(Some(result).filter(|it| !it.is_empty())))
}

/// The state of no rows is empty, and is never merged.
fn merge(fold: &mut impl Fold, state: &[u8]) {
    if !state.is_empty() {
        fold.merge(Reader(state));
    }
}

#[derive(Debug)]
pub(super) struct Single<F> {
    fold: F,
    settings: Vec<u8>,
}

impl<F: Fold> Single<F> {
    pub(super) fn new(settings: Vec<u8>) -> Self {
        Self { fold: F::default(), settings }
    }
}

impl<F: Fold> Accumulator for Single<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for_each_row::<F>(values, None, |_, first, second| self.fold.add(first, second))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_binary::<i64>().iter().flatten().for_each(|it| merge(&mut self.fold, it));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(saved(&self.fold)))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        finished(&self.fold, &self.settings)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.fold.heap_bytes()
    }
}

pub(super) struct Groups<F> {
    folds: Vec<F>,
    heap_bytes: usize,
    settings: Vec<u8>,
}

impl<F: Fold> Groups<F> {
    pub(super) fn new(settings: Vec<u8>) -> Self {
        Self { folds: Vec::new(), heap_bytes: 0, settings }
    }

    #[inline]
    fn change(&mut self, group: usize, change: impl FnOnce(&mut F)) {
        let fold = &mut self.folds[group];
        self.heap_bytes -= fold.heap_bytes();
        change(fold);
        self.heap_bytes += fold.heap_bytes();
    }

    fn emit(
        &mut self,
        emit: EmitTo,
        write: impl Fn(&F, Reader, &mut Vec<u8>) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (mut column, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
        for fold in emit.take_needed(&mut self.folds) {
            self.heap_bytes -= fold.heap_bytes();
            bytes.clear();
            write(&fold, Reader(&self.settings), &mut bytes)?;
            column.append_option(Some(&bytes).filter(|it| !it.is_empty()));
        }
        Ok(Arc::new(column.finish()))
    }
}

impl<F: Fold> GroupsAccumulator for Groups<F> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.folds.resize_with(group_count, F::default);
        for_each_row::<F>(values, filter, |row, first, second| {
            self.change(groups[row], |fold| fold.add(first, second));
        })
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.folds.resize_with(group_count, F::default);
        for (group, state) in groups.iter().zip(states[0].as_binary::<i64>()) {
            self.change(*group, |fold| merge(fold, state.unwrap_or_default()));
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = self.emit(emit, |fold, _, state| {
            fold.save(state);
            Ok(())
        });
        Ok(vec![states?])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::new(Vec::new()), values[0].len());
        each.update_batch(values, &Vec::from_iter(0..rows), filter, rows)?;
        each.state(EmitTo::All)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.emit(emit, F::finish)
    }

    fn size(&self) -> usize {
        self.folds.capacity() * size_of::<F>() + self.heap_bytes
    }
}

/// DataFusion's own aggregates subtract each row that leaves the frame. That cannot undo a NaN or
/// an infinity, nor bring back the digits that a large value absorbed. Here nothing is subtracted.
///
/// A short frame is aggregated anew, in order, as Spark does. A long one is two stacks: the older
/// rows keep the state of each of their suffixes, and the newer rows a running one. When the older
/// rows have all left, the newer take their place, so each row costs constant time on average.
#[derive(Debug)]
pub(super) struct Sliding<F> {
    /// The frame's rows that have no NULL, oldest first.
    rows: VecDeque<[Box<[u8]>; 2]>,
    /// The longest suffix is last.
    older: Vec<F>,
    /// It is stale while `older` is empty.
    newer: F,
    settings: Vec<u8>,
}

impl<F: Fold> Sliding<F> {
    pub(super) fn new(settings: Vec<u8>) -> Self {
        Self { rows: VecDeque::new(), older: Vec::new(), newer: F::default(), settings }
    }

    fn restack(&mut self) {
        self.newer = F::default();
        for [first, second] in self.rows.iter().rev() {
            let mut suffix = F::default();
            suffix.add(first, second);
            merge(&mut suffix, &self.older.last().map(saved).unwrap_or_default());
            self.older.push(suffix);
        }
    }
}

impl<F: Fold> Accumulator for Sliding<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for_each_row::<F>(values, None, |_, first, second| {
            self.rows.push_back([first.into(), second.into()]);
            if !self.older.is_empty() {
                self.newer.add(first, second);
            }
        })
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for_each_row::<F>(values, None, |_, _, _| {
            self.rows.pop_front();
            self.older.pop();
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut frame = F::default();
        if F::GROWS || self.rows.len() <= SHORT_FRAME_ROWS {
            self.rows.iter().for_each(|[first, second]| frame.add(first, second));
        } else {
            if self.older.is_empty() {
                self.restack();
            }
            frame = self.older.last().cloned().unwrap_or(frame);
            merge(&mut frame, &saved(&self.newer));
        }
        finished(&frame, &self.settings)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }

    fn size(&self) -> usize {
        let rows = self.rows.capacity() * size_of::<[Box<[u8]>; 2]>();
        size_of::<Self>() + rows + self.older.capacity() * size_of::<F>()
    }
}
