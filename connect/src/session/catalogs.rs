//! Where a session looks for tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use batchctl_job::Source;
use batchctl_job::engine::{absolute, fold_case};
use batchctl_tables::{DEFAULT_DATABASE, SESSION_CATALOG};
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
        let mut catalogs =
            batchctl_tables::Catalogs::with_settings(warehouse.as_deref(), settings.all());
        catalogs.current = self.current(settings);
        Ok(catalogs)
    }
}

fn home_of(settings: &Settings, catalog: &str) -> Vec<String> {
    let given = settings.given(&format!("{CATALOG_PREFIX}{catalog}.default-namespace"));
    let database = given.or_else(|| (catalog == SESSION_CATALOG).then(|| DEFAULT_DATABASE.into()));
    [fold_case(catalog)].into_iter().chain(database).collect()
}
