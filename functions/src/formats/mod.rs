//! Values as JSON, CSV and XML.
//!
//! - `json`, `csv` and `xml`: the functions of each format.
//!   Those whose names start with `#` are for DataFrames' files, and no query calls them.
//! - `records`: what `from_json` and its kin share. `cells`: parsed values.
//! - `columns`: building arrays of them. `search`: finding bytes quickly.
//! - `printing`: what `to_json` and its kin share.
//! - `times`: dates and timestamps by the options' patterns. `options`: a call's map of options.

mod cells;
mod columns;
mod csv;
mod json;
mod options;
mod printing;
mod records;
mod search;
#[cfg(test)]
mod tests;
mod times;
mod xml;

use datafusion::common::{Result, plan_err};

pub use self::records::on_malformed_records;
use crate::binding::{Call, Registry, Value};
use crate::types::STRING;

pub(crate) fn register(registry: &mut Registry) {
    json::register(registry);
    csv::register(registry);
    xml::register(registry);
}

/// These functions take no other type for a string, whether ANSI mode is on or off.
fn string(call: &Call, value: Value) -> Result<Value> {
    match value.data_type == STRING || value.data_type.is_null() {
        true => call.cast(value, &STRING),
        false => call.wrong_type(&value, "a string"),
    }
}

fn constant_string(call: &Call, value: &Value) -> Result<String> {
    match call.constant(value)?.try_as_str().flatten() {
        Some(text) => Ok(text.to_owned()),
        None => plan_err!("{} needs a string, and {:.100} is none", call.name, value.name),
    }
}

/// A field's name as an inferred schema spells it.
fn identifier(name: &str) -> String {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        && !name.starts_with(|it: char| it.is_ascii_digit());
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}
