//! Delta Lake tables. The kernel reads the log and makes checkpoints. We write the commits, and read
//! and write the data files.
//!
//! What a table is:
//! - `definition`: its metadata. `columns`, `mapping`, `properties` and `protocol` are parts of that.
//! - `requirements`: what it asks of us, and whether we do it.
//!
//! Reading it:
//! - `snapshot`: one version, as a job reads it. `live_files`: its files. `statistics`: their bounds.
//! - `deletions`: its deleted rows. `history`: its versions. `commit_files`: the files of its log.
//!
//! Changing it:
//! - `write`: what it asks of new files. `planned`: their columns. `transaction`: committing them.
//! - `alteration` and `restore`: the changes that write no rows. `vacancy`: where a table may be made.
//! - `log_writer`: writing a commit, of `commit_info`, `file_actions` and `transaction_ids`.
//! - `checkpoint`: writing one of those.
//! - `vacuum`: which data files have expired, by their `tombstones`. `log_expiry`: cutting the log.
//! - `placeholders`: what keeps the versions that were cut from being taken again.

mod alteration;
mod checkpoint;
mod columns;
mod commit_files;
mod commit_info;
mod definition;
mod deletions;
mod file_actions;
mod history;
mod live_files;
mod log_expiry;
mod log_writer;
mod mapping;
mod placeholders;
mod planned;
mod properties;
mod protocol;
mod requirements;
mod restore;
mod snapshot;
mod statistics;
mod tombstones;
mod transaction;
mod transaction_ids;
mod vacancy;
mod vacuum;
mod write;

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::{ScanMetadata, StatsOptions};
use delta_kernel::schema::{DataType as DeltaType, StructField, StructType};
use delta_kernel::{Engine, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use percent_encoding::percent_decode_str;
use url::Url;

use self::definition::Definition;
use self::properties::{MAPPING_MODE, Properties};
use self::snapshot::DeltaSnapshot;
use super::{TableFormat, TableMarker};
use crate::description::{CommitRecord, TableDescription};
use crate::{Format, Result, Source, storage};

const LOG: &str = "_delta_log";
const CHANGE_FILES: &str = "_change_data";

/// Stands for an empty log on S3, which has no empty folders.
const CLAIM: &str = "_batchctl/delta";

/// The kernel opens this many files of a log at once, and each takes some megabytes.
const FILES_AT_ONCE: NonZero<usize> = NonZero::new(16).unwrap();

/// While others commit, a listing of the log can show a version but miss the one before. A vacuum
/// may also remove files that were listed.
const READ_TRIES: u32 = 3;

/// The format of Delta Lake tables.
pub(crate) struct Delta;

impl TableFormat for Delta {
    fn is_named(&self, format: Format) -> bool {
        format == Format::Delta
    }

    fn is_at(&self, path: &Path) -> Result<bool> {
        is_table(path)
    }

    fn marker(&self) -> Option<TableMarker> {
        let (format, description) = (Format::Delta, "a Delta table");
        Some(TableMarker { format, description, log: LOG, private_folders: &[CHANGE_FILES] })
    }

    fn describe(&self, table: &Path) -> Result<Option<TableDescription>> {
        Log::latest(table)?.map(|log| log.describe()).transpose()
    }

    fn commits(&self, table: &Path, limit: usize) -> Result<Vec<CommitRecord>> {
        with_retries(|| Log::open(table, None)?.commits(limit))
    }

    fn latest_snapshot(&self, source: &Source) -> Result<Arc<dyn crate::Snapshot>> {
        let shown = source.path.display();
        Err(match source.format {
            Some(Format::Delta) if !is_table(&source.path)? => {
                format!("{shown} is no Delta table: it has no {LOG}")
            }
            None | Some(Format::Delta) => {
                let version = |as_of| Log::open(&source.path, None)?.version_as_of(as_of);
                let version = source.as_of.as_ref().map(version).transpose()?;
                return Ok(Arc::new(DeltaSnapshot::open(&source.path, version)?));
            }
            Some(_) => format!("{shown} is a Delta table; leave out the source's `format`"),
        }
        .into())
    }

    fn pinned_snapshot(
        &self,
        source: &Source,
        pin: &str,
    ) -> Option<Result<Arc<dyn crate::Snapshot>>> {
        Some(DeltaSnapshot::pinned(&source.path, pin)?.map(|snapshot| Arc::new(snapshot) as _))
    }
}

/// Also while its first commit is under way.
fn is_table(path: &Path) -> Result<bool> {
    if !storage::is_remote(path) {
        return Ok(path.join(LOG).exists());
    }
    Ok(storage::found(storage::entries(&path.join(LOG)))?.is_some_and(|it| !it.is_empty())
        || storage::found(storage::stat(&path.join(CLAIM)))?.is_some())
}

fn engine(root: &Path) -> Result<(Arc<dyn Engine>, Url)> {
    let (store, _) = storage::store(root)?;
    // The kernel decodes a path once too often, and would find another table's log.
    let text = root.to_string_lossy();
    if percent_decode_str(&text).decode_utf8_lossy() != text {
        return Err(format!(
            "{text} has a % and two hex digits, which no Delta table's path may have"
        )
        .into());
    }
    Ok((engine_over(store), storage::url(root)?))
}

fn engine_over(store: Arc<dyn ObjectStore>) -> Arc<dyn Engine> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(storage::RUNTIME.handle().clone()));
    let builder = DefaultEngineBuilder::new(store).with_buffer_size(FILES_AT_ONCE);
    Arc::new(builder.with_task_executor(executor).build())
}

fn with_retries<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    (1..READ_TRIES).fold(read(), |outcome, _| outcome.or_else(|_| read()))
}

/// One version of a table.
#[derive(Clone)]
pub(crate) struct Log {
    root: PathBuf,
    engine: Arc<dyn Engine>,
    snapshot: SnapshotRef,
    definition: Arc<Definition>,
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at version {}", self.root.display(), self.version())
    }
}

impl Log {
    pub(crate) fn open(path: &Path, version: Option<u64>) -> Result<Self> {
        with_retries(|| Self::try_open(path, version))
            .map_err(|it| format!("cannot read the Delta table {}: {it}", path.display()).into())
    }

    fn try_open(path: &Path, version: Option<u64>) -> Result<Self> {
        let root = storage::resolved(path);
        let (engine, url) = engine(&root)?;
        let builder =
            version.into_iter().fold(Snapshot::builder_for(url), |it, v| it.at_version(v));
        let mut snapshot = builder.build(engine.as_ref())?;
        let metadata = snapshot.table_configuration().metadata();
        let definition = Arc::new(Definition::read(snapshot.table_configuration())?);
        let properties = Properties::read(&definition.properties);
        // The protocol's features say all else that a reader must know.
        if let Some(mode) = properties.refused.get(MAPPING_MODE) {
            return Err(format!("batchctl does not know its {MAPPING_MODE}, '{mode}'").into());
        } else if !metadata.format_provider().eq_ignore_ascii_case("parquet") {
            return Err(format!("its files have the format {}", metadata.format_provider()).into());
        } else if properties.values != *metadata.configuration() {
            let table =
                definition.configuration(snapshot.table_root().clone(), snapshot.version())?;
            snapshot = Arc::new(Snapshot::new(snapshot.log_segment().clone(), table)?);
        }
        Ok(Self { root, engine, snapshot, definition })
    }

    /// `None` until the table has a commit.
    pub(crate) fn latest(path: &Path) -> Result<Option<Self>> {
        let entries = storage::found(storage::entries(&path.join(LOG)))?.unwrap_or_default();
        // Once its commits have expired, a log may have only a checkpoint.
        let has_commit =
            entries.iter().any(|(name, _)| name.ends_with(".json") || name.ends_with(".parquet"));
        has_commit.then(|| Self::open(path, None)).transpose()
    }

    pub(crate) fn version(&self) -> u64 {
        self.snapshot.version()
    }

    pub(crate) fn partition_columns(&self) -> Vec<String> {
        self.snapshot.table_configuration().logical_partition_columns().to_vec()
    }

    /// The physical path of each column that it is clustered by.
    fn clustering_columns(&self) -> Result<Vec<Vec<String>>> {
        let columns = self.snapshot.get_physical_clustering_columns(self.engine.as_ref())?;
        Ok(columns.into_iter().flatten().map(|column| column.into_inner()).collect())
    }

    /// The live files, a batch at a time.
    fn scan(&self) -> Result<impl Iterator<Item = Result<ScanMetadata>>> {
        self.scan_with(StatsOptions::json_only())
    }

    fn scan_with(
        &self,
        statistics: StatsOptions,
    ) -> Result<impl Iterator<Item = Result<ScanMetadata>>> {
        let scan = self.snapshot.clone().scan_builder().with_stats(statistics).build()?;
        Ok(scan.scan_metadata(self.engine.as_ref())?.map(|batch| Ok(batch?)))
    }

    /// `text` is a path as the log writes it.
    fn path_of(&self, text: &str) -> Result<PathBuf> {
        Ok(storage::path_in(self.snapshot.table_root(), text)?)
    }

    /// As `path_of`, but a file in another store keeps its URL, which no file here has as its path.
    fn path_or_url(&self, text: &str) -> PathBuf {
        self.path_of(text)
            .unwrap_or_else(|_| percent_decode_str(text).decode_utf8_lossy().as_ref().into())
    }

    /// The `key` and the `number` of each action of one kind. The latest commit comes first.
    fn actions(&self, kind: &str, key: &str, number: &str) -> Result<Vec<(String, i64)>> {
        let fields = [(key, DeltaType::STRING), (number, DeltaType::LONG)];
        let action = StructType::try_new(fields.map(|(name, of)| StructField::nullable(name, of)))?;
        let schema = Arc::new(StructType::try_new([StructField::nullable(kind, action)])?);
        let mut found = Vec::new();
        for batch in self.snapshot.log_segment().read_actions(self.engine.as_ref(), schema)? {
            let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
            let actions = batch.record_batch().column(0).as_struct();
            let keys = actions.column(0).as_string::<i32>();
            let numbers = actions.column(1).as_primitive::<Int64Type>();
            for (row, pair) in keys.iter().zip(numbers).enumerate() {
                if let (Some(key), Some(number), true) = (pair.0, pair.1, actions.is_valid(row)) {
                    found.push((key.to_owned(), number));
                }
            }
        }
        Ok(found)
    }
}
