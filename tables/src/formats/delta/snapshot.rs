//! One version of a Delta table, as a job reads it. Its log gives its columns, files and statistics.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;
use serde::{Deserialize, Serialize};

use super::statistics::FileStatistics;
use super::{Log, columns, requirements, with_retries};
use crate::files::FileMetadata;
use crate::files::listing::{Listing, PlannedFile};
use crate::files::parquet::ParquetTable;
use crate::files::scan::{Column, Origin};
use crate::files::types::map_leaves;
use crate::pruning::{FilePruner, StatisticsColumn};
use crate::snapshot::{SchemaOptions, Snapshot, TableColumn, TableSchema};
use crate::{Format, Result};

/// What a job's journal stores. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Pin {
    delta_version: u64,
}

#[derive(Debug)]
pub(super) struct DeltaSnapshot {
    log: Log,
    listing: Listing,
    /// For each file of the listing.
    statistics: Vec<FileStatistics>,
}

impl DeltaSnapshot {
    /// With no `version`, the latest.
    pub(super) fn open(path: &Path, version: Option<u64>) -> Result<Self> {
        let log = Log::open(path, version)?;
        // A vacuum may have removed files of the log since it was listed.
        let files = log.live_files(true);
        let files = files
            .or_else(|_| with_retries(|| Log::open(path, Some(log.version()))?.live_files(true)));
        let (entries, statistics) = files?.into_iter().unzip();
        Ok(Self { listing: log.listing_of(entries), log, statistics })
    }

    /// `None` if `pin` is another format's.
    pub(super) fn pinned(path: &Path, pin: &str) -> Option<Result<Self>> {
        let Pin { delta_version } = serde_json::from_str(pin).ok()?;
        Some(Self::open(path, Some(delta_version)))
    }

    fn columns(&self) -> Result<Vec<TableColumn>> {
        let table = &self.log.definition;
        let column = |(column, in_arrow): (&columns::Column, Field)| {
            let level = table.partition_by.iter().position(|key| *key == column.name);
            let data_type = match in_arrow.data_type() {
                DataType::Utf8 if level.is_none() => DataType::Utf8View,
                other => map_leaves(other, &Clone::clone),
            };
            TableColumn {
                field: Field::new(&column.name, data_type, true),
                stored: Column {
                    name: column.name.clone(),
                    origin: level.map_or(Origin::File, Origin::Folder),
                },
                refusal: requirements::foreign_type(column)
                    .map(|it| format!("batchctl cannot read {it}")),
            }
        };
        Ok(table.columns.iter().zip(columns::to_arrow(&table.columns)?).map(column).collect())
    }

    /// The path under which the statistics know `wanted`, unless they cannot be used for it.
    fn statistics_path(&self, wanted: &StatisticsColumn) -> Option<Vec<&str>> {
        let table = &self.log.definition;
        let is_usable = |it: &&columns::Column| {
            requirements::foreign_type(it).is_none() && !table.is_partitioned_by(&it.name)
        };
        let (mut field, mapping) =
            (table.columns.get(wanted.index).filter(is_usable)?, table.mapping());
        let mut path = vec![mapping.name_of(field)];
        for name in &wanted.fields {
            let columns::Type::Struct { fields } = &field.data_type else { return None };
            field = fields.iter().find(|it| it.name == *name)?;
            path.push(mapping.name_of(field));
        }
        Some(path)
    }
}

#[async_trait]
impl Snapshot for DeltaSnapshot {
    fn format(&self) -> Format {
        Format::Delta
    }

    fn version(&self) -> Option<u64> {
        Some(self.log.version())
    }

    fn has_log(&self) -> bool {
        true
    }

    fn has_change_feed(&self) -> bool {
        self.log.definition.settings().enable_change_data_feed == Some(true)
    }

    fn pin(&self) -> Result<String, Failure> {
        serde_json::to_string(&Pin { delta_version: self.log.version() })
            .map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn listing(&self) -> &Listing {
        &self.listing
    }

    fn with_files(&self, files: &[usize]) -> Arc<dyn Snapshot> {
        Arc::new(Self {
            log: self.log.clone(),
            listing: self.listing.with_files(files),
            statistics: files.iter().map(|file| self.statistics[*file].clone()).collect(),
        })
    }

    async fn schema(&self, options: SchemaOptions<'_>) -> Result<TableSchema, Failure> {
        if !options.types.is_empty() {
            let refusal = "a Delta table has its own `schema`; cast its columns in SQL";
            return Err(ErrorClass::Invalid.because(refusal));
        }
        let columns = self.columns().map_err(|error| ErrorClass::Invalid.because(error))?;
        let table = &self.log.definition;
        let in_files = table.columns.iter().filter(|it| !table.is_partitioned_by(&it.name));
        let files = table
            .mapping()
            .for_reading(in_files)
            .map_or_else(ParquetTable::default, ParquetTable::mapped);
        Ok(TableSchema { columns, files: FileMetadata::Parquet(files) })
    }

    fn plan_files(
        &self,
        candidates: &[usize],
        filters: &[Arc<dyn PhysicalExpr>],
        schema: &Schema,
    ) -> Vec<PlannedFile> {
        let pruner = FilePruner::new(filters, schema);
        let paths: Vec<_> = pruner.columns().iter().map(|it| self.statistics_path(it)).collect();
        let may_match = |file: &FileStatistics| {
            pruner.columns().is_empty() || pruner.may_match(&file.of(pruner.columns(), &paths))
        };
        let kept = candidates.iter().copied().filter(|file| may_match(&self.statistics[*file]));
        kept.map(|index| PlannedFile { index, rows: self.statistics[index].rows }).collect()
    }
}
