//! Building DataFusion's nodes as they are given. Its own builder would resolve names again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use batchctl_job::engine::fold_case;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::{Distinct, Expr, Filter, LogicalPlan, Projection};

use super::QueryResolver;

/// Makes columns whose names differ from each other's, and from those of a plan. A physical plan
/// has no qualifiers, and some of DataFusion's rules find its columns by name.
pub(super) struct NewColumns {
    qualifier: TableReference,
    taken: HashSet<String>,
}

impl NewColumns {
    /// Its name starts like `name`.
    pub(super) fn add(&mut self, name: &str) -> Column {
        let mut name = fold_case(&format!("{name:.60}"));
        while self.taken.contains(&name) {
            name = format!("{name}_{}", self.taken.len());
        }
        self.taken.insert(name.clone());
        Column::new(Some(self.qualifier.clone()), name)
    }
}

impl QueryResolver<'_> {
    pub(super) fn new_columns(&self, beside: Option<&LogicalPlan>) -> NewColumns {
        let fields = beside.into_iter().flat_map(|plan| plan.schema().fields());
        NewColumns {
            qualifier: self.qualifier(""),
            taken: fields.map(|it| it.name().clone()).collect(),
        }
    }

    /// Makes each of `values` a column, and gives the plan that has it.
    pub(super) fn materialise<'e>(
        &self,
        plan: LogicalPlan,
        values: impl IntoIterator<Item = &'e mut Expr>,
        name: &str,
    ) -> Result<LogicalPlan> {
        let (mut names, mut added) = (self.new_columns(Some(&plan)), Vec::<(Expr, Column)>::new());
        for value in values.into_iter().filter(|it| it.try_as_col().is_none()) {
            let known = added.iter().position(|(other, _)| other == value && !value.is_volatile());
            let place = known.unwrap_or_else(|| {
                added.push((value.clone(), names.add(name)));
                added.len() - 1
            });
            *value = added[place].1.clone().into();
        }
        extend(plan, added.into_iter().map(|(value, column)| named(value, &column)))
    }
}

pub(super) fn named(value: Expr, column: &Column) -> Expr {
    match value.try_as_col() == Some(column) {
        true => value,
        false => value.alias_qualified(column.relation.clone(), &column.name),
    }
}

pub(super) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn project(plan: LogicalPlan, list: Vec<Expr>) -> Result<LogicalPlan> {
    match list == columns(&plan) {
        true => Ok(plan),
        false => Projection::try_new(list, Arc::new(plan)).map(LogicalPlan::Projection),
    }
}

pub(super) fn extend(
    plan: LogicalPlan,
    more: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let list = columns(&plan).into_iter().chain(more).collect();
    project(plan, list)
}

pub(super) fn filter(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    match condition {
        Some(condition) => Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

pub(super) fn distinct(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Distinct(Distinct::All(Arc::new(plan)))
}

/// Puts each expression of `moves` in the place of its column.
pub(super) fn replace_columns(value: &mut Expr, moves: &HashMap<Column, Expr>) -> Result<()> {
    let moved = std::mem::take(value).transform_up(|part| {
        Ok(match part.try_as_col().and_then(|it| moves.get(it)) {
            Some(new) => Transformed::yes(new.clone()),
            None => Transformed::no(part),
        })
    });
    *value = moved.data()?;
    Ok(())
}

pub(super) fn has_part(expression: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expression.exists(|part| Ok(test(part))).unwrap_or(true)
}

pub(super) fn is_aggregate(part: &Expr) -> bool {
    matches!(part, Expr::AggregateFunction(_))
}

pub(super) fn is_window(part: &Expr) -> bool {
    matches!(part, Expr::WindowFunction(_))
}

pub(super) fn is_unnest(part: &Expr) -> bool {
    matches!(part, Expr::Unnest(_))
}

/// What messages call a part of `expression` that needs more than one row's values, or gives more.
pub(super) fn beyond_one_row(expression: &Expr) -> Option<&'static str> {
    type Test = fn(&Expr) -> bool;
    let kinds: [(Test, _); 3] =
        [(is_window, "a window function"), (is_aggregate, "an aggregate"), (is_unnest, "unnest")];
    kinds.into_iter().find_map(|(test, name)| has_part(expression, test).then_some(name))
}
