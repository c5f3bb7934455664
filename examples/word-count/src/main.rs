use batchctl_operators::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Split;

impl MapActor for Split {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        input.expect_column::<&str>("text")?;
        Ok(schema([("word", DataType::Utf8), ("n", DataType::Int64)]))
    }

    fn on_batch(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        let lines = column::<Option<&str>>(&batch, "text")?;
        let mut words = lines.into_iter().flatten().flat_map(str::split_ascii_whitespace);
        words.try_for_each(|word| out.push((word, 1)))
    }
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

fn main() {
    Bundle::new().map::<Split>("split").combine::<Sum>("sum").serve();
}
