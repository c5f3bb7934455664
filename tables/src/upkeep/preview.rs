//! What a sink would replace.

use std::collections::BTreeSet;
use std::path::PathBuf;

use batchctl_job::{Mode, Sink};
use batchctl_runtime::{ErrorClass, Failure};
use serde::Serialize;

use crate::transaction::{View, WriteSpec};
use crate::{Format, Result, Values, formats, hive};

/// Its JSON form is a promise.
#[derive(Debug, Serialize)]
pub struct Replaced {
    pub path: PathBuf,
    pub format: Format,
    pub mode: Mode,
    pub exists: bool,
    pub files: usize,
    pub bytes: u64,
    /// The folders that those files are in.
    pub partitions: BTreeSet<String>,
}

/// What the sink would replace if it had rows for `partitions`, and nothing changed meanwhile.
pub fn replaced_by(sink: &Sink, partitions: &[Values]) -> Result<Replaced, Failure> {
    let preview = || -> Result<_> {
        let (format, mode) = (sink.format.unwrap_or(Format::Parquet), sink.mode);
        let table = formats::named(format).begin(&sink.path, View::Files)?;
        let replaced = WriteSpec::new(format, mode.into())
            .replaced(table.files(), &partitions.iter().collect());
        let in_folders = replaced.iter().filter(|entry| !entry.partition().is_empty());
        Ok(Replaced {
            path: sink.path.clone(),
            format,
            mode,
            exists: table.table_exists(),
            files: replaced.len(),
            bytes: replaced.iter().map(|entry| entry.file.size).sum(),
            partitions: in_folders.map(|entry| hive::label(entry.partition())).collect(),
        })
    };
    preview().map_err(|problem| ErrorClass::Invalid.because(problem))
}
