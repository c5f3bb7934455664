//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_functions::Condition;
use batchctl_functions::Value;
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result, ScalarValue};
use datafusion::logical_expr::{Join, LogicalPlan, SubqueryAlias, Union};
use indexmap::IndexMap;

use super::QueryResolver;
use super::nodes::{columns, distinct, named, project};
use super::rows::{Attribute, Order, Rows};
use super::select::expect_comparable;
use crate::plan::{Position, SetOperator};

impl QueryResolver<'_> {
    /// The columns have the first input's names and tables.
    pub(super) fn set_operation(
        &self,
        operator: SetOperator,
        is_all: bool,
        mut inputs: Vec<Rows>,
        at: Position,
    ) -> Result<Rows> {
        let is_concatenation = operator == SetOperator::Union && is_all;
        if !is_concatenation {
            inputs = inputs.into_iter().map(Rows::unordered).collect::<Result<_>>()?;
        }
        let is_sorted = inputs.iter().any(|it| !matches!(it.order, Order::None));
        let sources = Vec::from_iter(inputs[0].visible().cloned());
        let (values, mut plans) = self.in_common_types(inputs, operator, !is_concatenation, at)?;
        if !is_concatenation {
            values.iter().try_for_each(|it| {
                expect_comparable(it, "a set operation that compares rows", at)
            })?;
        }
        let aliased = |plan| {
            SubqueryAlias::try_new(Arc::new(plan), self.qualifier(""))
                .map(LogicalPlan::SubqueryAlias)
        };
        let unless_all = |plan| if is_all { plan } else { distinct(plan) };
        let plan = match operator {
            SetOperator::Union => unless_all(aliased(union(plans)?)?),
            _ => {
                let kind = if operator == SetOperator::Except {
                    JoinType::LeftAnti
                } else {
                    JoinType::LeftSemi
                };
                let (left, right) =
                    (unless_all(aliased(plans.remove(0))?), aliased(plans.remove(0))?);
                let (on, nulls) = (
                    columns(&left).into_iter().zip(columns(&right)).collect(),
                    NullEquality::NullEqualsNull,
                );
                LogicalPlan::Join(Join::try_new(
                    left.into(),
                    right.into(),
                    on,
                    None,
                    kind,
                    JoinConstraint::On,
                    nulls,
                    false,
                )?)
            }
        };
        let attributes = values
            .iter()
            .zip(columns(&plan))
            .zip(&sources)
            .map(|((it, column), source)| Attribute::passed_on(it.with_expr(column), Some(source)))
            .map(|it| if operator == SetOperator::Union { it.after_union() } else { it })
            .collect();
        // A union has no order of its own, but a reader that needs none may still drop the sorts.
        Ok(Rows { plan, attributes, order: if is_sorted { Order::Hidden } else { Order::None } })
    }

    /// The first input's values, and each input with the same names and types.
    fn in_common_types(
        &self,
        inputs: Vec<Rows>,
        operator: SetOperator,
        are_keys: bool,
        at: Position,
    ) -> Result<(Vec<Value>, Vec<LogicalPlan>)> {
        let all: Vec<_> = inputs.iter().map(Rows::values).collect();
        if let Some(other) = all.iter().find(|it| it.len() != all[0].len()) {
            return Err(at.raise(
                Condition::ColumnCountsDiffer,
                format!("one side has {} columns, and the other has {}", all[0].len(), other.len()),
            ));
        }
        let (mut first, mut lists, mut names) =
            (Vec::new(), vec![Vec::new(); all.len()], self.new_columns(None));
        for (place, own) in all[0].iter().enumerate() {
            let values = self.widened_in_turn(all.iter().map(|it| it[place].clone()));
            let values = values.map_err(|it| {
                at.blame(Condition::ColumnTypesDiffer.in_place_of(Condition::TypesDiffer, it))
            })?;
            let column = Column::new_unqualified(names.add(&own.name).name);
            let mut result = values[0].clone();
            for other in values[1..].iter().map(|it| &it.nullability) {
                match operator {
                    SetOperator::Union => result.nullability = result.nullability.or(other),
                    SetOperator::Intersect => {
                        result.nullability.is_never_null |= other.is_never_null
                    }
                    SetOperator::Except => {}
                }
            }
            first.push(result);
            for (list, value) in lists.iter_mut().zip(values) {
                list.push(named(
                    if are_keys { self.context.as_key(value)?.expr } else { value.expr },
                    &column,
                ));
            }
        }
        let plans = inputs.into_iter().zip(lists).map(|(rows, list)| project(rows.plan, list));
        Ok((first, plans.collect::<Result<_>>()?))
    }

    /// In a chain of unions, each input meets the result of those before it. Those are cast again
    /// only when their type widens, which it can do but a few times.
    fn widened_in_turn(&self, values: impl Iterator<Item = Value>) -> Result<Vec<Value>> {
        let mut so_far = Vec::<Value>::new();
        for value in values {
            let Some(first) = so_far.first().filter(|it| it.data_type != value.data_type) else {
                so_far.push(value);
                continue;
            };
            let mut pair = self.context.unify_by_place(vec![first.clone(), value.clone()])?;
            if pair[0].data_type == first.data_type {
                so_far.extend(pair.pop());
            } else {
                so_far.push(value);
                so_far = self.context.unify_by_place(so_far)?;
            }
        }
        self.context.unify_by_place(so_far)
    }

    /// For `BY NAME`. An input that lacks a column has NULL in it.
    pub(super) fn aligned_by_name(&self, mut inputs: Vec<Rows>, at: Position) -> Result<Vec<Rows>> {
        let mut names = IndexMap::new();
        for rows in &inputs {
            rows.expect_distinct_names().map_err(|it| at.blame(it))?;
            for column in rows.visible() {
                names.entry(column.folded_name.clone()).or_insert(column.value.name.clone());
            }
        }
        for rows in &mut inputs {
            let null = || {
                Attribute::new(Value::new(
                    datafusion::prelude::lit(ScalarValue::Null),
                    DataType::Null,
                ))
            };
            let column = |(folded, name): (&String, &String)| {
                rows.visible()
                    .find(|it| it.folded_name == *folded)
                    .cloned()
                    .unwrap_or_else(null)
                    .renamed(name)
            };
            rows.attributes = names.iter().map(column).collect();
        }
        Ok(inputs)
    }
}

fn union(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Union::try_new(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union)
}
