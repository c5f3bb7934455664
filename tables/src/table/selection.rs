//! The files of a table that one scan reads, and their division into splits.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_job::engine::fold_case;
use batchctl_runtime::{ErrorClass, Failure};

use super::Table;
use crate::Buckets;
use crate::files::FileMetadata;
use crate::files::listing::Entry;
use crate::files::outline::{Outline, Piece};
use crate::files::parquet::{ColumnSummary, ExtraColumns};
use crate::files::scan::{Origin, Reader, Scan, Split};

/// Opening a file counts as reading this much, so that no task gets thousands.
const OPENING_BYTES: u64 = 256 << 10;

/// About how many times larger a compressed text file is inside.
const COMPRESSION_RATIO: u64 = 4;

/// The files that one scan reads.
#[derive(Debug)]
pub struct Selection {
    pub table: Arc<Table>,
    pub(super) files: Vec<Outline>,
}

impl Selection {
    /// How to read the columns at these indices. Fails if one of them cannot be read faithfully.
    pub fn scan(&self, projection: &[usize]) -> Result<Scan, Failure> {
        let table = &self.table;
        let (mut columns, mut in_files) = (Vec::new(), Vec::new());
        for index in projection {
            let column = &table.columns[*index];
            if let Some(reason) = &column.refusal {
                let place = format!("table {}, column {}", table.name(), column.field.name());
                return Err(ErrorClass::User.because(reason).context(place));
            }
            columns.push(column.stored.clone());
            in_files.extend((column.stored.origin == Origin::File).then_some(*index));
        }
        let reader = self.reader(&in_files).map_err(|failure| table.with_name(failure))?;
        Ok(Scan { reader, columns })
    }

    fn reader(&self, columns: &[usize]) -> Result<Reader, Failure> {
        let table = &self.table;
        match &table.files {
            // A text table's own columns come first in its schema, so the indices are the same.
            FileMetadata::Text(text) => Ok(Reader::Text(Arc::new(text.scan(columns)?))),
            FileMetadata::Lines(lines) => Ok(Reader::Lines(lines.options.clone())),
            FileMetadata::Avro(avro) => {
                let wanted = columns.iter().map(|it| table.columns[*it].field.clone()).collect();
                let names = table.schema.fields().iter().map(|field| field.name().clone());
                let extra = ExtraColumns::new(&table.options.usage, names.collect());
                Ok(Reader::Avro(Arc::new(avro.scan(wanted, extra))))
            }
            FileMetadata::Parquet(parquet) => {
                let wanted = columns.iter().map(|it| table.columns[*it].field.clone()).collect();
                let names = table.schema.fields().iter().map(|field| field.name().clone());
                let extra = ExtraColumns::new(&table.options.usage, names.collect());
                let scan =
                    parquet.scan(table.listing(), &self.files, &wanted, extra, table.is_compacted);
                scan.map(Reader::Parquet).map_err(|error| ErrorClass::User.because(error))
            }
        }
    }

    fn entry(&self, outline: &Outline) -> &Entry {
        &self.table.listing().entries[outline.file]
    }

    /// How many files it has, and how many the table has.
    pub fn files(&self) -> (usize, usize) {
        let own = self.files.chunk_by(|one, next| one.file == next.file).count();
        (own, self.table.snapshot().file_count())
    }

    /// How many of its files take fewer bytes than this.
    pub fn files_under(&self, bytes: u64) -> usize {
        self.files.iter().filter(|outline| self.entry(outline).file.size < bytes).count()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|outline| outline.rows).fold(0, u64::saturating_add)
    }

    /// What the table's footers suggest of the column at this place in `scan`.
    pub fn summary(&self, scan: &Scan, column: usize) -> Option<ColumnSummary> {
        let FileMetadata::Parquet(parquet) = &self.table.files else { return None };
        parquet.summary(&scan.columns.get(column).filter(|it| it.origin == Origin::File)?.name)
    }

    /// Each piece with the work of reading it, in bytes.
    fn pieces(&self) -> impl Iterator<Item = (&Outline, &Piece, u64)> {
        self.files.iter().enumerate().flat_map(move |(number, outline)| {
            let entry = self.entry(outline);
            outline.pieces.iter().enumerate().map(move |(place, piece)| {
                let bytes = match piece.bytes.end {
                    u64::MAX => entry.file.size * COMPRESSION_RATIO,
                    end => end - piece.bytes.start,
                };
                (outline, piece, bytes + OPENING_BYTES * u64::from(place == 0 && number > 0))
            })
        })
    }

    /// The work of reading it all, in bytes.
    pub fn weight(&self) -> u64 {
        self.pieces().map(|(.., weight)| weight).sum()
    }

    /// Shares it out, in order, among at least one and at most `tasks` tasks.
    pub fn splits(&self, tasks: u64) -> Vec<Vec<Split>> {
        let (total, mut before) = (u128::from(self.weight()), 0);
        let mut shares = BTreeMap::<u128, Vec<Split>>::new();
        for (outline, piece, weight) in self.pieces() {
            let entry = self.entry(outline);
            let middle = u128::from(before + weight / 2);
            before += weight;
            let share = shares.entry(middle * u128::from(tasks) / (total + 1)).or_default();
            match share.last_mut() {
                // A file that is listed twice is read twice.
                Some(split)
                    if piece.first_line.is_none()
                        && split.file.path == entry.file.path
                        && split.bytes.end <= piece.bytes.start =>
                {
                    split.bytes.end = piece.bytes.end;
                }
                _ => {
                    let mut split = Split::new(entry, piece);
                    let is_numbered = self.table.options.has_row_addresses;
                    split.file_number = is_numbered.then_some(outline.file as i64);
                    share.push(split);
                }
            }
        }
        if shares.is_empty() { vec![Vec::new()] } else { shares.into_values().collect() }
    }

    /// The folded columns that it is bucketed by, and the splits of each bucket. `None` unless
    /// every file was written with the table's buckets.
    pub fn buckets(&self) -> Option<(Vec<String>, Vec<Vec<Split>>)> {
        let buckets = self.table.listing().buckets.as_ref().filter(|it| it.is_understood())?;
        let mut splits = vec![Vec::new(); buckets.count as usize];
        for split in self.splits(1).concat() {
            splits.get_mut(Buckets::number_in(&split.file.path)? as usize)?.push(split);
        }
        Some((buckets.columns.iter().map(|name| fold_case(name)).collect(), splits))
    }
}
