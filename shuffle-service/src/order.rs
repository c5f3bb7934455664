//! Ordering rows by key. Writer and reader compare the same `arrow-row` bytes, so they agree.

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};

use crate::gather::RowRef;

/// One column of a sort order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

/// Turns the keys of a batch into bytes that compare in key order.
pub struct KeyEncoder {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl KeyEncoder {
    /// Fails if a key's type has no order.
    pub fn new(schema: &Schema, keys: &[SortKey]) -> Result<Self, ArrowError> {
        let field = |key: &SortKey| {
            SortField::new_with_options(schema.field(key.column).data_type().clone(), key.options())
        };
        let converter = RowConverter::new(keys.iter().map(field).collect())?;
        Ok(Self { columns: keys.iter().map(|key| key.column).collect(), converter })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows, ArrowError> {
        let columns: Vec<_> =
            self.columns.iter().map(|column| batch.column(*column).clone()).collect();
        self.converter.convert_columns(&columns)
    }
}

/// The first bytes of a key as a number, which settles most comparisons without a cache miss.
pub(crate) fn prefix(key: &[u8]) -> u128 {
    if let Some(first) = key.first_chunk() {
        return u128::from_be_bytes(*first);
    }
    let mut bytes = [0; 16];
    let length = key.len().min(16);
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// A row's [`prefix`], its batch and its place there.
pub(crate) type Entry = (u128, u32, u32);

/// Equal keys keep their order of arrival.
pub(crate) fn sorted(entries: &mut [Entry], keys: &[Rows]) -> Vec<RowRef> {
    let key = |entry: &Entry| keys[entry.1 as usize].row(entry.2 as usize).data();
    entries.sort_unstable_by_key(|entry| entry.0);
    for alike in entries.chunk_by_mut(|a, b| a.0 == b.0).filter(|it| it.len() > 1) {
        // No key begins with another, so one that fits its prefix equals all that have that prefix.
        if key(&alike[0]).len() <= size_of::<u128>() {
            alike.sort_unstable_by_key(|entry| (entry.1, entry.2));
        } else {
            alike.sort_unstable_by(|a, b| key(a).cmp(key(b)).then_with(|| a.cmp(b)));
        }
    }
    entries.iter().map(|(_, batch, row)| (*batch as usize, *row as usize)).collect()
}
