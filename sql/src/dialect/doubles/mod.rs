//! Wherever a float meets a decimal, both become doubles, as in Spark. DataFusion would cast the
//! float to `decimal(30, 15)`, which changes it. So the casts are added before it coerces types.
//!
//! - `expressions`: the operands that meet in one expression.
//! - `plans`: the columns that meet in a join, a set operation or `VALUES`, and the new types that
//!   follow for the rest of the plan.
//! - `statements`: what must be done before DataFusion's SQL planner decides on a type.

mod expressions;
mod plans;
mod statements;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields};
use indexmap::IndexSet;

pub(crate) use self::expressions::decimals_to_doubles;
pub(super) use self::plans::settle;
pub(super) use self::statements::{EarlyConversion, mark, marker};

/// The type that each of `types` takes when they all meet.
fn meet(types: &[DataType]) -> Vec<DataType> {
    let distinct: IndexSet<_> = types.iter().collect();
    let meet_all =
        |own: &DataType| distinct.iter().fold(own.clone(), |it, other| beside(&it, other));
    types.iter().map(meet_all).collect()
}

/// `own`, with a double in each place where one type has a float and the other a decimal. A list
/// also meets a value of its elements' type, and a map one of its keys' type.
fn beside(own: &DataType, other: &DataType) -> DataType {
    use DataType::{
        Dictionary, FixedSizeList, Float64, LargeList, LargeListView, List, ListView, Map, Struct,
    };
    let field_beside = |field: &FieldRef, other: &DataType| {
        Arc::new(field.as_ref().clone().with_data_type(beside(field.data_type(), other)))
    };
    match (own, other) {
        (_, Dictionary(_, values)) => beside(own, values),
        (_, List(it) | LargeList(it) | ListView(it) | LargeListView(it) | FixedSizeList(it, _)) => {
            beside(own, it.data_type())
        }
        (Dictionary(_, values), _) => match beside(values, other) {
            unchanged if unchanged == **values => own.clone(),
            changed => changed,
        },
        (List(element), _) => List(field_beside(element, other)),
        (LargeList(element), _) => LargeList(field_beside(element, other)),
        (ListView(element), _) => ListView(field_beside(element, other)),
        (LargeListView(element), _) => LargeListView(field_beside(element, other)),
        (FixedSizeList(element, size), _) => FixedSizeList(field_beside(element, other), *size),
        (Struct(fields), Struct(others)) if fields.len() == others.len() => {
            let pairs = fields.iter().zip(in_order_of(fields, others));
            Struct(pairs.map(|(field, other)| field_beside(field, other.data_type())).collect())
        }
        (Map(entries, sorted), Map(others, _)) => {
            Map(field_beside(entries, others.data_type()), *sorted)
        }
        (Map(entries, sorted), key) => {
            let Struct(entry) = entries.data_type() else { return own.clone() };
            let entry = Struct([field_beside(&entry[0], key), entry[1].clone()].into());
            Map(Arc::new(entries.as_ref().clone().with_data_type(entry)), *sorted)
        }
        (_, Map(entries, _)) => match entries.data_type() {
            Struct(entry) => beside(own, entry[0].data_type()),
            _ => own.clone(),
        },
        _ if own.is_floating() && other.is_decimal() => Float64,
        _ if own.is_decimal() && other.is_floating() => Float64,
        _ => own.clone(),
    }
}

/// DataFusion pairs the fields of two structs by name if both have the same names, else by position.
fn in_order_of<'a>(fields: &Fields, others: &'a Fields) -> Vec<&'a FieldRef> {
    let by_name: Option<_> = fields.iter().map(|it| Some(others.find(it.name())?.1)).collect();
    by_name.unwrap_or_else(|| others.iter().collect())
}

fn has_decimal(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_decimal(field.data_type())),
        DataType::Dictionary(_, values) => has_decimal(values),
        DataType::List(inner)
        | DataType::LargeList(inner)
        | DataType::ListView(inner)
        | DataType::LargeListView(inner)
        | DataType::FixedSizeList(inner, _)
        | DataType::Map(inner, _) => has_decimal(inner.data_type()),
        other => other.is_decimal(),
    }
}
