//! What the names in an expression stand for.

use std::sync::Arc;

use arrow::datatypes::Field;
use batchctl_functions::Value;
use batchctl_functions::raise;
use batchctl_job::engine::{fold_case, unknown};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::ctes::Cte;
use super::group_values::GroupValues;
use super::rows::{Attribute, Order, Rows, Visibility};
use crate::plan::{Expression, ExpressionKind, Relation, Window};

/// What a query can use of those around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Around<'a> {
    pub outer: Option<&'a Scope<'a>>,
    /// The latest, which leads to the earlier ones.
    pub ctes: Option<&'a Cte<'a>>,
    /// The tables that a hint of the nearest `SELECT` asks to broadcast.
    pub broadcast: &'a [String],
    /// The `FROM` of the nearest `SELECT`.
    pub from: Option<&'a Relation>,
    /// How many DataFrames are around it.
    pub depth: usize,
}

impl Around<'_> {
    /// Whether rows here are sure to come from no file.
    pub(super) fn reads_no_table(&self) -> bool {
        self.outer.is_none() && self.from.is_some_and(|it| it.tables().is_empty())
    }

    /// Whether rows here are sure to be computed once, and not for each outer row or in each round.
    pub(super) fn runs_once(&self) -> bool {
        self.outer.is_none()
            && !std::iter::successors(self.ctes, |it| it.earlier).any(|it| it.varies)
    }
}

/// Which is meant where a column and an alias of the select list share a name.
#[derive(Clone, Copy)]
pub(super) enum Precedence<'a> {
    Column,
    Alias,
    /// The alias, except in one of these keys of a `GROUP BY`.
    Keys(&'a [Value]),
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub columns: &'a [Attribute],
    pub aliases: &'a [Attribute],
    pub precedence: Precedence<'a>,
    /// The parameters of the lambdas around, the innermost last.
    pub variables: &'a [Attribute],
    pub windows: &'a [(String, Window)],
    pub order: &'a Order,
    /// In a pivot, each aggregate takes only the rows for which this holds.
    pub aggregate_filter: Option<&'a Value>,
    /// In `HAVING`, subqueries may read aggregates and aliases through this.
    pub group: Option<&'a GroupValues>,
    pub around: Around<'a>,
}

/// A value, and the parts of a name that are left to choose its fields.
pub(super) type Found<'n> = Option<(Value, &'n [String])>;

impl<'a> Scope<'a> {
    pub(super) fn empty(around: Around<'a>) -> Self {
        Self {
            columns: &[],
            aliases: &[],
            precedence: Precedence::Column,
            variables: &[],
            windows: &[],
            order: &Order::None,
            aggregate_filter: None,
            group: None,
            around,
        }
    }

    pub(super) fn of(rows: &'a Rows, around: Around<'a>) -> Self {
        Self { columns: &rows.attributes, order: &rows.order, ..Self::empty(around) }
    }

    /// What a subquery within this scope can use.
    pub(super) fn for_subquery(&'a self) -> Around<'a> {
        Around { outer: Some(self), ..self.around }
    }

    /// Those of the queries around, the nearest first.
    pub(super) fn outers(self) -> impl Iterator<Item = &'a Scope<'a>> {
        std::iter::successors(self.around.outer, |it| it.around.outer)
    }

    pub(super) fn find<'n>(&self, parts: &'n [String]) -> Result<Found<'n>> {
        let first = fold_case(&parts[0]);
        if let Some(variable) = self.variables.iter().rfind(|it| it.folded_name == first) {
            return Ok(Some((variable.value.clone(), &parts[1..])));
        }
        let in_order = match self.precedence {
            Precedence::Column => [self.columns, self.aliases],
            Precedence::Alias | Precedence::Keys(_) => [self.aliases, self.columns],
        };
        for attributes in in_order {
            if let Some(found) = find_in(attributes, parts)? {
                return Ok(Some(found));
            }
        }
        for outer in self.outers() {
            if let Some((value, fields)) = find_in(outer.columns, parts)? {
                return Ok(Some((from_outside(value), fields)));
            } else if let Some(group) = outer.group
                && let Some((value, fields)) = find_in(outer.aliases, parts)?
            {
                return Ok(Some((group.read(&value), fields)));
            }
        }
        Ok(None)
    }

    /// What `name` stands for, if it is a name at all.
    pub(super) fn column<'n>(&self, name: &'n Expression) -> Result<Found<'n>> {
        match &*name.kind {
            ExpressionKind::Name(parts) => self.find(parts),
            ExpressionKind::FrameColumn(frame, parts) => self.find_in_frame(*frame, parts),
            ExpressionKind::Ordinal(place) => {
                let found = self.columns.iter().filter(|it| it.is_visible()).nth(*place);
                Ok(found.map(|it| (it.value.clone(), &[][..])))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn unknown_column(&self, parts: &[String]) -> String {
        let spelt = |it: &Attribute| match (&it.table, parts) {
            (Some(table), [_, _, ..]) => format!("{table}.{}", it.value.name),
            _ => it.value.name.clone(),
        };
        let all = self.columns.iter().chain(self.aliases).filter(|it| it.is_visible());
        let known: indexmap::IndexSet<_> = all.map(spelt).collect();
        format!("{:.1000}", unknown("column", &parts.join("."), &Vec::from_iter(known)))
    }
}

/// A column of an outer query, as its subquery reads it.
pub(super) fn from_outside(mut value: Value) -> Value {
    if let Expr::Column(column) = value.expr {
        let field = Field::new(&column.name, value.data_type.clone(), true);
        value.expr = Expr::OuterReferenceColumn(Arc::new(field), column);
    }
    value
}

/// A table's column goes before a struct's field.
pub(super) fn find_in<'n>(attributes: &[Attribute], parts: &'n [String]) -> Result<Found<'n>> {
    let folded: Vec<_> = parts.iter().take(2).map(|it| fold_case(it)).collect();
    for length in (1..=folded.len()).rev() {
        let mut found = attributes.iter().filter(|it| {
            it.folded_name == folded[length - 1]
                && match length {
                    1 => it.visibility != Visibility::OnlyWithTable,
                    _ => it.table.as_ref() == Some(&folded[0]),
                }
        });
        let Some(first) = found.clone().find(|it| it.is_visible()).or_else(|| found.next()) else {
            continue;
        };
        let is_rival = |it: &&Attribute| {
            it.is_visible() == first.is_visible() && it.value.expr != first.value.expr
        };
        if let Some(other) = found.find(is_rival) {
            let name = parts[..length].join(".");
            return match (&first.table, &other.table) {
                (Some(one), Some(other)) if one != other => {
                    raise!(
                        AmbiguousName,
                        "`{name}` is ambiguous; write {one}.{name} or {other}.{name}"
                    )
                }
                _ => raise!(
                    AmbiguousName,
                    "`{name}` is ambiguous, since two columns have that name; rename one with AS"
                ),
            };
        }
        // As in Spark, a column is spelt as the query spells it.
        let mut value = first.value.clone();
        value.name = parts[length - 1].clone();
        return Ok(Some((value, &parts[length..])));
    }
    Ok(None)
}
