//! Counts, sums and averages.
//!
//! DataFusion's sums of integers and decimals wrap around. So they are given a type that no number
//! of rows can fill, and the total is checked. Only a total that does not fit is an overflow,
//! whatever the order of the rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal256Array};
use arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, DecimalType, i256,
};
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{Expr, cast};

use super::bytes::{key_bytes, normalised, with_one_nan};
use super::clauses::{Clauses, as_double};
use super::fold::{Fold, Reader, Writer, map_results};
use super::wide_sum;
use crate::Condition;
use crate::binding::{Call, Context, Input, Mode, Registry, RowError, Value};
use crate::types::{self, BIGINT, CALENDAR_INTERVAL, DAY_TIME, DOUBLE, MAX_PRECISION, YEAR_MONTH};

/// 2^63 values of this many digits fit in 128 bits.
const SAFE_IN_128_BITS: u8 = 19;
/// 2^63 values of this many digits fit in 256 bits.
const SAFE_IN_256_BITS: u8 = 57;
/// Integers and intervals are added as this.
const WHOLE: DataType = DataType::Decimal128(SAFE_IN_128_BITS, 0);
/// Spark computes an average of decimals as a double if it has no more digits than this.
const DIGITS_OF_DOUBLE: u8 = 15;

pub(super) fn register(registry: &mut Registry) {
    registry.aggregate("count", &[], count);
    registry.aggregate("count_if", &[], |call, clauses| {
        let [condition] = call.take()?;
        clauses.only_where(call.condition(condition)?.expr)?.count(Value::literal(1_i64))
    });
    registry.aggregate("sum try_sum", &[], sum);
    registry.aggregate("avg mean try_avg", &[], |call, clauses| {
        let [value] = call.take()?;
        average(call, clauses, value)
    });
    registry.kernel("interval_units", |input| match input.arguments[0].values.data_type() {
        &YEAR_MONTH => input.map(|months: i32| i128::from(months)),
        _ => input.map(|micros: i64| i128::from(micros)),
    });
    registry.kernel("checked_total", checked_total);
    registry.kernel("exact_average", exact_average);
    registry.kernel("double_sum", |input| map_results(input, |mut it| one_nan(it.double())));
    registry.kernel("double_average", |input| {
        map_results(input, |mut it| one_nan(it.double() / it.double()))
    });
}

pub(super) fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

fn count(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    call.expect_count(1..)?;
    let mut values = call.take_all();
    let own = types::canonical(&values[0].data_type);
    if clauses.is_distinct && (values.len() > 1 || own.is_nested() || own.is_null()) {
        return clauses.count(key_bytes(call, values, false)?);
    } else if clauses.is_distinct && own.is_floating() {
        return clauses.count(normalised(call, call.canonical(values.remove(0))?)?);
    }
    let is_present = |it: &Value| it.expr.as_literal().is_some_and(|it| !it.is_null());
    match values.len() {
        // In this form, DataFusion counts rows without reading them.
        1 if is_present(&values[0]) && !clauses.is_distinct => clauses.count(Value::literal(1_i64)),
        1 => clauses.count(values.remove(0)),
        _ => count_complete(clauses, values),
    }
}

/// The number of rows in which none of `values` is NULL.
pub(super) fn count_complete(clauses: &Clauses, values: Vec<Value>) -> Result<Value> {
    let present = values.into_iter().map(|it| it.expr.is_not_null()).reduce(Expr::and);
    clauses.only_where(present.unwrap_or_default())?.count(Value::literal(1_i64))
}

/// The context in which a total is checked.
fn checking(call: &Call) -> Context {
    call.in_mode(if call.name.starts_with("try_") { Mode::Try } else { call.mode })
}

/// A decimal type with more digits, as far as its width allows.
fn longer(decimal: &DataType, digits: u8, places: i8) -> Option<DataType> {
    let (make, precision, scale, most): (fn(u8, i8) -> DataType, _, _, _) = match *decimal {
        DataType::Decimal128(p, s) => (DataType::Decimal128, p, s, MAX_PRECISION),
        DataType::Decimal256(p, s) => (DataType::Decimal256, p, s, DECIMAL256_MAX_PRECISION),
        _ => return None,
    };
    Some(make(most.min(precision + digits), (most as i8).min(scale + places)))
}

fn sum(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let [value] = call.take()?;
    let result = match &value.data_type {
        &CALENDAR_INTERVAL => return clauses.apply(sum_udaf(), [value]),
        &(YEAR_MONTH | DAY_TIME) => value.data_type.clone(),
        integer if integer.is_integer() => BIGINT,
        other => match longer(other, 10, 0) {
            Some(decimal) => decimal,
            None => return of_doubles(call, clauses, value, false),
        },
    };
    let interval_fields = value.interval_fields;
    let total = exact_sum(call, clauses, addend(call, value)?)?;
    let mut total = checking(call).kernel("checked_total", [total], result)?;
    total.interval_fields = interval_fields;
    Ok(total)
}

pub(super) fn average(call: &Call, clauses: &Clauses, value: Value) -> Result<Value> {
    let result = match &value.data_type {
        &(YEAR_MONTH | DAY_TIME) => value.data_type.clone(),
        other => match longer(other, 4, 4) {
            Some(decimal) => decimal,
            None => return of_doubles(call, clauses, value, true),
        },
    };
    if value.expr.is_volatile() && clauses.is_distinct {
        return plan_err!("{} with DISTINCT needs a value that is not random", call.name);
    }
    let value = addend(call, value)?;
    let mut total = exact_sum(call, clauses, value.clone())?;
    if types::is_interval(&result) {
        // As in Spark, the total must fit an interval too.
        total = addend(call, checking(call).kernel("checked_total", [total], result.clone())?)?;
    }
    checking(call).kernel("exact_average", [total, clauses.count(value)?], result)
}

fn of_doubles(call: &Call, clauses: &Clauses, value: Value, is_average: bool) -> Result<Value> {
    if value.data_type == BIGINT && clauses.is_distinct {
        // Distinct integers may be the same double.
        let value = addend(call, value)?;
        let parts = [exact_sum(call, clauses, value.clone())?, clauses.count(value)?];
        return call.kernel("exact_average", parts, DOUBLE);
    }
    let mut value = match value.data_type == types::timestamp() {
        true => call.cast(value, &DOUBLE)?,
        false => as_double(call, value)?,
    };
    if clauses.is_distinct {
        value = normalised(call, value)?;
    }
    if clauses.over.is_some() {
        let kernel = if is_average { "double_average" } else { "double_sum" };
        return call.kernel(kernel, [clauses.fold::<DoubleSum>([value])?], DOUBLE);
    }
    with_one_nan(call, clauses.apply(if is_average { avg_udaf() } else { sum_udaf() }, [value])?)
}

/// An integer, an interval or a decimal, as a decimal.
fn addend(call: &Call, value: Value) -> Result<Value> {
    match value.data_type {
        YEAR_MONTH | DAY_TIME => call.kernel("interval_units", [value], WHOLE),
        DataType::Decimal128(..) | DataType::Decimal256(..=SAFE_IN_256_BITS, _) => Ok(value),
        // No wider type is left, so the values themselves are checked.
        DataType::Decimal256(_, scale) => {
            let safe = DataType::Decimal256(SAFE_IN_256_BITS, scale);
            call.in_mode(Mode::Ansi).kernel("checked_total", [value], safe)
        }
        _ => Ok(Value::new(cast(value.expr, WHOLE), WHOLE)),
    }
}

/// The total may have more digits than its type says.
fn exact_sum(call: &Call, clauses: &Clauses, value: Value) -> Result<Value> {
    if clauses.is_distinct && clauses.over.as_ref().is_some_and(|it| it.slides()) {
        return plan_err!("{} with DISTINCT is not supported over a frame that moves", call.name);
    }
    match value.data_type {
        DataType::Decimal128(precision, scale) if precision > SAFE_IN_128_BITS => {
            if !clauses.is_distinct {
                return clauses.apply(wide_sum::function(), [value]);
            }
            let wide = DataType::Decimal256(precision, scale);
            clauses.apply(sum_udaf(), [Value::new(cast(value.expr, wide.clone()), wide)])
        }
        _ => clauses.apply(sum_udaf(), [value]),
    }
}

/// The unscaled totals of the first argument, and their scale.
fn totals(input: &Input) -> Result<(Decimal256Array, i8)> {
    let totals = input.array(0)?;
    Ok(match totals.as_primitive_opt::<Decimal128Type>() {
        Some(narrow) => (narrow.unary(i256::from_i128), narrow.scale()),
        None => {
            let wide = totals.as_primitive::<Decimal256Type>();
            (wide.clone(), wide.scale())
        }
    })
}

fn checked_total(input: &Input) -> Result<ArrayRef> {
    if let (Some(narrow), &DataType::Decimal128(precision, scale)) =
        (input.array(0)?.as_primitive_opt::<Decimal128Type>(), input.result)
        && narrow
            .values()
            .iter()
            .all(|it| Decimal128Type::is_valid_decimal_precision(*it, precision))
    {
        return Ok(Arc::new(narrow.clone().with_precision_and_scale(precision, scale)?));
    }
    fit(input, totals(input)?.0.iter())
}

/// The result from its unscaled values, which may be too large for its type.
fn fit(input: &Input, mut values: impl Iterator<Item = Option<i256>>) -> Result<ArrayRef> {
    let overflow = |value: i256| {
        match *input.result {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            RowError::Ansi(format!(
                "decimal overflow: {} does not fit decimal({precision}, {scale}); cast the values \
                 to a smaller scale, or to double",
                Decimal256Type::format_decimal(value, u8::MAX, scale)
            )).of(Condition::DecimalOverflow)
        }
        BIGINT => RowError::Ansi(format!(
            "integer overflow: the sum {value} does not fit BIGINT; use try_sum, or cast the values \
             to a decimal"
        )).of(Condition::Overflow),
        _ => RowError::Always("the sum of the intervals overflows; use try_sum".into()),
    }
    };
    let mut next = |_| values.next().flatten();
    let in_digits = |value: i256, precision| {
        let fits = Decimal256Type::is_valid_decimal_precision(value, precision);
        if fits { Ok(value) } else { Err(overflow(value)) }
    };
    let narrow = |value: i256| value.to_i128().and_then(|it| i64::try_from(it).ok());
    match *input.result {
        DataType::Decimal128(precision, _) => {
            input.build(|row| next(row).map(|it| in_digits(it, precision).map(i256::as_i128)))
        }
        DataType::Decimal256(precision, scale) => {
            let checked =
                (0..input.rows).map(|row| match next(row).map(|it| in_digits(it, precision)) {
                    Some(Err(error)) => input.tolerate(error).map(|()| None),
                    value => Ok(value.and_then(Result::ok)),
                });
            let checked = checked.collect::<Result<Decimal256Array>>()?;
            Ok(Arc::new(checked.with_precision_and_scale(precision, scale)?))
        }
        BIGINT if input.mode == Mode::Legacy => {
            input.build(|row| next(row).map(|it| it.as_i128() as i64))
        }
        YEAR_MONTH => input.build(|row| {
            next(row).map(|it| {
                narrow(it).and_then(|it| i32::try_from(it).ok()).ok_or_else(|| overflow(it))
            })
        }),
        _ => input.build(|row| next(row).map(|it| narrow(it).ok_or_else(|| overflow(it)))),
    }
}

/// Takes totals and counts. A half is rounded away from zero.
fn exact_average(input: &Input) -> Result<ArrayRef> {
    let ((totals, scale), counts) = (totals(input)?, input.column::<i64>(1)?);
    let mut parts = totals
        .iter()
        .enumerate()
        .map(|(row, total)| total.zip(counts.get(row).filter(|it| *it > 0)));
    if *input.result == DOUBLE {
        let divide = |(total, count): (i256, i64)| total.as_i128() as f64 / count as f64;
        return input.build(|_| parts.next().flatten().map(divide));
    }
    let (precision, result_scale) = types::as_decimal(input.result).unwrap_or((u8::MAX, scale));
    let shift = 10_i128.pow(result_scale.abs_diff(scale).into());
    let divide = |(total, count): (i256, i64)| {
        let (size, divisor) = (total.wrapping_abs(), i128::from(count));
        let (whole, rest) = match size.to_i128() {
            Some(size) => (i256::from_i128(size / divisor), size % divisor),
            None => (size / i256::from(count), (size % i256::from(count)).as_i128()),
        };
        let (places, rest) = (rest * shift / divisor, rest * shift % divisor);
        let below = whole * i256::from_i128(shift) + i256::from_i128(places);
        let rounds_up = match (2 * rest).cmp(&divisor) {
            // Spark's double may fall just short of the half.
            std::cmp::Ordering::Equal if precision <= DIGITS_OF_DOUBLE => {
                let double = size.as_i128() as f64 / count as f64 / 10_f64.powi(scale.into());
                double >= (below.as_i128() as f64 + 0.5) / 10_f64.powi(result_scale.into())
            }
            order => order.is_ge(),
        };
        let rounded = below + i256::from(i64::from(rounds_up));
        if total.is_negative() { -rounded } else { rounded }
    };
    fit(input, parts.map(|it| it.map(divide)))
}

/// The sum of doubles in a window, where the order of the additions and the leaving rows matter.
#[derive(Debug, Clone, Default)]
pub(super) struct DoubleSum {
    total: f64,
    count: f64,
}

impl Fold for DoubleSum {
    const NAME: &str = "batchctl_double_sum";

    fn add(&mut self, value: &[u8], _: &[u8]) {
        self.total += Reader(value).double();
        self.count += 1.0;
    }

    fn merge(&mut self, mut state: Reader) {
        self.total += state.double();
        self.count += state.double();
    }

    fn save(&self, state: &mut Vec<u8>) {
        if self.count > 0.0 {
            state.doubles(&[self.total, self.count]);
        }
    }
}
