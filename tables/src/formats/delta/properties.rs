//! A table's `delta.` properties, in every spelling that Spark accepts.
//!
//! Spark stores a value as it was typed, such as `True` or `30 days`. The kernel reads one
//! spelling of each, and takes any other for unset. So it is given the values in its own spelling.

use std::collections::{BTreeMap, HashMap};

use crate::Result;

pub(super) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(super) const IN_COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
pub(super) const ENABLEMENT_VERSION: &str = "delta.inCommitTimestampEnablementVersion";
pub(super) const ENABLEMENT_TIMESTAMP: &str = "delta.inCommitTimestampEnablementTimestamp";

/// The name of a CHECK constraint follows this.
pub(super) const CONSTRAINTS: &str = "delta.constraints.";

const PREFIX: &str = "delta.";

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Interval,
    /// A whole number that is at least this.
    Number(i64),
    Choice(&'static [&'static str]),
    /// Unless it is off, it asks writers for something that we do not do.
    Unsupported,
    /// No value changes which rows or files a writer must keep.
    Advice,
}

/// Without their prefix. One that ends in a dot stands for all that begin so.
const KNOWN: &[(&str, Kind)] = &[
    ("appendOnly", Kind::Flag),
    ("checkpoint.writeStatsAsJson", Kind::Flag),
    ("checkpoint.writeStatsAsStruct", Kind::Flag),
    ("enableChangeDataCapture", Kind::Flag),
    ("enableChangeDataFeed", Kind::Flag),
    ("enableDeletionVectors", Kind::Flag),
    ("enableExpiredLogCleanup", Kind::Flag),
    ("enableInCommitTimestamps", Kind::Flag),
    ("enableRowTracking", Kind::Flag),
    ("enableTypeWidening", Kind::Flag),
    ("rowTrackingSuspended", Kind::Flag),
    ("deletedFileRetentionDuration", Kind::Interval),
    ("logRetentionDuration", Kind::Interval),
    ("setTransactionRetentionDuration", Kind::Interval),
    ("checkpointInterval", Kind::Number(1)),
    ("columnMapping.maxColumnId", Kind::Number(0)),
    ("dataSkippingNumIndexedCols", Kind::Number(-1)),
    ("inCommitTimestampEnablementTimestamp", Kind::Number(0)),
    ("inCommitTimestampEnablementVersion", Kind::Number(0)),
    ("checkpointPolicy", Kind::Choice(&["classic", "v2"])),
    ("columnMapping.mode", Kind::Choice(&["none", "name", "id"])),
    // These have other readers find the table's files through a second log.
    ("compatibility.symlinkFormatManifest.enabled", Kind::Unsupported),
    ("enableAdaptiveMetadata", Kind::Unsupported),
    ("enableIcebergCompatV1", Kind::Unsupported),
    ("enableIcebergCompatV2", Kind::Unsupported),
    ("enableIcebergCompatV3", Kind::Unsupported),
    ("universalFormat.enabledFormats", Kind::Unsupported),
    // The protocol's features enforce these.
    ("constraints.", Kind::Advice),
    ("enableMaterializePartitionColumnsFeature", Kind::Advice),
    ("enableVariantShredding", Kind::Advice),
    ("feature.", Kind::Advice),
    ("ignoreProtocolDefaults", Kind::Advice),
    ("minReaderVersion", Kind::Advice),
    ("minWriterVersion", Kind::Advice),
    ("requireCheckpointProtectionBeforeVersion", Kind::Advice),
    ("rowTracking.", Kind::Advice),
    // A vacuum cuts the log only where its versions have lost their files.
    ("checkpointRetentionDuration", Kind::Advice),
    ("dropFeatureTruncateHistory.retentionDuration", Kind::Advice),
    ("enableFullRetentionRollback", Kind::Advice),
    ("logCompactionInterval", Kind::Advice),
    ("sampleRetentionDuration", Kind::Advice),
    // Our commits are serialisable, which meets every level.
    ("isolationLevel", Kind::Advice),
    // These tune files, or record a conversion.
    ("autoOptimize", Kind::Advice),
    ("autoOptimize.", Kind::Advice),
    ("castIcebergTimeType", Kind::Advice),
    ("dataSkippingStatsColumns", Kind::Advice),
    ("dataSkippingStringPrefixLength", Kind::Advice),
    ("ignoreIcebergBucketPartition", Kind::Advice),
    ("parquet.compression.codec", Kind::Advice),
    ("parquet.format.version", Kind::Advice),
    ("parquet.vorder.", Kind::Advice),
    ("randomizeFilePrefixes", Kind::Advice),
    ("randomPrefixLength", Kind::Advice),
    ("targetFileSize", Kind::Advice),
    ("tuneFileSizesForRewrites", Kind::Advice),
    ("universalFormat.iceberg.atomicConversion.supported", Kind::Advice),
    ("workloadBasedColumns.", Kind::Advice),
    ("writePartitionColumnsToParquet", Kind::Advice),
];

#[derive(Debug, Default)]
pub(super) struct Properties {
    /// All of them, as the kernel spells them.
    pub values: HashMap<String, String>,
    /// Those that we cannot read or cannot honour, with their values.
    pub refused: BTreeMap<String, String>,
}

impl Properties {
    pub(super) fn read(stored: &BTreeMap<String, String>) -> Self {
        let mut properties = Self::default();
        // In order, so that of two spellings of one name the same one always stands.
        for (name, value) in stored {
            let (name, kind) = look_up(name);
            let understood = kind.and_then(|kind| kind.respell(value));
            if understood.is_none() {
                properties.refused.insert(name.clone(), value.clone());
            }
            properties.values.insert(name, understood.unwrap_or_else(|| value.clone()));
        }
        // Spark falls back on the property's earlier name.
        if let Some(value) = properties.values.get("delta.enableChangeDataCapture").cloned() {
            properties.values.entry("delta.enableChangeDataFeed".into()).or_insert(value);
        }
        properties
    }
}

/// Those that record a table's state, without their prefix and in lower case.
const KEPT_BY_WRITERS: [&str; 5] = [
    "columnmapping.maxcolumnid",
    "incommittimestampenablement",
    "requirecheckpointprotection",
    "rowtracking.",
    "rowtrackingsuspended",
];

pub(super) fn is_kept_by_writers(name: &str) -> bool {
    let name = name.to_lowercase();
    name.strip_prefix(PREFIX)
        .is_some_and(|it| KEPT_BY_WRITERS.iter().any(|kept| it.starts_with(kept)))
}

/// It is the same for all spellings of one property.
pub(super) fn identity(name: &str) -> String {
    Some(name.to_lowercase()).filter(|it| it.starts_with(PREFIX)).unwrap_or_else(|| name.into())
}

/// What setting a property does to a table.
pub(super) enum Setting {
    /// In the spelling that every reader knows, and with the feature that it needs.
    Stored {
        name: String,
        value: String,
        feature: Option<&'static str>,
    },
    Feature(String),
    ReaderVersion(i32),
    WriterVersion(i32),
}

/// For a property that [`Properties::read`] does not refuse. Fails if we cannot turn it on.
pub(super) fn setting(name: &str, value: &str) -> Result<Setting> {
    let ((name, kind), plain) = (look_up(name), value.trim().to_lowercase());
    let refusal = || format!("batchctl cannot set the property {name} = '{value}'");
    let feature = match (identity(&name).strip_prefix(PREFIX).unwrap_or_default(), plain.as_str()) {
        ("minreaderversion", _) => {
            return Ok(Setting::ReaderVersion(plain.parse().map_err(|_| refusal())?));
        }
        ("minwriterversion", _) => {
            return Ok(Setting::WriterVersion(plain.parse().map_err(|_| refusal())?));
        }
        (key, "supported" | "enabled") if key.starts_with("feature.") => {
            return Ok(Setting::Feature(name.splitn(3, '.').last().unwrap_or_default().into()));
        }
        (key, _)
            if key.starts_with("feature.")
                || key.starts_with("constraints.")
                || is_kept_by_writers(&name) =>
        {
            return Err(refusal().into());
        }
        (
            "enablerowtracking"
            | "enablevariantshredding"
            | "enablematerializepartitioncolumnsfeature",
            "true",
        ) => {
            return Err(refusal().into());
        }
        ("appendonly", "true") => Some("appendOnly"),
        ("enablechangedatafeed" | "enablechangedatacapture", "true") => Some("changeDataFeed"),
        ("enabledeletionvectors", "true") => Some("deletionVectors"),
        ("enableincommittimestamps", "true") => Some("inCommitTimestamp"),
        ("enabletypewidening", "true") => Some("typeWidening"),
        ("checkpointpolicy", "v2") => Some("v2Checkpoint"),
        ("columnmapping.mode", "name" | "id") => Some("columnMapping"),
        _ => None,
    };
    let value = match kind {
        Some(Kind::Flag | Kind::Choice(_) | Kind::Number(_)) => plain,
        _ => value.into(),
    };
    Ok(Setting::Stored { name, value, feature })
}

/// The property's usual spelling, and its kind if we know it.
fn look_up(name: &str) -> (String, Option<Kind>) {
    let lower = name.to_lowercase();
    // The other names are the user's own.
    let Some(rest) = lower.strip_prefix(PREFIX) else { return (name.into(), Some(Kind::Advice)) };
    let found = KNOWN.iter().find_map(|(known, kind)| match known.ends_with('.') {
        true => rest.starts_with(&known.to_lowercase()).then(|| (name.into(), Some(*kind))),
        false => {
            rest.eq_ignore_ascii_case(known).then(|| (format!("{PREFIX}{known}"), Some(*kind)))
        }
    });
    found.unwrap_or_else(|| (name.into(), None))
}

impl Kind {
    fn respell(self, value: &str) -> Option<String> {
        let plain = value.trim().to_lowercase();
        let one_of = |choices: &[&str]| choices.contains(&plain.as_str()).then(|| plain.clone());
        match self {
            Self::Flag => one_of(&["true", "false"]),
            Self::Unsupported => one_of(&["", "false"]),
            Self::Choice(choices) => one_of(choices),
            Self::Number(least) => {
                plain.parse::<i64>().ok().filter(|it| *it >= least).map(|it| it.to_string())
            }
            Self::Interval => microseconds(&plain).map(|it| format!("interval {it} microseconds")),
            Self::Advice => Some(value.into()),
        }
    }
}

/// An interval such as `interval 1 week 2.5 seconds`. Delta allows no months, whose length varies.
fn microseconds(text: &str) -> Option<i64> {
    let words: Vec<_> = text.strip_prefix("interval").unwrap_or(text).split_whitespace().collect();
    let (pairs @ [_, ..], []) = words.as_chunks::<2>() else { return None };
    let mut total = 0.0;
    for [count, unit] in pairs {
        let length = match unit.strip_suffix('s').unwrap_or(unit) {
            "week" => 7.0 * 86_400e6,
            "day" => 86_400e6,
            "hour" => 3_600e6,
            "minute" => 60e6,
            "second" => 1e6,
            "millisecond" => 1e3,
            "microsecond" => 1.0,
            "nanosecond" => 1e-3,
            _ => return None,
        };
        total += count.parse::<f64>().ok()? * length;
    }
    (0.0..i64::MAX as f64).contains(&total).then_some(total.ceil() as i64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use delta_kernel::table_properties::TableProperties;

    use super::*;

    fn read(name: &str, value: &str) -> Properties {
        Properties::read(&[(name.to_owned(), value.to_owned())].into())
    }

    #[test]
    fn the_kernel_gets_the_retention_that_spark_means() {
        for spelling in
            ["30 days", "INTERVAL 30 DAYS", " interval 1 week  23 day", "31 days -24 hours"]
        {
            let properties = read("delta.deletedfileretentionduration", spelling);
            let retention =
                TableProperties::from(properties.values).deleted_file_retention_duration;
            assert_eq!(retention, Some(Duration::from_secs(30 * 86_400)), "{spelling}");
            assert!(properties.refused.is_empty());
        }
    }

    #[test]
    fn a_value_or_a_name_that_we_do_not_understand_is_refused() {
        let retention = "delta.deletedFileRetentionDuration";
        let intervals = ["1 month", "30", "", "interval", "-1 day", "nan days", "1 day 2"];
        let others = [
            ("delta.appendOnly", "yes"),
            ("delta.checkpointInterval", "0"),
            ("delta.universalFormat.enabledFormats", "iceberg"),
            ("delta.future", "false"),
        ];
        for (name, value) in intervals.map(|it| (retention, it)).into_iter().chain(others) {
            assert_eq!(read(name, value).refused, [(name.into(), value.into())].into());
        }
        assert!(read("owner", "finance").refused.is_empty());
    }
}
