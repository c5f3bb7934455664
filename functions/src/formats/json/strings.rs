//! A JSON string that has been read, with its escapes.

use std::borrow::Cow;
use std::char::decode_utf16;

use crate::json_text::{Surrogates, write_character, write_quoted, write_unit};

/// What stands between the quotes of a string or a name. Its escapes are valid.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Quoted<'a> {
    pub raw: &'a str,
    pub has_escapes: bool,
}

impl<'a> Quoted<'a> {
    /// Each character, or half of a surrogate pair that lacks the other half.
    fn characters(self) -> impl Iterator<Item = Result<char, u16>> {
        let mut raw = self.raw.encode_utf16();
        let units = std::iter::from_fn(move || match raw.next()? {
            0x5C => Some(match raw.next()? as u8 {
                b'b' => 0x08,
                b'f' => 0x0C,
                b'n' => 0x0A,
                b'r' => 0x0D,
                b't' => 0x09,
                b'u' => raw.by_ref().take(4).fold(0, |unit, digit| {
                    unit << 4 | char::from(digit as u8).to_digit(16).unwrap_or(0) as u16
                }),
                other => other.into(),
            }),
            unit => Some(unit),
        });
        decode_utf16(units).map(|it| it.map_err(|error| error.unpaired_surrogate()))
    }

    #[inline]
    pub(super) fn is(self, text: &str) -> bool {
        match self.has_escapes {
            true => self.characters().eq(text.chars().map(Ok)),
            false => self.raw == text,
        }
    }

    /// Writes the string itself, with `?` for half of a surrogate pair. Tells whether it is whole.
    pub(super) fn decode(self, out: &mut String) -> bool {
        let (mut rest, mut is_whole) = (self.raw, true);
        while self.has_escapes
            && let Some(start) = rest.find('\\')
        {
            // Escapes are decoded a run at a time, since a surrogate pair takes two.
            let mut end = start;
            while let [b'\\', kind, ..] = rest.as_bytes()[end..] {
                end += if kind == b'u' { 6 } else { 2 };
            }
            out.push_str(&rest[..start]);
            out.extend(Self { raw: &rest[start..end], has_escapes: true }.characters().map(|it| {
                is_whole &= it.is_ok();
                it.unwrap_or('?')
            }));
            rest = &rest[end..];
        }
        out.push_str(rest);
        is_whole
    }

    pub(super) fn decoded(self) -> Cow<'a, str> {
        if !self.has_escapes {
            return self.raw.into();
        }
        let mut text = String::new();
        self.decode(&mut text);
        text.into()
    }

    /// Writes it in double quotes, with only the escapes that Spark writes. Tells whether that
    /// could be done, which it cannot for half of a surrogate pair that is to be plain.
    pub(super) fn copy(self, out: &mut String, surrogates: Surrogates) -> bool {
        if !self.has_escapes {
            write_quoted(out, self.raw, surrogates);
            return true;
        }
        out.push('"');
        for character in self.characters() {
            match character {
                Ok(character) => write_character(out, character, surrogates),
                Err(unit) if surrogates == Surrogates::Escaped => write_unit(out, unit),
                Err(_) => return false,
            }
        }
        out.push('"');
        true
    }
}
