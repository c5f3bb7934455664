//! `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`, as their author wrote them.

use serde::{Deserialize, Serialize};

use super::{Definition, Expression, ExpressionKind, Relation, RelationKind, Select};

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

impl RowChange {
    /// The target, without the `WITH` that the statement starts with.
    pub fn table(&self) -> &Relation {
        match &*self.target.kind {
            RelationKind::With { query, .. } => query,
            _ => &self.target,
        }
    }

    /// The rows that it merges or inserts, if any.
    pub fn source_mut(&mut self) -> Option<&mut Relation> {
        match &mut self.kind {
            RowChangeKind::Merge(Merge { source, .. })
            | RowChangeKind::ReplaceWhere { rows: source, .. } => Some(source),
            RowChangeKind::Delete { .. } | RowChangeKind::Update { .. } => None,
        }
    }

    /// The name of the source that the target reads, if it does nothing else.
    pub(super) fn table_name(&self) -> Option<&str> {
        let mut rows = self.table();
        loop {
            rows = match &*rows.kind {
                RelationKind::Frame(_, input) => input,
                RelationKind::Alias { input, columns, .. } if columns.is_empty() => input,
                RelationKind::Select(it) if *it == Select::all_of(it.input.clone()) => &it.input,
                RelationKind::Shared(shared) => match shared.definition.as_deref()? {
                    Definition::Source(_) => return Some(&shared.name),
                    Definition::View(view) => view,
                    Definition::Stored(_) => return None,
                },
                _ => return None,
            };
        }
    }

    /// A query that mentions all that the change does, for finding what it needs. It is never run.
    pub(crate) fn mentions(&self) -> Relation {
        let values = |all: &[Assignment]| Vec::from_iter(all.iter().map(|it| it.value.clone()));
        let (source, mut items) = match &self.kind {
            RowChangeKind::Delete { condition } => (None, Vec::from_iter(condition.clone())),
            RowChangeKind::Update { assignments, condition } => {
                (None, values(assignments).into_iter().chain(condition.clone()).collect())
            }
            RowChangeKind::ReplaceWhere { condition, rows, .. } => {
                (Some(rows), vec![condition.clone()])
            }
            RowChangeKind::Merge(merge) => {
                let mut items = vec![merge.on.clone()];
                let clauses = merge.matched.iter().chain(&merge.not_matched);
                for clause in clauses.chain(&merge.not_matched_by_source) {
                    items.extend(clause.condition.clone());
                    if let MergeAction::Update(all) | MergeAction::Insert(all) = &clause.action {
                        items.extend(values(all));
                    }
                }
                (Some(&merge.source), items)
            }
        };
        let exists =
            |rows: &Relation| Expression::new(ExpressionKind::Exists(rows.clone()), rows.at);
        items.extend(source.map(exists));
        let query = RelationKind::Select(Select { items, ..Select::all_of(self.table().clone()) });
        match &*self.target.kind {
            RelationKind::With { ctes, is_recursive, .. } => {
                let (ctes, is_recursive) = (ctes.clone(), *is_recursive);
                RelationKind::With { ctes, is_recursive, query: query.into() }.into()
            }
            _ => query.into(),
        }
    }
}
