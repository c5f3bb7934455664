//! Delta Lake tables. The kernel reads and writes the log, and we read and write the data files.
//!
//! - `transaction`: committing to a table.

pub(crate) mod deletions;
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use batchctl_job::engine::bucket_and_key;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::ScanMetadata;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{DataType as DeltaType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use percent_encoding::percent_decode_str;
use url::Url;

pub(crate) use self::transaction::{check_new, has_commit_of, marks, publish};
use crate::listing::Entry;
use crate::scan::{Column, Origin};
use crate::write::map_leaves;
use crate::{Listing, Outcome, PinnedFile, hive, storage};

pub(crate) const LOG: &str = "_delta_log";

/// Stands for an empty log on S3, which has no empty folders.
const CLAIM: &str = "_batchctl/delta";

/// Also while its first commit is under way.
pub(crate) fn is_table(path: &Path) -> Outcome<bool> {
    if !storage::is_remote(path) {
        return Ok(path.join(LOG).exists());
    }
    Ok(!storage::entries(&path.join(LOG))?.is_empty()
        || storage::found(storage::stat(&path.join(CLAIM)))?.is_some())
}

fn engine(root: &Path) -> Outcome<(Arc<dyn Engine>, Url)> {
    let (store, mut url) = storage::store(root)?;
    // The kernel decodes a path once too often, and would find another table's log.
    let text = root.to_string_lossy();
    if percent_decode_str(&text).decode_utf8_lossy() != text {
        return Err(format!(
            "{text} has a % and two hex digits, which no Delta table's path may have"
        )
        .into());
    }
    let key = bucket_and_key(root).map_or(root, |(_, key)| Path::new(key));
    let parts = key.iter().map(|part| part.to_string_lossy()).filter(|part| part != "/");
    url.path_segments_mut().map_err(|()| "no URL")?.pop_if_empty().extend(parts).push("");
    Ok((engine_over(store), url))
}

fn engine_over(store: Arc<dyn ObjectStore>) -> Arc<dyn Engine> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(storage::RUNTIME.handle().clone()));
    Arc::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build())
}

/// One version of a table.
#[derive(Clone)]
pub(crate) struct Log {
    root: PathBuf,
    engine: Arc<dyn Engine>,
    snapshot: SnapshotRef,
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at version {}", self.root.display(), self.version())
    }
}

impl Log {
    pub(crate) fn open(path: &Path, version: Option<u64>) -> Outcome<Self> {
        let root = storage::resolved(path);
        let (engine, url) = engine(&root)?;
        let builder =
            version.into_iter().fold(Snapshot::builder_for(url), |it, v| it.at_version(v));
        let snapshot = builder.build(engine.as_ref());
        let unreadable = |error| format!("cannot read the Delta table {}: {error}", path.display());
        Ok(Self { snapshot: snapshot.map_err(unreadable)?, root, engine })
    }

    /// `None` until the table has a commit.
    pub(crate) fn latest(path: &Path) -> Outcome<Option<Self>> {
        let entries = storage::found(storage::entries(&path.join(LOG)))?.unwrap_or_default();
        let has_commit = entries.iter().any(|(name, _)| name.ends_with(".json"));
        has_commit.then(|| Self::open(path, None)).transpose()
    }

    pub(crate) fn version(&self) -> u64 {
        self.snapshot.version()
    }

    /// How long the table wants removed files kept, if it says.
    pub(crate) fn retention(&self) -> Option<Duration> {
        self.snapshot.table_properties().deleted_file_retention_duration
    }

    pub(crate) fn partition_columns(&self) -> Vec<String> {
        self.snapshot.table_configuration().logical_partition_columns().to_vec()
    }

    pub(crate) fn schema(&self) -> Arc<StructType> {
        self.snapshot.schema()
    }

    fn mapping(&self) -> ColumnMappingMode {
        self.snapshot.table_configuration().column_mapping_mode()
    }

    /// Each column, and how to read it or why it cannot be read.
    pub(crate) fn columns(&self) -> Outcome<Vec<(Field, Result<Column, String>)>> {
        let (schema, keys, mapping) = (self.schema(), self.partition_columns(), self.mapping());
        let stored: Schema = schema.as_ref().try_into_arrow()?;
        let column = |(field, stored): (&StructField, &Arc<Field>)| {
            let level = keys.iter().position(|key| key == field.name());
            let data_type = match stored.data_type() {
                DataType::Utf8 if level.is_none() => DataType::Utf8View,
                other => map_leaves(other, &Clone::clone),
            };
            let name = field.physical_name(mapping).to_owned();
            let column = match mapping {
                ColumnMappingMode::Id => Err("batchctl cannot read Delta's column mapping by id"),
                ColumnMappingMode::Name if has_struct(field.data_type()) => {
                    Err("batchctl cannot read a struct under Delta's column mapping")
                }
                _ => Ok(Column { name, origin: level.map_or(Origin::File(None), Origin::Folder) }),
            };
            (Field::new(field.name(), data_type, true), column.map_err(String::from))
        };
        Ok(schema.fields().zip(stored.fields()).map(column).collect())
    }

    fn scan(&self) -> Outcome<Vec<ScanMetadata>> {
        let scan = self.snapshot.clone().scan_builder().build()?;
        Ok(scan.scan_metadata(self.engine.as_ref())?.collect::<Result<_, _>>()?)
    }

    /// `text` is a path as the log writes it.
    fn path_of(&self, text: &str) -> Outcome<PathBuf> {
        let url = self.snapshot.table_root().join(text)?;
        let (path, own) =
            (percent_decode_str(url.path()).decode_utf8()?, self.snapshot.table_root());
        match url.host_str() {
            host if host != own.host_str() => Err(format!("{url} is in another store").into()),
            Some(bucket) => Ok(format!("s3://{bucket}{path}").into()),
            None => Ok(path.as_ref().into()),
        }
    }

    pub(crate) fn listing(self) -> Outcome<Listing> {
        let (schema, keys, mut entries) = (self.schema(), self.partition_columns(), Vec::new());
        let keys = keys.iter().map(|key| schema.field(key).ok_or("a partition column is missing"));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        for batch in self.scan()? {
            let mut vectors = self.deletion_vectors(&batch)?;
            for file in batch.visit_scan_files(Vec::new(), Vec::<ScanFile>::push)? {
                let folder = |key: &&StructField| {
                    let text = file.partition_values.get(key.physical_name(self.mapping()));
                    Ok((key.name().clone(), standard(text, key)?))
                };
                entries.push(Entry {
                    file: PinnedFile::immutable(self.path_of(&file.path)?, file.size.try_into()?),
                    folders: keys.iter().map(folder).collect::<Outcome<_>>()?,
                    deletions: vectors.remove(&file.path),
                });
            }
        }
        entries.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        let empty = Listing::new(&self.root, Vec::new(), None);
        Ok(Listing { entries, log: Some(Arc::new(self)), ..empty })
    }

    /// When each file that the log remembers was removed, in milliseconds since the epoch.
    pub(crate) fn removals(&self) -> Outcome<BTreeMap<PathBuf, i64>> {
        let removals = self.actions("remove", "path", "deletionTimestamp")?.into_iter();
        removals.map(|(path, time)| Ok((self.path_of(&path)?, time))).collect()
    }

    /// For each `key` of one kind of action, the `number` in the latest.
    fn actions(&self, kind: &str, key: &str, number: &str) -> Outcome<BTreeMap<String, i64>> {
        let fields = [(key, DeltaType::STRING), (number, DeltaType::LONG)];
        let action = StructType::try_new(fields.map(|(name, of)| StructField::nullable(name, of)))?;
        let schema = Arc::new(StructType::try_new([StructField::nullable(kind, action)])?);
        let mut latest = BTreeMap::new();
        for batch in self.snapshot.log_segment().read_actions(self.engine.as_ref(), schema)? {
            let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
            let actions = batch.record_batch().column(0).as_struct();
            let keys = actions.column(0).as_string::<i32>();
            let numbers = actions.column(1).as_primitive::<Int64Type>();
            for (row, pair) in keys.iter().zip(numbers).enumerate() {
                if let (Some(key), Some(number), true) = (pair.0, pair.1, actions.is_valid(row)) {
                    latest.entry(key.to_owned()).or_insert(number);
                }
            }
        }
        Ok(latest)
    }
}

fn has_struct(data_type: &DeltaType) -> bool {
    match data_type {
        DeltaType::Array(array) => has_struct(array.element_type()),
        DeltaType::Map(map) => has_struct(map.key_type()) || has_struct(map.value_type()),
        other => !matches!(other, DeltaType::Primitive(_)),
    }
}

/// Writers spell times and decimals in several ways, and one partition must have one name.
fn standard(text: Option<&String>, column: &StructField) -> Outcome<Option<String>> {
    let text = text.filter(|text| !text.is_empty());
    let data_type: DataType = column.data_type().try_into_arrow()?;
    match (text, &data_type) {
        (Some(text), DataType::Timestamp(..) | DataType::Decimal128(..)) => {
            Ok(hive::respelt(text, &data_type)?)
        }
        _ => Ok(text.cloned()),
    }
}
