//! Spark's SQL, from text to an unresolved plan.
//!
//! The grammar is written out here, so it takes only what the resolver understands: no clause can be
//! parsed and then skipped. A parameter becomes a literal, and is never read as SQL.
//!
//! - `commands`: the statements of a session. `environment`: what their names stand for.
//! - `upkeep`, `procedures`: those that keep a table in shape. `scripts`: many of them in a row.
//! - `definitions`: those that define, fill and drop tables.
//! - `queries`: `SELECT` and its clauses. `pipes`: the operator `|>`.
//! - `relations`: what stands in a `FROM`. `hints`: its hints.
//! - `operators`, `primaries`, `calls` and `literals`: expressions. `types`: type names.
//! - `named_arguments`: `name => value` in a call. `identifiers`: `IDENTIFIER(...)`.
//! - `parser`: moving through the tokens. `lexer`: making them.

mod calls;
mod changes;
mod commands;
mod definitions;
mod environment;
mod hints;
mod identifiers;
mod lexer;
mod literals;
mod named_arguments;
mod operators;
mod parser;
mod pipes;
mod primaries;
mod procedures;
mod queries;
mod relations;
mod scripts;
mod types;
mod upkeep;

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use batchctl_functions::Nullability;
use batchctl_job::engine::Param;
use datafusion::common::{Result, plan_err};

pub use self::commands::{Command, Listing, View, ViewRows};
pub use self::definitions::*;
pub use self::environment::{Environment, Parameter, ScriptPlace};
use self::lexer::TokenKind;
use self::parser::Parser;
pub use self::scripts::{ChangeVerb, Excerpt, ScriptStatement, StatementKind, ViewHead, outline};
pub use self::upkeep::*;
use crate::plan::{Column, Expression, NamedQuery, Relation, Script, Statement, Type};

const MAX_SQL_BYTES: usize = 4 << 20;

const SCRIPT: &str = "a script is any number of CREATE VIEW and SET statements, then one query";

type Params = BTreeMap<String, Param>;

static NO_PARAMS: Params = Params::new();

pub(crate) fn parse_script(sql: &str, params: &Params) -> Result<Script> {
    parse_all(sql, params, None, Parser::script)
}

/// Whether it is views, `SET` and one query, in which no table's name has several parts.
pub fn is_plain_script(sql: &str, params: &Params) -> bool {
    parse_script(sql, params).is_ok()
}

pub(crate) fn parse_query(sql: &str, params: &Params) -> Result<Relation> {
    let Script { statements, query } = parse_script(sql, params)?;
    if statements.is_empty() { Ok(query) } else { plan_err!("a step is one query") }
}

pub fn parse_expression(sql: &str) -> Result<Expression> {
    parse_text(sql, Parser::expression)
}

/// A condition in a job file, which may have parameters.
pub(crate) fn parse_condition(sql: &str, params: &Params) -> Result<Expression> {
    parse_all(sql, params, None, Parser::expression)
}

/// One statement of a session, as `spark.sql` takes it.
pub fn parse_command(sql: &str, environment: &dyn Environment) -> Result<Command> {
    let params = environment.script().map_or(&NO_PARAMS, |it| &it.params);
    parse_all(sql, params, Some(environment), Parser::command)
}

/// An item of a select list, as `F.expr` takes it.
pub fn parse_item(sql: &str, environment: &dyn Environment) -> Result<Expression> {
    parse_all(sql, &NO_PARAMS, Some(environment), Parser::named_expression)
}

/// The parts of a name such as ``a.`b c` ``.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    parse_text(text, Parser::qualified_name)
}

pub(crate) fn parse_type(name: &str) -> Result<DataType> {
    Ok(parse_declared(name)?.0.data_type)
}

/// A type, and which of its parts are declared `NOT NULL`.
pub fn parse_declared(text: &str) -> Result<(Type, Nullability)> {
    parse_text(text, Parser::declared_type)
}

/// A list such as `a INT NOT NULL, b STRING`.
pub fn parse_columns(text: &str) -> Result<Vec<Column>> {
    parse_text(text, Parser::columns)
}

/// A type, or a list of columns such as `a INT, b STRING`, which gives a struct.
pub fn parse_schema(text: &str) -> Result<DataType> {
    parse_type(text).or_else(|_| parse_columns(text).map(types::struct_of))
}

fn parse_text<'a, T>(text: &'a str, parse: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    parse_all(text, &NO_PARAMS, None, parse)
}

fn parse_all<'a, T>(
    sql: &'a str,
    params: &'a Params,
    environment: Option<&'a dyn Environment>,
    parse: impl FnOnce(&mut Parser<'a>) -> Result<T>,
) -> Result<T> {
    check_size(sql)?;
    let mut parser = Parser::new(sql, params, environment)?;
    let parsed = parse(&mut parser)?;
    if parser.is_at_end() { Ok(parsed) } else { Err(parser.unexpected("the end")) }
}

fn check_size(sql: &str) -> Result<()> {
    match sql.len() > MAX_SQL_BYTES {
        true => plan_err!("the SQL is over the limit of {} MiB", MAX_SQL_BYTES >> 20),
        false => Ok(()),
    }
}

impl Parser<'_> {
    fn script(&mut self) -> Result<Script> {
        let (mut statements, mut query) = (Vec::new(), None);
        loop {
            while self.take(";") {}
            if self.is_at_end() {
                let Some(query) = query else { return plan_err!("there is no query in the SQL") };
                return Ok(Script { statements, query });
            }
            let (start, at) = (self.peek().offset, self.at());
            if query.is_some() && self.take("drop view") {
                // Views end with their job anyway.
                self.take("if exists");
                self.list(Self::name)?;
            } else if query.is_none() && self.sees_query() {
                query = Some(self.query()?);
            } else if query.is_none()
                && let Some(statement) = self.statement()?
            {
                statements.push(statement);
            } else {
                let text = self.sql[start..].split([';', '\n']).next().unwrap_or_default();
                return Err(at.error(format!("cannot run `{text:.40}`: {SCRIPT}")));
            }
            if !self.is_at_end() && !self.take(";") {
                return Err(self.unexpected("the end of the statement"));
            }
        }
    }

    /// `None` if it is of another kind than those of a script.
    fn statement(&mut self) -> Result<Option<Statement>> {
        let at = self.at();
        if let Some((key, value)) = self.setting()? {
            return Ok(Some(Statement::Set { key, value, at }));
        }
        let Some(ViewHead { name, columns, replaces, if_absent, .. }) = self.view_head()? else {
            return Ok(None);
        };
        let view = NamedQuery { name, columns, query: self.query()?, is_materialized: false };
        Ok(Some(Statement::CreateView { view, replaces, if_absent }))
    }

    /// The key and the value of a script's `SET`, if one comes next.
    fn setting(&mut self) -> Result<Option<(String, String)>> {
        if self.take("set time zone") {
            return Ok(Some(("sql.time_zone".into(), self.string()?)));
        } else if !self.take("set") {
            return Ok(None);
        }
        let key = self.raw_text_until("=");
        self.expect("=")?;
        let is_text = self.sees_string() || self.peek().kind == TokenKind::Parameter;
        Ok(Some((key, if is_text { self.string()? } else { self.raw_text_until(";") })))
    }

    /// `None` if the statement creates no view.
    fn view_head(&mut self) -> Result<Option<ViewHead>> {
        if !self.take("create") {
            return Ok(None);
        }
        let replaces = self.take("or replace");
        let is_temporary = self.take("temporary") || self.take("temp");
        if !self.take("view") {
            return Ok(None);
        }
        let (if_absent, name, columns) =
            (self.take("if not exists"), self.name()?, self.column_names()?);
        self.after("comment", Self::string)?;
        self.expect("as")?;
        Ok(Some(ViewHead { name, columns, replaces, if_absent, is_temporary }))
    }

    fn raw_text_until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !self.sees_any(&[end, ";"]) && self.peek().kind != TokenKind::End {
            text.push_str(self.advance().text);
        }
        text
    }
}
