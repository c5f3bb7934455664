//! TeraSort's two operators: one makes random records, and one proves a sort right.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use batchctl_operators::arrow_array::{BinaryArray, StringArray};
use batchctl_operators::prelude::*;
use serde::{Deserialize, Serialize};

const BATCH_ROWS: u64 = 8192;

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Records of a 10-byte key and 90 characters. Each follows from its number, so a split that is
/// made again has the same records.
#[derive(Deserialize)]
struct Generate {
    records: u64,
    splits: u64,
}

impl SourceActor for Generate {
    type Split = Range<u64>;

    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema([("key", DataType::Binary), ("value", DataType::Utf8)]))
    }

    fn splits(&mut self) -> Result<Vec<Range<u64>>> {
        let start = |split| self.records * split / self.splits;
        Ok((0..self.splits).map(|split| start(split)..start(split + 1)).collect())
    }

    fn on_split(&mut self, split: Range<u64>, out: &mut Output) -> Result<()> {
        for start in split.clone().step_by(BATCH_ROWS as usize) {
            let numbers = start..split.end.min(start + BATCH_ROWS);
            let key = |number: u64| [hash(number), hash(!number)].map(u64::to_be_bytes).concat();
            let keys =
                BinaryArray::from_iter_values(numbers.clone().map(|it| key(it)[..10].to_vec()));
            let values =
                numbers.map(|it| format!("{it:010x}{}", format!("{:016x}", hash(it)).repeat(5)));
            let values = StringArray::from_iter_values(values);
            out.emit(RecordBatch::try_new(out.schema(), vec![Arc::new(keys), Arc::new(values)])?)?;
        }
        Ok(())
    }
}

/// Sums up the records of one task, so that SQL can compare the tasks.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Validate {
    task: u32,
    first: Option<Vec<u8>>,
    last: Option<Vec<u8>>,
    records: i64,
    out_of_order: i64,
    checksum: u64,
}

impl MapActor for Validate {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        self.task = input.partition().unwrap_or_default();
        Ok(schema([
            ("task", DataType::UInt32),
            ("first", DataType::Binary),
            ("last", DataType::Binary),
            ("records", DataType::Int64),
            ("out_of_order", DataType::Int64),
            ("checksum", DataType::UInt64),
        ]))
    }

    fn on_batch(&mut self, batch: RecordBatch, _: &mut Output) -> Result<()> {
        for (key, value) in rows::<(&[u8], &str)>(&batch)? {
            self.first.get_or_insert_with(|| key.to_vec());
            let before = self.last.replace(key.to_vec());
            self.out_of_order += i64::from(before.is_some_and(|before| before[..] > *key));
            self.records += 1;
            self.checksum ^= hash((key, value));
        }
        Ok(())
    }

    fn on_barrier(&mut self, out: &mut Output) -> Result<()> {
        if self.records == 0 { Ok(()) } else { out.push(self) }
    }
}

fn main() {
    Bundle::new().source::<Generate>("generate").map::<Validate>("validate").serve();
}
