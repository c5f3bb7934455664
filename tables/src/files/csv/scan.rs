//! Parsing the columns of a split of a CSV file.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use arrow::array::ArrayRef;
use batchctl_job::engine::fold_case;
use serde::{Deserialize, Serialize};

use super::head::Head;
use super::reader::{Reader, Rows, Start};
use super::records::{Dialect, Field};
use super::value_format::ValueFormat;
use crate::files::text::{Batch, Column, Parsed, ReadError, parse_values};
use crate::{PinnedFile, TextOptions};

/// What planning has learnt of a table's files, besides their columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum ScanRules {
    /// Inference has read every file.
    Inferred {
        longest_record: u64,
        /// Those that quote every field at first, and later do not.
        files_with_late_bare_fields: BTreeSet<PathBuf>,
    },
    /// The `schema` is full, so only the heads of a few files have been read.
    Declared {
        /// Both are folded.
        columns: BTreeSet<String>,
        partition_keys: BTreeSet<String>,
    },
}

/// Reads one split.
pub(crate) struct Scanner {
    reader: Option<Reader>,
    /// For each column, which field of a row holds it, if this file has it.
    positions: Vec<Option<usize>>,
    /// The fields that neither the header nor the `schema` names, if a value in one would be lost.
    unnamed_fields: Vec<usize>,
    /// Whether `""` is NULL, and not the empty string.
    is_all_quoted: bool,
    /// Whether `is_all_quoted` is known only of the file's first records, and affects the result.
    must_check_quotes: bool,
}

impl Scanner {
    /// With `needs_all_columns`, it fails if the file has a column that the `schema` lacks.
    pub(crate) fn open(
        rules: &ScanRules,
        (columns, needs_all_columns): (&[Column], bool),
        options: &TextOptions,
        (file, split): (&PinnedFile, Range<u64>),
        starts_with_record: bool,
    ) -> Result<Self, ReadError> {
        let start = match rules {
            _ if starts_with_record => Start::Known,
            ScanRules::Inferred { longest_record, .. } => {
                Start::Unknown { longest_record: Some(*longest_record) }
            }
            ScanRules::Declared { .. } => Start::Unknown { longest_record: None },
        };
        let mut scanner = Self {
            reader: Reader::open(file, split, start, options)?,
            positions: Vec::new(),
            unnamed_fields: Vec::new(),
            is_all_quoted: false,
            must_check_quotes: false,
        };
        let Some(Reader { head, .. }) = &scanner.reader else { return Ok(scanner) };
        let names: Vec<_> = head.names()?.iter().map(|name| fold_case(name)).collect();
        for column in columns {
            let folded = fold_case(&column.name);
            scanner.positions.push(names.iter().position(|name| *name == folded));
        }
        match rules {
            ScanRules::Inferred { files_with_late_bare_fields: files, .. } => {
                scanner.is_all_quoted = head.is_all_quoted && !files.contains(&file.path);
            }
            ScanRules::Declared { columns: declared, partition_keys } => {
                let is_known =
                    |name: &String| declared.contains(name) || partition_keys.contains(name);
                let unknown = (0..names.len()).filter(|field| !is_known(&names[*field]));
                let (unnamed, named): (Vec<_>, Vec<_>) =
                    unknown.partition(|field| head.is_unnamed(*field));
                // A file that also lacks a column may have renamed it, or have no header.
                let is_strict = needs_all_columns || !declared.iter().all(|it| names.contains(it));
                if let (true, Some(field)) = (is_strict, named.first()) {
                    return Err(ReadError::File(undeclared_column(&head.names()?[*field])));
                }
                scanner.unnamed_fields = if needs_all_columns { unnamed } else { Vec::new() };
                scanner.is_all_quoted = head.is_all_quoted;
                scanner.must_check_quotes = !options.nulls.iter().any(String::is_empty)
                    && columns.iter().any(|column| column.data_type.is_string());
            }
        }
        Ok(scanner)
    }

    /// Once all batches have been read, how many line breaks the split has.
    pub(crate) fn line_breaks(&self) -> u64 {
        self.reader.as_ref().map_or(0, Reader::line_breaks)
    }

    /// Takes the same columns and options as [`open`](Self::open).
    pub(crate) fn next_batch(
        &mut self,
        columns: &[Column],
        options: &TextOptions,
    ) -> Result<Option<(Batch<'_>, Vec<ArrayRef>)>, ReadError> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let Some(rows) = reader.next_batch()? else { return Ok(None) };
        let Rows { mut batch, fields, head, has_late_bare_field } = rows;
        if self.must_check_quotes && has_late_bare_field {
            return Err(ReadError::File(
                "its first rows have quotes around every field and later ones do not, so \"\" may be NULL or the empty string; set the source's options = { nulls = [\"\"] } for NULL, or else leave one column out of its `schema`".into(),
            ));
        }
        for position in &self.unnamed_fields {
            let mut values = batch.rows.iter().map(|row| fields[row.first_value + position]);
            if values.any(|field| !field.is_blank(batch.text.as_bytes(), head.dialect)) {
                return Err(ReadError::File(undeclared_column(&format!("_c{position}"))));
            }
        }
        let is_padded = head.is_padded();
        let arrays = batch.parse_columns(columns, |batch, index| {
            let is_text = columns[index].spelling.format == ValueFormat::Text;
            let cleaner = Cleaner {
                dialect: head.dialect,
                nulls: &options.nulls,
                trims: !is_text || is_padded,
                keeps_empty_strings: is_text && !self.is_all_quoted,
            };
            let (text, position) = (&*batch.text, self.positions[index]);
            let values = (batch.rows.iter())
                .map(|row| cleaner.value(text, fields[row.first_value + position?]));
            parse_column(values, &columns[index], head, batch)
        })?;
        Ok(Some((batch, arrays)))
    }
}

fn undeclared_column(name: &str) -> String {
    format!(
        "it has a column {name}, which the source's `schema` does not name, though it names all columns of other files; declare that column too"
    )
}

/// Turns a field into its value, or into `None` for NULL.
struct Cleaner<'a> {
    dialect: Dialect,
    nulls: &'a [String],
    trims: bool,
    keeps_empty_strings: bool,
}

impl Cleaner<'_> {
    #[inline(always)]
    fn value<'t>(&self, text: &'t str, field: Field) -> Option<Cow<'t, str>> {
        let value = field.value(text, self.dialect);
        if self.nulls.iter().any(|null| null == trim(&value)) {
            return None;
        }
        let value = match value {
            Cow::Borrowed(value) if self.trims => trim(value).into(),
            Cow::Owned(value) if self.trims => trim(&value).to_owned().into(),
            value => value,
        };
        (!value.is_empty() || self.keeps_empty_strings && field.is_quoted()).then_some(value)
    }
}

/// As `str::trim`, but quick where there is nothing to trim.
#[inline(always)]
pub(super) fn trim(text: &str) -> &str {
    let is_graphic = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    let bytes = text.as_bytes();
    if is_graphic(bytes.first()) && is_graphic(bytes.last()) { text } else { text.trim() }
}

/// Parses the values as they stand if that can work. Otherwise each is first rewritten in the form
/// that the cast reads.
fn parse_column<'a>(
    values: impl ExactSizeIterator<Item = Option<Cow<'a, str>>> + Clone,
    column: &Column,
    head: &Head,
    batch: &Batch,
) -> Result<Parsed, ReadError> {
    let (spelling, wanted) = (&column.spelling, &column.data_type);
    let has_semicolons = head.has_semicolons();
    if spelling.is_safe_to_cast(wanted, has_semicolons) {
        let parsed = parse_values(values.clone(), wanted)?;
        if parsed.is_ok() {
            return Ok(parsed);
        }
    }
    let mut normalized = Vec::with_capacity(values.len());
    for (row, value) in batch.rows.iter().zip(values) {
        let Some(value) = value else {
            normalized.push(None);
            continue;
        };
        if let Some(conflict) = spelling.conflict(&value, wanted, has_semicolons) {
            let message = format!("column {}: {conflict}", column.name);
            return Err(batch.error_at(row.span.start, message));
        }
        let rewritten = match spelling.format.normalize(&value) {
            Some(Cow::Owned(rewritten)) => Some(rewritten),
            _ => None,
        };
        normalized.push(Some(rewritten.map_or(value, Cow::Owned)));
    }
    Ok(parse_values(normalized.iter().map(|value| value.as_deref().map(Cow::from)), wanted)?)
}
