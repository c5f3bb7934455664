//! A window with no frame takes in a row's peers. DataFusion leaves them out if it is ordered by a
//! key that is unique in the `FROM`, but grouping sets repeat such a key. So beside those the
//! default frame is spelled out.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, VisitMut,
    VisitorMut, WindowFrame, WindowSpec, WindowType,
};

pub(super) fn spell_out(statement: &mut Statement) {
    if let Statement::Statement(statement) = statement {
        let ControlFlow::Continue(()) = statement.visit(&mut Scopes(Vec::new()));
    }
}

/// For each enclosing query that has grouping sets: its named windows that lack a frame.
struct Scopes(Vec<Option<Vec<String>>>);

fn scope(select: &Select) -> Option<Vec<String>> {
    let (GroupByExpr::Expressions(_, modifiers) | GroupByExpr::All(modifiers)) = &select.group_by;
    let is_set =
        |key: &Expr| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_));
    let has_sets = !modifiers.is_empty()
        || matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.iter().any(is_set));
    let mut names = has_sets.then(Vec::new)?;
    for NamedWindowDefinition(name, window) in &select.named_window {
        let lacks = match window {
            NamedWindowExpr::NamedWindow(other) => names.contains(&other.value),
            NamedWindowExpr::WindowSpec(window) => lacks_frame(window, &names),
        };
        names.extend(lacks.then(|| name.value.clone()));
    }
    Some(names)
}

/// A window with no order needs none.
fn lacks_frame(window: &WindowSpec, lacking: &[String]) -> bool {
    let is_ordered = !window.order_by.is_empty()
        || window.window_name.as_ref().is_some_and(|name| lacking.contains(&name.value));
    is_ordered && window.window_frame.is_none()
}

fn copy_of(name: &Ident) -> WindowSpec {
    let (partition_by, order_by, window_frame) = Default::default();
    WindowSpec { window_name: Some(name.clone()), partition_by, order_by, window_frame }
}

impl VisitorMut for Scopes {
    type Break = std::convert::Infallible;

    /// Its `ORDER BY` may hold windows too.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.0.push(query.body.as_select().and_then(scope));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.0.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        self.0.push(scope(select));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Self::Break> {
        self.0.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Some(Some(lacking)) = self.0.last()
            && let Expr::Function(call) = expr
            && let Some(over) = &mut call.over
        {
            let window = match over {
                WindowType::NamedWindow(name) => copy_of(name),
                WindowType::WindowSpec(window) => window.clone(),
            };
            if lacks_frame(&window, lacking) {
                let window_frame = Some(WindowFrame::default());
                *over = WindowType::WindowSpec(WindowSpec { window_frame, ..window });
            }
        }
        ControlFlow::Continue(())
    }
}
