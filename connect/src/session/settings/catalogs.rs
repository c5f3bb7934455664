//! The settings that name catalogs and tables, whose keys have those names in them.

pub(crate) use batchctl_tables::CATALOG_PREFIX;
use batchctl_tables::SESSION_CATALOG;

use crate::error::{Error, Exception, Result};

pub(crate) const TABLE_PREFIX: &str = "spark.batchctl.table.";

const CLASSES: [&str; 3] = [
    "org.apache.iceberg.spark.SparkCatalog",
    "org.apache.iceberg.spark.SparkSessionCatalog",
    "org.apache.spark.sql.delta.catalog.DeltaCatalog",
];
const IMPLEMENTATIONS: [&str; 2] =
    ["org.apache.iceberg.rest.RESTCatalog", "org.apache.iceberg.hadoop.HadoopCatalog"];
const EXTENSIONS: [&str; 2] = [
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
];

/// `None` if the key is of another kind.
pub(super) fn check(key: &str, value: &str) -> Option<Result<()>> {
    let refuse = || Error::unsupported(format!("the setting {key}={value:.200}"));
    if key == "spark.sql.extensions" {
        let is_known = |it: &str| it.trim().is_empty() || EXTENSIONS.contains(&it.trim());
        return Some(value.split(',').all(is_known).then_some(()).ok_or_else(refuse));
    }
    let rest = key.strip_prefix(CATALOG_PREFIX)?;
    let (name, option) = rest.split_once('.').unwrap_or((rest, ""));
    let is_allowed = match (option, value.to_lowercase().as_str()) {
        ("", _) => CLASSES.contains(&value) || name == SESSION_CATALOG && value == "builtin",
        // The warehouse takes the place of the metastore that Spark would start for itself.
        ("type", "hive") => name == SESSION_CATALOG,
        ("type", kind) => ["rest", "hadoop"].contains(&kind),
        ("catalog-impl", _) => IMPLEMENTATIONS.contains(&value),
        ("uri" | "warehouse" | "default-namespace" | "io-impl", _) => true,
        _ if option.starts_with("cache") => true,
        // Its value may be a secret, so the message leaves it out.
        _ => {
            return Some(Err(Exception::Unsupported.because(format!(
                "the setting {key} is not supported; credentials come from the environment, as docs/storage.md#rest-catalogs says"
            ))));
        }
    };
    Some(is_allowed.then_some(()).ok_or_else(refuse))
}
