//! Reading a record straight into its columns, if it is standard JSON that fits the schema.
//!
//! Any other record is taken back, and left to the [`Reader`]'s own parser.

use arrow::datatypes::DataType;

use super::keys::Keys;
use super::reading::{Reader, convert_fraction, convert_integer};
use super::strict::Cursor;
use super::strings::Quoted;
use super::tokens::Token;
use crate::formats::cells::Cell;
use crate::formats::columns::Column;
use crate::types::{BIGINT, BOOLEAN, INT, STRING};

impl<'a> Reader<'a> {
    /// Adds the record in `text` to `column`, or nothing. Tells which.
    pub(super) fn read_directly(
        &mut self,
        text: &'a str,
        column: &mut Column<'a>,
        keys: &mut Keys<'a>,
    ) -> bool {
        let (cursor, rows) = (&mut Cursor::new(text), column.len());
        let outcome = match (cursor.peek_visible(), &column.data_type) {
            (b'{', DataType::Struct(_)) => {
                self.add_struct(cursor, column, keys, self.policy.corrupt_field)
            }
            (b'{' | b'[', _) => self.add_other(cursor, column, keys),
            _ => None,
        };
        if outcome.is_none() {
            column.truncate(rows);
        }
        outcome.is_some()
    }

    #[inline(always)]
    fn add(
        &mut self,
        cursor: &mut Cursor<'a>,
        column: &mut Column<'a>,
        keys: &mut Keys<'a>,
    ) -> Option<()> {
        match (cursor.peek_visible(), &column.data_type) {
            (b'"', &STRING) => column.push_plain(self.string(cursor.string()?)),
            (b'0'..=b'9', &INT | &BIGINT) => {
                let Token::Integer(text) = cursor.bare_value()? else { return None };
                column.push_plain(convert_integer(text, &column.data_type)?);
            }
            (b'{', DataType::Struct(_)) => self.add_struct(cursor, column, keys, None)?,
            _ => self.add_other(cursor, column, keys)?,
        }
        Some(())
    }

    fn add_struct(
        &mut self,
        cursor: &mut Cursor<'a>,
        column: &mut Column<'a>,
        keys: &mut Keys<'a>,
        ignored: Option<usize>,
    ) -> Option<()> {
        let row = column.len();
        let (DataType::Struct(fields), children) = (&column.data_type, &mut column.children) else {
            return None;
        };
        let find = |name: Quoted| {
            fields.iter().position(|it| name.is(it.name())).filter(|it| Some(*it) != ignored)
        };
        keys.members(cursor, find, |cursor, field, keys| {
            let Some(field) = field else { return cursor.skip() };
            let child = &mut children[field];
            child.pad(row);
            // A key that occurs twice has filled the row already.
            (child.len() == row).then_some(())?;
            self.add(cursor, child, keys)
        })?;
        column.close();
        Some(())
    }

    fn add_other(
        &mut self,
        cursor: &mut Cursor<'a>,
        column: &mut Column<'a>,
        keys: &mut Keys<'a>,
    ) -> Option<()> {
        match (cursor.peek(), &column.data_type, &mut column.children[..]) {
            (b'n', ..) => cursor.bare_value().map(|_| column.push_null()),
            (b'[', DataType::List(_), [elements]) => {
                cursor.items(b']', |cursor| self.add(cursor, elements, keys))?;
                column.close();
                Some(())
            }
            (b'{', DataType::Map(..), [names, values]) => {
                cursor.items(b'}', |cursor| {
                    names.push_plain(self.string(cursor.name()?));
                    self.add(cursor, values, keys)
                })?;
                column.close();
                Some(())
            }
            (_, to, _) => self.plain_value(cursor, to).map(|cell| column.push_plain(cell)),
        }
    }

    /// It is `None` if the type is nested.
    fn plain_value(&mut self, cursor: &mut Cursor<'a>, to: &DataType) -> Option<Cell<'a>> {
        if matches!(*to, STRING) {
            let start = cursor.position;
            cursor.skip()?;
            return self.source_as_string(cursor.text.get(start..cursor.position)?);
        } else if cursor.peek() == b'"' {
            return self.convert_text(&cursor.string()?.decoded(), to).ok()?;
        }
        match (cursor.bare_value()?, to) {
            (Token::Boolean(value), &BOOLEAN) => Some(Cell::Integer(value.into())),
            (Token::Integer(text), _) => convert_integer(text, to),
            (Token::Float(text), _) => convert_fraction(text, to),
            _ => None,
        }
    }
}
