//! The parsed values of one batch, and the arrays that they become.
//!
//! A parser cannot append to Arrow's builders, since a later part of a row may void or replace a
//! value. A cell that nothing points to is simply left out.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};

use super::columns::Column;
use crate::binding::Output;
use crate::types::{BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, SMALLINT, STRING, TINYINT};

#[derive(Debug, Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// Also a boolean, a date or a timestamp.
    Integer(i64),
    Float(f64),
    Decimal(i128),
    /// A string that is a part of the input.
    Text(&'a str),
    /// A range of [`Cells::text`].
    Written(usize, usize),
    /// A range of [`Cells::bytes`].
    Bytes(usize, usize),
    /// A range of [`Cells::parts`]: fields, elements, or keys and values in turn.
    Parts(usize, usize),
}

#[derive(Default)]
pub(super) struct Cells<'a> {
    pub parts: Vec<Cell<'a>>,
    pub text: String,
    pub bytes: Vec<u8>,
}

impl<'a> Cells<'a> {
    /// Adds so many parts, which are NULL until they are set. Gives the position of the first.
    pub(super) fn reserve(&mut self, count: usize) -> usize {
        let start = self.parts.len();
        self.parts.resize(start + count, Cell::Null);
        start
    }

    /// The string that has been added to `text` since its length was `start`.
    pub(super) fn written_since(&self, start: usize) -> Cell<'a> {
        Cell::Written(start, self.text.len())
    }

    #[inline]
    pub(super) fn string(&self, cell: Cell<'a>) -> Option<&str> {
        match cell {
            Cell::Text(text) => Some(text),
            Cell::Written(start, end) => Some(&self.text[start..end]),
            _ => None,
        }
    }

    pub(super) fn to_array(&self, cells: &[Cell<'a>], to: &DataType) -> Result<ArrayRef> {
        let integer = |cell| if let Cell::Integer(it) = cell { Some(it) } else { None };
        let float = |cell| if let Cell::Float(it) = cell { Some(it) } else { None };
        match to {
            &BOOLEAN => collect(cells, to, |cell| integer(cell).map(|it| it != 0)),
            &TINYINT => collect(cells, to, |cell| integer(cell).map(|it| it as i8)),
            &SMALLINT => collect(cells, to, |cell| integer(cell).map(|it| it as i16)),
            &INT | &DATE => collect(cells, to, |cell| integer(cell).map(|it| it as i32)),
            &BIGINT | DataType::Timestamp(..) => collect(cells, to, integer),
            &FLOAT => collect(cells, to, |cell| float(cell).map(|it| it as f32)),
            &DOUBLE => collect(cells, to, float),
            DataType::Decimal128(..) => {
                collect(
                    cells,
                    to,
                    |cell| if let Cell::Decimal(it) = cell { Some(it) } else { None },
                )
            }
            &BINARY => collect(cells, to, |cell| match cell {
                Cell::Bytes(start, end) => Some(&self.bytes[start..end]),
                _ => None,
            }),
            &STRING | DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
                let mut column = Column::new(to);
                cells.iter().for_each(|cell| column.push(*cell, self));
                column.finish(self)
            }
            _ => internal_err!("no cell holds a {to}"),
        }
    }
}

fn collect<'a, O: Output>(
    cells: &[Cell<'a>],
    to: &DataType,
    read: impl Fn(Cell<'a>) -> Option<O>,
) -> Result<ArrayRef> {
    let mut builder = O::builder(cells.len());
    for cell in cells {
        if read(*cell).append(&mut builder).is_err() {
            O::append_null(&mut builder);
        }
    }
    O::finish(builder, to)
}
