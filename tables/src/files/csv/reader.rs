//! The records that start in one split of a CSV file, a batch at a time.

use std::ops::Range;

use super::head::Head;
use super::marks::Marks;
use super::records::{
    Field, OPEN_QUOTE_ADVICE, Record, STRAY_QUOTE, UNCLOSED_QUOTE, skip_line_breaks,
};
use super::split_start::{GUESS_BYTES, State, state_at};
use crate::files::text::{
    BATCH_BYTES, BATCH_ROWS, BadRow, Batch, Input, MAX_RECORD_BYTES, ReadError, Row,
};
use crate::{PinnedFile, TextOptions};

const TITLE_ADVICE: &str =
    "if a title stands above the header, remove it or set the source's options = { skip_rows = 1 }";

/// What is known about where a split's first record starts.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// At the split's first byte.
    Known,
    /// It has to be found, with the help of the length of the file's longest record if that is known.
    Unknown { longest_record: Option<u64> },
}

pub(super) struct Reader {
    input: Input,
    pub head: Head,
    may_be_title: bool,
    /// Whether the next split's reader may guess that it starts outside quotes.
    must_check_guess: bool,
    /// The state that was found at the split's start, for as long as it may be a guess.
    guessed_state: Option<State>,
    /// Whether the next record is the first below the header.
    is_at_first_row: bool,
    /// The fields of the last batch's rows.
    fields: Vec<Field>,
    pub longest_record: u64,
    /// The file's first records have quotes around every field, and a later one does not.
    pub has_late_bare_field: bool,
}

/// A batch, with the fields that its rows point to.
pub(super) struct Rows<'a> {
    pub batch: Batch<'a>,
    pub fields: &'a [Field],
    pub head: &'a Head,
    pub has_late_bare_field: bool,
}

impl Reader {
    /// Gives `None` if the file is empty.
    pub(super) fn open(
        file: &PinnedFile,
        split: Range<u64>,
        start: Start,
        options: &TextOptions,
    ) -> Result<Option<Self>, ReadError> {
        let mut input = Input::open(file, if split.start == 0 { split.clone() } else { 0..0 })?;
        let Some(head) = Head::read(&mut input, options)? else { return Ok(None) };
        if split.start > 0 {
            input = Input::open(file, split.clone())?;
            input.set_line_break(head.line_break);
            input.skip_to(head.data_start)?;
        }
        let mut reader = Self {
            input,
            may_be_title: head.may_be_title(),
            must_check_guess: matches!(start, Start::Unknown { longest_record: None }),
            guessed_state: None,
            is_at_first_row: split.start <= head.data_start,
            head,
            fields: Vec::new(),
            longest_record: 0,
            has_late_bare_field: false,
        };
        if let (false, Start::Unknown { longest_record }) = (reader.is_at_first_row, start) {
            let state = state_at(file, &reader.head, split.start, longest_record)?;
            reader.guessed_state = longest_record.is_none().then_some(state);
            reader.skip_to_record(state)?;
        }
        Ok(Some(reader))
    }

    /// Consumes the rest of a record that started in an earlier split.
    fn skip_to_record(&mut self, mut state: State) -> Result<(), ReadError> {
        while state != State::RecordStart && self.input.refill()? {
            let (bytes, mut length) = (self.input.buffered_in_split(), 0);
            while state != State::RecordStart && length < bytes.len() {
                state = state.after(bytes[length], self.head.dialect);
                length += 1;
            }
            self.input.consume(length);
        }
        if self.input.left_in_split() == 0 { self.check_guess(state) } else { Ok(()) }
    }

    /// Fails unless the next split's reader finds `state`, which is the true one at this split's end.
    fn check_guess(&self, state: State) -> Result<(), ReadError> {
        let (file, end) = (self.input.file(), self.input.split().end);
        let has_next_split = end < file.size;
        if self.must_check_guess
            && has_next_split
            && state_at(file, &self.head, end, None)? != state
        {
            return Err(ReadError::AmbiguousSplit);
        }
        Ok(())
    }

    /// Once all batches have been read, how many line breaks the split has.
    pub(super) fn line_breaks(&self) -> u64 {
        self.input.line_breaks_in_split()
    }

    /// Gives `None` at the split's end. A batch may have no rows.
    pub(super) fn next_batch(&mut self) -> Result<Option<Rows<'_>>, ReadError> {
        if !self.input.refill()? {
            return Ok(None);
        }
        self.fields.clear();
        let (mut rows, mut bad_rows) = (Vec::new(), Vec::new());
        let length = loop {
            match self.read_records(&mut rows, &mut bad_rows)? {
                0 => self.input.extend(OPEN_QUOTE_ADVICE)?,
                length => break length,
            }
        };
        Ok(Some(Rows {
            batch: self.input.take_batch(length, rows, bad_rows),
            fields: &self.fields,
            head: &self.head,
            has_late_bare_field: self.has_late_bare_field,
        }))
    }

    /// Sorts the whole records in the buffer into good and bad. Gives the number of bytes they take.
    fn read_records(
        &mut self,
        rows: &mut Vec<Row>,
        bad_rows: &mut Vec<BadRow>,
    ) -> Result<usize, ReadError> {
        let (bytes, is_last) = (self.input.buffered(), self.input.has_read_all());
        let (dialect, split_end) = (self.head.dialect, self.input.left_in_split());
        let limit = split_end.min(BATCH_BYTES).min(bytes.len());
        let (mut start, mut marks) =
            (skip_line_breaks(bytes, 0), Marks::new(bytes, dialect.delimiter));
        while start < limit && rows.len() + bad_rows.len() < BATCH_ROWS {
            let first_value = self.fields.len();
            let Some(record) = dialect.read_record(&mut marks, start, is_last, &mut self.fields)
            else {
                break;
            };
            let (span, fields) = (start..record.end, &self.fields[first_value..]);
            if record.is_unclosed || record.has_stray_quote {
                // A wrong guess takes a closing quote for an opening one, and the file is not to blame.
                let (file, offset) = (self.input.file(), self.input.split().start);
                if let Some(state) = self.guessed_state.take()
                    && state_at(file, &self.head, offset, Some(MAX_RECORD_BYTES as u64))? != state
                {
                    return Err(ReadError::AmbiguousSplit);
                }
            }
            if let Some(error) = self.error_in_file(&record, fields) {
                // The rows before it come first, since one of them may be the cause.
                if start > 0 {
                    break;
                }
                return Err(self.input.error_at(start, error));
            }
            if record.end >= split_end && (split_end - start) as u64 >= GUESS_BYTES {
                self.check_guess(State::after_all(&bytes[start..split_end], dialect))?;
            }
            self.longest_record = self.longest_record.max(span.len() as u64);
            start = skip_line_breaks(bytes, record.end);
            if self.head.is_empty_row(bytes, fields) {
                self.fields.truncate(first_value);
                continue;
            }
            match self.error_in_row(&record, fields.len()) {
                None => {
                    self.has_late_bare_field |=
                        self.head.is_all_quoted && !fields.iter().all(|field| field.is_quoted());
                    rows.push(Row { span, first_value });
                }
                Some(error) => {
                    self.fields.truncate(first_value);
                    bad_rows.push(BadRow { span, error });
                }
            }
            self.is_at_first_row = false;
        }
        Ok(start)
    }

    /// Why this record shows that no part of the file can be trusted.
    #[inline]
    fn error_in_file(&self, record: &Record, fields: &[Field]) -> Option<String> {
        if record.is_unclosed {
            return Some(UNCLOSED_QUOTE.into());
        }
        let has_value = |field: &Field| !field.is_blank(self.input.buffered(), self.head.dialect);
        let is_under_title =
            self.may_be_title && !record.has_stray_quote && fields[1..].iter().any(has_value);
        is_under_title.then(|| {
            let (count, header_line) = (fields.len(), self.head.line);
            format!(
                "it has {count} fields, but line {header_line} names one column; {TITLE_ADVICE}"
            )
        })
    }

    /// Why this record, of `count` fields, is malformed.
    #[inline]
    fn error_in_row(&self, record: &Record, count: usize) -> Option<String> {
        if record.has_stray_quote {
            return Some(STRAY_QUOTE.into());
        }
        (count != self.head.width()).then(|| {
            let (header_line, width) = (self.head.line, self.head.width());
            let error = format!("it has {count} fields, but line {header_line} has {width}");
            if self.is_at_first_row { format!("{error}; {TITLE_ADVICE}") } else { error }
        })
    }
}
