//! What catalogs hold: tables, views and databases.
//!
//! - `creation`: `CREATE TABLE`. `layout`: checking its columns and keys. `columns`: a table's.
//! - `inserts`: `INSERT` and `TRUNCATE`. `assignment`: giving values their columns' types.
//! - `writers`: `saveAsTable`, `insertInto` and `writeTo`.
//! - `alteration`: `ALTER TABLE` of plain files. `removal`: dropping and renaming.
//! - `views`: permanent views. `databases`: creating, dropping and choosing one.
//! - `reports`: `DESCRIBE` and `SHOW` of a table. `statement_text`: `SHOW CREATE TABLE`.

pub(super) mod alteration;
mod assignment;
pub(super) mod columns;
pub(super) mod creation;
pub(super) mod databases;
mod inserts;
mod layout;
mod removal;
pub(super) mod reports;
mod statement_text;
pub(super) mod views;
pub(super) mod writers;

use batchctl_sql::syntax::CatalogCommand;

use super::answers::Answer;
use super::binder::Binder;
use super::{Target, names};
use crate::error::Result;
use crate::request::Request;
use crate::session::views::Uses;

/// `binder` and `uses` have what the names in the statement's query stood for.
pub(super) fn run(binder: &Binder, command: CatalogCommand, uses: &Uses) -> Result<Answer> {
    use CatalogCommand::*;
    let request = binder.request;
    match command {
        CreateTable(table) => creation::create(request, *table)?,
        CreateView(view) => views::create(binder, *view, uses)?,
        CreateDatabase(database) => databases::create(request, database)?,
        Insert(insert) => {
            let target = Target::named(request, &insert.table)?;
            inserts::insert(request, &target, *insert, &Default::default())?
        }
        Truncate { table, partition } => {
            inserts::truncate(request, &Target::named(request, &table)?, partition)?
        }
        Rename { table, to } => removal::rename(request, &table, &to)?,
        Drop { table, if_exists, is_view, purges } => {
            removal::drop_named(request, &table, if_exists, is_view, purges)?
        }
        DropDatabase { database, if_exists, cascades } => {
            databases::drop(request, &database, if_exists, cascades)?
        }
        Use(name) => databases::choose(request, &name)?,
        UseCatalog(name) => databases::choose_catalog(request, &name)?,
        Gather(table) => {
            if names::find(request, &table).is_none() {
                Target::named(request, &table)?;
            }
        }
        ShowCurrentDatabase => {
            let (catalog, database) = databases::current(request);
            return Ok(Answer::default()
                .texts("catalog", [catalog])
                .texts("namespace", [database]));
        }
        DescribeDatabase { database, is_extended } => {
            return databases::describe(request, &database, is_extended);
        }
        ShowCreate(table) => {
            let text = statement_text::of(&reports::Subject::named(request, &table)?)?;
            return Ok(Answer::default().texts("createtab_stmt", [text]));
        }
        ShowProperties { table, key } => {
            return Ok(reports::Subject::named(request, &table)?.properties(key));
        }
        ShowPartitions { table, partition } => {
            return reports::partitions(request, &Target::named(request, &table)?, partition);
        }
    }
    Ok(Answer::default())
}

/// In a program or a script that has an `--id`, the key of this statement that creates `name`, which is the
/// same in each run.
fn creator(request: &Request, name: &str) -> Result<Option<String>> {
    if let Some(script) = &request.session.script {
        return Ok(script.key.lock().as_ref().map(|it| it.in_cluster()));
    }
    let writes = request.session.writes.as_ref();
    writes.map(|it| Ok(it.next(&format!("the name {name}"))?.key.clone())).transpose()
}
