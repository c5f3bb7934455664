//! Sketches that can be stored and combined later. Spark reads ours, and we read Spark's.
//!
//! - `hll`: distinct values. `kll`: quantiles, of `kll_items`. `count_min`: frequencies.
//! - `sets`: the functions of theta and tuple sketches. `theta` and `tuple`: the two families.
//! - `keys`: the bytes that a sketch hashes. `builder`: how a sketch becomes an aggregate.

mod builder;
mod count_min;
mod hll;
mod keys;
mod kll;
mod kll_items;
mod sets;
mod theta;
mod tuple;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{AggregateUDF, cast};
use datasketches::kll::KllFloat;
use datasketches::theta::CompactThetaSketch;

use self::builder::Folded;
use self::kll::Quantiles;
use self::sets::Sets;
use self::tuple::Tuples;
use super::fold::function;
use crate::binding::{Call, Registry, RowError, Value};
use crate::types::INT;

pub(super) fn register(registry: &mut Registry) {
    builder::register(registry);
    keys::register(registry);
    hll::register(registry);
    theta::register(registry);
    tuple::register(registry);
    kll::register(registry);
    count_min::register(registry);
}

pub(super) fn folds() -> [Arc<AggregateUDF>; 8] {
    [
        function::<Folded<hll::Distinct>>(),
        function::<Folded<Sets<CompactThetaSketch>>>(),
        function::<Folded<Sets<Tuples<f64>>>>(),
        function::<Folded<Sets<Tuples<i32>>>>(),
        function::<Folded<Quantiles<i64>>>(),
        function::<Folded<Quantiles<KllFloat<f32>>>>(),
        function::<Folded<Quantiles<KllFloat<f64>>>>(),
        function::<count_min::Counters>(),
    ]
}

/// A result, or the message that fails the job.
type Outcome<T> = Result<T, String>;

fn for_row<T>(compute: impl FnOnce() -> Outcome<T>) -> Result<T, RowError> {
    compute().map_err(RowError::Always)
}

fn message(error: datasketches::error::Error) -> String {
    error.message().to_owned()
}

fn no_sketch(bytes: &[u8], kind: &str) -> String {
    format!("these {} bytes are no {kind}", bytes.len())
}

/// A `BINARY` in the layout that a fold takes.
fn for_fold(bytes: Value) -> Value {
    Value::new(cast(bytes.expr, DataType::LargeBinary), DataType::LargeBinary)
}

/// The argument that says how large a sketch may grow.
fn size(call: &Call, value: Value, allowed: RangeInclusive<u16>) -> Result<u16> {
    let given = call.constant(&call.coerce(value, &INT)?)?;
    if let ScalarValue::Int32(Some(size)) = given
        && let Some(size) = u16::try_from(size).ok().filter(|it| allowed.contains(it))
    {
        return Ok(size);
    }
    let (least, most) = allowed.into_inner();
    plan_err!("{} needs a size from {least} to {most}, and is given {given}", call.name)
}
