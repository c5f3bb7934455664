//! Where an operator's rows, counts and log lines go.

use std::collections::BTreeMap;
use std::fmt::Display;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use arrow_select::concat::concat_batches;
use serde::Serialize;
use serde_arrow::ArrayBuilder;
use serde_json::Value;

use crate::protocol::{Frame, FromBundle};
use crate::{Result, plain};

pub(crate) const BATCH_ROWS: usize = 8192;

/// Rows are sent in batches of about this size, as far as their size can be told beforehand.
const BATCH_BYTES: usize = 1 << 20;

/// Of pushed rows, whose width is not known until they are built.
const FIRST_BATCH_ROWS: usize = 16;

/// Takes frames, and blocks while the next step is behind.
pub(crate) type Sink = Box<dyn FnMut(Frame<FromBundle>) -> Result<()>>;

/// Takes an operator's rows, and passes them on in order.
///
/// [`emit`](Self::emit) and [`push`](Self::push) wait while the next step is behind, and fail
/// once the task has been stopped. Return that error.
pub struct Output {
    schema: SchemaRef,
    sink: Sink,
    /// Made on first use, since not every schema can be built row by row.
    builder: Option<ArrayBuilder>,
    pushed: usize,
    push_limit: usize,
    /// Batches too small to send alone, all of one schema.
    small: Vec<RecordBatch>,
    small_rows: usize,
    small_bytes: usize,
    counters: BTreeMap<String, u64>,
}

impl Output {
    pub(crate) fn new(schema: Schema, sink: Sink) -> Self {
        let (builder, pushed, small, small_rows, small_bytes, counters) = Default::default();
        let (schema, push_limit) = (schema.into(), FIRST_BATCH_ROWS);
        Self { schema, sink, builder, pushed, push_limit, small, small_rows, small_bytes, counters }
    }

    /// The schema that `open` gave, for making batches.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Adds a batch of any size. Its columns must have the names and types of the schema.
    pub fn emit(&mut self, batch: RecordBatch) -> Result<()> {
        self.send_pushed()?;
        if self.small.first().is_none_or(|first| first.schema_ref() != batch.schema_ref()) {
            plain::check_output(&self.schema, batch.schema_ref())?;
            self.send_small()?;
        }
        let (rows, bytes) = (batch.num_rows(), bytes_of(&batch));
        if rows >= BATCH_ROWS / 4 || bytes >= BATCH_BYTES / 4 {
            self.send_small()?;
            let step =
                rows.div_ceil(bytes.div_ceil(4 * BATCH_BYTES).max(1)).clamp(1, 8 * BATCH_ROWS);
            let mut slices = (0..rows).step_by(step).map(|at| batch.slice(at, step.min(rows - at)));
            return slices.try_for_each(|slice| (self.sink)(Frame::Rows(slice)));
        }
        self.small.extend((rows > 0).then_some(batch));
        (self.small_rows, self.small_bytes) = (self.small_rows + rows, self.small_bytes + bytes);
        match self.small_rows >= BATCH_ROWS || self.small_bytes >= BATCH_BYTES {
            true => self.send_small(),
            false => Ok(()),
        }
    }

    /// Adds one row: a struct whose fields are named as the columns, or a tuple in their order.
    pub fn push(&mut self, row: impl Serialize) -> Result<()> {
        if self.pushed == 0 {
            self.send_small()?;
            self.check_shape(&row)?;
        }
        let builder = match &mut self.builder {
            Some(builder) => builder,
            none => none.insert(ArrayBuilder::from_arrow(self.schema.fields())?),
        };
        builder.push(row)?;
        self.pushed += 1;
        if self.pushed >= self.push_limit { self.send_pushed() } else { Ok(()) }
    }

    /// Adds to a counter that `batchctl status` shows. Attempts that fail are not counted.
    pub fn count(&mut self, name: &str, amount: u64) {
        match self.counters.get_mut(name) {
            Some(count) => *count = count.saturating_add(amount),
            None => drop(self.counters.insert(name.to_owned(), amount)),
        }
    }

    /// Writes a line for `batchctl logs`. It also shows that a slow operator has not hung.
    pub fn log(&mut self, line: impl Display) {
        // If the task has been stopped, the next row or the end will say so.
        (self.sink)(Frame::Message(FromBundle::Log { line: line.to_string() })).ok();
    }

    /// Sends what is left, and gives the counters.
    pub(crate) fn finish(mut self) -> Result<BTreeMap<String, u64>> {
        self.send_pushed()?;
        self.send_small()?;
        Ok(self.counters)
    }

    /// The builder would drop a field that the schema lacks, and say nothing.
    fn check_shape(&self, row: &impl Serialize) -> Result<()> {
        let columns = self.schema.fields().len();
        match serde_json::to_value(row) {
            Ok(Value::Array(values)) if values.len() != columns => {
                Err(format!("a row has {} values for {columns} columns", values.len()).into())
            }
            Ok(Value::Object(fields)) => {
                let extra = fields.keys().find(|name| self.schema.index_of(name).is_err());
                extra.map_or(Ok(()), |name| {
                    Err(format!("a row has the field `{name}`, which its schema lacks").into())
                })
            }
            _ => Ok(()),
        }
    }

    fn send_pushed(&mut self) -> Result<()> {
        let Some(builder) = self.builder.as_mut().filter(|_| self.pushed > 0) else {
            return Ok(());
        };
        let batch = builder.to_record_batch()?;
        let fitting = BATCH_BYTES * std::mem::take(&mut self.pushed) / bytes_of(&batch).max(1);
        self.push_limit = fitting.clamp(1, BATCH_ROWS).min(8 * self.push_limit);
        builder.reserve(self.push_limit);
        (self.sink)(Frame::Rows(batch))
    }

    fn send_small(&mut self) -> Result<()> {
        let Some(first) = self.small.first() else { return Ok(()) };
        let batch = concat_batches(first.schema_ref(), &self.small)?;
        (self.small, self.small_rows, self.small_bytes) = Default::default();
        (self.sink)(Frame::Rows(batch))
    }
}

/// Leaves out what a slice shares with the rest of its batch.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    let columns = batch.columns().iter().map(|column| column.to_data());
    columns.map(|it| it.get_slice_memory_size().unwrap_or(it.get_buffer_memory_size())).sum()
}
