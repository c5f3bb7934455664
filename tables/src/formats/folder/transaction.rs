//! A transaction on a folder of plain files: a numbered manifest decides it, and is then applied.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use arrow::datatypes::Field;
use batchctl_bus::FailurePoint;
use batchctl_job::Format;

use super::declared::declared_fields;
use super::finish::{SUCCESS, finish_latest, link_below};
use super::history::{FolderHistory, PLANNED_MANIFESTS};
use super::layouts::{self, Access};
use super::manifest::{Add, EXTENSION, Manifest, Manifests, VERSION, committed_files};
use super::write;
use crate::files::listing::Entry;
use crate::transaction::{
    CommitHistory, CommitResult, METADATA_FOLDER, NewFile, Operation, Partitioning, PendingCommit,
    TableSchema, Transaction, View, WritePlan, WriteSpec,
};
use crate::{Listing, Result, hive, storage};

/// The key in a write's details for the type of each column of its Parquet files.
const PLANNED_COLUMNS: &str = "columns";

pub(super) struct FolderTransaction {
    history: FolderHistory,
    files: Listing,
}

impl FolderTransaction {
    pub(super) fn begin(table: &Path, view: View) -> Result<Self> {
        // Listed before the files, so that a commit that slips between the two wins the race.
        let history = FolderHistory::new(Manifests::list(table)?);
        if view == View::Empty {
            return Ok(Self { history, files: Listing::new(table, Vec::new(), None) });
        } else if table.is_file() {
            return Err(format!("{} already exists, and is a file", table.display()).into());
        }
        let (tree, buckets) = committed_files(table)?;
        layouts::check(table, &tree, Access::Write)?;
        Ok(Self { history, files: Listing::new(table, tree.files, buckets) })
    }

    fn manifest(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<Manifest> {
        let (spec, files) = (&commit.spec, &self.files);
        let removes_all = removes.len() == files.entries.len();
        let replaces_all =
            removes_all && (removes.is_empty() || spec.operation == Operation::Overwrite);
        // Other writers escape other letters, and a partition must not get a second folder.
        let staying = files.entries.iter().filter(|it| !replaces_all && !it.folders.is_empty());
        let neighbours: HashMap<_, _> =
            staying.map(|it| (hive::values(&it.folders), files.name(it))).collect();
        let add = |file: &NewFile| {
            let name = Path::new(&file.path).file_name();
            let path = match neighbours.get(&file.detail.values).zip(name) {
                Some((neighbour, name)) => {
                    Path::new(neighbour).with_file_name(name).display().to_string()
                }
                None => file.path.clone(),
            };
            Add { path, rows: file.rows, bytes: file.bytes, staged: file.staged.clone() }
        };
        let removed_names = removes.iter().map(|entry| files.name(entry)).collect();
        Ok(Manifest {
            version: VERSION,
            job: commit.job(),
            // A file with no rows is only there to keep the columns of a table that has no other.
            adds: adds.iter().filter(|file| file.rows > 0 || removes_all).map(add).collect(),
            deletes: with_checksums(commit.table(), removed_names),
            replaces_all,
            columns: spec.details.get(PLANNED_COLUMNS)?.unwrap_or_default(),
            buckets: spec.buckets.clone(),
            mark: spec.mark.clone().filter(|_| commit.completes_day),
            empty_day: spec.mark.clone().filter(|_| !commit.completes_day),
            key: spec.key.clone(),
        })
    }

    /// A rival may have made the table, or added a column, since the job was planned.
    fn check_columns(&self, spec: &WriteSpec, columns: &BTreeMap<String, String>) -> Result<()> {
        let planned = spec.details.get(PLANNED_MANIFESTS)?.unwrap_or(0);
        for (name, theirs) in
            self.history.manifests.since(planned)?.iter().flat_map(|it| &it.columns)
        {
            if let Some(ours) = columns.get(name).filter(|ours| *ours != theirs) {
                return Err(format!(
                    "another job has written column {name} of {} as {theirs}, and this one has {ours}; run it again",
                    self.files.root.display()
                ).into());
            }
        }
        Ok(())
    }
}

impl Transaction for FolderTransaction {
    fn files(&self) -> &Listing {
        &self.files
    }

    fn table_exists(&self) -> bool {
        !self.files.entries.is_empty()
    }

    fn history(&self) -> Result<&dyn CommitHistory> {
        Ok(&self.history)
    }

    fn required_partitioning(&self, spec: &WriteSpec) -> Result<Option<Partitioning>> {
        write::check_supported(&self.files.root, spec)?;
        let (files, format) = (&self.files, spec.format);
        let is_foreign = |entry: &&Entry| {
            let depth = Path::new(&files.name(entry)).iter().count();
            !is_data_file(&entry.file.path, spec) || depth != entry.folders.len() + 1
        };
        if let Some(entry) = files.entries.iter().find(is_foreign) {
            return Err(format!(
                "{} is no part of a {format} table, and batchctl changes only a folder that holds nothing else; move it, or check the sink's `path` and `format`",
                entry.file.path.display()
            ).into());
        } else if spec.operation == Operation::Overwrite {
            return Ok(None);
        }
        Ok(Some(Partitioning { columns: files.keys()?, buckets: files.buckets.clone() }))
    }

    fn table_schema(&self, spec: &WriteSpec, rewrites: Option<&[Field]>) -> Result<TableSchema> {
        match spec.definition().and_then(|it| it.columns.as_ref()) {
            Some(columns) => Ok(TableSchema {
                fields: declared_fields(columns)?,
                is_fixed: true,
                ..Default::default()
            }),
            None => write::table_schema(&self.files, spec, rewrites),
        }
    }

    fn complete_plan(&self, plan: WritePlan) -> Result<()> {
        write::check_supported(&self.files.root, plan.spec)?;
        if plan.spec.operation != Operation::Overwrite {
            write::check_partition_spellings(&self.files, &plan)?;
        }
        write::check_names(&plan)?;
        let columns = write::column_types(&plan);
        plan.spec.details.set(PLANNED_COLUMNS, &columns)?;
        plan.spec.details.set(PLANNED_MANIFESTS, &self.history.manifests.next_number())
    }

    fn write_version(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<CommitResult> {
        let (table, manifests) = (commit.table(), &self.history.manifests);
        // Only the latest manifest may be unfinished, so the next transaction must finish that first.
        if manifests.unfinished()?.is_some() {
            return Ok(CommitResult::Stale);
        }
        commit.check_files(adds)?;
        let emptied = write::emptied_files(&self.files, &commit.spec)?;
        let manifest = self.manifest(commit, adds, emptied.as_deref().unwrap_or(removes))?;
        if !manifest.replaces_all {
            self.check_columns(&commit.spec, &manifest.columns)?;
        }
        if commit.spec.mark.is_some()
            && let Err(error) = self.history.write_checkpoint(&commit.staging.root)
        {
            tracing::warn!(%error, "could not write a checkpoint of a backfill's days");
        }
        let json = serde_json::to_vec_pretty(&manifest)?;
        FailurePoint::pass("commit-step", "decided").block();
        let is_vacant =
            || fs::read_dir(table).map_or(!table.exists(), |mut it| it.next().is_none());
        let path = Manifests::path(table, manifests.next_number(), EXTENSION);
        let has_won = if !storage::is_remote(table) && is_vacant() {
            create(commit, &manifest, &json).map_err(storage::cannot("write", table))?
        } else if storage::create(&path, json, &commit.staging.root)? {
            FailurePoint::pass("commit-step", "manifest").block();
            // The manifest is void if its staged files were lost before any was published.
            FolderHistory::new(finish_latest(table)?).has_job(commit.job(), &commit.spec.details)?
        } else {
            false
        };
        Ok(if has_won { CommitResult::Committed } else { CommitResult::Stale })
    }
}

/// Whether the file's name shows it to be part of the table that `spec` writes.
fn is_data_file(path: &Path, spec: &WriteSpec) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A DataFrame replaces the output of any earlier job, whatever its format.
    let replaces_any = spec.extension.is_some() && spec.operation == Operation::Overwrite;
    Format::of(path) == Some(spec.format)
        || spec.format == Format::Text && name.trim_end_matches(".gz").ends_with(".txt")
        || replaces_any && name.starts_with("part-")
}

/// Hadoop keeps `.NAME.crc` beside each local file.
fn with_checksums(table: &Path, mut names: Vec<String>) -> Vec<String> {
    let checksum = |name: &String| {
        let (name, own) = (Path::new(name), Path::new(name).file_name()?.to_str()?);
        let path = name.with_file_name(format!(".{own}.crc"));
        table.join(&path).exists().then(|| path.display().to_string())
    };
    names.extend(names.iter().filter_map(checksum).collect::<Vec<_>>());
    names
}

/// One rename makes the whole folder, and never replaces one that holds anything.
fn create(commit: &PendingCommit, manifest: &Manifest, json: &[u8]) -> io::Result<bool> {
    let folder = commit.staging.new_assembly()?;
    for add in &manifest.adds {
        let (from, to) = (commit.staging.attempts().join(&add.staged), folder.join(&add.path));
        // Some network file systems have no links.
        link_below(&folder, &from, Path::new(&add.path))
            .or_else(|_| fs::copy(&from, &to).and_then(|_| storage::sync(&to)))?;
    }
    fs::create_dir(folder.join(METADATA_FOLDER))?;
    fs::write(Manifests::path(&folder, 0, EXTENSION), json)?;
    storage::sync(&Manifests::path(&folder, 0, EXTENSION))?;
    for marker in manifest.markers() {
        File::create(Manifests::path(&folder, 0, &marker))?;
    }
    File::create(folder.join(SUCCESS))?;
    let below = manifest.adds.iter().flat_map(|add| Path::new(&add.path).ancestors().skip(1));
    for below in below.chain([Path::new(METADATA_FOLDER)]).collect::<BTreeSet<_>>() {
        storage::sync(&folder.join(below))?;
    }
    match fs::rename(&folder, commit.table()) {
        Err(it) if matches!(it.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
            Ok(false)
        }
        renamed => {
            renamed.and_then(|()| storage::sync(storage::parent(commit.table()))).map(|()| true)
        }
    }
}
