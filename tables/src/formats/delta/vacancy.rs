//! Whether a table may be created at a path, while other jobs may be creating it too.

use std::path::Path;

use super::{CLAIM, LOG, Log};
use crate::transaction::InPlaceName;
use crate::{Result, storage};

/// The table's latest version, or `None` if a table may be created at its path.
pub(super) fn latest_or_vacant(table: &Path) -> Result<Option<Log>> {
    let path = table.display();
    if table.is_file() {
        return Err(format!("{path} already exists, and is a file").into());
    } else if let Some(log) = Log::latest(table)? {
        return Ok(Some(log));
    }
    // Files and logs of other jobs come and go, so a refusal is only believed the second time.
    if is_vacant(table)? {
        return Ok(None);
    }
    match Log::latest(table)? {
        None if !is_vacant(table)? => {
            Err(format!("{path} already exists, and is no Delta table").into())
        }
        log => Ok(log),
    }
}

/// Whether a folder with no commit holds no files but those of jobs that are creating the table.
fn is_vacant(table: &Path) -> Result<bool> {
    // Such a job marks the folder before it adds any file, so the files are looked at first.
    let files = storage::files(table, false);
    if !storage::is_remote(table) {
        return Ok(table.join(LOG).exists() || files?.is_empty());
    }
    let files = files?;
    Ok(files.is_empty()
        || files.iter().all(|file| InPlaceName::matches(&file.path))
            && !storage::entries(&table.join(LOG))?.is_empty()
        || storage::found(storage::stat(&table.join(CLAIM)))?.is_some())
}

/// Whether a rival has created the table. Fails if the log holds only the remains of another.
pub(super) fn has_commit_or_refuse(table: &Path) -> Result<bool> {
    let folder = table.join(LOG);
    let entries = storage::found(storage::entries(&folder))?.unwrap_or_default();
    // Writers give their temporary files a dot in front, or `#` and a number behind.
    let is_part_of_log = |(name, is_folder): &&(String, bool)| {
        !is_folder && !name.starts_with('.') && !name.contains('#')
    };
    match entries.iter().find(is_part_of_log) {
        None => Ok(false),
        Some(_) if Log::latest(table)?.is_some() => Ok(true),
        Some((name, _)) => Err(format!(
            "{} has {name} but no commit; remove what is left of that table, or choose another path",
            folder.display()
        )
        .into()),
    }
}
