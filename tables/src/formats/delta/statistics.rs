//! The statistics of a data file in a Delta log.
//!
//! Writers cut and round the bounds in several ways, so each is widened until it is sure to hold.
//! One that does not parse as its column's type is not used. Bounds and the two null counts that
//! we use, none and all, stay true when a deletion vector removes rows.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use datafusion::common::ScalarValue;
use serde_json::Value;

use crate::pruning::{ColumnStatistics, StatisticsColumn};

/// Timestamps are cut to milliseconds.
const CUT_MICROSECONDS: i64 = 999;

/// A bound of a double may be the shortest spelling of a float, if the column has been widened.
const FLOAT_ERROR: f64 = 2.0 * f32::EPSILON as f64;

/// delta-rs turns a decimal into a double, in several steps that each round.
const DECIMAL_ERROR: f64 = 1e-14;

/// Earlier values may be stored in Spark's legacy calendar, which the bounds need not be in.
const FIRST_SURE_YEAR: i32 = 1901;

/// Until this year some time zones had offsets with seconds, which Spark leaves out of a bound.
const FIRST_YEAR_OF_WHOLE_MINUTES: i32 = 1973;

#[derive(Debug, Clone, Default)]
pub(super) struct FileStatistics {
    /// Deleted ones included.
    pub rows: Option<u64>,
    /// As the log has them. They are parsed only if a filter can use them.
    pub json: Option<Box<str>>,
    /// They may be from a checkpoint's struct. Spark stores its instants as INT96, which the kernel
    /// wraps around outside the years 1677 to 2262.
    pub may_wrap_instants: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower = -1,
    Upper = 1,
}

impl FileStatistics {
    /// What is known of each of `columns`. `paths` has the physical path of each.
    pub(super) fn of(
        &self,
        columns: &[StatisticsColumn],
        paths: &[Option<Vec<&str>>],
    ) -> Vec<ColumnStatistics> {
        let parsed = self.json.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let parsed: Value = parsed.unwrap_or_default();
        let statistics = |(column, path): (&StatisticsColumn, &Option<Vec<&str>>)| {
            let Some(path) = path else { return ColumnStatistics::UNKNOWN };
            let find = |kind: &str| path.iter().fold(&parsed[kind], |parent, field| &parent[field]);
            let mut min = bound(find("minValues"), &column.data_type, Side::Lower);
            let mut max = bound(find("maxValues"), &column.data_type, Side::Upper);
            // A NaN that got into one bound may have spoilt the other.
            let is_spoilt = column.data_type.is_floating() && (min.is_none() || max.is_none());
            let is_instant = matches!(column.data_type, DataType::Timestamp(_, Some(_)));
            if is_spoilt || is_instant && self.may_wrap_instants {
                (min, max) = (None, None);
            }
            let nulls = find("nullCount").as_u64();
            ColumnStatistics {
                min,
                max,
                may_have_nulls: nulls != Some(0),
                may_have_values: nulls.is_none() || nulls != self.rows,
            }
        };
        columns.iter().zip(paths).map(statistics).collect()
    }
}

fn bound(value: &Value, data_type: &DataType, side: Side) -> Option<ScalarValue> {
    use DataType::*;
    Some(match data_type {
        Boolean => value.as_bool()?.into(),
        Int8 => i8::try_from(value.as_i64()?).ok()?.into(),
        Int16 => i16::try_from(value.as_i64()?).ok()?.into(),
        Int32 => i32::try_from(value.as_i64()?).ok()?.into(),
        Int64 => value.as_i64()?.into(),
        Float32 => (float_bound(value, side)? as f32).into(),
        Float64 => float_bound(value, side)?.into(),
        Decimal128(precision, scale) => {
            let unscaled = decimal_bound(value, *precision, *scale, side)?;
            ScalarValue::Decimal128(Some(unscaled), *precision, *scale)
        }
        Utf8 | Utf8View => text_bound(value.as_str()?, side).into(),
        Date32 => {
            let date: NaiveDate = value.as_str()?.parse().ok()?;
            ScalarValue::Date32(Some((date.year() > 1582).then(|| date.to_epoch_days())?))
        }
        Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = timestamp_micros(value.as_str()?, zone.is_some())?;
            // A writer may have cut a time before 1970 towards zero, which is upwards.
            let margin = if side == Side::Upper || micros <= 0 { CUT_MICROSECONDS } else { 0 };
            ScalarValue::TimestampMicrosecond(Some(micros + side as i64 * margin), zone.clone())
        }
        _ => return None,
    })
}

fn float_bound(value: &Value, side: Side) -> Option<f64> {
    let value = value.as_f64()?;
    let margin = value.abs() * FLOAT_ERROR + f64::from(f32::MIN_POSITIVE);
    Some(value + f64::from(side as i8) * margin)
}

fn decimal_bound(value: &Value, precision: u8, scale: i8, side: Side) -> Option<i128> {
    // delta-rs clamps a decimal with no fraction to 64 bits.
    if matches!(value.as_i64(), Some(i64::MIN | i64::MAX)) {
        return None;
    }
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    let unscaled = (number * 10f64.powi(scale.into())).round();
    let widened = unscaled + f64::from(side as i8) * (unscaled.abs() * DECIMAL_ERROR).floor();
    (widened.abs() < 10f64.powi(precision.into())).then_some(widened as i128)
}

/// Either bound may be just the start of a value. Some writers add a high character to an upper
/// bound that they have cut, but not always one that is high enough. Spark may cut between two
/// surrogates, and then writes the first as `?`.
fn text_bound(text: &str, side: Side) -> &str {
    match side {
        Side::Lower => text.trim_end_matches('\u{fffd}'),
        Side::Upper => text.trim_end_matches(['?', '\u{7f}', '\u{fffd}', char::MAX]),
    }
}

/// An instant needs an offset, and a local time must have none but UTC's.
fn timestamp_micros(text: &str, is_instant: bool) -> Option<i64> {
    let time = match DateTime::parse_from_rfc3339(text) {
        Ok(time) if time.offset().local_minus_utc() == 0 => time.naive_utc(),
        Ok(time) if is_instant && time.year() >= FIRST_YEAR_OF_WHOLE_MINUTES => time.naive_utc(),
        Err(_) if !is_instant => text.replacen(' ', "T", 1).parse::<NaiveDateTime>().ok()?,
        _ => return None,
    };
    (time.year() >= FIRST_SURE_YEAR).then(|| time.and_utc().timestamp_micros())
}
