//! Which expressions may move with a join, and giving them other columns.

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NegativeExpr, NotExpr, TryCastExpr,
};

use crate::physical::{Expression, is_subquery};

/// Whether this part, apart from those within it, has a value for any row of `rows`.
fn cannot_fail(part: &Expression, rows: &Schema) -> bool {
    if let Some(pair) = part.downcast_ref::<BinaryExpr>() {
        pair.op().is_logic_operator() || pair.op().negate().is_some()
    } else if let Some(cast) = part.downcast_ref::<CastExpr>() {
        let is_safe =
            |from| cast.is_bigger_cast(&from) || from.is_string() && cast.cast_type().is_string();
        cast.expr().data_type(rows).is_ok_and(is_safe)
    } else if let Some(like) = part.downcast_ref::<LikeExpr>() {
        like.pattern().is::<Literal>()
    } else {
        part.is::<Column>()
            || part.is::<Literal>()
            || part.is::<CaseExpr>()
            || part.is::<InListExpr>()
            || part.is::<IsNotNullExpr>()
            || part.is::<IsNullExpr>()
            || part.is::<NotExpr>()
            || part.is::<TryCastExpr>()
            || is_subquery(part)
    }
}

pub(super) fn may_fail(value: &Expression, rows: &Schema) -> bool {
    value.exists(|part| Ok(!cannot_fail(part, rows))).unwrap_or(true)
}

/// Whether its value depends on nothing but a row's columns, wherever those are.
pub(super) fn may_move(value: &Expression, rows: &Schema) -> bool {
    let stays = |part: &Expression| {
        let is_known = cannot_fail(part, rows)
            || part.is::<BinaryExpr>()
            || part.is::<CastExpr>()
            || part.is::<LikeExpr>()
            || part.is::<NegativeExpr>()
            || part.is::<ScalarFunctionExpr>();
        Ok(!is_known || part.is_volatile_node())
    };
    !value.exists(stays).unwrap_or(true)
}

/// The column that `value` is, or that it casts to a wider type.
pub(super) fn source_column(value: &Expression, rows: &Schema) -> Option<usize> {
    let cast = value.downcast_ref::<CastExpr>().filter(|_| cannot_fail(value, rows));
    Some(cast.map_or(value, |it| it.expr()).downcast_ref::<Column>()?.index())
}

/// In order.
pub(super) fn columns_of(value: &Expression) -> Vec<usize> {
    let mut columns = Vec::from_iter(collect_columns(value).iter().map(Column::index));
    columns.sort_unstable();
    columns.dedup();
    columns
}

pub(super) fn with_columns(
    value: &Expression,
    swap: impl Fn(&Column) -> Result<Expression>,
) -> Result<Expression> {
    let swapped = value.clone().transform_up(|part| match part.downcast_ref::<Column>() {
        Some(column) => swap(column).map(Transformed::yes),
        None => Ok(Transformed::no(part)),
    });
    swapped.data()
}
