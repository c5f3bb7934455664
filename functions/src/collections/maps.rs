//! Making maps, and taking them apart. No key may be NULL, or come twice in one map.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, internal_err, plan_err};

use super::constructors::{result_element, structs_of};
use super::lists::{Gathered, Lists, gather, pick, pick_each};
use super::sets::Elements;
use super::{arguments, order};
use crate::binding::{Call, Input, Registry, Value};
use crate::raise;
use crate::types::{self, STRING, array_of, element_of, fields_of, map_of, struct_of};

pub(super) fn register(registry: &mut Registry) {
    registry.function("map", map);
    registry.function("map_from_arrays", |call| {
        let [keys, values] = call.take()?;
        let (keys, values) = (arguments::array(call, keys)?, arguments::array(call, values)?);
        let kernel = if call.last_value_wins { "last_of_arrays" } else { "map_from_arrays" };
        call.kernel(kernel, [keys.0, values.0], map_type(keys.1, values.1)?)
    });
    registry.kernel("map_from_arrays", |input| from_arrays(input, checked_maps));
    registry.kernel("last_of_arrays", |input| from_arrays(input, with_last_values));
    registry.function("map_from_entries", |call| {
        let [entries] = call.take()?;
        let result = match element_of(&entries.data_type).and_then(fields_of).map(|it| &it[..]) {
            Some([key, value]) => map_type(key.data_type().clone(), value.data_type().clone())?,
            _ => return call.wrong_type(&entries, "an array of structs that have two fields"),
        };
        call.kernel(entries_kernel(call), [entries], result)
    });
    registry.function("map_concat", |call| {
        let maps = call.take_all().into_iter().map(|it| Ok(arguments::map(call, it)?.0));
        let maps = call.unify(maps.collect::<Result<_>>()?)?;
        let result = maps.first().map_or(map_of(STRING, STRING), |it| it.data_type.clone());
        call.kernel(entries_kernel(call), maps, result)
    });
    registry.kernel("map_from_entries", |input| from_entries(input, checked_maps));
    registry.kernel("last_of_entries", |input| from_entries(input, with_last_values));
    registry.function("map_keys map_values map_entries", |call| {
        let [map] = call.take()?;
        let (map, key, value) = arguments::map(call, map)?;
        match call.name {
            "map_keys" => call.kernel("array_field", [map, Value::literal(0)], array_of(key)),
            "map_values" => call.kernel("array_field", [map, Value::literal(1)], array_of(value)),
            _ => call.kernel("map_entries", [map], array_of(entry_type(key, value))),
        }
    });
    registry.kernel("map_entries", |input| {
        let maps = Lists::argument(input, 0)?;
        let (columns, count) = (maps.values.as_struct().columns().to_vec(), maps.values.len());
        maps.all(input.rows)?.arrays(&structs_of(result_element(input), columns, None, count)?)
    });
    registry.kernel("pair_to_entry", |input| {
        let (pairs, nulls) = (Lists::argument(input, 0)?, input.array(0)?.nulls().cloned());
        let part = |it| pick_each(input.rows, &pairs.values, |row| pairs.get(row)?.nth(it));
        structs_of(input.result, vec![part(0)?, part(1)?], nulls, input.rows)
    });
    registry.function("map_contains_key", |call| {
        let [map, key] = call.take()?;
        let keys = call.call("map_keys", [arguments::map(call, map)?.0])?;
        let arguments = arguments::array_and_element(call, keys, key)?;
        call.kernel("array_contains", arguments, types::BOOLEAN)
    });
}

fn entries_kernel(call: &Call) -> &'static str {
    if call.last_value_wins { "last_of_entries" } else { "map_from_entries" }
}

pub(super) fn entry_type(key: DataType, value: DataType) -> DataType {
    struct_of([("key", key), ("value", value)])
}

fn map_type(key: DataType, value: DataType) -> Result<DataType> {
    match types::is_incomparable(&key) {
        true => plan_err!(
            "a map's key cannot be {}, since it has a map or a variant",
            types::sql_name(&key)
        ),
        false => Ok(map_of(key, value)),
    }
}

fn map(call: &mut Call) -> Result<Value> {
    if call.arguments.len() % 2 == 1 {
        return plan_err!("map takes a key and a value for each entry");
    }
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    for (position, argument) in call.take_all().into_iter().enumerate() {
        if position % 2 == 0 { &mut keys } else { &mut values }.push(argument);
    }
    call.call("map_from_arrays", [call.call("array", keys)?, call.call("array", values)?])
}

/// Makes maps of a shape, from keys and values that have been picked already.
type Builder = fn(&Gathered, &ArrayRef, ArrayRef) -> Result<ArrayRef>;

fn from_arrays(input: &Input, build: Builder) -> Result<ArrayRef> {
    let (keys, values) = (Lists::argument(input, 0)?, Lists::argument(input, 1)?);
    let side = |lists: &Lists| {
        gather(input.rows, |row, picks| match (keys.get(row)?.len(), values.get(row)?.len()) {
            (keys, values) if keys == values => picks.extend(lists.get(row)?),
            (keys, values) => picks.fail(format!("there are {keys} keys for {values} values")),
        })
    };
    let shape = side(&keys)?;
    let values = side(&values)?.pick(&values.values)?;
    build(&shape, &shape.pick(&keys.values)?, values)
}

/// Its arguments are maps or arrays of entries. It is NULL if one of them, or an entry, is.
fn from_entries(input: &Input, build: Builder) -> Result<ArrayRef> {
    let mut all = Lists::arguments(input)?;
    if all.is_empty() {
        let shape = gather(input.rows, |_, _| Some(()))?;
        return build(&shape, &new_empty_array(&STRING), new_empty_array(&STRING));
    }
    Lists::pool(&mut all)?;
    let shape = gather(input.rows, |row, picks| {
        all.iter().try_for_each(|lists| {
            let is_whole = lists.get(row)?.all(|index| lists.has_value(index));
            picks.extend(lists.get(row).filter(|_| is_whole)?)
        })
    })?;
    build(&shape, &shape.pick(&all[0].field(0)?)?, shape.pick(&all[0].field(1)?)?)
}

/// A key that comes several times has its first place and its last value.
fn with_last_values(shape: &Gathered, keys: &ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let bytes = order::keys(&order::normalized(keys)?)?;
    let (mut seen, mut lasts, ranges) =
        (Elements::new(&bytes), Vec::new(), Vec::from_iter(shape.ranges()));
    let firsts = gather(ranges.len(), |row, picks| {
        seen.clear();
        picks.extend(ranges[row].clone().filter(|index| seen.insert(*index)))?;
        // Each index has taken the place of the earlier ones of its key.
        lasts.extend(picks.of_row().iter().map(|it| seen.find(*it as usize).map(|it| it as u32)));
        shape.nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(())
    })?;
    checked_maps(&firsts, &firsts.pick(keys)?, pick(&values, &lasts.into())?)
}

fn checked_maps(shape: &Gathered, keys: &ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    if keys.logical_null_count() > 0 {
        return raise!(NullMapKey, "a map's key is NULL; leave such entries out");
    }
    let keys = order::normalized(keys)?;
    let bytes = order::keys(&keys)?;
    let mut seen = Elements::new(&bytes);
    for mut entries in shape.ranges().filter(|it| it.len() > 1) {
        seen.clear();
        if let Some(repeated) = entries.find(|index| !seen.insert(*index)) {
            let key = array_value_to_string(&keys, repeated)?;
            return raise!(
                DuplicatedMapKey,
                "a map has the key {key:.100} twice; keep only one of the entries"
            );
        }
    }
    maps_of(shape.offsets.clone(), keys, values, shape.nulls.clone())
}

pub(crate) fn maps_of(
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::Map(field, _) = map_of(keys.data_type().clone(), values.data_type().clone())
    else {
        return internal_err!("a map has another type");
    };
    let count = keys.len();
    let entries = structs_of(field.data_type(), vec![keys, values], None, count)?;
    Ok(Arc::new(MapArray::try_new(field, offsets, entries.as_struct().clone(), nulls, false)?))
}
