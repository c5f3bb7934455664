//! As in Spark, a DataFrame goes on reading the files that `spark.read` found.
//!
//! A job that writes to the folder which it reads is the exception: it lists the folder anew, so
//! that its commit cannot drop rows that another program has added. Once the session itself has
//! written there, even such a job is given the files of the read.

use std::path::Path;

use batchctl_job::Source;
use batchctl_sql::plan::Relation;
use batchctl_tables::Survey;

use crate::request::Request;
use crate::session::caches::paths::{comparable, reads_from};

/// A read whose folder is gone fails by itself.
fn list(source: &Source) -> Option<String> {
    Survey::of(source).ok()?.pin().ok()
}

/// By name, the sources of `plan` that are plain folders at, in or around `path`.
fn sources_at(plan: &Relation, path: &Path) -> impl Iterator<Item = (String, Source)> + use<> {
    let path = comparable(path);
    plan.sources()
        .into_iter()
        .filter(move |(_, source)| source.frame.is_some() && reads_from(source, &path))
}

/// Notes the files of a read, unless they are known.
pub(crate) fn note_files(request: &Request, read: &Relation) {
    for (name, source) in read.sources().into_iter().filter(|(_, it)| it.frame.is_some()) {
        request.session.caches.listings.note(&name, || list(&source));
    }
}

/// The files of the session's reads of `path`, by the name of each source.
pub(crate) fn listings_at(request: &Request, path: &Path) -> Vec<(String, String)> {
    let (reads, known) = (&request.session.reads, &request.session.caches.listings);
    let sources = reads.all().into_iter().flat_map(|plan| sources_at(&plan, path));
    let listed = |(name, source): (String, _)| {
        known.get(&name).or_else(|| list(&source)).map(|pin| (name, pin))
    };
    sources.filter(|(name, _)| reads.listing(name).is_none()).filter_map(listed).collect()
}

/// `plan` will see all that is at `path`.
pub(crate) fn list_anew(request: &Request, plan: Relation, path: &Path) {
    sources_at(&plan, path).for_each(|(name, _)| request.forget_files(&name));
}
