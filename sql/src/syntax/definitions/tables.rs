//! `CREATE TABLE`.

use std::collections::{BTreeMap, HashSet};

use batchctl_job::engine::{PartitionField, Transform};
use datafusion::common::Result;
use serde_json::Value;

use super::Name;
use crate::plan::Relation;
use crate::syntax::parser::Parser;

/// What becomes of a table or a view that has the name already.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IfExists {
    #[default]
    Fail,
    Keep,
    Replace,
    /// It fails if there is none.
    MustReplace,
}

#[derive(Default)]
pub struct CreateTable {
    pub name: Name,
    pub if_exists: IfExists,
    /// Each is a field in Spark's JSON.
    pub columns: Vec<Value>,
    pub format: Option<String>,
    pub partitioning: Vec<PartitionField>,
    pub bucket_by: Vec<String>,
    pub buckets: Option<u32>,
    pub sort_by: Vec<String>,
    pub location: Option<String>,
    pub options: BTreeMap<String, String>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub query: Option<Relation>,
    /// The table whose definition it gets.
    pub like: Option<Name>,
}

/// What Spark or Delta has in a table's definition, and we lack.
const OTHER_CLAUSES: [&str; 8] = [
    "cluster by",
    "row format",
    "stored as",
    "stored by",
    "skewed by",
    "default collation",
    "shallow clone",
    "deep clone",
];

const CLAUSES: [&str; 7] =
    ["using", "options", "partitioned by", "clustered by", "location", "comment", "tblproperties"];

impl Parser<'_> {
    /// From its name on.
    pub(super) fn create_table(&mut self, if_exists: IfExists) -> Result<CreateTable> {
        let mut table =
            CreateTable { name: self.qualified_name()?, if_exists, ..Default::default() };
        table.like = self.after("like", Self::qualified_name)?;
        if table.like.is_none() && self.sees("(") && !self.sees_query() {
            table.columns = self.in_parentheses(|it| it.list(Self::table_element))?;
        }
        let mut seen = HashSet::new();
        loop {
            let at = self.at();
            // Hive's Parquet files are Spark's.
            let clause = if self.take("stored as parquet") {
                table.format = Some("parquet".into());
                "using"
            } else if let Some(clause) = self.take_one(&CLAUSES.map(|it| (it, it))) {
                self.table_clause(clause, &mut table)?;
                clause
            } else {
                break;
            };
            if !seen.insert(clause) {
                return Err(at.error(format!("the table has {} twice", clause.to_uppercase())));
            }
        }
        let at = self.at();
        if let Some(clause) = OTHER_CLAUSES.iter().find(|it| self.sees(it)) {
            return Err(at.error(format!("{} is not supported", clause.to_uppercase())));
        } else if table.like.is_none() && (self.take("as") || self.sees_query()) {
            if !table.columns.is_empty() {
                return Err(at.error(
                    "a table that is made AS SELECT has its query's columns, and declares none",
                ));
            }
            table.query = Some(self.query()?);
        }
        Ok(table)
    }

    fn table_element(&mut self) -> Result<Value> {
        let constraints = ["primary key", "foreign key", "unique (", "check ("];
        if self.sees_any(&constraints) || self.sees("constraint") && self.sees_name_at(2) {
            return Err(self.at().error("a constraint in CREATE TABLE is not supported"));
        }
        self.stored_column()
    }

    fn table_clause(&mut self, clause: &str, table: &mut CreateTable) -> Result<()> {
        match clause {
            "using" => table.format = Some(self.qualified_name()?.join(".")),
            "options" => table.options = self.distinct_properties()?,
            "tblproperties" => table.properties = self.distinct_properties()?,
            "location" => table.location = Some(self.string()?),
            "comment" => table.comment = Some(self.string()?),
            "clustered by" => {
                table.bucket_by = self.in_parentheses(|it| it.list(Self::name))?;
                let key = |it: &mut Self| it.name().inspect(|_| _ = it.take("asc"));
                let keys = self.after("sorted by", |it| it.in_parentheses(|it| it.list(key)))?;
                table.sort_by = keys.unwrap_or_default();
                self.expect("into")?;
                table.buckets = Some(self.number()?);
                self.expect("buckets")?;
            }
            _ => {
                let field = |it: &mut Self| {
                    if !it.sees_name_at(1) {
                        return it.partition_field();
                    }
                    // As in Hive, it declares a column too.
                    let name = it.name()?;
                    it.next -= 1;
                    table.columns.push(it.stored_column()?);
                    Ok(PartitionField { column: vec![name], transform: Transform::Identity })
                };
                table.partitioning = self.in_parentheses(|it| it.list(field))?;
            }
        }
        Ok(())
    }
}
