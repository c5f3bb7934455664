//! HyperLogLog sketches, which count distinct values.

use datafusion::common::{Result, ScalarValue, plan_err};
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::builder::{Builder, Options, aggregate, aggregate_sketches, made};
use super::keys::plain_key;
use super::{Outcome, for_row, message, no_sketch, size};
use crate::aggregates::clauses::Clauses;
use crate::binding::{Call, Registry, Value};
use crate::types::{BIGINT, BINARY, BOOLEAN};

const DEFAULT_SIZE: u8 = 12;

pub(super) fn register(registry: &mut Registry) {
    registry.aggregate("hll_sketch_agg", &[], of_keys);
    registry.aggregate("hll_union_agg", &[], of_sketches);
    registry.plain("hll_sketch_estimate", &[BINARY], BIGINT, |input| {
        input.map(|bytes: &[u8]| for_row(|| Ok(read(bytes)?.estimate().round() as i64)))
    });
    let parameters = [BINARY, BINARY, BOOLEAN];
    registry.with_defaults("hll_union", &parameters, &[false.into()], BINARY, |input| {
        input.map3(|first: &[u8], second: &[u8], allows_other_sizes: bool| {
            for_row(|| {
                let size = read(first)?.lg_config_k().min(read(second)?.lg_config_k()).into();
                let options = Options { size, allows_other_sizes, ..Options::default() };
                Distinct::combined(first, second, options)
            })
        })
    });
}

fn of_keys(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    call.expect_count(1..=2)?;
    call.default(1, i32::from(DEFAULT_SIZE));
    let [key, given] = call.take()?;
    let options = Options { size: size(call, given, 4..=21)?, ..Options::default() };
    aggregate::<Distinct>(call, clauses, plain_key(call, key)?, None, options)
}

fn of_sketches(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    call.expect_count(1..=2)?;
    call.default(1, false);
    let flag = call.arguments.remove(1);
    let ScalarValue::Boolean(Some(allows_other_sizes)) = call.constant(&flag)? else {
        return plan_err!("{} needs true or false after its sketch", call.name);
    };
    let options = Options { allows_other_sizes, ..Options::default() };
    aggregate_sketches::<Distinct>(call, clauses, options)
}

fn read(bytes: &[u8]) -> Outcome<HllSketch> {
    HllSketch::deserialize(bytes).map_err(|_| no_sketch(bytes, "HLL sketch"))
}

#[derive(Default)]
pub(super) struct Distinct(Option<HllUnion>);

fn union_of(options: Options, otherwise: u8) -> Outcome<HllUnion> {
    HllUnion::new(if options.size == 0 { otherwise } else { options.size as u8 }).map_err(message)
}

impl Builder for Distinct {
    const NAME: &str = "batchctl_hll_sketch";

    fn add(&mut self, key: &[u8], _: f64, options: Options) -> Outcome<()> {
        let union = made(&mut self.0, || union_of(options, DEFAULT_SIZE))?;
        union.update_value(raw_bytes::from_slice(key));
        Ok(())
    }

    fn merge(&mut self, sketch: &[u8], options: Options) -> Outcome<()> {
        let sketch = read(sketch)?;
        let union = made(&mut self.0, || union_of(options, sketch.lg_config_k()))?;
        let (own, other) = (union.lg_config_k(), sketch.lg_config_k());
        if own != other && !options.allows_other_sizes {
            return Err(format!(
                "the HLL sketches have the sizes {own} and {other}; to unite them at the smaller \
                 size, give true as the last argument"
            ));
        }
        union.update(&sketch);
        Ok(())
    }

    fn sketch(&self, options: Options) -> Outcome<Vec<u8>> {
        Ok(match &self.0 {
            Some(union) => union.serialize(HllType::Hll8),
            None => union_of(options, DEFAULT_SIZE)?.serialize(HllType::Hll8),
        })
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, HllUnion::estimated_size)
    }
}
