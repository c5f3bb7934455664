//! The plans that decide what becomes of each row.
//!
//! A *mark* has the address of a target row, the number of the source row that matches it, if any,
//! and the clause that applies, if any. Marks are narrow, so finding them moves no wide row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use batchctl_tables::{FILE_NUMBER, ROW_NUMBER, RowCounts};
use datafusion::catalog::TableProvider;
use datafusion::common::{JoinType, Result, ScalarValue, internal_datafusion_err};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::expr_fn::{bitwise_shift_left, bitwise_shift_right};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::{Change, Source, When, column, columns_read, is_repeatable, scan};
use crate::query::joins::node as join;
use crate::query::nodes::{columns, extend, filter, project};

/// The columns of a row of the table and of the source that tell it from the others.
pub(super) const ADDRESS: &str = "#address";
const SOURCE_ROW: &str = "#source_row";

/// The columns of a mark. The index of its clause is a `BIGINT`.
pub(super) const MARKED_ADDRESS: &str = "#marked_address";
const MARKED_SOURCE_ROW: &str = "#marked_source_row";
pub(super) const CLAUSE: &str = "#clause";

/// An address is a file's number, and then this many bits for the row's.
const ROW_BITS: i64 = 40;

/// What the marks and the source's rows add up to.
#[derive(Default)]
pub(crate) struct Tally {
    /// By the number of a file, how many of its rows are updated or deleted.
    pub changed: BTreeMap<usize, u64>,
    /// The numbers of the files that have an updated row.
    pub with_updates: BTreeSet<usize>,
    pub counts: RowCounts,
    /// Several source rows match one row, and it is not clear what is to become of it.
    pub is_ambiguous: bool,
}

fn null() -> Expr {
    lit(ScalarValue::Int64(None))
}

pub(super) fn is_among(clause: Expr, indices: &[usize]) -> Expr {
    clause.in_list(indices.iter().map(|it| lit(*it as i64)).collect(), false)
}

/// The first of `branches` whose condition is true, or else `otherwise`.
pub(super) fn first_of(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = Vec::from_iter(branches.into_iter().map(|(a, b)| (Box::new(a), Box::new(b))));
    match branches.is_empty() {
        true => otherwise,
        false => Expr::Case(Case::new(None, branches, Some(Box::new(otherwise)))),
    }
}

/// Those columns of `rows` that `expressions` read.
fn read_by<'a>(
    rows: &LogicalPlan,
    expressions: impl IntoIterator<Item = &'a Expr>,
) -> Result<Vec<Expr>> {
    let read = columns_read(expressions)?;
    let is_read = |it: &Expr| it.try_as_col().is_some_and(|it| read.contains(it));
    Ok(columns(rows).into_iter().filter(is_read).collect())
}

impl Change {
    /// The rows of `table`, or of some of its files, with their addresses.
    pub(super) fn target_rows(&self, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let rows = scan(table, &self.target)?;
        let first = bitwise_shift_left(column(&rows, FILE_NUMBER)?, lit(ROW_BITS));
        let address = (first | column(&rows, ROW_NUMBER)?).alias(ADDRESS);
        extend(rows, [address])
    }

    /// The columns of the source that are used, with a number for each row. They must be computed once.
    pub(crate) fn source_rows(&self) -> Result<Option<LogicalPlan>> {
        let Some(Source { rows, on, row_number, .. }) = &self.source else { return Ok(None) };
        let used =
            self.clauses.iter().flat_map(|it| it.values.iter().flatten().chain(&it.condition));
        let mut list = read_by(rows, used.chain([on]))?;
        list.push(row_number.clone().alias(SOURCE_ROW));
        project(rows.clone(), list).map(Some)
    }

    /// A scan of rows with the source's columns, or of marks.
    pub(crate) fn read(&self, computed: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let is_of_source = computed.schema().index_of(MARKED_SOURCE_ROW).is_err();
        match self.source.as_ref().filter(|_| is_of_source) {
            Some(source) => scan(computed, &source.qualifier),
            None => scan(computed, &"marks".into()),
        }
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

    /// The source's rows that an insert-only merge inserts, each with its clause.
    pub(crate) fn unmatched_source_rows(
        &self,
        table: Arc<dyn TableProvider>,
        relevant: Option<Expr>,
        source: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let on = self.source.as_ref().map(|it| it.on.clone());
        let mut target = filter(scan(table, &self.target)?, relevant)?;
        if on.iter().all(is_repeatable) {
            // The source can be broadcast to this join, and not to the next.
            target = join(target, source.clone(), JoinType::LeftSemi, on.clone())?;
        }
        let unmatched = join(source, target, JoinType::LeftAnti, on)?;
        self.with_writing_clause(unmatched, null(), self.applying_clause(When::NotMatched))
    }

    /// The source's rows that update a row or are inserted, each with the address and the clause.
    /// `None` if no clause does either.
    pub(crate) fn marked_source_rows(
        &self,
        source: LogicalPlan,
        marks: LogicalPlan,
    ) -> Result<Option<LogicalPlan>> {
        if self.clauses_from_source().is_empty() {
            return Ok(None);
        }
        let on = column(&source, SOURCE_ROW)?.eq(column(&marks, MARKED_SOURCE_ROW)?);
        let (address, marked) = (column(&marks, MARKED_ADDRESS)?, column(&marks, CLAUSE)?);
        let (kind, clause) = match self.has(When::NotMatched) {
            true => {
                let inserting = (address.clone().is_null(), self.applying_clause(When::NotMatched));
                (JoinType::Left, first_of(vec![inserting], marked))
            }
            false => (JoinType::Inner, marked),
        };
        self.with_writing_clause(join(source, marks, kind, Some(on))?, address, clause).map(Some)
    }

    /// Those that write a row for a row of the source.
    pub(super) fn clauses_from_source(&self) -> Vec<usize> {
        self.clauses_where(|it| it.when != When::NotMatchedBySource && it.values.is_some())
    }

    fn with_writing_clause(
        &self,
        rows: LogicalPlan,
        address: Expr,
        clause: Expr,
    ) -> Result<LogicalPlan> {
        let mut list =
            read_by(&rows, self.clauses.iter().flat_map(|it| it.values.iter().flatten()))?;
        list.extend([address.alias(MARKED_ADDRESS), clause.alias(CLAUSE)]);
        let rows = project(rows, list)?;
        let writes = is_among(column(&rows, CLAUSE)?, &self.clauses_from_source());
        filter(rows, Some(writes))
    }

    /// For each file and clause: how many rows it applies to, and the most matches that one has.
    /// Inserted rows have no file.
    pub(crate) fn tally_rows(
        &self,
        marks: Option<LogicalPlan>,
        source_rows: Option<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let tallied = |rows: LogicalPlan, file: Expr, clause: Expr, matches: Expr| {
            let rows = project(
                rows,
                vec![file.alias("file"), clause.alias("clause"), matches.alias("matches")],
            )?;
            let keys = [column(&rows, "file")?, column(&rows, "clause")?];
            let totals =
                [count(lit(1)).alias("rows"), max(column(&rows, "matches")?).alias("most")];
            LogicalPlanBuilder::from(rows).aggregate(keys, totals)?.build()
        };
        let mut parts = Vec::new();
        if let Some(mut marks) = marks {
            let (address, mut clause) = (column(&marks, MARKED_ADDRESS)?, column(&marks, CLAUSE)?);
            let mut matches = lit(1_i64);
            if self.has(When::Matched) {
                let totals = [min(clause).alias("first"), count(lit(1)).alias("pairs")];
                marks = LogicalPlanBuilder::from(marks)
                    .aggregate([address.clone()], totals)?
                    .build()?;
                (clause, matches) = (column(&marks, "first")?, column(&marks, "pairs")?);
            }
            parts.push(tallied(
                marks,
                bitwise_shift_right(address, lit(ROW_BITS)),
                clause,
                matches,
            )?);
        }
        if let Some(rows) = source_rows.filter(|_| self.has(When::NotMatched)) {
            let (address, clause) = (column(&rows, MARKED_ADDRESS)?, column(&rows, CLAUSE)?);
            parts.push(tallied(
                filter(rows, Some(address.clone().is_null()))?,
                address,
                clause,
                lit(1_i64),
            )?);
        }
        super::rewriting::union(parts)?.ok_or_else(|| internal_datafusion_err!("nothing to tally"))
    }

    /// `rows` are those of [`tally_rows`](Self::tally_rows).
    pub(crate) fn tally(&self, rows: &RecordBatch) -> Tally {
        let matched = Vec::from_iter(self.clauses.iter().filter(|it| it.when == When::Matched));
        let always_deletes =
            matches!(matched[..], [only] if only.condition.is_none() && only.values.is_none());
        let [files, clauses, counts, most] =
            [0, 1, 2, 3].map(|it| rows.column(it).as_primitive::<Int64Type>());
        let is_ambiguous = !always_deletes && most.iter().any(|it| it > Some(1));
        let mut tally = Tally { is_ambiguous, ..Tally::default() };
        for ((file, clause), count) in files.iter().zip(clauses).zip(counts.values()) {
            let Some(clause) = clause.and_then(|it| self.clauses.get(it as usize)) else {
                continue;
            };
            let (file, count) = (file.map(|it| it as usize), *count as u64);
            match (file, &clause.values) {
                (None, _) => tally.counts.inserted += count,
                (Some(_), None) => tally.counts.deleted += count,
                (Some(file), Some(_)) => {
                    tally.counts.updated += count;
                    tally.with_updates.insert(file);
                }
            }
            file.into_iter().for_each(|file| *tally.changed.entry(file).or_default() += count);
        }
        tally
    }
}
