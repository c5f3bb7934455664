//! One snapshot of a table under one schema, as a job reads it.
//!
//! Opening it reads only its list of manifests. Each scan then has those listed that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;
use iceberg::spec::{ManifestContentType, ManifestFile, SchemaRef, SnapshotRef};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::bounds::FileFilter;
use super::columns::Mapper;
use super::files::{Content, LoggedFile};
use super::listing::list;
use super::stored_filter::StoredFilter;
use crate::files::FileMetadata;
use crate::files::listing::{Listing, PlannedFile};
use crate::files::parquet::ParquetTable;
use crate::formats::iceberg::existing;
use crate::formats::iceberg::manifests::{has_live_files, manifest_list, map_live_files};
use crate::formats::iceberg::metadata::Metadata;
use crate::formats::iceberg::pointer::Pointer;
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

/// The manifests of a snapshot that have live files.
#[derive(Debug)]
struct Manifests {
    all: Vec<ManifestFile>,
    /// The files of those that have been read, by index.
    read: Mutex<BTreeMap<usize, Vec<Arc<LoggedFile>>>>,
}

#[derive(Debug)]
pub(in crate::formats::iceberg) struct IcebergSnapshot {
    metadata: Metadata,
    snapshot_id: Option<i64>,
    schema: SchemaRef,
    manifests: Arc<Manifests>,
    /// Otherwise the listing has only the table's folder and its partition columns.
    is_listed: bool,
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
        let mut all = snapshot.map_or(Ok(Vec::new()), |it| manifest_list(table, it))?;
        all.retain(has_live_files);
        // A write finds what its job has read of the table by comparing this with its own path.
        let root = match Pointer::of(path) {
            Pointer::Catalog => path.into(),
            Pointer::File | Pointer::Folder => metadata.root(path)?,
        };
        Ok(Self {
            metadata: metadata.clone(),
            snapshot_id: snapshot.map(|it| it.snapshot_id()),
            listing: list(&root, table, &schema, &all, &[], &[])?,
            schema,
            manifests: Arc::new(Manifests { all, read: Mutex::default() }),
            is_listed: false,
            files: Vec::new(),
            key_ids: BTreeSet::new(),
        })
    }

    /// The live files of the manifests at these indices. No manifest is read twice.
    fn files_in(&self, wanted: &[usize]) -> Result<Vec<Arc<LoggedFile>>> {
        let mut read = self.manifests.read.lock();
        let unread = Vec::from_iter(wanted.iter().copied().filter(|it| !read.contains_key(it)));
        let manifests = Vec::from_iter(unread.iter().map(|it| self.manifests.all[*it].clone()));
        let files = map_live_files(&manifests, |live| {
            Ok((unread[live.manifest], LoggedFile::new(&self.metadata.table, &live)?))
        })?;
        read.extend(unread.iter().map(|index| (*index, Vec::new())));
        for (manifest, file) in files {
            read.entry(manifest).or_default().push(Arc::new(file));
        }
        Ok(wanted.iter().filter_map(|it| read.get(it)).flatten().cloned().collect())
    }

    fn listed(&self, manifests: &[usize]) -> Result<Self> {
        let mut files = self.files_in(manifests)?;
        files.sort_by(|one, other| one.file.path.cmp(&other.file.path));
        if storage::is_remote(&self.metadata.file)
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
        let (root, table) = (&self.listing.root, &self.metadata.table);
        Ok(Self {
            metadata: self.metadata.clone(),
            snapshot_id: self.snapshot_id,
            schema: self.schema.clone(),
            manifests: self.manifests.clone(),
            is_listed: true,
            listing: list(root, table, &self.schema, &self.manifests.all, &data, &deletes)?,
            files: data,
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

    fn file_count(&self) -> usize {
        let of_data =
            self.manifests.all.iter().filter(|it| it.content == ManifestContentType::Data);
        let counts = of_data.flat_map(|it| [it.added_files_count, it.existing_files_count]);
        // An early writer of version 1 left the counts out.
        self.files.len().max(counts.flatten().map(|it| it as usize).sum())
    }

    /// A manifest of deletes is skipped by the same rule, since they apply within their partitions.
    fn parts_for(&self, filters: &[Arc<dyn PhysicalExpr>], schema: &Schema) -> Option<Vec<usize>> {
        if self.is_listed {
            return None;
        }
        let filter = FileFilter::new(FilePruner::new(filters, schema), &self.schema);
        let may_match = |manifest: &ManifestFile| {
            let spec = self.metadata.table.partition_spec_by_id(manifest.partition_spec_id);
            let summarised = spec.zip(manifest.partitions.as_ref());
            summarised.is_none_or(|(spec, summaries)| filter.may_match_manifest(spec, summaries))
        };
        let all = &self.manifests.all;
        Some((0..all.len()).filter(|index| may_match(&all[*index])).collect())
    }

    fn with_parts(&self, manifests: &[usize]) -> Result<Arc<dyn Snapshot>> {
        Ok(Arc::new(naming(&self.listing.root, self.listed(manifests))?))
    }

    fn stored_filter(
        &self,
        scans: &[&[Arc<dyn PhysicalExpr>]],
        schema: &Schema,
    ) -> Option<(String, Vec<bool>)> {
        let scans = scans.iter().map(|filters| FilePruner::new(filters, schema)).collect();
        let filter = StoredFilter { schema_id: self.schema.schema_id(), scans };
        Some((serde_json::to_string(&filter).ok()?, filter.verdicts(&self.schema, &self.files)))
    }

    fn with_files(&self, files: &[usize]) -> Arc<dyn Snapshot> {
        Arc::new(Self {
            metadata: self.metadata.clone(),
            snapshot_id: self.snapshot_id,
            schema: self.schema.clone(),
            manifests: Arc::new(Manifests { all: Vec::new(), read: Mutex::default() }),
            is_listed: true,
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
