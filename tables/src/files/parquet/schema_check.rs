//! Checking a file's columns against a schema that was not made to fit that file.
//!
//! The reader would leave out what the schema lacks, so such a file is refused by name.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Field, Fields};
use batchctl_job::engine::fold_case;
use serde::{Deserialize, Serialize};

use super::columns::{FileColumns, counterpart, list_item, map_parts};
use super::convert::is_binary;
use super::merge::merge_types;
use crate::{ColumnUsage, Result};

/// The columns that the table lacks and that would change the job's result, by folded name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum ExtraColumns {
    AllBut(BTreeSet<String>),
    Only(BTreeSet<String>),
}

impl ExtraColumns {
    pub(crate) fn new(usage: &ColumnUsage, known: BTreeSet<String>) -> Self {
        match usage.takes_all {
            true => Self::AllBut(known),
            false => Self::Only(&usage.bare_names - &known),
        }
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::AllBut(known) => !known.contains(&fold_case(name)),
            Self::Only(names) => names.contains(&fold_case(name)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SchemaCheck {
    pub extra: ExtraColumns,
    /// Why the schema may not fit a file, and the way out.
    pub advice: String,
}

impl SchemaCheck {
    /// Fails unless the columns `wanted`, which have the table's types, hold all that `file` has.
    pub(super) fn check(&self, path: &str, file: &FileColumns, wanted: &Fields) -> Result<()> {
        self.compare(file.schema.fields(), wanted).map_err(|misfit| {
            format!("{path} does not fit the table: {misfit}; {}", self.advice).into()
        })
    }

    pub(crate) fn compare(&self, stored: &Fields, wanted: &Fields) -> Result<()> {
        if let Some(extra) = stored.iter().find(|it| self.extra.contains(it.name())) {
            return Err(format!("it has a column {}, which the table lacks", extra.name()).into());
        }
        for field in wanted {
            if let Some(index) = counterpart(field.name(), wanted, stored)? {
                check_field(&stored[index], field)?;
            }
        }
        Ok(())
    }
}

/// Fails if `file` has one of the columns `wanted` in a form that we would misread.
pub(super) fn check_readable(path: &str, file: &FileColumns, wanted: &Fields) -> Result<()> {
    let is_wanted = |name: &str| wanted.iter().any(|it| fold_case(it.name()) == fold_case(name));
    match file.unreadable.iter().find(|(name, _)| is_wanted(name)) {
        Some((name, reason)) => Err(format!("column {name} of {path}: {reason}").into()),
        None => Ok(()),
    }
}

fn check_field(stored: &Field, table: &Field) -> Result<()> {
    let checked = match stored.is_nullable() && !table.is_nullable() {
        true => Err("it may have NULLs, and the table may not".into()),
        false => check_type(stored.data_type(), table.data_type()),
    };
    checked.map_err(|misfit| format!("in field '{}', {misfit}", table.name()).into())
}

fn check_type(stored: &DataType, table: &DataType) -> Result<()> {
    use DataType::{Dictionary, FixedSizeList, Null, Struct, Timestamp};
    let misfit = || Err(format!("it has {stored} where the table has {table}").into());
    if let (Some(item), Some(table_item)) = (list_item(stored), list_item(table)) {
        return match (stored, table) {
            (FixedSizeList(_, size), FixedSizeList(_, same)) if size == same => {
                check_field(item, table_item)
            }
            (_, FixedSizeList(..)) => misfit(),
            _ => check_field(item, table_item),
        };
    }
    if let (Some(pair), Some(table_pair)) = (map_parts(stored), map_parts(table)) {
        return check_field(pair.0, table_pair.0).and_then(|()| check_field(pair.1, table_pair.1));
    }
    let both = |is: fn(&DataType) -> bool| is(stored) && is(table);
    let fits = match (stored, table) {
        (Null, _) => true,
        (Dictionary(_, values), _) => return check_type(values, table),
        (_, Dictionary(_, values)) => return check_type(stored, values),
        (Struct(fields), Struct(table_fields)) => return check_struct(fields, table_fields),
        (Timestamp(unit, zone), Timestamp(table_unit, table_zone)) => {
            unit <= table_unit && (zone.is_none() || table_zone.is_some())
        }
        _ if both(DataType::is_string) || both(is_binary) => true,
        _ => merge_types(table, stored).is_ok_and(|merged| merged == *table),
    };
    if fits { Ok(()) } else { misfit() }
}

fn check_struct(stored: &Fields, table: &Fields) -> Result<()> {
    for field in stored {
        let index = counterpart(field.name(), stored, table)?;
        let lacking = || format!("it has a field '{}', which the table lacks", field.name());
        check_field(field, &table[index.ok_or_else(lacking)?])?;
    }
    for field in table.iter().filter(|field| !field.is_nullable()) {
        if counterpart(field.name(), table, stored)?.is_none() {
            return Err(
                format!("it lacks the field '{}', which may not be NULL", field.name()).into()
            );
        }
    }
    Ok(())
}
