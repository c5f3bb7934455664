//! What a table's format contributes to the plan of a write.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use batchctl_job::engine::{TableChange, TableDefinition};
use serde::{Deserialize, Serialize};

use super::{FormatDetails, Operation, WriteSpec};
use crate::{Buckets, PartitionKey, Result};

/// How a table's rows are divided among its folders and files.
pub(crate) struct Partitioning {
    /// The partition columns, as the table spells them.
    pub columns: Vec<String>,
    pub buckets: Option<Buckets>,
}

/// The columns that a table already has.
#[derive(Default)]
pub(crate) struct TableSchema {
    /// A field of type NULL has a name only, and takes values of any type.
    pub fields: Vec<Field>,
    /// New rows are written with all of these, in order. They may have no other column or nested
    /// field, unless the write merges its schema into the table's.
    pub is_fixed: bool,
    pub rules: FileRules,
}

/// What a table asks of its new files. Columns are given by their index in its schema.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FileRules {
    pub placement: Placement,
    /// The delimiter of the table's CSV files.
    pub delimiter: Option<u8>,
    /// The files hold the partition columns too.
    pub stores_partition_columns: bool,
    /// The path of each field for which the table stores statistics.
    pub statistics_columns: Vec<Vec<String>>,
    /// The columns that were declared `varchar(n)` or `char(n)`, each with its `n`.
    pub max_characters: Vec<(usize, usize)>,
    /// One for each column, if the files give them other names or field ids.
    pub stored_fields: Vec<StoredField>,
    /// The ids of the fields that rows have as text, and files as the 16 bytes of a UUID.
    pub uuid_fields: Vec<i32>,
    /// Set if the table's log alone says which partition a file has. It takes the place of the
    /// sink's `partition_by` and buckets.
    pub hidden_partitioning: Option<HiddenPartitioning>,
    /// What only the format's [`FileStatistics`] understand.
    pub details: FormatDetails,
}

/// A field as Parquet stores it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredField {
    pub name: String,
    pub id: Option<i32>,
    /// A struct's fields, a list's element, or a map's key and value. With none, those stay as
    /// they are.
    pub children: Vec<StoredField>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HiddenPartitioning {
    /// There are none if all rows are of one partition.
    pub keys: Vec<PartitionKey>,
    /// The table's id for this way of partitioning.
    pub id: i32,
    /// The folder within the table for the files of every partition, with a slash at its end.
    pub folder: String,
}

/// Where tasks write their files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Placement {
    /// In the job's staging folder, from which the commit takes them.
    #[default]
    Staged,
    /// As Parquet under their final names, which readers ignore until a commit names them.
    InPlace {
        /// For a table that has no commit yet, the folder by which readers recognise its format.
        /// A task puts an empty file there first, or its files would pass for a plain folder's.
        reserve: Option<String>,
    },
    /// As `InPlace`, for a table that a catalog keeps and that has no staging folder. Nothing tracks
    /// the files, so those that are never committed stay until a vacuum.
    Untracked {
        /// The table's own folder, which its path does not tell.
        root: PathBuf,
    },
}

/// A write whose columns are decided, for its format to complete.
pub(crate) struct WritePlan<'a> {
    /// The columns to write, those of the partition folders included. A field that the table does
    /// not have yet comes last in its struct.
    pub schema: &'a Schema,
    /// For each of them, its index in the job's rows, if those have it.
    pub sources: &'a [Option<usize>],
    /// The index of each partition column in `schema`.
    pub partition_by: &'a [usize],
    pub spec: &'a mut WriteSpec,
    pub rules: &'a mut FileRules,
}

impl WriteSpec {
    /// What the table is to be like, if the write creates it or [replaces](Self::replaces_definition) it.
    pub(crate) fn definition(&self) -> Option<&TableDefinition> {
        match &self.change {
            Some(TableChange::Define(definition)) => Some(definition),
            _ => None,
        }
    }

    /// Whether the columns and the partitioning of a table that is there give way to the write's.
    pub(crate) fn replaces_definition(&self) -> bool {
        self.operation == Operation::Overwrite
            && (self.overwrites_schema || self.definition().is_some())
    }

    /// Whether it alters or restores the table, and so adds no file of its own.
    pub(crate) fn ignores_rows(&self) -> bool {
        matches!(self.change, Some(TableChange::Alter(_) | TableChange::Restore(_)))
    }
}

/// Collects the statistics of one file while it is written.
pub(crate) trait FileStatistics: Send {
    fn add(&mut self, rows: &RecordBatch) -> Result<()>;

    /// The statistics as text, which only the format's own commit reads.
    fn finish(self: Box<Self>) -> Result<Option<String>>;
}
