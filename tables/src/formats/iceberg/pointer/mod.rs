//! Which metadata file is a table's current one, and how a commit changes that.
//!
//! A table's path is its folder, one of its metadata files, or the locator of a REST catalog's table.
//!
//! - `folder`: a table that has no catalog, whose metadata files are numbered.

pub(super) mod folder;

use std::path::Path;

use batchctl_bus::FailurePoint;
use iceberg::spec::{MAIN_BRANCH, TableMetadataBuildResult};
use iceberg::{TableRequirement, TableUpdate};

use super::metadata::{Metadata, is_metadata_file};
use super::storage::path_of;
use crate::rest_catalog::RestTable;
use crate::transaction::{CommitResult, Staging};
use crate::{Result, storage};

/// What says which metadata of a table is current.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pointer {
    Catalog,
    /// The path is that of the metadata itself.
    File,
    Folder,
}

impl Pointer {
    pub(super) fn of(path: &Path) -> Self {
        match (storage::can_hold_files(path), is_metadata_file(path)) {
            (false, _) => Self::Catalog,
            (true, true) => Self::File,
            (true, false) => Self::Folder,
        }
    }
}

/// Whether `path` is an Iceberg table, or one that is being created.
pub(super) fn is_at(path: &Path) -> Result<bool> {
    Ok(Pointer::of(path) != Pointer::Folder || folder::is_at(path)?)
}

/// `None` if there is no table yet.
pub(super) fn current(path: &Path) -> Result<Option<Metadata>> {
    if let Some(table) = RestTable::at(path)? {
        let parse = |(location, json): (String, String)| {
            let file = path_of(&location).unwrap_or_else(|_| path.into());
            Metadata::parse(file, json.as_bytes())
        };
        table.load()?.map(parse).transpose()
    } else if is_metadata_file(path) {
        Metadata::read(path).map(Some)
    } else {
        folder::current(path)
    }
}

/// Fails unless a commit to `path` would be seen by everyone else who uses the table.
pub(super) fn check_owned(path: &Path, current: &Metadata) -> Result<()> {
    let (shown, pointer) = (path.display(), Pointer::of(path));
    let problem = if pointer == Pointer::Catalog {
        return Ok(());
    } else if pointer == Pointer::File {
        format!(
            "{shown} is one version of a table; to change the table, name its folder or its catalog"
        )
    } else if folder::number_of(&current.file).is_none() {
        let name = current.file.file_name().unwrap_or_default().display();
        format!(
            "a catalog keeps the Iceberg table {shown}, as the name {name} shows, and would not learn of a change to its folder; name the table through a REST catalog"
        )
    } else if storage::resolved(&path_of(current.table.location())?) != storage::resolved(path) {
        let location = current.table.location();
        format!(
            "{shown} is a copy of the Iceberg table at {location}, and its metadata names that table's files"
        )
    } else {
        return Ok(());
    };
    Err(problem.into())
}

/// Makes `next` the metadata of the table of `staging`, unless that is no longer as in `base`.
///
/// After an error the commit may have been made, or may yet be. `Stale` may also be the answer to a
/// commit that was made, so only the table's history can tell.
pub(super) fn commit(
    staging: &Staging,
    base: Option<&Metadata>,
    next: TableMetadataBuildResult,
) -> Result<CommitResult> {
    FailurePoint::pass("commit-step", "log-next").block();
    let Some(table) = RestTable::at(&staging.table)? else {
        return folder::commit(staging, base, &next);
    };
    let (requirements, updates) = match base {
        Some(base) => (requirements(base, &next.changes), next.changes),
        None => {
            let (uuid, format_version) = (next.metadata.uuid(), next.metadata.format_version());
            let first = [
                TableUpdate::AssignUuid { uuid },
                TableUpdate::UpgradeFormatVersion { format_version },
            ];
            (vec![TableRequirement::NotExist], first.into_iter().chain(next.changes).collect())
        }
    };
    let result = table.commit(requirements, updates)?;
    if result == CommitResult::Committed {
        FailurePoint::pass("commit-step", "log").block();
    }
    Ok(result)
}

/// All that a catalog can be asked to find unchanged, but for branches that `updates` leave alone.
fn requirements(base: &Metadata, updates: &[TableUpdate]) -> Vec<TableRequirement> {
    use TableRequirement::*;
    let table = &base.table;
    let mut all = vec![
        UuidMatch { uuid: table.uuid() },
        RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id: table.current_snapshot_id() },
        CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
        DefaultSpecIdMatch { default_spec_id: table.default_partition_spec_id() },
    ];
    for update in updates {
        match update {
            TableUpdate::AddSchema { .. } => {
                all.push(LastAssignedFieldIdMatch {
                    last_assigned_field_id: table.last_column_id(),
                });
            }
            TableUpdate::AddSpec { .. } => all.push(LastAssignedPartitionIdMatch {
                last_assigned_partition_id: table.last_partition_id(),
            }),
            TableUpdate::RemoveSnapshots { .. } | TableUpdate::RemovePartitionSpecs { .. } => {
                let others = base.refs.iter().filter(|(name, _)| *name != MAIN_BRANCH);
                all.extend(others.map(|(name, it)| RefSnapshotIdMatch {
                    r#ref: name.clone(),
                    snapshot_id: Some(it.snapshot_id),
                }));
            }
            _ => {}
        }
    }
    all
}
