//! `groupBy`, `rollup`, `cube`, `groupingSets` and `pivot`.

use batchctl_sql::plan::{
    Expression, ExpressionKind, Grouping, Pivot, Relation, RelationKind, Step,
};

use super::shorthand::{aliased, ascending, literal, ordinal, select};
use super::{Decoder, literals};
use crate::error::{Error, Exception, Result, required};
use crate::proto::aggregate::GroupType;
use crate::{proto, stored};

/// It has 4,096 grouping sets.
const MOST_KEYS_OF_CUBE: usize = 12;

const PIVOT_LIMIT: (&str, usize) = ("spark.sql.pivotMaxValues", 10_000);

impl Decoder<'_> {
    pub(super) fn aggregate(
        &self,
        message: &proto::Aggregate,
        id: Option<i64>,
    ) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let given = self.expressions(&message.grouping_expressions)?;
        let (mut keys, count) = (keys_for(&given), given.len());
        let sets = match message.group_type() {
            GroupType::Groupby => None,
            GroupType::Rollup => Some((0..=count).rev().map(|it| (0..it).collect()).collect()),
            GroupType::Cube => Some(cube(count)?),
            GroupType::GroupingSets => Some(self.grouping_sets(message, &given, &mut keys)?),
            GroupType::Pivot => {
                let pivot = required(&message.pivot, "pivot")?;
                let key = self.expression(required(&pivot.col, "pivot column")?)?;
                let aggregates = message.aggregate_expressions.iter();
                let aggregates =
                    aggregates.map(|it| self.any_expression(it)).collect::<Result<_>>()?;
                let values = pivot.values.iter().map(literals::decode).collect::<Result<_>>()?;
                return self
                    .pivot(id, Pivot { input, group_by: Some(given), aggregates, key, values });
            }
            GroupType::Unspecified => return Err(Error::unsupported("this kind of grouping")),
        };
        let grouping = match sets {
            Some(sets) => Grouping::Sets { keys, sets },
            None => Grouping::Keys(keys),
        };
        let items =
            given.into_iter().chain(self.expressions(&message.aggregate_expressions)?).collect();
        let input = if count == 0 { self.sliced(input)? } else { input };
        Ok(select(input, |it| (it.items, it.grouping) = (items, Some(grouping))))
    }

    /// `keys` stand for `given`. It gains those that only the sets have.
    fn grouping_sets(
        &self,
        message: &proto::Aggregate,
        given: &[Expression],
        keys: &mut Vec<Expression>,
    ) -> Result<Vec<Vec<usize>>> {
        let mut place_of = |key: Expression| {
            given.iter().position(|it| it.unaliased().0 == key.unaliased().0).unwrap_or_else(|| {
                // The alias keeps a number from being taken for a position.
                keys.push(aliased(key, "key"));
                keys.len() - 1
            })
        };
        let sets = message.grouping_sets.iter().map(|it| self.expressions(&it.grouping_set));
        sets.map(|set| Ok(set?.into_iter().map(&mut place_of).collect())).collect()
    }

    /// If it has no values, a job finds them.
    pub(super) fn pivot(&self, id: Option<i64>, mut pivot: Pivot) -> Result<Relation> {
        if pivot.values.is_empty() {
            let (setting, most) = (PIVOT_LIMIT.0, self.limit_in_settings(PIVOT_LIMIT));
            let keys = pivot.input.clone().then(Step::Project(vec![pivot.key.clone()]));
            let query = select(keys, |it| {
                it.distinct_on = Some(Vec::new());
                it.order_by = vec![ascending(ordinal(0))];
                it.limit = Some(literal(most as i64 + 1));
            });
            let find = || match self.first_column(&query)? {
                values if values.len() <= most => Ok(values),
                _ => Err(Exception::Analysis.because(format!(
                    "the column of this pivot has more than {most} values; list those that are \
                     wanted, or raise {setting}"
                ))),
            };
            let values = match id {
                Some(id) => self
                    .request
                    .session
                    .pivots
                    .get_or_find((id, stored::fingerprint(&query)?), find),
                None => find(),
            }?;
            pivot.values = values.into_iter().map(literal).collect();
        }
        Ok(RelationKind::Pivot(pivot).into())
    }

    pub(super) fn limit_in_settings(&self, (key, default): (&str, usize)) -> usize {
        let given = self.request.session.settings.get(key).and_then(|it| it.parse::<u32>().ok());
        given.map_or(default, |it| it as usize)
    }
}

/// The select list starts with `given`. A key is its position there, so that a random one is drawn
/// once, unless the resolver must see the key itself.
fn keys_for(given: &[Expression]) -> Vec<Expression> {
    let must_be_seen = |key: &Expression| match &*key.unaliased().0.kind {
        ExpressionKind::Call(call) => call.name == "session_window",
        kind => matches!(kind, ExpressionKind::Star(_)),
    };
    match given.iter().any(must_be_seen) {
        true => given.iter().map(|it| it.unaliased().0.clone()).collect(),
        false => (1..=given.len()).map(|it| literal(it as i32)).collect(),
    }
}

fn cube(count: usize) -> Result<Vec<Vec<usize>>> {
    if count > MOST_KEYS_OF_CUBE {
        return Err(Error::unsupported(format!("a cube of over {MOST_KEYS_OF_CUBE} columns")));
    }
    let set =
        |left_out: usize| (0..count).filter(|it| left_out >> (count - 1 - it) & 1 == 0).collect();
    Ok((0..1 << count).map(set).collect())
}
