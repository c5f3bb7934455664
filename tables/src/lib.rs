//! Reading users' tables, and publishing a job's files.
//!
//! Imports the runtime for its errors and its committer trait, and DataFusion to scan.
//!
//! - `listing`: finding its files and pinning them.
//! - `table`: a pinned table, and its splits.
//! - `footers`, `text`: what Parquet, CSV and JSON Lines files hold.
//! - `scan`: reading splits on a worker.
//! - `staging`: where a job's files wait. `writer`: one attempt's file. `commit`: publishing.

mod commit;
mod footers;
mod listing;
mod scan;
mod staging;
mod table;
mod text;
mod writer;

use batchctl_job::{Format, Source, TextOptions};
pub use commit::FolderCommitter;
pub use listing::{Listing, PinnedFile, tables_in};
pub use scan::{Scan, Split};
pub use table::Table;
pub use writer::StagedWriter;
