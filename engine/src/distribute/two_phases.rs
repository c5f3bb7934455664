//! DISTINCT aggregates in two phases, the first of which groups by the values too. So the values of
//! a hot key are spread over tasks, and can spill.
//!
//! Each row is copied for each grouping set and each distinct argument. The other aggregates see
//! only the first argument's copies, and the second phase merges their subtotals.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_functions::{WIDE_SUM, distinct_count_takes};
use datafusion::common::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{AggregateUDF, Operator};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use datafusion::physical_plan::expressions::{BinaryExpr, case, cast, is_not_null, lit};
use datafusion::physical_plan::projection::ProjectionExec;
use indexmap::IndexSet;

use super::aggregate::{Call, Halves};
use super::rollup::{cells_of_sets, has_empty_set};
use crate::physical::expand::{Cell, ExpandExec};
use crate::physical::{Expression, Plan, column};

/// The operators, from the lowest up.
pub(super) struct TwoPhases {
    pub before: Vec<Plan>,
    pub first: Halves,
    pub second: Halves,
    /// Gives the columns of the aggregate that this stands for.
    pub after: Plan,
}

/// What the second phase calls a function on.
enum Argument {
    Value(usize),
    Subtotal(usize),
}

/// How a result follows from the second phase's calls, which are given by their places.
enum Outcome {
    Plain(usize),
    /// A sum of counts, which is NULL if there were none.
    Count(usize),
    Quotient(usize, usize),
}

#[derive(Default)]
struct Calls {
    values: IndexSet<Expression>,
    /// Each function with its argument and its filter.
    first: Vec<(Arc<AggregateUDF>, Expression, Option<Expression>)>,
    second: Vec<(Arc<AggregateUDF>, Argument)>,
}

impl Calls {
    /// `None` if the call cannot be split.
    fn add(&mut self, (call, filter): Call, input: &Schema) -> Result<Option<Outcome>> {
        let Ok([argument]) = <[Expression; 1]>::try_from(call.expressions()) else {
            return Ok(None);
        };
        let (own, of) = (Arc::new(call.fun().clone()), argument.data_type(input)?);
        let mut merge = |part: Arc<AggregateUDF>, whole: Arc<AggregateUDF>| {
            self.second.push((whole, Argument::Subtotal(self.first.len())));
            self.first.push((part, argument.clone(), filter.clone()));
            self.second.len() - 1
        };
        // Equal floats have been given the same bits, and nested values have become bytes.
        let groups = distinct_count_takes(&of) || of == DataType::Boolean;
        Ok(Some(match (call.fun().name(), call.is_distinct()) {
            ("count" | "sum", true) if groups => {
                let value = match filter {
                    Some(filter) => case(None, vec![(filter, argument)], None)?,
                    None => argument,
                };
                self.second.push((own, Argument::Value(self.values.insert_full(value).0)));
                Outcome::Plain(self.second.len() - 1)
            }
            ("count", false) => Outcome::Count(merge(own, sum_udaf())),
            // A sum has been given a type in which its subtotals fit.
            ("sum" | WIDE_SUM, false) if of.is_numeric() => Outcome::Plain(merge(own, sum_udaf())),
            ("min" | "max" | "bool_and" | "bool_or", false) => {
                Outcome::Plain(merge(own.clone(), own))
            }
            ("avg", false)
                if of == DataType::Float64
                    && !is_volatile(&argument)
                    && !filter.iter().any(is_volatile) =>
            {
                Outcome::Quotient(merge(sum_udaf(), sum_udaf()), merge(count_udaf(), sum_udaf()))
            }
            _ => return Ok(None),
        }))
    }
}

fn call(
    function: Arc<AggregateUDF>,
    argument: Expression,
    rows: &SchemaRef,
    name: String,
) -> Result<Arc<AggregateFunctionExpr>> {
    AggregateExprBuilder::new(function, vec![argument])
        .schema(rows.clone())
        .alias(name)
        .build()
        .map(Arc::new)
}

fn named(rows: &Schema, place: usize) -> (Expression, String) {
    (column(rows, place), rows.field(place).name().clone())
}

/// The operators that give the input's own columns, the keys with a grouping set's id, and `values`.
/// With several values, a last column is NULL but in the copies for the first.
fn copies(halves: &Halves, values: &IndexSet<Expression>) -> Result<Vec<Plan>> {
    let (input, groups) = (halves.partial.input(), halves.partial.group_expr());
    let (width, keys) = (input.schema().fields().len(), groups.expr().len());
    let own = (0..width).map(|place| named(&input.schema(), place));
    let named_keys = groups.input_exprs().into_iter().zip((0..).map(|it| format!("__key_{it}")));
    let named_values = values.iter().cloned().zip((0..).map(|it| format!("__distinct_{it}")));
    let columns = Vec::from_iter(own.chain(named_keys).chain(named_values));
    let listed: Plan = Arc::new(ProjectionExec::try_new(columns, input.clone())?);
    if !groups.has_grouping_set() && values.len() == 1 {
        return Ok(vec![listed]);
    }
    let (mut fields, mut sets) = (listed.schema().fields().to_vec(), cells_of_sets(groups, width));
    if groups.has_grouping_set() {
        fields.insert(width + keys, halves.upper.schema().fields()[keys].clone());
    }
    fields.extend((values.len() > 1).then(|| Field::new("__first", DataType::UInt8, true).into()));
    sets.resize(sets.len().max(1), Vec::new());
    let mut all = Vec::new();
    for (set, value) in sets.iter().flat_map(|set| (0..values.len()).map(move |it| (set, it))) {
        let only = |is_kept: bool, cell: Cell| if is_kept { cell } else { Cell::Null };
        let mut cells = Vec::from_iter((0..width).map(Cell::Column).chain(set.iter().copied()));
        cells
            .extend((0..values.len()).map(|it| only(it == value, Cell::Column(width + keys + it))));
        cells.extend((values.len() > 1).then(|| only(value == 0, Cell::Number(1))));
        all.push(cells);
    }
    Ok(vec![listed.clone(), ExpandExec::plan(listed, all, &Schema::new(fields))])
}

impl Outcome {
    /// `rows` are the second phase's, which start with so many `keys`.
    fn expression(&self, rows: &Schema, keys: usize) -> Result<Expression> {
        let result = |place: usize| column(rows, keys + place);
        match *self {
            Self::Plain(place) => Ok(result(place)),
            Self::Count(place) => {
                case(None, vec![(is_not_null(result(place))?, result(place))], Some(lit(0_i64)))
            }
            Self::Quotient(total, count) => {
                let count = cast(result(count), rows, DataType::Float64)?;
                Ok(Arc::new(BinaryExpr::new(result(total), Operator::Divide, count)))
            }
        }
    }
}

impl TwoPhases {
    /// `None` if one of the calls cannot be split.
    pub(super) fn of(halves: &Halves) -> Result<Option<Self>> {
        let (input, groups) = (halves.partial.input(), halves.partial.group_expr());
        let mut calls = Calls::default();
        let outcomes = halves.calls().into_iter().map(|it| calls.add(it, &input.schema()));
        let outcomes = outcomes.collect::<Result<Option<Vec<_>>>>()?;
        let Some(outcomes) = outcomes.filter(|_| !has_empty_set(groups)) else { return Ok(None) };
        let before = copies(halves, &calls.values)?;
        let (width, keys, values) =
            (input.schema().fields().len(), groups.num_group_exprs(), calls.values.len());

        let copied = before.last().unwrap_or(input).clone();
        let rows = copied.schema();
        let is_first =
            (values > 1).then(|| is_not_null(column(&rows, width + keys + values))).transpose()?;
        let subtotals =
            calls.first.into_iter().enumerate().map(|(place, (function, argument, filter))| {
                let filter = conjunction_opt(is_first.clone().into_iter().chain(filter));
                Ok((call(function, argument, &rows, format!("__part_{place}"))?, filter))
            });
        let by_value = (width..width + keys + values).map(|place| named(&rows, place)).collect();
        let first = Halves::new(
            copied,
            PhysicalGroupBy::new_single(by_value),
            subtotals.collect::<Result<_>>()?,
        )?;

        let rows = first.upper.schema();
        let totals = calls.second.into_iter().enumerate().map(|(place, (function, argument))| {
            let argument = match argument {
                Argument::Value(place) => column(&rows, keys + place),
                Argument::Subtotal(place) => column(&rows, keys + values + place),
            };
            Ok((call(function, argument, &rows, format!("__whole_{place}"))?, None))
        });
        let by_key = match keys {
            0 => groups.clone(),
            _ => PhysicalGroupBy::new_single((0..keys).map(|place| named(&rows, place)).collect()),
        };
        let second = Halves::new(first.upper.clone(), by_key, totals.collect::<Result<_>>()?)?;

        let (rows, wanted) = (second.upper.schema(), halves.upper.schema());
        let results = outcomes.iter().map(|it| it.expression(&rows, keys));
        let columns = (0..keys).map(|place| Ok(column(&rows, place))).chain(results);
        let restored = columns.zip(wanted.fields()).map(|(value, field)| {
            Ok((cast(value?, &rows, field.data_type().clone())?, field.name().clone()))
        });
        let after =
            ProjectionExec::try_new(restored.collect::<Result<Vec<_>>>()?, second.upper.clone())?;
        Ok(Some(Self { before, first, second, after: Arc::new(after) }))
    }
}
