//! Expiring a table's old snapshots, and finding the files that no other snapshot needs.
//!
//! The files are listed first and the metadata is read after, so a file that the metadata lacks is
//! of a job that has not committed. The expiry makes sure that such a job never will.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use batchctl_bus::JobId;
use chrono::{DateTime, Utc};
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::DATA;
use super::history::History;
use super::manifest_files::job_of;
use super::retention::Retained;
use super::snapshot::{NewSnapshot, make_current};
use super::transaction::check_writable;
use crate::formats::iceberg::manifests;
use crate::formats::iceberg::metadata::{Metadata, is_metadata_file};
use crate::formats::iceberg::pointer::folder::{self, METADATA, RESERVATION, name_of};
use crate::formats::iceberg::pointer::{self, Pointer};
use crate::formats::iceberg::storage::{location_of, path_of};
use crate::transaction::{CommitResult, Staging};
use crate::{PinnedFile, Result, storage};

pub(super) const MAX_LOST_RACES: usize = 20;

/// Those of data, deletes, manifests and statistics.
const EXTENSIONS: [&str; 5] = ["parquet", "avro", "orc", "puffin", "stats"];

/// Commits the expiry, unless it is a `dry_run`, and gives the files that may then be removed.
pub(super) fn expire(
    path: &Path,
    cutoff: DateTime<Utc>,
    dry_run: bool,
    running_jobs: &dyn Fn() -> Result<HashSet<JobId>>,
) -> Result<Vec<PinnedFile>> {
    let Some(first) = pointer::current(path)? else { return Ok(Vec::new()) };
    let root = path_of(first.table.location())?;
    let (data, metadata) =
        (storage::files(&root.join(DATA), true)?, storage::files(&root.join(METADATA), true)?);
    check_is_alone(path, &first, &data, &metadata)?;
    let (running, old_versions) = (running_jobs()?, old_versions(&metadata, cutoff));
    let mut old: Vec<_> = data.into_iter().chain(metadata).collect();
    old.retain(|file| {
        let has_extension = |it: &&str| file.path.extension().is_some_and(|own| own == *it);
        (EXTENSIONS.iter().any(has_extension) || name_of(&file.path).starts_with(RESERVATION))
            && file.modified() <= cutoff
            && job_of(&file.path).is_none_or(|job| !running.contains(&job))
    });
    for _ in 0..MAX_LOST_RACES {
        let current = pointer::current(path)?.filter(|it| it.table.uuid() == first.table.uuid());
        let current = current.ok_or("the table was dropped during the vacuum")?;
        check_writable(path, &current)?;
        let retained = Retained::of(&current, cutoff.timestamp_millis())?;
        let expiry = Expiry { current: &current, retained };
        let needed = expiry.needed_names()?;
        let mut files = old.clone();
        files.retain(|file| !needed.contains(name_of(&file.path)));
        if dry_run || expiry.commit(path, &files)? == CommitResult::Committed {
            // A catalog has its own record of its metadata files, and removes them itself.
            files
                .extend(old_versions.into_iter().filter(|_| Pointer::of(path) != Pointer::Catalog));
            return Ok(files);
        }
    }
    Err(format!("other jobs keep committing to {} first", path.display()).into())
}

/// Fails if another table has files in these folders, which would all pass for unused ones.
fn check_is_alone(
    path: &Path,
    current: &Metadata,
    data: &[PinnedFile],
    metadata: &[PinnedFile],
) -> Result<()> {
    let is_of_log =
        |file: &Path| is_metadata_file(file) || storage::parent(file).ends_with("_delta_log");
    let mut other = data.iter().map(|file| &file.path).find(|file| is_of_log(file));
    if Pointer::of(path) == Pointer::Catalog {
        // A table that is renamed or dropped leaves its files where a new one of its name puts its own.
        let versions: Vec<_> =
            metadata.iter().filter(|file| is_metadata_file(&file.path)).collect();
        let ends = [
            versions.iter().min_by_key(|it| it.modified()),
            versions.iter().max_by_key(|it| it.modified()),
        ];
        let is_foreign = |file: &Path| {
            Metadata::read(file).is_ok_and(|it| {
                it.table.uuid() != current.table.uuid() && it.table.snapshots().len() > 0
            })
        };
        let mut by_number = BTreeMap::<u64, Vec<&PinnedFile>>::new();
        for file in versions.iter().copied() {
            let number = folder::number_in_catalog(&file.path).or(folder::number_of(&file.path));
            by_number.entry(number.unwrap_or(0)).or_default().push(file);
        }
        // Each table counts its own versions, so the last of one shares its number or has no next.
        let lasts = by_number.iter().rev().filter(|(number, files)| {
            files.len() > 1 || !by_number.contains_key(&number.wrapping_add(1))
        });
        let suspects = ends.into_iter().flatten().chain(lasts.flat_map(|(_, files)| files));
        other = other.or(suspects.map(|it| &it.path).find(|it| is_foreign(it)));
    }
    match other {
        Some(file) => Err(format!(
            "{} is of another table in the same folder; nothing was removed",
            file.display()
        )
        .into()),
        None => Ok(()),
    }
}

/// The numbered metadata files that had been replaced by `cutoff`.
fn old_versions(files: &[PinnedFile], cutoff: DateTime<Utc>) -> Vec<PinnedFile> {
    let numbered = || files.iter().filter_map(|file| Some((folder::number_of(&file.path)?, file)));
    let latest = numbered().filter(|(_, file)| file.modified() <= cutoff).map(|it| it.0).max();
    numbered().filter(|(number, _)| Some(*number) < latest).map(|it| it.1.clone()).collect()
}

struct Expiry<'a> {
    current: &'a Metadata,
    retained: Retained,
}

impl Expiry<'_> {
    fn keeps(&self, snapshot: &SnapshotRef) -> bool {
        self.retained.snapshots.contains(&snapshot.snapshot_id())
    }

    /// Only names are compared, since the metadata may spell a folder in another way.
    fn needed_names(&self) -> Result<HashSet<String>> {
        let table = &self.current.table;
        let name = |location: &str| name_of(location.as_ref()).to_owned();
        let (mut names, mut with_files) = (HashSet::new(), HashMap::new());
        for snapshot in table.snapshots().filter(|it| self.keeps(it)) {
            for manifest in manifests::manifest_list(table, snapshot)? {
                names.insert(name(&manifest.manifest_path));
                with_files.insert(manifest.manifest_path.clone(), manifest);
            }
            let id = snapshot.snapshot_id();
            names.insert(name(snapshot.manifest_list()));
            names.extend(table.statistics_for_snapshot(id).map(|it| name(&it.statistics_path)));
            names.extend(
                table.partition_statistics_for_snapshot(id).map(|it| name(&it.statistics_path)),
            );
        }
        // A share at a time, because many manifests may name one file.
        for some in Vec::from_iter(with_files.into_values()).chunks(64) {
            names.extend(manifests::map_live_files(some, |file| {
                Ok(name_of(&file.path).to_owned())
            })?);
        }
        Ok(names)
    }

    /// Expires the snapshots, and fences the jobs that might still commit some of `removed`.
    fn commit(&self, path: &Path, removed: &[PinnedFile]) -> Result<CommitResult> {
        let (table, history) = (&self.current.table, History::of(Some(self.current))?);
        let mut fenced: HashSet<_> = removed.iter().filter_map(|file| job_of(&file.path)).collect();
        fenced.retain(|job| history.may_commit(*job));
        let expired: Vec<_> =
            table.snapshots().filter(|it| !self.keeps(it)).map(|it| it.snapshot_id()).collect();
        if expired.is_empty() && fenced.is_empty() && self.retained.expired_refs.is_empty() {
            return Ok(CommitResult::Committed);
        }
        // As a job of its own, so that another vacuum leaves its files alone or fences it.
        let staging = Staging::new(JobId::generate(), path);
        staging.create()?;
        let commit = || {
            let mut builder =
                TableMetadata::clone(table).into_builder(Some(location_of(&self.current.file)));
            // A catalog refuses a rival's commit only if the branch has moved.
            if !fenced.is_empty() && Pointer::of(path) == Pointer::Catalog {
                let same =
                    NewSnapshot::unchanged(table, table.current_snapshot(), staging.job, "VACUUM");
                builder = make_current(builder, Some(self.current), same.write()?)?;
            }
            for name in &self.retained.expired_refs {
                // The crate has not read those of version 1, and removes only what it knows.
                builder = builder.set_ref(name, self.current.refs[name].clone())?.remove_ref(name);
            }
            for id in &expired {
                builder = builder.remove_statistics(*id).remove_partition_statistics(*id);
            }
            let builder =
                builder.remove_snapshots(&expired).set_properties(History::fence(&fenced))?;
            pointer::commit(&staging, Some(self.current), builder.build()?)
        };
        let result = commit();
        staging.remove()?;
        result
    }
}
