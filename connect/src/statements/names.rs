//! Which view or database a name means. There is one catalog, whose one database has no tables.

use std::sync::Arc;

use batchctl_job::engine::fold_case;
use batchctl_sql::syntax;
use datafusion::common::DataFusionError;

use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::session::views::{GLOBAL_VIEWS, View, ViewName, Views};

pub(super) const CATALOG: &str = "spark_catalog";
pub(super) const DATABASE: &str = "default";
pub(super) const GLOBAL_DATABASE: &str = "global_temp";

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
    invalid(
        "TABLE_OR_VIEW_NOT_FOUND",
        format!(
            "there is no temporary view `{name}`, and permanent tables are not supported; create \
             a view, or name files as parquet.`PATH`"
        ),
    )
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

pub(super) fn is_default_database(parts: &[String]) -> bool {
    let folded = Vec::from_iter(parts.iter().map(|it| fold_case(it)));
    folded == [DATABASE] || folded == [CATALOG, DATABASE]
}

pub(super) fn expect_default_database(parts: &[String]) -> Result<()> {
    match is_default_database(parts) {
        true => Ok(()),
        false => Err(invalid(
            "SCHEMA_NOT_FOUND",
            format!("there is no database `{}`; only `{DATABASE}` is supported", parts.join(".")),
        )),
    }
}
