//! Building a column from the tokens of its values, and finding the values that do not fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;

use super::keys::{FieldNames, KeyCache};
use super::tape::{Kind, MISSING, Tokens};
use crate::files::text::{InvalidValue, Parsed, parse_values};

/// Builds one column, a level of nesting at a time.
pub(super) struct ArrayBuilder<'a> {
    pub tokens: Tokens<'a>,
    /// Then the fields of its structs match keys in any case.
    pub is_declared: bool,
}

impl ArrayBuilder<'_> {
    /// `values` has the index of a token for each row.
    pub(super) fn build(&self, values: &[u32], wanted: &DataType) -> Result<Parsed, ArrowError> {
        // Shapes have been checked, or inferred from these very lines, unless the file has changed.
        if let Some(row) = values.iter().position(|it| !can_hold(wanted, self.tokens.kind(*it))) {
            return Ok(Err(vec![InvalidValue { row, error: ": this has another shape".into() }]));
        }
        match wanted {
            DataType::Null => Ok(Ok(Arc::new(NullArray::new(values.len())))),
            DataType::Struct(fields) => self.build_structs(values, fields),
            DataType::List(item) => self.build_lists(values, item),
            DataType::FixedSizeList(item, _) => match self.build_lists(values, item)? {
                Ok(lists) => cast(&lists, wanted).map(Ok),
                invalid => Ok(invalid),
            },
            DataType::Map(entries, is_sorted) => self.build_maps(values, entries, *is_sorted),
            _ => {
                let tokens = self.tokens;
                let texts = values.iter().map(move |value| match tokens.kind(*value) {
                    Kind::Null => None,
                    _ => Some(tokens.text(*value)),
                });
                parse_values(texts, wanted)
            }
        }
    }

    fn nulls(&self, values: &[u32]) -> Option<NullBuffer> {
        Some(values.iter().map(|value| self.tokens.kind(*value) != Kind::Null).collect())
    }

    fn build_structs(&self, objects: &[u32], fields: &Fields) -> Result<Parsed, ArrowError> {
        let names = FieldNames::new(fields.iter().map(|field| (field.name(), self.is_declared)));
        let (mut matches, width) = (KeyCache::new(), fields.len());
        let mut by_row = vec![MISSING; objects.len() * width];
        for (row, object) in objects.iter().enumerate() {
            for (key, value) in self.tokens.members(*object) {
                if let Some(field) = matches.get(self.tokens, key, |key| names.find(key)) {
                    field.assign(&mut by_row[row * width..], value);
                }
            }
        }
        let by_field = (0..width).map(|field| by_row.iter().skip(field).step_by(width).copied());
        Ok(match self.build_fields(by_field.map(Vec::from_iter), fields)? {
            Ok(columns) => {
                let (fields, nulls, rows) = (fields.clone(), self.nulls(objects), objects.len());
                Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows)?))
            }
            Err(invalid) => Err(invalid),
        })
    }

    /// Builds each of `fields` from its own tokens.
    fn build_fields(
        &self,
        values: impl IntoIterator<Item = Vec<u32>>,
        fields: &Fields,
    ) -> Result<Result<Vec<ArrayRef>, Vec<InvalidValue>>, ArrowError> {
        let (mut columns, mut all_invalid) = (Vec::new(), Vec::new());
        for (values, field) in values.into_iter().zip(fields) {
            match self.build(&values, field.data_type())? {
                Ok(column) => columns.push(column),
                Err(invalid) => all_invalid.extend(invalid.into_iter().map(|it| InvalidValue {
                    row: it.row,
                    error: format!(".{}{}", field.name(), it.error),
                })),
            }
        }
        Ok(if all_invalid.is_empty() { Ok(columns) } else { Err(all_invalid) })
    }

    fn build_lists(&self, arrays: &[u32], item: &FieldRef) -> Result<Parsed, ArrowError> {
        let mut items = Vec::new();
        let offsets = OffsetBuffer::from_lengths(arrays.iter().map(|array| {
            let before = items.len();
            items.extend(self.tokens.items(*array));
            items.len() - before
        }));
        Ok(match self.build(&items, item.data_type())? {
            Ok(items) => {
                Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, self.nulls(arrays))?))
            }
            Err(invalid) => Err(in_rows(invalid, &offsets)),
        })
    }

    fn build_maps(
        &self,
        objects: &[u32],
        entries: &FieldRef,
        is_sorted: bool,
    ) -> Result<Parsed, ArrowError> {
        let DataType::Struct(pair) = entries.data_type() else {
            return Err(ArrowError::SchemaError("the entries of a map are not structs".into()));
        };
        let mut members = (Vec::new(), Vec::new());
        let offsets = OffsetBuffer::from_lengths(objects.iter().map(|object| {
            let before = members.0.len();
            members.extend(self.tokens.members(*object));
            members.0.len() - before
        }));
        Ok(match self.build_fields([members.0, members.1], pair)? {
            Ok(columns) => {
                let (pairs, nulls) =
                    (StructArray::try_new(pair.clone(), columns, None)?, self.nulls(objects));
                Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, is_sorted)?))
            }
            Err(invalid) => Err(in_rows(invalid, &offsets)),
        })
    }
}

fn can_hold(data_type: &DataType, kind: Kind) -> bool {
    match data_type {
        _ if kind == Kind::Null => true,
        DataType::Null => false,
        DataType::Struct(_) | DataType::Map(..) => kind == Kind::Object,
        DataType::List(_) | DataType::FixedSizeList(..) => kind == Kind::Array,
        _ => !matches!(kind, Kind::Object | Kind::Array),
    }
}

/// Gives the invalid items of lists the rows of their lists.
fn in_rows(items: Vec<InvalidValue>, offsets: &OffsetBuffer<i32>) -> Vec<InvalidValue> {
    let in_row = |InvalidValue { row: item, error }| {
        let row = offsets.partition_point(|start| *start as usize <= item) - 1;
        InvalidValue { row, error: format!("[]{error}") }
    };
    items.into_iter().map(in_row).collect()
}
