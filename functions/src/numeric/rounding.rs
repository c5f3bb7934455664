//! `round`, `bround`, `ceil` and `floor`. A double is rounded by its shortest decimal digits.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, i256};
use datafusion::common::{Result, ScalarValue};

use super::elementary::named;
use super::signs::number;
use crate::Condition;
use crate::binding::{Call, Input, Mode, Output, Readable, Registry, RowError, Value};
use crate::cast::decimals::{Unscaled, exact_power, plain_text, round_quickly};
use crate::cast::double_text;
use crate::types::{
    BIGINT, DOUBLE, FLOAT, INT, MAX_PRECISION, SMALLINT, STRING, TINYINT, as_decimal, sql_name,
};

#[derive(Clone, Copy)]
enum Rounding {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

pub(super) fn register(registry: &mut Registry) {
    registry.kernel("round", |input| run(input, Rounding::HalfUp));
    registry.kernel("bround", |input| run(input, Rounding::HalfEven));
    registry.kernel("ceil", |input| run(input, Rounding::Ceiling));
    registry.kernel("floor", |input| run(input, Rounding::Floor));
    registry.kernel("ceil_double", |input| to_bigints(input, f64::ceil));
    registry.kernel("floor_double", |input| to_bigints(input, f64::floor));
    registry.function("round bround", |call| {
        call.expect_count(1..=2)?;
        call.default(1, 0);
        let [value, places] = call.take()?;
        to_places(call, call.name, number(call, value)?, places)
    });
    registry.function("ceil ceiling", |call| towards(call, "ceil"));
    registry.function("floor", |call| towards(call, "floor"));
}

fn towards(call: &mut Call, kernel: &str) -> Result<Value> {
    call.expect_count(1..=2)?;
    if call.arguments.len() == 2 {
        let [value, places] = call.take()?;
        let value = match value.data_type {
            FLOAT => call.cast(value, &DataType::Decimal128(14, 7))?,
            DOUBLE => call.cast(value, &DataType::Decimal128(30, 15))?,
            DataType::Decimal256(..) => value,
            STRING | DataType::Null => call.cast(value, &DataType::Decimal128(38, 18))?,
            _ => match as_decimal(&value.data_type) {
                Some((precision, scale)) => {
                    call.cast(value, &DataType::Decimal128(precision, scale))?
                }
                None => return call.wrong_type(&value, "a number"),
            },
        };
        return to_places(call, kernel, value, places);
    }
    let [value] = call.take()?;
    let rounded = match value.data_type {
        DataType::Decimal128(_, 0) | BIGINT => value,
        _ if value.data_type.is_decimal() => to_places(call, kernel, value, Value::literal(0))?,
        _ => call.kernel(&format!("{kernel}_double"), [call.coerce(value, &DOUBLE)?], BIGINT)?,
    };
    let name = if call.name == "ceiling" { call.name.into() } else { kernel.to_uppercase() };
    Ok(rounded.named(named(call, &name)))
}

/// The places must be a constant only for a decimal, whose type depends on them.
fn to_places(call: &Call, kernel: &str, value: Value, places: Value) -> Result<Value> {
    let places = call.coerce(places, &INT)?;
    let digits = |precision: u8, scale: i8, most: u8| -> Result<(u8, i8)> {
        let wanted = match call.constant(&places)? {
            ScalarValue::Int32(Some(wanted)) => i64::from(wanted),
            _ => 0,
        };
        // Rounding up may add a digit.
        let whole = (i64::from(precision) - i64::from(scale) + 1).max(1 - wanted);
        let scale = wanted.min(scale.into()).max(0);
        Ok(((whole + scale).min(most.into()) as u8, scale as i8))
    };
    let result = match value.data_type {
        DataType::Decimal128(precision, scale) => {
            let (precision, scale) = digits(precision, scale, MAX_PRECISION)?;
            DataType::Decimal128(precision, scale)
        }
        DataType::Decimal256(precision, scale) => {
            let (precision, scale) = digits(precision, scale, DECIMAL256_MAX_PRECISION)?;
            DataType::Decimal256(precision, scale)
        }
        _ => value.data_type.clone(),
    };
    call.kernel(kernel, [value, places], result)
}

fn run(input: &Input, rounding: Rounding) -> Result<ArrayRef> {
    macro_rules! integers {
        ($native:ty) => {
            input.map2(|value: $native, places: i32| {
                let dropped = places.min(0).saturating_neg();
                let rounded = rounding.drop_digits(i128::from(value), dropped).shift(dropped);
                let fits = |it: &i128| input.mode == Mode::Legacy || *it as $native as i128 == *it;
                let rounded = rounded.filter(fits).map(|it| it as $native);
                rounded.ok_or_else(|| overflow(input, value.to_string()))
            })
        };
    }
    match *input.arguments[0].values.data_type() {
        TINYINT => integers!(i8),
        SMALLINT => integers!(i16),
        INT => integers!(i32),
        BIGINT => integers!(i64),
        FLOAT => input.map2(|x: f32, places: i32| rounding.double(x.into(), places) as f32),
        DataType::Decimal128(_, scale) => decimals::<i128>(input, rounding, scale),
        DataType::Decimal256(_, scale) => decimals::<i256>(input, rounding, scale),
        _ => input.map2(|x: f64, places: i32| rounding.double(x, places)),
    }
}

/// NaN gives 0. With ANSI mode off, a double beyond a BIGINT gives the nearest one.
fn to_bigints(input: &Input, round: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let range = i64::MIN as f64..i64::MAX as f64;
    input.map(|x: f64| match range.contains(&x) || x.is_nan() || input.mode == Mode::Legacy {
        true => Ok(round(x) as i64),
        false => Err(overflow(input, double_text(x))),
    })
}

fn overflow(input: &Input, value: String) -> RowError {
    let result = sql_name(input.result);
    RowError::Always(format!("arithmetic overflow: {value} does not fit {result} once rounded")).of(
        if input.result.is_decimal() { Condition::DecimalOverflow } else { Condition::Overflow },
    )
}

fn decimals<N>(input: &Input, rounding: Rounding, scale: i8) -> Result<ArrayRef>
where
    N: Unscaled + Output + for<'a> Readable<'a>,
{
    let (precision, to_scale) = as_decimal(input.result).unwrap_or_default();
    input.map2(|value: N, places: i32| {
        let places = places.clamp(-1000, scale.into());
        let kept = rounding.drop_digits(value, i32::from(scale) - places);
        let rounded = kept.shift(i32::from(to_scale) - places).filter(|it| it.fits(precision));
        rounded.ok_or_else(|| overflow(input, plain_text(value, scale)))
    })
}

impl Rounding {
    /// Divides by ten to the power of `count`, which is not negative.
    #[inline]
    fn drop_digits<N: Unscaled>(self, value: N, count: i32) -> N {
        let (kept, rest, to_half) = match N::power_of_ten(count.unsigned_abs()) {
            Some(power) => {
                let kept = value.div_wrapping(power);
                let rest = value.sub_wrapping(kept.mul_wrapping(power));
                (kept, rest, rest.magnitude().cmp(&power.sub_wrapping(rest.magnitude())))
            }
            None => (N::ZERO, value, Ordering::Less),
        };
        let goes_away_from_zero = match self {
            Self::HalfUp => to_half.is_ge(),
            Self::HalfEven => to_half.is_gt() || to_half.is_eq() && kept.low_bits() & 1 == 1,
            Self::Ceiling => rest > N::ZERO,
            Self::Floor => rest < N::ZERO,
        };
        match goes_away_from_zero {
            true if rest < N::ZERO => kept.sub_wrapping(N::ONE),
            true => kept.add_wrapping(N::ONE),
            false => kept,
        }
    }

    /// For the roundings to the nearest. The result is never -0.0.
    fn double(self, value: f64, places: i32) -> f64 {
        if let Some((nearest, power)) = round_quickly(value, places).zip(exact_power(places)) {
            return nearest as f64 / power;
        }
        let by_digits = || {
            let text = format!("{value:e}");
            let (number, exponent) = text.split_once('e')?;
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits: i128 = [whole, fraction].concat().parse().ok()?;
            let scale = fraction.len() as i32 - exponent.parse::<i32>().ok()?;
            let places = places.clamp(-1000, scale);
            format!("{}e{}", self.drop_digits(digits, scale - places), -places).parse().ok()
        };
        by_digits().unwrap_or(if value.is_nan() { f64::NAN } else { value })
    }
}
