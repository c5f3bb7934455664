//! `spark.read` and `df.write`.
//!
//! CSV and JSON files are read and written as lines of text, which functions parse and print.
//!
//! - `reading`: a read's source and columns. `partitions`: the types of its folders.
//! - `records`: lines as the rows of CSV or JSON, and inferring their columns.
//! - `writing`: a write's sink. `lines`: its rows as text.
//! - `logs`: reading a Delta or an Iceberg table. `travel`: as of when.
//! - `options`: which options are honoured, ignored and refused. `plans`: building expressions.

mod lines;
mod logs;
mod options;
mod partitions;
pub(crate) mod plans;
mod reading;
mod records;
mod travel;
mod writing;

pub(crate) use self::options::format_named;
pub(crate) use self::reading::{expect_path, input_files, read, read_declared, read_path};
pub(crate) use self::records::parse;
pub(crate) use self::travel::{as_of, in_table_options};
pub(crate) use self::writing::{Writer, WrittenPartition, check_declared, write};
