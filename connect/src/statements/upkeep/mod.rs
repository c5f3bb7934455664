//! The statements that keep a table in shape.

use batchctl_sql::plan::Relation;
use batchctl_sql::syntax::Upkeep;

use crate::error::Result;
use crate::request::Request;

pub(crate) fn run(_: &Request, upkeep: Upkeep) -> Result<Relation> {
    match upkeep {}
}
