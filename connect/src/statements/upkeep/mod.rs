//! The statements that keep a table in shape.
//!
//! - `files`: `OPTIMIZE` and `VACUUM`. `reports`: `DESCRIBE HISTORY` and `DESCRIBE DETAIL`.
//! - `values`: the columns of their answers.

mod files;
mod reports;
mod values;

use std::path::Path;

use batchctl_job::engine::TableChange;
use batchctl_sql::plan::Relation;
use batchctl_sql::syntax::{Upkeep, UpkeepAction, UpkeepTable};

pub use self::files::MIN_SAFE_VACUUM_AGE;
use self::values::longs;
use super::answers::Answer;
use super::{Target, as_of};
use crate::error::Result;
use crate::request::Request;

/// The columns of `RESTORE`'s answer, and the metric of its commit that each shows.
const RESTORE_METRICS: [(&str, &str); 6] = [
    ("table_size_after_restore", "tableSizeAfterRestore"),
    ("num_of_files_after_restore", "numOfFilesAfterRestore"),
    ("num_removed_files", "numRemovedFiles"),
    ("num_restored_files", "numRestoredFiles"),
    ("removed_files_size", "removedFilesSize"),
    ("restored_files_size", "restoredFilesSize"),
];

pub(crate) fn run(request: &Request, Upkeep { table, action }: Upkeep) -> Result<Relation> {
    let table = match table {
        UpkeepTable::Name(parts) => Target::named(request, &parts)?,
        UpkeepTable::Path(path) => Target::at(request, Path::new(&path), None)?,
    };
    apply(request, &table, action)
}

pub(crate) fn apply(request: &Request, table: &Target, action: UpkeepAction) -> Result<Relation> {
    match action {
        UpkeepAction::Alter(alteration) => {
            table.change(request, TableChange::Alter(alteration))?;
            Answer::default().finish()
        }
        UpkeepAction::Restore(travel) => {
            table.change(request, TableChange::Restore(as_of(request, &travel)?))?;
            let metric = reports::latest_metrics(table);
            let add =
                |answer: Answer, (name, key)| answer.column(name, longs([metric(key)]), false);
            RESTORE_METRICS.into_iter().fold(Answer::default(), add).finish()
        }
        UpkeepAction::History { limit } => reports::history(table, limit.unwrap_or(usize::MAX)),
        UpkeepAction::Detail => reports::detail(table),
        UpkeepAction::Optimize(optimize) => files::optimize(request, table, optimize),
        UpkeepAction::Vacuum { keeps, is_dry_run } => {
            files::vacuum(request, table, keeps, is_dry_run)
        }
    }
}
