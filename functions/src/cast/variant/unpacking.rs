//! Variants as typed values. The scalars of each type are gathered, and cast together.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ListArray, MapArray, StringViewArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, i256};
use datafusion::common::Result;
use indexmap::IndexMap;

use super::columns::build;
use super::encoding::{Node, Parts, Variant};
use super::is_scalar;
use super::printing::json;
use crate::binding::{Input, Mode};
use crate::calendar::SECOND;
use crate::cast::{allows_cast, cast_array};
use crate::raise;
use crate::types::{
    self, BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, MAX_PRECISION, STRING, TIMESTAMP_NTZ,
    element_of, entry_of, fields_of, is_variant,
};

pub(super) fn allows(to: &DataType) -> bool {
    if let Some(element) = element_of(to) {
        allows(element)
    } else if let Some((key, value)) = entry_of(to) {
        *key == STRING && allows(value)
    } else if let Some(fields) = fields_of(to) {
        // Of two fields of one name, Spark would fill only the last.
        let mut names = HashSet::new();
        fields.iter().all(|it| names.insert(it.name()) && allows(it.data_type()))
    } else {
        is_scalar(to) || is_variant(to)
    }
}

/// `to` is canonical. In [`Mode::Try`] just the part that does not fit is NULL.
pub(super) fn unpack(input: &Input, rows: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
    if is_variant(to) {
        return build(rows.len(), |row, out| {
            out.extend(rows[row].map_or(&[][..], |it| it.0));
            Ok(())
        });
    }
    let values = match to {
        _ if rows.is_empty() => new_null_array(to, 0),
        _ if to.is_nested() => nested(input, rows, to)?,
        _ => scalars(input, rows, to)?,
    };
    let is_lost = |row: &usize| values.is_null(*row) && rows[*row].is_some_and(|it| !it.is_null());
    let lost = if input.mode == Mode::Try { None } else { (0..rows.len()).find(is_lost) };
    match lost.and_then(|row| rows[row]) {
        Some(variant) => raise!(
            InvalidVariantCast,
            "the variant {:.100} cannot be cast to {}; try_variant_get and try_cast give NULL for it",
            json(variant, input.zone.rules),
            types::sql_name(to)
        ),
        None => Ok(values),
    }
}

/// A variant of another shape is NULL.
fn nested(input: &Input, rows: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
    let wholes =
        Vec::from_iter(rows.iter().map(|it| match (it.as_ref()?.node(), element_of(to)) {
            (Node::Array(parts), Some(_)) | (Node::Object(parts), None) => Some(parts),
            _ => None,
        }));
    let nulls = Some(NullBuffer::from_iter(wholes.iter().map(Option::is_some)));
    let parts = || wholes.iter().map(|it| it.unwrap_or(Parts::NONE));
    Ok(match (to, entry_of(to)) {
        (DataType::List(field), _) => {
            let offsets = OffsetBuffer::from_lengths(parts().map(|it| it.elements().count()));
            let elements = Vec::from_iter(parts().flat_map(Parts::elements).map(Some));
            let elements = unpack(input, &elements, field.data_type())?;
            Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls)?)
        }
        (DataType::Map(field, _), Some((_, value_type))) => {
            let offsets = OffsetBuffer::from_lengths(parts().map(|it| it.members().count()));
            let (keys, values): (Vec<_>, Vec<_>) =
                parts().flat_map(Parts::members).map(|(key, it)| (key, Some(it))).unzip();
            let keys: ArrayRef = Arc::new(StringViewArray::from_iter_values(keys));
            let pair = fields_of(field.data_type()).cloned().unwrap_or_default();
            let entries =
                StructArray::try_new(pair, vec![keys, unpack(input, &values, value_type)?], None)?;
            Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?)
        }
        _ => {
            let fields = fields_of(to).cloned().unwrap_or_default();
            let columns = fields.iter().map(|field| {
                let members = Vec::from_iter(parts().map(|it| it.member(field.name())));
                unpack(input, &members, field.data_type())
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows.len())?)
        }
    })
}

/// A variant that does not fit is NULL.
fn scalars(input: &Input, rows: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
    // Decimals of different scales have different types.
    let mut groups = IndexMap::<(Discriminant<Node>, i8), Vec<Variant>>::new();
    let mut places = Vec::with_capacity(rows.len());
    for variant in rows.iter().map(|it| it.unwrap_or(Variant::NULL)) {
        let node = variant.node();
        let scale = if let Node::Decimal(_, scale) = node { scale } else { 0 };
        let entry = groups.entry((discriminant(&node), scale));
        let (group, members) = (entry.index(), entry.or_default());
        places.push((group, members.len()));
        members.push(variant);
    }
    let arrays =
        groups.values().map(|it| of_one_type(input, it, to)).collect::<Result<Vec<_>>>()?;
    match &arrays[..] {
        [only] => Ok(only.clone()),
        _ => Ok(interleave(&Vec::from_iter(arrays.iter().map(|it| &**it)), &places)?),
    }
}

/// Spark casts as `try_cast` does with ANSI mode on, whatever the session's mode is.
fn of_one_type(input: &Input, variants: &[Variant], to: &DataType) -> Result<ArrayRef> {
    let (rows, zone) = (variants.len(), input.zone);
    let giving = |result| Input { rows, result, mode: Mode::Try, zone, arguments: Vec::new() };
    macro_rules! gather {
        ($from:expr, $($pattern:pat => $value:expr),+) => {
            Input { result: &$from, ..giving(to) }.build(|row| match variants[row].node() {
                $($pattern => Some($value),)+
                _ => None,
            })?
        };
    }
    let values = match variants[0].node() {
        Node::Array(_) | Node::Object(_) if *to == STRING => {
            giving(to).build(|row| json(variants[row], zone.rules))?
        }
        Node::Null | Node::Array(_) | Node::Object(_) => new_null_array(to, rows),
        // Here an overflow is an error, where a cast would give the last instant.
        Node::Integer(_) | Node::Decimal(..) if *to == types::timestamp() => gather!(
            *to,
            Node::Integer(seconds) => seconds.checked_mul(SECOND),
            Node::Decimal(unscaled, scale) => microseconds(unscaled, scale)
        ),
        Node::Boolean(_) => gather!(BOOLEAN, Node::Boolean(it) => it),
        Node::Integer(_) => gather!(BIGINT, Node::Integer(it) => it),
        Node::Decimal(_, scale) => {
            gather!(DataType::Decimal128(MAX_PRECISION, scale), Node::Decimal(it, _) => it)
        }
        Node::Float(_) => gather!(FLOAT, Node::Float(it) => it),
        Node::Double(_) => gather!(DOUBLE, Node::Double(it) => it),
        Node::Text(_) => gather!(STRING, Node::Text(it) => it),
        Node::Bytes(_) => gather!(BINARY, Node::Bytes(it) => it),
        Node::Date(_) => gather!(DATE, Node::Date(it) => it),
        Node::Instant(_) => gather!(types::timestamp(), Node::Instant(it) => it),
        Node::LocalTime(_) => gather!(TIMESTAMP_NTZ, Node::LocalTime(it) => it),
    };
    match allows_cast(values.data_type(), to, Mode::Ansi) {
        true => cast_array(&giving(to), &values, to),
        false => Ok(new_null_array(to, rows)),
    }
}

/// A decimal number of seconds, cut towards zero.
fn microseconds(unscaled: i128, scale: i8) -> Option<i64> {
    let unit = i256::from_i128(10_i128.checked_pow(scale.unsigned_abs().into())?);
    let whole = (i256::from_i128(unscaled) * i256::from(SECOND)).checked_div(unit)?;
    whole.to_i128()?.try_into().ok()
}
