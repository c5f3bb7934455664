//! `ALTER TABLE` of plain files, which changes only what the warehouse has recorded of them.

use batchctl_job::Format;
use batchctl_job::engine::{Alteration, ColumnPlace, NewColumn, TableChange, fold_case};
use batchctl_tables::TableRecord;
use serde_json::Value;

use super::{columns, layout};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::statements::Target;
use crate::statements::names::invalid;
use crate::{files, stored};

pub(in crate::statements) fn change_files(
    request: &Request,
    target: &Target,
    change: TableChange,
) -> Result<()> {
    let refuse = |what: &str| {
        Exception::Unsupported.because(format!(
            "{what} is not supported for `{}`, which is plain {} files; it needs a Delta or Iceberg table",
            target.name, target.format
        ))
    };
    let TableChange::Alter(alteration) = change else { return Err(refuse("RESTORE")) };
    let found = target.entry.as_ref().and_then(|it| Some((it.catalog().warehouse()?, &it.table)));
    let (warehouse, name) = found.ok_or_else(|| refuse("ALTER TABLE"))?;
    let alter = |table: &mut TableRecord| {
        match &alteration {
            Alteration::AddColumns(new) => {
                add_columns(table, new)?;
                files::check_declared(request, &target.path, table)?;
            }
            Alteration::SetProperties(more) => table.properties.extend(more.clone()),
            Alteration::UnsetProperties { keys, .. } => {
                table.properties.retain(|it, _| !keys.contains(it))
            }
            Alteration::RenameColumn { .. } => return Err(refuse("RENAME COLUMN")),
            Alteration::DropColumns { .. } => return Err(refuse("DROP COLUMN")),
            _ => return Err(refuse("a PARTITION FIELD")),
        }
        Ok(())
    };
    if target.is_declared() {
        warehouse.alter(name, alter)?;
    } else {
        let mut table = target.table.clone();
        layout::complete(&mut table, target.columns(request)?)?;
        alter(&mut table)?;
        warehouse.define_table(name, &table, true, None)?;
    }
    stored::unpersist(request, &target.rows);
    Ok(())
}

fn add_columns(table: &mut TableRecord, new: &[NewColumn]) -> Result<()> {
    let mut whole = columns::parse_json(table.columns.as_deref().unwrap_or("{}"))?;
    for NewColumn { path, data_type, comment, place } in new {
        let unknown =
            || invalid("FIELD_NOT_FOUND", format!("the table has no place for {}", path.join(".")));
        let (name, parents) = path.split_last().ok_or_else(unknown)?;
        let parent = parents.iter().try_fold(&mut whole, |it, name| part(it, name));
        let fields =
            parent.and_then(|it| it.get_mut("fields")?.as_array_mut()).ok_or_else(unknown)?;
        if place_of(fields, name).is_some() {
            return Err(invalid(
                "COLUMN_ALREADY_EXISTS",
                format!("the table already has {}", path.join(".")),
            ));
        } else if table.format == Format::Csv && *place != ColumnPlace::Last {
            return Err(Error::unsupported(
                "FIRST or AFTER for CSV files, whose columns go by position,",
            ));
        }
        let mut field = columns::field(name, columns::parse_json(data_type)?);
        if let Some(comment) = comment {
            field["metadata"]["comment"] = comment.as_str().into();
        }
        let place = match place {
            ColumnPlace::First => 0,
            ColumnPlace::Last => fields.len(),
            ColumnPlace::After(other) => place_of(fields, other).ok_or_else(unknown)? + 1,
        };
        fields.insert(place, field);
    }
    layout::complete(table, columns::decode(&whole.to_string())?).map(drop)
}

fn place_of(fields: &[Value], name: &str) -> Option<usize> {
    fields
        .iter()
        .position(|it| it["name"].as_str().is_some_and(|it| fold_case(it) == fold_case(name)))
}

/// The type of a struct's field, or of an array's `element`, or of a map's `key` or `value`.
fn part<'a>(of_type: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    if of_type.get("fields").is_none() {
        return of_type.get_mut(format!("{}Type", fold_case(name)));
    }
    let fields = of_type.get_mut("fields")?.as_array_mut()?;
    let place = place_of(fields, name)?;
    fields[place].get_mut("type")
}
