//! `INSERT`.

use datafusion::common::Result;

use super::Name;
use crate::plan::{Expression, Relation, RelationKind};
use crate::syntax::lexer::TokenKind;
use crate::syntax::parser::Parser;

/// Partition columns. One with no value gets it from the rows.
pub type PartitionSpec = Vec<(String, Option<Expression>)>;

pub struct Insert {
    pub table: Name,
    pub overwrites: bool,
    pub partition: PartitionSpec,
    pub matching: Matching,
    pub replace_where: Option<Expression>,
    pub rows: Relation,
}

/// Which of a table's columns each column of the rows goes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Matching {
    ByPosition,
    ByName,
    /// These, in turn.
    Listed(Vec<String>),
}

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn insert(&mut self) -> Result<Option<Insert>> {
        let at = self.at();
        if self.sees("with") && self.sees_insert_after_ctes() {
            self.expect("with")?;
            let is_recursive = !self.sees_at(1, "as") && self.take("recursive");
            let ctes = self.list(|it| it.cte(is_recursive))?;
            let insert = self.insert()?.ok_or_else(|| self.unexpected("`INSERT`"))?;
            let rows = RelationKind::With { ctes, is_recursive, query: insert.rows };
            return Ok(Some(Insert { rows: Relation::new(rows, at), ..insert }));
        }
        let verbs = [("insert into", false), ("insert overwrite", true)];
        let Some(overwrites) = self.take_one(&verbs) else { return Ok(None) };
        if self.sees("local directory") || self.sees("directory") && !self.sees_query_at(1) {
            return Err(at.error("INSERT OVERWRITE DIRECTORY is not supported"));
        }
        self.take("table");
        let (table, partition) = (self.qualified_name()?, self.partition_spec()?);
        if self.sees("if not exists") {
            return Err(self.at().error("INSERT ... IF NOT EXISTS is not supported"));
        }
        let matching = if self.take("by name") {
            Matching::ByName
        } else if self.sees("(") && !self.sees_query() {
            Matching::Listed(self.in_parentheses(|it| it.list(Self::name))?)
        } else {
            Matching::ByPosition
        };
        let replace_where = match !overwrites && partition.is_empty() {
            true => self.after("replace where", Self::expression)?,
            false => None,
        };
        let rows = self.query()?;
        Ok(Some(Insert { table, overwrites, partition, matching, replace_where, rows }))
    }

    fn sees_insert_after_ctes(&self) -> bool {
        let mut places = (0..).take_while(|it| self.peek_at(*it).kind != TokenKind::End);
        places.any(|it| self.sees_at(it, ") insert into") || self.sees_at(it, ") insert overwrite"))
    }
}
