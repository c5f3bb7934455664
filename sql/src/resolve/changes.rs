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
use crate::query::{Casting, Change, Findings, Key, Rows, Tally};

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
        let placing =
            self.session.check_change(&sink, statement, &given, !change.only_inserts()).await?;

        let (found, tally) = self.find(&change, &table).await?;
        let is_explained = tally.is_none();
        let Tally { changed, with_updates, counts, is_ambiguous, repeats_source_rows } =
            tally.unwrap_or_default();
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
        let mut updated = chosen(Vec::from_iter(with_updates));
        let copied = match change.updates_in_place(&placing) {
            true => updated.take().map(|files| change.updated_in_place(files)),
            false => (chosen(files.partly_changed.clone()).zip(found.marks.clone()))
                .map(|(files, marks)| change.copied_rows(files, marks)),
        };
        let copied = copied.transpose().map_err(planning_failure)?;
        let rows = change.new_rows(updated, found, repeats_source_rows);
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

    /// A scan of marks or of sets, which are computed once.
    async fn once(&self, label: &str, rows: &LogicalPlan) -> Result<LogicalPlan, Failure> {
        Change::read_marks(self.session.compute_once(label, rows).await?).map_err(planning_failure)
    }

    /// There is no tally if the job is only explained.
    async fn find(
        &self,
        change: &Change,
        table: &Arc<Table>,
    ) -> Result<(Findings, Option<Tally>), Failure> {
        if change.may_read_source_again() {
            let found = self.match_source(change, table, false).await?;
            let tally = self.tally(change, &found).await?;
            // It takes a stored source to tell which of its rows are written several times.
            let repeats =
                tally.as_ref().is_some_and(|it| it.repeats_source_rows && !it.is_ambiguous);
            if !repeats || found.source.is_some() {
                return Ok((found, tally));
            }
        }
        let found = if change.has_source() {
            self.match_source(change, table, true).await?
        } else {
            let marks = change.marks(Arc::new(PinnedTable(table.clone())), None, None);
            let (mut marks, condition) =
                (marks.map_err(planning_failure)?, change.repeatable_condition());
            if condition.is_none() {
                marks = self.once("the list of matches", &marks).await?;
            }
            let found = Findings { marks: Some(marks), ..Findings::default() };
            if let Some(condition) = condition.filter(|_| change.only_deletes())
                && let Some(changed) = self.session.whole_partitions(table, condition)
            {
                let counts = RowCounts { deleted: changed.values().sum(), ..RowCounts::default() };
                return Ok((found, Some(Tally { changed, counts, ..Tally::default() })));
            }
            found
        };
        let tally = self.tally(change, &found).await?;
        Ok((found, tally))
    }

    async fn match_source(
        &self,
        change: &Change,
        table: &Arc<Table>,
        stores_source: bool,
    ) -> Result<Findings, Failure> {
        let (whole, mut found) = (Arc::new(PinnedTable(table.clone())), Findings::default());
        let read = |rows| change.read_source(rows).map_err(planning_failure);
        let mut source = change.source_rows().map_err(planning_failure)?;
        let keys = change.source_keys(source.clone()).map_err(planning_failure)?;
        let has_only_keys = keys.schema().fields().len() == source.schema().fields().len();
        if stores_source && !has_only_keys {
            source = read(self.session.compute_once("the source", &source).await?)?;
        }
        let keys = change.source_keys(source.clone()).map_err(planning_failure)?;
        let keys = read(self.session.compute_for_joins("the list of keys", &keys).await?)?;
        found.source =
            if has_only_keys { Some(keys.clone()) } else { stores_source.then_some(source) };

        let bounds = self.key_bounds(change, table, &keys).await?;
        let relevant = change.relevant_rows(&bounds, &table.partition_schema());
        let unmatched = if change.only_inserts() {
            change.unmatched_in_table(whole, relevant, keys).map(Some)
        } else {
            let marks = change.marks(whole, relevant, Some(keys.clone()));
            let marks = self.once("the list of matches", &marks.map_err(planning_failure)?).await?;
            change.unmatched_in_marks(keys, found.marks.insert(marks).clone())
        };
        let sets = unmatched.and_then(|it| change.source_sets(found.marks.clone(), it));
        if let Some(sets) = sets.map_err(planning_failure)? {
            found.source_sets = Some(self.once("the list of new rows", &sets).await?);
        }
        Ok(found)
    }

    async fn tally(&self, change: &Change, found: &Findings) -> Result<Option<Tally>, Failure> {
        let (marks, sets) = (found.marks.clone(), found.source_sets.clone());
        let rows = change.tally_rows(&self.queries(None)?.context, marks, sets);
        let rows = self.session.answer("count changes", &rows.map_err(planning_failure)?).await?;
        Ok(rows.map(|it| change.tally(&it)))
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
                && !Key::is_constant(&ranges, place)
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
