//! `negative`, `positive` and `abs`.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};
use datafusion::common::Result;

use crate::Condition;
use crate::binding::{Call, Input, Mode, Registry, RowError, Value};
use crate::cast::decimals::Unscaled;
use crate::types::{BIGINT, DOUBLE, FLOAT, INT, SMALLINT, STRING, TINYINT, is_interval, sql_name};

pub(super) fn register(registry: &mut Registry) {
    registry.kernel("negative", |input| negate(input, true));
    registry.kernel("abs", |input| negate(input, false));
    // `unary_minus` is the operator, which differs only in the name of its column.
    registry.function("negative unary_minus abs", |call| {
        let [value] = call.take()?;
        let (function, name) = match call.name {
            "unary_minus" => ("negative", format!("(- {})", value.name)),
            other => (other, call.column_name()),
        };
        if is_interval(&value.data_type) {
            return Ok(call.call(&format!("datetime_{function}"), [value])?.named(name));
        }
        let value = number(call, value)?;
        let result = value.data_type.clone();
        Ok(call.kernel(function, [value], result)?.named(name))
    });
    registry.function("positive", |call| {
        let [value] = call.take()?;
        let name = format!("(+ {})", value.name);
        Ok(if is_interval(&value.data_type) { value } else { number(call, value)? }.named(name))
    });
}

/// An argument that may be a number of any type. Text is read as a double.
pub(super) fn number(call: &Call, value: Value) -> Result<Value> {
    match &value.data_type {
        &STRING | DataType::Null => call.cast(value, &DOUBLE),
        other if other.is_numeric() => Ok(value),
        _ => call.wrong_type(&value, "a number"),
    }
}

/// Changes the sign of all values, or else only of the negative ones.
fn negate(input: &Input, all: bool) -> Result<ArrayRef> {
    macro_rules! integers {
        ($native:ty) => {
            input.map(|value: $native| match value.overflowing_neg() {
                (_, true) if input.mode != Mode::Legacy => Err(RowError::Ansi(format!(
                    "arithmetic overflow: -({value}) does not fit {}; cast it to a wider type",
                    sql_name(input.result)
                ))
                .of(Condition::Overflow)),
                (negated, _) => Ok(if all || value < 0 { negated } else { value }),
            })
        };
    }
    match *input.result {
        TINYINT => integers!(i8),
        SMALLINT => integers!(i16),
        INT => integers!(i32),
        BIGINT => integers!(i64),
        FLOAT => input.map(|it: f32| if all && !it.is_nan() { -it } else { it.abs() }),
        DOUBLE => input.map(|it: f64| if all && !it.is_nan() { -it } else { it.abs() }),
        DataType::Decimal256(..) => {
            input.map(|it: i256| if all { it.wrapping_neg() } else { it.magnitude() })
        }
        _ => input.map(|it: i128| if all { it.wrapping_neg() } else { it.magnitude() }),
    }
}
