//! Spark's types, casts, operators and functions.
//!
//! A front end makes a [`Value`] of each column and literal, and combines them with
//! [`Context::call`]. Each function's *binder* checks its arguments, casts them as Spark would, and
//! gives an expression that DataFusion need not coerce. Most such expressions call a *kernel*,
//! which is a plain function over Arrow arrays.
//!
//! Imports only DataFusion and Arrow. A module imports only those listed after it.
//!
//! - `catalog`: every family's functions, and DataFusion's own under the names that are left.
//! - `frames`: what only DataFrames call.
//! - The families: `aggregates`, `formats` (JSON, CSV and XML), `collections`, `strings`, `datetime`,
//!   `numeric`, `conditionals` and `predicates`.
//! - `cast`: explicit casts, and the type `VARIANT`, which is mostly casts.
//! - `or_else`: a `coalesce` that computes no more than it needs.
//! - `packs`: several columns that travel through a plan as one.
//! - `binding`: what binders and kernels are written with.
//! - `coercion`: the type that values take where they meet.
//! - `time_text`: dates, timestamps and intervals as text. `json_text`: a string as JSON.
//! - `nullability`: where a value may hold NULL.
//! - `types`: Spark's types, as Arrow's. `zone`: a time zone. `calendar`: days, months and years.
//! - `rewrite`: changing a plan's expressions. `conditions`: Spark's names for errors.

mod aggregates;
mod binding;
mod calendar;
mod cast;
mod catalog;
mod coercion;
mod collections;
mod conditionals;
mod conditions;
mod datetime;
mod formats;
mod frames;
mod json_text;
mod nullability;
mod numeric;
mod or_else;
pub mod packs;
mod predicates;
mod rewrite;
mod strings;
mod time_text;
pub mod types;
mod zone;

pub use aggregates::{
    Ends, Running, WIDE_SUM, add_doubles_in_order, distinct_count, distinct_count_takes,
    running_fold,
};
pub use binding::{
    Context, Frame, FrameBound, Generator, KernelSettings, Kind, Mode, Modifiers, SortKey, Value,
    Window, are_equivalent, describe_kernel,
};
pub use cast::variant::exported_type;
pub use catalog::{context, is_built_in, register, restore_kernel};
pub use conditions::{Condition, ExceptionClass, Raised};
pub use formats::on_malformed_records;
pub use nullability::Nullability;
pub use numeric::Sequences;
pub use rewrite::map_parts;
pub use zone::Zone;
