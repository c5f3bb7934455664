//! The statements that define tables and databases.
//!
//! - `clauses`: the parts that several of them have.

mod clauses;

pub use self::clauses::{Travel, json_type_name, transform_named};
