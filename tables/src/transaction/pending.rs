//! A job's new files for one table, from when they are written until they are committed.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use batchctl_bus::{AttemptId, JobId};
use serde::{Deserialize, Serialize};

use super::{Staging, WriteSpec};
use crate::{Result, Values, storage};

const JOB_ID_LENGTH: usize = 36;

/// What a writer tells the committer about a file. Job journals store it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FileDetail {
    /// The values of its partition columns.
    pub values: Values,
    pub bucket: Option<u32>,
    /// What the format's [`FileStatistics`](super::FileStatistics) collected.
    pub stats: Option<String>,
}

/// A file that a commit adds.
pub(crate) struct NewFile {
    /// Its name in the staging folder. It is empty if the file was written in place.
    pub staged: String,
    /// Its path within the table.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub detail: FileDetail,
}

/// What stays the same over all of a job's tries to commit to one table.
pub(crate) struct PendingCommit {
    pub staging: Staging,
    pub spec: WriteSpec,
    /// Whether a backfill need not run its day again for this table.
    pub completes_day: bool,
    /// Set by a format that has put the files in the table's folder, for its later tries.
    pub files_are_placed: AtomicBool,
}

impl PendingCommit {
    pub(crate) fn job(&self) -> JobId {
        self.staging.job
    }

    pub(crate) fn table(&self) -> &Path {
        &self.staging.table
    }

    pub(crate) fn staged_path(&self, file: &NewFile) -> PathBuf {
        self.staging.attempts().join(&file.staged)
    }

    /// Keeps any clean-up or vacuum from removing `files`, which are in the table's folder, while
    /// `version` may still come to name them. Fails if one has begun to already.
    ///
    /// Call it just before trying to create that version. It gives the path of its record, which
    /// may be removed only if that try has surely failed.
    pub(crate) fn protect_files(&self, version: u64, files: &[NewFile]) -> Result<PathBuf> {
        let record = self.staging.record_attempt(self.spec.format, version)?;
        let check = || {
            let is_open = match self.spec.in_place {
                true => self.staging.is_open()?,
                false => !self.staging.is_closed()? && self.check_files(files).map(|()| true)?,
            };
            let staging = self.staging.root.display();
            let closed =
                || format!("a vacuum or a clean-up has removed the job's files in {staging}");
            if is_open { Ok(record.clone()) } else { Err(closed().into()) }
        };
        check().inspect_err(|_| drop(storage::remove(vec![record.clone()])))
    }

    /// Fails unless each file is still as its task wrote it.
    pub(crate) fn check_files(&self, files: &[NewFile]) -> Result<()> {
        let incomplete = |path: &Path| Err(format!("{} is not whole", path.display()).into());
        if self.staging.is_absent() {
            // Only the format knows where they are, and it looks as it commits.
            return Ok(());
        } else if self.spec.in_place {
            let check = |file: &NewFile| {
                let path = self.table().join(&file.path);
                let size = storage::found(storage::stat(&path))?.map(|stored| stored.size);
                if size == Some(file.bytes) { Ok(()) } else { incomplete(&path) }
            };
            return storage::for_each(self.table(), files, check).map(drop);
        }
        let folder = self.staging.attempts();
        let sizes: HashMap<_, _> =
            storage::files(&folder, true)?.into_iter().map(|file| (file.path, file.size)).collect();
        for file in files {
            let path = self.staged_path(file);
            if sizes.get(&path) != Some(&file.bytes) {
                return incomplete(&path);
            }
        }
        Ok(storage::sync(&folder)?)
    }
}

/// The name of a file that is written in place. No two attempts share one, and the names of a
/// job's files sort in the order of its rows.
pub(crate) struct InPlaceName {
    pub task: u32,
    /// Its number among the attempt's files.
    pub file: usize,
    pub attempt: AttemptId,
    pub job: JobId,
}

impl fmt::Display for InPlaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { task, file, attempt, job } = self;
        write!(f, "part-{task:07}-{file:07}-{attempt}-{job}.parquet")
    }
}

impl InPlaceName {
    pub(crate) fn matches(path: &Path) -> bool {
        let before_job = split_at_job(path).map(|(start, _)| start.split('-').collect::<Vec<_>>());
        matches!(before_job.as_deref(), Some(["part", _task, _file, _epoch, _attempt, ""]))
    }
}

/// The job that wrote a file, if its name ends in that job's id.
pub(crate) fn job_in_name(path: &Path) -> Option<JobId> {
    split_at_job(path).map(|(_, job)| job)
}

fn split_at_job(path: &Path) -> Option<(&str, JobId)> {
    let stem = path.file_stem()?.to_str()?;
    let (start, job) = stem.split_at_checked(stem.len().checked_sub(JOB_ID_LENGTH)?)?;
    Some((start, job.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_job_and_whether_it_was_written_in_place() {
        let (job, attempt) = (JobId::generate(), AttemptId { epoch: 0xabc, number: 12 });
        let in_place = format!("p=1/{}", InPlaceName { task: 3, file: 10, attempt, job });
        let from_staging = format!("p=1/part-00003-{job}.parquet");
        let of_spark = format!("part-00003-{job}-c000.snappy.parquet");
        let read = |name: &str| (job_in_name(name.as_ref()), InPlaceName::matches(name.as_ref()));
        assert_eq!(read(&in_place), (Some(job), true));
        assert_eq!(read(&from_staging), (Some(job), false));
        assert_eq!(read(&of_spark), (None, false));
    }
}
