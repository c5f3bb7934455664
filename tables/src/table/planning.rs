//! Choosing the files that a scan reads: by their partitions, then by the format's statistics.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Schema, SchemaRef};
use batchctl_runtime::Failure;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_plan::PhysicalExpr;

use super::{Selection, Table};
use crate::files::FileMetadata;
use crate::files::listing::PlannedFile;
use crate::files::outline::{Outline, Piece};
use crate::files::scan::{Column, Origin, Reader, Scan};
use crate::{PinnedFile, Result};

/// How many of a scan's files are looked at again when their listing comes from a journal.
const MAX_RECHECKED_FILES: usize = 1000;

/// A scan of a table that has been planned.
#[derive(Debug, Clone)]
pub(crate) struct PlannedScan {
    /// Its filters on partition columns, over the [partition schema](Table::partition_schema).
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// All its filters, over the table's schema.
    pub row_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// The files that its filters on partition columns leave, by index in the listing that was
    /// [made for it](Table::listed_for).
    pub files: Vec<usize>,
    /// Those of them that statistics do not rule out.
    pub scanned: Vec<usize>,
}

/// The scan that gives the rows which a table's other scans leave out as bad.
#[derive(Debug)]
pub struct BadRowScan {
    pub files: Selection,
    pub scan: Scan,
    pub schema: SchemaRef,
}

impl Table {
    /// Each partition column's index in the schema, and its level of folder.
    fn partition_columns(&self) -> impl Iterator<Item = (usize, usize)> {
        self.columns.iter().enumerate().filter_map(|(index, column)| match column.stored.origin {
            Origin::Folder(level) if column.refusal.is_none() => Some((index, level)),
            _ => None,
        })
    }

    /// The partition columns, under their folded names.
    pub fn partition_schema(&self) -> SchemaRef {
        let fields = self.partition_columns().map(|(index, _)| self.schema.field(index).clone());
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Whether a filter over these folded columns may rule out files.
    pub fn can_prune_by(&self, columns: &[&str]) -> bool {
        let keys = self.partition_schema();
        let is_on_keys = columns.iter().all(|name| keys.index_of(name).is_ok());
        !columns.is_empty() && (is_on_keys || self.snapshot().has_log())
    }

    /// For each file, whether `filter`, which is over the partition schema, is true of it.
    pub(crate) fn test_partitions(&self, filter: &dyn PhysicalExpr) -> Result<Vec<bool>> {
        let (entries, schema) = (&self.listing().entries, self.partition_schema());
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.partition_columns().zip(schema.fields()).map(|((_, level), field)| {
            let texts: StringArray =
                entries.iter().map(|entry| entry.folders[level].1.as_deref()).collect();
            cast_with_options(&texts, field.data_type(), &strictly)
        });
        let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
        let rows = RecordBatchOptions::new().with_row_count(Some(entries.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?;
        let verdicts = filter.evaluate(&batch)?.into_array(entries.len())?;
        let verdicts = verdicts.as_boolean_opt().ok_or("the filter is not true or false")?;
        Ok(verdicts.iter().map(|verdict| verdict == Some(true)).collect())
    }

    /// The files that may hold rows for which all `filters`, over the table's schema, are true.
    /// A filter that fails rules out nothing, and is left for a task to report.
    pub async fn plan_files(
        self: &Arc<Self>,
        filters: &[Arc<dyn PhysicalExpr>],
    ) -> Result<Selection, Failure> {
        let keys = self.partition_schema();
        let on_keys = filters.iter().filter_map(|it| reassign_expr_columns(it.clone(), &keys).ok());
        let on_keys: Vec<_> = on_keys.collect();
        let table = self.listed_for(filters).await?;
        let files = table.files_in_partitions(&on_keys);
        let planned = table.snapshot().plan_files(&files, filters, &self.schema);
        let (row_filters, scanned) =
            (filters.to_vec(), planned.iter().map(|it| it.index).collect());
        self.scans.lock().push(PlannedScan { filters: on_keys, row_filters, files, scanned });
        let files = table.outlines(&planned, false).await.map_err(|it| self.with_name(it))?;
        Ok(Selection { table, files })
    }

    /// The files for which none of `filters`, over the partition schema, is sure to be false.
    pub(crate) fn files_in_partitions(&self, filters: &[Arc<dyn PhysicalExpr>]) -> Vec<usize> {
        let mut files: Vec<_> = (0..self.listing().entries.len()).collect();
        for verdicts in filters.iter().filter_map(|it| self.test_partitions(it.as_ref()).ok()) {
            files.retain(|file| verdicts[*file]);
        }
        files
    }

    /// The outline of every file, with its rows counted from the file itself.
    pub(crate) async fn count_files(&self) -> Result<Vec<Outline>, Failure> {
        let all = (0..self.listing().entries.len()).map(|index| PlannedFile { index, rows: None });
        self.outlines(&all.collect::<Vec<_>>(), true).await.map_err(|it| self.with_name(it))
    }

    pub(super) async fn outlines(
        &self,
        files: &[PlannedFile],
        read_all: bool,
    ) -> Result<Vec<Outline>, Failure> {
        let (listing, indices) = (self.listing(), || files.iter().map(|file| file.index));
        // Tasks check their own files, but one that has been emptied since would get no task.
        if listing.is_from_journal && files.len() <= MAX_RECHECKED_FILES {
            PinnedFile::check_unchanged(&listing.files(indices()))?;
        }
        match &self.files {
            FileMetadata::Parquet(parquet) => {
                let (split_bytes, runner) = (self.options.split_bytes, self.runner.as_ref());
                parquet.outlines(listing, files, split_bytes, read_all, runner).await
            }
            FileMetadata::Avro(avro) => avro.outlines(listing, indices().collect(), read_all),
            FileMetadata::Lines(lines) => {
                Ok(indices().map(|file| lines.outline(file, &listing.entries[file].file)).collect())
            }
            FileMetadata::Text(text) => {
                text.check_files(indices())?;
                let outline = |file| Outline {
                    file,
                    rows: text.rows(file),
                    pieces: text.pieces(file).into_iter().map(Piece::from).collect(),
                    columns: None,
                };
                Ok(indices().map(outline).collect())
            }
        }
    }

    /// The scan of the bad rows in the files that the job reads, if the source has a quarantine and
    /// there are any. Call it once all the table's other scans are planned.
    pub async fn plan_bad_rows(self: &Arc<Self>) -> Result<Option<BadRowScan>, Failure> {
        let (FileMetadata::Text(text), Some(_)) = (&self.files, &self.source().options.quarantine)
        else {
            return Ok(None);
        };
        let read: BTreeSet<_> = self.scans.lock().iter().flat_map(|it| it.files.clone()).collect();
        let read = Vec::from_iter(read);
        let found = text.find_bad_rows(&read, self.runner.as_ref()).await;
        let Some(found) = found.map_err(|it| self.with_name(it))? else { return Ok(None) };
        let mut files: Vec<_> = (found.splits.into_iter())
            .map(|split| Outline {
                file: split.file,
                rows: 0,
                pieces: vec![Piece { bytes: split.bytes, first_line: Some(split.first_line) }],
                columns: None,
            })
            .collect();
        // Only their total is known, and only that is asked for.
        files.iter_mut().take(1).for_each(|first| first.rows = found.rows);
        let schema = found.scan.schema();
        let names = schema.fields().iter().map(|field| field.name().clone());
        let columns = names.map(|name| Column { name, origin: Origin::File }).collect();
        let scan = Scan { reader: Reader::Text(Arc::new(found.scan)), columns };
        Ok(Some(BadRowScan { files: Selection { table: self.clone(), files }, scan, schema }))
    }
}
