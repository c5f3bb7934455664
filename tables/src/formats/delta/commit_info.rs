//! What a commit says of itself, in the words that Spark uses.
//!
//! It never holds a statement's condition, whose constants may be what the statement erases.

use std::collections::BTreeMap;

use batchctl_job::engine::{Alteration, RowOperation, TableChange};
use serde_json::{Value, json};

use super::file_actions::LoggedFile;
use crate::transaction::{NewFile, Operation, WriteSpec};

#[derive(Default)]
pub(super) struct Summary {
    operation: String,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
    /// The names of the metrics for the count and the size of the added files, and of the removed.
    file_metrics: Option<[&'static str; 4]>,
    is_blind_append: bool,
    /// Whether its files add or remove rows, and do not only move them.
    pub changes_data: bool,
}

const OF_WRITE: [&str; 4] = ["numFiles", "numOutputBytes", "numRemovedFiles", "numRemovedBytes"];
const OF_REWRITE: [&str; 4] =
    ["numAddedFiles", "numAddedBytes", "numRemovedFiles", "numRemovedBytes"];
const OF_RESTORE: [&str; 4] =
    ["numRestoredFiles", "restoredFilesSize", "numRemovedFiles", "removedFilesSize"];
const OF_MERGE: [&str; 4] = [
    "numTargetFilesAdded",
    "numTargetBytesAdded",
    "numTargetFilesRemoved",
    "numTargetBytesRemoved",
];

impl Summary {
    pub(super) fn new(operation: &str) -> Self {
        Self { operation: operation.into(), changes_data: true, ..Self::default() }
    }

    /// `is_new` says that the commit creates the table.
    pub(super) fn of(spec: &WriteSpec, adds: &[NewFile], is_new: bool) -> Self {
        let rows = adds.iter().map(|file| file.rows).sum();
        let with_files = |name, metrics| Self { file_metrics: Some(metrics), ..Self::new(name) };
        let mut summary = match (&spec.change, &spec.operation) {
            (Some(TableChange::Alter(alteration)), _) => return Self::of_alteration(alteration),
            (Some(TableChange::Restore(_)), _) => return with_files("RESTORE", OF_RESTORE),
            (_, Operation::Rewrite { .. }) => {
                return Self { changes_data: false, ..with_files("OPTIMIZE", OF_REWRITE) };
            }
            (_, Operation::ChangeRows { statement, .. }) => {
                Self::of_row_change(*statement, spec, adds)
            }
            (Some(TableChange::Define(_)), operation) if is_new || spec.replaces_definition() => {
                let verb =
                    if *operation == Operation::Overwrite { "CREATE OR REPLACE" } else { "CREATE" };
                with_files(
                    &format!("{verb} TABLE{}", if rows > 0 { " AS SELECT" } else { "" }),
                    OF_WRITE,
                )
            }
            (_, operation) => {
                let mode = match operation {
                    Operation::Create => "ErrorIfExists",
                    Operation::Append => "Append",
                    _ => "Overwrite",
                };
                Self {
                    parameters: [("mode", mode.into())].into(),
                    is_blind_append: *operation == Operation::Append
                        && spec.reads.sources.is_empty(),
                    ..with_files("WRITE", OF_WRITE)
                }
            }
        };
        summary.parameters.insert("partitionBy", json!(spec.partition_by).to_string());
        summary.metrics.insert("numOutputRows", rows);
        summary
    }

    fn of_row_change(statement: RowOperation, spec: &WriteSpec, adds: &[NewFile]) -> Self {
        let rows = spec.row_counts(adds).unwrap_or_default();
        let (deleted, copied) = (("numDeletedRows", rows.deleted), ("numCopiedRows", rows.copied));
        let (name, files, metrics) = match statement {
            RowOperation::Merge => (
                "MERGE",
                OF_MERGE,
                vec![
                    ("numTargetRowsInserted", rows.inserted),
                    ("numTargetRowsUpdated", rows.updated),
                    ("numTargetRowsDeleted", rows.deleted),
                    ("numTargetRowsCopied", rows.copied),
                ],
            ),
            RowOperation::Update => {
                ("UPDATE", OF_REWRITE, vec![("numUpdatedRows", rows.updated), copied])
            }
            RowOperation::Delete => ("DELETE", OF_REWRITE, vec![deleted, copied]),
            RowOperation::ReplaceWhere => ("WRITE", OF_WRITE, vec![deleted, copied]),
        };
        let mode = (statement == RowOperation::ReplaceWhere).then(|| ("mode", "Overwrite".into()));
        Self {
            parameters: mode.into_iter().collect(),
            metrics: metrics.into_iter().collect(),
            file_metrics: Some(files),
            ..Self::new(name)
        }
    }

    fn of_alteration(alteration: &Alteration) -> Self {
        let paths = |paths: Vec<&Vec<String>>| {
            json!(paths.iter().map(|path| path.join(".")).collect::<Vec<_>>()).to_string()
        };
        let (name, parameters) = match alteration {
            Alteration::AddColumns(new) => {
                ("ADD COLUMNS", vec![("columns", paths(new.iter().map(|it| &it.path).collect()))])
            }
            Alteration::RenameColumn { column, name } => {
                let renamed =
                    [&column[..column.len().saturating_sub(1)], std::slice::from_ref(name)]
                        .concat();
                (
                    "RENAME COLUMN",
                    vec![("oldColumnPath", column.join(".")), ("newColumnPath", renamed.join("."))],
                )
            }
            Alteration::DropColumns { columns, .. } => {
                ("DROP COLUMNS", vec![("columns", paths(columns.iter().collect()))])
            }
            Alteration::SetProperties(properties) => {
                ("SET TBLPROPERTIES", vec![("properties", json!(properties).to_string())])
            }
            Alteration::UnsetProperties { keys, if_exists } => (
                "UNSET TBLPROPERTIES",
                vec![("properties", json!(keys).to_string()), ("ifExists", if_exists.to_string())],
            ),
            Alteration::AddPartitionField(_) | Alteration::DropPartitionField(_) => {
                ("ALTER TABLE", Vec::new())
            }
        };
        Self { parameters: parameters.into_iter().collect(), ..Self::new(name) }
    }

    /// The `commitInfo` of a commit with these files, but for its times and its versions.
    pub(super) fn to_json(&self, adds: &[LoggedFile], removes: &[LoggedFile]) -> Value {
        let totals =
            |files: &[LoggedFile]| [files.len() as u64, files.iter().map(|it| it.size).sum()];
        let of_files =
            self.file_metrics.into_iter().flatten().zip([totals(adds), totals(removes)].concat());
        let metrics = self.metrics.clone().into_iter().chain(of_files);
        let metrics: BTreeMap<_, _> =
            metrics.map(|(name, value)| (name, value.to_string())).collect();
        json!({
            "operation": self.operation,
            "operationParameters": self.parameters,
            "operationMetrics": metrics,
            "isolationLevel": "Serializable",
            "isBlindAppend": self.is_blind_append,
        })
    }
}
