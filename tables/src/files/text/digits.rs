//! Choosing a type that has room for every digit of a column's numbers or times.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};
use chrono::Datelike;
use serde::{Deserialize, Serialize};

use super::PlainTime;

/// A double holds every whole number that has fewer digits than this.
const DIGITS_OF_A_LARGE_NUMBER: usize = 16;

/// The digits that a column's numbers have.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NumberDigits {
    /// The most digits before the decimal point, and after it.
    whole: i64,
    scale: i64,
    /// A value has a decimal point or an exponent, or is not finite.
    has_fraction: bool,
    has_non_finite: bool,
    exceeds_bigint: bool,
    /// The first value that is so large that a double might change it.
    large: Option<String>,
    /// The first of those whose digits a double does change.
    rounded: Option<String>,
}

impl NumberDigits {
    /// The most digits before the point that [`see_small`](Self::see_small) takes.
    pub(crate) const SMALL: usize = DIGITS_OF_A_LARGE_NUMBER - 1;

    /// Takes a number with no exponent, by its digits before the point and after it.
    pub(crate) fn see_small(&mut self, whole: usize, fraction: usize) {
        self.whole = self.whole.max(whole as i64);
        self.scale = self.scale.max(fraction as i64);
        self.has_fraction |= fraction > 0;
    }

    /// Takes a number as Rust parses it, with `.` for its decimal mark.
    pub(crate) fn see(&mut self, number: &str) {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let unsigned = number.strip_prefix('-').unwrap_or(number);
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let after_point = rest.strip_prefix('.').unwrap_or(rest);
        let (fraction, after_fraction) = after_point.split_at(digits(after_point));
        let exponent = match after_fraction.as_bytes().first() {
            None => None,
            Some(b'e' | b'E') => Some(&after_fraction[1..]),
            Some(_) => return self.see_non_finite(),
        };
        let shift = exponent.map_or(0, |it| i64::from(it.parse().unwrap_or(i32::MAX)));
        self.whole = self.whole.max(whole.len() as i64 + shift);
        self.scale = self.scale.max(fraction.len() as i64 - shift);
        self.has_fraction |= !rest.is_empty();
        if whole.len() < DIGITS_OF_A_LARGE_NUMBER || exponent.is_some() {
            return;
        }
        self.exceeds_bigint |= number.parse::<i64>().is_err();
        self.large.get_or_insert_with(|| format!("{number:.100}"));
        // A double holds a whole number below 2^53. Nor need a second rounded one be looked for.
        if self.rounded.is_some() || rest.is_empty() && whole.len() == 16 && whole < "9" {
            return;
        }
        // Programs print some doubles with no exponent, as JavaScript does 1e17.
        let plain = if rest.is_empty() {
            whole
        } else {
            unsigned.trim_end_matches('0').trim_end_matches('.')
        };
        // Where two shortest spellings are as near, as for a double that ends in .25, printers differ.
        let decimals = plain.len().saturating_sub(whole.len() + 1);
        let is_kept = |it: f64| it.to_string() == plain || format!("{it:.decimals$}") == plain;
        if !plain.parse().is_ok_and(is_kept) {
            self.rounded = Some(format!("{number:.100}"));
        }
    }

    pub(crate) fn see_non_finite(&mut self) {
        (self.has_fraction, self.has_non_finite) = (true, true);
    }

    /// Adds the numbers that come after these in the table.
    pub(crate) fn merge(&mut self, later: Self) {
        self.whole = self.whole.max(later.whole);
        self.scale = self.scale.max(later.scale);
        self.has_fraction |= later.has_fraction;
        self.has_non_finite |= later.has_non_finite;
        self.exceeds_bigint |= later.exceeds_bigint;
        self.large = self.large.take().or(later.large);
        self.rounded = self.rounded.take().or(later.rounded);
    }

    pub(crate) fn are_bigints(&self) -> bool {
        !self.has_fraction && !self.exceeds_bigint
    }

    /// A double, unless the numbers are large and are either whole or changed by it. Then it is a
    /// decimal, or an error if no decimal holds them.
    pub(crate) fn data_type(&self) -> Result<DataType, String> {
        let whole = self.large.as_ref().filter(|_| !self.has_fraction);
        let Some(large) = self.rounded.as_ref().or(whole) else { return Ok(DataType::Float64) };
        let fits =
            |precision: u8| !self.has_non_finite && self.whole + self.scale <= precision.into();
        if fits(DECIMAL128_MAX_PRECISION) {
            Ok(DataType::Decimal128(DECIMAL128_MAX_PRECISION, self.scale as i8))
        } else if fits(DECIMAL256_MAX_PRECISION) {
            Ok(DataType::Decimal256(DECIMAL256_MAX_PRECISION, self.scale as i8))
        } else {
            Err(format!(
                "a double would round {large}, and no decimal holds all of the column's numbers; in the source's `schema`, declare it varchar to keep the digits, or double to round them"
            ))
        }
    }
}

/// The digits that a column's timestamps have.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TimeDigits {
    /// The most digits in a fraction of a second, without its trailing zeros.
    scale: usize,
    /// Nanoseconds in 64 bits only reach from 1677 to 2262.
    has_distant_year: bool,
}

impl TimeDigits {
    /// Takes a timestamp in ISO 8601.
    pub(crate) fn see(&mut self, timestamp: &str) {
        self.has_distant_year |= !("1678".."2262").contains(&timestamp);
        if let Some((_, rest)) = timestamp.split_once('.') {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            self.scale = self.scale.max(rest[..digits].trim_end_matches('0').len());
        }
    }

    /// The same as [`see`](Self::see) of its text.
    #[inline]
    pub(crate) fn see_plain(&mut self, time: PlainTime) {
        self.has_distant_year |= !(1678..2262).contains(&time.date.year());
        self.scale = self.scale.max(time.scale);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.scale = self.scale.max(other.scale);
        self.has_distant_year |= other.has_distant_year;
    }

    pub(crate) fn data_type(&self) -> Result<DataType, String> {
        match self.scale {
            0..=6 => Ok(DataType::Timestamp(TimeUnit::Microsecond, None)),
            7..=9 if !self.has_distant_year => Ok(DataType::Timestamp(TimeUnit::Nanosecond, None)),
            scale => Err(format!(
                "no timestamp holds both its years and {scale} digits of a second; in the source's `schema`, declare it varchar to keep the digits, or timestamp(6) to cut them"
            )),
        }
    }
}
