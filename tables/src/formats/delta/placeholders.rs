//! What stands in the place of a recent commit that a vacuum has erased.
//!
//! A writer commits by creating the file after the last one that it has seen. If a vacuum had freed
//! that name, the writer would succeed, and no reader would ever see its rows. So the name stays
//! taken, by a file whose actions no program can parse: a writer that checks it for conflicts and a
//! reader that replays it must both fail, since what it did is no longer known.

use chrono::{DateTime, Duration, Utc};
use uuid::Uuid;

use crate::{PinnedFile, Result, storage};

/// No write is taken to last longer than this, if that is also longer than the vacuum's age.
const LONGEST_WRITE: Duration = Duration::days(1);

/// The first line is all that a table's history shows.
pub(super) const CONTENT: &[u8] =
    br#"{"commitInfo":{"operation":"ERASED BY VACUUM","operationParameters":{}}}
{"add":"erased by a vacuum"}
{"remove":"erased by a vacuum"}
{"txn":"erased by a vacuum"}
{"metaData":"erased by a vacuum"}
{"protocol":"erased by a vacuum"}
"#;

/// Whether a writer that has not seen this commit may still be running.
pub(super) fn is_needed_for(commit: &PinnedFile, now: DateTime<Utc>) -> bool {
    commit.modified() > now - LONGEST_WRITE
}

/// One that another vacuum has just removed counts too.
pub(super) fn is_placeholder(commit: &PinnedFile) -> Result<bool> {
    Ok(commit.size == CONTENT.len() as u64
        && storage::found(storage::read_all(&commit.path))?.is_none_or(|it| it == CONTENT))
}

/// It keeps the commit's time where it can, since readers take that for the time of its version.
pub(super) fn put_in_place_of(commit: &PinnedFile) -> Result<()> {
    let draft = commit.path.with_file_name(format!(".{}.tmp", Uuid::now_v7()));
    Ok(storage::replace(&commit.path, CONTENT, &draft, commit.modified().into())?)
}
