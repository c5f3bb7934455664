//! `GROUP BY`, grouping sets, and the node that computes a query's aggregates.

use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_functions::Condition;
use batchctl_functions::types::{self, BIGINT, TINYINT};
use batchctl_functions::{Value, are_equivalent};
use datafusion::common::tree_node::TreeNodeRecursion::{Continue, Jump};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, cast, lit};
use indexmap::{IndexMap, IndexSet};

use super::QueryResolver;
use super::nodes::{NewColumns, beyond_one_row, has_part, is_aggregate, named};
use super::rows::Attribute;
use super::scope::Scope;
use super::select::{Clauses, is_all, position_of};
use super::select_list::{Item, SelectList};
use crate::plan::{Expression, Grouping, Position};

/// Each has a bit in the number of a grouping set, beside those that tell equal sets apart.
const MOST_KEYS_OF_SETS: usize = 50;

#[derive(Default)]
pub(super) struct Keys {
    /// They differ.
    pub values: Vec<Value>,
    /// The grouping sets, as places in `values`.
    pub sets: Option<Vec<Vec<usize>>>,
}

impl Keys {
    fn place_of(&mut self, key: Value) -> usize {
        self.values.iter().position(|it| are_equivalent(&it.expr, &key.expr)).unwrap_or_else(|| {
            self.values.push(key);
            self.values.len() - 1
        })
    }
}

/// Stands for `grouping` or `grouping_id` until the keys are known.
pub(super) fn grouping_marker(name: &str, keys: Vec<Value>) -> Result<Value> {
    let shown = Vec::from_iter(keys.iter().map(|it| it.name.as_str())).join(", ");
    let (count, marker) =
        (keys.len(), grouping_udaf().call(keys.into_iter().map(|it| it.expr).collect()));
    let mut value = match name {
        "grouping_id" => Value::new(marker, BIGINT),
        _ if count == 1 => Value::new(cast(marker, TINYINT), TINYINT),
        _ => return plan_err!("grouping takes one key; grouping_id takes several"),
    };
    value.name = format!("{name}({shown})");
    value.nullability.is_never_null = true;
    Ok(value)
}

impl QueryResolver<'_> {
    pub(super) fn keys(
        &self,
        grouping: &Grouping,
        items: &[Expression],
        list: &mut SelectList,
        scope: Scope,
    ) -> Result<Keys> {
        let (Grouping::Keys(given) | Grouping::Sets { keys: given, .. }) = grouping;
        let (mut keys, mut places) = (Keys::default(), Vec::new());
        if let (Grouping::Keys(_), [all]) = (grouping, &given[..])
            && is_all(all, scope)
        {
            for place in 0..list.items.len() {
                let key = self.item_as_key(list, place)?;
                if !has_part(&key.expr, is_aggregate) {
                    keys.place_of(checked(key, all.at)?);
                }
            }
            return Ok(keys);
        }
        for key in given {
            let value = match item_with_subquery(key, items, list) {
                Some(place) => self.item_as_key(list, place)?,
                None => self.key(key, list, scope)?,
            };
            places.push(keys.place_of(checked(value, key.at)?));
        }
        if let Grouping::Sets { sets, .. } = grouping {
            let set = |set: &Vec<usize>| {
                Vec::from_iter(IndexSet::<_>::from_iter(set.iter().map(|it| places[*it])))
            };
            keys.sets = Some(sets.iter().map(set).collect());
        }
        Ok(keys)
    }

    /// A column goes before an alias.
    fn key(&self, key: &Expression, list: &mut SelectList, scope: Scope) -> Result<Value> {
        if let Some(place) = position_of(key, list) {
            return self.item_as_key(list, place?);
        }
        let mut value = self.value(key, Scope { aliases: &list.outputs, ..scope })?;
        match list.items.iter().position(|it| value.expr.try_as_col() == Some(&it.column)) {
            Some(place) => self.item_as_key(list, place),
            None => list.inline(std::mem::take(&mut value.expr)).map(|it| value.with_expr(it)),
        }
    }

    /// The item is written out too, so that it is found to be the key.
    fn item_as_key(&self, list: &mut SelectList, place: usize) -> Result<Value> {
        list.items[place].value.expr = list.inline(list.items[place].value.expr.clone())?;
        Ok(list.items[place].value.clone())
    }

    /// Makes `clauses` read the keys and the aggregates as columns. `input` are the columns of `plan`.
    pub(super) fn aggregate(
        &self,
        plan: LogicalPlan,
        input: &[Attribute],
        keys: Keys,
        clauses: &mut Clauses,
    ) -> Result<LogicalPlan> {
        let Keys { values, sets } = keys;
        let has_sets = sets.is_some();
        // `GROUPING SETS (())` is a plain total.
        let sets = sets.filter(|sets| !values.is_empty() || sets.len() > 1);
        let mut columns: Vec<_> = values
            .iter()
            .map(|it| Ok(self.context.as_key(it.clone())?.expr))
            .collect::<Result<_>>()?;
        // In Spark, a set with no keys has no row if there is no input. With a key, it has none here.
        columns
            .extend(sets.iter().filter(|sets| sets.iter().any(Vec::is_empty)).map(|_| lit(true)));
        let plan = self.materialise(plan, &mut columns, "key")?;
        let plan = self.merge_sessions(plan, input, &values, &mut columns);
        let plan = plan.map_err(|it| clauses.at.blame(it))?;
        let set = |set: &Vec<usize>| {
            set.iter().map(|it| &columns[*it]).chain(&columns[values.len()..]).cloned().collect()
        };
        let group_expr = match &sets {
            Some(_) if values.len() > MOST_KEYS_OF_SETS => {
                return Err(clauses
                    .at
                    .error(format!("grouping sets have over {MOST_KEYS_OF_SETS} keys")));
            }
            Some(sets) => {
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(set).collect()))]
            }
            None => columns.clone(),
        };
        let in_node = match &group_expr[..] {
            [Expr::GroupingSet(sets)] => sets.distinct_expr().into_iter().cloned().collect(),
            _ => columns.clone(),
        };
        let mut grouped = Grouped {
            keys: values.into_iter().zip(columns).collect(),
            in_node,
            has_sets,
            calls: IndexMap::new(),
            names: self.new_columns(Some(&plan)),
        };
        if sets.is_some() {
            refuse_doubtful_keys(&grouped.keys, clauses)?;
            allow_null_keys(&grouped.keys, &mut clauses.list)?;
        }
        for item in clauses.list.items.iter_mut().filter(|it| it.value.expr.as_literal().is_some())
        {
            item.value.expr = grouped.key(&item.value.expr)?.unwrap_or(item.value.expr.clone());
        }
        clauses.rewrite(|expression, at| grouped.replace(expression).map_err(|it| at.blame(it)))?;
        let ungrouped = match group_expr.is_empty() {
            true => Condition::MissingGroupBy,
            false => Condition::MissingAggregation,
        };
        for (expression, at) in clauses.expressions() {
            let is_lost = |it: &&Attribute| {
                !grouped.in_node.contains(&it.value.expr) && reads(expression, &it.value.expr)
            };
            if let Some(Attribute { value: Value { name, .. }, .. }) = input.iter().find(is_lost) {
                return Err(at.raise(ungrouped, format!("{name} is neither in GROUP BY nor within an aggregate; add it there, or write any_value({name})")));
            }
        }
        let mut calls: Vec<_> =
            grouped.calls.into_iter().map(|(call, column)| named(call, &column)).collect();
        if group_expr.is_empty() && calls.is_empty() {
            calls.push(named(
                self.context.call("count", [Value::literal(1)])?.expr,
                &grouped.names.add("count"),
            ));
        }
        Aggregate::try_new(Arc::new(plan), group_expr, calls).map(LogicalPlan::Aggregate)
    }
}

/// The place of the item that is written like `key`, if they have a subquery. Each subquery has
/// columns of its own, so the two would differ once they are resolved.
fn item_with_subquery(key: &Expression, items: &[Expression], list: &SelectList) -> Option<usize> {
    let key = key.has_subquery().then_some(key)?;
    let item = items.iter().find(|it| it.unaliased().0 == key)?;
    list.items.iter().position(|it| it.at == item.at)
}

/// In the sets that lack a constant key, Spark makes NULL of the same constant wherever it stands.
fn refuse_doubtful_keys(keys: &[(Value, Expr)], clauses: &Clauses) -> Result<()> {
    for (key, _) in keys.iter().filter(|(it, _)| it.expr.as_literal().is_some()) {
        let repeats = |it: &&Item| {
            let mut is_found = false;
            let search = it.value.expr.apply(|part| {
                is_found |= *part == key.expr && it.value.expr != key.expr;
                Ok(if is_aggregate(part) { Jump } else { Continue })
            });
            search.is_ok() && is_found
        };
        if let Some(item) = clauses.list.items.iter().find(repeats) {
            return Err(item.at.error(format!(
                "a constant that is both here and the key {} of a grouping set is not supported; select that key in a subquery",
                key.name
            )));
        }
    }
    Ok(())
}

/// A key is NULL in the sets that lack it, and so may be whatever is computed from it.
fn allow_null_keys(keys: &[(Value, Expr)], list: &mut SelectList) -> Result<()> {
    for place in 0..list.items.len() {
        let mut has_key = false;
        list.items[place].value.expr.apply(|part| {
            has_key |= keys.iter().any(|(key, _)| are_equivalent(&key.expr, part))
                || part.try_as_col().is_some_and(|it| list.is_item(it));
            Ok(if is_aggregate(part) { Jump } else { Continue })
        })?;
        let item = &mut list.items[place].value;
        if keys.iter().any(|(key, _)| are_equivalent(&key.expr, &item.expr)) {
            item.nullability.is_never_null = false;
        } else if has_key {
            item.nullability = Default::default();
        }
    }
    Ok(())
}

fn checked(key: Value, at: Position) -> Result<Value> {
    match beyond_one_row(&key.expr) {
        Some(what) => Err(at.error(format!("{what} cannot be in GROUP BY"))),
        None if types::contains(&key.data_type, &types::is_variant) => Err(
            at.error(format!("GROUP BY a variant is not supported, and {:.100} has one", key.name))
        ),
        None => Ok(key),
    }
}

/// Whether `expression` or one of its subqueries reads `column`.
fn reads(expression: &Expr, column: &Expr) -> bool {
    has_part(expression, |part| {
        let outer =
            batchctl_engine::subquery_of(part).into_iter().flat_map(|it| &it.outer_ref_columns);
        part == column || outer.into_iter().any(|it| matches!(it, Expr::OuterReferenceColumn(_, it) if column.try_as_col() == Some(it)))
    })
}

/// The columns of an aggregate's node.
struct Grouped {
    /// Each key, and the column that it has been computed as.
    keys: Vec<(Value, Expr)>,
    /// The columns that some set has, in the order of their bits in the number of a set.
    in_node: Vec<Expr>,
    has_sets: bool,
    calls: IndexMap<Expr, Column>,
    names: NewColumns,
}

impl Grouped {
    fn key(&self, expression: &Expr) -> Result<Option<Expr>> {
        Ok(match self.keys.iter().find(|(key, _)| are_equivalent(&key.expr, expression)) {
            Some((_, column)) if self.in_node.contains(column) => Some(column.clone()),
            Some((key, _)) => Some(lit(ScalarValue::try_new_null(&key.data_type)?)),
            None => None,
        })
    }

    fn replace(&mut self, expression: Expr) -> Result<Expr> {
        let replaced = expression.transform_down(|part| {
            let column = match &part {
                Expr::Literal(..) => None,
                Expr::AggregateFunction(call) if call.func == grouping_udaf() => {
                    Some(self.grouping_id(&call.params.args)?)
                }
                Expr::AggregateFunction(call) => {
                    let name = call.func.name();
                    Some(
                        self.calls
                            .entry(part.clone())
                            .or_insert_with(|| self.names.add(name))
                            .clone()
                            .into(),
                    )
                }
                _ => self.key(&part)?,
            };
            Ok(column.map_or(Transformed::no(part), |it| Transformed::new(it, true, Jump)))
        });
        replaced.data()
    }

    /// A bit for each of `wanted`, or else for each key, which is set where the key is left out.
    fn grouping_id(&self, wanted: &[Expr]) -> Result<Expr> {
        if !self.has_sets {
            return plan_err!("grouping and grouping_id need ROLLUP, CUBE or GROUPING SETS");
        }
        let all = Vec::from_iter(self.keys.iter().map(|(key, _)| key.expr.clone()));
        let number = cast(
            Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID)),
            DataType::Int64,
        );
        (if wanted.is_empty() { &all } else { wanted }).iter().try_fold(
            lit(0_i64),
            |so_far, key| {
                let Some((_, column)) =
                    self.keys.iter().find(|(it, _)| are_equivalent(&it.expr, key))
                else {
                    return plan_err!("grouping and grouping_id take only keys of the GROUP BY");
                };
                let place = self.in_node.iter().rev().position(|it| it == column);
                let bit = place
                    .map_or(lit(1_i64), |place| (number.clone() >> lit(place as i64)) & lit(1_i64));
                Ok(so_far * lit(2_i64) + bit)
            },
        )
    }
}
