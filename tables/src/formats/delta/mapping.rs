//! Column mapping: the files know a column by a name and an id that a rename does not change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::columns::{self, Column, Type};
use crate::files::parquet::{FieldMapping, MappedField};
use crate::transaction::StoredField;

pub(super) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";

const PREFIX: &str = "delta.columnMapping.";
const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

/// By what a reader finds a column in a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mapping {
    /// By the name that queries use.
    #[default]
    None,
    Name,
    Id,
}

impl Mapping {
    /// The name that files, statistics and partition values use.
    pub(super) fn name_of(self, column: &Column) -> &str {
        column.text(PHYSICAL_NAME).filter(|_| self != Self::None).unwrap_or(&column.name)
    }

    pub(super) fn id_of(self, column: &Column) -> Option<i32> {
        column.metadata.get(ID).filter(|_| self != Self::None)?.as_i64()?.try_into().ok()
    }

    /// How a scan finds `columns` in the files, unless that is by their own names.
    pub(super) fn for_reading<'a>(
        self,
        columns: impl Iterator<Item = &'a Column>,
    ) -> Option<FieldMapping> {
        let fields = columns.map(|column| self.mapped_field(column));
        (self != Self::None)
            .then(|| FieldMapping { fields: fields.collect(), needs_ids: self == Self::Id })
    }

    fn mapped_field(self, column: &Column) -> MappedField {
        let id = self.id_of(column).filter(|_| self == Self::Id);
        let stored_names = id.is_none().then(|| self.name_of(column).into());
        MappedField {
            name: column.name.clone(),
            id,
            stored_names: stored_names.into_iter().collect(),
            ..self.mapped_parts(&column.data_type)
        }
    }

    fn mapped_parts(self, data_type: &Type) -> MappedField {
        let fields = match data_type {
            Type::Struct { fields } => fields.iter().map(|it| self.mapped_field(it)).collect(),
            Type::Array { element_type, .. } => vec![self.mapped_parts(element_type)],
            Type::Map { key_type, value_type, .. } => {
                vec![self.mapped_parts(key_type), self.mapped_parts(value_type)]
            }
            Type::Leaf(_) => Vec::new(),
        };
        MappedField { fields, ..MappedField::default() }
    }

    /// How new files are to name `columns`. It is empty if they keep their names.
    pub(super) fn stored_fields(self, columns: &[Column]) -> Vec<StoredField> {
        let field = |column: &Column| {
            self.stored_field(self.name_of(column), self.id_of(column), &column.data_type)
        };
        columns.iter().filter(|_| self != Self::None).map(field).collect()
    }

    fn stored_field(self, name: &str, id: Option<i32>, data_type: &Type) -> StoredField {
        let part = |name, data_type: &Type| self.stored_field(name, None, data_type);
        let children = match data_type {
            Type::Struct { fields } => self.stored_fields(fields),
            Type::Array { element_type, .. } => vec![part("element", element_type)],
            Type::Map { key_type, value_type, .. } => {
                vec![part("key", key_type), part("value", value_type)]
            }
            Type::Leaf(_) => Vec::new(),
        };
        StoredField { name: name.into(), id, children }
    }
}

/// Takes the ids and the physical names off `columns`.
pub(super) fn strip(columns: &mut [Column]) {
    columns::for_each(columns, &mut |it| it.metadata.retain(|key, _| !key.starts_with(PREFIX)));
}

/// Gives each field that has no id the next after `last_id`, and a physical name from `name`.
pub(super) fn assign(columns: &mut [Column], mut last_id: i32, name: impl Fn(&str, i32) -> String) {
    columns::for_each(columns, &mut |column| {
        if !column.metadata.contains_key(ID) {
            last_id = last_id.saturating_add(1);
            column.metadata.insert(ID.into(), last_id.into());
            column.metadata.insert(PHYSICAL_NAME.into(), name(&column.name, last_id).into());
        }
    });
}

/// A physical name that `table` has never had, since it never uses an id twice.
///
/// It is not random, so that a job that is planned again keeps its files, and two jobs that add the
/// same column agree.
pub(super) fn fresh_name(table: &Path, name: &str, id: i32) -> String {
    let mut hasher = DefaultHasher::new();
    (table, name).hash(&mut hasher);
    format!("col-{}", uuid::Uuid::from_u64_pair(hasher.finish(), id.unsigned_abs().into()))
}
