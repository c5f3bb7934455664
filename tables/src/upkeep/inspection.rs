//! What a table is like, and what would make it quicker to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_runtime::{ErrorClass, Failure};
use bytesize::ByteSize;
use chrono::NaiveDate;
use futures::executor::block_on;
use serde::Serialize;

use super::compaction::is_small;
use crate::commit::{backfill_days, unfinished_commit};
use crate::files::TARGET_FILE_BYTES;
use crate::files::outline::Outline;
use crate::transaction::Staging;
use crate::{
    Buckets, Format, InPlace, Listing, Result, Source, Table, TableOptions, formats, hive, storage,
};

/// Below this, a table's partitions cost more to find than to read.
const TINY_PARTITION_BYTES: u64 = 1 << 20;
const MANY_PARTITIONS: usize = 1000;
const LARGE_TEXT_BYTES: u64 = 256 << 20;

/// Its JSON form is a promise. The wording of the advice is not.
#[derive(Debug, Serialize)]
pub struct Inspection {
    pub path: PathBuf,
    pub format: Format,
    /// The latest in the table's log, if it has one.
    pub version: Option<u64>,
    pub columns: Vec<ColumnSummary>,
    pub partition_by: Vec<String>,
    pub buckets: Option<Buckets>,
    #[serde(flatten)]
    pub total: Amount,
    /// The least, the median and the greatest.
    pub file_bytes: [u64; 3],
    pub partitions: BTreeMap<String, Amount>,
    /// For each job that has been backfilled into it, the latest day.
    pub watermarks: BTreeMap<String, NaiveDate>,
    pub advice: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ColumnSummary {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Amount {
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
}

/// Opens every file, and blocks while it does.
pub fn inspect(path: &Path) -> Result<Inspection, Failure> {
    let source = Source::new(path);
    let snapshot =
        formats::listed_snapshot(&source).map_err(|it| ErrorClass::Invalid.because(it))?;
    let name = path.display().to_string();
    let options = TableOptions { merge_schema: true, ..TableOptions::new(&name, source, snapshot) };
    let table = block_on(Table::open(options, Arc::new(InPlace)))?;
    let files = block_on(table.count_files())?;
    describe(path, &table, &files).map_err(|problem| ErrorClass::User.because(problem))
}

fn describe(path: &Path, table: &Table, files: &[Outline]) -> Result<Inspection> {
    let (listing, schema) = (table.listing(), table.schema());
    let (mut total, mut partitions) = (Amount::default(), BTreeMap::<_, Amount>::new());
    for (entry, outline) in listing.entries.iter().zip(files) {
        let own = (!entry.partition().is_empty())
            .then(|| partitions.entry(hive::label(entry.partition())).or_default());
        for amount in own.into_iter().chain([&mut total]) {
            amount.files += 1;
            amount.bytes += entry.file.size;
            amount.rows += outline.rows;
        }
    }
    let mut sizes: Vec<_> = listing.entries.iter().map(|entry| entry.file.size).collect();
    sizes.sort_unstable();
    let column = |(name, field): (&String, &Arc<arrow::datatypes::Field>)| ColumnSummary {
        name: name.clone(),
        data_type: field.data_type().to_string().replace("Utf8View", "Utf8"),
    };
    let mut days: Vec<_> =
        backfill_days(path)?.done.into_iter().map(|mark| (mark.series, mark.day)).collect();
    days.sort();
    let mut inspection = Inspection {
        path: path.into(),
        format: table.snapshot().format(),
        version: table.snapshot().version(),
        columns: table.spellings().zip(schema.fields()).map(column).collect(),
        partition_by: listing.keys()?,
        buckets: listing.buckets.clone(),
        total,
        file_bytes: [sizes.first(), sizes.get(sizes.len() / 2), sizes.last()]
            .map(|it| it.copied().unwrap_or(0)),
        partitions,
        watermarks: days.into_iter().collect(),
        advice: Vec::new(),
    };
    inspection.advice = advise(&inspection, listing)?;
    Ok(inspection)
}

fn advise(table: &Inspection, listing: &Listing) -> Result<Vec<String>> {
    let Inspection { path, format, total, partitions, .. } = table;
    let (mut advice, is_text) = (Vec::new(), matches!(format, Format::Csv | Format::Json));
    let mut small = BTreeMap::<_, u64>::new();
    for entry in listing.entries.iter().filter(|entry| is_small(entry, TARGET_FILE_BYTES)) {
        *small.entry((entry.partition(), Buckets::number_in(&entry.file.path))).or_default() += 1;
    }
    let mergeable: u64 = small.into_values().filter(|files| *files > 1).sum();
    if mergeable > 0 && !is_text && *format != Format::Avro {
        advice.push(format!(
            "{mergeable} small files could be merged: run `batchctl compact` on the table"
        ));
    }
    if is_text && total.bytes > LARGE_TEXT_BYTES {
        advice.push(
            "every query reads all of the text, and twice unless the source has a full `schema`: write it once as Parquet".into(),
        );
    }
    if partitions.len() > MANY_PARTITIONS
        && total.bytes / (partitions.len() as u64) < TINY_PARTITION_BYTES
    {
        let each = ByteSize(total.bytes / partitions.len() as u64);
        advice.push(format!("a partition holds only {each} on average: partition by a coarser column, and use `sort_by` for this one"));
    }
    let deleted: u64 = listing.entries.iter().map(|entry| entry.deleted_rows()).sum();
    if deleted > 0 {
        advice.push(format!(
            "{deleted} deleted rows are still stored: `batchctl compact` drops them"
        ));
    }
    let listed = listing.entries.iter().filter(|it| !it.delete_files().is_empty()).count();
    if listed > 0 {
        advice.push(format!(
            "every query applies delete files to {listed} data files: `batchctl compact` does it once"
        ));
    }
    if listing.root == storage::resolved(path) || listing.root == *path {
        if unfinished_commit(path)?.is_some() {
            advice.push("a commit is unfinished: if no job is writing the table, `batchctl vacuum` finishes it".into());
        } else if !Staging::all(path)?.is_empty() {
            advice.push(
                "a job has staged files for it: if none is running, `batchctl vacuum` removes them"
                    .into(),
            );
        }
    }
    Ok(advice)
}
