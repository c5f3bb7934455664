//! SQL text to tokens, by Spark's rules for strings, numbers and comments.

use datafusion::common::Result;

use crate::plan::Position;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum TokenKind {
    /// A keyword or a name, whose text is the token's.
    Word,
    /// A name in backticks.
    QuotedName(String),
    String(String),
    DoubleQuoted(String),
    /// With its suffix, if it has one.
    Number,
    /// `$name`.
    Parameter,
    /// A `?`, and how many there are before it.
    QuestionMark(usize),
    /// `/*+ ... */` after `SELECT`.
    Hint,
    Symbol,
    End,
}

#[derive(Debug, Clone)]
pub(super) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// Where it starts, in bytes.
    pub offset: usize,
    pub at: Position,
}

/// The longer come first. `>>` is two tokens, since it also closes two types.
const SYMBOLS: [&str; 17] = [
    "<=>", "!~*", "<<", "<=", ">=", "<>", "!=", "==", "!<", "!>", "||", "::", "->", "=>", "!~",
    "~*", "|>",
];

const NUMBER_SUFFIXES: [&str; 7] = ["", "l", "s", "y", "d", "f", "bd"];

pub(super) const START: Position = Position { line: 1, column: 1 };

/// The last token is the end.
pub(super) fn tokenize(sql: &str) -> Result<Vec<Token<'_>>> {
    tokenize_from(sql, START)
}

/// For a text that stands `at` some place in a longer one.
pub(super) fn tokenize_from(sql: &str, mut at: Position) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while offset < sql.len() {
        let (kind, length) = next(&sql[offset..]).map_err(|problem| at.error(problem))?;
        let text = &sql[offset..offset + length];
        let takes_hint =
            |it: &Token| it.kind == TokenKind::Hint || it.text.eq_ignore_ascii_case("select");
        let is_hint = text.starts_with("/*+") && tokens.last().is_some_and(takes_hint);
        let kind = if is_hint { Some(TokenKind::Hint) } else { kind };
        tokens.extend(kind.map(|kind| Token { kind, text, offset, at }));
        for character in text.chars() {
            at = match character {
                '\n' => Position { line: at.line + 1, column: 1 },
                _ => Position { column: at.column + 1, ..at },
            };
        }
        offset += length;
    }
    let marks = tokens.iter_mut().filter(|it| it.text == "?");
    marks.enumerate().for_each(|(place, it)| it.kind = TokenKind::QuestionMark(place));
    tokens.push(Token { kind: TokenKind::End, text: "", offset, at });
    Ok(tokens)
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn length_of(text: &str, is_part: impl Fn(char) -> bool) -> usize {
    text.find(|it| !is_part(it)).unwrap_or(text.len())
}

/// The token that `rest` starts with, or `None` for a space or a comment, and its length.
fn next(rest: &str) -> Result<(Option<TokenKind>, usize), &'static str> {
    let mut characters = rest.chars();
    let (first, second) = (characters.next().unwrap_or_default(), characters.next());
    let (kind, length) = match (first, second) {
        _ if first.is_whitespace() || first == '\u{feff}' => return Ok((None, first.len_utf8())),
        ('-', Some('-')) => return Ok((None, length_of(rest, |it| it != '\n' && it != '\r'))),
        ('/', Some('*')) => return Ok((None, comment(rest)?)),
        ('r' | 'R', Some(quote @ ('\'' | '"'))) => {
            let end = rest[2..].find(quote).ok_or("this string has no end")?;
            (TokenKind::String(rest[2..2 + end].into()), end + 3)
        }
        ('\'' | '"' | '`', _) => {
            let (text, length) = quoted(rest, first)?;
            let kind = match first {
                '\'' => TokenKind::String(text),
                '"' => TokenKind::DoubleQuoted(text),
                _ => TokenKind::QuotedName(text),
            };
            (kind, length)
        }
        ('$', Some(second)) if is_word_part(second) => {
            (TokenKind::Parameter, 1 + length_of(&rest[1..], is_word_part))
        }
        ('0'..='9', _) | ('.', Some('0'..='9')) => number(rest),
        _ if is_word_part(first) => (TokenKind::Word, length_of(rest, is_word_part)),
        _ => {
            let symbol = SYMBOLS.iter().find(|it| rest.starts_with(**it));
            (TokenKind::Symbol, symbol.map_or(first.len_utf8(), |it| it.len()))
        }
    };
    Ok((Some(kind), length))
}

/// Comments nest.
fn comment(rest: &str) -> Result<usize, &'static str> {
    let (bytes, mut depth, mut index) = (rest.as_bytes(), 0, 0);
    while let Some(pair) = bytes.get(index..index + 2) {
        match pair {
            b"/*" => (depth, index) = (depth + 1, index + 2),
            b"*/" if depth == 1 => return Ok(index + 2),
            b"*/" => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    Err("this comment has no end")
}

/// A name may start with digits, so `1st` is a word.
fn number(rest: &str) -> (TokenKind, usize) {
    let digits = |from: usize| from + length_of(&rest[from..], |it| it.is_ascii_digit());
    let mut end = digits(0);
    if rest[end..].starts_with('.') {
        end = digits(end + 1);
    }
    if rest[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(rest[end + 1..].starts_with(['+', '-']));
        if digits(exponent) > exponent {
            end = digits(exponent);
        }
    }
    let suffix = &rest[end..end + length_of(&rest[end..], is_word_part)];
    match NUMBER_SUFFIXES.iter().any(|it| it.eq_ignore_ascii_case(suffix)) {
        true => (TokenKind::Number, end + suffix.len()),
        false if rest.starts_with('.') => (TokenKind::Symbol, 1),
        false => (TokenKind::Word, length_of(rest, is_word_part)),
    }
}

/// A quote that is doubled stands for itself. A name has no backslash escapes.
fn quoted(source: &str, quote: char) -> Result<(String, usize), &'static str> {
    let (mut text, mut rest) = (String::new(), &source[1..]);
    loop {
        let special = rest.find(|it| it == quote || it == '\\' && quote != '`');
        let (plain, after) = rest.split_at(special.ok_or("this quote is never closed")?);
        text.push_str(plain);
        rest = if let Some(escape) = after.strip_prefix('\\') {
            &escape[unescape(escape, &mut text)..]
        } else if after[1..].starts_with(quote) {
            text.push(quote);
            &after[2..]
        } else {
            return Ok((text, source.len() - after.len() + 1));
        };
    }
}

/// Adds what a backslash and the start of `escape` stand for. Gives how many bytes that took.
fn unescape(escape: &str, text: &mut String) -> usize {
    let code = |from: usize, length: usize, radix: u32| {
        let digits = escape.get(from..from + length)?;
        u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
    };
    let Some(first) = escape.chars().next() else { return 0 };
    let numbered = match first {
        'u' => code(1, 4, 16).map(|high| {
            let low = code(7, 4, 16).filter(|_| escape[5..].starts_with("\\u"));
            match (high, low) {
                (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => {
                    (0x10000 + ((high - 0xd800) << 10) + low - 0xdc00, 11)
                }
                _ => (high, 5),
            }
        }),
        'U' => code(1, 8, 16).map(|code| (code, 9)),
        '0' | '1' => code(0, 3, 8).map(|code| (code, 3)),
        _ => None,
    };
    if let Some((code, length)) = numbered {
        text.push(char::from_u32(code).unwrap_or('?'));
        return length;
    }
    // These two keep their backslash, for LIKE.
    text.extend(matches!(first, '%' | '_').then_some('\\'));
    text.push(match first {
        '0' => '\0',
        'b' => '\u{8}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\u{1a}',
        other => other,
    });
    first.len_utf8()
}
