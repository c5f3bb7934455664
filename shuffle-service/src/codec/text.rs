//! Text and binary values: a lane of lengths, then their bytes. Where values repeat, only the
//! distinct ones are written so, and a lane of codes follows. The number of those comes first.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, StringArray, StringViewArray,
    UInt32Array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::lanes::{put_lane, take, take_lane, total};
use super::{copy_if_small, damaged};

/// A view holds text of up to this length in itself.
const INLINE_BYTES: i64 = 12;

/// Fewer values are not searched for repeats.
const MIN_CODED_ROWS: usize = 32;

/// The hash reads only parts of a value, and the search is given up where those are all alike.
const MAX_PROBES: usize = 24;

/// Returns the size of the column as Arrow holds it.
pub(super) fn put_text(column: &ArrayRef, out: &mut Vec<u8>) -> usize {
    let texts = column.as_string_opt().map(|it| BinaryArray::from(it.clone()));
    let texts = texts.unwrap_or_else(|| column.as_binary().clone());
    let (offsets, rows) = (texts.value_offsets(), texts.len());
    let bytes = &texts.values()[offsets[0] as usize..offsets[rows] as usize];
    if !put_coded((0..rows).map(|row| texts.value(row)), out) {
        put_lane(offsets.windows(2).map(|ends| (ends[1] - ends[0]).into()), out);
        out.extend_from_slice(bytes);
    }
    4 * rows + bytes.len()
}

/// Likewise.
pub(super) fn put_views(column: &ArrayRef, out: &mut Vec<u8>) -> usize {
    let texts = column.as_string_view_opt().map(|it| it.clone().to_binary_view());
    let texts = texts.unwrap_or_else(|| column.as_binary_view().clone());
    if !put_coded((0..texts.len()).map(|row| texts.value(row)), out) {
        put_lane(texts.views().iter().map(|view| (*view as u32).into()), out);
        for (row, view) in texts.views().iter().enumerate() {
            match *view as u32 {
                // A fixed-size copy followed by a truncate is faster than a call to memcpy.
                length if i64::from(length) <= INLINE_BYTES => {
                    let end = out.len() + length as usize;
                    out.extend_from_slice(&(view >> 32).to_le_bytes());
                    out.truncate(end);
                }
                _ => out.extend_from_slice(texts.value(row)),
            }
        }
    }
    16 * texts.len() + texts.total_buffer_bytes_used()
}

/// If too few values repeat, it writes only that, and returns false.
fn put_coded<'a>(values: impl ExactSizeIterator<Item = &'a [u8]>, out: &mut Vec<u8>) -> bool {
    let (distinct, codes) = dictionary(values).unwrap_or_default();
    out.extend_from_slice(&(distinct.len() as u32).to_le_bytes());
    if distinct.is_empty() {
        return false;
    }
    put_lane(distinct.iter().map(|it| it.1.len() as i64), out);
    distinct.iter().for_each(|it| out.extend_from_slice(it.1));
    put_lane(codes.iter().map(|it| (*it).into()), out);
    true
}

/// The first and the last bytes of a value, which are all of a short one.
type Edges = (u64, u64);

const EDGE_BYTES: usize = size_of::<Edges>();

fn edges(value: &[u8]) -> Edges {
    if let (Some(first), Some(last)) = (value.first_chunk(), value.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (value.first_chunk(), value.last_chunk()) {
        (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
    } else {
        (value.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)), 0)
    }
}

type Dictionary<'a> = (Vec<(Edges, &'a [u8])>, Vec<u32>);

/// The distinct values and each row's code. It gives up as soon as too many have been new.
fn dictionary<'a>(values: impl ExactSizeIterator<Item = &'a [u8]>) -> Option<Dictionary<'a>> {
    const ODD: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];
    let rows = Some(values.len()).filter(|it| *it >= MIN_CODED_ROWS)?;
    let mut slots = vec![u32::MAX; rows.next_power_of_two()];
    let (mut distinct, mut codes) = (Vec::<(Edges, &[u8])>::new(), Vec::with_capacity(rows));
    for value in values {
        let own = edges(value);
        let product = u128::from(own.0 ^ ODD[0]) * u128::from(own.1 ^ ODD[1] ^ value.len() as u64);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(ODD[0]) >> 32;
        let is_it = |(edges, other): &(Edges, &[u8])| {
            *edges == own
                && other.len() == value.len()
                && (value.len() <= EDGE_BYTES || *other == value)
        };
        let mut probes = (0..MAX_PROBES).map(|probe| (hash as usize + probe) & (slots.len() - 1));
        let slot = probes.find(|slot| distinct.get(slots[*slot] as usize).is_none_or(is_it))?;
        if slots[slot] == u32::MAX {
            if distinct.len() > rows / 16 + codes.len() / 4 {
                return None;
            }
            slots[slot] = distinct.len() as u32;
            distinct.push((own, value));
        }
        codes.push(slots[slot]);
    }
    Some((distinct, codes))
}

pub(super) fn take_text(
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
    rest: &mut Buffer,
) -> Result<ArrayRef, ArrowError> {
    let count = take(rest, size_of::<u32>())?.first_chunk().copied().map_or(0, u32::from_le_bytes);
    if count == 0 {
        return take_plain(data_type, rows, nulls, rest);
    } else if count as usize > rows {
        return Err(damaged());
    }
    let distinct = take_plain(data_type, count as usize, None, rest)?;
    let codes: Vec<_> = take_lane(rest, rows)?.into_iter().map(|it| it as u32).collect();
    if codes.iter().fold(0, |most, it| most.max(*it)) >= count {
        return Err(damaged());
    }
    arrow::compute::take(&distinct, &UInt32Array::new(codes.into(), nulls), None)
}

fn take_plain(
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
    rest: &mut Buffer,
) -> Result<ArrayRef, ArrowError> {
    let lengths = take_lane(rest, rows)?;
    let bytes = copy_if_small(take(rest, total(&lengths))?);
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|it| *it as usize));
    let texts = BinaryArray::try_new(offsets, bytes, nulls)?;
    // Views with no buffer are quicker to hash and to compare.
    let is_inline = lengths.iter().all(|it| *it <= INLINE_BYTES);
    Ok(match data_type {
        DataType::Binary => Arc::new(texts),
        DataType::Utf8 => Arc::new(StringArray::try_from_binary(texts)?),
        DataType::BinaryView => {
            let views = BinaryViewArray::from(&texts);
            Arc::new(if is_inline { views.gc() } else { views })
        }
        _ => {
            let views = StringViewArray::from(&StringArray::try_from_binary(texts)?);
            Arc::new(if is_inline { views.gc() } else { views })
        }
    })
}
