//! Theta sketches, which count the distinct keys of unions, intersections and differences.

use arrow::datatypes::DataType;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnion,
    ThetaUnionBuilder,
};

use super::builder::Options;
use super::sets::{self, Family, Sets};
use super::{Outcome, for_row, message, no_sketch};
use crate::binding::Registry;
use crate::types::{BIGINT, BINARY};

pub(super) fn register(registry: &mut Registry) {
    sets::register::<CompactThetaSketch>(registry);
    registry.plain("theta_sketch_estimate", &[BINARY], BIGINT, |input| {
        input.map(|bytes: &[u8]| {
            for_row(|| Ok(CompactThetaSketch::read(bytes)?.estimate().round() as i64))
        })
    });
}

impl Family for CompactThetaSketch {
    const NAME: &str = "batchctl_theta_sketch";
    const SUMMARY: Option<DataType> = None;
    const KERNELS: [&str; 2] = ["theta_combine", "theta_difference"];
    type Keys = ThetaSketch;
    type Union = ThetaUnion;

    fn name(stem: &str) -> String {
        format!("theta_{stem}")
    }

    fn read(bytes: &[u8]) -> Outcome<Self> {
        Self::deserialize(bytes).map_err(|_| no_sketch(bytes, "theta sketch"))
    }

    fn write(&self) -> Vec<u8> {
        self.serialize_compressed()
    }

    fn keys(options: Options) -> Outcome<ThetaSketch> {
        ThetaSketchBuilder::default().lg_k(options.size as u8).build().map_err(message)
    }

    fn insert(keys: &mut ThetaSketch, key: &[u8], _: f64) {
        keys.update(raw_bytes::from_slice(key));
    }

    fn of_keys(keys: &ThetaSketch) -> Self {
        keys.compact(false)
    }

    fn union(options: Options) -> Outcome<ThetaUnion> {
        ThetaUnionBuilder::default().lg_k(options.size as u8).build().map_err(message)
    }

    fn unite(union: &mut ThetaUnion, sketch: &Self) -> Outcome<()> {
        union.update(sketch).map_err(message)
    }

    fn of_union(union: &ThetaUnion) -> Self {
        union.to_sketch(true)
    }

    fn intersection(&self, other: &Self, _: Options) -> Outcome<Self> {
        let mut common = ThetaIntersection::default();
        [self, other].into_iter().try_for_each(|it| common.update(it)).map_err(message)?;
        common.to_sketch(true).ok_or_else(|| "an intersection has no result".into())
    }

    fn difference(&self, other: &Self) -> Outcome<Self> {
        ThetaANotB::default().compute(self, other, true).map_err(message)
    }

    fn heap_bytes(sets: &Sets<Self>) -> [Option<usize>; 3] {
        [
            sets.keys.as_ref().map(ThetaSketch::estimated_size),
            sets.union.as_ref().map(ThetaUnion::estimated_size),
            sets.intersection.as_ref().map(Self::estimated_size),
        ]
    }
}
