//! Reading users' tables, publishing a job's files, and keeping tables in shape.
//!
//! Imports the runtime for its errors and its committer trait, and DataFusion to scan. It knows no
//! engine: work that grows with a table's size goes to a [`MetadataRunner`]. Everything but a
//! [`Scan`] blocks while it waits for storage.
//!
//! - `storage`: files, local or in an object store. `hive`: the names of partition folders.
//! - `path_glob`: patterns in a table's path. `buckets`: the hash of bucketed tables.
//! - `partition_key`: the transforms of hidden partitioning.
//! - `files`: Parquet, CSV and JSON Lines files, and reading a task's splits of them.
//! - `snapshot`: how a table format is read. `pruning`: ruling out files by their statistics.
//! - `formats`: plain folders and Delta Lake, and finding the format of a path.
//! - `catalog`: tables by name. `rest_catalog`: the client of Iceberg's REST catalogs.
//! - `table`: a snapshot as one job reads it: its columns, and the files of each scan.
//! - `survey`: what a DataFrame must know of its files before it has a plan.
//! - `write`: what a sink's files are to be like, and writing them.
//! - `transaction`: how a format is written, and the conflict rule. `commit`: publishing files.
//! - `upkeep`: `inspect`, `vacuum`, and choosing what to compact.

mod buckets;
mod catalog;
mod commit;
mod description;
mod files;
mod formats;
mod hive;
mod partition_key;
mod path_glob;
mod pruning;
mod rest_catalog;
mod snapshot;
mod storage;
mod survey;
mod table;
mod transaction;
mod upkeep;
mod write;

use batchctl_job::{Format, Source, TextOptions};
pub use buckets::{Buckets, bucket_numbers};
pub use catalog::*;
pub use commit::{TableCommitter, backfill_days, checksums_of_keys, has_commit};
pub use description::{CommitRecord, TableDescription};
pub use files::listing::{Listing, PlannedFile};
pub use files::metadata::{InPlace, MetadataRunner, MetadataTask};
pub use files::scan::{Scan, Split};
pub use files::usage::ColumnUsage;
pub use formats::folder::tables_in;
pub use formats::{commits, describe, metadata_table, open_snapshot};
pub use hive::{Values, partition_texts};
pub use partition_key::PartitionKey;
pub use snapshot::{SchemaOptions, Snapshot, TableSchema};
pub use storage::PinnedFile;
pub use survey::{Survey, SurveyError, path_exists, set_columns};
pub use table::{BadRowScan, FILE_NAME, Selection, Table, TableOptions};
pub use table::{ChangedFiles, FILE_NUMBER, ROW_NUMBER, table_exists};
pub use transaction::{BackfillDays, RowCounts};
pub use upkeep::{
    Compaction, Inspection, Replaced, Vacuumed, inspect, purge_job, replaced_by, vacuum,
};
pub use write::{Layout, StagedWriter, Target, WriteContext, csv_header, csv_lines, json_lines};

pub use self::files::parquet::{BATCH_BYTES, ColumnSummary, remove_unsafe_float_filters};

/// Its error is a message for users, which is given a class where it leaves the crate.
type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;
