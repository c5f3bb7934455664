//! A job's staging folder for one table, which tracks all that the job has not yet committed.
//!
//! On a file system it is a hidden folder beside the table, so that the table's folder can be
//! swapped. In an object store it is inside the table's. A table of a REST catalog has none:
//! storage finds nothing below its locator.
//!
//! | Name | Is |
//! |---|---|
//! | `attempts/` | The files that tasks have staged |
//! | `placed/<name>.staged` | A marker for a file that a task writes in place. It holds the file's path |
//! | `version-<format>-<number>-<id>` | A record that the job may create this version of the table |
//! | `open` | In an object store, there from the job's start until its clean-up |
//! | `closed` | There while its files are being removed |
//!
//! Writers and commits first leave their marker or record, and then check that the folder is open.
//! A clean-up first closes it, and then looks for those. So one of the two always sees the other.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use batchctl_bus::JobId;
use batchctl_job::Format;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::storage;

/// The folder within a table for batchctl's own files.
pub(crate) const METADATA_FOLDER: &str = "_batchctl";

const PREFIX: &str = ".batchctl-";
const PLACED: &str = "placed";
const MARKER_SUFFIX: &str = ".staged";
const OPEN: &str = "open";
const CLOSED: &str = "closed";
const REMOVED: &str = "removed";

/// The staging folder of one job for one table.
pub(crate) struct Staging {
    pub job: JobId,
    pub table: PathBuf,
    pub root: PathBuf,
}

/// One try of a job to create a version of its table.
pub(crate) struct CommitAttempt {
    pub format: Format,
    pub version: u64,
    pub time: Option<DateTime<Utc>>,
}

impl Staging {
    pub(crate) fn new(job: JobId, table: &Path) -> Self {
        // A rename would replace a symbolic link, and not fill the folder that it points to.
        let table = storage::resolved(table);
        let (folder, suffix) = location(&table);
        Self { job, root: folder.join(format!("{PREFIX}{job}{suffix}")), table }
    }

    /// Those of every job that has one for `table`.
    pub(crate) fn all(table: &Path) -> io::Result<Vec<Self>> {
        let (folder, suffix) = location(&storage::resolved(table));
        let staging = |(name, _): (String, bool)| {
            let name = name.trim_end_matches(&format!(".{REMOVED}"));
            let job = name.strip_prefix(PREFIX)?.strip_suffix(&suffix)?.parse().ok()?;
            Some(Self::new(job, table))
        };
        let entries = storage::found(storage::entries(&folder))?;
        let mut all = Vec::new();
        for staging in entries.into_iter().flatten().filter_map(staging) {
            // Some S3 servers go on listing a folder after its last object is gone.
            if !storage::is_remote(table) || !storage::files(&staging.root, true)?.is_empty() {
                all.push(staging);
            }
        }
        Ok(all)
    }

    /// Holds every attempt's staged files, under names that no glob for a format finds.
    pub(crate) fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    /// A new folder, to take the place of one in the table. It fails once staging is removed.
    pub(crate) fn new_assembly(&self) -> io::Result<PathBuf> {
        let folder = self.root.join(Uuid::now_v7().to_string());
        fs::create_dir(&folder).map_err(storage::cannot("write", &folder))?;
        Ok(folder)
    }

    /// Whether the table is a catalog's, whose bucket may take no files but the table's own.
    pub(crate) fn is_absent(&self) -> bool {
        !storage::can_hold_files(&self.table)
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        match storage::is_remote(&self.root) {
            _ if self.is_absent() => Ok(()),
            true => storage::touch(&self.root.join(OPEN)),
            false => {
                fs::create_dir_all(self.attempts()).map_err(storage::cannot("write", &self.table))
            }
        }
    }

    /// Whether files that were written in place can still be committed.
    pub(crate) fn is_open(&self) -> io::Result<bool> {
        let names = self.names()?;
        Ok(names.iter().any(|name| name == OPEN) && !names.iter().any(|name| name == CLOSED))
    }

    pub(crate) fn is_closed(&self) -> io::Result<bool> {
        Ok(self.names()?.iter().any(|name| name == CLOSED))
    }

    /// Stops the job's writers and any new try to commit. Gives false if nothing is staged.
    pub(crate) fn close(&self) -> io::Result<bool> {
        let closed = self.root.join(CLOSED);
        if !storage::is_remote(&self.root) {
            // A rename needs no room, and the job may have failed for a full disk.
            return match storage::found(fs::rename(self.attempts(), &closed)) {
                Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => {
                    Err(storage::cannot("remove", &self.root)(error))
                }
                _ => Ok(true),
            };
        } else if self.names()?.is_empty() {
            return Ok(false);
        }
        storage::touch(&closed).map(|()| true)
    }

    /// The marker of a file. No two of a job's files share a name, and all have the job's id in it,
    /// which is left out because some S3 servers take only short keys.
    pub(crate) fn marker(&self, file: &Path) -> PathBuf {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_start_matches(PREFIX).replace(&self.job.to_string(), "");
        self.root.join(PLACED).join(format!("{name}{MARKER_SUFFIX}"))
    }

    /// It must come before `path`, within the table, is written in place.
    pub(crate) fn mark(&self, path: &str) -> io::Result<()> {
        storage::create(&self.marker(path.as_ref()), path.into(), &self.root).map(drop)
    }

    pub(crate) fn markers(&self) -> io::Result<Vec<PathBuf>> {
        let markers = storage::files(&self.root.join(PLACED), true)?;
        Ok(markers.into_iter().map(|marker| marker.path).collect())
    }

    /// The files that `markers` name. Some may never have been written. A marker that is gone was
    /// removed after its file.
    pub(crate) fn marked_files(&self, markers: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let read = |marker: &PathBuf| storage::found(storage::read_all(marker));
        let paths = storage::for_each(&self.root, markers, read)?.into_iter().flatten();
        paths
            .map(|it| Ok(self.table.join(str::from_utf8(&it).map_err(io::Error::other)?)))
            .collect()
    }

    /// Records that a commit is about to try to create `version`. Gives the record's path.
    pub(super) fn record_attempt(&self, format: Format, version: u64) -> io::Result<PathBuf> {
        let path =
            self.root.join(format!("version-{format}-{version}-{}", Uuid::now_v7().simple()));
        match storage::is_remote(&path) {
            true => storage::touch(&path)?,
            // It only matters while the job's processes are running, so it is not synced.
            false => drop(File::create(&path).map_err(storage::cannot("write", &path))?),
        }
        Ok(path)
    }

    /// The job's tries to create a version.
    pub(crate) fn commit_attempts(&self) -> io::Result<Vec<CommitAttempt>> {
        let mut attempts = Vec::new();
        for name in self.names()? {
            if let ["version", format, version, id] = name.split('-').collect::<Vec<_>>()[..] {
                attempts.push(CommitAttempt {
                    format: serde_json::from_value(format.into())?,
                    version: version.parse().map_err(io::Error::other)?,
                    time: time_of(id.parse().map_err(io::Error::other)?),
                });
            }
        }
        Ok(attempts)
    }

    /// When the job was submitted.
    pub(crate) fn job_time(&self) -> Option<DateTime<Utc>> {
        time_of(Uuid::from_bytes(*self.job.as_bytes()))
    }

    /// After this, no late step of the job's commit can change the table.
    pub(crate) fn remove(&self) -> io::Result<()> {
        if self.is_absent() {
            return Ok(());
        } else if storage::is_remote(&self.root) {
            // A marker that outlived the record of its commit would get its file removed.
            let (placed, closed) = (self.root.join(PLACED), self.root.join(CLOSED));
            let paths = storage::files(&self.root, true)?.into_iter().map(|file| file.path);
            let (markers, rest): (Vec<_>, Vec<_>) = paths.partition(|it| it.starts_with(&placed));
            storage::remove(markers)?;
            storage::remove(rest.into_iter().filter(|path| *path != closed).collect())?;
            return storage::remove_remote_folder(&self.root);
        }
        // Moved away first, so that a replaced leader cannot publish a half-removed folder.
        let moved = self.root.with_extension(REMOVED);
        fs::remove_dir_all(&moved).ok();
        storage::found(fs::rename(&self.root, &moved))
            .map_err(storage::cannot("remove", &self.root))?;
        fs::remove_dir_all(&moved).ok();
        Ok(())
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = storage::found(storage::entries(&self.root))?;
        Ok(entries.into_iter().flatten().map(|(name, _)| name).collect())
    }
}

fn time_of(id: Uuid) -> Option<DateTime<Utc>> {
    let (seconds, _) = id.get_timestamp()?.to_unix();
    DateTime::from_timestamp(seconds as i64, 0)
}

/// The folder that holds a table's staging folders, and what their names end in.
fn location(table: &Path) -> (PathBuf, String) {
    if storage::is_remote(table) {
        return (table.join(METADATA_FOLDER), String::new());
    }
    // A checksum keeps the name short, and apart from the job's other destinations.
    let name = table.file_name().unwrap_or_default().as_encoded_bytes();
    (storage::parent(table).into(), format!("-{:08x}", crc32fast::hash(name)))
}
