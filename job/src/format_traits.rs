//! How formats differ to a job, a statement and a DataFrame. Code asks this, and not for a format.

use crate::Format;

#[derive(Debug, Clone, Copy, Default)]
pub struct FormatTraits {
    /// A log has its definition and its history, and its rows can be changed.
    pub has_log: bool,
    /// The table alone says how its rows are partitioned, so a sink need not.
    pub hides_partitions: bool,
    pub has_buckets: bool,
    /// Its metadata has the whole path of each file, so its folder cannot be moved.
    pub is_tied_to_folder: bool,
    /// A table's options that start so are its properties.
    pub property_prefix: Option<&'static str>,
    /// The session's setting `schema.autoMerge.enabled` lets it gain columns.
    pub heeds_auto_merge: bool,
    /// A path that a DataFrame reads may end in a version, such as `@v3`.
    pub has_version_suffix: bool,
    /// A DataFrame's `load` and `save` take a table's name for a path.
    pub takes_name_for_path: bool,
    /// `saveAsTable` in the mode `overwrite` replaces its columns too.
    pub is_replaced_by_overwrite: bool,
}

impl Format {
    #[doc(hidden)]
    pub fn traits(self) -> FormatTraits {
        let plain = FormatTraits::default();
        match self {
            Self::Parquet => FormatTraits { has_buckets: true, ..plain },
            Self::Csv | Self::Json | Self::Text | Self::Avro => plain,
            Self::Delta => FormatTraits {
                has_log: true,
                property_prefix: Some("delta."),
                heeds_auto_merge: true,
                has_version_suffix: true,
                ..plain
            },
            Self::Iceberg => FormatTraits {
                has_log: true,
                hides_partitions: true,
                has_buckets: true,
                is_tied_to_folder: true,
                takes_name_for_path: true,
                is_replaced_by_overwrite: true,
                ..plain
            },
        }
    }
}
