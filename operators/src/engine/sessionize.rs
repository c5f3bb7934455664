//! Numbers the sessions of each key.

use std::sync::Arc;

use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array};
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::TimeUnit;
use serde::Deserialize;

use crate::prelude::*;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Adds `session`, which starts at 0 for each key and rises after each longer gap.
#[derive(Deserialize)]
pub(super) struct Sessionize {
    gap_seconds: f64,
    #[serde(skip)]
    column: usize,
    #[serde(skip)]
    session: i64,
    #[serde(skip)]
    last: Option<i128>,
}

impl ReduceActor for Sessionize {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        let time = input.sort_by().first().ok_or("it needs `sort_by`, with the time first")?;
        self.column = input.schema().index_of(time)?;
        nanoseconds(&arrow_array::new_empty_array(input.schema().field(self.column).data_type()))
            .map_err(|error| format!("column `{time}` {error}"))?;
        if self.gap_seconds < 0.0 {
            return Err("`gap_seconds` must not be negative".into());
        }
        let mut fields = input.schema().fields().to_vec();
        fields.push(Field::new("session", DataType::Int64, false).into());
        Ok(Schema::new(fields))
    }

    fn on_rows(&mut self, _: &Key, rows: RecordBatch, out: &mut Output) -> Result<()> {
        let gap = (self.gap_seconds * NANOS_PER_SECOND as f64).round() as u128;
        let sessions = nanoseconds(rows.column(self.column))?.into_iter().map(|time| {
            let between = std::mem::replace(&mut self.last, time).zip(time);
            self.session +=
                i64::from(between.is_some_and(|(last, time)| last.abs_diff(time) > gap));
            self.session
        });
        let mut columns = rows.columns().to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(sessions)));
        out.emit(RecordBatch::try_new(out.schema(), columns)?)
    }

    fn on_group_end(&mut self, _: &Key, _: &mut Output) -> Result<()> {
        (self.session, self.last) = (0, None);
        Ok(())
    }
}

/// A number counts as seconds.
fn nanoseconds(times: &ArrayRef) -> Result<Vec<Option<i128>>> {
    let tick = match times.data_type() {
        DataType::Date32 => 86_400 * NANOS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Second, _) => NANOS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        number if number.is_numeric() => {
            let exact = CastOptions { safe: false, ..Default::default() };
            let scaled = cast_with_options(times, &DataType::Decimal128(38, 9), &exact)?;
            return Ok(scaled.as_primitive::<Decimal128Type>().iter().collect());
        }
        other => return Err(format!("is {other}, not a timestamp, a date or a number").into()),
    };
    let ticks = cast(times, &DataType::Int64)?;
    Ok(ticks.as_primitive::<Int64Type>().iter().map(|it| Some(i128::from(it?) * tick)).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(serde::Serialize, Deserialize)]
    struct Click {
        user: Option<u8>,
        at: i64,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_session_counts_the_long_gaps_before_it(
            clicks in prop::collection::vec((prop::option::of(0..3_u8), -20..20_i64), 0..40),
            gap in 0..6_i64,
        ) {
            let batch: Vec<_> = clicks.iter().map(|&(user, at)| Click { user, at }).collect();
            let trial = Trial::new().config(json!({ "gap_seconds": gap })).key_by(["user"]);
            let outcome = trial.sort_by(["at"]).reduce::<Sessionize>(batch_of(&batch).unwrap());
            let found: Vec<(Option<u8>, i64, usize)> = outcome.unwrap().rows().unwrap();
            let mut times = HashMap::<_, Vec<_>>::new();
            clicks.iter().for_each(|(user, at)| times.entry(user).or_default().push(*at));
            times.values_mut().for_each(|times| times.sort());
            prop_assert_eq!(found.len(), clicks.len());
            for (user, at, session) in found {
                let gaps = times[&user].windows(2).filter(|it| it[1] <= at && it[1] - it[0] > gap);
                prop_assert_eq!(session, gaps.count());
            }
        }
    }
}
