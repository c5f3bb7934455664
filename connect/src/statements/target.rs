//! The table that a statement changes or describes.

use std::path::{Path, PathBuf};

use batchctl_job::engine::{AsOf, TableChange, absolute};
use batchctl_job::{Format, Sink, Source};
use batchctl_sql::plan::{Definition, Expression, Position, Relation, RelationKind, Select, Step};
use batchctl_tables::{CatalogEntry, FullName, TableRecord, has_log};

use super::binder::Binder;
use super::definitions::alteration;
use super::definitions::columns::{self, StoredColumn};
use super::names::{self, Meaning, invalid};
use crate::error::{Error, Exception, Result};
use crate::files;
use crate::request::Request;

pub(crate) struct Target {
    /// For messages.
    pub name: String,
    pub path: PathBuf,
    pub format: Format,
    pub rows: Relation,
    /// It appends, and keeps the table's partitioning and buckets.
    pub sink: Sink,
    /// It has no columns for plain files that nobody has declared.
    pub(super) table: TableRecord,
    /// Set if it was named through a catalog.
    pub(super) entry: Option<FullName>,
}

impl Target {
    pub(crate) fn named(request: &Request, parts: &[String]) -> Result<Self> {
        let rows = match names::meaning(request, &names::catalogs(request)?, parts)? {
            Meaning::Entry(name, entry) => return Self::of_entry(request, name, entry),
            _ => Binder::new(request).table(
                parts,
                None,
                &Default::default(),
                &mut Default::default(),
            )?,
        };
        Ok(Self { name: parts.join("."), ..Self::of(request, &rows)? })
    }

    /// `rows` must be a read of one whole table.
    pub(crate) fn of(request: &Request, rows: &Relation) -> Result<Self> {
        // Such a source is only a part of a folder, or lacks what a catalog says of it.
        let is_whole = |source: &&Source| {
            source.frame.as_ref().is_none_or(|it| {
                it.more_paths.is_empty()
                    && it.base_path.is_none()
                    && it.name_filter.is_none()
                    && !it.is_recursive
                    && !it.may_be_absent
            })
        };
        match source_of(rows).filter(is_whole) {
            Some(source) if source.as_of.is_none() => {
                Ok(Self { rows: rows.clone(), ..Self::at(request, &source.path, source.format)? })
            }
            Some(_) => Err(Error::unsupported("changing an earlier version of a table")),
            None => Err(Exception::Unsupported.because(
                "this needs a Delta or Iceberg table, or a view of all of one; it is not supported for plain files or for a query",
            )),
        }
    }

    pub(crate) fn at(_: &Request, path: &Path, format: Option<Format>) -> Result<Self> {
        let path = absolute(path)?;
        let table = match TableRecord::of_log(&path)? {
            Some(table) => table,
            None => {
                files::expect_path(&path)?;
                TableRecord::of_files(&path, format)?
            }
        };
        let name = path.display().to_string();
        Ok(Self::new(plain_rows(&path, table.format, None, &name), name, path, table))
    }

    pub(super) fn of_entry(request: &Request, name: FullName, entry: CatalogEntry) -> Result<Self> {
        let rows = Self::rows_of(request, &name, &entry, None)?;
        let (path, recorded) = match entry {
            CatalogEntry::Table { path, format, is_managed } => {
                let location = (!is_managed).then(|| path.clone());
                (path, TableRecord { location, ..TableRecord::new(format) })
            }
            CatalogEntry::Recorded { path, table } => (path, *table),
            CatalogEntry::View(_) => return Err(no_table(&name)),
        };
        let table = if has_log(recorded.format) {
            let gone = || format!("the table `{name}` is no longer at {}", path.display());
            let table =
                TableRecord::of_log(&path)?.ok_or_else(|| invalid("PATH_NOT_FOUND", gone()))?;
            TableRecord { location: recorded.location, ..table }
        } else if recorded.columns.is_none() {
            let table = TableRecord::of_files(&path, Some(recorded.format))?;
            TableRecord { location: recorded.location, ..table }
        } else {
            recorded
        };
        Ok(Self { entry: Some(name.clone()), ..Self::new(rows, name.to_string(), path, table) })
    }

    fn new(rows: Relation, name: String, path: PathBuf, table: TableRecord) -> Self {
        Self { sink: table.sink(&path), format: table.format, name, path, rows, table, entry: None }
    }

    /// The rows of a catalog's table.
    pub(super) fn rows_of(
        request: &Request,
        name: &FullName,
        entry: &CatalogEntry,
        as_of: Option<AsOf>,
    ) -> Result<Relation> {
        let (path, format, table) = match entry {
            CatalogEntry::Table { path, format, .. } => (path, *format, None),
            CatalogEntry::Recorded { path, table } => (path, table.format, Some(table)),
            CatalogEntry::View(_) => return Err(no_table(name)),
        };
        match table {
            _ if has_log(format) => Ok(plain_rows(path, format, as_of, &name.to_string())),
            _ if as_of.is_some() => Err(names::has_no_history(&name.to_string())),
            Some(table) => files::read_declared(request, path, table),
            None => {
                files::read_path(request, path, format, [("mergeSchema".into(), "true".into())])
            }
        }
    }

    /// Whether it is plain files whose columns a warehouse has.
    pub(super) fn is_declared(&self) -> bool {
        !has_log(self.format) && self.table.columns.is_some()
    }

    pub(super) fn columns(&self, request: &Request) -> Result<Vec<StoredColumn>> {
        match &self.table.columns {
            Some(json) => columns::decode(json),
            None => Ok(request.columns(&self.rows)?.iter().map(StoredColumn::of).collect()),
        }
    }

    /// Alters or restores the table.
    pub(crate) fn change(&self, request: &Request, change: TableChange) -> Result<()> {
        if !has_log(self.format) {
            return alteration::change_files(request, self, change);
        }
        let mut sink = self.sink.clone();
        sink.change = Some(Box::new(change));
        let one = Step::Project(vec![Expression::literal(1, Position::NOWHERE)]);
        request.write(&columns::without_rows(Relation::from(RelationKind::OneRow).then(one)), sink)
    }
}

fn no_table(name: &FullName) -> Error {
    let message = format!("`{name}` is a view, and this needs a table");
    invalid("EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", message)
}

pub(super) fn plain_rows(
    path: &Path,
    format: Format,
    as_of: Option<AsOf>,
    label: &str,
) -> Relation {
    let mut source = Source::new(path);
    (source.format, source.as_of) = (Some(format), as_of);
    Definition::Source(source).into_relation(label)
}

/// The source that `rows` reads, if it does nothing else.
fn source_of(mut rows: &Relation) -> Option<&Source> {
    loop {
        rows = match &*rows.kind {
            RelationKind::Frame(_, input) | RelationKind::Step(input, Step::Under(_)) => input,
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
