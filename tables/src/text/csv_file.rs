//! Finding a CSV file's delimiter, header and types, and reading its records.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::datatypes::Field;
use csv::{ReaderBuilder, StringRecord};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::reading::{Inference, Reading};
use super::{BATCH_BYTES, BATCH_ROWS, Batches, MAX_RECORD_BYTES, NOT_UTF8};
use crate::scan::Origin;
use crate::table::{Outline, Stored};
use crate::{PinnedFile, Scan, TextOptions};
use batchctl_job::engine::fold_case;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_BYTES: u64 = 256 << 10;
const SAMPLE_RECORDS: usize = 100;

/// Read after the file. It is a record of its own unless a quote was left open.
const END_MARK: &str = "\0end";

const TITLE_ADVICE: &str =
    "if a title stands above the header, remove it or set the source's options = { skip_rows = 1 }";

/// What a task needs to read from the middle of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CsvLayout {
    delimiter: u8,
    /// The header has a space after each delimiter, so spaces around text mean nothing.
    padded: bool,
    /// Folded.
    columns: Vec<String>,
}

fn reader<R: Read>(bytes: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

/// Spreadsheets save an empty row as delimiters alone.
fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|field| field.trim().is_empty())
}

/// The delimiter that gives the most records the same number of fields, above one.
fn sniff(sample: &[u8]) -> u8 {
    let score = |delimiter: &u8| {
        let mut widths = HashMap::<usize, usize>::new();
        for record in reader(sample, *delimiter).byte_records().flatten().take(SAMPLE_RECORDS) {
            *widths.entry(record.len()).or_default() += 1;
        }
        let commonest = widths.into_iter().map(|(width, records)| (records, width)).max();
        commonest.filter(|(_, width)| *width > 1)
    };
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b',')
}

pub(super) fn outline(
    files: &[PinnedFile],
    options: &TextOptions,
    piece_bytes: u64,
) -> Result<(Vec<Stored>, Vec<Outline>), String> {
    let mut survey = Survey { options, piece_bytes, columns: IndexMap::new() };
    let outline = |file: &PinnedFile| {
        survey.file(file).map_err(|error| format!("{}: {error}", file.path.display()))
    };
    let outlines: Vec<_> = files.iter().map(outline).collect::<Result<_, _>>()?;
    let layouts = || outlines.iter().filter_map(|outline| outline.csv.as_ref());
    let comma_separated = layouts().all(|layout| layout.delimiter != b';');
    let stored = survey.columns.into_values().filter(|column| column.exists).map(|column| {
        let (reading, doubt) = column.inference.conclude(comma_separated);
        let field = Field::new(column.name, reading.data_type(), true);
        Stored { field, reading: doubt.map_or(Ok(Some(reading)), Err) }
    });
    Ok((stored.collect(), outlines))
}

struct Survey<'a> {
    options: &'a TextOptions,
    piece_bytes: u64,
    /// By folded name. Files may differ in which columns they have, and in what order.
    columns: IndexMap<String, SurveyedColumn>,
}

struct SurveyedColumn {
    name: String,
    /// It has a name or a value, and is not just a delimiter at the end of each line.
    exists: bool,
    inference: Inference,
}

impl Survey<'_> {
    fn file(&mut self, file: &PinnedFile) -> Result<Outline, String> {
        let mut records = Records::open(file, self.options.delimiter)?;
        let (mut outline, mut record) = (Outline::default(), StringRecord::new());
        for _ in 0..=self.options.skip_rows {
            if !records.next(&mut record)? {
                return Ok(outline);
            }
        }
        let has_header = self.options.header.unwrap_or(true);
        let (header, header_line) = (record.clone(), records.line);
        let slots = self.add_columns(&header, has_header)?;
        let may_be_title = has_header && header.iter().skip(1).all(|name| name.trim().is_empty());
        let mut is_data = !has_header;
        while std::mem::take(&mut is_data) || records.next(&mut record)? {
            let line = records.line;
            if may_be_title && record.iter().skip(1).any(|field| !field.trim().is_empty()) {
                return Err(format!(
                    "line {header_line} names one column, but line {line} has {} fields; {TITLE_ADVICE}",
                    record.len()
                ));
            }
            if record.len() != header.len() {
                let (found, wanted) = (record.len(), header.len());
                let advice =
                    if outline.pieces.is_empty() { TITLE_ADVICE } else { "mend that line" };
                return Err(format!(
                    "line {line} has {found} fields, but line {header_line} has {wanted}; {advice}"
                ));
            }
            for (slot, field) in slots.iter().zip(&record) {
                let (column, field) = (&mut self.columns[*slot], field.trim());
                column.exists |= !field.is_empty();
                column.inference.see(field);
            }
            outline.add_record(records.byte, line, file, self.piece_bytes);
        }
        let padded = has_header
            && header.len() > 1
            && header.iter().skip(1).all(|name| name.starts_with(' '));
        let columns = slots.iter().map(|slot| fold_case(&self.columns[*slot].name)).collect();
        outline.csv = Some(Arc::new(CsvLayout { delimiter: records.delimiter, padded, columns }));
        Ok(outline)
    }

    /// The place in `columns` of each field.
    fn add_columns(&mut self, first: &StringRecord, is_header: bool) -> Result<Vec<usize>, String> {
        let mut slots = Vec::new();
        for (index, name) in first.iter().map(str::trim).enumerate() {
            let named = is_header && !name.is_empty();
            let name = if named { name.to_owned() } else { format!("_c{index}") };
            let entry = self.columns.entry(fold_case(&name));
            if slots.contains(&entry.index()) {
                return Err(format!(
                    "the header has two columns named {name}; if the file has no header, set the source's options = {{ header = false }}"
                ));
            }
            slots.push(entry.index());
            let inference = Inference::new(self.options);
            entry.or_insert(SurveyedColumn { name, exists: named || !is_header, inference });
        }
        Ok(slots)
    }
}

/// The records of a whole file that are not blank, and where the latest began.
struct Records {
    reader: csv::Reader<Box<dyn Read>>,
    /// How many more bytes the current record may take.
    allowance: Arc<AtomicU64>,
    delimiter: u8,
    crlf: bool,
    byte: u64,
    line: u64,
}

struct Rationed(File, Arc<AtomicU64>);

impl Read for Rationed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        if self.1.fetch_sub(read as u64, Ordering::Relaxed) < read as u64 {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(io::Error::other(format!(
                "a record is over {limit} MiB; is a quote open?"
            )));
        }
        Ok(read)
    }
}

impl Records {
    fn open(file: &PinnedFile, delimiter: Option<char>) -> Result<Self, String> {
        let open = || File::open(&file.path).map_err(|error| error.to_string());
        let mut sample = Vec::new();
        open()?.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|error| error.to_string())?;
        let delimiter = delimiter.map_or_else(|| sniff(&sample), |mark| mark as u8);
        let (allowance, end) = (Arc::<AtomicU64>::default(), format!("\n\"{END_MARK}\""));
        let bytes = Rationed(open()?, allowance.clone()).chain(io::Cursor::new(end));
        let reader = reader(Box::new(bytes) as Box<dyn Read>, delimiter);
        let crlf = sample.split(|byte| *byte == b'\n').next().is_some_and(|l| l.ends_with(b"\r"));
        Ok(Self { reader, allowance, delimiter, crlf, byte: 0, line: 1 })
    }

    fn next(&mut self, record: &mut StringRecord) -> Result<bool, String> {
        loop {
            self.allowance.store(MAX_RECORD_BYTES, Ordering::Relaxed);
            let before = self.reader.position().clone();
            let more = self.reader.read_record(record).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => format!("line {}: {NOT_UTF8}", before.line()),
                _ => format!("line {}: {error}", before.line()),
            })?;
            (self.byte, self.line) = (before.byte(), self.first_line(&before, record));
            match record.as_slice() {
                END_MARK => return Ok(false),
                text if !more || text.contains(END_MARK) => {
                    return Err(format!("a quote on line {} is never closed", before.line()));
                }
                text if before.record() == 0 && text.contains('\0') => return Err(NOT_UTF8.into()),
                _ if is_blank(record) => {}
                _ => return Ok(true),
            }
        }
    }

    /// The parser counts a line when it takes the `\n`: after a record that ends in `\r\n`,
    /// that is when it starts the next. It also skips empty lines without saying so.
    fn first_line(&self, before: &csv::Position, record: &StringRecord) -> u64 {
        let inside = record.as_slice().bytes().filter(|byte| *byte == b'\n').count() as u64;
        let counted = self.reader.position().line().saturating_sub(inside);
        counted.saturating_sub(u64::from(!self.crlf)).max(before.line())
    }
}

pub(super) fn batches(
    bytes: impl Read + Send + 'static,
    layout: Arc<CsvLayout>,
    scan: &Scan,
) -> Batches {
    let wanted = scan.columns.iter().filter_map(|column| {
        let Origin::File(reading) = &column.origin else { return None };
        let field = layout.columns.iter().position(|name| *name == fold_case(&column.name));
        Some((field, reading.clone().unwrap_or(Reading::Text)))
    });
    let wanted: Vec<_> = wanted.collect();
    let (mut reader, mut record) = (reader(bytes, layout.delimiter), StringRecord::new());
    Box::new(move || {
        let mut builders: Vec<_> = wanted.iter().map(|_| StringViewBuilder::new()).collect();
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS
            && bytes < BATCH_BYTES
            && reader.read_record(&mut record).map_err(|error| error.to_string())?
        {
            if is_blank(&record) {
                continue;
            }
            (rows, bytes) = (rows + 1, bytes + record.as_slice().len());
            for ((field, reading), builder) in wanted.iter().zip(&mut builders) {
                let text = field.and_then(|field| record.get(field)).unwrap_or_default();
                match if *reading != Reading::Text || layout.padded { text.trim() } else { text } {
                    "" => builder.append_null(),
                    text => builder.append_value(reading.standard(text).unwrap_or(text.into())),
                }
            }
        }
        Ok((builders.iter_mut().map(|text| Arc::new(text.finish()) as ArrayRef).collect(), rows))
    })
}
