//! Expressions that can make a wide value of narrow ones, such as `repeat` and `sequence`. They are
//! tried on a few rows of each batch, which shows how many rows they can be given at once.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Schema;
use batchctl_bus::Progress;
use batchctl_tables::BATCH_BYTES;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::width;
use crate::physical::{Expression, Plan, with_children};
use crate::task::tap::Tap;

/// The functions whose result grows with a number, and which argument that is, if it is only one.
const FUNCTIONS: [(&str, Option<usize>); 8] = [
    ("repeat", Some(1)),
    ("space", Some(0)),
    ("lpad", Some(1)),
    ("rpad", Some(1)),
    ("array_repeat", Some(1)),
    ("sequence", None),
    ("range", None),
    ("generate_series", None),
];

/// Where that number is a constant of at most this, the result is as narrow as any other.
const SMALL_COUNT: i32 = 64;

/// A constant of more bytes than this is too wide to be copied for each row of a full batch.
const WIDE_CONSTANT: usize = 4 << 10;

const ROWS_FOR_EACH_TRIED: usize = 256;

/// After a first row as wide as this, trying others would itself take much memory.
const WIDE_ROW: usize = BATCH_BYTES / 32;

/// How many rows an expression is given if it cannot be tried.
const UNTRIED_ROWS: usize = 1024;

/// Those of one operator.
#[derive(Default)]
pub(super) struct Expansions {
    tried: Vec<Expression>,
    /// Some are volatile, or are meant only for the rows that meet a condition.
    has_untried: bool,
}

/// Keeps a select list that has some from sinking into a scan, where nothing could cut its input.
pub(in crate::task) fn fence(plan: Plan) -> Result<Plan> {
    let fenced = plan.transform_up(|node| {
        if !node.is::<ProjectionExec>() || Expansions::of(&node)?.is_empty() {
            return Ok(Transformed::no(node));
        }
        let input = Tap::on(node.children()[0].clone(), |_, _| Ok(()));
        with_children(&node, vec![input]).map(Transformed::yes)
    });
    fenced.data()
}

impl Expansions {
    pub(super) fn of(operator: &Plan) -> Result<Self> {
        use AggregateMode::{Partial, Single, SinglePartitioned};
        let aggregate = operator.downcast_ref::<AggregateExec>();
        let is_for_all_rows =
            aggregate.is_none_or(|it| it.filter_expr().iter().all(Option::is_none));
        let computes_from_input = operator.is::<ProjectionExec>()
            || operator.is::<FilterExec>()
            || matches!(
                aggregate.map(AggregateExec::mode),
                Some(Partial | Single | SinglePartitioned)
            );
        let mut found = Self::default();
        if computes_from_input {
            let input = operator.children()[0].schema();
            operator.apply_expressions(&mut |whole| {
                let has_any =
                    found.add_parts(whole, is_for_all_rows, &input) || is_wide_constant(whole);
                let is_new = found.tried.last() != Some(whole);
                if has_any && is_new && varies(whole, &input) {
                    found.add(whole, is_for_all_rows);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(found)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tried.is_empty() && !self.has_untried
    }

    /// Returns whether there were any.
    #[recursive::recursive]
    fn add_parts(&mut self, part: &Expression, is_for_all_rows: bool, input: &Schema) -> bool {
        let so_are_its_parts = is_for_all_rows && evaluates_all_parts(part);
        let mut has_any = false;
        for child in part.children() {
            has_any |= self.add_parts(child, so_are_its_parts, input);
        }
        let expands = grows_with_a_number(part)
            || part.children().into_iter().any(is_wide_constant) && varies(part, input);
        if expands {
            self.add(part, is_for_all_rows);
        }
        has_any || expands
    }

    fn add(&mut self, part: &Expression, is_for_all_rows: bool) {
        match is_for_all_rows && !is_volatile(part) {
            true => self.tried.push(part.clone()),
            false => self.has_untried = true,
        }
    }

    pub(super) fn rows_that_fit(&self, batch: &RecordBatch) -> usize {
        let (rows, most) =
            (batch.num_rows(), if self.has_untried { UNTRIED_ROWS } else { usize::MAX });
        if self.tried.is_empty() || rows < 2 {
            return most;
        }
        let mut widest = self.widest_row(&batch.slice(rows - 1, 1));
        if widest < WIDE_ROW && batch.num_columns() > 0 {
            let spread = (0..rows as u32).step_by(ROWS_FOR_EACH_TRIED - 1);
            let sample = take_record_batch(batch, &UInt32Array::from_iter_values(spread));
            widest = widest.max(sample.map_or(0, |it| self.widest_row(&it)));
        }
        (BATCH_BYTES / widest.max(1)).clamp(1, most)
    }

    /// An error is left for the operator to meet, and so is a malformed record.
    fn widest_row(&self, sample: &RecordBatch) -> usize {
        let (rows, malformed) = (sample.num_rows(), Progress::malformed());
        let widest = |expression: &Expression| {
            let values = expression.evaluate(sample).ok()?.into_array(rows).ok()?;
            (0..values.len()).map(|row| width::of_rows(values.as_ref(), row..row + 1)).max()
        };
        let bytes = self.tried.iter().filter_map(widest).sum();
        Progress::note_malformed(malformed.wrapping_sub(Progress::malformed()));
        bytes
    }
}

fn evaluates_all_parts(part: &Expression) -> bool {
    part.is::<ScalarFunctionExpr>()
        || part.is::<CastExpr>()
        || part.downcast_ref::<BinaryExpr>().is_some_and(|it| !it.op().is_logic_operator())
}

fn grows_with_a_number(part: &Expression) -> bool {
    let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() else { return false };
    let Some((_, count)) = FUNCTIONS.iter().find(|(name, _)| *name == call.name()) else {
        return false;
    };
    let count = count.and_then(|it| call.args().get(it)?.downcast_ref::<Literal>());
    !matches!(count.map(Literal::value), Some(ScalarValue::Int32(Some(..=SMALL_COUNT))))
}

fn is_wide_constant(part: &Expression) -> bool {
    part.downcast_ref::<Literal>().is_some_and(|it| it.value().size() > WIDE_CONSTANT)
}

fn varies(part: &Expression, input: &Schema) -> bool {
    part.data_type(input).is_ok_and(|it| width::varies(&it))
}
