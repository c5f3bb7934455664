//! Variants as a client receives them: `value` and `metadata`, in Parquet's variant encoding.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, StructArray, make_array};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use indexmap::IndexSet;

use super::columns::variant_at;
use super::encoding::{Node, Variant};
use crate::binding::Registry;
use crate::types::{self, BINARY, is_variant};

/// The two lowest bits of a value's first byte.
const SHORT_TEXT: u8 = 1;
const OBJECT: u8 = 2;
const ARRAY: u8 = 3;

const METADATA_VERSION: u8 = 1;

pub(super) fn register(registry: &mut Registry) {
    registry.function("frame.export_variants", |call| {
        let [value] = call.take()?;
        let result = exported_type(&value.data_type);
        call.kernel("export_variants", [value], result)
    });
    registry.kernel("export_variants", |input| exported(&input.array(0)?));
}

/// The type, with a struct of `value` and `metadata` for each `VARIANT` in it.
pub fn exported_type(data_type: &DataType) -> DataType {
    let field =
        |it: &FieldRef| Arc::new(it.as_ref().clone().with_data_type(exported_type(it.data_type())));
    match data_type {
        it if is_variant(it) => types::struct_of([("value", BINARY), ("metadata", BINARY)]),
        DataType::List(element) => DataType::List(field(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

fn exported(values: &ArrayRef) -> Result<ArrayRef> {
    let to = exported_type(values.data_type());
    if to == *values.data_type() {
        return Ok(values.clone());
    }
    let DataType::Struct(fields) = to else {
        let data = values.to_data();
        let parts = exported(&make_array(data.child_data()[0].clone()))?.into_data();
        return Ok(make_array(data.into_builder().data_type(to).child_data(vec![parts]).build()?));
    };
    let columns = match is_variant(values.data_type()) {
        true => encoded(values),
        false => values.as_struct().columns().iter().map(exported).collect::<Result<_>>()?,
    };
    Ok(Arc::new(StructArray::try_new(fields, columns, values.nulls().cloned())?))
}

fn encoded(variants: &ArrayRef) -> Vec<ArrayRef> {
    let (mut values, mut dictionaries) = (BinaryBuilder::new(), BinaryBuilder::new());
    for row in 0..variants.len() {
        let mut keys = IndexSet::new();
        let value = variant_at(variants, row).map(|it| value(it, &mut keys));
        values.append_value(value.unwrap_or_default());
        dictionaries.append_value(dictionary(&keys));
    }
    vec![Arc::new(values.finish()), Arc::new(dictionaries.finish())]
}

/// How many bytes the numbers up to `most` take.
fn width_of(most: usize) -> u8 {
    (most.max(1).ilog2() / 8 + 1) as u8
}

fn put(out: &mut Vec<u8>, number: usize, width: u8) {
    out.extend(&number.to_le_bytes()[..width.into()]);
}

/// Where each part starts, where the last ends, and then the parts.
fn put_parts(out: &mut Vec<u8>, parts: &[impl AsRef<[u8]>], width: u8) {
    let mut offset = 0;
    for part in parts {
        put(out, offset, width);
        offset += part.as_ref().len();
    }
    put(out, offset, width);
    parts.iter().for_each(|it| out.extend(it.as_ref()));
}

fn dictionary(keys: &IndexSet<&str>) -> Vec<u8> {
    let width = width_of(keys.iter().map(|it| it.len()).sum::<usize>().max(keys.len()));
    let mut out = vec![METADATA_VERSION | (width - 1) << 6];
    put(&mut out, keys.len(), width);
    put_parts(&mut out, &Vec::from_iter(keys), width);
    out
}

/// `keys` gets those that its objects have.
#[recursive::recursive]
fn value<'a>(variant: Variant<'a>, keys: &mut IndexSet<&'a str>) -> Vec<u8> {
    let primitive = |type_id: u8, payload: &[u8]| [&[type_id << 2], payload].concat();
    let counted = |type_id, bytes: &[u8]| {
        primitive(type_id, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
    };
    match variant.node() {
        Node::Null => primitive(0, &[]),
        Node::Boolean(it) => primitive(if it { 1 } else { 2 }, &[]),
        Node::Integer(it) => {
            let fits =
                [i8::try_from(it).is_ok(), i16::try_from(it).is_ok(), i32::try_from(it).is_ok()];
            let size = fits.iter().position(|it| *it).unwrap_or(fits.len());
            primitive(3 + size as u8, &it.to_le_bytes()[..1 << size])
        }
        Node::Double(it) => primitive(7, &it.to_le_bytes()),
        Node::Decimal(unscaled, scale) => {
            let digits = (unscaled.unsigned_abs().max(1).ilog10() + 1).max(scale as u32);
            let size = u8::from(digits > 9) + u8::from(digits > 18);
            primitive(8 + size, &[&[scale as u8], &unscaled.to_le_bytes()[..4 << size]].concat())
        }
        Node::Date(it) => primitive(11, &it.to_le_bytes()),
        Node::Instant(it) => primitive(12, &it.to_le_bytes()),
        Node::LocalTime(it) => primitive(13, &it.to_le_bytes()),
        Node::Float(it) => primitive(14, &it.to_le_bytes()),
        Node::Bytes(it) => counted(15, it),
        Node::Text(it) if it.len() < 64 => {
            [&[(it.len() as u8) << 2 | SHORT_TEXT], it.as_bytes()].concat()
        }
        Node::Text(it) => counted(16, it.as_bytes()),
        Node::Array(parts) => {
            container(None, &Vec::from_iter(parts.elements().map(|it| value(it, keys))))
        }
        Node::Object(parts) => {
            let member = |(key, it)| (keys.insert_full(key).0, value(it, keys));
            let (ids, values): (Vec<_>, Vec<_>) = parts.members().map(member).unzip();
            container(Some(&ids), &values)
        }
    }
}

/// An array, or with the ids of its keys an object.
fn container(ids: Option<&[usize]>, parts: &[Vec<u8>]) -> Vec<u8> {
    let (is_large, width) = (parts.len() > 255, width_of(parts.iter().map(Vec::len).sum()));
    let id_width = width_of(ids.into_iter().flatten().copied().max().unwrap_or(0));
    let mut out = vec![match ids {
        Some(_) => u8::from(is_large) << 6 | (id_width - 1) << 4 | (width - 1) << 2 | OBJECT,
        None => u8::from(is_large) << 4 | (width - 1) << 2 | ARRAY,
    }];
    put(&mut out, parts.len(), if is_large { 4 } else { 1 });
    ids.into_iter().flatten().for_each(|id| put(&mut out, *id, id_width));
    put_parts(&mut out, parts, width);
    out
}
