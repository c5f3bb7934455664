//! Recognising keys without parsing them again. Most lines have the same keys in the same order.
//!
//! What leads from one value to the next, such as `, "id": `, is a *gap*. It starts with the comma,
//! or with the brace that opens the object.

use std::collections::HashMap;
use std::ops::Range;

/// Objects that serve as maps may never repeat a key. Gaps past these limits are parsed each time.
const MAX_GAPS: usize = 4096;
const MAX_GAP_BYTES: usize = 256;

/// Two keys of one tape that have the same id are equal, unless that is the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct KeyId(u16);

impl KeyId {
    /// Whether the two keys are known to be equal.
    #[inline]
    pub(super) fn matches(self, other: Self) -> bool {
        self == other && self != Self::default()
    }

    /// The default has an index at which there is no gap.
    #[inline]
    fn index(self) -> usize {
        usize::from(self.0).wrapping_sub(1)
    }
}

pub(super) struct Gap {
    pub text: Box<[u8]>,
    /// Where its key is in it, without quotes. The key has no escapes.
    pub key: Range<usize>,
    /// Its first 16 bytes, and the bits that they take.
    head: u128,
    mask: u128,
    /// The latest two gaps that have come after it.
    next: [KeyId; 2],
}

impl Gap {
    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(head) if u128::from_le_bytes(*head) & self.mask != self.head => false,
            Some(_) if self.text.len() <= size_of::<u128>() => true,
            _ => rest.starts_with(&self.text),
        }
    }
}

#[derive(Default)]
pub(super) struct Gaps {
    all: Vec<Gap>,
    by_text: HashMap<Box<[u8]>, KeyId>,
    latest: KeyId,
}

impl Gaps {
    /// The gap that `rest` starts with, if it is one that has lately come after the one before.
    #[inline(always)]
    pub(super) fn recognise(&mut self, rest: &[u8]) -> Option<(KeyId, &Gap)> {
        for id in self.all.get(self.latest.index())?.next {
            let gap = self.all.get(id.index())?;
            if gap.starts(rest) {
                self.latest = id;
                return Some((id, gap));
            }
        }
        None
    }

    /// Notes a gap that was not recognised, and has been parsed.
    pub(super) fn learn(&mut self, text: &[u8], key: Range<usize>) -> KeyId {
        let id = match self.by_text.get(text) {
            Some(id) => *id,
            None if self.all.len() >= MAX_GAPS || text.len() > MAX_GAP_BYTES => {
                return KeyId::default();
            }
            None => self.add(text, key),
        };
        if let Some(before) = self.all.get_mut(self.latest.index()) {
            before.next = [id, before.next[0]];
        }
        self.latest = id;
        id
    }

    fn add(&mut self, text: &[u8], key: Range<usize>) -> KeyId {
        let (mut head, mut mask, length) = ([0; 16], [0; 16], text.len().min(16));
        head[..length].copy_from_slice(&text[..length]);
        mask[..length].fill(0xff);
        let [head, mask] = [head, mask].map(u128::from_le_bytes);
        self.all.push(Gap { text: text.into(), key, head, mask, next: Default::default() });
        let id = KeyId(self.all.len() as u16);
        self.by_text.insert(text.into(), id);
        id
    }
}
