//! Finding the tables that a command names in catalogs.

use std::path::{Path, PathBuf};

use batchctl_job::engine::absolute;
use batchctl_job::{JobSpec, Source};
use batchctl_tables::{CATALOG_PREFIX, Catalogs};

use crate::args::CatalogFlags;
use crate::error::CommandError;
use crate::upkeep::blocking;

const WAREHOUSE: &str = "spark.sql.warehouse.dir";
const WAREHOUSE_VARIABLE: &str = "BATCHCTL_WAREHOUSE";

/// Those of a catalog that say where it is.
const OPTIONS: [&str; 4] = ["uri", "type", "catalog-impl", "warehouse"];

type Pairs = Vec<(String, String)>;

/// Whether it is a setting that says where tables are. No job is sent those.
pub fn is_catalog_setting(key: &str) -> bool {
    let option = key.strip_prefix(CATALOG_PREFIX).map(|it| it.split_once('.').unzip().1);
    key == WAREHOUSE || option.is_some_and(|it| it.is_none_or(|it| OPTIONS.contains(&it)))
}

impl CatalogFlags {
    /// `settings`, with those that the flags stand for. The warehouse's path is made absolute.
    pub fn added_to(&self, settings: &[(String, String)]) -> Result<Pairs, CommandError> {
        let (given, mut all): (Pairs, Pairs) =
            settings.iter().cloned().partition(|(key, _)| key.eq_ignore_ascii_case(WAREHOUSE));
        let variable = std::env::var_os(WAREHOUSE_VARIABLE).filter(|it| !it.is_empty());
        let given = given.last().map(|(_, path)| PathBuf::from(path));
        if let Some(path) = self.warehouse.clone().or(given).or(variable.map(PathBuf::from)) {
            all.push((WAREHOUSE.into(), absolute(&path)?.display().to_string()));
        }
        for (place, (name, url)) in self.catalog.iter().enumerate() {
            if name.contains('.') {
                return Err(CommandError::usage(format!("--catalog {name}: a name has no dots")));
            } else if self.catalog[..place].iter().any(|it| it.0.eq_ignore_ascii_case(name)) {
                return Err(CommandError::usage(format!("--catalog {name} is given twice")));
            }
            all.push((format!("{CATALOG_PREFIX}{name}.uri"), url.clone()));
        }
        Ok(all)
    }

    /// `table` is a path. It is a name if it has no slash and no file is called so.
    pub async fn path_of(
        &self,
        table: PathBuf,
        settings: &[(String, String)],
    ) -> Result<PathBuf, CommandError> {
        let is_name = |text: &&str| {
            !text.contains(['/', '*', '?', '[', '{']) && table.symlink_metadata().is_err()
        };
        let Some(name) = table.to_str().filter(is_name) else { return Ok(table) };
        let (mut source, settings) = (Source::default(), self.added_to(settings)?);
        source.table = Some(name.into());
        let context =
            format!("{name} is no file or folder here, so it was taken for a table's name");
        let found =
            blocking(move || open(&settings).bind_source(&mut source).map(|()| source.path));
        match found.await {
            // Such a word is more often a path, and what is left of a failed job may lie beside it.
            Err(_) if !name.contains('.') => Ok(table),
            found => found.map_err(|error| error.with_line(context)),
        }
    }
}

/// Gives a path to each source and sink that names a table.
pub async fn bind(mut spec: JobSpec, settings: Pairs) -> Result<JobSpec, CommandError> {
    let has_names = spec.sources.values().any(|it| it.table.is_some())
        || spec.named_sinks_mut().any(|(_, it)| it.table.is_some());
    if !has_names {
        return Ok(spec);
    }
    blocking(move || {
        let catalogs = open(&settings);
        for (name, source) in &mut spec.sources {
            catalogs.bind_source(source).map_err(|it| it.context(format!("source {name}")))?;
        }
        for (name, sink) in spec.named_sinks_mut() {
            catalogs.bind_sink(sink).map_err(|it| it.context(format!("sink {name}")))?;
        }
        Ok(spec)
    })
    .await
}

fn open(settings: &Pairs) -> Catalogs {
    let warehouse = settings.iter().find(|(key, _)| key == WAREHOUSE).map(|it| Path::new(&it.1));
    Catalogs::with_settings(warehouse, settings.clone())
}
