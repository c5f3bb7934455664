//! A stage as it travels from the planner to a worker.
//!
//! - `stage`: what its tasks do, and what sets each apart.
//! - `codec`: its plans. `conditions` and `windows` make up for what DataFusion's encoding drops.
//! - `answer`: a few rows on their way back to the planner.

pub(crate) mod answer;
pub(crate) mod codec;
mod conditions;
mod stage;
pub(crate) mod windows;

pub(crate) use self::stage::{NullKeys, OutputSpec, Routing, Splits, StageWork, TaskPlan};
pub(crate) use self::windows::{clause_function, pack_clauses};
