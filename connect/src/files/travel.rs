//! Which earlier state of a table a statement or a read means.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use batchctl_functions::types::timestamp;
use batchctl_job::Format;
use batchctl_job::engine::AsOf;
use batchctl_sql::plan::{Expression, ExpressionKind, Relation, RelationKind, Step};
use batchctl_sql::syntax::Travel;

use super::options::{Options, TRAVEL};
use crate::error::{Error, Exception, Result};
use crate::request::Request;

/// A timestamp is computed as any value is, in the session's time zone.
pub(crate) fn as_of(request: &Request, travel: &Travel) -> Result<AsOf> {
    let value = match travel {
        Travel::Version(version) => return Ok(AsOf::Version(*version)),
        Travel::Reference(name) => return Ok(AsOf::Reference(name.clone())),
        Travel::Timestamp(value) => value.clone(),
    };
    let at = value.at;
    let cast = ExpressionKind::Cast { value, to: timestamp().into(), is_try: true };
    let row =
        Relation::from(RelationKind::OneRow).then(Step::Project(vec![Expression::new(cast, at)]));
    let batches = request.collect(&row)?;
    let instants =
        batches.iter().filter_map(|it| it.column(0).as_primitive_opt::<TimestampMicrosecondType>());
    instants.flatten().flatten().next().map(AsOf::Instant).ok_or_else(|| {
        let message =
            "the time to read a table as of is not a timestamp, such as '2026-01-31 12:00:00'";
        Exception::Analysis
            .because(message)
            .with_condition("INVALID_TIME_TRAVEL_TIMESTAMP_EXPR.INPUT")
    })
}

/// The one that a reader's options ask for, if any.
pub(super) fn in_options(request: &Request, options: &Options) -> Result<Option<AsOf>> {
    let given = options.among(&[TRAVEL]);
    let number =
        |name, text: &str| text.parse::<i64>().map_err(|_| options.invalid(name, "a number"));
    let [name, value] = &given[..] else {
        let message = format!("a read takes only one of the options {}", TRAVEL.replace(' ', ", "));
        return if given.is_empty() { Ok(None) } else { Err(Exception::Analysis.because(message)) };
    };
    Ok(Some(match name.as_str() {
        "versionAsOf" => as_of(request, &Travel::version(value))?,
        "timestampAsOf" => as_of(request, &Travel::timestamp(value))?,
        "snapshot-id" => AsOf::Version(number(name, value)?),
        "as-of-timestamp" => AsOf::Instant(number(name, value)?.saturating_mul(1000)),
        _ => AsOf::Reference(value.clone()),
    }))
}

/// The same for `spark.read.table`, which takes no other option.
pub(crate) fn in_table_options(
    request: &Request,
    given: &HashMap<String, String>,
) -> Result<Option<AsOf>> {
    let is_other = |key: &&String| !TRAVEL.split(' ').any(|it| it.eq_ignore_ascii_case(key));
    match given.keys().filter(is_other).min() {
        Some(key) => Err(Error::unsupported(format!("the option {key} of a named table"))),
        None => in_options(request, &Options::new(Format::Iceberg, given)?),
    }
}
