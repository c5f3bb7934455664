//! A table whose rows a job changes: telling its rows apart, and the files that the job replaces.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use batchctl_job::engine::RowOperation;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;

use super::{Selection, Table, TableOptions};
use crate::files::FileMetadata;
use crate::files::parquet::MappedField;
use crate::files::scan::{Column, Origin};
use crate::snapshot::TableColumn;
use crate::transaction::{Operation, RowCounts, View};
use crate::{Format, PlannedFile, formats};

/// The column with the index of a row's file in the table's listing.
pub const FILE_NUMBER: &str = "#file_number";

/// The column with a row's position in its file. Rows that the table has deleted count too.
pub const ROW_NUMBER: &str = "#row_number";

pub(super) fn address_columns() -> [TableColumn; 2] {
    [(FILE_NUMBER, Origin::FileNumber), (ROW_NUMBER, Origin::RowNumber)].map(|(name, origin)| {
        TableColumn {
            field: Field::new(name, DataType::Int64, true),
            stored: Column { name: name.into(), origin },
            refusal: None,
        }
    })
}

/// The files that hold rows which a statement updates or deletes.
#[derive(Debug, Clone)]
pub struct ChangedFiles {
    pub statement: RowOperation,
    pub counts: RowCounts,
    /// The numbers of those files that also hold other rows, which must be copied.
    pub partly_changed: Vec<usize>,
    /// By name, each with its count of rows that were deleted before.
    files: BTreeMap<String, u64>,
    /// The hidden partitionings of those whose rows may be written as they are read.
    pub(crate) partitioning_ids: BTreeSet<i32>,
    /// How the table's columns are found in them.
    pub(crate) fields: Vec<MappedField>,
}

impl ChangedFiles {
    /// Stands for those of a change before they are known, so that a table can refuse it early.
    pub fn expected(statement: RowOperation, removes_files: bool) -> Self {
        let files = BTreeMap::from_iter(removes_files.then(|| (String::new(), 0)));
        Self {
            statement,
            counts: RowCounts::default(),
            partly_changed: Vec::new(),
            files,
            partitioning_ids: BTreeSet::new(),
            fields: Vec::new(),
        }
    }

    pub(crate) fn operation(&self) -> Operation {
        let Self { statement, counts, .. } = *self;
        Operation::ChangeRows { statement, files: self.files.clone(), counts }
    }
}

/// Whether a sink of this format would find a table at `path`. It blocks.
pub fn table_exists(path: &Path, format: Format) -> Result<bool, Failure> {
    let table = formats::named(format).begin(path, View::Metadata);
    Ok(table.map_err(|problem| ErrorClass::Invalid.because(problem))?.table_exists())
}

impl Table {
    /// The same snapshot, with [`FILE_NUMBER`] and [`ROW_NUMBER`] as its last columns.
    pub async fn for_change(self: &Arc<Self>) -> Result<Arc<Self>, Failure> {
        let path = self.source().path.display();
        if !self.snapshot().has_log() {
            return Err(ErrorClass::Invalid.because(format!(
                "{path} is no Delta or Iceberg table, so its rows cannot be changed; write it again as one"
            )));
        } else if self.source().as_of.is_some() {
            let refusal = format!("an earlier version of {path} cannot be changed");
            return Err(ErrorClass::Invalid.because(refusal));
        }
        let usage = crate::ColumnUsage::ALL;
        // Its files are known by their numbers, and its commit looks at all of them anyway.
        let whole = self.listed_for(&[]).await?.options.clone();
        let options = TableOptions { usage, has_row_addresses: true, ..whole };
        let table = Arc::new(Self::open(options, self.runner.clone()).await?);
        // What cannot be read of a row would be lost when the row is copied.
        let every_column = Vec::from_iter(0..table.columns.len());
        Selection { table: table.clone(), files: Vec::new() }.scan(&every_column)?;
        Ok(table)
    }

    /// A second scan of files that an earlier one has chosen. It adds nothing to what the job
    /// counts as having read.
    pub async fn plan_files_again(self: &Arc<Self>, files: &[usize]) -> Result<Selection, Failure> {
        let planned = self.snapshot().plan_files(files, &[], &self.schema);
        let files = self.outlines(&planned, false).await.map_err(|it| self.with_name(it))?;
        Ok(Selection { table: self.clone(), files })
    }

    /// The number of each file in the partitions for which `filter`, over the partition schema, is
    /// true, with its count of live rows. `None` unless the table's metadata tells that.
    pub fn whole_partitions(&self, filter: Arc<dyn PhysicalExpr>) -> Option<BTreeMap<usize, u64>> {
        let (entries, verdicts) = (&self.listing().entries, self.test_partitions(&*filter).ok()?);
        let files = Vec::from_iter((0..entries.len()).filter(|file| verdicts[*file]));
        let planned = self.snapshot().plan_files(&files, &[], &self.schema);
        let live_rows = planned.iter().map(|file| Some((file.index, self.live_rows(file)?)));
        let live_rows = live_rows.collect::<Option<_>>()?;
        let (filters, scanned) = (vec![filter], files.clone());
        self.scans.lock().push(super::PlannedScan {
            filters,
            row_filters: Vec::new(),
            files,
            scanned,
        });
        Some(live_rows)
    }

    /// `None` unless the table's log tells.
    fn live_rows(&self, file: &PlannedFile) -> Option<u64> {
        let entry = Some(&self.listing().entries[file.index]);
        file.rows?.checked_sub(entry.filter(|it| it.delete_files().is_empty())?.deleted_rows())
    }

    pub(crate) fn fields_in_files(&self) -> Vec<MappedField> {
        if let FileMetadata::Parquet(parquet) = &self.files
            && let Some(mapping) = parquet.mapping()
        {
            return mapping.fields.clone();
        }
        let in_files = self.columns.iter().filter(|it| matches!(it.stored.origin, Origin::File));
        let by_own_name = |column: &TableColumn| {
            let name = column.field.name().clone();
            MappedField { stored_names: vec![name.clone()], name, ..MappedField::default() }
        };
        in_files.map(by_own_name).collect()
    }

    /// `changed` has the number of each file, and how many of its rows are updated or deleted.
    /// `counts` lacks only the copied rows.
    pub async fn changed_files(
        &self,
        statement: RowOperation,
        changed: &BTreeMap<usize, u64>,
        counts: RowCounts,
    ) -> Result<ChangedFiles, Failure> {
        let mut changed = changed.clone();
        if statement == RowOperation::Delete && !self.snapshot().has_change_feed() {
            // A row that another writer has only marked as deleted matches nothing, and is still stored.
            let scanned =
                Vec::from_iter(self.scans.lock().iter().flat_map(|it| it.scanned.clone()));
            for file in scanned.into_iter().filter(|it| self.listing().entries[*it].has_deletions())
            {
                changed.entry(file).or_insert(0);
            }
        }
        let (listing, numbers) = (self.listing(), Vec::from_iter(changed.keys().copied()));
        let planned = self.snapshot().plan_files(&numbers, &[], &self.schema);
        let (mut live_rows, mut uncounted) = (BTreeMap::new(), Vec::new());
        for file in planned {
            match self.live_rows(&file) {
                Some(rows) => live_rows.extend([(file.index, rows)]),
                None => uncounted.push(file),
            }
        }
        let counted = self.outlines(&uncounted, true).await.map_err(|it| self.with_name(it))?;
        live_rows.extend(counted.iter().map(|it| (it.file, it.rows)));
        let mut found = ChangedFiles { counts, ..ChangedFiles::expected(statement, false) };
        found.fields = self.fields_in_files();
        for (number, rows) in &changed {
            let entry = &listing.entries[*number];
            let name = listing.name(entry);
            let refusal = |why| self.with_name(ErrorClass::User.because(format!("{name} {why}")));
            let left = live_rows.get(number).and_then(|live| live.checked_sub(*rows));
            let left = left.ok_or_else(|| refusal("has more rows than the table's log says"))?;
            if left > 0 {
                found.counts.copied += left;
                found.partly_changed.push(*number);
            }
            // Updated rows may be written with the copied ones.
            if left > 0 || matches!(statement, RowOperation::Update) {
                found.partitioning_ids.extend(entry.extras.iter().map(|it| it.partitioning_id));
            }
            found.files.insert(name, entry.deleted_rows());
        }
        Ok(found)
    }
}
