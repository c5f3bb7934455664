//! Which of the table's rows a merge can match or change, as filters that rule out files.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, TableReference};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, lit,
};

use super::{Change, When, is_repeatable};
use crate::query::nodes::filter;

/// With more, only the range of a partition column's values counts.
const MAX_LISTED_VALUES: usize = 1000;

/// An equality of the `ON` between the table and the source.
pub(crate) struct Key {
    target: Expr,
    source: Expr,
    matches_nulls: bool,
}

fn reads_only(expression: &Expr, qualifier: &TableReference) -> bool {
    expression.column_refs().iter().all(|it| it.relation.as_ref() == Some(qualifier))
}

fn reads_only_keys(expression: &Expr, keys: &Schema) -> bool {
    expression.column_refs().iter().all(|it| keys.index_of(it.name()).is_ok())
}

/// Whether it can be computed for any row without an error that depends on the row.
fn is_harmless(expression: &Expr) -> bool {
    let walk = expression.apply(|part| {
        Ok(match part {
            _ if !part.any_column_refs() => TreeNodeRecursion::Jump,
            Expr::BinaryExpr(it) if it.op.is_logic_operator() || it.op.negate().is_some() => {
                TreeNodeRecursion::Continue
            }
            // The resolver makes only those casts so that cannot fail.
            Expr::Cast(_)
            | Expr::Column(_)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::InList(_)
            | Expr::Between(_) => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Stop,
        })
    });
    is_repeatable(expression) && walk.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

impl Key {
    /// One row with four columns for each key, as [`within_range`](Self::within_range) reads them.
    pub(crate) fn ranges(keys: &[Self], source: LogicalPlan) -> Result<LogicalPlan> {
        let values =
            keys.iter().enumerate().map(|(place, key)| key.source.clone().alias(place.to_string()));
        let rows = LogicalPlanBuilder::from(source).project(values)?;
        let columns = Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column));
        let totals =
            columns.iter().flat_map(|it| [min(it.clone()), max(it.clone()), count(it.clone())]);
        rows.aggregate(Vec::<Expr>::new(), totals.chain([count(lit(1))]))?.build()
    }

    /// What a matching row meets, if this is the key at `place` among those of `ranges`.
    pub(crate) fn within_range(&self, ranges: &RecordBatch, place: usize) -> Result<Expr> {
        let total = |column: usize| ScalarValue::try_from_array(ranges.column(column), 0);
        let (least, most) = (total(3 * place)?, total(3 * place + 1)?);
        let has_nulls = total(3 * place + 2)? != total(ranges.num_columns() - 1)?;
        let within = match least.is_null() {
            true => lit(false),
            false => {
                self.target.clone().gt_eq(lit(least)).and(self.target.clone().lt_eq(lit(most)))
            }
        };
        Ok(self.or_null(within, has_nulls))
    }

    /// Whether that range has at most one value, so that a list of them would add nothing.
    pub(crate) fn is_constant(ranges: &RecordBatch, place: usize) -> bool {
        ranges.column(3 * place) == ranges.column(3 * place + 1)
    }

    /// The source's distinct values, if the key is of the table's `partition_columns`.
    pub(crate) fn values(
        &self,
        partition_columns: &Schema,
        source: LogicalPlan,
    ) -> Result<Option<LogicalPlan>> {
        if !reads_only_keys(&self.target, partition_columns) {
            return Ok(None);
        }
        let values =
            LogicalPlanBuilder::from(source).project([self.source.clone().alias("value")])?;
        // The order makes the answer the same each time.
        let order = super::column(values.plan(), "value")?.sort(true, true);
        values.distinct()?.sort([order])?.limit(0, Some(MAX_LISTED_VALUES + 1))?.build().map(Some)
    }

    /// What a matching row meets, unless there are too many `values`.
    pub(crate) fn among(&self, values: &RecordBatch) -> Result<Option<Expr>> {
        let all =
            (0..values.num_rows()).map(|row| ScalarValue::try_from_array(values.column(0), row));
        let all = all.collect::<Result<Vec<_>>>()?;
        let list = Vec::from_iter(all.iter().filter(|it| !it.is_null()).cloned().map(lit));
        let (has_nulls, is_whole) = (list.len() < all.len(), all.len() <= MAX_LISTED_VALUES);
        let is_listed = is_whole && !list.is_empty();
        Ok(is_listed.then(|| self.or_null(self.target.clone().in_list(list, false), has_nulls)))
    }

    fn or_null(&self, condition: Expr, has_nulls: bool) -> Expr {
        match self.matches_nulls && has_nulls {
            true => condition.or(self.target.clone().is_null()),
            false => condition,
        }
    }
}

impl Change {
    /// The source's `rows` that the `ON` may match. Another's key may fail to compute.
    pub(crate) fn matchable(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let Some(source) = &self.source else { return Ok(rows) };
        let parts = split_conjunction(&source.on).into_iter();
        let own = parts.filter(|it| reads_only(it, &source.qualifier) && is_harmless(it));
        filter(rows, conjunction(own.cloned()))
    }

    /// Those whose values in the source may rule out files.
    pub(crate) fn keys(&self) -> Vec<Key> {
        let by_source = self.clauses.iter().filter(|it| it.when == When::NotMatchedBySource);
        let needs_all_rows = by_source.clone().any(|it| it.condition.is_none());
        let Some(source) = self.source.as_ref().filter(|_| !needs_all_rows) else {
            return Vec::new();
        };
        let key = |target: &Expr, value: &Expr, operator| {
            let data_type = value.get_type(source.rows.schema()).ok()?;
            let is_ordered = data_type.is_integer()
                || data_type.is_decimal()
                || data_type.is_string()
                || matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
            let is_of_target = target.any_column_refs() && reads_only(target, &self.target);
            let is_of_source = reads_only(value, &source.qualifier) && is_repeatable(value);
            (is_ordered && is_of_target && is_of_source && is_harmless(target)).then(|| Key {
                target: target.clone(),
                source: value.clone(),
                matches_nulls: operator == Operator::IsNotDistinctFrom,
            })
        };
        let keys = split_conjunction(&source.on).into_iter().filter_map(|part| match part {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: operator @ (Operator::Eq | Operator::IsNotDistinctFrom),
                right,
            }) => key(left, right, *operator).or_else(|| key(right, left, *operator)),
            _ => None,
        });
        keys.collect()
    }

    /// What every row meets that is matched or changed. `bounds` are met by those that are matched.
    ///
    /// Files are ruled out by partition columns and by the others apart, so no part mixes them.
    pub(crate) fn relevant_rows(
        &self,
        bounds: &[Expr],
        partition_columns: &Schema,
    ) -> Option<Expr> {
        let matched = bounds.iter().chain([&self.source.as_ref()?.on]).flat_map(split_conjunction);
        let by_source = self.clauses.iter().filter(|it| it.when == When::NotMatchedBySource);
        let by_source =
            by_source.map(|it| it.condition.iter().flat_map(split_conjunction).collect());
        let ways: Vec<Vec<&Expr>> = [matched.collect()].into_iter().chain(by_source).collect();
        let relaxed = |is_on_keys: bool| {
            let is_usable = |part: &&&Expr| {
                reads_only(part, &self.target)
                    && is_harmless(part)
                    && (reads_only_keys(part, partition_columns) == is_on_keys
                        || !part.any_column_refs())
            };
            let ways =
                ways.iter().map(|all| conjunction(all.iter().filter(is_usable).copied().cloned()));
            disjunction(ways.collect::<Option<Vec<_>>>()?)
        };
        conjunction([relaxed(true), relaxed(false)].into_iter().flatten())
    }
}
