//! JSON Lines: one object on each line.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::Value;

use super::partition::{BATCH_BYTES, BATCH_ROWS, Batches, Rows};
use super::{BadRow, MAX_RECORD_BYTES, NOT_UTF8, Text};
use crate::scan::Origin;
use crate::table::{Outline, Stored};
use crate::{Outcome, PinnedFile, Scan, Split, TextOptions};

const SHAPE: &str = "JSON Lines has one whole object on each line";

/// Stands at one line at a time, and passes over blank ones.
struct Lines {
    reader: BufReader<Text>,
    bytes: Vec<u8>,
    byte: u64,
    number: u64,
}

impl Lines {
    fn new(text: Text, byte: u64, line: u64) -> Self {
        Self { reader: BufReader::new(text), bytes: Vec::new(), byte, number: line - 1 }
    }

    /// Gives false at the end.
    fn next(&mut self) -> Outcome<bool> {
        loop {
            (self.byte, self.number) = (self.byte + self.bytes.len() as u64, self.number + 1);
            self.bytes.clear();
            let mut reader = self.reader.by_ref().take(MAX_RECORD_BYTES);
            match reader.read_until(b'\n', &mut self.bytes)? as u64 {
                0 => return Ok(false),
                MAX_RECORD_BYTES => {
                    let (line, limit) = (self.number, MAX_RECORD_BYTES >> 20);
                    return Err(format!("line {line} is over {limit} MiB").into());
                }
                _ if self.content().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    fn content(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(self.content()).into_owned()
    }

    fn object(&self) -> Result<Value, String> {
        match serde_json::from_str(str::from_utf8(self.content()).map_err(|_| NOT_UTF8)?) {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err(format!("this is no object; {SHAPE}")),
            Err(error) => Err(format!("{}; {SHAPE}", error.to_string().replace("line 1 ", ""))),
        }
    }
}

/// Those of a file's first object.
pub(crate) fn json_keys(file: &PinnedFile) -> Option<Vec<String>> {
    let mut lines = Lines::new(super::open(file, 0..u64::MAX).ok()?, 0, 1);
    lines.next().ok()?;
    Some(lines.object().ok()?.as_object()?.keys().cloned().collect())
}

/// Walks the objects of all files, and notes where each is.
struct Survey<'a> {
    files: &'a [PinnedFile],
    options: &'a TextOptions,
    piece_bytes: u64,
    lines: Option<Lines>,
    /// The last is that of the file being read.
    outlines: Vec<Outline>,
}

impl Survey<'_> {
    fn next(&mut self) -> Outcome<Option<Value>> {
        loop {
            let (Some(lines), Some(index)) = (&mut self.lines, self.outlines.len().checked_sub(1))
            else {
                let Some(file) = self.files.get(self.outlines.len()) else { return Ok(None) };
                self.outlines.push(Outline::default());
                self.lines = Some(Lines::new(super::open(file, 0..u64::MAX)?, 0, 1));
                continue;
            };
            if !lines.next()? {
                self.lines = None;
                continue;
            }
            let (outline, byte, line) = (&mut self.outlines[index], lines.byte, lines.number);
            outline.add_record(byte, line, &self.files[index], self.piece_bytes);
            match lines.object() {
                Ok(mut object) => {
                    keep_ids_exact(&mut object);
                    return Ok(Some(object));
                }
                Err(error) => outline
                    .set_aside(BadRow { byte, line, error, text: lines.text() }, self.options)?,
            }
        }
    }
}

/// Has an unsigned 64-bit id that no `BIGINT` holds inferred as text, since a float would round it.
/// Also drops a list's nulls, which Arrow's inference refuses beside objects.
fn keep_ids_exact(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_u64() && !number.is_i64() => *value = "".into(),
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(keep_ids_exact);
        }
        Value::Object(fields) => fields.values_mut().for_each(keep_ids_exact),
        _ => {}
    }
}

pub(super) fn outline(
    files: &[PinnedFile],
    options: &TextOptions,
    piece_bytes: u64,
) -> Outcome<(Vec<Stored>, Vec<Outline>)> {
    let mut survey = Survey { files, options, piece_bytes, lines: None, outlines: Vec::new() };
    let objects =
        std::iter::from_fn(|| survey.next().map_err(ArrowError::ExternalError).transpose());
    let schema = infer_json_schema_from_iterator(objects).map_err(|error| {
        let path = files[survey.outlines.len().saturating_sub(1)].path.display();
        let line = survey.lines.as_ref().map_or(1, |lines| lines.number);
        match error {
            ArrowError::ExternalError(error) => format!("{path}: {error}"),
            ArrowError::JsonError(error) => format!("{path}: line {line}: {error}"),
            error => format!("{path}: line {line}: {error}"),
        }
    })?;
    let stored = schema.fields().iter().map(|field| {
        let data_type = match field.data_type() {
            DataType::Null | DataType::Utf8 => DataType::Utf8View,
            other => other.clone(),
        };
        Stored { field: Field::new(field.name(), data_type, true), reading: Ok(None) }
    });
    Ok((stored.collect(), survey.outlines))
}

pub(super) fn batches(
    text: Text,
    split: &Split,
    scan: &Scan,
    schema: &Schema,
    with_texts: bool,
) -> Outcome<Batches> {
    // A declared type is cast from text, because the decoder would read 1.5 as the integer 1.
    let fields = scan.columns.iter().zip(schema.fields()).filter_map(|(column, field)| {
        let Origin::File(reading) = &column.origin else { return None };
        let is_cast = reading.is_some() && !field.data_type().is_nested();
        let read_as = if is_cast { &DataType::Utf8View } else { field.data_type() };
        Some(Field::new(&column.name, read_as.clone(), true))
    });
    let mut decoder = ReaderBuilder::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
        .with_batch_size(BATCH_ROWS)
        .with_coerce_primitive(true)
        .build_decoder()?;
    let (mut lines, bad_rows) =
        (Lines::new(text, split.bytes.start, split.line), split.bad_rows.clone());
    Ok(Box::new(move || {
        let (mut rows, mut bytes) = (Rows::default(), 0);
        while rows.places.len() < BATCH_ROWS && bytes < BATCH_BYTES && lines.next()? {
            if !bad_rows.contains(&lines.byte) {
                bytes += decoder.decode(lines.content())?;
                rows.places.push((lines.byte, lines.number));
                rows.texts.extend(with_texts.then(|| lines.text()));
            }
        }
        rows.columns = decoder.flush()?.map(|batch| batch.columns().to_vec()).unwrap_or_default();
        Ok(rows)
    }))
}
