//! Checking a new table's columns, and the keys that name them.

use std::path::Path;

use batchctl_job::engine::{PartitionField, Transform, fold_case, unknown};
use batchctl_tables::{TableRecord, has_log, path_exists};
use serde_json::Value;

use super::columns::{self, StoredColumn};
use crate::error::{Error, Exception, Result};
use crate::files;
use crate::files::plans::check_names;
use crate::request::Request;
use crate::statements::names::invalid;

/// Gives `table` these columns, which it returns as the table has them.
pub(super) fn complete(
    table: &mut TableRecord,
    columns: Vec<StoredColumn>,
) -> Result<Vec<StoredColumn>> {
    if columns.is_empty() {
        let message = "the table needs columns, a query, or a LOCATION that has files";
        return Err(invalid("UNABLE_TO_INFER_SCHEMA", message.into()));
    }
    check_names(columns.iter().map(|it| &it.name))?;
    let keeps_constraints = has_log(table.format);
    let storable = |mut column: StoredColumn| {
        columns::visit(&mut column.json, &|it| match it {
            Value::String(name) if name == "void" => *name = "string".into(),
            // As in Spark, plain files allow NULL whatever they are declared as.
            Value::Object(field) if !keeps_constraints && field.contains_key("nullable") => {
                field.insert("nullable".into(), true.into());
            }
            _ => {}
        });
        StoredColumn::parse(column.json)
    };
    let mut columns = columns.into_iter().map(storable).collect::<Result<Vec<_>>>()?;
    let keys = table.partitioning.iter_mut().filter_map(|it| it.column.first_mut());
    for key in keys.chain(&mut table.bucket_by).chain(&mut table.sort_by) {
        let Some(column) = columns.iter().find(|it| it.is_named(key)) else {
            let names = Vec::from_iter(columns.iter().map(|it| &it.name));
            return Err(invalid("COLUMN_NOT_DEFINED_IN_TABLE", unknown("column", key, &names)));
        };
        key.clone_from(&column.name);
    }
    let keys = table.partition_columns();
    check_names(&keys)?;
    if keys.len() == columns.len() {
        let message = "the table needs a column that is no partition column";
        return Err(invalid("ALL_PARTITION_COLUMNS_NOT_ALLOWED", message.into()));
    } else if has_log(table.format) {
        buckets_as_transform(table)?;
    } else if table.has_transforms() {
        return Err(Error::unsupported(format!("a partition transform of {} files", table.format)));
    } else {
        columns.sort_by_key(|column| keys.iter().position(|it| *it == column.name));
    }
    table.columns = Some(columns::encode(&columns));
    Ok(columns)
}

fn buckets_as_transform(table: &mut TableRecord) -> Result<()> {
    let Some(count) = table.buckets.take() else { return Ok(()) };
    if table.bucket_by.len() != 1 || !table.sort_by.is_empty() {
        let what =
            format!("for {}, sorting buckets or making them of several columns", table.format);
        return Err(Error::unsupported(what));
    }
    let column = std::mem::take(&mut table.bucket_by);
    table.partitioning.push(PartitionField { column, transform: Transform::Bucket(count) });
    Ok(())
}

/// Takes from the plain files at `path` the columns, the partitions and the buckets that an external
/// table does not declare.
pub(super) fn adopt_files(
    request: &Request,
    path: &Path,
    table: &mut TableRecord,
    columns: &mut Vec<StoredColumn>,
) -> Result<()> {
    if !columns.is_empty() && !path_exists(path)? {
        return Ok(());
    }
    let found = TableRecord::of_files(path, Some(table.format))?;
    let (own, keys) = (table.partition_columns(), found.partition_columns());
    let folded = |names: &[String]| Vec::from_iter(names.iter().map(|it| fold_case(it)));
    let has_files =
        || batchctl_tables::partitions_at(path, table.format, &[]).map(|it| !it.is_empty());
    if own.is_empty() && table.partitioning.is_empty() {
        table.partitioning = found.partitioning;
    } else if folded(&own) != folded(&keys) && has_files()? {
        let (path, keys) = (path.display(), keys.join(", "));
        return Err(
            Exception::Analysis.because(format!("the files at {path} are partitioned by ({keys})"))
        );
    }
    if table.buckets.is_none() {
        (table.bucket_by, table.buckets) = (found.bucket_by, found.buckets);
    }
    let is_declared = |name: &String| columns.iter().any(|it| it.is_named(name));
    if columns.is_empty() || !keys.iter().all(is_declared) {
        let rows = files::read_path(request, path, table.format, table.options.clone())?;
        let mut inferred = request.columns(&rows)?;
        inferred
            .retain(|it| columns.is_empty() || keys.contains(&it.name) && !is_declared(&it.name));
        columns.extend(inferred.iter().map(StoredColumn::of));
    }
    Ok(())
}

/// Fails unless all that a statement says of a table holds for the one that is `found` at its location.
pub(super) fn check_same(
    table: &TableRecord,
    columns: &[StoredColumn],
    found: &TableRecord,
) -> Result<()> {
    let own = columns::decode(found.columns.as_deref().unwrap_or("{}"))?;
    let is_held = |new: &StoredColumn| {
        own.iter().any(|it| it.is_named(&new.name) && it.data_type == new.data_type)
    };
    let keys = |it: &TableRecord| {
        Vec::from_iter(
            it.partitioning.iter().map(|it| (fold_case(&it.column.join(".")), it.transform)),
        )
    };
    let differs = if table.format != found.format {
        "another format"
    } else if !columns.is_empty() && (columns.len() != own.len() || !columns.iter().all(is_held)) {
        "other columns"
    } else if !table.partitioning.is_empty() && keys(table) != keys(found)
        || table.buckets.is_some()
    {
        "other partitions"
    } else if table.properties.iter().any(|(key, value)| found.properties.get(key) != Some(value)) {
        "other properties"
    } else if table.comment.is_some() && table.comment != found.comment {
        "another comment"
    } else {
        return Ok(());
    };
    Err(Exception::Analysis.because(format!(
        "the {} table at this LOCATION has {differs}; leave out of the statement what the table says itself",
        found.format
    )))
}
