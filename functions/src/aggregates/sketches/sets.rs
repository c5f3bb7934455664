//! The functions that theta and tuple sketches share. Both are sets of keys.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::builder::{Builder, Options, aggregate, aggregate_sketches, made};
use super::keys::any_key;
use super::{Outcome, for_row, size};
use crate::aggregates::clauses::Clauses;
use crate::binding::{Call, Input, Registry, Value};
use crate::types::{BINARY, DOUBLE, STRING};

const DEFAULT_SIZE: i32 = 12;
/// In the order of the numbers that stored summaries have for them.
const MODES: [&str; 4] = ["sum", "min", "max", "alwaysone"];

/// A family of sketches. It is implemented by the finished sketch.
pub(super) trait Family: Sized + Send + Sync + 'static {
    const NAME: &str;
    /// The type of what a key is given with, if it is given with anything.
    const SUMMARY: Option<DataType>;
    /// The kernels that combine two sketches, and that subtract one from another.
    const KERNELS: [&str; 2];
    type Keys: Send + Sync;
    type Union: Send + Sync;

    /// The function's name for what `stem` says.
    fn name(stem: &str) -> String;
    fn read(bytes: &[u8]) -> Outcome<Self>;
    fn write(&self) -> Vec<u8>;
    fn keys(options: Options) -> Outcome<Self::Keys>;
    fn insert(keys: &mut Self::Keys, key: &[u8], summary: f64);
    fn of_keys(keys: &Self::Keys) -> Self;
    fn union(options: Options) -> Outcome<Self::Union>;
    fn unite(union: &mut Self::Union, sketch: &Self) -> Outcome<()>;
    fn of_union(union: &Self::Union) -> Self;
    fn intersection(&self, other: &Self, options: Options) -> Outcome<Self>;
    fn difference(&self, other: &Self) -> Outcome<Self>;
    fn heap_bytes(sets: &Sets<Self>) -> [Option<usize>; 3];
}

/// Each part is made when it is first needed, since there may be millions of groups.
pub(super) struct Sets<F: Family> {
    pub keys: Option<F::Keys>,
    pub union: Option<F::Union>,
    pub intersection: Option<F>,
}

impl<F: Family> Default for Sets<F> {
    fn default() -> Self {
        Self { keys: None, union: None, intersection: None }
    }
}

impl<F: Family> Builder for Sets<F> {
    const NAME: &str = F::NAME;

    fn add(&mut self, key: &[u8], summary: f64, options: Options) -> Outcome<()> {
        F::insert(made(&mut self.keys, || F::keys(options))?, key, summary);
        Ok(())
    }

    fn merge(&mut self, sketch: &[u8], options: Options) -> Outcome<()> {
        let sketch = F::read(sketch)?;
        if !options.intersects {
            return F::unite(made(&mut self.union, || F::union(options))?, &sketch);
        }
        self.intersection = Some(match &self.intersection {
            Some(so_far) => so_far.intersection(&sketch, options)?,
            None => sketch,
        });
        Ok(())
    }

    fn sketch(&self, options: Options) -> Outcome<Vec<u8>> {
        if let Some(intersection) = &self.intersection {
            return Ok(intersection.write());
        }
        // A union also cuts the keys down to the size.
        let mut whole = F::union(options)?;
        let parts = [self.union.as_ref().map(F::of_union), self.keys.as_ref().map(F::of_keys)];
        parts.iter().flatten().try_for_each(|part| F::unite(&mut whole, part))?;
        Ok(F::of_union(&whole).write())
    }

    fn heap_bytes(&self) -> usize {
        F::heap_bytes(self).into_iter().flatten().sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

pub(super) const OPERATIONS: [(&str, Operation); 3] = [
    ("union", Operation::Union),
    ("intersection", Operation::Intersection),
    ("difference", Operation::Difference),
];

pub(super) fn register<F: Family>(registry: &mut Registry) {
    registry.aggregate(&F::name("sketch_agg"), &[], of_keys::<F>);
    registry.aggregate(&F::name("union_agg"), &[], |call, clauses| {
        let options = take_options::<F>(call, 1, Operation::Union)?;
        aggregate_sketches::<Sets<F>>(call, clauses, options)
    });
    registry.aggregate(&F::name("intersection_agg"), &[], |call, clauses| {
        let options = take_options::<F>(call, 1, Operation::Intersection)?;
        aggregate_sketches::<Sets<F>>(call, clauses, options)
    });
    for (stem, operation) in OPERATIONS {
        registry.function(&F::name(stem), move |call| of_two::<F>(call, operation, None));
    }
    registry.kernel(F::KERNELS[0], |input| {
        input.map3(|first: &[u8], second: &[u8], options: i64| {
            for_row(|| Sets::<F>::combined(first, second, Options::unpacked(options)))
        })
    });
    registry.kernel(F::KERNELS[1], differences::<F>);
}

fn differences<F: Family>(input: &Input) -> Result<ArrayRef> {
    input.map2(|first: &[u8], second: &[u8]| {
        for_row(|| Ok(F::read(first)?.difference(&F::read(second)?)?.write()))
    })
}

fn of_keys<F: Family>(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let options = take_options::<F>(call, 1 + usize::from(F::SUMMARY.is_some()), Operation::Union)?;
    let mut arguments = call.take_all();
    let key = any_key(call, arguments.remove(0))?;
    let summary = arguments.pop().zip(F::SUMMARY);
    let summary = summary.map(|(it, wanted)| call.cast(call.coerce(it, &wanted)?, &DOUBLE));
    aggregate::<Sets<F>>(call, clauses, key, summary.transpose()?, options)
}

/// The kernel `conversion` brings the second sketch into this family.
pub(super) fn of_two<F: Family>(
    call: &mut Call,
    operation: Operation,
    conversion: Option<&str>,
) -> Result<Value> {
    let options = take_options::<F>(call, 2, operation)?.constant();
    let mut arguments = call.take_as(&[BINARY, BINARY])?;
    if let Some(kernel) = conversion {
        arguments[1] = call.kernel(kernel, [arguments[1].clone(), options.clone()], BINARY)?;
    }
    arguments.push(options);
    call.kernel(F::KERNELS[usize::from(operation == Operation::Difference)], arguments, BINARY)
}

/// Takes the arguments after the first `count`: the size of a union, and the mode of summaries.
pub(super) fn take_options<F: Family>(
    call: &mut Call,
    count: usize,
    operation: Operation,
) -> Result<Options> {
    let has_size = operation == Operation::Union;
    let has_mode = operation != Operation::Difference && F::SUMMARY.is_some();
    call.expect_count(count..=count + usize::from(has_size) + usize::from(has_mode))?;
    let intersects = operation == Operation::Intersection;
    let mut options = Options { size: DEFAULT_SIZE as u16, intersects, ..Options::default() };
    if has_size {
        call.default(count, DEFAULT_SIZE);
        let given = call.arguments.remove(count);
        // Java's library also has the size 4, which Rust's lacks.
        options.size = size(call, given, 5..=26)?;
    }
    if has_mode {
        call.default(count, MODES[0]);
        let given = call.arguments.remove(count);
        let word = call.constant(&call.coerce(given, &STRING)?)?.to_string();
        let Some(mode) = MODES.iter().position(|it| it.eq_ignore_ascii_case(&word)) else {
            let name = call.name;
            return plan_err!("{name} takes sum, min, max or alwaysone, and is given {word:.100}");
        };
        options.mode = mode as u8;
    }
    Ok(options)
}
