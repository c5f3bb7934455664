//! What each statement does.

use batchctl_sql::plan::Relation;
use batchctl_sql::syntax::{Command, Listing, ViewRows};

use super::answers::Answer;
use super::binder::Binder;
use super::definitions::columns::StoredColumn;
use super::definitions::reports::{Kind, Subject};
use super::views::Statement;
use super::{definitions, listings, names, views};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::session::views::ViewName;
use crate::stored;

pub(super) fn run(binder: &Binder, command: Command, statement: Statement) -> Result<Relation> {
    let (request, settings) = (binder.request, &binder.request.session.settings);
    match command {
        Command::Query(query) => return Ok(query),
        Command::Explain(query) => {
            return Answer::default()
                .optional_texts("plan", [Some(&*request.explain(&query)?)])
                .finish();
        }
        Command::DescribeQuery(query) => {
            let columns = request.columns(&query)?.iter().map(StoredColumn::of).collect();
            let subject = Subject { name: String::new(), entry: None, columns, kind: Kind::Rows };
            return subject.describe(false).finish();
        }
        Command::Describe { table, column, is_extended } => {
            let subject = Subject::named(request, &table)?;
            let answer = column.map(|it| subject.describe_column(&it)).transpose()?;
            return answer.unwrap_or_else(|| subject.describe(is_extended)).finish();
        }
        Command::ShowColumns(table) => {
            let columns = Subject::named(request, &table)?.columns;
            return Answer::default().texts("col_name", columns.iter().map(|it| &it.name)).finish();
        }
        Command::Catalog(command) => {
            return definitions::run(binder, command, &statement.uses)?.finish();
        }
        Command::Show { listing, database, pattern } => {
            return show(request, listing, database.as_deref(), pattern.as_deref())?.finish();
        }
        Command::Set { key, value } => {
            settings.set(&key, &value)?;
            return pairs(vec![(key, value)]);
        }
        Command::ShowSetting(Some(key)) => {
            let value = settings.get(&key).unwrap_or_else(|| "<undefined>".into());
            return pairs(vec![(key, value)]);
        }
        Command::ShowSetting(None) => return pairs(settings.all()),
        Command::Reset(Some(key)) => settings.unset(&key),
        Command::Reset(None) => settings.all().iter().for_each(|(key, _)| settings.unset(key)),
        Command::CreateView { view, replaces } => {
            let rows = match view.rows {
                ViewRows::Query { query, columns } => (query, columns),
                files => (binder.rows_of(files)?, Vec::new()),
            };
            let name = ViewName::new(&view.name, view.is_global);
            views::create_from_text(binder, &name, rows, statement, replaces)?
        }
        Command::Cache { table, query, is_lazy } => {
            if let Some(query) = query {
                let [name] = &table[..] else {
                    return Err(
                        Exception::Parse.because("the name of a temporary view has one part")
                    );
                };
                let name = ViewName::new(name, false);
                views::create_from_text(binder, &name, (query, Vec::new()), statement, false)?;
            }
            let rows = views::rows(request, &table)?;
            stored::persist(request, rows.clone(), None)?;
            if !is_lazy {
                views::fill_cache(request, rows)?;
            }
        }
        Command::Uncache { table, if_exists } => match views::uncache_named(request, &table) {
            Err(Error { condition: Some(names::NOT_FOUND), .. }) if if_exists => {}
            outcome => outcome?,
        },
        Command::ClearCache => stored::unpersist_all(request),
        Command::Refresh(table) => views::refresh(request, &table)?,
        Command::RefreshPath(path) => views::refresh_path(request, &path)?,
        Command::Change(change) => return super::changes::run(request, change),
        Command::Upkeep(upkeep) => return super::upkeep::run(request, upkeep),
        Command::Unsupported(words) => {
            return Err(Error::unsupported(format!("the statement {words}")));
        }
    }
    Answer::default().finish()
}

fn pairs(mut pairs: Vec<(String, String)>) -> Result<Relation> {
    pairs.sort();
    let keys = Answer::default().texts("key", pairs.iter().map(|it| &it.0));
    keys.texts("value", pairs.iter().map(|it| &it.1)).finish()
}

fn show(
    request: &Request,
    listing: Listing,
    database: Option<&[String]>,
    pattern: Option<&str>,
) -> Result<Answer> {
    let answer = Answer::default();
    Ok(match (listing, database) {
        (Listing::Tables | Listing::Views, _) => {
            let only_views = matches!(listing, Listing::Views);
            let all = listings::tables(request, database, pattern, only_views)?;
            answer
                .texts("namespace", all.iter().map(|it| it.database().join(".")))
                .texts(
                    if only_views { "viewName" } else { "tableName" },
                    all.iter().map(|it| it.name()),
                )
                .flags("isTemporary", all.iter().map(|it| it.is_temporary()))
        }
        (Listing::Functions { built_in, registered }, _) => {
            database.map(|it| names::namespace(request, it)).transpose()?;
            let names = listings::functions(request, built_in, registered);
            answer.texts("function", listings::matching(names, pattern)?)
        }
        (Listing::Catalogs, Some(_)) => return Err(Error::unsupported("SHOW CATALOGS IN")),
        (Listing::Catalogs, None) => answer.texts("catalog", listings::catalogs(request, pattern)?),
        (Listing::Databases, _) => {
            let all = listings::databases(request, database, pattern)?;
            answer.texts("namespace", all.iter().map(|it| it.parts.join(".")))
        }
    })
}
