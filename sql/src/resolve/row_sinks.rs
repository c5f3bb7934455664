//! The sinks that replace some rows of a table: the mode `merge`, and `replace_where`.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use batchctl_engine::{Output, Purpose, Write, planning_failure};
use batchctl_job::engine::{fold_case, invalid};
use batchctl_job::{Mode, Sink, Source};
use batchctl_runtime::{ErrorClass, Failure};
use batchctl_tables::{ColumnUsage, Target};

use super::{Resolver, output, sources};
use crate::plan::{
    Assignment, Expression, ExpressionKind, Grouping, Merge, MergeAction, MergeClause, Position,
    Relation, RelationKind, RowChange, RowChangeKind, Select, SortOrder,
};
use crate::query::{Casting, Rows};
use crate::syntax;

const NOWHERE: Position = Position::NOWHERE;

fn name(parts: &[&str]) -> Expression {
    Expression::new(ExpressionKind::Name(parts.iter().map(|it| it.to_string()).collect()), NOWHERE)
}

fn table(name: &str) -> Relation {
    RelationKind::Table(name.into()).into()
}

impl Resolver<'_> {
    pub(super) async fn row_sink(
        &mut self,
        label: &str,
        sink: Sink,
        mut rows: Rows,
    ) -> Result<Output, Failure> {
        rows.expect_distinct_names().map_err(planning_failure)?;
        // Keys and conditions must see the rows as the table will hold them.
        let keys = Target::columns_without_empty_text(&sink);
        rows = self.queries(None)?.without_empty_text(rows, keys).map_err(planning_failure)?;
        // No query can spell these.
        let (old, new) =
            (format!("{}#table", fold_case(label)), format!("{}#rows", fold_case(label)));
        let condition = sink.replace_where.as_deref();
        let condition = condition.map(|sql| syntax::parse_condition(sql, &self.spec.params));
        let condition = condition.transpose().map_err(planning_failure)?;
        if condition.is_none() {
            let once =
                self.session.compute_once(&format!("the input of {label}"), &rows.plan).await?;
            rows = rows.read_from(Rows::scan(once, [""; 0]).map_err(planning_failure)?.plan);
        }
        self.catalog.tables.insert(new.clone(), rows.clone());
        if condition.is_none() {
            self.expect_distinct_keys(&new, &sink.merge_on).await?;
        }
        if !self.session.has_table(&sink).await? {
            return self.first_rows(sink, rows, condition).await;
        }
        let mut source = Source::new(&sink.path);
        source.format = sink.format;
        let opened =
            self.session.open_table(&old, &source, BTreeMap::new(), ColumnUsage::ALL, None);
        let opened = sources::scan(&opened.await?)?;
        self.catalog.tables.insert(old.clone(), opened);
        let kind = match condition {
            Some(condition) => {
                let merges_schema = sink.merge_schema;
                RowChangeKind::ReplaceWhere { condition, rows: table(&new), merges_schema }
            }
            None => RowChangeKind::Merge(upsert(&old, &new, &rows.names(), &sink)),
        };
        let change = RowChange { target: table(&old), kind };
        self.row_change(&change, &old, (label, sink), Casting::Exact).await
    }

    /// Creates the table. The job fails if another has done so meanwhile.
    async fn first_rows(
        &mut self,
        mut sink: Sink,
        mut rows: Rows,
        condition: Option<Expression>,
    ) -> Result<Output, Failure> {
        if let Some(condition) = condition {
            if condition.has_subquery() {
                return Err(invalid("a subquery in `replace_where` needs a table that exists"));
            }
            rows = self.queries(None)?.all_meeting(rows, &condition).map_err(planning_failure)?;
        }
        (sink.mode, sink.replace_where, sink.merge_on) = (Mode::ErrorIfExists, None, Vec::new());
        let write = Write { sink, mark: self.spec.mark.clone(), compaction: None, change: None };
        Ok(output(None, rows, Purpose::Write(Box::new(write))))
    }

    /// Otherwise the first run would insert a key twice, and every later one would fail on it.
    async fn expect_distinct_keys(&mut self, rows: &str, keys: &[String]) -> Result<(), Failure> {
        let call = |function, arguments: Vec<_>| Expression::call(function, arguments, NOWHERE);
        let one = || Expression::literal(1, NOWHERE);
        let values = Vec::from_iter(keys.iter().map(|key| name(&[key])));
        let shown = call("string", vec![call("struct", values.clone())]);
        let first = SortOrder { key: shown.clone(), is_descending: false, nulls_first: None };
        let repeated = RelationKind::Select(Select {
            items: vec![shown],
            grouping: Some(Grouping::Keys(values)),
            having: Some(call(">", vec![call("count", vec![one()]), one()])),
            order_by: vec![first],
            limit: Some(one()),
            ..Select::all_of(table(rows))
        });
        let repeated =
            self.query(&repeated.into(), None).await.map_err(|it| it.context("`merge_on`"))?;
        let found = self.session.answer("check keys", &repeated.plan).await?;
        match found.iter().filter_map(|it| it.column(0).as_string_view_opt()).flatten().next() {
            None => Ok(()),
            Some(key) => Err(ErrorClass::User.because(format!(
                "several rows have the `merge_on` {:.200}; keep one row for each key",
                key.unwrap_or_default()
            ))),
        }
    }
}

/// A NULL key matches a NULL, so that a second run replaces the row of the first.
fn upsert(old: &str, new: &str, columns: &[String], sink: &Sink) -> Merge {
    let equal =
        |key: &String| Expression::call("<=>", [name(&[old, key]), name(&[new, key])], NOWHERE);
    let on =
        sink.merge_on.iter().map(equal).reduce(|a, b| Expression::call("and", [a, b], NOWHERE));
    let assignment = |it: &String| Assignment { column: vec![it.clone()], value: name(&[new, it]) };
    let all = Vec::from_iter(columns.iter().map(assignment));
    let always = |action| vec![MergeClause { condition: None, action }];
    Merge {
        source: table(new),
        on: on.unwrap_or_else(|| Expression::literal(false, NOWHERE)),
        matched: always(MergeAction::Update(all.clone())),
        not_matched: always(MergeAction::Insert(all)),
        not_matched_by_source: Vec::new(),
        evolves_schema: sink.merge_schema,
    }
}
