//! CSV files.
//!
//! - `records`: cutting bytes into records and fields. `marks`: finding where fields end.
//! - `head`: a file's delimiter and header.
//! - `split_start`: whether a byte in the middle of a file is inside quotes.
//! - `reader`: the rows of a split. `scan`: their columns.
//! - `summary`, `column_summary`: what tasks learn of the columns, in a form that merges.
//! - `column_type`: a column's type, from its summary.
//! - `value_format`, `amounts`: how people write values. `mixture`: words among numbers.
//! - `quoting`: which fields a writer must quote.

mod amounts;
mod column_summary;
mod column_type;
mod head;
mod marks;
mod mixture;
mod quoting;
mod reader;
mod records;
mod scan;
mod split_start;
mod summary;
mod value_format;

pub(crate) use self::head::csv_header;
pub(crate) use self::quoting::Quoting;
pub(super) use self::scan::{ScanRules, Scanner};
pub(super) use self::summary::Summary;
pub(super) use self::value_format::Spelling;
