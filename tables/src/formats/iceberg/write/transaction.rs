//! A transaction on an Iceberg table: the files are put in its folder, manifests are written that
//! name them, and one change of its metadata makes those its current snapshot.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use arrow::datatypes::Field;
use batchctl_bus::FailurePoint;
use batchctl_job::engine::{AsOf, RowOperation, TableChange};
use iceberg::TableCreation;
use iceberg::spec::{
    self, FormatVersion, Snapshot, SnapshotReference, SnapshotRetention, TableMetadata,
    TableMetadataBuilder,
};

use super::history::History;
use super::plan::{Plan, required_columns};
use super::snapshot::{NewSnapshot, make_current};
use super::{DATA, alter, columns, metrics, partitions, placing, properties, purge, refusal};
use crate::files::listing::Entry;
use crate::formats::iceberg::manifests::{LiveFile, LiveFiles};
use crate::formats::iceberg::metadata::Metadata;
use crate::formats::iceberg::pointer::{self, Pointer, folder};
use crate::formats::iceberg::read;
use crate::formats::iceberg::storage::{location_of, path_of};
use crate::rest_catalog::RestTable;
use crate::transaction::{
    CommitHistory, CommitResult, FileRules, HiddenPartitioning, NewFile, Operation, Partitioning,
    PendingCommit, Placement, TableSchema, Transaction, View, WritePlan, WriteSpec,
};
use crate::{Listing, Result, hive, storage};

/// A tag that a restore sets and removes in one commit, so that a catalog refuses the commit if the
/// snapshot has expired meanwhile.
const RESTORED: &str = "batchctl-restored";

pub(super) struct IcebergTransaction {
    path: PathBuf,
    view: View,
    /// `None` if the commit is to create the table.
    base: Option<Metadata>,
    /// Both are empty unless the view is of the files.
    live: LiveFiles,
    files: Listing,
    history: History,
}

/// Fails if we must not change the table at `path`.
pub(super) fn check_writable(path: &Path, current: &Metadata) -> Result<()> {
    if current.table.format_version() > FormatVersion::V2 {
        let version = current.table.format_version() as u8;
        return Err(format!(
            "{} has Iceberg's format version {version}, which batchctl reads and cannot write",
            path.display()
        )
        .into());
    }
    pointer::check_owned(path, current)?;
    placing::check_has_no_other_log(path)
}

impl IcebergTransaction {
    pub(super) fn begin(path: &Path, view: View) -> Result<Self> {
        let path = storage::resolved(path);
        let base = if view == View::Empty { None } else { placing::current_or_vacant(&path)? };
        let (mut live, mut files) = (LiveFiles::default(), Listing::new(&path, Vec::new(), None));
        if let Some(base @ Metadata { table, .. }) = &base {
            check_writable(&path, base)?;
            if view == View::Files {
                live = LiveFiles::of(table, table.current_snapshot())?;
            }
            files = read::listing(path.clone(), table, table.current_schema(), &live)?;
        }
        Ok(Self { history: History::of(base.as_ref())?, path, view, base, live, files })
    }

    fn table(&self) -> Option<&TableMetadata> {
        self.base.as_ref().map(|base| base.table.as_ref())
    }

    fn existing(&self) -> Result<&Metadata> {
        Ok(self
            .base
            .as_ref()
            .ok_or_else(|| format!("there is no table at {}", self.path.display()))?)
    }

    /// The table's metadata with what the write does to its definition.
    fn defined(&self, write: &WriteSpec) -> Result<TableMetadataBuilder> {
        if self.base.is_none() && !write.ignores_rows() {
            return Plan::of(write)?.create(write);
        }
        let base = self.existing()?;
        let builder = TableMetadata::clone(&base.table).into_builder(Some(location_of(&base.file)));
        match &write.change {
            Some(TableChange::Alter(alteration)) => alter::alter(&base.table, builder, alteration),
            Some(TableChange::Restore(moment)) => {
                alter::restore(&base.table, builder, base.snapshot_at(moment)?)
            }
            _ => Plan::of(write)?.evolve(&base.table, builder, write),
        }
    }

    /// Asks a catalog where the files of a new table are to go. That creates nothing.
    fn stage(&self, plan: &mut Plan, write: &WriteSpec) -> Result<()> {
        let is_needed = self.base.is_none() && self.view != View::Empty;
        let Some(table) = RestTable::at(&self.path)?.filter(|_| is_needed) else { return Ok(()) };
        let created = plan.create(write)?.build().map_err(refusal)?.metadata;
        let creation = TableCreation::builder()
            .name(String::new())
            .schema(plan.schema.clone())
            .partition_spec(plan.spec.clone().into_unbound())
            .properties(created.properties().clone())
            .format_version(created.format_version());
        plan.location = table.stage(creation.build())?.location().into();
        Ok(())
    }

    fn placement(&self, plan: &Plan) -> Result<Placement> {
        Ok(if Pointer::of(&self.path) == Pointer::Catalog {
            Placement::Untracked { root: path_of(&plan.location)? }
        } else if storage::is_remote(&self.path) {
            Placement::InPlace { reserve: self.base.is_none().then(|| folder::METADATA.into()) }
        } else {
            Placement::Staged
        })
    }

    /// The data files of `removes`, and the delete files that apply to no other.
    fn removed(&self, removes: &[&Entry]) -> Result<Vec<&LiveFile>> {
        let Some(table) = self.table().filter(|_| !removes.is_empty()) else {
            return Ok(Vec::new());
        };
        let paths: HashSet<_> = removes.iter().map(|entry| &entry.file.path).collect();
        let (mut removed, mut needed) = (Vec::new(), BTreeSet::new());
        let files = self.live.data.iter().zip(&self.files.entries);
        for ((file, entry), deletes) in files.zip(read::deletes_by_file(table, &self.live)?) {
            match paths.contains(&entry.file.path) {
                true => removed.push(file),
                false => needed.extend(deletes),
            }
        }
        let deletes = self.live.deletes.iter().enumerate();
        removed.extend(deletes.filter(|(index, _)| !needed.contains(index)).map(|(_, file)| file));
        Ok(removed)
    }

    /// Whether a statement deletes the last rows of a partition that is named by their values.
    fn empties_named_partition(
        &self,
        table: &TableMetadata,
        write: &WriteSpec,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> bool {
        if !matches!(write.operation, Operation::ChangeRows { .. }) {
            return false;
        }
        let paths: HashSet<_> = removes.iter().map(|entry| &entry.file.path).collect();
        let kept = self.files.entries.iter().filter(|it| !paths.contains(&it.file.path));
        let written = adds.iter().filter(|it| it.rows > 0).map(|it| it.detail.values.clone());
        let left: HashSet<_> = kept.map(|it| hive::values(it.partition())).chain(written).collect();
        removes.iter().any(|entry| {
            entry.extras.as_ref().is_some_and(|it| purge::has_values(table, it.partitioning_id))
                && !left.contains(&hive::values(entry.partition()))
        })
    }

    /// `None` for a new table with no rows, which has no snapshot in other engines either.
    fn write_rows(
        &self,
        table: &TableMetadata,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<Option<Snapshot>> {
        let (write, plan) = (&commit.spec, Plan::of(&commit.spec)?);
        let (spec, files) = (plan.spec_in(table, write)?, adds.iter().filter(|file| file.rows > 0));
        let files: Vec<_> = files.collect();
        if self.base.is_none() && files.is_empty() && write.mark.is_none() {
            return Ok(None);
        } else if !commit.files_are_placed.load(Ordering::Relaxed) {
            placing::place(commit, &plan.location, adds, self.base.is_none())?;
            commit.files_are_placed.store(true, Ordering::Relaxed);
            FailurePoint::pass("commit-step", "placed").block();
        }
        let data_file = |file: &&NewFile| {
            let location = format!("{}/{}", plan.location, placing::name_in_table(commit, file));
            metrics::data_file(file, location, &plan.schema, spec)
        };
        let operation = match (&write.operation, files.is_empty(), removes.is_empty()) {
            (Operation::Rewrite { .. }, ..) => spec::Operation::Replace,
            (Operation::Overwrite | Operation::OverwritePartitions, false, _)
                if self.base.is_some() =>
            {
                spec::Operation::Overwrite
            }
            (_, _, true) => spec::Operation::Append,
            (_, true, false) => spec::Operation::Delete,
            (_, false, false) => spec::Operation::Overwrite,
        };
        let snapshot = NewSnapshot {
            operation,
            added: (files.iter().map(data_file).collect::<Result<_>>()?, spec.spec_id()),
            removed: self.removed(removes)?,
            figures: write.row_counts(adds).map_or(Vec::new(), |rows| {
                vec![
                    ("batchctl.rows-updated", rows.updated),
                    ("batchctl.rows-deleted", rows.deleted),
                    ("batchctl.rows-inserted", rows.inserted),
                    ("batchctl.rows-copied", rows.copied),
                ]
            }),
            ..NewSnapshot::unchanged(
                table,
                table.current_snapshot(),
                commit.job(),
                self.statement(write),
            )
        };
        snapshot.write().map(Some)
    }

    /// The new snapshot is a child of the restored one, as after a rollback in other engines. Were
    /// it to add the old files again, their expiry of the snapshots between could remove them.
    fn write_restored(
        &self,
        table: &TableMetadata,
        builder: TableMetadataBuilder,
        commit: &PendingCommit,
        moment: &AsOf,
    ) -> Result<(TableMetadataBuilder, Option<Snapshot>)> {
        let restored = self.existing()?.snapshot_at(moment)?;
        let retention = SnapshotRetention::Tag { max_ref_age_ms: None };
        let tag = SnapshotReference::new(restored.snapshot_id(), retention);
        let snapshot = NewSnapshot::unchanged(table, Some(restored), commit.job(), "RESTORE");
        Ok((builder.set_ref(RESTORED, tag)?.remove_ref(RESTORED), Some(snapshot.write()?)))
    }

    /// As Delta's history names it.
    fn statement(&self, write: &WriteSpec) -> &'static str {
        match &write.operation {
            Operation::Rewrite { .. } => "OPTIMIZE",
            Operation::ChangeRows { statement: RowOperation::Merge, .. } => "MERGE",
            Operation::ChangeRows { statement: RowOperation::Update, .. } => "UPDATE",
            Operation::ChangeRows { statement: RowOperation::Delete, .. } => "DELETE",
            _ if write.definition().is_none() => "WRITE",
            _ if self.base.is_none() => "CREATE TABLE AS SELECT",
            Operation::Overwrite => "REPLACE TABLE AS SELECT",
            _ => "WRITE",
        }
    }
}

impl Transaction for IcebergTransaction {
    fn files(&self) -> &Listing {
        &self.files
    }

    fn files_matching(&self, filter: &str) -> Result<Vec<bool>> {
        read::files_matching(&self.existing()?.table, &self.live, filter)
    }

    fn table_exists(&self) -> bool {
        self.base.is_some()
    }

    fn history(&self) -> Result<&dyn CommitHistory> {
        Ok(&self.history)
    }

    /// The table's spec says more than a sink can, so the plan compares the two.
    fn required_partitioning(&self, write: &WriteSpec) -> Result<Option<Partitioning>> {
        let table = &self.existing()?.table;
        if !matches!(write.change, Some(TableChange::Alter(_))) {
            properties::check(table.properties())?;
        }
        let terms = partitions::terms(table.default_partition_spec());
        let differs = |id: &i32| {
            table.partition_spec_by_id(*id).is_none_or(|it| partitions::terms(it) != terms)
        };
        let specs = BTreeSet::from_iter(self.live.data.iter().map(|file| file.spec_id));
        if write.operation == Operation::OverwritePartitions && specs.iter().any(differs) {
            return Err(format!(
                "{} has files of an earlier partitioning, which may hold rows of any partition; replace rows by a condition, or rewrite those files with `compact --sort-by`",
                self.path.display()
            ).into());
        }
        Ok(None)
    }

    fn table_schema(&self, write: &WriteSpec, _: Option<&[Field]>) -> Result<TableSchema> {
        let Some(required) = required_columns(self.table(), write, &mut 1)? else {
            return Ok(TableSchema::default());
        };
        let fields = required.iter().map(|it| columns::row_field(it)).collect::<Result<_>>()?;
        Ok(TableSchema { fields, is_fixed: true, rules: FileRules::default() })
    }

    fn complete_plan(&self, plan: WritePlan) -> Result<()> {
        let WritePlan { schema: written, sources, spec: write, rules, .. } = plan;
        if write.ignores_rows() {
            self.defined(write)?.build().map_err(refusal)?;
            // No empty file is then written either, for which a catalog's table has no place.
            rules.placement = match Pointer::of(&self.path) {
                Pointer::Catalog => {
                    Placement::Untracked { root: path_of(self.existing()?.table.location())? }
                }
                Pointer::File | Pointer::Folder => Placement::Staged,
            };
            return Ok(());
        }
        let mut columns = written.fields().iter().zip(sources);
        if let Some((field, _)) =
            columns.find(|(field, source)| source.is_none() && !field.is_nullable())
        {
            return Err(format!("the table needs a column {}", field.name()).into());
        }
        let mut plan = Plan::new(self.table(), write, written, placing::new_location(&self.path))?;
        self.stage(&mut plan, write)?;
        plan.store(write)?;
        let table = self.defined(write)?.build().map_err(refusal)?.metadata;
        let keys = partitions::keys(&plan.spec, &plan.schema)?;
        let fields = plan.schema.field_id_to_fields().values();
        let uuids = BTreeSet::from_iter(fields.filter(|it| columns::is_uuid(it)).map(|it| it.id));
        *rules = FileRules {
            placement: self.placement(&plan)?,
            stored_fields: plan
                .schema
                .as_struct()
                .fields()
                .iter()
                .map(columns::stored_field)
                .collect(),
            uuid_fields: uuids.into_iter().collect(),
            hidden_partitioning: Some(HiddenPartitioning {
                keys: keys.iter().map(|(key, _)| key.clone()).collect(),
                id: plan.spec.spec_id(),
                folder: format!("{DATA}/"),
            }),
            ..FileRules::default()
        };
        // The files get no folders of their partitions.
        (write.partition_by, write.buckets) = (Vec::new(), None);
        metrics::request(&plan.schema, table.properties(), keys, rules)
    }

    fn write_version(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
    ) -> Result<CommitResult> {
        if self.history.is_vacuumed(commit.job()) {
            return Err(
                format!("a vacuum has removed the job's files in {}", self.path.display()).into()
            );
        }
        let builder = self.defined(&commit.spec)?;
        let table = builder.clone().build().map_err(refusal)?.metadata;
        let (builder, snapshot) = match &commit.spec.change {
            Some(TableChange::Alter(_)) => (builder, None),
            Some(TableChange::Restore(moment)) => {
                self.write_restored(&table, builder, commit, moment)?
            }
            _ => (builder, self.write_rows(&table, commit, adds, removes)?),
        };
        FailurePoint::pass("commit-step", "manifests").block();
        let mut builder =
            self.history.record(builder, commit, (adds, removes), snapshot.as_ref())?;
        if let Some(snapshot) = snapshot {
            builder = make_current(builder, self.base.as_ref(), snapshot)?;
            if self.empties_named_partition(&table, &commit.spec, adds, removes) {
                let statement = self.statement(&commit.spec);
                builder = purge::supersede(builder, self.base.as_ref(), commit.job(), statement)?;
            }
        }
        let (base, next) = (self.base.as_ref(), builder.build()?);
        if commit.staging.is_absent() {
            return pointer::commit(&commit.staging, base, next);
        }
        let number = folder::next_number(base);
        let record = commit.protect_files(number, adds)?;
        let result = pointer::commit(&commit.staging, base, next);
        match &result {
            Ok(_) if base.is_none() => placing::end_reservation(commit),
            Err(error) if has_surely_failed(error.as_ref(), commit.table(), number) => {
                storage::remove(vec![record]).ok();
            }
            _ => {}
        }
        result
    }
}

/// Whether the commit is not there and never will be. After any error of an object store but a
/// refusal, the request may still be on its way.
fn has_surely_failed(error: &(dyn std::error::Error + 'static), table: &Path, number: u64) -> bool {
    let is_refusal = error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|it| it.kind() == ErrorKind::PermissionDenied);
    (is_refusal || !storage::is_remote(table))
        && matches!(storage::found(storage::stat(&folder::file(table, number))), Ok(None))
}
