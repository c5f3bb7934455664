//! Choosing the files that a compaction rewrites.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Field;
use batchctl_job::Sink;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;

use crate::files::FileMetadata;
use crate::files::TARGET_FILE_BYTES;
use crate::files::listing::Entry;
use crate::files::parquet::{footer_keys, footers};
use crate::formats::folder::table_around;
use crate::transaction::Operation;
use crate::{Buckets, PinnedFile, Result, Table, TableOptions, formats};

/// Some files of a table, and the sink that writes their rows again.
#[derive(Debug)]
pub struct Compaction {
    /// It has just those files.
    pub table: Arc<Table>,
    pub sink: Sink,
    /// The columns as the files store them. It is empty if the table's log gives the columns.
    pub(crate) file_columns: Vec<Field>,
    /// What the new files' footers must say, as those of the old ones do.
    pub(crate) footer_keys: Vec<(String, String)>,
    /// How many live rows the files hold.
    rows: u64,
}

/// Whether the file is small enough that merging it with others is worthwhile.
pub(super) fn is_small(entry: &Entry, target: u64) -> bool {
    entry.file.size < target / 2
}

impl Compaction {
    /// Chooses, in the partitions for which `filter` holds, the small files that have a small
    /// neighbour and the files with deleted rows. If `request` asks for an order or for Bloom
    /// filters, it chooses every file there. Gives `None` if there is nothing to rewrite.
    pub async fn plan(
        table: &Arc<Table>,
        filter: Option<&dyn PhysicalExpr>,
        request: &Sink,
    ) -> Result<Option<Self>, Failure> {
        let table = &table.listed_for(&[]).await?;
        let invalid = |problem| ErrorClass::Invalid.because(problem);
        let files = choose(table, filter, request).map_err(invalid)?;
        let Some(last) = files.last() else { return Ok(None) };
        let sink = sink_for(table, request, *last).map_err(invalid)?;
        let snapshot = table.snapshot().with_files(&files);
        let options = TableOptions {
            snapshot,
            usage: crate::ColumnUsage::ALL,
            merge_schema: true,
            ..table.options.clone()
        };
        let mut chosen = Table::open(options, table.runner.clone()).await?;
        chosen.is_compacted = true;
        let outlines = chosen.count_files().await?;
        let stored_columns = match &chosen.files {
            FileMetadata::Parquet(parquet) => parquet.stored_columns(chosen.listing(), &outlines),
            FileMetadata::Text(_) | FileMetadata::Lines(_) | FileMetadata::Avro(_) => Ok(None),
        };
        let (file_columns, footer_keys) =
            match stored_columns.map_err(|it| ErrorClass::User.because(it))? {
                Some(columns) => (columns, keys_to_keep(&chosen, &sink).await?),
                None => (Vec::new(), Vec::new()),
            };
        let rows = outlines.iter().map(|outline| outline.rows).sum();
        Ok(Some(Self { table: Arc::new(chosen), sink, file_columns, footer_keys, rows }))
    }

    pub(crate) fn operation(&self) -> Operation {
        let listing = self.table.listing();
        let files = listing.entries.iter().map(|it| (listing.name(it), it.deleted_rows()));
        Operation::Rewrite { files: files.collect(), rows: self.rows }
    }
}

/// `request`, with the table's layout. It keeps the Bloom filters that the file `example` has.
fn sink_for(table: &Table, request: &Sink, example: usize) -> Result<Sink> {
    let (mut sink, listing) = (request.clone(), table.listing());
    (sink.format, sink.max_folders) = (Some(table.snapshot().format()), Some(usize::MAX));
    sink.partition_by = listing.keys()?;
    if let Some(Buckets { columns, count, .. }) = listing.buckets.clone() {
        (sink.bucket_by, sink.buckets) = (columns, Some(count));
    }
    if sink.bloom_filter.is_empty() {
        sink.bloom_filter =
            bloom_filters(table, &listing.entries[example].file).unwrap_or_default();
    }
    Ok(sink)
}

/// A table with no log is described only by its files' footers, so what they say must be kept.
async fn keys_to_keep(table: &Table, sink: &Sink) -> Result<Vec<(String, String)>, Failure> {
    let (schema, keys, listing) = (table.schema(), table.partition_schema(), table.listing());
    let in_files = schema.fields().iter().filter(|it| keys.index_of(it.name()).is_err());
    let columns = in_files.map(|field| Field::clone(field)).collect();
    let files = listing.files(0..listing.entries.len());
    footer_keys(&files, columns, &sink.partition_by, table.runner.as_ref()).await
}

/// The indices of the files to rewrite, partition by partition.
fn choose(table: &Table, filter: Option<&dyn PhysicalExpr>, request: &Sink) -> Result<Vec<usize>> {
    let (entries, snapshot) = (&table.listing().entries, table.snapshot());
    let whole = if snapshot.has_log() { &request.path } else { table_around(&request.path) };
    let keeps_empty_keys = formats::named(snapshot.format()).keeps_empty_keys();
    if !matches!(table.files, FileMetadata::Parquet(_)) {
        return Err(
            "only Parquet, Delta and Iceberg tables can be compacted, since text would be respelt"
                .into(),
        );
    } else if whole != request.path {
        return Err(format!(
            "compact the table {}, and choose partitions with --where",
            whole.display()
        )
        .into());
    }
    let verdicts = filter.map(|filter| table.test_partitions(filter)).transpose()?;
    let takes_all = [&request.sort_by, &request.zorder_by, &request.bloom_filter]
        .iter()
        .any(|it| !it.is_empty());
    let target = request.target_file_size.unwrap_or(TARGET_FILE_BYTES);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, entry) in entries.iter().enumerate() {
        // We would write the empty string as NULL.
        let can_write =
            keeps_empty_keys || entry.folders.iter().all(|(_, value)| value.as_deref() != Some(""));
        let gains =
            entry.has_deletions() || !request.only_purges && (takes_all || is_small(entry, target));
        if can_write && gains && verdicts.as_ref().is_none_or(|verdicts| verdicts[index]) {
            groups
                .entry((entry.partition(), Buckets::number_in(&entry.file.path)))
                .or_default()
                .push(index);
        }
    }
    let is_worth_it =
        |group: &Vec<usize>| takes_all || group.len() > 1 || entries[group[0]].has_deletions();
    Ok(groups.into_values().filter(is_worth_it).flatten().collect())
}

/// The columns that have a Bloom filter in this file.
fn bloom_filters(table: &Table, file: &PinnedFile) -> Option<Vec<String>> {
    let (FileMetadata::Parquet(parquet), footer) = (&table.files, footers::read(file).ok()?) else {
        return None;
    };
    let chunks = footer.row_groups().first()?.columns().iter();
    let filtered = chunks
        .filter(|it| it.bloom_filter_offset().is_some() && it.column_path().parts().len() == 1);
    let names = filtered.filter_map(|it| parquet.column_name(it.column_descr().self_type()));
    Some(names.map(String::from).collect())
}
