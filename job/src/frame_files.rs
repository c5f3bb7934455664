//! What a DataFrame's read or write says about its files, beyond the keys of a job file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Makes a source find its files and their partitions by Spark's rules.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrameRead {
    /// Those after the source's own.
    pub more_paths: Vec<PathBuf>,
    /// The folder that partition folders are in. Without it, each path is its own.
    pub base_path: Option<PathBuf>,
    /// A glob that the name of each file must match.
    pub name_filter: Option<String>,
    /// Reads the files of every folder below a path, and takes none for a partition.
    pub is_recursive: bool,
    /// The encoded columns that the DataFrame has shown. Files are read as those, by name.
    pub columns: Option<String>,
    /// The pin of the files that it had before its own program changed them.
    pub listing: Option<String>,
    /// The folder of a table that has no rows yet need not be there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_absent: bool,
    /// For the format `text`.
    pub lines: LineOptions,
}

/// How a text file is cut into rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineOptions {
    pub framing: Framing,
    /// Without it, a line ends in `\n`, `\r\n` or `\r`.
    pub separator: Option<String>,
    pub encoding: Encoding,
    pub skips_blank_lines: bool,
    /// A line that starts with it is skipped.
    pub comment: Option<char>,
    /// Skips the first row of each file.
    pub has_header: bool,
}

/// What one row of a text file is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    #[default]
    Line,
    /// A record of CSV, whose quoted fields may hold line breaks.
    CsvRecord {
        delimiter: String,
        quote: u8,
        escape: u8,
        trims_start: bool,
    },
    WholeFile {
        keeps_byte_order_mark: bool,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    #[default]
    Utf8,
    Ascii,
    Latin1,
    Windows1252,
}

/// Makes a sink write its files as Spark does.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrameWrite {
    pub compression: Compression,
    /// Each task writes the rows that it has, in their order, however many they are. Those of one
    /// partition must already stand together.
    pub keeps_tasks: bool,
    /// Set if the only column outside `partition_by` has each row as text in the sink's format.
    pub lines: Option<LineOutput>,
    /// An overwrite of plain files' partitions also empties those that have all of these values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emptied: Vec<(String, Option<String>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineOutput {
    /// The first line of each file.
    pub header: Option<String>,
    pub separator: String,
}

/// Text takes only `None` and `Gzip`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    #[default]
    None,
    Snappy,
    Gzip,
    Zstd,
    Lz4,
    Lz4Raw,
}
