//! How a sketch becomes an aggregate. Its partial state is the sketch as it is stored.

use std::fmt;

use arrow::array::AsArray;
use datafusion::common::{Result, ScalarValue, exec_err, plan_datafusion_err};

use super::{Outcome, for_fold};
use crate::aggregates::clauses::Clauses;
use crate::aggregates::fold::{Fold, Reader, Writer};
use crate::binding::{Call, Registry, Value};
use crate::types::BINARY;

/// A call's constants. They reach folds and kernels as one `BIGINT`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Options {
    /// With 0, the first sketch that is merged sets it.
    pub size: u16,
    /// How the summaries of a tuple sketch combine.
    pub mode: u8,
    /// Each row has a sketch, and not a value.
    pub takes_sketches: bool,
    pub intersects: bool,
    pub allows_other_sizes: bool,
}

impl Options {
    pub(super) fn constant(self) -> Value {
        Value::literal(self.packed())
    }

    fn packed(self) -> i64 {
        let [low, high] = self.size.to_le_bytes();
        let [a, b, c] =
            [self.takes_sketches, self.intersects, self.allows_other_sizes].map(u8::from);
        i64::from_le_bytes([low, high, self.mode, a, b, c, 0, 0])
    }

    pub(super) fn unpacked(packed: i64) -> Self {
        let [low, high, mode, a, b, c, ..] = packed.to_le_bytes();
        let [takes_sketches, intersects, allows_other_sizes] = [a, b, c].map(|it| it != 0);
        let size = u16::from_le_bytes([low, high]);
        Self { size, mode, takes_sketches, intersects, allows_other_sizes }
    }
}

/// A sketch that is still taking rows.
pub(super) trait Builder: Default + Send + Sync + 'static {
    const NAME: &str;

    /// `item` is never empty. Only a tuple sketch has a `summary`.
    fn add(&mut self, item: &[u8], summary: f64, options: Options) -> Outcome<()>;

    fn merge(&mut self, sketch: &[u8], options: Options) -> Outcome<()>;

    fn sketch(&self, options: Options) -> Outcome<Vec<u8>>;

    fn heap_bytes(&self) -> usize;

    fn combined(first: &[u8], second: &[u8], options: Options) -> Outcome<Vec<u8>> {
        let mut builder = Self::default();
        builder.merge(first, options)?;
        builder.merge(second, options)?;
        builder.sketch(options)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.kernel("sketch_summary_row", |input| {
        input.map2(|options: i64, summary: f64| {
            [options.to_ne_bytes(), summary.to_ne_bytes()].concat()
        })
    });
    registry.kernel("sketch_or_empty", |input| {
        let (sketches, empty) = (input.array(0)?, input.column::<&[u8]>(1)?.get(0));
        let mut sketches = sketches.as_binary::<i64>().iter();
        input.build(|_| sketches.next().flatten().or(empty))
    });
}

/// The sketch of `items`, which are in a layout that a fold takes. That of no rows is not NULL.
pub(super) fn aggregate<B: Builder>(
    call: &Call,
    clauses: &Clauses,
    items: Value,
    summaries: Option<Value>,
    options: Options,
) -> Result<Value> {
    let second = match summaries {
        Some(it) => {
            for_fold(call.kernel("sketch_summary_row", [options.constant(), it], BINARY)?)
        }
        None => options.constant(),
    };
    let empty = B::default().sketch(options).map_err(|it| plan_datafusion_err!("{it}"))?;
    let sketch = clauses.fold::<Folded<B>>([items, second])?;
    call.kernel(
        "sketch_or_empty",
        [sketch, Value::literal(ScalarValue::Binary(Some(empty)))],
        BINARY,
    )
}

/// Combines the sketches that are the call's one remaining argument.
pub(super) fn aggregate_sketches<B: Builder>(
    call: &mut Call,
    clauses: &Clauses,
    options: Options,
) -> Result<Value> {
    let sketches = for_fold(call.take_as(&[BINARY])?.remove(0));
    aggregate::<B>(call, clauses, sketches, None, Options { takes_sketches: true, ..options })
}

/// It takes an item or a sketch, and then the options with the summary.
#[derive(Default)]
pub(super) struct Folded<B> {
    /// `None` until it has taken a row.
    options: Option<Options>,
    builder: B,
    /// A fold can fail only when it finishes, so the first failure travels with its state.
    failure: Option<String>,
}

impl<B: Builder> Folded<B> {
    fn change(&mut self, options: Options, change: impl FnOnce(&mut B) -> Outcome<()>) {
        self.options = Some(options);
        if self.failure.is_none() {
            self.failure = change(&mut self.builder).err();
        }
    }

    fn sketch(&self, options: Options) -> Outcome<Vec<u8>> {
        self.failure.clone().map_or_else(|| self.builder.sketch(options), Err)
    }
}

impl<B: Builder> Fold for Folded<B> {
    const NAME: &str = B::NAME;
    const ARGUMENTS: usize = 2;
    const GROWS: bool = true;

    fn add(&mut self, first: &[u8], second: &[u8]) {
        let mut second = Reader(second);
        let options = Options::unpacked(second.integer());
        if options.takes_sketches {
            self.change(options, |it| it.merge(first, options));
        } else if !first.is_empty() {
            self.change(options, |it| it.add(first, second.double(), options));
        }
    }

    fn merge(&mut self, mut state: Reader) {
        let (options, failure) = (Options::unpacked(state.integer()), state.chunk());
        self.change(options, |it| match failure {
            [] => it.merge(state.0, options),
            _ => Err(String::from_utf8_lossy(failure).into_owned()),
        });
    }

    fn save(&self, state: &mut Vec<u8>) {
        let Some(options) = self.options else { return };
        state.integer(options.packed());
        match self.sketch(options) {
            Ok(sketch) => {
                state.chunk(&[]);
                state.extend(sketch);
            }
            Err(failure) => state.chunk(failure.as_bytes()),
        }
    }

    fn finish(&self, _: Reader, result: &mut Vec<u8>) -> Result<()> {
        match self.options.map(|it| self.sketch(it)).transpose() {
            Ok(sketch) => result.extend(sketch.unwrap_or_default()),
            Err(failure) => return exec_err!("{failure}"),
        }
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        self.builder.heap_bytes()
    }
}

/// Not every sketch of DataSketches can be cloned.
impl<B: Builder> Clone for Folded<B> {
    fn clone(&self) -> Self {
        let (mut copy, mut state) = (Self::default(), Vec::new());
        self.save(&mut state);
        if !state.is_empty() {
            copy.merge(Reader(&state));
        }
        copy
    }
}

impl<B: Builder> fmt::Debug for Folded<B> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(B::NAME)
    }
}

/// The value in `place`, which `make` supplies the first time.
pub(super) fn made<T>(place: &mut Option<T>, make: impl FnOnce() -> Outcome<T>) -> Outcome<&mut T> {
    match place {
        Some(value) => Ok(value),
        None => Ok(place.insert(make()?)),
    }
}
