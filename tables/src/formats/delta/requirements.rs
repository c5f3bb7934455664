//! What a Delta table asks of its readers, its writers and a vacuum, and whether we do it.

use batchctl_job::engine::{Alteration, RowOperation, TableChange};
use delta_kernel::table_features::MAX_VALID_WRITER_VERSION;

use super::Log;
use super::columns::{Column, DECLARED_TEXT_TYPE, DEFAULT};
use super::definition::Definition;
use super::properties::{CONSTRAINTS, Properties};
use crate::Result;
use crate::transaction::{Operation, WriteSpec};

/// The features whose rules we have been through. We honour them, or refuse the writes that
/// they bear on, and none makes a vacuum unsafe.
const KNOWN_FEATURES: [&str; 26] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "icebergCompatV1",
    "icebergCompatV2",
    "icebergCompatV3",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "materializePartitionColumns",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

pub(super) const NEEDS_CHANGE_FILES: &str = "with delta.enableChangeDataFeed, a change to some of a file's rows needs change files, which batchctl does not write";

impl Log {
    /// Fails if the table has a feature or a property that we do not understand.
    pub(super) fn check_understood(&self) -> Result<(), String> {
        let Definition { protocol, properties, .. } = &*self.definition;
        let mut features = protocol.features().into_iter();
        Err(if protocol.min_writer_version > MAX_VALID_WRITER_VERSION {
            format!("batchctl does not know its writer protocol {}", protocol.min_writer_version)
        } else if let Some(feature) = features.find(|it| !KNOWN_FEATURES.contains(&it.as_str())) {
            format!("batchctl does not support its feature {feature}")
        } else if let Some((name, value)) = Properties::read(properties).refused.first_key_value() {
            format!("batchctl does not support its property {name} = '{value}'")
        } else {
            return Ok(());
        })
    }

    /// Fails if the table asks of such a write what we do not do.
    pub(super) fn check_write(&self, spec: &WriteSpec) -> Result<()> {
        let checked = (self.check_understood())
            .and_then(|()| check_removals(&self.definition, spec))
            .and_then(|()| check_values(&self.definition, spec));
        checked.map_err(|why| {
            format!("cannot write to the Delta table {}: {why}", self.root.display()).into()
        })
    }
}

/// Fails if the table forbids what the write takes away from it.
fn check_removals(table: &Definition, spec: &WriteSpec) -> Result<(), String> {
    let changes_rows = match &spec.operation {
        Operation::ChangeRows { statement: RowOperation::Merge, files, .. } => !files.is_empty(),
        other => matches!(other, Operation::ChangeRows { .. }),
    };
    let removes_rows = changes_rows
        || matches!(spec.operation, Operation::Overwrite | Operation::OverwritePartitions)
        || matches!(spec.change, Some(TableChange::Restore(_)));
    let removes_files = removes_rows || matches!(spec.operation, Operation::Rewrite { .. });
    let drops_columns = spec.replaces_definition()
        || matches!(spec.change, Some(TableChange::Alter(Alteration::DropColumns { .. })));
    // A feed shows each row of a removed file as deleted, and each of a new file as inserted.
    let needs_change_files = match &spec.operation {
        Operation::ChangeRows {
            statement: RowOperation::Delete | RowOperation::ReplaceWhere,
            counts,
            ..
        } => counts.copied > 0,
        _ => changes_rows,
    };
    let asked = table.settings();
    Err(if removes_rows && asked.append_only == Some(true) {
        "with delta.appendOnly, batchctl can only append to it"
    } else if removes_files && asked.enable_row_tracking == Some(true) {
        "with delta.enableRowTracking, batchctl can only append to it"
    } else if needs_change_files && asked.enable_change_data_feed == Some(true) {
        NEEDS_CHANGE_FILES
    } else if drops_columns && table.protocol.supports("clustering") {
        "it has clustering, so batchctl cannot drop or replace its columns"
    } else {
        return Ok(());
    }
    .into())
}

/// Fails if new files would not hold the table's values, or might break its rules.
fn check_values(table: &Definition, spec: &WriteSpec) -> Result<(), String> {
    if spec.ignores_rows() || spec.replaces_definition() && spec.definition().is_some() {
        return Ok(());
    }
    let only_copies = matches!(
        spec.operation,
        Operation::Rewrite { .. } | Operation::ChangeRows { statement: RowOperation::Delete, .. }
    );
    for column in &table.columns {
        let rule = || unenforced_rule(column).filter(|_| !only_copies);
        if let Some(what) = unwritable(column).or_else(rule) {
            return Err(format!("column {} has {what}", column.name));
        }
    }
    match constraint(table).filter(|_| !only_copies) {
        Some(name) => {
            Err(format!("it has the CHECK constraint {name}, which batchctl does not enforce"))
        }
        None => Ok(()),
    }
}

fn constraint(table: &Definition) -> Option<&String> {
    table.properties.keys().find(|name| name.to_lowercase().starts_with(CONSTRAINTS))
}

/// The name of a constraint, or of the kind of a column's rule, if the table has any.
pub(super) fn rule_in_sql(table: &Definition) -> Option<&String> {
    constraint(table).or_else(|| table.columns.iter().find_map(rule_key))
}

fn rule_key(column: &Column) -> Option<&String> {
    column.fields().flat_map(|field| field.metadata.keys()).find(|key| {
        let name = key.strip_prefix("delta.");
        name.is_some_and(|it| !it.starts_with("columnMapping.") && it != "typeChanges")
    })
}

/// A type that the kernel hands over as a plainer one, which means something else.
pub(super) fn foreign_type(column: &Column) -> Option<&'static str> {
    if column.has_leaf(|it| it == "variant") {
        Some("the type variant")
    } else if column.has_leaf(|it| it.starts_with("interval")) {
        Some("the type interval")
    } else {
        let is_collated = column.fields().any(|it| it.metadata.contains_key("__COLLATIONS"));
        is_collated.then_some("text with a collation")
    }
}

/// What this column has that our files cannot hold.
pub(super) fn unwritable(column: &Column) -> Option<String> {
    let void = || column.has_leaf(|it| it == "void").then_some("the type void");
    foreign_type(column).or_else(void).map(Into::into)
}

/// What this column asks of new values that we do not check.
pub(super) fn unenforced_rule(column: &Column) -> Option<String> {
    let has_limit = column.fields().any(|field| field.metadata.contains_key(DECLARED_TEXT_TYPE));
    match rule_key(column) {
        Some(key) => Some(format!("a rule that batchctl does not enforce, {key}")),
        None => (has_limit && column.max_characters().is_none())
            .then(|| "a nested char or varchar, whose length batchctl does not check".into()),
    }
}

/// Fails unless rows that lack the column are to have NULL in it.
pub(super) fn check_may_be_left_out(column: &Column) -> Result<()> {
    let name = &column.name;
    match column.text(DEFAULT).filter(|it| !it.trim().eq_ignore_ascii_case("null")) {
        Some(default) => Err(format!(
            "column {name} has the default {default}, which batchctl does not fill in; select a value for it"
        )
        .into()),
        None if !column.nullable => Err(format!("the table needs a column {name}").into()),
        None => Ok(()),
    }
}
