//! The source of a merge. Only its keys are matched, and its other columns are read to be written.

use std::sync::Arc;

use batchctl_engine::{ComputedTable, PinnedTable, RowStore, StoredTable};
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{Change, Clause, Source, When, columns_read, is_repeatable, scan};
use crate::query::nodes::{columns, project};

/// The column that tells a row of the source from the others.
pub(super) const SOURCE_ROW: &str = "#source_row";

impl Change {
    pub(crate) fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// The columns of the source that are used, with a number for each row. They must be computed once.
    pub(crate) fn source_rows(&self) -> Result<LogicalPlan> {
        let Source { rows, on, row_number, .. } = self.own_source()?;
        let used =
            self.clauses.iter().flat_map(|it| it.values.iter().flatten().chain(&it.condition));
        let read = columns_read(used.chain([on]))?;
        let mut list = columns(rows);
        list.retain(|it| it.try_as_col().is_some_and(|it| read.contains(it)));
        list.push(row_number.clone().alias(SOURCE_ROW));
        project(rows.clone(), list)
    }

    /// Those columns of the [`source_rows`](Self::source_rows) that decide which clause applies.
    pub(crate) fn source_keys(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let conditions = self.clauses.iter().flat_map(|it| &it.condition);
        let read = columns_read(conditions.chain([&self.own_source()?.on]))?;
        let decides = |it: &Expr| {
            it.try_as_col().is_some_and(|it| read.contains(it) || it.name == SOURCE_ROW)
        };
        let list = columns(&rows).into_iter().filter(decides).collect();
        project(rows, list)
    }

    /// A scan of rows that have some of the source's columns.
    pub(crate) fn read_source(&self, computed: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        scan(computed, &self.own_source()?.qualifier)
    }

    /// Whether every source row is written with the same values, be it matched or not.
    pub(super) fn is_upsert(&self) -> bool {
        let clauses = self.clauses.iter().filter(|it| it.when != When::NotMatchedBySource);
        match Vec::from_iter(clauses)[..] {
            [
                Clause { when: When::Matched, condition: None, values: updated },
                Clause { when: When::NotMatched, condition: None, values: inserted },
            ] => updated == inserted,
            _ => false,
        }
    }

    /// Whether the source need not be stored. Its rows will then have no numbers when they are read
    /// again, and only an upsert does without those.
    pub(crate) fn may_read_source_again(&self) -> bool {
        self.is_upsert() && self.source.as_ref().is_some_and(|it| is_stored_already(&it.rows))
    }
}

/// Whether reading it again gives the same rows, and costs less than storing them would.
#[recursive::recursive]
fn is_stored_already(rows: &LogicalPlan) -> bool {
    let is_fit = match rows {
        LogicalPlan::Projection(list) => list.expr.iter().all(is_repeatable),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => true,
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| {
            // Another job's rows may differ if that job has to compute them again.
            let is_fixed = |it: &StoredTable| !matches!(it.rows.store, RowStore::Kept { .. });
            table.is::<ComputedTable>()
                || table.downcast_ref::<PinnedTable>().is_some_and(|it| it.0.is_parquet())
                || table.downcast_ref::<StoredTable>().is_some_and(is_fixed)
        }),
        _ => false,
    };
    is_fit && rows.inputs().into_iter().all(is_stored_already)
}
