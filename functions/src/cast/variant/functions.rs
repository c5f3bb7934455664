//! The functions that make and read variants.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::columns::{argument_at, build};
use super::encoding::Variant;
use super::paths::{PathCache, follow};
use super::printing::json;
use super::{Schema, argument, exactly, packing, parsing, strictness, unpacking, variant_at};
use crate::Condition;
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::types::{self, BOOLEAN, STRING};
use crate::zone::Rules;

pub(super) fn register(registry: &mut Registry) {
    registry.function("parse_json try_parse_json", |call| {
        let [text] = call.take()?;
        strictness(call).kernel("parse_json", [exactly(call, text, &STRING)?], types::variant())
    });
    registry.kernel("parse_json", parse_json);
    registry.function("to_variant_object", bind_object);
    registry.kernel("to_variant_object", |input| packing::pack(&input.array(0)?));
    registry.function("variant_get try_variant_get", bind_get);
    registry.function(":", bind_path);
    registry.kernel("variant_get", get);

    registry.function("is_variant_null is_valid_variant", |call| bind_unary(call, BOOLEAN));
    registry.function("schema_of_variant", |call| bind_unary(call, STRING));
    registry.kernel("is_variant_null", |input| {
        input.build(|row| argument_at(input, 0, row).is_some_and(Variant::is_null))
    });
    // Only a table could supply one that is malformed.
    registry.kernel("is_valid_variant", |input| {
        input.build(|row| argument_at(input, 0, row).map(|_| true))
    });
    registry.kernel("schema_of_variant", |input| {
        input.build(|row| {
            let mut schema = Schema::default();
            schema.add(argument_at(input, 0, row)?);
            Some(schema.name())
        })
    });
}

/// Each variant as Spark shows it in a result or within a nested value: as JSON, in UTC.
pub(crate) fn shown(input: &Input, values: &ArrayRef) -> Result<ArrayRef> {
    input.over(values, &STRING).build(|row| variant_at(values, row).map(|it| json(it, Rules::UTC)))
}

fn bind_unary(call: &mut Call, result: DataType) -> Result<Value> {
    let [variant] = call.take()?;
    call.kernel(call.name, [argument(call, variant)?], result)
}

fn parse_json(input: &Input) -> Result<ArrayRef> {
    let texts = input.column::<&str>(0)?;
    build(input.rows, |row, out| match texts.get(row) {
        Some(text) if parsing::parse(text, out).is_none() => {
            out.clear();
            input.tolerate(RowError::Always(format!(
                "'{text:.100}' is not valid JSON, or has a key twice; try_parse_json gives NULL for it"
            )).of(Condition::MalformedRecord))
        }
        _ => Ok(()),
    })
}

fn bind_object(call: &mut Call) -> Result<Value> {
    let [value] = call.take()?;
    let own = &value.data_type;
    if !own.is_nested() || types::is_variant(own) || !packing::allows(own, true) {
        let wanted = "a struct, an array or a map of string keys, with no interval, time or void";
        return call.wrong_type(&value, wanted);
    }
    call.kernel("to_variant_object", [value], types::variant())
}

fn bind_get(call: &mut Call) -> Result<Value> {
    call.expect_count(2..=3)?;
    call.argument_names.truncate(2);
    let to = match call.arguments.split_off(2).pop() {
        None => types::variant(),
        Some(named) => match call.constant(&named)?.try_as_str().flatten() {
            Some(name) => types::canonical(&(call.parse_type)(name)?),
            None => return call.wrong_type(&named, "the name of a type"),
        },
    };
    if !unpacking::allows(&to) {
        return plan_err!("VARIANT cannot be cast to {}", types::sql_name(&to));
    }
    let [variant, path] = call.take()?;
    let arguments = [argument(call, variant)?, exactly(call, path, &STRING)?];
    strictness(call).kernel("variant_get", arguments, to)
}

/// `v:a.b[0]`. After the variant and the path comes the path's last key, if it has one.
fn bind_path(call: &mut Call) -> Result<Value> {
    call.expect_count(2..=3)?;
    let alias = call.arguments.split_off(2).pop().map(|key| format!(" AS {}", key.name));
    let [variant, path] = call.take()?;
    if !types::is_variant(&variant.data_type) {
        let (name, given) = (&variant.name, variant.type_name());
        return plan_err!("a path after `:` needs a VARIANT, and {name:.100} is {given}");
    }
    let found = call.call("variant_get", [variant, path])?;
    let name = format!("{}{}", found.name, alias.unwrap_or_default());
    Ok(found.named(name))
}

fn get(input: &Input) -> Result<ArrayRef> {
    let (paths, mut cache) = (input.column::<&str>(1)?, PathCache::default());
    let found = (0..input.rows).map(|row| match argument_at(input, 0, row).zip(paths.get(row)) {
        Some((variant, path)) => Ok(follow(variant, cache.parse(path)?)),
        None => Ok(None),
    });
    unpacking::unpack(input, &found.collect::<Result<Vec<_>>>()?, input.result)
}
