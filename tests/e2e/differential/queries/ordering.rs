//! `ORDER BY`, `LIMIT` and `OFFSET`.

use super::expressions::without_repeats;
use super::relation::Type::*;
use super::relation::{Expr, Relation, Source, Type};
use super::{Generator, MAX_ROWS, commas};

const DIRECTIONS: &[&str] = &["", " ASC", " DESC", " NULLS FIRST", " DESC NULLS LAST"];

impl Generator {
    /// Sorts first by a column of type `ty`, which need not be output.
    pub(super) fn order_by(&mut self, ty: Type) -> Relation {
        let source = self.input_with(ty, MAX_ROWS);
        let (columns, first) = (self.some_columns(&source), self.column(&source, ty));
        self.sorted(&source, &columns, vec![first])
    }

    pub(super) fn order_by_expression(&mut self) -> Relation {
        let source = self.input();
        let (columns, first) = (self.some_columns(&source), self.computed(&source));
        self.sorted(&source, &columns, vec![first])
    }

    pub(super) fn top(&mut self, limit: bool, offset: bool) -> Relation {
        let source = self.input();
        let (columns, first) = (self.some_columns(&source), self.flat_column(&source));
        let mut relation = self.sorted(&source, &columns, vec![first]);
        if limit {
            let rows = self.pick(&[1, 7, 25, 60, 250]);
            relation.sql += &format!(" LIMIT {rows}");
            relation.rows = relation.rows.min(rows);
        }
        if offset {
            relation.sql += &format!(" OFFSET {}", self.between(1, 1 + source.rows.min(200) / 5));
        }
        relation
    }

    /// Without an order any rows may be chosen, but their number is fixed.
    pub(super) fn count_of_limit(&mut self) -> Relation {
        let source = self.input();
        let (filter, limit) = (self.maybe_where(&source), self.pick(&[0, 5, 40, 100, 1_000]));
        let rest = format!("{filter} LIMIT {limit} OFFSET {}", self.pick(&[0, 0, 3, 90]));
        let limited = self.project(&source, &[], rest.trim_start());
        let limited = self.nest(limited);
        self.select(&[Int.expr("count(*)")], &limited, "").with_rows(1)
    }

    /// Sorts by `keys` and then by all of `columns`, so that only identical rows tie.
    pub(super) fn sorted(
        &mut self,
        source: &Source,
        columns: &[Expr],
        mut keys: Vec<Expr>,
    ) -> Relation {
        keys.extend_from_slice(columns);
        let rest = format!("ORDER BY {}", self.sort_keys(&keys));
        Relation { ordered: true, ..self.select(columns, source, &rest) }
    }

    pub(super) fn sort_keys(&mut self, keys: &[Expr]) -> String {
        let keys = without_repeats(keys.iter().cloned());
        commas(keys.iter().map(|key| format!("{key}{}", self.pick(DIRECTIONS))))
    }
}
