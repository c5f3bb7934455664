//! `cache()` and checkpoints, as a client asks for them.

use std::path::{Path, PathBuf};

use batchctl_functions::types;
use batchctl_sql::plan::{Column, Definition, Description, Relation, Step, Store, StoredRows};

use super::fingerprints::fingerprint;
use super::holding::located;
use super::local::with_metadata;
use crate::error::{Error, Exception, Result};
use crate::proto::StorageLevel;
use crate::request::Request;
use crate::session::caches::paths::{comparable, overlaps, paths_of};
use crate::session::caches::{Cached, Purpose};

/// As in Spark, a DataFrame that is cached already keeps its level.
pub(crate) fn persist(
    request: &Request,
    plan: Relation,
    level: Option<StorageLevel>,
) -> Result<()> {
    let in_memory_and_on_disk =
        StorageLevel { use_disk: true, use_memory: true, deserialized: true, ..not_stored() };
    let level = level.unwrap_or(in_memory_and_on_disk);
    let columns = request.columns(&plan)?;
    if level.use_disk || level.use_memory || level.use_off_heap {
        let fingerprint = fingerprint(&plan)?;
        let cached = Cached::new(Purpose::Cache(level), paths_read(&plan), plan, columns);
        request.session.caches.add(fingerprint, cached);
    }
    Ok(())
}

pub(crate) fn unpersist(request: &Request, plan: &Relation) {
    let caches = &request.session.caches;
    if !caches.is_empty()
        && let Ok(unwanted) = fingerprint(plan)
    {
        caches.remove_caches(|it| *it == unwanted);
    }
}

pub(crate) fn unpersist_all(request: &Request) {
    request.session.caches.remove_caches(|_| true);
}

pub(crate) fn storage_level(request: &Request, plan: &Relation) -> StorageLevel {
    let cached = fingerprint(plan).ok().and_then(|it| request.session.caches.all().remove(&it));
    match cached.as_ref().map(|it| &it.purpose) {
        Some(Purpose::Cache(level)) => *level,
        _ => not_stored(),
    }
}

fn not_stored() -> StorageLevel {
    StorageLevel { replication: 1, ..StorageLevel::default() }
}

/// Gives the id by which [`checkpointed`] finds the rows.
pub(crate) fn checkpoint(request: &Request, plan: Relation, is_eager: bool) -> Result<String> {
    let Description { columns, metadata, order } = request.describe(&plan)?;
    let id = uuid::Uuid::now_v7().to_string();
    if has_variant(&columns) {
        return Err(Error::unsupported("a checkpoint of a DataFrame that has a VARIANT"));
    }
    let store = Store::Pending(id.clone());
    let rows = StoredRows { columns: columns.clone(), rows: 0, bytes: 0, store };
    let rows = Definition::Stored(rows).into_relation("checkpoint");
    let (caches, fingerprint) = (&request.session.caches, fingerprint(&rows)?);
    let (purpose, names) = (Purpose::checkpoint(&rows), columns.iter().map(|it| it.name.as_str()));
    let rows = with_metadata(rows, names.zip(metadata.iter().map(Option::as_deref)));
    let rows = order.into_iter().map(Step::InOrder).fold(rows, Relation::then);
    let cached = Cached::new(purpose, paths_read(&plan), plan, columns);
    let cached = caches.add(fingerprint, cached);
    if is_eager {
        located(request, &fingerprint, &cached)?;
    }
    caches.add_checkpoint(id.clone(), rows);
    Ok(id)
}

pub(crate) fn checkpointed(request: &Request, id: &str) -> Result<Relation> {
    request.session.caches.checkpoint(id).ok_or_else(|| {
        Exception::IllegalArgument.because(format!("this session has no checkpoint {id}"))
    })
}

pub(crate) fn remove_checkpoint(request: &Request, id: &str) {
    request.session.caches.remove_checkpoint(id);
}

/// A job's result has a `VARIANT` only as text.
pub(super) fn has_variant(columns: &[Column]) -> bool {
    columns.iter().any(|it| types::contains(&it.of_type.data_type, &types::is_variant))
}

/// The caches that read from `path` are computed again when they are next needed.
pub(crate) fn written(request: &Request, path: &Path) {
    let path = comparable(path);
    for cached in request.session.caches.all().values() {
        if cached.paths.iter().any(|it| overlaps(it, &path)) {
            if matches!(cached.purpose, Purpose::Cache(_)) {
                super::list_anew(request, cached.plan(), &path);
            }
            cached.note_changed_input();
        }
    }
}

fn paths_read(plan: &Relation) -> Vec<PathBuf> {
    plan.sources().iter().flat_map(|(_, source)| paths_of(source)).collect()
}
