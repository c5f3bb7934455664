//! What a table says of itself: its definition, and the commits that led to it.

use std::collections::BTreeMap;

use batchctl_job::engine::{PartitionField, SparkJson};
use chrono::{DateTime, Utc};

use crate::Format;

/// A table that has a log, as its latest version defines it.
#[derive(Debug, Clone)]
pub struct TableDescription {
    pub format: Format,
    pub id: String,
    /// The folder that holds its files.
    pub location: String,
    pub columns: SparkJson,
    pub partitioning: Vec<PartitionField>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub created: Option<DateTime<Utc>>,
    pub modified: DateTime<Utc>,
    /// Delta's least reader and writer versions, and its features.
    pub protocol: Option<(i32, i32, Vec<String>)>,
}

/// One commit of a table's history.
#[derive(Debug, Clone)]
pub struct CommitRecord {
    /// As `VERSION AS OF` takes it.
    pub version: i64,
    pub at: DateTime<Utc>,
    /// Such as `WRITE` or `MERGE`.
    pub operation: Option<String>,
    pub parameters: BTreeMap<String, String>,
    pub metrics: BTreeMap<String, String>,
    /// The version that it was made on top of.
    pub read_version: Option<i64>,
    pub is_blind_append: Option<bool>,
    pub user_metadata: Option<String>,
    pub engine: Option<String>,
}
