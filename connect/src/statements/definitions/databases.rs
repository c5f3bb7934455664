//! Creating, dropping and choosing a database.

use std::path::Path;

use batchctl_job::engine::destination;
use batchctl_sql::plan::Call;
use batchctl_sql::syntax::CreateDatabase;
use batchctl_tables::{CatalogEntry, DEFAULT_DATABASE, DatabaseRecord, Namespace, SESSION_CATALOG};

use super::removal;
use super::reports::url_of;
use crate::error::{Error, Exception, Result};
use crate::files::plans::literal;
use crate::request::Request;
use crate::statements::answers::Answer;
use crate::statements::names::{self, invalid};

/// The catalog, and the database.
pub(in crate::statements) fn current(request: &Request) -> (String, String) {
    let mut parts = request.session.catalogs.current(&request.session.settings).into_iter();
    (parts.next().unwrap_or_default(), Vec::from_iter(parts).join("."))
}

/// Makes `current_database()` and its kin give what is current now.
pub(crate) fn complete_call(request: &Request, call: &mut Call) {
    let (name, value) = match call.name.as_str() {
        _ if call.python.is_some() || !call.arguments.is_empty() => return,
        "current_catalog" => ("#current_catalog", current(request).0),
        "current_database" | "current_schema" => ("#current_schema", current(request).1),
        _ => return,
    };
    (call.name, call.arguments) = (name.into(), vec![literal(value)]);
}

pub(super) fn choose(request: &Request, parts: &[String]) -> Result<()> {
    let parts = names::namespace(request, parts)?.full_parts();
    request.session.catalogs.set_current(&request.session.settings, parts);
    Ok(())
}

pub(super) fn choose_catalog(request: &Request, name: &str) -> Result<()> {
    if !names::catalogs(request)?.has(name) {
        let message = format!("there is no catalog `{name}`; --catalog NAME=URL gives one");
        return Err(invalid("CATALOG_NOT_FOUND", message));
    }
    let is_current = current(request).0.eq_ignore_ascii_case(name);
    if is_current { Ok(()) } else { choose(request, &[name.into()]) }
}

pub(super) fn create(request: &Request, statement: CreateDatabase) -> Result<()> {
    let CreateDatabase { name, if_absent, location, comment, properties } = statement;
    let (namespace, shown) = (names::catalogs(request)?.namespace(&name)?, name.join("."));
    let location = location.map(|it| destination(Path::new(&it))).transpose()?;
    let database = DatabaseRecord { location, comment, properties };
    let is_new = match (namespace.catalog.warehouse(), &namespace.parts[..]) {
        (_, []) => return Err(Exception::Analysis.because(format!("`{shown}` is a catalog"))),
        (_, [only]) if names::is_global(only) => {
            return Err(
                Exception::Analysis.because(format!("`{shown}` is for global temporary views"))
            );
        }
        (Some(warehouse), parts) => {
            names::check_valid(&parts.join("."))?;
            let creator = super::creator(request, &namespace.full_parts().join("."))?;
            warehouse.create_database(parts, &database, creator.as_deref())?
        }
        (None, parts) if database == DatabaseRecord::default() => {
            namespace.catalog.create_namespace(parts)?
        }
        (None, _) => {
            return Err(Error::unsupported(
                "in a REST catalog, a database's location, comment or property",
            ));
        }
    };
    match is_new || if_absent {
        true => Ok(()),
        false => {
            Err(invalid("SCHEMA_ALREADY_EXISTS", format!("there is already a database `{shown}`")))
        }
    }
}

pub(super) fn drop(
    request: &Request,
    parts: &[String],
    if_exists: bool,
    cascades: bool,
) -> Result<()> {
    let namespace = match names::namespace(request, parts) {
        Err(Error { condition: Some(names::NO_DATABASE), .. }) if if_exists => return Ok(()),
        namespace => namespace?,
    };
    let shown = parts.join(".");
    if namespace.parts.is_empty() || namespace.full_parts() == [SESSION_CATALOG, DEFAULT_DATABASE] {
        return Err(invalid(
            "UNSUPPORTED_FEATURE.DROP_DATABASE",
            format!("`{shown}` cannot be dropped"),
        ));
    }
    let tables = namespace.catalog.tables(&namespace.parts)?;
    if !tables.is_empty() && !cascades {
        let message = format!("the database `{shown}` has tables; to drop those too, add CASCADE");
        return Err(invalid("SCHEMA_NOT_EMPTY", message));
    }
    let (mut entries, mut locations) = (Vec::new(), Vec::new());
    for name in tables.iter().map(|it| namespace.table(it)) {
        let Some(entry) = name.find()? else { continue };
        if let CatalogEntry::Recorded { table, .. } = &entry {
            locations.extend(table.location.clone());
        }
        entries.push((name, entry));
    }
    // An external table's folder may be within a managed table's.
    for (name, entry) in &entries {
        if let CatalogEntry::Table { path, is_managed: true, .. } = entry
            && locations.iter().any(|it| it.starts_with(path))
        {
            return Err(Exception::Analysis.because(format!(
                "{} has the files of an external table, which CASCADE would delete; move it away, or delete it with DROP TABLE {name}",
                path.display()
            )));
        }
    }
    for (name, entry) in &entries {
        removal::drop_entry(request, name, entry, false)?;
    }
    namespace.catalog.drop_namespace(&namespace.parts)?;
    Ok(())
}

/// Its comment, its URL and its properties. A REST catalog is not asked for them.
pub(in crate::statements) fn details(namespace: &Namespace) -> Result<(String, String, String)> {
    let found =
        namespace.catalog.warehouse().map(|it| it.database(&namespace.parts)).transpose()?;
    let DatabaseRecord { location, comment, properties } = found.flatten().unwrap_or_default();
    let pairs = Vec::from_iter(properties.iter().map(|(key, value)| format!("({key},{value})")));
    let properties =
        if pairs.is_empty() { String::new() } else { format!("({})", pairs.join(", ")) };
    Ok((
        comment.unwrap_or_default(),
        location.map(|it| url_of(&it)).unwrap_or_default(),
        properties,
    ))
}

pub(super) fn describe(request: &Request, parts: &[String], is_extended: bool) -> Result<Answer> {
    let namespace = names::namespace(request, parts)?;
    let (comment, location, properties) = details(&namespace)?;
    let mut rows = vec![
        ("Catalog Name", namespace.catalog_name),
        ("Namespace Name", namespace.parts.join(".")),
        ("Comment", comment),
        ("Location", location),
    ];
    rows.extend(is_extended.then_some(("Properties", properties)));
    let names = Answer::default().texts("info_name", rows.iter().map(|it| it.0));
    Ok(names.texts("info_value", rows.iter().map(|it| &it.1)))
}
