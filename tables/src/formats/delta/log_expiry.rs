//! Removing the part of a log that still tells of files which a vacuum has removed.
//!
//! Statistics, partition values and other writers' conditions hold values of rows. So the log is cut
//! after the last commit whose removed files have expired. Earlier versions have lost files anyway.
//!
//! New checkpoints come first, so the latest version can be read at every moment. The commit at the
//! cut goes last, so a vacuum that is interrupted leaves the next one a reason to finish.

use batchctl_bus::FailurePoint;
use chrono::{DateTime, Utc};

use super::checkpoint::Expired;
use super::commit_files::{self, LogFiles};
use super::commit_info::Summary;
use super::definition::Definition;
use super::log_writer::NewVersion;
use super::transaction_ids::TransactionIds;
use super::{Log, placeholders, with_retries};
use crate::transaction::CommitResult;
use crate::{PinnedFile, Result, storage};

/// Each lost race is another writer's commit.
const MAX_LOST_RACES: u32 = 100;

/// Gives the files that it removes, or would remove. `log` is the table's latest version.
pub(super) fn expire(log: &Log, cutoff: DateTime<Utc>, dry_run: bool) -> Result<Vec<PinnedFile>> {
    let Some(cutoff) = own_cutoff(&log.definition, cutoff) else { return Ok(Vec::new()) };
    let mut files = LogFiles::list(&log.root)?;
    let mut expired: Vec<_> = files.drafts.extract_if(.., |it| is_abandoned(it, cutoff)).collect();
    let now = Utc::now();
    expired.extend(files.placeholders.extract_if(.., |it| !placeholders::is_needed_for(it, now)));
    let mut commits = Vec::new();
    if let Some(cut) = cut(log, &files, cutoff)? {
        // Another writer may have cleaned up so much that the version at the cut cannot be read.
        let first = files.versions().map_or(cut, |(first, _)| first.max(cut));
        let mut end = log.version() + 1;
        if !dry_run {
            end = commit_vacuum(log)?;
            for version in [end, first] {
                checkpoint(log, version, cutoff)?;
            }
            FailurePoint::pass("vacuum-step", "checkpointed").block();
            files = LogFiles::list(&log.root)?;
        }
        // The checkpoints between these two have the expired tombstones.
        let kept = format!("{first:020}.checkpoint.parquet");
        files.checkpoints.retain(|(version, file)| *version < end && !file.path.ends_with(&kept));
        let newest = files.checkpoints.iter().map(|it| it.1.modified()).max();
        files.sidecars.retain(|file| file.modified() <= newest.unwrap_or(cutoff).max(cutoff));
        files.derived.retain(|(version, _)| *version <= cut);
        files.commits.retain(|(version, _)| *version <= cut);
        commits.extend(files.commits.into_iter().map(|it| it.1));
        let numbered = [files.checkpoints, files.derived].into_iter().flatten();
        expired.extend(numbered.map(|it| it.1).chain(files.sidecars));
    }
    if !dry_run {
        storage::remove(expired.iter().map(|it| it.path.clone()).collect())?;
        let (earlier, last) = commits.split_at(commits.len().saturating_sub(1));
        erase(log, earlier)?;
        erase(log, last)?;
    }
    Ok([expired, commits].concat())
}

fn erase(log: &Log, commits: &[PinnedFile]) -> Result<()> {
    let now = Utc::now();
    let (recent, old): (Vec<_>, Vec<_>) =
        commits.iter().partition(|it| placeholders::is_needed_for(it, now));
    storage::remove(old.into_iter().map(|it| it.path.clone()).collect())?;
    storage::for_each(&log.root, &recent, |it| placeholders::put_in_place_of(it)).map(drop)
}

/// A table may ask to keep its log for longer than its files, or for ever.
fn own_cutoff(table: &Definition, cutoff: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let settings = table.settings();
    let retention =
        chrono::Duration::from_std(settings.log_retention_duration.unwrap_or_default()).ok()?;
    let own = Utc::now().checked_sub_signed(retention)?;
    (settings.enable_expired_log_cleanup != Some(false)).then(|| own.min(cutoff))
}

/// Whatever the vacuum's age, a commit that is being written now is left alone.
fn is_abandoned(draft: &PinnedFile, cutoff: DateTime<Utc>) -> bool {
    draft.modified() <= cutoff.min(Utc::now() - chrono::Duration::minutes(10))
}

/// The last commit that removed a file, of those that are wholly before `cutoff`.
fn cut(log: &Log, files: &LogFiles, cutoff: DateTime<Utc>) -> Result<Option<u64>> {
    let is_old = |it: &&(u64, PinnedFile)| it.0 <= log.version() && it.1.modified() <= cutoff;
    let old: Vec<_> = files.commits.iter().take_while(is_old).collect();
    let last_removal = |(version, file): &&(u64, PinnedFile)| -> Result<_> {
        Ok((*version, commit_files::removed_by(file)?.into_iter().map(|it| it.1).max()))
    };
    let removals = storage::for_each(&log.root, &old, last_removal)?.into_iter();
    let removals = removals.filter_map(|(version, time)| Some((version, time?)));
    Ok(removals.take_while(|it| it.1 <= cutoff.timestamp_millis()).last().map(|it| it.0))
}

/// Adds a version that changes nothing. The log then ends in a commit that holds no value, and the
/// latest checkpoint can be a new file, so no reader has one replaced under it.
fn commit_vacuum(table: &Log) -> Result<u64> {
    for _ in 0..MAX_LOST_RACES {
        let log = Log::open(&table.root, None)?;
        log.check_understood()?;
        let mut summary = Summary::new("VACUUM END");
        summary.parameters.insert("status", "COMPLETED".into());
        let mut next =
            NewVersion::new(&log.root, Some(&log), Definition::clone(&log.definition), summary);
        let bytes = next.encode()?;
        if next.create(bytes)? == CommitResult::Committed {
            return Ok(next.number());
        }
    }
    Err(format!("other jobs keep committing to {} first", table.root.display()).into())
}

fn checkpoint(table: &Log, version: u64, cutoff: DateTime<Utc>) -> Result<()> {
    with_retries(|| {
        let log = Log::open(&table.root, Some(version))?;
        let transaction_ids = TransactionIds::obsolete(&log)?;
        log.checkpoint_without(Expired {
            removed_until: cutoff.timestamp_millis(),
            transaction_ids,
        })
    })
}
