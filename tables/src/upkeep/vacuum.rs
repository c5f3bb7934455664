//! Removing the files that no reader and no running job needs any more.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use batchctl_job::{JobSpec, Sink, Source};
use batchctl_runtime::{ErrorClass, Failure};
use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::commit::{discard, finish_commit, uncommitted_files, unfinished_commit};
use crate::files::listing::Entry;
use crate::transaction::{DEFAULT_VACUUM_AGE, Staging};
use crate::{PinnedFile, Result, formats, storage};

/// What a vacuum did, or would do. Its JSON form is a promise.
#[derive(Debug, Default, Serialize)]
pub struct Vacuumed {
    pub older_than_seconds: u64,
    /// The job whose commit it finished.
    pub finished_commit: Option<String>,
    /// Staging folders, and data files that are no part of the table.
    pub removed: Vec<PathBuf>,
    /// Their size.
    pub bytes: u64,
    /// The files of the table's log that told of rows which have expired.
    pub removed_from_log: Vec<PathBuf>,
}

/// With no `age`, it keeps seven days, or longer if the table asks for that. A shorter age than
/// the table asks for needs `force`.
pub fn vacuum(
    table: &Path,
    age: Option<Duration>,
    force: bool,
    dry_run: bool,
) -> Result<Vacuumed, Failure> {
    let stagings = Staging::all(table).map_err(|error| ErrorClass::Invalid.because(error))?;
    if stagings.is_empty()
        && !storage::entries(table).is_ok_and(|it| !it.is_empty() || table.is_dir())
        && formats::describe(table)?.is_none()
    {
        return Err(
            ErrorClass::Invalid.because(format!("there is no table at {}", table.display()))
        );
    }
    let age = allowed_age(table, age, force || dry_run)?;
    let remove = || {
        if !dry_run && formats::at(table)?.purge_metadata(table)? {
            warn_of_next_vacuum(table, age);
        }
        remove_older_than(table, age, dry_run)
    };
    remove().map_err(|problem| ErrorClass::User.because(problem))
}

/// The job to run before such a [`vacuum`], if other writers have only marked rows as deleted. It
/// rewrites their files without them. Fails if the vacuum would be refused. It blocks.
pub fn purge_job(
    table: &Path,
    age: Option<Duration>,
    force: bool,
) -> Result<Option<JobSpec>, Failure> {
    let age = allowed_age(table, age, force)?;
    let mut source = Source::new(table);
    source.format = formats::describe(table)?.map(|it| it.format);
    // A table may be vacuumed though its files cannot be read.
    let snapshot = source.format.and_then(|_| formats::listed_snapshot(&source).ok());
    if !snapshot.is_some_and(|it| it.listing().entries.iter().any(Entry::has_deletions)) {
        return Ok(None);
    }
    warn_of_next_vacuum(table, age);
    let mut sink = Sink::new("", table);
    sink.only_purges = true;
    JobSpec::compaction(sink, None).map(Some)
}

fn allowed_age(table: &Path, age: Option<Duration>, force: bool) -> Result<Duration, Failure> {
    let age = formats::at(table).and_then(|it| it.vacuum_age(table, age, force));
    let age = age.map_err(|problem| {
        ErrorClass::Invalid.because(problem).context(format!("cannot vacuum {}", table.display()))
    })?;
    Ok(age.unwrap_or(DEFAULT_VACUUM_AGE))
}

fn warn_of_next_vacuum(table: &Path, age: Duration) {
    if !age.is_zero() {
        tracing::warn!(
            "the latest version of {} still holds values of deleted rows; this vacuum replaces it, and one that runs {} hours later erases them",
            table.display(),
            age.as_secs().div_ceil(3600)
        );
    }
}

fn remove_older_than(table: &Path, age: Duration, dry_run: bool) -> Result<Vacuumed> {
    let cutoff =
        chrono::Duration::from_std(age).ok().and_then(|age| Utc::now().checked_sub_signed(age));
    let cutoff = cutoff.unwrap_or(DateTime::<Utc>::MIN_UTC);
    let unfinished = unfinished_commit(table)?;
    if !dry_run {
        finish_commit(table)?;
        formats::at(table)?.finish_commit(table)?;
    }
    let mut report = Vacuumed {
        older_than_seconds: age.as_secs(),
        finished_commit: unfinished.map(|job| job.to_string()),
        ..Vacuumed::default()
    };
    let mut abandoned = HashSet::new();
    for staging in Staging::all(table)?.iter().filter(|it| Some(it.job) != unfinished) {
        if remove_if_abandoned(staging, cutoff, dry_run, &mut report)? {
            abandoned.insert(staging.job);
        }
    }
    let running_jobs = || {
        let jobs = Staging::all(table)?.into_iter().map(|staging| staging.job);
        Ok(jobs.filter(|job| !(dry_run && abandoned.contains(job))).collect())
    };
    let mut expired = formats::at(table)?.expired_files(table, cutoff, dry_run, &running_jobs)?;
    // A dry run finds the files of abandoned jobs a second time.
    let reported: HashSet<_> = report.removed.iter().collect();
    expired.retain(|file| !reported.contains(&file.path));
    report.bytes += expired.iter().map(|file| file.size).sum::<u64>();
    let paths: Vec<_> = expired.into_iter().map(|file| file.path).collect();
    report.removed.extend(paths.clone());
    if !dry_run {
        storage::remove(paths)?;
    }
    let from_log = formats::at(table)?.expire_history(table, cutoff, dry_run, &report.removed)?;
    report.removed_from_log = from_log.into_iter().map(|file| file.path).collect();
    Ok(report)
}

/// Removes a job's staging folder and uncommitted files if it has done nothing since `cutoff`.
fn remove_if_abandoned(
    staging: &Staging,
    cutoff: DateTime<Utc>,
    dry_run: bool,
    report: &mut Vacuumed,
) -> Result<bool> {
    let staged = storage::files(&staging.root, true)?;
    let mut times = staged.iter().map(PinnedFile::modified).chain(staging.job_time());
    if times.any(|time| time > cutoff) {
        return Ok(false);
    }
    let Some(uncommitted) = uncommitted_files(staging)? else { return Ok(false) };
    let stat = |path: &PathBuf| storage::found(storage::stat(path));
    let placed: Vec<_> =
        storage::for_each(&staging.table, &uncommitted, stat)?.into_iter().flatten().collect();
    if !dry_run && !discard(staging)? {
        return Ok(false);
    }
    report.bytes += staged.iter().chain(&placed).map(|file| file.size).sum::<u64>();
    report.removed.push(staging.root.clone());
    report.removed.extend(placed.into_iter().map(|file| file.path));
    Ok(true)
}
