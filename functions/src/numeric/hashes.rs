//! Digests of bytes, and Spark's own hashes of any values, bit for bit.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use datafusion::common::{Result, internal_err};
use sha2::Digest;

use crate::binding::{Input, Readable, Registry};
use crate::types::{self, BIGINT, BINARY, BOOLEAN, DOUBLE, FLOAT, INT, SMALLINT, STRING, TINYINT};

const SEED: u64 = 42;

/// A decimal of so many digits is hashed as a BIGINT, and a longer one as bytes.
const DIGITS_OF_BIGINT: u8 = 18;

pub(super) fn register(registry: &mut Registry) {
    registry.plain("md5", &[BINARY], STRING, |input| input.map(digest::<md5::Md5>));
    registry.plain("sha1 sha", &[BINARY], STRING, |input| input.map(digest::<sha1::Sha1>));
    registry.plain("sha2", &[BINARY, INT], STRING, |input| {
        input.map2(|bytes: &[u8], bits: i32| match bits {
            224 => Some(digest::<sha2::Sha224>(bytes)),
            0 | 256 => Some(digest::<sha2::Sha256>(bytes)),
            384 => Some(digest::<sha2::Sha384>(bytes)),
            512 => Some(digest::<sha2::Sha512>(bytes)),
            _ => None,
        })
    });
    registry.plain("crc32", &[BINARY], BIGINT, |input| {
        input.map(|bytes: &[u8]| i64::from(crc32fast::hash(bytes)))
    });
    registry.kernel("hash", |input| {
        let hashes = hash_rows::<Murmur3>(input)?;
        input.build(|row| hashes[row] as i32)
    });
    registry.kernel("xxhash64", |input| {
        let hashes = hash_rows::<XxHash64>(input)?;
        input.build(|row| hashes[row] as i64)
    });
    registry.function("hash xxhash64", |call| {
        call.expect_count(1..)?;
        let values = call.take_all();
        let has_no_hash = |it: &DataType| {
            use DataType::{Decimal256, Map, Time32, Time64, Union};
            matches!(it, Map(..) | Decimal256(..) | Time32(_) | Time64(_) | Union(..))
                || *it == types::CALENDAR_INTERVAL
                || types::is_variant(it)
        };
        match values.iter().find(|it| types::contains(&it.data_type, &has_no_hash)) {
            Some(value) => {
                call.wrong_type(value, "values with no map, variant, time or mixed interval")
            }
            None => call.kernel(call.name, values, if call.name == "hash" { INT } else { BIGINT }),
        }
    });
}

fn digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

trait Algorithm: 'static {
    fn hash(bytes: &[u8], seed: u64) -> u64;
}

struct XxHash64;

impl Algorithm for XxHash64 {
    #[inline]
    fn hash(bytes: &[u8], seed: u64) -> u64 {
        twox_hash::XxHash64::oneshot(seed, bytes)
    }
}

/// Murmur3 of 32 bits, but that Spark takes each of the last bytes for a whole word, with its sign.
struct Murmur3;

impl Algorithm for Murmur3 {
    #[inline]
    fn hash(bytes: &[u8], seed: u64) -> u64 {
        let (words, last) = bytes.as_chunks::<4>();
        let words = words.iter().map(|it| u32::from_le_bytes(*it));
        let mix = |hash: u32, word: u32| {
            let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
            (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        };
        let hash = words.chain(last.iter().map(|it| *it as i8 as u32)).fold(seed as u32, mix);
        let hash = hash ^ bytes.len() as u32;
        let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        (hash ^ hash >> 16).into()
    }
}

/// For a whole number of words, it is the usual Murmur3.
pub(crate) fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    Murmur3::hash(bytes, seed.into()) as u32
}

/// The hash of each value is the seed for the next.
fn hash_rows<A: Algorithm>(input: &Input) -> Result<Vec<u64>> {
    let mut hashes = vec![SEED; input.rows];
    for argument in &input.arguments {
        let hasher = hasher::<A>(&argument.values)?;
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = hasher(if argument.is_constant { 0 } else { row }, *hash);
        }
    }
    Ok(hashes)
}

/// Takes a row and a seed. A NULL leaves the seed as it is.
type Hasher = Box<dyn Fn(usize, u64) -> u64>;

fn hasher<A: Algorithm>(array: &ArrayRef) -> Result<Hasher> {
    fn of(array: &ArrayRef, hash: impl Fn(usize, u64) -> u64 + 'static) -> Hasher {
        match array.nulls().cloned() {
            Some(nulls) => {
                Box::new(move |row, seed| if nulls.is_null(row) { seed } else { hash(row, seed) })
            }
            None => Box::new(hash),
        }
    }
    Ok(match *array.data_type() {
        DataType::Null => Box::new(|_, seed| seed),
        BOOLEAN | TINYINT | SMALLINT => hasher::<A>(&cast(array, &INT)?)?,
        // All zeros have one hash, and so do all NaNs.
        FLOAT => {
            let bits = |it: f32| if it.is_nan() { f32::NAN } else { it + 0.0 }.to_bits() as i32;
            let bits = array.as_primitive::<Float32Type>().unary::<_, Int32Type>(bits);
            hasher::<A>(&(Arc::new(bits) as ArrayRef))?
        }
        DOUBLE => {
            let bits = |it: f64| if it.is_nan() { f64::NAN } else { it + 0.0 }.to_bits() as i64;
            let bits = array.as_primitive::<Float64Type>().unary::<_, Int64Type>(bits);
            hasher::<A>(&(Arc::new(bits) as ArrayRef))?
        }
        DataType::Decimal128(precision, _) => {
            let values = array.as_primitive::<Decimal128Type>().values().clone();
            of(array, move |row, seed| match values[row] {
                value if precision <= DIGITS_OF_BIGINT => A::hash(&value.to_le_bytes()[..8], seed),
                value => {
                    let sign_bits = (value ^ value >> 127).leading_zeros() as usize;
                    A::hash(&value.to_be_bytes()[(sign_bits - 1) / 8..], seed)
                }
            })
        }
        STRING => {
            let values = array.as_string_view().clone();
            of(array, move |row, seed| A::hash(values.value(row).as_bytes(), seed))
        }
        BINARY => {
            let values = array.as_binary::<i32>().clone();
            of(array, move |row, seed| A::hash(values.value(row), seed))
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let (offsets, element) = (lists.offsets().clone(), hasher::<A>(lists.values())?);
            of(array, move |row, seed| {
                (offsets[row]..offsets[row + 1]).fold(seed, |seed, it| element(it as usize, seed))
            })
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(hasher::<A>);
            let fields = fields.collect::<Result<Vec<_>>>()?;
            of(array, move |row, seed| fields.iter().fold(seed, |seed, field| field(row, seed)))
        }
        _ => match (i32::values(array), i64::values(array)) {
            (Some(values), _) => {
                of(array, move |row, seed| A::hash(&values[row].to_le_bytes(), seed))
            }
            (_, Some(values)) => {
                of(array, move |row, seed| A::hash(&values[row].to_le_bytes(), seed))
            }
            _ => return internal_err!("{} has no hash", array.data_type()),
        },
    })
}
