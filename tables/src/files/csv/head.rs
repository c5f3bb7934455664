//! The start of a CSV file: its delimiter, its header, and what those say about its rows.
//!
//! Every task that reads a part of a file reads its head first, so no plan has to carry it.

use std::collections::{BTreeMap, HashSet};

use batchctl_job::engine::fold_case;

use super::Quoting;
use super::marks::Marks;
use super::records::{
    Dialect, Field, OPEN_QUOTE_ADVICE, Record, STRAY_QUOTE, UNCLOSED_QUOTE, skip_line_breaks,
};
use crate::files::text::{Input, NOT_UTF8, ReadError};
use crate::{PinnedFile, Result, TextOptions};

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";

/// A file is judged by this many records. They are looked for in a small sample first.
const SAMPLE_RECORDS: usize = 100;
const SMALL_SAMPLE_BYTES: usize = 32 << 10;
const LARGE_SAMPLE_BYTES: usize = 256 << 10;

pub(super) struct Head {
    pub dialect: Dialect,
    pub line_break: u8,
    /// The fields of the header, or of the first row if there is none.
    first_row: Vec<String>,
    has_header: bool,
    /// The number of that row's line.
    pub line: u64,
    /// No row of data starts before this offset, which is outside quotes.
    pub data_start: u64,
    /// A spreadsheet has a title or empty rows above its header. Its rows of delimiters alone are
    /// spacing, and not rows of NULLs.
    is_spreadsheet: bool,
    /// Every field of the first records has quotes, even a name that needs none. If the rest of the
    /// file is like that too, then `""` is its only way to say NULL.
    pub is_all_quoted: bool,
}

impl Head {
    /// Consumes all that comes before the first row of data. Gives `None` if the file is empty.
    pub(super) fn read(
        input: &mut Input,
        options: &TextOptions,
    ) -> Result<Option<Self>, ReadError> {
        let line_break = input.detect_line_break()?;
        let sample = input.peek(SMALL_SAMPLE_BYTES)?;
        if sample.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == 0) {
            return Err(ReadError::File(NOT_UTF8.into()));
        }
        if sample.starts_with("\u{feff}".as_bytes()) {
            input.consume("\u{feff}".len());
        }
        let dialect = detect_dialect(input, options)?;
        let is_sample_quoted = is_sample_quoted(input.peek(SMALL_SAMPLE_BYTES)?, dialect);

        let has_header = options.header.unwrap_or(true);
        let (mut rows_to_skip, mut is_spreadsheet) = (options.skip_rows, false);
        let mut fields = Vec::new();
        let record = loop {
            let Some(record) = peek_record(input, dialect, &mut fields)? else { return Ok(None) };
            let is_data = rows_to_skip == 0 && !has_header;
            if !is_empty_row(input.buffered(), &fields, dialect, is_data) {
                if rows_to_skip == 0 {
                    break record;
                }
                rows_to_skip -= 1;
            }
            is_spreadsheet = has_header;
            input.consume(record.end);
        };
        let text = match str::from_utf8(&input.buffered()[..record.end]) {
            _ if record.has_stray_quote => return Err(error_in_head(input, STRAY_QUOTE)),
            Err(_) => return Err(error_in_head(input, NOT_UTF8)),
            Ok(text) => text,
        };
        let first_row: Vec<String> =
            fields.iter().map(|field| field.value(text, dialect).into()).collect();
        let quoting = Quoting::for_file(dialect.delimiter, first_row.len());
        let is_all_quoted = is_sample_quoted
            && fields.iter().all(|field| field.is_quoted())
            && first_row.iter().any(|name| !quoting.is_needed(name));
        let line = input.line_breaks() + 1;
        if has_header {
            input.consume(record.end);
        }
        Ok(Some(Self {
            dialect,
            line_break,
            first_row,
            has_header,
            line,
            data_start: input.position(),
            is_spreadsheet,
            is_all_quoted,
        }))
    }

    /// How many fields each row must have.
    pub(super) fn width(&self) -> usize {
        self.first_row.len()
    }

    /// The columns' names. One that the header does not name is `_c0`, `_c1` and so on.
    pub(super) fn names(&self) -> Result<Vec<String>, ReadError> {
        let (mut names, mut folded) = (Vec::new(), HashSet::new());
        for (index, name) in self.first_row.iter().map(|name| name.trim()).enumerate() {
            let is_named = self.has_header && !name.is_empty();
            let name = if is_named { name.to_owned() } else { format!("_c{index}") };
            if !folded.insert(fold_case(&name)) {
                return Err(ReadError::File(format!(
                    "the header has two columns named {name}; if the file has no header, set the source's options = {{ header = false }}"
                )));
            }
            names.push(name);
        }
        Ok(names)
    }

    /// Whether the header leaves this field empty. Unless a row has a value there, it is no column,
    /// but just a delimiter at the end of each line.
    pub(super) fn is_unnamed(&self, field: usize) -> bool {
        self.has_header && self.first_row[field].trim().is_empty()
    }

    /// Whether the header names only its first column, as a title above the real header would.
    pub(super) fn may_be_title(&self) -> bool {
        self.has_header && (1..self.width()).all(|field| self.is_unnamed(field))
    }

    /// Whether the header has a space after each delimiter, so that spaces around text mean nothing.
    pub(super) fn is_padded(&self) -> bool {
        self.has_header
            && self.width() > 1
            && self.first_row[1..].iter().all(|name| name.starts_with(' '))
    }

    /// Files use semicolons where the comma is the decimal mark.
    pub(super) fn has_semicolons(&self) -> bool {
        self.dialect.delimiter == b';'
    }

    /// Whether a record below the header is skipped like an empty line.
    #[inline]
    pub(super) fn is_empty_row(&self, bytes: &[u8], fields: &[Field]) -> bool {
        let may_be_nulls = !self.is_spreadsheet && fields.len() == self.width();
        is_empty_row(bytes, fields, self.dialect, may_be_nulls)
    }
}

/// The names in the first row of a file that has a header, and its delimiter.
pub(crate) fn csv_header(file: &PinnedFile) -> Result<(Vec<String>, u8)> {
    let head = Input::open(file, 0..LARGE_SAMPLE_BYTES as u64)
        .and_then(|mut input| Head::read(&mut input, &TextOptions::default()))
        .map_err(|error| error.into_failure(file, 0, Some(1)))?
        .ok_or_else(|| format!("{} has no header", file.path.display()))?;
    Ok((head.first_row.iter().map(|name| name.trim().into()).collect(), head.dialect.delimiter))
}

/// Its line is counted from the file's start, whichever split is being read.
fn error_in_head(input: &Input, message: &str) -> ReadError {
    ReadError::File(format!("line {}: {message}", input.line_breaks() + 1))
}

/// A line of spaces, or of delimiters alone where those are not a row of NULLs.
#[inline]
fn is_empty_row(bytes: &[u8], fields: &[Field], dialect: Dialect, may_be_nulls: bool) -> bool {
    let is_row_if_blank = may_be_nulls && (fields.len() > 1 || fields[0].is_quoted());
    !is_row_if_blank && fields.iter().all(|field| field.is_blank(bytes, dialect))
}

/// Moves to the start of the next record, and puts its fields in `fields`.
fn peek_record(
    input: &mut Input,
    dialect: Dialect,
    fields: &mut Vec<Field>,
) -> Result<Option<Record>, ReadError> {
    fields.clear();
    loop {
        input.consume(skip_line_breaks(input.buffered(), 0));
        if input.buffered().is_empty() && input.has_read_all() {
            return Ok(None);
        }
        let mut marks = Marks::new(input.buffered(), dialect.delimiter);
        match dialect.read_record(&mut marks, 0, input.has_read_all(), fields) {
            Some(record) if record.is_unclosed => return Err(error_in_head(input, UNCLOSED_QUOTE)),
            Some(record) => return Ok(Some(record)),
            None => input.extend(OPEN_QUOTE_ADVICE).map_err(|error| match error {
                ReadError::Record { message, .. } => error_in_head(input, &message),
                other => other,
            })?,
        }
    }
}

/// The fields of the first records of `bytes`. `is_last` says that its last record is whole.
pub(super) fn sample_records(bytes: &[u8], dialect: Dialect, is_last: bool) -> Vec<Vec<Field>> {
    let (mut records, mut start) = (Vec::new(), skip_line_breaks(bytes, 0));
    let mut marks = Marks::new(bytes, dialect.delimiter);
    while records.len() < SAMPLE_RECORDS && start < bytes.len() {
        let mut fields = Vec::new();
        let Some(record) = dialect.read_record(&mut marks, start, is_last, &mut fields) else {
            break;
        };
        records.push(fields);
        start = skip_line_breaks(bytes, record.end);
    }
    records
}

fn is_sample_quoted(sample: &[u8], dialect: Dialect) -> bool {
    let is_whole_file = sample.len() < SMALL_SAMPLE_BYTES;
    let records = sample_records(sample, dialect, is_whole_file);
    // A record of another width than the first is a bad row, and says nothing about the others.
    let whole = records.iter().filter(|fields| fields.len() == records[0].len());
    whole.flatten().all(|field| field.is_quoted())
}

/// Unless the options give it, the delimiter is the one that gives all records the same number of
/// fields above one, or else that gives the most records the same number.
fn detect_dialect(input: &mut Input, options: &TextOptions) -> Result<Dialect, ReadError> {
    let escape = options.escape.filter(|mark| *mark != '"').map(|mark| mark as u8);
    if let Some(delimiter) = options.delimiter {
        return Ok(Dialect { delimiter: delimiter as u8, escape });
    }
    let split_all = |sample: &[u8], is_last| {
        DELIMITERS.map(|delimiter| sample_records(sample, Dialect { delimiter, escape }, is_last))
    };
    let mut samples = split_all(input.peek(SMALL_SAMPLE_BYTES)?, false);
    if samples.iter().any(|records| records.len() < SAMPLE_RECORDS) {
        let sample = input.peek(LARGE_SAMPLE_BYTES)?;
        samples = split_all(sample, sample.len() < LARGE_SAMPLE_BYTES);
        if samples.iter().all(Vec::is_empty) {
            samples = split_all(sample, true);
        }
    }
    let score = |records: &[Vec<Field>]| {
        let mut counts = BTreeMap::<usize, usize>::new();
        records.iter().for_each(|fields| *counts.entry(fields.len()).or_default() += 1);
        let commonest = counts.iter().map(|(width, count)| (counts.len() == 1, *count, *width));
        commonest.max().filter(|(.., width)| *width > 1)
    };
    let best = DELIMITERS.into_iter().zip(&samples).rev().max_by_key(|(_, it)| score(it));
    Ok(Dialect { delimiter: best.map_or(b',', |(delimiter, _)| delimiter), escape })
}
