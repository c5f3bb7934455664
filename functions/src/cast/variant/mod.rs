//! Spark's `VARIANT`: a value of any shape, which carries its own type.
//!
//! - `functions`: those that make and read variants. `editing`: those that change one.
//! - `packing`: typed values as variants. `unpacking`: variants as typed values.
//! - `parsing`: from JSON. `printing`: to JSON. `schemas`: the type that describes variants.
//! - `exporting`: the bytes that a client receives.
//! - `paths`: a place within a variant. `columns`: variants in Arrow. `encoding`: the bytes of one.

mod columns;
mod editing;
mod encoding;
mod exporting;
mod functions;
mod packing;
mod parsing;
mod paths;
mod printing;
mod schemas;
#[cfg(test)]
mod tests;
mod unpacking;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;

pub(crate) use self::columns::variant_at;
pub(crate) use self::encoding::Variant;
pub use self::exporting::exported_type;
pub(crate) use self::functions::shown;
pub(crate) use self::printing::write_json;
pub(crate) use self::schemas::Schema;
use crate::binding::{Call, Context, Input, Mode, Registry, Value};
use crate::types::{self, BINARY, BOOLEAN, STRING, is_variant};

pub(crate) fn register(registry: &mut Registry) {
    functions::register(registry);
    editing::register(registry);
    exporting::register(registry);
}

impl Context {
    /// Whether the type is `VARIANT`, or has one at any depth. Such a value cannot leave a query.
    pub fn holds_variant(&self, data_type: &DataType) -> bool {
        types::contains(data_type, &is_variant)
    }
}

/// Both types are canonical, and at least one is `VARIANT`.
pub(crate) fn allows_cast(from: &DataType, to: &DataType) -> bool {
    match is_variant(from) {
        true => unpacking::allows(to),
        false => from.is_null() || packing::allows(from, false),
    }
}

/// A cast that [`allows_cast`] allows. A value that does not fit fails even with ANSI mode off.
pub(crate) fn cast(input: &Input, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if is_variant(to) {
        return packing::pack(values);
    }
    let variants = Vec::from_iter((0..values.len()).map(|row| variant_at(values, row)));
    unpacking::unpack(input, &variants, to)
}

/// An argument that must be a variant.
pub(crate) fn argument(call: &Call, value: Value) -> Result<Value> {
    exactly(call, value, &types::variant())
}

/// These functions cast no argument but a bare NULL.
fn exactly(call: &Call, value: Value, wanted: &DataType) -> Result<Value> {
    match value.data_type == *wanted || value.data_type.is_null() {
        true => call.cast(value, wanted),
        false => call.wrong_type(&value, &format!("a {}", types::sql_name(wanted))),
    }
}

/// The context for the call's kernel. Only a `try_` form makes NULL of an error.
fn strictness(call: &Call) -> Context {
    call.in_mode(if call.name.starts_with("try_") { Mode::Try } else { Mode::Ansi })
}

/// The types without parts that a variant can hold.
fn is_scalar(data_type: &DataType) -> bool {
    matches!(*data_type, BOOLEAN | STRING | BINARY | DataType::Decimal128(_, 0..))
        || data_type.is_integer()
        || data_type.is_floating()
        || types::is_datetime(data_type)
}
