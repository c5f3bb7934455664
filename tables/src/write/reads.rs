//! What a sink's commit must know of the scans of its job.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_runtime::{ErrorClass, Failure};
use chrono::{Datelike, Months, NaiveDate};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::expressions::Literal;
use futures::executor::block_on;

use crate::hive::{self, is_hidden};
use crate::path_glob::Glob;
use crate::transaction::{
    DayInput, Operation, PartitionFilter, ReadSet, Scope, View, WriteSpec, checksum, fingerprint,
};
use crate::{ChangedFiles, Result, Table, Target, formats, storage};

impl Target {
    /// The sink's columns whose empty string is stored as NULL.
    pub fn columns_without_empty_text(sink: &batchctl_job::Sink) -> &[String] {
        match formats::named(sink.format.unwrap_or(crate::Format::Parquet)).keeps_empty_keys() {
            true => &[],
            false => &sink.partition_by,
        }
    }

    /// Whether the rows that are copied from any one of `files` all belong in one partition.
    pub fn keeps_partitions_of(&self, files: &ChangedFiles) -> bool {
        let hidden =
            self.layout.rules.hidden_partitioning.as_ref().filter(|it| !it.keys.is_empty());
        hidden.is_none_or(|new| files.partitioning_ids.iter().all(|old| *old == new.id))
    }

    /// Tells the committer what the job reads, of the table at `path` and otherwise. Call it once
    /// all the scans of `sources` are planned.
    ///
    /// `pin` holds the table's files as the job first saw them. It is filled if they matter.
    pub fn add_reads(
        &mut self,
        path: &Path,
        sources: &[Arc<Table>],
        pin: &mut Option<String>,
    ) -> Result<(), Failure> {
        let terms = with_reads(&self.terms, path, sources, pin);
        self.terms = terms.map_err(|problem| ErrorClass::Invalid.because(problem))?;
        Ok(())
    }
}

fn with_reads(
    terms: &str,
    path: &Path,
    sources: &[Arc<Table>],
    pin: &mut Option<String>,
) -> Result<String> {
    let (mut terms, mut others) = (WriteSpec::decode(terms)?, Vec::new());
    for source in sources {
        match read_set(source, path)? {
            Some(read) => terms.reads.sources.push(read),
            None => others.push(source),
        }
    }
    if let Some(mark) = &terms.mark {
        terms.day_input = day_input(&others, mark.day)?;
    }
    let replaces = matches!(terms.operation, Operation::Overwrite | Operation::OverwritePartitions);
    if replaces && !terms.reads.sources.is_empty() {
        if pin.is_none() {
            let table = formats::named(terms.format).begin(path, View::Files)?;
            let present = table.files();
            let names = present.entries.iter().map(|it| checksum(present.name(it).as_ref()));
            *pin = Some(serde_json::to_string(&names.collect::<Vec<_>>())?);
        }
        terms.reads.seen = pin.as_deref().map(serde_json::from_str).transpose()?;
    }
    Ok(serde_json::to_string(&terms)?)
}

/// `None` unless a scan of `source` has been planned whose path may lead into `table`.
fn read_set(source: &Arc<Table>, table: &Path) -> Result<Option<ReadSet>> {
    let scans = source.scans.lock().clone();
    let (root, table) = (storage::resolved(&source.listing().root), storage::resolved(table));
    if scans.is_empty() || source.snapshot().has_log() && root != table {
        return Ok(None);
    }
    let source = block_on(source.listed_for(&[])).map_err(|failure| failure.message)?;
    let (listing, keys) = (source.listing(), source.partition_schema());
    let filters = scans.iter().map(|scan| PartitionFilter::all_of(&scan.filters, &keys));
    let filter = PartitionFilter::Or(filters.collect());
    let read: HashSet<_> =
        scans.iter().flat_map(|scan| source.files_in_partitions(&scan.filters)).collect();
    // Without this, a file that statistics ruled out counts as read: the job relied on what it holds.
    let row_filters = Vec::from_iter(scans.iter().map(|scan| &scan.row_filters[..]));
    let (row_filter, may_match) =
        source.snapshot().stored_filter(&row_filters, &source.schema()).unzip();
    let (mut files, mut skipped, mut real) = (BTreeSet::new(), BTreeSet::new(), HashMap::new());
    // The table's folder as the source reaches it, which may be through a link.
    let mut reached = table.clone();
    for (place, entry) in listing.entries.iter().enumerate() {
        let path = root.join(listing.name(entry));
        let name = match path.strip_prefix(&table) {
            Ok(name) => name.to_owned(),
            // A table's log may name a file outside its folder.
            Err(_) if source.snapshot().has_log() => path,
            Err(_) => {
                let folder = storage::parent(&path);
                let real =
                    real.entry(folder.to_owned()).or_insert_with(|| storage::resolved(folder));
                let Ok(below) = real.strip_prefix(&table) else { continue };
                let top = folder.ancestors().nth(below.iter().count());
                if let Some(top) = top.filter(|_| folder.ends_with(below)) {
                    reached = top.into();
                }
                below.join(path.file_name().unwrap_or_default())
            }
        };
        if may_match.as_ref().is_some_and(|it| !it[place]) {
            continue;
        } else if read.contains(&place) {
            files.insert(fingerprint(&name, entry)?);
        } else if filter.may_match(&entry.folders) {
            skipped.insert(hive::values(&entry.folders));
        }
    }
    let path = &source.source().path;
    let glob = path.strip_prefix(&listing.root).ok().filter(|it| *it != Path::new(""));
    let may_reach = match (reached.strip_prefix(&root), glob) {
        _ if listing.entries.iter().any(|entry| entry.file.path == *path) => false,
        (Ok(below), _) if below.iter().any(is_hidden) => false,
        (Ok(below), Some(glob)) => Glob::may_lead_into(glob, below),
        (Ok(_), None) => true,
        (Err(_), _) => root.starts_with(&reached),
    };
    let scope =
        Scope { root, table: reached, glob: glob.map(Into::into), filter, skipped, row_filter };
    Ok((may_reach || !files.is_empty())
        .then(|| ReadSet { files, scope: may_reach.then_some(scope) }))
}

/// Whether the partitions that `day` asks for have files. A scan with no date in its filters, as
/// of a dimension, says nothing about that.
fn day_input(sources: &[&Arc<Table>], day: NaiveDate) -> Result<DayInput> {
    let (mut is_asked, mut is_found, mut reads_files) = (false, false, false);
    for source in sources {
        let scans = source.scans.lock().clone();
        for scan in scans {
            // Its filters on other columns may have kept the files from being listed.
            let has_files = !scan.files.is_empty() || {
                let whole = block_on(source.listed_for(&[])).map_err(|failure| failure.message)?;
                !whole.files_in_partitions(&scan.filters).is_empty()
            };
            let is_by_day = scan.filters.iter().any(|filter| names_a_date_near(filter, day));
            is_asked |= is_by_day;
            is_found |= is_by_day && has_files;
            reads_files |= has_files;
        }
    }
    Ok(match (is_asked && !is_found, reads_files) {
        (false, _) => DayInput::Present,
        (true, true) => DayInput::OnlyOtherFiles,
        (true, false) => DayInput::NoFiles,
    })
}

/// The day's value has been folded into constants by now. However those are spelt, as a date, as
/// `20260131` or as a year beside a month, one holds the year of a day near it.
fn names_a_date_near(filter: &Arc<dyn PhysicalExpr>, day: NaiveDate) -> bool {
    let month = Months::new(1);
    let near = [day.checked_sub_months(month), day.checked_add_months(month)];
    let years: Vec<_> = near.into_iter().flatten().map(|it| it.year().to_string()).collect();
    let has_year = |part: &Arc<dyn PhysicalExpr>| {
        let text =
            part.downcast_ref::<Literal>()?.value().cast_to(&DataType::Utf8).ok()?.to_string();
        Some(years.iter().any(|year| text.contains(year)))
    };
    filter.exists(|part| Ok(has_year(part) == Some(true))).unwrap_or(false)
}
