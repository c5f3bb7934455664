//! The plan that joins a region's relations in a given order.
//!
//! In each part of it, all the columns of a class that it has are equal. So a join needs one key for
//! each class that both of its sides have.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{JoinType, Result, internal_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_plan::expressions::{BinaryExpr, Column, case};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::projection::ProjectionExec;

use super::super::join::{LEFT, RIGHT};
use super::costs::Costs;
use super::expressions::{columns_of, with_columns};
use super::region::{Condition, Set, Tree};
use crate::physical::{Expression, Plan, column, nullable};

struct Part {
    plan: Plan,
    set: Set,
    /// The region's number for each of its columns.
    columns: Vec<usize>,
}

fn place_in(columns: &[usize], number: usize) -> Result<usize> {
    let place = columns.iter().position(|it| *it == number);
    place.ok_or_else(|| internal_datafusion_err!("a column was lost in ordering joins"))
}

/// `value` over `rows`, which have these `columns` of the region.
fn local(value: &Expression, rows: &Schema, columns: &[usize]) -> Result<Expression> {
    with_columns(value, |it| Ok(column(rows, place_in(columns, it.index())?)))
}

pub(super) fn plan(costs: &Costs, tree: &Tree) -> Result<Plan> {
    let Part { plan, columns, .. } = build(costs, tree)?;
    let outputs = costs.region.outputs.iter();
    let outputs =
        outputs.map(|(value, name)| Ok((local(value, &plan.schema(), &columns)?, name.clone())));
    Ok(Arc::new(ProjectionExec::try_new(outputs.collect::<Result<Vec<_>>>()?, plan)?))
}

fn build(costs: &Costs, tree: &Tree) -> Result<Part> {
    let region = costs.region;
    let part = match tree {
        Tree::Leaf(number) => {
            let relation = &region.relations[*number];
            let part = Part {
                plan: relation.plan.clone(),
                set: 1 << number,
                columns: relation.columns.clone(),
            };
            if relation.attachment.is_some() {
                return Ok(part);
            }
            let conditions = region.conditions.iter().filter(|it| region.covers(part.set, it));
            let predicate = all_of(equalities(costs, &[], &part.columns), conditions)?;
            filtered(part, predicate)?
        }
        Tree::Join(sides) => {
            let sides = [build(costs, &sides[LEFT])?, build(costs, &sides[RIGHT])?];
            let conditions = region.conditions_at([sides[LEFT].set, sides[RIGHT].set]);
            if let Some(attached) = region.attachment(sides[RIGHT].set) {
                let equal = equalities(costs, &sides[LEFT].columns, &sides[RIGHT].columns);
                let joined = join(sides, attached.kind, &attached.keys, attached.filter.clone())?;
                filtered(joined, all_of(equal, conditions)?)?
            } else {
                let key = |class: &Vec<usize>, side: usize| {
                    representative(costs, class, &sides[side].columns)
                };
                let keys =
                    region.classes.iter().filter_map(|it| Some([key(it, LEFT)?, key(it, RIGHT)?]));
                let keys = Vec::from_iter(keys);
                join(sides, JoinType::Inner, &keys, all_of(Vec::new(), conditions)?)?
            }
        }
    };
    narrowed(costs, part)
}

/// The largest relation's, since a filter by a later join's keys is traced to it.
fn representative(costs: &Costs, class: &[usize], columns: &[usize]) -> Option<usize> {
    let rows = |number: &usize| costs.estimates[costs.region.owners[*number].0].rows;
    class
        .iter()
        .copied()
        .filter(|it| columns.contains(it))
        .max_by(|a, b| rows(a).total_cmp(&rows(b)))
}

/// What makes each class's `new` columns equal to each other, and to its `old` ones.
fn equalities(costs: &Costs, old: &[usize], new: &[usize]) -> Vec<Expression> {
    let mut all = Vec::<Expression>::new();
    for class in &costs.region.classes {
        let own = class.iter().copied().filter(|it| new.contains(it));
        let numbers = Vec::from_iter(representative(costs, class, old).into_iter().chain(own));
        for pair in numbers.windows(2) {
            let side = |side: usize| Arc::new(Column::new("", pair[side]));
            all.push(Arc::new(BinaryExpr::new(side(LEFT), Operator::Eq, side(RIGHT))));
        }
    }
    all
}

/// A condition that may fail sees only the rows for which all that came before it are true.
fn all_of<'a>(
    mut safe: Vec<Expression>,
    conditions: impl Iterator<Item = &'a Condition>,
) -> Result<Option<Expression>> {
    let (fallible, others): (Vec<&Condition>, Vec<_>) = conditions.partition(|it| it.may_fail);
    safe.extend(others.into_iter().map(|it| it.predicate.clone()));
    fallible.into_iter().try_fold(conjunction_opt(safe), |before, next| match before {
        Some(before) => case(None, vec![(before, next.predicate.clone())], None).map(Some),
        None => Ok(Some(next.predicate.clone())),
    })
}

fn filtered(mut part: Part, predicate: Option<Expression>) -> Result<Part> {
    if let Some(predicate) = predicate {
        let predicate = local(&predicate, &part.plan.schema(), &part.columns)?;
        part.plan = Arc::new(FilterExec::try_new(predicate, part.plan)?);
    }
    Ok(part)
}

fn join(
    sides: [Part; 2],
    kind: JoinType,
    keys: &[[usize; 2]],
    filter: Option<Expression>,
) -> Result<Part> {
    let key = |pair: &[usize; 2], side: usize| {
        place_in(&sides[side].columns, pair[side]).map(|it| column(&sides[side].plan.schema(), it))
    };
    let on = keys
        .iter()
        .map(|pair| Ok((key(pair, LEFT)?, key(pair, RIGHT)?)))
        .collect::<Result<Vec<_>>>()?;
    let filter = filter.map(|it| join_filter(&it, &sides)).transpose()?;
    let [left, right] = sides;
    let plan: Plan = if !on.is_empty() {
        let join = HashJoinExecBuilder::new(left.plan, right.plan, on, kind).with_filter(filter);
        join.with_partition_mode(PartitionMode::CollectLeft).build_exec()?
    } else if filter.is_some() {
        Arc::new(NestedLoopJoinExec::try_new(left.plan, right.plan, filter, &kind, None)?)
    } else {
        Arc::new(CrossJoinExec::new(left.plan, right.plan))
    };
    let mut columns = [left.columns, right.columns].concat();
    // A semi or an anti join gives only its left side's.
    columns.truncate(plan.schema().fields().len());
    Ok(Part { plan, set: left.set | right.set, columns })
}

fn join_filter(predicate: &Expression, sides: &[Part; 2]) -> Result<JoinFilter> {
    let read = columns_of(predicate);
    let (mut fields, mut numbers) = (Vec::<Field>::new(), Vec::new());
    let [left, right] = sides.each_ref().map(|side| {
        let places =
            Vec::from_iter((0..side.columns.len()).filter(|it| read.contains(&side.columns[*it])));
        fields.extend(places.iter().map(|it| side.plan.schema().field(*it).clone()));
        numbers.extend(places.iter().map(|it| side.columns[*it]));
        places
    });
    let (rows, places) =
        (nullable(&Schema::new(fields)), JoinFilter::build_column_indices(left, right));
    Ok(JoinFilter::new(local(predicate, &rows, &numbers)?, places, rows))
}

/// Without the columns that nothing above wants.
fn narrowed(costs: &Costs, Part { plan, set, columns }: Part) -> Result<Part> {
    let region = costs.region;
    let open = region.classes.iter().filter(|it| region.owners_of(it.iter().copied()) & !set != 0);
    let keys = Vec::from_iter(open.filter_map(|class| representative(costs, class, &columns)));
    let is_wanted = |number: usize| costs.uses[number].outlast(set) || keys.contains(&number);
    let places = Vec::from_iter((0..columns.len()).filter(|it| is_wanted(columns[*it])));
    if places.len() == columns.len() {
        return Ok(Part { plan, set, columns });
    }
    let rows = plan.schema();
    let list = places.iter().map(|it| (column(&rows, *it), rows.field(*it).name().clone()));
    let plan = Arc::new(ProjectionExec::try_new(list, plan)?);
    Ok(Part { plan, set, columns: places.iter().map(|it| columns[*it]).collect() })
}
