//! A table that is only a folder. As in the Java library's Hadoop tables, whoever creates
//! `metadata/v<N>.metadata.json` has committed, and then writes `N` to `version-hint.text`.
//!
//! A catalog names its metadata files `<N>-<uuid>.metadata.json`. Such a folder is only read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use batchctl_bus::FailurePoint;
use iceberg::TableUpdate;
use iceberg::spec::TableMetadataBuildResult;
use serde_json::Value;
use uuid::Uuid;

use crate::Result;
use crate::formats::iceberg::metadata::{Metadata, is_metadata_file};
use crate::storage;
use crate::transaction::{CommitResult, Staging};

pub(in crate::formats::iceberg) const METADATA: &str = "metadata";

/// A file whose name starts so marks the folder of a table that has no commit yet.
pub(in crate::formats::iceberg) const RESERVATION: &str = ".batchctl-";
const HINT: &str = "version-hint.text";

pub(super) fn is_at(table: &Path) -> Result<bool> {
    let is_sign = |file: &PathBuf| is_metadata_file(file) || name_of(file).starts_with(RESERVATION);
    Ok(files(table)?.iter().any(is_sign))
}

/// The hint is not read: it lags, and after a vacuum there may be a gap between it and the latest.
pub(super) fn current(table: &Path) -> Result<Option<Metadata>> {
    let files = files(table)?;
    let read = |number| latest(&files, number)?.map(Metadata::read).transpose();
    match (read(number_of)?, read(number_in_catalog)?) {
        // A table that is registered with a catalog goes on under that catalog's names.
        (Some(own), Some(kept)) if own.table.last_updated_ms() > kept.table.last_updated_ms() => {
            Err(ambiguous(&own.file, &kept.file).into())
        }
        (None, None) => match files.iter().find(|file| is_metadata_file(file)) {
            Some(file) => Err(format!(
                "the name of {} does not say whether it is the table's latest; give a metadata file as the path",
                file.display()
            ).into()),
            None => Ok(None),
        },
        (own, kept) => Ok(kept.or(own)),
    }
}

/// The `N` of `v<N>.metadata.json`.
pub(in crate::formats::iceberg) fn number_of(file: &Path) -> Option<u64> {
    let (number, _) = name_of(file).strip_prefix('v')?.split_once('.')?;
    number.parse().ok().filter(|_| is_metadata_file(file))
}

pub(in crate::formats::iceberg) fn number_in_catalog(file: &Path) -> Option<u64> {
    name_of(file).split_once('-')?.0.parse().ok().filter(|_| is_metadata_file(file))
}

/// The number of the metadata file that follows `base`.
pub(in crate::formats::iceberg) fn next_number(base: Option<&Metadata>) -> u64 {
    base.and_then(|it| number_of(&it.file)).unwrap_or(0) + 1
}

pub(in crate::formats::iceberg) fn file(table: &Path, number: u64) -> PathBuf {
    table.join(format!("{METADATA}/v{number}.metadata.json"))
}

/// It is 0 if there is no table.
pub(in crate::formats::iceberg) fn latest_number(table: &Path) -> Result<u64> {
    Ok(files(table)?.iter().filter_map(|file| number_of(file)).max().unwrap_or(0))
}

pub(super) fn commit(
    staging: &Staging,
    base: Option<&Metadata>,
    next: &TableMetadataBuildResult,
) -> Result<CommitResult> {
    let (table, number) = (&staging.table, next_number(base));
    if !storage::create(&file(table, number), encode(base, next)?, &staging.root)? {
        return Ok(CommitResult::Stale);
    }
    FailurePoint::pass("commit-step", "log").block();
    // The number may have been free only because a vacuum had removed its file.
    if latest_number(table)? != number {
        return Ok(CommitResult::Stale);
    }
    update_hint(table);
    Ok(CommitResult::Committed)
}

/// Makes the hint name the latest version, if `table` is such a table. Some readers trust it.
pub(in crate::formats::iceberg) fn update_hint(table: &Path) {
    let update = || -> Result<()> {
        let hint = table.join(METADATA).join(HINT);
        // A rival may write an older number after ours, but then it looks again too.
        loop {
            let number = latest_number(table)?;
            let text = number.to_string();
            if number == 0
                || storage::found(storage::read_all(&hint))?.is_some_and(|it| it == text.as_bytes())
            {
                return Ok(());
            }
            let draft = hint.with_file_name(format!("{RESERVATION}{}", Uuid::now_v7()));
            storage::replace(&hint, text.as_bytes(), &draft, SystemTime::now())?;
        }
    };
    if let Err(error) = update() {
        tracing::warn!(%error, "could not write an Iceberg table's version hint");
    }
}

fn encode(base: Option<&Metadata>, next: &TableMetadataBuildResult) -> Result<Vec<u8>> {
    // The crate would drop the branches and tags of version 1.
    let mut refs = base.map(|it| it.refs.clone()).unwrap_or_default();
    for change in &next.changes {
        match change {
            TableUpdate::SetSnapshotRef { ref_name, reference } => {
                refs.insert(ref_name.clone(), reference.clone());
            }
            TableUpdate::RemoveSnapshotRef { ref_name } => drop(refs.remove(ref_name)),
            _ => {}
        }
    }
    let mut json = serde_json::to_value(&next.metadata)?;
    json["refs"] = serde_json::to_value(refs)?;
    // The crate lists these in no order, and readers show them as they are listed.
    for (list, key) in [
        ("snapshots", "timestamp-ms"),
        ("schemas", "schema-id"),
        ("partition-specs", "spec-id"),
        ("sort-orders", "order-id"),
    ] {
        if let Some(Value::Array(items)) = json.get_mut(list) {
            items.sort_by_key(|item| (item["sequence-number"].as_i64(), item[key].as_i64()));
        }
    }
    Ok(serde_json::to_vec(&json)?)
}

/// Those in the table's `metadata` folder.
pub(in crate::formats::iceberg) fn files(table: &Path) -> Result<Vec<PathBuf>> {
    let folder = table.join(METADATA);
    let entries = match storage::entries(&folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Vec::new()
        }
        entries => entries?,
    };
    Ok(entries.into_iter().filter(|it| !it.1).map(|(name, _)| folder.join(name)).collect())
}

fn latest(files: &[PathBuf], number: fn(&Path) -> Option<u64>) -> Result<Option<&Path>> {
    let mut numbered: Vec<_> = files.iter().filter_map(|it| Some((number(it)?, it))).collect();
    numbered.sort();
    match numbered[..] {
        [.., (first, one), (second, other)] if first == second => Err(ambiguous(one, other).into()),
        _ => Ok(numbered.last().map(|(_, file)| file.as_path())),
    }
}

fn ambiguous(one: &Path, other: &Path) -> String {
    format!(
        "either of {} and {} may be the table's latest version; give the right one as the path, or name the table through its catalog",
        one.display(),
        name_of(other)
    )
}

pub(in crate::formats::iceberg) fn name_of(file: &Path) -> &str {
    file.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
