//! `relations` is shown one item of a `FROM` at a time. What it must know of the query around an
//! item is put in an alias, as `(item) AS "MARK"(columns)`. A mark is in upper case and users' names
//! are folded to lower, so none is taken for one.

use std::mem;

use datafusion::sql::sqlparser::ast::{
    Expr, Join, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value,
};

/// Makes one marked item of `relation` and the `joins` that follow it.
pub(super) fn put(mark: &str, columns: &[String], relation: &mut TableFactor, joins: Vec<Join>) {
    let for_now = TableFactor::TableFunction { expr: Expr::value(Value::Null), alias: None };
    let tables = TableWithJoins { relation: mem::replace(relation, for_now), joins };
    let columns = columns.iter().map(TableAliasColumnDef::from_name).collect();
    *relation = TableFactor::NestedJoin {
        table_with_joins: Box::new(tables),
        alias: Some(TableAlias { explicit: true, name: mark.into(), columns, at: None }),
    };
}

/// If `relation` has this mark, takes it off and gives its columns. The parentheses stay.
pub(super) fn take(mark: &str, relation: &mut TableFactor) -> Option<Vec<String>> {
    let TableFactor::NestedJoin { alias, .. } = relation else { return None };
    let alias = alias.take_if(|it| it.name.value == mark)?;
    Some(alias.columns.into_iter().map(|column| column.name.value).collect())
}
