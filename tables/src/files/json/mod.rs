//! JSON Lines files: one object on each line.
//!
//! - `tape`: parsing lines into tokens. `gaps`: recognising keys that it has met.
//! - `reader`: the lines of a split. `keys`: looking keys up.
//! - `shape`: whether a value is a scalar, an array or an object, as its column's are.
//! - `types`: what tasks learn of the columns, in a form that merges.
//! - `scan`: the columns of a split. `arrays`: building them from tokens.
//!
//! Arrow's decoder does not serve. It takes some malformed lines, cannot go on after others, and
//! reads 1.5 as the integer 1.

mod arrays;
mod gaps;
mod keys;
mod reader;
mod scan;
mod shape;
mod tape;
mod types;

pub(crate) use self::reader::json_keys;
pub(super) use self::scan::{ScanRules, Scanner};
pub(super) use self::shape::Shapes;
pub(super) use self::types::Summary;
