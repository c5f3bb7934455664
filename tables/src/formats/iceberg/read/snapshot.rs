//! One snapshot of a table under one schema, as a job reads it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use batchctl_job::engine::is_locator;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;
use iceberg::spec::{SchemaRef, SnapshotRef};
use serde::{Deserialize, Serialize};

use super::bounds::FileFilter;
use super::columns::Mapper;
use super::files::{Content, LoggedFile};
use super::listing::list;
use crate::files::FileMetadata;
use crate::files::listing::{Listing, PlannedFile};
use crate::files::parquet::ParquetTable;
use crate::formats::iceberg::existing;
use crate::formats::iceberg::manifests::{manifest_list, map_live_files};
use crate::formats::iceberg::metadata::Metadata;
use crate::pruning::FilePruner;
use crate::snapshot::{SchemaOptions, Snapshot, TableSchema};
use crate::{Format, Result, Source, storage};

const PIN_VERSION: u32 = 1;

/// What a job's journal stores. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Pin {
    iceberg_pin: u32,
    table_id: String,
    metadata: PathBuf,
    snapshot_id: Option<i64>,
    schema_id: i32,
}

#[derive(Debug)]
pub(in crate::formats::iceberg) struct IcebergSnapshot {
    metadata: Metadata,
    snapshot_id: Option<i64>,
    schema: SchemaRef,
    listing: Listing,
    /// For each file of the listing.
    files: Vec<Arc<LoggedFile>>,
    /// The ids of the fields by which rows are deleted.
    key_ids: BTreeSet<i32>,
}

impl IcebergSnapshot {
    pub(in crate::formats::iceberg) fn open(source: &Source) -> Result<Self> {
        let metadata = existing(&source.path)?;
        let open = || {
            let table = &metadata.table;
            let (snapshot, schema) = match &source.as_of {
                Some(moment) => (Some(metadata.snapshot_at(moment)?), metadata.schema_at(moment)?),
                None => (table.current_snapshot(), table.current_schema().clone()),
            };
            Self::load(&source.path, &metadata, snapshot, schema)
        };
        naming(&source.path, open())
    }

    /// `None` if `pin` is another format's.
    pub(in crate::formats::iceberg) fn pinned(path: &Path, pin: &str) -> Option<Result<Self>> {
        let pin =
            serde_json::from_str::<Pin>(pin).ok().filter(|it| it.iceberg_pin == PIN_VERSION)?;
        Some(naming(path, Self::reopen(path, &pin)))
    }

    fn reopen(path: &Path, pin: &Pin) -> Result<Self> {
        // A table may delete its old metadata files, and keep their snapshots.
        let metadata = Metadata::read(&pin.metadata).or_else(|_| existing(path))?;
        let table = &metadata.table;
        if table.uuid().to_string() != pin.table_id {
            return Err("another table has taken its place since the job was planned".into());
        }
        let expired = "the snapshot that the job was planned with has expired";
        let snapshot = pin.snapshot_id.map(|id| table.snapshot_by_id(id).ok_or(expired));
        let schema = table.schema_by_id(pin.schema_id).ok_or(expired)?;
        Self::load(path, &metadata, snapshot.transpose()?, schema.clone())
    }

    fn load(
        path: &Path,
        metadata: &Metadata,
        snapshot: Option<&SnapshotRef>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let table = metadata.table.as_ref();
        let manifests = snapshot.map_or(Ok(Vec::new()), |it| manifest_list(table, it))?;
        let mut files = map_live_files(&manifests, |live| LoggedFile::new(table, &live))?;
        files.sort_by(|one, other| one.file.path.cmp(&other.file.path));
        if storage::is_remote(&metadata.file)
            && let Some(local) = files.iter().find(|it| !storage::is_remote(&it.file.path))
        {
            return Err(format!("it is in an object store, and names {}", local.location).into());
        }
        let (data, deletes): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| matches!(file.content, Content::Rows));
        let key_ids = deletes.iter().flat_map(|file| match &file.content {
            Content::Keys { ids } => ids.as_slice(),
            _ => &[],
        });
        // A write finds what its job has read of the table by comparing this with its own path.
        let root = if is_locator(path) { path.into() } else { metadata.root(path)? };
        Ok(Self {
            metadata: metadata.clone(),
            snapshot_id: snapshot.map(|it| it.snapshot_id()),
            listing: list(&root, table, &schema, &data, &deletes)?,
            schema,
            files: data.into_iter().map(Arc::new).collect(),
            key_ids: key_ids.copied().collect(),
        })
    }

    fn table_schema(&self) -> Result<TableSchema> {
        let mapper = Mapper::new(&self.metadata.table)?;
        let (columns, mapping) = mapper.columns(&self.schema, &self.listing.keys()?);
        let keys = self.key_ids.iter().map(|id| mapper.key_column(*id)).collect::<Result<_>>()?;
        let files = FileMetadata::Parquet(ParquetTable::mapped(mapping).with_keys(keys));
        Ok(TableSchema { columns, files })
    }
}

fn naming<T>(path: &Path, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|it| format!("cannot read the Iceberg table {}: {it}", path.display()).into())
}

#[async_trait]
impl Snapshot for IcebergSnapshot {
    fn format(&self) -> Format {
        Format::Iceberg
    }

    fn version(&self) -> Option<u64> {
        self.snapshot_id?.try_into().ok()
    }

    fn has_log(&self) -> bool {
        true
    }

    fn pin(&self) -> Result<String, Failure> {
        let pin = Pin {
            iceberg_pin: PIN_VERSION,
            table_id: self.metadata.table.uuid().to_string(),
            metadata: self.metadata.file.clone(),
            snapshot_id: self.snapshot_id,
            schema_id: self.schema.schema_id(),
        };
        serde_json::to_string(&pin).map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn listing(&self) -> &Listing {
        &self.listing
    }

    fn with_files(&self, files: &[usize]) -> Arc<dyn Snapshot> {
        Arc::new(Self {
            metadata: self.metadata.clone(),
            snapshot_id: self.snapshot_id,
            schema: self.schema.clone(),
            listing: self.listing.with_files(files),
            files: files.iter().map(|file| self.files[*file].clone()).collect(),
            key_ids: self.key_ids.clone(),
        })
    }

    async fn schema(&self, options: SchemaOptions<'_>) -> Result<TableSchema, Failure> {
        if !options.types.is_empty() {
            let refusal = "an Iceberg table has its own `schema`; cast its columns in SQL";
            return Err(ErrorClass::Invalid.because(refusal));
        }
        self.table_schema().map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn plan_files(
        &self,
        candidates: &[usize],
        filters: &[Arc<dyn PhysicalExpr>],
        schema: &Schema,
    ) -> Vec<PlannedFile> {
        let filter = FileFilter::new(FilePruner::new(filters, schema), &self.schema);
        let kept = candidates.iter().copied().filter(|file| filter.may_match(&self.files[*file]));
        kept.map(|index| PlannedFile { index, rows: Some(self.files[index].rows) }).collect()
    }
}
