//! Looking up the keys of many objects, which mostly have the same keys in the same order.

use std::collections::HashMap;

use batchctl_job::engine::fold_case;
use indexmap::IndexMap;

use super::gaps::KeyId;
use super::tape::{MISSING, Tokens};

/// Objects that serve as maps may never repeat a key.
const MAX_CACHED_KEYS: usize = 10_000;

/// The index of the key with this token. Its text is not even read if it is at `expected`, and was
/// last seen with the same id. `expected` then moves on to the next.
#[inline(always)]
pub(super) fn find_key<T>(
    keys: &mut IndexMap<String, T>,
    (tokens, key): (Tokens, u32),
    expected: &mut usize,
    latest_id: impl Fn(&mut T) -> &mut KeyId,
) -> Option<usize> {
    let id = tokens.key_id(key);
    let mut index = *expected;
    if !keys.get_index_mut(index).is_some_and(|(_, it)| latest_id(it).matches(id)) {
        index = find_text(keys, &tokens.text(key), index)?;
        *latest_id(&mut keys[index]) = id;
    }
    *expected = if index + 1 < keys.len() { index + 1 } else { 0 };
    Some(index)
}

/// The key is hashed only if it is not at `expected`.
#[inline(never)]
fn find_text<T>(keys: &IndexMap<String, T>, key: &str, expected: usize) -> Option<usize> {
    match keys.get_index(expected) {
        Some((known, _)) if known == key => Some(expected),
        _ => keys.get_index_of(key),
    }
}

/// Remembers what was worked out for each key of one tape.
pub(super) struct KeyCache<T> {
    keys: IndexMap<String, (KeyId, T)>,
    expected: usize,
}

impl<T> KeyCache<T> {
    pub(super) fn new() -> Self {
        Self { keys: IndexMap::new(), expected: 0 }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, tokens: Tokens, key: u32, work_out: impl FnOnce(&str) -> T) -> &T {
        let found = find_key(&mut self.keys, (tokens, key), &mut self.expected, |it| &mut it.0);
        let index = found.unwrap_or_else(|| {
            if self.keys.len() >= MAX_CACHED_KEYS {
                self.keys.clear();
            }
            let key = tokens.text(key);
            self.keys.insert_full(key.to_string(), (KeyId::default(), work_out(&key))).0
        });
        &self.keys[index].1
    }
}

/// The names of some columns, or of a struct's fields.
#[derive(Default)]
pub(super) struct FieldNames {
    exact: HashMap<String, usize>,
    /// A declared name stands for its key in any case, like any name in SQL.
    folded: HashMap<String, usize>,
}

/// The field that a key gives the value of.
#[derive(Clone, Copy)]
pub(super) struct FieldMatch {
    field: usize,
    is_exact: bool,
}

impl FieldNames {
    /// Takes each name, with whether it is declared.
    pub(super) fn new<'a>(fields: impl Iterator<Item = (&'a String, bool)>) -> Self {
        let mut names = Self::default();
        for (field, (name, is_declared)) in fields.enumerate() {
            names.exact.insert(name.clone(), field);
            if is_declared {
                names.folded.insert(fold_case(name), field);
            }
        }
        names
    }

    pub(super) fn find(&self, key: &str) -> Option<FieldMatch> {
        let exact = self.exact.get(key);
        let field = *exact.or_else(|| self.folded.get(&fold_case(key)))?;
        Some(FieldMatch { field, is_exact: exact.is_some() })
    }
}

impl FieldMatch {
    /// Notes the key's value among the `values` of its object's fields. Of `id` and `ID` in one
    /// object, the one that is spelt as the field counts.
    #[inline]
    pub(super) fn assign(self, values: &mut [u32], value: u32) {
        if self.is_exact || values[self.field] == MISSING {
            values[self.field] = value;
        }
    }
}
