//! A quick reader of standard JSON. It gives `None` for anything else, and does not say why.
//!
//! It takes nothing that [`Tokens`](super::tokens::Tokens) refuses or reads in another way, so a
//! caller can leave to that parser every text on which this one gives up.

use super::strings::Quoted;
use super::tokens::Token;
use crate::formats::search::{below, equal_to, find};

/// Both are well within the limits of the lenient parser.
const MOST_DEPTH: usize = 100;
const LONGEST_NUMBER: usize = 100;

/// A position in a text. A method that reads a value expects to be at its first byte.
pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub position: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, position: 0, depth: 0 }
    }

    /// It is 0 at the end.
    #[inline(always)]
    pub(super) fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.position).copied().unwrap_or(0)
    }

    /// Moves past any white space, and gives the byte after it.
    #[inline(always)]
    pub(super) fn peek_visible(&mut self) -> u8 {
        loop {
            match self.peek() {
                visible @ b'!'.. => return visible,
                b' ' | b'\t' | b'\r' | b'\n' => self.position += 1,
                other => return other,
            }
        }
    }

    /// Moves past `byte`, if that is the next after any white space.
    #[inline(always)]
    pub(super) fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek_visible() == byte).then(|| self.position += 1)
    }

    /// Moves past the bracket that opens an object or an array.
    #[inline(always)]
    pub(super) fn enter(&mut self) -> Option<()> {
        (self.position, self.depth) = (self.position + 1, self.depth + 1);
        (self.depth <= MOST_DEPTH).then_some(())
    }

    /// Moves past `closer`, if that is next. Tells whether it is.
    #[inline(always)]
    pub(super) fn leave(&mut self, closer: u8) -> bool {
        self.take(closer).map(|()| self.depth -= 1).is_some()
    }

    /// Has `read` read each element of an array, or each member of an object.
    #[inline(always)]
    pub(super) fn items(
        &mut self,
        closer: u8,
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.enter()?;
        if self.leave(closer) {
            return Some(());
        }
        loop {
            read(self)?;
            if self.leave(closer) {
                return Some(());
            }
            self.take(b',')?;
        }
    }

    /// Reads a member's name, and the colon after it.
    #[inline]
    pub(super) fn name(&mut self) -> Option<Quoted<'a>> {
        (self.peek_visible() == b'"').then_some(())?;
        let name = self.string()?;
        self.take(b':').map(|()| name)
    }

    #[inline(always)]
    pub(super) fn string(&mut self) -> Option<Quoted<'a>> {
        let (bytes, start) = (self.text.as_bytes(), self.position + 1);
        let (mut end, mut has_escapes) = (start, false);
        loop {
            end = find(bytes, end, |word| {
                equal_to(word, b'"') | equal_to(word, b'\\') | below(word, b' ')
            });
            if *bytes.get(end)? == b'"' {
                self.position = end + 1;
                return Some(Quoted { raw: self.text.get(start..end)?, has_escapes });
            }
            (end, has_escapes) = (end + escape_length(&bytes[end..])?, true);
        }
    }

    /// Reads a number, a boolean or `null`. What follows it is for the caller to check.
    #[inline(always)]
    pub(super) fn bare_value(&mut self) -> Option<Token<'a>> {
        match self.peek() {
            b'n' => self.word(b"null", Token::Null),
            b't' => self.word(b"true", Token::Boolean(true)),
            b'f' => self.word(b"false", Token::Boolean(false)),
            _ => self.number(),
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8], token: Token<'a>) -> Option<Token<'a>> {
        self.text.as_bytes()[self.position..].starts_with(word).then(|| {
            self.position += word.len();
            token
        })
    }

    #[inline(always)]
    fn number(&mut self) -> Option<Token<'a>> {
        let start = self.position;
        self.position += usize::from(self.peek() == b'-');
        match self.peek() {
            b'0' => self.position += 1,
            _ => self.digits()?,
        }
        let whole_end = self.position;
        if self.peek() == b'.' {
            self.position += 1;
            self.digits()?;
        }
        if let b'e' | b'E' = self.peek() {
            self.position += 1;
            self.position += usize::from(matches!(self.peek(), b'+' | b'-'));
            self.digits()?;
        }
        let text = self.text.get(start..self.position).filter(|it| it.len() <= LONGEST_NUMBER)?;
        Some(if self.position == whole_end { Token::Integer(text) } else { Token::Float(text) })
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let rest = &self.text.as_bytes()[self.position..];
        let count = rest.iter().take_while(|it| it.is_ascii_digit()).count();
        self.position += count;
        (count > 0).then_some(())
    }

    /// Moves past a value of any kind, and any white space before it.
    pub(super) fn skip(&mut self) -> Option<()> {
        match self.peek_visible() {
            b'"' => self.string().map(drop),
            b'[' => self.items(b']', Self::skip),
            b'{' => self.items(b'}', |cursor| cursor.name().and_then(|_| cursor.skip())),
            _ => self.bare_value().map(drop),
        }
    }
}

fn escape_length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'\\', b'u', rest @ ..] => rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(6),
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        _ => None,
    }
}
