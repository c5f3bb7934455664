//! Publishing a job's files exactly once, in any table format.
//!
//! A commit is decided by creating the table's next version, which only one job can do. The other
//! begins a new transaction on the table as it then is, and tries the version after.
//!
//! - `table_commit`: the commit to one table, with its retry loop. `queue`: the queue for a table.
//! - `clean_up`: removing the files that a job has not committed.
//! - `ownership`: the mark of a table that was created by its name.

mod clean_up;
mod ownership;
mod queue;
mod table_commit;

use std::path::Path;

use batchctl_bus::{FailurePoint, JobId};
use batchctl_job::engine::JobKey;
use batchctl_runtime::{Committer, ErrorClass, Failure, Staged};

pub(crate) use self::clean_up::{discard, uncommitted_files};
pub(crate) use self::ownership::is_managed;
use self::table_commit::TableCommit;
use crate::transaction::{BackfillDays, Staging};
use crate::{Result, formats};

/// Publishes to tables of every format, local or in an object store.
///
/// Calls for different tables share no lock or queue, so one never waits for another.
pub struct TableCommitter;

impl Committer for TableCommitter {
    fn begin(&self, job: JobId, destinations: &[String]) -> Result<(), Failure> {
        let created =
            destinations.iter().try_for_each(|it| Staging::new(job, it.as_ref()).create());
        created.map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn commit(&self, job: JobId, staged: &[Staged]) -> Result<(), Failure> {
        let commits = TableCommit::all(job, staged).map_err(|it| ErrorClass::User.because(it))?;
        // An earlier leader may have published some.
        let failure = |error| {
            let published = commits.iter().filter(|it| it.is_published().unwrap_or(false));
            let published = published.map(|it| format!("; {} was published", it.table().display()));
            ErrorClass::User.because(format!("{error}{}", published.collect::<String>()))
        };
        // Whatever can be foreseen is found for every destination before the first is published.
        if commits.len() > 1 {
            commits.iter().try_for_each(TableCommit::check).map_err(failure)?;
        }
        for (index, commit) in commits.iter().enumerate() {
            FailurePoint::pass("commit", index).block();
            commit.publish().map_err(failure)?;
        }
        FailurePoint::pass("commit", commits.len()).block();
        Ok(())
    }

    fn clean_up(&self, job: JobId, destinations: &[String]) {
        for destination in destinations {
            let staging = Staging::new(job, destination.as_ref());
            let reason = match discard(&staging) {
                Ok(true) => continue,
                Ok(false) => "its commit may still take effect".into(),
                Err(error) => error,
            };
            tracing::warn!(folder = %staging.root.display(), %reason, "staged files were left for vacuum");
        }
    }
}

/// The days that backfills have run for the table at `path`.
pub fn backfill_days(path: &Path) -> Result<BackfillDays, Failure> {
    let read = || formats::at(path)?.history(path)?.backfill_days();
    read().map_err(|error| ErrorClass::User.because(error))
}

/// Whether the job with this key has committed to the table at `path`. Fails if another job has.
pub fn has_commit(path: &Path, key: &JobKey) -> Result<bool, Failure> {
    let read = || formats::at(path)?.history(path)?.has_key(key);
    read().map_err(|error| ErrorClass::Invalid.because(error).context(path.display()))
}

/// For each of `keys`, the checksum of the job that committed with it to the table at `path`.
pub fn checksums_of_keys(path: &Path, keys: &[String]) -> Result<Vec<Option<u32>>, Failure> {
    let read = || {
        let history = formats::at(path)?.history(path)?;
        keys.iter().map(|key| history.checksum_of_key(key)).collect::<Result<_>>()
    };
    read().map_err(|error| ErrorClass::Invalid.because(error).context(path.display()))
}

/// The job whose commit to `table` is decided but not yet fully applied, in any format.
pub(crate) fn unfinished_commit(table: &Path) -> Result<Option<JobId>> {
    formats::ALL.iter().find_map(|format| format.unfinished_commit(table).transpose()).transpose()
}

/// Applies the rest of that commit. It may be in any format, because until then the path may not
/// show which kind of table it holds.
pub(crate) fn finish_commit(table: &Path) -> Result<()> {
    for format in formats::ALL {
        if format.unfinished_commit(table)?.is_some() {
            format.finish_commit(table)?;
        }
    }
    Ok(())
}
