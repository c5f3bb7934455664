//! What an author meets, through the test kit.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_operators::arrow_array::{ArrayRef, IntervalYearMonthArray, TimestampSecondArray};
use batchctl_operators::prelude::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Pair {
    key: Option<String>,
    value: i64,
}

fn pairs(pairs: &[(Option<String>, i64)]) -> RecordBatch {
    let pairs: Vec<_> = pairs.iter().cloned().map(|(key, value)| Pair { key, value }).collect();
    batch_of(&pairs).unwrap()
}

#[derive(Deserialize)]
struct Sum;

impl CombineActor for Sum {
    type Value = i64;

    fn combine(&mut self, total: &mut i64, next: i64) -> Result<()> {
        *total += next;
        Ok(())
    }
}

/// Passes values on by `push` and by `emit` in turn, or makes the mistake that it is told to.
#[derive(Deserialize)]
struct Echo {
    #[serde(default)]
    mistake: String,
}

impl MapActor for Echo {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        match self.mistake.as_str() {
            "type" => drop(input.expect_column::<f64>("value")?),
            "column" => drop(input.expect_column::<i64>("valeu")?),
            "side" => drop(input.side("rates")?),
            _ => input.expect::<Pair>()?,
        }
        Ok(schema([("value", DataType::Int64)]))
    }

    fn on_batch(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        match self.mistake.as_str() {
            "batch" => return out.emit(batch),
            "field" => return out.push(Pair { key: None, value: 1 }),
            "tuple" => return out.push((1, 2)),
            "null" => drop(column::<&str>(&batch, "key")?),
            _ => {}
        }
        for (row, value) in column::<i64>(&batch, "Value")?.into_iter().enumerate() {
            match value % 3 {
                0 => out.emit(batch.project(&[1])?.slice(row, 1))?,
                // A slice is not taken by the builder of flat rows.
                _ if value == 8 => out.push(&[value][..])?,
                _ => out.push((value,))?,
            }
        }
        Ok(())
    }
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    for (config, words) in [
        (json!({ "mistake": "type" }), "column `value` is Int64, not Float64"),
        (json!({ "mistake": "column" }), "no column `valeu`; there are key, value"),
        (json!({ "mistake": "side" }), "side_inputs = [\"rates\"]"),
        (json!({ "mistake": "batch" }), "but it declared (value: Int64)"),
        (json!({ "mistake": "field" }), "the field `key`"),
        (json!({ "mistake": "tuple" }), "2 values for 1 columns"),
        (json!({ "mistake": "null" }), "column `key`"),
        (json!({ "mistak": "" }), "no key `mistak`"),
        (json!({ "mistake": 1 }), "mistake: invalid type"),
    ] {
        let error = Trial::new().config(config).map::<Echo>(pairs(&[(None, 1)])).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    let error = Trial::new().config(json!({ "n": 1 })).key_by(["key"]).combine::<Sum>(pairs(&[]));
    assert!(error.unwrap_err().to_string().contains("no key `n`"));
}

#[test]
fn a_field_finds_its_column_in_any_case() {
    #[derive(Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Loud {
        value: Option<i64>,
    }
    assert_eq!(rows::<Loud>(&pairs(&[(None, 7)])).unwrap()[0].value, Some(7));
}

#[test]
fn a_combiner_with_more_keys_than_its_table_holds_loses_none() {
    #[derive(Serialize, Deserialize)]
    struct Number {
        key: i32,
        value: i64,
    }
    const KEYS: i32 = 1_150_000;
    let twice: Vec<_> = (0..2 * KEYS).map(|n| Number { key: n % KEYS, value: 1 }).collect();
    let outcome = Trial::new().key_by(["key"]).combine::<Sum>(batch_of(&twice).unwrap()).unwrap();
    assert!(outcome.rows::<(i32, i64)>().unwrap().into_iter().eq((0..KEYS).map(|key| (key, 2))));
}

#[test]
fn a_zoned_timestamp_reads_in_utc_and_an_interval_may_be_left_out() {
    #[derive(Deserialize)]
    struct Visit {
        at: String,
    }
    #[derive(Deserialize)]
    struct Stay {
        #[serde(rename = "months")]
        _months: Option<i32>,
    }
    let at = TimestampSecondArray::from(vec![60]).with_timezone("+09:00");
    let months = IntervalYearMonthArray::from(vec![3]);
    let columns: [(_, ArrayRef); 2] = [("months", Arc::new(months)), ("at", Arc::new(at))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    assert_eq!(rows::<Visit>(&batch).unwrap()[0].at, "1970-01-01T00:01:00Z");
    assert_eq!(column::<i64>(&batch, "at").unwrap(), [60]);
    assert!(rows::<Stay>(&batch).is_err() && rows::<(Option<i32>, i64)>(&batch).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn rows_keep_their_order_however_they_are_given(values in prop::collection::vec(0..9_i64, 0..200)) {
        let input: Vec<_> = values.iter().map(|value| (None, *value)).collect();
        let outcome = Trial::new().map::<Echo>(pairs(&input)).unwrap();
        prop_assert_eq!(column::<i64>(&outcome.batch, "value").unwrap(), values);
    }

    #[test]
    fn a_combiner_gives_each_key_once(
        input in prop::collection::vec((prop::option::of("(x{14})?[a\\x00]{0,3}"), -9..9_i64), 0..100),
    ) {
        let mut sums = BTreeMap::<_, i64>::new();
        input.iter().for_each(|(key, value)| *sums.entry(key.clone()).or_default() += value);
        let outcome = Trial::new().key_by(["key"]).combine::<Sum>(pairs(&input)).unwrap();
        let mut found: Vec<(Option<String>, i64)> = outcome.rows().unwrap();
        found.sort();
        prop_assert_eq!(found, sums.into_iter().collect::<Vec<_>>());
    }
}
