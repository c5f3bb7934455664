//! A snapshot as a job reads it. The planner opens no data file and no delete file for this.
//!
//! - `snapshot`: choosing one, and pinning it. `columns`: its columns, and how files store them.
//! - `files`: what is kept of each manifest entry. `listing`: those as the table's files.
//! - `deletes`: which delete files apply to which data files.
//! - `bounds`: what a file's partition and statistics say of its values.

mod bounds;
mod columns;
mod deletes;
mod files;
mod listing;
mod snapshot;

pub(super) use self::columns::fields_down_to;
pub(super) use self::listing::{deletes_by_file, listing};
pub(super) use self::snapshot::IcebergSnapshot;
