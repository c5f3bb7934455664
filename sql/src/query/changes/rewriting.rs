//! The plans of the rows that a change writes: new and updated ones, and those that it copies.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use batchctl_job::engine::fold_case;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::marks::{ADDRESS, CLAUSE, MARKED_ADDRESS, MARKED_SOURCE_ROW, first_of, is_among};
use super::source::SOURCE_ROW;
use super::{Change, When, column, columns_read, is_repeatable, row_sets};
use crate::query::joins::node as join;
use crate::query::nodes::{filter, named, project};

/// What has been computed of a change before its rows are written.
#[derive(Default)]
pub(crate) struct Findings {
    pub marks: Option<LogicalPlan>,
    /// A scan of the source's rows, if they have been stored.
    pub source: Option<LogicalPlan>,
    /// See [`Change::source_sets`].
    pub source_sets: Option<LogicalPlan>,
}

/// Rows with these `values` for the table's `columns`, under their folded names.
pub(super) fn as_table_rows(
    rows: LogicalPlan,
    values: Vec<Expr>,
    columns: &Fields,
) -> Result<LogicalPlan> {
    let names = columns.iter().map(|it| Column::new(Some("#written"), fold_case(it.name())));
    project(rows, values.into_iter().zip(names).map(|(value, name)| named(value, &name)).collect())
}

/// `None` if there are no `parts`.
pub(super) fn union(parts: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    let mut parts = parts.into_iter();
    let Some(first) = parts.next() else { return Ok(None) };
    parts.try_fold(LogicalPlanBuilder::from(first), LogicalPlanBuilder::union)?.build().map(Some)
}

impl Change {
    /// The rows of `files` that no clause applies to.
    pub(crate) fn copied_rows(
        &self,
        files: Arc<dyn TableProvider>,
        marks: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let rows = self.target_rows(files)?;
        let rows = match self.repeatable_condition() {
            Some(condition) => filter(rows, Some(condition.is_not_true()))?,
            None => {
                let is_changed = column(&marks, CLAUSE)?.is_not_null();
                let changed = row_sets::of(filter(marks, Some(is_changed))?, MARKED_ADDRESS, None)?;
                row_sets::join_with(rows, ADDRESS, changed, JoinType::LeftAnti)?
            }
        };
        as_table_rows(rows, self.unchanged.clone(), &self.columns)
    }

    /// Whether the task that copies a file's rows can update them on the way. `placing` are the
    /// columns that decide which file a row is in.
    pub(crate) fn updates_in_place(&self, placing: &[String]) -> bool {
        let values = self.repeatable_condition().and(self.clauses[0].values.as_ref());
        values.is_some_and(|values| {
            values.iter().zip(&self.unchanged).zip(&self.columns).all(|((new, old), field)| {
                let places = placing.iter().any(|it| fold_case(it) == fold_case(field.name()));
                new == old || is_repeatable(new) && !places
            })
        })
    }

    /// All the rows of `files` as they are afterwards, if it [updates in place](Self::updates_in_place).
    pub(crate) fn updated_in_place(&self, files: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let only = &self.clauses[0];
        let value = |(new, old): (&Expr, &Expr)| match only.condition.clone() {
            Some(condition) if new != old => first_of(vec![(condition, new.clone())], old.clone()),
            _ => new.clone(),
        };
        let values = only.values.iter().flatten().zip(&self.unchanged).map(value).collect();
        as_table_rows(self.target_rows(files)?, values, &self.columns)
    }

    /// Those that write a row for a row of the source.
    pub(super) fn clauses_from_source(&self) -> Vec<usize> {
        self.clauses_where(|it| it.when != When::NotMatchedBySource && it.values.is_some())
    }

    /// Those of them that read nothing of the row which they replace.
    pub(super) fn clauses_from_source_alone(&self) -> Result<Vec<usize>> {
        let mut alone = Vec::new();
        for index in self.clauses_from_source() {
            let read = columns_read(self.clauses[index].values.iter().flatten())?;
            let needs_old = read.iter().any(|it| it.relation.as_ref() == Some(&self.target));
            alone.extend((!needs_old).then_some(index));
        }
        Ok(alone)
    }

    /// The rows that are inserted, and the updated ones as they are afterwards. `files` are those
    /// that hold the latter now, if any do.
    pub(crate) fn new_rows(
        &self,
        files: Option<Arc<dyn TableProvider>>,
        found: Findings,
        repeats_source_rows: bool,
    ) -> Result<LogicalPlan> {
        let old = files.map(|it| self.target_rows(it)).transpose()?;
        let mut parts = Vec::from_iter(self.replacement.clone());
        if let Some(own) = &self.source {
            let source = found.source.as_ref().unwrap_or(&own.rows);
            parts.extend(self.rows_from_source(
                source,
                old.as_ref(),
                &found,
                repeats_source_rows,
            )?);
        }
        let by_source =
            self.clauses_where(|it| it.when == When::NotMatchedBySource && it.values.is_some());
        if let Some((old, marks)) = old.zip(found.marks).filter(|_| !by_source.is_empty()) {
            let rows = match self.repeatable_condition() {
                Some(condition) => filter(old, Some(condition))?,
                None => with_marks(old, ADDRESS, of_clauses(&marks, &by_source)?, MARKED_ADDRESS)?,
            };
            parts.push(self.written_by(&by_source, rows)?);
        }
        union(parts)?.map_or_else(|| self.no_rows(), Ok)
    }

    fn rows_from_source(
        &self,
        source: &LogicalPlan,
        old: Option<&LogicalPlan>,
        found: &Findings,
        repeats_source_rows: bool,
    ) -> Result<Vec<LogicalPlan>> {
        let alone = self.clauses_from_source_alone()?;
        if self.is_upsert() && !repeats_source_rows {
            return Ok(vec![self.written_by(&alone, source.clone())?]);
        }
        let mut need_old = self.clauses_from_source();
        need_old.retain(|it| !alone.contains(it));
        // A set does not say how many rows a source row updates.
        let (by_marks, by_sets): (Vec<_>, Vec<_>) = (alone.into_iter())
            .partition(|it| repeats_source_rows && self.clauses[*it].when == When::Matched);
        let mut parts = Vec::new();
        if let Some(sets) = found.source_sets.as_ref().filter(|_| !by_sets.is_empty()) {
            let sets = of_clauses(sets, &by_sets)?;
            let rows = row_sets::join_with(source.clone(), SOURCE_ROW, sets, JoinType::Inner)?;
            parts.push(self.written_by(&by_sets, rows)?);
        }
        let Some((marks, old)) = found.marks.as_ref().zip(old) else { return Ok(parts) };
        let matches = |clauses: &[usize]| {
            with_marks(source.clone(), SOURCE_ROW, of_clauses(marks, clauses)?, MARKED_SOURCE_ROW)
        };
        if !by_marks.is_empty() {
            parts.push(self.written_by(&by_marks, matches(&by_marks)?)?);
        }
        if !need_old.is_empty() {
            let pairs = with_marks(old.clone(), ADDRESS, matches(&need_old)?, MARKED_ADDRESS)?;
            parts.push(self.written_by(&need_old, pairs)?);
        }
        Ok(parts)
    }

    /// One of `clauses` applies to each of `rows`.
    fn written_by(&self, clauses: &[usize], rows: LogicalPlan) -> Result<LogicalPlan> {
        let all = clauses.iter().filter_map(|it| Some((*it, self.clauses[*it].values.as_ref()?)));
        let all = Vec::from_iter(all);
        let Some(((_, last), others)) = all.split_last() else { return self.no_rows() };
        let value = |(place, usual): (usize, &Expr)| {
            let differing = others.iter().filter(|(_, values)| values[place] != *usual);
            let branches = differing.map(|(index, values)| {
                Ok((column(&rows, CLAUSE)?.eq(lit(*index as i64)), values[place].clone()))
            });
            Ok(first_of(branches.collect::<Result<_>>()?, usual.clone()))
        };
        let values = last.iter().enumerate().map(value).collect::<Result<_>>()?;
        as_table_rows(rows, values, &self.columns)
    }

    fn no_rows(&self) -> Result<LogicalPlan> {
        let fields = self.columns.iter().map(|it| Field::clone(it).with_name(fold_case(it.name())));
        let schema = Arc::new(DFSchema::try_from(Schema::new(Vec::from_iter(fields)))?);
        Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }))
    }
}

fn of_clauses(marked: &LogicalPlan, clauses: &[usize]) -> Result<LogicalPlan> {
    filter(marked.clone(), Some(is_among(column(marked, CLAUSE)?, clauses)))
}

fn with_marks(rows: LogicalPlan, own: &str, marked: LogicalPlan, its: &str) -> Result<LogicalPlan> {
    let on = column(&rows, own)?.eq(column(&marked, its)?);
    join(rows, marked, JoinType::Inner, Some(on))
}
