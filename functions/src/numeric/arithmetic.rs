//! Arithmetic on integers and floats.
//!
//! A first pass computes every slot, NULL or not, with no branch. Only if it flags a slot does a
//! second pass look at the rows one by one.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use datafusion::common::{Result, internal_err};

use crate::Condition;
use crate::binding::{Input, Mode, Output, Readable, RowError};
use crate::types::{BIGINT, DOUBLE, FLOAT, INT, SMALLINT, TINYINT, sql_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Division that drops the fraction.
    Div,
    Remainder,
    /// The remainder that is not negative.
    Pmod,
}

impl Operator {
    pub(super) fn name(self) -> &'static str {
        ["add", "subtract", "multiply", "divide", "div", "remainder", "pmod"][self as usize]
    }

    pub(super) fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "div", "%", "pmod"][self as usize]
    }

    pub(super) fn divides(self) -> bool {
        !matches!(self, Self::Add | Self::Subtract | Self::Multiply)
    }
}

pub(super) fn division_by_zero(operator: Operator) -> RowError {
    let condition = match operator {
        Operator::Divide | Operator::Div => Condition::DivideByZero,
        _ => Condition::RemainderByZero,
    };
    RowError::Ansi("division by zero; use try_divide, or nullif on the divisor, for NULL".into())
        .of(condition)
}

/// The result, unless `compute` flags a slot by giving `true` with its value.
#[inline]
pub(super) fn for_all_slots<T: ArrowPrimitiveType>(
    input: &Input,
    compute: impl Fn(T::Native, T::Native) -> (T::Native, bool),
) -> Option<ArrayRef> {
    let arguments = &input.arguments;
    if arguments.iter().any(|it| it.is_constant && it.values.is_null(0)) {
        return Some(new_null_array(input.result, input.rows));
    }
    let [left, right] = [0, 1].map(|position| arguments[position].values.as_primitive::<T>());
    let mut is_flagged = false;
    let mut slot = |left, right| {
        let (value, flag) = compute(left, right);
        is_flagged |= flag;
        value
    };
    let (values, nulls): (Vec<_>, _) = if arguments[1].is_constant {
        let constant = right.value(0);
        (left.values().iter().map(|it| slot(*it, constant)).collect(), left.nulls().cloned())
    } else if arguments[0].is_constant {
        let constant = left.value(0);
        (right.values().iter().map(|it| slot(constant, *it)).collect(), right.nulls().cloned())
    } else {
        let pairs = left.values().iter().zip(right.values().iter());
        let values = pairs.map(|(left, right)| slot(*left, *right)).collect();
        (values, NullBuffer::union(left.nulls(), right.nulls()))
    };
    let values = PrimitiveArray::<T>::new(values.into(), nulls);
    (!is_flagged).then(|| Arc::new(values.with_data_type(input.result.clone())) as ArrayRef)
}

/// `compute` flags an overflow or a division by zero.
fn checked<T: ArrowPrimitiveType>(
    input: &Input,
    operator: Operator,
    compute: impl Fn(T::Native, T::Native) -> (T::Native, bool),
) -> Result<ArrayRef>
where
    T::Native: Output + Display + for<'a> Readable<'a>,
{
    if let Some(values) = for_all_slots::<T>(input, &compute) {
        return Ok(values);
    }
    let overflow = match input.result {
        &TINYINT | &SMALLINT => Condition::SmallOverflow,
        _ => Condition::Overflow,
    };
    input.map2(|left: T::Native, right: T::Native| match compute(left, right) {
        (_, true) if operator.divides() && right == T::Native::default() => {
            Err(division_by_zero(operator))
        }
        (_, true) if input.mode != Mode::Legacy => Err(RowError::Ansi(format!(
            "arithmetic overflow: {left} {} {right} does not fit {}; cast an operand to a wider \
             type",
            operator.symbol(),
            sql_name(input.result)
        ))
        .of(overflow)),
        (value, _) => Ok(value),
    })
}

/// Java computes the narrowest integers as `$wide`.
macro_rules! integers {
    ($input:ident, $operator:ident, $type:ty, $wide:ty) => {
        match $operator {
            Operator::Add => checked::<$type>($input, $operator, |left, right| {
                let sum = left.wrapping_add(right);
                (sum, (left ^ sum) & (right ^ sum) < 0)
            }),
            Operator::Subtract => checked::<$type>($input, $operator, |left, right| {
                let difference = left.wrapping_sub(right);
                (difference, (left ^ right) & (left ^ difference) < 0)
            }),
            Operator::Multiply => {
                checked::<$type>($input, $operator, |left, right| left.overflowing_mul(right))
            }
            Operator::Divide | Operator::Div => {
                checked::<$type>($input, $operator, |left, right| match right {
                    0 => (0, true),
                    _ => left.overflowing_div(right),
                })
            }
            Operator::Remainder | Operator::Pmod => {
                checked::<$type>($input, $operator, |left, right| {
                    let rest = left.checked_rem(right).unwrap_or(0);
                    if rest >= 0 || $operator == Operator::Remainder {
                        return (rest, right == 0);
                    }
                    let divisor = <$wide>::from(right);
                    (<$wide>::from(rest).wrapping_add(divisor).wrapping_rem(divisor) as _, false)
                })
            }
        }
    };
}

macro_rules! floats {
    ($input:ident, $operator:ident, $type:ty, $native:ty) => {{
        let one_nan = |value: $native| if value.is_nan() { <$native>::NAN } else { value };
        match $operator {
            Operator::Add => {
                checked::<$type>($input, $operator, |left, right| (one_nan(left + right), false))
            }
            Operator::Subtract => {
                checked::<$type>($input, $operator, |left, right| (one_nan(left - right), false))
            }
            Operator::Multiply => {
                checked::<$type>($input, $operator, |left, right| (one_nan(left * right), false))
            }
            Operator::Divide | Operator::Div => {
                checked::<$type>($input, $operator, |left, right| {
                    (one_nan(left / right), right == 0.0)
                })
            }
            Operator::Remainder | Operator::Pmod => {
                checked::<$type>($input, $operator, |left, right| {
                    let rest = left % right;
                    let is_shifted = rest < 0.0 && $operator == Operator::Pmod;
                    (one_nan(if is_shifted { (rest + right) % right } else { rest }), right == 0.0)
                })
            }
        }
    }};
}

pub(super) fn run(input: &Input, operator: Operator) -> Result<ArrayRef> {
    match *input.result {
        TINYINT => integers!(input, operator, Int8Type, i32),
        SMALLINT => integers!(input, operator, Int16Type, i32),
        INT => integers!(input, operator, Int32Type, i32),
        BIGINT => integers!(input, operator, Int64Type, i64),
        FLOAT => floats!(input, operator, Float32Type, f32),
        DOUBLE => floats!(input, operator, Float64Type, f64),
        _ => internal_err!("there is no arithmetic on {}", input.result),
    }
}
