//! Hidden partitioning: a row's partition is a transform of a field's value, as Iceberg defines
//! them. Other programs prune by these values, so stored tables depend on every bit of them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, FixedSizeBinaryArray, Int32Array, StringArray,
};
use arrow::compute::{cast, is_null, nullif};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use batchctl_job::engine::Transform;
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Values, hive};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const FIRST_YEAR: i32 = 1970;

/// The calendar repeats after this many days, which are 400 years.
const DAYS_PER_ERA: i32 = 146_097;

/// One part of a row's partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionKey {
    /// The index of its column in the table's schema.
    pub column: usize,
    /// The index of a field in each struct, from the column down.
    pub(crate) path: Vec<usize>,
    pub(crate) transform: Transform,
    /// Rows have the value as text, and it is hashed as its 16 bytes.
    pub(crate) is_uuid: bool,
}

impl PartitionKey {
    /// Whether the key is just the column.
    pub fn is_column(&self) -> bool {
        self.path.is_empty() && self.transform == Transform::Identity
    }

    /// The type of the keys, given that of the column.
    pub fn data_type(&self, column: &DataType) -> DataType {
        let within = |parent: DataType, index: &usize| match &parent {
            DataType::Struct(fields) => fields[*index].data_type().clone(),
            _ => parent,
        };
        match self.transform {
            Transform::Identity | Transform::Truncate(_) => {
                self.path.iter().fold(column.clone(), within)
            }
            Transform::Days => DataType::Date32,
            _ => DataType::Int32,
        }
    }

    /// The key of each row of the column, which has the table's type.
    pub fn of(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let mut values = self.path.iter().try_fold(column.clone(), |it, at| child(&it, *at))?;
        if self.is_uuid && values.data_type().is_string() {
            values = parse_uuids(&values)?;
        }
        Ok(match self.transform {
            Transform::Identity => values,
            Transform::Years => {
                Arc::new(days(&values)?.unary::<_, Int32Type>(|it| month_of(it).div_euclid(12)))
            }
            Transform::Months => Arc::new(days(&values)?.unary::<_, Int32Type>(month_of)),
            Transform::Days => Arc::new(days(&values)?.reinterpret_cast::<Date32Type>()),
            Transform::Hours => Arc::new(periods(&values, MICROS_PER_HOUR)?),
            Transform::Bucket(count) => Arc::new(buckets(&values, count)?),
            Transform::Truncate(width) => truncated(&values, width)?,
        })
    }

    /// As [`of`](Self::of), in the words that users are shown.
    pub fn texts_of(&self, column: &ArrayRef) -> Result<Values, ArrowError> {
        key_texts(self.transform, &self.of(column)?)
    }
}

/// Keys as text. Two that differ have different texts, so `''` is not NULL here.
pub(crate) fn key_texts(transform: Transform, keys: &dyn Array) -> Result<Values, ArrowError> {
    let text: fn(i32) -> String = match transform {
        Transform::Years => |it| format!("{:04}", FIRST_YEAR + it),
        Transform::Months => {
            |it| format!("{:04}-{:02}", FIRST_YEAR + it.div_euclid(12), it.rem_euclid(12) + 1)
        }
        Transform::Hours => |it| match NaiveDate::from_epoch_days(it.div_euclid(24)) {
            Some(day) => format!("{day}-{:02}", it.rem_euclid(24)),
            None => it.to_string(),
        },
        _ => {
            let texts = hive::partition_texts(keys)?.into_iter().enumerate();
            let kept = |(row, text): (_, Option<_>)| text.or(keys.is_valid(row).then(String::new));
            return Ok(texts.map(kept).collect());
        }
    };
    let numbers = keys.as_primitive_opt::<Int32Type>().ok_or_else(|| unsuited(keys))?;
    Ok(numbers.iter().map(|it| it.map(text)).collect())
}

/// A field of a struct, which is NULL wherever the struct is.
pub(crate) fn child(parent: &ArrayRef, index: usize) -> Result<ArrayRef, ArrowError> {
    let child = parent.as_struct_opt().and_then(|it| it.columns().get(index));
    let child = child.ok_or_else(|| unsuited(parent))?;
    if parent.null_count() == 0 { Ok(child.clone()) } else { nullif(child, &is_null(parent)?) }
}

/// The 16 bytes of each text.
pub(crate) fn parse_uuids(texts: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let parse = |text: &str| {
        let uuid = Uuid::try_parse(text).map(Uuid::into_bytes);
        uuid.map_err(|_| ArrowError::ParseError(format!("'{text}' is no UUID")))
    };
    let texts = cast(texts, &DataType::Utf8)?;
    let uuids = texts.as_string::<i32>().iter().map(|it| it.map(parse).transpose());
    let uuids = uuids.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?))
}

/// The two's complement of `value` in as few bytes as hold it, the highest first.
pub(crate) fn shortest_bytes(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

fn unsuited(values: &dyn Array) -> ArrowError {
    ArrowError::InvalidArgumentError(format!(
        "a partition cannot be made of {}",
        values.data_type()
    ))
}

fn days(values: &ArrayRef) -> Result<Int32Array, ArrowError> {
    match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => Ok(dates.reinterpret_cast()),
        None => periods(values, 24 * MICROS_PER_HOUR),
    }
}

/// Whole periods since 1970, rounded down.
fn periods(values: &ArrayRef, micros: i64) -> Result<Int32Array, ArrowError> {
    let times = values.as_primitive_opt::<TimestampMicrosecondType>();
    Ok(times.ok_or_else(|| unsuited(values))?.unary(|it| it.div_euclid(micros) as i32))
}

/// Months since January 1970. It holds for days beyond those that chrono knows, too.
fn month_of(day: i32) -> i32 {
    let date = NaiveDate::from_epoch_days(day.rem_euclid(DAYS_PER_ERA)).unwrap_or_default();
    (day.div_euclid(DAYS_PER_ERA) * 400 + date.year() - FIRST_YEAR) * 12 + date.month0() as i32
}

fn buckets(values: &ArrayRef, count: u32) -> Result<Int32Array, ArrowError> {
    use DataType::*;
    let bucket = |bytes: &[u8]| ((murmur3(bytes) & i32::MAX as u32) % count.max(1)) as i32;
    Ok(match values.data_type() {
        Int32 | Int64 | Date32 | Time64(_) | Timestamp(TimeUnit::Microsecond, _) => {
            cast(values, &Int64)?.as_primitive::<Int64Type>().unary(|it| bucket(&it.to_le_bytes()))
        }
        Decimal128(..) => {
            values.as_primitive::<Decimal128Type>().unary(|it| bucket(&shortest_bytes(it)))
        }
        Utf8 | Binary | FixedSizeBinary(_) => {
            cast(values, &Binary)?.as_binary::<i32>().iter().map(|it| it.map(bucket)).collect()
        }
        _ => return Err(unsuited(values)),
    })
}

fn truncated(values: &ArrayRef, width: u32) -> Result<ArrayRef, ArrowError> {
    let floor = |value: i128| value.wrapping_sub(value.rem_euclid(width.max(1).into()));
    let width = width as usize;
    Ok(match values.data_type() {
        DataType::Int32 => {
            let numbers = values.as_primitive::<Int32Type>();
            Arc::new(numbers.unary::<_, Int32Type>(|it| floor(it.into()) as i32))
        }
        DataType::Int64 => {
            let numbers = values.as_primitive::<Int64Type>();
            Arc::new(numbers.unary::<_, Int64Type>(|it| floor(it.into()) as i64))
        }
        DataType::Decimal128(..) => {
            let numbers = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(floor);
            Arc::new(numbers.with_data_type(values.data_type().clone()))
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>().iter();
            Arc::new(texts.map(|it| it.map(|it| prefix(it, width))).collect::<StringArray>())
        }
        DataType::Binary => {
            let bytes = values.as_binary::<i32>().iter();
            Arc::new(
                bytes.map(|it| it.map(|it| &it[..width.min(it.len())])).collect::<BinaryArray>(),
            )
        }
        _ => return Err(unsuited(values)),
    })
}

/// At most the first `characters` of `text`.
pub(crate) fn prefix(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

/// The standard 32-bit function from the seed 0, which is not that of Spark's buckets.
pub(crate) fn murmur3(bytes: &[u8]) -> u32 {
    let scramble =
        |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, rest) = bytes.as_chunks();
    let mixed = words.iter().fold(0, |hash: u32, word| {
        let hash = hash ^ scramble(u32::from_le_bytes(*word));
        hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let tail = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
    let hash = mixed ^ scramble(tail) ^ bytes.len() as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// The examples are those of the appendix on hashing in Iceberg's specification.
    #[test]
    fn values_hash_as_the_specification_says() {
        assert_eq!(murmur3(&34i64.to_le_bytes()) as i32, 2017239379);
        assert_eq!(murmur3(&shortest_bytes(1420)) as i32, -500754589);
        assert_eq!(murmur3(b"iceberg") as i32, 1210000089);
        assert_eq!(murmur3(&[0, 1, 2, 3]) as i32, -188683207);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn a_day_is_in_the_month_that_the_calendar_has_it_in(day in -9_000_000..9_000_000) {
            let date = NaiveDate::from_epoch_days(day).unwrap();
            prop_assert_eq!(month_of(day), (date.year() - 1970) * 12 + date.month0() as i32);
        }
    }
}
