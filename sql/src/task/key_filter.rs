//! Making a [`KeyFilter`]'s summary, and putting it in the place of its name.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use batchctl_job::engine::Rule;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{
    Accumulator, ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::{ScalarFunctionExpr, conjunction};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use super::tap::Tap;
use super::{Adapted, Inputs, hashing};
use crate::distribute::with_children;
use crate::key_filter::{KeyFilter, has_bounds, summary_schema};
use crate::leaf::{Share, ShuffleRead};
use crate::{Expression, Plan};

/// The columns of a summary before its bounds.
const BLOOM_COLUMNS: usize = 3;

/// A key's word, and its four bits. Words are in the order of a shuffle's partitions, so each
/// task that reads some of those fills only a run of them.
fn place(hash: u64, words: usize) -> (usize, u64) {
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits =
        [40, 46, 52, 58].into_iter().fold(0, |bits, shift| bits | 1 << (mixed >> shift & 63));
    (hashing::partition(hash, words as u32) as usize, bits)
}

fn extremes(of: &DataType) -> Result<[Box<dyn Accumulator>; 2]> {
    Ok([Box::new(MinAccumulator::try_new(of)?), Box::new(MaxAccumulator::try_new(of)?)])
}

pub(super) async fn summarise(
    mut keys: SendableRecordBatchStream,
    words: u32,
) -> Result<RecordBatch> {
    let (schema, mut bloom, mut hashes, mut bounds) =
        (keys.schema(), vec![0; words as usize], Vec::new(), Vec::new());
    for (column, field) in
        schema.fields().iter().enumerate().filter(|(_, it)| has_bounds(it.data_type()))
    {
        bounds.extend(extremes(field.data_type())?.map(|bound| (column, bound)));
    }
    while let Some(batch) = keys.try_next().await? {
        hashing::hash(batch.columns(), batch.num_rows(), &mut hashes)?;
        for (word, bits) in hashes.iter().map(|hash| place(*hash, words as usize)) {
            bloom[word] |= bits;
        }
        for (column, bound) in &mut bounds {
            bound.update_batch(&[batch.column(*column).clone()])?;
        }
    }
    let first = bloom.iter().position(|word| *word != 0).unwrap_or(0);
    let end = bloom.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1);
    let bits = bloom[first..end].iter().flat_map(|word: &u64| word.to_le_bytes()).collect();
    let bloom = [words.into(), (first as u32).into(), ScalarValue::Binary(Some(bits))];
    let values =
        bloom.into_iter().map(Ok).chain(bounds.iter_mut().map(|(_, bound)| bound.evaluate()));
    let columns = values.map(|value| value?.to_array()).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(summary_schema(&schema), columns)?)
}

fn computes(plan: &Plan) -> bool {
    let mut columns = plan.downcast_ref::<ProjectionExec>().into_iter().flat_map(|it| it.expr());
    plan.is::<AggregateExec>() || columns.any(|it| !cannot_fail(&it.expr, plan.children()[0]))
}

fn cannot_fail(value: &Expression, rows: &Plan) -> bool {
    let Some(cast) = value.downcast_ref::<CastExpr>() else { return value.is::<Column>() };
    let is_safe = |from: DataType| {
        cast.is_bigger_cast(&from) || from.is_string() && cast.cast_type().is_string()
    };
    cast.expr().data_type(&rows.schema()).is_ok_and(is_safe) && cannot_fail(cast.expr(), rows)
}

/// Bounds are plain comparisons, so that they sink into a scan and skip its files and row groups.
pub(super) fn fill_in<'a>(
    plan: Plan,
    inputs: &'a Inputs,
    context: &'a TaskContext,
) -> BoxFuture<'a, Result<Plan>> {
    async move {
        let (mut children, mut has_changed) = (Vec::new(), false);
        for child in plan.children().into_iter().cloned().collect::<Vec<_>>() {
            let filled = fill_in(child.clone(), inputs, context).await?;
            has_changed |= !Arc::ptr_eq(&child, &filled);
            children.push(filled);
        }
        match KeyFilter::of(&plan) {
            Some(filter) => {
                let mut rows = children.remove(0);
                // Sunk, it would compute a key before the WHERE that keeps that from failing.
                if !filter.keys.iter().all(|key| cannot_fail(key, &plan))
                    || rows.exists(|it| Ok(computes(it)))?
                {
                    rows = Tap::on(rows, |_, _| Ok(()));
                }
                let predicate = predicate(filter, &plan.schema(), inputs, context).await?;
                Ok(Arc::new(FilterExec::try_new(predicate, rows)?) as Plan)
            }
            None if has_changed => with_children(&plan, children),
            None => Ok(plan),
        }
    }
    .boxed()
}

async fn predicate(
    KeyFilter { stage, keys, .. }: KeyFilter,
    rows: &Schema,
    inputs: &Inputs,
    context: &TaskContext,
) -> Result<Expression> {
    let fields = keys.iter().map(|key| Ok(Field::new("", key.data_type(rows)?, true)));
    let fields = Schema::new(fields.collect::<Result<Vec<_>>>()?);
    let (schema, read) = (summary_schema(&fields), ShuffleRead::new(stage, 1, Share::Broadcast));
    let parts: Vec<_> = inputs.read(&read, schema.clone(), context).await?.try_collect().await?;
    let summary = concat_batches(&schema, &parts)?;
    let mut conditions = Vec::<Expression>::new();
    let bounded = keys.iter().zip(fields.fields()).filter(|(_, it)| has_bounds(it.data_type()));
    for ((key, field), columns) in bounded.zip(summary.columns()[BLOOM_COLUMNS..].chunks(2)) {
        let sides = extremes(field.data_type())?.into_iter().zip([Operator::GtEq, Operator::LtEq]);
        for ((mut bound, operator), column) in sides.zip(columns) {
            bound.update_batch(std::slice::from_ref(column))?;
            conditions.push(Arc::new(BinaryExpr::new(
                key.clone(),
                operator,
                Arc::new(Literal::new(bound.evaluate()?)),
            )));
        }
    }
    let bloom = Bloom {
        words: merged(summary.columns()),
        adapted: inputs.adapted.clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    let test =
        ScalarFunctionExpr::try_new(Arc::new(ScalarUDF::from(bloom)), keys, rows, Arc::default())?;
    inputs.adapted.add(Rule::Filter, "tasks filtered by the keys of a join's other side", 1);
    Ok(conjunction(conditions.into_iter().chain([Arc::new(test) as _])))
}

fn merged(summary: &[ArrayRef]) -> Vec<u64> {
    let [sizes, firsts] = [0, 1].map(|column| summary[column].as_primitive::<UInt32Type>());
    let mut words = vec![0; sizes.values().first().map_or(1, |size| *size as usize)];
    for (first, bits) in firsts.values().iter().zip(summary[2].as_binary::<i32>().iter().flatten())
    {
        let more = bits.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        words[*first as usize..].iter_mut().zip(more).for_each(|(word, more)| *word |= more);
    }
    words
}

struct Bloom {
    words: Vec<u64>,
    adapted: Arc<Adapted>,
    signature: Signature,
}

impl std::fmt::Debug for Bloom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Bloom")
    }
}

/// Plans are compared often, and a filter is large. So it equals only itself.
impl PartialEq for Bloom {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Bloom {}

impl std::hash::Hash for Bloom {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.words.len().hash(state);
    }
}

impl ScalarUDFImpl for Bloom {
    fn name(&self) -> &str {
        "may_match"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (keys, mut hashes) = (ColumnarValue::values_to_arrays(&call.args)?, Vec::new());
        hashing::hash(&keys, keys[0].len(), &mut hashes)?;
        let passes = BooleanBuffer::collect_bool(hashes.len(), |row| {
            let (word, bits) = place(hashes[row], self.words.len());
            self.words[word] & bits == bits
        });
        let dropped = passes.len() - passes.count_set_bits();
        self.adapted.add(Rule::Filter, "rows that the Bloom filter ruled out", dropped as u64);
        Ok(match call.args.iter().all(|it| matches!(it, ColumnarValue::Scalar(_))) {
            true => ColumnarValue::Scalar(passes.value(0).into()),
            false => ColumnarValue::Array(Arc::new(BooleanArray::new(passes, None))),
        })
    }
}
