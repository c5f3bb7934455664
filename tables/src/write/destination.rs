//! Where one attempt's files go: into the job's staging folder, or in place in the table's.

use std::io;
use std::path::{Path, PathBuf};

use batchctl_bus::AttemptId;

use crate::storage;
use crate::transaction::{InPlaceName, Placement, Staging};

pub(super) struct Destination {
    staging: Staging,
    placement: Placement,
    task: u32,
    attempt: AttemptId,
    /// The paths within the table that this attempt has left markers for, the earliest first.
    marked: Vec<String>,
}

impl Destination {
    pub(super) fn new(
        staging: Staging,
        placement: Placement,
        task: u32,
        attempt: AttemptId,
    ) -> Self {
        Self { staging, placement, task, attempt, marked: Vec::new() }
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.placement != Placement::Staged
    }

    /// The folder that the names of files are relative to.
    pub(super) fn folder(&self) -> PathBuf {
        match &self.placement {
            Placement::Staged => self.staging.attempts(),
            Placement::InPlace { .. } => self.staging.table.clone(),
            Placement::Untracked { root } => root.clone(),
        }
    }

    /// The path at which to write the file `name`.
    pub(super) fn prepare(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.folder().join(name);
        if self.is_in_place() && !storage::is_remote(&path) {
            std::fs::create_dir_all(storage::parent(&path))?;
        }
        Ok(path)
    }

    /// The name of the attempt's file of this number, which has rows of the folder `partition`.
    pub(super) fn name(&self, file: usize, partition: &str) -> String {
        let (task, attempt, job) = (self.task, self.attempt, self.staging.job);
        match self.placement {
            Placement::Staged => format!("{attempt}-{file}.staged"),
            Placement::InPlace { .. } | Placement::Untracked { .. } => {
                format!("{partition}{}", InPlaceName { task, file, attempt, job })
            }
        }
    }

    /// Runs `complete`, which makes the file `name` appear in its store.
    ///
    /// A file in place gets a marker first, by which the job's clean-up finds it. If that clean-up
    /// has begun by the time that the file is there, the attempt removes its own files.
    pub(super) fn store<T>(
        &mut self,
        name: &str,
        complete: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if !matches!(self.placement, Placement::InPlace { .. }) {
            return complete();
        }
        let stored = self.reserve_table().and_then(|()| self.mark(name)).and_then(|()| complete());
        if self.staging.is_open()? {
            return stored;
        }
        self.remove_own_files()?;
        Err(io::Error::other("the job has ended, or a vacuum has removed its staging folder"))
    }

    fn reserve_table(&mut self) -> io::Result<()> {
        let Placement::InPlace { reserve: Some(folder) } = &self.placement else { return Ok(()) };
        if !self.marked.is_empty() {
            return Ok(());
        }
        let name = format!("{folder}/.batchctl-{}-{}", self.staging.job, self.attempt);
        self.mark(&name)?;
        storage::touch(&self.staging.table.join(name))
    }

    fn mark(&mut self, name: &str) -> io::Result<()> {
        self.marked.push(name.into());
        self.staging.mark(name)
    }

    /// The attempt is about to fail, so no commit can name any of them.
    fn remove_own_files(&mut self) -> io::Result<()> {
        let marked = std::mem::take(&mut self.marked);
        let table: &Path = &self.staging.table;
        // The first may be the table's reservation, which must outlast the others.
        let (first, rest) = marked.split_at(marked.len().min(1));
        for names in [rest, first] {
            storage::remove(names.iter().map(|name| table.join(name)).collect())?;
        }
        storage::remove(marked.iter().map(|name| self.staging.marker(name.as_ref())).collect())
    }
}
