//! `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`, as their author wrote them.

use serde::{Deserialize, Serialize};

use super::{Expression, Relation};

/// A change to some rows of one table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowChange {
    /// A read of the table, under any aliases.
    pub target: Relation,
    pub kind: RowChangeKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RowChangeKind {
    Delete {
        condition: Option<Expression>,
    },
    Update {
        assignments: Vec<Assignment>,
        condition: Option<Expression>,
    },
    /// `rows` are matched to the table's columns by name, and must all meet the condition.
    ReplaceWhere {
        condition: Expression,
        rows: Relation,
        merges_schema: bool,
    },
    Merge(Merge),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    pub source: Relation,
    pub on: Expression,
    pub matched: Vec<MergeClause>,
    pub not_matched: Vec<MergeClause>,
    pub not_matched_by_source: Vec<MergeClause>,
    pub evolves_schema: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeClause {
    pub condition: Option<Expression>,
    pub action: MergeAction,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum MergeAction {
    Delete,
    Update(Vec<Assignment>),
    UpdateAll,
    Insert(Vec<Assignment>),
    InsertAll,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// A column of the target or a field within one, with or without the target's alias.
    pub column: Vec<String>,
    pub value: Expression,
}
