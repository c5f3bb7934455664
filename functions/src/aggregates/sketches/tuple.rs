//! Tuple sketches, which are theta sketches with a number for each key: its summary.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datasketches::codec::{SketchBytes, SketchSlice};
use datasketches::error::{Error, ErrorKind};
use datasketches::hash::value::raw_bytes;
use datasketches::theta::CompactThetaSketch;
use datasketches::tuple::{
    CompactTupleSketch, SummaryCombinePolicy, SummaryPolicy, SummaryUpdatePolicy, TupleANotB,
    TupleIntersection, TupleSketch, TupleSketchBuilder, TupleSummaryValue, TupleUnion,
    TupleUnionBuilder,
};

use super::builder::Options;
use super::sets::{self, Family, OPERATIONS, Operation, Sets, of_two, take_options};
use super::{Outcome, for_row, message, no_sketch};
use crate::binding::{Input, Output, Registry};
use crate::types::{BIGINT, BINARY, DOUBLE, INT};

const SUM: u8 = 0;
const MIN: u8 = 1;
const MAX: u8 = 2;
const ALWAYS_ONE: u8 = 3;

pub(super) type Tuples<N> = CompactTupleSketch<Summary<N>>;

pub(super) fn register(registry: &mut Registry) {
    register_for::<f64>(registry);
    register_for::<i32>(registry);
}

fn register_for<N: Number>(registry: &mut Registry) {
    sets::register::<Tuples<N>>(registry);
    let [estimate, theta, summary, of_theta] = N::OWN_KERNELS;
    registry.plain(estimate, &[BINARY], DOUBLE, |input| {
        input.map(|bytes: &[u8]| for_row(|| Ok(Tuples::<N>::read(bytes)?.estimate())))
    });
    registry.plain(theta, &[BINARY], DOUBLE, |input| {
        input.map(|bytes: &[u8]| for_row(|| Ok(Tuples::<N>::read(bytes)?.theta())))
    });
    registry.function(summary, move |call| {
        // Like an intersection, it has a mode and no size.
        let options = take_options::<Tuples<N>>(call, 1, Operation::Intersection)?;
        let sketch = call.take_as(&[BINARY])?.remove(0);
        call.kernel(summary, [sketch, options.constant()], N::TOTAL)
    });
    registry.kernel(summary, totals::<N>);
    for (stem, operation) in OPERATIONS {
        registry.function(&Tuples::<N>::name(&format!("{stem}_theta")), move |call| {
            of_two::<Tuples<N>>(call, operation, Some(of_theta))
        });
    }
    registry.kernel(of_theta, |input| {
        input.map2(|bytes: &[u8], options: i64| {
            let summary = Policy::<N>::new(Options::unpacked(options)).create();
            for_row(|| Ok(with_summaries(&CompactThetaSketch::read(bytes)?, &summary)))
        })
    });
}

/// The summaries of all the keys that a sketch has kept, combined.
fn totals<N: Number>(input: &Input) -> Result<ArrayRef> {
    input.map2(|bytes: &[u8], options: i64| {
        for_row(|| {
            let (sketch, mode) = (Tuples::<N>::read(bytes)?, Options::unpacked(options).mode);
            let values = sketch.iter().map(|it| it.summary().value);
            let values = values.map(|it| if mode == ALWAYS_ONE { N::narrow(1.0) } else { it });
            let total = values.map(N::Total::from).reduce(|total, next| match mode {
                MIN if next < total => next,
                MAX if next > total => next,
                MIN | MAX => total,
                _ => total + next,
            });
            Ok(total.unwrap_or_default())
        })
    })
}

/// The stored tuple sketch that has the keys of `theta`. DataSketches for Rust cannot make one.
fn with_summaries<N: Number>(theta: &CompactThetaSketch, summary: &Summary<N>) -> Vec<u8> {
    const THREE_WORDS_OF_A_TUPLE_SKETCH: [u8; 5] = [3, 3, 9, 1, 0];
    const COMPACT: u8 = 0x0a;
    const EMPTY: u8 = 0x04;
    let mut bytes = SketchBytes::with_capacity(0);
    bytes.write(&THREE_WORDS_OF_A_TUPLE_SKETCH);
    bytes.write_u8(if theta.is_empty() { COMPACT | EMPTY } else { COMPACT });
    bytes.write_u16_le(theta.seed_hash());
    bytes.write_u64_le(theta.num_retained() as u64);
    bytes.write_u64_le(theta.theta64());
    for entry in theta.iter() {
        bytes.write_u64_le(entry.hash());
        summary.serialize_value(&mut bytes);
    }
    bytes.into_bytes()
}

/// The type of a sketch's summaries.
pub(super) trait Number:
    TupleSummaryValue + Copy + PartialOrd + Send + Sync + 'static
{
    const WORD: &str;
    const FOLD: &str;
    const SET_KERNELS: [&str; 2];
    const OWN_KERNELS: [&str; 4];
    const TYPE: DataType;
    const TOTAL: DataType;
    type Total: From<Self> + Output + Default + PartialOrd + std::ops::Add<Output = Self::Total>;

    /// An infinity becomes the greatest or the least.
    fn narrow(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
}

macro_rules! number {
    ($own:ty, $word:literal, $type:ident, $total:ty, $total_type:ident, $plus:path) => {
        impl Number for $own {
            const WORD: &str = $word;
            const FOLD: &str = concat!("batchctl_tuple_sketch_", $word);
            const SET_KERNELS: [&str; 2] =
                [concat!("tuple_combine_", $word), concat!("tuple_difference_", $word)];
            const OWN_KERNELS: [&str; 4] = [
                concat!("tuple_sketch_estimate_", $word),
                concat!("tuple_sketch_theta_", $word),
                concat!("tuple_sketch_summary_", $word),
                concat!("tuple_of_theta_", $word),
            ];
            const TYPE: DataType = $type;
            const TOTAL: DataType = $total_type;
            type Total = $total;

            fn narrow(value: f64) -> Self {
                value as Self
            }

            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
        }
    };
}

number!(f64, "double", DOUBLE, f64, DOUBLE, std::ops::Add::add);
number!(i32, "integer", INT, i64, BIGINT, i32::wrapping_add);

/// Java stores the mode after each value.
#[derive(Clone)]
pub(super) struct Summary<N> {
    value: N,
    mode: u8,
}

impl<N: Number> TupleSummaryValue for Summary<N> {
    fn serialize_size(&self) -> usize {
        self.value.serialize_size() + 1
    }

    fn serialize_value(&self, bytes: &mut SketchBytes) {
        self.value.serialize_value(bytes);
        bytes.write_u8(self.mode);
    }

    fn deserialize_value(cursor: &mut SketchSlice<'_>) -> Result<Self, Error> {
        match (N::deserialize_value(cursor)?, cursor.read_u8()) {
            (value, Ok(mode @ ..=ALWAYS_ONE)) => Ok(Self { value, mode }),
            _ => Err(Error::new(ErrorKind::InvalidData, "a summary has no mode")),
        }
    }
}

pub(super) struct Policy<N>(u8, PhantomData<N>);

impl<N> Policy<N> {
    fn new(options: Options) -> Self {
        Self(options.mode, PhantomData)
    }
}

impl<N: Number> SummaryPolicy for Policy<N> {
    type Summary = Summary<N>;

    fn create(&self) -> Summary<N> {
        let neutral = match self.0 {
            SUM => 0.0,
            MIN => f64::INFINITY,
            MAX => f64::NEG_INFINITY,
            _ => 1.0,
        };
        Summary { value: N::narrow(neutral), mode: self.0 }
    }
}

impl<N: Number> SummaryUpdatePolicy<N> for Policy<N> {
    fn update(&self, summary: &mut Summary<N>, value: N) {
        summary.value = match self.0 {
            SUM => summary.value.plus(value),
            MIN if value < summary.value => value,
            MAX if value > summary.value => value,
            _ => summary.value,
        };
    }
}

impl<N: Number> SummaryCombinePolicy for Policy<N> {
    fn combine(&self, summary: &mut Summary<N>, other: &Summary<N>) {
        let own = std::mem::replace(summary, self.create());
        self.update(summary, own.value);
        self.update(summary, other.value);
    }
}

impl<N: Number> Family for Tuples<N> {
    const NAME: &str = N::FOLD;
    const SUMMARY: Option<DataType> = Some(N::TYPE);
    const KERNELS: [&str; 2] = N::SET_KERNELS;
    type Keys = TupleSketch<Policy<N>>;
    type Union = TupleUnion<Policy<N>>;

    fn name(stem: &str) -> String {
        format!("tuple_{stem}_{}", N::WORD)
    }

    fn read(bytes: &[u8]) -> Outcome<Self> {
        // The bytes do not name the summaries' type. Only their number tells it.
        let fits = |sketch: &Self| {
            let entries = sketch.num_retained() * (size_of::<u64>() + size_of::<N>() + 1);
            bytes.len() == usize::from(bytes[0]) * size_of::<u64>() + entries
        };
        let sketch = Self::deserialize(bytes).ok().filter(fits);
        sketch.ok_or_else(|| no_sketch(bytes, &format!("tuple sketch of {}s", N::WORD)))
    }

    fn write(&self) -> Vec<u8> {
        self.serialize()
    }

    fn keys(options: Options) -> Outcome<Self::Keys> {
        let builder = TupleSketchBuilder::new(Policy::new(options));
        builder.lg_k(options.size as u8).build().map_err(message)
    }

    fn insert(keys: &mut Self::Keys, key: &[u8], summary: f64) {
        keys.update(raw_bytes::from_slice(key), N::narrow(summary));
    }

    fn of_keys(keys: &Self::Keys) -> Self {
        keys.compact(false)
    }

    fn union(options: Options) -> Outcome<Self::Union> {
        let builder = TupleUnionBuilder::new(Policy::new(options));
        builder.lg_k(options.size as u8).build().map_err(message)
    }

    fn unite(union: &mut Self::Union, sketch: &Self) -> Outcome<()> {
        union.update(sketch).map_err(message)
    }

    fn of_union(union: &Self::Union) -> Self {
        union.to_sketch(true)
    }

    fn intersection(&self, other: &Self, options: Options) -> Outcome<Self> {
        let mut common = TupleIntersection::new(Policy::<N>::new(options));
        [self, other].into_iter().try_for_each(|it| common.update(it)).map_err(message)?;
        common.to_sketch(true).ok_or_else(|| "an intersection has no result".into())
    }

    fn difference(&self, other: &Self) -> Outcome<Self> {
        TupleANotB::default().compute(self, other, true).map_err(message)
    }

    fn heap_bytes(sets: &Sets<Self>) -> [Option<usize>; 3] {
        [
            sets.keys.as_ref().map(TupleSketch::estimated_size),
            sets.union.as_ref().map(TupleUnion::estimated_size),
            sets.intersection.as_ref().map(Self::estimated_size),
        ]
    }
}
