//! Deletion vectors: the rows of a data file that its table has deleted.
//!
//! A vector is a Roaring bitmap of row numbers, in the layout that Delta and Iceberg share. The
//! planner knows only where each vector is and how many rows it deletes. A task loads it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow::array::BooleanBufferBuilder;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use parquet::arrow::arrow_reader::RowSelection;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::delete_files;
use super::parquet::{KeyColumn, footers};
use super::scan::Split;
use crate::{Result, storage};

/// Opens a bitmap in Roaring's portable format.
const MAGIC: u32 = 1_681_511_377;

/// A deleted row takes up to two selectors of 16 bytes each, and a mask one bit for every row.
const MASK_BITS_PER_DELETION: u64 = 256;

/// Where one vector is. Two are equal if they are the same vector.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DeletionVector {
    pub location: Location,
    pub size_in_bytes: u32,
    /// How many rows it deletes.
    pub cardinality: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Location {
    /// A small one may be in the log itself, in Z85.
    Inline(String),
    File {
        path: PathBuf,
        offset: u64,
    },
}

/// For each split, the deleted rows of its file. Only those within the split are sure to be there.
pub(super) fn deleted_rows(splits: &[Split], keys: &[KeyColumn]) -> Result<Vec<RoaringTreemap>> {
    let mut deleted = delete_files::deleted_rows(splits, keys)?;
    for (split, deleted) in splits.iter().zip(&mut deleted) {
        *deleted |=
            split.deletions.as_ref().map_or(Ok(RoaringTreemap::new()), DeletionVector::load)?;
    }
    Ok(deleted)
}

/// The rows to read of the row groups that start in `split`, but for those of its deletion vector
/// and those that delete files have `listed`.
pub(super) fn live_rows(split: &Split, listed: &RoaringTreemap) -> Result<ParquetAccessPlan> {
    let vector = split.deletions.as_ref().map(DeletionVector::load).transpose()?;
    let (deleted, footer) = (vector.unwrap_or_default() | listed, footers::read(&split.file)?);
    let (mut groups, mut first_row) = (Vec::new(), 0);
    for group in footer.row_groups() {
        let rows = first_row..first_row + u64::try_from(group.num_rows())?;
        first_row = rows.end;
        groups.push(match footers::starts_in(group, &split.bytes) {
            true => live_among(rows, &deleted),
            false => RowGroupAccess::Skip,
        });
    }
    match deleted.max() {
        Some(row) if row >= first_row => {
            Err(format!("it deletes row {row} of only {first_row} rows").into())
        }
        _ => Ok(ParquetAccessPlan::new(groups)),
    }
}

impl DeletionVector {
    fn load(&self) -> Result<RoaringTreemap> {
        let bytes = match &self.location {
            Location::Inline(text) => z85::decode(text).map_err(|_| "it is not in Z85")?.into(),
            Location::File { path, offset } => self.read_stored(path, *offset)?,
        };
        let bitmap = bytes.strip_prefix(&MAGIC.to_le_bytes());
        let bitmap = bitmap.ok_or("it is not in Roaring's portable format")?;
        let deleted = RoaringTreemap::deserialize_from(bitmap).map_err(|it| it.to_string())?;
        let (found, logged) = (deleted.len(), self.cardinality);
        if found != logged {
            return Err(format!("it deletes {found} rows, and the log says {logged}").into());
        }
        Ok(deleted)
    }

    /// A file may hold many vectors, each between its size and its checksum.
    fn read_stored(&self, path: &Path, offset: u64) -> Result<bytes::Bytes> {
        let size = self.size_in_bytes as usize;
        let stored = storage::read(path, offset..offset + size as u64 + 8)?;
        if stored.len() != size + 8 || !stored.starts_with(&self.size_in_bytes.to_be_bytes()) {
            return Err("its size is not the one in the log".into());
        }
        let vector = stored.slice(4..size + 4);
        if !stored.ends_with(&crc32fast::hash(&vector).to_be_bytes()) {
            return Err("its checksum is wrong".into());
        }
        Ok(vector)
    }
}

/// For the row group that has these rows of the file. It takes at most a bit for each row.
fn live_among(rows: Range<u64>, deleted: &RoaringTreemap) -> RowGroupAccess {
    let (total, count) = (rows.end - rows.start, deleted.range_cardinality(rows.clone()));
    if count == total {
        return RowGroupAccess::Skip;
    } else if count == 0 {
        return RowGroupAccess::Scan;
    }
    let mut own = deleted.iter();
    own.advance_to(rows.start);
    let own = own.take(count as usize).map(|row| (row - rows.start) as usize);
    if count * MASK_BITS_PER_DELETION > total {
        let mut mask = BooleanBufferBuilder::new(total as usize);
        mask.append_n(total as usize, true);
        own.for_each(|row| mask.set_bit(row, false));
        return RowGroupAccess::Selection(mask.finish().into());
    }
    let runs = own
        .chain([total as usize])
        .scan(0, |start, row| Some(std::mem::replace(start, row + 1)..row));
    let runs = runs.filter(|run| !run.is_empty());
    RowGroupAccess::Selection(RowSelection::from_consecutive_ranges(runs, total as usize))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn just_the_rows_that_are_not_deleted_are_selected(
            deleted in prop::collection::btree_set(0..3000u64, 0..24),
            first in 0..2000u64,
            total in 1..1500u64,
        ) {
            let rows = first..first + total;
            let selected: Vec<bool> = match live_among(rows.clone(), &deleted.iter().collect()) {
                RowGroupAccess::Skip => vec![false; total as usize],
                RowGroupAccess::Scan => vec![true; total as usize],
                RowGroupAccess::Selection(selection) => {
                    selection.iter().flat_map(|run| vec![!run.skip; run.row_count]).collect()
                }
            };
            prop_assert_eq!(selected, rows.map(|row| !deleted.contains(&row)).collect::<Vec<_>>());
        }
    }
}
