//! Catalogs: from a table's name to its path.
//!
//! - `warehouse`: a folder in Spark's layout. `rest`: an Iceberg REST catalog.
//! - `names`: which of them a name means. `binding`: the same for a job's sources and sinks.
//! - `settings`: the catalogs that Spark's settings name.

mod binding;
mod names;
mod rest;
mod settings;
mod warehouse;

use std::path::PathBuf;

use batchctl_runtime::Failure;

pub use self::names::{Catalogs, FullName, Namespace, SESSION_CATALOG, default_warehouse};
pub use self::settings::CATALOG_PREFIX;
pub use self::warehouse::definitions::{
    DatabaseRecord, TableRecord, ViewRecord, has_log, partitions_at,
};
pub use self::warehouse::{DEFAULT_DATABASE, Warehouse, is_valid_name};
use crate::Format;
use crate::formats::IN_CATALOGS;

/// A table within one catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub namespace: Vec<String>,
    pub name: String,
}

/// What a name stands for.
#[derive(Debug, Clone)]
pub enum CatalogEntry {
    /// `path` serves as a source's or a sink's.
    Table {
        path: PathBuf,
        format: Format,
        /// Otherwise it was written by its path, and is only found by its name.
        is_managed: bool,
    },
    /// A table that is external, or is plain files with declared columns.
    Recorded {
        path: PathBuf,
        table: Box<TableRecord>,
    },
    View(Box<ViewRecord>),
}

/// Its methods block.
pub trait Catalog: Send + Sync {
    /// Those directly within `parent`.
    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>, Failure>;

    fn has_namespace(&self, namespace: &[String]) -> Result<bool, Failure>;

    /// `false` if it was there already.
    fn create_namespace(&self, namespace: &[String]) -> Result<bool, Failure>;

    /// `false` if it was not there. Fails unless it is empty.
    fn drop_namespace(&self, namespace: &[String]) -> Result<bool, Failure>;

    fn tables(&self, namespace: &[String]) -> Result<Vec<String>, Failure>;

    fn find(&self, table: &TableName) -> Result<Option<CatalogEntry>, Failure>;

    /// The path at which a sink's commit creates a table of this name.
    fn path_for(&self, table: &TableName) -> Result<PathBuf, Failure>;

    /// `false` if it was not there.
    fn drop_table(&self, table: &TableName, purges: bool) -> Result<bool, Failure>;

    fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), Failure>;

    /// The format of all its tables, if they have one.
    fn only_format(&self) -> Option<Format> {
        Some(IN_CATALOGS)
    }

    /// Only a warehouse has views, external tables and tables of plain files.
    fn warehouse(&self) -> Option<&Warehouse> {
        None
    }
}
