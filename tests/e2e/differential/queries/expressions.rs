//! Columns, values and predicates over a source. None can overflow or divide by zero.

use rand::seq::IndexedRandom;

use super::Generator;
use super::relation::Type::*;
use super::relation::{Expr, Source, Type};

impl Generator {
    /// An integer column, most often the first: its values are the likeliest to match others.
    pub(super) fn key(&mut self, source: &Source) -> Expr {
        let keys = source.columns_where(|ty| ty == Int);
        if self.chance(0.5) { keys[0].clone() } else { self.pick(&keys) }
    }

    /// A column of this type, or a constant if the source has none.
    pub(super) fn column(&mut self, source: &Source, ty: Type) -> Expr {
        let columns = source.columns_where(|other| other == ty);
        if columns.is_empty() { self.literal(ty) } else { self.pick(&columns) }
    }

    /// A column that is neither a list nor a struct.
    pub(super) fn flat_column(&mut self, source: &Source) -> Expr {
        self.pick(&source.columns_where(|ty| !ty.is_nested()))
    }

    /// A key and a few other columns. A narrow source keeps them all, or the optimizer would
    /// prune the work that made them.
    pub(super) fn some_columns(&mut self, source: &Source) -> Vec<Expr> {
        let count = if source.columns.len() <= 6 { 6 } else { self.between(2, 4) };
        let key = self.key(source);
        let others = source.columns.choose_multiple(&mut self.rng, count).cloned();
        without_repeats([key].into_iter().chain(others))
    }

    pub(super) fn literal(&mut self, ty: Type) -> Expr {
        let n = self.between(1, 9);
        ty.expr(match ty {
            Int => n.to_string(),
            Text | Dictionary => self.pick(&["'ash'", "'elm'", "'twelve bytes+'"]).to_owned(),
            Decimal => format!("CAST({n}.35 AS DECIMAL(10, 2))"),
            Float => format!("CAST({n}.25 AS DOUBLE)"),
            Date => format!("DATE '2024-01-2{n}'"),
            Timestamp => format!("TIMESTAMP '2024-01-02 0{n}:00:00'"),
            Bool => self.chance(0.5).to_string(),
            List => format!("make_array({n}, 7)"),
            Struct => format!("named_struct('n', {n}, 'w', 'elm')"),
        })
    }

    /// Something computed from one column.
    pub(super) fn computed(&mut self, source: &Source) -> Expr {
        let x = self.pick(&source.columns);
        let (ty, sql) = match (x.ty, self.chance(0.5)) {
            (Int, true) => (Int, format!("({x} % {})", self.between(3, 9))),
            (Int, false) => (Int, format!("coalesce({x}, {})", self.literal(Int))),
            (Text | Dictionary, true) => (Text, format!("upper(CAST({x} AS VARCHAR))")),
            (Text | Dictionary, false) => (Int, format!("character_length({x})")),
            (Decimal | Float, true) => (x.ty, format!("abs({x})")),
            (Decimal | Float, false) => (x.ty, format!("({x} + {})", self.literal(x.ty))),
            (Date | Timestamp, true) => (Int, format!("date_part('day', {x})")),
            (Date | Timestamp, false) => (x.ty, format!("({x} + INTERVAL '1 day')")),
            (Bool, true) => (Bool, format!("(NOT {x})")),
            (Bool, false) => (Int, format!("CASE WHEN {x} THEN {} END", self.key(source))),
            (List, true) => (Int, format!("{x}[1]")),
            (List, false) => (Int, format!("CAST(cardinality({x}) AS BIGINT)")),
            (Struct, true) => (Int, format!("{x}['n']")),
            (Struct, false) => (Text, format!("{x}['w']")),
        };
        ty.expr(sql)
    }

    /// A condition that a good share of the rows meet.
    pub(super) fn predicate(&mut self, source: &Source) -> String {
        let x = self.pick(&source.columns);
        match (x.ty, self.between(0, 3)) {
            (List | Struct, _) => format!("{x} IS NOT NULL"),
            (Bool, _) => format!("{x} IS NOT {}", self.pick(&["TRUE", "FALSE", "NULL"])),
            (Int, 0) => format!("{x} % 3 <> {}", self.pick(&[0, 2])),
            (Int, 1) => format!("{x} NOT IN (2, 3, 5, 11, 13)"),
            (Text, 0) => format!("{x} NOT LIKE '%r%'"),
            (_, 2) => format!("({x} IS NULL OR {x} <> {})", self.literal(x.ty)),
            _ => format!("{x} >= {}", self.literal(x.ty)),
        }
    }

    /// Now and then a `WHERE` clause, otherwise nothing.
    pub(super) fn maybe_where(&mut self, source: &Source) -> String {
        if self.chance(0.25) { format!("WHERE {}", self.predicate(source)) } else { String::new() }
    }
}

pub(super) fn without_repeats(exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    let mut kept = Vec::new();
    for expr in exprs {
        if !kept.contains(&expr) {
            kept.push(expr);
        }
    }
    kept
}
