//! Changing a table, which is refused.

use std::path::Path;

use arrow::datatypes::DataType;
use batchctl_bus::JobId;
use iceberg::spec::{Struct, TableMetadata};

use super::Iceberg;
use crate::hive::Folders;
use crate::transaction::{CommitHistory, Transaction, View, WriteSpec, WriteSupport};
use crate::{Format, Result};

const REFUSAL: &str = "batchctl cannot write Iceberg tables";

pub(super) fn partition_of(_: &TableMetadata, _: i32, _: &Struct) -> Result<Folders> {
    Ok(Folders::new())
}

impl WriteSupport for Iceberg {
    fn begin(&self, _: &Path, _: View) -> Result<Box<dyn Transaction>> {
        Err(REFUSAL.into())
    }

    fn history(&self, _: &Path) -> Result<Box<dyn CommitHistory>> {
        Err(REFUSAL.into())
    }

    fn column_type(&self, _: Format, _: &DataType, _: bool) -> Option<DataType> {
        None
    }

    fn file_suffix(&self, _: &WriteSpec, job: JobId, _: Option<u32>) -> String {
        format!("-{job}.parquet")
    }
}
