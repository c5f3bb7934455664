//! DataFusion's session with our functions, and the rules that a logical plan goes through.
//!
//! - `bags`: `EXCEPT ALL` and `INTERSECT ALL`.
//! - `decorrelate`: subqueries as joins. `null_safe`: the keys of a join by `<=>`.
//! - `dependencies`: what DataFusion wrongly takes to be unique.
//! - `guards`: plans that one of DataFusion's rules would get wrong.

mod bags;
mod decorrelate;
mod dependencies;
pub(crate) mod guards;
pub(crate) mod null_safe;

use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::prelude::SessionConfig;

pub use self::decorrelate::{outer_columns, subquery_of};
use crate::{sink_functions, wire};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// DataFusion's rules, in its order.
pub(crate) fn rules() -> Vec<Rule> {
    Optimizer::new().rules.into_iter().map(dependencies::fix_first).map(guards::guard).collect()
}

static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new()
        // A task is one thread. Stages, not DataFusion, spread a plan.
        .with_target_partitions(1)
        .with_round_robin_repartition(false)
        .with_repartition_file_scans(false);
    let options = config.options_mut();
    options.execution.enable_ansi_mode = true;
    options.execution.enable_file_stream_work_stealing = false;
    // Once a subquery has become a join, the logical plan may still say that its column is never
    // NULL while the physical one cannot tell. Tasks go by the physical one.
    options.execution.skip_physical_aggregate_schema_check = true;
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_optimizer_rules(rules())
        .with_analyzer_rule(Arc::new(bags::CountCopies))
        .with_analyzer_rule(Arc::new(decorrelate::Decorrelate))
        .with_analyzer_rule(Arc::new(dependencies::FixDependencies));
    batchctl_functions::register(&mut builder);
    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.extend(
        sink_functions::functions()
            .into_iter()
            .chain([wire::clause_function(), decorrelate::only_row_function()]),
    );
    builder.build()
});

/// The functions, rules and options that the planner and the workers share.
pub(crate) fn session_builder() -> SessionStateBuilder {
    SessionStateBuilder::new_from_existing(SESSION.clone())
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
