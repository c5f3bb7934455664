//! `UNION`, `INTERSECT` and `EXCEPT`.

use super::expressions::without_repeats;
use super::relation::Type::*;
use super::relation::{Relation, Source};
use super::{Generator, MAX_ROWS, commas};

impl Generator {
    pub(super) fn set_operation(&mut self, operator: &str) -> Relation {
        let left = self.input_with(Int, MAX_ROWS / 2);
        let right = self.input_with(Int, MAX_ROWS / 2);
        self.combine(&left, operator, &right)
    }

    pub(super) fn union_with_empty(&mut self) -> Relation {
        let (full, empty) = (self.input(), self.empty_input());
        let (left, right) = if self.chance(0.5) { (full, empty) } else { (empty, full) };
        self.combine(&left, "UNION ALL", &right)
    }

    /// The first branch cannot be NULL, which must not be assumed of the second.
    pub(super) fn union_of_mixed_nullability(&mut self) -> Relation {
        let (left, right) = (self.any_table(), self.input());
        let first = self.select(&[Int.expr("id"), Text.expr("'fixed'")], &left, "");
        let items = [self.key(&right), Text.expr("NULL")];
        let second = self.select(&items, &right, "");
        chain(first, "UNION ALL", &second.sql, second.rows)
    }

    pub(super) fn union_with_values(&mut self) -> Relation {
        let first = self.flat_branch();
        let nulls = commas(first.columns.iter().map(|_| "NULL"));
        let (one, two) = (self.constants(&first), self.constants(&first));
        let values = format!("SELECT * FROM (VALUES ({one}), ({nulls}), ({two}))");
        chain(first, self.pick(&["UNION", "UNION ALL"]), &values, 3)
    }

    /// A branch that reads no table must still run exactly once.
    pub(super) fn union_with_constants(&mut self) -> Relation {
        let first = self.flat_branch();
        let items: Vec<_> = first.columns.iter().map(|column| self.literal(column.ty)).collect();
        let items = commas(items.iter().map(|item| format!("{item} AS {}", self.name("c"))));
        chain(first, "UNION ALL", &format!("SELECT {items}"), 1)
    }

    /// Applies `operator` to a key of each side and to columns whose types they share.
    pub(super) fn combine(&mut self, left: &Source, operator: &str, right: &Source) -> Relation {
        let mut items = self.some_columns(left);
        items.retain(|item| right.has(item.ty));
        if !operator.starts_with("UNION") {
            // Wide rows are seldom equal.
            items.retain(|item| !item.ty.is_nested());
            items.truncate(self.between(1, 2));
        }
        let mut others = vec![self.key(right)];
        // DataFusion can fail to plan a sort over a branch that selects one column twice.
        for item in items.split_off(1) {
            let other = self.column(right, item.ty);
            if !others.contains(&other) {
                items.push(item);
                others.push(other);
            }
        }
        let filter = if operator == "EXCEPT" {
            format!("WHERE {} % 2 = 0", others[0])
        } else {
            self.maybe_where(right)
        };
        let (first, second) = (self.select(&items, left, ""), self.select(&others, right, &filter));
        chain(first, operator, &second.sql, second.rows)
    }

    fn flat_branch(&mut self) -> Relation {
        let source = self.input();
        let items = without_repeats([self.key(&source), self.flat_column(&source)]);
        self.select(&items, &source, "")
    }

    fn constants(&mut self, like: &Relation) -> String {
        commas(like.columns.iter().map(|column| self.literal(column.ty)))
    }
}

fn chain(first: Relation, operator: &str, second: &str, rows: usize) -> Relation {
    Relation { sql: format!("{} {operator} {second}", first.sql), rows: first.rows + rows, ..first }
}
