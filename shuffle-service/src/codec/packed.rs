//! Columns of Spark's types. As Arrow holds them they are mostly zeros, offsets and repeats, and zstd
//! spends more time on those than on the values.
//!
//! A column is a byte that says whether a validity bitmap follows, and then its values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;

use super::lanes::{put_lane, take, take_lane, total};
use super::text::{put_text, put_views, take_text};
use super::{copy_if_small, damaged};
use crate::block::MAX_RAW_BYTES;

#[derive(Debug, Clone)]
pub(super) enum Packing {
    /// One lane, from integers of 32 or 64 bits.
    Narrow,
    Wide,
    /// Two lanes: the low 64 bits, and how the high 64 bits differ from their sign extension.
    Decimal,
    /// Values of this many bytes, as they are.
    Plain(usize),
    Bits,
    Text,
    View,
    Struct(Vec<Packing>),
    /// A list or a map: a lane of lengths, and then the column of all the elements.
    Repeated(Box<Packing>),
}

fn put_bits(bits: &BooleanBuffer, out: &mut Vec<u8>) {
    out.extend_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
}

fn take_bits(rest: &mut Buffer, rows: usize) -> Result<BooleanBuffer, ArrowError> {
    Ok(BooleanBuffer::new(copy_if_small(take(rest, rows.div_ceil(8))?), 0, rows))
}

impl Packing {
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Int32 | UInt32 | Date32 => Self::Narrow,
            Int64 | UInt64 | Date64 | Timestamp(..) | Duration(_) => Self::Wide,
            Decimal128(..) => Self::Decimal,
            Int8 | Int16 | Float32 | Float64 => Self::Plain(data_type.primitive_width()?),
            Boolean => Self::Bits,
            Utf8 | Binary => Self::Text,
            Utf8View | BinaryView => Self::View,
            Struct(fields) => Self::Struct(
                fields.iter().map(|it| Self::of(it.data_type())).collect::<Option<_>>()?,
            ),
            List(element) | Map(element, _) => {
                Self::Repeated(Self::of(element.data_type())?.into())
            }
            _ => return None,
        })
    }

    /// Returns the size of the column as Arrow holds it.
    pub(super) fn pack(&self, column: &ArrayRef, out: &mut Vec<u8>) -> usize {
        let (rows, nulls) = (column.len(), column.nulls().filter(|it| it.null_count() > 0));
        out.push(nulls.is_some().into());
        nulls.into_iter().for_each(|nulls| put_bits(nulls.inner(), out));
        match self {
            Self::Narrow => {
                put_lane(
                    column.to_data().buffer::<i32>(0)[..rows].iter().map(|it| (*it).into()),
                    out,
                );
                4 * rows
            }
            Self::Wide => {
                put_lane(column.to_data().buffer::<i64>(0)[..rows].iter().copied(), out);
                8 * rows
            }
            Self::Decimal => {
                let values = column.as_primitive::<Decimal128Type>().values().iter();
                put_lane(values.clone().map(|it| *it as i64), out);
                put_lane(values.map(|it| (*it >> 64) as i64 ^ (*it as i64 >> 63)), out);
                16 * rows
            }
            Self::Plain(width) => {
                let data = column.to_data();
                out.extend_from_slice(&data.buffers()[0][width * data.offset()..][..width * rows]);
                width * rows
            }
            Self::Bits => {
                put_bits(column.as_boolean().values(), out);
                rows.div_ceil(8)
            }
            Self::Text => put_text(column, out),
            Self::View => put_views(column, out),
            Self::Struct(fields) => {
                let fields = fields.iter().zip(column.as_struct().columns());
                fields.map(|(packing, field)| packing.pack(field, out)).sum()
            }
            Self::Repeated(packing) => {
                let (offsets, elements) = match column.as_map_opt() {
                    Some(map) => (map.offsets(), Arc::new(map.entries().clone()) as ArrayRef),
                    None => (column.as_list().offsets(), column.as_list::<i32>().values().clone()),
                };
                put_lane(offsets.windows(2).map(|ends| (ends[1] - ends[0]).into()), out);
                let used =
                    elements.slice(offsets[0] as usize, (offsets[rows] - offsets[0]) as usize);
                4 * rows + packing.pack(&used, out)
            }
        }
    }

    /// Takes a column off the front of `rest`.
    pub(super) fn unpack(
        &self,
        data_type: &DataType,
        rows: usize,
        rest: &mut Buffer,
    ) -> Result<ArrayRef, ArrowError> {
        let nulls = match take(rest, 1)?[0] {
            0 => None,
            _ => Some(NullBuffer::new(take_bits(rest, rows)?)),
        };
        let values = match (self, data_type) {
            (Self::Narrow, _) => {
                Buffer::from_vec(take_lane(rest, rows)?.iter().map(|it| *it as i32).collect())
            }
            (Self::Wide, _) => Buffer::from_vec(take_lane(rest, rows)?),
            (Self::Decimal, _) => {
                let whole = |(low, high): (&i64, i64)| i128::from(*low) ^ (i128::from(high) << 64);
                let low = take_lane(rest, rows)?;
                Buffer::from_vec(low.iter().zip(take_lane(rest, rows)?).map(whole).collect())
            }
            // The copy is aligned.
            (Self::Plain(width), _) => Buffer::from(take(rest, width * rows)?.as_slice()),
            (Self::Bits, _) => {
                return Ok(Arc::new(BooleanArray::new(take_bits(rest, rows)?, nulls)));
            }
            (Self::Text | Self::View, _) => return take_text(data_type, rows, nulls, rest),
            (Self::Struct(packings), DataType::Struct(fields)) => {
                let own = packings.iter().zip(fields);
                let own = own.map(|(packing, field)| packing.unpack(field.data_type(), rows, rest));
                let own = own.collect::<Result<_, _>>()?;
                return Ok(Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    own,
                    nulls,
                    rows,
                )?));
            }
            (Self::Repeated(packing), DataType::List(field) | DataType::Map(field, _)) => {
                let lengths = take_lane(rest, rows)?;
                let count =
                    Some(total(&lengths)).filter(|it| *it < MAX_RAW_BYTES).ok_or_else(damaged)?;
                let elements = packing.unpack(field.data_type(), count, rest)?;
                let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|it| *it as usize));
                let field = field.clone();
                return Ok(match data_type {
                    DataType::Map(_, is_sorted) => {
                        let entries = elements.as_struct().clone();
                        Arc::new(MapArray::try_new(field, offsets, entries, nulls, *is_sorted)?)
                    }
                    _ => Arc::new(ListArray::try_new(field, offsets, elements, nulls)?),
                });
            }
            (Self::Struct(_) | Self::Repeated(_), _) => return Err(damaged()),
        };
        let data = ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls);
        Ok(make_array(data.build()?))
    }
}
