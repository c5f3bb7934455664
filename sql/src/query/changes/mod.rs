//! `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`, with their names and types.
//!
//! Each is resolved as a merge. The last three have no source, and one clause for the rows that no
//! source row matches. Its expressions are resolved once, and are then put into several plans.
//!
//! - `assignments`: the values of a new row. `casts`: giving one the type of its column.
//! - `pruning`: which of the table's rows can matter.
//! - `source`: what is read of a merge's source, and how often.
//! - `marks`: the plans that decide what becomes of each row. `row_sets`: such rows as bitmaps.
//! - `tally`: counting them. `rewriting`: the plans of the rows to write.

mod assignments;
mod casts;
mod marks;
mod pruning;
mod rewriting;
mod row_sets;
mod source;
mod tally;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use batchctl_engine::subquery_of;
use batchctl_functions::{Value, types};
use batchctl_job::engine::{RowOperation, fold_case};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference, internal_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use self::assignments::{Assigned, TargetRow};
pub(crate) use self::casts::Casting;
pub(crate) use self::pruning::Key;
pub(crate) use self::rewriting::Findings;
pub(crate) use self::tally::Tally;
use super::QueryResolver;
use super::nodes::{columns, filter, has_part, named, project};
use super::rows::{Attribute, Rows};
use super::scope::{Around, Scope};
use crate::plan::{Expression, Merge, MergeAction, MergeClause, RowChange, RowChangeKind};

/// A change to some rows of one table.
pub(crate) struct Change {
    pub statement: RowOperation,
    /// The qualifier of the table's columns.
    target: TableReference,
    /// Those that the table has afterwards.
    columns: Fields,
    /// The value of each of them in a row that stays as it is.
    unchanged: Vec<Expr>,
    /// The folded names of the columns to which some insert gives no value.
    omitted: HashSet<String>,
    source: Option<Source>,
    /// Plans refer to a clause by its index here.
    clauses: Vec<Clause>,
    /// The rows of a `REPLACE WHERE`, as they are written.
    replacement: Option<LogicalPlan>,
}

struct Source {
    /// All of its columns have this qualifier.
    qualifier: TableReference,
    rows: LogicalPlan,
    on: Expr,
    /// Gives each row another number.
    row_number: Expr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

struct Clause {
    when: When,
    condition: Option<Expr>,
    /// The row that it writes. `None` if it deletes.
    values: Option<Vec<Expr>>,
}

/// A clause whose values have not been given their columns' types, which may still evolve.
struct DraftClause {
    when: When,
    condition: Option<Expr>,
    assigned: Option<Vec<Assigned>>,
}

impl Change {
    /// The names of the columns that the table has afterwards.
    pub(crate) fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|it| it.name().clone()).collect()
    }

    /// The columns that every new row has a value for, and those of `keys`.
    pub(crate) fn given_columns(&self, keys: &[String]) -> SchemaRef {
        let is_key = |name: &str| keys.iter().any(|key| fold_case(key) == name);
        let given = self.columns.iter().filter(|field| {
            let name = fold_case(field.name());
            !self.omitted.contains(&name) || is_key(&name)
        });
        Arc::new(Schema::new(Fields::from_iter(given.cloned())))
    }

    /// Whether it can only add rows.
    pub(crate) fn only_inserts(&self) -> bool {
        self.clauses.iter().all(|it| it.when == When::NotMatched)
    }

    /// The indices of the clauses for which `test` holds.
    fn clauses_where(&self, test: impl Fn(&Clause) -> bool) -> Vec<usize> {
        (0..self.clauses.len()).filter(|it| test(&self.clauses[*it])).collect()
    }

    fn own_source(&self) -> Result<&Source> {
        self.source.as_ref().ok_or_else(|| internal_datafusion_err!("only a merge has a source"))
    }

    fn has(&self, when: When) -> bool {
        self.clauses.iter().any(|it| it.when == when)
    }
}

impl QueryResolver<'_> {
    /// `table` has the columns of the change's target, and those of a row's address.
    pub(crate) fn change(
        &self,
        change: &RowChange,
        table: &Schema,
        casting: Casting,
    ) -> Result<Change> {
        let qualifier = self.qualifier("target");
        let mut target = self.relation(change.table(), Around::default())?.attributes;
        target.retain(Attribute::is_visible);
        for (attribute, field) in target.iter_mut().zip(table.fields()) {
            attribute.value.expr = Column::new(Some(qualifier.clone()), field.name()).into();
            attribute.value.data_type = field.data_type().clone();
        }
        let mut row = TargetRow::new(self, &target, casting);
        let (mut source, mut replacement) = (None, None);
        let only = |row: &TargetRow, condition: Option<&Expression>, action, clause| {
            let only = MergeClause { condition: condition.cloned(), action };
            self.draft_clause(&only, When::NotMatchedBySource, row, &[], clause).map(|it| vec![it])
        };
        let (statement, drafts) = match &change.kind {
            RowChangeKind::Delete { condition } => (
                RowOperation::Delete,
                only(&row, condition.as_ref(), MergeAction::Delete, "WHERE")?,
            ),
            RowChangeKind::Update { assignments, condition } => {
                let action = MergeAction::Update(assignments.clone());
                (RowOperation::Update, only(&row, condition.as_ref(), action, "WHERE")?)
            }
            RowChangeKind::ReplaceWhere { condition, rows, merges_schema } => {
                row.evolves = *merges_schema;
                replacement = Some((self.query(rows)?, condition));
                let action = MergeAction::Delete;
                (RowOperation::ReplaceWhere, only(&row, Some(condition), action, "REPLACE WHERE")?)
            }
            RowChangeKind::Merge(merge) => {
                row.evolves = merge.evolves_schema;
                let (own, drafts) = self.merge(merge, &row)?;
                source = Some(own);
                (RowOperation::Merge, drafts)
            }
        };
        let replacement = replacement.map(|(rows, condition)| {
            (Vec::from_iter(rows.values().into_iter().map(Assigned::by_name)), rows, condition)
        });
        let inserts = drafts.iter().filter(|it| it.when == When::NotMatched);
        let inserts = inserts.flat_map(|it| &it.assigned).chain(replacement.iter().map(|it| &it.0));
        let omitted = inserts.flat_map(|it| row.omitted_by(it)).collect();
        let all =
            drafts.iter().flat_map(|it| &it.assigned).chain(replacement.iter().map(|it| &it.0));
        all.flatten().try_for_each(|it| row.make_room_for(it))?;
        let finish = |DraftClause { when, condition, assigned }| {
            let values =
                assigned.map(|it| row.values(&it, when != When::NotMatched)).transpose()?;
            Ok(Clause { when, condition, values })
        };
        let replacement = replacement.map(|(assigned, rows, condition)| {
            self.replacement(&row, row.values(&assigned, false)?, rows.plan, condition)
        });
        Ok(Change {
            statement,
            target: qualifier,
            unchanged: row.values(&[], true)?,
            omitted,
            source,
            clauses: drafts.into_iter().map(finish).collect::<Result<_>>()?,
            replacement: replacement.transpose()?,
            columns: row.columns,
        })
    }

    fn merge(&self, merge: &Merge, row: &TargetRow) -> Result<(Source, Vec<DraftClause>)> {
        let Rows { plan, mut attributes, .. } =
            self.relation(&merge.source, Around::default())?.unordered()?;
        let (qualifier, mut list) = (self.qualifier("source"), Vec::new());
        for (place, Attribute { value, folded_name, .. }) in attributes.iter_mut().enumerate() {
            let column = Column::new(Some(qualifier.clone()), format!("{folded_name:.60}#{place}"));
            list.push(named(value.expr.clone(), &column));
            *value = value.with_expr(column.into());
        }
        let both = [row.target, &attributes].concat();
        let on = self.row_condition(&merge.on, scope_of(&both), "ON")?;
        let mut drafts = Vec::new();
        for (when, clauses, name) in [
            (When::Matched, &merge.matched, "WHEN MATCHED"),
            (When::NotMatched, &merge.not_matched, "WHEN NOT MATCHED"),
            (When::NotMatchedBySource, &merge.not_matched_by_source, "WHEN NOT MATCHED BY SOURCE"),
        ] {
            if clauses.iter().rev().skip(1).any(|it| it.condition.is_none()) {
                return plan_err!("of several {name} clauses, only the last may have no condition");
            }
            for clause in clauses {
                drafts.push(self.draft_clause(clause, when, row, &attributes, name)?);
            }
        }
        if drafts.is_empty() {
            return plan_err!("a MERGE needs at least one WHEN clause");
        }
        let row_number = self.context.call("monotonically_increasing_id", [])?.expr;
        Ok((Source { qualifier, rows: project(plan, list)?, on, row_number }, drafts))
    }

    fn draft_clause(
        &self,
        clause: &MergeClause,
        when: When,
        row: &TargetRow,
        source: &[Attribute],
        name: &str,
    ) -> Result<DraftClause> {
        let visible = match when {
            When::Matched => [row.target, source].concat(),
            When::NotMatched => source.to_vec(),
            When::NotMatchedBySource => row.target.to_vec(),
        };
        let scope = scope_of(&visible);
        let condition = clause.condition.as_ref().map(|it| self.row_condition(it, scope, name));
        let assigned = match (&clause.action, when) {
            (MergeAction::Delete, When::Matched | When::NotMatchedBySource) => None,
            (MergeAction::Update(all), When::Matched | When::NotMatchedBySource)
            | (MergeAction::Insert(all), When::NotMatched) => {
                Some(all.iter().map(|it| row.assigned(it, scope)).collect::<Result<_>>()?)
            }
            (MergeAction::UpdateAll, When::Matched) => Some(row.all_from(source, true)?),
            (MergeAction::InsertAll, When::NotMatched) => Some(row.all_from(source, false)?),
            _ => return plan_err!("{name} cannot have this action"),
        };
        Ok(DraftClause { when, condition: condition.transpose()?, assigned })
    }

    /// The same rows, with NULL for an empty string in the columns of these `names`.
    pub(crate) fn without_empty_text(&self, rows: Rows, names: &[String]) -> Result<Rows> {
        let is_chosen = |value: &Value| {
            types::canonical(&value.data_type) == types::STRING
                && names.iter().any(|name| fold_case(name) == fold_case(&value.name))
        };
        if !rows.values().iter().any(is_chosen) {
            return Ok(rows);
        }
        let (mut new, mut list) = (self.new_columns(Some(&rows.plan)), Vec::new());
        for mut value in rows.values() {
            let column = new.add(&value.name);
            if is_chosen(&value) {
                value = self.context.call("nullif", [value, Value::literal("")])?;
            }
            list.push(named(value.expr, &column));
        }
        Ok(Rows::named(project(rows.plan.clone(), list)?, rows.names()))
    }

    /// The condition is tested on the rows as the table will hold them.
    fn replacement(
        &self,
        row: &TargetRow,
        values: Vec<Expr>,
        rows: LogicalPlan,
        condition: &Expression,
    ) -> Result<LogicalPlan> {
        let plan = rewriting::as_table_rows(rows, values, &row.columns)?;
        let mut rows = Rows::named(plan, row.columns.iter().map(|it| it.name()));
        for (own, old) in rows.attributes.iter_mut().zip(row.target) {
            (own.table, own.origin) = (old.table.clone(), old.origin.clone());
        }
        Ok(self.all_meeting(rows, condition)?.plan)
    }

    /// The same rows, but a job fails on one for which the condition of `REPLACE WHERE` is not true.
    pub(crate) fn all_meeting(&self, rows: Rows, condition: &Expression) -> Result<Rows> {
        let test =
            self.row_value(condition, Scope::of(&rows, Around::default()), "REPLACE WHERE")?;
        let message = format!(
            "a new row does not meet {:.500}, the condition of the rows that it is to replace",
            test.name
        );
        let checked = self.context.call("assert_true", [test, Value::literal(message)])?;
        // A volatile column keeps the check above the joins, which may drop rows that fail it.
        let always = self.context.call("rand", [])?.expr.gt_eq(lit(0.0));
        let mut passes = checked.expr.is_null().and(always);
        let plan = self.materialise(rows.plan.clone(), [&mut passes], "passes")?;
        let plan = project(filter(plan, Some(passes))?, columns(&rows.plan))?;
        Ok(Rows { plan, ..rows })
    }
}

fn scope_of(columns: &[Attribute]) -> Scope<'_> {
    Scope { columns, ..Scope::empty(Around::default()) }
}

fn scan(table: Arc<dyn TableProvider>, qualifier: &TableReference) -> Result<LogicalPlan> {
    LogicalPlanBuilder::scan(qualifier.clone(), provider_as_source(table), None)?.build()
}

/// The column of `plan` that has this name, whatever its qualifier.
fn column(plan: &LogicalPlan, name: &str) -> Result<Expr> {
    Ok(Column::from(plan.schema().qualified_field_with_unqualified_name(name)?).into())
}

/// The columns that `expressions` read, also within their subqueries.
fn columns_read<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Result<HashSet<Column>> {
    let mut read = HashSet::new();
    for expression in expressions {
        expression.apply(|part| {
            let outer = subquery_of(part).into_iter().flat_map(|it| &it.outer_ref_columns);
            for part in outer.chain([part]) {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                    read.insert(column.clone());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(read)
}

/// Whether it is sure to give the same value for the same row each time that it is computed.
fn is_repeatable(expression: &Expr) -> bool {
    !has_part(expression, |part| part.is_volatile_node() || subquery_of(part).is_some())
}
