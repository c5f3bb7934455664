//! Giving rows the names and the field ids that their files store, at every depth.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, MapArray, OffsetSizeTrait, RecordBatch, StructArray,
};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::Result;
use crate::partition_key::parse_uuids;
use crate::transaction::{FileRules, StoredField};

/// `rows` have all of the table's columns. Only UUIDs are copied.
pub(super) fn as_stored(rows: &RecordBatch, rules: &FileRules) -> Result<RecordBatch> {
    if rules.stored_fields.is_empty() {
        return Ok(rows.clone());
    }
    let (fields, columns) =
        relabel_all(rows.schema_ref().fields(), rows.columns(), &rules.stored_fields, rules)?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

fn relabel_all(
    fields: &Fields,
    columns: &[ArrayRef],
    stored: &[StoredField],
    rules: &FileRules,
) -> Result<(Fields, Vec<ArrayRef>)> {
    if stored.len() != fields.len() {
        return Err("the rows have other fields than the table's files".into());
    }
    let parts = fields.iter().zip(columns).zip(stored);
    let parts = parts.map(|((field, values), stored)| relabel(field, values, stored, rules));
    let (fields, columns): (Vec<_>, _) = parts.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    Ok((fields.into(), columns))
}

fn relabel(
    field: &Field,
    values: &ArrayRef,
    stored: &StoredField,
    rules: &FileRules,
) -> Result<(FieldRef, ArrayRef)> {
    let of_struct = |values: &StructArray| -> Result<_> {
        let (fields, columns) =
            relabel_all(values.fields(), values.columns(), &stored.children, rules)?;
        Ok(StructArray::try_new(fields, columns, values.nulls().cloned())?)
    };
    let values: ArrayRef = match (values.data_type(), &stored.children[..]) {
        _ if stored.id.is_some_and(|id| rules.uuid_fields.contains(&id)) => {
            parse_uuids(values).map_err(|it| format!("column {}: {it}", field.name()))?
        }
        (_, []) => values.clone(),
        (DataType::Struct(_), _) => Arc::new(of_struct(values.as_struct())?),
        (DataType::List(item), [stored]) => relabel_list::<i32>(item, values, stored, rules)?,
        (DataType::LargeList(item), [stored]) => relabel_list::<i64>(item, values, stored, rules)?,
        (DataType::Map(_, is_sorted), _) => {
            let map = values.as_map();
            let pairs = of_struct(map.entries())?;
            let entries = Field::new("key_value", pairs.data_type().clone(), false).into();
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Arc::new(MapArray::try_new(entries, offsets, pairs, nulls, *is_sorted)?)
        }
        (other, _) => return Err(format!("the fields of {other} cannot be given ids").into()),
    };
    let id = stored.id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    let field = Field::new(&stored.name, values.data_type().clone(), field.is_nullable());
    let metadata: std::collections::HashMap<_, _> = id.into_iter().collect();
    Ok((field.with_metadata(metadata).into(), values))
}

fn relabel_list<O: OffsetSizeTrait>(
    item: &Field,
    values: &ArrayRef,
    stored: &StoredField,
    rules: &FileRules,
) -> Result<ArrayRef> {
    let list = values.as_list::<O>();
    let (item, items) = relabel(item, list.values(), stored, rules)?;
    let (offsets, nulls) = (list.offsets().clone(), list.nulls().cloned());
    Ok(Arc::new(GenericListArray::try_new(item, offsets, items, nulls)?))
}
