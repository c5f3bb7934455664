//! The files of a Delta log, and what single commits did.
//!
//! The kernel only gives a table's state, and says nothing of the commits behind a checkpoint.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{LOG, Log, placeholders, with_retries};
use crate::{PinnedFile, Result, storage};

/// The name of most files in a log starts with a version of this many digits.
const DIGITS: usize = 20;

/// One line of a commit. Other kinds of action have neither field.
#[derive(Deserialize)]
pub(super) struct Action {
    pub add: Option<FileAction>,
    pub remove: Option<FileAction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FileAction {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
}

/// What a log's folder holds. Each list is in order of version.
#[derive(Default)]
pub(super) struct LogFiles {
    pub commits: Vec<(u64, PinnedFile)>,
    /// They have the names of commits that a vacuum has erased.
    pub placeholders: Vec<PinnedFile>,
    /// A version has several if its checkpoint has parts, or was written in several forms.
    pub checkpoints: Vec<(u64, PinnedFile)>,
    /// Checksums, and summaries of several commits. Each is given with its first version.
    pub derived: Vec<(u64, PinnedFile)>,
    /// The parts of V2 checkpoints.
    pub sidecars: Vec<PinnedFile>,
    /// What writers have begun and not published.
    pub drafts: Vec<PinnedFile>,
}

impl LogFiles {
    pub(super) fn list(table: &Path) -> Result<Self> {
        let (folder, mut files) = (table.join(LOG), Self::default());
        for file in with_retries(|| Ok(storage::files(&folder, true)?))? {
            let name = file.path.strip_prefix(&folder)?.to_string_lossy().into_owned();
            let numbered = name
                .split_at_checked(DIGITS)
                .and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
            match numbered {
                _ if name.contains('#') || name.ends_with(".tmp") => files.drafts.push(file),
                Some((version, ".json")) => files.commits.push((version, file)),
                Some((version, rest)) if rest.starts_with(".checkpoint.") => {
                    files.checkpoints.push((version, file))
                }
                Some((version, rest)) if rest == ".crc" || rest.ends_with(".compacted.json") => {
                    files.derived.push((version, file));
                }
                _ if name.starts_with("_sidecars/") => files.sidecars.push(file),
                _ => {}
            }
        }
        let commits = std::mem::take(&mut files.commits);
        let erased = storage::for_each(table, &commits, |it| placeholders::is_placeholder(&it.1))?;
        for (commit, is_erased) in commits.into_iter().zip(erased) {
            match is_erased {
                true => files.placeholders.push(commit.1),
                false => files.commits.push(commit),
            }
        }
        Ok(files)
    }

    /// The first and the last version that can be read.
    pub(super) fn versions(&self) -> Option<(u64, u64)> {
        let last =
            self.commits.last().into_iter().chain(self.checkpoints.last()).map(|it| it.0).max()?;
        // From this commit on, none is missing.
        let unbroken = self.commits.chunk_by(|one, next| one.0 + 1 == next.0).next_back();
        let first = match unbroken.map_or(last, |commits| commits[0].0) {
            0 => 0,
            start => self.checkpoints.iter().map(|it| it.0).find(|it| it + 1 >= start)?,
        };
        Some((first, last))
    }
}

pub(super) fn path(table: &Path, version: u64) -> PathBuf {
    table.join(LOG).join(format!("{version:0DIGITS$}.json"))
}

fn lines<'a, T: DeserializeOwned + 'a>(
    commit: &'a Path,
    json: &'a [u8],
) -> impl Iterator<Item = Result<T>> + 'a {
    let actions = serde_json::Deserializer::from_slice(json).into_iter();
    actions
        .map(|it| it.map_err(|error| format!("cannot read {}: {error}", commit.display()).into()))
}

/// The files that `version` of the table added, or `None` if the log has no such commit.
pub(super) fn added_by(log: &Log, version: u64) -> Result<Option<HashSet<PathBuf>>> {
    let commit = path(&log.root, version);
    let json = storage::found(storage::read_all(&commit))?;
    let Some(json) = json.filter(|it| *it != placeholders::CONTENT) else { return Ok(None) };
    let adds = lines(&commit, &json).filter_map(|it| it.map(|it: Action| it.add).transpose());
    adds.map(|add| Ok(log.path_or_url(&add?.path))).collect::<Result<_>>().map(Some)
}

/// The files that `commit` removed, each with the time. One that gives none has the commit's.
pub(super) fn removed_by(commit: &PinnedFile) -> Result<Vec<(String, i64)>> {
    let json = storage::read(&commit.path, 0..commit.size)?;
    let removes =
        lines(&commit.path, &json).filter_map(|it| it.map(|it: Action| it.remove).transpose());
    let removal = |FileAction { path, deletion_timestamp }| {
        (path, deletion_timestamp.unwrap_or(commit.modified().timestamp_millis()))
    };
    removes.map(|it| it.map(removal)).collect()
}

/// The `commitInfo` of `commit`. It is empty if there is none.
pub(super) fn info(commit: &PinnedFile) -> Result<BTreeMap<String, Value>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        commit_info: Option<BTreeMap<String, Value>>,
    }
    let json = storage::read(&commit.path, 0..commit.size)?;
    let info =
        lines(&commit.path, &json).find_map(|it| it.map(|it: Line| it.commit_info).transpose());
    Ok(info.transpose()?.unwrap_or_default())
}
