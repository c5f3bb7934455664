//! Runs a combiner: in a hash table of bounded size before the shuffle, and on sorted rows after.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_row::Rows;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use serde_arrow::utils::Items;

use crate::drivers::{Driver, configured};
use crate::groups::{KeyBytes, take_marks};
use crate::output::{BATCH_ROWS, bytes_of};
use crate::{CombineActor, Input, Output, Result, typed};

/// The table is passed on and emptied when it has this many keys.
const MAX_KEYS: usize = 1 << 20;

/// Or once it has taken in this much, since a value that grows may keep all of it.
const MAX_TAKEN_BYTES: usize = 128 << 20;

struct Combining<A: CombineActor> {
    actor: A,
    key_bytes: KeyBytes,
    /// A value as one column, and the input's columns that make it.
    value: FieldRef,
    value_columns: Vec<usize>,
    /// Equal keys are neighbours, so no table is needed.
    is_grouped: bool,
    keys: Rows,
    totals: Vec<A::Value>,
    /// Each key's hash, and its index in `keys` and `totals`.
    table: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    taken_bytes: usize,
}

pub(crate) fn combine<A: CombineActor>(input: &Input) -> Result<(Box<dyn Driver>, Schema)> {
    let (schema, keys, value) =
        (input.schema(), input.key_columns()?, typed::field_of::<A::Value>()?);
    let others: Vec<_> = (0..schema.fields().len()).filter(|it| !keys.contains(it)).collect();
    let values: Vec<Field> = match (value.data_type(), &others[..]) {
        (DataType::Struct(fields), _) => fields.iter().map(|it| Field::clone(it)).collect(),
        (_, [only]) => vec![value.clone().with_name(schema.field(*only).name())],
        _ => {
            let count = others.len();
            return Err(
                format!("it takes one column besides the keys, and there are {count}").into()
            );
        }
    };
    let value_columns = values.iter().map(|it| typed::check(schema, it)).collect::<Result<_>>()?;
    let output = keys.iter().map(|key| schema.field(*key).clone()).chain(values);
    let (output, key_bytes) =
        (Schema::new(output.collect::<Vec<_>>()), KeyBytes::new(schema, keys)?);
    let (totals, table, hasher, taken_bytes) = Default::default();
    let combining = Combining::<A> {
        actor: configured(input)?,
        keys: key_bytes.none(),
        key_bytes,
        value: value.into(),
        value_columns,
        is_grouped: input.open.grouped,
        totals,
        table,
        hasher,
        taken_bytes,
    };
    Ok((Box::new(combining), output))
}

impl<A: CombineActor> Combining<A> {
    fn values(&self, batch: &RecordBatch) -> Result<Vec<A::Value>> {
        let columns = batch.project(&self.value_columns)?;
        let values: ArrayRef = match self.value.data_type() {
            DataType::Struct(wanted) => {
                let named =
                    wanted.iter().map(|it| it.name().as_str()).zip(columns.columns().to_vec());
                Arc::new(StructArray::try_from(named.collect::<Vec<_>>())?)
            }
            _ => columns.column(0).clone(),
        };
        typed::values(&values)
    }

    /// Passes on all but the last `kept` totals.
    fn flush(&mut self, kept: usize, out: &mut Output) -> Result<()> {
        let end = self.totals.len().saturating_sub(kept);
        for start in (0..end).step_by(BATCH_ROWS) {
            let range = start..end.min(start + BATCH_ROWS);
            let mut columns = self.key_bytes.decode(&self.keys, range.clone())?;
            let field = std::slice::from_ref(&self.value);
            for values in serde_arrow::to_arrow(field, Items(&self.totals[range]))? {
                match values.as_struct_opt() {
                    Some(fields) => columns.extend_from_slice(fields.columns()),
                    None => columns.push(values),
                }
            }
            out.emit(RecordBatch::try_new(out.schema(), columns)?)?;
        }
        let keys = std::mem::replace(&mut self.keys, self.key_bytes.none());
        (end..self.totals.len()).for_each(|index| self.keys.push(keys.row(index)));
        self.totals.drain(..end);
        self.table.clear();
        self.taken_bytes = 0;
        Ok(())
    }
}

/// The table wants 64 bits, and is smaller and quicker if it keeps 32.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<A: CombineActor> Driver for Combining<A> {
    fn on_rows(&mut self, mut batch: RecordBatch, out: &mut Output) -> Result<()> {
        let starts = self.is_grouped.then(|| take_marks(&mut batch)).transpose()?;
        let keys = self.key_bytes.encode(&batch)?;
        for (row, (key, value)) in keys.iter().zip(self.values(&batch)?).enumerate() {
            let next = self.totals.len();
            let known = match &starts {
                Some(starts) => next.checked_sub(1).filter(|_| !starts.value(row)),
                None => {
                    let hash = self.hasher.hash_one(key.data()) as u32;
                    let is_key =
                        |it: &(u32, u32)| it.0 == hash && self.keys.row(it.1 as usize) == key;
                    match self.table.entry(widen(hash), is_key, |it| widen(it.0)) {
                        Entry::Occupied(found) => Some(found.get().1 as usize),
                        Entry::Vacant(free) => {
                            free.insert((hash, next as u32));
                            None
                        }
                    }
                }
            };
            match known {
                Some(index) => self.actor.combine(&mut self.totals[index], value)?,
                None => {
                    self.keys.push(key);
                    self.totals.push(value);
                }
            }
        }
        self.taken_bytes += bytes_of(&batch);
        // A value of fixed size cannot grow, and then only the keys count.
        let held = if size_can_grow::<A::Value>() { self.taken_bytes } else { self.keys.size() };
        if self.is_grouped || self.totals.len() >= MAX_KEYS || held >= MAX_TAKEN_BYTES {
            self.flush(self.is_grouped.into(), out)?;
        }
        Ok(())
    }

    fn on_end(&mut self, out: &mut Output) -> Result<()> {
        self.flush(0, out)
    }
}

fn size_can_grow<T>() -> bool {
    std::mem::needs_drop::<T>()
}
