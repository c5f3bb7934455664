//! `RESTORE`: a new version with the files, the columns and the properties of an earlier one.

use std::collections::HashSet;
use std::path::PathBuf;

use super::Log;
use super::definition::Definition;
use super::file_actions::LoggedFile;
use super::log_writer::NewVersion;
use super::mapping::{MAX_COLUMN_ID, Mapping};
use super::properties::{self, IN_COMMIT_TIMESTAMPS};
use super::transaction_ids::TransactionIds;
use crate::files::deletions::Location;
use crate::{Result, storage};

/// Makes `next`, which follows `now`, restore `earlier`. `ids` are those of `now`.
pub(super) fn restore(
    next: &mut NewVersion,
    now: &Log,
    ids: &TransactionIds,
    earlier: &Log,
) -> Result<()> {
    next.definition = definition(now, earlier)?;
    next.ids.extend(ids.reverted_to(&TransactionIds::read(Some(earlier))?)?);
    let (mut wanted, mut present) = (earlier.logged_files(|_| true)?, now.logged_files(|_| true)?);
    next.summary.parameters.insert("version", earlier.version().to_string());
    next.summary.metrics.insert("numOfFilesAfterRestore", wanted.len() as u64);
    next.summary.metrics.insert("tableSizeAfterRestore", wanted.iter().map(|it| it.size).sum());
    // A file with another deletion vector counts as another file.
    let identity = |file: &LoggedFile| {
        let vector = file.deletion_vector.as_ref();
        let vector = vector
            .map(|it| ["storageType", "pathOrInlineDv", "offset"].map(|key| it[key].to_string()));
        (file.path.clone(), vector)
    };
    let kept: HashSet<_> = {
        let present: HashSet<_> = present.iter().map(identity).collect();
        wanted.iter().map(identity).filter(|it| present.contains(it)).collect()
    };
    wanted.retain(|file| !kept.contains(&identity(file)));
    present.retain(|file| !kept.contains(&identity(file)));
    check_not_vacuumed(earlier, &wanted)?;
    (next.adds, next.removes) = (wanted, present);
    Ok(())
}

/// That of `earlier`, but for what a table can never take back.
pub(super) fn definition(now: &Log, earlier: &Log) -> Result<Definition> {
    let cannot = |why: &str| format!("cannot restore version {}: {why}", earlier.version());
    earlier.check_understood().map_err(|why| cannot(&why))?;
    let (present, mut restored) = (&now.definition, Definition::clone(&earlier.definition));
    if now.clustering_columns()? != earlier.clustering_columns()? {
        return Err(cannot("the table's clustering has changed since").into());
    } else if restored.is_on("delta.enableRowTracking") {
        return Err(cannot("it has delta.enableRowTracking").into());
    }
    let mapping = restored.mapping();
    let earlier_features =
        std::mem::replace(&mut restored.protocol, present.protocol.clone()).features();
    earlier_features.iter().try_for_each(|it| restored.protocol.require(it))?;
    let is_lasting = |name: &String| {
        properties::is_kept_by_writers(name) || name.eq_ignore_ascii_case(IN_COMMIT_TIMESTAMPS)
    };
    restored.properties.retain(|name, _| !is_lasting(name));
    restored
        .properties
        .extend(present.properties.clone().into_iter().filter(|it| is_lasting(&it.0)));
    if restored.mapping() != mapping {
        return Err(cannot("its column mapping would not mean what it did").into());
    } else if mapping != Mapping::None {
        restored.set_property(
            MAX_COLUMN_ID,
            present.last_column_id().max(earlier.definition.last_column_id()),
        );
    }
    restored.id = present.id.clone();
    Ok(restored)
}

fn check_not_vacuumed(earlier: &Log, files: &[LoggedFile]) -> Result<()> {
    let data = files.iter().map(|file| earlier.path_of(&file.path));
    let mut paths = data.collect::<Result<HashSet<PathBuf>>>()?;
    if files.iter().any(|file| file.deletion_vector.is_some()) {
        for entry in earlier.listing()?.entries {
            if let Some(Location::File { path, .. }) = entry.deletions.map(|it| it.location)
                && paths.contains(&entry.file.path)
            {
                paths.insert(path);
            }
        }
    }
    let paths = Vec::from_iter(paths);
    let if_missing = |path: &PathBuf| {
        storage::found(storage::stat(path)).map(|it| it.is_none().then(|| path.clone()))
    };
    let missing: Vec<_> =
        storage::for_each(&earlier.root, &paths, if_missing)?.into_iter().flatten().collect();
    match missing.iter().min() {
        None => Ok(()),
        Some(path) => Err(format!(
            "cannot restore version {}: {} of its files have been vacuumed or removed, such as {}",
            earlier.version(),
            missing.len(),
            path.display()
        )
        .into()),
    }
}
