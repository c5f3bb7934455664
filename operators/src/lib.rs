//! batchctl's own operators: what a task does to rows beyond what SQL says.
//!
//! Imports only Arrow, never DataFusion or NATS.
//!
//! - `ranges`: sampling sort keys, and routing rows to ordered partitions.
//! - `digest`: a checksum of a task's output that ignores the order of rows.

mod digest;
mod ranges;

pub use digest::Digest;
pub use ranges::{KeySampler, RangeRouter};

/// Spreads the bits of `value`, so that sums and masks of the results look random.
fn mix(value: u64) -> u64 {
    let wide = u128::from(value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    (wide >> 64) as u64 ^ wide as u64
}
