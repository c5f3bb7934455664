//! Every function: Spark's from each family, and DataFusion's own under the names that are left.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::ScalarUDF;

use crate::binding::{Context, KernelSettings, Kind, Registry};
use crate::{
    Zone, aggregates, cast, collections, conditionals, datetime, formats, frames, numeric,
    predicates, strings,
};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::new(cast::bind);
    predicates::register(&mut registry);
    conditionals::register(&mut registry);
    cast::register(&mut registry);
    numeric::register(&mut registry);
    datetime::register(&mut registry);
    strings::register(&mut registry);
    collections::register(&mut registry);
    formats::register(&mut registry);
    cast::variant::register(&mut registry);
    aggregates::register(&mut registry);
    frames::register(&mut registry);
    for function in SessionStateDefaults::default_scalar_functions() {
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        for name in names.filter(|name| !registry.has(name)).collect::<Vec<_>>() {
            let function = function.clone();
            registry.borrowed(Kind::Scalar, name, move |call| call.call_datafusion(&function));
        }
    }
    registry
});

/// A context in ANSI mode. `now` is in microseconds, and `parse_type` is the front end's.
pub fn context(zone: Zone, now: i64, parse_type: fn(&str) -> Result<DataType>) -> Context {
    Context::new(&REGISTRY, zone, now, parse_type)
}

/// Whether Spark has a function of this name, which is in lower case, and so have we.
pub fn is_built_in(name: &str) -> bool {
    // A front end resolves these itself.
    const OF_QUERIES: [&str; 5] =
        ["struct", "window", "grouping", "grouping_id", "input_file_name"];
    REGISTRY.is_sparks(name) || OF_QUERIES.contains(&name)
}

/// The kernel that [`describe_kernel`](crate::describe_kernel) has described.
pub fn restore_kernel(
    name: &str,
    settings: KernelSettings,
    result: DataType,
) -> Result<Arc<ScalarUDF>> {
    REGISTRY.restore_kernel(name, settings, result)
}

/// Adds the functions that a plan names and that are no kernels to a session that has DataFusion's.
pub fn register(session: &mut SessionStateBuilder) {
    aggregates::add_to_session(session);
    collections::add_to_session(session);
    session.scalar_functions().get_or_insert_default().extend(crate::packs::functions());
    session.higher_order_functions().get_or_insert_default().push(crate::or_else::function());
}
