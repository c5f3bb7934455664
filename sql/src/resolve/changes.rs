//! A change to some of a table's rows. The stages that find its files run while it is resolved.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_engine::{
    ChosenFiles, Output, PinnedTable, Purpose, RowWrite, Write, planning_failure,
};
use batchctl_functions::Condition;
use batchctl_job::engine::fold_case;
use batchctl_job::{Mode, Sink};
use batchctl_runtime::{ErrorClass, Failure};
use batchctl_tables::{RowCounts, Table};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Resolver;
use crate::plan::{Merge, NamedQuery, Relation, RelationKind, RowChange, RowChangeKind};
use crate::query::{Casting, Change, Key, Rows, Tally};

/// What has been computed of a change before its rows are written.
#[derive(Default)]
struct Findings {
    marks: Option<LogicalPlan>,
    /// The source's rows that update a row or are inserted.
    source_rows: Option<LogicalPlan>,
    /// `None` if the job is only explained.
    tally: Option<Tally>,
}

/// The name of the job's counter of the rows that a sink has `updated`, `deleted` or `inserted`.
pub fn row_counter(sink: &str, fate: &str) -> String {
    format!("{sink}.{fate}_rows")
}

impl Resolver<'_> {
    /// `table` is the name of the source that the change's target reads.
    pub(super) async fn row_change(
        &mut self,
        change: &RowChange,
        table: &str,
        (name, mut sink): (&str, Sink),
        casting: Casting,
    ) -> Result<Output, Failure> {
        for table in change.mentions().tables() {
            Box::pin(self.define(&table)).await?;
        }
        self.define_leading_ctes(&change.target).await?;
        let table = self.session.open_for_change(table).await?;
        sink.merge_schema = matches!(
            change.kind,
            RowChangeKind::Merge(Merge { evolves_schema: true, .. })
                | RowChangeKind::ReplaceWhere { merges_schema: true, .. }
        );
        (sink.mode, sink.replace_where, sink.merge_on) = (Mode::Append, None, Vec::new());
        let change = self.queries(None)?.change(change, &table.schema(), casting);
        let change = change.map_err(planning_failure)?;
        let (statement, given) = (change.statement, change.given_columns(&sink.partition_by));
        self.session.check_change(&sink, statement, &given, !change.only_inserts()).await?;

        let Findings { marks, source_rows, tally } = self.find(&change, &table).await?;
        let is_explained = tally.is_none();
        let Tally { changed, with_updates, counts, is_ambiguous } = tally.unwrap_or_default();
        if is_ambiguous {
            return Err(ErrorClass::User.because(
                "several source rows match one row of the table, so it is not clear what becomes of it; keep one source row for each key",
            ).with_condition(Condition::MergeCardinality.code()));
        }
        let files = Arc::new(table.changed_files(statement, &changed, counts).await?);
        let chosen = |numbers: Vec<usize>| -> Option<Arc<dyn TableProvider>> {
            match numbers.is_empty() {
                true if is_explained => Some(Arc::new(PinnedTable(table.clone()))),
                true => None,
                false => Some(Arc::new(ChosenFiles(table.clone(), numbers))),
            }
        };
        let copied = chosen(files.partly_changed.clone()).zip(marks.clone());
        let copied = copied.map(|(files, marks)| change.copied_rows(files, marks));
        let copied = copied.transpose().map_err(planning_failure)?;
        let rows = change.new_rows(chosen(Vec::from_iter(with_updates)), marks, source_rows);
        let counters = counters(name, counts);
        let own = Some(RowWrite { files, copied, counters });
        let write = Write { sink, mark: self.spec.mark.clone(), compaction: None, change: own };
        Ok(Output {
            name: None,
            rows: rows.map_err(planning_failure)?,
            column_names: change.column_names(),
            purpose: Purpose::Write(Box::new(write)),
        })
    }

    /// Those of a `WITH` before the statement become views, which all of its parts can read.
    async fn define_leading_ctes(&mut self, target: &Relation) -> Result<(), Failure> {
        let RelationKind::With { ctes, is_recursive, .. } = &*target.kind else { return Ok(()) };
        for cte @ NamedQuery { name, .. } in ctes {
            let (ctes, query) = (vec![cte.clone()], RelationKind::Table(name.clone()).into());
            let with = RelationKind::With { ctes, is_recursive: *is_recursive, query }.into();
            let mut rows = self.query(&with, None).await?;
            if rows.must_be_shared().map_err(planning_failure)? {
                let once = self.session.compute_once(&format!("CTE {name}"), &rows.plan).await?;
                rows = rows.read_from(Rows::scan(once, [""; 0]).map_err(planning_failure)?.plan);
            }
            self.catalog.tables.insert(fold_case(name), rows);
        }
        Ok(())
    }

    /// A scan of `rows`, which are computed once.
    async fn once(
        &self,
        change: &Change,
        label: &str,
        rows: datafusion::common::Result<LogicalPlan>,
    ) -> Result<LogicalPlan, Failure> {
        let computed = self.session.compute_once(label, &rows.map_err(planning_failure)?).await?;
        change.read(computed).map_err(planning_failure)
    }

    async fn find(&self, change: &Change, table: &Arc<Table>) -> Result<Findings, Failure> {
        let (whole, mut found) = (Arc::new(PinnedTable(table.clone())), Findings::default());
        if let Some(source) = change.source_rows().transpose() {
            let source = self.once(change, "the source", source).await?;
            let bounds = self.key_bounds(change, table, &source).await?;
            let relevant = change.relevant_rows(&bounds, &table.partition_schema());
            let source_rows = if change.only_inserts() {
                Some(change.unmatched_source_rows(whole, relevant, source))
            } else {
                let marks = change.marks(whole, relevant, Some(source.clone()));
                let marks =
                    found.marks.insert(self.once(change, "the list of matches", marks).await?);
                change.marked_source_rows(source, marks.clone()).transpose()
            };
            if let Some(rows) = source_rows {
                found.source_rows = Some(self.once(change, "the list of new rows", rows).await?);
            }
        } else if let Some(condition) = change.repeatable_condition() {
            found.marks = Some(change.marks(whole, None, None).map_err(planning_failure)?);
            if change.only_deletes()
                && let Some(changed) = self.session.whole_partitions(table, condition)
            {
                let counts = RowCounts { deleted: changed.values().sum(), ..RowCounts::default() };
                return Ok(Findings {
                    tally: Some(Tally { changed, counts, ..Tally::default() }),
                    ..found
                });
            }
        } else {
            found.marks = Some(
                self.once(change, "the list of matches", change.marks(whole, None, None)).await?,
            );
        }
        let rows = change.tally_rows(found.marks.clone(), found.source_rows.clone());
        let rows = self.session.answer("count changes", &rows.map_err(planning_failure)?).await?;
        Ok(Findings { tally: rows.map(|it| change.tally(&it)), ..found })
    }

    /// What the table's rows must meet to match one of `source`, by the values of its keys.
    async fn key_bounds(
        &self,
        change: &Change,
        table: &Table,
        source: &LogicalPlan,
    ) -> Result<Vec<Expr>, Failure> {
        let (keys, mut bounds) = (change.keys(), Vec::new());
        if keys.is_empty() {
            return Ok(bounds);
        }
        let source = change.matchable(source.clone()).map_err(planning_failure)?;
        let ranges = Key::ranges(&keys, source.clone()).map_err(planning_failure)?;
        let Some(ranges) = self.session.answer("find key ranges", &ranges).await? else {
            return Ok(bounds);
        };
        for (place, key) in keys.iter().enumerate() {
            bounds.push(key.within_range(&ranges, place).map_err(planning_failure)?);
            let values = key.values(&table.partition_schema(), source.clone());
            if let Some(values) = values.map_err(planning_failure)?
                && let Some(values) = self.session.answer("list partitions", &values).await?
            {
                bounds.extend(key.among(&values).map_err(planning_failure)?);
            }
        }
        Ok(bounds)
    }
}

fn counters(sink: &str, counts: RowCounts) -> BTreeMap<String, u64> {
    let RowCounts { updated, deleted, inserted, .. } = counts;
    let all = [("updated", updated), ("deleted", deleted), ("inserted", inserted)].into_iter();
    all.filter(|(_, count)| *count > 0)
        .map(|(fate, count)| (row_counter(sink, fate), count))
        .collect()
}
