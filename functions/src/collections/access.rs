//! A struct's field, an array's element, a map's value, and their sizes.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};
use datafusion::common::{Result, plan_err};
use datafusion::functions::core::get_field;
use datafusion::prelude::lit;

use super::lists::{Lists, field_of, pick_each};
use super::{arguments, order};
use crate::Condition;
use crate::binding::{Call, Input, Kind, Mode, Registry, Value};
use crate::raise;
use crate::types::{self, INT, array_of, element_of, entry_of, fields_of, map_of};

pub(super) fn register(registry: &mut Registry) {
    registry.of_kind(Kind::Scalar, "[]", subscript);
    registry.function("element_at try_element_at", element_at);
    registry.function("get", |call| {
        let [array, index] = call.take()?;
        let (array, element) = arguments::array(call, array)?;
        let index = arguments::index(call, call.coerce(index, &INT)?)?;
        call.in_mode(Mode::Legacy).kernel("array_item", [array, index], element)
    });
    registry.function("size cardinality", |call| {
        let [mut value] = call.take()?;
        if entry_of(&value.data_type).is_none() {
            value = arguments::array(call, value)?.0;
        }
        let size = call.kernel("size", [value], INT)?;
        if call.is_ansi() { Ok(size) } else { call.call("coalesce", [size, Value::literal(-1)]) }
    });
    registry.function("array_size", |call| {
        let [array] = call.take()?;
        call.kernel("size", [arguments::array(call, array)?.0], INT)
    });
    registry.kernel("size", |input| {
        let lists = Lists::argument(input, 0)?;
        input.build(|row| lists.get(row).map(|it| it.len() as i32))
    });
    registry.kernel("struct_field", |input| field_of(&input.array(0)?, position(input)?));
    registry.kernel("array_field", |input| {
        let lists = Lists::argument(input, 0)?;
        lists.all(input.rows)?.arrays(&lists.field(position(input)?)?)
    });
    registry.kernel("array_item", |input| element(input, false));
    registry.kernel("element_at", |input| element(input, true));
    registry.kernel("map_value", map_value);
}

/// Both `a[key]` and `a.key`.
fn subscript(call: &mut Call) -> Result<Value> {
    let [mut value, key] = call.take()?;
    if fields_of(&value.data_type).is_none() {
        value = call.canonical(value)?;
    }
    let key = call.canonical(key)?;
    let text = key.expr.as_literal().and_then(|it| it.try_as_str()).flatten();
    let name = format!("{}[{}]", value.name, key.name);
    let data_type = value.data_type.clone();
    match (fields_of(&data_type), element_of(&data_type), text) {
        (Some(fields), _, Some(text)) => {
            let position = find_field(&value, fields, text)?;
            Ok(struct_field(call, value, fields, position)?.named(text))
        }
        (Some(_), ..) => plan_err!(
            "a field of the struct {:.100} is chosen by a string literal, and {:.100} is none",
            value.name,
            key.name
        ),
        (_, Some(element @ DataType::Struct(fields)), Some(text))
            if fields_of(element).is_some() =>
        {
            let position = find_field(&value, fields, text)?;
            Ok(array_field(call, value, fields, position)?.named(text))
        }
        (_, Some(element), _) => {
            let index = arguments::index(call, key)?;
            Ok(call.kernel("array_item", [value, index], element.clone())?.named(name))
        }
        _ => match entry_of(&data_type) {
            Some((key_type, item)) => {
                let key = call.coerce(key, key_type)?;
                Ok(call.kernel("map_value", [value, key], item.clone())?.named(name))
            }
            None => raise!(
                NoFields,
                "{name:.100} needs a struct, an array or a map, and {:.100} is {}",
                value.name,
                value.type_name()
            ),
        },
    }
}

fn find_field(value: &Value, fields: &Fields, name: &str) -> Result<usize> {
    let wanted = name.to_lowercase();
    let mut found = (0..fields.len()).filter(|it| fields[*it].name().to_lowercase() == wanted);
    match (found.next(), found.next()) {
        (Some(position), None) => Ok(position),
        (Some(_), Some(_)) => plan_err!("{:.100} has several fields named {name}", value.name),
        (None, _) => {
            let names = Vec::from_iter(fields.iter().map(|it| it.name().as_str())).join(", ");
            raise!(
                UnknownField,
                "{:.100} has no field {name}; its fields are {names:.500}",
                value.name
            )
        }
    }
}

fn struct_field(call: &Call, value: Value, fields: &Fields, position: usize) -> Result<Value> {
    let (name, data_type) = (fields[position].name(), fields[position].data_type().clone());
    if name.is_empty() || value.expr.as_literal().is_some() {
        return call.kernel("struct_field", [value, Value::literal(position as i32)], data_type);
    }
    // A Parquet scan knows this function: it reads only the one field, and skips files by it.
    Ok(Value::new(get_field().call(vec![value.expr, lit(name)]), data_type))
}

/// One field of each struct in an array.
pub(super) fn array_field(
    call: &Call,
    array: Value,
    fields: &Fields,
    position: usize,
) -> Result<Value> {
    let result = array_of(fields[position].data_type().clone());
    call.kernel("array_field", [array, Value::literal(position as i32)], result)
}

fn position(input: &Input) -> Result<usize> {
    Ok(input.column::<i32>(1)?.get(0).unwrap_or_default() as usize)
}

fn element_at(call: &mut Call) -> Result<Value> {
    let [value, key] = call.take()?;
    if let Some((key_type, item)) = entry_of(&value.data_type) {
        let (common, item) =
            (arguments::common_element(call, key_type, &key.data_type)?, item.clone());
        let map = call.cast(value, &map_of(common.clone(), item.clone()))?;
        return call.kernel("map_value", [map, call.cast(key, &common)?], item);
    }
    let Some(element) = types::element_of(&value.data_type).cloned() else {
        return call.wrong_type(&value, "an array or a map");
    };
    // The index 0 fails even `try_element_at`.
    let mode = if call.name == "try_element_at" { Mode::Legacy } else { call.mode };
    call.in_mode(mode).kernel("element_at", [value, arguments::index(call, key)?], element)
}

/// If it counts from 1, a negative index counts from the end.
fn element(input: &Input, counts_from_one: bool) -> Result<ArrayRef> {
    let (lists, indices) = (Lists::argument(input, 0)?, input.column::<i64>(1)?);
    let mut failure = None;
    let elements = pick_each(input.rows, &lists.values, |row| {
        let (range, index) = (lists.get(row)?, indices.get(row)?);
        let length = range.len() as i64;
        let offset = match (counts_from_one, index) {
            (false, _) => index,
            (true, 0..) => index - 1,
            (true, _) => length + index,
        };
        if (0..length).contains(&offset) {
            return Some(range.start + offset as usize);
        } else if input.mode == Mode::Ansi || counts_from_one && index == 0 {
            failure.get_or_insert((index, length));
        }
        None
    })?;
    let (first, way_out, condition) = match counts_from_one {
        true => (1, "try_element_at", Condition::InvalidElementIndex),
        false => (0, "get", Condition::InvalidIndex),
    };
    match failure {
        None => Ok(elements),
        Some((0, _)) if counts_from_one => {
            raise!(IndexOfZero, "there is no index 0: the first element is 1, and the last is -1")
        }
        Some((index, length)) => Err(condition.error(format!(
            "the index {index} is outside an array of {length} elements, the first of which is \
             {first}; use {way_out} to get NULL instead"
        ))),
    }
}

fn map_value(input: &Input) -> Result<ArrayRef> {
    let (maps, wanted) = (Lists::argument(input, 0)?, Lists::singletons(input, 1));
    let compare = order::comparator(&maps.field(0)?, &wanted.values)?;
    pick_each(input.rows, &maps.field(1)?, |row| {
        let key = wanted.first(row)?;
        maps.get(row)?.find(|index| compare(*index, key).is_eq())
    })
}
