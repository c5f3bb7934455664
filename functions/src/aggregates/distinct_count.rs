//! `count(DISTINCT x)` with one hash table for the values of all groups.
//!
//! DataFusion keeps a set for each group of most types, which is slow when groups are many. Values
//! are compared by their bytes, so equal floats must have been given the same bits.

use std::hint::black_box;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Int64Array, LargeBinaryArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err, resources_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

const NAME: &str = "batchctl_distinct_count";

/// In a state, each value follows its length. That is one byte, or this byte and four more.
const LONG: u8 = u8::MAX;

const FIRST_SLOTS: usize = 64;

/// So many pairs are looked up together, so that their waits for memory overlap.
const MAX_STAGED: usize = 128;

/// The number of distinct values of its argument, which it is not given `DISTINCT` for.
pub fn distinct_count() -> Arc<AggregateUDF> {
    Arc::new(DistinctCount(Signature::any(1, Volatility::Immutable)).into())
}

/// Whether [`distinct_count`] can count values of this type.
pub fn distinct_count_takes(values: &DataType) -> bool {
    use DataType::{Binary, BinaryView, LargeUtf8, Utf8, Utf8View};
    values.is_primitive() || matches!(values, Utf8 | LargeUtf8 | Utf8View | Binary | BinaryView)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DistinctCount(Signature);

impl AggregateUDFImpl for DistinctCount {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn is_nullable(&self) -> bool {
        false
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        Ok(0_i64.into())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let name = format_state_name(call.name, "values");
        Ok(vec![Field::new(name, DataType::BinaryView, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sets::default()))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Sets::default()))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// Visits each row that passes `filter` and is not NULL, in order.
fn for_each_value(
    values: &dyn Array,
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let chosen = filter.and_then(|filter| {
        NullBuffer::union(Some(&NullBuffer::new(filter.values().clone())), filter.nulls())
    });
    let present = NullBuffer::union(values.nulls(), chosen.as_ref());
    let rows = (0..values.len()).filter(|row| present.as_ref().is_none_or(|it| it.is_valid(*row)));
    if let Some(texts) = values.as_string_view_opt() {
        rows.for_each(|row| visit(row, texts.value(row).as_bytes()));
    } else if let Some(texts) = values.as_string_opt::<i32>() {
        rows.for_each(|row| visit(row, texts.value(row).as_bytes()));
    } else if let Some(texts) = values.as_string_opt::<i64>() {
        rows.for_each(|row| visit(row, texts.value(row).as_bytes()));
    } else if let Some(bytes) = values.as_binary_view_opt() {
        rows.for_each(|row| visit(row, bytes.value(row)));
    } else if let Some(bytes) = values.as_binary_opt::<i32>() {
        rows.for_each(|row| visit(row, bytes.value(row)));
    } else if let Some(width) = values.data_type().primitive_width() {
        let data = values.to_data();
        let bytes = &data.buffers()[0].as_slice()[data.offset() * width..];
        rows.for_each(|row| visit(row, &bytes[row * width..][..width]));
    } else {
        return internal_err!("{NAME} takes no {}", values.data_type());
    }
    Ok(())
}

fn saved_bytes(value: &[u8]) -> usize {
    value.len() + if value.len() < LONG.into() { 1 } else { 5 }
}

/// `room` has just the [`saved_bytes`] of `value`.
fn save(value: &[u8], room: &mut [u8]) {
    let (length, rest) = room.split_at_mut(room.len() - value.len());
    length[0] = value.len().min(LONG.into()) as u8;
    if length[0] == LONG {
        length[1..].copy_from_slice(&(value.len() as u32).to_le_bytes());
    }
    rest.copy_from_slice(value);
}

/// The first value of a state, and the rest of it.
fn load(state: &[u8]) -> Option<(&[u8], &[u8])> {
    match state.split_first()? {
        (&LONG, rest) => {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        }
        (length, rest) => rest.split_at_checked(usize::from(*length)),
    }
}

fn states(lengths: Vec<usize>, bytes: Vec<u8>) -> Result<Vec<ArrayRef>> {
    let all = LargeBinaryArray::try_new(OffsetBuffer::from_lengths(lengths), bytes.into(), None)?;
    Ok(vec![Arc::new(BinaryViewArray::from(&all))])
}

/// The distinct pairs of a group and a value.
#[derive(Debug, Default)]
struct Sets {
    /// For each pair, a word with its group and its length, and then its value, padded with zeros.
    words: Vec<[u8; 8]>,
    /// Open addressing, by the top bits of a hash. A slot has the upper half of the hash, and one
    /// more than the place of the pair. It is 0 if it is free.
    slots: Vec<u64>,
    pairs: usize,
    groups: usize,
    /// The words of the pairs that are yet to be looked up, and each one's hash and end.
    staged_words: Vec<[u8; 8]>,
    staged: Vec<(u64, usize)>,
}

impl Sets {
    fn first_slot(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    fn grow(&mut self) {
        let larger = vec![0; (2 * self.slots.len()).max(FIRST_SLOTS)];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|it| *it != 0) {
            let mut at = self.first_slot(slot);
            while self.slots[at] != 0 {
                at = (at + 1) & (self.slots.len() - 1);
            }
            self.slots[at] = slot;
        }
    }

    /// The pair counts only after [`flush`](Self::flush).
    #[inline]
    fn insert(&mut self, group: usize, value: &[u8]) {
        let mut hash = 0x243f_6a88_85a3_08d3_u64;
        let mut push = |word: u64| {
            self.staged_words.push(word.to_le_bytes());
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            hash = (product >> 64) as u64 ^ product as u64;
        };
        push((group as u64) << 32 | value.len() as u64);
        let (whole, rest) = value.as_chunks();
        whole.iter().for_each(|word| push(u64::from_le_bytes(*word)));
        if !rest.is_empty() {
            push(rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)));
        }
        self.staged.push((hash, self.staged_words.len()));
        if self.staged.len() == MAX_STAGED {
            self.flush();
        }
    }

    /// Reads what the staged pairs will be compared with into the processor's cache.
    fn prefetch(&self) {
        let slots =
            || self.staged.iter().map(|(hash, _)| (*hash, self.slots[self.first_slot(*hash)]));
        black_box(slots().fold(0, |all, (_, slot)| all ^ slot));
        let places = slots()
            .map(|(hash, slot)| (slot as u32 as usize) * usize::from(slot >> 32 == hash >> 32));
        black_box(places.fold(0, |all, place| all ^ self.words.get(place).map_or(0, |it| it[0])));
    }

    fn flush(&mut self) {
        while 2 * (self.pairs + self.staged.len()) > self.slots.len() {
            self.grow();
        }
        self.prefetch();
        let (mask, mut start) = (self.slots.len().wrapping_sub(1), 0);
        'pairs: for &(hash, end) in &self.staged {
            let (own, mut at) = (&self.staged_words[start..end], self.first_slot(hash));
            start = end;
            while self.slots[at] != 0 {
                let slot = self.slots[at];
                let known = || self.words.iter().skip((slot as u32).wrapping_sub(1) as usize);
                // The first word has the length, so neither can be a mere prefix of the other.
                if slot >> 32 == hash >> 32 && own.iter().zip(known()).all(|(a, b)| a == b) {
                    continue 'pairs;
                }
                at = (at + 1) & mask;
            }
            self.slots[at] = hash >> 32 << 32 | u64::from((self.words.len() + 1) as u32);
            self.words.extend_from_slice(own);
            self.pairs += 1;
        }
        self.staged.clear();
        self.staged_words.clear();
    }

    /// Groups and places have 32 bits.
    fn end_batch(&mut self) -> Result<()> {
        self.flush();
        match self.words.len().max(self.groups) < (u32::MAX / 2) as usize {
            true => Ok(()),
            false => resources_err!("a task has over 16 GiB of distinct values to count"),
        }
    }

    fn merge(&mut self, states: &dyn Array, group_of: impl Fn(usize) -> usize) -> Result<()> {
        for_each_value(states, None, |row, mut state| {
            while let Some((value, rest)) = load(state) {
                self.insert(group_of(row), value);
                state = rest;
            }
        })?;
        self.end_batch()
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut words = &self.words[..];
        std::iter::from_fn(move || {
            let (head, rest) = words.split_first()?;
            let head = u64::from_le_bytes(*head);
            let length = head as u32 as usize;
            words = &rest[length.div_ceil(8)..];
            Some(((head >> 32) as usize, &rest.as_flattened()[..length]))
        })
    }

    /// The groups to emit. What it gives still has the pairs of the later ones, which also stay here.
    fn take(&mut self, emit: EmitTo) -> Self {
        let mut taken = std::mem::take(self);
        let slots = std::mem::take(&mut taken.slots).len();
        if let EmitTo::First(count) = emit {
            // Sorted input is emitted after each batch, and the next will need as much room.
            self.slots = vec![0; slots.min(1 << 15)];
            self.groups = taken.groups - count;
            for (group, value) in taken.entries().filter(|(group, _)| *group >= count) {
                self.insert(group - count, value);
            }
            self.flush();
            taken.groups = count;
        }
        taken
    }

    fn own_entries(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.entries().filter(|(group, _)| *group < self.groups)
    }

    fn saved(&self) -> Result<Vec<ArrayRef>> {
        let mut lengths = vec![0; self.groups];
        self.own_entries().for_each(|(group, value)| lengths[group] += saved_bytes(value));
        let (mut places, mut total) = (Vec::with_capacity(self.groups), 0);
        for length in &lengths {
            places.push(total);
            total += length;
        }
        let mut bytes = vec![0; total];
        for (group, value) in self.own_entries() {
            save(value, &mut bytes[places[group]..][..saved_bytes(value)]);
            places[group] += saved_bytes(value);
        }
        states(lengths, bytes)
    }

    fn bytes(&self) -> usize {
        8 * (self.words.capacity() + self.slots.capacity() + self.staged_words.capacity())
    }
}

impl GroupsAccumulator for Sets {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups = group_count;
        for_each_value(&values[0], filter, |row, value| self.insert(groups[row], value))?;
        self.end_batch()
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups = group_count;
        self.merge(&states[0], |row| groups[row])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.take(emit).saved()
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut lengths, mut bytes) = (vec![0; values[0].len()], Vec::new());
        for_each_value(&values[0], filter, |row, value| {
            let start = bytes.len();
            lengths[row] = saved_bytes(value);
            bytes.resize(start + lengths[row], 0);
            save(value, &mut bytes[start..]);
        })?;
        states(lengths, bytes)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let taken = self.take(emit);
        let mut counts = vec![0_i64; taken.groups];
        taken.own_entries().for_each(|(group, _)| counts[group] += 1);
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

impl Accumulator for Sets {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for_each_value(&values[0], None, |_, value| self.insert(0, value))?;
        self.end_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.merge(&states[0], |_| 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups = 1;
        self.saved()?.iter().map(|it| ScalarValue::try_from_array(it, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.pairs as i64).into())
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}
