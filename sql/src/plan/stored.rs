//! Rows that are in no table: a client's own, and those that the cluster keeps for its session.

use std::sync::Arc;

use batchctl_engine::Location;
use batchctl_functions::Nullability;
use batchctl_job::engine::Bundle;
use serde::{Deserialize, Serialize};

use super::{KnownOrder, Type};

/// A column as Spark's schema describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub of_type: Type,
    pub nullability: Nullability,
}

/// What is known of a plan's rows with no job.
pub struct Description {
    pub columns: Vec<Column>,
    /// That of each column, as JSON.
    pub metadata: Vec<Option<Arc<str>>>,
    pub order: Option<KnownOrder>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredRows {
    pub columns: Vec<Column>,
    pub rows: u64,
    /// As Arrow arrays.
    pub bytes: u64,
    pub store: Store,
}

/// Where the rows are. Streams and schemas are in Arrow's IPC format, and text is Base64.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Store {
    /// One stream.
    Inline(String),
    /// A stream in each, in order.
    Uploaded(Vec<Bundle>),
    /// The result of a job that is still running.
    Kept { location: Location, schema: String },
    /// The checkpoint of this id. A job's plan reads the kept rows in its place.
    Pending(String),
    /// A table of which only the columns matter, since a copy is read in its place.
    Unopened,
}

impl StoredRows {
    /// All that a worker must fetch to read them.
    pub(super) fn bundles(&self) -> Vec<&Bundle> {
        match &self.store {
            Store::Uploaded(pieces) => pieces.iter().collect(),
            _ => Vec::new(),
        }
    }
}
