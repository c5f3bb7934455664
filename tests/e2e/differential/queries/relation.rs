//! Pieces of SQL text, with enough known about each to build on it.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// Of any width, so that mixing them needs casts.
    Int,
    Text,
    Dictionary,
    Decimal,
    /// Always a small binary fraction, so that sums are exact.
    Float,
    Date,
    Timestamp,
    Bool,
    List,
    Struct,
}

impl Type {
    pub fn expr(self, sql: impl Into<String>) -> Expr {
        Expr { sql: sql.into(), ty: self }
    }

    pub fn is_nested(self) -> bool {
        matches!(self, Type::List | Type::Struct)
    }
}

#[derive(Clone, PartialEq)]
pub struct Expr {
    pub sql: String,
    pub ty: Type,
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// A whole query.
pub struct Relation {
    pub sql: String,
    pub columns: Vec<Expr>,
    /// A generous estimate, which keeps nested joins small.
    pub rows: usize,
    pub ordered: bool,
}

impl Relation {
    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// Puts `modifier` after the leading `SELECT`.
    pub fn with_modifier(self, modifier: &str) -> Self {
        Self { sql: self.sql.replacen("SELECT", &format!("SELECT {modifier}"), 1), ..self }
    }

    /// This relation's rows, read from `origin`: its own text, or the name of its CTE.
    pub fn read_from(&self, origin: &str, alias: &str) -> Source {
        let columns = self.columns.iter().map(|c| c.ty.expr(format!("{alias}.{c}"))).collect();
        Source { from: format!("{origin} AS {alias}"), columns, rows: self.rows }
    }
}

/// What follows `FROM`, and the qualified columns that it brings into scope.
#[derive(Clone)]
pub struct Source {
    pub from: String,
    pub columns: Vec<Expr>,
    pub rows: usize,
}

/// The skewed key leads, because the first integer column is the favourite key.
const TABLE_COLUMNS: [(&str, Type); 12] = [
    ("k", Type::Int),
    ("j", Type::Int),
    ("id", Type::Int),
    ("s", Type::Text),
    ("price", Type::Decimal),
    ("f", Type::Float),
    ("dt", Type::Date),
    ("ts", Type::Timestamp),
    ("flag", Type::Bool),
    ("tag", Type::Dictionary),
    ("xs", Type::List),
    ("st", Type::Struct),
];

impl Source {
    pub fn table(name: &str, alias: &str) -> Self {
        let rows = match name {
            "a" => 300,
            "b" => 120,
            "c" => 12,
            _ => 0,
        };
        let columns = TABLE_COLUMNS.map(|(column, ty)| ty.expr(format!("{alias}.{column}")));
        Self { from: format!("{name} AS {alias}"), columns: columns.into(), rows }
    }

    pub fn has(&self, ty: Type) -> bool {
        self.columns.iter().any(|column| column.ty == ty)
    }

    pub fn columns_where(&self, wanted: impl Fn(Type) -> bool) -> Vec<Expr> {
        self.columns.iter().filter(|column| wanted(column.ty)).cloned().collect()
    }
}
