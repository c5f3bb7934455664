//! What a task learns of each file that it writes, and how that becomes the file's manifest entry.

use std::collections::HashMap;
use std::str::FromStr;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, NestedFieldRef,
    PartitionSpec, Schema, Transform, Type,
};
use serde::{Deserialize, Serialize};

use super::columns::is_uuid;
use super::properties::{self, COLUMN_METRICS, DEFAULT_METRICS, MEASURED_COLUMNS, Properties};
use crate::formats::iceberg::types::{arrow_type, datum};
use crate::partition_key::{child, prefix};
use crate::transaction::{FileRules, FileStatistics, NewFile};
use crate::{PartitionKey, Result};

/// The key of a [`Request`] in the details of a write's rules.
const REQUEST: &str = "iceberg_metrics";
const VERSION: u32 = 1;

/// These are Iceberg's defaults.
const DEFAULT_MODE: Mode = Mode::Bounds(16);
const DEFAULT_COLUMNS: usize = 100;

/// What manifests say of a column.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mode {
    None,
    Counts,
    /// With bounds too, of at most this many characters or bytes.
    Bounds(u32),
}

impl FromStr for Mode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let length = || text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
        match text {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Bounds(u32::MAX)),
            _ => length().filter(|it| *it > 0).map(Self::Bounds).ok_or(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    fields: Vec<Measured>,
    partition: Vec<(PartitionKey, Type)>,
}

#[derive(Serialize, Deserialize)]
struct Measured {
    id: i32,
    /// The index of its column, and then of a field in each struct.
    path: Vec<usize>,
    data_type: Type,
    mode: Mode,
}

/// A value in the binary form that manifests have for bounds.
type Encoded = Option<Vec<u8>>;

/// What a task tells the committer. Job journals store it.
#[derive(Serialize, Deserialize)]
struct Report {
    version: u32,
    /// One for each partition field that is not void.
    partition: Vec<Encoded>,
    /// A field's id, its counts of NULL and of NaN, and its lower and upper bound.
    fields: Vec<(i32, u64, Option<u64>, Encoded, Encoded)>,
}

/// Tells tasks what to measure.
pub(super) fn request(
    schema: &Schema,
    properties: &Properties,
    partition: Vec<(PartitionKey, Type)>,
    rules: &mut FileRules,
) -> Result<()> {
    let mut fields = Vec::new();
    leaves(schema.as_struct().fields(), &[], &mut fields);
    let default = properties::get(properties, DEFAULT_METRICS)?;
    let limit = properties::get(properties, MEASURED_COLUMNS)?.unwrap_or(DEFAULT_COLUMNS);
    for (place, field) in fields.iter_mut().enumerate() {
        let name = schema.name_by_field_id(field.id).unwrap_or_default();
        let own = properties::get(properties, &format!("{COLUMN_METRICS}{name}"))?;
        field.mode =
            own.or(default).unwrap_or(if place < limit { DEFAULT_MODE } else { Mode::None });
        // Readers disagree about the order of UUIDs.
        if field.mode != Mode::None && schema.field_by_id(field.id).is_some_and(|it| is_uuid(it)) {
            field.mode = Mode::Counts;
        }
    }
    fields.retain(|field| field.mode != Mode::None);
    rules.details.set(REQUEST, &Request { fields, partition })
}

/// The fields that have one value in each row.
fn leaves(fields: &[NestedFieldRef], parent: &[usize], found: &mut Vec<Measured>) {
    for (index, field) in fields.iter().enumerate() {
        let path = [parent, &[index]].concat();
        match field.field_type.as_ref() {
            Type::Struct(inner) => leaves(inner.fields(), &path, found),
            leaf @ Type::Primitive(_) => {
                found.push(Measured {
                    id: field.id,
                    path,
                    data_type: leaf.clone(),
                    mode: Mode::None,
                });
            }
            _ => {}
        }
    }
}

pub(super) struct FileMetrics {
    keys: Vec<(PartitionKey, Type)>,
    /// That of the first row, which all share.
    partition: Option<Vec<Encoded>>,
    fields: Vec<FieldMetrics>,
}

struct FieldMetrics {
    field: Measured,
    nulls: u64,
    /// `None` unless its values are floating-point numbers.
    nans: Option<u64>,
    least: MinAccumulator,
    greatest: MaxAccumulator,
}

impl FileMetrics {
    /// `None` for a write whose rows are ignored.
    pub(super) fn new(rules: &FileRules) -> Result<Option<Self>> {
        let Some(Request { fields, partition }) = rules.details.get(REQUEST)? else {
            return Ok(None);
        };
        let start = |field: Measured| {
            let stored = field.data_type.as_primitive_type().map_or(DataType::Null, arrow_type);
            Ok(FieldMetrics {
                nulls: 0,
                nans: stored.is_floating().then_some(0),
                least: MinAccumulator::try_new(&stored)?,
                greatest: MaxAccumulator::try_new(&stored)?,
                field,
            })
        };
        let fields = fields.into_iter().map(start).collect::<Result<_>>()?;
        Ok(Some(Self { keys: partition, partition: None, fields }))
    }
}

impl FileStatistics for FileMetrics {
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if self.partition.is_none() && rows.num_rows() > 0 {
            let value = |(key, data_type): &(PartitionKey, Type)| {
                let value = key.of(&rows.column(key.column).slice(0, 1))?;
                encode(&ScalarValue::try_from_array(&value, 0)?, data_type)
            };
            self.partition = Some(self.keys.iter().map(value).collect::<Result<_>>()?);
        }
        for metrics in &mut self.fields {
            let (column, below) = (rows.column(metrics.field.path[0]), &metrics.field.path[1..]);
            let mut values = below.iter().try_fold(column.clone(), |it, at| child(&it, *at))?;
            metrics.nulls += values.null_count() as u64;
            if let Some(count) = &mut metrics.nans {
                let is_number = is_number(&values);
                *count += is_number.false_count() as u64;
                values = filter(&values, &is_number)?;
            }
            if matches!(metrics.field.mode, Mode::Bounds(_)) {
                metrics.least.update_batch(std::slice::from_ref(&values))?;
                metrics.greatest.update_batch(&[values])?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<String>> {
        let Some(partition) = self.partition else { return Ok(None) };
        let mut fields = Vec::new();
        for FieldMetrics { field, nulls, nans, mut least, mut greatest } in self.fields {
            let (mut lower, mut upper) = (None, None);
            if let Mode::Bounds(length) = field.mode {
                lower = encode(&lower_bound(least.evaluate()?, length as usize), &field.data_type)?;
                upper =
                    encode(&upper_bound(greatest.evaluate()?, length as usize), &field.data_type)?;
            }
            fields.push((field.id, nulls, nans, lower, upper));
        }
        Ok(Some(serde_json::to_string(&Report { version: VERSION, partition, fields })?))
    }
}

fn is_number(floats: &ArrayRef) -> BooleanArray {
    match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => BooleanArray::from_unary(floats, |it| !it.is_nan()),
        None => BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), |it| !it.is_nan()),
    }
}

fn encode(value: &ScalarValue, data_type: &Type) -> Result<Encoded> {
    if value.is_null() {
        return Ok(None);
    }
    let datum = data_type.as_primitive_type().and_then(|of| datum(value, of));
    let datum =
        datum.ok_or_else(|| format!("a value of {} is no {data_type}", value.data_type()))?;
    Ok(Some(datum.to_bytes()?.into_vec()))
}

/// A short value that is at most `least`, or NULL. Readers differ on whether the two zeros are equal.
fn lower_bound(least: ScalarValue, length: usize) -> ScalarValue {
    use ScalarValue::*;
    match least {
        Utf8(Some(text)) => prefix(&text, length).into(),
        Binary(Some(bytes)) => Binary(Some(bytes.into_iter().take(length).collect())),
        FixedSizeBinary(size, _) if size as usize > length => Null,
        Float32(Some(0.0)) => Float32(Some(-0.0)),
        Float64(Some(0.0)) => Float64(Some(-0.0)),
        other => other,
    }
}

/// A short value that is at least `greatest`, or NULL.
fn upper_bound(greatest: ScalarValue, length: usize) -> ScalarValue {
    use ScalarValue::*;
    match greatest {
        Utf8(Some(text)) if prefix(&text, length).len() < text.len() => {
            let next = |letter: char| (letter..=char::MAX).nth(1);
            Utf8(rounded_up(text.chars().take(length).collect(), next).map(String::from_iter))
        }
        Binary(Some(bytes)) if bytes.len() > length => {
            Binary(rounded_up(bytes[..length].to_vec(), |byte| byte.checked_add(1)))
        }
        FixedSizeBinary(size, _) if size as usize > length => Null,
        Float32(Some(0.0)) => Float32(Some(0.0)),
        Float64(Some(0.0)) => Float64(Some(0.0)),
        other => other,
    }
}

/// What comes after all that start with `prefix`, if anything does.
fn rounded_up<T>(mut prefix: Vec<T>, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    let last = std::iter::from_fn(|| prefix.pop()).find_map(next)?;
    prefix.push(last);
    Some(prefix)
}

/// The entry of a file at `location`, which was written for `schema` and `spec`.
pub(super) fn data_file(
    file: &NewFile,
    location: String,
    schema: &Schema,
    spec: &PartitionSpec,
) -> Result<DataFile> {
    let report =
        file.detail.stats.as_deref().and_then(|it| serde_json::from_str::<Report>(it).ok());
    let report =
        report.filter(|it| it.version == VERSION).ok_or("a later batchctl wrote the files")?;
    let decode = |bytes: Encoded, data_type: &Type| -> Result<Option<Datum>> {
        let typed = bytes.zip(data_type.as_primitive_type());
        Ok(typed.map(|(bytes, of)| Datum::try_from_bytes(&bytes, of.clone())).transpose()?)
    };
    let (mut values, mut partition) = (report.partition.into_iter(), Vec::new());
    for (field, typed) in spec.fields().iter().zip(spec.partition_type(schema)?.fields()) {
        let value = if field.transform == Transform::Void { None } else { values.next().flatten() };
        let value = decode(value, &typed.field_type)?;
        partition.push(value.map(|it| Literal::Primitive(it.literal().clone())));
    }
    let [mut counts, mut null_counts, mut nan_counts] = [(); 3].map(|()| HashMap::new());
    let (mut lower_bounds, mut upper_bounds) = (HashMap::new(), HashMap::new());
    for (id, nulls, nans, lower, upper) in report.fields {
        let Some(field) = schema.field_by_id(id) else { continue };
        counts.insert(id, file.rows);
        null_counts.insert(id, nulls);
        nan_counts.extend(nans.map(|count| (id, count)));
        lower_bounds.extend(decode(lower, &field.field_type)?.map(|bound| (id, bound)));
        upper_bounds.extend(decode(upper, &field.field_type)?.map(|bound| (id, bound)));
    }
    Ok(DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(location)
        .file_format(DataFileFormat::Parquet)
        .partition(partition.into_iter().collect())
        .record_count(file.rows)
        .file_size_in_bytes(file.bytes)
        .value_counts(counts)
        .null_value_counts(null_counts)
        .nan_value_counts(nan_counts)
        .lower_bounds(lower_bounds)
        .upper_bounds(upper_bounds)
        .build()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn short_bounds_enclose_their_text(text in "[az\u{d7ff}\u{ffff}\u{10ffff}]{0,5}") {
            let bounds = [lower_bound, upper_bound].map(|bound| bound(text.as_str().into(), 3));
            let [lower, upper] = bounds.each_ref().map(|it| it.try_as_str().flatten());
            prop_assert!(lower.unwrap() <= text.as_str());
            let has_no_bound = text.starts_with(&char::MAX.to_string().repeat(3));
            prop_assert!(upper.map_or(has_no_bound, |it| it >= text.as_str()));
            prop_assert!([lower, upper].iter().flatten().all(|it| it.chars().count() <= 3));
        }
    }
}
