//! Shapes that treat each row by itself, and table functions.

use super::relation::Type::*;
use super::relation::{Expr, Relation, Source};
use super::{Generator, MAX_ROWS};

impl Generator {
    /// Some columns of `source`, then `extra`.
    pub(super) fn project(&mut self, source: &Source, extra: &[Expr], rest: &str) -> Relation {
        let mut items = self.some_columns(source);
        items.extend_from_slice(extra);
        self.select(&items, source, rest)
    }

    pub(super) fn filter(&mut self) -> Relation {
        let source = self.input();
        let extra = [self.computed(&source), self.computed(&source)];
        let rest = format!("WHERE {}", self.predicate(&source));
        self.project(&source, &extra, &rest)
    }

    pub(super) fn unnest(&mut self) -> Relation {
        let source = self.input_with(List, MAX_ROWS / 2);
        let element = Int.expr(format!("unnest({})", self.column(&source, List)));
        self.project(&source, &[element], "").with_rows(source.rows * 2)
    }

    pub(super) fn struct_fields(&mut self) -> Relation {
        let source = self.input_with(Struct, MAX_ROWS);
        let x = self.column(&source, Struct);
        let fields = [Int.expr(format!("{x}['n']")), Text.expr(format!("{x}['w']"))];
        let rest = format!("WHERE {x}['n'] {}", self.pick(&["> 5", "IS NULL", "<> 7"]));
        self.project(&source, &fields, &rest)
    }

    /// Left-joins an input to `generate_series` or `range`.
    pub(super) fn series(&mut self, function: &str) -> Relation {
        let (alias, end, step) = (self.name("t"), self.between(8, 40), self.between(1, 3));
        let series = Source {
            from: format!("{function}(1, {end}, {step}) AS {alias}(n)"),
            columns: vec![Int.expr(format!("{alias}.n"))],
            rows: end,
        };
        let other = self.partner(&series, Int);
        self.join_on_keys(&series, "LEFT", &other)
    }
}
