//! What each call of `spark.catalog` does.

use std::collections::HashMap;

use batchctl_job::engine::fold_case;
use batchctl_sql::plan::Relation;
use batchctl_sql::syntax::{CatalogCommand, CreateDatabase, CreateTable};
use batchctl_tables::{CatalogEntry, Namespace, TableRecord};

use super::answers::Answer;
use super::binder::Binder;
use super::definitions::columns::StoredColumn;
use super::definitions::reports::Subject;
use super::definitions::{self, creation, databases};
use super::listings::{self, Listed};
use super::names::{self, Meaning};
use super::views;
use crate::error::{Error, Result, required};
use crate::proto::catalog::CatType;
use crate::proto::data_type::Kind;
use crate::request::Request;
use crate::session::views::ViewName;
use crate::{proto, stored, types};

/// Carries out a call, and gives its answer.
pub(crate) fn catalog(request: &Request, call: &proto::Catalog) -> Result<Relation> {
    match required(&call.cat_type, "call of the catalog")?.clone() {
        CatType::CreateTable(it) => {
            let statement = CreateTable {
                location: it.path,
                format: it.source,
                comment: it.description,
                ..Default::default()
            };
            create_table(request, &it.table_name, statement, it.schema, it.options)
        }
        CatType::CreateExternalTable(it) => {
            let statement =
                CreateTable { location: it.path, format: it.source, ..Default::default() };
            create_table(request, &it.table_name, statement, it.schema, it.options)
        }
        call => match as_statement(&call)? {
            Some(command) => {
                definitions::run(&Binder::new(request), command, &Default::default())?.finish()
            }
            None => answer(request, &call)?.finish(),
        },
    }
}

/// The statement that does what `call` does, if there is one.
fn as_statement(call: &CatType) -> Result<Option<CatalogCommand>> {
    use CatalogCommand::*;
    let (name, partition) = (names::parse, Vec::new());
    Ok(Some(match call {
        CatType::SetCurrentCatalog(it) => UseCatalog(it.catalog_name.clone()),
        CatType::SetCurrentDatabase(it) => Use(name(&it.db_name)?),
        CatType::DropTable(it) => Drop {
            table: name(&it.table_name)?,
            if_exists: it.if_exists,
            is_view: false,
            purges: it.purge,
        },
        CatType::DropView(it) => Drop {
            table: name(&it.view_name)?,
            if_exists: it.if_exists,
            is_view: true,
            purges: false,
        },
        CatType::CreateDatabase(it) => CreateDatabase(new_database(it)?),
        CatType::DropDatabase(it) => DropDatabase {
            database: name(&it.db_name)?,
            if_exists: it.if_exists,
            cascades: it.cascade,
        },
        CatType::ListPartitions(it) => ShowPartitions { table: name(&it.table_name)?, partition },
        CatType::GetTableProperties(it) => {
            ShowProperties { table: name(&it.table_name)?, key: None }
        }
        CatType::GetCreateTableString(it) if it.as_serde => {
            return Err(Error::unsupported("asSerde"));
        }
        CatType::GetCreateTableString(it) => ShowCreate(name(&it.table_name)?),
        CatType::TruncateTable(it) => Truncate { table: name(&it.table_name)?, partition },
        CatType::AnalyzeTable(it) => Gather(name(&it.table_name)?),
        CatType::RecoverPartitions(it) => Gather(name(&it.table_name)?),
        _ => return Ok(None),
    }))
}

fn new_database(call: &proto::CreateDatabase) -> Result<CreateDatabase> {
    let mut properties = call.properties.clone();
    Ok(CreateDatabase {
        name: names::parse(&call.db_name)?,
        if_absent: call.if_not_exists,
        location: properties.remove("location"),
        comment: properties.remove("comment"),
        properties: properties.into_iter().collect(),
    })
}

fn create_table(
    request: &Request,
    name: &str,
    mut statement: CreateTable,
    schema: Option<proto::DataType>,
    options: HashMap<String, String>,
) -> Result<Relation> {
    let columns = schema.as_ref().map(types::decode_schema).transpose()?.unwrap_or_default();
    let fields = match schema.and_then(|it| it.kind) {
        Some(Kind::Struct(whole)) => whole.fields,
        _ => Vec::new(),
    };
    for (place, column) in columns.iter().enumerate() {
        let mut json = StoredColumn::of(column).json;
        json["nullable"] = (!column.nullability.is_never_null).into();
        let metadata =
            fields.get(place).and_then(|it| serde_json::from_str(it.metadata.as_ref()?).ok());
        metadata.into_iter().for_each(|it| json["metadata"] = it);
        statement.columns.push(json);
    }
    let name = names::parse(name)?;
    (statement.name, statement.options) = (name.clone(), options.into_iter().collect());
    creation::create(request, statement)?;
    views::rows(request, &name)
}

/// Whether it was found.
fn exists<T>(found: Result<T>) -> Result<bool> {
    match found {
        Err(Error { condition: Some(names::NOT_FOUND | names::NO_DATABASE), .. }) => Ok(false),
        found => found.map(|_| true),
    }
}

fn listed(request: &Request, parts: &[String]) -> Result<Listed> {
    let (is_global, name) = match names::meaning(request, &names::catalogs(request)?, parts)? {
        Meaning::Entry(name, _) => return Ok(Listed::Entry(name)),
        Meaning::Path(..) => return Err(names::not_found(&parts.join("."))),
        _ => (parts.len() > 1, parts.last().cloned().unwrap_or_default()),
    };
    Ok(Listed::Temporary(ViewName { is_global, name }))
}

fn answer(request: &Request, call: &CatType) -> Result<Answer> {
    let flag = |value| Answer::default().flags("value", [value]);
    let drop_view = |name, is_global| flag(views::remove(request, &ViewName::new(name, is_global)));
    Ok(match call {
        CatType::CurrentCatalog(_) => {
            Answer::default().texts("value", [databases::current(request).0])
        }
        CatType::CurrentDatabase(_) => {
            Answer::default().texts("value", [databases::current(request).1])
        }
        CatType::ListCatalogs(it) => {
            let names = listings::catalogs(request, it.pattern.as_deref())?;
            Answer::default().texts("name", names).nulls("description")
        }
        CatType::ListDatabases(it) => {
            database_rows(&listings::databases(request, None, it.pattern.as_deref())?)?
        }
        CatType::GetDatabase(it) => {
            database_rows(&[names::namespace(request, &names::parse(&it.db_name)?)?])?
        }
        CatType::DatabaseExists(it) => {
            flag(exists(names::namespace(request, &names::parse(&it.db_name)?))?)
        }
        CatType::ListTables(proto::ListTables { db_name, pattern })
        | CatType::ListViews(proto::ListViews { db_name, pattern }) => {
            let database = db_name.as_deref().map(names::parse).transpose()?;
            let only_views = matches!(call, CatType::ListViews(_));
            tables(&listings::tables(
                request,
                database.as_deref(),
                pattern.as_deref(),
                only_views,
            )?)?
        }
        CatType::GetTable(it) => {
            tables(&[listed(request, &qualified(&it.db_name, &it.table_name)?)?])?
        }
        CatType::TableExists(it) => {
            flag(exists(listed(request, &qualified(&it.db_name, &it.table_name)?))?)
        }
        CatType::ListColumns(it) => {
            columns(&Subject::named(request, &qualified(&it.db_name, &it.table_name)?)?)
        }
        CatType::ListFunctions(it) => {
            let database = it.db_name.as_deref().map(names::parse).transpose()?;
            database.map(|it| names::namespace(request, &it)).transpose()?;
            let names = listings::functions(request, true, true);
            functions(&listings::matching(names, it.pattern.as_deref())?)
        }
        CatType::GetFunction(it) => {
            let parts = qualified(&it.db_name, &it.function_name)?;
            if !has_function(request, &parts) {
                let message = format!("there is no function `{}`", parts.join("."));
                return Err(names::invalid("UNRESOLVED_ROUTINE", message));
            }
            functions(&parts)
        }
        CatType::FunctionExists(it) => {
            flag(has_function(request, &qualified(&it.db_name, &it.function_name)?))
        }
        CatType::DropTempView(it) => drop_view(&it.view_name, false),
        CatType::DropGlobalTempView(it) => drop_view(&it.view_name, true),
        CatType::IsCached(it) => {
            flag(views::is_cached(request, &views::rows(request, &names::parse(&it.table_name)?)?))
        }
        other => change(request, other).map(|()| Answer::default())?,
    })
}

/// The calls that have no answer.
fn change(request: &Request, call: &CatType) -> Result<()> {
    match call {
        CatType::CacheTable(it) => {
            let rows = views::rows(request, &names::parse(&it.table_name)?)?;
            stored::persist(request, rows, it.storage_level)
        }
        CatType::UncacheTable(it) => views::uncache_named(request, &names::parse(&it.table_name)?),
        CatType::ClearCache(_) => {
            stored::unpersist_all(request);
            Ok(())
        }
        CatType::RefreshTable(it) => views::refresh(request, &names::parse(&it.table_name)?),
        CatType::RefreshByPath(it) => views::refresh_path(request, &it.path),
        _ => Err(Error::unsupported("this call of spark.catalog")),
    }
}

/// With a `database`, `name` is one part as it stands.
fn qualified(database: &Option<String>, name: &str) -> Result<Vec<String>> {
    database.as_ref().map_or_else(|| names::parse(name), |it| Ok(vec![it.clone(), name.into()]))
}

fn has_function(request: &Request, parts: &[String]) -> bool {
    matches!(parts, [name] if listings::functions(request, true, true).contains(&fold_case(name)))
}

fn database_rows(all: &[Namespace]) -> Result<Answer> {
    let details = all.iter().map(databases::details).collect::<Result<Vec<_>>>()?;
    Ok(Answer::default()
        .texts("name", all.iter().map(|it| it.parts.join(".")))
        .texts("catalog", all.iter().map(|it| &it.catalog_name))
        .texts("description", details.iter().map(|it| &it.0))
        .texts("locationUri", details.iter().map(|it| &it.1)))
}

/// Its type and its comment.
fn details(table: &Listed) -> Result<(&'static str, Option<String>)> {
    let Listed::Entry(name) = table else { return Ok(("TEMPORARY", None)) };
    let logged = |path| Ok::<_, Error>(TableRecord::of_log(path)?.and_then(|it| it.comment));
    Ok(match &name.find()? {
        Some(CatalogEntry::View(view)) => ("VIEW", view.comment.clone()),
        Some(CatalogEntry::Recorded { path, table }) => (
            if table.location.is_some() { "EXTERNAL" } else { "MANAGED" },
            if table.columns.is_some() { table.comment.clone() } else { logged(path)? },
        ),
        Some(CatalogEntry::Table { path, is_managed, .. }) => {
            (if *is_managed { "MANAGED" } else { "EXTERNAL" }, logged(path)?)
        }
        None => ("MANAGED", None),
    })
}

fn tables(all: &[Listed]) -> Result<Answer> {
    let details = all.iter().map(details).collect::<Result<Vec<_>>>()?;
    let catalogs = all.iter().map(|it| match it {
        Listed::Entry(name) => Some(name.namespace.catalog_name.as_str()),
        Listed::Temporary(_) => None,
    });
    Ok(Answer::default()
        .texts("name", all.iter().map(Listed::name))
        .optional_texts("catalog", catalogs)
        .lists("namespace", all.iter().map(|it| Some(it.database())))
        .optional_texts("description", details.iter().map(|it| it.1.as_deref()))
        .texts("tableType", details.iter().map(|it| it.0))
        .flags("isTemporary", all.iter().map(Listed::is_temporary)))
}

fn columns(subject: &Subject) -> Answer {
    let (columns, table) = (&subject.columns, subject.table());
    let among = |keys: Option<Vec<String>>| {
        Vec::from_iter(columns.iter().map(|it| keys.iter().flatten().any(|key| it.is_named(key))))
    };
    let type_name =
        |it: &StoredColumn| it.max_characters().map_or_else(|| it.type_name(), |_| "string".into());
    Answer::default()
        .texts("name", columns.iter().map(|it| &it.name))
        .optional_texts("description", columns.iter().map(StoredColumn::comment))
        .texts("dataType", columns.iter().map(type_name))
        .flags("nullable", columns.iter().map(StoredColumn::is_nullable))
        .flags("isPartition", among(table.map(TableRecord::partition_columns)))
        .flags("isBucket", among(table.map(|it| it.bucket_by.clone())))
        .flag("isCluster", false)
}

fn functions(names: &[String]) -> Answer {
    Answer::default()
        .texts("name", names)
        .nulls("catalog")
        .lists("namespace", names.iter().map(|_| None))
        .text("description", "N/A.")
        .nulls("className")
        .flag("isTemporary", true)
}
