//! The plans of the rows that a change writes: new and updated ones, and those that it copies.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use batchctl_job::engine::fold_case;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::marks::{ADDRESS, CLAUSE, MARKED_ADDRESS, first_of, is_among};
use super::{Change, When, column, columns_read};
use crate::query::joins::node as join;
use crate::query::nodes::{filter, named, project};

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
                with_marks(rows, filter(marks, Some(is_changed))?, JoinType::LeftAnti)?
            }
        };
        as_table_rows(rows, self.unchanged.clone(), &self.columns)
    }

    /// The rows that are inserted, and the updated ones as they are afterwards. `files` are those
    /// that hold the latter now, if any do.
    pub(crate) fn new_rows(
        &self,
        files: Option<Arc<dyn TableProvider>>,
        marks: Option<LogicalPlan>,
        source_rows: Option<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let old = files.map(|it| self.target_rows(it)).transpose()?;
        let mut parts = Vec::from_iter(self.replacement.clone());
        if let Some(rows) = source_rows {
            let (mut need_old, mut others) = (Vec::new(), Vec::new());
            for index in self.clauses_from_source() {
                let read = columns_read(self.clauses[index].values.iter().flatten())?;
                let needs_old = read.iter().any(|it| it.relation.as_ref() == Some(&self.target));
                if needs_old { &mut need_old } else { &mut others }.push(index);
            }
            if !others.is_empty() {
                let is_other = is_among(column(&rows, CLAUSE)?, &others);
                let own = filter(rows.clone(), (!need_old.is_empty()).then_some(is_other))?;
                parts.push(self.written_by(&others, own)?);
            }
            parts.extend(self.updated_by(&need_old, old.clone(), rows)?);
        }
        let by_source =
            self.clauses_where(|it| it.when == When::NotMatchedBySource && it.values.is_some());
        match (self.repeatable_condition(), old, marks) {
            (Some(condition), Some(old), _) if !by_source.is_empty() => {
                parts.push(self.written_by(&by_source, filter(old, Some(condition))?)?);
            }
            (_, old, Some(marks)) => parts.extend(self.updated_by(&by_source, old, marks)?),
            _ => {}
        }
        union(parts)?.map_or_else(|| self.no_rows(), Ok)
    }

    fn updated_by(
        &self,
        clauses: &[usize],
        old: Option<LogicalPlan>,
        marked: LogicalPlan,
    ) -> Result<Option<LogicalPlan>> {
        let Some(old) = old.filter(|_| !clauses.is_empty()) else { return Ok(None) };
        let applies = is_among(column(&marked, CLAUSE)?, clauses);
        let pairs = with_marks(old, filter(marked, Some(applies))?, JoinType::Inner)?;
        self.written_by(clauses, pairs).map(Some)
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

fn with_marks(rows: LogicalPlan, marked: LogicalPlan, kind: JoinType) -> Result<LogicalPlan> {
    let on = column(&rows, ADDRESS)?.eq(column(&marked, MARKED_ADDRESS)?);
    join(rows, marked, kind, Some(on))
}
