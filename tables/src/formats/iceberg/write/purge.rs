//! Replacing a snapshot whose own files still tell of rows that it has deleted.
//!
//! A vacuum never expires the current snapshot. So one of the same rows must take its place first.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use batchctl_bus::JobId;
use iceberg::spec::{
    ManifestEntry, ManifestFile, SnapshotRef, TableMetadata, TableMetadataBuilder, Transform,
};

use super::snapshot::{NewSnapshot, make_current};
use super::transaction::check_writable;
use super::vacuum::MAX_LOST_RACES;
use crate::Result;
use crate::formats::iceberg::manifests::{self, LiveFile, LiveFiles};
use crate::formats::iceberg::metadata::Metadata;
use crate::formats::iceberg::storage::location_of;
use crate::formats::iceberg::{pointer, read};
use crate::transaction::{CommitResult, Staging};

/// Gives whether the table's current snapshot had to be replaced.
pub(in crate::formats::iceberg) fn purge(path: &Path) -> Result<bool> {
    let mut is_replaced = false;
    // The snapshot that removes delete files has entries of its own, so it may take two.
    for _ in 0..MAX_LOST_RACES {
        let Some(current) = pointer::current(path)? else { return Ok(is_replaced) };
        check_writable(path, &current)?;
        let (table, head) = (current.table.as_ref(), current.table.current_snapshot());
        let live = LiveFiles::of(table, head)?;
        let (purged, removed) = (revealing_manifests(table, &live)?, unused_deletes(table, &live));
        if purged.is_empty() && removed.is_empty() {
            return Ok(is_replaced);
        }
        // As a job of its own, so that another vacuum leaves its files alone or fences it.
        let staging = Staging::new(JobId::generate(), path);
        staging.create()?;
        let commit = || {
            let same = NewSnapshot::unchanged(table, head, staging.job, "VACUUM");
            let snapshot = NewSnapshot { purged, removed, ..same }.write()?;
            let builder = table.clone().into_builder(Some(location_of(&current.file)));
            let builder = make_current(builder, Some(&current), snapshot)?;
            pointer::commit(&staging, Some(&current), builder.build()?)
        };
        let result = commit();
        staging.remove()?;
        is_replaced |= result? == CommitResult::Committed;
    }
    Err(format!("other jobs keep committing to {} first", path.display()).into())
}

/// Follows the snapshot that `builder` has just made current with one that lacks its entries of
/// removed files, in the same commit. A vacuum can then expire the first as soon as it is old.
pub(super) fn supersede(
    builder: TableMetadataBuilder,
    base: Option<&Metadata>,
    job: JobId,
    statement: &str,
) -> Result<TableMetadataBuilder> {
    let table = builder.clone().build()?.metadata;
    let same = NewSnapshot::unchanged(&table, table.current_snapshot(), job, statement);
    make_current(builder, base, same.write()?)
}

/// The first snapshot of the commit that made `snapshot`, which is the one that changed the files.
pub(in crate::formats::iceberg) fn origin<'a>(
    table: &'a TableMetadata,
    snapshot: &'a SnapshotRef,
) -> &'a SnapshotRef {
    let job = |it: &'a SnapshotRef| it.summary().additional_properties.get(super::snapshot::JOB);
    let parent = snapshot.parent_snapshot_id().and_then(|id| table.snapshot_by_id(id));
    parent.filter(|it| job(snapshot).is_some() && job(it) == job(snapshot)).unwrap_or(snapshot)
}

/// Whether a partition of this spec has the values of its rows, or their starts.
pub(super) fn has_values(table: &TableMetadata, spec_id: i32) -> bool {
    let mut fields = table.partition_spec_by_id(spec_id).into_iter().flat_map(|it| it.fields());
    fields.any(|it| matches!(it.transform, Transform::Identity | Transform::Truncate(_)))
}

/// The manifests whose entries of removed files hold values that the table may have erased: bounds,
/// as other writers leave them, or the value of a partition that has no file any more. Those of an
/// earlier spec count too, since they keep its columns from being dropped.
fn revealing_manifests(table: &TableMetadata, live: &LiveFiles) -> Result<HashSet<String>> {
    let partitions: HashSet<_> =
        live.data.iter().map(|it| (it.spec_id, it.entry.data_file.partition())).collect();
    let mut revealing = HashSet::new();
    for manifest in live.manifests.iter().filter(|it| it.has_deleted_files()) {
        let ManifestFile { partition_spec_id: spec_id, .. } = *manifest;
        let counts = has_values(table, spec_id) || spec_id != table.default_partition_spec_id();
        let reveals = |ManifestEntry { data_file: file, .. }: &ManifestEntry| {
            !file.lower_bounds().is_empty()
                || !file.upper_bounds().is_empty()
                || counts && !partitions.contains(&(spec_id, file.partition()))
        };
        if manifests::entries(manifest)?.iter().filter(|it| !it.is_alive()).any(reveals) {
            revealing.insert(manifest.manifest_path.clone());
        }
    }
    Ok(revealing)
}

/// The delete files that apply to no data file any more. They hold the keys of deleted rows.
fn unused_deletes<'a>(table: &TableMetadata, live: &'a LiveFiles) -> Vec<&'a LiveFile> {
    // If a file is of a kind that we cannot read, there is no telling.
    let Ok(by_file) = read::deletes_by_file(table, live) else { return Vec::new() };
    let needed = BTreeSet::from_iter(by_file.into_iter().flatten());
    let deletes = live.deletes.iter().enumerate();
    deletes.filter(|(index, _)| !needed.contains(index)).map(|(_, file)| file).collect()
}
