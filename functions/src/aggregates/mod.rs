//! Aggregates and window functions. Most are a fast aggregate of DataFusion's, or a `Fold`, with
//! kernels before and after it.
//!
//! - `sums`: counts, sums and averages. `wide_sum`: the exact sum of long decimals.
//! - `in_order`: totals of doubles that round as Spark's do.
//! - `choices`: aggregates that give one of their values. `logic`: those of booleans and bits.
//! - `lists`: aggregates that keep all their values. `top`: those with the best keys.
//! - `statistics`: variances, correlations and regressions.
//! - `percentiles`: exact ones. `quantile_summary`: approximate ones.
//! - `distinct_count`: the number of distinct values. `cardinality`: their approximate number.
//! - `sketches`: summaries that can be stored, and combined later.
//! - `histogram`: approximate bins. `bitmaps`: sets of bits. `vectors`: arrays of floats.
//! - `variant_schema`: the type that describes a group's variants.
//! - `counters`: the growth of a counter from row to row.
//! - `windows`: ranks, and the values of other rows. `inherited`: what only DataFusion has.
//! - `clauses`: a call with its `DISTINCT`, `FILTER` and order. `over`: its window and frame.
//! - `fold`: an aggregate of our own. `accumulators`: how DataFusion runs one. `running`: how
//!   a window does.
//! - `bytes`: values of any type as bytes that compare as the values do.
//! - `sorted_maps`: one order for the entries of equal maps.

mod accumulators;
mod bitmaps;
mod bytes;
mod cardinality;
mod choices;
mod clauses;
mod counters;
mod distinct_count;
mod fold;
mod histogram;
mod in_order;
mod inherited;
mod lists;
mod logic;
mod over;
mod percentiles;
mod quantile_summary;
mod running;
mod sketches;
mod sorted_maps;
mod statistics;
mod sums;
mod top;
mod variant_schema;
mod vectors;
mod wide_sum;
mod windows;

use datafusion::execution::SessionStateBuilder;

pub use self::distinct_count::{distinct_count, distinct_count_takes};
pub use self::fold::running_fold;
pub use self::in_order::add_doubles_in_order;
pub use self::running::{Ends, Running};
pub use self::wide_sum::WIDE_SUM;
use crate::binding::Registry;

pub(crate) fn register(registry: &mut Registry) {
    bytes::register(registry);
    sums::register(registry);
    choices::register(registry);
    top::register(registry);
    logic::register(registry);
    lists::register(registry);
    statistics::register(registry);
    percentiles::register(registry);
    cardinality::register(registry);
    histogram::register(registry);
    sketches::register(registry);
    bitmaps::register(registry);
    vectors::register(registry);
    variant_schema::register(registry);
    windows::register(registry);
    counters::register(registry);
    inherited::register(registry);
}

pub(crate) fn add_to_session(session: &mut SessionStateBuilder) {
    session.aggregate_functions().get_or_insert_default().extend([
        wide_sum::function(),
        distinct_count(),
        in_order::function(false),
        in_order::function(true),
        fold::function::<sums::DoubleSum>(),
        fold::function::<choices::First>(),
        fold::function::<choices::Last>(),
        fold::function::<choices::Greatest>(),
        fold::function::<choices::Commonest>(),
        fold::function::<top::Top>(),
        fold::function::<logic::Bits>(),
        fold::function::<lists::Collected>(),
        fold::function::<statistics::Moments>(),
        fold::function::<statistics::CoMoments>(),
        fold::function::<percentiles::Frequencies>(),
        fold::function::<quantile_summary::Summary>(),
        fold::function::<cardinality::Registers>(),
        fold::function::<histogram::Histogram>(),
        fold::function::<bitmaps::SetBits>(),
        fold::function::<bitmaps::Combined<false>>(),
        fold::function::<bitmaps::Combined<true>>(),
        fold::function::<variant_schema::Widest>(),
        fold::function::<vectors::Total<false>>(),
        fold::function::<vectors::Total<true>>(),
    ]);
    session.aggregate_functions().get_or_insert_default().extend(sketches::folds());
}
