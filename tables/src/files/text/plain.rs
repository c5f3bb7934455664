//! Numbers and times in their commonest forms, which are quick to read. Arrow reads the others.

use chrono::{Datelike, NaiveDate};

/// A double holds each of these exactly, and every whole number of as many digits as they have zeros.
const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// The day of 1970-01-01, as [`Datelike::num_days_from_ce`] counts.
const EPOCH_DAY: i64 = 719_163;

/// Reads a few digits, perhaps with a minus before them and a point among them.
///
/// Dividing one exact double by another rounds just once, so it gives the nearest double.
#[inline]
pub(super) fn plain_double(text: &str) -> Option<f64> {
    let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    if unsigned.len() >= POWERS_OF_TEN.len() || !unsigned.last()?.is_ascii_digit() {
        return None;
    }
    let (mut digits, mut scale) = (0_i64, 0);
    for (index, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if scale == 0 && index > 0 => scale = unsigned.len() - index - 1,
            _ => return None,
        }
    }
    let value = digits as f64 / POWERS_OF_TEN[scale];
    Some(if unsigned.len() < text.len() { -value } else { value })
}

/// A time such as `2026-01-31 09:05:00`, perhaps with a `T`, up to six more digits, and a `Z`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainTime {
    pub(super) date: NaiveDate,
    second_of_day: u32,
    microsecond: u32,
    /// The digits in the fraction of its second, without trailing zeros.
    pub(super) scale: usize,
}

impl PlainTime {
    #[inline(always)]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (head, rest) = text.as_bytes().split_first_chunk::<19>()?;
        let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = head
        else {
            return None;
        };
        let pair = |start: usize| number(&head[start..start + 2]);
        let date = NaiveDate::from_ymd_opt(number(&head[..4])? as i32, pair(5)?, pair(8)?)?;
        let (hour, minute, second) = (pair(11)?, pair(14)?, pair(17)?);
        let (microsecond, scale) = match rest.strip_suffix(b"Z").unwrap_or(rest) {
            [] => (0, 0),
            [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => (
                number(digits)? * 10_u32.pow(6 - digits.len() as u32),
                digits.iter().rposition(|it| *it != b'0').map_or(0, |last| last + 1),
            ),
            _ => return None,
        };
        let second_of_day = (hour * 60 + minute) * 60 + second;
        (hour < 24 && minute < 60 && second < 60).then_some(Self {
            date,
            second_of_day,
            microsecond,
            scale,
        })
    }

    /// Since 1970, if it is in UTC.
    #[inline]
    pub(super) fn microseconds(self) -> i64 {
        let days = i64::from(self.date.num_days_from_ce()) - EPOCH_DAY;
        (days * 86_400 + i64::from(self.second_of_day)) * 1_000_000 + i64::from(self.microsecond)
    }
}

#[inline(always)]
fn number(digits: &[u8]) -> Option<u32> {
    let add = |sum, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0'));
    digits.iter().try_fold(0, add)
}

#[cfg(test)]
mod tests {
    use arrow::compute::kernels::cast_utils::string_to_datetime;
    use chrono::Utc;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(2000) })]

        #[test]
        fn a_plain_double_is_the_one_that_rust_reads(text in "-?[0-9]{0,9}[.e-]?[0-9.]{0,9}") {
            if let Some(value) = plain_double(&text) {
                prop_assert_eq!(Ok(value.to_bits()), text.parse().map(f64::to_bits));
            }
        }

        #[test]
        fn a_plain_time_is_the_one_that_arrow_reads(
            text in "[0-9]{4}-[01][0-9]-[0-3][0-9][ T][0-2][0-9]:[0-6][0-9]:[0-5][0-9](\\.[0-9]{0,6})?Z?",
        ) {
            let expected = string_to_datetime(&Utc, &text).ok().map(|it| it.timestamp_micros());
            prop_assert_eq!(PlainTime::parse(&text).map(PlainTime::microseconds), expected);
        }
    }
}
