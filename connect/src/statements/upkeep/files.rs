//! `OPTIMIZE` and `VACUUM`, which are the commands `compact` and `vacuum`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::StructArray;
use batchctl_job::engine::AsOf;
use batchctl_job::{JobSpec, Sink};
use batchctl_sql::plan::Relation;
use batchctl_sql::syntax::{Optimize, Retention, Travel};

use super::reports::{latest_metrics, url};
use super::values::longs;
use crate::error::{Exception, Result};
use crate::request::Request;
use crate::statements::answers::Answer;
use crate::statements::{Target, as_of};

const RETENTION_CHECK: &str = "spark.databricks.delta.retentionDurationCheck.enabled";

/// A job that has run for less than this may well still be running.
pub const MIN_SAFE_VACUUM_AGE: Duration = Duration::from_secs(3600);

pub(super) fn optimize(request: &Request, table: &Target, optimize: Optimize) -> Result<Relation> {
    let mut sink = Sink::new("", &table.path);
    (sink.sort_by, sink.zorder_by) = (optimize.sort_by, optimize.zorder_by);
    sink.target_file_size = optimize.target_file_size;
    let status = request.rewrite(&table.path, JobSpec::compaction(sink, optimize.filter)?)?;
    let added = status.outputs.iter().map(|it| it.files.cast_signed()).sum();
    let removed = match status.outputs.is_empty() {
        true => Some(0),
        false => latest_metrics(table)("numRemovedFiles"),
    };
    let metrics = [("numFilesAdded", longs([Some(added)])), ("numFilesRemoved", longs([removed]))];
    Answer::default()
        .optional_texts("path", [Some(&*url(&table.path.to_string_lossy()))])
        .column("metrics", Arc::new(StructArray::try_from(metrics.to_vec())?), false)
        .finish()
}

/// A dry run lists what would go. Otherwise the answer is the table's own path.
pub(super) fn vacuum(
    request: &Request,
    table: &Target,
    keeps: Retention,
    is_dry_run: bool,
) -> Result<Relation> {
    let age = age(request, keeps)?;
    let check = request.session.settings.get(RETENTION_CHECK);
    let is_forced = check.is_some_and(|it| it.trim().eq_ignore_ascii_case("false"));
    let hint = format!("set {RETENTION_CHECK} to false");
    if age.is_some_and(|it| it < MIN_SAFE_VACUUM_AGE) && !is_forced && !is_dry_run {
        return Err(Exception::IllegalArgument.because(format!(
            "files under an hour old may belong to a running job or reader; if there is none, {hint}"
        )));
    }
    if !is_dry_run
        && let Some(purge) = batchctl_tables::purge_job(&table.path, age, is_forced)?
        && let Err(error) = request.rewrite(&table.path, purge)
    {
        if request.cancelled.is_cancelled() {
            return Err(error);
        }
        tracing::warn!("rows that are marked as deleted stay stored: {}", error.message);
    }
    let report = batchctl_tables::vacuum(&table.path, age, is_forced, is_dry_run)?;
    let paths = if is_dry_run { report.removed } else { vec![table.path.clone()] };
    Answer::default().texts("path", paths.iter().map(|it| url(&it.to_string_lossy()))).finish()
}

fn age(request: &Request, keeps: Retention) -> Result<Option<Duration>> {
    let invalid = |what| Exception::IllegalArgument.because(format!("a vacuum cannot keep {what}"));
    match keeps {
        Retention::Default => Ok(None),
        Retention::Hours(hours) => Duration::try_from_secs_f64(hours * 3600.0)
            .map(Some)
            .map_err(|_| invalid(format!("{hours} hours"))),
        Retention::Since(time) => {
            let AsOf::Instant(micros) = as_of(request, &Travel::Timestamp(time))? else {
                return Err(invalid("what is no time".into()));
            };
            let since_1970 = Duration::from_micros(micros.try_into().unwrap_or(0));
            Ok(Some((SystemTime::UNIX_EPOCH + since_1970).elapsed().unwrap_or_default()))
        }
    }
}
