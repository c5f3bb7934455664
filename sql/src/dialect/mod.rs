//! Where batchctl's SQL departs from DataFusion's defaults.
//!
//! - `parse`: scripts, parameters and the case of names.
//! - `aliases`: which words spell the result's columns.
//! - `bags`: `EXCEPT ALL` and `INTERSECT ALL`.
//! - `decimals`: arithmetic that fails if a result has too many digits, and exact casts.
//! - `dependencies`, `relations`: what DataFusion wrongly takes to be unique.
//! - `distant_times`: timestamps that nanoseconds cannot hold.
//! - `distinct`: DISTINCT aggregates that bear a hot key.
//! - `doubles`: a decimal that meets a float, or is compared with text, becomes a double.
//! - `fields`: the case of struct fields.
//! - `floats`: -0.0 equals 0.0, and NaN is the largest value.
//! - `grouping_sets`: Spark's ways to write them, and the keys that they repeat.
//! - `guards`: plans that a rule of the optimiser would get wrong.
//! - `layout`: the functions that sinks use.
//! - `marks`: how `grouping_sets` and `using` leave word for `relations`.
//! - `materialized`: CTEs that are computed once.
//! - `nested_order`: aggregates that compare structs or lists.
//! - `null_if`: `nullif` of values that are compared as doubles.
//! - `overflow`: integers that fail, and never wrap.
//! - `rewrite`: how a plan's expressions are changed.
//! - `round`: rounding a float by its decimal digits.
//! - `select_lists`: a query with no columns.
//! - `skipped`: clauses that DataFusion would pass over.
//! - `sliding`: aggregates of doubles over a frame that moves.
//! - `sorts`: when a subquery's order holds.
//! - `spark`: Spark's functions.
//! - `stand_in`: how an aggregate is given another type to work on.
//! - `sums`, `wide_sum`: sums that fail, and never wrap.
//! - `totals`: correlated subqueries that always have a row.
//! - `using`: the key of an outer join with `USING`.

mod aliases;
mod bags;
mod decimals;
mod dependencies;
mod distant_times;
pub(crate) mod distinct;
mod doubles;
mod fields;
mod floats;
mod grouping_sets;
mod guards;
pub(crate) mod layout;
mod marks;
mod materialized;
mod nested_order;
mod null_if;
mod overflow;
mod parse;
mod relations;
mod rewrite;
mod round;
mod select_lists;
mod skipped;
mod sliding;
mod sorts;
mod spark;
mod stand_in;
mod sums;
mod totals;
mod using;
mod wide_sum;

use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::prelude::SessionConfig;

pub(crate) use self::doubles::decimals_to_doubles;
pub(crate) use self::nested_order::order_by_bytes;
pub(crate) use self::parse::{Parsed, parse_expression, parse_query, parse_script, parse_type};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// DataFusion's rules, in its order.
pub(crate) fn rules() -> Vec<Rule> {
    Optimizer::new().rules.into_iter().map(dependencies::mend_first).map(guards::guard).collect()
}

static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new()
        // A task is one thread. Stages, not DataFusion, spread a plan.
        .with_target_partitions(1)
        .with_round_robin_repartition(false)
        .with_repartition_file_scans(false);
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.enable_subquery_sort_elimination = false; // See `sorts`.
    options.execution.enable_ansi_mode = true;
    options.execution.enable_file_stream_work_stealing = false;
    // Once a subquery has become a join, the logical plan may still say that its column is never
    // NULL while the physical one cannot tell. Tasks go by the physical one.
    options.execution.skip_physical_aggregate_schema_check = true;
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_relation_planners(vec![Arc::new(relations::MendRelations)])
        .with_optimizer_rules(rules())
        .with_analyzer_rule(Arc::new(overflow::CheckedArithmetic))
        .with_analyzer_rule(Arc::new(floats::NormalFloats))
        .with_analyzer_rule(Arc::new(totals::CorrelatedTotals))
        .with_analyzer_rule(Arc::new(bags::CountCopies))
        .with_analyzer_rule(Arc::new(dependencies::MendAnalysed));
    let planners = builder.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(fields::AnyCaseFields));
    planners.push(Arc::new(spark::UnorderedCollections));
    planners.insert(0, Arc::new(doubles::EarlyConversion));
    // Of two functions with one name the later stands, and that is to be DataFusion's.
    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.splice(0..0, spark::functions());
    scalars.extend(
        overflow::functions()
            .chain([crate::codec::clause_function(), crate::key_filter::placeholder()])
            .chain([
                decimals::function(),
                doubles::marker(),
                round::function(),
                null_if::function(),
            ])
            .chain(floats::functions())
            .chain(layout::functions())
            .chain(nested_order::functions()),
    );
    let aggregates = builder.aggregate_functions().get_or_insert_default();
    aggregates.extend(sliding::functions().chain([wide_sum::function()]));
    let mut state = builder.build();
    state.register_function_rewrite(Arc::new(distant_times::DistantTimes)).ok();
    for function in datafusion_spark::all_default_aggregate_functions() {
        if state.udaf(function.name()).is_err() {
            state.register_udaf(function).ok();
        }
    }
    state
});

/// The functions, rules and options that the coordinator and the workers share.
pub(crate) fn session() -> SessionStateBuilder {
    SessionStateBuilder::new_from_existing(SESSION.clone())
}

/// For a statement that DataFusion has just planned.
pub(crate) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    using::settle(plan).and_then(doubles::settle).and_then(sorts::drop_needless)
}

/// Makes sums exact, and their relatives over moving frames. It is for an optimised plan, since the
/// optimiser adds sums of its own.
pub(crate) fn widen_sums(plan: LogicalPlan) -> Result<LogicalPlan> {
    sums::widen(plan).and_then(floats::normalise_aggregates).and_then(sliding::never_subtract)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A copy of the session registers its functions again in any order, and a plan names a
    /// function to its workers by name. So two that share a name would be told apart by chance.
    #[test]
    fn no_two_functions_share_a_name() {
        let (scalars, aggregates) = (SESSION.scalar_functions(), SESSION.aggregate_functions());
        for function in scalars.values() {
            for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                assert!(scalars[name] == *function, "{name}");
            }
        }
        for function in aggregates.values() {
            for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                assert!(aggregates[name] == *function, "{name}");
            }
        }
    }
}
