//! An aggregate of our own. Its arguments, its partial state and its result are all bytes, so one
//! implementation serves every type, with `DISTINCT`, and over any frame. Kernels make the
//! arguments and read the result.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use indexmap::IndexSet;

use super::accumulators::{Groups, Single, Sliding};
use super::running::{Running, RunningFold};
use crate::binding::{Input, Output, Value};

/// The state of one group.
pub(super) trait Fold: Debug + Clone + Default + Send + Sync + 'static {
    const NAME: &str;
    /// It takes one or two arguments. A third, or second, is a constant with its [`settings`].
    const ARGUMENTS: usize = 1;
    /// Whether the state may grow with the rows.
    const GROWS: bool = false;

    /// Takes a row that has no NULL. A `DOUBLE` or a `BIGINT` comes as its eight bytes.
    fn add(&mut self, first: &[u8], second: &[u8]);

    /// Takes what [`save`](Self::save) wrote of later rows.
    fn merge(&mut self, state: Reader);

    fn save(&self, state: &mut Vec<u8>);

    /// Writes the result. If it writes nothing, that is NULL, as it must be for no rows.
    fn finish(&self, _settings: Reader, result: &mut Vec<u8>) -> Result<()> {
        self.save(result);
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

pub(super) fn settings(bytes: Vec<u8>) -> Value {
    Value::literal(ScalarValue::LargeBinary(Some(bytes)))
}

/// Reads a state. Past its end there are zeros and empty chunks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn integer(&mut self) -> i64 {
        let (word, rest) = self.0.split_first_chunk().unwrap_or((&[0; 8], &[]));
        self.0 = rest;
        i64::from_ne_bytes(*word)
    }

    pub(super) fn double(&mut self) -> f64 {
        f64::from_bits(self.integer() as u64)
    }

    pub(super) fn chunk(&mut self) -> &'a [u8] {
        let length = self.integer() as usize;
        let (chunk, rest) = self.0.split_at_checked(length).unwrap_or_default();
        self.0 = rest;
        chunk
    }

    pub(super) fn chunks(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || self.has_more().then(|| self.chunk()))
    }
}

/// Writes what a [`Reader`] reads.
pub(super) trait Writer {
    fn integer(&mut self, value: i64);

    fn doubles(&mut self, values: &[f64]) {
        values.iter().for_each(|it| self.integer(it.to_bits() as i64));
    }

    fn chunk(&mut self, bytes: &[u8]);
}

impl Writer for Vec<u8> {
    fn integer(&mut self, value: i64) {
        self.extend(value.to_ne_bytes());
    }

    fn chunk(&mut self, bytes: &[u8]) {
        self.integer(bytes.len() as i64);
        self.extend(bytes);
    }
}

/// For a kernel whose first argument is a fold's result. NULL stays NULL.
pub(super) fn map_results<O: Output>(
    input: &Input,
    compute: impl Fn(Reader) -> O,
) -> Result<ArrayRef> {
    let results = input.array(0)?;
    let mut results = results.as_binary::<i64>().iter();
    input.build(|_| results.next().flatten().map(|it| compute(Reader(it))))
}

/// `F` of the distinct rows.
#[derive(Debug, Clone, Default)]
struct Distinct<F> {
    /// Each is the first argument as a chunk, and then the second.
    rows: IndexSet<Vec<u8>>,
    bytes: usize,
    fold: std::marker::PhantomData<F>,
}

impl<F> Distinct<F> {
    fn insert(&mut self, row: Vec<u8>) {
        let bytes = row.capacity();
        if self.rows.insert(row) {
            self.bytes += bytes;
        }
    }
}

impl<F: Fold> Fold for Distinct<F> {
    const NAME: &str = F::NAME;
    const ARGUMENTS: usize = F::ARGUMENTS;
    const GROWS: bool = true;

    fn add(&mut self, first: &[u8], second: &[u8]) {
        let mut row = Vec::with_capacity(size_of::<i64>() + first.len() + second.len());
        row.chunk(first);
        row.extend(second);
        self.insert(row);
    }

    fn merge(&mut self, state: Reader) {
        state.chunks().for_each(|row| self.insert(row.to_vec()));
    }

    fn save(&self, state: &mut Vec<u8>) {
        self.rows.iter().for_each(|row| state.chunk(row));
    }

    fn finish(&self, settings: Reader, result: &mut Vec<u8>) -> Result<()> {
        let mut fold = F::default();
        for mut row in self.rows.iter().map(|it| Reader(it)) {
            fold.add(row.chunk(), row.0);
        }
        fold.finish(settings, result)
    }

    fn heap_bytes(&self) -> usize {
        self.bytes + self.rows.capacity() * size_of::<(Vec<u8>, u64, usize)>()
    }
}

/// Makes an accumulator, from the settings.
type Maker<T> = fn(Vec<u8>) -> Box<T>;

#[derive(Debug)]
struct Makers {
    single: Maker<dyn Accumulator>,
    sliding: Maker<dyn Accumulator>,
    groups: Maker<dyn GroupsAccumulator>,
    running: Maker<dyn Running>,
}

impl Makers {
    fn of<F: Fold>() -> Self {
        Self {
            single: |settings| Box::new(Single::<F>::new(settings)),
            sliding: |settings| Box::new(Sliding::<F>::new(settings)),
            groups: |settings| Box::new(Groups::<F>::new(settings)),
            running: |settings| Box::new(RunningFold::<F>::new(settings)),
        }
    }
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    arguments: usize,
    signature: Signature,
    all: Makers,
    distinct: Makers,
}

pub(super) fn function<F: Fold>() -> Arc<AggregateUDF> {
    let function = Function {
        name: F::NAME,
        arguments: F::ARGUMENTS,
        signature: Signature::variadic_any(Volatility::Immutable),
        all: Makers::of::<F>(),
        distinct: Makers::of::<Distinct<F>>(),
    };
    Arc::new(function.into())
}

/// `None` unless `call` is of a fold.
pub fn running_fold(call: &AggregateFunctionExpr) -> Result<Option<Box<dyn Running>>> {
    let function = call.fun().inner().downcast_ref::<Function>();
    function.map(|it| it.make(&call.expressions(), call.is_distinct(), |it| it.running)).transpose()
}

impl Function {
    fn make<T: ?Sized>(
        &self,
        arguments: &[Arc<dyn PhysicalExpr>],
        is_distinct: bool,
        which: fn(&Makers) -> Maker<T>,
    ) -> Result<Box<T>> {
        let settings = arguments.get(self.arguments);
        let settings = match settings.map(|it| it.downcast_ref::<Literal>().map(Literal::value)) {
            None => Vec::new(),
            Some(Some(ScalarValue::LargeBinary(Some(bytes)))) => bytes.clone(),
            Some(_) => return internal_err!("the settings of {} are no constant", self.name),
        };
        Ok(which(if is_distinct { &self.distinct } else { &self.all })(settings))
    }
}

/// It cannot be reversed, so a window gives it the rows in the order that the query names.
impl AggregateUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let name = format_state_name(call.name, "state");
        Ok(vec![Field::new(name, DataType::LargeBinary, true).into()])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.make(call.exprs, call.is_distinct, |it| it.single)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.make(call.exprs, call.is_distinct, |it| it.sliding)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.make(call.exprs, call.is_distinct, |it| it.groups)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
