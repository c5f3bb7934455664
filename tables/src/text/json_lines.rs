//! JSON Lines: one object on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::Value;

use super::{BATCH_BYTES, BATCH_ROWS, Batches, MAX_RECORD_BYTES, NOT_UTF8};
use crate::scan::Origin;
use crate::table::{Outline, Stored};
use crate::{PinnedFile, Scan};

const SHAPE: &str = "JSON Lines has one whole object on each line";

/// The lines that are not blank, and where the latest began.
struct Lines<R> {
    reader: BufReader<R>,
    text: String,
    byte: u64,
    number: u64,
}

impl<R: Read> Lines<R> {
    fn new(bytes: R) -> Self {
        Self { reader: BufReader::new(bytes), text: String::new(), byte: 0, number: 0 }
    }

    fn next(&mut self) -> Result<Option<&str>, String> {
        let content = |text: &str| text.len() - text.trim_start_matches('\u{feff}').len();
        loop {
            (self.byte, self.number) = (self.byte + self.text.len() as u64, self.number + 1);
            self.text.clear();
            match self.reader.by_ref().take(MAX_RECORD_BYTES).read_line(&mut self.text) {
                Ok(0) => return Ok(None),
                Ok(read) if read as u64 == MAX_RECORD_BYTES => {
                    return Err(format!("the line is over {} MiB", MAX_RECORD_BYTES >> 20));
                }
                Ok(_) if self.text[content(&self.text)..].trim().is_empty() => {}
                Ok(_) => return Ok(Some(&self.text[content(&self.text)..])),
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    return Err(NOT_UTF8.into());
                }
                Err(error) => return Err(error.to_string()),
            }
        }
    }
}

/// Walks the objects of all files, and notes where each is.
struct Survey<'a> {
    files: &'a [PinnedFile],
    piece_bytes: u64,
    lines: Option<Lines<File>>,
    /// The last is that of the file being read.
    outlines: Vec<Outline>,
}

impl Survey<'_> {
    fn next(&mut self) -> Result<Option<Value>, String> {
        loop {
            let (Some(lines), Some(index)) = (&mut self.lines, self.outlines.len().checked_sub(1))
            else {
                let Some(file) = self.files.get(self.outlines.len()) else { return Ok(None) };
                self.outlines.push(Outline::default());
                self.lines = Some(Lines::new(File::open(&file.path).map_err(|e| e.to_string())?));
                continue;
            };
            match lines.next()?.map(serde_json::from_str) {
                None => self.lines = None,
                Some(Ok(mut object @ Value::Object(_))) => {
                    let file = &self.files[index];
                    self.outlines[index].add_record(
                        lines.byte,
                        lines.number,
                        file,
                        self.piece_bytes,
                    );
                    keep_ids_exact(&mut object);
                    return Ok(Some(object));
                }
                Some(Ok(_)) => return Err(format!("this is no object; {SHAPE}")),
                Some(Err(error)) => {
                    let error = error.to_string().replace("line 1 ", "");
                    return Err(format!("{error}; {SHAPE}"));
                }
            }
        }
    }
}

/// Has an unsigned 64-bit id that no `BIGINT` holds inferred as text, since a float would round it.
fn keep_ids_exact(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_u64() && !number.is_i64() => *value = "".into(),
        Value::Array(items) => items.iter_mut().for_each(keep_ids_exact),
        Value::Object(fields) => fields.values_mut().for_each(keep_ids_exact),
        _ => {}
    }
}

pub(super) fn outline(
    files: &[PinnedFile],
    piece_bytes: u64,
) -> Result<(Vec<Stored>, Vec<Outline>), String> {
    let mut survey = Survey { files, piece_bytes, lines: None, outlines: Vec::new() };
    let objects = std::iter::from_fn(|| survey.next().map_err(ArrowError::JsonError).transpose());
    let schema = infer_json_schema_from_iterator(objects).map_err(|error| {
        let path = files[survey.outlines.len().saturating_sub(1)].path.display();
        let line = survey.lines.as_ref().map_or(1, |lines| lines.number);
        match error {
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
    bytes: impl Read + Send + 'static,
    scan: &Scan,
    schema: &Schema,
) -> Result<Batches, String> {
    // A declared type is cast from text, because the decoder would read 1.5 as the integer 1.
    let fields = scan.columns.iter().zip(schema.fields()).filter_map(|(column, field)| {
        let Origin::File(reading) = &column.origin else { return None };
        let read_as = if reading.is_some() { &DataType::Utf8View } else { field.data_type() };
        Some(Field::new(&column.name, read_as.clone(), true))
    });
    let mut decoder = ReaderBuilder::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
        .with_batch_size(BATCH_ROWS)
        .with_coerce_primitive(true)
        .build_decoder()
        .map_err(|error| error.to_string())?;
    let mut lines = Lines::new(bytes);
    Ok(Box::new(move || {
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(line) = lines.next()?
        {
            (rows, bytes) = (rows + 1, bytes + line.len());
            decoder.decode(line.as_bytes()).map_err(|error| error.to_string())?;
        }
        let batch = decoder.flush().map_err(|error| error.to_string())?;
        Ok((batch.map(|batch| batch.columns().to_vec()).unwrap_or_default(), rows))
    }))
}
