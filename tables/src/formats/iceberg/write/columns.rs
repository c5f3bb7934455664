//! Making and editing schemas. A field keeps its id for life, and no id is given twice.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use batchctl_job::engine::{fold_case, unknown};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};

use super::refusal;
use crate::Result;
use crate::formats::iceberg::types::{arrow_type, from_arrow};
use crate::transaction::StoredField;

pub(super) type Fields = Vec<NestedFieldRef>;

/// A struct's fields, a list's element, or a map's key and value.
pub(super) fn children(field: &NestedField) -> Fields {
    match field.field_type.as_ref() {
        Type::Struct(inner) => inner.fields().to_vec(),
        Type::List(list) => vec![list.element_field.clone()],
        Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

fn with_children(field: &NestedField, children: Fields) -> NestedFieldRef {
    let data_type = match (field.field_type.as_ref(), &children[..]) {
        (Type::Struct(_), _) => Type::Struct(StructType::new(children)),
        (Type::List(_), [element]) => Type::List(ListType::new(element.clone())),
        (Type::Map(_), [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
        (other, _) => other.clone(),
    };
    Arc::new(NestedField { field_type: data_type.into(), ..field.clone() })
}

/// The field of exactly this name, or else one that differs only in case.
pub(super) fn position(fields: &[NestedFieldRef], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|it| it.name == name);
    exact.or_else(|| fields.iter().position(|it| fold_case(&it.name) == fold_case(name)))
}

pub(super) fn locate(fields: &[NestedFieldRef], name: &str) -> Result<usize> {
    let names = || fields.iter().map(|it| &it.name).collect::<Vec<_>>();
    Ok(position(fields, name).ok_or_else(|| unknown("column", name, &names()))?)
}

pub(super) fn find(fields: &[NestedFieldRef], path: &[String]) -> Result<NestedFieldRef> {
    let (name, below) = path.split_first().ok_or("a column needs a name")?;
    let field = &fields[locate(fields, name)?];
    if below.is_empty() { Ok(field.clone()) } else { find(&children(field), below) }
}

/// The index in each struct of the way down to a field that is in no list or map.
pub(super) fn indices_of(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match field.field_type.as_ref() {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(inner) => Some([vec![index], indices_of(inner.fields(), id)?].concat()),
        _ => None,
    })
}

/// Lets `edit` change the fields of the struct at `path`, which is empty for the columns.
pub(super) fn edit_struct(
    fields: &mut Fields,
    path: &[String],
    edit: impl FnOnce(&mut Fields) -> Result<()>,
) -> Result<()> {
    let Some((name, below)) = path.split_first() else { return edit(fields) };
    let place = locate(fields, name)?;
    let field = fields[place].clone();
    match (field.field_type.as_ref(), below.first()) {
        (Type::Map(_), Some(part)) if fold_case(part) == "key" => {
            return Err(format!("the keys of the map {name} cannot change").into());
        }
        (Type::Struct(_), _) | (_, Some(_)) => {}
        (_, None) => return Err(format!("{name} is no struct").into()),
    }
    let mut inner = children(&field);
    edit_struct(&mut inner, below, edit)?;
    fields[place] = with_children(&field, inner);
    Ok(())
}

/// `stored`, and then whatever only `written` has, at every depth. A field is in the same place
/// in both.
pub(super) fn extended(
    stored: &[NestedFieldRef],
    written: &[FieldRef],
    next_id: &mut i32,
) -> Result<Fields> {
    let mut fields = Vec::new();
    for (place, field) in written.iter().enumerate() {
        fields.push(match stored.get(place) {
            Some(stored) => {
                let inner =
                    extended(&children(stored), &arrow_children(field.data_type()), next_id)?;
                with_children(stored, inner)
            }
            None => from_arrow(field, next_id)?.into(),
        });
    }
    Ok(fields)
}

fn arrow_children(data_type: &DataType) -> Vec<FieldRef> {
    match data_type {
        DataType::Struct(fields) => fields.to_vec(),
        DataType::List(element) => vec![element.clone()],
        DataType::Map(entries, _) => arrow_children(entries.data_type()),
        _ => Vec::new(),
    }
}

/// Each field of `new` that `old` has too, by name and type, takes its id from there.
pub(super) fn with_ids_of(new: &[NestedFieldRef], old: &[NestedFieldRef]) -> Fields {
    let reuse = |field: &NestedFieldRef| {
        let is_same = |old: &&NestedFieldRef| {
            let (one, other) = (old.field_type.as_ref(), field.field_type.as_ref());
            old.name == field.name
                && std::mem::discriminant(one) == std::mem::discriminant(other)
                && one.as_primitive_type() == other.as_primitive_type()
        };
        let Some(old) = old.iter().find(is_same) else { return field.clone() };
        let inner = with_ids_of(&children(field), &children(old));
        with_children(&NestedField { id: old.id, ..NestedField::clone(field) }, inner)
    };
    new.iter().map(reuse).collect()
}

/// A schema of `fields`, whose rows are identified as those of `like` are.
pub(super) fn schema_of(fields: Fields, like: Option<&Schema>) -> Result<Schema> {
    check_names(&fields)?;
    let identifiers = like.into_iter().flat_map(Schema::identifier_field_ids);
    let builder = Schema::builder().with_fields(fields).with_identifier_field_ids(identifiers);
    Ok(builder.build().map_err(refusal)?)
}

fn check_names(fields: &[NestedFieldRef]) -> Result<()> {
    for field in fields {
        let inner = children(field);
        if field.name.is_empty() {
            return Err("a column of an Iceberg table needs a name".into());
        } else if field.field_type.is_struct() && inner.is_empty() {
            return Err(format!("the struct {} would have no fields", field.name).into());
        }
        check_names(&inner)?;
    }
    Ok(())
}

/// The field as rows must have it to be written. A UUID is text until then.
pub(super) fn row_field(field: &NestedField) -> Result<Field> {
    let mut inner = children(field).iter().map(|it| row_field(it)).collect::<Result<Vec<_>>>()?;
    let data_type = match field.field_type.as_ref() {
        Type::Primitive(PrimitiveType::Uuid) => DataType::Utf8,
        Type::Primitive(primitive) => arrow_type(primitive),
        Type::Struct(_) => DataType::Struct(inner.into()),
        Type::List(_) => DataType::List(inner.remove(0).into()),
        Type::Map(_) => DataType::Map(Field::new_struct("key_value", inner, false).into(), false),
        Type::Variant(_) => return Err(format!("{} is a VARIANT", field.name).into()),
    };
    Ok(Field::new(&field.name, data_type, !field.required))
}

pub(super) fn stored_field(field: &NestedFieldRef) -> StoredField {
    let children = children(field).iter().map(stored_field).collect();
    StoredField { name: field.name.clone(), id: Some(field.id), children }
}

pub(super) fn is_uuid(field: &NestedField) -> bool {
    field.field_type.as_primitive_type() == Some(&PrimitiveType::Uuid)
}

/// The name of a field for which files of the `planned` fields do not suit the table's `current`.
/// Files find their columns by id, so names matter only if two jobs may have given out the ids.
pub(super) fn first_misfit(
    planned: &[NestedFieldRef],
    current: &[NestedFieldRef],
    by_name_too: bool,
) -> Option<String> {
    let misfit = |field: &NestedFieldRef| {
        let Some(now) = current.iter().find(|it| it.id == field.id) else {
            return Some(field.name.clone());
        };
        let fits = (field.required || !now.required)
            && (!by_name_too || field.name == now.name)
            && field.field_type.as_primitive_type() == now.field_type.as_primitive_type();
        match fits {
            true => first_misfit(&children(field), &children(now), by_name_too),
            false => Some(field.name.clone()),
        }
    };
    let is_lacking =
        |it: &&NestedFieldRef| it.required && planned.iter().all(|own| own.id != it.id);
    planned.iter().find_map(misfit).or_else(|| Some(current.iter().find(is_lacking)?.name.clone()))
}
