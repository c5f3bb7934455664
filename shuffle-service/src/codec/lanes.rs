//! A *lane* has one integer for each row. It is its least value, a width, and the difference from that
//! value as `width` planes: the lowest byte of every row, then the next.

use arrow::buffer::Buffer;
use arrow::error::ArrowError;

use super::damaged;

pub(super) fn put_lane(values: impl ExactSizeIterator<Item = i64> + Clone, out: &mut Vec<u8>) {
    let bounds = |(least, most): (i64, i64), it: i64| (least.min(it), most.max(it));
    let (least, most) = values.clone().fold((i64::MAX, i64::MIN), bounds);
    let width = (u64::BITS - most.wrapping_sub(least).leading_zeros()).div_ceil(8);
    out.extend_from_slice(&least.to_le_bytes());
    out.push(width as u8);
    for shift in (0..width).map(|plane| 8 * plane) {
        out.extend(values.clone().map(|it| (it.wrapping_sub(least) as u64 >> shift) as u8));
    }
}

/// Takes bytes off the front of `rest`.
pub(super) fn take(rest: &mut Buffer, bytes: usize) -> Result<Buffer, ArrowError> {
    let taken = (bytes <= rest.len()).then(|| rest.slice_with_length(0, bytes));
    taken.inspect(|_| rest.advance(bytes)).ok_or_else(damaged)
}

pub(super) fn take_lane(rest: &mut Buffer, rows: usize) -> Result<Vec<i64>, ArrowError> {
    let head = take(rest, 9)?;
    let Some((least, &[width @ ..=8])) = head.split_first_chunk() else { return Err(damaged()) };
    let mut values = vec![i64::from_le_bytes(*least); rows];
    for shift in (0..width).map(|plane| 8 * plane) {
        for (value, byte) in values.iter_mut().zip(take(rest, rows)?.as_slice()) {
            *value = value.wrapping_add(i64::from(*byte) << shift);
        }
    }
    Ok(values)
}

/// A negative length counts as one that no block could hold.
pub(super) fn total(lengths: &[i64]) -> usize {
    lengths.iter().fold(0, |total: usize, it| total.saturating_add(*it as usize))
}
