//! The columns of a folder whose files differ.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};

use super::columns::{FileColumns, UTC, counterpart, list_item, map_parts, with_list_item};
use super::convert::is_binary;
use super::footers;
use crate::{PinnedFile, Result, storage};

/// The columns of all files, matched by name in any case, and spelt as the first file has them.
pub(crate) fn merge<'a>(
    files: impl Iterator<Item = (&'a PinnedFile, &'a SchemaRef)>,
) -> Result<Vec<Field>> {
    merge_files(files, |_, conflict| Err(conflict.into()))
}

/// As [`merge`], but a file whose column does not fit the files before it gives that column its
/// own type. Also gives the last file that did so.
pub(crate) fn merge_or_replace<'a>(
    files: impl Iterator<Item = (&'a PinnedFile, &'a SchemaRef)>,
) -> Result<(Vec<Field>, Option<PathBuf>)> {
    let mut replaced_by = None;
    let fields = merge_files(files, |file, _| {
        replaced_by = Some(file.path.clone());
        Ok(())
    })?;
    Ok((fields, replaced_by))
}

/// The merged columns of a few files, whose footers it reads. It passes over a damaged file.
pub(crate) fn merged_columns(files: &[PinnedFile]) -> Result<Vec<Field>> {
    let Some(first) = files.first() else { return Ok(Vec::new()) };
    let columns =
        |file: &PinnedFile| FileColumns::of(footers::read(file).ok()?.file_metadata()).ok();
    let read = storage::for_each(&first.path, files, |file| Result::<_>::Ok(columns(file)))?;
    merge(files.iter().zip(&read).filter_map(|(file, it)| Some((file, &it.as_ref()?.schema))))
}

fn merge_files<'a>(
    files: impl Iterator<Item = (&'a PinnedFile, &'a SchemaRef)>,
    mut on_conflict: impl FnMut(&PinnedFile, String) -> Result<()>,
) -> Result<Vec<Field>> {
    let (mut merged, mut previous) = (Fields::empty(), None);
    for (file, schema) in files {
        if previous.replace(schema).is_some_and(|previous| Arc::ptr_eq(previous, schema)) {
            continue;
        }
        merged = merge_fields(&merged, schema.fields(), &mut |it| on_conflict(file, it)).map_err(
            |error| format!("{} does not fit the files before it: {error}", file.path.display()),
        )?;
    }
    Ok(merged.iter().map(|field| Field::clone(field)).collect())
}

/// If `on_conflict` allows it, a field whose two types do not merge gets the new one.
fn merge_fields(
    known: &Fields,
    new: &Fields,
    on_conflict: &mut dyn FnMut(String) -> Result<()>,
) -> Result<Fields> {
    if known == new {
        return Ok(known.clone());
    }
    let nullable = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
    let mut merged: Vec<_> = known.iter().map(nullable).collect();
    let places: HashMap<_, _> = known.iter().map(|field| field.name()).zip(0..).collect();
    for field in new {
        let exact = places.get(field.name()).copied();
        match exact.map_or_else(|| counterpart(field.name(), new, known), |_| Ok(exact))? {
            Some(place) => {
                merged[place] = merge_field(&known[place], field).or_else(|error| {
                    on_conflict(format!("in field '{}', {error}", field.name()))?;
                    let retyped = Field::new(known[place].name(), field.data_type().clone(), true);
                    Result::<_>::Ok(Arc::new(retyped))
                })?;
            }
            None => merged.push(nullable(field)),
        }
    }
    Ok(merged.into())
}

fn merge_field(known: &FieldRef, new: &FieldRef) -> Result<FieldRef> {
    let data_type = merge_types(known.data_type(), new.data_type())?;
    let is_nullable = known.is_nullable() || new.is_nullable();
    Ok(Arc::new(Field::clone(known).with_data_type(data_type).with_nullable(is_nullable)))
}

/// A type that holds every value of both.
pub(super) fn merge_types(known: &DataType, new: &DataType) -> Result<DataType> {
    use DataType::*;
    if known == new {
        return Ok(known.clone());
    }
    if let (Some(item), Some(new_item)) = (list_item(known), list_item(new)) {
        let item = merge_field(item, new_item)?;
        let (one, other) = (with_list_item(known, item.clone()), with_list_item(new, item.clone()));
        return Ok(if one == other { one } else { List(item) });
    }
    if let (Map(entries, _), Some(pair), Some(new_pair)) = (known, map_parts(known), map_parts(new))
    {
        let pair = vec![merge_field(pair.0, new_pair.0)?, merge_field(pair.1, new_pair.1)?];
        return Ok(Map(Arc::new(Field::new_struct(entries.name(), pair, false)), false));
    }
    let both = |is: fn(&DataType) -> bool| is(known) && is(new);
    Ok(match (known, new) {
        (Null, other) | (other, Null) => other.clone(),
        (Struct(fields), Struct(new_fields)) => {
            Struct(merge_fields(fields, new_fields, &mut |conflict| Err(conflict.into()))?)
        }
        // As pandas writes a category.
        (Dictionary(_, values), other) => merge_types(values, other)?,
        (other, Dictionary(_, values)) => merge_types(other, values)?,
        // A local time beside instants is one in UTC, the time zone of queries.
        (Timestamp(unit, zone), Timestamp(new_unit, new_zone)) => {
            let zone = if zone == new_zone { zone.clone() } else { Some(UTC.into()) };
            Timestamp(*unit.max(new_unit), zone)
        }
        (Decimal128(digits, scale), Decimal128(new_digits, same)) if scale == same => {
            Decimal128(*digits.max(new_digits), *scale)
        }
        (Utf8View, _) | (_, Utf8View) if both(DataType::is_string) => Utf8View,
        (BinaryView, _) | (_, BinaryView) if both(is_binary) => BinaryView,
        _ if both(DataType::is_string) => LargeUtf8,
        _ if both(is_binary) => LargeBinary,
        _ if both(DataType::is_signed_integer)
            || both(DataType::is_unsigned_integer)
            || both(DataType::is_floating) =>
        {
            std::cmp::max_by_key(known, new, |it| it.primitive_width()).clone()
        }
        _ => return Err(format!("it has {new} where they have {known}").into()),
    })
}
