//! `ALTER TABLE`, and the protocol upgrades that properties need.

use std::collections::BTreeMap;
use std::path::Path;

use batchctl_job::engine::{Alteration, ColumnPlace, NewColumn, fold_case};
use delta_kernel::expressions::ColumnName;

use super::columns::{self, Column, Type};
use super::definition::{Definition, check_new_column};
use super::mapping::{self, MAX_COLUMN_ID, Mapping};
use super::properties::{self, MAPPING_MODE, Properties, Setting};
use super::requirements;
use crate::Result;

const STATISTICS_COLUMNS: &str = "delta.dataSkippingStatsColumns";

/// Spark takes this property for the table's comment.
const COMMENT: &str = "comment";

impl Definition {
    pub(super) fn alter(&mut self, table: &Path, alteration: &Alteration) -> Result<()> {
        let before = self.columns.clone();
        match alteration {
            Alteration::AddColumns(new) => new.iter().try_for_each(|it| self.add_column(it)),
            Alteration::RenameColumn { column, name } => self.rename_column(column, name),
            Alteration::DropColumns { columns, if_exists } => {
                columns.iter().try_for_each(|path| self.drop_column(path, *if_exists))
            }
            Alteration::SetProperties(properties) => self.set_properties(properties),
            Alteration::UnsetProperties { keys, if_exists } => {
                keys.iter().try_for_each(|name| self.unset(name, *if_exists))
            }
            Alteration::AddPartitionField(_) | Alteration::DropPartitionField(_) => Err(
                "a Delta table has no partition fields; to partition it anew, overwrite it with overwriteSchema".into(),
            ),
        }?;
        self.settle_columns(table, &before)?;
        self.configuration("memory:///".parse()?, 0).map(drop)
    }

    fn add_column(&mut self, new: &NewColumn) -> Result<()> {
        let (name, parent) = new.path.split_last().ok_or("a column has no name")?;
        let mut column = [Column::new(name, Type::parse(&new.data_type)?)];
        mapping::strip(&mut column);
        let [mut column] = column;
        if let Type::Leaf(declared) = &mut column.data_type
            && declared.trim_start_matches("var").starts_with("char(")
        {
            let declared = std::mem::replace(declared, "string".into());
            column.metadata.insert(columns::DECLARED_TEXT_TYPE.into(), declared.into());
            if !parent.is_empty() {
                return Err(
                    "batchctl does not check the length of a nested char or varchar; use a string"
                        .into(),
                );
            }
        }
        column.metadata.extend(new.comment.clone().map(|it| (COMMENT.into(), it.into())));
        check_new_column(&column)?;
        let fields = columns::struct_at(&mut self.columns, parent)?;
        if columns::position(fields, name).is_some() {
            return Err(format!("the table already has a column {}", new.path.join(".")).into());
        }
        let place = match &new.place {
            ColumnPlace::First => 0,
            ColumnPlace::Last => fields.len(),
            ColumnPlace::After(other) => columns::find(fields, other)? + 1,
        };
        fields.insert(place, column);
        Ok(())
    }

    fn rename_column(&mut self, path: &[String], new_name: &str) -> Result<()> {
        self.check_names_may_change("rename")?;
        let (name, parent) = path.split_last().ok_or("a column has no name")?;
        let fields = columns::struct_at(&mut self.columns, parent)?;
        let place = columns::find(fields, name)?;
        if columns::position(fields, new_name).is_some_and(|other| other != place) {
            return Err(format!("the table already has a column {new_name}").into());
        }
        fields[place].name = new_name.into();
        let is_renamed = |key: &&mut String| parent.is_empty() && fold_case(key) == fold_case(name);
        self.partition_by.iter_mut().filter(is_renamed).for_each(|key| *key = new_name.into());
        self.rename_in_statistics(path, Some(new_name));
        Ok(())
    }

    fn drop_column(&mut self, path: &[String], if_exists: bool) -> Result<()> {
        let (name, parent) = path.split_last().ok_or("a column has no name")?;
        let found =
            columns::struct_at(&mut self.columns, parent).and_then(|it| columns::find(it, name));
        let place = match found {
            Err(_) if if_exists => return Ok(()),
            found => found?,
        };
        self.check_names_may_change("drop")?;
        if parent.is_empty() && self.is_partitioned_by(name) {
            return Err(
                format!("the table is partitioned by {name}, so that cannot be dropped").into()
            );
        } else if parent.is_empty() && self.columns.len() == self.partition_by.len() + 1 {
            return Err(format!("without {name}, the table's files would have no column").into());
        }
        columns::struct_at(&mut self.columns, parent)?.remove(place);
        self.rename_in_statistics(path, None);
        Ok(())
    }

    fn check_names_may_change(&self, verb: &str) -> Result<()> {
        if self.mapping() == Mapping::None {
            return Err(format!(
                "to {verb} a column, a Delta table needs column mapping; first ALTER TABLE ... SET TBLPROPERTIES ('{MAPPING_MODE}' = 'name')"
            ).into());
        }
        match requirements::rule_in_sql(self) {
            Some(rule) => {
                Err(format!("batchctl cannot {verb} a column, since {rule} may name it").into())
            }
            None => Ok(()),
        }
    }

    /// Keeps the table's choice of columns for statistics true. With no `name`, `path` is gone.
    fn rename_in_statistics(&mut self, path: &[String], name: Option<&str>) {
        let Some(chosen) = self.settings().data_skipping_stats_columns else { return };
        let renamed = |column: ColumnName| {
            let mut parts = column.into_inner();
            let is_alike = |(one, other): (&String, &String)| fold_case(one) == fold_case(other);
            if parts.len() >= path.len() && parts.iter().zip(path).all(is_alike) {
                parts[path.len() - 1] = name?.into();
            }
            Some(ColumnName::new(parts).to_string())
        };
        let chosen: Vec<_> = chosen.into_iter().filter_map(renamed).collect();
        self.set_property(STATISTICS_COLUMNS, chosen.join(","));
    }

    pub(super) fn set_properties(&mut self, wanted: &BTreeMap<String, String>) -> Result<()> {
        if let Some((name, value)) = Properties::read(wanted).refused.first_key_value() {
            return Err(format!("batchctl does not support the property {name} = '{value}'").into());
        }
        let (mapping, mut versions) = (self.mapping(), (1, 1));
        for (name, value) in wanted {
            match properties::setting(name, value)? {
                Setting::ReaderVersion(version) => versions.0 = version,
                Setting::WriterVersion(version) => versions.1 = version,
                Setting::Feature(feature) => self.protocol.require(&feature)?,
                Setting::Stored { .. } if name == COMMENT => self.comment = Some(value.clone()),
                Setting::Stored { name, value, feature } => {
                    feature.into_iter().try_for_each(|it| self.protocol.require(it))?;
                    self.set_property(&name, value);
                }
            }
        }
        self.protocol.raise(versions.0, versions.1)?;
        self.follow_mapping(mapping)
    }

    /// The files that are there have the columns' own names, so those become the physical ones.
    fn follow_mapping(&mut self, before: Mapping) -> Result<()> {
        match (before, self.mapping()) {
            (before, now) if before == now || self.columns.is_empty() => Ok(()),
            (Mapping::None, Mapping::Name) => {
                mapping::strip(&mut self.columns);
                let last_id = self.last_column_id();
                mapping::assign(&mut self.columns, last_id, |name, _| name.into());
                self.set_property(MAX_COLUMN_ID, self.last_column_id());
                Ok(())
            }
            _ => Err(format!(
                "{MAPPING_MODE} can only go from 'none' to 'name', since the table's files would have to be written again"
            ).into()),
        }
    }

    fn unset(&mut self, name: &str, if_exists: bool) -> Result<()> {
        if properties::is_kept_by_writers(name) {
            return Err(format!("the table's writers keep {name}, so it cannot be unset").into());
        }
        let mapping = self.mapping();
        let was_set = name == COMMENT && self.comment.take().is_some() || self.unset_property(name);
        if !was_set && !if_exists {
            return Err(format!("the table has no property {name}").into());
        }
        self.follow_mapping(mapping)
    }
}
