//! The functions of XML.
//!
//! - `reading`: `from_xml`. `writing`: `to_xml`. `inference`: `schema_of_xml`.
//! - `paths`: `xpath` and its kin.
//! - `document`: the parsed text. `dialect`: how its names and texts become fields and values.

mod dialect;
mod document;
mod inference;
mod paths;
mod reading;
mod writing;

use crate::binding::Registry;

pub(super) fn register(registry: &mut Registry) {
    reading::register(registry);
    writing::register(registry);
    inference::register(registry);
    paths::register(registry);
}
