//! Arithmetic and mathematical functions.
//!
//! - `operators`: the types of `+`, `-`, `*`, `/` and their kin. `signs`: `negative` and `abs`.
//! - `arithmetic`: the operators on integers and floats. `decimal_arithmetic`: on decimals.
//! - `elementary`: functions of doubles. `rounding`: `round`, `ceil` and their kin.
//! - `extremes`: `greatest` and `least`. `counting`: `factorial` and `width_bucket`.
//! - `bits`: bitwise operators. `radix`: digits of other bases. `hashes` and `random`.
//! - `sampling`: random numbers within bounds, and random strings.
//! - `sequences`: row ids, and random numbers with a seed. `poisson`: samples with replacement.
//! - `floats`: the one NaN that sorts above all numbers.

mod arithmetic;
mod bits;
mod counting;
mod decimal_arithmetic;
mod elementary;
mod extremes;
mod floats;
mod hashes;
mod operators;
mod poisson;
mod radix;
mod random;
mod rounding;
mod sampling;
mod sequences;
mod signs;

pub(crate) use self::hashes::murmur3;
pub use self::sequences::Sequences;
use crate::binding::Registry;

pub(crate) fn register(registry: &mut Registry) {
    operators::register(registry);
    signs::register(registry);
    elementary::register(registry);
    rounding::register(registry);
    extremes::register(registry);
    counting::register(registry);
    bits::register(registry);
    radix::register(registry);
    hashes::register(registry);
    random::register(registry);
    sampling::register(registry);
    sequences::register(registry);
}
