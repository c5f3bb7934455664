//! Running an operator in a unit test.

use std::collections::BTreeMap;
use std::sync::mpsc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{Schema, SchemaRef, SortOptions};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use serde::Deserialize;
use serde_json::Value;

use crate::drivers::{Driver, Factory};
use crate::groups::GroupMarker;
use crate::protocol::{Frame, FromBundle, Open};
use crate::{
    CombineActor, Input, MapActor, Output, ReduceActor, Result, SourceActor, combining, drivers,
    typed,
};

/// Even a few rows come in several batches, to catch an operator that counts on getting one.
const SLICES: usize = 16;

/// Runs an operator on the calling thread as a task would, with no cluster.
///
/// Its methods are named as a step's keys. Each trait has an example.
#[derive(Debug, Clone, Default)]
#[must_use = "a trial does nothing until it is given an operator"]
pub struct Trial {
    open: Open,
    config: Option<Value>,
    descending: Vec<bool>,
    sides: Vec<RecordBatch>,
}

/// What an operator gave in a [`Trial`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// All of its rows, in order.
    pub batch: RecordBatch,
    /// What it counted.
    pub counters: BTreeMap<String, u64>,
    /// What it logged.
    pub logs: Vec<String>,
}

impl Outcome {
    /// Its rows, as [`rows`](crate::rows) reads them.
    pub fn rows<'de, T: Deserialize<'de>>(&'de self) -> Result<Vec<T>> {
        typed::rows(&self.batch)
    }
}

impl Trial {
    /// A step with no config, keys or side inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes an object, such as `json!({ "limit": 3 })`.
    pub fn config(self, config: Value) -> Self {
        Self { config: Some(config), ..self }
    }

    /// The columns that make a group.
    pub fn key_by<'a>(mut self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.open.key_by = columns.into_iter().map(str::to_lowercase).collect();
        self
    }

    /// The order within a group. A column may be followed by ` desc`.
    pub fn sort_by<'a>(mut self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        (self.open.sort_by, self.descending) = columns.into_iter().map(sort_column).unzip();
        self
    }

    /// Adds a side input.
    pub fn side(mut self, name: &str, rows: RecordBatch) -> Self {
        self.open.sides.push(name.to_lowercase());
        self.sides.push(rows);
        self
    }

    /// Runs a [`MapActor`] over `rows`.
    pub fn map<A: MapActor>(&self, rows: RecordBatch) -> Result<Outcome> {
        self.feed(drivers::map::<A>, &self.sorted(&rows)?, false)
    }

    /// Runs a [`ReduceActor`] over `rows`, which may be in any order.
    pub fn reduce<A: ReduceActor>(&self, rows: RecordBatch) -> Result<Outcome> {
        self.feed(drivers::reduce::<A>, &self.sorted(&rows)?, true)
    }

    /// Runs a [`CombineActor`] over each half of `rows`, and again over what that gave.
    pub fn combine<A: CombineActor>(&self, rows: RecordBatch) -> Result<Outcome> {
        let middle = rows.num_rows() / 2;
        let half = |at, length| self.feed(combining::combine::<A>, &rows.slice(at, length), false);
        let halves = [half(0, middle)?.batch, half(middle, rows.num_rows() - middle)?.batch];
        let partial = concat_batches(halves[0].schema_ref(), &halves)?;
        self.feed(combining::combine::<A>, &self.sorted(&partial)?, true)
    }

    /// Runs a [`SourceActor`] on each of its splits in turn.
    pub fn source<A: SourceActor>(&self) -> Result<Outcome> {
        self.run(drivers::source::<A>, Schema::empty().into(), false, |driver, _, out| {
            driver.splits()?.into_iter().try_for_each(|split| driver.on_split(split, out))
        })
    }

    fn feed(&self, factory: Factory, rows: &RecordBatch, grouped: bool) -> Result<Outcome> {
        self.run(factory, rows.schema(), grouped, |driver, input, out| {
            let mut marker = GroupMarker::new(input.schema(), input.key_columns()?)?;
            let step = rows.num_rows().div_ceil(SLICES).max(2);
            (0..rows.num_rows()).step_by(step).try_for_each(|at| {
                let slice = rows.slice(at, step.min(rows.num_rows() - at));
                driver.on_rows(if grouped { marker.mark(&slice)? } else { slice }, out)
            })
        })
    }

    fn run(
        &self,
        factory: Factory,
        schema: SchemaRef,
        grouped: bool,
        work: impl FnOnce(&mut dyn Driver, &Input, &mut Output) -> Result<()>,
    ) -> Result<Outcome> {
        let config =
            self.config.clone().map(serde_json::from_value).transpose()?.unwrap_or_default();
        let open = Open { config, grouped, partition: Some(0), ..self.open.clone() };
        let input = Input { open, schema, sides: self.sides.clone() };
        let ((mut driver, schema), (sender, sent)) = (factory(&input)?, mpsc::channel());
        let sink = move |frame| sender.send(frame).map_err(|_| "the trial has ended".into());
        let mut out = Output::new(schema, Box::new(sink));
        work(&mut *driver, &input, &mut out)?;
        driver.on_end(&mut out)?;
        let (declared, counters) = (out.schema(), out.finish()?);
        let (mut batches, mut logs) = (Vec::new(), Vec::new());
        for frame in sent {
            match frame {
                Frame::Rows(batch) => batches.push(batch),
                Frame::Message(FromBundle::Log { line }) => logs.push(line),
                Frame::Message(_) => {}
            }
        }
        let schema = batches.first().map_or(declared, RecordBatch::schema);
        Ok(Outcome { batch: concat_batches(&schema, &batches)?, counters, logs })
    }

    fn sorted(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let keys = self.open.key_by.iter().map(|name| (name, &false));
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, &descending) in keys.chain(self.open.sort_by.iter().zip(&self.descending)) {
            let column = rows.column(typed::find(rows.schema_ref(), name)?);
            let options = SortOptions { descending, nulls_first: descending };
            fields.push(SortField::new_with_options(column.data_type().clone(), options));
            columns.push(column.clone());
        }
        if columns.is_empty() {
            return Ok(rows.clone());
        }
        let keys = RowConverter::new(fields)?.convert_columns(&columns)?;
        let mut order: Vec<_> = (0..rows.num_rows() as u64).collect();
        order.sort_by_key(|row| keys.row(*row as usize));
        Ok(take_record_batch(rows, &UInt64Array::from(order))?)
    }
}

/// The column that an entry of `sort_by` names, and whether it is descending.
pub fn sort_column(entry: &str) -> (String, bool) {
    let entry = entry.trim().to_lowercase();
    match entry.rsplit_once(char::is_whitespace) {
        Some((name, order @ ("asc" | "desc"))) => (name.trim().to_owned(), order == "desc"),
        _ => (entry, false),
    }
}
