//! The first rows of each key. Only rows whose keys share a hash with too many others are compared.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::row::Rows;
use batchctl_shuffle_service::{KeyEncoder, SortKey, compact};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use hashbrown::HashTable;

use super::Top;

/// A batch that keeps less than one in so many of its rows lets go of the text of the others.
const SPARSE: usize = 2;

/// A row among those that are compared: its batch, its place among them there, and its own place.
type Rival = (u32, u32, u32);

/// The rows that stay, in their order. No batch is empty.
pub(super) fn first_rows(batches: Vec<RecordBatch>, top: &Top) -> Result<Vec<RecordBatch>> {
    let (groups, sizes) = group_by_hash(&batches, &top.keys)?;
    // Where each group's rivals go, for the groups that have more rows than may stay.
    let (mut next, mut total) = (Vec::with_capacity(sizes.len()), 0);
    for size in &sizes {
        next.push(total);
        total += if *size as usize > top.rows { *size } else { 0 };
    }
    let (mut rivals, mut keys) = (vec![Rival::default(); total as usize], Vec::new());
    let (mut kept, mut groups) = (Vec::new(), groups.as_slice());
    for (index, batch) in (0..).zip(&batches) {
        let own;
        (own, groups) = groups.split_at(batch.num_rows());
        let is_rival = |row: usize| sizes[own[row] as usize] as usize > top.rows;
        let contested = BooleanBuffer::collect_bool(own.len(), is_rival);
        for (place, row) in (0..).zip(contested.set_indices()) {
            let slot = &mut next[own[row] as usize];
            rivals[*slot as usize] = (index, place, row as u32);
            *slot += 1;
        }
        let mut stays = BooleanBufferBuilder::new(own.len());
        stays.append_buffer(&!&contested);
        kept.push(stays);
        keys.push(Keys::of(batch, contested, top)?);
    }
    let mut rivals = rivals.as_mut_slice();
    for size in sizes.into_iter().map(|it| it as usize).filter(|it| *it > top.rows) {
        let group;
        (group, rivals) = rivals.split_at_mut(size);
        for_each_winner(group, &keys, top, |(batch, _, row)| {
            kept[batch as usize].set_bit(row as usize, true);
        });
    }
    let thinned = batches.into_iter().zip(kept).map(|(batch, mut kept)| thin(batch, kept.finish()));
    thinned.filter(|it| !it.as_ref().is_ok_and(|it| it.num_rows() == 0)).collect()
}

/// The group of each row, and the size of each group. Unequal keys may share one.
fn group_by_hash(batches: &[RecordBatch], keys: &[usize]) -> Result<(Vec<u32>, Vec<u32>)> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let (mut groups, mut sizes) = (Vec::with_capacity(rows), Vec::<u32>::new());
    // It holds a part of each hash beside the group, so that a lookup reads nothing else.
    let mut table = HashTable::<(u32, u32)>::with_capacity(rows);
    // The shuffle has chosen these rows by another seed's hash, whose high bits are thus alike.
    let (state, mut hashes) = (RandomState::with_seed(0x746f70), Vec::new());
    for batch in batches {
        hashes.clear();
        hashes.resize(batch.num_rows(), 0);
        create_hashes(keys.iter().map(|key| batch.column(*key)), &state, &mut hashes)?;
        for hash in &hashes {
            let part = (hash >> 25) as u32;
            let group = match table.find(*hash, |(own, _)| *own == part) {
                Some((_, group)) => *group,
                None => {
                    let group = sizes.len() as u32;
                    // It has room for every row, so it never hashes an entry again.
                    table.insert_unique(*hash, (part, group), |_| *hash);
                    sizes.push(0);
                    group
                }
            };
            sizes[group as usize] += 1;
            groups.push(group);
        }
    }
    Ok((groups, sizes))
}

/// The keys of a batch's rivals, as bytes that compare as the values do. No columns give `None`.
struct Keys([Option<Rows>; 2]);

const PARTITION: usize = 0;
const ORDER: usize = 1;

impl Keys {
    fn of(batch: &RecordBatch, rivals: BooleanBuffer, top: &Top) -> Result<Self> {
        let rivals = BooleanArray::new(rivals, None);
        let encode = |keys: Vec<SortKey>| {
            if keys.is_empty() {
                return Result::<_>::Ok(None);
            }
            let columns = batch.project(&Vec::from_iter(keys.iter().map(|it| it.column)))?;
            let columns = filter_record_batch(&columns, &rivals)?;
            let keys =
                Vec::from_iter((0..).zip(keys).map(|(column, key)| SortKey { column, ..key }));
            Ok(Some(KeyEncoder::new(&columns.schema(), &keys)?.encode(&columns)?))
        };
        let ascending =
            |key: &usize| SortKey { column: *key, descending: false, nulls_first: true };
        Ok(Self([encode(top.keys.iter().map(ascending).collect())?, encode(top.order.clone())?]))
    }
}

fn for_each_winner(group: &mut [Rival], keys: &[Keys], top: &Top, mut visit: impl FnMut(Rival)) {
    let key = |which: usize, (batch, place, _): &Rival| {
        keys[*batch as usize].0[which].as_ref().map(|it| it.row(*place as usize).data())
    };
    let is_one_key = group.iter().all(|it| key(PARTITION, it) == key(PARTITION, &group[0]));
    if !is_one_key {
        group.sort_unstable_by_key(|it| key(PARTITION, it));
    }
    for rows in group.chunk_by_mut(|a, b| is_one_key || key(PARTITION, a) == key(PARTITION, b)) {
        let last = top.rows.min(rows.len()) - 1;
        let (before, last, after) =
            rows.select_nth_unstable_by_key(last, |it| (key(ORDER, it), *it));
        let ties = after.iter().filter(|it| top.keeps_ties && key(ORDER, it) == key(ORDER, last));
        before.iter().chain([&*last]).chain(ties).copied().for_each(&mut visit);
    }
}

fn thin(batch: RecordBatch, kept: BooleanBuffer) -> Result<RecordBatch> {
    let left = filter_record_batch(&batch, &BooleanArray::new(kept, None))?;
    if SPARSE * left.num_rows() >= batch.num_rows() || left.num_columns() == 0 {
        return Ok(left);
    }
    let columns = left.columns().iter().map(compact).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(left.schema(), columns)?)
}
