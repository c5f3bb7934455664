//! `EXISTS`, `IN` and scalar subqueries.

use super::Generator;
use super::joins::On;
use super::relation::Type::*;
use super::relation::{Expr, Relation, Source};

/// Builds a condition on the rows of an outer source.
pub type Test = fn(&mut Generator, &Source) -> String;

impl Generator {
    pub(super) fn keep_where(&mut self, test: Test) -> Relation {
        let source = self.input();
        let rest = format!("WHERE {}", test(self, &source));
        self.project(&source, &[], &rest)
    }

    /// Under `OR` a subquery cannot filter by itself, so it becomes a mark join.
    pub(super) fn keep_where_either(&mut self, test: Test) -> Relation {
        let source = self.input();
        let rest = format!("WHERE {} OR {} % 4 = 1", test(self, &source), self.key(&source));
        self.project(&source, &[], &rest)
    }

    pub(super) fn exists(&mut self, outer: &Source) -> String {
        let inner = self.partner(outer, Int);
        let on = self.pick(&[On::Equal(Int), On::Equal(Int), On::Residual, On::Inequality]);
        let condition = self.condition(outer, &inner, on);
        format!("EXISTS (SELECT 1 FROM {} WHERE {condition})", inner.from)
    }

    pub(super) fn not_exists(&mut self, outer: &Source) -> String {
        format!("NOT {}", self.exists(outer))
    }

    pub(super) fn is_in(&mut self, outer: &Source) -> String {
        let inner = self.input();
        let (x, y, rest) = (self.key(outer), self.key(&inner), self.maybe_where(&inner));
        format!("{x} IN (SELECT {y} FROM {} {rest})", inner.from)
    }

    pub(super) fn not_in_without_nulls(&mut self, outer: &Source) -> String {
        let inner = self.input();
        let (x, y) = (self.key(outer), self.key(&inner));
        format!("{x} NOT IN (SELECT {y} FROM {} WHERE {y} % 2 = 0)", inner.from)
    }

    /// The one NULL lands in one partition, and must reject the rows of all the others.
    pub(super) fn not_in_with_null(&mut self, outer: &Source) -> String {
        let (x, id) = (self.key(outer), self.between(0, 9) * 12);
        format!("{x} NOT IN (SELECT nullif(id, {id}) FROM b WHERE id % 3 = 0)")
    }

    /// Holds for every row, even one whose key is NULL.
    pub(super) fn not_in_nothing(&mut self, outer: &Source) -> String {
        let inner = self.empty_input();
        format!("{} NOT IN (SELECT {} FROM {})", self.key(outer), self.key(&inner), inner.from)
    }

    pub(super) fn above_scalar(&mut self, outer: &Source) -> String {
        format!("{} >= {}", self.key(outer), self.scalar())
    }

    pub(super) fn above_nested_scalar(&mut self, outer: &Source) -> String {
        let inner = self.input();
        let (x, y, test) = (self.key(outer), self.key(&inner), self.above_scalar(&inner));
        format!("{x} >= (SELECT min({y}) FROM {} WHERE {test})", inner.from)
    }

    pub(super) fn above_correlated_scalar(&mut self, outer: &Source) -> String {
        format!("{} + 5 >= {}", self.key(outer), self.correlated_scalar(outer))
    }

    pub(super) fn scalar_in_select(&mut self) -> Relation {
        let (source, inner) = (self.input(), self.input());
        let x = self.pick(&inner.columns);
        let first =
            format!("(SELECT {x} FROM {} ORDER BY {x} DESC NULLS LAST LIMIT 1)", inner.from);
        let sum = format!("{} + {}", self.key(&source), self.scalar());
        self.project(&source, &[x.ty.expr(first), Int.expr(sum)], "")
    }

    pub(super) fn scalar_of_nothing(&mut self) -> Relation {
        let (source, inner) = (self.input(), self.empty_input());
        let x = self.flat_column(&inner);
        let null = x.ty.expr(format!("(SELECT {x} FROM {})", inner.from));
        self.project(&source, &[null], "")
    }

    pub(super) fn scalar_in_having(&mut self) -> Relation {
        let source = self.input();
        let keys = [self.key(&source)];
        let having = format!("HAVING count(*) + 3 > {}", self.scalar());
        self.grouped(&source, &keys, &[], &having)
    }

    pub(super) fn scalar_in_join(&mut self) -> Relation {
        let left = self.input_with(Int, 300);
        let right = self.partner(&left, Int);
        let (l, r) = (self.key(&left), self.key(&right));
        let condition = format!("{l} = {r} AND {l} + {r} > {}", self.scalar());
        let kind = self.pick(&["INNER", "LEFT", "RIGHT", "FULL"]);
        self.join_on(&left, kind, &right, &condition)
    }

    pub(super) fn scalar_in_order_by(&mut self) -> Relation {
        let source = self.input();
        let distance = Int.expr(format!("abs({} - {})", self.key(&source), self.scalar()));
        let columns = self.some_columns(&source);
        self.sorted(&source, &columns, vec![distance])
    }

    pub(super) fn correlated_scalar_in_select(&mut self) -> Relation {
        let source = self.input();
        let value = self.correlated_scalar(&source);
        self.project(&source, &[value], "")
    }

    /// An uncorrelated subquery whose value is a small integer.
    fn scalar(&mut self) -> Expr {
        let inner = self.input();
        let (function, x) = (self.pick(&["count", "max", "sum"]), self.key(&inner));
        Int.expr(format!("(SELECT {function}({x}) % 7 FROM {})", inner.from))
    }

    fn correlated_scalar(&mut self, outer: &Source) -> Expr {
        let inner = self.input();
        let (function, x) = (self.pick(&["count", "min", "max"]), self.key(&inner));
        let condition = self.condition(&inner, outer, On::Equal(Int));
        Int.expr(format!("(SELECT {function}({x}) FROM {} WHERE {condition})", inner.from))
    }
}
