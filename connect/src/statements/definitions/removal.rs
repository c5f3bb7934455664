//! Dropping and renaming tables and views.

use batchctl_tables::{CatalogEntry, FullName};

use super::creation::already_exists;
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::session::views::ViewName;
use crate::statements::names::{self, Meaning, invalid};
use crate::statements::{Target, views};
use crate::stored;

pub(super) fn drop_named(
    request: &Request,
    parts: &[String],
    if_exists: bool,
    is_view: bool,
    purges: bool,
) -> Result<()> {
    let meaning = match names::meaning(request, &names::catalogs(request)?, parts) {
        Err(Error { condition: Some(names::NOT_FOUND), .. }) if if_exists => return Ok(()),
        meaning => meaning?,
    };
    let name = parts.join(".");
    match meaning {
        Meaning::Temporary(view) => _ = views::remove(request, &view),
        Meaning::Entry(name, entry @ CatalogEntry::View(_)) => {
            drop_entry(request, &name, &entry, false)?
        }
        _ if is_view => {
            let message = format!("`{name}` is a table; use DROP TABLE");
            return Err(invalid("WRONG_COMMAND_FOR_OBJECT_TYPE", message));
        }
        Meaning::Entry(name, entry) => drop_entry(request, &name, &entry, purges)?,
        // Whatever is named by its path keeps its files.
        Meaning::Given(_) | Meaning::Path(..) => {}
    }
    Ok(())
}

pub(super) fn drop_entry(
    request: &Request,
    name: &FullName,
    entry: &CatalogEntry,
    purges: bool,
) -> Result<()> {
    forget_cache(request, name, entry);
    Ok(name.catalog().drop_table(&name.table, purges).map(drop)?)
}

fn forget_cache(request: &Request, name: &FullName, entry: &CatalogEntry) {
    if let CatalogEntry::Table { path, .. } | CatalogEntry::Recorded { path, .. } = entry
        && !request.session.caches.is_empty()
    {
        if let Ok(rows) = Target::rows_of(request, name, entry, None) {
            stored::unpersist(request, &rows);
        }
        stored::written(request, path);
    }
}

pub(super) fn rename(request: &Request, parts: &[String], to: &[String]) -> Result<()> {
    let catalogs = names::catalogs(request)?;
    let (from, entry) = match (names::meaning(request, &catalogs, parts)?, to) {
        (Meaning::Entry(from, entry), _) => (from, entry),
        (Meaning::Temporary(view), [to]) => {
            return views::rename(request, &view, &ViewName::new(to, view.is_global));
        }
        _ => return Err(Error::unsupported(format!("renaming `{}` so", parts.join(".")))),
    };
    if request.has_program_key() {
        return Err(Exception::Unsupported.because(
            "RENAME TO is not supported with --id, since it leaves no record for a rerun; use CREATE OR REPLACE TABLE",
        ));
    }
    let to = match to {
        [name] => from.namespace.table(name).parts(),
        [first, ..] if catalogs.has(first) => to.to_vec(),
        _ => [std::slice::from_ref(&from.namespace.catalog_name), to].concat(),
    };
    let to = names::for_new(request, &to)?;
    if to.namespace.catalog_name != from.namespace.catalog_name {
        return Err(Exception::Analysis.because("a table cannot move to another catalog"));
    } else if to.find()?.is_some() {
        return Err(already_exists(&to.to_string()));
    }
    forget_cache(request, &from, &entry);
    Ok(from.catalog().rename_table(&from.table, &to.table)?)
}
