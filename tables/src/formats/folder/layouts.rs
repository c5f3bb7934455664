//! Tables that look like a folder of plain files, and are not.
//!
//! Their folders also hold files that are replaced, deleted or not yet committed, which only a log
//! or a catalog tells apart. Read as plain folders they would give wrong rows, and a write would
//! damage them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::Result;
use crate::formats::{self, TableMarker};
use crate::hive::is_hidden;
use crate::storage::{self, Tree};

const STREAM_LOG: &str = "_spark_metadata";
const HUDI_LOG: &str = ".hoodie";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Fails if the files of `tree`, which were found below `root`, belong to such a table.
pub(crate) fn check(root: &Path, tree: &Tree, access: Access) -> Result<()> {
    if let Some(folder) = root.ancestors().find(|it| is_private(name_of(it)))
        && access == Access::Write
    {
        return Err(format!("{} belongs to the table that it is in", folder.display()).into());
    }
    let folders = folders_around(root, tree);
    let markers = folders.iter().flat_map(|folder| markers().map(move |marker| (folder, marker)));
    storage::for_each(root, &markers.collect::<Vec<_>>(), |(folder, marker)| {
        marker.check(folder, tree, access)
    })?;
    tree.files.iter().try_for_each(|file| check_name(&file.path, access))?;
    check_databricks_commits(tree)
}

/// The name of another format whose log is in this table's folder too.
pub(crate) fn second_log(table: &Path) -> Result<Option<&'static str>> {
    for (marker, format) in [(Marker::Iceberg, "Iceberg"), (Marker::Hudi, "Hudi")] {
        if marker.is_in(table, &Tree::default())? {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

/// The folders that could be the table of `root` or of one of its files, by the path to it and by
/// where links lead. No table counts what is in a hidden folder of its own.
pub(super) fn folders_around(root: &Path, tree: &Tree) -> BTreeSet<PathBuf> {
    let starts = tree.files.iter().map(|file| storage::parent(&file.path)).chain([root]);
    let mut folders = BTreeSet::new();
    for start in
        BTreeSet::from_iter(starts).into_iter().flat_map(|it| [it.into(), storage::resolved(it)])
    {
        let is_above =
            |it: &&Path| storage::is_remote(it) == storage::is_remote(root) && !it.ends_with("..");
        for folder in start.ancestors().take_while(is_above) {
            if !folders.insert(folder.to_owned()) || is_hidden(name_of(folder).as_ref()) {
                break;
            }
        }
    }
    folders
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// What shows that a folder is such a table.
#[derive(Clone, Copy)]
enum Marker {
    /// A format that batchctl reads, but only by the path of the table itself.
    Supported(TableMarker),
    Iceberg,
    Hudi,
    Paimon,
    SparkStream,
    /// A `_metadata` file, which lists the row groups of all others.
    Summary,
}

fn supported_formats() -> impl Iterator<Item = TableMarker> {
    formats::ALL.iter().filter_map(|format| format.marker())
}

fn markers() -> impl Iterator<Item = Marker> {
    let others =
        [Marker::Iceberg, Marker::Hudi, Marker::Paimon, Marker::SparkStream, Marker::Summary];
    supported_formats().map(Marker::Supported).chain(others)
}

/// What another table keeps in a folder of this name is never ours to change.
fn is_private(name: &str) -> bool {
    [STREAM_LOG, HUDI_LOG].contains(&name)
        || supported_formats().any(|it| it.log == name || it.private_folders.contains(&name))
}

impl Marker {
    fn is_in(self, folder: &Path, tree: &Tree) -> Result<bool> {
        let names = |name| tree.names(&folder.join(name));
        let has = |name, is_sign: fn(&str) -> bool| {
            Result::<_>::Ok(names(name)?.into_iter().flatten().any(|it| is_sign(&it)))
        };
        Ok(match self {
            Self::Supported(marker) => names(marker.log)?.is_some(),
            Self::Iceberg => has("metadata", is_iceberg_metadata)?,
            Self::Hudi => names(HUDI_LOG)?.is_some(),
            Self::Paimon => {
                has("snapshot", |it| it.strip_prefix("snapshot-").is_some_and(is_number))?
            }
            Self::SparkStream => names(STREAM_LOG)?.is_some(),
            Self::Summary => tree.has_file(&folder.join("_metadata")),
        })
    }

    fn check(self, folder: &Path, tree: &Tree, access: Access) -> Result<()> {
        if matches!((self, access), (Self::Summary, Access::Read)) || !self.is_in(folder, tree)? {
            return Ok(());
        }
        let shown = folder.display();
        let unsupported = |what| {
            format!(
                "{shown} is {what}, which batchctl cannot read or change; only its log tells its live files from the others"
            )
        };
        Err(match self {
            Self::Supported(TableMarker { description, format, .. }) => {
                format!("{shown} is {description}, which must be named by itself, with format {format}")
            }
            Self::Iceberg => format!("{shown} is an Iceberg table, which must be named by itself, with format iceberg"),
            Self::Hudi => unsupported("a Hudi table (it has .hoodie)"),
            Self::Paimon => unsupported("a Paimon table"),
            Self::SparkStream if access == Access::Read => return check_stream(folder, tree),
            Self::SparkStream => {
                format!("{shown} has the log {STREAM_LOG} of a Spark stream, which batchctl does not write")
            }
            Self::Summary => format!(
                "{shown} has the summary file _metadata, whose readers would not see a change; remove it first"
            ),
        }
        .into())
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `v3.metadata.json` or `00003-<uuid>.metadata.json`, with `.gz` before or after the extension.
fn is_iceberg_metadata(name: &str) -> bool {
    let Some(stem) = name.trim_end_matches(".gz").strip_suffix(".metadata.json") else {
        return false;
    };
    let stem = stem.trim_end_matches(".gz");
    let is_uuid = |text| uuid::Uuid::try_parse(text).is_ok();
    stem.strip_prefix('v').is_some_and(is_number)
        || is_uuid(stem)
        || stem.split_once('-').is_some_and(|(version, id)| is_number(version) && is_uuid(id))
}

/// Some tables keep their log in a catalog, and show only in the names of their files.
fn check_name(file: &Path, access: Access) -> Result<()> {
    let (name, folder) = (name_of(file), name_of(storage::parent(file)));
    let has_digits = |text: &str, count| text.len() == count && is_number(text);
    // Such as `base_0000005` and `delta_0000006_0000006_0000`.
    let is_transactional = ["base_", "delta_", "delete_delta_"].iter().any(|kind| {
        folder
            .strip_prefix(kind)
            .and_then(|it| it.split('_').next())
            .is_some_and(|it| has_digits(it, 7))
    });
    let starts_with_uuid =
        |text: &str| text.get(..36).is_some_and(|id| uuid::Uuid::try_parse(id).is_ok());
    // Such as `part-00000-<uuid>_00003.c000.snappy.parquet`.
    let bucket = name.split_once(".c0").and_then(|(stem, _)| stem.rsplit_once('_'));
    // Such as `00000-12-<uuid>.parquet`. Iceberg may be told to keep its files far from its log.
    let is_iceberg = matches!(name.splitn(3, '-').collect::<Vec<_>>()[..], [task, attempt, id]
        if has_digits(task, 5) && is_number(attempt) && starts_with_uuid(id));
    let problem = if is_iceberg {
        "an Iceberg table, by its name; batchctl cannot tell whether it is live, so rename it if it is only a copy"
    } else if is_transactional {
        "a transactional Hive table, which batchctl cannot read or change"
    } else if name.strip_prefix("ducklake-").is_some_and(starts_with_uuid) {
        "a DuckLake table, which batchctl cannot read or change"
    } else if access == Access::Write && bucket.is_some_and(|(_, it)| has_digits(it, 5)) {
        "a table that Spark has bucketed, and could no longer read with batchctl's files in it"
    } else {
        return Ok(());
    };
    Err(format!("{} is part of {problem}", file.display()).into())
}

/// Fails unless the stream has committed each of the files that are in its folder.
fn check_stream(table: &Path, tree: &Tree) -> Result<()> {
    #[derive(Deserialize)]
    struct Line {
        path: String,
    }
    let log = table.join(STREAM_LOG);
    let batch = |name: String| Some((name.trim_end_matches(".compact").parse::<u64>().ok()?, name));
    let batches: BTreeSet<_> = tree.names(&log)?.into_iter().flatten().filter_map(batch).collect();
    let mut committed = HashSet::new();
    for (_, name) in batches.iter().rev() {
        // The first line is the log's version.
        for line in String::from_utf8_lossy(&storage::read_all(&log.join(name))?).lines().skip(1) {
            let Line { path } = serde_json::from_str(line)
                .map_err(|error| format!("cannot read {}: {error}", log.join(name).display()))?;
            let name = name_of(path.as_ref());
            committed.insert(percent_decode_str(name).decode_utf8_lossy().into_owned());
        }
        // It holds all the batches before it.
        if name.ends_with(".compact") {
            break;
        }
    }
    let mut files = tree
        .files
        .iter()
        .map(|it| &it.path)
        .filter(|it| it.starts_with(table) || storage::resolved(it).starts_with(table));
    match files.find(|file| !committed.contains(name_of(file))) {
        Some(file) => Err(format!(
            "{} is not in the log {STREAM_LOG} of its Spark stream, so it may be unfinished or a duplicate; wait for the stream, or move the file",
            file.display()
        ).into()),
        None => Ok(()),
    }
}

/// Databricks writes in place. The files of a write have its id in their names, and count from
/// when `_committed_<id>` joins `_started_<id>` until a later one lists them as removed.
fn check_databricks_commits(tree: &Tree) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Commit {
        added: HashSet<String>,
        removed: HashSet<String>,
    }
    fn write_of(file: &Path) -> Option<&str> {
        name_of(file).split_once("-tid-")?.1.split('-').next()
    }
    let files: Vec<_> = tree.files.iter().map(|file| file.path.as_path()).collect();
    let folders: Vec<_> = files
        .chunk_by(|a, b| a.parent() == b.parent())
        .filter(|files| files.iter().any(|file| write_of(file).is_some()))
        .collect();
    let Some(near) = files.first() else { return Ok(()) };
    let check = |files: &&[&Path]| -> Result<()> {
        let folder = storage::parent(files[0]);
        let names = tree.names(folder)?.unwrap_or_default();
        let mut all = Commit::default();
        for name in names.iter().filter(|name| name.starts_with("_committed_")) {
            // One that is still being written commits nothing.
            let commit: Commit =
                serde_json::from_slice(&storage::read_all(&folder.join(name))?).unwrap_or_default();
            all.added.extend(commit.added);
            all.removed.extend(commit.removed);
        }
        let is_void = |file: &&&Path| {
            let is_started =
                write_of(file).is_some_and(|id| names.contains(&format!("_started_{id}")));
            all.removed.contains(name_of(file)) || is_started && !all.added.contains(name_of(file))
        };
        match files.iter().find(is_void) {
            Some(file) => Err(format!(
                "{} is uncommitted or removed, by the _started_ and _committed_ files that Databricks left beside it; run VACUUM on the folder there, or move the file",
                file.display()
            ).into()),
            None => Ok(()),
        }
    };
    storage::for_each(near, &folders, check).map(drop)
}
