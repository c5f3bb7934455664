//! A column that is built value by value, and whose last row can be taken back.
//!
//! Arrow's builders can take nothing back, and a parser learns only at a record's end whether it
//! can keep it.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, ListArray, MapArray, StringViewBuilder, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, exec_datafusion_err};

use super::cells::{Cell, Cells};
use crate::types::{STRING, fields_of};

/// Strings are copied after so many rows, while their text is still in the CPU's cache.
pub(super) const ROWS_TO_SETTLE: usize = 64;

pub(super) struct Column<'a> {
    pub data_type: DataType,
    /// A struct's fields, an array's elements, or a map's keys and values. A field may be shorter
    /// than its struct, and is NULL in the rows that it lacks.
    pub children: Vec<Column<'a>>,
    length: usize,
    /// The values of a plain type, after those in `settled`.
    cells: Vec<Cell<'a>>,
    settled: StringViewBuilder,
    /// Whether each value of a nested type is not NULL.
    validity: Vec<bool>,
    /// Where the items of each array or map end.
    ends: Vec<usize>,
}

impl<'a> Column<'a> {
    pub(super) fn new(data_type: &DataType) -> Self {
        let child = |field: &FieldRef| Self::new(field.data_type());
        let children = match data_type {
            DataType::Struct(fields) => fields.iter().map(child).collect(),
            DataType::List(element) => vec![child(element)],
            DataType::Map(entry, _) => child(entry).children,
            _ => Vec::new(),
        };
        Self {
            data_type: data_type.clone(),
            children,
            length: 0,
            cells: Vec::new(),
            settled: StringViewBuilder::with_capacity(0),
            validity: Vec::new(),
            ends: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.length
    }

    fn has_items(&self) -> bool {
        matches!(self.data_type, DataType::List(_) | DataType::Map(..))
    }

    fn is_nested(&self) -> bool {
        self.has_items() || matches!(self.data_type, DataType::Struct(_))
    }

    /// Adds a value of a plain type.
    #[inline]
    pub(super) fn push_plain(&mut self, cell: Cell<'a>) {
        self.cells.push(cell);
        self.length += 1;
    }

    /// Adds the nested value whose parts have been added to the children.
    #[inline]
    pub(super) fn close(&mut self) {
        self.push_nested(true);
    }

    #[inline]
    fn push_nested(&mut self, is_valid: bool) {
        self.validity.push(is_valid);
        if self.has_items() {
            self.ends.push(self.children[0].length);
        }
        self.length += 1;
    }

    pub(super) fn push_null(&mut self) {
        if self.is_nested() { self.push_nested(false) } else { self.push_plain(Cell::Null) }
    }

    /// Adds NULLs until it has `rows`.
    #[inline]
    pub(super) fn pad(&mut self, rows: usize) {
        while self.length < rows {
            self.push_null();
        }
    }

    /// Adds a value of any type, whose parts are in `cells`.
    pub(super) fn push(&mut self, cell: Cell<'a>, cells: &Cells<'a>) {
        let parts = match cell {
            _ if !self.is_nested() => return self.push_plain(cell),
            Cell::Parts(start, end) => &cells.parts[start..end],
            _ => return self.push_null(),
        };
        let first_row = if self.has_items() { 0 } else { self.length };
        for (part, position) in parts.iter().zip((0..self.children.len()).cycle()) {
            self.children[position].pad(first_row);
            self.children[position].push(*part, cells);
        }
        self.close();
    }

    /// Takes back the values after the first `rows`, and the parts of one that is not closed.
    /// None of them may have been settled.
    pub(super) fn truncate(&mut self, rows: usize) {
        self.length = self.length.min(rows);
        self.cells.truncate(self.length - self.settled.len());
        self.validity.truncate(rows);
        self.ends.truncate(rows);
        let parts = if self.has_items() { *self.ends.last().unwrap_or(&0) } else { self.length };
        self.children.iter_mut().for_each(|child| child.truncate(parts));
    }

    /// Copies the strings so far into their arrays.
    pub(super) fn settle(&mut self, cells: &Cells<'a>) {
        if self.data_type == STRING {
            for cell in &self.cells {
                match cells.string(*cell) {
                    Some(text) => self.settled.append_value(text),
                    None => self.settled.append_null(),
                }
            }
            self.cells.clear();
        }
        self.children.iter_mut().for_each(|child| child.settle(cells));
    }

    pub(super) fn finish(mut self, cells: &Cells<'a>) -> Result<ArrayRef> {
        if self.data_type == STRING {
            self.settle(cells);
            return Ok(Arc::new(self.settled.finish()));
        } else if !self.is_nested() {
            return cells.to_array(&self.cells, &self.data_type);
        }
        let parts = if self.has_items() { self.children[0].length } else { self.length };
        let finish = |mut child: Self| {
            child.pad(parts);
            child.finish(cells)
        };
        let mut children = self.children.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
        let nulls = BooleanBuffer::collect_bool(self.length, |row| self.validity[row]);
        let nulls = Some(NullBuffer::new(nulls)).filter(|it| it.null_count() > 0);
        let structs = |of_type: &DataType, children, nulls| {
            let fields = fields_of(of_type).cloned().unwrap_or_default();
            StructArray::try_new_with_length(fields, children, nulls, parts)
        };
        Ok(match &self.data_type {
            DataType::List(element) => {
                let (offsets, elements) = (offsets(&self.ends)?, children.remove(0));
                Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls)?)
            }
            DataType::Map(entry, _) => {
                let entries = structs(entry.data_type(), children, None)?;
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets(&self.ends)?,
                    entries,
                    nulls,
                    false,
                )?)
            }
            other => Arc::new(structs(other, children, nulls)?),
        })
    }
}

fn offsets(ends: &[usize]) -> Result<OffsetBuffer<i32>> {
    i32::try_from(*ends.last().unwrap_or(&0))
        .map(|_| OffsetBuffer::new([0].iter().chain(ends).map(|it| *it as i32).collect()))
        .map_err(|_| exec_datafusion_err!("the arrays of one batch have too many elements"))
}
