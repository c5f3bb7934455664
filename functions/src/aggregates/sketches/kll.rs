//! KLL sketches, which give quantiles and ranks. Each function's name ends in the items' type.

use std::fmt::Display;

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datasketches::common::SearchCriteria::Inclusive;
use datasketches::kll::{KllFloat, KllSketch, SortedView};

use super::builder::{Builder, Options, aggregate, aggregate_sketches, made};
use super::kll_items::Item;
use super::{Outcome, for_row, message, no_sketch, size};
use crate::aggregates::clauses::Clauses;
use crate::aggregates::fold::Reader;
use crate::binding::{Call, Input, Output, Readable, Registry, RowError, Value};
use crate::collections::{Lists, arrays_of};
use crate::types::{BIGINT, BINARY, DOUBLE, FLOAT, STRING, array_of, element_of, sql_name};

const DEFAULT_SIZE: u16 = 200;
const LEAST_SIZE: u16 = 8;

pub(super) fn register(registry: &mut Registry) {
    register_for::<i64>(registry);
    register_for::<KllFloat<f32>>(registry);
    register_for::<KllFloat<f64>>(registry);
}

fn register_for<T: Item>(registry: &mut Registry) {
    registry.aggregate(&format!("kll_sketch_agg_{}", T::WORD), &[], of_items::<T>);
    registry.aggregate(&format!("kll_merge_agg_{}", T::WORD), &[], |call, clauses| {
        let options = take_size(call)?;
        aggregate_sketches::<Quantiles<T>>(call, clauses, options)
    });
    let [count, text, merge, quantiles, ranks] = T::KERNELS;
    registry.plain(count, &[BINARY], BIGINT, |input| {
        input.map(|bytes: &[u8]| for_row(|| Ok(read::<T>(bytes)?.total_weight() as i64)))
    });
    registry.plain(text, &[BINARY], STRING, |input| {
        input.map(|bytes: &[u8]| for_row(|| Ok(description(&read::<T>(bytes)?))))
    });
    registry.plain(merge, &[BINARY, BINARY], BINARY, |input| {
        input.map2(|first: &[u8], second: &[u8]| {
            for_row(|| Quantiles::<T>::combined(first, second, Options::default()))
        })
    });
    registry.function(quantiles, |call| look_up(call, DOUBLE, T::TYPE));
    registry.kernel(quantiles, |input| answers(input, quantile::<T>));
    registry.function(ranks, |call| look_up(call, T::TYPE, DOUBLE));
    registry.kernel(ranks, |input| {
        answers(input, |items: &SortedView<T>, item: T::Native| {
            let rank = T::new(item).and_then(|it| items.rank(&it, Inclusive));
            rank.ok_or_else(|| "NaN has no rank".into())
        })
    });
}

/// Takes the second argument, if there is one. The column's name does not show it.
fn take_size(call: &mut Call) -> Result<Options> {
    call.expect_count(1..=2)?;
    call.argument_names.truncate(1);
    let given = call.arguments.split_off(1).pop();
    let size = given.map(|it| size(call, it, LEAST_SIZE..=u16::MAX)).transpose()?;
    Ok(Options { size: size.unwrap_or(0), ..Options::default() })
}

fn of_items<T: Item>(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let (options, [value]) = (take_size(call)?, call.take()?);
    let items = match (&T::TYPE, &value.data_type) {
        (&BIGINT, given) if given.is_integer() || given.is_null() => call.cast(value, &BIGINT)?,
        (&FLOAT | &DOUBLE, &FLOAT | DataType::Null) | (&DOUBLE, &DOUBLE) => {
            call.cast(value, &DOUBLE)?
        }
        (wanted, _) => return call.wrong_type(&value, &format!("a {}", sql_name(wanted))),
    };
    aggregate::<Quantiles<T>>(call, clauses, items, None, options)
}

fn read<T: Item>(bytes: &[u8]) -> Outcome<KllSketch<T>> {
    KllSketch::deserialize(bytes)
        .map_err(|_| no_sketch(bytes, &format!("KLL sketch of {}", sql_name(&T::TYPE))))
}

pub(super) struct Quantiles<T>(Option<KllSketch<T>>);

impl<T> Default for Quantiles<T> {
    fn default() -> Self {
        Self(None)
    }
}

fn empty<T: Item>(options: Options, otherwise: u16) -> Outcome<KllSketch<T>> {
    KllSketch::new(if options.size == 0 { otherwise } else { options.size }).map_err(message)
}

impl<T: Item> Builder for Quantiles<T> {
    const NAME: &str = T::FOLD;

    fn add(&mut self, item: &[u8], _: f64, options: Options) -> Outcome<()> {
        if let Some(item) = T::of_row(Reader(item)) {
            made(&mut self.0, || empty(options, DEFAULT_SIZE))?.update(item);
        }
        Ok(())
    }

    fn merge(&mut self, sketch: &[u8], options: Options) -> Outcome<()> {
        let sketch = read(sketch)?;
        match self.0 {
            None if options.size == 0 || options.size == sketch.k() => self.0 = Some(sketch),
            _ => made(&mut self.0, || empty(options, sketch.k()))?.merge(&sketch),
        }
        Ok(())
    }

    fn sketch(&self, options: Options) -> Outcome<Vec<u8>> {
        Ok(match &self.0 {
            Some(sketch) => sketch.serialize(),
            None => empty::<T>(options, DEFAULT_SIZE)?.serialize(),
        })
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, KllSketch::estimated_size)
    }
}

/// The question is one value or an array of them, and so is the answer.
fn look_up(call: &mut Call, given: DataType, result: DataType) -> Result<Value> {
    let [sketch, question] = call.take()?;
    let (given, result) = match element_of(&question.data_type) {
        Some(_) => (array_of(given), array_of(result)),
        None => (given, result),
    };
    call.kernel(call.name, [call.coerce(sketch, &BINARY)?, call.coerce(question, &given)?], result)
}

fn answers<T: Item, Q: for<'a> Readable<'a>, A: Output>(
    input: &Input,
    answer: impl Fn(&SortedView<T>, Q) -> Outcome<A>,
) -> Result<ArrayRef> {
    let items_of = |bytes: &[u8]| match read::<T>(bytes)? {
        sketch if sketch.is_empty() => Err("an empty KLL sketch has no quantiles or ranks".into()),
        sketch => Outcome::Ok(sketch.sorted_view()),
    };
    let Some(element) = element_of(input.result) else {
        return input.map2(|bytes: &[u8], asked: Q| for_row(|| answer(&items_of(bytes)?, asked)));
    };
    let (sketches, lists) = (input.column::<&[u8]>(0)?, Lists::of(&input.array(1)?)?);
    let all = input.over(&lists.values, element);
    let (questions, mut found, mut lengths) = (all.column::<Q>(0)?, A::builder(0), Vec::new());
    for row in 0..input.rows {
        let asked = sketches.get(row).zip(lists.get(row));
        lengths.push(asked.as_ref().map(|(_, range)| range.len()));
        let Some((bytes, range)) = asked else { continue };
        let items = items_of(bytes);
        for question in range.map(|it| questions.get(it)) {
            let result = for_row(|| {
                let question = question.ok_or("a KLL sketch has no answer for NULL")?;
                answer(items.as_ref().map_err(String::clone)?, question)
            });
            result.append(&mut found).or_else(|error: RowError| {
                A::append_null(&mut found);
                input.tolerate(error)
            })?;
        }
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|it| it.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect();
    arrays_of(offsets, A::finish(found, element)?, Some(nulls))
}

fn quantile<T: Item>(items: &SortedView<T>, rank: f64) -> Outcome<T::Native> {
    // Java rounds an item's place to this many parts, so that 0.07 of 100 items is the seventh.
    const PARTS: f64 = 1e7;
    let count = items.total_weight() as f64;
    let place = if count <= PARTS { (rank * count * PARTS).round() / PARTS } else { rank * count };
    let middle = ((place.ceil() - 0.5) / count).clamp(0.0, 1.0);
    match items.quantile(middle, Inclusive) {
        Ok(Some(item)) if (0.0..=1.0).contains(&rank) => Ok(item.native()),
        _ => Err(format!("a rank is from 0 to 1, and {rank} is not")),
    }
}

/// The lines that Java prints. Only the stored heading tells of the levels.
fn description<T: Item>(sketch: &KllSketch<T>) -> String {
    const LEVEL_0_IS_SORTED: u8 = 2;
    const HEADING_BYTES: usize = 20;
    let (bytes, retained) = (sketch.serialize(), sketch.num_retained());
    let (levels, free) = match bytes.get(HEADING_BYTES - 2..HEADING_BYTES + 4) {
        Some(&[levels, _, a, b, c, d]) => (levels, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => (1, usize::from(sketch.k()) - retained),
    };
    let full_size = HEADING_BYTES
        + size_of::<u32>() * (usize::from(levels) + 1)
        + size_of::<T>() * (free + retained + 2);
    let percent = |share: f64| format!("{:.3}%", 100.0 * share);
    let lines: [(&str, &dyn Display); _] = [
        ("K", &sketch.k()),
        ("Dynamic min K", &sketch.min_k()),
        ("M", &LEAST_SIZE),
        ("N", &sketch.total_weight()),
        ("Epsilon", &percent(sketch.normalized_rank_error())),
        ("Epsilon PMF", &percent(sketch.normalized_pmf_error())),
        ("Empty", &sketch.is_empty()),
        ("Estimation Mode", &sketch.is_estimation_mode()),
        ("Levels", &levels),
        ("Level 0 Sorted", &(bytes[3] & LEVEL_0_IS_SORTED != 0)),
        ("Capacity Items", &(free + retained)),
        ("Retained Items", &retained),
        ("Free Space", &free),
        ("ReadOnly", &false),
        ("Updatable Storage Bytes", &full_size),
        ("Compact Storage Bytes", &bytes.len()),
        ("Min Item", &sketch.min_item().map_or("NaN".into(), T::text)),
        ("Max Item", &sketch.max_item().map_or("NaN".into(), T::text)),
    ];
    let lines = lines.map(|(title, value)| format!("   {title:23}: {value}\n")).concat();
    format!("\n### KllKll{}Sketch Summary:\n{lines}### End sketch summary\n", T::JAVA)
}
