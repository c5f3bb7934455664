//! Table formats: which files make up a table, and how a commit changes that.
//!
//! A format is one folder here that implements [`TableFormat`], and a line in [`ALL`].
//!
//! - `folder`: a folder of plain files. `delta`: Delta Lake. `iceberg`: Apache Iceberg.

mod delta;
pub(crate) mod folder;
pub(crate) mod iceberg;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use batchctl_runtime::{ErrorClass, Failure};

use self::folder::Folder;
use crate::description::{CommitRecord, TableDescription};
use crate::snapshot::Snapshot;
use crate::transaction::WriteSupport;
use crate::{Format, Result, Source, storage};

/// Every table format. A plain folder is last, since it is whatever no other format claims. Delta is
/// before Iceberg, whose metadata in a Delta table is a copy that may lag.
pub(crate) const ALL: &[&dyn TableFormat] = &[&delta::Delta, &iceberg::Iceberg, &Folder];

/// The format of all tables in a REST catalog or a Hadoop catalog.
pub(crate) const IN_CATALOGS: Format = Format::Iceberg;

/// Finds and opens the tables of one format. [`WriteSupport`] is its other half.
pub(crate) trait TableFormat: WriteSupport {
    /// Whether a source's or a sink's `format` means a table of this format.
    fn is_named(&self, format: Format) -> bool;

    /// Whether `path` is the folder of such a table, or of one that is being created.
    fn is_at(&self, path: &Path) -> Result<bool>;

    /// How to tell that a folder is such a table, so that it is never taken for a plain one.
    fn marker(&self) -> Option<TableMarker>;

    /// `None` if the format has no log, or there is no table.
    fn describe(&self, _table: &Path) -> Result<Option<TableDescription>> {
        Ok(None)
    }

    /// Up to `limit` of the commits that the table still knows, the latest first.
    fn commits(&self, table: &Path, _limit: usize) -> Result<Vec<CommitRecord>> {
        Err(format!("{} is no Delta or Iceberg table, so it has no history", table.display())
            .into())
    }

    /// The rows of `TABLE.name`, or `None` if the format has no such table about its tables.
    fn metadata_table(&self, _table: &Path, _name: &str) -> Result<Option<RecordBatch>> {
        Ok(None)
    }

    /// Commits a version of the same files, if the latest one still tells of deleted rows. Gives
    /// whether it did. The version before then expires as any other does.
    fn purge_metadata(&self, _table: &Path) -> Result<bool> {
        Ok(false)
    }

    /// The table as it is now, or as of the source's `as_of`. Its files may be in
    /// [parts](Snapshot::parts_for) that are not listed yet.
    fn latest_snapshot(&self, source: &Source) -> Result<Arc<dyn Snapshot>>;

    /// The snapshot that gave `pin`, or `None` if that was another format's.
    fn pinned_snapshot(&self, source: &Source, pin: &str) -> Option<Result<Arc<dyn Snapshot>>>;
}

/// What a table of some format keeps in its folder besides data files.
#[derive(Clone, Copy)]
pub(crate) struct TableMarker {
    pub format: Format,
    /// Such a table, as a message speaks of it.
    pub description: &'static str,
    /// The folder that every such table has.
    pub log: &'static str,
    /// Any other folders that only the table's writers may change.
    pub private_folders: &'static [&'static str],
}

/// The table format that a source's or a sink's `format` means.
pub(crate) fn named(format: Format) -> &'static dyn TableFormat {
    ALL.iter().copied().find(|it| it.is_named(format)).unwrap_or(&Folder)
}

/// The format of the table at `path`.
pub(crate) fn at(path: &Path) -> Result<&'static dyn TableFormat> {
    for format in ALL {
        if format.is_at(path)? {
            return Ok(*format);
        }
    }
    Ok(&Folder)
}

/// The source as it is now, with all its files listed. It blocks.
pub(crate) fn listed_snapshot(source: &Source) -> Result<Arc<dyn Snapshot>> {
    let snapshot = format_of(source)?.latest_snapshot(source)?;
    match snapshot.parts_for(&[], &Schema::empty()) {
        Some(all) => snapshot.with_parts(&all),
        None => Ok(snapshot),
    }
}

/// The source as it is now, or else as it was when `pin` was taken, for a [`Table`](crate::Table).
///
/// It blocks, and must not be called on a thread that runs async tasks.
pub fn open_snapshot(source: &Source, pin: Option<&str>) -> Result<Arc<dyn Snapshot>, Failure> {
    let snapshot = match pin {
        Some(pin) => (ALL.iter().find_map(|format| format.pinned_snapshot(source, pin)))
            .unwrap_or_else(|| Err("the job's journal has a table of an unknown format".into())),
        None => format_of(source).and_then(|format| format.latest_snapshot(source)),
    };
    snapshot.map_err(|problem| ErrorClass::Invalid.because(problem))
}

/// `None` unless a table with a log is at `path`. It blocks.
pub fn describe(path: &Path) -> Result<Option<TableDescription>, Failure> {
    at(path).and_then(|it| it.describe(path)).map_err(|it| ErrorClass::Invalid.because(it))
}

/// Up to `limit` of the commits to the table at `path`, the latest first. It blocks.
pub fn commits(path: &Path, limit: usize) -> Result<Vec<CommitRecord>, Failure> {
    at(path).and_then(|it| it.commits(path, limit)).map_err(|it| ErrorClass::Invalid.because(it))
}

/// The rows of `TABLE.name` for the table at `path`, if its format has such a table. It blocks.
pub fn metadata_table(path: &Path, name: &str) -> Result<Option<RecordBatch>, Failure> {
    at(path)
        .and_then(|it| it.metadata_table(path, name))
        .map_err(|it| ErrorClass::Invalid.because(it))
}

fn format_of(source: &Source) -> Result<&'static dyn TableFormat> {
    match source.format {
        _ if !storage::can_hold_files(&source.path) => Ok(named(IN_CATALOGS)),
        _ if folder::is_pattern(&source.path) => Ok(&Folder),
        Some(format) if !Folder.is_named(format) => Ok(named(format)),
        // A file format is no reason to read another format's table as a plain folder.
        _ => at(&source.path),
    }
}
