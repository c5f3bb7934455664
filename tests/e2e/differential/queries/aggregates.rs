//! `GROUP BY`, grouping sets, global aggregates and `DISTINCT`.

use super::expressions::without_repeats;
use super::relation::Type::*;
use super::relation::{Expr, Relation, Source, Type};
use super::{Generator, MAX_ROWS, commas};

/// Builds a call of an aggregate function.
pub type Call = fn(&mut Generator, &Source) -> Expr;

#[derive(Clone, Copy)]
pub enum Sets {
    Rollup,
    Cube,
    Listed,
}

impl Generator {
    /// Groups by a column of type `ty`, and perhaps by one more.
    pub(super) fn group_by(&mut self, ty: Type) -> Relation {
        let source = self.input_with(ty, MAX_ROWS);
        let mut keys = vec![self.column(&source, ty)];
        if self.chance(0.4) {
            keys.push(self.flat_column(&source));
        }
        self.grouped(&source, &without_repeats(keys), &[], "")
    }

    pub(super) fn group_by_expression(&mut self) -> Relation {
        let source = self.input();
        let keys = [self.computed(&source)];
        let having = self.pick(&["", "HAVING count(*) > 1"]);
        self.grouped(&source, &keys, &[], having)
    }

    /// Computes `call`, by a key or globally.
    pub(super) fn aggregate_with(&mut self, call: Call) -> Relation {
        let source = self.input();
        let calls = [call(self, &source)];
        let keys = if self.chance(0.75) { vec![self.key(&source)] } else { Vec::new() };
        self.grouped(&source, &keys, &calls, "")
    }

    pub(super) fn global_aggregate(&mut self, input: fn(&mut Self) -> Source) -> Relation {
        let source = input(self);
        let calls = [self.plain_call(&source), self.plain_call(&source)];
        self.grouped(&source, &[], &calls, "")
    }

    /// Groups `relation` by its first column, by which it may only seem to be partitioned.
    pub(super) fn group_above(&mut self, relation: Relation) -> Relation {
        let source = self.nest(relation);
        self.grouped(&source, &source.columns[..1], &[], "")
    }

    /// Padding puts NULL keys in every partition of the join, yet they form one group.
    pub(super) fn group_by_padded_key(&mut self) -> Relation {
        let left = self.input_with(Int, 300);
        let right = self.partner(&left, Int);
        let (l, r) = (self.key(&left), self.key(&right));
        let (kind, key) = self.pick(&[("LEFT", &r), ("RIGHT", &l), ("FULL", &l), ("FULL", &r)]);
        let joined = self.joined(&left, kind, &right, &format!("{l} = {r} AND {l} % 3 <> 0"));
        self.grouped(&joined, std::slice::from_ref(key), &[], "")
    }

    pub(super) fn any_grouping_sets(&mut self) -> Relation {
        let sets = self.pick(&[Sets::Rollup, Sets::Cube, Sets::Listed]);
        self.grouping_sets(sets)
    }

    pub(super) fn grouping_sets(&mut self, sets: Sets) -> Relation {
        let source = self.input_with(Int, MAX_ROWS / 4);
        let x = self.key(&source);
        let mut y = self.flat_column(&source);
        if x == y {
            y = Int.expr(format!("{x} % 3"));
        }
        let rest = match sets {
            Sets::Rollup => format!("GROUP BY ROLLUP ({x}, {y})"),
            Sets::Cube => format!("GROUP BY CUBE ({x}, {y})"),
            Sets::Listed => format!("GROUP BY GROUPING SETS (({x}), ({y}), ({x}, {y}))"),
        };
        let level = Int.expr(format!("grouping({x})"));
        let items = [x, y, level, Int.expr("count(*)"), self.plain_call(&source)];
        self.select(&items, &source, &rest).with_rows(source.rows * 2 + 1)
    }

    pub(super) fn distinct(&mut self, ty: Type) -> Relation {
        let source = self.input_with(ty, MAX_ROWS);
        let mut items = vec![self.column(&source, ty)];
        if self.chance(0.7) {
            items.push(self.key(&source));
        }
        self.select(&without_repeats(items), &source, "").with_modifier("DISTINCT")
    }

    pub(super) fn distinct_on(&mut self) -> Relation {
        let source = self.input();
        let columns = self.some_columns(&source);
        let rest = format!("ORDER BY {}", self.sort_keys(&columns));
        self.select(&columns, &source, &rest)
            .with_modifier(&format!("DISTINCT ON ({})", columns[0]))
    }

    /// The keys, the calls and a few more aggregates.
    pub(super) fn grouped(
        &mut self,
        source: &Source,
        keys: &[Expr],
        calls: &[Expr],
        having: &str,
    ) -> Relation {
        let mut items = [keys, calls].concat();
        // A call that stands alone is planned differently, as count(DISTINCT) is.
        if calls.is_empty() || self.chance(0.6) {
            items.extend([Int.expr("count(*)"), self.plain_call(source)]);
        }
        let filter = self.maybe_where(source);
        if keys.is_empty() {
            return self.select(&items, source, &filter).with_rows(1);
        }
        let rest = format!("{filter} GROUP BY {} {having}", commas(keys));
        self.select(&items, source, rest.trim()).with_rows(source.rows.min(300 * keys.len()))
    }

    fn plain_call(&mut self, source: &Source) -> Expr {
        let x = self.flat_column(source);
        match (x.ty, self.between(0, 3)) {
            (Int | Decimal | Float, 0 | 1) => x.ty.expr(format!("sum({x})")),
            // Rounded, so that a later sum of it is exact too.
            (Int | Float, 2) => Float.expr(format!("floor(avg({x}) * 4)")),
            (Decimal, 2) => Decimal.expr(format!("avg({x})")),
            (Bool, _) => Bool.expr(format!("{}({x})", self.pick(&["bool_and", "bool_or"]))),
            (_, 0) => Int.expr(format!("count({x})")),
            _ => x.ty.expr(format!("{}({x})", self.pick(&["min", "max"]))),
        }
    }

    pub(super) fn count_distinct(&mut self, source: &Source) -> Expr {
        Int.expr(format!("count(DISTINCT {})", self.flat_column(source)))
    }

    pub(super) fn median(&mut self, source: &Source) -> Expr {
        let x = self.pick(&source.columns_where(|ty| matches!(ty, Int | Float)));
        Float.expr(format!("median(CAST({x} AS DOUBLE))"))
    }

    pub(super) fn filtered_call(&mut self, source: &Source) -> Expr {
        let (function, x) = (self.pick(&["count", "sum", "max"]), self.key(source));
        Int.expr(format!("{function}({x}) FILTER (WHERE {})", self.predicate(source)))
    }

    /// The slice keeps a later `unnest` small.
    pub(super) fn array_agg(&mut self, source: &Source) -> Expr {
        let x = self.key(source);
        let order = self.order_ending_in(source, &x);
        List.expr(format!("array_slice(array_agg(CAST({x} AS BIGINT) ORDER BY {order}), 1, 4)"))
    }

    pub(super) fn string_agg(&mut self, source: &Source) -> Expr {
        let x = self.pick(&source.columns_where(|ty| matches!(ty, Int | Text | Dictionary)));
        let order = self.order_ending_in(source, &x);
        Text.expr(format!("string_agg(left(CAST({x} AS VARCHAR), 4), '|' ORDER BY {order})"))
    }

    pub(super) fn first_or_last(&mut self, source: &Source) -> Expr {
        let (function, x) = (self.pick(&["first_value", "last_value"]), self.flat_column(source));
        x.ty.expr(format!("{function}({x} ORDER BY {})", self.order_ending_in(source, &x)))
    }

    /// An order in which rows that tie have the same `value`.
    fn order_ending_in(&mut self, source: &Source, value: &Expr) -> String {
        let keys = [self.flat_column(source), value.clone()];
        self.sort_keys(&keys)
    }
}
