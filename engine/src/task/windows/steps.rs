//! A chain of steps, each of which adds a column to the rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, Schema};
use batchctl_functions::{Ends, Running};
use batchctl_shuffle_service::{BatchQueue, SpillSpace};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::error::to_datafusion;
use crate::physical::{Expression, evaluate_all};
use crate::task::memory::ShuffleMemory;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Where a frame that starts with its partition ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameEnd {
    Row,
    Peers,
    Partition,
}

/// The columns that say where partitions and peers end. They follow those of the input.
#[derive(Clone, Copy)]
pub(super) struct Marks(usize);

impl Marks {
    pub(super) fn partitions(self, batch: &RecordBatch) -> &BooleanBuffer {
        batch.column(self.0).as_boolean().values()
    }

    pub(super) fn peers(self, batch: &RecordBatch) -> &BooleanBuffer {
        batch.column(self.0 + 1).as_boolean().values()
    }

    fn frames(self, end: FrameEnd, batch: &RecordBatch) -> BooleanBuffer {
        match end {
            FrameEnd::Row => BooleanBuffer::new_set(batch.num_rows()),
            FrameEnd::Peers => self.peers(batch).clone(),
            FrameEnd::Partition => self.partitions(batch).clone(),
        }
    }
}

/// A step that needs later rows. It is given a batch only when it has none to give, and the last
/// batch ends a partition, after which nothing waits.
pub(super) trait Delayed: Send + 'static {
    fn push(&mut self, batch: RecordBatch) -> Result<()>;

    fn pop(&mut self) -> Result<Option<RecordBatch>>;
}

pub(super) fn with_column(batch: RecordBatch, column: ArrayRef) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    let field = Arc::new(Field::new("", column.data_type().clone(), true));
    let fields: Vec<_> = schema.fields().iter().cloned().chain([field]).collect();
    columns.push(column);
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// Each method that adds a step gives the index of its column.
pub(super) struct Steps {
    rows: Batches,
    pub marks: Marks,
    width: usize,
    context: Arc<TaskContext>,
    spill: SpillSpace,
}

impl Steps {
    /// `rows` have `width` columns before their marks.
    pub(super) fn new(
        rows: Batches,
        width: usize,
        context: Arc<TaskContext>,
        spill: SpillSpace,
    ) -> Self {
        Self { rows, marks: Marks(width), width: width + 2, context, spill }
    }

    pub(super) fn finish(self) -> Batches {
        self.rows
    }

    fn add(&mut self, step: impl FnOnce(Batches) -> Batches) -> usize {
        self.rows = step(std::mem::replace(&mut self.rows, stream::empty().boxed()));
        self.width += 1;
        self.width - 1
    }

    /// For values that depend only on their own row and earlier ones.
    pub(super) fn scan(
        &mut self,
        mut values: impl FnMut(&RecordBatch) -> Result<ArrayRef> + Send + 'static,
    ) -> usize {
        let step = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let column = values(&batch)?;
            with_column(batch, column)
        };
        self.add(|rows| rows.map(step).boxed())
    }

    pub(super) fn delay(&mut self, step: impl Delayed) -> usize {
        self.add(|rows| {
            let delayed = stream::try_unfold((rows, step), async |(mut rows, mut step)| {
                loop {
                    if let Some(batch) = step.pop()? {
                        return Ok(Some((batch, (rows, step))));
                    }
                    let Some(batch) = rows.try_next().await? else { return Ok(None) };
                    step.push(batch)?;
                }
            });
            delayed.boxed()
        })
    }

    pub(super) fn aggregate(
        &mut self,
        running: Box<dyn Running>,
        arguments: Vec<Expression>,
        filter: Option<Expression>,
        end: FrameEnd,
    ) -> usize {
        let memory = MemoryConsumer::new("Window").register(self.context.memory_pool());
        let mut frames = Frames { running, arguments, filter, end, marks: self.marks, memory };
        if end == FrameEnd::Row {
            return self.scan(move |batch| frames.values(batch));
        }
        let memory = ShuffleMemory::boxed("Window", &self.context);
        let middle = BatchQueue::new(memory, self.spill.clone());
        self.delay(Spread { frames, first: None, middle, ending: None })
    }
}

/// An aggregate, and what it is given of each batch.
struct Frames {
    running: Box<dyn Running>,
    arguments: Vec<Expression>,
    filter: Option<Expression>,
    end: FrameEnd,
    marks: Marks,
    memory: MemoryReservation,
}

impl Frames {
    /// One for each frame that ends in `batch`.
    fn values(&mut self, batch: &RecordBatch) -> Result<ArrayRef> {
        let arguments = evaluate_all(&self.arguments, batch)?;
        let filter = evaluate_all(self.filter.as_slice(), batch)?.pop();
        let frames = self.marks.frames(self.end, batch);
        let ends = Ends { frames: &frames, partitions: self.marks.partitions(batch) };
        let values =
            self.running.update(&arguments, filter.as_ref().map(|it| it.as_boolean()), ends);
        self.memory.try_resize(self.running.bytes())?;
        values
    }

    /// Adds to each row the value of its frame. `values` has one for each, ended or not.
    fn spread(&self, batch: RecordBatch, values: &ArrayRef) -> Result<RecordBatch> {
        let mut ended = 0;
        let frames = self.marks.frames(self.end, &batch);
        let places = frames.iter().map(|is_end| {
            let place = ended;
            ended += u32::from(is_end);
            place
        });
        with_column(batch, take(values, &UInt32Array::from_iter_values(places), None)?)
    }
}

/// Holds the rows of a frame until its value is known.
struct Spread {
    frames: Frames,
    /// The batch in which the open frame starts, with the values of its other frames.
    first: Option<(RecordBatch, ArrayRef)>,
    /// The batches that lie wholly within the open frame.
    middle: BatchQueue,
    /// The batch in which it has ended, with the values of the frames that end there.
    ending: Option<(RecordBatch, ArrayRef)>,
}

impl Delayed for Spread {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let values = self.frames.values(&batch)?;
        if values.is_empty() {
            return self.middle.push(batch).map_err(to_datafusion);
        }
        self.ending = Some((batch, values));
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let Some((batch, values)) = self.ending.take() else { return Ok(None) };
        let value = values.slice(0, 1);
        let earlier = match self.first.take() {
            Some((first, own)) => Some((first, concat(&[&own, &value])?)),
            None => self.middle.pop().map_err(to_datafusion)?.map(|middle| (middle, value)),
        };
        if let Some((earlier, own)) = earlier {
            self.ending = Some((batch, values));
            return self.frames.spread(earlier, &own).map(Some);
        }
        if self.frames.marks.frames(self.frames.end, &batch).value(batch.num_rows() - 1) {
            return self.frames.spread(batch, &values).map(Some);
        }
        self.first = Some((batch, values));
        Ok(None)
    }
}
