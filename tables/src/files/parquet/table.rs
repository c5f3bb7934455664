//! What planning knows of a table's Parquet files. No footer is read twice.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, Fields};
use batchctl_runtime::{ErrorClass, Failure};
use parquet::schema::types::Type;
use tokio::sync::Mutex;

use super::columns::in_utc;
use super::deletion_tasks::count_deleted_rows;
use super::footer_tasks::{Footer, MAX_FOOTERS_IN_PLACE, read_footers};
use super::merge::{merge, merge_or_replace};
use super::sample::sample;
use super::scan::ParquetScan;
use super::schema_check::{ExtraColumns, SchemaCheck, check_readable};
use super::summary::{ColumnSummary, summarise};
use super::{FieldMapping, KeyColumn};
use crate::files::listing::{Listing, PlannedFile};
use crate::files::metadata::MetadataRunner;
use crate::files::outline::{Outline, Piece};

/// A scan that lacks more footers than this reads none while it is planned. It has files enough to
/// share out by their sizes, and each task checks the footers that it has to open anyway.
const MAX_FOOTERS_PER_SCAN: usize = 1000;

/// A file whose row groups are not known is not cut finer than this.
const MIN_BLIND_PIECE_BYTES: u64 = 16 << 20;

/// For estimates, until a footer has been read.
const GUESSED_ROW_BYTES: f64 = 64.0;

/// By index in the listing. A file that cannot be read has the reason.
type Footers = BTreeMap<usize, Result<Footer, String>>;

#[derive(Debug, Default)]
pub(crate) struct ParquetTable {
    /// The lock is held while footers are read. It is fair, so scans that are planned together
    /// make the same tasks each time.
    footers: Mutex<Footers>,
    /// `None` if a log gives the table's columns.
    merged: Option<MergedSchema>,
    /// `None` if the files have the table's names.
    mapping: Option<FieldMapping>,
    /// The fields by which delete files name rows.
    keys: Vec<KeyColumn>,
    /// By the files' name for a column, from the footers that were known to the first scan.
    summaries: OnceLock<BTreeMap<String, ColumnSummary>>,
}

/// How the columns were found from the files' footers.
#[derive(Debug)]
struct MergedSchema {
    /// How many footers were merged, if that is not all, and how many files there are.
    sample: Option<(usize, usize)>,
    /// The last file that changed a column to a type which earlier files do not fit.
    retyped_by: Option<PathBuf>,
}

impl ParquetTable {
    /// A table whose log gives its columns, and says how they are found in its files.
    pub(crate) fn mapped(mapping: FieldMapping) -> Self {
        Self { mapping: Some(mapping), ..Self::default() }
    }

    pub(crate) fn mapping(&self) -> Option<&FieldMapping> {
        self.mapping.as_ref()
    }

    pub(crate) fn with_keys(self, keys: Vec<KeyColumn>) -> Self {
        Self { keys, ..self }
    }

    /// The table's name for a column of one of its files.
    pub(crate) fn column_name<'a>(&'a self, stored: &'a Type) -> Option<&'a str> {
        let Some(mapping) = &self.mapping else { return Some(stored.name()) };
        let has_id = stored.get_basic_info().has_id();
        Some(&mapping.fields.iter().find(|field| field.matches(stored, has_id))?.name)
    }

    /// A folder of which only certain columns are wanted, whichever others its files have.
    pub(crate) fn with_given_columns() -> Self {
        Self { merged: Some(MergedSchema { sample: None, retyped_by: None }), ..Self::default() }
    }

    /// Finds a folder's columns by merging footers: all with `merge_all`, else those of a sample.
    ///
    /// A file that cannot be read is passed over while another can. So are the earlier types of a
    /// column in a partitioned table. Either fails just the scans that select such a file.
    pub(crate) async fn infer(
        listing: &Listing,
        merge_all: bool,
        runner: &dyn MetadataRunner,
    ) -> Result<(Self, Vec<Field>), Failure> {
        let entries = &listing.entries;
        let chosen = if merge_all { (0..entries.len()).collect() } else { sample(entries) };
        let read = read_footers(listing.files(chosen.iter().copied()), runner).await?;
        let footers: Footers = chosen.into_iter().zip(read).collect();
        if footers.values().all(Result::is_err)
            && let Some((file, Err(reason))) = footers.first_key_value()
        {
            return Err(unreadable(listing, *file, reason));
        }
        let schemas = footers.iter().filter_map(|(file, footer)| {
            Some((&entries[*file].file, &footer.as_ref().ok()?.columns.schema))
        });
        let is_partitioned = entries.iter().any(|entry| !entry.folders.is_empty());
        let (fields, retyped_by) = match is_partitioned {
            true => merge_or_replace(schemas),
            false => merge(schemas).map(|fields| (fields, None)),
        }
        .map_err(|error| ErrorClass::User.because(error))?;
        let in_utc = |field: Field| {
            let data_type = in_utc(field.data_type());
            field.with_data_type(data_type)
        };
        let sample = (footers.len() < entries.len()).then_some((footers.len(), entries.len()));
        let merged = Some(MergedSchema { sample, retyped_by });
        Ok((
            Self { footers: footers.into(), merged, ..Self::default() },
            fields.into_iter().map(in_utc).collect(),
        ))
    }

    /// The merged columns of `files` with their own time zones, if the files give the table's columns.
    pub(crate) fn stored_columns(
        &self,
        listing: &Listing,
        files: &[Outline],
    ) -> crate::Result<Option<Vec<Field>>> {
        let schemas = files.iter().filter_map(|outline| {
            Some((&listing.entries[outline.file].file, &outline.columns.as_ref()?.schema))
        });
        self.merged.as_ref().map(|_| merge(schemas)).transpose()
    }

    pub(crate) fn summary(&self, stored_name: &str) -> Option<ColumnSummary> {
        self.summaries.get()?.get(stored_name).copied()
    }

    /// Says that the columns came from only some files, if they did, and how to get them all.
    pub(crate) fn sample_note(&self) -> Option<String> {
        let (read, all) = self.merged.as_ref()?.sample?;
        Some(format!(
            "the columns come from {read} of its {all} files; to take them from all, set the source's merge_schema = true, or pass --set scan.merge_schema=true"
        ))
    }

    /// The outline of each of `files`. With `read_all`, every one is made from a footer and has
    /// its exact count of rows. Otherwise that still includes what delete files remove.
    pub(crate) async fn outlines(
        &self,
        listing: &Listing,
        files: &[PlannedFile],
        split_bytes: u64,
        read_all: bool,
        runner: &dyn MetadataRunner,
    ) -> Result<Vec<Outline>, Failure> {
        let mut footers = self.footers.lock().await;
        let size = |file: &PlannedFile| listing.entries[file.index].file.size;
        let mut wanted: Vec<_> =
            files.iter().filter(|it| !footers.contains_key(&it.index)).collect();
        if !read_all && wanted.len() > MAX_FOOTERS_IN_PLACE {
            // A footer adds nothing for a file that one task reads whole, if the log counts its rows.
            wanted.retain(|file| file.rows.is_none() || size(file) > split_bytes);
            if wanted.len() > MAX_FOOTERS_PER_SCAN {
                wanted.clear();
            }
        }
        let wanted: Vec<_> = wanted.into_iter().map(|file| file.index).collect();
        let read = read_footers(listing.files(wanted.iter().copied()), runner).await?;
        footers.extend(wanted.into_iter().zip(read));
        self.summaries.get_or_init(|| {
            summarise(footers.values().flatten().map(|it| &it.tallies), listing.entries.len())
        });
        let row_bytes = mean_row_bytes(listing, &footers);
        let outline = |file: &PlannedFile| {
            let (rows, pieces, columns) = match footers.get(&file.index) {
                Some(Err(reason)) => return Err(unreadable(listing, file.index, reason)),
                Some(Ok(footer)) => {
                    (Some(footer.rows()), footer.pieces(size(file)), Some(footer.columns.clone()))
                }
                None => (file.rows, blind_pieces(size(file), split_bytes), None),
            };
            let stored_rows = rows.unwrap_or((size(file) as f64 / row_bytes).ceil() as u64);
            Ok(Outline {
                file: file.index,
                rows: stored_rows.saturating_sub(listing.entries[file.index].deleted_rows()),
                pieces,
                columns,
            })
        };
        let mut outlines = files.iter().map(outline).collect::<Result<Vec<_>, Failure>>()?;
        let entry = |outline: &Outline| &listing.entries[outline.file];
        let uncounted =
            outlines.iter_mut().filter(|it| read_all && !entry(it).delete_files().is_empty());
        let uncounted: Vec<_> = uncounted.collect();
        let entries: Vec<_> = uncounted.iter().map(|it| entry(it)).collect();
        let counts = count_deleted_rows(&entries, &self.keys, runner).await?;
        for (outline, deleted) in uncounted.into_iter().zip(counts) {
            outline.rows = (outline.rows + entry(outline).deleted_rows()).saturating_sub(deleted);
        }
        Ok(outlines)
    }

    /// How to read the columns `wanted` of `files`. Fails if a footer shows that something would be
    /// lost.
    pub(crate) fn scan(
        &self,
        listing: &Listing,
        files: &[Outline],
        wanted: &Fields,
        extra: ExtraColumns,
        is_for_compaction: bool,
    ) -> crate::Result<ParquetScan> {
        let Some(merged) = &self.merged else {
            let is_wanted = |name: &str| wanted.find(name).is_some();
            let mapping = self.mapping.as_ref().map(|it| Arc::new(it.only(is_wanted)));
            return Ok(ParquetScan { mapping, keys: self.keys.clone(), ..ParquetScan::default() });
        };
        let retyped = merged.retyped_by.as_ref().map(|later| {
            let later = later.display();
            format!("later files such as {later} give the types, so rewrite this one or leave out its partition")
        });
        let advice: Vec<_> = retyped.into_iter().chain(self.sample_note()).collect();
        let check = (!advice.is_empty()).then(|| SchemaCheck { extra, advice: advice.join("; ") });
        let mut checked = HashSet::new();
        for file in files {
            let Some(columns) = file.columns.as_ref().filter(|it| checked.insert(Arc::as_ptr(it)))
            else {
                continue;
            };
            let path = listing.entries[file.file].file.path.to_string_lossy();
            check_readable(&path, columns, wanted)?;
            check.iter().try_for_each(|check| check.check(&path, columns, wanted))?;
        }
        let schema_check = check.filter(|_| files.iter().any(|file| file.columns.is_none()));
        Ok(ParquetScan {
            schema_check,
            keeps_nanoseconds: is_for_compaction,
            ..ParquetScan::default()
        })
    }
}

/// A file that has changed since it was listed is not said to be damaged.
fn unreadable(listing: &Listing, file: usize, reason: &str) -> Failure {
    let changed = crate::PinnedFile::check_unchanged(&listing.files([file])).err();
    changed.unwrap_or_else(|| ErrorClass::User.because(reason))
}

fn mean_row_bytes(listing: &Listing, footers: &Footers) -> f64 {
    let (mut bytes, mut rows) = (0.0, 0.0);
    for (file, footer) in footers {
        if let Ok(footer) = footer {
            bytes += listing.entries[*file].file.size as f64;
            rows += footer.rows() as f64;
        }
    }
    if rows > 0.0 { bytes / rows } else { GUESSED_ROW_BYTES }
}

/// A reader takes each row group that starts in its range, so any ranges that cover a file will do.
fn blind_pieces(size: u64, split_bytes: u64) -> Vec<Piece> {
    let count = size.div_ceil(split_bytes.max(MIN_BLIND_PIECE_BYTES)).max(1);
    let length = size.div_ceil(count);
    (0..count).map(|piece| (piece * length..size.min((piece + 1) * length)).into()).collect()
}

impl Footer {
    fn rows(&self) -> u64 {
        self.row_groups.iter().map(|group| group.rows).fold(0, u64::saturating_add)
    }

    fn pieces(&self, size: u64) -> Vec<Piece> {
        let starts = self.row_groups.iter().map(|group| group.start);
        let ends = starts.clone().skip(1).chain([size]);
        starts.zip(ends).map(|(start, end)| (start..end).into()).collect()
    }
}
