//! Joins that keep only the nearest matches of each left row. They rank all the pairs that match.

use batchctl_sql::plan::{
    Call, Expression, ExpressionKind, Join, JoinCondition, Relation, RelationKind, SortOrder, Step,
    Window,
};
use datafusion::common::JoinType;

use super::shorthand::{ascending, call, expression, literal};
use super::{Decoder, names};
use crate::error::{Error, Exception, Result, required};
use crate::proto;

const ROW: &str = "#row";
const RANK: &str = "#rank";

const MOST_RESULTS: i32 = 100_000;

struct Nearest {
    left: Relation,
    right: Relation,
    join_type: JoinType,
    conditions: Vec<Expression>,
    order: SortOrder,
    count: i32,
}

impl Decoder<'_> {
    pub(super) fn as_of_join(&self, message: &proto::AsOfJoin) -> Result<Relation> {
        let (mut left, mut right) = (self.input(&message.left)?, self.input(&message.right)?);
        let own = self.operand(required(&message.left_as_of, "left column")?)?;
        let other = self.operand(required(&message.right_as_of, "right column")?)?;
        let (mut conditions, mut keys) = (Vec::new(), Vec::new());
        conditions.extend(message.join_expr.as_ref().map(|it| self.operand(it)).transpose()?);
        for (place, name) in message.using_columns.iter().enumerate() {
            let pair = ["left", "right"].map(|side| format!("#{side} {place}"));
            left = with_column(left, &pair[0], names::column(name)?);
            right = with_column(right, &pair[1], names::column(name)?);
            conditions.push(call("=", [column(&pair[0]), column(&pair[1])]));
            keys.extend(pair);
        }
        let is_exact = message.allow_exact_matches;
        let before = |one: &Expression, next: &Expression| {
            call(if is_exact { "<=" } else { "<" }, [one.clone(), next.clone()])
        };
        let both = [own.clone(), other.clone()];
        let (condition, order) = match message.direction.to_lowercase().as_str() {
            "backward" => (before(&other, &own), descending(other.clone())),
            "forward" => (before(&own, &other), ascending(other.clone())),
            "nearest" => {
                let distance = call("-", [call("greatest", both.clone()), call("least", both)]);
                (call("or", [before(&other, &own), before(&own, &other)]), ascending(distance))
            }
            unknown => return Err(no_such("direction", unknown)),
        };
        conditions.push(condition);
        if let Some(tolerance) = &message.tolerance {
            let operands = [own, self.operand(tolerance)?];
            conditions.push(before(&call("-", operands.clone()), &other));
            conditions.push(before(&other, &call("+", operands)));
        }
        let join_type = join_type(&message.join_type)?;
        let rows = Nearest { left, right, join_type, conditions, order, count: 1 }.rows();
        Ok(rows.then(Step::Drop { names: keys, columns: Vec::new() }))
    }

    /// The search is exact in either mode.
    pub(super) fn nearest_by_join(&self, message: &proto::NearestByJoin) -> Result<Relation> {
        let (left, right) = (self.input(&message.left)?, self.input(&message.right)?);
        let rank = self.operand(required(&message.ranking_expression, "ranking")?)?;
        let (conditions, count) = (vec![call("isnotnull", [rank.clone()])], message.num_results);
        if !(1..=MOST_RESULTS).contains(&count) {
            return Err(Exception::Analysis
                .because(format!("numResults is from 1 to {MOST_RESULTS}, and not {count}")));
        } else if !matches!(message.mode.to_lowercase().as_str(), "approx" | "exact") {
            return Err(no_such("mode", &message.mode));
        }
        let order = match message.direction.to_lowercase().as_str() {
            "distance" => ascending(rank),
            "similarity" => descending(rank),
            unknown => return Err(no_such("direction", unknown)),
        };
        let join_type = join_type(&message.join_type)?;
        Ok(Nearest { left, right, join_type, conditions, order, count }.rows())
    }
}

impl Nearest {
    fn rows(self) -> Relation {
        let Self { left, right, join_type, conditions, order, count } = self;
        let left = with_column(left, ROW, call("monotonically_increasing_id", []));
        let condition = conditions.into_iter().reduce(|all, next| call("and", [all, next]));
        let condition = condition.map_or(JoinCondition::None, JoinCondition::On);
        let pairs = Join { left, right, join_type, condition, is_lateral: false };
        let window =
            Window { partition_by: vec![column(ROW)], order_by: vec![order], ..Window::default() };
        let rank = Call { name: "row_number".into(), window: Some(window), ..Call::default() };
        with_column(RelationKind::Join(pairs).into(), RANK, expression(ExpressionKind::Call(rank)))
            .then(Step::Filter(call("<=", [column(RANK), literal(count)])))
            .then(Step::Drop { names: vec![ROW.into(), RANK.into()], columns: Vec::new() })
    }
}

fn with_column(rows: Relation, name: &str, value: Expression) -> Relation {
    rows.then(Step::WithColumns(vec![(name.into(), value)]))
}

fn column(name: &str) -> Expression {
    expression(ExpressionKind::Name(vec![name.into()]))
}

fn descending(key: Expression) -> SortOrder {
    SortOrder { key, is_descending: true, nulls_first: Some(false) }
}

fn join_type(name: &str) -> Result<JoinType> {
    match name.to_lowercase().replace('_', "").as_str() {
        "inner" => Ok(JoinType::Inner),
        "left" | "leftouter" => Ok(JoinType::Left),
        _ => Err(no_such("type", name)),
    }
}

fn no_such(what: &str, name: &str) -> Error {
    Exception::Analysis.because(format!("this join has no {what} `{name:.100}`"))
}
