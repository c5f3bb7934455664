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
    let mut bytes = [0; 16];
    let length = key.len().min(16);
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// Sorts `rows` by key. Equal keys keep their order of arrival.
pub(crate) fn sort_by_key(rows: &mut [RowRef], keys: &[Rows]) {
    let key = |batch: u32, row: u32| keys[batch as usize].row(row as usize).data();
    let entry =
        |&(batch, row): &RowRef| (prefix(keys[batch].row(row).data()), batch as u32, row as u32);
    let mut entries: Vec<_> = rows.iter().map(entry).collect();
    entries.sort_unstable_by(|a, b| {
        a.0.cmp(&b.0).then_with(|| key(a.1, a.2).cmp(key(b.1, b.2))).then_with(|| a.cmp(b))
    });
    for (slot, (_, batch, row)) in rows.iter_mut().zip(entries) {
        *slot = (batch as usize, row as usize);
    }
}
