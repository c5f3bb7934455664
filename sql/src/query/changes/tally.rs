//! Counting what a change does to each file, before any row is written.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use batchctl_functions::types::BIGINT;
use batchctl_functions::{Context, Value};
use batchctl_tables::RowCounts;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::functions_aggregate::expr_fn::{bit_or, count, sum};
use datafusion::logical_expr::expr_fn::bitwise_shift_right;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};

use super::marks::{CLAUSE, MARKED_ADDRESS, ROW_BITS, first_of, is_among, null};
use super::rewriting::union;
use super::row_sets::{self, BITS, PLACE_BITS, ROWS, WORD};
use super::{Change, When, column};
use crate::query::nodes::project;

/// The totals of each file. A repeat is a match of a row that has one already. The source's rows
/// have no file.
const TOTALS: [&str; 4] = ["changed", "updated", "inserted", "repeats"];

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
    /// By one clause, a source row updates several rows.
    pub repeats_source_rows: bool,
}

fn zero() -> Expr {
    lit(0_i64)
}

fn zero_unless(condition: Expr, value: Expr) -> Expr {
    first_of(vec![(condition, value)], zero())
}

fn bit_count(context: &Context, rows: &LogicalPlan, name: &str) -> Result<Expr> {
    let count = context.call("bit_count", [Value::new(column(rows, name)?, BIGINT)])?;
    Ok(cast(count.expr, BIGINT))
}

fn counted(rows: LogicalPlan, file: Expr, totals: [Expr; 4]) -> Result<LogicalPlan> {
    let totals = totals.into_iter().zip(TOTALS).map(|(total, name)| total.alias(name));
    project(rows, [file.alias("file")].into_iter().chain(totals).collect())
}

impl Change {
    /// A row for each file that has a mark, and one for the [`source_sets`](Self::source_sets).
    pub(crate) fn tally_rows(
        &self,
        context: &Context,
        marks: Option<LogicalPlan>,
        source_sets: Option<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let of_table = marks.map(|it| self.count_marks(context, it));
        let of_source = source_sets.map(|it| self.count_source_rows(context, it));
        let rows = union(of_table.into_iter().chain(of_source).collect::<Result<_>>()?)?;
        let rows = rows.ok_or_else(|| internal_datafusion_err!("nothing to tally"))?;
        let totals = TOTALS.iter().map(|it| Ok(sum(column(&rows, it)?).alias(format!("all_{it}"))));
        let (file, totals) = (column(&rows, "file")?, totals.collect::<Result<Vec<_>>>()?);
        LogicalPlanBuilder::from(rows).aggregate([file], totals)?.build()
    }

    fn count_marks(&self, context: &Context, marks: LogicalPlan) -> Result<LogicalPlan> {
        let (address, clause) = (column(&marks, MARKED_ADDRESS)?, column(&marks, CLAUSE)?);
        let updates = self.clauses_where(|it| it.when != When::NotMatched && it.values.is_some());
        let fates = [clause.clone().is_not_null(), is_among(clause, &updates)];
        if !self.has(When::Matched) {
            // No row that changes can have two marks.
            let [changed, updated] = fates.map(|it| zero_unless(it, lit(1_i64)));
            let file = bitwise_shift_right(address, lit(ROW_BITS));
            return counted(marks, file, [changed, updated, zero(), zero()]);
        }
        let bit = row_sets::bit(address.clone());
        let [changed, updated] = fates.map(|it| zero_unless(it, bit.clone()));
        let bits = [(bit, "marked_bit"), (changed, "changed_bit"), (updated, "updated_bit")];
        let mut list = vec![row_sets::word(address).alias(WORD)];
        list.extend(bits.iter().map(|(bit, name)| bit.clone().alias(*name)));
        let rows = project(marks, list)?;
        let mut totals = vec![count(lit(1)).alias(ROWS)];
        for (_, name) in bits {
            totals.push(bit_or(column(&rows, name)?).alias(format!("{name}s")));
        }
        let word = column(&rows, WORD)?;
        let words = LogicalPlanBuilder::from(rows).aggregate([word], totals)?.build()?;
        let members = |name| bit_count(context, &words, name);
        let repeats = column(&words, ROWS)? - members("marked_bits")?;
        let totals = [members("changed_bits")?, members("updated_bits")?, zero(), repeats];
        let file = bitwise_shift_right(column(&words, WORD)?, lit(ROW_BITS - PLACE_BITS));
        counted(words, file, totals)
    }

    fn count_source_rows(&self, context: &Context, sets: LogicalPlan) -> Result<LogicalPlan> {
        let (clause, rows) = (column(&sets, CLAUSE)?, column(&sets, ROWS)?);
        let inserts = self.clauses_where(|it| it.when == When::NotMatched);
        let inserted = zero_unless(is_among(clause.clone(), &inserts), rows.clone());
        let writes = is_among(clause, &self.clauses_from_source());
        let repeats = zero_unless(writes, rows - bit_count(context, &sets, BITS)?);
        counted(sets, null(), [zero(), zero(), inserted, repeats])
    }

    /// `rows` are those of [`tally_rows`](Self::tally_rows).
    pub(crate) fn tally(&self, rows: &RecordBatch) -> Tally {
        let matched = Vec::from_iter(self.clauses.iter().filter(|it| it.when == When::Matched));
        let always_deletes =
            matches!(matched[..], [only] if only.condition.is_none() && only.values.is_none());
        let values = |column: usize| rows.column(column).as_primitive::<Int64Type>();
        let mut tally = Tally::default();
        for (row, file) in values(0).iter().enumerate() {
            let [changed, updated, inserted, repeats] =
                [1, 2, 3, 4].map(|it| values(it).value(row) as u64);
            tally.counts.deleted += changed.saturating_sub(updated);
            tally.counts.updated += updated;
            tally.counts.inserted += inserted;
            let Some(file) = file.map(|it| it as usize) else {
                tally.repeats_source_rows = repeats > 0;
                continue;
            };
            tally.is_ambiguous |= repeats > 0 && !always_deletes;
            tally.changed.extend((changed > 0).then_some((file, changed)));
            tally.with_updates.extend((updated > 0).then_some(file));
        }
        tally
    }
}
