//! Creating, altering, renaming and dropping a warehouse's tables and views.

use std::fs;

use batchctl_job::engine::invalid;
use batchctl_runtime::Failure;

use super::definitions::{TableRecord, ViewRecord, has_log};
use super::log::{Pending, Record, State};
use super::{Slot, Warehouse};
use crate::catalog::{CatalogEntry, TableName};
use crate::formats::folder::{self, Folder};
use crate::transaction::WriteSupport;
use crate::{Result, storage};

impl Warehouse {
    /// Readies a name for a sink's commit: it finishes a drop that was cut short, and settles
    /// whatever was [announced](Self::announce), which that commit must not bring into effect.
    pub fn settle(&self, name: &TableName) -> Result<(), Failure> {
        self.slot(name).and_then(|it| it.settle()).map_err(invalid)
    }

    /// Whether the folder of a name that stands for nothing has files. If not, the name will stand
    /// for the table that is committed there.
    pub fn is_occupied(&self, name: &TableName) -> Result<bool, Failure> {
        self.slot(name).and_then(|it| it.is_occupied()).map_err(invalid)
    }

    /// Whether the name was dropped, and its folder keeps the files of an external table.
    pub fn is_hidden(&self, name: &TableName) -> Result<bool, Failure> {
        Ok(self.slot(name).and_then(|it| it.log.latest()).map_err(invalid)?.state == State::Hidden)
    }

    /// The key under which the table or the view was made.
    pub fn creator(&self, name: &TableName) -> Result<Option<String>, Failure> {
        let record = self.slot(name).and_then(|it| it.in_effect(it.log.latest()?));
        Ok(record.map_err(invalid)?.creator)
    }

    /// The name gets this definition as soon as a commit replaces all of the table's plain files.
    pub fn announce(
        &self,
        name: &TableName,
        table: &TableRecord,
        creator: Option<&str>,
    ) -> Result<(), Failure> {
        let slot = self.slot(name).map_err(invalid)?;
        slot.settle().map_err(invalid)?;
        let announce = |old| {
            let commit = folder::next_commit(slot.path_of(table))?;
            let pending =
                Pending { table: table.clone(), commit, creator: creator.map(Into::into) };
            Ok(Some(Record { pending: Some(pending), ..slot.in_effect(old)? }))
        };
        slot.log.update(announce).map(drop).map_err(invalid)
    }

    /// `false` if the name is taken, unless it `replaces` that.
    pub fn define_table(
        &self,
        name: &TableName,
        table: &TableRecord,
        replaces: bool,
        creator: Option<&str>,
    ) -> Result<bool, Failure> {
        let (slot, state) = (self.slot(name), State::Table(table.clone()));
        slot.and_then(|it| it.define(state, |_| replaces, creator)).map_err(invalid)
    }

    /// `false` if the name is taken, unless that is by a view which it `replaces`.
    pub fn define_view(
        &self,
        name: &TableName,
        view: &ViewRecord,
        replaces: bool,
        creator: Option<&str>,
    ) -> Result<bool, Failure> {
        let gives_way = |old: &CatalogEntry| replaces && matches!(old, CatalogEntry::View(_));
        let (slot, state) = (self.slot(name), State::View(view.clone()));
        slot.and_then(|it| it.define(state, gives_way, creator)).map_err(invalid)
    }

    /// Changes a table's record. `change` is called again if another process has changed it too.
    pub fn alter<E: From<Failure>>(
        &self,
        name: &TableName,
        change: impl Fn(&mut TableRecord) -> Result<(), E>,
    ) -> Result<(), E> {
        let (slot, mut outcome) = (self.slot(name).map_err(invalid)?, Ok(()));
        slot.settle().map_err(invalid)?;
        let alter = |old| {
            let mut record = slot.in_effect(old)?;
            let State::Table(table) = &mut record.state else {
                return Err(format!("the table `{}` was dropped meanwhile", name.name).into());
            };
            outcome = change(table);
            Ok(outcome.is_ok().then_some(record))
        };
        slot.log.update(alter).map_err(invalid)?;
        outcome
    }
}

impl Slot {
    fn settle(&self) -> Result<()> {
        self.log.update(|old| {
            if old.state != State::Dropping {
                // A commit that is decided must not come into sight after its definition has gone.
                if let Some(pending) = &old.pending {
                    Folder.finish_commit(self.path_of(&pending.table))?;
                }
                return self.in_effect(old).map(Some);
            }
            self.remove_folder()?;
            Ok(Some(Record::default()))
        })?;
        Ok(())
    }

    fn is_occupied(&self) -> Result<bool> {
        self.settle()?;
        if self.folder.is_file() || !storage::files(&self.folder, false)?.is_empty() {
            return Ok(true);
        }
        self.log.update(|old| Ok((old.state == State::Hidden).then(Record::default)))?;
        Ok(false)
    }

    fn define(
        &self,
        state: State,
        gives_way: impl Fn(&CatalogEntry) -> bool,
        creator: Option<&str>,
    ) -> Result<bool> {
        self.settle()?;
        let new = Record { state, creator: creator.map(Into::into), pending: None };
        self.log
            .update(|old| Ok(self.entry(old)?.is_none_or(|it| gives_way(&it)).then(|| new.clone())))
    }

    /// The name is gone before any file is, so that nobody reads a part of the table.
    pub(super) fn drop_entry(&self) -> Result<bool> {
        let was_there = self.log.update(|old| {
            Ok(match self.entry(old)? {
                None => None,
                Some(CatalogEntry::Recorded { table, .. }) if table.location.is_some() => {
                    Some(self.without_entry()?)
                }
                Some(CatalogEntry::View(_) | CatalogEntry::Table { is_managed: false, .. }) => {
                    Some(self.without_entry()?)
                }
                Some(_) => Some(Record::of(State::Dropping)),
            })
        })?;
        if self.log.latest()?.state == State::Dropping {
            self.settle()?;
        }
        Ok(was_there)
    }

    /// An external table may be in the name's own folder, and must not come back as a managed one.
    fn without_entry(&self) -> Result<Record> {
        let has_files = folder::discovery::is_there(&self.folder)?;
        Ok(Record::of(if has_files { State::Hidden } else { State::Unrecorded }))
    }

    fn remove_folder(&self) -> Result<()> {
        if storage::is_remote(&self.folder) {
            return Ok(storage::remove_remote_folder(&self.folder)?);
        }
        // A link is removed, and not followed.
        storage::found(fs::remove_dir_all(&self.folder))
            .map_err(storage::cannot("remove", &self.folder))?;
        Ok(())
    }

    /// If it is cut short, both names may be left, and one of them has all the rows.
    pub(super) fn move_to(&self, to: &Self) -> Result<()> {
        self.settle()?;
        let mut record = self.log.latest()?;
        let moved_format = match self.entry(record.clone())?.ok_or("the table is gone")? {
            CatalogEntry::Table { format, is_managed: true, .. } => Some(format),
            // Whoever wrote it by its path will look for it there.
            CatalogEntry::Table { path, format, .. } if has_log(format) => {
                let table = TableRecord { location: Some(path), ..TableRecord::new(format) };
                record.state = State::Table(table);
                None
            }
            CatalogEntry::Table { path, .. } => {
                return Err(format!(
                    "the files at {} were written by their path; to give them another name, use CREATE TABLE ... LOCATION",
                    path.display()
                ).into());
            }
            CatalogEntry::Recorded { table, .. } => {
                table.location.is_none().then_some(table.format)
            }
            CatalogEntry::View(_) => None,
        };
        let is_remote = storage::is_remote(&self.folder) || storage::is_remote(&to.folder);
        // An object store cannot rename a folder.
        if moved_format.is_some_and(|it| is_remote || it.traits().is_tied_to_folder) {
            return Err(format!(
                "renaming the table at {} is not supported, since its folder cannot be moved; copy it with CREATE TABLE ... AS SELECT",
                self.folder.display()
            ).into());
        } else if moved_format.is_some() && to.is_occupied()? {
            return Err(format!("{} already has files", to.folder.display()).into());
        }
        let is_recorded = record.state != State::Unrecorded;
        if is_recorded && !to.define(record.state, |_| false, None)? {
            return Err("another table has just taken the new name".into());
        }
        if moved_format.is_some() && self.folder.exists() {
            let parent = storage::parent(&to.folder);
            let moved =
                fs::create_dir_all(parent).and_then(|()| fs::rename(&self.folder, &to.folder));
            if moved.is_err() && is_recorded {
                to.log.update(|_| to.without_entry().map(Some))?;
            }
            moved
                .and_then(|()| storage::sync(parent))
                .map_err(storage::cannot("move", &self.folder))?;
        }
        self.log.update(|_| self.without_entry().map(Some)).map(drop)
    }
}
