//! The window functions that our operator computes.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use batchctl_functions::{Running, running_fold};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::expressions::Literal;

use super::neighbours::{self, MAX_FRAME_ROWS, MAX_OFFSET, Offsets};
use super::picks::{Choice, Pick};
use super::ranks::Rank;
use super::steps::{FrameEnd, Steps};
use super::totals::{Accumulated, Count, DecimalSum};
use crate::physical::{Expression, window_aggregate, window_function};
use crate::wire::windows::WindowCall;

#[derive(Debug)]
pub(super) enum Function {
    Rank(Rank),
    Shift { value: Expression, offset: i64, default: ArrayRef },
    Pick { choice: Choice, value: Expression, ignores_nulls: bool, frame: Frame },
    Aggregate { call: Arc<AggregateFunctionExpr>, filter: Option<Expression>, frame: Frame },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Frame {
    /// It starts with its partition.
    Growing(FrameEnd),
    Moving(Offsets),
}

impl Function {
    /// `None` leaves the call to DataFusion.
    pub(super) fn of(call: &WindowCall, input: &Schema) -> Option<Self> {
        let frame = || Frame::of(call.whole.get_window_frame());
        if let Some(aggregate) = window_aggregate(&call.whole) {
            let (filter, frame) = (call.filter.clone(), frame()?);
            return Some(Self::Aggregate { call: aggregate.clone().into(), filter, frame });
        }
        let function = window_function(&call.whole)?;
        let (arguments, ignores_nulls) = (function.args(), call.ignores_nulls);
        let pick = |choice| {
            let value = arguments.first()?.clone();
            Some(Self::Pick { choice, value, ignores_nulls, frame: frame()? })
        };
        match function.fun().name() {
            "row_number" => Some(Self::Rank(Rank::RowNumber)),
            "rank" => Some(Self::Rank(Rank::Sparse)),
            "dense_rank" => Some(Self::Rank(Rank::Dense)),
            "percent_rank" => Some(Self::Rank(Rank::Percent)),
            "cume_dist" => Some(Self::Rank(Rank::CumeDist)),
            "ntile" => Some(Self::Rank(Rank::Ntile(positive(arguments.first()?)?))),
            "lag" if !ignores_nulls => shift(arguments, -1, input),
            "lead" if !ignores_nulls => shift(arguments, 1, input),
            "first_value" => pick(Choice::Nth(1)),
            "nth_value" => pick(Choice::Nth(positive(arguments.get(1)?)?)),
            "last_value" => pick(Choice::Last),
            _ => None,
        }
    }

    pub(super) fn needs_peers(&self) -> bool {
        match self {
            Self::Rank(rank) => !matches!(rank, Rank::RowNumber | Rank::Ntile(_)),
            Self::Shift { .. } => false,
            Self::Pick { frame, .. } | Self::Aggregate { frame, .. } => {
                *frame == Frame::Growing(FrameEnd::Peers)
            }
        }
    }

    /// Gives the column of its result.
    pub(super) fn add_to(&self, steps: &mut Steps) -> Result<usize> {
        let (running, arguments, filter, frame) = match self {
            Self::Rank(rank) => return Ok(rank.add_to(steps)),
            Self::Shift { value, offset, default } => {
                return Ok(neighbours::shift(steps, value.clone(), *offset, default.clone()));
            }
            Self::Pick { choice, value, ignores_nulls, frame } => {
                let pick: Box<dyn Running> = Box::new(Pick::new(*choice, *ignores_nulls));
                (pick, vec![value.clone()], None, frame)
            }
            Self::Aggregate { call, filter, frame } => {
                (running(call)?, call.expressions(), filter.clone(), frame)
            }
        };
        Ok(match frame.clone() {
            Frame::Growing(end) => steps.aggregate(running, arguments, filter, end),
            Frame::Moving(offsets) => {
                neighbours::moving(steps, running, arguments, filter, offsets)
            }
        })
    }
}

impl Frame {
    fn of(frame: &WindowFrame) -> Option<Self> {
        let WindowFrame { units, start_bound: start, end_bound: end, .. } = frame;
        let is_by_rows = *units == WindowFrameUnits::Rows;
        if !start.is_unbounded() {
            let (from, to) = (offset(start)?, offset(end)?);
            return (is_by_rows && to - from < MAX_FRAME_ROWS).then_some(Self::Moving(from..=to));
        }
        Some(Self::Growing(match end {
            WindowFrameBound::CurrentRow if is_by_rows => FrameEnd::Row,
            WindowFrameBound::CurrentRow => FrameEnd::Peers,
            WindowFrameBound::Following(_) if end.is_unbounded() => FrameEnd::Partition,
            _ => return None,
        }))
    }
}

fn offset(bound: &WindowFrameBound) -> Option<i64> {
    let (rows, sign) = match bound {
        WindowFrameBound::CurrentRow => (0, 0),
        WindowFrameBound::Preceding(ScalarValue::UInt64(rows)) => ((*rows)?, -1),
        WindowFrameBound::Following(ScalarValue::UInt64(rows)) => ((*rows)?, 1),
        _ => return None,
    };
    (rows <= MAX_OFFSET as u64).then(|| sign * rows as i64)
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

fn shift(arguments: &[Expression], sign: i64, input: &Schema) -> Option<Function> {
    let (value, offset) = (arguments.first()?.clone(), positive(arguments.get(1)?)? as i64);
    let data_type = value.data_type(input).ok().filter(|it| !it.is_null())?;
    let default = arguments.get(2).map_or(Some(&ScalarValue::Null), constant)?;
    let default = default.cast_to(&data_type).ok()?.to_array().ok()?;
    (offset <= MAX_OFFSET).then_some(Function::Shift { value, offset: sign * offset, default })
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
