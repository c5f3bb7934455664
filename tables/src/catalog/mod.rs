//! Catalogs: from a table's name to its path.
//!
//! - `warehouse`: a folder in Spark's layout. `rest`: an Iceberg REST catalog.

mod binding;
mod rest;
mod warehouse;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_runtime::Failure;

pub use self::binding::Catalogs;
use crate::Format;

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
    Table { path: PathBuf, format: Format },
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
}

pub fn open_warehouse(folder: &Path) -> Result<Arc<dyn Catalog>, Failure> {
    warehouse::open(folder)
}

/// `name` is the catalog's in SQL. Its credentials come from the environment.
pub fn open_rest_catalog(name: &str, url: &str) -> Result<Arc<dyn Catalog>, Failure> {
    rest::open(name, url)
}
