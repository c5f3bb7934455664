//! Joins, their `USING`, and those whose right side reads the left.

use std::sync::Arc;

use batchctl_functions::Condition;
use batchctl_functions::Value;
use batchctl_job::engine::fold_case;
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self, Expr, LogicalPlan, lit};

use super::QueryResolver;
use super::nodes::{extend, named};
use super::relations::aliased;
use super::rows::{Attribute, Rows, Visibility};
use super::scope::{Around, Scope, find_in};
use super::subqueries::subquery;
use crate::plan::{Join, JoinCondition, Position, Relation, RelationKind};

impl QueryResolver<'_> {
    pub(super) fn join(&self, join: &Join, around: Around, at: Position) -> Result<Rows> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, RightAnti, RightSemi};
        let (left, kind) = (self.side(&join.left, around)?, join.join_type);
        let (bare, alias, columns) = match &*join.right.kind {
            RelationKind::Alias { input, name, columns } => (input, name.as_deref(), &columns[..]),
            _ => (&join.right, None, &[][..]),
        };
        let generator = match &*bare.kind {
            RelationKind::Function { name, arguments } if self.is_generator(name) => {
                Some((name, arguments))
            }
            _ => None,
        };
        if let (Some((name, arguments)), JoinCondition::None, Inner | Left) =
            (generator, &join.condition, kind)
        {
            let (rows, own) = self.generated(left, name, arguments, around, at, kind == Left)?;
            let rows = aliased(rows, alias, columns, at)?;
            return Ok(Rows { attributes: [own, rows.attributes].concat(), ..rows });
        }
        let left = left.unordered()?;
        let right = match join.is_lateral || generator.is_some() {
            true => {
                let scope = Scope::of(&left, around);
                let mut right = self.relation(&join.right, scope.for_subquery())?.unordered()?;
                right.plan = LogicalPlan::Subquery(subquery(right.plan, scope)?.0);
                right
            }
            false => self.side(&join.right, around)?.unordered()?,
        };
        let both = [&left.attributes[..], &right.attributes].concat();
        let keys = match &join.condition {
            JoinCondition::Using(names) => key_pairs(names, &left, &right, at)?,
            JoinCondition::Natural => {
                let shared = left
                    .names()
                    .into_iter()
                    .filter(|name| right.visible().any(|it| it.folded_name == fold_case(name)));
                key_pairs(&Vec::from_iter(shared), &left, &right, at)?
            }
            _ => Vec::new(),
        };
        let condition = match &join.condition {
            JoinCondition::On(it) => Some(self.row_condition(
                it,
                Scope { columns: &both, ..Scope::empty(around) },
                "ON",
            )?),
            _ => {
                let equal = |pair: &[Value; 2]| {
                    self.context
                        .call("=", pair.clone())
                        .map(|it| it.expr)
                        .map_err(|it| at.blame(it))
                };
                conjunction(keys.iter().map(equal).collect::<Result<Vec<_>>>()?)
            }
        };
        let plan = node(left.plan, right.plan, kind, condition)?;
        let attributes = match kind {
            LeftSemi | LeftAnti => left.attributes,
            RightSemi | RightAnti => right.attributes,
            _ => {
                let (mut both, count) = (both, left.attributes.len());
                let padded = match kind {
                    Left => &mut both[count..],
                    JoinType::Right => &mut both[..count],
                    JoinType::Full => &mut both[..],
                    _ => &mut [],
                };
                padded.iter_mut().for_each(|it| it.value.nullability.is_never_null = false);
                both
            }
        };
        self.with_keys_first(Rows::new(plan, attributes), keys, kind, at)
    }

    fn side(&self, side: &Relation, around: Around) -> Result<Rows> {
        let rows = self.relation(side, around)?;
        match &*side.kind {
            RelationKind::Table(name) | RelationKind::Alias { name: Some(name), .. }
                if around.broadcast.contains(&fold_case(name)) && around.runs_once() =>
            {
                self.read(
                    &self.shared(self.tidy(rows.unordered()?)?, format!("table {name}"), true)?,
                    name,
                )
            }
            _ => Ok(rows),
        }
    }

    /// Each key of a `USING` is one column, from the side that always has a row. Each side's own is
    /// still there under its table's name.
    fn with_keys_first(
        &self,
        rows: Rows,
        keys: Vec<[Value; 2]>,
        kind: JoinType,
        at: Position,
    ) -> Result<Rows> {
        let Rows { plan, attributes: mut rest, .. } = rows;
        let (mut names, mut added) = (self.new_columns(Some(&plan)), Vec::new());
        let (mut hidden, mut merged) = (Vec::new(), Vec::new());
        for pair in keys {
            let mut own = pair.each_ref().map(|key| {
                let place = rest.iter().position(|it| it.value.expr == key.expr && it.is_visible());
                place.map(|place| rest.remove(place))
            });
            match kind {
                JoinType::Full => {
                    let name = own[0].as_ref().map_or(&pair[0].name, |it| &it.value.name).clone();
                    let (column, mut key) = (
                        names.add(&name),
                        self.context.call("coalesce", pair).map_err(|it| at.blame(it))?,
                    );
                    key.nullability.is_never_null = false;
                    merged
                        .push(Attribute::new(key.with_expr(column.clone().into())).renamed(&name));
                    added.push(named(key.expr, &column));
                }
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
                    merged.extend(own[1].take())
                }
                _ => merged.extend(own[0].take()),
            }
            hidden.extend(
                own.into_iter()
                    .flatten()
                    .map(|it| Attribute { visibility: Visibility::OnlyWithTable, ..it }),
            );
        }
        Ok(Rows::new(extend(plan, added)?, [hidden, merged, rest].concat()))
    }
}

fn key_pairs(names: &[String], left: &Rows, right: &Rows, at: Position) -> Result<Vec<[Value; 2]>> {
    let key = |name: &String, rows: &Rows, side: &str| {
        let found =
            find_in(&rows.attributes, std::slice::from_ref(name)).map_err(|it| at.blame(it))?;
        found.map(|it| it.0).ok_or_else(|| {
            at.raise(
                Condition::UnknownJoinColumn,
                format!("the {side} side of this join has no column {name}"),
            )
        })
    };
    names.iter().map(|name| Ok([key(name, left, "left")?, key(name, right, "right")?])).collect()
}

pub(super) fn node(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let condition = condition.or((kind != JoinType::Inner).then(|| lit(true)));
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    logical_expr::Join::try_new(
        left,
        right,
        Vec::new(),
        condition,
        kind,
        JoinConstraint::On,
        nulls,
        false,
    )
    .map(LogicalPlan::Join)
}
