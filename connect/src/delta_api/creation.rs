//! `DeltaTable.create` and its kin, as the statement that they stand for.

use std::sync::Arc;

use batchctl_sql::plan::Position;
use batchctl_sql::syntax::{self, ScriptPlace, quoted_string};

use super::messages::{Column, Create};
use super::missing;
use crate::error::{Error, Result, required};
use crate::proto::data_type::Kind;
use crate::request::Request;
use crate::statements::{self, Arguments};
use crate::types;

pub(super) fn create(request: &Request, message: &Create) -> Result<()> {
    // As a script's, the text has no `${key}` replaced in it.
    let place = ScriptPlace { params: Default::default(), start: Position { line: 1, column: 1 } };
    let arguments = Arguments { script: Some(Arc::new(place)), ..Arguments::default() };
    statements::sql(request, &statement(message)?, &arguments).map(drop)
}

fn statement(message: &Create) -> Result<String> {
    if !message.clustering_columns.is_empty() {
        return Err(Error::unsupported("clusterBy"));
    }
    let verb = match message.mode {
        1 => "CREATE TABLE",
        2 => "CREATE TABLE IF NOT EXISTS",
        3 => "REPLACE TABLE",
        4 => "CREATE OR REPLACE TABLE",
        _ => return Err(missing("mode that is known here")),
    };
    let (name, location) = match (&message.name, &message.location) {
        (Some(name), location) => (statements::parse_name(name)?, location.as_deref()),
        (None, Some(path)) => (vec!["delta".into(), path.clone()], None),
        (None, None) => return Err(missing("tableName or location")),
    };
    let list = |items: Vec<String>| (!items.is_empty()).then(|| format!("({})", items.join(", ")));
    let names = |all: &[String]| Vec::from_iter(all.iter().map(|it| quoted_name(it)));
    let property = |(key, value): (&String, &String)| {
        format!("{} = {}", quoted_string(key), quoted_string(value))
    };
    let clauses = [
        list(message.columns.iter().map(column).collect::<Result<_>>()?),
        Some("USING delta".into()),
        list(names(&message.partitioning_columns)).map(|it| format!("PARTITIONED BY {it}")),
        location.map(|it| format!("LOCATION {}", quoted_string(it))),
        message.comment.as_deref().map(|it| format!("COMMENT {}", quoted_string(it))),
        list(message.properties.iter().map(property).collect())
            .map(|it| format!("TBLPROPERTIES {it}")),
    ];
    let clauses = Vec::from_iter(clauses.into_iter().flatten());
    Ok(format!("{verb} {} {}", names(&name).join("."), clauses.join(" ")))
}

fn column(column: &Column) -> Result<String> {
    let name = quoted_name(&column.name);
    if column.generated_as.is_some() || column.identity.is_some() {
        return Err(Error::unsupported(format!("the generated column {name}")));
    }
    let data_type = required(&column.data_type, "type")?;
    let data_type = match &data_type.kind {
        Some(Kind::Unparsed(it)) => {
            syntax::parse_declared(&it.data_type_string)?;
            // It may end in a comment.
            format!("{}\n", it.data_type_string)
        }
        _ => types::type_as_ddl(data_type)?,
    };
    let constraint = if column.is_nullable { "" } else { " NOT NULL" };
    let comment = column.comment.as_deref().map(|it| format!(" COMMENT {}", quoted_string(it)));
    Ok(format!("{name} {data_type}{constraint}{}", comment.unwrap_or_default()))
}

fn quoted_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
