//! `CREATE TABLE`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use batchctl_job::engine::{TableChange, TableDefinition, destination};
use batchctl_job::{Format, Mode};
use batchctl_sql::plan::{Relation, Step};
use batchctl_sql::syntax::{CreateTable, IfExists};
use batchctl_tables::{CatalogEntry, FullName, TableRecord, Warehouse, has_log};

use super::columns::{self, StoredColumn};
use super::reports::Subject;
use super::{assignment, layout};
use crate::error::{Error, Exception, Result};
use crate::files::plans::{alias, ordinal};
use crate::files::{self, Writer};
use crate::request::Request;
use crate::statements::names::{self, invalid};
use crate::stored;

/// What has the name, or the path, already.
struct Existing {
    path: PathBuf,
    format: Format,
    is_external: bool,
    is_recorded: bool,
}

/// A table that is about to be made.
struct Creation<'a> {
    request: &'a Request,
    /// `None` if it is named by its path.
    name: Option<FullName>,
    path: PathBuf,
    table: TableRecord,
    columns: Vec<StoredColumn>,
    query: Option<Relation>,
    replaces: bool,
    existing: Option<Existing>,
    creator: Option<String>,
}

pub(super) fn already_exists(name: &str) -> Error {
    let message = format!("there is already a table or a view `{name}`; drop it, or replace it");
    invalid("TABLE_OR_VIEW_ALREADY_EXISTS", message)
}

pub(in crate::statements) fn create(request: &Request, statement: CreateTable) -> Result<()> {
    let (name, keeps) = (statement.name.clone(), statement.if_exists == IfExists::Keep);
    let is_there =
        || names::for_new(request, &name).is_ok_and(|it| matches!(it.find(), Ok(Some(_))));
    match run(request, statement, true) {
        // Another process has made it meanwhile.
        Err(Error { exception: Exception::Analysis | Exception::Runtime, .. })
            if keeps && is_there() =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Names the plain files at a location for a write that follows, which alone counts as a program's.
pub(super) fn declare(request: &Request, statement: CreateTable) -> Result<()> {
    run(request, statement, false)
}

/// If it `counts`, it takes one of a program's turns at the table, whether or not it runs a job.
fn run(request: &Request, mut statement: CreateTable, counts: bool) -> Result<()> {
    let (given_path, mut format) = names::path_of(request, &statement.name)?.unzip();
    let name =
        given_path.is_none().then(|| names::for_new(request, &statement.name)).transpose()?;
    let shown = name.as_ref().map_or_else(|| statement.name.join("."), ToString::to_string);
    let creator = super::creator(request, &shown)?;
    let found = |path, format| Existing { path, format, is_external: false, is_recorded: false };
    let mut existing = match (&name, &given_path) {
        (Some(name), _) => match name.find()? {
            Some(CatalogEntry::View(_)) if statement.if_exists == IfExists::Keep => return Ok(()),
            Some(CatalogEntry::View(_)) => return Err(already_exists(&shown)),
            Some(CatalogEntry::Table { path, format, .. }) => Some(found(path, format)),
            Some(CatalogEntry::Recorded { path, table }) => {
                let is_external = table.location.is_some();
                Some(Existing { is_external, is_recorded: true, ..found(path, table.format) })
            }
            None => None,
        },
        (None, Some(path)) => TableRecord::of_log(path)?.map(|it| found(path.clone(), it.format)),
        (None, None) => None,
    };
    let location = location(name.as_ref(), &mut statement)?;
    let replaces = matches!(statement.if_exists, IfExists::Replace | IfExists::MustReplace);
    // A table that was only found in the name's folder becomes external, so that no drop deletes it.
    let is_claimed =
        existing.take_if(|it| !it.is_recorded && location.as_ref() == Some(&it.path)).is_some();
    if is_claimed && statement.if_exists == IfExists::Keep {
        statement.query = None;
    }
    match (&existing, statement.if_exists) {
        (None, IfExists::MustReplace) if !is_claimed => return Err(names::not_found(&shown)),
        (Some(old), IfExists::Keep | IfExists::Fail) => {
            let warehouse =
                name.as_ref().and_then(|it| Some((it.catalog().warehouse()?, &it.table)));
            let recorded = warehouse.map(|(it, name)| it.creator(name)).transpose()?.flatten();
            if statement.if_exists == IfExists::Keep
                || creator.is_some() && recorded == creator
                || request.later_write(&old.path)?.is_some()
            {
                return request.skip_write(&TableRecord::new(old.format).sink(&old.path));
            } else if creator.is_none() || old.is_external || !has_log(old.format) {
                return Err(already_exists(&shown));
            }
            // The table's log tells the job whether an earlier run of the program made it.
        }
        _ => {}
    }
    let like = statement.like.as_ref().map(|it| Subject::named(request, it)).transpose()?;
    if let Some(using) = &statement.format {
        let using = files::format_named(request, Some(using))?;
        if format.replace(Some(using)).flatten().is_some_and(|it| it != using) {
            return Err(
                Exception::Analysis.because(format!("`{shown}` does not have the format {using}"))
            );
        }
    }
    let format = match format.flatten().or(existing.as_ref().map(|it| it.format)) {
        Some(format) => format,
        None => default_format(request, name.as_ref(), location.as_deref(), like.as_ref())?,
    };
    let kept = existing.as_ref().filter(|it| has_log(it.format));
    let location = location.or_else(|| kept.filter(|it| it.is_external).map(|it| it.path.clone()));
    let path = match (location.clone().or(given_path), &name) {
        (Some(path), _) => path,
        (None, Some(name)) => name.catalog().path_for(&name.table)?,
        (None, None) => return Err(names::not_found(&shown)),
    };
    let query = statement.query.take();
    let (table, mut columns) = definition(statement, format, location, like)?;
    if let Some(query) = &query {
        columns = request.columns(query)?.iter().map(StoredColumn::of).collect();
    }
    let creation =
        Creation { request, name, path, table, columns, query, replaces, existing, creator };
    creation.check_place(&shown)?;
    if has_log(format) {
        creation.with_log(&shown)
    } else {
        creation.with_plain_files(&shown, counts)
    }
}

/// As in Spark, a relative path starts from the folder of the table's database.
pub(super) fn location(
    name: Option<&FullName>,
    statement: &mut CreateTable,
) -> Result<Option<PathBuf>> {
    let option = statement.options.keys().find(|it| it.eq_ignore_ascii_case("path")).cloned();
    let given =
        match (statement.location.take(), option.and_then(|it| statement.options.remove(&it))) {
            (Some(one), Some(other)) if one != other => {
                return Err(Exception::Analysis
                    .because("the table has both a LOCATION and the option path"));
            }
            (one, other) => one.or(other),
        };
    let Some(given) = given else { return Ok(None) };
    let Some(name) = name.filter(|it| it.catalog().warehouse().is_some()) else {
        return Err(Error::unsupported("a LOCATION for a table that is not in a warehouse"));
    };
    let is_url = given.split('/').next().is_some_and(|it| it.ends_with(':'));
    let path = match is_url || given.is_empty() {
        true => PathBuf::from(given),
        false => name.catalog().path_for(&name.table)?.with_file_name("").join(given),
    };
    Ok(Some(destination(&path)?))
}

fn default_format(
    request: &Request,
    name: Option<&FullName>,
    location: Option<&Path>,
    like: Option<&Subject>,
) -> Result<Format> {
    let found = location.map(TableRecord::of_log).transpose()?.flatten().map(|it| it.format);
    let only = name.and_then(|it| it.catalog().only_format());
    let known = only.or(found).or(like.and_then(|it| Some(it.table()?.format)));
    known.map_or_else(|| files::format_named(request, None), Ok)
}

fn definition(
    statement: CreateTable,
    format: Format,
    location: Option<PathBuf>,
    like: Option<Subject>,
) -> Result<(TableRecord, Vec<StoredColumn>)> {
    let CreateTable {
        partitioning,
        bucket_by,
        buckets,
        sort_by,
        comment,
        properties,
        mut options,
        ..
    } = statement;
    let mut table = TableRecord { location, comment, properties, ..TableRecord::new(format) };
    let mut columns =
        statement.columns.into_iter().map(StoredColumn::parse).collect::<Result<Vec<_>>>()?;
    if let Some(like) = like {
        if let Some(model) = like.table() {
            (table.partitioning, table.sort_by) =
                (model.partitioning.clone(), model.sort_by.clone());
            (table.bucket_by, table.buckets) = (model.bucket_by.clone(), model.buckets);
            table
                .options
                .extend(model.options.clone().into_iter().filter(|_| model.format == format));
        }
        // The ids and the physical names of a table's fields are its own.
        for mut column in like.columns {
            columns::visit(&mut column.json, &|it| {
                let metadata = it.get_mut("metadata").and_then(|it| it.as_object_mut());
                metadata.into_iter().for_each(|it| it.retain(|key, _| !key.contains('.')));
            });
            columns.push(column);
        }
    }
    if !partitioning.is_empty() {
        table.partitioning = partitioning;
    }
    if buckets.is_some() {
        (table.bucket_by, table.buckets, table.sort_by) = (bucket_by, buckets, sort_by);
    }
    if let Some(prefix) = format.traits().property_prefix {
        table.properties.extend(options.extract_if(.., |key, _| key.starts_with(prefix)));
    }
    table.options.extend(options);
    Ok((table, columns))
}

impl Creation<'_> {
    fn warehouse(&self) -> Option<(&Warehouse, &FullName)> {
        self.name.as_ref().and_then(|it| Some((it.catalog().warehouse()?, it)))
    }

    /// A table is replaced by one commit or not at all, so its folder and its kind must stay.
    fn check_place(&self, shown: &str) -> Result<()> {
        let format = self.table.format;
        let only = self.name.as_ref().and_then(|it| it.catalog().only_format());
        if only.is_some_and(|it| it != format) || self.name.is_none() && !has_log(format) {
            return Err(Error::unsupported(format!("creating `{shown}` with the format {format}")));
        } else if let Some(old) = &self.existing {
            let changes_kind = old.format != format && (has_log(old.format) || has_log(format));
            let moves = old.path != self.path && !old.is_external;
            if changes_kind || moves || self.table.location.is_some() && !old.is_external {
                return Err(Exception::Analysis.because(format!(
                    "`{shown}` is a {} table at {}; to give it another format or location, drop it first",
                    old.format,
                    old.path.display()
                )));
            } else if !old.is_external {
                return Ok(());
            }
        }
        if let Some((warehouse, name)) = self.warehouse().filter(|_| self.table.location.is_none())
            && warehouse.is_occupied(&name.table)?
            // The job tells the files that a killed one has left from another table's.
            && (!has_log(format) || warehouse.is_hidden(&name.table)?)
        {
            if name.find()?.is_some() && self.existing.is_none() {
                return Err(already_exists(shown));
            }
            let path = self.path.display();
            let message = format!(
                "{path}, the folder for the table `{shown}`, has other files; remove them, or give it as the LOCATION"
            );
            return Err(invalid("LOCATION_ALREADY_EXISTS", message));
        }
        Ok(())
    }

    fn with_log(mut self, shown: &str) -> Result<()> {
        let pointer = TableRecord {
            location: self.table.location.clone(),
            ..TableRecord::new(self.table.format)
        };
        let adopts = pointer.location.is_some()
            && self.query.is_none()
            && (!self.replaces || self.columns.is_empty());
        if adopts && let Some(found) = TableRecord::of_log(&self.path)? {
            layout::check_same(&self.table, &self.columns, &found)?;
            self.request.skip_write(&pointer.sink(&self.path))?;
        } else {
            let columns = layout::complete(&mut self.table, self.columns.clone())?;
            let (table, mut sink) = (&self.table, self.table.sink(&self.path));
            sink.change = Some(Box::new(TableChange::Define(TableDefinition {
                columns: table.columns.clone(),
                partitioning: if table.has_transforms() {
                    table.partitioning.clone()
                } else {
                    Vec::new()
                },
                comment: table.comment.clone(),
                properties: table.properties.clone(),
            })));
            self.write(&columns, sink)?;
        }
        match pointer.location {
            Some(_) => self.record(&pointer, self.replaces, shown),
            None => Ok(()),
        }
    }

    fn with_plain_files(mut self, shown: &str, counts: bool) -> Result<()> {
        let (request, is_external) = (self.request, self.table.location.is_some());
        if is_external && self.query.is_none() {
            layout::adopt_files(request, &self.path, &mut self.table, &mut self.columns)?;
        }
        let columns = layout::complete(&mut self.table, self.columns.clone())?;
        let sink = self.table.sink(&self.path);
        // What no job could read or write is refused now.
        files::check_declared(request, &self.path, &self.table)?;
        let has_old_rows = !is_external && self.existing.as_ref().is_some_and(|it| !it.is_external);
        if self.query.is_none() && !has_old_rows {
            self.record(&self.table, self.replaces, shown)?;
            return if counts { request.skip_write(&sink) } else { Ok(()) };
        } else if let Some((warehouse, name)) = self.warehouse() {
            warehouse.announce(&name.table, &self.table, self.creator.as_deref())?;
        }
        self.write(&columns, sink)?;
        self.record(&self.table, true, shown)
    }

    fn write(&self, columns: &[StoredColumn], mut sink: batchctl_job::Sink) -> Result<()> {
        let options = HashMap::from_iter(self.table.options.clone());
        let writer = Writer::new(self.request, self.table.format, &options)?;
        writer.configure(&mut sink)?;
        sink.mode = if self.replaces { Mode::Overwrite } else { Mode::ErrorIfExists };
        sink.overwrite_schema = self.replaces && sink.change.is_some();
        (sink.merge_schema, sink.replace_where) = (false, None);
        sink.is_managed = self.warehouse().is_some() && self.table.location.is_none();
        let Some(query) = self.query.clone() else {
            return writer.write(self.request, columns::no_rows(columns), sink, Vec::new());
        };
        let value = |column: &StoredColumn| {
            let place =
                self.columns.iter().position(|it| it.name == column.name).unwrap_or_default();
            let value =
                assignment::stored(ordinal(place), &self.columns[place].data_type, column, false);
            Ok(alias(value?, &column.name))
        };
        let values = columns.iter().map(value).collect::<Result<_>>()?;
        writer.write(self.request, query.then(Step::Project(values)), sink, Vec::new())
    }

    fn record(&self, table: &TableRecord, replaces: bool, shown: &str) -> Result<()> {
        let Some((warehouse, name)) = self.warehouse() else { return Ok(()) };
        stored::written(self.request, &self.path);
        let is_in_own_folder = table.location == Some(name.catalog().path_for(&name.table)?);
        let replaces = replaces || is_in_own_folder;
        match warehouse.define_table(&name.table, table, replaces, self.creator.as_deref())? {
            true => Ok(()),
            false => Err(already_exists(shown)),
        }
    }
}
