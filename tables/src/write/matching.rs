//! Matching a job's columns to a table's, by name at every depth.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, Schema};
use batchctl_job::engine::{fold_case, unknown};

use super::WriteContext;
use super::cast::position_of;
use crate::files::parquet::MappedField;
use crate::files::types::{has_leaf, map_leaves};
use crate::transaction::{StoredField, TableSchema};
use crate::{Format, Result, formats};

const HOW_TO_GROW: &str = "to add it, set the sink's merge_schema, or the option mergeSchema";

pub(super) struct Matcher<'a> {
    pub format: Format,
    pub context: &'a WriteContext,
    /// The table takes columns and nested fields that it does not have yet.
    pub may_grow: bool,
}

impl Matcher<'_> {
    /// The columns to write, each with its index in `input` if that has it.
    pub(super) fn columns(
        &self,
        input: &Schema,
        table: &TableSchema,
    ) -> Result<Vec<(Field, Option<usize>)>> {
        let (mut columns, mut names) = (Vec::new(), HashSet::new());
        let index_in_table =
            |name: &str| table.fields.iter().position(|it| fold_case(it.name()) == fold_case(name));
        for (source, field) in input.fields().iter().enumerate() {
            let (name, data_type) = (field.name(), field.data_type());
            if !names.insert(fold_case(name)) {
                return Err(
                    format!("the result has two columns named {name}; rename one with AS").into()
                );
            }
            let stored = match index_in_table(name).map(|index| &table.fields[index]) {
                Some(stored) if stored.data_type().is_null() => {
                    Field::new(stored.name(), self.new_type(name, data_type)?, true)
                }
                Some(stored) => self.field(name, &map_leaves(data_type, &Clone::clone), stored)?,
                None if self.may_grow => Field::new(name, self.new_type(name, data_type)?, true),
                None => {
                    let names: Vec<_> = table.fields.iter().map(Field::name).collect();
                    let unknown = unknown("column", name, &names);
                    return Err(match self.format {
                        Format::Csv => format!("the table has no such column: {unknown}"),
                        _ => format!("the table has no such column: {unknown}; {HOW_TO_GROW}"),
                    }
                    .into());
                }
            };
            columns.push((stored, Some(source)));
        }
        if columns.is_empty() {
            return Err("the result has no columns".into());
        } else if table.is_fixed {
            for field in table.fields.iter().filter(|it| !names.contains(&fold_case(it.name()))) {
                columns.push((field.clone(), None));
            }
            columns.sort_by_key(|(field, _)| index_in_table(field.name()).unwrap_or(usize::MAX));
        }
        Ok(columns)
    }

    /// `stored`, with the fields that only `given` has. `path` names it in messages.
    fn field(&self, path: &str, given: &DataType, stored: &Field) -> Result<Field> {
        use DataType::*;
        let part = |name: &str, given: &FieldRef, stored: &FieldRef| {
            self.field(&format!("{path}.{name}"), given.data_type(), stored).map(Arc::new)
        };
        let item = |given, stored| part("element", given, stored);
        let is_instant = |it: &DataType| matches!(it, Timestamp(_, Some(_)));
        let data_type = match (given, stored.data_type()) {
            (Null, to) => to.clone(),
            (List(from) | FixedSizeList(from, _), List(to)) => List(item(from, to)?),
            (List(from) | FixedSizeList(from, _), LargeList(to)) => LargeList(item(from, to)?),
            (List(from) | FixedSizeList(from, _), ListView(to) | LargeListView(to)) => {
                List(item(from, to)?)
            }
            (List(from) | FixedSizeList(from, _), FixedSizeList(to, size)) => {
                FixedSizeList(item(from, to)?, *size)
            }
            (Map(from, _), Map(entries, is_sorted))
                if let (Struct(from), Struct(to)) = (from.data_type(), entries.data_type()) =>
            {
                let pair = ["key", "value"].into_iter().zip(from.iter().zip(to));
                let pair = pair.map(|(name, (from, to))| part(name, from, to));
                let pair = Struct(pair.collect::<Result<_>>()?);
                Map(Field::clone(entries).with_data_type(pair).into(), *is_sorted)
            }
            (Struct(from), Struct(to)) => Struct(self.fields(path, from, to)?),
            (from, to) if !is_castable(from, &map_leaves(to, &Clone::clone)) => {
                return Err(
                    format!("column {path} is {from}, and the table has {to}; cast it").into()
                );
            }
            (from, to) if self.context.has_other_zone && is_instant(from) != is_instant(to) => {
                return Err(format!("of column {path} and the table's, one has a time zone and one has none; cast it to TIMESTAMP or TIMESTAMP_NTZ, as the table has it").into());
            }
            (_, to) => to.clone(),
        };
        Ok(stored.clone().with_data_type(data_type))
    }

    fn fields(&self, path: &str, given: &Fields, stored: &Fields) -> Result<Fields> {
        let (mut fields, mut matched) = (stored.to_vec(), HashSet::new());
        for field in given {
            let (name, data_type) = (field.name(), field.data_type());
            let (own_path, place) =
                (format!("{path}.{name}"), position_of(name, &fields.clone().into()));
            if !matched.insert(place.unwrap_or(fields.len())) {
                return Err(format!("column {path} has two fields named {name}").into());
            }
            match place {
                Some(place) => {
                    fields[place] = self.field(&own_path, data_type, &fields[place])?.into();
                }
                None if self.may_grow => {
                    fields
                        .push(Field::new(name, self.new_type(&own_path, data_type)?, true).into());
                }
                None => {
                    return Err(format!("the table has no field {own_path}; {HOW_TO_GROW}").into());
                }
            }
        }
        let mut lacking = stored.iter().enumerate().filter(|(place, _)| !matched.contains(place));
        match lacking.find(|(_, field)| !field.is_nullable()) {
            Some((_, field)) => {
                Err(format!("the table needs a field {path}.{}", field.name()).into())
            }
            None => Ok(fields.into()),
        }
    }

    /// The type that a column or a field gets if the table does not have it yet.
    fn new_type(&self, path: &str, data_type: &DataType) -> Result<DataType> {
        use DataType::{Interval, Null, Union, Utf8};
        let format = self.format;
        let has_no_stored_form = has_leaf(data_type, |it| {
            matches!(it, Union(..) | Interval(IntervalUnit::MonthDayNano))
        });
        let typed = map_leaves(data_type, &|leaf| if *leaf == Null { Utf8 } else { leaf.clone() });
        let stored = formats::named(format).column_type(format, &typed, self.context.nanoseconds);
        let refusal =
            || format!("{format:?} cannot hold column {path} of type {data_type}; cast it");
        Ok(stored.filter(|_| !has_no_stored_form).ok_or_else(refusal)?)
    }
}

/// The name of a field that was `read` from the table, if its namesake among the `written` ones is
/// another field. `stored` is empty if the files are to have the table's names.
pub(super) fn first_replaced<'a>(
    read: &'a [MappedField],
    written: &Fields,
    stored: &[StoredField],
) -> Option<&'a str> {
    read.iter().find_map(|old| {
        let Some(place) = position_of(&old.name, written) else { return Some(old.name.as_str()) };
        let (field, stored) = (&written[place], stored.get(place));
        let is_same = match old.id {
            Some(id) => stored.is_some_and(|it| it.id == Some(id)),
            None => old.stored_names.contains(stored.map_or(field.name(), |it| &it.name)),
        };
        match is_same {
            true => first_replaced_within(old, field.data_type(), stored),
            false => Some(old.name.as_str()),
        }
    })
}

fn first_replaced_within<'a>(
    read: &'a MappedField,
    written: &DataType,
    stored: Option<&StoredField>,
) -> Option<&'a str> {
    let stored: &[StoredField] = stored.map(|it| it.children.as_slice()).unwrap_or_default();
    let parts: &[FieldRef] = match written {
        DataType::Struct(fields) => return first_replaced(&read.fields, fields, stored),
        DataType::List(item) | DataType::LargeList(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => &pair[..],
        _ => &[],
    };
    let mut parts = read.fields.iter().zip(parts).enumerate();
    parts.find_map(|(at, (old, new))| first_replaced_within(old, new.data_type(), stored.get(at)))
}

/// A value is cast back, to see that it has not changed.
fn is_castable(from: &DataType, to: &DataType) -> bool {
    // The table's files hold intervals as Spark does, and ours would not.
    !matches!(to, DataType::Interval(_))
        && !from.is_nested()
        && !to.is_nested()
        && can_cast_types(from, to)
        && can_cast_types(to, from)
}
