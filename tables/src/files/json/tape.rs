//! Parsing lines of JSON into a flat list of tokens, which point into the text.
//!
//! Numbers keep their digits, and nothing is copied or converted until a column needs it.

use std::borrow::Cow;
use std::ops::Range;

use super::gaps::{Gaps, KeyId};
use crate::files::text::NOT_UTF8;
use crate::files::text::search::{below, equal_to, find};

pub(super) const ONE_OBJECT: &str = "JSON Lines has one whole object on each line";

const MAX_DEPTH: usize = 128;

/// Python writes these bare and Spark writes them in quotes, though JSON has no such numbers.
pub(super) const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// The index of a null token on every tape, which stands for a key that is missing.
pub(super) const MISSING: u32 = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    /// One of [`NON_FINITE`], without quotes.
    NonFinite,
    String,
    /// A string that has escapes.
    Escaped,
    /// Its items follow it.
    Array,
    /// Its keys and values follow it in turn.
    Object,
}

/// A scalar has the span of its text, without quotes. In an array or an object, `end` is the index
/// of the first token after its contents.
#[derive(Clone, Copy)]
struct Token {
    kind: Kind,
    key_id: KeyId,
    start: u32,
    end: u32,
}

/// The tokens of a batch of lines. A batch is never so long that an offset needs over 32 bits.
#[derive(Default)]
pub(super) struct Tape {
    tokens: Vec<Token>,
    gaps: Box<Gaps>,
}

impl Tape {
    pub(super) fn clear(&mut self) {
        self.tokens.clear();
        self.tokens.push(Token { kind: Kind::Null, key_id: KeyId::default(), start: 0, end: 0 });
    }

    /// Appends the object in `text[line]`, and gives the index of its token.
    pub(super) fn parse_line(&mut self, text: &str, line: Range<usize>) -> Result<u32, String> {
        let (first, bytes) = (self.tokens.len(), &text.as_bytes()[..line.end]);
        if bytes[line.start..].iter().take(2).any(|byte| *byte == 0) {
            return Err(NOT_UTF8.into());
        } else if bytes.get(line.start) != Some(&b'{') {
            return Err(format!("this is not an object; {ONE_OBJECT}"));
        }
        let mut parser = Parser { bytes, tokens: &mut self.tokens, gaps: &mut self.gaps };
        let (problem, index) = match parser.object(line.start, 0) {
            Ok(end) if end == line.end => return Ok(first as u32),
            Ok(end) => (Problem::Expected("the end of the line"), end),
            Err(error) => error,
        };
        self.tokens.truncate(first);
        let column = index - line.start + 1;
        Err(match problem {
            Problem::Expected(_) if index >= line.end => {
                format!("the line ends before its object does; {ONE_OBJECT}")
            }
            Problem::Expected(_) if bytes[index] == b'\r' => {
                "its lines end in a lone carriage return; save it with line feeds".into()
            }
            Problem::Expected(wanted) => {
                format!("expected {wanted} at column {column}; {ONE_OBJECT}")
            }
            Problem::TooDeep => format!("its values are nested over {MAX_DEPTH} deep"),
            Problem::OutOfRange => format!("the number at column {column} is out of range"),
            Problem::LoneSurrogate => {
                format!("the escape at column {column} is half of a surrogate pair")
            }
        })
    }

    /// The tokens, with the text that they were parsed from.
    pub(super) fn over<'a>(&'a self, text: &'a str) -> Tokens<'a> {
        Tokens { tokens: &self.tokens, text }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tokens<'a> {
    tokens: &'a [Token],
    text: &'a str,
}

impl<'a> Tokens<'a> {
    #[inline]
    pub(super) fn kind(self, index: u32) -> Kind {
        self.tokens[index as usize].kind
    }

    #[inline]
    pub(super) fn key_id(self, key: u32) -> KeyId {
        self.tokens[key as usize].key_id
    }

    /// A scalar as it is written. A string has its escapes, but not its quotes.
    #[inline(always)]
    pub(super) fn raw(self, index: u32) -> &'a str {
        let Token { start, end, .. } = self.tokens[index as usize];
        &self.text[start as usize..end as usize]
    }

    /// A scalar as text.
    #[inline(always)]
    pub(super) fn text(self, index: u32) -> Cow<'a, str> {
        let raw = self.raw(index);
        if self.kind(index) == Kind::Escaped { unescape(raw).into() } else { raw.into() }
    }

    /// The index of the first token after a value.
    #[inline]
    fn after(self, index: u32) -> u32 {
        let token = self.tokens[index as usize];
        if matches!(token.kind, Kind::Array | Kind::Object) { token.end } else { index + 1 }
    }

    /// The items of an array. A null has none.
    #[inline]
    pub(super) fn items(self, array: u32) -> impl Iterator<Item = u32> + Clone {
        let (mut next, end) = (array + 1, self.after(array));
        std::iter::from_fn(move || {
            let item = (next < end).then_some(next)?;
            next = self.after(item);
            Some(item)
        })
    }

    /// The keys of an object, each with its value. A null has none.
    #[inline]
    pub(super) fn members(self, object: u32) -> impl Iterator<Item = (u32, u32)> {
        let (mut next, end) = (object + 1, self.after(object));
        std::iter::from_fn(move || {
            let key = (next < end).then_some(next)?;
            next = self.after(key + 1);
            Some((key, key + 1))
        })
    }
}

enum Problem {
    Expected(&'static str),
    TooDeep,
    OutOfRange,
    LoneSurrogate,
}

/// The index of the byte after what was parsed, or a problem and the index of its byte.
type Step = Result<usize, (Problem, usize)>;

struct Parser<'a> {
    /// They end where the line does.
    bytes: &'a [u8],
    tokens: &'a mut Vec<Token>,
    gaps: &'a mut Gaps,
}

impl Parser<'_> {
    /// The byte at `index`, or 0, which is valid nowhere, after the line's end.
    #[inline(always)]
    fn byte(&self, index: usize) -> u8 {
        if index < self.bytes.len() { self.bytes[index] } else { 0 }
    }

    #[inline(always)]
    fn skip_spaces(&self, mut index: usize) -> usize {
        while matches!(self.byte(index), b' ' | b'\t' | b'\r') {
            index += 1;
        }
        index
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        self.tokens.push(Token {
            kind,
            key_id: KeyId::default(),
            start: start as u32,
            end: end as u32,
        });
    }

    #[inline(always)]
    fn value(&mut self, start: usize, depth: usize) -> Step {
        match self.byte(start) {
            _ if depth >= MAX_DEPTH => Err((Problem::TooDeep, start)),
            b'"' => self.string(start),
            b'0'..=b'9' => self.number(start),
            b'-' if self.byte(start + 1) != b'I' => self.number(start),
            b'{' => self.object(start, depth + 1),
            b'[' => self.array(start, depth + 1),
            b'n' => self.word(start, b"null", Kind::Null),
            b't' => self.word(start, b"true", Kind::Boolean),
            b'f' => self.word(start, b"false", Kind::Boolean),
            b'N' => self.word(start, b"NaN", Kind::NonFinite),
            b'I' => self.word(start, b"Infinity", Kind::NonFinite),
            b'-' => self.word(start, b"-Infinity", Kind::NonFinite),
            _ => Err((Problem::Expected("a value"), start)),
        }
    }

    /// `depth` is that of its values.
    fn object(&mut self, start: usize, depth: usize) -> Step {
        let own = self.tokens.len();
        self.push(Kind::Object, start, 0);
        let mut index = self.skip_spaces(start + 1);
        if self.byte(index) != b'}' {
            index = start;
            loop {
                index = self.key(index)?;
                index = self.value(self.skip_spaces(index), depth)?;
                index = self.skip_spaces(index);
                match self.byte(index) {
                    b',' => {}
                    b'}' => break,
                    _ => return Err((Problem::Expected("`,` or `}`"), index)),
                }
            }
        }
        self.tokens[own].end = self.tokens.len() as u32;
        Ok(index + 1)
    }

    /// Reads from the brace or the comma before a key, past the colon after it.
    #[inline(always)]
    fn key(&mut self, start: usize) -> Step {
        let Some((key_id, gap)) = self.gaps.recognise(&self.bytes[start..]) else {
            return self.new_key(start);
        };
        let (key_start, end) = ((start + gap.key.start) as u32, (start + gap.key.end) as u32);
        self.tokens.push(Token { kind: Kind::String, key_id, start: key_start, end });
        Ok(start + gap.text.len())
    }

    #[inline(never)]
    fn new_key(&mut self, start: usize) -> Step {
        let quote = self.skip_spaces(start + 1);
        if self.byte(quote) != b'"' {
            return Err((Problem::Expected("a key in double quotes"), quote));
        }
        let after_key = self.string(quote)?;
        let colon = self.skip_spaces(after_key);
        if self.byte(colon) != b':' {
            return Err((Problem::Expected("`:`"), colon));
        }
        let end = self.skip_spaces(colon + 1);
        if let Some(key) = self.tokens.last_mut().filter(|it| it.kind == Kind::String) {
            let span = quote + 1 - start..after_key - 1 - start;
            key.key_id = self.gaps.learn(&self.bytes[start..end], span);
        }
        Ok(end)
    }

    /// `depth` is that of its items.
    fn array(&mut self, start: usize, depth: usize) -> Step {
        let own = self.tokens.len();
        self.push(Kind::Array, start, 0);
        let mut index = self.skip_spaces(start + 1);
        if self.byte(index) != b']' {
            loop {
                index = self.value(index, depth)?;
                index = self.skip_spaces(index);
                match self.byte(index) {
                    b',' => index = self.skip_spaces(index + 1),
                    b']' => break,
                    _ => return Err((Problem::Expected("`,` or `]`"), index)),
                }
            }
        }
        self.tokens[own].end = self.tokens.len() as u32;
        Ok(index + 1)
    }

    #[inline(always)]
    fn word(&mut self, start: usize, word: &[u8], kind: Kind) -> Step {
        if !self.bytes[start..].starts_with(word) {
            return Err((Problem::Expected("a value"), start));
        }
        self.push(kind, start, start + word.len());
        Ok(start + word.len())
    }

    #[inline(always)]
    fn string(&mut self, quote: usize) -> Step {
        let (mut index, mut kind) = (quote + 1, Kind::String);
        loop {
            index = find(self.bytes, index, |word| {
                equal_to(word, b'"') | equal_to(word, b'\\') | below(word, b' ')
            });
            match self.byte(index) {
                b'"' => break,
                b'\\' => (index, kind) = (escape(self.bytes, index)?.1, Kind::Escaped),
                _ => return Err((Problem::Expected("an escape for the control character"), index)),
            }
        }
        self.push(kind, quote + 1, index);
        Ok(index + 1)
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Step {
        let mut index = start;
        while self.byte(index).is_ascii_digit() {
            index += 1;
        }
        if index > start { Ok(index) } else { Err((Problem::Expected("a digit"), start)) }
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Step {
        let mut index = start + usize::from(self.byte(start) == b'-');
        index = if self.byte(index) == b'0' { index + 1 } else { self.digits(index)? };
        if self.byte(index) == b'.' {
            index = self.digits(index + 1)?;
        }
        if matches!(self.byte(index), b'e' | b'E') {
            let sign = self.byte(index + 1);
            index = self.digits(index + 1 + usize::from(matches!(sign, b'+' | b'-')))?;
            let is_infinite = |text: &str| text.parse().is_ok_and(f64::is_infinite);
            if sign != b'-' && str::from_utf8(&self.bytes[start..index]).is_ok_and(is_infinite) {
                return Err((Problem::OutOfRange, start));
            }
        }
        self.push(Kind::Number, start, index);
        Ok(index)
    }
}

/// The character that the escape at `start` stands for, and the index after the escape.
fn escape(bytes: &[u8], start: usize) -> Result<(char, usize), (Problem, usize)> {
    let code_unit = |start: usize| {
        let digits = bytes.get(start..start + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |code, digit| Some(code * 16 + char::from(*digit).to_digit(16)?))
    };
    let character = match bytes.get(start + 1) {
        Some(byte @ (b'"' | b'\\' | b'/')) => char::from(*byte),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        _ => {
            let first = code_unit(start).ok_or((Problem::Expected("a valid escape"), start))?;
            let units = [first, code_unit(start + 6).unwrap_or(0)].map(|unit| unit as u16);
            let character = char::decode_utf16(units).next().and_then(Result::ok);
            let character = character.ok_or((Problem::LoneSurrogate, start))?;
            return Ok((character, start + 6 * character.len_utf16()));
        }
    };
    Ok((character, start + 2))
}

/// For a string that has been parsed, so that its escapes are valid.
fn unescape(mut raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    while let Some(start) = memchr::memchr(b'\\', raw.as_bytes())
        && let Ok((character, end)) = escape(raw.as_bytes(), start)
    {
        text.push_str(&raw[..start]);
        text.push(character);
        raw = &raw[end..];
    }
    text + raw
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::Value;

    use super::*;

    const LINE: &str =
        r#"{"a": [1, -0.5e+3, null, {}], "b\n":{"c":"\ud842\udfb7\u00e9\"é", "d":[]},"e":true}"#;

    fn value(tokens: Tokens, index: u32) -> Value {
        match tokens.kind(index) {
            Kind::Array => tokens.items(index).map(|item| value(tokens, item)).collect(),
            Kind::Object => tokens
                .members(index)
                .map(|(key, it)| (tokens.text(key), value(tokens, it)))
                .collect(),
            Kind::String | Kind::Escaped => tokens.text(index).into(),
            _ => tokens.raw(index).parse().unwrap(),
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(3000) })]

        #[test]
        fn a_damaged_line_is_read_as_serde_json_reads_it(
            edits in prop::collection::vec(
                (1..LINE.len(), 0..3usize, prop::option::of(prop::sample::select(Vec::from_iter(
                    "{}[],:\"\\ \t-+.0919eEdun".chars()
                )))),
                0..3,
            ),
        ) {
            let mut characters: Vec<_> = LINE.chars().collect();
            for (start, removed, inserted) in edits {
                let end = characters.len().min(start + removed);
                characters.splice(start.min(end)..end, inserted);
            }
            let line = String::from_iter(characters);
            let (line, mut tape) = (line.trim_end(), Tape::default());
            tape.clear();
            // The tape has then met the keys of the line, and their order.
            (0..2).for_each(|_| drop(tape.parse_line(LINE, 0..LINE.len())));
            let parsed = tape.parse_line(line, 0..line.len()).ok();
            let found = parsed.map(|object| value(tape.over(line), object));
            prop_assert_eq!(found, line.parse::<Value>().ok(), "{}", line);
        }
    }
}
