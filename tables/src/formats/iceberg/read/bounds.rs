//! What a file's partition and statistics say of its values, and what the summary of a manifest's
//! partitions says of all its files. Deleting rows leaves all of it true.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use chrono::{Months, NaiveDate};
use datafusion::common::ScalarValue;
use iceberg::spec::{
    Datum, FieldSummary, NestedField, PartitionSpec, PrimitiveLiteral, PrimitiveType, Schema,
    Transform, Type,
};
use iceberg::transform::create_transform_function;

use super::columns::query_value;
use super::files::LoggedFile;
use crate::formats::iceberg::types::datum;
use crate::pruning::{ColumnStatistics, FilePruner, StatisticsColumn};

const HOURS_PER_DAY: i64 = 24;
const MICROS_PER_HOUR: i64 = 3_600_000_000;

type Bounds = (Option<PrimitiveLiteral>, Option<PrimitiveLiteral>);

/// The buckets that one list of values falls in, or `None` if that cannot be told.
type Buckets = Option<HashSet<PrimitiveLiteral>>;

/// A scan's filters, as a test of a table's files.
pub(super) struct FileFilter<'a> {
    pruner: FilePruner,
    /// For each of the pruner's columns.
    fields: Vec<Option<&'a NestedField>>,
    /// By the address of one of the pruner's lists of values, and by the count of buckets.
    buckets: RefCell<HashMap<(*const ScalarValue, u32), Buckets>>,
}

impl<'a> FileFilter<'a> {
    pub(super) fn new(pruner: FilePruner, schema: &'a Schema) -> Self {
        let fields = pruner.columns().iter().map(|column| field_of(column, schema)).collect();
        Self { pruner, fields, buckets: RefCell::default() }
    }

    pub(super) fn may_match(&self, file: &LoggedFile) -> bool {
        let statistics = |(field, column): (&Option<&NestedField>, &StatisticsColumn)| {
            field.map_or(ColumnStatistics::UNKNOWN, |it| statistics(file, it, column))
        };
        let columns = Vec::from_iter(self.fields.iter().zip(self.pruner.columns()).map(statistics));
        self.pruner.may_match_hashed(&columns, &|column, values| {
            self.fields[column].is_none_or(|field| self.has_bucket_of_any(file, field, values))
        })
    }

    /// False only if no file of a manifest can match. It has a summary for each field of `spec`.
    pub(super) fn may_match_manifest(
        &self,
        spec: &PartitionSpec,
        summaries: &[FieldSummary],
    ) -> bool {
        if summaries.len() != spec.fields().len() {
            return true;
        }
        let statistics = |field: &Option<&NestedField>| {
            let mut known = ColumnStatistics::UNKNOWN;
            if let Some(field) = field {
                summaries_by(spec, summaries, field).for_each(|(transform, summary)| {
                    narrow_by_summary(&mut known, field, transform, summary)
                });
            }
            known
        };
        let columns = Vec::from_iter(self.fields.iter().map(statistics));
        self.pruner.may_match_hashed(&columns, &|column, values| {
            let Some(field) = self.fields[column] else { return true };
            summaries_by(spec, summaries, field).all(|(transform, summary)| {
                summary_range(summary, transform, field).is_none_or(|(lower, upper)| {
                    self.test_buckets(field, values, transform, |buckets| {
                        buckets.iter().any(|it| lower <= *it && *it <= upper)
                    })
                })
            })
        })
    }

    /// Applies `test` to the buckets of `values`. It is true if `transform` makes no buckets of them.
    fn test_buckets(
        &self,
        field: &NestedField,
        values: &[ScalarValue],
        transform: Transform,
        test: impl FnOnce(&HashSet<PrimitiveLiteral>) -> bool,
    ) -> bool {
        let Transform::Bucket(count @ 1..) = transform else { return true };
        let mut known = self.buckets.borrow_mut();
        let buckets = known.entry((values.as_ptr(), count));
        buckets.or_insert_with(|| buckets_of(values, field, transform)).as_ref().is_none_or(test)
    }

    fn has_bucket_of_any(
        &self,
        file: &LoggedFile,
        field: &NestedField,
        values: &[ScalarValue],
    ) -> bool {
        partition_by(file, field).all(|(transform, bucket)| {
            bucket.is_none_or(|bucket| {
                self.test_buckets(field, values, transform, |it| it.contains(bucket))
            })
        })
    }
}

fn buckets_of(values: &[ScalarValue], field: &NestedField, transform: Transform) -> Buckets {
    let (of, hash) =
        (field.field_type.as_primitive_type()?, create_transform_function(&transform).ok()?);
    let bucket = |value| Some(hash.transform_literal(&datum(value, of)?).ok()??.literal().clone());
    values.iter().map(bucket).collect()
}

fn field_of<'a>(column: &StatisticsColumn, schema: &'a Schema) -> Option<&'a NestedField> {
    let top = schema.as_struct().fields().get(column.index)?;
    let field = column.fields.iter().try_fold(top, |parent, name| match &*parent.field_type {
        Type::Struct(inner) => inner.field_by_name(name),
        _ => None,
    });
    field.map(AsRef::as_ref)
}

/// The parts of the file's partition that are made from `field`.
fn partition_by<'a>(
    file: &'a LoggedFile,
    field: &NestedField,
) -> impl Iterator<Item = (Transform, Option<&'a PrimitiveLiteral>)> {
    let (parts, id) = (file.spec.fields().iter().zip(&file.partition), field.id);
    parts
        .filter(move |(part, _)| part.source_id == id)
        .filter(|(part, _)| !matches!(part.transform, Transform::Void | Transform::Unknown))
        .map(|(part, value)| (part.transform, value.as_ref()))
}

/// The summaries of the partition fields that are made from `field`.
fn summaries_by<'a>(
    spec: &'a PartitionSpec,
    summaries: &'a [FieldSummary],
    field: &NestedField,
) -> impl Iterator<Item = (Transform, &'a FieldSummary)> {
    let id = field.id;
    let parts = spec.fields().iter().zip(summaries).filter(move |(part, _)| part.source_id == id);
    parts
        .map(|(part, summary)| (part.transform, summary))
        .filter(|(transform, _)| !matches!(transform, Transform::Void | Transform::Unknown))
}

/// The least and the greatest partition value.
fn summary_range(
    summary: &FieldSummary,
    transform: Transform,
    field: &NestedField,
) -> Option<(PrimitiveLiteral, PrimitiveLiteral)> {
    let of = transform.result_type(&field.field_type).ok()?;
    // Writers differ on the order of UUIDs.
    let of = of.as_primitive_type().filter(|it| **it != PrimitiveType::Uuid)?;
    let value =
        |bytes: &[u8]| Some(Datum::try_from_bytes(bytes, of.clone()).ok()?.literal().clone());
    value(summary.lower_bound.as_ref()?).zip(value(summary.upper_bound.as_ref()?))
}

fn narrow_by_summary(
    known: &mut ColumnStatistics,
    field: &NestedField,
    transform: Transform,
    summary: &FieldSummary,
) {
    let Some(of) = field.field_type.as_primitive_type() else { return };
    let may_have_nan = matches!(of, PrimitiveType::Float | PrimitiveType::Double)
        && summary.contains_nan != Some(false);
    known.may_have_nulls &= summary.contains_null;
    known.may_have_values &=
        summary.lower_bound.is_some() || !summary.contains_null || may_have_nan;
    if let Some((least, greatest)) = summary_range(summary, transform, field)
        && let Some((lower, _)) = source_bounds(transform, &least, of)
        && let Some((_, upper)) = source_bounds(transform, &greatest, of)
    {
        narrow(known, field, (lower, upper));
    }
}

fn statistics(
    file: &LoggedFile,
    field: &NestedField,
    column: &StatisticsColumn,
) -> ColumnStatistics {
    let mut known = ColumnStatistics::UNKNOWN;
    let Some(of) = field.field_type.as_primitive_type() else { return known };
    if let Some(metrics) = file.metrics(field.id) {
        // Some writers do not count the rows in which a struct around the field is NULL.
        known.may_have_nulls = metrics.nulls != Some(0) || !column.fields.is_empty();
        known.may_have_values = metrics.nulls != Some(file.rows);
        // Writers differ on the order of UUIDs.
        if *of != PrimitiveType::Uuid {
            narrow(&mut known, field, (metrics.lower.clone(), metrics.upper.clone()));
        }
    }
    for (transform, value) in partition_by(file, field) {
        // Each transform gives NULL for NULL, and for nothing else.
        known.may_have_nulls &= value.is_none();
        known.may_have_values &= value.is_some();
        if let Some(bounds) = value.and_then(|value| source_bounds(transform, value, of)) {
            narrow(&mut known, field, bounds);
        }
    }
    known
}

fn narrow(known: &mut ColumnStatistics, field: &NestedField, (lower, upper): Bounds) {
    // A NaN that got into one bound may have spoilt the other.
    if lower.iter().chain(&upper).any(PrimitiveLiteral::is_nan) {
        return;
    }
    let [lower, upper] = [lower, upper].map(|bound| query_value(&bound?, field));
    if lower.is_some() && known.min < lower {
        known.min = lower;
    }
    if upper.is_some() && (known.max.is_none() || upper < known.max) {
        known.max = upper;
    }
}

/// The least and the greatest value that `transform` turns into `value`.
fn source_bounds(
    transform: Transform,
    value: &PrimitiveLiteral,
    of: &PrimitiveType,
) -> Option<Bounds> {
    use PrimitiveLiteral::{Binary, Int, Int128, Long, String};
    let upper = match (transform, value) {
        // The pruner takes text that starts with an upper bound to be within it.
        (Transform::Identity, _) | (Transform::Truncate(_), String(_)) => Some(value.clone()),
        (Transform::Truncate(_), Binary(_)) => None,
        // A value near the least of its type wraps around to one so large that these overflow.
        (Transform::Truncate(width @ 1..), Int(start)) => {
            Some(Int(start.checked_add_unsigned(width - 1)?))
        }
        (Transform::Truncate(width @ 1..), Long(start)) => {
            Some(Long(start.checked_add(i64::from(width - 1))?))
        }
        (Transform::Truncate(width @ 1..), Int128(start)) => {
            Some(Int128(start.checked_add(i128::from(width - 1))?))
        }
        (_, Int(period)) => return period_bounds(transform, (*period).into(), of),
        _ => return None,
    };
    Some((Some(value.clone()), upper))
}

fn period_bounds(transform: Transform, period: i64, of: &PrimitiveType) -> Option<Bounds> {
    // Early writers rounded times before 1970 upwards.
    let first = if period <= 0 { period - 1 } else { period };
    let (start, end) = (first_hour(transform, first)?, first_hour(transform, period + 1)?);
    let per_hour = match of {
        PrimitiveType::Date => {
            let day = |hour: i64| {
                hour.div_euclid(HOURS_PER_DAY).try_into().ok().map(PrimitiveLiteral::Int)
            };
            return Some((day(start), day(end - 1)));
        }
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => MICROS_PER_HOUR,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => MICROS_PER_HOUR * 1000,
        _ => return None,
    };
    let last = end.checked_mul(per_hour).and_then(|end| end.checked_sub(1));
    Some((
        start.checked_mul(per_hour).map(PrimitiveLiteral::Long),
        last.map(PrimitiveLiteral::Long),
    ))
}

/// Periods and hours are both counted from 1970.
fn first_hour(transform: Transform, period: i64) -> Option<i64> {
    let months = match transform {
        Transform::Hour => return Some(period),
        Transform::Day => return Some(period * HOURS_PER_DAY),
        Transform::Month => period,
        Transform::Year => period * 12,
        _ => return None,
    };
    let year = NaiveDate::from_yo_opt((1970 + months.div_euclid(12)).try_into().ok()?, 1)?;
    let day = year.checked_add_months(Months::new(months.rem_euclid(12) as u32))?;
    Some(i64::from(day.to_epoch_days()) * HOURS_PER_DAY)
}
