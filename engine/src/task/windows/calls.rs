//! The window functions that our operator computes.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use batchctl_functions::{Running, running_fold};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_plan::expressions::Literal;

use super::picks::{Choice, Pick};
use super::ranks::Rank;
use super::shifts::{MAX_OFFSET, Shift};
use super::steps::{FrameEnd, Steps};
use super::totals::{Accumulated, Count, DecimalSum};
use crate::physical::{Expression, window_function};
use crate::wire::windows::WindowCall;

#[derive(Debug)]
pub(super) enum Function {
    Rank(Rank),
    Lag(Shift),
    Lead(Shift),
    Pick { choice: Choice, value: Expression, ignores_nulls: bool, end: FrameEnd },
    Aggregate { call: Arc<AggregateFunctionExpr>, filter: Option<Expression>, end: FrameEnd },
}

impl Function {
    /// `None` leaves the call to DataFusion.
    pub(super) fn of(call: &WindowCall, input: &Schema) -> Option<Self> {
        let end = frame_end(call.whole.get_window_frame());
        if let Some(plain) = call.whole.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
            let (aggregate, filter) = (plain.get_aggregate_expr(), call.filter.clone());
            return Some(Self::Aggregate { call: aggregate.clone().into(), filter, end: end? });
        }
        let function = window_function(&call.whole)?;
        let (arguments, ignores_nulls) = (function.args(), call.ignores_nulls);
        let pick = |choice| {
            Some(Self::Pick { choice, value: arguments.first()?.clone(), ignores_nulls, end: end? })
        };
        match function.fun().name() {
            "row_number" => Some(Self::Rank(Rank::RowNumber)),
            "rank" => Some(Self::Rank(Rank::Sparse)),
            "dense_rank" => Some(Self::Rank(Rank::Dense)),
            "percent_rank" => Some(Self::Rank(Rank::Percent)),
            "cume_dist" => Some(Self::Rank(Rank::CumeDist)),
            "ntile" => Some(Self::Rank(Rank::Ntile(positive(arguments.first()?)?))),
            "lag" if !ignores_nulls => shift(arguments, input).map(Self::Lag),
            "lead" if !ignores_nulls => shift(arguments, input).map(Self::Lead),
            "first_value" => pick(Choice::Nth(1)),
            "nth_value" => pick(Choice::Nth(positive(arguments.get(1)?)?)),
            "last_value" => pick(Choice::Last),
            _ => None,
        }
    }

    pub(super) fn needs_peers(&self) -> bool {
        match self {
            Self::Rank(rank) => !matches!(rank, Rank::RowNumber | Rank::Ntile(_)),
            Self::Lag(_) | Self::Lead(_) => false,
            Self::Pick { end, .. } | Self::Aggregate { end, .. } => *end == FrameEnd::Peers,
        }
    }

    /// Gives the column of its result.
    pub(super) fn add_to(&self, steps: &mut Steps) -> Result<usize> {
        Ok(match self {
            Self::Rank(rank) => rank.add_to(steps),
            Self::Lag(shift) => shift.clone().add_lag(steps),
            Self::Lead(shift) => shift.clone().add_lead(steps),
            Self::Pick { choice, value, ignores_nulls, end } => {
                let pick = Box::new(Pick::new(*choice, *ignores_nulls));
                steps.aggregate(pick, vec![value.clone()], None, *end)
            }
            Self::Aggregate { call, filter, end } => {
                steps.aggregate(running(call)?, call.expressions(), filter.clone(), *end)
            }
        })
    }
}

fn frame_end(frame: &WindowFrame) -> Option<FrameEnd> {
    match (&frame.end_bound, frame.units) {
        _ if !frame.start_bound.is_unbounded() => None,
        (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => Some(FrameEnd::Row),
        (WindowFrameBound::CurrentRow, _) => Some(FrameEnd::Peers),
        (end @ WindowFrameBound::Following(_), _) if end.is_unbounded() => {
            Some(FrameEnd::Partition)
        }
        _ => None,
    }
}

fn constant(argument: &Expression) -> Option<&ScalarValue> {
    argument.downcast_ref::<Literal>().map(Literal::value)
}

fn positive(argument: &Expression) -> Option<u64> {
    match constant(argument)? {
        ScalarValue::Int64(Some(number @ 1..)) => Some(*number as u64),
        _ => None,
    }
}

fn shift(arguments: &[Expression], input: &Schema) -> Option<Shift> {
    let (value, offset) = (arguments.first()?.clone(), positive(arguments.get(1)?)? as usize);
    let data_type = value.data_type(input).ok().filter(|it| !it.is_null())?;
    let default = arguments.get(2).map_or(Some(&ScalarValue::Null), constant)?;
    let default = default.cast_to(&data_type).ok()?.to_array().ok()?;
    (offset <= MAX_OFFSET).then_some(Shift { value, offset, default })
}

fn running(call: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn Running>> {
    if let Some(fold) = running_fold(call)? {
        return Ok(fold);
    }
    let (field, extreme) =
        (call.field(), |better| Box::new(Pick::new(Choice::Extreme(better), true)));
    Ok(match (call.fun().name(), field.data_type(), call.is_distinct()) {
        ("count", _, false) => Box::<Count>::default(),
        ("sum", result @ DataType::Decimal128(..), false) => {
            Box::new(DecimalSum { result: result.clone(), total: None })
        }
        ("min", ..) => extreme(Ordering::Less),
        ("max", ..) => extreme(Ordering::Greater),
        _ => Box::new(Accumulated { accumulator: call.create_accumulator()?, call: call.clone() }),
    })
}
