//! The unresolved plan: a query as its author wrote it, with names and no types.
//!
//! It knows nothing of SQL's grammar, and operators are calls by name, as in Spark Connect. A job
//! that comes from a DataFrame carries it as JSON, so a change to these types needs a new version
//! in `job`, unless the plans that are already in journals still decode.
//!
//! - `relation`: whatever has rows. `expression`: whatever has a value. `visit`: walking both.
//! - `frame`: what only DataFrames have. `python`: users' functions. `shared`: rows with a definition.
//! - `stored`: rows that are in no table. `change`: a change to some rows of one.
//! - `sources`: the tables that a plan reads.
//! - `job`: a plan as a job carries it. `encoding`: its parts that are not ours, as JSON.

mod change;
mod encoding;
mod expression;
mod frame;
mod job;
mod python;
mod relation;
mod shared;
mod sources;
mod stored;
mod visit;

use std::fmt;

use batchctl_functions::{Condition, Raised};
use datafusion::common::{DataFusionError, plan_datafusion_err};
use serde::{Deserialize, Serialize};

pub use self::change::*;
pub use self::expression::*;
pub use self::frame::*;
pub(crate) use self::job::Plan;
pub use self::python::*;
pub use self::relation::*;
pub use self::shared::*;
pub use self::stored::*;
pub use self::visit::Part;

/// A place in the text. Both count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    /// For what comes from no text, as a DataFrame's steps do.
    pub const NOWHERE: Self = Self { line: 0, column: 0 };

    pub fn error(self, message: impl fmt::Display) -> DataFusionError {
        plan_datafusion_err!("{}", self.before(message))
    }

    pub fn raise(self, condition: Condition, message: impl fmt::Display) -> DataFusionError {
        condition.error(self.before(message))
    }

    fn before(self, message: impl fmt::Display) -> String {
        match self {
            Self::NOWHERE => message.to_string(),
            Self { line, column } => format!("line {line}, column {column}: {message}"),
        }
    }

    /// The same error, with this place in front.
    pub fn blame(self, error: DataFusionError) -> DataFusionError {
        match Raised::within(&error) {
            Some(raised) => self.raise(raised.condition, raised),
            None => self.error(batchctl_engine::planning_failure(error).message),
        }
    }
}

/// Any number of statements, and then the query whose rows are the result.
pub(crate) struct Script {
    pub statements: Vec<Statement>,
    pub query: Relation,
}

pub(crate) enum Statement {
    CreateView { view: NamedQuery, replaces: bool, if_absent: bool },
    Set { key: String, value: String, at: Position },
}
