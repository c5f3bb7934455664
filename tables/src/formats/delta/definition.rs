//! What a table is apart from its files: its columns, partitioning, properties and protocol.

use std::collections::BTreeMap;
use std::path::Path;

use batchctl_job::engine::{TableDefinition, Transform, fold_case};
use delta_kernel::actions::Metadata;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_properties::TableProperties;
use serde_json::{Value, json};
use url::Url;

use super::columns::{self, Column, DEFAULT};
use super::mapping::{self, MAX_COLUMN_ID, Mapping};
use super::properties::{self, IN_COMMIT_TIMESTAMPS, MAPPING_MODE, Properties};
use super::protocol::Protocol;
use super::requirements;
use crate::Result;

/// Without column mapping, Spark allows none of these in a name.
const SPECIAL_LETTERS: &str = " ,;{}()\n\t=";

/// The `metaData` and the `protocol` of one version.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Definition {
    pub id: String,
    pub name: Option<String>,
    pub created: Option<i64>,
    pub comment: Option<String>,
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
    /// As they are stored, in any spelling.
    pub properties: BTreeMap<String, String>,
    pub format_options: BTreeMap<String, String>,
    pub protocol: Protocol,
}

impl Definition {
    pub(super) fn read(table: &TableConfiguration) -> Result<Self> {
        let stored = table.metadata();
        Ok(Self {
            id: stored.id().into(),
            name: stored.name().map(Into::into),
            created: stored.created_time(),
            comment: stored.description().map(Into::into),
            columns: columns::parse(stored.schema_string())?,
            partition_by: stored.partition_columns().to_vec(),
            properties: stored.configuration().clone().into_iter().collect(),
            format_options: stored.format_options().clone().into_iter().collect(),
            protocol: serde_json::from_value(serde_json::to_value(table.protocol())?)?,
        })
    }

    /// That of a new table, which has no columns yet.
    pub(super) fn new() -> Self {
        let created = Some(chrono::Utc::now().timestamp_millis());
        Self { id: uuid::Uuid::now_v7().to_string(), created, ..Self::default() }
    }

    /// Takes on what `CREATE TABLE` says. With no columns there, it has none until it is given some.
    pub(super) fn define(&mut self, wanted: &TableDefinition) -> Result<()> {
        if wanted
            .partitioning
            .iter()
            .any(|it| it.transform != Transform::Identity || it.column.len() != 1)
        {
            return Err("a Delta table is partitioned only by whole columns; add a column for the value, or use Iceberg".into());
        }
        // The ids of columns and the times of commits must keep rising.
        self.properties.retain(|name, _| {
            properties::is_kept_by_writers(name)
                || [MAPPING_MODE, IN_COMMIT_TIMESTAMPS]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
        });
        (self.comment, self.columns) = (wanted.comment.clone(), Vec::new());
        self.set_properties(&wanted.properties)?;
        self.columns =
            wanted.columns.as_deref().map(columns::parse).transpose()?.unwrap_or_default();
        mapping::strip(&mut self.columns);
        self.columns.iter().try_for_each(check_new_column)
    }

    /// The property of this name, in whatever case it is stored.
    pub(super) fn property(&self, name: &str) -> Option<&str> {
        let found = self.properties.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.trim())
    }

    pub(super) fn set_property(&mut self, name: &str, value: impl ToString) {
        self.unset_property(name);
        self.properties.insert(name.into(), value.to_string());
    }

    /// Gives whether it was set. Case matters only in the user's own names.
    pub(super) fn unset_property(&mut self, name: &str) -> bool {
        let (count, name) = (self.properties.len(), properties::identity(name));
        self.properties.retain(|key, _| properties::identity(key) != name);
        self.properties.len() < count
    }

    pub(super) fn is_on(&self, flag: &str) -> bool {
        self.property(flag).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    /// Its properties, parsed.
    pub(super) fn settings(&self) -> TableProperties {
        Properties::read(&self.properties).values.into()
    }

    pub(super) fn mapping(&self) -> Mapping {
        match self.property(MAPPING_MODE).filter(|_| self.protocol.maps_columns()) {
            Some(mode) if mode.eq_ignore_ascii_case("name") => Mapping::Name,
            Some(mode) if mode.eq_ignore_ascii_case("id") => Mapping::Id,
            _ => Mapping::None,
        }
    }

    /// The highest id that any of its columns has ever had.
    pub(super) fn last_column_id(&self) -> i32 {
        let (mapping, fields) = (self.mapping(), self.columns.iter().flat_map(Column::fields));
        let recorded = self.property(MAX_COLUMN_ID).and_then(|it| it.parse().ok());
        fields.filter_map(|field| mapping.id_of(field)).chain(recorded).max().unwrap_or(0)
    }

    pub(super) fn has_in_commit_timestamps(&self) -> bool {
        self.is_on(IN_COMMIT_TIMESTAMPS) && self.protocol.supports("inCommitTimestamp")
    }

    pub(super) fn partition_columns(&self) -> Result<Vec<&Column>> {
        let column = |name: &String| Ok(&self.columns[columns::find(&self.columns, name)?]);
        self.partition_by.iter().map(column).collect()
    }

    pub(super) fn is_partitioned_by(&self, name: &str) -> bool {
        self.partition_by.iter().any(|key| fold_case(key) == fold_case(name))
    }

    /// Completes a change of its columns: new ones get their ids, and the protocol what they need.
    /// `before` has those that `table` had.
    pub(super) fn settle_columns(&mut self, table: &Path, before: &[Column]) -> Result<()> {
        if self.columns == before {
            return Ok(());
        }
        columns::check_structs(&self.columns)?;
        if self.mapping() == Mapping::None {
            let is_old =
                |name: &str| before.iter().flat_map(Column::fields).any(|it| it.name == name);
            let mut names = self.columns.iter().flat_map(Column::fields).map(|it| &it.name);
            if let Some(name) =
                names.find(|it| it.contains(|it| SPECIAL_LETTERS.contains(it)) && !is_old(it))
            {
                return Err(format!(
                    "the name of column '{name}' has a space or one of ,;{{}}()=; rename it, or give the table {MAPPING_MODE} = 'name'"
                ).into());
            }
        } else {
            let last_id = self.last_column_id();
            mapping::assign(&mut self.columns, last_id, |name, id| {
                mapping::fresh_name(table, name, id)
            });
            self.set_property(MAX_COLUMN_ID, self.last_column_id());
        }
        if self.columns.iter().any(|column| column.has_leaf(|it| it == "timestamp_ntz")) {
            self.protocol.require("timestampNtz")?;
        }
        if self.columns.iter().flat_map(Column::fields).any(|it| !it.nullable) && before.is_empty()
        {
            self.protocol.require("invariants")?;
        }
        self.configuration("memory:///".parse()?, 0).map(drop)
    }

    /// As the kernel has it, with each property in the one spelling that it reads. Fails if the
    /// kernel could not open such a table.
    pub(super) fn configuration(&self, root: Url, version: u64) -> Result<TableConfiguration> {
        let mut action = self.metadata_action()?;
        action["configuration"] = json!(Properties::read(&self.properties).values);
        let metadata: Metadata = serde_json::from_value(action)?;
        let protocol = serde_json::from_value(serde_json::to_value(&self.protocol)?)?;
        Ok(TableConfiguration::try_new(metadata, protocol, root, version)?)
    }

    /// The actions that lead to it from `before`.
    pub(super) fn actions(&self, before: Option<&Self>) -> Result<Vec<Value>> {
        let mut actions = Vec::new();
        if before.is_none_or(|it| it.protocol != self.protocol) {
            actions.push(json!({ "protocol": self.protocol }));
        }
        if before.is_none_or(|it| Self { protocol: self.protocol.clone(), ..it.clone() } != *self) {
            actions.push(json!({ "metaData": self.metadata_action()? }));
        }
        Ok(actions)
    }

    fn metadata_action(&self) -> Result<Value> {
        let mut action = json!({
            "id": self.id,
            "name": self.name,
            "description": self.comment,
            "format": {"provider": "parquet", "options": self.format_options},
            "schemaString": columns::to_json(&self.columns)?,
            "partitionColumns": self.partition_by,
            "configuration": self.properties,
            "createdTime": self.created,
        });
        action.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        Ok(action)
    }
}

/// Fails for a column that we could not write once a table had it.
pub(super) fn check_new_column(column: &Column) -> Result<()> {
    let has_default = column.fields().any(|it| it.metadata.contains_key(DEFAULT));
    let what = requirements::unwritable(column).or_else(|| requirements::unenforced_rule(column));
    match what.or(has_default.then(|| "a default".into())) {
        Some(what) => {
            Err(format!("column {} of a Delta table cannot have {what}", column.name).into())
        }
        None => Ok(()),
    }
}
