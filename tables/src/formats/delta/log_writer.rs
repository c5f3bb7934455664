//! Writing one commit to a Delta log.
//!
//! The kernel would refuse many of our commits, such as one that replaces the columns. So we write
//! the actions of all of them, and it reads them and makes the checkpoints.

use std::collections::BTreeMap;
use std::path::Path;

use delta_kernel::KernelError;
use serde_json::{Value, json};

use super::commit_info::Summary;
use super::definition::Definition;
use super::file_actions::LoggedFile;
use super::properties::{ENABLEMENT_TIMESTAMP, ENABLEMENT_VERSION};
use super::{LOG, Log, checkpoint, commit_files, engine};
use crate::transaction::CommitResult;
use crate::{Result, storage};

const ENGINE: &str = concat!("batchctl/", env!("CARGO_PKG_VERSION"));

/// The version after `log`, or the first of a new table.
pub(super) struct NewVersion<'a> {
    pub root: &'a Path,
    pub log: Option<&'a Log>,
    /// In milliseconds since 1970.
    pub now: i64,
    pub summary: Summary,
    pub definition: Definition,
    pub ids: BTreeMap<String, TransactionId>,
    pub adds: Vec<LoggedFile>,
    pub removes: Vec<LoggedFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TransactionId {
    pub version: i64,
    /// Without it, the time is the commit's.
    pub time: Option<i64>,
}

impl From<i64> for TransactionId {
    fn from(version: i64) -> Self {
        Self { version, time: None }
    }
}

impl<'a> NewVersion<'a> {
    /// It has no files and no ids yet.
    pub(super) fn new(
        root: &'a Path,
        log: Option<&'a Log>,
        definition: Definition,
        summary: Summary,
    ) -> Self {
        let now = chrono::Utc::now().timestamp_millis();
        let (ids, adds, removes) = (BTreeMap::new(), Vec::new(), Vec::new());
        Self { root, log, now, summary, definition, ids, adds, removes }
    }

    pub(super) fn number(&self) -> u64 {
        self.log.map_or(0, |log| log.version() + 1)
    }

    /// The commit's file.
    pub(super) fn encode(&mut self) -> Result<Vec<u8>> {
        let mut info = self.summary.to_json(&self.adds, &self.removes);
        (info["timestamp"], info["engineInfo"]) = (self.now.into(), ENGINE.into());
        info["txnId"] = uuid::Uuid::now_v7().to_string().into();
        if let Some(log) = self.log {
            info["readVersion"] = log.version().into();
        }
        if let Some(time) = self.stamp()? {
            info["inCommitTimestamp"] = time.into();
        }
        let row_ids = self.assign_row_ids()?;
        let id = |(name, id): (&String, &TransactionId)| json!({"txn": {"appId": name, "version": id.version, "lastUpdated": id.time.unwrap_or(self.now)}});
        let changes_data = self.summary.changes_data;
        // Readers look for an in-commit timestamp only in the first line.
        let actions = [json!({ "commitInfo": info })]
            .into_iter()
            .chain(self.definition.actions(self.log.map(|log| &*log.definition))?)
            .chain(self.ids.iter().map(id))
            .chain(row_ids)
            .chain(self.removes.iter().map(|file| file.remove(changes_data, self.now)))
            .chain(self.adds.iter().map(|file| file.add(changes_data)));
        let mut bytes = Vec::new();
        for action in actions {
            serde_json::to_writer(&mut bytes, &action)?;
            bytes.push(b'\n');
        }
        Ok(bytes)
    }

    /// Its in-commit timestamp, if it is to have one. A table records where those begin.
    fn stamp(&mut self) -> Result<Option<i64>> {
        let had_them = self.log.is_some_and(|log| log.definition.has_in_commit_timestamps());
        if !self.definition.has_in_commit_timestamps() {
            if had_them {
                self.definition.unset_property(ENABLEMENT_VERSION);
                self.definition.unset_property(ENABLEMENT_TIMESTAMP);
            }
            return Ok(None);
        }
        let Some(log) = self.log else { return Ok(Some(self.now)) };
        let time = self.now.max(log.snapshot.get_timestamp(log.engine.as_ref())?.saturating_add(1));
        if !had_them {
            self.definition.set_property(ENABLEMENT_VERSION, self.number());
            self.definition.set_property(ENABLEMENT_TIMESTAMP, time);
        }
        Ok(Some(time))
    }

    /// Numbers the rows of new files, if the table asks for that. Gives the action for the last id.
    fn assign_row_ids(&mut self) -> Result<Option<Value>> {
        let (table, version) = (&self.definition, self.number());
        let is_tracked =
            table.protocol.supports("rowTracking") && !table.is_on("delta.rowTrackingSuspended");
        let Some(log) = self.log.filter(|_| is_tracked && !self.adds.is_empty()) else {
            return Ok(None);
        };
        let mut last =
            log.snapshot.get_row_tracking_high_water_mark(log.engine.as_ref())?.unwrap_or(-1);
        for file in self.adds.iter_mut().filter(|it| it.constants.base_row_id.is_none()) {
            let rows =
                file.rows().ok_or("the table tracks its rows, and a file has no count of them")?;
            file.constants.base_row_id = Some(last + 1);
            file.constants.default_row_commit_version = Some(version.try_into()?);
            last += i64::try_from(rows)?;
        }
        let configuration = json!({ "rowIdHighWaterMark": last }).to_string();
        let domain = json!({"domain": "delta.rowTracking", "configuration": configuration, "removed": false});
        Ok(Some(json!({ "domainMetadata": domain })))
    }

    /// Creates the commit's file unless another has its name. That may also be our own commit,
    /// after a lost answer, which the next transaction finds out.
    pub(super) fn create(&self, bytes: Vec<u8>) -> Result<CommitResult> {
        let (engine, root) = match self.log {
            Some(log) => (log.engine.clone(), log.snapshot.table_root().clone()),
            None => engine(&storage::resolved(self.root))?,
        };
        let url = root.join(&format!("{LOG}/{:020}.json", self.number()))?;
        match engine.storage_handler().put(&url, bytes.into(), false) {
            Ok(()) => Ok(CommitResult::Committed),
            Err(KernelError::FileAlreadyExists(_)) => Ok(CommitResult::Stale),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the commit is not there and never will be. After any error of an object store but a
    /// refusal, the request may still be on its way.
    pub(super) fn has_surely_failed(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        use object_store::Error::{PermissionDenied, Unauthenticated};
        let is_refusal = matches!(
            error.downcast_ref(),
            Some(KernelError::ObjectStore(PermissionDenied { .. } | Unauthenticated { .. }))
        );
        let file = commit_files::path(self.root, self.number());
        (is_refusal || !storage::is_remote(self.root))
            && matches!(storage::found(storage::stat(&file)), Ok(None))
    }

    /// Call it once the version is committed.
    pub(super) fn checkpoint_if_due(&self) {
        let last = self.log.and_then(|log| log.snapshot.log_segment().checkpoint_version);
        if checkpoint::is_due(&self.definition, self.number(), last)
            && let Err(error) =
                Log::open(self.root, Some(self.number())).and_then(|log| log.checkpoint())
        {
            tracing::warn!(%error, "could not write a Delta checkpoint");
        }
    }
}
