//! `MERGE`, `UPDATE` and `DELETE`.

use datafusion::common::Result;

use super::lexer::TokenKind;
use super::parser::Parser;
use crate::plan::{
    Assignment, Expression, Merge, MergeAction, MergeClause, Relation, RelationKind, RowChange,
    RowChangeKind,
};

const VERBS: [&str; 4] = ["merge into", "merge with", "update", "delete from"];

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn row_change(&mut self) -> Result<Option<RowChange>> {
        let at = self.at();
        if self.sees("with") && self.sees_verb_after_ctes() {
            self.expect("with")?;
            let is_recursive = !self.sees_at(1, "as") && self.take("recursive");
            let ctes = self.list(|it| it.cte(is_recursive))?;
            let Some(RowChange { target: query, kind }) = self.row_change()? else {
                return Err(self.unexpected("`MERGE`, `UPDATE` or `DELETE`"));
            };
            let target = Relation::new(RelationKind::With { ctes, is_recursive, query }, at);
            return Ok(Some(RowChange { target, kind }));
        } else if self.take("merge") {
            return self.merge().map(Some);
        } else if self.take("update") {
            let (target, assignments) = (self.changed_table()?, self.set_clause()?);
            let condition = self.after("where", Self::expression)?;
            let kind = RowChangeKind::Update { assignments, condition };
            return Ok(Some(RowChange { target, kind }));
        } else if !self.take("delete") {
            return Ok(None);
        }
        self.expect("from")?;
        let (target, condition) = (self.changed_table()?, self.after("where", Self::expression)?);
        Ok(Some(RowChange { target, kind: RowChangeKind::Delete { condition } }))
    }

    /// The last CTE ends at the first outer `)` after which comes neither a comma nor its query.
    fn sees_verb_after_ctes(&self) -> bool {
        let mut depth = 0_usize;
        for ahead in (0..).take_while(|it| self.peek_at(*it).kind != TokenKind::End) {
            depth += usize::from(self.sees_at(ahead, "("));
            if self.sees_at(ahead, ")") {
                depth = depth.saturating_sub(1);
                let goes_on = [",", "as", "(", "max"].iter().any(|it| self.sees_at(ahead + 1, it));
                if depth == 0 && !goes_on {
                    return VERBS.iter().any(|it| self.sees_at(ahead + 1, it));
                }
            }
        }
        false
    }

    fn changed_table(&mut self) -> Result<Relation> {
        let (at, table) = (self.at(), self.table()?);
        let aliased = if self.sees("set") { table } else { self.table_alias(table)? };
        match &*aliased.kind {
            RelationKind::Alias { columns, .. } if !columns.is_empty() => {
                Err(at.error("the columns of a table that is changed take no aliases"))
            }
            _ => Ok(aliased),
        }
    }

    fn set_clause(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        self.list(|it| {
            let column = it.qualified_name()?;
            it.expect("=")?;
            Ok(Assignment { column, value: it.expression()? })
        })
    }

    fn merge(&mut self) -> Result<RowChange> {
        let evolves_schema = self.take("with schema evolution");
        self.expect("into")?;
        let target = self.changed_table()?;
        self.expect("using")?;
        let source = self.table_factor()?;
        self.expect("on")?;
        let (on, mut matched) = (self.expression()?, Vec::new());
        let (mut not_matched, mut not_matched_by_source) = (Vec::new(), Vec::new());
        while self.take("when matched") {
            matched.push(self.merge_clause(|it| it.update_or_delete(true))?);
        }
        while !self.sees("when not matched by source") && self.take("when not matched") {
            self.take("by target");
            not_matched.push(self.merge_clause(Self::merge_insert)?);
        }
        while self.take("when not matched by source") {
            not_matched_by_source.push(self.merge_clause(|it| it.update_or_delete(false))?);
        }
        if self.sees("when") {
            return Err(self.at().error(
                "the clauses of a MERGE are WHEN MATCHED, WHEN NOT MATCHED and WHEN NOT MATCHED BY SOURCE, in that order",
            ));
        }
        let merge =
            Merge { source, on, matched, not_matched, not_matched_by_source, evolves_schema };
        Ok(RowChange { target, kind: RowChangeKind::Merge(merge) })
    }

    fn merge_clause(
        &mut self,
        action: impl FnOnce(&mut Self) -> Result<MergeAction>,
    ) -> Result<MergeClause> {
        let condition = self.after("and", Self::expression)?;
        self.expect("then")?;
        Ok(MergeClause { condition, action: action(self)? })
    }

    fn update_or_delete(&mut self, has_source_row: bool) -> Result<MergeAction> {
        if self.take("delete") {
            Ok(MergeAction::Delete)
        } else if has_source_row && self.take("update set *") {
            Ok(MergeAction::UpdateAll)
        } else if self.take("update") {
            self.set_clause().map(MergeAction::Update)
        } else {
            Err(self.unexpected("`UPDATE` or `DELETE`"))
        }
    }

    fn merge_insert(&mut self) -> Result<MergeAction> {
        self.expect("insert")?;
        if self.take("*") {
            return Ok(MergeAction::InsertAll);
        }
        let columns = self.in_parentheses(|it| it.list(Self::qualified_name))?;
        let at = self.at();
        self.expect("values")?;
        let values: Vec<Expression> = self.in_parentheses(|it| it.list(Self::expression))?;
        if columns.len() != values.len() {
            let (columns, values) = (columns.len(), values.len());
            return Err(at.error(format!("INSERT has {columns} columns and {values} values")));
        }
        let pairs = columns.into_iter().zip(values);
        Ok(MergeAction::Insert(pairs.map(|(column, value)| Assignment { column, value }).collect()))
    }
}
