//! Character sets, Base64, Base32 and hex.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion::common::{Result, plan_err};
use datafusion::functions::encoding;

use super::constant_text;
use super::sequence::string_or_binary;
use super::writing::{Latest, write_strings};
use crate::Condition;
use crate::binding::{Call, Input, Mode, Registry, RowError, Value};
use crate::types::{BINARY, BOOLEAN, STRING};

pub(super) fn register(registry: &mut Registry) {
    registry.plain("base64", &[BINARY], STRING, to_base64);
    registry.plain("unbase64", &[STRING], BINARY, |input| {
        input.map(|text: &str| from_base64(text).ok_or_else(|| malformed(text, "Base64")))
    });
    registry.plain("to_base32", &[BINARY], STRING, |input| input.map(to_base32));
    registry.plain("from_base32", &[STRING], BINARY, |input| input.map(from_base32));
    registry.function("to_binary try_to_binary", bind_to_binary);
    registry.kernel("hex_to_binary", |input| {
        input.map(|text: &str| {
            let digits =
                if text.len() % 2 == 1 { format!("0{text}").into() } else { Cow::from(text) };
            hex::decode(&*digits).map_err(|_| malformed(text, "hex"))
        })
    });
    registry.kernel("base64_to_binary", |input| {
        input.map(|text: &str| {
            let bytes = is_strict_base64(text).then(|| from_base64(text));
            bytes.flatten().ok_or_else(|| malformed(text, "Base64"))
        })
    });

    registry.function("encode", |call| match call.arguments.len() {
        2 if is_text_format(&call.arguments[1]) => bind(call, "encode_as_text", BINARY, STRING),
        _ => bind(call, "encode", STRING, BINARY),
    });
    registry.function("decode", |call| match call.arguments.len() {
        2 if is_text_format(&call.arguments[1]) => bind(call, "decode_from_text", BINARY, BINARY),
        ..=2 => bind(call, "decode", BINARY, STRING),
        _ => bind_lookup(call),
    });
    registry.kernel("encode_as_text", |input| input.delegate(&encoding::encode()));
    registry.kernel("decode_from_text", |input| input.delegate(&encoding::decode()));
    registry.kernel("encode", |input| {
        let mut charset = Latest::new();
        input.map2(|text: &str, name: &str| {
            let charset = charset.get(name, Charset::named).ok_or_else(|| unknown(name))?;
            charset.encode(text).ok_or_else(|| {
                RowError::Always(format!("'{text:.100}' has a character that {name} lacks"))
            })
        })
    });
    registry.kernel("decode", |input| {
        let mut charset = Latest::new();
        input.map2(|bytes: &[u8], name: &str| {
            let charset = charset.get(name, Charset::named).ok_or_else(|| unknown(name))?;
            charset.decode(bytes).ok_or_else(|| not_text(bytes, name))
        })
    });

    // A string is always valid here, so these take the bytes before they become one.
    registry.function("is_valid_utf8 make_valid_utf8 validate_utf8 try_validate_utf8", |call| {
        let kind = string_or_binary(&call.arguments);
        let bytes = call.take_as(&[kind])?.remove(0);
        let result = if call.name == "is_valid_utf8" { BOOLEAN } else { STRING };
        call.kernel(call.name, [call.cast(bytes, &BINARY)?], result)
    });
    registry.kernel("is_valid_utf8", |input| input.map(|it: &[u8]| str::from_utf8(it).is_ok()));
    registry.kernel("make_valid_utf8", |input| input.map(String::from_utf8_lossy));
    registry.kernel("try_validate_utf8", |input| input.map(|it: &[u8]| str::from_utf8(it).ok()));
    registry.kernel("validate_utf8", |input| {
        input.map(|bytes: &[u8]| str::from_utf8(bytes).map_err(|_| not_text(bytes, "UTF-8")))
    });
}

fn malformed(text: &str, format: &str) -> RowError {
    RowError::Always(format!(
        "'{text:.100}' is not valid {format}; try_to_binary gives NULL for it"
    ))
    .of(Condition::InvalidEncodedText)
}

fn not_text(bytes: &[u8], charset: &str) -> RowError {
    let start = hex::encode_upper(&bytes[..bytes.len().min(50)]);
    RowError::Always(format!("X'{start}' is not valid {charset}"))
}

fn unknown(charset: &str) -> RowError {
    RowError::Always(format!(
        "the character set '{charset:.100}' is none of US-ASCII, ISO-8859-1, UTF-8, UTF-16, \
         UTF-16BE, UTF-16LE and UTF-32"
    ))
}

/// DataFusion's `encode` and `decode` take these, where Spark's take a character set.
fn is_text_format(format: &Value) -> bool {
    matches!(constant_text(format).as_deref(), Some("hex" | "base64" | "base64pad"))
}

fn bind(call: &mut Call, kernel: &str, from: DataType, to: DataType) -> Result<Value> {
    let arguments = call.take_as(&[from, STRING])?;
    call.kernel(kernel, arguments, to)
}

/// `decode(value, search, result, ..., default)`, in which NULL finds NULL.
fn bind_lookup(call: &mut Call) -> Result<Value> {
    let mut branches = call.take_all();
    let value = branches.remove(0);
    for [search, _] in branches.as_chunks_mut().0 {
        *search = call.call("<=>", [value.clone(), search.clone()])?;
    }
    call.call("when", branches)
}

fn bind_to_binary(call: &mut Call) -> Result<Value> {
    call.expect_count(1..=2)?;
    if call.arguments.len() == 1 {
        call.arguments.push(Value::literal("hex"));
    }
    let mut arguments = call.take_as(&[STRING, STRING])?;
    let format = call.constant(&arguments.remove(1))?;
    let is_try = call.name == "try_to_binary";
    let context = call.in_mode(if is_try { Mode::Try } else { call.mode });
    match format.try_as_str().flatten().map(str::to_lowercase).as_deref() {
        Some("hex") => context.kernel("hex_to_binary", arguments, BINARY),
        Some("base64") => context.kernel("base64_to_binary", arguments, BINARY),
        Some("utf-8" | "utf8") => context.cast(arguments.remove(0), &BINARY),
        Some(other) if !is_try => {
            plan_err!("to_binary takes 'hex', 'utf-8' or 'base64', and is given '{other:.100}'")
        }
        _ => Value::null(&BINARY),
    }
}

/// In lines of 76 characters, as for mail.
fn to_base64(input: &Input) -> Result<ArrayRef> {
    let values = input.column::<&[u8]>(0)?;
    write_strings(input, |row, text| {
        for line in values.get(row)?.chunks(57) {
            text.push_str(if text.is_empty() { "" } else { "\r\n" });
            STANDARD.encode_string(line, text);
        }
        Some(Ok(()))
    })
}

fn is_base64_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/".contains(byte)
}

/// As Java's decoder for mail, which skips foreign characters and needs no padding.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let (digits, padding) = text.split_at(text.find('=').unwrap_or(text.len()));
    let digits: Vec<_> = digits.bytes().filter(is_base64_digit).collect();
    let ends_well = match digits.len() % 4 {
        _ if padding.is_empty() => true,
        2 => padding.starts_with("=="),
        rest => rest == 3,
    };
    let is_valid = ends_well && !padding.as_bytes().iter().any(is_base64_digit);
    LENIENT.decode(digits).ok().filter(|_| is_valid)
}

/// Whether it has only digits, white space, and no more padding than it needs.
fn is_strict_base64(text: &str) -> bool {
    let digits = text.bytes().filter(is_base64_digit).count();
    let padding = text.matches('=').count();
    let others = text.chars().filter(|it| !is_java_whitespace(*it)).count() - digits - padding;
    others == 0 && (padding == 0 || padding <= 2 && (digits + padding).is_multiple_of(4))
}

const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

fn to_base32(bytes: &[u8]) -> String {
    let blocks = bytes.chunks(5).flat_map(|block| {
        let bits =
            block.iter().fold(0, |bits, it| bits << 8 | u64::from(*it)) << (40 - 8 * block.len());
        (0..8).map(move |index| match 5 * index < 8 * block.len() {
            true => BASE32[(bits >> (35 - 5 * index) & 31) as usize].into(),
            false => '=',
        })
    });
    blocks.collect()
}

/// As Spark's decoder, which skips foreign characters and never fails.
fn from_base32(text: &str) -> Vec<u8> {
    let digits = text.bytes().take_while(|it| *it != b'=');
    let (mut bytes, mut bits, mut unused) = (Vec::new(), 0, 0);
    for digit in digits.filter_map(|it| memchr::memchr(it.to_ascii_uppercase(), BASE32)) {
        (bits, unused) = (bits << 5 | digit, unused + 5);
        if unused >= 8 {
            unused -= 8;
            bytes.push((bits >> unused) as u8);
        }
    }
    // It makes a byte even of a single digit after the last whole block.
    bytes.extend((unused == 5).then_some((bits >> 2) as u8));
    bytes
}

pub(super) fn is_java_whitespace(character: char) -> bool {
    match character {
        '\x1C'..='\x1F' => true,
        '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}' => false,
        _ => character.is_whitespace(),
    }
}

#[derive(Clone, Copy)]
enum Charset {
    Ascii,
    Latin1,
    Utf8,
    /// Big-endian, unless a byte order mark says otherwise.
    Utf16,
    Utf16Be,
    Utf16Le,
    Utf32,
}

impl Charset {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_uppercase().as_str() {
            "US-ASCII" => Self::Ascii,
            "ISO-8859-1" => Self::Latin1,
            "UTF-8" => Self::Utf8,
            "UTF-16" => Self::Utf16,
            "UTF-16BE" => Self::Utf16Be,
            "UTF-16LE" => Self::Utf16Le,
            "UTF-32" => Self::Utf32,
            _ => return None,
        })
    }

    fn encode(self, text: &str) -> Option<Vec<u8>> {
        let units = text.encode_utf16();
        Some(match self {
            Self::Ascii if !text.is_ascii() => return None,
            Self::Ascii | Self::Utf8 => text.into(),
            Self::Latin1 => return text.chars().map(|it| it.try_into().ok()).collect(),
            Self::Utf16 if text.is_empty() => Vec::new(),
            Self::Utf16 => [0xFEFF].into_iter().chain(units).flat_map(u16::to_be_bytes).collect(),
            Self::Utf16Be => units.flat_map(u16::to_be_bytes).collect(),
            Self::Utf16Le => units.flat_map(u16::to_le_bytes).collect(),
            Self::Utf32 => text.chars().flat_map(|it| u32::from(it).to_be_bytes()).collect(),
        })
    }

    fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match (self, bytes) {
            (Self::Ascii, _) if !bytes.is_ascii() => None,
            (Self::Ascii | Self::Utf8, _) => str::from_utf8(bytes).ok().map(Cow::from),
            (Self::Latin1, _) => Some(bytes.iter().copied().map(char::from).collect()),
            (Self::Utf16, [0xFF, 0xFE, rest @ ..]) | (Self::Utf16Le, rest) => {
                from_utf16(rest, u16::from_le_bytes)
            }
            (Self::Utf16, [0xFE, 0xFF, rest @ ..]) | (Self::Utf16 | Self::Utf16Be, rest) => {
                from_utf16(rest, u16::from_be_bytes)
            }
            (Self::Utf32, [0xFF, 0xFE, 0, 0, rest @ ..]) => from_utf32(rest, u32::from_le_bytes),
            (Self::Utf32, [0, 0, 0xFE, 0xFF, rest @ ..] | rest) => {
                from_utf32(rest, u32::from_be_bytes)
            }
        }
    }
}

fn from_utf16(bytes: &[u8], read: fn([u8; 2]) -> u16) -> Option<Cow<'static, str>> {
    let (units, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(units.iter().copied().map(read)).map(Result::ok).collect()
}

fn from_utf32(bytes: &[u8], read: fn([u8; 4]) -> u32) -> Option<Cow<'static, str>> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().copied().map(read).map(char::from_u32).collect()
}
