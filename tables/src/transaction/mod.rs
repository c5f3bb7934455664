//! The interfaces through which a table format is written, and the data that they exchange.
//!
//! A format implements [`WriteSupport`] and [`Transaction`]. The conflict rule is here and the
//! retry loop is in `commit`, so a format has neither of its own.
//!
//! - `spec`: what a job has planned to do to a table. `plan`: what a format adds to that plan.
//! - `pending`: a job's new files, ready to commit. `staging`: where they are tracked until then.
//! - `read_set`: what the job read of the table. `partition_filter`: the filters in a read set.
//! - `conflicts`: the conflict rule. `history`: what a table remembers of earlier jobs.

mod conflicts;
mod history;
mod partition_filter;
mod pending;
mod plan;
mod read_set;
mod spec;
mod staging;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use batchctl_bus::JobId;
use batchctl_job::Format;
use chrono::{DateTime, Utc};

pub use self::history::BackfillDays;
pub(crate) use self::history::CommitHistory;
pub(crate) use self::partition_filter::PartitionFilter;
pub(crate) use self::pending::{FileDetail, InPlaceName, NewFile, PendingCommit, job_in_name};
pub(crate) use self::plan::{
    FileRules, FileStatistics, HiddenPartitioning, Partitioning, Placement, StoredField,
    TableSchema, WritePlan,
};
pub(crate) use self::read_set::{ReadSet, Reads, Scope, checksum, fingerprint};
pub use self::spec::RowCounts;
pub(crate) use self::spec::{DayInput, FormatDetails, Operation, WriteSpec, too_many_folders};
pub(crate) use self::staging::{METADATA_FOLDER, Staging};
use crate::files::listing::Entry;
use crate::{Listing, PinnedFile, Result};

/// The write side of a table format.
pub(crate) trait WriteSupport: Sync {
    /// Starts a transaction on the latest state of the table, which need not exist yet. It changes
    /// nothing, and fails if the path holds something other than a table of this format.
    fn begin(&self, table: &Path, view: View) -> Result<Box<dyn Transaction>>;

    /// The latest history of the table. It is empty if there is no table.
    fn history(&self, table: &Path) -> Result<Box<dyn CommitHistory>>;

    /// The type that a new column of `data_type` gets, or `None` if the format cannot hold it.
    fn column_type(
        &self,
        sink_format: Format,
        data_type: &DataType,
        keep_nanoseconds: bool,
    ) -> Option<DataType>;

    /// Whether a partition column's empty string stays one. Otherwise it is stored as NULL.
    fn keeps_empty_keys(&self) -> bool {
        false
    }

    /// What follows `part-00000` in the name of a file that a commit takes from staging.
    fn file_suffix(&self, spec: &WriteSpec, job: JobId, bucket: Option<u32>) -> String;

    /// Collects the statistics of one new file, if the format stores any outside the file.
    fn file_statistics(
        &self,
        _: &FileRules,
        _: &Schema,
    ) -> Result<Option<Box<dyn FileStatistics>>> {
        Ok(None)
    }

    /// The job whose commit is decided but not yet fully applied. Its staged files are still
    /// needed. A format that commits in one step never has one.
    fn unfinished_commit(&self, _table: &Path) -> Result<Option<JobId>> {
        Ok(None)
    }

    /// Applies the rest of the latest commit: of that one, or whatever a whole one can do without.
    fn finish_commit(&self, _table: &Path) -> Result<()> {
        Ok(())
    }

    /// What has become of a version that a job [tried to create](PendingCommit::protect_files).
    fn version_status(&self, _table: &Path, _version: u64) -> Result<VersionStatus> {
        Ok(VersionStatus::Unknown)
    }

    /// The age at which `vacuum` may remove files, if the table or the user sets one. Fails if
    /// the table must not be vacuumed, or not with `requested` unless `force` is set.
    fn vacuum_age(
        &self,
        _table: &Path,
        requested: Option<Duration>,
        _force: bool,
    ) -> Result<Option<Duration>> {
        Ok(requested)
    }

    /// The files in the table's folder that no version since `cutoff` needs. `running_jobs` must
    /// be called after listing them, and gives the jobs whose files are to be left out.
    fn expired_files(
        &self,
        _table: &Path,
        _cutoff: DateTime<Utc>,
        _dry_run: bool,
        _running_jobs: &dyn Fn() -> Result<HashSet<JobId>>,
    ) -> Result<Vec<PinnedFile>> {
        Ok(Vec::new())
    }

    /// Once the expired files are `removed`, removes what the table's log still tells of them. Gives
    /// the log's files that it removed, or in a `dry_run` would remove.
    fn expire_history(
        &self,
        _table: &Path,
        _cutoff: DateTime<Utc>,
        _dry_run: bool,
        _removed: &[PathBuf],
    ) -> Result<Vec<PinnedFile>> {
        Ok(Vec::new())
    }
}

/// How long `vacuum` keeps files by default. It is Delta's default too.
pub(crate) const DEFAULT_VACUUM_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// How much of a table a transaction needs to see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// Every live file.
    Files,
    /// Only the columns and the partitioning, so the format may leave the files out.
    Metadata,
    /// Nothing: the write is planned as if there were no table, and is never committed.
    Empty,
}

/// What has become of a version that a job tried to create.
pub(crate) enum VersionStatus {
    /// No commit has it yet, so a delayed request of the job could still create it.
    Free,
    /// A commit of this job or of another has it, and added these files.
    Taken(HashSet<PathBuf>),
    /// A commit has it, but the table no longer says which files that added.
    Unknown,
}

/// The result of one try to commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitResult {
    Committed,
    /// Another commit came after the transaction's snapshot. A new transaction may succeed.
    Stale,
}

/// One change to a table, on top of the snapshot that the transaction began with.
///
/// Every kind of write is a set of files to add and a set to remove. A statement that changes rows
/// removes the files that it has rewritten, and a change of schema travels in the
/// [`FormatDetails`] of the job's [`WriteSpec`].
pub(crate) trait Transaction {
    /// The live files of the snapshot.
    fn files(&self) -> &Listing;

    /// For each of those, whether it may hold a row that passes a snapshot's `stored_filter`.
    fn files_matching(&self, _filter: &str) -> Result<Vec<bool>> {
        Ok(vec![true; self.files().entries.len()])
    }

    /// Whether there is a table, even an empty one.
    fn table_exists(&self) -> bool;

    /// The commits that led to the snapshot.
    fn history(&self) -> Result<&dyn CommitHistory>;

    /// The partitioning that new files must follow, or `None` if the write may choose another.
    /// Fails if the format does not let `spec` change this table. Only asked of one that exists.
    fn required_partitioning(&self, spec: &WriteSpec) -> Result<Option<Partitioning>>;

    /// The columns that new rows are matched to. A compaction gives those of the files
    /// that it `rewrites`.
    fn table_schema(&self, spec: &WriteSpec, rewrites: Option<&[Field]>) -> Result<TableSchema>;

    /// Checks the planned files, and adds what the format's writers and its commit need to know.
    fn complete_plan(&self, plan: WritePlan) -> Result<()>;

    /// Creates the version after the snapshot, in one conditional step. Call `commit` instead.
    fn write_version(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<CommitResult>;
}

impl dyn Transaction {
    /// Fails if the snapshot conflicts with `reads`, by the rule that all formats share.
    pub(crate) fn check_conflicts(&self, reads: &Reads, removes: &[&Entry]) -> Result<()> {
        conflicts::check(reads, self, removes)
    }

    /// Adds and removes these files atomically, unless what the job `reads` has changed.
    pub(crate) fn commit(
        &self,
        commit: &PendingCommit,
        reads: &Reads,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<CommitResult> {
        self.check_conflicts(reads, removes)?;
        self.write_version(commit, adds, removes)
    }
}
