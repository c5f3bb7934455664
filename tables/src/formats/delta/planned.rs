//! The columns that a job's files were planned with, and what its commit makes of the table's.
//!
//! The table may change between the plan and the commit. The commit then goes ahead only if its
//! files would suit the table had the job been planned after that change.

use std::path::Path;

use arrow::datatypes::Schema;
use delta_kernel::table_properties::DataSkippingNumIndexedCols;
use serde::{Deserialize, Serialize};

use super::columns::{self, Column, Type};
use super::definition::{Definition, check_new_column};
use super::mapping::Mapping;
use super::requirements::check_may_be_left_out;
use crate::Result;
use crate::transaction::WriteSpec;

/// The keys in a write's details. Job journals store them.
const PLANNED_SCHEMA: &str = "delta_schema";
const PLANNED_MAPPING: &str = "delta_mapping";

/// The table's column mapping before the job gave new columns their ids.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct MappingState {
    mode: Mapping,
    last_id: i32,
}

impl MappingState {
    fn of(table: &Definition) -> Self {
        match table.mapping() {
            Mapping::None => Self::default(),
            mode => Self { mode, last_id: table.last_column_id() },
        }
    }
}

/// The definition that a write of rows starts from.
pub(super) struct Base {
    pub definition: Definition,
    /// The write creates the table or replaces its definition.
    is_new: bool,
}

impl Base {
    pub(super) fn of(current: Option<&Definition>, spec: &WriteSpec) -> Result<Self> {
        let mut definition = current.cloned().unwrap_or_else(Definition::new);
        let is_new = current.is_none() || spec.replaces_definition();
        if is_new {
            (definition.columns, definition.partition_by) = (Vec::new(), spec.partition_by.clone());
            spec.definition().into_iter().try_for_each(|it| definition.define(it))?;
        }
        Ok(Self { definition, is_new })
    }

    /// The definition that files of `schema` are written for. `spec` is told of it.
    pub(super) fn plan(
        self,
        table: &Path,
        schema: &Schema,
        spec: &mut WriteSpec,
    ) -> Result<Definition> {
        let before = if self.is_new { Vec::new() } else { self.definition.columns.clone() };
        let (state, mut planned) = (MappingState::of(&self.definition), self.definition);
        columns::widen(&mut planned.columns, schema.fields())?;
        planned.columns[before.len()..].iter().try_for_each(check_new_column)?;
        planned.settle_columns(table, &before)?;
        spec.details.set(PLANNED_SCHEMA, &Type::Struct { fields: planned.columns.clone() })?;
        if state.mode != Mapping::None {
            spec.details.set(PLANNED_MAPPING, &state)?;
        }
        Ok(planned)
    }

    /// The definition after the commit of `spec`. Fails if the job's files would not suit it.
    pub(super) fn commit(self, table: &Path, spec: &WriteSpec) -> Result<Definition> {
        let Some(Type::Struct { fields: planned }) = spec.details.get(PLANNED_SCHEMA)? else {
            return Err("the job has no schema for its Delta table".into());
        };
        let then: MappingState = spec.details.get(PLANNED_MAPPING)?.unwrap_or_default();
        let (now, mut next) = (MappingState::of(&self.definition), self.definition);
        if then.mode != now.mode || self.is_new && then != now {
            return Err(
                "another job has changed the table's column mapping; run this job again".into()
            );
        }
        let before = if self.is_new { Vec::new() } else { next.columns.clone() };
        if self.is_new {
            next.columns = planned;
        } else {
            // Once another job has taken ids, those in our files may mean its columns.
            let may_grow = spec.merges_schema && then == now;
            Absorption { state: then, may_grow }.fields(&mut next.columns, &planned, "")?;
        }
        next.settle_columns(table, &before)?;
        Ok(next)
    }
}

/// Fits the planned columns into those that the table has now.
struct Absorption {
    state: MappingState,
    may_grow: bool,
}

impl Absorption {
    fn fields(&self, table: &mut Vec<Column>, planned: &[Column], prefix: &str) -> Result<()> {
        let mapping = self.state.mode;
        for field in planned {
            let path = format!("{prefix}{}", field.name);
            let fits = match columns::position(table, &field.name).map(|place| &mut table[place]) {
                Some(own) => {
                    mapping.name_of(own) == mapping.name_of(field)
                        && mapping.id_of(own) == mapping.id_of(field)
                        && (own.nullable || !field.nullable)
                        && own.max_characters() == field.max_characters()
                        && self.types(&mut own.data_type, &field.data_type, &path)?
                }
                None => {
                    table.push(Column { nullable: true, ..field.clone() });
                    self.may_grow && mapping.id_of(field).is_none_or(|id| id > self.state.last_id)
                }
            };
            if !fits {
                return Err(format!(
                    "another job has changed the table's column {path}, or its other columns; run this job again"
                ).into());
            }
        }
        let lacking = table.iter().filter(|it| columns::position(planned, &it.name).is_none());
        lacking.into_iter().try_for_each(check_may_be_left_out)
    }

    fn types(&self, own: &mut Type, planned: &Type, path: &str) -> Result<bool> {
        use Type::*;
        Ok(match (own, planned) {
            (Struct { fields }, Struct { fields: planned }) => {
                self.fields(fields, planned, &format!("{path}.")).map(|()| true)?
            }
            (
                Array { element_type, contains_null },
                Array { element_type: item, contains_null: nulls },
            ) => (*contains_null || !nulls) && self.types(element_type, item, path)?,
            (
                Map { key_type, value_type, value_contains_null },
                Map { key_type: key, value_type: value, value_contains_null: nulls },
            ) => {
                (*value_contains_null || !nulls)
                    && self.types(key_type, key, path)?
                    && self.types(value_type, value, path)?
            }
            (own, planned) => own == planned,
        })
    }
}

/// The physical path of each field for which `table` wants statistics. It needs them for those
/// that it is `clustered_by`.
pub(super) fn statistics_columns(
    table: &Definition,
    clustered_by: &[Vec<String>],
) -> Vec<Vec<String>> {
    let (settings, mapping, mut paths) = (table.settings(), table.mapping(), Vec::new());
    let limit = match settings.data_skipping_num_indexed_cols.unwrap_or_default() {
        DataSkippingNumIndexedCols::AllColumns => u64::MAX,
        DataSkippingNumIndexedCols::NumColumns(count) => count,
    };
    let in_files = table.columns.iter().filter(|it| !table.is_partitioned_by(&it.name));
    let (mut left, mut leaves): (Vec<_>, u64) = (in_files.rev().map(|it| vec![it]).collect(), 0);
    while let Some(path) = left.pop() {
        if let Some(Type::Struct { fields }) = path.last().map(|it| &it.data_type) {
            left.extend(fields.iter().rev().map(|field| [&path[..], &[field]].concat()));
            continue;
        }
        let leads_here = |chosen: &[String]| {
            chosen.len() <= path.len()
                && chosen.iter().zip(&path).all(|(name, it)| name.eq_ignore_ascii_case(&it.name))
        };
        let is_wanted = match &settings.data_skipping_stats_columns {
            Some(chosen) => chosen.iter().any(|it| leads_here(it)),
            None => leaves < limit,
        };
        leaves += 1;
        let physical: Vec<_> = path.iter().map(|it| mapping.name_of(it).to_owned()).collect();
        if is_wanted || clustered_by.iter().any(|it| physical.starts_with(it)) {
            paths.push(physical);
        }
    }
    paths
}
