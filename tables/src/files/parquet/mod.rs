//! Reading Parquet files as their writers meant them, whichever program and version that was.
//!
//! The planner uses these:
//! - `table`: what it knows of a table's files. `sample`: whose footers give a large folder's columns.
//! - `footers`: reading one footer. `footer_tasks`: reading many.
//! - `columns`: the types of one file's columns. `spark`: what Spark's footer keys add to them.
//! - `merge`: the columns of a folder whose files differ. `schema_check`: whether a file fits those.
//! - `summary`: how many values a column has, and their range, for estimates.
//! - `rewrite`: what a compaction must keep of the files, or else refuse.
//! - `deletion_tasks`: counting the rows that delete files remove.
//!
//! A task uses these, to give DataFusion's reader what it would get wrong:
//! - `scan`: setting the reader up.
//! - `reader`: a corrected footer. `statistics`: which minimums and maximums can be trusted.
//! - `adapter`: a query's columns in terms of one file's. `convert`: the values that this changes.
//! - `mapping`: fields that files know by id or by another name. `keys`: the fields of deletes.
//! - `calendar`: Spark's legacy dates and timestamps.
//! - `widths`: how many rows fit in a batch.
//! - `floats`: the filters that may not skip rows.

mod adapter;
mod calendar;
mod columns;
mod convert;
mod deletion_tasks;
mod floats;
mod footer_tasks;
pub(crate) mod footers;
mod keys;
mod mapping;
mod merge;
mod reader;
mod rewrite;
mod sample;
mod scan;
mod schema_check;
mod spark;
mod statistics;
mod summary;
mod table;
mod widths;

pub(crate) use self::columns::{FileColumns, counterpart, in_utc};
pub(crate) use self::convert::convert;
pub(crate) use self::deletion_tasks::DeletionTask;
pub use self::floats::remove_unsafe_float_filters;
pub(crate) use self::footer_tasks::{FooterTask, for_each_file, shares};
pub(crate) use self::keys::{KeyColumn, KeyReader};
pub(crate) use self::mapping::{FieldMapping, MappedField};
pub(crate) use self::merge::{merge, merge_or_replace, merged_columns};
pub(crate) use self::rewrite::{RewriteTask, footer_keys};
pub(crate) use self::sample::sample;
pub(crate) use self::scan::ParquetScan;
pub(crate) use self::schema_check::{ExtraColumns, SchemaCheck};
pub use self::summary::ColumnSummary;
pub(crate) use self::table::ParquetTable;
pub use self::widths::BATCH_BYTES;
