//! The files that one version of a Delta table has.

use std::collections::HashMap;
use std::path::PathBuf;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::scan::{ScanMetadata, StatsOptions};

use super::statistics::FileStatistics;
use super::{Log, columns};
use crate::files::listing::{Entry, Listing};
use crate::{PinnedFile, Result, hive};

impl Log {
    pub(crate) fn listing(&self) -> Result<Listing> {
        let files = self.live_files(false)?;
        Ok(self.listing_of(files.into_iter().map(|(entry, _)| entry).collect()))
    }

    /// Unlike a listing, this may name files that are in another store and cannot be read.
    pub(super) fn live_paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for batch in self.scan()? {
            let files = batch?.visit_scan_files(Vec::new(), Vec::<ScanFile>::push)?;
            paths.extend(files.iter().map(|file| self.path_or_url(&file.path)));
        }
        Ok(paths)
    }

    /// The table, as if it had only these files.
    pub(crate) fn listing_of(&self, entries: Vec<Entry>) -> Listing {
        let empty = Listing::new(&self.root, Vec::new(), None);
        Listing { entries, declared_keys: Some(self.partition_columns()), ..empty }
    }

    /// In order of path. The statistics of columns take much memory, and are kept only on request.
    pub(super) fn live_files(&self, with_columns: bool) -> Result<Vec<(Entry, FileStatistics)>> {
        let (mapping, mut files) = (self.definition.mapping(), Vec::new());
        let keys: Vec<_> = self.definition.partition_columns()?.into_iter().cloned().collect();
        let keys: Vec<_> =
            keys.iter().map(|key| mapping.name_of(key)).zip(columns::to_arrow(&keys)?).collect();
        // The kernel reads a checkpoint's struct of statistics only if it is asked for structs too.
        let has_json = self.snapshot.table_properties().should_write_stats_as_json();
        let options =
            if with_columns && !has_json { StatsOptions::all() } else { StatsOptions::json_only() };
        for batch in self.scan_with(options)? {
            let batch = batch?;
            let mut vectors = self.deletion_vectors(&batch)?;
            let statistics =
                if with_columns { statistics_by_path(&batch)? } else { HashMap::new() };
            for file in batch.visit_scan_files(Vec::new(), Vec::<ScanFile>::push)? {
                let folder = |(stored, key): &(&str, Field)| {
                    let text = file.partition_values.get(*stored);
                    Ok((key.name().clone(), standard_spelling(text, key)?))
                };
                let entry = Entry {
                    file: PinnedFile::immutable(self.path_of(&file.path)?, file.size.try_into()?),
                    folders: keys.iter().map(folder).collect::<Result<_>>()?,
                    deletions: vectors.remove(&file.path),
                    extras: None,
                };
                let json = statistics.get(file.path.as_str()).map(|json| Box::from(*json));
                let rows = file.stats.map(|stats| stats.num_records);
                files.push((entry, FileStatistics { rows, json, may_wrap_instants: !has_json }));
            }
        }
        files.sort_by(|(one, _), (other, _)| one.file.path.cmp(&other.file.path));
        Ok(files)
    }
}

/// As JSON, which the kernel makes from a checkpoint that has them only as a struct.
fn statistics_by_path(batch: &ScanMetadata) -> Result<HashMap<&str, &str>> {
    let (paths, statistics) = (column(batch, "path")?, column(batch, "stats")?);
    let rows = live_rows(batch).filter(|row| statistics.is_valid(*row));
    rows.map(|row| Ok((text_at(paths, row)?, text_at(statistics, row)?))).collect()
}

/// A column of the kernel's rows for some files.
pub(super) fn column<'a>(batch: &'a ScanMetadata, name: &str) -> Result<&'a ArrayRef> {
    let files = batch.scan_files.data().any_ref().downcast_ref::<ArrowEngineData>();
    let files = files.ok_or("the Delta log was not read as Arrow")?.record_batch();
    Ok(files.column_by_name(name).ok_or_else(|| format!("the Delta log's files have no {name}"))?)
}

/// The selection may be shorter than the batch, and the rest is then live.
pub(super) fn live_rows(batch: &ScanMetadata) -> impl Iterator<Item = usize> {
    let selection = batch.scan_files.selection_vector();
    (0..batch.scan_files.data().len()).filter(move |row| selection.get(*row) != Some(&false))
}

pub(super) fn text_at(texts: &dyn Array, row: usize) -> Result<&str> {
    let plain = texts.as_string_opt::<i32>().map(|texts| texts.value(row));
    let text = plain.or_else(|| Some(texts.as_string_view_opt()?.value(row)));
    Ok(text.ok_or("the Delta log has a value that should be text, and is not")?)
}

/// Writers spell times and decimals in several ways, and one partition must have one name.
fn standard_spelling(text: Option<&String>, column: &Field) -> Result<Option<String>> {
    let text = text.filter(|text| !text.is_empty());
    let data_type = column.data_type();
    match (text, data_type) {
        (Some(text), DataType::Timestamp(..) | DataType::Decimal128(..)) => {
            Ok(hive::normalise_value(text, data_type)?)
        }
        _ => Ok(text.cloned()),
    }
}
