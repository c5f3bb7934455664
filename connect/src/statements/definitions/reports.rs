//! What `DESCRIBE` and `SHOW` say of a table or a view.

use std::collections::BTreeMap;
use std::path::Path;

use batchctl_job::engine::{PartitionField, Transform};
use batchctl_sql::syntax::PartitionSpec;
use batchctl_tables::{CatalogEntry, FullName, TableRecord, ViewRecord, partitions_at};

use super::columns::{self, StoredColumn};
use super::inserts::Constants;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::statements::Target;
use crate::statements::answers::Answer;
use crate::statements::binder::Binder;
use crate::statements::names::{self, Meaning, invalid};

/// Whatever has a name and columns.
pub(in crate::statements) struct Subject {
    pub name: String,
    pub entry: Option<FullName>,
    pub columns: Vec<StoredColumn>,
    pub kind: Kind,
}

pub(in crate::statements) enum Kind {
    Table(Box<Target>),
    View(Box<ViewRecord>),
    /// A temporary view, or files that are no one table.
    Rows,
}

pub(super) fn url_of(path: &Path) -> String {
    format!("{}{}", if path.is_absolute() { "file:" } else { "" }, path.display())
}

/// As `PARTITIONED BY` has it, with each name as `spell` gives it.
pub(in crate::statements) fn field_text(
    field: &PartitionField,
    spell: fn(&str) -> String,
) -> String {
    let column = Vec::from_iter(field.column.iter().map(|it| spell(it))).join(".");
    match field.transform {
        Transform::Identity => column,
        Transform::Years => format!("years({column})"),
        Transform::Months => format!("months({column})"),
        Transform::Days => format!("days({column})"),
        Transform::Hours => format!("hours({column})"),
        Transform::Bucket(count) => format!("bucket({count}, {column})"),
        Transform::Truncate(width) => format!("truncate({width}, {column})"),
    }
}

type Row = (String, String, Option<String>);

fn row(name: &str, value: &str) -> Row {
    (name.into(), value.into(), Some(String::new()))
}

impl Subject {
    pub(in crate::statements) fn named(request: &Request, parts: &[String]) -> Result<Self> {
        let (mut name, mut entry) = (parts.join("."), None);
        let (columns, kind) = match names::meaning(request, &names::catalogs(request)?, parts) {
            Ok(Meaning::Temporary(_)) => {
                let column = |(column, comment): &(batchctl_sql::plan::Column, Option<String>)| {
                    let mut stored = StoredColumn::of(column);
                    stored.json["nullable"] = (!column.nullability.is_never_null).into();
                    stored.json["metadata"]["comment"] = comment.clone().into();
                    stored
                };
                (names::expect(request, parts)?.1.columns.iter().map(column).collect(), Kind::Rows)
            }
            Ok(Meaning::Entry(full, found)) => {
                (name, entry) = (full.to_string(), Some(full.clone()));
                match found {
                    CatalogEntry::View(view) => (columns::decode(&view.columns)?, Kind::View(view)),
                    table => Self::of_table(request, Target::of_entry(request, full, table)?)?,
                }
            }
            _ => {
                let rows = Binder::new(request).table(
                    parts,
                    None,
                    &Default::default(),
                    &mut Default::default(),
                )?;
                match Target::of(request, &rows) {
                    Ok(target) => Self::of_table(request, target)?,
                    Err(_) => {
                        (request.columns(&rows)?.iter().map(StoredColumn::of).collect(), Kind::Rows)
                    }
                }
            }
        };
        Ok(Self { name, entry, columns, kind })
    }

    fn of_table(request: &Request, target: Target) -> Result<(Vec<StoredColumn>, Kind)> {
        Ok((target.columns(request)?, Kind::Table(Box::new(target))))
    }

    pub(in crate::statements) fn table(&self) -> Option<&TableRecord> {
        match &self.kind {
            Kind::Table(target) => Some(&target.table),
            _ => None,
        }
    }

    pub(in crate::statements) fn describe(&self, is_extended: bool) -> Answer {
        let column =
            |it: &StoredColumn| (it.name.clone(), it.type_name(), it.comment().map(Into::into));
        let mut rows = Vec::from_iter(self.columns.iter().map(column));
        match self.table() {
            Some(table) if table.has_transforms() => {
                rows.extend([row("", ""), row("# Partitioning", "")]);
                for (place, field) in table.partitioning.iter().enumerate() {
                    rows.push(row(&format!("Part {place}"), &field_text(field, str::to_owned)));
                }
            }
            Some(table) if !table.partitioning.is_empty() => {
                rows.push(row("# Partition Information", ""));
                rows.push(("# col_name".into(), "data_type".into(), Some("comment".into())));
                for key in table.partition_columns() {
                    rows.extend(self.columns.iter().find(|it| it.is_named(&key)).map(column));
                }
            }
            _ => {}
        }
        if is_extended && !matches!(self.kind, Kind::Rows) {
            rows.extend([row("", ""), row("# Detailed Table Information", "")]);
            let details = self.details().into_iter().filter(|it| !it.1.is_empty());
            rows.extend(details.map(|(name, value)| row(name, &value)));
        }
        Answer::default()
            .texts("col_name", rows.iter().map(|it| &it.0))
            .texts("data_type", rows.iter().map(|it| &it.1))
            .optional_texts("comment", rows.iter().map(|it| it.2.as_deref()))
    }

    /// An empty value is not shown.
    fn details(&self) -> Vec<(&'static str, String)> {
        let list = |items: Vec<String>| {
            if items.is_empty() { String::new() } else { format!("[{}]", items.join(", ")) }
        };
        let names = |all: &[String]| list(all.iter().map(|it| format!("`{it}`")).collect());
        let pairs = |all: &BTreeMap<String, String>| {
            list(all.iter().map(|(key, value)| format!("{key}={value}")).collect())
        };
        let mut rows = match &self.entry {
            Some(name) => vec![
                ("Catalog", name.namespace.catalog_name.clone()),
                ("Database", name.table.namespace.join(".")),
                ("Table", name.table.name.clone()),
            ],
            None => vec![("Name", self.name.clone())],
        };
        match &self.kind {
            Kind::Table(target) => {
                let table = &target.table;
                let is_managed = self.entry.is_some() && table.location.is_none();
                rows.extend([
                    ("Type", if is_managed { "MANAGED" } else { "EXTERNAL" }.into()),
                    ("Provider", table.format.to_string()),
                    ("Num Buckets", table.buckets.map(|it| it.to_string()).unwrap_or_default()),
                    ("Bucket Columns", names(&table.bucket_by)),
                    ("Sort Columns", names(&table.sort_by)),
                    ("Comment", table.comment.clone().unwrap_or_default()),
                    ("Table Properties", pairs(&table.properties)),
                    ("Location", location_of(target)),
                    ("Storage Properties", pairs(&table.options)),
                ]);
            }
            Kind::View(view) => rows.extend([
                ("Type", "VIEW".into()),
                ("Comment", view.comment.clone().unwrap_or_default()),
                ("View Text", view.query.clone()),
                ("View Catalog and Namespace", view.home.join(".")),
                ("View Query Output Columns", names(&view.selected)),
                ("Table Properties", pairs(&view.properties)),
            ]),
            Kind::Rows => {}
        }
        rows
    }

    pub(in crate::statements) fn describe_column(&self, name: &str) -> Result<Answer> {
        let column = self.columns.iter().find(|it| it.is_named(name)).ok_or_else(|| {
            invalid("UNRESOLVED_COLUMN.WITH_SUGGESTION", format!("unknown column `{name}`"))
        })?;
        Ok(Answer::default()
            .texts("info_name", ["col_name", "data_type", "comment"])
            .texts("info_value", [name, &column.type_name(), column.comment().unwrap_or("NULL")]))
    }

    pub(super) fn properties(&self, key: Option<String>) -> Answer {
        let mut all = match &self.kind {
            Kind::Table(target) => target.table.properties.clone(),
            Kind::View(view) => view.properties.clone(),
            Kind::Rows => BTreeMap::new(),
        };
        let options = self.table().into_iter().flat_map(|it| &it.options);
        all.extend(options.map(|(key, value)| (format!("option.{key}"), value.clone())));
        if let Some(key) = key {
            // Programs look for these words of Spark's.
            let lacking = || format!("Table {} does not have property: {key}", self.name);
            all = [(key.clone(), all.remove(&key).unwrap_or_else(lacking))].into();
        }
        Answer::default().texts("key", all.keys()).texts("value", all.values())
    }
}

/// A REST catalog's table has its files elsewhere than at its path.
fn location_of(target: &Target) -> String {
    let described = batchctl_tables::describe(&target.path).ok().flatten();
    described.map_or_else(|| url_of(&target.path), |it| url_of(it.location.as_ref()))
}

pub(super) fn partitions(
    request: &Request,
    target: &Target,
    partition: PartitionSpec,
) -> Result<Answer> {
    if target.table.partitioning.is_empty() {
        let message = format!("`{}` has no partitions", target.name);
        return Err(invalid("INVALID_PARTITION_OPERATION.PARTITION_SCHEMA_IS_EMPTY", message));
    } else if target.table.has_transforms() {
        return Err(Error::unsupported("SHOW PARTITIONS of a table that has partition transforms"));
    }
    let wanted =
        Constants::new(request, target, &target.columns(request)?, partition)?.texts(request)?;
    Ok(Answer::default().texts("partition", partitions_at(&target.path, target.format, &wanted)?))
}
