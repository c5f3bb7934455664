//! What each statement does.

use batchctl_functions::types::name_of;
use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Column, Relation};
use batchctl_sql::syntax::{Command, Listing, ViewRows};

use super::answers::Answer;
use super::binder::Binder;
use super::names::{self, CATALOG, DATABASE, GLOBAL_DATABASE};
use super::views::Statement;
use super::{listings, views};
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
            return describe(&Vec::from_iter(
                request.columns(&query)?.into_iter().map(|it| (it, None)),
            ));
        }
        Command::Describe { table, column } => {
            let columns = &names::expect(request, &table)?.1.columns;
            return column.map_or_else(|| describe(columns), |it| describe_column(columns, &it));
        }
        Command::ShowColumns(table) => {
            let columns = &names::expect(request, &table)?.1.columns;
            return Answer::default()
                .texts("col_name", columns.iter().map(|it| &it.0.name))
                .finish();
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
        Command::Drop { table, if_exists } => views::drop_table(request, &table, if_exists)?,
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
        Command::Uncache { table, if_exists } => match names::expect(request, &table) {
            Ok((_, view)) => views::uncache(request, &view),
            Err(_) if if_exists => {}
            Err(error) => return Err(error),
        },
        Command::ClearCache => stored::unpersist_all(request),
        Command::Refresh(table) => views::refresh(request, &table)?,
        Command::RefreshPath(path) => views::refresh_path(request, &path)?,
        Command::Use(name) if matches!(&name[..], [only] if fold_case(only) == CATALOG) => {}
        Command::Use(name) => names::expect_default_database(&name)?,
        Command::Change(change) => return super::changes::run(request, change),
        Command::Upkeep(upkeep) => return super::upkeep::run(request, upkeep),
        Command::Unsupported(words) => {
            return Err(Error::unsupported(format!("the statement {words}")));
        }
    }
    Answer::default().finish()
}

pub(super) fn type_name(column: &Column) -> String {
    name_of(&column.of_type.data_type, column.of_type.interval_fields)
}

fn pairs(mut pairs: Vec<(String, String)>) -> Result<Relation> {
    pairs.sort();
    let keys = Answer::default().texts("key", pairs.iter().map(|it| &it.0));
    keys.texts("value", pairs.iter().map(|it| &it.1)).finish()
}

fn describe(columns: &[(Column, Option<String>)]) -> Result<Relation> {
    Answer::default()
        .texts("col_name", columns.iter().map(|it| &it.0.name))
        .texts("data_type", columns.iter().map(|it| type_name(&it.0)))
        .optional_texts("comment", columns.iter().map(|it| it.1.as_deref()))
        .finish()
}

fn describe_column(columns: &[(Column, Option<String>)], name: &str) -> Result<Relation> {
    let found = columns.iter().find(|it| fold_case(&it.0.name) == fold_case(name));
    let (column, comment) = found.ok_or_else(|| {
        names::invalid("UNRESOLVED_COLUMN.WITH_SUGGESTION", format!("unknown column `{name}`"))
    })?;
    Answer::default()
        .texts("info_name", ["col_name", "data_type", "comment"])
        .texts("info_value", [name, &type_name(column), comment.as_deref().unwrap_or("NULL")])
        .finish()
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
            let views = listings::views(request, database, pattern)?;
            let title = if matches!(listing, Listing::Tables) { "tableName" } else { "viewName" };
            let home = |it: &ViewName| if it.is_global { GLOBAL_DATABASE } else { "" };
            let answer = answer.texts("namespace", views.iter().map(home));
            answer.texts(title, views.iter().map(|it| &it.name)).flag("isTemporary", true)
        }
        (Listing::Functions { built_in, registered }, _) => {
            database.map_or(Ok(()), names::expect_default_database)?;
            let names = listings::functions(request, built_in, registered);
            answer.texts("function", listings::matching(names, pattern)?)
        }
        (_, Some(name)) if !matches!(name, [only] if fold_case(only) == CATALOG) => {
            return Err(Error::unsupported(format!("the catalog {}", name.join("."))));
        }
        (Listing::Catalogs, _) => answer.texts("catalog", listings::matching([CATALOG], pattern)?),
        (Listing::Databases, _) => {
            answer.texts("namespace", listings::matching([DATABASE], pattern)?)
        }
    })
}
