//! A table at one moment, whatever its format.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use batchctl_runtime::Failure;
use datafusion::physical_plan::PhysicalExpr;

use crate::files::FileMetadata;
use crate::files::listing::{Listing, PlannedFile};
use crate::files::metadata::MetadataRunner;
use crate::files::scan::Column;
use crate::{Format, Source};

/// A table at one moment. Each table format implements it.
#[async_trait]
pub trait Snapshot: Debug + Send + Sync {
    /// The table's format, as users name it.
    fn format(&self) -> Format;

    /// Its number in the table's log, if the format numbers its snapshots.
    fn version(&self) -> Option<u64>;

    /// Whether a log says which files and columns the table has, and keeps their statistics.
    /// Otherwise the files in its folder are all that there is to the table.
    fn has_log(&self) -> bool;

    /// Whether it has readers who take each row of a new file for an inserted one.
    fn has_change_feed(&self) -> bool {
        false
    }

    /// What a job's journal stores, so that a new planner finds the same files.
    fn pin(&self) -> Result<String, Failure>;

    /// The live files. While they are in [parts](Self::parts_for), it has none of them.
    fn listing(&self) -> &Listing;

    /// How many live files the table has, listed or not.
    fn file_count(&self) -> usize {
        self.listing().entries.len()
    }

    /// If the files are not listed yet: the parts of the table's metadata that may name a file with
    /// a row for which all `filters`, over `schema`, are true.
    fn parts_for(
        &self,
        _filters: &[Arc<dyn PhysicalExpr>],
        _schema: &Schema,
    ) -> Option<Vec<usize>> {
        None
    }

    /// The same table, with the files of these parts listed. It blocks.
    fn with_parts(&self, _parts: &[usize]) -> crate::Result<Arc<dyn Snapshot>> {
        Err("the table's files are not in parts".into())
    }

    /// The filters of some scans as text, by which a later `Transaction` can tell whether one of
    /// them would read a file, and that verdict on each listed file. `None` if the format judges
    /// files by their partition columns alone.
    fn stored_filter(
        &self,
        _scans: &[&[Arc<dyn PhysicalExpr>]],
        _schema: &Schema,
    ) -> Option<(String, Vec<bool>)> {
        None
    }

    /// The same table with only these of its files, given by their index in the listing.
    fn with_files(&self, files: &[usize]) -> Arc<dyn Snapshot>;

    /// The columns. They do not depend on which files a query goes on to read.
    async fn schema(&self, options: SchemaOptions<'_>) -> Result<TableSchema, Failure>;

    /// Those of `candidates` that may hold a row for which all `filters` are true. The filters are
    /// over `schema`, which has the columns of [`schema`](Self::schema) in their order.
    fn plan_files(
        &self,
        candidates: &[usize],
        filters: &[Arc<dyn PhysicalExpr>],
        schema: &Schema,
    ) -> Vec<PlannedFile>;
}

/// What a job says about a table's columns, and the means to find out the rest.
pub struct SchemaOptions<'a> {
    pub(crate) source: &'a Source,
    /// The declared types, by folded name.
    pub(crate) types: &'a BTreeMap<String, DataType>,
    pub(crate) split_bytes: u64,
    pub(crate) needs_all_columns: bool,
    pub(crate) merge_schema: bool,
    pub(crate) time_zone: Option<Arc<str>>,
    pub(crate) runner: &'a dyn MetadataRunner,
}

/// A table's columns, and what was learnt of its files in finding them.
pub struct TableSchema {
    pub(crate) columns: Vec<TableColumn>,
    pub(crate) files: FileMetadata,
}

#[derive(Debug)]
pub(crate) struct TableColumn {
    /// Its name is spelt as the table spells it.
    pub field: Field,
    pub stored: Column,
    /// Why no query may use it.
    pub refusal: Option<String>,
}
