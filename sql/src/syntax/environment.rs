//! What the names in a session's SQL stand for. They are looked up as the text is parsed, so the
//! plan needs no session afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_job::engine::Param;

use super::definitions::Travel;
use super::lexer::{Token, TokenKind};
use super::parser::Parser;
use crate::plan::{Call, Expression, ExpressionKind, Position, PythonFunction, Relation};

#[derive(Debug, Clone, Copy)]
pub enum Parameter<'a> {
    /// `:name`.
    Named(&'a str),
    /// A `?`, and how many there are before it.
    Positional(usize),
}

/// What a script adds to one of its statements.
pub struct ScriptPlace {
    pub params: BTreeMap<String, Param>,
    /// Where the statement's text starts.
    pub start: Position,
}

/// No look-up fails, since a mistake in the grammar is reported first, wherever it is. For a name
/// that it lacks, an environment gives any placeholder, and keeps the error until the text is parsed.
pub trait Environment {
    /// It is not asked for the name of a CTE.
    fn table(&self, name: &[String]) -> Relation;

    /// The same, as it was earlier.
    fn earlier_table(&self, name: &[String], _: &Travel) -> Relation {
        self.table(name)
    }

    /// A user's function, which is called in place of any built-in one. `name` is in lower case.
    fn function(&self, name: &str) -> Option<Arc<PythonFunction>>;

    fn parameter(&self, parameter: Parameter) -> Expression;

    /// Gives a call such as `current_database()` what only the session knows.
    fn complete_call(&self, _: &mut Call) {}

    /// Set if the text is one statement of a script.
    fn script(&self) -> Option<&ScriptPlace> {
        None
    }
}

/// The value of the parameter that `tokens` start with, if any, and how many tokens it has.
pub(super) fn parameter_in(
    tokens: &[Token],
    environment: Option<&dyn Environment>,
) -> Option<(Expression, usize)> {
    let (parameter, length) = match tokens {
        [Token { kind: TokenKind::QuestionMark(place), .. }, ..] => {
            (Parameter::Positional(*place), 1)
        }
        [Token { text: ":", .. }, Token { kind: TokenKind::Word, text, .. }, ..] => {
            (Parameter::Named(text), 2)
        }
        _ => return None,
    };
    // A script has `$name` in their place.
    let environment = environment.filter(|it| it.script().is_none())?;
    Some((Expression { at: tokens[0].at, ..environment.parameter(parameter) }, length))
}

/// If it is a string that is not NULL.
pub(super) fn text_of(value: &Expression) -> Option<&str> {
    match &*value.kind {
        ExpressionKind::Literal(literal) => literal.try_as_str()?,
        _ => None,
    }
}

impl Parser<'_> {
    /// Only for a place where a colon can start nothing else.
    pub(super) fn peek_parameter(&self) -> Option<(Expression, usize)> {
        parameter_in(self.rest(), self.environment)
    }
}
