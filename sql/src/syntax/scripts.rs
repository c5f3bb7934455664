//! A script's statements: where each is, what it does, and which tables it names.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};

use super::lexer::{Token, TokenKind, tokenize};
use super::parser::Parser;
use super::upkeep::UpkeepAction;
use super::{Command, Environment, Parameter, Params, ScriptPlace, check_size};
use crate::plan::{Expression, Position, PythonFunction, Relation, RelationKind};

/// The words before the name of the table that a statement changes. The longer come first.
const BEFORE_TARGET: [&str; 11] = [
    "insert into table",
    "insert overwrite table",
    "insert overwrite",
    "into",
    "update",
    "delete from",
    "table if not exists",
    "table if exists",
    "table",
    "restore",
    "truncate",
];

/// The statements that start so change only their session.
const SESSION_VERBS: [&str; 7] = ["set", "reset", "use", "cache", "uncache", "clear", "refresh"];

/// A piece of a script.
#[derive(Debug, Clone)]
pub struct Excerpt {
    pub text: String,
    pub start: Position,
}

pub struct ScriptStatement {
    pub whole: Excerpt,
    /// Its tokens with the values of its parameters, which spaces and comments do not change.
    pub words: String,
    /// The tables and views that it reads.
    pub reads: Vec<Vec<String>>,
    pub kind: StatementKind,
}

pub enum StatementKind {
    Set {
        key: String,
        value: String,
    },
    /// With no key, it is of all the settings.
    Reset(Option<String>),
    Use,
    View(ViewHead, Excerpt),
    /// `DROP VIEW` of names that have one part.
    DropViews {
        names: Vec<String>,
        if_exists: bool,
    },
    Query,
    /// `SHOW`, `DESCRIBE` and the like.
    Report,
    /// Another that changes only its session. It may create a temporary view of this name.
    Session {
        view: Option<String>,
    },
    /// One that changes a table or a catalog.
    Change {
        target: Option<Vec<String>>,
        verb: ChangeVerb,
    },
}

#[derive(Clone, Copy)]
pub enum ChangeVerb {
    Create,
    Drop,
    Rename,
    Other,
}

/// What stands before the query of a view that ends with its script.
pub struct ViewHead {
    pub name: String,
    pub columns: Vec<String>,
    pub replaces: bool,
    pub if_absent: bool,
    /// Whether it says so itself.
    pub is_temporary: bool,
}

/// Checks the grammar of every statement, and looks no name up.
pub fn outline(sql: &str, params: &Params) -> Result<Vec<ScriptStatement>> {
    check_size(sql)?;
    let tokens = tokenize(sql)?;
    let is_end = |it: &Token| it.kind == TokenKind::End || it.text == ";";
    let statement = |(first, last): (&Token, &Token)| {
        let text = sql[first.offset..last.offset + last.text.len()].into();
        statement(Excerpt { text, start: first.at }, params)
    };
    tokens.split(is_end).filter_map(|it| it.first().zip(it.last())).map(statement).collect()
}

fn statement(whole: Excerpt, params: &Params) -> Result<ScriptStatement> {
    let place = ScriptPlace { params: params.clone(), start: whole.start };
    let names = Names { place, reads: RefCell::default() };
    let mut parser = Parser::new(&whole.text, params, Some(&names))?;
    let word = |it: &Token| match &it.kind {
        TokenKind::Parameter => parser.quoted_parameter(it).unwrap_or_default(),
        _ => it.text.to_owned(),
    };
    let words = Vec::from_iter(tokenize(&whole.text)?.iter().map(word)).join(" ");
    let kind = parser.statement_kind()?;
    if !parser.is_at_end() {
        return Err(parser.unexpected("the end of the statement"));
    }
    Ok(ScriptStatement { words, reads: names.reads.take(), kind, whole })
}

impl Parser<'_> {
    fn statement_kind(&mut self) -> Result<StatementKind> {
        let at = self.at();
        if let Some(kind) = self.own_statement()? {
            return Ok(kind);
        }
        self.next = 0;
        let (command, end) = (self.command()?, std::mem::take(&mut self.next));
        let kind = match command {
            Command::Unsupported(words) => {
                return Err(at.error(format!("the statement {words} is not supported")));
            }
            Command::Query(_) => StatementKind::Query,
            Command::Reset(key) => StatementKind::Reset(key),
            Command::ShowSetting(_) => StatementKind::Report,
            Command::Upkeep(it)
                if matches!(it.action, UpkeepAction::Vacuum { is_dry_run: true, .. }) =>
            {
                StatementKind::Report
            }
            _ => self.kind_by_words(),
        };
        self.next = end;
        Ok(kind)
    }

    /// Those whose grammar in a script is not that of a session.
    fn own_statement(&mut self) -> Result<Option<StatementKind>> {
        let has_value = self.sees("set time zone") || self.rest().iter().any(|it| it.text == "=");
        if has_value && let Some((key, value)) = self.setting()? {
            return Ok(Some(StatementKind::Set { key, value }));
        } else if self.take("drop view") {
            let (if_exists, names) = (self.take("if exists"), self.list(Self::name)?);
            return Ok(self.is_at_end().then_some(StatementKind::DropViews { names, if_exists }));
        }
        let Ok(Some(head)) = self.view_head() else { return Ok(None) };
        let query = Excerpt { text: self.sql[self.peek().offset..].into(), start: self.at() };
        self.query()?;
        Ok(Some(StatementKind::View(head, query)))
    }

    fn kind_by_words(&mut self) -> StatementKind {
        if self.sees_any(&["show", "describe", "desc", "explain"]) {
            return StatementKind::Report;
        } else if self.sees("use") {
            return StatementKind::Use;
        } else if self.take("cache table") || self.take("cache lazy table") {
            let name = self.name().ok();
            return StatementKind::Session {
                view: name.filter(|_| !self.is_at_end() && !self.sees(".")),
            };
        } else if self.sees_any(&SESSION_VERBS)
            || self.sees_any(&["drop view global_temp .", "drop view if exists global_temp ."])
        {
            return StatementKind::Session { view: None };
        }
        let renames = || (0..self.rest().len()).any(|it| self.sees_at(it, "rename to"));
        let verb = match self.peek().text.to_lowercase().as_str() {
            "create" => ChangeVerb::Create,
            "drop" => ChangeVerb::Drop,
            "alter" if renames() => ChangeVerb::Rename,
            _ => ChangeVerb::Other,
        };
        if self.take("create") {
            self.take("or replace");
            let is_global = self.take("global");
            if self.take("temporary view") || self.take("temp view") {
                return StatementKind::Session { view: self.name().ok().filter(|_| !is_global) };
            }
        }
        StatementKind::Change { target: self.target(), verb }
    }

    fn target(&mut self) -> Option<Vec<String>> {
        let mut depth = 0;
        while !self.is_at_end() {
            let is_longer = self.sees_any(&["restore table", "truncate table"]);
            if depth == 0 && !is_longer && BEFORE_TARGET.iter().any(|it| self.take(it)) {
                return self.qualified_name().ok();
            }
            depth += i32::from(self.sees("(")) - i32::from(self.sees(")"));
            self.next += 1;
        }
        None
    }
}

/// Notes the names that a statement reads.
struct Names {
    place: ScriptPlace,
    reads: RefCell<Vec<Vec<String>>>,
}

impl Environment for Names {
    fn table(&self, name: &[String]) -> Relation {
        self.reads.borrow_mut().push(name.to_vec());
        RelationKind::OneRow.into()
    }

    fn function(&self, _: &str) -> Option<Arc<PythonFunction>> {
        None
    }

    fn parameter(&self, _: Parameter) -> Expression {
        Expression::literal(ScalarValue::Null, Position::NOWHERE)
    }

    fn script(&self) -> Option<&ScriptPlace> {
        Some(&self.place)
    }
}
