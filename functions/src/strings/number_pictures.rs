//! `to_number` and `to_char`, whose formats are pictures of a number, such as `$9,999.00MI`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::characters::digit_value;
use super::constant_text;
use super::digits::Digits;
use super::encodings::is_java_whitespace;
use super::writing::write_strings;
use crate::Condition;
use crate::binding::{Call, Input, Mode, Registry, RowError, Value};
use crate::types::{self, BINARY, MAX_PRECISION, STRING};

pub(super) fn register(registry: &mut Registry) {
    registry.function("to_number try_to_number", |call| {
        let arguments = call.take_as(&[STRING, STRING])?;
        let Some(picture) = constant_picture(call, &arguments[1])? else {
            return Value::null(&DataType::Decimal128(10, 0));
        };
        let digits = picture.whole_digits() + picture.places;
        if digits > MAX_PRECISION.into() {
            return plan_err!(
                "the format has {digits} digits, and a decimal at most {MAX_PRECISION}"
            );
        }
        let mode = if call.name == "to_number" { call.mode } else { Mode::Try };
        let result = DataType::Decimal128(digits as u8, picture.places as i8);
        call.in_mode(mode).kernel("to_number", arguments, result)
    });
    registry.kernel("to_number", |input| {
        let picture = picture_of(input)?;
        input.map2(|text: &str, format: &str| {
            picture.read(text).ok_or_else(|| {
                RowError::Always(format!(
                    "'{text:.100}' does not fit the format '{format:.100}'; try_to_number gives NULL for it"
                )).of(Condition::NumberUnlikeFormat)
            })
        })
    });
    registry.function("to_char to_varchar", bind_to_char);
    registry.kernel("to_char", to_char);
}

fn constant_picture(call: &Call, format: &Value) -> Result<Option<Picture>> {
    call.constant(format)?.try_as_str().flatten().map(Picture::parse).transpose()
}

fn picture_of(input: &Input) -> Result<Picture> {
    Picture::parse(input.column(1)?.get(0).unwrap_or_default())
}

fn bind_to_char(call: &mut Call) -> Result<Value> {
    let [value, format] = call.take()?;
    let (name, text) =
        (format!("to_char({}, {})", value.name, format.name), constant_text(&format));
    let has_percent = text.as_ref().is_some_and(|it| it.contains('%'));
    let (function, arguments) =
        match (&value.data_type, text.map(|it| it.to_lowercase()).as_deref()) {
            (other, _) if has_percent && other.is_temporal() => ("strftime", vec![value, format]),
            (other, _) if types::is_datetime(other) => ("date_format", vec![value, format]),
            (&BINARY, Some("base64")) => ("base64", vec![value]),
            (&BINARY, Some("hex")) => ("hex", vec![value]),
            (&BINARY, Some("utf-8")) => ("decode", vec![value, format]),
            (&BINARY, _) => {
                return plan_err!("the format of a binary is 'base64', 'hex' or 'utf-8'");
            }
            (other, _) => {
                let (digits, scale) = match other {
                    DataType::Float32 => (14, 7),
                    DataType::Float64 => (30, 15),
                    _ => types::as_decimal(other).unwrap_or((38, 18)),
                };
                let value =
                    call.coerce(value, &DataType::Decimal128(digits.min(MAX_PRECISION), scale))?;
                let format = call.coerce(format, &STRING)?;
                let result = match constant_picture(call, &format)? {
                    Some(_) => call.kernel("to_char", [value, format], STRING)?,
                    None => Value::null(&STRING)?,
                };
                return Ok(result.named(name));
            }
        };
    let result = call.call(function, arguments)?;
    let name = match function {
        "base64" | "hex" | "decode" if call.name == "to_varchar" => {
            result.name.replacen(function, call.name, 1)
        }
        _ => result.name.clone(),
    };
    Ok(result.named(name))
}

fn to_char(input: &Input) -> Result<ArrayRef> {
    let (picture, values) = (picture_of(input)?, input.column::<i128>(0)?);
    let (_, scale) = types::as_decimal(input.arguments[0].values.data_type()).unwrap_or_default();
    write_strings(input, |row, text| {
        picture.write(&Digits::of_decimal(values.get(row)?, scale), text);
        Some(Ok(()))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// `S`
    Sign,
    /// `MI`
    Minus,
    /// `PR` stands for both brackets.
    Opening,
    Closing,
    Dollar,
    Whole,
    Point,
    Fraction,
}

/// The digits between two commas.
struct Group {
    digits: usize,
    /// It starts with `0`, so it has all its digits.
    is_full: bool,
}

struct Picture {
    parts: Vec<Part>,
    groups: Vec<Group>,
    places: usize,
}

impl Picture {
    fn parse(format: &str) -> Result<Self> {
        Self::parse_upper(&format.to_uppercase().replace('G', ",").replace('D', ".")).ok_or_else(|| {
            plan_datafusion_err!(
                "'{format:.100}' is no format of a number. One has these, in order: S or MI, $, \
                 digits 0 or 9 with commas between, a point, digits, and S, MI or PR"
            )
        })
    }

    fn parse_upper(format: &str) -> Option<Self> {
        const SIGNS: [(&str, Part); 3] =
            [("S", Part::Sign), ("MI", Part::Minus), ("PR", Part::Closing)];
        let (mut rest, mut parts) = (format, Vec::new());
        let mut symbol = |rest: &mut &str, choices: &[(&str, Part)]| {
            if let Some((text, part)) = choices.iter().find(|(text, _)| rest.starts_with(text)) {
                *rest = &rest[text.len()..];
                parts.push(*part);
            }
        };
        symbol(&mut rest, &SIGNS[..2]);
        symbol(&mut rest, &[("$", Part::Dollar)]);
        let whole = &rest[..rest.len() - rest.trim_start_matches(['0', '9', ',']).len()];
        symbol(&mut rest, &[(whole, Part::Whole)][..usize::from(!whole.is_empty())]);
        symbol(&mut rest, &[(".", Part::Point)]);
        let fraction = &rest[..rest.len() - rest.trim_start_matches(['0', '9']).len()];
        symbol(&mut rest, &[(fraction, Part::Fraction)][..usize::from(!fraction.is_empty())]);
        symbol(&mut rest, &SIGNS);
        if parts.contains(&Part::Closing) {
            parts.insert(0, Part::Opening);
        }
        let group = |it: &str| Group { digits: it.len(), is_full: it.starts_with('0') };
        let groups: Vec<_> = whole.split(',').filter(|_| !whole.is_empty()).map(group).collect();
        let is_valid = rest.is_empty()
            && format.contains(['0', '9'])
            && groups.iter().all(|it| it.digits > 0)
            && parts.iter().enumerate().all(|(index, it)| !parts[..index].contains(it));
        is_valid.then_some(Self { parts, groups, places: fraction.len() })
    }

    fn whole_digits(&self) -> usize {
        self.groups.iter().map(|it| it.digits).sum()
    }

    /// The unscaled value.
    fn read(&self, mut rest: &str) -> Option<i128> {
        let eat =
            |rest: &mut &str, symbol| rest.strip_prefix(symbol).map(|it| *rest = it).is_some();
        let (mut value, mut places, mut digits) = (0, 0, 0);
        let (mut is_negative, mut is_open) = (false, false);
        for part in &self.parts {
            match part {
                Part::Sign if eat(&mut rest, '+') => {}
                Part::Sign | Part::Minus => is_negative ^= eat(&mut rest, '-'),
                Part::Opening => is_open = eat(&mut rest, '<'),
                Part::Closing if eat(&mut rest, '>') != is_open => return None,
                Part::Closing => is_negative ^= is_open,
                Part::Dollar if !eat(&mut rest, '$') => return None,
                Part::Dollar => {}
                Part::Point => _ = eat(&mut rest, '.'),
                Part::Whole => {
                    let sizes = read_groups(&mut rest, &mut value)?;
                    let given = sizes.iter().rev().chain(std::iter::repeat(&0));
                    let fits = |(group, size): (&Group, &usize)| {
                        *size == group.digits || *size < group.digits && !group.is_full
                    };
                    if sizes.len() > self.groups.len()
                        || !self.groups.iter().rev().zip(given).all(fits)
                    {
                        return None;
                    }
                    digits = sizes.iter().sum();
                }
                Part::Fraction => match read_groups(&mut rest, &mut value)?[..] {
                    [size] if size <= self.places => places = size,
                    _ => return None,
                },
            }
        }
        let value = value.checked_mul(10_i128.checked_pow((self.places - places) as u32)?)?;
        (rest.is_empty() && digits + places > 0).then_some(if is_negative { -value } else { value })
    }

    fn write(&self, number: &Digits, text: &mut String) {
        let (mut whole, mut fraction) = (number.whole(0, 0), number.fraction(self.places));
        if whole.len() > self.whole_digits() || number.places() > self.places {
            (whole, fraction) = ("#".repeat(self.whole_digits()), "#".repeat(self.places));
        }
        for part in &self.parts {
            match (part, number.is_negative) {
                (Part::Sign | Part::Minus, true) => push_sign(text, '-'),
                (Part::Sign, false) => push_sign(text, '+'),
                (Part::Minus, false) => text.push(' '),
                (Part::Opening, true) => text.push('<'),
                (Part::Opening, false) => {}
                (Part::Closing, true) => push_sign(text, '>'),
                (Part::Closing, false) => text.push_str("  "),
                (Part::Dollar, _) => text.push('$'),
                (Part::Whole, _) => self.write_whole(&whole, text),
                (Part::Point, _) => {
                    if text.ends_with(' ') {
                        text.replace_range(text.len() - 1.., "0");
                    }
                    text.push(if self.places > 0 { '.' } else { ' ' });
                }
                (Part::Fraction, _) => text.push_str(&fraction),
            }
        }
    }

    fn write_whole(&self, digits: &str, text: &mut String) {
        let missing = std::iter::repeat_n(None, self.whole_digits() - digits.len());
        let mut digits = missing.chain(digits.chars().map(Some));
        // A sign stays next to what follows it.
        let push_space =
            |text: &mut String| text.insert(text.trim_end_matches(['+', '-', '<']).len(), ' ');
        for (index, group) in self.groups.iter().enumerate() {
            match index {
                0 => {}
                _ if text.ends_with(|it: char| it.is_ascii_digit()) => text.push(','),
                _ => push_space(text),
            }
            for digit in digits.by_ref().take(group.digits) {
                match digit.or(group.is_full.then_some('0')) {
                    Some(digit) => text.push(digit),
                    None => push_space(text),
                }
            }
        }
    }
}

/// A sign goes before any spaces at the end.
fn push_sign(text: &mut String, sign: char) {
    text.insert(text.trim_end_matches(' ').len(), sign);
}

/// Appends digits to `value`, and gives how many there are between the commas.
fn read_groups(rest: &mut &str, value: &mut i128) -> Option<Vec<usize>> {
    let mut sizes = vec![0];
    while let Some(character) = rest.chars().next() {
        if let Some(digit) = digit_value(character) {
            *value = value.checked_mul(10)?.checked_add(digit.into())?;
            *sizes.last_mut()? += 1;
        } else if character == ',' {
            sizes.push(0);
        } else if !is_java_whitespace(character) {
            break;
        }
        *rest = &rest[character.len_utf8()..];
    }
    Some(sizes)
}
