//! Avro's container files, with the types that Spark gives their columns.
//!
//! A split has the blocks that start in it.
//!
//! - `table`: what planning knows of a table's files. `tasks`: reading many headers.
//! - `scan`: the rows of a split. `container`: a file's header and blocks.
//! - `types`: a file's schema and values as Spark's. `storable`: what a new file can hold.

mod container;
mod scan;
mod storable;
mod table;
mod tasks;
mod types;

pub(crate) use self::scan::AvroScan;
pub(crate) use self::storable::{avro_type, check_avro_names};
pub(crate) use self::table::{AvroTable, merged_columns};
pub(crate) use self::tasks::AvroTask;
