//! What an operator is told when it opens.

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use serde::Deserialize;

use crate::protocol::Open;
use crate::{Result, typed};

/// What an operator is about to be given.
///
/// Column names are in lower case. Text is always `Utf8`, bytes are `Binary`, and a list is a
/// `List`, however the rows were stored. Any column may hold NULL.
#[derive(Debug)]
pub struct Input {
    pub(crate) open: Open,
    pub(crate) schema: SchemaRef,
    /// In the order of their names in `open`.
    pub(crate) sides: Vec<RecordBatch>,
}

impl Input {
    /// The columns of every batch.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Fails unless [`rows`](crate::rows) can read each field of the struct `T` from a column.
    pub fn expect<'de, T: Deserialize<'de>>(&self) -> Result<()> {
        let wanted = typed::schema_of::<T>()?;
        wanted.fields().iter().try_for_each(|field| typed::check(&self.schema, field).map(drop))
    }

    /// Fails unless [`column`](crate::column) can read the column as `T`. Gives its index.
    pub fn expect_column<'de, T: Deserialize<'de>>(&self, name: &str) -> Result<usize> {
        typed::check(&self.schema, &typed::field_of::<T>()?.with_name(name))
    }

    /// The columns in the step's `key_by`.
    pub fn key_by(&self) -> &[String] {
        &self.open.key_by
    }

    /// The columns in the step's `sort_by`, without their directions.
    pub fn sort_by(&self) -> &[String] {
        &self.open.sort_by
    }

    /// All the rows of one of the step's `side_inputs`. Before the job starts it has no rows.
    pub fn side(&self, name: &str) -> Result<&RecordBatch> {
        let place = self.open.sides.iter().position(|side| *side == name.to_lowercase());
        let missing = || format!("the step needs `side_inputs = [{name:?}]`");
        Ok(&self.sides[place.ok_or_else(missing)?])
    }

    /// The task's number in its stage, or `None` while the job is checked before it starts.
    pub fn partition(&self) -> Option<u32> {
        self.open.partition
    }

    pub(crate) fn key_columns(&self) -> Result<Vec<usize>> {
        self.key_by().iter().map(|name| typed::find(&self.schema, name)).collect()
    }
}
