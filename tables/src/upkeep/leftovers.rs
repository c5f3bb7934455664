//! Removing what no reader needs any more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use batchctl_runtime::{ErrorClass, Failure};
use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::commit::{History, Staging, finish_latest};
use crate::delta::Log;
use crate::{Format, Outcome, PinnedFile, hive, storage};

/// Delta's default, and longer than any job.
const DEFAULT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a vacuum did, or would do. Its JSON form is a promise.
#[derive(Debug, Default, Serialize)]
pub struct Vacuumed {
    pub older_than_seconds: u64,
    /// The job whose commit it finished.
    pub finished_commit: Option<String>,
    /// Staging folders, and files that a Delta table no longer has.
    pub removed: Vec<PathBuf>,
    pub bytes: u64,
}

/// With no `age`, seven days, or longer if a Delta table asks for it.
pub fn vacuum(table: &Path, age: Option<Duration>, dry_run: bool) -> Result<Vacuumed, Failure> {
    let stagings = Staging::all(table).map_err(|error| ErrorClass::Invalid.because(error))?;
    if stagings.is_empty()
        && !storage::entries(table).is_ok_and(|it| !it.is_empty() || table.is_dir())
    {
        return Err(
            ErrorClass::Invalid.because(format!("there is no table at {}", table.display()))
        );
    }
    clear(table, age, dry_run).map_err(|problem| ErrorClass::User.because(problem))
}

fn clear(table: &Path, age: Option<Duration>, dry_run: bool) -> Outcome<Vacuumed> {
    let started = Utc::now();
    let asked = Log::latest(table)?.as_ref().and_then(Log::retention).unwrap_or_default();
    let age = age.unwrap_or(DEFAULT_AGE.max(asked));
    let cutoff =
        chrono::Duration::from_std(age).ok().and_then(|age| started.checked_sub_signed(age));
    let cutoff = cutoff.unwrap_or(DateTime::<Utc>::MIN_UTC);
    let unfinished = History::of(table)?.unfinished()?.map(|(_, manifest)| manifest.job);
    if !dry_run {
        finish_latest(table)?;
    }
    let finished_commit = unfinished.map(|job| job.to_string());
    let mut report =
        Vacuumed { older_than_seconds: age.as_secs(), finished_commit, ..Vacuumed::default() };
    let mut running = Vec::new();
    for (job, staging) in Staging::all(table)?.into_iter().filter(|it| Some(it.0) != unfinished) {
        let files = storage::files(&staging.root, true)?;
        let submitted = uuid::Uuid::from_bytes(*job.as_bytes()).get_timestamp();
        let submitted = submitted.and_then(|it| DateTime::from_timestamp(it.to_unix().0 as i64, 0));
        if files.iter().map(PinnedFile::modified).chain(submitted).any(|time| time > cutoff) {
            running.push(job.to_string());
            continue;
        }
        report.bytes += files.iter().map(|file| file.size).sum::<u64>();
        report.removed.push(staging.root.clone());
        if !dry_run {
            staging.remove()?;
        }
    }
    // Read only now, so that it has the commit of each job whose staging was already gone.
    if let Some(log) = Log::latest(table)? {
        // A job puts its files in place just before the log names them.
        let is_awaited =
            |it: &PinnedFile| running.iter().any(|job| it.path.to_string_lossy().contains(job));
        let expired: Vec<_> =
            expired(log, cutoff)?.into_iter().filter(|it| !is_awaited(it)).collect();
        report.bytes += expired.iter().map(|file| file.size).sum::<u64>();
        let paths: Vec<_> = expired.into_iter().map(|file| file.path).collect();
        report.removed.extend(paths.clone());
        if !dry_run {
            storage::remove(paths)?;
        }
    }
    Ok(report)
}

/// The Parquet files that the table removed before `cutoff`, or never had and are as old.
fn expired(log: Log, cutoff: DateTime<Utc>) -> Outcome<Vec<PinnedFile>> {
    let (removals, listing) = (log.removals()?, log.listing()?);
    let (live, depth): (BTreeSet<_>, _) =
        (listing.entries.iter().map(|it| &it.file.path).collect(), listing.keys()?.len());
    let is_expired = |file: &PinnedFile| match removals.get(&file.path) {
        _ if live.contains(&file.path) => false,
        Some(removed) => *removed <= cutoff.timestamp_millis(),
        None => {
            let name = file.path.strip_prefix(&listing.root).unwrap_or(&file.path);
            let is_in_place =
                name.iter().count() == depth + 1 && hive::folders_of(name).len() == depth;
            let is_data =
                Format::of(name) == Some(Format::Parquet) && !name.iter().any(hive::is_hidden);
            is_in_place && is_data && file.modified() <= cutoff
        }
    };
    Ok(storage::files(&listing.root, true)?.into_iter().filter(is_expired).collect())
}
