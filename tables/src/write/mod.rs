//! Writing a sink's rows to staged files.
//!
//! - `target`: what the files are to be like, given the table that is there.
//! - `reads`: what their commit must know of the job's scans.
//! - `types`: the types that they hold. `buckets`: the hash of bucketed tables.
//! - `writer`: one attempt's files. `file`: one of those. `text`: its rows as CSV or JSON Lines.

mod buckets;
mod file;
mod reads;
mod target;
mod text;
mod types;
mod writer;

pub use self::buckets::{Buckets, bucket_numbers};
pub(crate) use self::target::TARGET_FILE_BYTES;
pub use self::target::{Circumstances, Target};
pub use self::text::{csv_header, csv_lines, json_lines};
pub(crate) use self::types::{map_leaves, without_views};
pub(crate) use self::writer::too_many_folders;
pub use self::writer::{Layout, StagedWriter};
