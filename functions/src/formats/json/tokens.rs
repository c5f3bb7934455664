//! A JSON parser that gives one token at a time, and takes what Spark's parser, Jackson, takes.
//!
//! `from_json` goes on reading after an error within a field. So that it finds the same values,
//! each error here consumes just the characters that it does in Jackson.

use super::strings::Quoted;

const MOST_DEPTH: usize = 1000;
const MOST_DIGITS: usize = 1000;

#[derive(Debug)]
pub(super) struct Malformed;

pub(super) type Parsed<T> = Result<T, Malformed>;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Token<'a> {
    StartObject,
    EndObject,
    StartArray,
    EndArray,
    /// [`Tokens::name`] has it.
    Name,
    /// [`Tokens::text`] has it.
    Text,
    Integer(&'a str),
    /// It may be `NaN`, `Infinity` or `-Infinity`.
    Float(&'a str),
    Boolean(bool),
    Null,
    /// The end of the text, or the value of a field after an error in it.
    #[default]
    Nothing,
}

/// What is allowed besides JSON and single quotes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Leniency {
    pub control_characters: bool,
    pub leading_zeros: bool,
    pub nan_and_infinity: bool,
    pub unquoted_names: bool,
}

/// An object or an array that is open.
struct Scope<'a> {
    is_object: bool,
    has_items: bool,
    name: Option<Quoted<'a>>,
}

#[derive(Default)]
pub(super) struct Tokens<'a> {
    leniency: Leniency,
    source: &'a str,
    position: usize,
    scopes: Vec<Scope<'a>>,
    current: Token<'a>,
    /// The token after a name, which is read with it.
    value: Token<'a>,
    /// `None` while the latest string is unread.
    text: Option<Quoted<'a>>,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(leniency: Leniency) -> Self {
        Self { leniency, ..Default::default() }
    }

    /// Gives the first token of another text. What follows its first value is never read.
    pub(super) fn start(&mut self, source: &'a str) -> Parsed<Token<'a>> {
        (self.source, self.position, self.text) = (source, 0, Some(Quoted::default()));
        (self.current, self.value) = (Token::Nothing, Token::Nothing);
        self.scopes.clear();
        self.advance()
    }

    pub(super) fn current(&self) -> Token<'a> {
        self.current
    }

    /// The name of the field that the current token is a part of, unless it is in an array.
    pub(super) fn name(&self) -> Option<Quoted<'a>> {
        let has_opened = matches!(self.current, Token::StartObject | Token::StartArray);
        self.scopes.iter().nth_back(has_opened.into())?.name
    }

    #[inline]
    pub(super) fn text(&mut self) -> Parsed<Quoted<'a>> {
        if let Some(text) = self.text {
            return Ok(text);
        }
        let text = self.string(b'"');
        self.text = Some(text.as_ref().copied().unwrap_or_default());
        text
    }

    /// If the current token opens an object or an array, moves to the one that closes it.
    pub(super) fn skip_children(&mut self) -> Parsed<()> {
        if matches!(self.current, Token::StartObject | Token::StartArray) {
            let depth = self.scopes.len();
            while self.scopes.len() >= depth {
                self.advance()?;
            }
        }
        Ok(())
    }

    /// The source of the object or the array that the current token opens. It moves to its end.
    pub(super) fn source_of_children(&mut self) -> Parsed<&'a str> {
        let start = self.position - 1;
        self.skip_children()?;
        self.source.get(start..self.position).ok_or(Malformed)
    }

    pub(super) fn advance(&mut self) -> Parsed<Token<'a>> {
        if matches!(self.current, Token::Name) {
            let value = std::mem::take(&mut self.value);
            return self.enter(value);
        }
        self.text()?;
        if self.scopes.is_empty() && self.rest().iter().all(|it| is_space(*it)) {
            return self.enter(Token::Nothing);
        }
        let mut next = self.take_visible()?;
        if let b']' | b'}' = next {
            let scope = self.scopes.pop_if(|it| it.is_object == (next == b'}')).ok_or(Malformed)?;
            return self.enter(if scope.is_object { Token::EndObject } else { Token::EndArray });
        }
        let (is_object, needs_comma) = (self.scopes.last_mut()).map_or((false, false), |it| {
            (it.is_object, std::mem::replace(&mut it.has_items, true))
        });
        if needs_comma {
            expect(next == b',')?;
            next = self.take_visible()?;
        }
        if !is_object {
            let value = self.value(next)?;
            return self.enter(value);
        }
        let name = match next {
            b'"' | b'\'' => self.string(next)?,
            _ => self.unquoted_name()?,
        };
        if let Some(scope) = self.scopes.last_mut() {
            scope.name = Some(name);
        }
        self.current = Token::Name;
        expect(self.take_visible()? == b':')?;
        let first = self.take_visible()?;
        self.value = self.value(first)?;
        Ok(Token::Name)
    }

    #[inline]
    fn enter(&mut self, token: Token<'a>) -> Parsed<Token<'a>> {
        if let Token::StartObject | Token::StartArray = token {
            let is_object = matches!(token, Token::StartObject);
            self.scopes.push(Scope { is_object, has_items: false, name: None });
            expect(self.scopes.len() <= MOST_DEPTH)?;
        }
        self.current = token;
        Ok(token)
    }

    fn value(&mut self, first: u8) -> Parsed<Token<'a>> {
        match first {
            b'"' | b'\'' => {
                self.text = if first == b'"' { None } else { Some(self.string(first)?) };
                Ok(Token::Text)
            }
            b'{' => Ok(Token::StartObject),
            b'[' => Ok(Token::StartArray),
            b't' => self.word("rue").map(|()| Token::Boolean(true)),
            b'f' => self.word("alse").map(|()| Token::Boolean(false)),
            b'n' => self.word("ull").map(|()| Token::Null),
            b'N' => self.non_number("aN", "NaN"),
            b'I' => self.non_number("nfinity", "Infinity"),
            b'0'..=b'9' => self.number(self.position - 1),
            b'-' if self.peek().is_ascii_digit() => self.number(self.position - 1),
            b'-' | b'+' => {
                let value = if first == b'-' { "-Infinity" } else { "Infinity" };
                expect(self.take()? == b'I')?;
                match self.take()? {
                    b'N' => self.non_number("F", value),
                    b'n' => self.non_number("finity", value),
                    _ => Err(Malformed),
                }
            }
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | 0x80.. => self.word("").and(Err(Malformed)),
            _ => Err(Malformed),
        }
    }

    /// Consumes the rest of a word, whether or not it is the one `wanted`.
    fn word(&mut self, wanted: &str) -> Parsed<()> {
        let rest = &self.source[self.position..];
        let word = rest.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '$').next();
        self.position += word.map_or(0, str::len);
        expect(word == Some(wanted))
    }

    fn non_number(&mut self, rest: &str, value: &'static str) -> Parsed<Token<'a>> {
        self.word(rest)?;
        expect(self.leniency.nan_and_infinity).map(|()| Token::Float(value))
    }

    fn number(&mut self, start: usize) -> Parsed<Token<'a>> {
        self.position = start + usize::from(self.source.as_bytes()[start] == b'-');
        let starts_with_zero = self.eat(b"0");
        expect(!starts_with_zero || self.leniency.leading_zeros || !self.peek().is_ascii_digit())?;
        let mut digits = self.digits();
        let whole_end = self.position;
        for marks in [&b"."[..], b"eE"] {
            if self.eat(marks) {
                if marks != b"." {
                    self.eat(b"+-");
                }
                match self.digits() {
                    0 if starts_with_zero => return self.take().and(Err(Malformed)),
                    0 => return Err(Malformed),
                    count => digits += count,
                }
            }
        }
        expect(digits <= MOST_DIGITS)?;
        expect(!self.scopes.is_empty() || self.rest().first().is_none_or(|it| is_space(*it)))?;
        let text = &self.source[start..self.position];
        Ok(if self.position == whole_end { Token::Integer(text) } else { Token::Float(text) })
    }

    fn digits(&mut self) -> usize {
        let count = self.rest().iter().take_while(|it| it.is_ascii_digit()).count();
        self.position += count;
        count
    }

    /// Reads on from a name's first character.
    fn unquoted_name(&mut self) -> Parsed<Quoted<'a>> {
        let is_part = |it: char| it.is_alphanumeric() || "_$@#*+-".contains(it);
        let first = self.source[..self.position].chars().next_back().filter(|it| is_part(*it));
        let first = first.filter(|_| self.leniency.unquoted_names).ok_or(Malformed)?;
        let rest = &self.source[self.position - first.len_utf8()..];
        let raw = rest.split(|it| !is_part(it)).next().unwrap_or(rest);
        self.position += raw.len() - first.len_utf8();
        Ok(Quoted { raw, has_escapes: false })
    }

    /// Reads on from an opening quote.
    fn string(&mut self, quote: u8) -> Parsed<Quoted<'a>> {
        let (start, mut has_escapes) = (self.position, false);
        loop {
            let rest = self.rest();
            let special = rest.iter().position(|it| *it == quote || *it == b'\\' || *it < b' ');
            self.position += special.unwrap_or(rest.len());
            match self.take()? {
                b'\\' => {
                    has_escapes = true;
                    match self.take()? {
                        b'u' => {
                            (0..4).try_for_each(|_| expect(self.take()?.is_ascii_hexdigit()))?
                        }
                        other => expect(b"\"'\\/bfnrt".contains(&other))?,
                    }
                }
                ..b' ' => expect(self.leniency.control_characters)?,
                _ => {
                    return Ok(Quoted { raw: &self.source[start..self.position - 1], has_escapes });
                }
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.source.as_bytes()[self.position..]
    }

    /// It is 0 at the end.
    fn peek(&self) -> u8 {
        self.rest().first().copied().unwrap_or(0)
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let is_there = any_of.contains(&self.peek());
        self.position += usize::from(is_there);
        is_there
    }

    /// Consumes one character, and gives its first byte.
    #[inline]
    fn take(&mut self) -> Parsed<u8> {
        let first = *self.source.as_bytes().get(self.position).ok_or(Malformed)?;
        self.position += if first < 0x80 { 1 } else { first.leading_ones() as usize };
        Ok(first)
    }

    #[inline]
    fn take_visible(&mut self) -> Parsed<u8> {
        loop {
            match self.take()? {
                space if is_space(space) => {}
                ..b' ' | b'/' => return Err(Malformed),
                other => return Ok(other),
            }
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

pub(super) fn expect(condition: bool) -> Parsed<()> {
    if condition { Ok(()) } else { Err(Malformed) }
}
