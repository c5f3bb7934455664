//! A snapshot as a job reads it. The planner opens no data file and no delete file for this.
//!
//! - `snapshot`: choosing one, and pinning it. `columns`: its columns, and how files store them.
//! - `files`: what is kept of each manifest entry. `listing`: those as the table's files.
//! - `deletes`: which delete files apply to which data files.
//! - `bounds`: what the partitions and statistics of a file or a manifest say of its values.
//! - `stored_filter`: a job's filters, as its commit applies them.

mod bounds;
mod columns;
mod deletes;
mod files;
mod listing;
mod snapshot;
mod stored_filter;

pub(super) use self::columns::fields_down_to;
pub(super) use self::listing::{deletes_by_file, listing};
pub(super) use self::snapshot::IcebergSnapshot;
pub(super) use self::stored_filter::files_matching;
