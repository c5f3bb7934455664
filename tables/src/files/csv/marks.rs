//! Finding the delimiters and line breaks in a buffer, from a bitmap of where they are.
//!
//! The compiler makes vector instructions of the loop that fills the bitmap. One look at it then
//! finds the end of most fields, so no branch depends on a field's length.

/// The bitmap grows by this many of the buffer's bytes at a time, as far as it is needed.
const STEP_BYTES: usize = 1024;

/// How many bits of a word that is read at any byte of the bitmap are left after any bit of that byte.
const WINDOW_BITS: usize = 56;

pub(super) struct Marks<'a> {
    pub bytes: &'a [u8],
    delimiter: u8,
    /// A bit for each byte. All those after the buffer's end are set.
    bitmap: Vec<u8>,
}

impl<'a> Marks<'a> {
    pub(super) fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        Self { bytes, delimiter, bitmap: Vec::new() }
    }

    /// The index of the first delimiter or line break from `start` on, or else the buffer's length.
    #[inline(always)]
    pub(super) fn find(&mut self, mut start: usize) -> usize {
        loop {
            let Some(window) =
                self.bitmap.get(start / 8..start / 8 + 8).and_then(<[u8]>::first_chunk)
            else {
                self.extend();
                continue;
            };
            match u64::from_le_bytes(*window) >> (start % 8) {
                0 => start += WINDOW_BITS,
                marks => return start + marks.trailing_zeros() as usize,
            }
        }
    }

    #[inline(never)]
    fn extend(&mut self) {
        let rest = self.bytes.get(self.bitmap.len() * 8..).unwrap_or_default();
        let mut last = [b'\n'; STEP_BYTES];
        let step = rest.first_chunk().unwrap_or_else(|| {
            last[..rest.len()].copy_from_slice(rest);
            &last
        });
        let mut flags = [0; STEP_BYTES];
        for (flag, byte) in flags.iter_mut().zip(step) {
            *flag = u8::from((*byte == self.delimiter) | (*byte == b'\n') | (*byte == b'\r'));
        }
        // The product has the lowest bit of each of the eight bytes in its highest byte.
        let gather =
            |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080);
        self.bitmap.extend(flags.as_chunks().0.iter().map(|it| (gather(it) >> 56) as u8));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(50) })]

        #[test]
        fn the_next_mark_is_found_from_any_byte(text in "([a,é]{0,130}[;\r\n]{0,2}){0,30}") {
            let (bytes, mut marks) = (text.as_bytes(), Marks::new(text.as_bytes(), b';'));
            for start in 0..=bytes.len() {
                let length = bytes[start..].iter().take_while(|it| !b";\r\n".contains(it)).count();
                prop_assert_eq!(marks.find(start), start + length);
            }
        }
    }
}
