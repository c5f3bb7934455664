//! What a statement does to a table, apart from writing rows to it.
//!
//! Job journals store these, so a field may be added with a default, but never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A type or a struct of columns in Spark's JSON, which has comments and `NOT NULL` too.
pub type SparkJson = String;

/// A sink with one of these commits it together with its rows, of which there may be none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableChange {
    /// `CREATE TABLE`. Under the mode `overwrite` it also replaces the definition of a table that
    /// is there, and keeps its history.
    Define(TableDefinition),
    /// `ALTER TABLE`. The sink's mode is `append`, and its input is ignored.
    Alter(Alteration),
    /// A new version with the files and the columns of an earlier one. The sink is as for `Alter`.
    Restore(AsOf),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    /// Without them, the table gets the columns of its rows.
    pub columns: Option<SparkJson>,
    /// Empty if the sink's `partition_by` says it all.
    pub partitioning: Vec<PartitionField>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionField {
    pub column: Vec<String>,
    pub transform: Transform,
}

/// What of a column's value chooses a row's partition. Only Iceberg has any but `Identity`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transform {
    Identity,
    Years,
    Months,
    Days,
    Hours,
    Bucket(u32),
    Truncate(u32),
}

/// A column is given by its path. Within a list that has `element`, and within a map `key` or `value`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alteration {
    AddColumns(Vec<NewColumn>),
    RenameColumn { column: Vec<String>, name: String },
    DropColumns { columns: Vec<Vec<String>>, if_exists: bool },
    SetProperties(BTreeMap<String, String>),
    UnsetProperties { keys: Vec<String>, if_exists: bool },
    AddPartitionField(PartitionField),
    DropPartitionField(PartitionField),
}

/// It allows NULL, which the rows that are there have in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewColumn {
    pub path: Vec<String>,
    pub data_type: SparkJson,
    pub comment: Option<String>,
    pub place: ColumnPlace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnPlace {
    Last,
    First,
    After(String),
}

/// An earlier state of a table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AsOf {
    /// A Delta version, or the id of an Iceberg snapshot.
    Version(i64),
    /// An Iceberg branch or tag.
    Reference(String),
    /// The latest state at this many microseconds since 1970.
    Instant(i64),
}

/// The statement that rewrites some of a table's files. The table's history shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowOperation {
    Merge,
    Update,
    Delete,
    ReplaceWhere,
}
