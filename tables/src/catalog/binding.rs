//! Giving a job's sources and sinks the paths of the tables that they name.

use std::path::Path;

use batchctl_job::Sink;
use batchctl_job::engine::invalid;
use batchctl_runtime::Failure;

use crate::Source;

/// A warehouse, and the catalogs beside it.
pub struct Catalogs;

impl Catalogs {
    pub fn new(
        _warehouse: Option<&Path>,
        _rest: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, Failure> {
        Ok(Self)
    }

    pub fn bind_source(&self, source: &mut Source) -> Result<(), Failure> {
        source.table.as_ref().map_or(Ok(()), |_| Err(invalid("`table` is not supported")))
    }

    pub fn bind_sink(&self, sink: &mut Sink) -> Result<(), Failure> {
        sink.table.as_ref().map_or(Ok(()), |_| Err(invalid("`table` is not supported")))
    }
}
