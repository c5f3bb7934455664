//! The statements of a session, as `spark.sql` takes them.

use datafusion::common::Result;

use super::definitions::{CatalogCommand, Name};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::upkeep::Upkeep;
use crate::plan::{Relation, RowChange};

pub enum Command {
    Query(Relation),
    Explain(Relation),
    DescribeQuery(Relation),
    Describe {
        table: Name,
        column: Option<String>,
        is_extended: bool,
    },
    CreateView {
        view: View,
        replaces: bool,
    },
    Catalog(CatalogCommand),
    Set {
        key: String,
        value: String,
    },
    /// With no key, it is of all the settings.
    ShowSetting(Option<String>),
    Reset(Option<String>),
    /// With a query, it first creates a view of that.
    Cache {
        table: Name,
        query: Option<Relation>,
        is_lazy: bool,
    },
    Uncache {
        table: Name,
        if_exists: bool,
    },
    ClearCache,
    Refresh(Name),
    RefreshPath(String),
    Show {
        listing: Listing,
        database: Option<Name>,
        pattern: Option<String>,
    },
    ShowColumns(Name),
    Change(RowChange),
    Upkeep(Upkeep),
    /// One that Spark has and we lack, by its first words. The rest of it has not been read.
    Unsupported(String),
}

/// A temporary view.
pub struct View {
    pub name: String,
    pub is_global: bool,
    pub rows: ViewRows,
}

pub enum ViewRows {
    /// `columns` are new names, each with its comment.
    Query { query: Relation, columns: Vec<(String, Option<String>)> },
    /// `schema` is a list of columns.
    Files { format: String, options: Vec<(String, String)>, schema: Option<String> },
}

#[derive(Debug, Clone, Copy)]
pub enum Listing {
    Catalogs,
    Databases,
    Tables,
    Views,
    Functions { built_in: bool, registered: bool },
}

const LISTINGS: [(&str, Listing); 10] = [
    ("catalogs", Listing::Catalogs),
    ("databases", Listing::Databases),
    ("schemas", Listing::Databases),
    ("namespaces", Listing::Databases),
    ("tables", Listing::Tables),
    ("views", Listing::Views),
    ("functions", Listing::Functions { built_in: true, registered: true }),
    ("all functions", Listing::Functions { built_in: true, registered: true }),
    ("system functions", Listing::Functions { built_in: true, registered: false }),
    ("user functions", Listing::Functions { built_in: false, registered: true }),
];

/// The first words of Spark's and Delta's other statements.
const OTHER_VERBS: [&str; 25] = [
    "add", "alter", "analyze", "begin", "call", "comment", "convert", "declare", "delete",
    "execute", "generate", "grant", "insert", "list", "load", "merge", "msck", "optimize",
    "repair", "replace", "restore", "revoke", "truncate", "update", "vacuum",
];

/// What `DESCRIBE` may be of, apart from a table and a query.
const OTHER_DESCRIBED: [&str; 8] =
    ["catalog", "database", "detail", "function", "history", "namespace", "procedure", "schema"];

const TIME_ZONE: &str = "spark.sql.session.timeZone";

impl Parser<'_> {
    pub(super) fn command(&mut self) -> Result<Command> {
        let command = if let Some(command) = self.attempt(Self::catalog_command)? {
            Command::Catalog(command)
        } else if let Some(change) = self.attempt(Self::row_change)? {
            Command::Change(change)
        } else if self.sees_query() {
            Command::Query(self.query()?)
        } else if let Some(upkeep) = self.attempt(Self::upkeep)? {
            Command::Upkeep(upkeep)
        } else if self.take("create") {
            self.create()?
        } else if self.take("set") {
            self.set()?
        } else if self.take("reset") {
            Command::Reset(self.setting_key())
        } else if self.take("cache") {
            self.cache()?
        } else if self.take("uncache table") {
            Command::Uncache { if_exists: self.take("if exists"), table: self.qualified_name()? }
        } else if self.take("clear cache") {
            Command::ClearCache
        } else if self.take("refresh table") {
            Command::Refresh(self.qualified_name()?)
        } else if self.take("refresh") {
            if self.sees_string() { Command::RefreshPath(self.string()?) } else { self.other(1) }
        } else if self.take("show") {
            self.show()?
        } else if self.take("describe") || self.take("desc") {
            self.describe()?
        } else if self.take("explain") {
            self.take_one(&["extended", "formatted", "cost", "codegen"].map(|it| (it, ())));
            if self.sees_query() { Command::Explain(self.query()?) } else { self.other(1) }
        } else if self.take("drop") {
            self.other(1)
        } else if self.sees_any(&OTHER_VERBS) {
            self.other(0)
        } else {
            return Err(self.unexpected("a statement"));
        };
        while self.take(";") {}
        Ok(command)
    }

    /// It takes nothing if `parse` gives `None`.
    fn attempt<T>(&mut self, parse: fn(&mut Self) -> Result<Option<T>>) -> Result<Option<T>> {
        let start = self.next;
        let parsed = parse(self)?;
        if parsed.is_none() {
            self.next = start;
        }
        Ok(parsed)
    }

    /// Names the statement by the `taken` words before this one, and this one.
    fn other(&mut self, taken: usize) -> Command {
        self.next -= taken;
        let words = Vec::from_iter(self.rest().iter().take(taken + 1).map(|it| it.text));
        let words = words.join(" ").trim_end().to_uppercase();
        self.next += self.rest().len();
        Command::Unsupported(words)
    }

    fn create(&mut self) -> Result<Command> {
        let start = self.next - 1;
        let (replaces, is_global) = (self.take("or replace"), self.take("global"));
        let is_temporary = self.take("temporary") || self.take("temp");
        if !is_temporary || !self.take("view") {
            return Ok(self.other(self.next - start));
        } else if self.sees("if not exists") {
            return Err(self.at().error("a temporary view takes no IF NOT EXISTS"));
        }
        let name = self.name()?;
        if self.sees(".") {
            return Err(self.at().error("the name of a temporary view has one part"));
        }
        let has_types =
            self.sees("(") && ![",", ")", "comment"].iter().any(|it| self.sees_at(2, it));
        let rows = if has_types || self.sees("using") { self.files()? } else { self.view_query()? };
        Ok(Command::CreateView { view: View { name, is_global, rows }, replaces })
    }

    fn view_query(&mut self) -> Result<ViewRows> {
        let columns = self.view_columns()?;
        self.after("comment", Self::string)?;
        self.expect("as")?;
        Ok(ViewRows::Query { query: self.query()?, columns })
    }

    fn files(&mut self) -> Result<ViewRows> {
        let schema = self.after("(", |it| {
            let start = it.peek().offset;
            it.columns()?;
            let text = it.sql[start..it.peek().offset].to_owned();
            it.expect(")").map(|()| text)
        })?;
        self.expect("using")?;
        Ok(ViewRows::Files {
            schema,
            format: self.qualified_name()?.join("."),
            options: self.options()?,
        })
    }

    fn options(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.after("options", Self::properties)?.unwrap_or_default())
    }

    /// A value is the rest of the text as it is written, quotes included.
    fn set(&mut self) -> Result<Command> {
        if self.sees("time zone") && !self.sees_at(2, "local") && !self.sees_at(2, "interval") {
            self.expect("time zone")?;
            return Ok(Command::Set { key: TIME_ZONE.into(), value: self.string()? });
        } else if self.take("time zone") {
            return Ok(self.other(3));
        } else if self.take("-") {
            return Ok(Command::Unsupported(format!("SET -{}", self.advance().text)));
        } else if self.peek().kind == TokenKind::Word && self.sees_name_at(1) {
            return Ok(self.other(1));
        }
        let (key, value_start) = (self.setting_key(), self.peek().offset + 1);
        let Some(key) = key.clone().filter(|_| self.sees("=")) else {
            return Ok(Command::ShowSetting(key));
        };
        self.next += self.rest().len();
        let value = self.sql[value_start..].trim().trim_end_matches(';').trim_end();
        let unquoted = value.strip_prefix('`').and_then(|it| it.strip_suffix('`'));
        Ok(Command::Set { key, value: unquoted.map_or(value.into(), |it| it.replace("``", "`")) })
    }

    fn setting_key(&mut self) -> Option<String> {
        match self.peek().kind {
            TokenKind::QuotedName(_) => self.name().ok(),
            _ => Some(self.raw_text_until("=")).filter(|it| !it.is_empty()),
        }
    }

    fn cache(&mut self) -> Result<Command> {
        let is_lazy = self.take("lazy");
        self.expect("table")?;
        let (table, at) = (self.qualified_name()?, self.at());
        // A storage level changes no result.
        let is_other = |(key, _): &(String, _)| !key.eq_ignore_ascii_case("storageLevel");
        if let Some((key, _)) = self.options()?.into_iter().find(is_other) {
            return Err(at.error(format!("the option {key} of CACHE TABLE is not supported")));
        }
        let query = (self.take("as") || self.sees_query()).then(|| self.query()).transpose()?;
        Ok(Command::Cache { table, query, is_lazy })
    }

    fn show(&mut self) -> Result<Command> {
        if self.take("columns in") || self.take("columns from") {
            let table = self.qualified_name()?;
            let has_database = table.len() == 1 && (self.take("in") || self.take("from"));
            let database = has_database.then(|| self.qualified_name()).transpose()?;
            return Ok(Command::ShowColumns([database.unwrap_or_default(), table].concat()));
        }
        let Some(listing) = self.take_one(&LISTINGS) else { return Ok(self.other(1)) };
        let has_database = self.take("in") || self.take("from");
        let database = has_database.then(|| self.qualified_name()).transpose()?;
        let pattern =
            (self.take("like") || self.sees_string()).then(|| self.string()).transpose()?;
        Ok(Command::Show { listing, database, pattern })
    }

    fn describe(&mut self) -> Result<Command> {
        if self.sees_any(&OTHER_DESCRIBED) && self.sees_name_at(1) {
            return Ok(self.other(1));
        } else if self.sees("query") && self.sees_query_at(1) {
            self.next += 1;
            return Ok(Command::DescribeQuery(self.query()?));
        } else if !self.take("table") && self.sees_query() {
            return Ok(Command::DescribeQuery(self.query()?));
        }
        let is_extended = self.sees_name_at(1) && (self.take("extended") || self.take("formatted"));
        let table = self.qualified_name()?;
        if self.sees("as json") || is_extended && self.sees_name_at(0) {
            let what = if self.sees("as json") { "AS JSON" } else { "EXTENDED of a column" };
            self.next += self.rest().len();
            return Ok(Command::Unsupported(format!("DESCRIBE {what}")));
        }
        Ok(Command::Describe {
            table,
            is_extended,
            column: self.sees_name_at(0).then(|| self.name()).transpose()?,
        })
    }
}
