//! A table's folder: whether a table may be created there, and putting a job's files in it.

use std::fs;
use std::path::{Path, PathBuf};

use super::DATA;
use crate::formats::iceberg::metadata::Metadata;
use crate::formats::iceberg::pointer::folder::{METADATA, RESERVATION};
use crate::formats::iceberg::pointer::{self, Pointer};
use crate::formats::iceberg::storage::{location_of, path_of};
use crate::transaction::{NewFile, PendingCommit, job_in_name};
use crate::{Result, storage};

use super::manifest_files::job_of;

/// The folders of other formats' logs, which would not learn of a commit.
const OTHER_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta"), (".hoodie", "Hudi")];

/// The table's current metadata, or `None` if a table may be created at its path.
pub(super) fn current_or_vacant(path: &Path) -> Result<Option<Metadata>> {
    if let Some(current) = pointer::current(path)? {
        return Ok(Some(current));
    } else if path.is_file() {
        return Err(format!("{} already exists, and is a file", path.display()).into());
    }
    check_has_no_other_log(path)?;
    let is_of_a_creator = |file: &Path| {
        let folder = storage::parent(file);
        folder == path.join(DATA) && job_in_name(file).is_some()
            || folder == path.join(METADATA) && job_of(file).is_some()
    };
    if storage::files(path, false)?.iter().all(|file| is_of_a_creator(&file.path)) {
        return Ok(None);
    }
    // A rival may have created the table since.
    let taken = || format!("{} already exists, and is no Iceberg table", path.display());
    Ok(Some(pointer::current(path)?.ok_or_else(taken)?))
}

pub(super) fn check_has_no_other_log(path: &Path) -> Result<()> {
    for (name, _) in storage::found(storage::entries(path))?.unwrap_or_default() {
        if let Some((_, format)) = OTHER_LOGS.iter().find(|(log, _)| *log == name) {
            return Err(format!("{} has the log of a {format} table", path.display()).into());
        }
    }
    Ok(())
}

/// That of a table which is to be created at `path`. A catalog chooses its own later.
pub(super) fn new_location(path: &Path) -> String {
    if Pointer::of(path) == Pointer::Catalog { "/".into() } else { location_of(path) }
}

pub(super) fn name_in_table(commit: &PendingCommit, file: &NewFile) -> String {
    if commit.spec.in_place { file.path.clone() } else { format!("{DATA}/{}", file.path) }
}

/// Sees to it that the files are whole and in the table's folder, which is at `location`.
pub(super) fn place(
    commit: &PendingCommit,
    location: &str,
    files: &[NewFile],
    is_new: bool,
) -> Result<()> {
    commit.check_files(files)?;
    let (root, files) = (path_of(location)?, Vec::from_iter(files.iter().filter(|it| it.rows > 0)));
    if commit.staging.is_absent() {
        storage::for_each(&root, &files, |file| {
            let path = root.join(&file.path);
            match storage::found(storage::stat(&path))? {
                Some(stored) if stored.size == file.bytes => Result::<()>::Ok(()),
                _ => Err(format!("{} is not whole", path.display()).into()),
            }
        })?;
    } else if !commit.spec.in_place {
        if is_new {
            // From here on, no reader takes the folder for one of plain files.
            fs::create_dir_all(root.join(METADATA)).map_err(storage::cannot("write", &root))?;
            storage::touch(&reservation(commit))?;
        }
        storage::for_each(&root, &files, |file| {
            let path = root.join(name_in_table(commit, file));
            storage::link(&commit.staged_path(file), &path, file.bytes)
        })?;
    }
    if !files.is_empty() {
        storage::sync(&root.join(DATA))?;
    }
    Ok(storage::sync(storage::parent(&root))
        .and_then(|()| storage::found(storage::sync(&root)))
        .map(drop)?)
}

/// For once the table has metadata, by which readers know it.
pub(super) fn end_reservation(commit: &PendingCommit) {
    if !commit.spec.in_place {
        storage::remove(vec![reservation(commit)]).ok();
    }
}

fn reservation(commit: &PendingCommit) -> PathBuf {
    commit.table().join(format!("{METADATA}/{RESERVATION}{}", commit.job()))
}
