//! Writing checkpoints, which the kernel makes from the log's own actions.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{EngineData, KernelResult, Snapshot, SnapshotRef};
use serde::Deserialize;
use serde_json::json;

use super::definition::Definition;
use super::live_files::text_at;
use super::properties::CONSTRAINTS;
use super::{LOG, Log};
use crate::{Result, storage};

/// Delta's default.
const CHECKPOINT_INTERVAL: u64 = 10;

/// It names the latest checkpoint.
const HINT: &str = "_last_checkpoint";

/// The kernel makes no checkpoint of a table with one of these, though they bear only on new rows.
const FEATURES_OF_ROWS: [&str; 5] =
    ["checkConstraints", "generatedColumns", "icebergCompatV1", "identityColumns", "invariants"];

/// `last` is the version of the checkpoint before.
pub(super) fn is_due(table: &Definition, version: u64, last: Option<u64>) -> bool {
    let interval = table.settings().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, u64::from);
    // The versions at which one was due may all be of writers that make none.
    version > 0 && version.is_multiple_of(interval) || version - last.unwrap_or(0) > interval
}

/// The version of the table's latest checkpoint, as far as its writers have said.
pub(super) fn announced(table: &Path) -> Result<Option<u64>> {
    #[derive(Deserialize)]
    struct Hint {
        version: u64,
    }
    let json = storage::found(storage::read_all(&table.join(LOG).join(HINT)))?;
    Ok(json.and_then(|json| serde_json::from_slice::<Hint>(&json).ok()).map(|hint| hint.version))
}

/// What a checkpoint is to leave out.
pub(super) struct Expired {
    /// The tombstones of up to this many milliseconds since 1970.
    pub removed_until: i64,
    pub transaction_ids: HashSet<String>,
}

impl Log {
    pub(super) fn checkpoint(&self) -> Result<()> {
        Ok(self.snapshot_to_checkpoint()?.checkpoint(self.engine.as_ref(), None).map(drop)?)
    }

    /// Writes a checkpoint without what has `expired`, in place of any that this version has.
    pub(super) fn checkpoint_without(&self, expired: Expired) -> Result<()> {
        let writer =
            self.snapshot_to_checkpoint()?.create_checkpoint_writer(self.engine.as_ref())?;
        let batches = writer.checkpoint_data(self.engine.as_ref())?;
        let count = Arc::new(parking_lot::Mutex::new(0));
        let written = count.clone();
        let kept = batches.map(move |batch| -> KernelResult<Box<dyn EngineData>> {
            let actions = ArrowEngineData::try_from_engine_data(batch?.apply_selection_vector()?)?;
            let actions = actions.record_batch();
            let kept = filter_record_batch(actions, &expired.kept_of(actions))?;
            *written.lock() += kept.num_rows();
            Ok(Box::new(ArrowEngineData::new(kept)))
        });
        self.engine
            .parquet_handler()
            .write_parquet_file(writer.checkpoint_path()?, Box::new(kept))?;
        if announced(&self.root)?.is_none_or(|it| it <= self.version()) {
            let hint = json!({"version": self.version(), "size": *count.lock()}).to_string();
            let url = self.snapshot.table_root().join(&format!("{LOG}/{HINT}"))?;
            self.engine.storage_handler().put(&url, hint.into(), true)?;
        }
        Ok(())
    }

    fn snapshot_to_checkpoint(&self) -> Result<SnapshotRef> {
        let mut table = Definition::clone(&self.definition);
        table.protocol = table.protocol.without(&FEATURES_OF_ROWS)?;
        table.properties.retain(|name, _| !name.to_lowercase().starts_with(CONSTRAINTS));
        let table = table.configuration(self.snapshot.table_root().clone(), self.version())?;
        Ok(Arc::new(Snapshot::new(self.snapshot.log_segment().clone(), table)?))
    }
}

impl Expired {
    fn kept_of(&self, actions: &RecordBatch) -> BooleanArray {
        let field = |action: &str, name: &str, row: usize| {
            let actions = actions.column_by_name(action)?.as_struct_opt()?;
            actions.column_by_name(name).filter(|it| actions.is_valid(row) && it.is_valid(row))
        };
        let is_expired = |row| {
            let removed = field("remove", "deletionTimestamp", row)
                .and_then(|it| it.as_primitive_opt::<Int64Type>());
            let id = field("txn", "appId", row).and_then(|it| text_at(it, row).ok());
            removed.is_some_and(|times| times.value(row) <= self.removed_until)
                || id.is_some_and(|id| self.transaction_ids.contains(id))
        };
        (0..actions.num_rows()).map(|row| Some(!is_expired(row))).collect()
    }
}
