//! What a folder of plain files asks of the jobs that write it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use batchctl_bus::JobId;
use batchctl_job::Format;
use batchctl_job::engine::{TableChange, fold_case};
use parquet::arrow::ArrowSchemaConverter;

use super::Folder;
use super::finish::finish_latest;
use super::history::FolderHistory;
use super::manifest::Manifests;
use super::transaction::FolderTransaction;
use crate::files::listing::Entry;
use crate::files::parquet::merged_columns;
use crate::files::types::{has_leaf, map_leaves, without_views};
use crate::files::{avro, text};
use crate::transaction::{
    CommitHistory, Operation, TableSchema, Transaction, View, WritePlan, WriteSpec, WriteSupport,
};
use crate::{Buckets, Listing, Result, hive};

/// How many files of a Parquet folder are asked for its columns.
const SAMPLE_FILES: usize = 16;

/// The key in a write's details for the values of the partitions that it empties.
pub(crate) const EMPTIED: &str = "emptied";

impl WriteSupport for Folder {
    fn begin(&self, table: &Path, view: View) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(FolderTransaction::begin(table, view)?))
    }

    fn history(&self, table: &Path) -> Result<Box<dyn CommitHistory>> {
        Ok(Box::new(FolderHistory::new(Manifests::list(table)?)))
    }

    fn column_type(
        &self,
        sink_format: Format,
        data_type: &DataType,
        keep_nanoseconds: bool,
    ) -> Option<DataType> {
        match sink_format {
            Format::Parquet => parquet_type(data_type, keep_nanoseconds),
            Format::Avro => avro::avro_type(data_type),
            Format::Csv if data_type.is_nested() => None,
            _ => Some(data_type.clone()),
        }
    }

    fn file_suffix(&self, spec: &WriteSpec, job: JobId, bucket: Option<u32>) -> String {
        // A name is never used twice in a table, so that no late step of a commit hits a later file.
        let job =
            if spec.operation == Operation::Create { String::new() } else { format!("-{job}") };
        let extension = spec.extension.clone().unwrap_or_else(|| spec.format.to_string());
        format!("{job}{}.{extension}", bucket.map(Buckets::suffix).unwrap_or_default())
    }

    fn unfinished_commit(&self, table: &Path) -> Result<Option<JobId>> {
        Ok(Manifests::list(table)?.unfinished()?.map(|(_, manifest)| manifest.job))
    }

    fn finish_commit(&self, table: &Path) -> Result<()> {
        finish_latest(table).map(drop)
    }
}

fn parquet_type(data_type: &DataType, keep_nanoseconds: bool) -> Option<DataType> {
    use DataType::{Interval, Timestamp};
    // Parquet's own type for intervals is one that Spark cannot read.
    if has_leaf(data_type, |leaf| matches!(leaf, Interval(_))) {
        return None;
    }
    let stored = map_leaves(data_type, &|leaf| match leaf {
        // Parquet has no seconds, so other readers would see bare integers.
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Timestamp(TimeUnit::Nanosecond, zone) if !keep_nanoseconds => {
            Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        other => other.clone(),
    });
    let alone = Schema::new(vec![Field::new("x", stored.clone(), true)]);
    ArrowSchemaConverter::new().convert(&alone).is_ok().then_some(stored)
}

/// Fails for what only a table with a log can do.
pub(super) fn check_supported(table: &Path, spec: &WriteSpec) -> Result<()> {
    let refused = match (&spec.operation, &spec.change) {
        (Operation::ChangeRows { .. }, _) => "MERGE, UPDATE, DELETE and REPLACE WHERE need",
        (_, Some(TableChange::Alter(_))) => "ALTER TABLE needs",
        (_, Some(TableChange::Restore(_))) => "RESTORE needs",
        (_, Some(TableChange::Define(it))) if !it.partitioning.is_empty() => {
            "partition transforms need"
        }
        _ if spec.merges_schema && spec.format == Format::Csv => "`merge_schema` needs",
        _ => return Ok(()),
    };
    let (table, format) = (table.display(), spec.format);
    Err(format!("{refused} a Delta or Iceberg table, and {table} is plain {format} files").into())
}

/// The files that a write of one static partition replaces, whether or not it has rows for them.
pub(super) fn emptied_files<'a>(
    table: &'a Listing,
    spec: &WriteSpec,
) -> Result<Option<Vec<&'a Entry>>> {
    let Some(wanted) = spec.details.get::<hive::Folders>(EMPTIED)? else { return Ok(None) };
    Ok(Some(table.entries.iter().filter(|it| has_values(&it.folders, &wanted)).collect()))
}

pub(crate) fn has_values(folders: &hive::Folders, wanted: &[(String, Option<String>)]) -> bool {
    wanted.iter().all(|(key, value)| {
        folders.iter().any(|it| fold_case(&it.0) == fold_case(key) && it.1 == *value)
    })
}

/// The columns of the files that stay in the folder, or else of those that a compaction `rewrites`.
pub(super) fn table_schema(
    table: &Listing,
    spec: &WriteSpec,
    rewrites: Option<&[Field]>,
) -> Result<TableSchema> {
    let mut schema = TableSchema::default();
    let files = table.entries.iter().map(|entry| &entry.file);
    let newest = files.clone().filter(|file| file.size > 0).max_by_key(|file| file.modified());
    // A DataFrame's rows are text already.
    let is_lines =
        spec.extension.is_some() && !matches!(spec.format, Format::Parquet | Format::Avro);
    let Some(newest) = newest.filter(|_| spec.operation != Operation::Overwrite && !is_lines)
    else {
        return Ok(schema);
    };
    let untyped = |name: String| Field::new(name, DataType::Null, true);
    schema.fields = match spec.format {
        Format::Csv => {
            // Spark matches the columns of CSV files by their positions.
            let (names, delimiter) = text::csv_header(newest)?;
            (schema.is_fixed, schema.rules.delimiter) = (true, Some(delimiter));
            names.into_iter().map(untyped).collect()
        }
        // `ID` beside `id` would make the table unreadable.
        Format::Json => {
            text::json_keys(newest).unwrap_or_default().into_iter().map(untyped).collect()
        }
        _ => match rewrites {
            Some(columns) => columns.to_vec(),
            None => {
                // A damaged file is passed over: it may be just the one that the job is to replace.
                let spread = files.step_by(table.entries.len().div_ceil(SAMPLE_FILES));
                let sample: Vec<_> = spread.chain([newest]).cloned().collect();
                match spec.format {
                    Format::Avro => avro::merged_columns(&sample)?,
                    _ => merged_columns(&sample)?,
                }
            }
        },
    };
    let keys: Vec<_> = spec.partition_by.iter().map(|key| fold_case(key)).collect();
    schema.fields.retain(|field| !keys.contains(&fold_case(field.name())));
    if schema.is_fixed {
        schema.fields.extend(keys.into_iter().map(untyped));
    }
    Ok(schema)
}

/// The type of each column of new Parquet or Avro files, by folded name. Text files have no types.
pub(super) fn column_types(plan: &WritePlan) -> BTreeMap<String, String> {
    let fields = plan.schema.fields().iter().enumerate();
    fields
        .filter(|(index, _)| {
            matches!(plan.spec.format, Format::Parquet | Format::Avro)
                && !plan.partition_by.contains(index)
        })
        .map(|(_, field)| (fold_case(field.name()), without_views(field.data_type()).to_string()))
        .collect()
}

/// Fails if the files cannot keep a column's name.
pub(super) fn check_names(plan: &WritePlan) -> Result<()> {
    let fields = plan.schema.fields().iter().enumerate();
    fields
        .filter(|(index, _)| plan.spec.format == Format::Avro && !plan.partition_by.contains(index))
        .try_for_each(|(_, field)| avro::check_avro_names(field))
}

/// Beside `month=01`, a number would make `month=1`, and readers would find the month twice.
pub(super) fn check_partition_spellings(table: &Listing, plan: &WritePlan) -> Result<()> {
    let keys = plan.partition_by.iter().map(|column| plan.schema.field(*column));
    for (level, key) in keys.enumerate().filter(|(_, key)| !key.data_type().is_string()) {
        let texts = table.entries.iter().filter_map(|it| it.folders.get(level)?.1.as_ref());
        for text in texts.collect::<BTreeSet<_>>() {
            if let Ok(Some(ours)) = hive::normalise_value(text, key.data_type())
                && ours != *text
            {
                let name = key.name();
                return Err(format!(
                    "the table has a folder {name}={text}, which would be written as {name}={ours}; make column {name} text that is spelt as the folders are"
                ).into());
            }
        }
    }
    Ok(())
}
