//! Creating, dropping and caching temporary views.

use std::collections::HashSet;

use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Expression, Position, Relation, RelationKind, Select};

use super::binder::{Binder, aliased, binding, reads_itself};
use super::names::{self, invalid};
use crate::error::{Exception, Result};
use crate::request::Request;
use crate::session::views::{Arguments, Origin, Uses, View, ViewName};
use crate::{proto, stored};

/// A statement that has been parsed.
pub(super) struct Statement<'a> {
    pub text: String,
    pub arguments: &'a Arguments,
    pub uses: Uses,
}

/// `createTempView` and its kin. Spark takes only the last part of the name.
pub(crate) fn create_view(
    request: &Request,
    command: &proto::CreateDataFrameViewCommand,
    rows: Relation,
) -> Result<()> {
    let last = names::parse(&command.name).ok().and_then(|mut it| it.pop()).ok_or_else(|| {
        Exception::Analysis.because(format!("{:?} is not a valid name for a view", command.name))
    })?;
    let name = ViewName::new(&last, command.is_global);
    let view = View {
        columns: request.columns(&rows)?.into_iter().map(|it| (it, None)).collect(),
        origin: Origin::Frame,
        binding: binding(&name, rows, Uses::default(), request.semantics()?).into(),
    };
    insert(request, &name, view, command.replace)
}

/// `CREATE TEMPORARY VIEW`. With no `renamed`, the columns keep their names.
pub(super) fn create_from_text(
    binder: &Binder,
    name: &ViewName,
    (query, renamed): (Relation, Vec<(String, Option<String>)>),
    Statement { text, arguments, mut uses }: Statement,
    replaces: bool,
) -> Result<()> {
    if replaces && binder.has_read(name) {
        return Err(reads_itself(name));
    }
    let own = binder.columns(&query, &uses, &text, arguments)?;
    let selected = Vec::from_iter(own.iter().map(|it| it.name.clone()));
    let mut columns = Vec::from_iter(own.into_iter().map(|it| (it, None)));
    check_arity(&name.to_string(), renamed.len(), columns.len())?;
    let rows = aliased(query, None, renamed.iter().map(|it| it.0.clone()).collect());
    for ((column, comment), new) in columns.iter_mut().zip(renamed) {
        (column.name, *comment) = new;
    }
    let mut seen = HashSet::new();
    if let Some((column, _)) = columns.iter().find(|(it, _)| !seen.insert(fold_case(&it.name))) {
        let message = format!("the view `{name}` has two columns named {}", column.name);
        return Err(invalid("COLUMN_ALREADY_EXISTS", message));
    }
    let session = &binder.request.session;
    let arguments =
        Arguments { home: Some(session.catalogs.current(&session.settings)), ..arguments.clone() };
    let origin = Origin::Statement { text, arguments, selected };
    uses.states = binder.states(&uses)?;
    let view = View {
        columns,
        origin,
        binding: binding(name, rows, uses, binder.request.semantics()?).into(),
    };
    insert(binder.request, name, view, replaces)
}

/// A view that is `given` no names keeps the `count` that its query has.
pub(super) fn check_arity(name: &str, given: usize, count: usize) -> Result<()> {
    let condition = match given {
        0 => return Ok(()),
        _ if given == count => return Ok(()),
        _ if given > count => "CREATE_VIEW_COLUMN_ARITY_MISMATCH.NOT_ENOUGH_DATA_COLUMNS",
        _ => "CREATE_VIEW_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS",
    };
    Err(invalid(
        condition,
        format!("the view `{name}` names {given} columns, and its query has {count}"),
    ))
}

fn insert(request: &Request, name: &ViewName, view: View, replaces: bool) -> Result<()> {
    let rows = view.rows();
    match name.home(request).insert(&name.name, view, replaces) {
        Some(_) if !replaces => Err(invalid(
            "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS",
            format!("there is already a temporary view `{name}`; drop it, or replace it"),
        )),
        Some(old) if is_cached(request, &old.rows()) => {
            if stored::fingerprint(&old.rows())? != stored::fingerprint(&rows)? {
                uncache(request, &old);
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Whether there was such a view.
pub(super) fn remove(request: &Request, name: &ViewName) -> bool {
    name.home(request).remove(&name.name).map(|view| uncache(request, &view)).is_some()
}

pub(super) fn rename(request: &Request, from: &ViewName, to: &ViewName) -> Result<()> {
    let view = from.view(request).ok_or_else(|| names::not_found(&from.to_string()))?;
    let binding = view.binding.lock().clone().into();
    insert(
        request,
        to,
        View { columns: view.columns.clone(), origin: view.origin.clone(), binding },
        false,
    )?;
    from.home(request).remove(&from.name);
    Ok(())
}

/// The rows that a query would read under this name.
pub(super) fn rows(request: &Request, parts: &[String]) -> Result<Relation> {
    Binder::new(request).table(parts, None, &Arguments::default(), &mut Uses::default())
}

/// Computes the rows of a view that has been marked as cached.
pub(super) fn fill_cache(request: &Request, rows: Relation) -> Result<()> {
    let one = Expression::literal(1, Position::NOWHERE);
    let items = vec![Expression::call("count", [one], Position::NOWHERE)];
    request
        .collect(&RelationKind::Select(Select { items, ..Select::all_of(rows) }).into())
        .map(drop)
}

pub(super) fn uncache_named(request: &Request, parts: &[String]) -> Result<()> {
    let own = names::find(request, parts).map(|(_, view)| Ok(view.rows()));
    stored::unpersist(request, &own.unwrap_or_else(|| rows(request, parts))?);
    Ok(())
}

fn uncache(request: &Request, view: &View) {
    stored::unpersist(request, &view.rows());
}

pub(super) fn is_cached(request: &Request, rows: &Relation) -> bool {
    let level = stored::storage_level(request, rows);
    level.use_memory || level.use_disk
}

/// The view or the table reads its files anew, and so does its cache.
pub(super) fn refresh(request: &Request, parts: &[String]) -> Result<()> {
    let Some((name, view)) = names::find(request, parts) else {
        // A table's files are listed by each job, so only a cache can be stale.
        rows(request, parts)?
            .sources()
            .iter()
            .for_each(|(_, it)| stored::written(request, &it.path));
        return Ok(());
    };
    let level =
        is_cached(request, &view.rows()).then(|| stored::storage_level(request, &view.rows()));
    view.rows().sources().iter().for_each(|(source, _)| request.forget_files(source));
    Binder::new(request).bind_again(&name, &view)?;
    level.map_or(Ok(()), |it| stored::persist(request, view.rows(), Some(it)))
}

/// The caches that have read these files read them anew.
pub(super) fn refresh_path(request: &Request, path: &str) -> Result<()> {
    let local = path.strip_prefix("file://").or(path.strip_prefix("file:")).unwrap_or(path);
    let absolute =
        if local.contains("://") { Ok(local.into()) } else { std::path::absolute(local) };
    let absolute =
        absolute.map_err(|it| Exception::IllegalArgument.because(format!("{path:?}: {it}")))?;
    stored::written(request, &absolute);
    Ok(())
}
