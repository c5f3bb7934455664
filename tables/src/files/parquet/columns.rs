//! The types of one file's columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use batchctl_job::engine::fold_case;
use datafusion::datasource::physical_plan::parquet::transform_schema_to_view;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;
use serde::{Deserialize, Serialize};

use super::footers::key_value;
use super::spark;
use crate::Result;

pub(super) const UTC: &str = "UTC";

const VARIANT: &str = "it is a VARIANT, which batchctl cannot read; leave it out of the query";

/// The columns of one file, as a table has them.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileColumns {
    #[serde(with = "crate::files::encoded_schema")]
    pub schema: SchemaRef,
    /// The names of those that we would misread, each with the reason.
    pub unreadable: Vec<(String, String)>,
}

impl FileColumns {
    pub(super) fn of(file: &FileMetaData) -> Result<Self> {
        let schema = transform_schema_to_view(&decoded_schema(file)?);
        let (described, mut names) = (spark::columns(file), HashSet::new());
        let (mut fields, mut unreadable) = (Vec::new(), Vec::new());
        let stored: HashMap<_, _> =
            file.schema().get_fields().iter().map(|it| (it.name(), it)).collect();
        for field in schema.fields() {
            let name = field.name();
            if !names.insert(name) {
                return Err(format!("it has two columns named {name}").into());
            }
            // Only Arrow's hint says Date64. Written so again, a date would be a bare integer.
            let mut data_type = replace_leaves(field.data_type(), &mut |leaf| match leaf {
                DataType::Date64 => DataType::Date32,
                other => other.clone(),
            });
            if let Some(column) = described.get(name) {
                data_type = spark::with_intervals(&data_type, &column["type"]);
            }
            let stored = stored.get(name.as_str());
            if let Some(reason) =
                stored.and_then(|it| why_unreadable(file, it, described.get(name)))
            {
                if reason == VARIANT {
                    // Each file may shred it differently, which must not stop other columns.
                    let part = |name| Field::new(name, DataType::Binary, true);
                    data_type = DataType::Struct(vec![part("metadata"), part("value")].into());
                }
                unreadable.push((name.clone(), reason));
            }
            // A column that one file lacks is null there, and files may differ in metadata.
            fields.push(Field::new(name, data_type, true));
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), unreadable })
    }
}

fn why_unreadable(
    file: &FileMetaData,
    stored: &Type,
    described: Option<&serde_json::Value>,
) -> Option<String> {
    let parts = nested_types(stored);
    let annotations = || parts.iter().map(|it| it.get_basic_info());
    let additions = described.map(spark::additions).unwrap_or_default();
    if annotations().any(|it| matches!(it.logical_type_ref(), Some(LogicalType::Variant(_))))
        || additions.iter().any(|(_, addition)| addition.is_variant())
    {
        return Some(VARIANT.into());
    }
    // Arrow has no type for its months and days together, and the reader drops the months.
    if annotations().any(|it| it.converted_type() == ConvertedType::INTERVAL)
        && key_value(file, ARROW_SCHEMA_META_KEY).is_none()
    {
        return Some("it is a Parquet INTERVAL, which batchctl cannot read; leave it out of the query, or have it written as a number".into());
    }
    let collation = additions.iter().find_map(|(_, addition)| addition.collation())?;
    Some(format!(
        "it has the collation {collation}, and batchctl compares text only by its bytes; leave it out of the query, or have it written as a plain string"
    ))
}

/// `root` and every type inside it.
pub(super) fn nested_types(root: &Type) -> Vec<&Type> {
    let children = if root.is_group() { root.get_fields() } else { &[] };
    [root].into_iter().chain(children.iter().flat_map(|child| nested_types(child))).collect()
}

/// The types that the reader is to decode the file as. An INT96 is an instant.
pub(super) fn decoded_schema(file: &FileMetaData) -> parquet::errors::Result<Schema> {
    let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let mut leaves = file.schema_descr().columns().iter();
    let mut decoded = |leaf: &DataType| match (leaves.next().map(|it| it.physical_type()), leaf) {
        // Spark's hold microseconds. As nanoseconds, the year 9999 would wrap.
        (Some(Physical::INT96), DataType::Timestamp(TimeUnit::Nanosecond, None)) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
        }
        (Some(Physical::INT96), DataType::Timestamp(unit, None)) => {
            DataType::Timestamp(*unit, Some(UTC.into()))
        }
        _ => leaf.clone(),
    };
    let fields = replace_leaves_of(stored.fields(), &mut decoded);
    Ok(Schema::new_with_metadata(fields, stored.metadata))
}

/// With every instant in the time zone of queries. A file's zone only says how to show it.
pub(crate) fn in_utc(data_type: &DataType) -> DataType {
    replace_leaves(data_type, &mut |leaf| match leaf {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(UTC.into())),
        other => other.clone(),
    })
}

/// Changes nothing but the leaves, and visits those in the order of Parquet's columns.
fn replace_leaves(data_type: &DataType, change: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) => DataType::Struct(replace_leaves_of(fields, change)),
        DataType::Map(entries, sorted) => DataType::Map(replace_in(entries, change), *sorted),
        DataType::Dictionary(keys, values) => {
            DataType::Dictionary(keys.clone(), replace_leaves(values, change).into())
        }
        other => match list_item(other) {
            Some(item) => with_list_item(other, replace_in(item, change)),
            None => change(other),
        },
    }
}

fn replace_leaves_of(fields: &Fields, change: &mut dyn FnMut(&DataType) -> DataType) -> Fields {
    fields.iter().map(|field| replace_in(field, change)).collect()
}

fn replace_in(field: &FieldRef, change: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(replace_leaves(field.data_type(), change)))
}

/// Each leaf's type, with the folded names of the fields that lead to it.
pub(super) fn leaves(field: &Field) -> Vec<(String, DataType)> {
    fn collect(data_type: &DataType, path: String, found: &mut Vec<(String, DataType)>) {
        match (data_type, list_item(data_type), map_parts(data_type)) {
            (_, Some(item), _) => collect(item.data_type(), path, found),
            (_, _, Some((key, value))) => {
                collect(key.data_type(), format!("{path}.key"), found);
                collect(value.data_type(), format!("{path}.value"), found);
            }
            (DataType::Struct(fields), ..) => {
                for it in fields {
                    collect(it.data_type(), format!("{path}.{}", fold_case(it.name())), found);
                }
            }
            (DataType::Dictionary(_, values), ..) => collect(values, path, found),
            (leaf, ..) => found.push((path, leaf.clone())),
        }
    }
    let mut found = Vec::new();
    collect(field.data_type(), fold_case(field.name()), &mut found);
    found
}

/// For any of Arrow's kinds of list.
pub(super) fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// A list of the same kind as `list`.
pub(super) fn with_list_item(list: &DataType, item: FieldRef) -> DataType {
    use DataType::*;
    match list {
        LargeList(_) => LargeList(item),
        ListView(_) => ListView(item),
        LargeListView(_) => LargeListView(item),
        FixedSizeList(_, size) => FixedSizeList(item, *size),
        _ => List(item),
    }
}

/// A map's key and value, whatever their names.
pub(super) fn map_parts(data_type: &DataType) -> Option<(&FieldRef, &FieldRef)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?, pair.get(1)?))
}

/// The place among `others` of the field that stands for `name`, which is one of `own`. It is the
/// field of exactly that name, or else one that differs only in case and is not spoken for.
pub(crate) fn counterpart(name: &str, own: &Fields, others: &Fields) -> Result<Option<usize>> {
    if let Some((place, _)) = others.find(name) {
        return Ok(Some(place));
    }
    let is_alike = |other: &str| match name.is_ascii() && other.is_ascii() {
        true => name.eq_ignore_ascii_case(other),
        false => fold_case(name) == fold_case(other),
    };
    let unmatched = |among: &Fields, against: &Fields| -> Vec<usize> {
        let is_free = |it: &str| is_alike(it) && against.find(it).is_none();
        (0..among.len()).filter(|place| is_free(among[*place].name())).collect()
    };
    match unmatched(others, own)[..] {
        [] => Ok(None),
        [place] if unmatched(own, others).len() == 1 => Ok(Some(place)),
        _ => Err(format!("several names differ from {name} only in case, and none matches").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(names: &[&str]) -> Fields {
        names.iter().map(|name| Field::new(*name, DataType::Int32, true)).collect()
    }

    #[test]
    fn a_name_matches_in_another_case_only_where_that_is_unambiguous() {
        let find = |name, own, others| counterpart(name, &fields(own), &fields(others)).ok();
        assert_eq!(find("id", &["id"], &["x", "ID"]), Some(Some(1)));
        assert_eq!(find("id", &["id"], &["ID", "id"]), Some(Some(1)));
        assert_eq!(find("id", &["id", "ID"], &["ID"]), Some(None));
        assert_eq!(find("id", &["id"], &["Id", "ID"]), None);
        assert_eq!(find("id", &["id", "ID"], &["Id"]), None);
    }
}
