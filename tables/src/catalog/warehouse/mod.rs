//! A folder of tables in Spark's layout, `DATABASE.db/TABLE`, with no service.
//!
//! A folder that holds a table is one. Whatever else a name stands for is in its records.
//!
//! - `definitions`: what is recorded. `log`: how. `changes`: creating, renaming and dropping tables.

mod changes;
pub(super) mod definitions;
mod log;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use batchctl_job::engine::{fold_case, invalid};
use batchctl_runtime::Failure;

use self::definitions::{DatabaseRecord, TableRecord};
use self::log::{Log, Record, State};
use super::{Catalog, CatalogEntry, TableName};
use crate::commit::is_managed;
use crate::formats::folder::{self, discovery};
use crate::formats::{IN_CATALOGS, describe};
use crate::{Format, Result, storage};

pub const DEFAULT_DATABASE: &str = "default";

/// No name has a dot, so this is no table's folder.
const RECORDS: &str = "_batchctl.catalog";

const MAX_NAME_BYTES: usize = 128;

pub struct Warehouse {
    root: PathBuf,
    /// The layout of Iceberg's Hadoop catalog, `DATABASE/TABLE`, in which a table makes its database.
    is_hadoop: bool,
}

/// Whether a table or a database of a warehouse may be called so. Such a name is one plain folder's.
pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
}

fn checked(name: &str) -> Result<String> {
    match is_valid_name(name) {
        true => Ok(fold_case(name)),
        false => Err(format!(
            "`{name:.200}` is no name for a table or a database, which has only letters, digits and _"
        )
        .into()),
    }
}

fn subfolders(folder: &Path) -> Result<impl Iterator<Item = String> + use<>> {
    let entries = storage::found(storage::entries(folder))?.into_iter().flatten();
    Ok(entries.filter(|it| it.1).map(|it| it.0))
}

/// Another writer may have spelt it with capitals.
fn child(parent: &Path, name: &str) -> Result<PathBuf> {
    if discovery::is_there(&parent.join(name))? {
        return Ok(parent.join(name));
    }
    let spelt = subfolders(parent)?.find(|it| it.eq_ignore_ascii_case(name));
    Ok(parent.join(spelt.as_deref().unwrap_or(name)))
}

/// The one part of a database's name, if there can be such a database.
fn database_in(namespace: &[String]) -> Option<String> {
    match namespace {
        [name] => checked(name).ok(),
        _ => None,
    }
}

/// Where one table's name leads.
struct Slot {
    log: Log,
    /// That of the table, unless it is external.
    folder: PathBuf,
}

impl Slot {
    fn path_of<'a>(&'a self, table: &'a TableRecord) -> &'a Path {
        table.location.as_deref().unwrap_or(&self.folder)
    }

    /// `record` with nothing pending.
    fn in_effect(&self, record: Record) -> Result<Record> {
        Ok(match record.pending {
            Some(it) if folder::was_replaced_since(self.path_of(&it.table), it.commit)? => {
                Record { state: State::Table(it.table), creator: it.creator, pending: None }
            }
            _ => Record { pending: None, ..record },
        })
    }

    fn entry(&self, record: Record) -> Result<Option<CatalogEntry>> {
        Ok(match self.in_effect(record)?.state {
            State::Table(table) => {
                let path = self.path_of(&table).to_owned();
                Some(CatalogEntry::Recorded { path, table: Box::new(table) })
            }
            State::View(view) => Some(CatalogEntry::View(Box::new(view))),
            State::Unrecorded => {
                let Some(format) = self.format_found()? else { return Ok(None) };
                let (path, is_managed) = (self.folder.clone(), is_managed(&self.folder)?);
                Some(CatalogEntry::Table { path, format, is_managed })
            }
            State::Hidden | State::Dropping | State::Database(_) => None,
        })
    }

    /// Plain files count only if a job has committed them, since others may be of any kind.
    fn format_found(&self) -> Result<Option<Format>> {
        if self.folder.is_file() || !discovery::is_there(&self.folder)? {
            return Ok(None);
        } else if let Some(table) = describe(&self.folder).map_err(|it| it.message)? {
            return Ok(Some(table.format));
        }
        Ok(folder::is_parquet_table(&self.folder)?.then_some(Format::Parquet))
    }
}

impl Warehouse {
    /// `root` is absolute. Nothing is read or made yet.
    pub(super) fn new(root: PathBuf, is_hadoop: bool) -> Self {
        Self { root, is_hadoop }
    }

    /// With its `location` always set.
    pub fn database(&self, namespace: &[String]) -> Result<Option<DatabaseRecord>, Failure> {
        database_in(namespace).map_or(Ok(None), |it| self.find_database(&it)).map_err(invalid)
    }

    /// `false` if it was there already, unless it was made under the key `creator`.
    pub fn create_database(
        &self,
        namespace: &[String],
        database: &DatabaseRecord,
        creator: Option<&str>,
    ) -> Result<bool, Failure> {
        let name = checked(&namespace.join(".")).map_err(invalid)?;
        let create = |old: Record| {
            if self.database_of(&name, &old)?.is_some() {
                return Ok((creator.is_some() && old.creator.as_deref() == creator).then_some(old));
            }
            // What is in its folder already is not the database's to show, or to delete.
            if let Some(folder) = &database.location {
                for table in subfolders(folder)?.filter_map(|it| checked(&it).ok()) {
                    let log = self.slot_in(&name, folder, &table)?.log;
                    log.update(|_| Ok(Some(Record::of(State::Hidden))))?;
                }
            }
            let state = State::Database(database.clone());
            Ok(Some(Record { state, creator: creator.map(Into::into), pending: None }))
        };
        self.database_log(&name).update(create).map_err(invalid)
    }

    fn database_log(&self, name: &str) -> Log {
        Log(self.root.join(RECORDS).join(format!("{name}.db")))
    }

    fn suffix(&self) -> &'static str {
        if self.is_hadoop { "" } else { ".db" }
    }

    fn find_database(&self, name: &str) -> Result<Option<DatabaseRecord>> {
        self.database_of(name, &self.database_log(name).latest()?)
    }

    fn database_of(&self, name: &str, record: &Record) -> Result<Option<DatabaseRecord>> {
        if name == DEFAULT_DATABASE && !self.is_hadoop {
            let (location, comment) = (Some(self.root.clone()), Some("default database".into()));
            return Ok(Some(DatabaseRecord { location, comment, ..Default::default() }));
        }
        let folder = child(&self.root, &format!("{name}{}", self.suffix()))?;
        let database = match &record.state {
            State::Database(database) => database.clone(),
            State::Unrecorded if discovery::is_there(&folder)? => DatabaseRecord::default(),
            _ => return Ok(None),
        };
        Ok(Some(DatabaseRecord { location: database.location.or(Some(folder)), ..database }))
    }

    /// `None` if there is no such database.
    fn folder_of(&self, database: &str) -> Result<Option<PathBuf>> {
        let folder = self.find_database(database)?.and_then(|it| it.location);
        Ok(folder.or_else(|| self.is_hadoop.then(|| self.root.join(database))))
    }

    fn slot_in(&self, database: &str, folder: &Path, name: &str) -> Result<Slot> {
        let log = Log(self.root.join(RECORDS).join(database).join(name));
        Ok(Slot { log, folder: child(folder, name)? })
    }

    /// `None` if no table can have this name.
    fn find_slot(&self, table: &TableName) -> Result<Option<Slot>> {
        let Some((database, name)) = database_in(&table.namespace).zip(checked(&table.name).ok())
        else {
            return Ok(None);
        };
        self.folder_of(&database)?.map(|it| self.slot_in(&database, &it, &name)).transpose()
    }

    fn slot(&self, table: &TableName) -> Result<Slot> {
        checked(&table.name)?;
        let missing = || format!("there is no database `{}`", table.namespace.join("."));
        Ok(self.find_slot(table)?.ok_or_else(missing)?)
    }

    fn list_databases(&self) -> Result<Vec<String>> {
        let named = |folder: &Path, suffix: &'static str| -> Result<Vec<String>> {
            Ok(subfolders(folder)?
                .filter_map(|it| checked(it.strip_suffix(suffix)?).ok())
                .collect())
        };
        let mut names = BTreeSet::from([DEFAULT_DATABASE.to_owned()]);
        names.extend(named(&self.root, self.suffix())?);
        names.extend(named(&self.root.join(RECORDS), ".db")?);
        let found = |name: String| self.find_database(&name).map(|it| it.map(|_| name)).transpose();
        names.into_iter().filter_map(found).collect()
    }

    fn list_tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let Some(database) = database_in(namespace) else { return Ok(Vec::new()) };
        let Some(folder) = self.folder_of(&database)? else { return Ok(Vec::new()) };
        let all = subfolders(&folder)?.chain(subfolders(&self.root.join(RECORDS).join(&database))?);
        let names = Vec::from_iter(BTreeSet::from_iter(all.filter_map(|it| checked(&it).ok())));
        let found = storage::for_each(&folder, &names, |name| -> Result<_> {
            let slot = self.slot_in(&database, &folder, name)?;
            // A table that cannot be opened is still listed.
            let is_there = slot.entry(slot.log.latest()?).map_or(true, |it| it.is_some());
            Ok(is_there.then(|| name.clone()))
        })?;
        Ok(found.into_iter().flatten().collect())
    }

    fn drop_database(&self, namespace: &[String]) -> Result<bool> {
        let Some(name) = database_in(namespace) else { return Ok(false) };
        if name == DEFAULT_DATABASE && !self.is_hadoop {
            return Err("the default database cannot be dropped".into());
        } else if !self.list_tables(namespace)?.is_empty() {
            return Err(format!("the database `{name}` has tables").into());
        }
        self.database_log(&name).update(|old| {
            if self.database_of(&name, &old)?.is_none() {
                return Ok(None);
            }
            // Whatever is no table stays, and then so does the folder.
            let folder = child(&self.root, &format!("{name}{}", self.suffix()))?;
            if !storage::is_remote(&folder) {
                fs::remove_dir(&folder).ok();
            }
            let is_left = discovery::is_there(&folder)?;
            Ok(Some(Record::of(if is_left { State::Hidden } else { State::Unrecorded })))
        })
    }
}

impl Catalog for Warehouse {
    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>, Failure> {
        if parent.is_empty() { self.list_databases().map_err(invalid) } else { Ok(Vec::new()) }
    }

    fn has_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        Ok(namespace.is_empty() || self.database(namespace)?.is_some())
    }

    fn create_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        self.create_database(namespace, &DatabaseRecord::default(), None)
    }

    fn drop_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        self.drop_database(namespace).map_err(invalid)
    }

    fn tables(&self, namespace: &[String]) -> Result<Vec<String>, Failure> {
        self.list_tables(namespace).map_err(invalid)
    }

    fn find(&self, table: &TableName) -> Result<Option<CatalogEntry>, Failure> {
        let slot = self.find_slot(table).map_err(invalid)?;
        slot.map_or(Ok(None), |it| it.entry(it.log.latest()?)).map_err(invalid)
    }

    fn path_for(&self, table: &TableName) -> Result<PathBuf, Failure> {
        Ok(self.slot(table).map_err(invalid)?.folder)
    }

    /// It deletes the files of a table that was created by its name, and never those of another.
    fn drop_table(&self, table: &TableName, _purges: bool) -> Result<bool, Failure> {
        self.find_slot(table)
            .and_then(|it| it.map_or(Ok(false), |it| it.drop_entry()))
            .map_err(invalid)
    }

    fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), Failure> {
        self.slot(from).and_then(|from| from.move_to(&self.slot(to)?)).map_err(invalid)
    }

    fn only_format(&self) -> Option<Format> {
        self.is_hadoop.then_some(IN_CATALOGS)
    }

    fn warehouse(&self) -> Option<&Warehouse> {
        Some(self)
    }
}
