//! The catalogs that Spark's settings name, for a session and for a job file alike.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use batchctl_job::engine::invalid;
use batchctl_runtime::Failure;

use super::names::open_folder;
use super::{Catalog, Catalogs, SESSION_CATALOG, rest};

/// A catalog's name follows it, and then a dot and an option.
pub const CATALOG_PREFIX: &str = "spark.sql.catalog.";

type Options = BTreeMap<String, String>;

impl Catalogs {
    /// The `warehouse`, and each catalog that `settings` name. Nothing is read yet.
    pub fn with_settings(
        warehouse: Option<&Path>,
        settings: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let mut catalogs = Self::new(warehouse);
        let mut by_name = BTreeMap::<String, Options>::new();
        for (key, value) in settings {
            if let Some(rest) = key.strip_prefix(CATALOG_PREFIX) {
                let (name, option) = rest.split_once('.').unwrap_or((rest, ""));
                by_name.entry(name.into()).or_default().insert(option.into(), value);
            }
        }
        for (name, options) in &by_name {
            if name != SESSION_CATALOG || options.contains_key("uri") || is_hadoop(options) {
                catalogs.add(name, open(name, options));
            }
        }
        catalogs
    }
}

fn is_hadoop(options: &Options) -> bool {
    let has = |key: &str| options.get(key).is_some_and(|it| it.to_lowercase().contains("hadoop"));
    has("type") || has("catalog-impl")
}

fn open(name: &str, options: &Options) -> Result<Arc<dyn Catalog>, Failure> {
    match (is_hadoop(options), options.get("warehouse"), options.get("uri")) {
        (true, Some(folder), _) => open_folder(Path::new(folder), true),
        (false, None, Some(url)) => rest::open(name, url),
        (false, Some(warehouse), Some(url)) => {
            let encoded = String::from_iter(warehouse.bytes().map(|it| format!("%{it:02X}")));
            rest::open(name, &format!("{url}?warehouse={encoded}"))
        }
        (is_hadoop, ..) => {
            let key = if is_hadoop { "warehouse" } else { "uri" };
            Err(invalid(format!(
                "the catalog {name} needs the setting {CATALOG_PREFIX}{name}.{key}"
            )))
        }
    }
}
