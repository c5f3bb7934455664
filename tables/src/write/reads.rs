//! What a sink's commit must know of the scans of its job.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_runtime::{ErrorClass, Failure};
use chrono::{Datelike, Months, NaiveDate};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::expressions::Literal;

use crate::commit::{Action, DayInput, ReadSet, Terms, checksum, contents};
use crate::{Outcome, Table, Target};

impl Target {
    /// Tells the committer what the job reads, of the table at `path` and otherwise. Call it once
    /// all the scans of `sources` are planned.
    ///
    /// `pin` holds the table's files as the job first saw them. It is filled if they matter.
    pub fn add_reads(
        &mut self,
        path: &Path,
        sources: &[Arc<Table>],
        pin: &mut Option<String>,
    ) -> Result<(), Failure> {
        let terms = with_reads(&self.terms, path, sources, pin);
        self.terms = terms.map_err(|problem| ErrorClass::Invalid.because(problem))?;
        Ok(())
    }
}

fn with_reads(
    terms: &str,
    path: &Path,
    sources: &[Arc<Table>],
    pin: &mut Option<String>,
) -> Outcome<String> {
    let (mut terms, mut others) = (Terms::decode(terms)?, Vec::new());
    for source in sources {
        match ReadSet::of_scans(source, path)? {
            Some(read) => terms.reads.push(read),
            None => others.push(source.as_ref()),
        }
    }
    if let Some(mark) = &terms.mark {
        terms.day_input = day_input(&others, mark.day);
    }
    let replaces = matches!(terms.action, Action::Overwrite | Action::OverwritePartitions);
    if replaces && !terms.reads.is_empty() {
        if pin.is_none() {
            let present = contents(path, terms.format)?;
            let names = present.entries.iter().map(|it| checksum(present.name(it).as_ref()));
            *pin = Some(serde_json::to_string(&names.collect::<Vec<_>>())?);
        }
        terms.seen = pin.as_deref().map(serde_json::from_str).transpose()?;
    }
    Ok(serde_json::to_string(&terms)?)
}

/// Whether the partitions that `day` asks for have files. A scan with no date in its filters, as
/// of a dimension, says nothing about that.
fn day_input(sources: &[&Table], day: NaiveDate) -> DayInput {
    let (mut is_asked, mut is_found, mut reads_files) = (false, false, false);
    for source in sources {
        for scan in source.scans.lock().iter() {
            let is_by_day = scan.filters.iter().any(|filter| names_a_date_near(filter, day));
            is_asked |= is_by_day;
            is_found |= is_by_day && !scan.files.is_empty();
            reads_files |= !scan.files.is_empty();
        }
    }
    match (is_asked && !is_found, reads_files) {
        (false, _) => DayInput::Present,
        (true, true) => DayInput::OnlyOtherFiles,
        (true, false) => DayInput::NoFiles,
    }
}

/// The day's value has been folded into constants by now. However those are spelt, as a date, as
/// `20260131` or as a year beside a month, one holds the year of a day near it.
fn names_a_date_near(filter: &Arc<dyn PhysicalExpr>, day: NaiveDate) -> bool {
    let month = Months::new(1);
    let near = [day.checked_sub_months(month), day.checked_add_months(month)];
    let years: Vec<_> = near.into_iter().flatten().map(|it| it.year().to_string()).collect();
    let has_year = |part: &Arc<dyn PhysicalExpr>| {
        let text =
            part.downcast_ref::<Literal>()?.value().cast_to(&DataType::Utf8).ok()?.to_string();
        Some(years.iter().any(|year| text.contains(year)))
    };
    filter.exists(|part| Ok(has_year(part) == Some(true))).unwrap_or(false)
}
