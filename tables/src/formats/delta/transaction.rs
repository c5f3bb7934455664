//! A transaction on a Delta table: the files are put in its folder, and one commit names them.
//!
//! In an object store the tasks write them there. On a file system they are linked from staging.
//! The commit carries the job's id as a transaction id, so that a repeated commit finds itself.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::atomic::Ordering;

use arrow::datatypes::Field;
use batchctl_bus::FailurePoint;
use batchctl_job::engine::{RowOperation, TableChange};

use super::commit_info::Summary;
use super::definition::Definition;
use super::file_actions::LoggedFile;
use super::log_writer::NewVersion;
use super::planned::{Base, statistics_columns};
use super::requirements::{NEEDS_CHANGE_FILES, check_may_be_left_out};
use super::transaction_ids::{self, TransactionIds};
use super::vacancy::{has_commit_or_refuse, latest_or_vacant};
use super::{CLAIM, LOG, Log, checkpoint, columns, commit_files, engine, restore, with_retries};
use crate::files::listing::Entry;
use crate::transaction::{
    CommitHistory, CommitResult, NewFile, Operation, Partitioning, PendingCommit, Placement,
    TableSchema, Transaction, View, WritePlan, WriteSpec,
};
use crate::{Listing, Result, storage};

/// The key in a write's details for the version that it restores.
const RESTORED_VERSION: &str = "delta_restored_version";

pub(super) struct DeltaTransaction {
    /// `None` if the commit is to create the table.
    log: Option<Log>,
    files: Listing,
    ids: OnceCell<TransactionIds>,
}

impl DeltaTransaction {
    pub(super) fn begin(table: &Path, view: View) -> Result<Self> {
        let log = if view == View::Empty { None } else { latest_or_vacant(table)? };
        let files = match &log {
            Some(log) if view == View::Files => log.listing()?,
            Some(log) => log.listing_of(Vec::new()),
            None => Listing::new(table, Vec::new(), None),
        };
        Ok(Self { log, files, ids: OnceCell::new() })
    }

    fn ids(&self) -> Result<&TransactionIds> {
        if let Some(ids) = self.ids.get() {
            return Ok(ids);
        }
        let ids = TransactionIds::read(self.log.as_ref())?;
        Ok(self.ids.get_or_init(|| ids))
    }

    fn base(&self, spec: &WriteSpec) -> Result<Base> {
        Base::of(self.log.as_ref().map(|log| &*log.definition), spec)
    }

    /// Fails if the table cannot take a change that writes no rows.
    fn plan_change(&self, log: &Log, spec: &mut WriteSpec) -> Result<()> {
        match spec.change.clone() {
            Some(TableChange::Alter(alteration)) => {
                Definition::clone(&log.definition).alter(&log.root, &alteration)
            }
            Some(TableChange::Restore(as_of)) => {
                let version = log.version_as_of(&as_of)?;
                restore::definition(log, &Log::open(&log.root, Some(version))?)?;
                spec.details.set(RESTORED_VERSION, &version)
            }
            _ => Ok(()),
        }
    }

    /// The version that the commit of these files makes.
    fn next_version<'a>(
        &'a self,
        commit: &'a PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<NewVersion<'a>> {
        let (table, spec, log) = (commit.table(), &commit.spec, self.log.as_ref());
        let definition = match log {
            Some(log) if spec.ignores_rows() => Definition::clone(&log.definition),
            None if spec.ignores_rows() => {
                return Err(format!("there is no table at {}", table.display()).into());
            }
            _ => self.base(spec)?.commit(table, spec)?,
        };
        let mut next =
            NewVersion::new(table, log, definition, Summary::of(spec, adds, log.is_none()));
        let files: Vec<_> = adds.iter().filter(|file| file.rows > 0).collect();
        let logged = files.iter().map(|file| LoggedFile::new(file, &next.definition, next.now));
        next.adds = logged.collect::<Result<_>>()?;
        match (log, &spec.change) {
            (_, Some(TableChange::Alter(alteration))) => {
                next.definition.alter(table, alteration)?
            }
            (Some(log), Some(TableChange::Restore(_))) => {
                let version = spec
                    .details
                    .get(RESTORED_VERSION)?
                    .ok_or("the job has no version to restore")?;
                restore::restore(&mut next, log, self.ids()?, &Log::open(table, Some(version))?)?;
            }
            (Some(log), _) if !removes.is_empty() => {
                check_change_feed(log, spec, &files)?;
                let paths: HashSet<_> = removes.iter().map(|entry| &entry.file.path).collect();
                next.removes = log.logged_files(|path| paths.contains(path))?;
            }
            _ => {}
        }
        let ids = match spec.operation {
            Operation::Overwrite => self.ids()?.withdrawals(),
            Operation::OverwritePartitions if spec.mark.is_some() => BTreeMap::new(),
            _ if removes.is_empty() => BTreeMap::new(),
            _ => self.ids()?.missing_partition_ids(removes)?,
        };
        let ids = ids.into_iter().chain(transaction_ids::of_commit(commit, &files));
        next.ids.extend(ids.map(|(id, version)| (id, version.into())));
        Ok(next)
    }

    /// Puts the files in the table's folder, where they count for nothing until a commit names them.
    fn place(&self, commit: &PendingCommit, files: &[NewFile]) -> Result<()> {
        if commit.files_are_placed.load(Ordering::Relaxed) {
            return Ok(());
        }
        commit.check_files(files)?;
        if !commit.spec.in_place {
            self.link_staged(commit, files)?;
        }
        commit.files_are_placed.store(true, Ordering::Relaxed);
        FailurePoint::pass("commit-step", "placed").block();
        Ok(())
    }

    fn link_staged(&self, commit: &PendingCommit, files: &[NewFile]) -> Result<()> {
        let table = commit.table();
        // From here on, no reader takes the folder for one of plain files.
        if !storage::is_remote(table) {
            std::fs::create_dir_all(table.join(LOG)).map_err(storage::cannot("write", table))?;
        } else if self.log.is_none() {
            storage::touch(&table.join(CLAIM))?;
        }
        let files: Vec<_> = files.iter().filter(|file| file.rows > 0).collect();
        storage::for_each(table, &files, |file| {
            storage::link(&commit.staged_path(file), &table.join(&file.path), file.bytes)
        })?;
        let folders = files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
        let folders: BTreeSet<_> = folders.collect();
        Ok(folders.iter().try_for_each(|folder| storage::sync(&table.join(folder)))?)
    }
}

impl Transaction for DeltaTransaction {
    fn files(&self) -> &Listing {
        &self.files
    }

    fn table_exists(&self) -> bool {
        self.log.is_some()
    }

    fn history(&self) -> Result<&dyn CommitHistory> {
        Ok(self.ids()?)
    }

    fn required_partitioning(&self, spec: &WriteSpec) -> Result<Option<Partitioning>> {
        let Some(log) = &self.log else { return Ok(None) };
        log.check_write(spec)?;
        let is_kept = !spec.replaces_definition() && !spec.ignores_rows();
        Ok(is_kept.then(|| Partitioning { columns: log.partition_columns(), buckets: None }))
    }

    fn table_schema(&self, spec: &WriteSpec, _: Option<&[Field]>) -> Result<TableSchema> {
        let fields = columns::to_arrow(&self.base(spec)?.definition.columns)?;
        Ok(TableSchema { is_fixed: !fields.is_empty(), fields, ..TableSchema::default() })
    }

    fn complete_plan(&self, plan: WritePlan) -> Result<()> {
        let WritePlan { schema, sources, spec, rules, .. } = plan;
        let root = storage::resolved(&self.files.root);
        // A file system links a file at no cost, but an object store would have to copy it.
        if storage::is_remote(&root) {
            rules.placement =
                Placement::InPlace { reserve: self.log.is_none().then(|| LOG.into()) };
        }
        match &self.log {
            Some(log) if spec.ignores_rows() => return self.plan_change(log, spec),
            Some(log) => check_remembers_job(&log.definition, spec)?,
            // It fails now for a path that the commit is sure to fail for.
            None => drop(engine(&root)?),
        }
        let table = self.base(spec)?.plan(&root, schema, spec)?;
        let is_rewrite = matches!(spec.operation, Operation::Rewrite { .. });
        for (index, (column, source)) in table.columns.iter().zip(sources).enumerate() {
            if source.is_none() {
                check_may_be_left_out(column)?;
            }
            let limit = column.max_characters().filter(|_| !is_rewrite);
            rules.max_characters.extend(limit.map(|limit| (index, limit)));
        }
        let clustered_by = self.log.as_ref().map(Log::clustering_columns).transpose()?;
        rules.statistics_columns = statistics_columns(&table, &clustered_by.unwrap_or_default());
        rules.stores_partition_columns = table.protocol.supports("materializePartitionColumns");
        rules.stored_fields = table.mapping().stored_fields(&table.columns);
        Ok(())
    }

    fn write_version(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<CommitResult> {
        let mut next = self.next_version(commit, adds, removes)?;
        let bytes = next.encode()?;
        self.place(commit, adds)?;
        if self.log.is_none() && has_commit_or_refuse(commit.table())? {
            return Ok(CommitResult::Stale);
        }
        let record = commit.protect_files(next.number(), adds)?;
        FailurePoint::pass("commit-step", "log-next").block();
        let created = next.create(bytes).inspect_err(|error| {
            if next.has_surely_failed(error.as_ref()) {
                storage::remove(vec![record]).ok();
            }
        });
        if created? == CommitResult::Stale {
            return Ok(CommitResult::Stale);
        }
        FailurePoint::pass("commit-step", "log").block();
        if is_behind_checkpoint(commit, next.number())? {
            storage::remove(vec![commit_files::path(commit.table(), next.number())])?;
            return Ok(CommitResult::Stale);
        }
        next.checkpoint_if_due();
        Ok(CommitResult::Committed)
    }
}

/// Whether the `version` that a job has created was free only because a vacuum had removed another's
/// commit of it. No reader would ever see that of the job.
fn is_behind_checkpoint(commit: &PendingCommit, version: u64) -> Result<bool> {
    if checkpoint::announced(commit.table())?.is_none_or(|it| it < version) {
        return Ok(false);
    }
    let ids = with_retries(|| TransactionIds::read(Log::latest(commit.table())?.as_ref()))?;
    Ok(!ids.has_job(commit.job(), &commit.spec.details)?)
}

/// A delete that was planned without counting its rows may turn out to have kept some.
fn check_change_feed(log: &Log, spec: &WriteSpec, adds: &[&NewFile]) -> Result<()> {
    let is_delete =
        matches!(spec.operation, Operation::ChangeRows { statement: RowOperation::Delete, .. });
    match is_delete
        && !adds.is_empty()
        && log.definition.settings().enable_change_data_feed == Some(true)
    {
        true => Err(NEEDS_CHANGE_FILES.into()),
        false => Ok(()),
    }
}

/// Fails for an append that would be repeated once the table has dropped its transaction ids.
fn check_remembers_job(table: &Definition, spec: &WriteSpec) -> Result<()> {
    let forgets = "with delta.setTransactionRetentionDuration the table would forget";
    let problem = if spec.operation != Operation::Append
        || table.settings().set_transaction_retention_duration.is_none()
    {
        return Ok(());
    } else if spec.mark.is_some() {
        "its days, and a backfill would append them again; unset it, or use mode overwrite-partitions"
    } else if spec.key.as_ref().is_some_and(|it| !it.key.starts_with("operation/")) {
        // The key of a DataFrame's write guards only against its client's retries, for minutes.
        "this --id, and a repeat would append again; unset it, or leave out --id"
    } else {
        return Ok(());
    };
    Err(format!("{forgets} {problem}").into())
}
