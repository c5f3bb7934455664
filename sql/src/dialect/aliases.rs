//! Which words after `AS` may name a column of the result. A type, a table's alias or a column of
//! a subquery within an expression does not, and so must not change how a column is spelt.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem, Statement, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Span;

/// Where the text has the alias of an item of a select list.
pub(super) fn of_columns(statement: &Statement) -> HashSet<Span> {
    let mut aliases = ColumnAliases::default();
    let ControlFlow::Continue(()) = statement.visit(&mut aliases);
    aliases.found
}

#[derive(Default)]
struct ColumnAliases {
    found: HashSet<Span>,
    enclosing_expressions: usize,
}

impl Visitor for ColumnAliases {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Infallible> {
        self.enclosing_expressions += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Infallible> {
        self.enclosing_expressions -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        for item in select.projection.iter().filter(|_| self.enclosing_expressions == 0) {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.found.insert(alias.span);
            }
        }
        ControlFlow::Continue(())
    }
}
