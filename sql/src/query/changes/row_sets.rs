//! Sets of numbered rows, as bitmaps in words of 64 bits.
//!
//! Rows that change tend to lie together, so a set has far fewer words than members. It is quick to
//! group, can be broadcast where a list could not, and makes a hash table that fits the cache.

use datafusion::common::{JoinType, Result};
use datafusion::functions_aggregate::expr_fn::{bit_or, count};
use datafusion::logical_expr::expr_fn::{bitwise_shift_left, bitwise_shift_right};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::column;
use crate::query::joins::node as join;
use crate::query::nodes::project;

/// The columns of a set: a word's number, its bits, and how many rows have set them. There are more
/// rows than bits if several had one number.
pub(super) const WORD: &str = "#word";
pub(super) const BITS: &str = "#bits";
pub(super) const ROWS: &str = "#rows";

/// The last bits of a row's number give its place in its word.
pub(super) const PLACE_BITS: i64 = 6;

pub(super) fn word(number: Expr) -> Expr {
    bitwise_shift_right(number, lit(PLACE_BITS))
}

pub(super) fn bit(number: Expr) -> Expr {
    bitwise_shift_left(lit(1_i64), number & lit((1_i64 << PLACE_BITS) - 1))
}

/// The set of the values of the column `number`, or a set for each value of the column `by`.
pub(super) fn of(rows: LogicalPlan, number: &str, by: Option<&str>) -> Result<LogicalPlan> {
    let number = column(&rows, number)?;
    let mut list = vec![word(number.clone()).alias(WORD), bit(number).alias("#bit")];
    list.extend(by.map(|it| column(&rows, it)).transpose()?);
    let rows = project(rows, list)?;
    let keys = [WORD].into_iter().chain(by).map(|it| column(&rows, it));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let totals = [bit_or(column(&rows, "#bit")?).alias(BITS), count(lit(1)).alias(ROWS)];
    LogicalPlanBuilder::from(rows).aggregate(keys, totals)?.build()
}

/// A row matches each word that has the value of its column `number`.
pub(super) fn join_with(
    rows: LogicalPlan,
    number: &str,
    set: LogicalPlan,
    kind: JoinType,
) -> Result<LogicalPlan> {
    let number = column(&rows, number)?;
    let is_member = (bit(number.clone()) & column(&set, BITS)?).not_eq(lit(0_i64));
    let on = word(number).eq(column(&set, WORD)?).and(is_member);
    join(rows, set, kind, Some(on))
}
