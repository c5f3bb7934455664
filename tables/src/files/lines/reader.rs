//! Reading the rows of one split.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, AsArray, RecordBatch, StringViewBuilder};
use batchctl_job::engine::{Encoding, Framing, LineOptions};
use batchctl_runtime::{ErrorClass, Failure};
use memchr::memrchr2;

use super::encoding::decode;
use super::framing::{CsvSyntax, line_end};
use crate::PinnedFile;
use crate::files::text::{BATCH_BYTES, BATCH_ROWS, Input, ReadError, is_compressed};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// How much is checked at once to be UTF-8. It stays in the CPU's cache until it is copied.
const WINDOW_BYTES: usize = 32 << 10;

/// The rows that start in `bytes` of `file`, as one column. The iterator blocks while it reads.
pub(crate) fn read(
    options: &LineOptions,
    file: &PinnedFile,
    bytes: Range<u64>,
) -> impl Iterator<Item = Result<RecordBatch, Failure>> + Send + use<> {
    let (options, file, start) = (options.clone(), file.clone(), bytes.start);
    let (mut reader, mut has_ended) = (None, false);
    std::iter::from_fn(move || {
        let mut next_batch = || match &mut reader {
            Some(reader) => Reader::next_batch(reader),
            None => reader.insert(Reader::open(&options, &file, bytes.clone())?).next_batch(),
        };
        let next = if has_ended { None } else { next_batch().transpose() };
        has_ended = !matches!(next, Some(Ok(_)));
        Some(next?.map_err(|error| error.into_failure(&file, start, None)))
    })
}

/// The first row of `file`, even if that is its header.
pub(crate) fn first_line(
    options: &LineOptions,
    file: &PinnedFile,
) -> Result<Option<String>, Failure> {
    super::check_codec(file).map_err(|error| ErrorClass::Invalid.because(error))?;
    let found = Reader::at_start(options, file).and_then(|mut reader| reader.take_rows(1));
    let rows = found.map_err(|error| error.into_failure(file, 0, None))?;
    Ok(rows.as_string_view().iter().next().flatten().map(Into::into))
}

struct Reader {
    input: Input,
    options: LineOptions,
}

impl Reader {
    fn open(
        options: &LineOptions,
        file: &PinnedFile,
        split: Range<u64>,
    ) -> Result<Self, ReadError> {
        if split.start == 0 {
            let mut reader = Self::new(options, Input::open(file, split)?)?;
            reader.take_rows(options.has_header.into())?;
            return Ok(reader);
        }
        // The separator before the split's first line may end at the split's first byte.
        let back = options.separator.as_ref().map_or(1, String::len) as u64;
        let input = Input::open_at(file, split.start.saturating_sub(back), split)?;
        let mut reader = Self { input, options: options.clone() };
        let cut_line = reader.row_end()?;
        reader.input.consume(cut_line.end);
        if options.has_header {
            // Comments may push the header out of the first split.
            let mut start = Self::at_start(options, file)?;
            start.take_rows(1)?;
            reader.input.skip_to(start.input.position())?;
        }
        Ok(reader)
    }

    fn at_start(options: &LineOptions, file: &PinnedFile) -> Result<Self, ReadError> {
        let end = if is_compressed(file) { u64::MAX } else { file.size };
        Self::new(options, Input::open(file, 0..end)?)
    }

    /// `input` is at the start of its file.
    fn new(options: &LineOptions, input: Input) -> Result<Self, ReadError> {
        let mut reader = Self { input, options: options.clone() };
        // A record of several lines ends only in the kind of line break that the file has first.
        while matches!(options.framing, Framing::CsvRecord { .. })
            && reader.options.separator.is_none()
        {
            let (bytes, is_all) = (reader.input.buffered(), reader.input.has_read_all());
            match line_end(bytes, None, is_all) {
                Some(end) => {
                    reader.options.separator = Some(decode(&bytes[end], options.encoding).into())
                }
                None if is_all => reader.options.separator = Some("\n".into()),
                None => reader.input.extend("check the file's line breaks")?,
            }
        }
        Ok(reader)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ReadError> {
        let rows = self.take_rows(BATCH_ROWS)?;
        Ok((!rows.is_empty()).then(|| RecordBatch::try_from_iter([("value", rows)])).transpose()?)
    }

    /// Gives no rows only once the split has no more.
    fn take_rows(&mut self, most: usize) -> Result<ArrayRef, ReadError> {
        let (mut rows, mut bytes) = (StringViewBuilder::with_capacity(most), 0);
        while rows.len() < most
            && (bytes < BATCH_BYTES || rows.is_empty())
            && self.input.refill()?
        {
            let plain_bytes = self.take_plain_lines(&mut rows, most);
            if plain_bytes > 0 {
                bytes += plain_bytes;
                continue;
            }
            let (start, end) = (self.row_start()?, self.row_end()?);
            let line = &self.input.buffered()[start.min(end.start)..end.start];
            // A byte order mark alone is no line.
            if !self.is_skipped(line) && end.end > start {
                let text = decode(line, self.options.encoding);
                match (&self.options.framing, self.options.separator.as_deref()) {
                    (Framing::CsvRecord { .. }, Some(own)) if own != "\n" && text.contains(own) => {
                        rows.append_value(text.replace(own, "\n"));
                    }
                    _ => rows.append_value(text),
                }
                bytes += line.len();
            }
            self.input.consume(end.end);
        }
        Ok(Arc::new(rows.finish()))
    }

    /// Adds the next lines, for as long as they are buffered, end in the usual way and are valid
    /// UTF-8, until `rows` has `most`. Gives the number of bytes that it has consumed.
    fn take_plain_lines(&mut self, rows: &mut StringViewBuilder, most: usize) -> usize {
        let LineOptions {
            framing: Framing::Line, separator: None, encoding: Encoding::Utf8, ..
        } = self.options
        else {
            return 0;
        };
        // The first line may have a byte order mark.
        if self.input.position() == 0 {
            return 0;
        }
        let (bytes, in_split) = (self.input.buffered(), self.input.buffered_in_split());
        let window = &in_split[..in_split.len().min(WINDOW_BYTES)];
        let window = &window[..memrchr2(b'\n', b'\r', window).unwrap_or(0)];
        let text = str::from_utf8(window)
            .or_else(|error| str::from_utf8(&window[..error.valid_up_to()]))
            .unwrap_or_default();
        let mut start = 0;
        while start < text.len()
            && rows.len() < most
            && let Some(end) = line_end(&bytes[start..], None, false)
            && let Some(line) = text.get(start..start + end.start)
        {
            if !self.is_skipped(line.as_bytes()) {
                rows.append_value(line);
            }
            start += end.end;
        }
        self.input.consume(start);
        start
    }

    /// The length of the byte order mark at the position, if that is the file's start.
    fn row_start(&mut self) -> Result<usize, ReadError> {
        let has_mark = self.input.position() == 0
            && self.options.framing != (Framing::WholeFile { keeps_byte_order_mark: true })
            && self.input.peek(BYTE_ORDER_MARK.len())? == BYTE_ORDER_MARK;
        Ok(if has_mark { BYTE_ORDER_MARK.len() } else { 0 })
    }

    /// Where the separator after the row at the position is, among the buffered bytes.
    fn row_end(&mut self) -> Result<Range<usize>, ReadError> {
        let start = self.row_start()?;
        loop {
            let (all, is_all) = (self.input.buffered(), self.input.has_read_all());
            let (bytes, separator) = (&all[start..], self.options.separator.as_deref());
            let (end, advice) = match &self.options.framing {
                Framing::WholeFile { .. } => (None, "read the file by lines, or split it"),
                Framing::CsvRecord { delimiter, quote, escape, trims_start }
                    if !self.is_comment(bytes) =>
                {
                    let syntax = CsvSyntax {
                        separator: separator.unwrap_or("\n").as_bytes(),
                        delimiter: delimiter.as_bytes(),
                        quote: *quote,
                        escape: *escape,
                        trims_start: *trims_start,
                    };
                    (syntax.record_end(bytes), "check its quotes, and the option escape")
                }
                _ => (line_end(bytes, separator, is_all), "check the option lineSep"),
            };
            match end {
                Some(end) => return Ok(start + end.start..start + end.end),
                None if is_all => return Ok(all.len()..all.len()),
                None => self.input.extend(advice)?,
            }
        }
    }

    fn is_comment(&self, line: &[u8]) -> bool {
        let starts_with = |mark: char| line.starts_with(mark.encode_utf8(&mut [0; 4]).as_bytes());
        self.options.comment.is_some_and(starts_with)
    }

    fn is_skipped(&self, line: &[u8]) -> bool {
        let is_blank = || match self.options.framing {
            Framing::CsvRecord { .. } => line.is_empty(),
            _ => line.iter().all(|byte| *byte <= b' '),
        };
        self.options.skips_blank_lines && is_blank() || self.is_comment(line)
    }
}
