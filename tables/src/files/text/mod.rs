//! What CSV and JSON Lines share.
//!
//! A column's type comes from all of its values, and never from a sample. Tasks summarise byte
//! ranges of the files, and the planner merges their summaries. A table with a full `schema` needs
//! no such pass. A file can be split at any byte: a split has the records that start in it.
//!
//! - `table`: what the planner asks of a table. `inference`: how it finds the columns.
//! - `task`: sharing files among tasks. `report`: what a task found in each piece of a file.
//! - `scan`: reading a split. `quarantine`: finding the rows that a scan leaves out.
//! - `input`: buffered bytes. `batch`: the records in them. `search`: finding bytes quickly.
//! - `column`: a column and its type. `values`: parsing values. `digits`: types that round nothing.
//! - `plain`: the commonest forms of numbers and times.

mod batch;
mod column;
mod digits;
mod error;
mod inference;
mod input;
mod plain;
mod quarantine;
mod report;
mod scan;
pub(super) mod search;
mod table;
mod task;
#[cfg(test)]
pub(super) mod tests;
mod values;

pub(super) use self::batch::{BATCH_BYTES, BATCH_ROWS, BadRow, Batch, Row};
pub(super) use self::column::{Column, Declarations};
pub(super) use self::digits::{NumberDigits, TimeDigits};
pub(super) use self::error::{NOT_UTF8, ReadError};
pub(super) use self::input::{Input, MAX_RECORD_BYTES, is_compressed};
pub(super) use self::plain::PlainTime;
pub(super) use self::report::{Report, Reporter};
pub(crate) use self::scan::TextScan;
pub(crate) use self::table::{TextRequest, TextTable};
pub(crate) use self::task::TextTask;
pub(super) use self::values::{InvalidValue, Parsed, is_placeholder, parse_values};
pub(crate) use super::csv::{Quoting, csv_header};
pub(crate) use super::json::json_keys;
