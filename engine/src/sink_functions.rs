//! The functions by which a sink arranges its rows. They are not for users.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, UInt64Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use batchctl_tables::{PartitionKey, bucket_numbers, partition_texts};
use datafusion::common::{DataFusionError, Result, ScalarValue, internal_err};
use datafusion::functions::expr_fn::{random, r#struct};
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, col, lit, scalar_subquery,
};

const RANK_BITS: u32 = 10;
const SAMPLE_ROWS: usize = 1 << RANK_BITS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Bucket,
    FolderText,
    PartitionKey,
    PartitionText,
    Zorder,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Kind, Signature);

fn function(kind: Kind) -> ScalarUDF {
    Function(kind, Signature::variadic_any(Volatility::Immutable)).into()
}

pub(crate) fn functions() -> [Arc<ScalarUDF>; 5] {
    [Kind::Bucket, Kind::FolderText, Kind::PartitionKey, Kind::PartitionText, Kind::Zorder]
        .map(|kind| Arc::new(function(kind)))
}

pub(crate) fn bucket(count: u32, keys: Vec<Expr>) -> Expr {
    function(Kind::Bucket).call([vec![lit(count)], keys].concat())
}

pub(crate) fn folder_text(value: Expr) -> Expr {
    function(Kind::FolderText).call(vec![value])
}

/// One part of a hidden partition. `column` has the table's type, which is `data_type`.
pub(crate) fn partition_key(
    key: &PartitionKey,
    column: Expr,
    data_type: &DataType,
) -> Result<Expr> {
    let example = lit(ScalarValue::try_from(key.data_type(data_type))?);
    Ok(function(Kind::PartitionKey).call(vec![encode(key)?, column, example]))
}

pub(crate) fn partition_text(key: &PartitionKey, column: Expr) -> Result<Expr> {
    Ok(function(Kind::PartitionText).call(vec![encode(key)?, column]))
}

fn encode(key: &PartitionKey) -> Result<Expr> {
    Ok(lit(serde_json::to_string(key).map_err(|it| DataFusionError::External(it.into()))?))
}

fn decode(key: &ScalarValue) -> Result<PartitionKey> {
    let json = key.try_as_str().flatten().unwrap_or_default();
    serde_json::from_str(json).map_err(|it| DataFusionError::External(it.into()))
}

/// Interleaves the bits of each key's rank in a sample of `rows`. With ranks, every key counts
/// alike whatever its type and spread.
pub(crate) fn zorder(rows: &LogicalPlan, keys: Vec<Expr>) -> Result<Expr> {
    let sample = LogicalPlanBuilder::from(rows.clone())
        .project([r#struct(keys.clone()).alias("keys"), random().alias("lot")])?
        .sort([col("lot").sort(true, true)])?
        .limit(0, Some(SAMPLE_ROWS))?
        .aggregate(Vec::<Expr>::new(), [array_agg(col("keys"))])?;
    Ok(function(Kind::Zorder)
        .call([vec![scalar_subquery(Arc::new(sample.build()?))], keys].concat()))
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.0 {
            Kind::Bucket => "batchctl_bucket",
            Kind::FolderText => "batchctl_folder_text",
            Kind::PartitionKey => "batchctl_partition_key",
            Kind::PartitionText => "batchctl_partition_text",
            Kind::Zorder => "batchctl_zorder",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.0 {
            Kind::Bucket => DataType::UInt32,
            Kind::FolderText | Kind::PartitionText => DataType::Utf8,
            Kind::PartitionKey => arguments.last().cloned().unwrap_or(DataType::Null),
            Kind::Zorder => DataType::UInt64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = |values: &[ColumnarValue]| {
            values.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()
        };
        let result: ArrayRef = match (self.0, &call.args[..]) {
            (
                Kind::Bucket,
                [ColumnarValue::Scalar(ScalarValue::UInt32(Some(count @ 1..))), keys @ ..],
            ) => Arc::new(bucket_numbers(&arrays(keys)?, *count)?),
            (Kind::FolderText, [value]) => {
                Arc::new(StringArray::from(partition_texts(&value.to_array(call.number_rows)?)?))
            }
            (Kind::PartitionKey, [ColumnarValue::Scalar(key), column, _]) => {
                decode(key)?.of(&column.to_array(call.number_rows)?)?
            }
            (Kind::PartitionText, [ColumnarValue::Scalar(key), column]) => {
                let texts = decode(key)?.texts_of(&column.to_array(call.number_rows)?)?;
                Arc::new(StringArray::from(texts))
            }
            (Kind::Zorder, [ColumnarValue::Scalar(ScalarValue::List(sample)), keys @ ..]) => {
                Arc::new(interleave(sample.value(0).as_struct().columns(), &arrays(keys)?)?)
            }
            _ => return internal_err!("{} is batchctl's own", self.name()),
        };
        Ok(ColumnarValue::Array(result))
    }
}

fn interleave(samples: &[ArrayRef], keys: &[ArrayRef]) -> Result<UInt64Array> {
    let mut codes = vec![0; keys.first().map_or(0, |key| key.len())];
    for (index, (sample, key)) in samples.iter().zip(keys).enumerate() {
        let converter = RowConverter::new(vec![SortField::new(key.data_type().clone())])?;
        let sample = converter.convert_columns(std::slice::from_ref(sample))?;
        let mut sorted: Vec<_> = sample.iter().collect();
        sorted.sort_unstable();
        let values = converter.convert_columns(std::slice::from_ref(key))?;
        for (code, value) in codes.iter_mut().zip(&values) {
            let rank =
                sorted.partition_point(|known| *known < value) * SAMPLE_ROWS / (sorted.len() + 1);
            let place = |bit: usize| {
                ((rank >> bit) as u64 & 1) << (bit * keys.len() + keys.len() - 1 - index)
            };
            *code |= (0..RANK_BITS as usize).map(place).sum::<u64>();
        }
    }
    Ok(codes.into())
}
