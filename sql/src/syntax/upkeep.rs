//! The statements that keep a table in shape.

use batchctl_job::engine::{Alteration, ColumnPlace, NewColumn, fold_case};
use datafusion::common::Result;

use super::lexer::{Token, TokenKind};
use super::parser::Parser;
use super::{Travel, parse_name};
use crate::plan::Expression;

/// What `ALTER TABLE` does in Spark, Delta or Iceberg, and not here.
const OTHER_ALTERATIONS: [&str; 21] = [
    "add constraint",
    "add if not exists partition",
    "add partition",
    "alter column",
    "change column",
    "cluster by",
    "create branch",
    "create tag",
    "drop branch",
    "drop constraint",
    "drop feature",
    "drop if exists partition",
    "drop partition",
    "drop tag",
    "recover partitions",
    "replace columns",
    "replace partition field",
    "set identifier fields",
    "set location",
    "write distributed",
    "write ordered",
];

pub struct Upkeep {
    pub table: UpkeepTable,
    pub action: UpkeepAction,
}

pub enum UpkeepTable {
    Name(Vec<String>),
    Path(String),
}

pub enum UpkeepAction {
    Alter(Alteration),
    Restore(Travel),
    History { limit: Option<usize> },
    Detail,
    Optimize(Optimize),
    Vacuum { keeps: Retention, is_dry_run: bool },
}

#[derive(Default)]
pub struct Optimize {
    /// As SQL.
    pub filter: Option<String>,
    pub zorder_by: Vec<String>,
    /// As a sink takes them.
    pub sort_by: Vec<String>,
    pub target_file_size: Option<u64>,
}

/// Which removed files a vacuum leaves.
pub enum Retention {
    Default,
    Hours(f64),
    Since(Expression),
}

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn upkeep(&mut self) -> Result<Option<Upkeep>> {
        let parse = if self.take("alter table") {
            Self::alter
        } else if self.take("restore") {
            self.take("table");
            Self::restore
        } else if self.take_description("history") {
            |it: &mut Self| Ok(UpkeepAction::History { limit: it.after("limit", Self::number)? })
        } else if self.take_description("detail") {
            |_: &mut Self| Ok(UpkeepAction::Detail)
        } else if self.take("optimize") {
            Self::optimize
        } else if self.take("vacuum") {
            Self::vacuum
        } else {
            return self.after("call", Self::procedure);
        };
        let table = match self.peek().kind {
            TokenKind::String(_) | TokenKind::Parameter => UpkeepTable::Path(self.string()?),
            TokenKind::DoubleQuoted(ref text) if text.contains('/') => {
                UpkeepTable::Path(self.name()?)
            }
            _ => UpkeepTable::Name(self.qualified_name()?),
        };
        Ok(Some(Upkeep { table, action: parse(self)? }))
    }

    /// With nothing after it, `what` is the name of a table.
    fn take_description(&mut self, what: &str) -> bool {
        let has_table = self.sees_name_at(2)
            || matches!(self.peek_at(2).kind, TokenKind::String(_) | TokenKind::Parameter);
        has_table && ["describe", "desc"].iter().any(|verb| self.take(&format!("{verb} {what}")))
    }

    fn alter(&mut self) -> Result<UpkeepAction> {
        Ok(UpkeepAction::Alter(if self.take("add partition field") {
            let field = self.partition_field()?;
            self.refuse(&["as"], "naming a partition field with")?;
            Alteration::AddPartitionField(field)
        } else if self.take("drop partition field") {
            Alteration::DropPartitionField(self.partition_field()?)
        } else if self.take("add columns") || self.take("add column") {
            Alteration::AddColumns(self.bare_or_in_parentheses(Self::new_column)?)
        } else if self.take("drop columns") || self.take("drop column") {
            let if_exists = self.take("if exists");
            let columns = self.bare_or_in_parentheses(Self::qualified_name)?;
            Alteration::DropColumns { columns, if_exists }
        } else if self.take("rename column") {
            let column = self.qualified_name()?;
            self.expect("to")?;
            Alteration::RenameColumn { column, name: self.name()? }
        } else if self.take("set tblproperties") {
            Alteration::SetProperties(self.properties()?.into_iter().collect())
        } else if self.take("unset tblproperties") {
            let key = |it: &mut Self| match it.sees_string() {
                true => it.string(),
                false => Ok(it.qualified_name()?.join(".")),
            };
            let if_exists = self.take("if exists");
            Alteration::UnsetProperties { keys: self.in_parentheses(|it| it.list(key))?, if_exists }
        } else {
            self.refuse(&OTHER_ALTERATIONS, "ALTER TABLE ...")?;
            return Err(self.unexpected(
                "ADD COLUMNS, DROP COLUMN, RENAME, SET or UNSET TBLPROPERTIES, or ADD or DROP PARTITION FIELD",
            ));
        }))
    }

    fn refuse(&self, clauses: &[&str], of: &str) -> Result<()> {
        clauses.iter().find(|it| self.sees(it)).map_or(Ok(()), |clause| {
            Err(self.at().error(format!("{of} {} is not supported", clause.to_uppercase())))
        })
    }

    fn bare_or_in_parentheses<T>(&mut self, parse: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees("(") { self.in_parentheses(|it| it.list(parse)) } else { self.list(parse) }
    }

    fn new_column(&mut self) -> Result<NewColumn> {
        let (path, data_type) = (self.qualified_name()?, self.stored_type()?.to_string());
        let mut column = NewColumn { path, data_type, comment: None, place: ColumnPlace::Last };
        loop {
            self.refuse(&["not null", "default", "generated"], "a new column with")?;
            if let Some(comment) = self.after("comment", Self::string)? {
                column.comment = Some(comment);
            } else if let Some(other) = self.after("after", Self::name)? {
                column.place = ColumnPlace::After(other);
            } else if self.take("first") {
                column.place = ColumnPlace::First;
            } else {
                return Ok(column);
            }
        }
    }

    fn restore(&mut self) -> Result<UpkeepAction> {
        self.take("to");
        let travel = self.travel()?.map(UpkeepAction::Restore);
        travel.ok_or_else(|| self.unexpected("`VERSION AS OF` or `TIMESTAMP AS OF`"))
    }

    fn optimize(&mut self) -> Result<UpkeepAction> {
        self.refuse(&["full"], "OPTIMIZE")?;
        let filter = self.after("where", Self::expression_text)?;
        let columns =
            self.after("zorder by", |it| it.bare_or_in_parentheses(Self::qualified_name))?;
        let zorder_by = columns.into_iter().flatten().map(|parts| parts.join(".")).collect();
        Ok(UpkeepAction::Optimize(Optimize { filter, zorder_by, ..Optimize::default() }))
    }

    /// The next expression as SQL, with the values of its parameters.
    fn expression_text(&mut self) -> Result<String> {
        let start = self.next;
        self.expression()?;
        let (end, end_offset) = (self.next, self.peek().offset);
        self.next = start;
        let (mut text, mut copied) = (String::new(), self.peek().offset);
        while self.next < end {
            let (token, argument) = (self.peek().clone(), self.peek_parameter());
            if argument.is_some() {
                return Err(token
                    .at
                    .error("an argument in the WHERE of OPTIMIZE is not supported"));
            } else if let Some(value) = self.quoted_parameter(&token) {
                text.extend([&self.sql[copied..token.offset], &value]);
                copied = token.offset + token.text.len();
            }
            self.next += 1;
        }
        Ok(text + &self.sql[copied..end_offset])
    }

    /// If `token` is a `$name` that has a value, that as a string of SQL.
    pub(super) fn quoted_parameter(&self, token: &Token) -> Option<String> {
        let name = token.text.strip_prefix('$').filter(|_| token.kind == TokenKind::Parameter)?;
        self.params.get(&fold_case(name))?.value.as_deref().map(quoted_string)
    }

    fn vacuum(&mut self) -> Result<UpkeepAction> {
        let (mut keeps, mut is_dry_run) = (Retention::Default, false);
        loop {
            self.refuse(&["lite", "using inventory"], "VACUUM")?;
            if self.take("retain") {
                keeps = Retention::Hours(self.number_or_parameter()?);
                self.expect("hours")?;
            } else if self.take("dry run") {
                is_dry_run = true;
            } else if !self.take("full") {
                return Ok(UpkeepAction::Vacuum { keeps, is_dry_run });
            }
        }
    }

    /// A script's parameter is text, even where it stands for a number.
    pub(super) fn number_or_parameter<T: std::str::FromStr>(&mut self) -> Result<T> {
        if self.peek().kind != TokenKind::Parameter {
            return self.number();
        }
        let (at, text) = (self.at(), self.string()?);
        text.parse().map_err(|_| at.error(format!("expected a number, found `{text:.40}`")))
    }

    /// A procedure names its table by a string, within the procedure's own catalog.
    pub(super) fn table_in(&mut self, catalog: &[String]) -> Result<UpkeepTable> {
        let (at, text) = (self.at(), self.string()?);
        let parts =
            parse_name(&text).map_err(|_| at.error(format!("'{text:.100}' is not a name")))?;
        let is_whole = match &parts[..] {
            [format, _] if format.eq_ignore_ascii_case("iceberg") && text.contains('/') => true,
            [first, _, _, ..] => catalog.iter().any(|it| it.eq_ignore_ascii_case(first)),
            _ => false,
        };
        Ok(UpkeepTable::Name(if is_whole { parts } else { [catalog, &parts].concat() }))
    }
}

/// `text` as a string of SQL.
pub fn quoted_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
