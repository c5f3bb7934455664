//! Functions on arrays, maps and structs.
//!
//! Kernels work on the positions of elements, so that one serves every type of element.
//!
//! - `lambdas`: higher-order functions. `primitives` and `rounds`: how they apply a lambda.
//! - `generators`: `explode` and the others that give rows.
//! - `access`: fields, elements and sizes. `search`: one value from an array.
//! - `maps`: making maps and taking them apart. `sets`: arrays as sets.
//! - `vectors`: norms and distances of arrays of floats.
//! - `editing`: an array changed. `constructors`: new structs and arrays.
//! - `progressions`: `sequence`. `time_windows`: the spans of time that hold an instant.
//! - `arguments`: what binders share. `lists` and `order`: what kernels share.

mod access;
mod arguments;
mod constructors;
mod editing;
mod generators;
mod lambdas;
mod lists;
mod maps;
mod order;
mod primitives;
mod progressions;
mod rounds;
mod search;
mod sets;
mod time_windows;
mod vectors;

use datafusion::execution::SessionStateBuilder;

pub(crate) use self::lists::{Lists, arrays_of};
use self::primitives::Primitive;
pub(crate) use self::vectors::{Vectors, arrays_of_floats, vector};
use crate::binding::Registry;

pub(crate) fn register(registry: &mut Registry) {
    access::register(registry);
    constructors::register(registry);
    editing::register(registry);
    generators::register(registry);
    lambdas::register(registry);
    maps::register(registry);
    progressions::register(registry);
    search::register(registry);
    sets::register(registry);
    time_windows::register(registry);
    vectors::register(registry);
}

/// Adds the higher-order functions, which workers find by name.
pub(crate) fn add_to_session(session: &mut SessionStateBuilder) {
    let functions = Primitive::ALL.map(Primitive::function);
    session.higher_order_functions().get_or_insert_default().extend(functions);
}
