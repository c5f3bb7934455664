//! Ruling out files by the statistics that a table format keeps of them.
//!
//! DataFusion's own pruning takes bounds at their word and knows no struct fields. Here a float
//! column may hold a NaN that its bounds leave out, and a text bound may be only a value's start.
//! Whatever is not understood may match.
//!
//! - `stored`: a pruner's types and values as JSON, for a job's commit.

mod stored;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::utils::split_disjunction;
use datafusion::physical_expr::{ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use serde::{Deserialize, Serialize};

type Expression = Arc<dyn PhysicalExpr>;

/// Whether a file may have any of these values in the pruner's column at this index.
type MayHave<'a> = &'a dyn Fn(usize, &[ScalarValue]) -> bool;

/// A column, or a field of a struct column, whose statistics a pruner needs. It is not nested.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatisticsColumn {
    /// In the table's schema.
    pub index: usize,
    /// The struct fields that lead from the column to the value.
    pub fields: Vec<String>,
    #[serde(with = "stored")]
    pub data_type: DataType,
}

/// What is known of one column in one file.
#[derive(Debug)]
pub(crate) struct ColumnStatistics {
    /// No value is below it, NaN aside.
    pub min: Option<ScalarValue>,
    /// No value is above it, NaN aside. Text that starts with it counts as not above it.
    pub max: Option<ScalarValue>,
    pub may_have_nulls: bool,
    /// False if every row is NULL.
    pub may_have_values: bool,
}

impl ColumnStatistics {
    pub(crate) const UNKNOWN: Self =
        Self { min: None, max: None, may_have_nulls: true, may_have_values: true };
}

/// A scan's filters, as a test of one file's statistics.
#[derive(Serialize, Deserialize)]
pub(crate) struct FilePruner {
    columns: Vec<StatisticsColumn>,
    condition: Condition,
}

/// A column is given by its index in the pruner's columns.
#[derive(Serialize, Deserialize)]
enum Condition {
    Unknown,
    And(Vec<Self>),
    Or(Vec<Self>),
    IsNull(usize),
    IsNotNull(usize),
    Compare(Operand, Test),
}

#[derive(Serialize, Deserialize)]
struct Operand {
    column: usize,
    /// The types that its values are cast to, in turn. Each cast keeps their order.
    #[serde(with = "stored")]
    casts: Vec<DataType>,
}

#[derive(Serialize, Deserialize)]
enum Test {
    /// The values are sorted.
    OneOf(#[serde(with = "stored")] Vec<ScalarValue>),
    NotEqual(#[serde(with = "stored")] ScalarValue),
    Below {
        #[serde(with = "stored")]
        limit: ScalarValue,
        or_equal: bool,
        takes_nan: bool,
    },
    Above {
        #[serde(with = "stored")]
        limit: ScalarValue,
        or_equal: bool,
        takes_nan: bool,
    },
    StartsWith(String),
}

impl FilePruner {
    /// For a scan that keeps the rows for which all `filters`, over `schema`, are true.
    pub(crate) fn new(filters: &[Expression], schema: &Schema) -> Self {
        let mut builder = Builder { schema, columns: Vec::new() };
        let condition = builder.all_of(filters.iter().flat_map(split_conjunction));
        Self { columns: builder.columns, condition }
    }

    pub(crate) fn columns(&self) -> &[StatisticsColumn] {
        &self.columns
    }

    /// False only if no row of the file can pass. `file` has an item for each of the columns.
    pub(crate) fn may_match(&self, file: &[ColumnStatistics]) -> bool {
        self.may_match_hashed(file, &|_, _| true)
    }

    /// As [`may_match`](Self::may_match), for a file that a hash of some columns has chosen.
    pub(crate) fn may_match_hashed(&self, file: &[ColumnStatistics], may_have: MayHave) -> bool {
        self.condition.may_match(file, may_have)
    }
}

impl Condition {
    fn may_match(&self, file: &[ColumnStatistics], may_have: MayHave) -> bool {
        match self {
            Self::Unknown => true,
            Self::And(parts) => parts.iter().all(|part| part.may_match(file, may_have)),
            Self::Or(parts) => parts.iter().any(|part| part.may_match(file, may_have)),
            Self::IsNull(column) => file[*column].may_have_nulls,
            Self::IsNotNull(column) => file[*column].may_have_values,
            Self::Compare(Operand { column, casts }, test) => {
                let ColumnStatistics { min, max, may_have_values, .. } = &file[*column];
                let cast = |bound: &Option<ScalarValue>| {
                    let cast = casts.iter().try_fold(bound.clone()?, |it, to| it.cast_to(to).ok());
                    cast.filter(|value| !value.is_null())
                };
                *may_have_values
                    && test.may_pass(&Bounds { min: cast(min), max: cast(max) })
                    && match test {
                        Test::OneOf(values) if casts.is_empty() => may_have(*column, values),
                        _ => true,
                    }
            }
        }
    }
}

struct Bounds {
    min: Option<ScalarValue>,
    max: Option<ScalarValue>,
}

impl Bounds {
    fn may_be_below(&self, limit: &ScalarValue, or_equal: bool) -> bool {
        let order = self.min.as_ref().and_then(|min| compare(min, limit));
        order.is_none_or(|order| order.is_lt() || or_equal && order.is_eq())
    }

    fn may_be_above(&self, limit: &ScalarValue, or_equal: bool) -> bool {
        let Some(max) = &self.max else { return true };
        let is_prefix =
            text(limit).zip(text(max)).is_some_and(|(limit, max)| limit.starts_with(max));
        is_prefix
            || compare(max, limit).is_none_or(|order| order.is_gt() || or_equal && order.is_eq())
    }
}

impl Test {
    fn may_pass(&self, bounds: &Bounds) -> bool {
        match self {
            Self::OneOf(values) => {
                let first = values.partition_point(|value| !bounds.may_be_below(value, true));
                values.get(first).is_some_and(|value| bounds.may_be_above(value, true))
            }
            Self::NotEqual(value) => {
                bounds.may_be_below(value, false) || bounds.may_be_above(value, false)
            }
            Self::Below { limit, or_equal, takes_nan } => {
                *takes_nan || bounds.may_be_below(limit, *or_equal)
            }
            Self::Above { limit, or_equal, takes_nan } => {
                *takes_nan || bounds.may_be_above(limit, *or_equal)
            }
            Self::StartsWith(prefix) => {
                let min = bounds.min.as_ref().and_then(text);
                min.is_none_or(|min| min <= prefix.as_str() || min.starts_with(prefix))
                    && bounds.may_be_above(&prefix.as_str().into(), true)
            }
        }
    }
}

fn text(value: &ScalarValue) -> Option<&str> {
    value.try_as_str().flatten()
}

/// Unlike DataFusion's order, it has -0.0 equal to 0.0, and no place for NaN.
fn compare(one: &ScalarValue, other: &ScalarValue) -> Option<Ordering> {
    match (one, other, text(one), text(other)) {
        (_, _, Some(one), Some(other)) => Some(one.cmp(other)),
        (ScalarValue::Float32(one), ScalarValue::Float32(other), ..) => one.partial_cmp(other),
        (ScalarValue::Float64(one), ScalarValue::Float64(other), ..) => one.partial_cmp(other),
        _ if one.data_type() == other.data_type() => one.partial_cmp(other),
        _ => None,
    }
}

/// The value of a literal that has a place in the order of its type, as NULL and NaN do not.
fn literal(expression: &Expression) -> Option<ScalarValue> {
    let value = expression.downcast_ref::<Literal>()?.value();
    (!value.is_null() && compare(value, value).is_some()).then(|| value.clone())
}

/// Whether the cast never puts a lesser value above a greater one.
fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Float32, Float64, Timestamp};
    let is_exact_number = |it: &DataType| it.is_integer() || it.is_decimal();
    // Local time goes back when summer time ends.
    let is_utc_time = |it: &DataType| match it {
        Timestamp(_, zone) => matches!(zone.as_deref(), None | Some("UTC" | "+00:00")),
        other => *other == Date32,
    };
    is_exact_number(from) && (is_exact_number(to) || matches!(to, Float32 | Float64))
        || matches!((from, to), (Float32, Float64))
        || is_utc_time(from) && is_utc_time(to)
        || from.is_string() && to.is_string()
}

struct Builder<'a> {
    schema: &'a Schema,
    columns: Vec<StatisticsColumn>,
}

impl Builder<'_> {
    fn all_of<'e>(&mut self, filters: impl IntoIterator<Item = &'e Expression>) -> Condition {
        let mut parts: Vec<_> = filters.into_iter().map(|it| self.condition(it)).collect();
        // A NaN sorts at one end or the other, by its sign. So no range with two ends takes one.
        let (mut with_upper_end, mut with_lower_end) = (Vec::new(), Vec::new());
        for part in &parts {
            match part {
                Condition::Compare(it, Test::Below { .. }) => with_upper_end.push(it.column),
                Condition::Compare(it, Test::Above { .. }) => with_lower_end.push(it.column),
                _ => {}
            }
        }
        for part in &mut parts {
            if let Condition::Compare(operand, test) = part
                && let Test::Below { takes_nan, .. } | Test::Above { takes_nan, .. } = test
                && with_upper_end.contains(&operand.column)
                && with_lower_end.contains(&operand.column)
            {
                *takes_nan = false;
            }
        }
        Condition::And(parts)
    }

    fn condition(&mut self, filter: &Expression) -> Condition {
        self.try_condition(filter).unwrap_or(Condition::Unknown)
    }

    fn try_condition(&mut self, filter: &Expression) -> Option<Condition> {
        if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
            let (left, operator, right) = (binary.left(), *binary.op(), binary.right());
            match operator {
                Operator::And => Some(self.all_of(split_conjunction(filter))),
                Operator::Or => {
                    let parts = split_disjunction(filter).into_iter();
                    Some(Condition::Or(parts.map(|part| self.condition(part)).collect()))
                }
                _ => match literal(right) {
                    Some(value) => self.comparison(left, operator, value),
                    None => self.comparison(right, operator.swap()?, literal(left)?),
                },
            }
        } else if let Some(test) = filter.downcast_ref::<IsNullExpr>() {
            self.column(test.arg()).map(Condition::IsNull)
        } else if let Some(test) = filter.downcast_ref::<IsNotNullExpr>() {
            self.column(test.arg()).map(Condition::IsNotNull)
        } else if let Some(test) = filter.downcast_ref::<InListExpr>() {
            let values = test.list().iter().map(literal).collect::<Option<Vec<_>>>();
            let mut values = values.filter(|_| !test.negated())?;
            values.sort_by(|one, other| compare(one, other).unwrap_or(Ordering::Equal));
            Some(Condition::Compare(self.operand(test.expr())?, Test::OneOf(values)))
        } else if let Some(test) = filter.downcast_ref::<LikeExpr>() {
            let pattern =
                literal(test.pattern()).filter(|_| !test.negated() && !test.case_insensitive())?;
            let prefix = text(&pattern)?.split(['%', '_', '\\']).next()?;
            Some(Condition::Compare(self.operand(test.expr())?, Test::StartsWith(prefix.into())))
        } else if let Some(not) = filter.downcast_ref::<NotExpr>() {
            self.comparison(not.arg(), Operator::Eq, false.into())
        } else {
            self.comparison(filter, Operator::Eq, true.into())
        }
    }

    fn comparison(
        &mut self,
        operand: &Expression,
        operator: Operator,
        value: ScalarValue,
    ) -> Option<Condition> {
        let operand = self.operand(operand)?;
        let takes_nan = self.columns[operand.column].data_type.is_floating();
        let or_equal = matches!(operator, Operator::LtEq | Operator::GtEq);
        let test = match operator {
            Operator::Eq | Operator::IsNotDistinctFrom => Test::OneOf(vec![value]),
            Operator::NotEq if !takes_nan => Test::NotEqual(value),
            Operator::Lt | Operator::LtEq => Test::Below { limit: value, or_equal, takes_nan },
            Operator::Gt | Operator::GtEq => Test::Above { limit: value, or_equal, takes_nan },
            _ => return None,
        };
        Some(Condition::Compare(operand, test))
    }

    fn operand(&mut self, expression: &Expression) -> Option<Operand> {
        let Some(cast) = expression.downcast_ref::<CastExpr>() else {
            return Some(Operand { column: self.column(expression)?, casts: Vec::new() });
        };
        let mut operand = self.operand(cast.expr())?;
        let from = operand.casts.last().unwrap_or(&self.columns[operand.column].data_type);
        keeps_order(from, cast.cast_type()).then_some(())?;
        operand.casts.push(cast.cast_type().clone());
        Some(operand)
    }

    /// Notes that the statistics of this column or struct field are needed.
    fn column(&mut self, expression: &Expression) -> Option<usize> {
        let column = self.resolve(expression).filter(|it| !it.data_type.is_nested())?;
        let known = self.columns.iter().position(|known| *known == column);
        Some(known.unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        }))
    }

    fn resolve(&self, expression: &Expression) -> Option<StatisticsColumn> {
        if let Some(column) = expression.downcast_ref::<Column>() {
            let data_type = self.schema.fields().get(column.index())?.data_type().clone();
            return Some(StatisticsColumn { index: column.index(), fields: Vec::new(), data_type });
        }
        let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expression.as_ref())?;
        let (parent, names) = call.args().split_first()?;
        let mut column = self.resolve(parent)?;
        for name in names {
            let (name, DataType::Struct(fields)) = (literal(name)?, &column.data_type) else {
                return None;
            };
            let field = fields.find(text(&name)?)?.1.clone();
            column.fields.push(field.name().clone());
            column.data_type = field.data_type().clone();
        }
        Some(column)
    }
}
