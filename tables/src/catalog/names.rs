//! Which catalog, database and table a name with dots means, by Spark's rules.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_job::engine::{absolute, fold_case, invalid};
use batchctl_runtime::Failure;

use super::warehouse::{DEFAULT_DATABASE, Warehouse};
use super::{Catalog, CatalogEntry, TableName};

/// What SQL calls the warehouse.
pub const SESSION_CATALOG: &str = "spark_catalog";

const WAREHOUSE_VARIABLE: &str = "BATCHCTL_WAREHOUSE";
const DEFAULT_WAREHOUSE: &str = "spark-warehouse";

/// A warehouse, and the catalogs beside it.
#[derive(Clone)]
pub struct Catalogs {
    /// By folded name. One that cannot be opened fails only the statements that use it.
    all: BTreeMap<String, Result<Arc<dyn Catalog>, Failure>>,
    /// The catalog and the database of a name that has neither.
    pub current: Vec<String>,
}

/// A database, which need not exist. With no `parts`, it is the whole catalog.
#[derive(Clone)]
pub struct Namespace {
    pub catalog: Arc<dyn Catalog>,
    pub catalog_name: String,
    pub parts: Vec<String>,
}

/// A table's name in full. The table need not exist.
#[derive(Clone)]
pub struct FullName {
    pub namespace: Namespace,
    pub table: TableName,
}

/// The warehouse of whoever names none.
pub fn default_warehouse() -> PathBuf {
    let given = std::env::var_os(WAREHOUSE_VARIABLE).filter(|it| !it.is_empty());
    given.map_or_else(|| DEFAULT_WAREHOUSE.into(), Into::into)
}

pub(super) fn open_folder(root: &Path, is_hadoop: bool) -> Result<Arc<dyn Catalog>, Failure> {
    Ok(Arc::new(Warehouse::new(absolute(root)?, is_hadoop)))
}

impl Catalogs {
    /// Only the warehouse. Nothing is read yet.
    pub(super) fn new(warehouse: Option<&Path>) -> Self {
        let warehouse = open_folder(&warehouse.map_or_else(default_warehouse, Into::into), false);
        let all = BTreeMap::from([(SESSION_CATALOG.to_owned(), warehouse)]);
        Self { all, current: vec![SESSION_CATALOG.into(), DEFAULT_DATABASE.into()] }
    }

    pub(super) fn add(&mut self, name: &str, catalog: Result<Arc<dyn Catalog>, Failure>) {
        self.all.insert(fold_case(name), catalog);
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.all.keys()
    }

    pub fn has(&self, catalog: &str) -> bool {
        self.all.contains_key(&fold_case(catalog))
    }

    /// With no `parts`, it is the current one.
    pub fn namespace(&self, parts: &[String]) -> Result<Namespace, Failure> {
        let (catalog, parts) = match (parts, &self.current[..]) {
            ([first, rest @ ..], _) if self.has(first) => (first, rest),
            ([], [catalog, rest @ ..]) => (catalog, rest),
            (_, [catalog, ..]) => (catalog, parts),
            (_, []) => return Err(invalid("there is no current catalog")),
        };
        let catalog_name = fold_case(catalog);
        let missing = || invalid(format!("there is no catalog `{catalog_name}`"));
        let catalog = self.all.get(&catalog_name).ok_or_else(missing)?.clone()?;
        let mut namespace = Namespace { catalog, catalog_name, parts: Vec::new() };
        namespace.parts = parts.iter().map(|it| namespace.spelling(it)).collect();
        Ok(namespace)
    }

    pub fn table(&self, parts: &[String]) -> Result<FullName, Failure> {
        let (name, namespace) =
            parts.split_last().ok_or_else(|| invalid("a table needs a name"))?;
        Ok(self.namespace(namespace)?.table(name))
    }
}

impl Namespace {
    pub fn table(&self, name: &str) -> FullName {
        let table = TableName { namespace: self.parts.clone(), name: self.spelling(name) };
        FullName { namespace: self.clone(), table }
    }

    /// The catalog's name, and then its own parts.
    pub fn full_parts(&self) -> Vec<String> {
        [std::slice::from_ref(&self.catalog_name), &self.parts].concat()
    }

    /// Only a warehouse ignores case.
    fn spelling(&self, name: &str) -> String {
        if self.catalog.warehouse().is_some() { fold_case(name) } else { name.into() }
    }
}

impl FullName {
    pub fn catalog(&self) -> &dyn Catalog {
        &*self.namespace.catalog
    }

    pub fn find(&self) -> Result<Option<CatalogEntry>, Failure> {
        if self.table.namespace.is_empty() { Ok(None) } else { self.catalog().find(&self.table) }
    }

    pub fn parts(&self) -> Vec<String> {
        [self.namespace.full_parts(), vec![self.table.name.clone()]].concat()
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().join("."))
    }
}
