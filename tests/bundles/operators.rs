//! The operators that the tests and the benchmark submit.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use batchctl_operators::arrow_array::{Int64Array, StringArray};
use batchctl_operators::prelude::*;
use rustix::process::{Signal, getpid, kill_process};
use serde::Deserialize;

/// Passes its rows on. It says which process it is in, and misbehaves as told.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pass {
    fault: String,
    /// In this partition alone.
    partition: Option<u32>,
    /// Only if this file exists, which it then removes.
    once: Option<PathBuf>,
    /// Where to write its process id before the fault.
    pid_file: Option<PathBuf>,
}

impl MapActor for Pass {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        if self.partition.is_some_and(|only| input.partition() != Some(only)) {
            self.fault.clear();
        }
        Ok(input.schema().clone())
    }

    fn on_batch(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        out.count("rows", batch.num_rows() as u64);
        if self.fault.is_empty()
            || self.once.as_ref().is_some_and(|it| std::fs::remove_file(it).is_err())
        {
            return out.emit(batch);
        }
        self.pid_file
            .iter()
            .try_for_each(|file| std::fs::write(file, std::process::id().to_string()))?;
        println!("last words");
        match self.fault.as_str() {
            "panic" => panic!("on purpose"),
            // Rust's own handler takes the first.
            "segfault" => loop {
                kill_process(getpid(), Signal::SEGV)?;
            },
            "exit" => std::process::exit(0),
            "hang" => loop {
                std::thread::park();
            },
            "slow" => (0..10).for_each(|_| {
                std::thread::sleep(Duration::from_millis(400));
                out.log("still working");
            }),
            "schema" => return out.emit(batch.project(&[0, 0])?),
            other => return Err(other.into()),
        }
        out.emit(batch)
    }

    fn on_barrier(&mut self, out: &mut Output) -> Result<()> {
        out.log(format_args!("process {}", std::process::id()));
        Ok(())
    }
}

/// Adds a key that is different each time it runs.
#[derive(Deserialize)]
struct Scatter;

impl MapActor for Scatter {
    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema([("id", DataType::Int64), ("k", DataType::Int64)]))
    }

    fn on_batch(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        column::<i64>(&batch, "id")?
            .into_iter()
            .try_for_each(|id| out.push((id, rand::random_range(0..53))))
    }
}

/// Gives back the ids of each group.
#[derive(Deserialize)]
struct Ids;

impl ReduceActor for Ids {
    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema([("id", DataType::Int64)]))
    }

    fn on_rows(&mut self, _: &Key, rows: RecordBatch, out: &mut Output) -> Result<()> {
        out.emit(rows.project(&[rows.schema().index_of("id")?])?)
    }
}

/// Adds up, as far as a limit.
#[derive(Deserialize)]
struct Add {
    limit: i64,
}

impl CombineActor for Add {
    type Value = i64;

    fn combine(&mut self, total: &mut i64, next: i64) -> Result<()> {
        *total += next;
        if *total > self.limit { Err("over the limit".into()) } else { Ok(()) }
    }
}

/// Counts each word's rows, with no combiner.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tally {
    rows: usize,
}

impl ReduceActor for Tally {
    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema([("word", DataType::Utf8), ("n", DataType::Int64)]))
    }

    fn on_rows(&mut self, _: &Key, rows: RecordBatch, _: &mut Output) -> Result<()> {
        self.rows += rows.num_rows();
        Ok(())
    }

    fn on_group_end(&mut self, key: &Key, out: &mut Output) -> Result<()> {
        out.push((key.get::<&str>("word")?, std::mem::take(&mut self.rows)))
    }
}

/// For each group: its rows, how often `id` fell, and the bytes of `text`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Measure {
    rows: i64,
    last: Option<i64>,
    falls: i64,
    bytes: i64,
}

impl ReduceActor for Measure {
    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema(["rows", "falls", "bytes"].map(|name| (name, DataType::Int64))))
    }

    fn on_rows(&mut self, _: &Key, batch: RecordBatch, _: &mut Output) -> Result<()> {
        for (id, text) in
            column::<i64>(&batch, "id")?.into_iter().zip(column::<&str>(&batch, "text")?)
        {
            self.falls += i64::from(self.last.replace(id) > Some(id));
            (self.rows, self.bytes) = (self.rows + 1, self.bytes + text.len() as i64);
        }
        Ok(())
    }

    fn on_group_end(&mut self, _: &Key, out: &mut Output) -> Result<()> {
        let Self { rows, falls, bytes, .. } = std::mem::take(self);
        out.push((rows, falls, bytes))
    }
}

/// Rows of `width` bytes, whose ids are dealt out among the splits.
#[derive(Deserialize)]
struct Wide {
    rows: i64,
    width: usize,
    splits: i64,
}

impl SourceActor for Wide {
    type Split = i64;

    fn open(&mut self, _: &Input) -> Result<Schema> {
        Ok(schema([("id", DataType::Int64), ("k", DataType::Int64), ("text", DataType::Utf8)]))
    }

    fn splits(&mut self) -> Result<Vec<i64>> {
        Ok((0..self.splits).collect())
    }

    fn on_split(&mut self, split: i64, out: &mut Output) -> Result<()> {
        let mut ids: Vec<_> = (split..self.rows).step_by(self.splits as usize).collect();
        ids.reverse();
        let letters: String = (0..4 << 20).map(|_| rand::random_range('0'..='z')).collect();
        for ids in ids.chunks((1 << 20) / self.width + 1) {
            let text =
                |_| &letters[rand::random_range(0..letters.len() - self.width)..][..self.width];
            let texts = StringArray::from_iter_values(ids.iter().map(text));
            let (keys, ids) =
                (Int64Array::from_value(0, ids.len()), Int64Array::from(ids.to_vec()));
            out.emit(RecordBatch::try_new(
                out.schema(),
                vec![Arc::new(ids), Arc::new(keys), Arc::new(texts)],
            )?)?;
        }
        Ok(())
    }
}

/// Looks each id up in the side input `names`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lookup {
    names: HashMap<i64, String>,
}

impl MapActor for Lookup {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        self.names = rows(input.side("names")?)?.into_iter().collect();
        Ok(schema([("id", DataType::Int64), ("FullName", DataType::Utf8)]))
    }

    fn on_batch(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        column::<i64>(&batch, "id")?
            .into_iter()
            .try_for_each(|id| out.push((id, self.names.get(&id))))
    }
}

fn main() {
    Bundle::new()
        .map::<Pass>("pass")
        .map::<Scatter>("scatter")
        .map::<Lookup>("lookup")
        .combine::<Add>("add")
        .reduce::<Ids>("ids")
        .reduce::<Measure>("measure")
        .reduce::<Tally>("tally")
        .source::<Wide>("wide")
        .serve();
}
