//! Apache Iceberg tables. The `iceberg` crate parses and writes the metadata, and we read and write
//! the data files. That crate has another version of Arrow, so no Arrow value passes to or from it.
//!
//! - `pointer`: which metadata file is a table's current one, and how a commit changes that.
//! - `metadata`: one such file. `manifests`: the files of one of its snapshots.
//! - `entries`: decoding a manifest.
//! - `types`: Iceberg's types and values as Arrow's. `storage`: its locations as paths.
//! - `read`: a snapshot as a job reads it. `write`: changing a table.
//! - `description`: a table's definition and history, as users are shown them.
//! - `metadata_tables`: `TABLE.snapshots` and its kin.

mod description;
mod entries;
mod manifests;
mod metadata;
mod metadata_tables;
pub(crate) mod pointer;
mod read;
mod storage;
mod types;
mod write;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;

use self::metadata::Metadata;
use self::read::IcebergSnapshot;
use super::{TableFormat, TableMarker};
use crate::{CommitRecord, Format, Result, Snapshot, Source, TableDescription};

/// The format of Iceberg tables.
pub(crate) struct Iceberg;

impl TableFormat for Iceberg {
    fn is_named(&self, format: Format) -> bool {
        format == Format::Iceberg
    }

    fn is_at(&self, path: &Path) -> Result<bool> {
        pointer::is_at(path)
    }

    /// Any folder may have one called `metadata`, so plain folders look at the names in it.
    fn marker(&self) -> Option<TableMarker> {
        None
    }

    fn describe(&self, table: &Path) -> Result<Option<TableDescription>> {
        pointer::current(table)?.map(|it| description::describe(&it, table)).transpose()
    }

    fn commits(&self, table: &Path, limit: usize) -> Result<Vec<CommitRecord>> {
        Ok(description::commits(&existing(table)?.table, limit))
    }

    fn metadata_table(&self, table: &Path, name: &str) -> Result<Option<RecordBatch>> {
        metadata_tables::rows(&existing(table)?.table, name)
    }

    fn purge_metadata(&self, table: &Path) -> Result<bool> {
        write::purge(table)
    }

    fn latest_snapshot(&self, source: &Source) -> Result<Arc<dyn Snapshot>> {
        if source.format.is_some_and(|format| format != Format::Iceberg) {
            let shown = source.path.display();
            return Err(
                format!("{shown} is an Iceberg table; leave out the source's `format`").into()
            );
        }
        Ok(Arc::new(IcebergSnapshot::open(source)?))
    }

    fn pinned_snapshot(&self, source: &Source, pin: &str) -> Option<Result<Arc<dyn Snapshot>>> {
        Some(IcebergSnapshot::pinned(&source.path, pin)?.map(|snapshot| Arc::new(snapshot) as _))
    }
}

/// The current metadata of a table that must be there.
fn existing(table: &Path) -> Result<Metadata> {
    let missing = || format!("{} is no Iceberg table: it has no metadata", table.display());
    Ok(pointer::current(table)?.ok_or_else(missing)?)
}
