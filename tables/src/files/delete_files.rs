//! Files that list deleted rows of other files, by their positions or by their keys.
//!
//! A task turns them into row numbers before it scans, as a deletion vector has them. It reads each
//! such file once for all its splits. The planner knows only where they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::listing::Extras;
use super::parquet::{KeyColumn, KeyReader, MappedField};
use super::scan::Split;
use crate::{PinnedFile, Result};

/// The ids of the two columns of a file of positions.
pub(crate) const FILE_PATH_ID: i32 = i32::MAX - 101;
pub(crate) const POSITION_ID: i32 = i32::MAX - 102;

/// A task that has more deleted keys than fit in this looks them up a share at a time.
const MAX_KEY_BYTES: usize = 32 << 20;

/// About what a hash table and the allocator add to each key.
const KEY_OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DeleteFile {
    pub file: PinnedFile,
    pub deletes: Deletes,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Deletes {
    /// Each row has the location of a data file, and the number of a row in it.
    Positions,
    /// Each row deletes those that have its values in these fields. NULL is equal to NULL.
    Keys {
        ids: Vec<i32>,
        /// It applies to data files with a lower one.
        sequence_number: i64,
        /// Files with the same one apply to the same partitions.
        scope: Option<usize>,
    },
}

/// Some delete files, and the splits that any of them applies to, by index.
#[derive(Default)]
struct Group<'a> {
    files: BTreeMap<&'a Path, (&'a PinnedFile, i64)>,
    splits: BTreeMap<usize, (&'a Split, &'a Extras)>,
}

/// For each split, the rows that delete files remove from its file. Only those within the split
/// are sure to be there. `keys` has every field that rows are deleted by.
pub(super) fn deleted_rows(splits: &[Split], keys: &[KeyColumn]) -> Result<Vec<RoaringTreemap>> {
    let (mut by_position, mut by_keys) = (Group::default(), BTreeMap::<_, Group>::new());
    for (index, split) in splits.iter().enumerate() {
        let Some(extras) = split.extras.as_deref() else { continue };
        for DeleteFile { file, deletes } in extras.delete_files.iter().map(AsRef::as_ref) {
            let (group, sequence_number) = match deletes {
                Deletes::Positions => (&mut by_position, 0),
                Deletes::Keys { ids, sequence_number, scope } => {
                    (by_keys.entry((scope, ids)).or_default(), *sequence_number)
                }
            };
            group.files.insert(&file.path, (file, sequence_number));
            group.splits.insert(index, (split, extras));
        }
    }
    let mut deleted = vec![RoaringTreemap::new(); splits.len()];
    by_position.delete_positions(&mut deleted)?;
    for ((_, ids), group) in by_keys {
        let column = |id: &i32| keys.iter().find(|key| key.id() == Some(*id)).cloned();
        let columns: Option<Vec<_>> = ids.iter().map(column).collect();
        group.delete_keys(&columns.ok_or("rows are deleted by an unknown field")?, &mut deleted)?;
    }
    Ok(deleted)
}

impl Group<'_> {
    fn delete_positions(&self, deleted: &mut [RoaringTreemap]) -> Result<()> {
        let column = |id, name: &str, data_type| {
            let (name, stored_names) = (name.into(), vec![name.into()]);
            let field = MappedField { name, id: Some(id), stored_names, ..MappedField::default() };
            KeyColumn { path: vec![field], data_type }
        };
        let columns = [
            column(FILE_PATH_ID, "file_path", DataType::Utf8),
            column(POSITION_ID, "pos", DataType::Int64),
        ];
        let mut by_location = HashMap::<_, Vec<_>>::new();
        for (index, (_, extras)) in &self.splits {
            by_location.entry(extras.location.as_str()).or_default().push((*index, *extras));
        }
        for (path, (file, _)) in &self.files {
            let applies =
                |extras: &Extras| extras.delete_files.iter().any(|it| it.file.path == *path);
            let (mut previous, mut targets) = (String::new(), Vec::new());
            KeyReader::of_delete_file(file, &columns).for_each(|_, values| {
                let locations = values[0].as_string::<i32>().iter();
                for (location, position) in locations.zip(values[1].as_primitive::<Int64Type>()) {
                    let position = position.and_then(|it| u64::try_from(it).ok());
                    let (location, position) =
                        location.zip(position).ok_or("a row has no file or no position")?;
                    // The rows are sorted by location.
                    if location != previous {
                        let named = by_location.get(location).into_iter().flatten();
                        targets = named.filter(|it| applies(it.1)).map(|it| it.0).collect();
                        location.clone_into(&mut previous);
                    }
                    for index in &targets {
                        deleted[*index].insert(position);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn delete_keys(&self, columns: &[KeyColumn], deleted: &mut [RoaringTreemap]) -> Result<()> {
        let fields = columns.iter().map(|column| SortField::new(column.data_type.clone()));
        let mut keys = DeletedKeys {
            encoder: RowConverter::new(fields.collect())?,
            latest: HashMap::new(),
            bytes: 0,
            files: HashSet::new(),
        };
        for (path, (file, sequence_number)) in &self.files {
            KeyReader::of_delete_file(file, columns).for_each(|_, values| {
                keys.add(path, *sequence_number, values)?;
                match keys.bytes > MAX_KEY_BYTES {
                    true => self.look_up(&mut keys, columns, deleted),
                    false => Ok(()),
                }
            })?;
        }
        self.look_up(&mut keys, columns, deleted)
    }

    /// Finds the rows that have one of `keys`, and then forgets those.
    fn look_up(
        &self,
        keys: &mut DeletedKeys,
        columns: &[KeyColumn],
        deleted: &mut [RoaringTreemap],
    ) -> Result<()> {
        for (index, (split, extras)) in &self.splits {
            if !extras.delete_files.iter().any(|it| keys.files.contains(it.file.path.as_path())) {
                continue;
            }
            KeyReader::of_split(split, columns).for_each(|first_row, values| {
                for (key, row) in keys.encoder.convert_columns(values)?.iter().zip(first_row..) {
                    if keys.latest.get(key.data()).is_some_and(|it| *it > extras.sequence_number) {
                        deleted[*index].insert(row);
                    }
                }
                Ok(())
            })?;
        }
        keys.latest.clear();
        keys.files.clear();
        keys.bytes = 0;
        Ok(())
    }
}

struct DeletedKeys<'a> {
    encoder: RowConverter,
    /// The sequence number of the last file that deleted each key.
    latest: HashMap<Box<[u8]>, i64>,
    bytes: usize,
    /// Those that the keys came from.
    files: HashSet<&'a Path>,
}

impl<'a> DeletedKeys<'a> {
    fn add(&mut self, file: &'a Path, sequence_number: i64, values: &[ArrayRef]) -> Result<()> {
        self.files.insert(file);
        for key in &self.encoder.convert_columns(values)? {
            let latest = self.latest.entry(key.data().into()).or_insert_with(|| {
                self.bytes += key.data().len() + KEY_OVERHEAD_BYTES;
                sequence_number
            });
            *latest = sequence_number.max(*latest);
        }
        Ok(())
    }
}
