//! The functions of JSON.
//!
//! - `reading`: `from_json`. `writing`: `to_json`. `inference`: `schema_of_json`.
//! - `file_schema`: the names and types of a file's columns.
//! - `paths`: `get_json_object`. `members`: the functions of the outermost object or array.
//! - `copying`: a parsed value as JSON again.
//! - `direct`: the quick way of `from_json`. `strict`, `keys`: its parser, for standard JSON alone.
//! - `tokens`: the lenient parser. `strings`: the escapes of a string.

mod copying;
mod direct;
mod file_schema;
mod inference;
mod keys;
mod members;
mod paths;
mod reading;
mod strict;
mod strings;
#[cfg(test)]
mod tests;
mod tokens;
mod writing;

use crate::binding::Registry;

pub(super) fn register(registry: &mut Registry) {
    reading::register(registry);
    writing::register(registry);
    file_schema::register(registry);
    inference::register(registry);
    paths::register(registry);
    members::register(registry);
}
