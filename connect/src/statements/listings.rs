//! The names of the tables, the databases and the functions that there are.

use std::collections::BTreeSet;

use batchctl_functions::Zone;
use batchctl_job::engine::fold_case;
use batchctl_sql::syntax;
use batchctl_tables::{CatalogEntry, FullName, Namespace};

use super::names;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::session::views::{GLOBAL_VIEWS, ViewName};

/// A table or a view in a listing.
pub(super) enum Listed {
    Temporary(ViewName),
    Entry(FullName),
}

impl Listed {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Temporary(view) => &view.name,
            Self::Entry(entry) => &entry.table.name,
        }
    }

    pub(super) fn database(&self) -> Vec<&str> {
        match self {
            Self::Temporary(view) => {
                Vec::from_iter(view.is_global.then_some(names::GLOBAL_DATABASE))
            }
            Self::Entry(entry) => entry.table.namespace.iter().map(String::as_str).collect(),
        }
    }

    pub(super) fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(_))
    }
}

/// The session's own views are in every database, and so are the tables of its command line.
pub(super) fn tables(
    request: &Request,
    database: Option<&[String]>,
    pattern: Option<&str>,
    only_views: bool,
) -> Result<Vec<Listed>> {
    let temporary = |names: BTreeSet<String>, is_global| -> Result<Vec<_>> {
        let names = matching(names, pattern)?.into_iter();
        Ok(names.map(|name| Listed::Temporary(ViewName { is_global, name })).collect())
    };
    let mut all = match database {
        Some([database]) if names::is_global(database) => {
            temporary(GLOBAL_VIEWS.names().into_iter().collect(), true)?
        }
        other => {
            entries(&names::namespace(request, other.unwrap_or_default())?, pattern, only_views)?
        }
    };
    let mut own = BTreeSet::from_iter(request.session.views.names());
    own.extend(
        request
            .session
            .catalogs
            .tables(&request.session.settings)?
            .into_keys()
            .filter(|_| !only_views),
    );
    all.extend(temporary(own, false)?);
    Ok(all)
}

fn entries(namespace: &Namespace, pattern: Option<&str>, only_views: bool) -> Result<Vec<Listed>> {
    if namespace.parts.is_empty() || only_views && namespace.catalog.warehouse().is_none() {
        return Ok(Vec::new());
    }
    let mut listed = Vec::new();
    for name in matching(BTreeSet::from_iter(namespace.catalog.tables(&namespace.parts)?), pattern)?
    {
        let name = namespace.table(&name);
        if !only_views || matches!(name.find()?, Some(CatalogEntry::View(_))) {
            listed.push(Listed::Entry(name));
        }
    }
    Ok(listed)
}

/// Those within `parent`, or else at the top of the current catalog.
pub(super) fn databases(
    request: &Request,
    parent: Option<&[String]>,
    pattern: Option<&str>,
) -> Result<Vec<Namespace>> {
    let current = request.session.catalogs.current(&request.session.settings);
    let parent = names::namespace(request, parent.unwrap_or(&current[..1]))?;
    let names = BTreeSet::from_iter(parent.catalog.namespaces(&parent.parts)?);
    let child = |name| Namespace { parts: [&parent.parts[..], &[name]].concat(), ..parent.clone() };
    Ok(matching(names, pattern)?.into_iter().map(child).collect())
}

pub(super) fn catalogs(request: &Request, pattern: Option<&str>) -> Result<Vec<String>> {
    matching(names::catalogs(request)?.names().cloned(), pattern)
}

pub(super) fn functions(request: &Request, built_in: bool, registered: bool) -> BTreeSet<String> {
    let context =
        Zone::named("UTC").map(|it| batchctl_functions::context(it, 0, syntax::parse_schema));
    let own = context.iter().filter(|_| built_in).flat_map(|it| it.function_names()).cloned();
    let users = request.session.functions.names().into_iter().filter(|_| registered);
    own.chain(users.map(|it| fold_case(&it))).collect()
}

/// In a pattern, `*` is any text, `.` is any character, and `|` stands between alternatives.
pub(super) fn matching<T: AsRef<str>>(
    names: impl IntoIterator<Item = T>,
    pattern: Option<&str>,
) -> Result<Vec<T>> {
    let pattern = fold_case(pattern.unwrap_or("*").trim());
    if let Some(symbol) = pattern.chars().find(|it| r"[](){}+?^$\".contains(*it)) {
        return Err(Error::unsupported(format!("`{symbol}` in a pattern of names")));
    }
    let is_wanted = |name: &T| pattern.split('|').any(|it| matches(it, &fold_case(name.as_ref())));
    Ok(names.into_iter().filter(is_wanted).collect())
}

fn matches(pattern: &str, name: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // For each length, whether the pattern so far matches that much of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for wanted in pattern.chars() {
        if wanted == '*' {
            (1..reached.len()).for_each(|length| reached[length] |= reached[length - 1]);
            continue;
        }
        for (place, own) in name.iter().enumerate().rev() {
            reached[place + 1] = reached[place] && (wanted == '.' || wanted == *own);
        }
        reached[0] = false;
    }
    reached[name.len()]
}
