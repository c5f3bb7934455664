//! A table that is a folder of plain files, perhaps in Hive's partition folders.
//!
//! - `snapshot`: its files and columns at one moment.
//! - `listing`: finding its files. `discovery`: the same by Spark's rules.
//! - `layouts`: tables of other formats that only look like plain folders.
//! - `manifest`: the records of its commits. `transaction`: making one. `finish`: applying one.
//! - `write`: what it asks of new files. `history`: what it remembers of earlier jobs.
//! - `declared`: the columns that a catalog has for it.

mod declared;
pub(crate) mod discovery;
mod finish;
mod history;
pub(crate) mod layouts;
mod listing;
mod manifest;
mod snapshot;
mod transaction;
mod write;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::declared::declared_fields;
pub(crate) use self::history::{is_parquet_table, next_commit, was_replaced_since};
pub use self::listing::tables_in;
pub(crate) use self::listing::{is_pattern, table_around};
use self::snapshot::FolderSnapshot;
pub(crate) use self::write::{EMPTIED, has_values};
use super::{TableFormat, TableMarker};
use crate::snapshot::Snapshot;
use crate::{Format, Result, Source};

/// The format of a table that has no log: its files are all that is in its folder.
pub(crate) struct Folder;

impl TableFormat for Folder {
    fn is_named(&self, format: Format) -> bool {
        matches!(format, Format::Parquet | Format::Csv | Format::Json | Format::Text | Format::Avro)
    }

    fn is_at(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn marker(&self) -> Option<TableMarker> {
        None
    }

    fn latest_snapshot(&self, source: &Source) -> Result<Arc<dyn Snapshot>> {
        if source.as_of.is_some() {
            let path = source.path.display();
            return Err(format!(
                "{path} is no Delta or Iceberg table, so it has no earlier versions"
            )
            .into());
        }
        let listing = match &source.frame {
            Some(read) => discovery::list(source, read)?,
            None => listing::list(&source.path)?,
        };
        if let Some(format) = source.format.filter(|format| !self.is_named(*format)) {
            return Err(format!(
                "a table of format {format} must be named by its folder, and not by a glob"
            )
            .into());
        }
        Ok(Arc::new(FolderSnapshot::new(source, listing)?))
    }

    fn pinned_snapshot(&self, source: &Source, pin: &str) -> Option<Result<Arc<dyn Snapshot>>> {
        Some(FolderSnapshot::pinned(source, pin)?.map(|snapshot| Arc::new(snapshot) as _))
    }
}
