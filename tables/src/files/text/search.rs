//! Finding the next of a few ASCII bytes, eight bytes at a time.
//!
//! Most fields are so short that a call to `memchr` would cost more than the search.

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES << 7;

/// Sets the high bit of the first byte of `word` that is below `limit`. Later bytes may be marked
/// wrongly, and earlier ones never are.
#[inline(always)]
pub(crate) fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * limit as u64) & !word & HIGH_BITS
}

/// As [`below`], for the first byte that equals `byte`.
#[inline(always)]
pub(crate) fn equal_to(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * byte as u64), 1)
}

/// The index of the first byte from `start` on that `mark` marks, or else the length of `bytes`.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], mut start: usize, mark: impl Fn(u64) -> u64) -> usize {
    while let Some(word) = bytes[start..].first_chunk() {
        let marks = mark(u64::from_le_bytes(*word));
        if marks != 0 {
            return start + marks.trailing_zeros() as usize / 8;
        }
        start += 8;
    }
    // The padding is not ASCII, so it is never the first to be marked.
    let word = bytes[start..].iter().rfold(u64::MAX, |word, byte| word << 8 | u64::from(*byte));
    bytes.len().min(start + mark(word).trailing_zeros() as usize / 8)
}
