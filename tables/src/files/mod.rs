//! Data files: what they hold, and how a task reads them. It knows no table format.
//!
//! - `listing`: a table's files. `deletions`: the rows that a table has deleted from one.
//! - `delete_files`: files that list such rows. `constant`: a value for a column that a file lacks.
//! - `metadata`: reading footers and inferring types in tasks. `outline`: where a file can be split.
//! - `scan`: reading a task's splits. `types`: the leaves of nested types.
//! - `encoded_schema`: Arrow types in the JSON of tasks and answers.
//! - `usage`: which columns outside a table's schema would change a job's result.
//! - `parquet`, `avro`, `csv`, `json`: one file format each. `text`: what CSV and JSON Lines share.
//! - `lines`: text files as a row for each line.

pub(crate) mod avro;
pub(crate) mod constant;
pub(crate) mod csv;
pub(crate) mod delete_files;
pub(crate) mod deletions;
mod encoded_schema;
pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod listing;
pub(crate) mod metadata;
pub(crate) mod outline;
pub(crate) mod parquet;
pub(crate) mod scan;
pub(crate) mod text;
pub(crate) mod types;
pub(crate) mod usage;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use self::avro::AvroTable;
use self::lines::LineTable;
use self::parquet::ParquetTable;
use self::text::TextTable;

/// The size that new files aim at, unless their sink gives another.
pub(crate) const TARGET_FILE_BYTES: u64 = 128 << 20;

/// What planning has learnt of a table's files. Each file format has a variant.
#[derive(Debug)]
pub(crate) enum FileMetadata {
    Parquet(ParquetTable),
    Text(Box<TextTable>),
    Lines(LineTable),
    Avro(AvroTable),
}

/// The columns that a DataFrame's source carries, as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct GivenColumns(#[serde(with = "encoded_schema")] pub SchemaRef);
