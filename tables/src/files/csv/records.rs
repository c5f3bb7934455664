//! Cutting bytes into records and fields, without copying them.
//!
//! A quote opens a field only as its first byte, and is doubled or escaped inside it. A record ends
//! at `\n` or `\r` outside quotes. `split_start` follows the same rules.

use std::borrow::Cow;

use super::marks::Marks;
use crate::files::text::search::{equal_to, find};

pub(super) const STRAY_QUOTE: &str = r#"text follows a closing quote; if the file has \" for a quote, as Spark's do, set the source's options = { escape = '\' }"#;
pub(super) const UNCLOSED_QUOTE: &str = r#"a quote is never closed; if the file has \" for a quote, set the source's options = { escape = '\' }"#;

/// For a record that is too long.
pub(super) const OPEN_QUOTE_ADVICE: &str = "is a quote left open?";

/// How a file marks its fields.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// What stands before a quote in a quoted field, besides another quote.
    pub escape: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum FieldKind {
    Bare,
    /// Its span is the text between its quotes.
    Quoted,
    /// It has escapes, or text after its closing quote. Its span starts after its opening quote.
    Escaped,
}

/// Where a field is in its batch. No record is so long that an offset needs over 32 bits.
#[derive(Clone, Copy)]
pub(super) struct Field {
    start: u32,
    end: u32,
    kind: FieldKind,
}

impl Field {
    pub(super) fn is_quoted(self) -> bool {
        self.kind != FieldKind::Bare
    }

    #[inline(always)]
    pub(super) fn value(self, text: &str, dialect: Dialect) -> Cow<'_, str> {
        let raw = &text[self.start as usize..self.end as usize];
        if self.kind == FieldKind::Escaped { dialect.unescape(raw).into() } else { raw.into() }
    }

    /// Whether it has nothing but white space. `bytes` need not be UTF-8.
    pub(super) fn is_blank(self, bytes: &[u8], dialect: Dialect) -> bool {
        let raw = &bytes[self.start as usize..self.end as usize];
        if self.kind == FieldKind::Escaped {
            return str::from_utf8(raw).is_ok_and(|raw| dialect.unescape(raw).trim().is_empty());
        }
        !raw.first().is_some_and(u8::is_ascii_graphic)
            && str::from_utf8(raw).is_ok_and(|raw| raw.trim().is_empty())
    }
}

pub(super) struct Record {
    /// The index of its line break, or of the file's end.
    pub end: usize,
    /// A quote that is escaped in another way, or left open, would otherwise change values and
    /// join rows with no error.
    pub has_stray_quote: bool,
    /// The file ends inside its last field's quotes.
    pub is_unclosed: bool,
}

pub(super) fn is_line_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// The index of the first byte from `start` on that is not a line break.
pub(super) fn skip_line_breaks(bytes: &[u8], mut start: usize) -> usize {
    while start < bytes.len() && is_line_break(bytes[start]) {
        start += 1;
    }
    start
}

impl Dialect {
    /// Appends the fields of the record at `start`. Gives `None`, and appends nothing, if it may go
    /// on past the end of the bytes. `is_last` says that the file ends there.
    #[inline(always)]
    pub(super) fn read_record(
        self,
        marks: &mut Marks,
        mut start: usize,
        is_last: bool,
        fields: &mut Vec<Field>,
    ) -> Option<Record> {
        let (bytes, first_field) = (marks.bytes, fields.len());
        let mut record = Record { end: start, has_stray_quote: false, is_unclosed: false };
        loop {
            let field = if bytes.get(start) == Some(&b'"') {
                self.read_quoted(marks, start + 1, &mut record)
            } else {
                record.end = marks.find(start);
                Field { start: start as u32, end: record.end as u32, kind: FieldKind::Bare }
            };
            fields.push(field);
            match bytes.get(record.end) {
                Some(byte) if *byte == self.delimiter => start = record.end + 1,
                None if !is_last => {
                    fields.truncate(first_field);
                    return None;
                }
                _ => return Some(record),
            }
        }
    }

    /// Reads the field whose opening quote is just before `start`, and moves `record.end` past it.
    #[inline(always)]
    fn read_quoted(self, marks: &mut Marks, start: usize, record: &mut Record) -> Field {
        let (bytes, escape) = (marks.bytes, self.escape.unwrap_or(b'"'));
        let (mut close, mut kind) = (start, FieldKind::Quoted);
        loop {
            close = find(bytes, close, |word| equal_to(word, b'"') | equal_to(word, escape));
            match bytes.get(close) {
                Some(b'"') if bytes.get(close + 1) != Some(&b'"') => break,
                Some(_) => (close, kind) = (bytes.len().min(close + 2), FieldKind::Escaped),
                None => {
                    (record.end, record.is_unclosed) = (close, true);
                    return Field { start: start as u32, end: close as u32, kind };
                }
            }
        }
        record.end = marks.find(close + 1);
        if record.end > close + 1 {
            record.has_stray_quote |= bytes[close + 1..record.end].iter().any(|it| *it != b' ');
            kind = FieldKind::Escaped;
        }
        let end = if kind == FieldKind::Escaped { record.end } else { close };
        Field { start: start as u32, end: end as u32, kind }
    }

    /// The value of a field, from its text after the opening quote.
    fn unescape(self, mut raw: &str) -> String {
        let escape = self.escape.unwrap_or(b'"');
        let (mut value, mut from) = (String::with_capacity(raw.len()), 0);
        while let Some(index) = memchr::memchr2(b'"', escape, &raw.as_bytes()[from..]) {
            let (before, after) = (&raw[..from + index], &raw[from + index + 1..]);
            let is_closing = raw.as_bytes()[from + index] == b'"' && !after.starts_with('"');
            value.push_str(before);
            raw = after;
            if is_closing {
                break;
            }
            // The byte after an escape is kept, whatever it is.
            from = raw.len().min(1);
        }
        value + raw
    }
}
