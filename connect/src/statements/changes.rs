//! `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`.

use batchctl_sql::plan::{Relation, RowChange};

use crate::error::{Error, Result};
use crate::request::Request;

pub(crate) fn run(_: &Request, _: RowChange) -> Result<Relation> {
    Err(Error::unsupported("changing a table's rows"))
}
