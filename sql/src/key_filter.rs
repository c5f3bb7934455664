//! A filter by the keys of a join's other side, as it travels.
//!
//! A plan only names the stage that summarises those keys. So lineage covers the filter: if the
//! keys are recomputed and differ, all that was filtered by them is rolled back.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_bus::StageId;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::expressions::{Literal, lit};
use datafusion::physical_plan::filter::FilterExec;
use serde::{Deserialize, Serialize};

use crate::{Expression, Plan};

pub(crate) struct KeyFilter {
    pub stage: StageId,
    /// Of the rows, how many it is expected to keep.
    pub share: f64,
    pub keys: Vec<Expression>,
}

impl KeyFilter {
    pub(crate) fn over(self, input: Plan) -> Result<Plan> {
        let arguments = [vec![lit(self.stage.0), lit(self.share)], self.keys].concat();
        let call =
            ScalarFunctionExpr::try_new(placeholder(), arguments, &input.schema(), Arc::default())?;
        Ok(Arc::new(FilterExec::try_new(Arc::new(call), input)?))
    }

    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let predicate = plan.downcast_ref::<FilterExec>()?.predicate();
        let call = predicate.downcast_ref::<ScalarFunctionExpr>().filter(|it| it.name() == NAME)?;
        let literal =
            |index: usize| Some(call.args().get(index)?.downcast_ref::<Literal>()?.value());
        match (literal(0)?, literal(1)?) {
            (&ScalarValue::UInt32(Some(stage)), &ScalarValue::Float64(Some(share))) => {
                Some(Self { stage: StageId(stage), share, keys: call.args()[2..].to_vec() })
            }
            _ => None,
        }
    }
}

/// Whether a summary has the least and the greatest of such keys.
pub(crate) fn has_bounds(key: &DataType) -> bool {
    key.is_integer()
        || key.is_string()
        || matches!(key, DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..))
}

/// In words of 64 bits.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SetSizes {
    pub bloom_words: u32,
    /// At most. A power of two.
    pub bitmap_words: u32,
}

/// Each task gives one row: its part of a Bloom filter and of a bitmap, and the bounds of each key
/// that has them.
pub(crate) fn summary_schema(keys: &Schema) -> SchemaRef {
    let set = [("words", DataType::Int64), ("first", DataType::Int64), ("bits", DataType::Binary)];
    let bounded = keys.fields().iter().map(|it| it.data_type()).filter(|it| has_bounds(it));
    let bounds = bounded.flat_map(|it| [("least", it.clone()), ("greatest", it.clone())]);
    let field = |(place, (name, of))| Field::new(format!("{name}_{place}"), of, true);
    Arc::new(Schema::new(
        set.clone().into_iter().chain(set).chain(bounds).enumerate().map(field).collect::<Vec<_>>(),
    ))
}

const NAME: &str = "__key_filter";

pub(crate) fn placeholder() -> Arc<ScalarUDF> {
    Arc::new(Placeholder(Signature::variadic_any(Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Placeholder(Signature);

impl ScalarUDFImpl for Placeholder {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{NAME} is not for queries to call")
    }
}
