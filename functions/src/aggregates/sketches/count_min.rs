//! `count_min_sketch`, in Spark's own format, which is not that of DataSketches.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};

use super::for_fold;
use crate::aggregates::clauses::{Clauses, as_double};
use crate::aggregates::fold::{Fold, Reader, Writer, settings};
use crate::binding::{Call, Input, Registry, Value};
use crate::numeric::murmur3;
use crate::types::{BIGINT, BINARY, STRING};

const VERSION: i32 = 1;
/// With so many, one group takes 128 MiB.
const MOST_COUNTERS: f64 = (1 << 24) as f64;

pub(super) fn register(registry: &mut Registry) {
    registry.aggregate("count_min_sketch", &[], bind);
    registry.kernel("count_min_bytes", stored);
}

fn bind(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let [item, error, confidence, seed] = call.take()?;
    let number = |value| match call.constant(&as_double(call, value)?)? {
        ScalarValue::Float64(Some(it)) => Result::<f64>::Ok(it),
        _ => Ok(f64::NAN),
    };
    let (error, confidence) = (number(error)?, number(confidence)?);
    let (width, depth) = ((2.0 / error).ceil(), (-(-confidence).ln_1p() / 2_f64.ln()).ceil());
    let name = call.name;
    let is_sound = width >= 1.0 && confidence > 0.0 && confidence < 1.0;
    if !is_sound {
        return plan_err!("{name} needs an error above 0, and a confidence between 0 and 1");
    } else if width * depth > MOST_COUNTERS {
        return plan_err!("{name} would have over {MOST_COUNTERS} counters; allow a larger error");
    } else if !seed.data_type.is_integer() {
        return call.wrong_type(&seed, "an integer for its seed");
    }
    let ScalarValue::Int64(Some(seed)) = call.constant(&call.cast(seed, &BIGINT)?)? else {
        return plan_err!("{name} needs a seed that is not NULL");
    };
    let item = match &item.data_type {
        &STRING | &BINARY => for_fold(call.cast(item, &BINARY)?),
        own if own.is_integer() || *own == DataType::Null => call.cast(item, &BIGINT)?,
        _ => return call.wrong_type(&item, "an integer, a STRING or a BINARY"),
    };
    let mut shape = Vec::new();
    for word in [depth as i64, width as i64, seed, (item.data_type == BIGINT).into()] {
        shape.integer(word);
    }
    let counters = clauses.fold::<Counters>([item, settings(shape.clone())])?;
    let shape = Value::literal(ScalarValue::Binary(Some(shape)));
    call.kernel("count_min_bytes", [counters, shape], BINARY)
}

fn stored(input: &Input) -> Result<ArrayRef> {
    let (states, shape) = (input.array(0)?, input.column::<&[u8]>(1)?.get(0).unwrap_or_default());
    let mut states = states.as_binary::<i64>().iter();
    input.build(|_| {
        let mut sketch = Counters::default();
        sketch.prepare(shape);
        states.next().flatten().into_iter().for_each(|it| sketch.merge(Reader(it)));
        let counts = sketch.counts();
        let mut bytes = Vec::from(VERSION.to_be_bytes());
        bytes.extend(counts[..sketch.width].iter().sum::<i64>().to_be_bytes());
        bytes.extend(
            [sketch.factors.len(), sketch.width].map(|it| (it as i32).to_be_bytes()).concat(),
        );
        bytes.extend(sketch.factors.iter().chain(&counts).flat_map(|it| it.to_be_bytes()));
        bytes
    })
}

/// The first numbers of `java.util.Random`'s `nextInt(Integer.MAX_VALUE)`.
fn factors(seed: i32, count: usize) -> Vec<i64> {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let next = |state: &u64| Some(state.wrapping_mul(MULTIPLIER).wrapping_add(11) % (1 << 48));
    let states = std::iter::successors(next(&(i64::from(seed) as u64 ^ MULTIPLIER)), next);
    states.map(|it| (it >> 17) as i64).filter(|it| *it < i32::MAX.into()).take(count).collect()
}

/// It takes an item, and the shape: the depth, the width, the seed, and whether items are integers.
#[derive(Debug, Clone, Default)]
pub(super) struct Counters {
    shape: Vec<u8>,
    width: usize,
    has_integers: bool,
    /// One for each row of counters.
    factors: Vec<i64>,
    /// The place of each increment, until these would take more room than the counters.
    increments: Vec<u32>,
    counters: Vec<i64>,
}

impl Counters {
    fn prepare(&mut self, shape: &[u8]) {
        if self.shape.is_empty() {
            let mut words = Reader(shape);
            let [depth, width, seed, has_integers] = [(); 4].map(|()| words.integer());
            (self.shape, self.width) = (shape.to_vec(), width as usize);
            (self.factors, self.has_integers) =
                (factors(seed as i32, depth as usize), has_integers != 0);
        }
    }

    fn counts(&self) -> Vec<i64> {
        let mut counts = self.counters.clone();
        counts.resize(self.factors.len() * self.width, 0);
        self.increments.iter().for_each(|it| counts[*it as usize] += 1);
        counts
    }

    fn increment(&mut self, place: usize) {
        match self.counters.get_mut(place) {
            Some(counter) => *counter += 1,
            None => self.increments.push(place as u32),
        }
        if self.increments.len() >= self.factors.len() * self.width {
            (self.counters, self.increments) = (self.counts(), Vec::new());
        }
    }
}

impl Fold for Counters {
    const NAME: &str = "batchctl_count_min_sketch";
    const ARGUMENTS: usize = 2;
    const GROWS: bool = true;

    fn add(&mut self, item: &[u8], shape: &[u8]) {
        self.prepare(shape);
        let first = murmur3(item, 0);
        let second = murmur3(item, first);
        for row in 0..self.factors.len() {
            let hash = if self.has_integers {
                let product = self.factors[row].wrapping_mul(Reader(item).integer());
                product.wrapping_add(product >> 32) as i32 & i32::MAX
            } else {
                first.wrapping_add(second.wrapping_mul(row as u32)) as i32
            };
            self.increment(row * self.width + hash.unsigned_abs() as usize % self.width);
        }
    }

    fn merge(&mut self, mut state: Reader) {
        self.prepare(state.chunk());
        let mut counters = Reader(state.chunk());
        if counters.has_more() {
            (self.counters, self.increments) = (self.counts(), Vec::new());
            self.counters.iter_mut().for_each(|it| *it += counters.integer());
        }
        while state.has_more() {
            self.increment(state.integer() as usize);
        }
    }

    fn save(&self, state: &mut Vec<u8>) {
        if !self.shape.is_empty() {
            state.chunk(&self.shape);
            state.chunk(&Vec::from_iter(self.counters.iter().flat_map(|it| it.to_ne_bytes())));
            self.increments.iter().for_each(|it| state.integer((*it).into()));
        }
    }

    fn heap_bytes(&self) -> usize {
        let words = self.counters.capacity() + self.factors.capacity();
        self.shape.capacity()
            + words * size_of::<i64>()
            + self.increments.capacity() * size_of::<u32>()
    }
}
