//! The plans that decide what becomes of each row.
//!
//! A *mark* has the address of a target row, the number of the source row that matches it, if any,
//! and the clause that applies, if any. Marks are narrow, so finding them moves no wide row.

use std::sync::Arc;

use batchctl_tables::{FILE_NUMBER, ROW_NUMBER};
use datafusion::catalog::TableProvider;
use datafusion::common::{JoinType, Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::expr_fn::bitwise_shift_left;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, lit};

use super::rewriting::union;
use super::source::SOURCE_ROW;
use super::{Change, Source, When, column, is_repeatable, row_sets, scan};
use crate::query::joins::node as join;
use crate::query::nodes::{extend, filter, project};

/// The column of a row of the table that tells it from the others.
pub(super) const ADDRESS: &str = "#address";

/// The columns of a mark. The index of its clause is a `BIGINT`.
pub(super) const MARKED_ADDRESS: &str = "#marked_address";
pub(super) const MARKED_SOURCE_ROW: &str = "#marked_source_row";
pub(super) const CLAUSE: &str = "#clause";

/// An address is a file's number, and then this many bits for the row's.
pub(super) const ROW_BITS: i64 = 40;

pub(super) fn null() -> Expr {
    lit(ScalarValue::Int64(None))
}

pub(super) fn is_among(clause: Expr, indices: &[usize]) -> Expr {
    match indices {
        [] => lit(false),
        _ => clause.in_list(indices.iter().map(|it| lit(*it as i64)).collect(), false),
    }
}

/// The first of `branches` whose condition is true, or else `otherwise`.
pub(super) fn first_of(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = Vec::from_iter(branches.into_iter().map(|(a, b)| (Box::new(a), Box::new(b))));
    match branches.is_empty() {
        true => otherwise,
        false => Expr::Case(Case::new(None, branches, Some(Box::new(otherwise)))),
    }
}

impl Change {
    /// The rows of `table`, or of some of its files, with their addresses.
    pub(super) fn target_rows(&self, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let rows = scan(table, &self.target)?;
        let first = bitwise_shift_left(column(&rows, FILE_NUMBER)?, lit(ROW_BITS));
        let address = (first | column(&rows, ROW_NUMBER)?).alias(ADDRESS);
        extend(rows, [address])
    }

    /// A scan of marks, or of [`source_sets`](Self::source_sets).
    pub(crate) fn read_marks(computed: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        scan(computed, &"marks".into())
    }

    /// The condition of a statement with no source, if it may be computed again for each use.
    pub(crate) fn repeatable_condition(&self) -> Option<Expr> {
        let only = self.clauses.first().filter(|_| self.source.is_none())?;
        Some(only.condition.clone().unwrap_or(lit(true))).filter(is_repeatable)
    }

    /// Whether no row that is there has a new value.
    pub(crate) fn only_deletes(&self) -> bool {
        self.clauses.iter().all(|it| it.values.is_none())
    }

    /// The index of the first clause of this kind whose condition holds.
    fn applying_clause(&self, when: When) -> Expr {
        let (mut branches, mut otherwise) = (Vec::new(), null());
        for index in self.clauses_where(|it| it.when == when) {
            match self.clauses[index].condition.clone() {
                Some(condition) => branches.push((condition, lit(index as i64))),
                None => otherwise = lit(index as i64),
            }
        }
        first_of(branches, otherwise)
    }

    /// One for each matching pair of rows, and for each other row that is changed. Only rows of
    /// `table` that meet `relevant` are looked at.
    pub(crate) fn marks(
        &self,
        table: Arc<dyn TableProvider>,
        relevant: Option<Expr>,
        source: Option<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let target = filter(self.target_rows(table)?, relevant)?;
        let address = column(&target, ADDRESS)?.alias(MARKED_ADDRESS);
        let Some((source, Source { on, .. })) = source.zip(self.source.as_ref()) else {
            let changed = filter(target, self.clauses.first().and_then(|it| it.condition.clone()))?;
            let list = vec![address, null().alias(MARKED_SOURCE_ROW), lit(0_i64).alias(CLAUSE)];
            return project(changed, list);
        };
        let (source_row, mut clause) =
            (column(&source, SOURCE_ROW)?, self.applying_clause(When::Matched));
        let mut kind = JoinType::Inner;
        if self.has(When::NotMatchedBySource) {
            let by_source = self.applying_clause(When::NotMatchedBySource);
            (kind, clause) =
                (JoinType::Left, first_of(vec![(source_row.clone().is_null(), by_source)], clause));
        }
        let pairs = join(target, source, kind, Some(on.clone()))?;
        let marks = project(
            pairs,
            vec![address, source_row.alias(MARKED_SOURCE_ROW), clause.alias(CLAUSE)],
        )?;
        let matters = column(&marks, MARKED_SOURCE_ROW)?
            .is_not_null()
            .or(column(&marks, CLAUSE)?.is_not_null());
        filter(marks, (kind == JoinType::Left).then_some(matters))
    }

    /// The rows of `keys` that match no row of `table`, for a merge that only inserts.
    pub(crate) fn unmatched_in_table(
        &self,
        table: Arc<dyn TableProvider>,
        relevant: Option<Expr>,
        keys: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let on = self.source.as_ref().map(|it| it.on.clone());
        let mut target = filter(scan(table, &self.target)?, relevant)?;
        if on.iter().all(is_repeatable) {
            // The keys can be broadcast to this join, and not to the next.
            target = join(target, keys.clone(), JoinType::LeftSemi, on.clone())?;
        }
        join(keys, target, JoinType::LeftAnti, on)
    }

    /// The rows of `keys` that no mark has. `None` if nothing is done with those.
    pub(crate) fn unmatched_in_marks(
        &self,
        keys: LogicalPlan,
        marks: LogicalPlan,
    ) -> Result<Option<LogicalPlan>> {
        if !self.has(When::NotMatched) {
            return Ok(None);
        }
        let matched = row_sets::of(marks, MARKED_SOURCE_ROW, None)?;
        row_sets::join_with(keys, SOURCE_ROW, matched, JoinType::LeftAnti).map(Some)
    }

    /// For each clause, the set of the source's rows that it applies to. `None` if no clause makes a
    /// row of a source row alone.
    pub(crate) fn source_sets(
        &self,
        marks: Option<LogicalPlan>,
        unmatched: Option<LogicalPlan>,
    ) -> Result<Option<LogicalPlan>> {
        if self.clauses_from_source_alone()?.is_empty() {
            return Ok(None);
        }
        let part = |rows: LogicalPlan, number: &str, clause: Expr| {
            let list = vec![column(&rows, number)?.alias("#number"), clause.alias(CLAUSE)];
            project(rows, list)
        };
        let mut parts = Vec::new();
        if let Some(marks) = marks {
            let is_match = column(&marks, MARKED_SOURCE_ROW)?.is_not_null();
            let clause = column(&marks, CLAUSE)?;
            parts.push(part(filter(marks, Some(is_match))?, MARKED_SOURCE_ROW, clause)?);
        }
        // Rows with no clause stay. A filter would sink below the join, and then compute the
        // clauses' conditions for matched rows too, on which they may fail.
        if let Some(rows) = unmatched {
            parts.push(part(rows, SOURCE_ROW, self.applying_clause(When::NotMatched))?);
        }
        let rows = union(parts)?.ok_or_else(|| internal_datafusion_err!("no source rows"))?;
        row_sets::of(rows, "#number", Some(CLAUSE)).map(Some)
    }
}
