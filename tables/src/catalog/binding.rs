//! Giving a job's sources and sinks the paths of the tables that they name.

use std::path::PathBuf;

use batchctl_job::engine::{TableChange, TableDefinition, invalid};
use batchctl_job::{Mode, Sink};
use batchctl_runtime::Failure;

use super::warehouse::definitions::any_files;
use super::{CatalogEntry, Catalogs, FullName, TableRecord, has_log};
use crate::formats::folder::declared_fields;
use crate::survey::set_columns;
use crate::{Format, Source};

impl Catalogs {
    /// Gives a source that names a `table` that table's path and format. It blocks.
    pub fn bind_source(&self, source: &mut Source) -> Result<(), Failure> {
        let Some(name) = self.named(source.table.take())? else { return Ok(()) };
        let missing = || invalid(format!("there is no table `{name}`"));
        let (path, table) = table_of(&name, name.find()?.ok_or_else(missing)?, source.format)?;
        if let Some(columns) = table.columns {
            if !source.schema.is_empty() {
                return Err(invalid(format!("the table `{name}` has its own `schema`")));
            }
            source.frame = any_files(&path, table.format).frame;
            set_columns(source, declared_fields(&columns).map_err(invalid)?)?;
        }
        (source.path, source.format) = (path, Some(table.format));
        Ok(())
    }

    /// The same for a sink, which also gets the table's partitioning and buckets unless it has its
    /// own. If there is no such table, its commit makes one.
    pub fn bind_sink(&self, sink: &mut Sink) -> Result<(), Failure> {
        let Some(name) = self.named(sink.table.take())? else { return Ok(()) };
        let Some(entry) = name.find()? else { return bind_new(&name, sink) };
        let (path, recorded) = table_of(&name, entry, sink.format)?;
        name.catalog().warehouse().map_or(Ok(()), |it| it.settle(&name.table))?;
        let table = match (recorded.columns.clone(), TableRecord::of_log(&path)?) {
            (_, Some(table)) => table,
            (None, None) => TableRecord::of_files(&path, Some(recorded.format))?,
            (Some(columns), None) => {
                check_fits_record(&name, sink, &recorded.sink(&path))?;
                let definition = TableDefinition { columns: Some(columns), ..Default::default() };
                sink.change = Some(Box::new(TableChange::Define(definition)));
                recorded
            }
        };
        let own = table.sink(&path);
        if sink.partition_by.is_empty() && !sink.overwrite_schema {
            sink.partition_by = own.partition_by;
        }
        if sink.buckets.is_none() && !sink.overwrite_schema {
            (sink.bucket_by, sink.buckets) = (own.bucket_by, own.buckets);
        }
        if sink.sort_by.is_empty() && sink.zorder_by.is_empty() {
            sink.sort_by = own.sort_by;
        }
        (sink.path, sink.format) = (path, own.format);
        Ok(())
    }

    fn named(&self, name: Option<String>) -> Result<Option<FullName>, Failure> {
        name.map(|it| self.table(&split(&it)?)).transpose()
    }
}

fn bind_new(name: &FullName, sink: &mut Sink) -> Result<(), Failure> {
    let (catalog, only) = (name.catalog(), name.catalog().only_format());
    let format = sink.format.or(only).unwrap_or(Format::Parquet);
    sink.path = catalog.path_for(&name.table)?;
    if only.is_some_and(|it| it != format) || !has_log(format) && format != Format::Parquet {
        return Err(invalid(format!("a sink cannot create `{name}` with the format {format}")));
    } else if let Some(warehouse) = catalog.warehouse()
        && warehouse.is_occupied(&name.table)?
        && (!has_log(format) || warehouse.is_hidden(&name.table)?)
    {
        let path = sink.path.display();
        return Err(invalid(format!("{path}, the folder for the table `{name}`, has other files")));
    }
    (sink.format, sink.is_managed) = (Some(format), catalog.warehouse().is_some());
    Ok(())
}

/// The record has columns only if the table is plain files that were declared.
fn table_of(
    name: &FullName,
    entry: CatalogEntry,
    wanted: Option<Format>,
) -> Result<(PathBuf, TableRecord), Failure> {
    let (path, table) = match entry {
        CatalogEntry::Table { path, format, .. } => (path, TableRecord::new(format)),
        CatalogEntry::Recorded { path, table } => (path, *table),
        CatalogEntry::View(_) => {
            return Err(invalid(format!("`{name}` is a view, and only a table will do here")));
        }
    };
    let format = table.format;
    if let Some(wanted) = wanted.filter(|it| *it != format) {
        return Err(invalid(format!("the table `{name}` has the format {format}, not {wanted}")));
    } else if table.columns.is_some() && format != Format::Parquet {
        return Err(invalid(format!(
            "the table `{name}` has the format {format}, so only SQL and PySpark can use it by name"
        )));
    }
    Ok((path, table))
}

/// A job cannot change what the warehouse has recorded.
fn check_fits_record(name: &FullName, sink: &Sink, own: &Sink) -> Result<(), Failure> {
    let folded = |names: &[String]| Vec::from_iter(names.iter().map(|it| it.to_lowercase()));
    let differs = |given: &[String], own| !given.is_empty() && folded(given) != folded(own);
    let problem = if sink.mode == Mode::ErrorIfExists {
        "already exists; give the sink another `mode`"
    } else if sink.merge_schema || sink.overwrite_schema {
        "has declared columns, which a sink cannot change; use ALTER TABLE ... ADD COLUMNS"
    } else if differs(&sink.partition_by, &own.partition_by)
        || differs(&sink.bucket_by, &own.bucket_by)
        || sink.buckets.is_some_and(|it| Some(it) != own.buckets)
    {
        "has other partitions or buckets; leave them out of the sink"
    } else {
        return Ok(());
    };
    Err(invalid(format!("the table `{name}` {problem}")))
}

/// The parts of a name such as ``a.`b.c` ``.
fn split(name: &str) -> Result<Vec<String>, Failure> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '`' if is_quoted && letters.next_if_eq(&'`').is_some() => part.push('`'),
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter),
        }
    }
    parts.push(part);
    match is_quoted || parts.iter().any(String::is_empty) {
        true => Err(invalid(format!("{name:?} is not a table's name, such as sales.orders"))),
        false => Ok(parts),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn quoted_parts_come_back_as_they_were(parts in prop::collection::vec("[a.` ]{1,4}", 1..4)) {
            let quoted = Vec::from_iter(parts.iter().map(|it| format!("`{}`", it.replace('`', "``"))));
            prop_assert_eq!(super::split(&quoted.join(".")).ok(), Some(parts));
        }
    }
}
