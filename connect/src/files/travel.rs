//! Which earlier state of a table a statement means.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use batchctl_functions::types::timestamp;
use batchctl_job::engine::AsOf;
use batchctl_sql::plan::{Expression, ExpressionKind, Relation, RelationKind, Step};
use batchctl_sql::syntax::Travel;

use super::names::invalid;
use crate::error::Result;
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
        invalid("INVALID_TIME_TRAVEL_TIMESTAMP_EXPR.INPUT", message.into())
    })
}
