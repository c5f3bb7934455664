//! Arithmetic on decimals. A result is exact before it is rounded to its scale, a half away from zero.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Decimal128Type, i256};
use datafusion::common::Result;

use super::arithmetic::{Operator, division_by_zero, for_all_slots};
use crate::Condition;
use crate::binding::{Input, Mode, Output, Readable, RowError};
use crate::cast::decimals::{Unscaled, plain_text};
use crate::types::{MAX_PRECISION, as_decimal, name_of};

/// An operator with the scales of its operands and the type of its result.
struct Operation {
    operator: Operator,
    left_scale: i32,
    right_scale: i32,
    precision: u8,
    scale: i32,
}

pub(super) fn run(input: &Input, operator: Operator) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|position| input.arguments[position].values.data_type());
    let scale_of = |it| as_decimal(it).map_or(0, |(_, scale)| scale.into());
    let operation = Operation {
        operator,
        left_scale: scale_of(left),
        right_scale: scale_of(right),
        precision: as_decimal(input.result).map_or(0, |(precision, _)| precision),
        scale: scale_of(input.result),
    };
    if matches!(left, DataType::Decimal256(..)) {
        return operation.by_row(input, |left: i256, right| operation.compute(left, right));
    } else if let Some(values) = operation.without_rounding(input) {
        return Ok(values);
    }
    operation.by_row(input, |left: i128, right| {
        let in_256_bits = || operation.compute(i256::from_i128(left), i256::from_i128(right));
        operation.compute(left, right).or_else(|| in_256_bits()?.to_i128())
    })
}

impl Operation {
    /// The common cases, in tight loops. Below the greatest precision, the type holds any result.
    fn without_rounding(&self, input: &Input) -> Option<ArrayRef> {
        let always_fits = self.precision < MAX_PRECISION;
        let is_long = |value: i128| i128::from(value as i64) != value;
        // Two such factors have a product of 38 digits at most.
        let product = |left: i128, right: i128| i128::from(left as i64) * i128::from(right as i64);
        let factor = |scale: i32| i128::power_of_ten((self.scale - scale).try_into().ok()?);
        if self.operator == Operator::Multiply && self.scale == self.left_scale + self.right_scale {
            return match always_fits {
                true => slots(input, |left, right| (left.wrapping_mul(right), false)),
                false => slots(input, |left, right| {
                    (product(left, right), is_long(left) | is_long(right))
                }),
            };
        }
        let (left_factor, right_factor) = match self.operator {
            Operator::Add => (factor(self.left_scale)?, factor(self.right_scale)?),
            Operator::Subtract => (factor(self.left_scale)?, -factor(self.right_scale)?),
            _ => return None,
        };
        // A sum that wraps has more than 38 digits too.
        let checked = |sum: i128| (sum, !sum.fits(MAX_PRECISION));
        match (left_factor, right_factor, always_fits) {
            (1, 1, true) => slots(input, |left, right| (left.wrapping_add(right), false)),
            (1, -1, true) => slots(input, |left, right| (left.wrapping_sub(right), false)),
            (_, _, true) => slots(input, |left, right| {
                let terms = (left.wrapping_mul(left_factor), right.wrapping_mul(right_factor));
                (terms.0.wrapping_add(terms.1), false)
            }),
            (1, 1, false) => slots(input, |left, right| checked(left.wrapping_add(right))),
            (1, -1, false) => slots(input, |left, right| checked(left.wrapping_sub(right))),
            _ if is_long(left_factor) || is_long(right_factor) => None,
            _ => slots(input, |left, right| {
                let sum = product(left, left_factor).wrapping_add(product(right, right_factor));
                (sum, is_long(left) | is_long(right))
            }),
        }
    }

    /// The result at its scale. `None` if a step does not fit `N`. No divisor is zero.
    #[inline]
    fn compute<N: Unscaled>(&self, left: N, right: N) -> Option<N> {
        let common = self.left_scale.max(self.right_scale);
        let aligned =
            || left.shift(common - self.left_scale).zip(right.shift(common - self.right_scale));
        let (exact, scale) = match self.operator {
            Operator::Multiply => {
                (left.mul_checked(right).ok()?, self.left_scale + self.right_scale)
            }
            Operator::Divide => {
                let shift = self.scale - self.left_scale + self.right_scale;
                return Some(left.shift(shift)?.divide_rounding(right));
            }
            Operator::Div => return aligned().map(|(left, right)| left.div_wrapping(right)),
            Operator::Add => aligned().map(|it| it.0.add_checked(it.1))?.ok().zip(Some(common))?,
            Operator::Subtract => {
                aligned().map(|it| it.0.sub_checked(it.1))?.ok().zip(Some(common))?
            }
            Operator::Remainder | Operator::Pmod => {
                let (left, right) = aligned()?;
                let rest = left.mod_wrapping(right);
                let is_shifted = self.operator == Operator::Pmod && rest < N::ZERO;
                (
                    if is_shifted && right > N::ZERO { rest.add_wrapping(right) } else { rest },
                    common,
                )
            }
        };
        exact.shift(self.scale - scale)
    }

    fn by_row<N: Unscaled + Output + for<'a> Readable<'a>>(
        &self,
        input: &Input,
        compute: impl Fn(N, N) -> Option<N>,
    ) -> Result<ArrayRef> {
        let fitting = |left: N, right: N, fits: &dyn Fn(&N) -> bool| {
            if self.operator.divides() && right.is_zero() {
                return Err(division_by_zero(self.operator));
            }
            compute(left, right).filter(fits).ok_or_else(|| {
                RowError::Ansi(format!(
                    "decimal overflow: {} {} {} does not fit {}; cast the operands to a smaller \
                     scale, or to double",
                    plain_text(left, self.left_scale as i8),
                    self.operator.symbol(),
                    plain_text(right, self.right_scale as i8),
                    name_of(input.result, None).replace(',', ", ")
                ))
                .of(Condition::DecimalOverflow)
            })
        };
        if self.operator != Operator::Div {
            return input.map2(|left, right| fitting(left, right, &|it| it.fits(self.precision)));
        }
        let fits = |it: &N| input.mode == Mode::Legacy || N::from(it.low_bits() as i64) == *it;
        input.map2(|left, right| fitting(left, right, &fits).map(|it| it.low_bits() as i64))
    }
}

#[inline]
fn slots(input: &Input, compute: impl Fn(i128, i128) -> (i128, bool)) -> Option<ArrayRef> {
    for_all_slots::<Decimal128Type>(input, compute)
}
