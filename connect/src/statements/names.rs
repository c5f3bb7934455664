//! Which view, table or database a name means.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_job::engine::{destination, fold_case};
use batchctl_job::{Format, Source};
use batchctl_sql::syntax;
use batchctl_tables::{CatalogEntry, Catalogs, FullName, Namespace, is_valid_name};
use datafusion::common::DataFusionError;

use crate::error::{Error, Exception, Result};
use crate::files;
use crate::request::Request;
use crate::session::views::{GLOBAL_VIEWS, View, ViewName, Views};

pub(super) const GLOBAL_DATABASE: &str = "global_temp";

pub(super) const NOT_FOUND: &str = "TABLE_OR_VIEW_NOT_FOUND";
pub(super) const NO_DATABASE: &str = "SCHEMA_NOT_FOUND";

/// A name of two parts whose first is one of these is a path, unless a catalog has it.
const FORMATS: [&str; 10] =
    ["parquet", "delta", "iceberg", "json", "csv", "text", "orc", "avro", "xml", "binaryfile"];

/// What a name stands for. Each hides those after it.
pub(super) enum Meaning {
    Temporary(ViewName),
    /// What `--table` names.
    Given(Box<Source>),
    Entry(FullName, CatalogEntry),
    /// A format and a path.
    Path(String, String),
}

pub(crate) fn parse(name: &str) -> Result<Vec<String>> {
    syntax::parse_name(name).map_err(syntax_error)
}

pub(super) fn syntax_error(error: DataFusionError) -> Error {
    let message = batchctl_engine::planning_failure(error).message;
    Exception::Parse.because(message).with_condition("PARSE_SYNTAX_ERROR")
}

pub(crate) fn invalid(condition: &'static str, message: String) -> Error {
    Exception::Analysis.because(message).with_condition(condition)
}

pub(super) fn not_found(name: &str) -> Error {
    let message = format!(
        "there is no table or view `{name}`; create it, or name its files as parquet.`PATH` or delta.`PATH`"
    );
    invalid(NOT_FOUND, message)
}

pub(super) fn has_no_history(name: &str) -> Error {
    let message =
        format!("`{name}` is no Delta or Iceberg table, so time travel is not supported for it");
    invalid("UNSUPPORTED_FEATURE.TIME_TRAVEL", message)
}

pub(super) fn catalogs(request: &Request) -> Result<Catalogs> {
    request.session.catalogs.open(&request.session.settings)
}

fn given_table(request: &Request, parts: &[String]) -> Result<Option<Source>> {
    let [name] = parts else { return Ok(None) };
    Ok(request.session.catalogs.tables(&request.session.settings)?.remove(&fold_case(name)))
}

pub(super) fn meaning(request: &Request, catalogs: &Catalogs, parts: &[String]) -> Result<Meaning> {
    if let Some((name, _)) = find(request, parts) {
        return Ok(Meaning::Temporary(name));
    }
    match given_table(request, parts)? {
        Some(source) => Ok(Meaning::Given(Box::new(source))),
        None => lasting_meaning(catalogs, parts),
    }
}

/// The same for every session.
pub(super) fn lasting_meaning(catalogs: &Catalogs, parts: &[String]) -> Result<Meaning> {
    if !is_surely_path(parts) {
        let name = catalogs.table(parts)?;
        if let Some(entry) = name.find()? {
            return Ok(Meaning::Entry(name, entry));
        }
    }
    match parts {
        [format, path] if is_path(catalogs, parts)? => {
            Ok(Meaning::Path(fold_case(format), path.clone()))
        }
        _ => Err(not_found(&parts.join("."))),
    }
}

fn has_format(parts: &[String]) -> bool {
    matches!(parts, [format, _] if FORMATS.contains(&&*fold_case(format)))
}

fn is_surely_path(parts: &[String]) -> bool {
    has_format(parts) && parts[1].contains('/')
}

/// A database or a catalog may be called as a format is.
fn is_path(catalogs: &Catalogs, parts: &[String]) -> Result<bool> {
    if !has_format(parts) || !is_valid_name(&parts[1]) {
        return Ok(has_format(parts));
    }
    let namespace = catalogs.namespace(&parts[..1])?;
    Ok(!namespace.catalog.has_namespace(&namespace.parts)?)
}

/// For a name that a statement may create, its path and its format, unless it is a catalog's.
pub(super) fn path_of(
    request: &Request,
    parts: &[String],
) -> Result<Option<(PathBuf, Option<Format>)>> {
    Ok(match (given_table(request, parts)?, parts) {
        (Some(source), _) => Some((destination(&source.path)?, source.format)),
        (None, [format, path]) if is_path(&catalogs(request)?, parts)? => {
            Some((destination(Path::new(path))?, Some(files::format_named(request, Some(format))?)))
        }
        _ => None,
    })
}

/// Whether the path that is given to `load` or `save` is a table's name.
pub(super) fn is_table_name(request: &Request, format: Option<&str>, path: &str) -> bool {
    let format = files::format_named(request, format);
    format.is_ok_and(|it| it.traits().takes_name_for_path) && !path.contains('/')
}

pub(super) fn check_valid(name: &str) -> Result<()> {
    let message = format!(
        "`{name:.200}` is no name for a table or a database, which has only letters, digits and _"
    );
    if is_valid_name(name) {
        Ok(())
    } else {
        Err(invalid("INVALID_SCHEMA_OR_RELATION_NAME", message))
    }
}

/// The name for a table or a view that is to be made. Its database must be there.
pub(super) fn for_new(request: &Request, parts: &[String]) -> Result<FullName> {
    let name = catalogs(request)?.table(parts)?;
    if name.catalog().warehouse().is_some() {
        check_valid(&name.table.name)?;
    }
    // In Iceberg's folders, a table makes its database.
    let makes_database =
        name.catalog().warehouse().is_some() && name.catalog().only_format().is_some();
    if name.table.namespace.is_empty() {
        return Err(invalid(NO_DATABASE, format!("the table `{name}` needs a database")));
    } else if !makes_database {
        expect_namespace(&name.namespace)?;
    }
    Ok(name)
}

/// A database that is there, or a catalog. With no `parts`, it is the current one.
pub(super) fn namespace(request: &Request, parts: &[String]) -> Result<Namespace> {
    let namespace = catalogs(request)?.namespace(parts)?;
    expect_namespace(&namespace).map(|()| namespace)
}

fn expect_namespace(namespace: &Namespace) -> Result<()> {
    match namespace.catalog.has_namespace(&namespace.parts)? {
        true => Ok(()),
        false => Err(invalid(
            NO_DATABASE,
            format!("there is no database `{}`", namespace.full_parts().join(".")),
        )),
    }
}

impl ViewName {
    pub(super) fn new(name: &str, is_global: bool) -> Self {
        Self { is_global, name: fold_case(name) }
    }

    /// `None` if no temporary view can have such a name.
    pub(super) fn of(parts: &[String]) -> Option<Self> {
        match parts {
            [name] => Some(Self::new(name, false)),
            [database, name] if is_global(database) => Some(Self::new(name, true)),
            _ => None,
        }
    }

    pub(super) fn home<'a>(&self, request: &'a Request) -> &'a Views {
        if self.is_global { &GLOBAL_VIEWS } else { &request.session.views }
    }

    pub(super) fn view(&self, request: &Request) -> Option<Arc<View>> {
        self.home(request).get(&self.name)
    }
}

impl std::fmt::Display for ViewName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.is_global {
            true => write!(out, "{GLOBAL_DATABASE}.{}", self.name),
            false => out.write_str(&self.name),
        }
    }
}

pub(super) fn find(request: &Request, parts: &[String]) -> Option<(ViewName, Arc<View>)> {
    let name = ViewName::of(parts)?;
    name.view(request).map(|view| (name, view))
}

pub(super) fn expect(request: &Request, parts: &[String]) -> Result<(ViewName, Arc<View>)> {
    find(request, parts).ok_or_else(|| not_found(&parts.join(".")))
}

pub(super) fn is_global(database: &str) -> bool {
    database.eq_ignore_ascii_case(GLOBAL_DATABASE)
}
