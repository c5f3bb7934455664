//! Moving through the tokens. A pattern is some keywords or symbols, apart by spaces.

use std::collections::BTreeMap;

use batchctl_job::engine::Param;
use datafusion::common::{DataFusionError, Result};

use super::environment::Environment;
use super::identifiers::with_identifiers_as_names;
use super::lexer::{START, Token, TokenKind, tokenize_from};
use crate::plan::Position;

/// How deep parentheses, calls and subqueries may nest.
const MAX_NESTING: usize = 500;

/// How many operators, joins or set operations may follow each other, unless they are `AND`, `OR`
/// or `UNION`. Each makes the plan one level deeper.
const MAX_CHAIN: usize = 10_000;

/// What Spark or DataFusion has and we lack, by the words that it starts with.
const UNSUPPORTED: [(&str, &str); 20] = [
    ("with ordinality", "WITH ORDINALITY"),
    ("with totals", "WITH TOTALS"),
    ("with rollup", "WITH ROLLUP here"),
    ("with cube", "WITH CUBE here"),
    ("with ties", "WITH TIES"),
    ("partition (", "PARTITION after a table's name"),
    ("prewhere", "PREWHERE"),
    ("start with", "CONNECT BY"),
    ("connect by", "CONNECT BY"),
    ("for json", "FOR JSON"),
    ("for xml", "FOR XML"),
    ("version as of", "VERSION AS OF"),
    ("timestamp as of", "TIMESTAMP AS OF"),
    ("asof join", "ASOF JOIN"),
    ("similar to", "SIMILAR TO"),
    ("collate", "COLLATE"),
    ("ilike", "* ILIKE"),
    ("exclude", "EXCLUDE in a frame"),
    ("=>", "a named argument of this function"),
    (":", "a path into a variant here"),
];

pub(super) struct Parser<'a> {
    pub sql: &'a str,
    pub params: &'a BTreeMap<String, Param>,
    /// With none, the text is a script's, and the resolver looks its names up.
    pub environment: Option<&'a dyn Environment>,
    /// The folded names of the CTEs that can be read here.
    pub ctes: Vec<String>,
    tokens: Vec<Token<'a>>,
    /// The index of the next token. Setting it back undoes a look ahead.
    pub next: usize,
    nesting: usize,
    /// Within `a[...]` a colon makes a slice, and starts no path into a variant.
    pub is_in_subscript: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn new(
        sql: &'a str,
        params: &'a BTreeMap<String, Param>,
        environment: Option<&'a dyn Environment>,
    ) -> Result<Self> {
        let script = environment.and_then(|it| it.script());
        let tokens = tokenize_from(sql, script.map_or(START, |it| it.start))?;
        Ok(Self {
            sql,
            params,
            environment,
            ctes: Vec::new(),
            tokens: with_identifiers_as_names(tokens, environment)?,
            next: 0,
            nesting: 0,
            is_in_subscript: false,
        })
    }

    pub(super) fn peek_at(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    pub(super) fn peek(&self) -> &Token<'a> {
        self.peek_at(0)
    }

    /// The tokens that are left.
    pub(super) fn rest(&self) -> &[Token<'a>] {
        self.tokens.get(self.next..).unwrap_or_default()
    }

    pub(super) fn at(&self) -> Position {
        self.peek().at
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.peek().kind == TokenKind::End
    }

    pub(super) fn advance(&mut self) -> Token<'a> {
        let token = self.peek().clone();
        self.next += 1;
        token
    }

    pub(super) fn sees_at(&self, ahead: usize, pattern: &str) -> bool {
        let first = self.peek_at(ahead).text.as_bytes().first().map(u8::to_ascii_lowercase);
        first == Some(pattern.as_bytes()[0])
            && pattern.split(' ').enumerate().all(|(index, wanted)| {
                let token = self.peek_at(ahead + index);
                matches!(token.kind, TokenKind::Word | TokenKind::Symbol)
                    && token.text.eq_ignore_ascii_case(wanted)
            })
    }

    pub(super) fn sees(&self, pattern: &str) -> bool {
        self.sees_at(0, pattern)
    }

    pub(super) fn sees_any(&self, patterns: &[&str]) -> bool {
        patterns.iter().any(|pattern| self.sees(pattern))
    }

    /// Moves past `pattern` if that comes next.
    pub(super) fn take(&mut self, pattern: &str) -> bool {
        let is_there = self.sees(pattern);
        self.next += if is_there { pattern.split(' ').count() } else { 0 };
        is_there
    }

    /// Takes the first of `choices` that comes next, and gives what it stands for.
    pub(super) fn take_one<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(pattern, _)| self.take(pattern)).map(|(_, it)| it.clone())
    }

    pub(super) fn expect(&mut self, pattern: &str) -> Result<()> {
        match self.take(pattern) {
            true => Ok(()),
            false => Err(self.unexpected(&format!("`{}`", pattern.to_uppercase()))),
        }
    }

    pub(super) fn sees_unsupported(&self) -> Option<&'static str> {
        UNSUPPORTED.iter().find(|(pattern, _)| self.sees(pattern)).map(|(_, name)| *name)
    }

    pub(super) fn unexpected(&self, wanted: &str) -> DataFusionError {
        self.at().error(match self.sees_unsupported() {
            Some(clause) => format!("{clause} is not supported"),
            None if self.is_at_end() => format!("expected {wanted}, but the SQL ends"),
            None => format!("expected {wanted}, found `{:.40}`", self.peek().text),
        })
    }

    /// If `pattern` comes next, what `parse` reads after it.
    pub(super) fn after<T>(
        &mut self,
        pattern: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(pattern).then(|| parse(self)).transpose()
    }

    /// One or more, apart by commas.
    pub(super) fn list<T>(
        &mut self,
        mut parse: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![parse(self)?];
        while self.take(",") {
            items.push(parse(self)?);
        }
        Ok(items)
    }

    /// A list that may be empty, and the `closing` symbol after it.
    pub(super) fn list_until<T>(
        &mut self,
        closing: &str,
        parse: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = if self.sees(closing) { Vec::new() } else { self.list(parse)? };
        self.expect(closing).map(|()| items)
    }

    pub(super) fn in_parentheses<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.expect("(")?;
        let inside = self.nested(parse)?;
        self.expect(")").map(|()| inside)
    }

    /// One item, or a list of them in parentheses.
    pub(super) fn one_or_list<T>(
        &mut self,
        mut parse: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self.take("(") {
            true => self.list_until(")", parse),
            false => Ok(vec![parse(self)?]),
        }
    }

    #[recursive::recursive]
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(self.at().error(format!("the SQL is nested over {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    /// Counts one more link of a chain.
    pub(super) fn lengthen(&self, chain: &mut usize) -> Result<()> {
        *chain += 1;
        match *chain > MAX_CHAIN {
            true => Err(self.at().error(format!("over {MAX_CHAIN} operators follow each other"))),
            false => Ok(()),
        }
    }

    pub(super) fn sees_name_at(&self, ahead: usize) -> bool {
        use TokenKind::{DoubleQuoted, QuotedName, Word};
        matches!(self.peek_at(ahead).kind, Word | QuotedName(_) | DoubleQuoted(_))
    }

    /// Only a name can stand here, so text in double quotes is one too.
    pub(super) fn name(&mut self) -> Result<String> {
        if !self.sees_name_at(0) {
            return Err(self.unexpected("a name"));
        }
        let token = self.advance();
        Ok(match token.kind {
            TokenKind::QuotedName(name) | TokenKind::DoubleQuoted(name) => name,
            _ => token.text.into(),
        })
    }

    /// A name with dots between its parts.
    pub(super) fn qualified_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.take(".") {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    /// A list of names in parentheses, if one comes next.
    pub(super) fn column_names(&mut self) -> Result<Vec<String>> {
        Ok(self.after("(", |it| it.list_until(")", Self::name))?.unwrap_or_default())
    }
}
