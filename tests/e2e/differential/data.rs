//! Small Parquet tables full of awkward values. All have the columns that `queries` expects.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, DictionaryArray, Float64Array,
    Int32Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Each table with the number of rows in each of its files.
const TABLES: &[(&str, &[i64])] =
    &[("a", &[110, 70, 95, 25]), ("b", &[75, 0, 45]), ("c", &[12]), ("e", &[0, 0])];

const ROWS_PER_GROUP: usize = 32;

/// A string view holds up to 12 bytes inline, so these lie on both sides of that length.
const WORDS: &[&str] = &[
    "",
    " ",
    "ash",
    "Ash",
    "birch",
    "cedar",
    "elm",
    "twelve bytes",
    "twelve bytes+",
    "a long shared prefix, then one",
    "a long shared prefix, then two",
    "żółw",
    "日本語の長い文字列",
    "🌲",
];

/// 2024-01-01, in days since the epoch.
const FIRST_DAY: i32 = 19_723;
const MICROS_PER_HOUR: i64 = 3_600_000_000;

/// Writes tables `a`, `b`, `c` and the empty `e` as `dir/<table>/<n>.parquet`.
pub fn write_tables(dir: &Path, seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    for (table, files) in TABLES {
        let folder = dir.join(table);
        fs::create_dir_all(&folder).unwrap();
        let mut first_id = 0;
        for (n, rows) in files.iter().enumerate() {
            let batch = batch(&mut rng, first_id..first_id + rows);
            write_file(&folder.join(format!("{n}.parquet")), &batch);
            first_id += rows;
        }
    }
}

fn write_file(path: &Path, batch: &RecordBatch) {
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(ROWS_PER_GROUP)).build();
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn batch(rng: &mut StdRng, ids: Range<i64>) -> RecordBatch {
    let rows = ids.clone().count();
    let k = Int64Array::from(nullable(rng, rows, skewed_key));
    let j = Int32Array::from(nullable(rng, rows, |rng| rng.random_range(-3..25)));
    let s = StringArray::from(nullable(rng, rows, word));
    let price = Decimal128Array::from(nullable(rng, rows, |rng| rng.random_range(-20..80) * 35));
    let f = Float64Array::from(nullable(rng, rows, quarters));
    let dt = Date32Array::from(nullable(rng, rows, |rng| FIRST_DAY + rng.random_range(0..60)));
    let ts = TimestampMicrosecondArray::from(nullable(rng, rows, timestamp));
    let flag = BooleanArray::from(nullable(rng, rows, |rng| rng.random_bool(0.6)));
    let xs = ListArray::from_iter_primitive::<Int64Type, _, _>(nullable(rng, rows, list));
    let columns: [(&str, ArrayRef, bool); 12] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids)), false),
        ("k", Arc::new(k), true),
        ("j", Arc::new(j), true),
        ("s", Arc::new(s), true),
        ("price", Arc::new(price.with_precision_and_scale(10, 2).unwrap()), true),
        ("f", Arc::new(f), true),
        ("dt", Arc::new(dt), true),
        ("ts", Arc::new(ts), true),
        ("flag", Arc::new(flag), true),
        ("tag", Arc::new(tags(rng, rows)), true),
        ("xs", Arc::new(xs), true),
        ("st", Arc::new(structs(rng, rows)), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn nullable<T>(rng: &mut StdRng, rows: usize, value: impl Fn(&mut StdRng) -> T) -> Vec<Option<T>> {
    (0..rows).map(|_| rng.random_ratio(7, 8).then(|| value(rng))).collect()
}

fn skewed_key(rng: &mut StdRng) -> i64 {
    if rng.random_ratio(1, 4) { 7 } else { rng.random_range(0..30) }
}

fn word(rng: &mut StdRng) -> &'static str {
    WORDS.choose(rng).unwrap()
}

/// Sums of these are exact, and so the same in any order.
fn quarters(rng: &mut StdRng) -> f64 {
    f64::from(rng.random_range(-20..60)) / 4.0
}

fn timestamp(rng: &mut StdRng) -> i64 {
    let hours = i64::from(FIRST_DAY) * 24 + rng.random_range(0..72);
    hours * MICROS_PER_HOUR + rng.random_range(0..2)
}

fn list(rng: &mut StdRng) -> Vec<Option<i64>> {
    let length = rng.random_range(0..4);
    nullable(rng, length, |rng| rng.random_range(5..9))
}

/// Each file draws its own words, so one code means different strings in different files.
fn tags(rng: &mut StdRng, rows: usize) -> DictionaryArray<Int32Type> {
    let words: Vec<_> = WORDS.choose_multiple(rng, 8).copied().collect();
    nullable(rng, rows, |rng| *words.choose(rng).unwrap()).into_iter().collect()
}

fn structs(rng: &mut StdRng, rows: usize) -> StructArray {
    let fields =
        vec![Field::new("n", DataType::Int64, true), Field::new("w", DataType::Utf8, true)];
    let n = Int64Array::from(nullable(rng, rows, |rng| rng.random_range(4..9)));
    let w = StringArray::from(nullable(rng, rows, word));
    let present = (0..rows).map(|_| rng.random_ratio(7, 8)).collect();
    StructArray::new(fields.into(), vec![Arc::new(n), Arc::new(w)], Some(present))
}
