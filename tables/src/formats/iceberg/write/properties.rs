//! The table properties that a writer must heed. All others are kept, and have no effect.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use iceberg::spec::{FormatVersion, TableMetadataBuilder};

use super::history::PREFIX;
use super::metrics::Mode;
use super::refusal;
use crate::Result;

pub(super) type Properties = HashMap<String, String>;

pub(super) const FORMAT_VERSION: &str = "format-version";
pub(super) const GC_ENABLED: &str = "gc.enabled";
pub(super) const MAX_SNAPSHOT_AGE: &str = "history.expire.max-snapshot-age-ms";
pub(super) const MAX_REF_AGE: &str = "history.expire.max-ref-age-ms";
pub(super) const MIN_SNAPSHOTS: &str = "history.expire.min-snapshots-to-keep";
pub(super) const MANIFEST_BYTES: &str = "commit.manifest.target-size-bytes";
pub(super) const MERGES_MANIFESTS: &str = "commit.manifest-merge.enabled";
pub(super) const MANIFESTS_TO_MERGE: &str = "commit.manifest.min-count-to-merge";
pub(super) const DEFAULT_METRICS: &str = "write.metadata.metrics.default";
pub(super) const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
pub(super) const MEASURED_COLUMNS: &str = "write.metadata.metrics.max-inferred-column-defaults";

/// Each would put files where we neither write nor vacuum, or encrypt them.
const REFUSED: [&str; 6] = [
    "write.data.path",
    "write.metadata.path",
    "write.folder-storage.path",
    "write.object-storage.path",
    "write.location-provider.impl",
    "encryption.key-id",
];

pub(super) fn get<T: FromStr>(properties: &Properties, key: &str) -> Result<Option<T>> {
    let parse = |value: &String| {
        let parsed = value.trim().to_lowercase().parse();
        parsed.map_err(|_| format!("the table property {key} cannot be '{value}'").into())
    };
    properties.get(key).map(parse).transpose()
}

/// Fails if a table with these cannot be written.
pub(super) fn check(properties: &Properties) -> Result<()> {
    for key in properties.keys().map(String::as_str) {
        match key {
            GC_ENABLED | MERGES_MANIFESTS => drop(get::<bool>(properties, key)?),
            MAX_SNAPSHOT_AGE | MAX_REF_AGE | MIN_SNAPSHOTS | MANIFEST_BYTES
            | MANIFESTS_TO_MERGE | MEASURED_COLUMNS => drop(get::<u64>(properties, key)?),
            _ if key == DEFAULT_METRICS || key.starts_with(COLUMN_METRICS) => {
                get::<Mode>(properties, key)?;
            }
            _ if REFUSED.contains(&key) => {
                return Err(format!(
                    "batchctl cannot write an Iceberg table that has the property {key}"
                )
                .into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The format version that a statement's properties ask for.
pub(super) fn format_version(given: &BTreeMap<String, String>) -> Result<Option<FormatVersion>> {
    match given.get(FORMAT_VERSION).map(|it| it.trim()) {
        None => Ok(None),
        Some("1") => Ok(Some(FormatVersion::V1)),
        Some("2") => Ok(Some(FormatVersion::V2)),
        Some(other) => {
            Err(format!("batchctl writes Iceberg's format versions 1 and 2, and not {other}")
                .into())
        }
    }
}

pub(super) fn check_users_key(key: &str) -> Result<()> {
    match key.starts_with(PREFIX) {
        true => Err(format!("the table property {key} is batchctl's own").into()),
        false => Ok(()),
    }
}

/// Sets what a statement gives.
pub(super) fn set(
    mut builder: TableMetadataBuilder,
    given: &BTreeMap<String, String>,
) -> Result<TableMetadataBuilder> {
    if let Some(version) = format_version(given)? {
        builder = builder.upgrade_format_version(version).map_err(refusal)?;
    }
    let mut properties = Properties::from_iter(given.clone());
    properties.remove(FORMAT_VERSION);
    properties.keys().try_for_each(|key| check_users_key(key))?;
    if let Some(format) =
        properties.get("write.format.default").filter(|it| !it.eq_ignore_ascii_case("parquet"))
    {
        return Err(format!(
            "write.format.default is {format}, and batchctl writes only Parquet to Iceberg tables"
        )
        .into());
    }
    check(&properties)?;
    Ok(builder.set_properties(properties).map_err(refusal)?)
}
