//! One metadata file of a table: its schemas, partition specs and snapshots.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_job::engine::AsOf;
use chrono::DateTime;
use flate2::read::MultiGzDecoder;
use iceberg::spec::{
    MAIN_BRANCH, SchemaRef, SnapshotRef, SnapshotReference, SnapshotRetention, TableMetadata, Type,
};
use serde::Deserialize;
use serde_json::Value;

use super::storage::path_of;
use crate::{Result, storage};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LATEST_VERSION: u64 = 3;

#[derive(Debug, Clone)]
pub(crate) struct Metadata {
    /// The `metadata.json`.
    pub file: PathBuf,
    pub table: Arc<TableMetadata>,
    /// The branches and tags, which the crate does not show, and drops from version 1.
    pub refs: BTreeMap<String, SnapshotReference>,
}

/// Whether `path` is named as a metadata file is, with `.gz` before or after the extension.
pub(super) fn is_metadata_file(path: &Path) -> bool {
    path.to_string_lossy().trim_end_matches(".gz").ends_with(".metadata.json")
}

impl Metadata {
    pub(crate) fn read(file: &Path) -> Result<Self> {
        let stored = storage::read_all(file)?;
        if !stored.starts_with(&GZIP_MAGIC) {
            return Self::parse(file.into(), &stored);
        }
        let mut json = Vec::new();
        let unpacked = MultiGzDecoder::new(&stored[..]).read_to_end(&mut json);
        unpacked.map_err(|error| format!("cannot unpack {}: {error}", file.display()))?;
        Self::parse(file.into(), &json)
    }

    pub(crate) fn parse(file: PathBuf, json: &[u8]) -> Result<Self> {
        let problem = match serde_json::from_slice::<TableMetadata>(json) {
            Ok(table) if is_encrypted(&table) => "the table is encrypted".into(),
            Ok(table) => match references(&table, json) {
                Ok(refs) => return Ok(Self { file, table: Arc::new(table), refs }),
                Err(error) => error.to_string(),
            },
            Err(error) => unknown_feature(json).unwrap_or_else(|| error.to_string()),
        };
        Err(format!("cannot read the Iceberg metadata {}: {problem}", file.display()).into())
    }

    /// The folder of the table that users name by `path`.
    pub(super) fn root(&self, path: &Path) -> Result<PathBuf> {
        let folder = storage::resolved(path);
        let around = storage::parent(storage::parent(&self.file));
        match storage::resolved(around) == folder {
            true => Ok(folder),
            false => Ok(storage::resolved(&path_of(self.table.location())?)),
        }
    }

    pub(super) fn snapshot_at(&self, moment: &AsOf) -> Result<&SnapshotRef> {
        let id = match moment {
            AsOf::Version(id) => *id,
            AsOf::Instant(micros) => self.current_at(*micros)?,
            AsOf::Reference(name) => {
                let missing = || format!("the table has no branch or tag named {name}");
                self.refs.get(name).ok_or_else(missing)?.snapshot_id
            }
        };
        let missing = || format!("the table has no snapshot {id}; it may have expired");
        Ok(self.table.snapshot_by_id(id).ok_or_else(missing)?)
    }

    /// A branch has the table's schema, and any other moment the schema of its snapshot.
    pub(super) fn schema_at(&self, moment: &AsOf) -> Result<SchemaRef> {
        match moment {
            AsOf::Reference(name) if self.refs.get(name).is_some_and(|it| it.is_branch()) => {
                Ok(self.table.current_schema().clone())
            }
            _ => Ok(self.snapshot_at(moment)?.schema(&self.table)?),
        }
    }

    /// By the snapshot log, since a snapshot may become current long after it was made.
    fn current_at(&self, micros: i64) -> Result<i64> {
        let (log, millis) = (self.table.history(), micros.div_euclid(1000));
        if let Some(entry) = log.iter().rfind(|entry| entry.timestamp_ms <= millis) {
            return Ok(entry.snapshot_id);
        }
        let shown = |millis| {
            let time = DateTime::from_timestamp_millis(millis);
            time.map_or_else(|| format!("{millis} ms"), |it| it.to_string())
        };
        let earliest =
            log.first().map(|it| format!("; its earliest is of {}", shown(it.timestamp_ms)));
        let (asked, earliest) = (shown(millis), earliest.unwrap_or_default());
        Err(format!("the table has no snapshot as of {asked}{earliest}").into())
    }
}

fn references(table: &TableMetadata, json: &[u8]) -> Result<BTreeMap<String, SnapshotReference>> {
    #[derive(Deserialize)]
    struct Stored {
        refs: Option<BTreeMap<String, SnapshotReference>>,
    }
    let mut refs = serde_json::from_slice::<Stored>(json)?.refs.unwrap_or_default();
    if let Some(id) = table.current_snapshot_id() {
        let main = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
        refs.entry(MAIN_BRANCH.into()).or_insert(main);
    }
    Ok(refs)
}

fn is_encrypted(table: &TableMetadata) -> bool {
    table.properties().contains_key("encryption.key-id") || table.encryption_keys_iter().len() > 0
}

/// The crate says only that such metadata fits none of its versions.
fn unknown_feature(json: &[u8]) -> Option<String> {
    let table: Value = serde_json::from_slice(json).ok()?;
    if let Some(version) = table["format-version"].as_u64().filter(|it| *it > LATEST_VERSION) {
        return Some(format!("batchctl does not know its format version, {version}"));
    }
    let items = |key: &str| table[key].as_array().into_iter().flatten();
    let unknown_type =
        items("schemas").chain([&table["schema"]]).find_map(|it| unknown_type(it, ""));
    unknown_type.or_else(|| {
        let mut fields =
            items("partition-specs").filter_map(|it| it["fields"].as_array()).flatten();
        let name = fields.find(|field| field["source-id"].is_null())?["name"].as_str()?;
        Some(format!("its partition field {name} is made from several columns"))
    })
}

fn unknown_type(data_type: &Value, column: &str) -> Option<String> {
    match data_type {
        Value::String(name) => Type::deserialize(data_type)
            .is_err()
            .then(|| format!("column {column} has the type {name}, which batchctl lacks")),
        Value::Object(parts) => {
            let mut fields = data_type["fields"].as_array().into_iter().flatten();
            let mut inner = ["element", "key", "value"].into_iter().filter_map(|it| parts.get(it));
            fields
                .find_map(|field| unknown_type(&field["type"], field["name"].as_str()?))
                .or_else(|| inner.find_map(|it| unknown_type(it, column)))
        }
        _ => None,
    }
}
