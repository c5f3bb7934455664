//! Whether a table was created by its name in a warehouse. Only such a table is deleted by a drop.
//!
//! The mark is in the table's own folder, so that it moves and goes with the table, and no later
//! table at the same path inherits it. It follows the commit, so a crash can only spare a table.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::transaction::METADATA_FOLDER;
use crate::{formats, storage};

fn mark(table: &Path) -> PathBuf {
    table.join(METADATA_FOLDER).join("managed")
}

pub(crate) fn is_managed(table: &Path) -> io::Result<bool> {
    Ok(storage::found(storage::stat(&mark(table)))?.is_some())
}

/// False if there is no telling.
pub(super) fn has_one_commit(table: &Path) -> bool {
    match formats::describe(table) {
        Ok(Some(_)) => formats::commits(table, 2).is_ok_and(|it| it.len() < 2),
        Ok(None) => formats::folder::next_commit(table).is_ok_and(|it| it < 2),
        Err(_) => false,
    }
}

/// The job has committed by now, so it must not fail for this.
pub(super) fn mark_as_managed(table: &Path) {
    if !storage::is_remote(table) {
        fs::create_dir(table.join(METADATA_FOLDER)).ok();
    }
    if let Err(error) = storage::touch(&mark(table)) {
        tracing::warn!(%error, "the new table counts as external, so dropping it will keep its files");
    }
}
