//! The table that a statement changes.

use std::path::{Path, PathBuf};

use batchctl_job::engine::{TableChange, Transform, destination};
use batchctl_job::{Format, Mode, Sink, Source};
use batchctl_sql::plan::{Definition, Expression, Position, Relation, RelationKind, Select, Step};

use super::binder::Binder;
use crate::error::{Error, Exception, Result};
use crate::request::Request;

pub(crate) struct Target {
    /// For messages.
    pub name: String,
    pub path: PathBuf,
    pub format: Format,
    pub rows: Relation,
    /// It appends, and keeps the table's partitioning and buckets.
    pub sink: Sink,
}

impl Target {
    pub(crate) fn named(request: &Request, parts: &[String]) -> Result<Self> {
        let rows = Binder::new(request).table(parts, &mut Default::default())?;
        Ok(Self { name: parts.join("."), ..Self::of(request, &rows)? })
    }

    /// `rows` must be a read of one whole table.
    pub(crate) fn of(request: &Request, rows: &Relation) -> Result<Self> {
        match source_of(rows) {
            Some(source) if source.as_of.is_none() => {
                Ok(Self { rows: rows.clone(), ..Self::at(request, &source.path, source.format)? })
            }
            Some(_) => Err(Error::unsupported("changing an earlier version of a table")),
            None => {
                Err(Exception::Analysis.because("only a table can be changed, and not a query"))
            }
        }
    }

    pub(crate) fn at(_: &Request, path: &Path, format: Option<Format>) -> Result<Self> {
        let path = destination(path)?;
        let table = batchctl_tables::describe(&path)?;
        let format = table.as_ref().map(|it| it.format).or(format).unwrap_or(Format::Parquet);
        let (mut source, mut sink) = (Source::new(&path), Sink::new("", &path));
        (source.format, sink.format, sink.mode) = (Some(format), Some(format), Mode::Append);
        (sink.allow_empty, sink.max_folders) = (true, Some(usize::MAX));
        let fields = table.map(|it| it.partitioning).unwrap_or_default();
        if fields.iter().all(|it| it.transform == Transform::Identity && it.column.len() == 1) {
            sink.partition_by = fields.into_iter().flat_map(|it| it.column).collect();
        }
        let name = path.display().to_string();
        Ok(Self { rows: Definition::Source(source).into_relation(&name), name, path, format, sink })
    }

    /// Alters or restores the table.
    pub(crate) fn change(&self, request: &Request, change: TableChange) -> Result<()> {
        let mut sink = self.sink.clone();
        sink.change = Some(Box::new(change));
        let never = Expression::literal(false, Position::NOWHERE);
        request.write(&self.rows.clone().then(Step::Filter(never)), sink)
    }
}

/// The source that `rows` reads, if it does nothing else.
fn source_of(mut rows: &Relation) -> Option<&Source> {
    loop {
        rows = match &*rows.kind {
            RelationKind::Frame(_, input) => input,
            RelationKind::Alias { input, columns, .. } if columns.is_empty() => input,
            RelationKind::Select(it) if *it == Select::all_of(it.input.clone()) => &it.input,
            RelationKind::Shared(shared) => match shared.definition.as_deref()? {
                Definition::Source(source) => return Some(source),
                Definition::View(view) => view,
                Definition::Stored(_) => return None,
            },
            _ => return None,
        };
    }
}
