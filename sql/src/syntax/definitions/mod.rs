//! The statements that define, fill and drop tables, views and databases.
//!
//! - `tables`: `CREATE TABLE`. `inserts`: `INSERT` and `TRUNCATE`.
//! - `clauses`: the parts that several statements have.

mod clauses;
mod inserts;
mod tables;

use std::collections::BTreeMap;

use datafusion::common::Result;

pub use self::clauses::{DECLARED_TEXT, Travel, json_type_name, transform_named};
pub use self::inserts::{Insert, Matching, PartitionSpec};
pub use self::tables::{CreateTable, IfExists};
use super::parser::Parser;
use crate::plan::{Expression, Relation};

/// The parts of the name of a table or a database.
pub(super) type Name = Vec<String>;

/// A statement about what a catalog holds.
pub enum CatalogCommand {
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    CreateDatabase(CreateDatabase),
    Insert(Box<Insert>),
    Truncate {
        table: Name,
        partition: PartitionSpec,
    },
    Rename {
        table: Name,
        to: Name,
    },
    /// `DROP TABLE` takes a view too.
    Drop {
        table: Name,
        if_exists: bool,
        is_view: bool,
        purges: bool,
    },
    DropDatabase {
        database: Name,
        if_exists: bool,
        cascades: bool,
    },
    /// It may name a catalog too.
    Use(Name),
    UseCatalog(String),
    ShowCurrentDatabase,
    DescribeDatabase {
        database: Name,
        is_extended: bool,
    },
    ShowCreate(Name),
    ShowProperties {
        table: Name,
        key: Option<String>,
    },
    ShowPartitions {
        table: Name,
        partition: PartitionSpec,
    },
    /// `ANALYZE TABLE` and `REPAIR TABLE`, which gather what each job here finds for itself.
    Gather(Name),
}

/// A view that a catalog keeps.
pub struct CreateView {
    pub name: Name,
    pub if_exists: IfExists,
    /// New names, each with its comment.
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub query: Relation,
    /// That of the query.
    pub text: String,
}

#[derive(Default)]
pub struct CreateDatabase {
    pub name: Name,
    pub if_absent: bool,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

const DATABASE_WORDS: [&str; 3] = ["database", "schema", "namespace"];

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn catalog_command(&mut self) -> Result<Option<CatalogCommand>> {
        use CatalogCommand::*;
        Ok(Some(if let Some(insert) = self.insert()? {
            Insert(Box::new(insert))
        } else if self.take("create") {
            return self.create_in_catalog();
        } else if self.take("replace table") {
            CreateTable(Box::new(self.create_table(IfExists::MustReplace)?))
        } else if self.take("truncate table") {
            Truncate { table: self.qualified_name()?, partition: self.partition_spec()? }
        } else if self.take("alter table") || self.take("alter view") {
            let table = self.qualified_name()?;
            match self.after("rename to", Self::qualified_name)? {
                Some(to) => Rename { table, to },
                None if self.take("recover partitions") => Gather(table),
                None => return Ok(None),
            }
        } else if let Some(is_view) = self.take_one(&[("drop view", true), ("drop table", false)]) {
            let (if_exists, table) = (self.take("if exists"), self.qualified_name()?);
            Drop { table, if_exists, is_view, purges: self.take("purge") }
        } else if self.take_database_after("drop") {
            let (if_exists, database) = (self.take("if exists"), self.qualified_name()?);
            let cascades = self.take_one(&[("cascade", true), ("restrict", false)]);
            DropDatabase { database, if_exists, cascades: cascades.unwrap_or(false) }
        } else if self.take_database_after("describe") || self.take_database_after("desc") {
            let is_extended = self.sees_name_at(1) && self.take("extended");
            DescribeDatabase { database: self.qualified_name()?, is_extended }
        } else if self.sees_name_at(2) && (self.take("use catalog") || self.take("set catalog")) {
            UseCatalog(self.name()?)
        } else if self.take_database_after("use") || self.take("use") {
            Use(self.qualified_name()?)
        } else if self.take("show current namespace") || self.take("show current schema") {
            ShowCurrentDatabase
        } else if self.take("show create table") {
            ShowCreate(self.qualified_name()?)
        } else if self.take("show tblproperties") {
            let table = self.qualified_name()?;
            let key = self.sees("(").then(|| self.in_parentheses(Self::property_key));
            ShowProperties { table, key: key.transpose()? }
        } else if self.take("show partitions") {
            ShowPartitions { table: self.qualified_name()?, partition: self.partition_spec()? }
        } else if self.take("msck repair table") || self.take("repair table") {
            let table = self.qualified_name()?;
            self.take_one(
                &["add partitions", "drop partitions", "sync partitions"].map(|it| (it, ())),
            );
            Gather(table)
        } else if self.take("analyze table") {
            let (table, _) = (self.qualified_name()?, self.partition_spec()?);
            self.expect("compute statistics")?;
            if !self.take("noscan") && !self.take("for all columns") {
                self.after("for columns", |it| it.list(Self::qualified_name))?;
            }
            Gather(table)
        } else {
            return Ok(None);
        }))
    }

    /// `verb DATABASE`, if a name follows.
    fn take_database_after(&mut self, verb: &str) -> bool {
        let is_there = self.sees(verb)
            && DATABASE_WORDS.iter().any(|it| self.sees_at(1, it))
            && self.sees_name_at(2);
        self.next += if is_there { 2 } else { 0 };
        is_there
    }

    fn create_in_catalog(&mut self) -> Result<Option<CatalogCommand>> {
        if self.take_one(&DATABASE_WORDS.map(|it| (it, ()))).is_some() {
            return Ok(Some(CatalogCommand::CreateDatabase(self.create_database()?)));
        }
        let (at, replaces, is_external) =
            (self.at(), self.take("or replace"), self.take("external"));
        let is_table = self.take("table");
        if !is_table && (is_external || !self.take("view")) {
            return Ok(None);
        }
        let if_exists = match (replaces, self.take("if not exists")) {
            (true, true) => return Err(at.error("OR REPLACE and IF NOT EXISTS do not go together")),
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Keep,
            (false, false) => IfExists::Fail,
        };
        if !is_table {
            return Ok(Some(CatalogCommand::CreateView(Box::new(self.create_view(if_exists)?))));
        }
        let table = self.create_table(if_exists)?;
        let has_path = table.options.keys().any(|it| it.eq_ignore_ascii_case("path"));
        if is_external && table.location.is_none() && !has_path {
            return Err(at.error("an EXTERNAL table needs a LOCATION"));
        }
        Ok(Some(CatalogCommand::CreateTable(Box::new(table))))
    }

    fn create_database(&mut self) -> Result<CreateDatabase> {
        let (if_absent, name) = (self.take("if not exists"), self.qualified_name()?);
        let mut database = CreateDatabase { name, if_absent, ..Default::default() };
        loop {
            if database.comment.is_none() && self.take("comment") {
                database.comment = Some(self.string()?);
            } else if database.location.is_none() && self.take("location") {
                database.location = Some(self.string()?);
            } else if self.take("with dbproperties") || self.take("with properties") {
                database.properties.extend(self.distinct_properties()?);
            } else {
                return Ok(database);
            }
        }
    }

    fn create_view(&mut self, if_exists: IfExists) -> Result<CreateView> {
        let (name, columns) = (self.qualified_name()?, self.view_columns()?);
        let (mut comment, mut properties) = (None, BTreeMap::new());
        while !self.take("as") {
            if comment.is_none() && self.take("comment") {
                comment = Some(self.string()?);
            } else if self.take("tblproperties") {
                properties.extend(self.distinct_properties()?);
            } else if !self.take("with schema compensation") {
                return Err(self.unexpected("`AS`"));
            }
        }
        let (start, query) = (self.peek().offset, self.query()?);
        let text = self.sql[start..self.peek().offset].trim_end().to_owned();
        Ok(CreateView { name, if_exists, columns, comment, properties, query, text })
    }

    /// The names that a view gives its columns, each with its comment.
    pub(super) fn view_columns(&mut self) -> Result<Vec<(String, Option<String>)>> {
        let column = |it: &mut Self| Ok((it.name()?, it.after("comment", Self::string)?));
        Ok(self.after("(", |it| it.list_until(")", column))?.unwrap_or_default())
    }

    /// `PARTITION (a = 1, b)`, if that comes next.
    fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let key = |it: &mut Self| -> Result<(String, Option<Expression>)> {
            Ok((it.name()?, it.after("=", Self::expression)?))
        };
        Ok(self.after("partition (", |it| it.list_until(")", key))?.unwrap_or_default())
    }
}
