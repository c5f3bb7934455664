//! The items of a select list. Each has its column from the start, so that other items and clauses
//! can name it. Where it cannot be computed in time for them, they get its expression instead.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use batchctl_functions::{Kind, Value};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::QueryResolver;
use super::expressions::{last_variant_key, own_name};
use super::generators::Generation;
use super::nodes::{NewColumns, extend, named};
use super::rows::{Attribute, Rows};
use super::scope::Scope;
use crate::plan::{Expression, ExpressionKind, Position};

pub(super) struct Item {
    pub column: Column,
    /// It has the name that users see.
    pub value: Value,
    pub at: Position,
}

pub(super) struct SelectList {
    pub items: Vec<Item>,
    pub generations: Vec<Generation>,
    /// What the name of each item stands for in other clauses.
    pub outputs: Vec<Attribute>,
    /// Those of `outputs` that were given an alias.
    aliases: Vec<Attribute>,
    /// The place of each item that has a column of its own.
    places: HashMap<Column, usize>,
    /// The names of the input's columns that are items as they are.
    passed_on: HashSet<String>,
    columns: NewColumns,
}

impl SelectList {
    pub(super) fn add(&mut self, value: Value, at: Position) {
        let column = match value.expr.try_as_col() {
            Some(own)
                if !self.places.contains_key(own) && self.passed_on.insert(own.name.clone()) =>
            {
                own.clone()
            }
            _ => {
                let column = self.columns.add(&value.name);
                self.places.insert(column.clone(), self.items.len());
                column
            }
        };
        let meant = if value.expr.try_as_col().is_some() {
            value.expr.clone()
        } else {
            column.clone().into()
        };
        let earlier = self
            .outputs
            .iter()
            .zip(&self.items)
            .find(|(_, it)| it.value.name == value.name && it.value.expr == value.expr);
        let meant = earlier.map_or(meant, |(output, _)| output.value.expr.clone());
        self.outputs.push(Attribute::new(value.with_expr(meant)));
        self.items.push(Item { column, value, at });
    }

    pub(super) fn is_item(&self, column: &Column) -> bool {
        self.places.contains_key(column)
    }

    /// `expression` with the items that it names written out.
    #[recursive::recursive]
    pub(super) fn inline(&self, expression: Expr) -> Result<Expr> {
        let inlined = expression.transform_up(|part| {
            match part.try_as_col().and_then(|it| self.places.get(it)) {
                Some(place) => {
                    self.inline(self.items[*place].value.expr.clone()).map(Transformed::yes)
                }
                None => Ok(Transformed::no(part)),
            }
        });
        inlined.data()
    }

    /// Computes the items that `readers` or other items name, each after those that it names.
    pub(super) fn compute_named<'e>(
        &mut self,
        mut plan: LogicalPlan,
        readers: impl Iterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        let named_by = |reader: &Expr| {
            Vec::from_iter(
                reader.column_refs().into_iter().filter_map(|it| self.places.get(it).copied()),
            )
        };
        let mut is_named = vec![false; self.items.len()];
        readers.flat_map(named_by).for_each(|place| is_named[place] = true);
        let mut depths = Vec::new();
        for item in &self.items {
            let own = named_by(&item.value.expr);
            own.iter().for_each(|place| is_named[*place] = true);
            depths.push(own.iter().map(|place| depths[*place] + 1).max().unwrap_or(0_usize));
        }
        for depth in 0..=depths.iter().copied().max().unwrap_or(0) {
            let due = self
                .items
                .iter_mut()
                .enumerate()
                .filter(|(place, _)| is_named[*place] && depths[*place] == depth);
            let take = |(_, item): (_, &mut Item)| {
                named(
                    std::mem::replace(&mut item.value.expr, item.column.clone().into()),
                    &item.column,
                )
            };
            plan = extend(plan, Vec::from_iter(due.map(take)))?;
        }
        Ok(plan)
    }
}

impl QueryResolver<'_> {
    pub(super) fn empty_select_list(&self, input: &Rows) -> SelectList {
        SelectList {
            items: Vec::new(),
            generations: Vec::new(),
            outputs: Vec::new(),
            aliases: Vec::new(),
            places: HashMap::new(),
            passed_on: HashSet::new(),
            columns: self.new_columns(Some(&input.plan)),
        }
    }

    /// An item may use the aliases before it, unless a column has the same name.
    pub(super) fn select_list(
        &self,
        items: &[Expression],
        input: &Rows,
        scope: Scope,
    ) -> Result<SelectList> {
        let mut list = self.empty_select_list(input);
        for item in items {
            let (bare, aliases) = item.unaliased();
            let (bare, metadata) = bare.without_metadata();
            let scope = Scope { aliases: &list.aliases, ..scope };
            let mut values = match &*bare.kind {
                ExpressionKind::Star(star) if aliases.is_empty() => {
                    self.star(star, scope, item.at)?
                }
                ExpressionKind::Call(call)
                    if self.context.kind(&call.name) == Some(Kind::Generator) =>
                {
                    if call.is_distinct || call.filter.is_some() || call.window.is_some() {
                        return Err(item
                            .at
                            .error(format!("{} takes no DISTINCT, FILTER or OVER", call.name)));
                    }
                    let generation = self.generation(
                        &call.name,
                        &call.arguments,
                        scope,
                        item.at,
                        &mut list.columns,
                    )?;
                    let values = generation.outputs.clone();
                    list.generations.push(generation);
                    values
                }
                _ => self.item(bare, scope)?,
            };
            if !aliases.is_empty() && aliases.len() != values.len() {
                let (count, given) = (values.len(), aliases.len());
                return Err(item
                    .at
                    .error(format!("this gives {count} columns, and has {given} aliases")));
            }
            values.iter_mut().zip(aliases).for_each(|(value, alias)| value.name = alias.clone());
            if let Some(json) = metadata {
                values.iter_mut().for_each(|value| value.metadata = Some(json.into()));
            }
            values.into_iter().for_each(|value| list.add(value, item.at));
            list.aliases.extend_from_slice(&list.outputs[list.outputs.len() - aliases.len()..]);
        }
        match (&list.items[..], items) {
            // A DataFrame may have none.
            ([], [first, ..]) if first.at != Position::NOWHERE => {
                Err(first.at.error("this SELECT has no columns"))
            }
            _ => Ok(list),
        }
    }

    fn item(&self, item: &Expression, scope: Scope) -> Result<Vec<Value>> {
        let mut inside = item;
        match &*item.kind {
            ExpressionKind::Cast { value, .. } => inside = value,
            ExpressionKind::Call(call)
                if call.python.is_none() && call.name == "unnest" && call.arguments.len() == 1 =>
            {
                let whole = self.value(&call.arguments[0], scope)?;
                if matches!(whole.data_type, DataType::Struct(_)) {
                    return self.fields(whole, item.at);
                }
            }
            _ => {}
        }
        // A column keeps its name through a cast.
        let mut value = self.value(item, scope)?;
        if let Some((column, fields)) = scope.column(inside)?
            && (fields.is_empty() || std::ptr::eq(inside, item))
        {
            value.name = own_name(inside).cloned().unwrap_or(column.name);
        } else if let Some(key) = last_variant_key(inside) {
            value.name = key.clone();
        }
        Ok(vec![value])
    }
}
