//! What the warehouse remembers of one name: numbered records, of which the latest counts.
//!
//! Each is created by a conditional write, so of two processes that change a name one must retry.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::definitions::{DatabaseRecord, TableRecord, ViewRecord};
use crate::{Result, storage};

const VERSION: u32 = 1;

/// A writer that has fallen further behind than this could take a number a second time.
const RECORDS_KEPT: u64 = 100;

const MAX_TRIES: usize = 100;

/// It is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    pub state: State,
    /// The key of the statement that made it, by which a program's rerun knows its own work.
    pub creator: Option<String>,
    pub pending: Option<Pending>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    /// The name stands for whatever its folder holds.
    #[default]
    Unrecorded,
    /// It was dropped, and its folder has files that were not ours to delete.
    Hidden,
    /// It was dropped, and some of its files may be left.
    Dropping,
    Database(DatabaseRecord),
    Table(TableRecord),
    View(ViewRecord),
}

/// A definition that takes effect with the commit of its rows, whatever becomes of its client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pending {
    pub table: TableRecord,
    /// The least number that the commit can have.
    pub commit: u64,
    pub creator: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    /// Tells a writer whose reply was lost that the record is its own.
    id: String,
    record: R,
}

impl Record {
    pub(super) fn of(state: State) -> Self {
        Self { state, ..Self::default() }
    }
}

pub(super) struct Log(pub PathBuf);

impl Log {
    pub(super) fn latest(&self) -> Result<Record> {
        Ok(self.read()?.1)
    }

    /// Stores what `change` makes of the latest record, unless that is `None`, and tells which.
    pub(super) fn update(
        &self,
        mut change: impl FnMut(Record) -> Result<Option<Record>>,
    ) -> Result<bool> {
        for _ in 0..MAX_TRIES {
            let (number, old) = self.read()?;
            match change(old.clone())? {
                None => return Ok(false),
                Some(new) if new == old || self.create(number, &new)? => return Ok(true),
                Some(_) => {}
            }
        }
        Err(format!("others keep changing {}; try again", self.0.display()).into())
    }

    fn path(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number:020}.json"))
    }

    /// The next number, and the latest record.
    fn read(&self) -> Result<(u64, Record)> {
        let entries = storage::found(storage::entries(&self.0))?.into_iter().flatten();
        let numbers = entries.filter_map(|it| it.0.strip_suffix(".json")?.parse::<u64>().ok());
        let Some(number) = numbers.max() else { return Ok((0, Record::default())) };
        let path = self.path(number);
        let damaged = |error| format!("the record {} is damaged: {error}", path.display());
        let stored: Stored<serde_json::Value> =
            serde_json::from_slice(&storage::read_all(&path)?).map_err(damaged)?;
        if stored.version != VERSION {
            return Err(format!("a later batchctl wrote the record {}", path.display()).into());
        }
        Ok((number.saturating_add(1), serde_json::from_value(stored.record).map_err(damaged)?))
    }

    fn create(&self, number: u64, record: &Record) -> Result<bool> {
        let (id, path) = (Uuid::now_v7().to_string(), self.path(number));
        let scratch = self.0.join(format!(".{id}"));
        let json = serde_json::to_vec_pretty(&Stored { version: VERSION, id, record })?;
        let is_local = !storage::is_remote(&path);
        if is_local {
            fs::create_dir_all(&scratch).map_err(storage::cannot("write", &self.0))?;
        }
        let created = storage::create(&path, json.clone(), &scratch);
        if is_local {
            fs::remove_dir_all(&scratch).ok();
        }
        let has_won =
            created? || storage::found(storage::read_all(&path))?.is_some_and(|it| it == json);
        if has_won && let Some(old) = number.checked_sub(RECORDS_KEPT) {
            storage::remove(vec![self.path(old)]).ok();
        }
        Ok(has_won)
    }
}
