//! A table whose files are pinned, and its division into splits.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_job::engine::fold_case;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::listing::{Folders, Listing, PinnedFile};
use crate::scan::{Column, Origin};
use crate::text::{CsvLayout, Reading};
use crate::{Format, Scan, Source, Split, TextOptions, footers, text};

/// The least of a file that a task can read: a row group, or a run of whole records.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub bytes: Range<u64>,
    pub rows: u64,
    /// In a text file, the number of its first line.
    pub line: u64,
}

/// What was learnt of one file.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    /// In order, with no gap between them.
    pub pieces: Vec<Piece>,
    pub csv: Option<Arc<CsvLayout>>,
}

/// A column that the files hold.
#[derive(Debug)]
pub(crate) struct Stored {
    pub field: Field,
    /// How text becomes a value, or why that is not clear.
    pub reading: Result<Option<Reading>, String>,
}

/// A table as it was when its job was planned.
#[derive(Debug)]
pub struct Table {
    name: String,
    format: Format,
    schema: SchemaRef,
    stored: Vec<Stored>,
    folder_columns: Vec<String>,
    files: Vec<(PinnedFile, Folders, Outline)>,
}

impl Table {
    /// Learns the files' columns. `types` replace inferred ones, by folded name.
    /// Text files can be split about every `piece_bytes`.
    pub async fn pin(
        name: &str,
        source: &Source,
        listing: Listing,
        types: BTreeMap<String, DataType>,
        piece_bytes: u64,
        runtime: &RuntimeEnv,
    ) -> Result<Self, Failure> {
        let invalid = |message: String| ErrorClass::Invalid.because(message);
        let pin = async {
            let (files, folders): (Vec<_>, Vec<_>) = listing.0.into_iter().unzip();
            let format =
                source.format.map_or_else(|| common_format(&files), Ok).map_err(invalid)?;
            check_options(source, format).map_err(invalid)?;
            let outlined = if format == Format::Parquet {
                footers::outline(&files, runtime).await
            } else {
                let (files, options) = (files.clone(), source.options.clone());
                blocking(move || text::outline(format, &files, &options, piece_bytes)).await
            };
            let (mut stored, outlines) = outlined.map_err(|bad| ErrorClass::User.because(bad))?;
            declare(&mut stored, types).map_err(invalid)?;
            let files = files.into_iter().zip(folders).zip(outlines);
            let files = files.map(|((file, folders), outline)| (file, folders, outline)).collect();
            Self::new(name, format, stored, files).map_err(|bad| ErrorClass::User.because(bad))
        };
        pin.await.map_err(|failure| failure.context(format!("table {name}")))
    }

    fn new(
        name: &str,
        format: Format,
        mut stored: Vec<Stored>,
        files: Vec<(PinnedFile, Folders, Outline)>,
    ) -> Result<Self, String> {
        let keys = |folders: &Folders| folders.iter().map(|(key, _)| key.clone()).collect();
        let folder_columns: Vec<String> = keys(&files[0].1);
        if let Some((other, ..)) = files.iter().find(|file| keys(&file.1) != folder_columns) {
            let (first, other) = (files[0].0.path.display(), other.path.display());
            return Err(format!("{first} and {other} are in different kinds of partition folder"));
        }
        // As in Spark, the folder's value stands where a file holds the column too.
        let folded: Vec<_> = folder_columns.iter().map(|key| fold_case(key)).collect();
        stored.retain(|column| !folded.contains(&fold_case(column.field.name())));
        let from_folders = folder_columns.iter().map(|key| Field::new(key, DataType::Utf8, true));
        let (mut fields, mut spellings) = (Vec::new(), HashMap::new());
        for field in stored.iter().map(|column| column.field.clone()).chain(from_folders) {
            let (spelling, folded) = (field.name().clone(), fold_case(field.name()));
            if let Some(other) = spellings.insert(folded.clone(), spelling.clone()) {
                return Err(format!("columns {other} and {spelling} have the same name in SQL"));
            }
            fields.push(field.with_name(folded));
        }
        let (name, schema) = (name.to_owned(), Arc::new(Schema::new(fields)));
        Ok(Self { name, format, schema, stored, folder_columns, files })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its names are folded.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The columns' names as the files spell them.
    pub fn spellings(&self) -> impl Iterator<Item = &String> {
        self.stored.iter().map(|column| column.field.name()).chain(&self.folder_columns)
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().flat_map(|file| &file.2.pieces).map(|piece| piece.rows).sum()
    }

    /// On storage.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.0.size).sum()
    }

    /// How to read these columns. Fails if the text of one can be read in two ways.
    pub fn scan(&self, projection: &[usize]) -> Result<Scan, Failure> {
        let column = |index: &usize| match self.stored.get(*index) {
            Some(Stored { field, reading }) => {
                let reading = reading.clone().map_err(|doubt| {
                    let place = format!("table {}, column {}", self.name, field.name());
                    ErrorClass::User.because(doubt).context(place)
                })?;
                Ok(Column { name: field.name().clone(), origin: Origin::File(reading) })
            }
            None => {
                let level = index - self.stored.len();
                let name = self.folder_columns[level].clone();
                Ok(Column { name, origin: Origin::Folder(level) })
            }
        };
        let columns = projection.iter().map(column).collect::<Result<_, Failure>>()?;
        Ok(Scan { format: self.format, columns })
    }

    /// Shares the table out, in order, among at least one and at most `tasks` tasks.
    pub fn splits(&self, tasks: u64) -> Vec<Vec<Split>> {
        let pieces =
            || self.files.iter().flat_map(|file| file.2.pieces.iter().map(move |p| (file, p)));
        let size = |piece: &Piece| u128::from(piece.bytes.end - piece.bytes.start);
        let total: u128 = pieces().map(|(_, piece)| size(piece)).sum();
        let (mut shares, mut before) = (BTreeMap::<u128, Vec<Split>>::new(), 0);
        for ((file, folders, outline), piece) in pieces() {
            let middle = before + size(piece) / 2;
            before += size(piece);
            let share = shares.entry(middle * u128::from(tasks) / (total + 1)).or_default();
            match share.last_mut().filter(|split| split.file == *file) {
                Some(split) => split.bytes.end = piece.bytes.end,
                None => share.push(Split {
                    file: file.clone(),
                    bytes: piece.bytes.clone(),
                    line: piece.line,
                    folders: folders.iter().map(|(_, value)| value.clone()).collect(),
                    csv: outline.csv.clone(),
                }),
            }
        }
        if shares.is_empty() { vec![Vec::new()] } else { shares.into_values().collect() }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}

fn common_format(files: &[PinnedFile]) -> Result<Format, String> {
    let format = |file: &PinnedFile| {
        Format::of(&file.path).ok_or_else(|| {
            format!(
                "cannot tell the format of {}, which does not end in .parquet, .csv, .tsv, .json or .jsonl; leave it out with a glob, or set the source's `format`",
                file.path.display()
            )
        })
    };
    let first = format(&files[0])?;
    for file in files {
        if format(file)? != first {
            let (one, other) = (files[0].path.display(), file.path.display());
            return Err(format!("{one} and {other} differ in format; choose one with a glob"));
        }
    }
    Ok(first)
}

fn check_options(source: &Source, format: Format) -> Result<(), String> {
    let TextOptions { delimiter, decimal, .. } = source.options;
    let problem = if format != Format::Csv && source.options != TextOptions::default() {
        "`options` are only for CSV"
    } else if format == Format::Parquet && !source.schema.is_empty() {
        "`schema` is only for CSV and JSON Lines; cast Parquet columns in SQL"
    } else if delimiter.is_some_and(|mark| !mark.is_ascii() || "\"\r\n\0".contains(mark)) {
        "`delimiter` must be one ASCII character, and no quote or line break"
    } else if decimal.is_some_and(|mark| !".,".contains(mark)) {
        "`decimal` must be \".\" or \",\""
    } else {
        return Ok(());
    };
    Err(problem.into())
}

fn declare(stored: &mut [Stored], types: BTreeMap<String, DataType>) -> Result<(), String> {
    for (name, data_type) in types {
        let column = stored.iter_mut().find(|column| fold_case(column.field.name()) == name);
        let column = column.ok_or(format!("`schema` names column {name}, which no file has"))?;
        column.reading = text::reading_as(&column.reading, &data_type).map(Some);
        column.field.set_data_type(data_type);
    }
    Ok(())
}
