//! Changing an Iceberg table of format version 1 or 2.
//!
//! - `transaction`: one change, from its plan to its commit. `plan`: what is decided before the rows.
//! - `columns`: making and editing schemas. `spark_types`: those that statements declare.
//! - `partitions`: partition specs. `properties`: those that a writer must heed.
//! - `alter`: `ALTER TABLE`, and the definition that `RESTORE` brings back.
//! - `placing`: the table's folder, and putting files in it.
//! - `metrics`: what a task learns of its file. `manifest_files`: writing manifests and their list.
//! - `snapshot`: a new snapshot. `history`: what the table remembers of our jobs.
//! - `retention`: which snapshots a vacuum keeps. `vacuum`: expiring the others, and their files.
//! - `purge`: replacing a snapshot that still tells of deleted rows.

mod alter;
mod columns;
mod history;
mod manifest_files;
mod metrics;
mod partitions;
mod placing;
mod plan;
mod properties;
mod purge;
mod retention;
mod snapshot;
mod spark_types;
mod transaction;
mod vacuum;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use batchctl_bus::JobId;
use batchctl_job::Format;
use chrono::{DateTime, Utc};
use iceberg::spec::{ManifestStatus, TableMetadata};

use self::history::History;
use self::metrics::FileMetrics;
pub(super) use self::partitions::partition_of;
pub(super) use self::purge::{origin, purge};
pub(super) use self::retention::ancestors;
use self::transaction::IcebergTransaction;
use super::metadata::Metadata;
use super::pointer::{self, folder};
use super::storage::path_of;
use super::{Iceberg, manifests, types};
use crate::transaction::{
    CommitHistory, FileRules, FileStatistics, Transaction, VersionStatus, View, WriteSpec,
    WriteSupport,
};
use crate::{PinnedFile, Result};

/// The folder of all data files. It has no folder for each partition, whose name would outlive the
/// partition's rows.
const DATA: &str = "data";

impl WriteSupport for Iceberg {
    fn keeps_empty_keys(&self) -> bool {
        true
    }

    fn begin(&self, table: &Path, view: View) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(IcebergTransaction::begin(table, view)?))
    }

    fn history(&self, table: &Path) -> Result<Box<dyn CommitHistory>> {
        Ok(Box::new(History::of(pointer::current(table)?.as_ref())?))
    }

    fn column_type(&self, _: Format, data_type: &DataType, _: bool) -> Option<DataType> {
        let field = types::from_arrow(&Field::new("", data_type.clone(), true), &mut 1).ok()?;
        Some(columns::row_field(&field).ok()?.data_type().clone())
    }

    fn file_suffix(&self, _: &WriteSpec, job: JobId, _: Option<u32>) -> String {
        format!("-{job}.parquet")
    }

    fn file_statistics(
        &self,
        rules: &FileRules,
        _: &Schema,
    ) -> Result<Option<Box<dyn FileStatistics>>> {
        Ok(FileMetrics::new(rules)?.map(|it| Box::new(it) as _))
    }

    /// The commit is whole without the hint, but a leader may have died before it wrote that.
    fn finish_commit(&self, table: &Path) -> Result<()> {
        folder::update_hint(table);
        Ok(())
    }

    fn version_status(&self, table: &Path, version: u64) -> Result<VersionStatus> {
        if folder::latest_number(table)? < version {
            return Ok(VersionStatus::Free);
        }
        let added = Metadata::read(&folder::file(table, version)).and_then(|it| added(&it.table));
        Ok(added.map_or(VersionStatus::Unknown, VersionStatus::Taken))
    }

    fn vacuum_age(
        &self,
        table: &Path,
        requested: Option<Duration>,
        force: bool,
    ) -> Result<Option<Duration>> {
        let Some(current) = pointer::current(table)? else { return Ok(requested) };
        transaction::check_writable(table, &current)?;
        retention::safe_age(&current.table, requested, force).map(Some)
    }

    fn expired_files(
        &self,
        table: &Path,
        cutoff: DateTime<Utc>,
        dry_run: bool,
        running_jobs: &dyn Fn() -> Result<HashSet<JobId>>,
    ) -> Result<Vec<PinnedFile>> {
        vacuum::expire(table, cutoff, dry_run, running_jobs)
    }
}

/// The files that the table's latest commit has added.
fn added(table: &TableMetadata) -> Result<HashSet<PathBuf>> {
    let mut added = HashSet::new();
    let Some(snapshot) = table.current_snapshot() else { return Ok(added) };
    let snapshot = origin(table, snapshot);
    for manifest in manifests::manifest_list(table, snapshot)? {
        if manifest.added_snapshot_id == snapshot.snapshot_id() && manifest.has_added_files() {
            for entry in manifests::entries(&manifest)? {
                if entry.status == ManifestStatus::Added {
                    added.insert(path_of(entry.file_path())?);
                }
            }
        }
    }
    Ok(added)
}

/// What the crate has against a user's definition, without the name of its kind of error.
fn refusal(error: iceberg::Error) -> String {
    format!("Iceberg does not allow this: {}", error.message())
}
