//! A tree of joins, taken apart into the relations that it joins and the conditions on them.
//!
//! Inner joins and filters commute. So does a left, semi or anti join with all of those, as long as
//! its other side is *attached*: joined by itself, to rows that have what its condition reads.
//!
//! A condition that may fail is only ever moved later, so it sees no row that it would not have seen.
//! Anything else, such as a full join or a select list that computes, ends the region.
//!
//! Columns are numbered across the whole region, and expressions here read them by those numbers.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::super::estimate::Estimate;
use super::super::join::{LEFT, RIGHT};
use super::expressions::{columns_of, may_fail, may_move, source_column, with_columns};
use crate::physical::{Expression, Input, Leaf, Plan, column};

/// Some of a region's relations, with a bit for each. A longer chain of joins is several regions,
/// which keeps planning linear in its length.
pub(super) type Set = u32;

pub(super) fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..Set::BITS as usize).filter(move |relation| set >> relation & 1 == 1)
}

#[derive(Clone)]
pub(super) enum Tree {
    Leaf(usize),
    /// An attached relation is on the right.
    Join(Arc<[Tree; 2]>),
}

pub(super) struct Relation {
    pub plan: Plan,
    /// The number of each of the plan's columns.
    pub columns: Vec<usize>,
    pub attachment: Option<Attachment>,
}

/// How a relation is joined, as the right side. An inner join's is attached to keep its hint.
pub(super) struct Attachment {
    pub kind: JoinType,
    /// By side.
    pub keys: Vec<[usize; 2]>,
    pub filter: Option<Expression>,
    /// What the left side must have.
    pub needs: Set,
}

pub(super) struct Condition {
    pub predicate: Expression,
    /// It applies as soon as these have been joined.
    pub needs: Set,
    pub may_fail: bool,
}

pub(super) struct Region {
    pub relations: Vec<Relation>,
    /// For each column, its relation and its place there.
    pub owners: Vec<(usize, usize)>,
    /// Columns that inner joins make equal.
    pub classes: Vec<Vec<usize>>,
    /// In the order in which they were to apply.
    pub conditions: Vec<Condition>,
    pub outputs: Vec<(Expression, String)>,
    pub written: Tree,
    joins: u32,
}

/// A part of the written tree.
struct Part {
    tree: Tree,
    set: Set,
    columns: Vec<usize>,
}

/// A join that may be moved.
struct Movable<'a> {
    kind: JoinType,
    /// By side.
    keys: Vec<[usize; 2]>,
    filter: Option<&'a JoinFilter>,
}

/// Whether `=` on it is just what a join's keys do.
fn is_plain_key(of: &DataType) -> bool {
    of.is_primitive() && !of.is_floating() || of.is_string() || *of == DataType::Boolean
}

/// Whether it is a step or a table that the user wants broadcast.
fn is_hinted(mut rows: &Plan) -> bool {
    while rows.is::<ProjectionExec>() || rows.is::<FilterExec>() {
        rows = rows.children()[0];
    }
    matches!(Leaf::input_of(rows), Some(Input::Cache(cache, _)) if cache.policy.is_broadcast)
}

impl<'a> Movable<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        use JoinType::{Full, Inner, LeftMark, RightMark};
        let join = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let pair = |(left, right): &(Expression, Expression)| {
                let of = left.data_type(&join.left().schema()).ok().filter(is_plain_key)?;
                right.data_type(&join.right().schema()).ok().filter(|it| *it == of)?;
                Some([
                    left.downcast_ref::<Column>()?.index(),
                    right.downcast_ref::<Column>()?.index(),
                ])
            };
            let is_plain = !join.null_aware
                && join.null_equality() == NullEquality::NullEqualsNothing
                && !join.contains_projection()
                && !matches!(join.join_type(), Full | LeftMark | RightMark);
            let keys = join.on().iter().map(pair).collect::<Option<_>>().filter(|_| is_plain)?;
            Self { kind: *join.join_type(), keys, filter: join.filter() }
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let fails = join.filter().is_some_and(|it| may_fail(it.expression(), it.schema()));
            let is_plain = *join.join_type() == Inner && !join.contains_projection() && !fails;
            is_plain.then(|| Self { kind: Inner, keys: Vec::new(), filter: join.filter() })?
        } else {
            plan.is::<CrossJoinExec>().then(|| Self {
                kind: Inner,
                keys: Vec::new(),
                filter: None,
            })?
        };
        let would_lose_hint = join.keys.is_empty() && plan.children().into_iter().any(is_hinted);
        let moves = join.filter.is_none_or(|it| may_move(it.expression(), it.schema()));
        (moves && !would_lose_hint && plan.fetch().is_none()).then_some(join)
    }
}

/// Whether it is a join that may be moved, under nothing but filters and lists of columns.
fn leads_to_join(mut plan: &Plan) -> bool {
    loop {
        let passes = if let Some(list) = plan.downcast_ref::<ProjectionExec>() {
            let rows = list.input().schema();
            list.expr().iter().all(|it| source_column(&it.expr, &rows).is_some())
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let is_plain = plan.fetch().is_none() && filter.projection().is_none();
            is_plain && may_move(filter.predicate(), &plan.schema())
        } else {
            return Movable::of(plan).is_some();
        };
        if !passes {
            return false;
        }
        plan = plan.children()[0];
    }
}

/// `value` with the numbers of its input's `columns`.
fn numbered(value: &Expression, columns: &[usize]) -> Result<Expression> {
    with_columns(value, |it| Ok(Arc::new(Column::new(it.name(), columns[it.index()]))))
}

impl Region {
    /// `None` unless `plan` joins at least three relations. A select list at the top is part of it,
    /// since it says which columns are wanted.
    pub(super) fn of(plan: &Plan) -> Result<Option<Self>> {
        let moves = |list: &&ProjectionExec| {
            let rows = list.input().schema();
            list.expr().iter().all(|it| may_move(&it.expr, &rows))
        };
        let list = plan
            .downcast_ref::<ProjectionExec>()
            .filter(|it| leads_to_join(it.input()))
            .filter(moves);
        let joins = list.map_or(plan, |it| it.input());
        if !leads_to_join(joins) {
            return Ok(None);
        }
        let mut region = Self {
            relations: Vec::new(),
            owners: Vec::new(),
            classes: Vec::new(),
            conditions: Vec::new(),
            outputs: Vec::new(),
            written: Tree::Leaf(0),
            joins: 0,
        };
        let (Part { tree, columns, .. }, schema) = (region.add(joins)?, plan.schema());
        for (place, field) in schema.fields().iter().enumerate() {
            let value =
                list.map_or_else(|| column(&schema, place), |it| it.expr()[place].expr.clone());
            region.outputs.push((numbered(&value, &columns)?, field.name().clone()));
        }
        region.written = tree;
        Ok((region.relations.len() > 2).then_some(region))
    }

    pub(super) fn owners_of(&self, columns: impl IntoIterator<Item = usize>) -> Set {
        columns.into_iter().fold(0, |set, column| set | 1 << self.owners[column].0)
    }

    /// How `set` is yet to be joined, if it is an attached relation alone.
    pub(super) fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.relations
            .get(set.trailing_zeros() as usize)
            .filter(|_| set.is_power_of_two())?
            .attachment
            .as_ref()
    }

    /// Whether `condition` has been applied, once `set` is joined.
    pub(super) fn covers(&self, set: Set, condition: &Condition) -> bool {
        condition.needs & !set == 0 && self.attachment(set).is_none()
    }

    /// Those that apply at the join of these sides.
    pub(super) fn conditions_at(&self, sides: [Set; 2]) -> impl Iterator<Item = &Condition> {
        self.conditions.iter().filter(move |it| {
            self.covers(sides[LEFT] | sides[RIGHT], it)
                && !sides.iter().any(|side| self.covers(*side, it))
        })
    }

    fn add(&mut self, plan: &Plan) -> Result<Part> {
        if self.joins + 1 == Set::BITS || !leads_to_join(plan) {
            return Ok(self.add_relation(plan));
        } else if let Some(join) = Movable::of(plan) {
            return self.add_join(plan, join);
        }
        let (mut part, rows) = (self.add(plan.children()[0])?, plan.children()[0].schema());
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            self.add_conditions(filter.predicate(), &rows, &part.columns, part.set)?;
        } else if let Some(list) = plan.downcast_ref::<ProjectionExec>() {
            let columns = list.expr().iter().filter_map(|it| {
                let source = part.columns[source_column(&it.expr, &rows)?];
                Some(if it.expr.is::<Column>() {
                    Ok(source)
                } else {
                    self.add_cast(source, &it.expr, &it.alias)
                })
            });
            part.columns = columns.collect::<Result<_>>()?;
        }
        Ok(part)
    }

    fn add_relation(&mut self, plan: &Plan) -> Part {
        let (number, first, width) =
            (self.relations.len(), self.owners.len(), plan.schema().fields().len());
        let columns = Vec::from_iter(first..first + width);
        self.owners.extend((0..width).map(|place| (number, place)));
        self.relations.push(Relation {
            plan: plan.clone(),
            columns: columns.clone(),
            attachment: None,
        });
        Part { tree: Tree::Leaf(number), set: 1 << number, columns }
    }

    /// Has the relation of column `source` compute this cast of it, as a new column.
    fn add_cast(&mut self, source: usize, cast: &Expression, name: &str) -> Result<usize> {
        let (number, place) = self.owners[source];
        let relation = &mut self.relations[number];
        let rows = relation.plan.schema();
        let own =
            rows.fields().iter().enumerate().map(|(at, it)| (column(&rows, at), it.name().clone()));
        let cast = (with_columns(cast, |_| Ok(column(&rows, place)))?, name.to_owned());
        relation.plan =
            Arc::new(ProjectionExec::try_new(own.chain([cast]), relation.plan.clone())?);
        relation.columns.push(self.owners.len());
        self.owners.push((number, rows.fields().len()));
        Ok(self.owners.len() - 1)
    }

    fn add_join(&mut self, plan: &Plan, Movable { kind, keys, filter }: Movable) -> Result<Part> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        self.joins += 1;
        let inputs = plan.children();
        let attached = match kind {
            Left | LeftSemi | LeftAnti => Some(RIGHT),
            Right | RightSemi | RightAnti => Some(LEFT),
            _ => [RIGHT, LEFT].into_iter().find(|side| is_hinted(inputs[*side])),
        };
        let mut add = |side: usize| match attached == Some(side) {
            true => Ok(self.add_relation(inputs[side])),
            false => self.add(inputs[side]),
        };
        let parts = [add(LEFT)?, add(RIGHT)?];
        let (set, second) = (parts[LEFT].set | parts[RIGHT].set, attached.unwrap_or(RIGHT));
        let order = [1 - second, second];
        let keys = Vec::from_iter(
            keys.iter().map(|pair| order.map(|side| parts[side].columns[pair[side]])),
        );
        let read = filter.iter().flat_map(|it| it.column_indices());
        let read = Vec::from_iter(
            read.map(|it| parts[usize::from(it.side == JoinSide::Right)].columns[it.index]),
        );
        if attached.is_some() {
            let others = parts[1 - second].set;
            let mut needs =
                self.owners_of(keys.iter().map(|it| it[LEFT]).chain(read.clone())) & others;
            if filter.is_some_and(|it| may_fail(it.expression(), it.schema())) {
                needs = others;
            } else if kind == Inner {
                // That is the side which the hint is to keep from being shuffled.
                let rows = |relation: usize| Estimate::of_plan(&self.relations[relation].plan).rows;
                needs |= members(others)
                    .max_by(|a, b| rows(*a).total_cmp(&rows(*b)))
                    .map_or(0, |it| 1 << it);
            }
            let filter = filter.map(|it| numbered(it.expression(), &read)).transpose()?;
            let kind = if second == RIGHT { kind } else { kind.swap() };
            let number = parts[second].set.trailing_zeros() as usize;
            self.relations[number].attachment = Some(Attachment { kind, keys, filter, needs });
        } else {
            keys.into_iter().for_each(|pair| self.equate(pair));
            filter
                .iter()
                .try_for_each(|it| self.add_conditions(it.expression(), it.schema(), &read, set))?;
        }
        let columns = match kind {
            Inner | Left | Right => [&parts[LEFT].columns[..], &parts[RIGHT].columns].concat(),
            _ => parts[1 - second].columns.clone(),
        };
        Ok(Part {
            tree: Tree::Join(Arc::new(order.map(|side| parts[side].tree.clone()))),
            set,
            columns,
        })
    }

    fn equate(&mut self, pair: [usize; 2]) {
        let touched = self.classes.extract_if(.., |class| pair.iter().any(|it| class.contains(it)));
        let mut class = Vec::from_iter(touched.flatten().chain(pair));
        class.sort_unstable();
        class.dedup();
        self.classes.push(class);
    }

    /// `predicate` was to see the join of `written`, as these `rows`, which have those `columns`.
    fn add_conditions(
        &mut self,
        predicate: &Expression,
        rows: &Schema,
        columns: &[usize],
        written: Set,
    ) -> Result<()> {
        let (fallible, safe): (Vec<_>, Vec<_>) =
            split_conjunction(predicate).into_iter().cloned().partition(|it| may_fail(it, rows));
        let safe = safe.into_iter().map(|it| (it, false));
        for (predicate, may_fail) in safe.chain(conjunction_opt(fallible).map(|it| (it, true))) {
            let predicate = numbered(&predicate, columns)?;
            let reads = self.owners_of(columns_of(&predicate));
            let needs = if may_fail || reads == 0 { written } else { reads };
            self.conditions.push(Condition { predicate, needs, may_fail });
        }
        Ok(())
    }
}
