//! Reading the members of many objects, which mostly have the same keys in the same order.
//!
//! What stands between two values, such as `, "id": `, is a *gap*. Each is parsed and looked up once.
//! After that, a gap is recognised by comparing the text with those that followed the one before it.

use std::collections::HashMap;

use super::strict::Cursor;
use super::strings::Quoted;

/// Objects that serve as maps may never repeat a key.
const MOST_GAPS: usize = 10_000;

/// The gaps that have been met in the objects at one place of a schema.
#[derive(Default)]
pub(super) struct Keys<'a> {
    gaps: Vec<Gap<'a>>,
    by_text: HashMap<&'a [u8], usize>,
    /// The latest two gaps that an object has started with.
    first: [usize; 2],
}

struct Gap<'a> {
    text: &'a [u8],
    /// Its first 16 bytes, and the bits that they take.
    head: u128,
    mask: u128,
    /// It has no comma.
    is_first: bool,
    field: Option<usize>,
    /// The latest two gaps that have come after it.
    next: [usize; 2],
    /// Those of the objects in its value.
    inner: Keys<'a>,
}

impl Gap<'_> {
    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(head) if u128::from_le_bytes(*head) & self.mask != self.head => false,
            Some(_) if self.text.len() <= size_of::<u128>() => true,
            _ => rest.starts_with(self.text),
        }
    }
}

impl<'a> Keys<'a> {
    /// Reads an object. `read` reads each value, and is told what `find` once gave for its key.
    #[inline(always)]
    pub(super) fn members(
        &mut self,
        cursor: &mut Cursor<'a>,
        find: impl Fn(Quoted) -> Option<usize>,
        mut read: impl FnMut(&mut Cursor<'a>, Option<usize>, &mut Self) -> Option<()>,
    ) -> Option<()> {
        cursor.enter()?;
        let (mut previous, mut likely) = (None, self.first);
        while !cursor.leave(b'}') {
            let rest = &cursor.text.as_bytes()[cursor.position..];
            let is_next = |index: usize| {
                let gap = self.gaps.get(index);
                gap.is_some_and(|it| it.starts(rest) && it.is_first == previous.is_none())
            };
            let index = match likely {
                [index, _] if is_next(index) => index,
                [_, index] if is_next(index) => index,
                _ => self.look_up(cursor, previous, &find)?,
            };
            let gap = &mut self.gaps[index];
            cursor.position += gap.text.len();
            read(cursor, gap.field, &mut gap.inner)?;
            (previous, likely) = (Some(index), gap.next);
        }
        Some(())
    }

    /// The index of the gap at the cursor, which does not move.
    #[cold]
    fn look_up(
        &mut self,
        cursor: &Cursor<'a>,
        previous: Option<usize>,
        find: &dyn Fn(Quoted) -> Option<usize>,
    ) -> Option<usize> {
        let mut ahead = Cursor::new(cursor.text.get(cursor.position..)?);
        if previous.is_some() {
            ahead.take(b',')?;
        }
        let name = ahead.name()?;
        ahead.peek_visible();
        let text = &ahead.text.as_bytes()[..ahead.position];
        let index = match self.by_text.get(text) {
            Some(index) => *index,
            None if self.gaps.len() >= MOST_GAPS => return None,
            None => self.add(text, previous.is_none(), find(name)),
        };
        let likely = match previous {
            Some(previous) => &mut self.gaps[previous].next,
            None => &mut self.first,
        };
        *likely = [index, likely[0]];
        Some(index)
    }

    fn add(&mut self, text: &'a [u8], is_first: bool, field: Option<usize>) -> usize {
        let (mut head, mut mask, length) = ([0; 16], [0; 16], text.len().min(16));
        head[..length].copy_from_slice(&text[..length]);
        mask[..length].fill(0xff);
        let [head, mask] = [head, mask].map(u128::from_le_bytes);
        self.by_text.insert(text, self.gaps.len());
        self.gaps.push(Gap {
            text,
            head,
            mask,
            is_first,
            field,
            next: [0; 2],
            inner: Self::default(),
        });
        self.gaps.len() - 1
    }
}
