//! What planning knows of a table's Avro files. It reads only their headers.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use batchctl_runtime::{ErrorClass, Failure};

use super::AvroScan;
use super::tasks::{count_rows, read_headers, read_in_place};
use crate::PinnedFile;
use crate::files::listing::Listing;
use crate::files::metadata::MetadataRunner;
use crate::files::outline::{Outline, Piece};
use crate::files::parquet::{ExtraColumns, SchemaCheck, merge, merge_or_replace, sample};
use crate::files::types::without_views;

/// For estimates. No header counts its file's rows.
const GUESSED_ROW_BYTES: u64 = 50;

/// Tasks get more even shares from pieces that are smaller than a split.
const PIECES_PER_SPLIT: u64 = 8;

#[derive(Debug)]
pub(crate) struct AvroTable {
    split_bytes: u64,
    /// Says that the columns came from only some files, if they did.
    sample_note: Option<String>,
    /// Why a file may not fit the columns, and the way out.
    advice: Vec<String>,
}

impl AvroTable {
    /// A folder of which only certain columns are wanted, whichever others its files have.
    pub(crate) fn with_given_columns(split_bytes: u64) -> Self {
        Self { split_bytes, sample_note: None, advice: Vec::new() }
    }

    /// Finds a folder's columns as for Parquet: from all files with `merge_all`, else from a sample.
    /// A file that cannot be read fails just the scans that select it, while another file can.
    pub(crate) async fn infer(
        listing: &Listing,
        merge_all: bool,
        split_bytes: u64,
        runner: &dyn MetadataRunner,
    ) -> Result<(Self, Vec<Field>), Failure> {
        let entries = &listing.entries;
        let chosen = if merge_all { (0..entries.len()).collect() } else { sample(entries) };
        let files = listing.files(chosen);
        let headers = read_headers(&files, runner).await?;
        if let (true, Some(Err(reason))) = (headers.iter().all(Result::is_err), headers.first()) {
            return Err(ErrorClass::User.because(reason));
        }
        let schemas =
            files.iter().zip(&headers).filter_map(|(file, it)| Some((file, it.as_ref().ok()?)));
        let (fields, retyped_by) = match entries.iter().any(|entry| !entry.folders.is_empty()) {
            true => merge_or_replace(schemas),
            false => merge(schemas).map(|fields| (fields, None)),
        }
        .map_err(|error| ErrorClass::User.because(error))?;
        let (read, all) = (files.len(), entries.len());
        let sample_note = (read < all).then(|| format!(
            "the columns come from {read} of its {all} files; to take them from all, set the source's merge_schema = true, or pass --set scan.merge_schema=true"
        ));
        let retyped = retyped_by.map(|later| {
            let later = later.display();
            format!("later files such as {later} give the types, so rewrite this one or leave out its partition")
        });
        let advice = retyped.into_iter().chain(sample_note.clone()).collect();
        Ok((Self { split_bytes, sample_note, advice }, fields))
    }

    pub(crate) fn sample_note(&self) -> Option<String> {
        self.sample_note.clone()
    }

    /// The outlines of the files at `indices`. With `counts_rows` it reads them whole, which no
    /// job's planning asks for.
    pub(crate) fn outlines(
        &self,
        listing: &Listing,
        indices: Vec<usize>,
        counts_rows: bool,
    ) -> Result<Vec<Outline>, Failure> {
        let size = |file: usize| listing.entries[file].file.size;
        let rows = match counts_rows {
            true => count_rows(&listing.files(indices.iter().copied()))?,
            false => indices.iter().map(|it| size(*it).div_ceil(GUESSED_ROW_BYTES)).collect(),
        };
        let step = (self.split_bytes / PIECES_PER_SPLIT).max(1);
        let outline = |(file, rows)| {
            let starts = (0..size(file).div_ceil(step)).map(|piece| piece * step);
            let pieces = starts.map(|it| Piece::from(it..size(file).min(it + step))).collect();
            Outline { file, rows, pieces, columns: None }
        };
        Ok(indices.into_iter().zip(rows).map(outline).collect())
    }

    pub(crate) fn scan(&self, wanted: Fields, extra: ExtraColumns) -> AvroScan {
        let check = SchemaCheck { extra, advice: self.advice.join("; ") };
        let check = (!self.advice.is_empty()).then_some(check);
        AvroScan { wanted: Arc::new(Schema::new(wanted)), check }
    }
}

/// The merged columns of a few files, as a writer takes them. It passes over a damaged file.
pub(crate) fn merged_columns(files: &[PinnedFile]) -> crate::Result<Vec<Field>> {
    let headers = read_in_place(files)?;
    let schemas =
        files.iter().zip(&headers).filter_map(|(file, it)| Some((file, it.as_ref().ok()?)));
    let plain = |it: Field| Field::new(it.name(), without_views(it.data_type()), true);
    Ok(merge(schemas)?.into_iter().map(plain).collect())
}
