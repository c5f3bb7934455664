//! `MERGE`, `UPDATE` and `DELETE`.

use datafusion::common::Result;

use super::parser::Parser;
use crate::plan::RowChange;

impl Parser<'_> {
    /// `None` if the statement is of another kind.
    pub(super) fn row_change(&mut self) -> Result<Option<RowChange>> {
        Ok(None)
    }
}
