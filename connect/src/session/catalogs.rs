//! Where a session looks for tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_client::Failure;
use batchctl_job::Source;
use batchctl_job::engine::{absolute, fold_case, invalid};
use batchctl_tables::{Catalog, DEFAULT_DATABASE, SESSION_CATALOG, open_rest_catalog};
use parking_lot::Mutex;

use super::settings::Settings;
use super::settings::catalogs::{CATALOG_PREFIX, TABLE_PREFIX};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Catalogs {
    /// What the command line names, by folded name.
    tables: BTreeMap<String, Source>,
    /// The catalog and the database that `USE` has chosen.
    current: Mutex<Option<Vec<String>>>,
}

impl Catalogs {
    pub(crate) fn with_tables(tables: impl IntoIterator<Item = (String, Source)>) -> Self {
        let tables = tables.into_iter().map(|(name, it)| (fold_case(&name), it));
        Self { tables: tables.collect(), ..Self::default() }
    }

    /// Those that the command line or a setting names by their paths.
    pub(crate) fn tables(&self, settings: &Settings) -> Result<BTreeMap<String, Source>> {
        let mut all = BTreeMap::new();
        for (key, path) in settings.all() {
            if let Some(name) = key.strip_prefix(TABLE_PREFIX) {
                all.insert(fold_case(name), Source::new(absolute(Path::new(&path))?));
            }
        }
        all.extend(self.tables.clone());
        Ok(all)
    }

    /// The catalog and the database of a name that has neither.
    pub(crate) fn current(&self, settings: &Settings) -> Vec<String> {
        let first =
            || home_of(settings, &settings.get("spark.sql.defaultCatalog").unwrap_or_default());
        self.current.lock().clone().unwrap_or_else(first)
    }

    /// A catalog alone stands for its default database.
    pub(crate) fn set_current(&self, settings: &Settings, parts: Vec<String>) {
        *self.current.lock() = Some(match &parts[..] {
            [catalog] => home_of(settings, catalog),
            _ => parts,
        });
    }

    /// As the settings have them now. Nothing is read.
    pub(crate) fn open(&self, settings: &Settings) -> Result<batchctl_tables::Catalogs> {
        let warehouse = settings.given("spark.sql.warehouse.dir").map(PathBuf::from);
        let mut catalogs = batchctl_tables::Catalogs::new(warehouse.as_deref(), [])?;
        let mut options = BTreeMap::<String, BTreeMap<_, _>>::new();
        for (key, value) in settings.all() {
            if let Some(rest) = key.strip_prefix(CATALOG_PREFIX) {
                let (name, option) = rest.split_once('.').unwrap_or((rest, ""));
                options.entry(name.into()).or_default().insert(option.to_owned(), value);
            }
        }
        for (name, options) in &options {
            if name != SESSION_CATALOG || options.contains_key("uri") || is_hadoop(options) {
                catalogs.add(name, open_catalog(name, options));
            }
        }
        catalogs.current = self.current(settings);
        Ok(catalogs)
    }
}

fn home_of(settings: &Settings, catalog: &str) -> Vec<String> {
    let given = settings.given(&format!("{CATALOG_PREFIX}{catalog}.default-namespace"));
    let database = given.or_else(|| (catalog == SESSION_CATALOG).then(|| DEFAULT_DATABASE.into()));
    [fold_case(catalog)].into_iter().chain(database).collect()
}

fn is_hadoop(options: &BTreeMap<String, String>) -> bool {
    let has = |key: &str| options.get(key).is_some_and(|it| it.to_lowercase().contains("hadoop"));
    has("type") || has("catalog-impl")
}

fn open_catalog(
    name: &str,
    options: &BTreeMap<String, String>,
) -> std::result::Result<Arc<dyn Catalog>, Failure> {
    let (warehouse, url) = (options.get("warehouse"), options.get("uri"));
    match (is_hadoop(options), warehouse, url) {
        (true, Some(folder), _) => batchctl_tables::Catalogs::open_hadoop(Path::new(folder)),
        (false, None, Some(url)) => open_rest_catalog(name, url),
        (false, Some(warehouse), Some(url)) => {
            let encoded = String::from_iter(warehouse.bytes().map(|it| format!("%{it:02X}")));
            open_rest_catalog(name, &format!("{url}?warehouse={encoded}"))
        }
        (is_hadoop, ..) => {
            let key = if is_hadoop { "warehouse" } else { "uri" };
            Err(invalid(format!(
                "the catalog {name} needs the setting {CATALOG_PREFIX}{name}.{key}"
            )))
        }
    }
}
