//! What `to_json` and its kin share: the text of a value that has no parts.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use datafusion::common::{Result, plan_err};

use super::times::TimeWriter;
use crate::binding::{Call, Mode, Value};
use crate::cast::{decimal_text, double_text, float_text};
use crate::types::{
    self, BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, SMALLINT, STRING, TIMESTAMP_NTZ,
    TINYINT,
};

/// The text of an interval depends on its units, which a nested type does not keep.
pub(super) fn check_printable(call: &Call, value: &Value) -> Result<()> {
    let is_unknown = |it: &DataType| {
        let is_plain = matches!(*it, DataType::Null | BOOLEAN | STRING | BINARY)
            || matches!(it, DataType::Decimal128(..))
            || it.is_integer()
            || it.is_floating()
            || types::is_datetime(it);
        !is_plain && !matches!(it, DataType::List(_) | DataType::Map(..) | DataType::Struct(_))
    };
    match types::contains(&value.data_type, &is_unknown) {
        true => plan_err!(
            "{} of {} is not supported; cast its intervals and times to STRING",
            call.name,
            value.type_name()
        ),
        false => Ok(()),
    }
}

pub(super) fn is_null(values: &dyn Array, row: usize) -> bool {
    values.is_null(row) || values.data_type().is_null()
}

/// The positions of one row's elements or entries.
pub(super) fn items(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub(super) fn write_integer(out: &mut String, value: impl Into<i64>) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{}", value.into());
}

/// Writes a string, a boolean, a number, a date or a timestamp, with no quotes.
pub(super) fn write_plain(out: &mut String, values: &dyn Array, row: usize, times: &TimeWriter) {
    let time = || values.as_primitive::<TimestampMicrosecondType>().value(row);
    match *values.data_type() {
        STRING => out.push_str(values.as_string_view().value(row)),
        BOOLEAN => out.push_str(if values.as_boolean().value(row) { "true" } else { "false" }),
        TINYINT => write_integer(out, values.as_primitive::<Int8Type>().value(row)),
        SMALLINT => write_integer(out, values.as_primitive::<Int16Type>().value(row)),
        INT => write_integer(out, values.as_primitive::<Int32Type>().value(row)),
        BIGINT => write_integer(out, values.as_primitive::<Int64Type>().value(row)),
        FLOAT => out.push_str(&float_text(values.as_primitive::<Float32Type>().value(row))),
        DOUBLE => out.push_str(&double_text(values.as_primitive::<Float64Type>().value(row))),
        DataType::Decimal128(_, scale) => {
            // A small one has an exponent, even in ANSI mode.
            let unscaled = values.as_primitive::<Decimal128Type>().value(row);
            out.push_str(&decimal_text(unscaled, scale, Mode::Legacy));
        }
        DATE => times.date.write_date(out, values.as_primitive::<Date32Type>().value(row)),
        TIMESTAMP_NTZ => times.local_time.write_local_time(out, time()),
        DataType::Timestamp(..) => times.instant.write_instant(out, time()),
        _ => {}
    }
}
