//! The files of a snapshot, from its manifest list and its manifests.

use std::path::PathBuf;

use iceberg::spec::{
    DataContentType, FormatVersion, ManifestEntry, ManifestFile, ManifestList, ManifestStatus,
    Snapshot, SnapshotRef, TableMetadata,
};

use super::entries::decode;
use super::storage::path_of;
use crate::{Result, storage};

/// A data file or a delete file that a snapshot has.
#[derive(Debug, Clone)]
pub(super) struct LiveFile {
    pub entry: ManifestEntry,
    pub spec_id: i32,
    /// Its manifest's index in the snapshot's list.
    pub manifest: usize,
    pub path: PathBuf,
}

#[derive(Debug, Default)]
pub(super) struct LiveFiles {
    pub manifests: Vec<ManifestFile>,
    /// In order of path, as are the `deletes`.
    pub data: Vec<LiveFile>,
    pub deletes: Vec<LiveFile>,
}

impl LiveFiles {
    /// A table has no snapshot until it is first written.
    pub(super) fn of(table: &TableMetadata, snapshot: Option<&SnapshotRef>) -> Result<Self> {
        let Some(snapshot) = snapshot else { return Ok(Self::default()) };
        let manifests = manifest_list(table, snapshot)?;
        let mut files = map_live_files(&manifests, Ok)?;
        files.sort_by(|one, other| one.path.cmp(&other.path));
        let is_data = |file: &LiveFile| file.entry.content_type() == DataContentType::Data;
        let (data, deletes) = files.into_iter().partition(is_data);
        Ok(Self { manifests, data, deletes })
    }
}

pub(super) fn manifest_list(
    table: &TableMetadata,
    snapshot: &Snapshot,
) -> Result<Vec<ManifestFile>> {
    let path = path_of(snapshot.manifest_list())?;
    let bytes = storage::read_all(&path)?;
    let parse = |version| ManifestList::parse_with_version(&bytes, version);
    // As version 1, the crate finds the counts of files only under names that writers have given up.
    let list = parse(table.format_version().max(FormatVersion::V2))
        .or_else(|_| parse(table.format_version()))
        .map_err(|error| format!("cannot read the manifest list {}: {error}", path.display()))?;
    Ok(list.consume_entries().into_iter().collect())
}

pub(super) fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}

/// What `keep` makes of each live file. Entries are large, so none is held meanwhile.
pub(super) fn map_live_files<T: Send>(
    manifests: &[ManifestFile],
    keep: impl Fn(LiveFile) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let wanted: Vec<_> = manifests.iter().enumerate().filter(|it| has_live_files(it.1)).collect();
    let Some((_, first)) = wanted.first() else { return Ok(Vec::new()) };
    let kept =
        storage::for_each(&path_of(&first.manifest_path)?, &wanted, |(manifest, listed)| {
            let (manifest, spec_id) = (*manifest, listed.partition_spec_id);
            let mut kept = Vec::new();
            for_each_entry(listed, |entry| {
                if entry.is_alive() {
                    let path = path_of(entry.file_path())?;
                    kept.push(keep(LiveFile { entry, spec_id, manifest, path })?);
                }
                Ok(())
            })?;
            Result::<_>::Ok(kept)
        })?;
    Ok(kept.into_iter().flatten().collect())
}

/// The entries of every status, with what they inherit from the manifest list filled in.
pub(super) fn entries(manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    let mut entries = Vec::new();
    for_each_entry(manifest, |entry| {
        entries.push(entry);
        Ok(())
    })?;
    Ok(entries)
}

fn for_each_entry(
    manifest: &ManifestFile,
    mut take: impl FnMut(ManifestEntry) -> Result<()>,
) -> Result<()> {
    let path = path_of(&manifest.manifest_path)?;
    if manifest.key_metadata.is_some() {
        return Err(format!("the manifest {} is encrypted", path.display()).into());
    }
    let mut live = 0_u64;
    let mut inherit = |mut entry: ManifestEntry| {
        live += u64::from(entry.is_alive());
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        // Files from before version 2 have the sequence number 0.
        if entry.status == ManifestStatus::Added || manifest.sequence_number == 0 {
            entry.sequence_number.get_or_insert(manifest.sequence_number);
            entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        }
        take(entry)
    };
    decode(&storage::read_all(&path)?, manifest.partition_spec_id, &mut inherit)
        .map_err(|error| format!("in the manifest {}, {error}", path.display()))?;
    // The decoder takes a file that is cut short for a whole one.
    let counts = [manifest.added_files_count, manifest.existing_files_count];
    let listed: u64 = counts.into_iter().flatten().map(u64::from).sum();
    if live < listed {
        let shown = path.display();
        return Err(format!("the manifest {shown} has only {live} of its {listed} files").into());
    }
    Ok(())
}
