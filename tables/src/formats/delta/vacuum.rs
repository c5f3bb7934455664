//! Which of the files in a Delta table's folder a vacuum may remove.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use batchctl_bus::JobId;
use chrono::{DateTime, Utc};

use super::tombstones::Tombstones;
use super::{CHANGE_FILES, LOG, Log, checkpoint, commit_files};
use crate::formats::folder::layouts;
use crate::storage::Tree;
use crate::transaction::{DEFAULT_VACUUM_AGE, METADATA_FOLDER, job_in_name};
use crate::{Format, PinnedFile, Result, hive, storage};

/// The age to vacuum with. Fails if the table may need files that would pass for expired ones.
pub(super) fn safe_age(log: &Log, requested: Option<Duration>, force: bool) -> Result<Duration> {
    log.check_understood()?;
    if let Some(format) = layouts::second_log(&log.root)? {
        return Err(
            format!("it is also a table of {format}, whose log may name other files").into()
        );
    }
    let retention = log.retention().unwrap_or_default();
    match requested {
        Some(age) if age < retention && !force => Err(format!(
            "its delta.deletedFileRetentionDuration keeps removed files for {} hours; give a longer --older-than, or add --force",
            retention.as_secs().div_ceil(3600)
        ).into()),
        age => Ok(age.unwrap_or(DEFAULT_VACUUM_AGE.max(retention))),
    }
}

/// The files that have expired by `log`, and that no running job or later commit needs.
pub(super) fn expired(
    log: &Log,
    cutoff: DateTime<Utc>,
    running_jobs: &dyn Fn() -> Result<HashSet<JobId>>,
) -> Result<Vec<PinnedFile>> {
    let mut files = unreferenced(log, cutoff)?;
    // A job that wrote one of them either still has its staging folder, or has made any commit that
    // it ever will. So those folders are listed after the files, and the later commits after that.
    let running = running_jobs()?;
    files.retain(|file| job_in_name(&file.path).is_none_or(|job| !running.contains(&job)));
    for version in log.version() + 1.. {
        let Some(added) = commit_files::added_by(log, version)? else {
            // A checkpoint of this version means that its commit was there, or has just come.
            if checkpoint::announced(&log.root)?.is_some_and(|it| it >= version) {
                let Some(log) = Log::latest(&log.root)? else { break };
                let live: HashSet<_> = log.live_paths()?.into_iter().collect();
                files.retain(|file| !live.contains(&file.path));
            }
            break;
        };
        files.retain(|file| !added.contains(&file.path));
    }
    Ok(files)
}

/// The Parquet files that the table removed before `cutoff`, or never had and are as old, and the
/// change files that are as old.
fn unreferenced(log: &Log, cutoff: DateTime<Utc>) -> Result<Vec<PinnedFile>> {
    let Tombstones { removed, forgotten_until } = log.tombstones()?;
    let live = log.live_paths()?;
    let (root, depth) = (&log.root, log.partition_columns().len());
    let tree = Tree::below(root, true)?;
    let listed: HashSet<_> = tree.files.iter().map(|file| &file.path).collect();
    let live = live.iter();
    if let Some(path) = live.clone().find(|it| it.starts_with(root) && !listed.contains(it)) {
        return Err(format!(
            "the log of {} names {}, which is not there; nothing of the table was removed",
            root.display(),
            path.display()
        )
        .into());
    }
    let kept = live.chain(removed.iter().filter(|it| *it.1 > cutoff).map(|it| it.0));
    // The log may name a file of this folder by another path, through a link or another mount.
    let elsewhere = kept.clone().filter(|path| !listed.contains(path));
    let kept_names: HashSet<_> = elsewhere.filter_map(|path| path.file_name()).collect();
    let kept: HashSet<_> = kept.map(|path| storage::resolved(path)).collect();
    let mut expired = Vec::new();
    for file in &tree.files {
        let (path, name) = (&file.path, file.path.strip_prefix(root)?);
        let is_data = Format::of(name) == Some(Format::Parquet)
            && !name.iter().any(hive::is_hidden)
            && name.iter().count() == depth + 1
            && hive::folders_of(name).len() == depth;
        let is_old = file.modified() <= cutoff && forgotten_until.is_none_or(|it| it <= cutoff);
        let is_old_change = name.starts_with(CHANGE_FILES)
            && Format::of(name) == Some(Format::Parquet)
            && file.modified() <= cutoff;
        if (removed.contains_key(path) || is_data && is_old || is_old_change)
            && path.file_name().is_some_and(|name| !kept_names.contains(name))
            && !kept.contains(&storage::resolved(path))
            && !belongs_elsewhere(path, root, &tree)?
        {
            expired.push(file.clone());
        }
    }
    Ok(expired)
}

/// Removes the local partition folders that `removed` files have left empty, since their names hold
/// values. A commit that is just putting a file in one makes it again.
pub(super) fn remove_empty_folders(table: &Path, removed: &[PathBuf]) {
    let is_partition = |it: &&Path| {
        it.starts_with(table) && it.file_name().is_some_and(|name| hive::parse(name).is_some())
    };
    for file in removed.iter().filter(|it| !storage::is_remote(it)) {
        // Hadoop keeps a checksum beside each local file.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        std::fs::remove_file(file.with_file_name(format!(".{name}.crc"))).ok();
        let mut folders =
            file.ancestors().skip(1).take_while(|it| *it != table).take_while(is_partition);
        folders.try_for_each(std::fs::remove_dir).ok();
    }
}

/// Whether a folder between the table and the file leads out of the table, or is a table itself.
fn belongs_elsewhere(file: &Path, table: &Path, tree: &Tree) -> Result<bool> {
    for folder in file.ancestors().skip(1).take_while(|folder| *folder != table) {
        let has = |log| tree.names(&folder.join(log)).map(|names| names.is_some());
        if !storage::resolved(folder).starts_with(table) || has(LOG)? || has(METADATA_FOLDER)? {
            return Ok(true);
        }
    }
    Ok(false)
}
