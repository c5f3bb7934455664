//! Common table expressions.

use super::Generator;
use super::relation::Type::*;
use super::relation::{Relation, Source};

impl Generator {
    /// Reads one CTE twice. `keyword` is `AS` or `AS MATERIALIZED`, which only the PostgreSQL
    /// dialect parses.
    pub(super) fn cte_used_twice(&mut self, keyword: &str) -> Relation {
        let source = self.input_with(Int, 300);
        let filter = self.maybe_where(&source);
        let (name, body) = (self.name("w"), self.project(&source, &[], &filter));
        let first = body.read_from(&name, &self.name("t"));
        let second = body.read_from(&name, &self.name("t"));
        let main = match self.between(0, 2) {
            0 => self.combine(&first, "UNION ALL", &second),
            1 => {
                let (x, y) = (self.key(&first), self.key(&second));
                let rest = format!("WHERE {x} > (SELECT min({y}) FROM {})", second.from);
                self.project(&first, &[], &rest)
            }
            _ => {
                let totals = self.grouped(&second, &second.columns[..1], &[], "");
                let (totals, kind) = (self.nest(totals), self.pick(&["INNER", "LEFT", "FULL"]));
                let condition = format!("{} = {}", self.key(&first), totals.columns[0]);
                self.join_on(&first, kind, &totals, &condition).with_rows(first.rows * 2)
            }
        };
        Relation { sql: format!("WITH {name} {keyword} ({}) {}", body.sql, main.sql), ..main }
    }

    /// Steps each key of an input a few times.
    pub(super) fn recursive_cte(&mut self) -> Relation {
        self.recursion(|_, name| format!("SELECT node + 3, hops + 1 FROM {name}"))
    }

    /// Walks the edges from `id` to a key of a table. `id` is unique, so no step adds rows.
    pub(super) fn recursive_cte_with_join(&mut self) -> Relation {
        self.recursion(|generator, name| {
            let (table, key) = (generator.pick(&["a", "b"]), generator.pick(&["k", "j"]));
            format!("SELECT CAST({key} AS BIGINT), hops + 1 FROM {name} JOIN {table} ON node = id")
        })
    }

    fn recursion(&mut self, step: fn(&mut Self, &str) -> String) -> Relation {
        let (source, name, hops) = (self.input_with(Int, 300), self.name("w"), self.between(1, 4));
        let key = self.key(&source);
        let start = format!("SELECT CAST({key} AS BIGINT) AS node, 0 AS hops FROM {}", source.from);
        let (union, step) = (self.pick(&["UNION ALL", "UNION"]), step(self, &name));
        let walk = Source {
            from: name.clone(),
            columns: vec![Int.expr(format!("{name}.node")), Int.expr(format!("{name}.hops"))],
            rows: source.rows * (hops + 1),
        };
        let main = self.project(&walk, &[], "");
        let body = format!("{start} {union} {step} WHERE hops < {hops}");
        Relation { sql: format!("WITH RECURSIVE {name} AS ({body}) {}", main.sql), ..main }
    }
}
