//! The statements that keep a table in shape.

use datafusion::common::Result;

use super::parser::Parser;

pub enum Upkeep {}

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn upkeep(&mut self) -> Result<Option<Upkeep>> {
        Ok(None)
    }
}
