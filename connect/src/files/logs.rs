//! What differs for a Delta or an Iceberg table, whose log has its columns and partitions.

use std::path::PathBuf;

use arrow::datatypes::Field;
use batchctl_job::Source;
use batchctl_sql::plan::{Column, Relation};
use batchctl_sql::syntax::Travel;
use batchctl_tables::path_exists;

use super::options::Options;
use super::reading::rows_of;
use super::travel;
use crate::error::{Exception, Result};
use crate::request::Request;

pub(super) fn read(
    request: &Request,
    mut source: Source,
    options: &Options,
    given: Option<Vec<Field>>,
    more_paths: &[PathBuf],
) -> Result<Relation> {
    let (choices, format) = ("basePath pathGlobFilter", options.format);
    source.as_of = travel::in_options(request, options)?;
    if source.as_of.is_none()
        && format.traits().has_version_suffix
        && let Some((path, suffix)) = source.path.to_str().and_then(|it| it.rsplit_once('@'))
        && let Some(travel) = Travel::of_suffix(suffix)
        && !path_exists(&source.path)?
    {
        (source.as_of, source.path) = (Some(travel::as_of(request, &travel)?), path.into());
    }
    if !more_paths.is_empty() {
        return Err(Exception::Analysis.because(format!("a table of format {format} has one path")));
    } else if !options.among(&[choices]).is_empty() {
        return Err(options.unsupported(choices));
    }
    super::expect_path(&source.path)?;
    let rows = rows_of(source);
    let own = request.columns(&rows)?;
    let is_own = |(given, own): (&Field, &Column)| {
        *given.name() == own.name && *given.data_type() == own.of_type.data_type
    };
    match given {
        Some(given) if given.len() != own.len() || !given.iter().zip(&own).all(is_own) => {
            Err(Exception::Analysis.because(format!(
                "a table of format {format} has its own schema, which is not the given one"
            )))
        }
        _ => Ok(rows),
    }
}
