//! From Spark's messages to the unresolved plan.
//!
//! - `relations`: each kind of DataFrame. `sql`: `spark.sql` and its arguments.
//! - `steps`: columns, filters, sorts, limits and partitions. `joins`, `sets`: two DataFrames.
//! - `aggregates`: `groupBy` and `pivot`. `reshaping`: `unpivot`, `transpose` and `to`.
//! - `missing`: `df.na`. `statistics`: `df.stat` and `summary`. `samples`: random rows.
//! - `slices`: splitting a client's own rows as Spark does.
//! - `metrics`: `observe`. `python`: users' functions. `nearest`: as-of joins and `nearestByJoin`.
//! - `expressions`: each kind of column. `calls`: functions and windows. `literals`: constants.
//! - `names`: the names of columns. `shorthand`: the parts of a plan, in few words.

mod aggregates;
mod calls;
mod expressions;
mod joins;
mod literals;
mod metrics;
mod missing;
mod names;
mod nearest;
mod python;
mod relations;
mod reshaping;
mod samples;
mod sets;
mod shorthand;
mod slices;
mod sql;
mod statistics;
mod steps;

use std::cell::RefCell;
use std::collections::HashMap;

use batchctl_sql::plan::{Column, Relation};

use crate::request::Request;

/// Decodes the plan of one request. It may run jobs, as to find the values of a pivot.
pub(crate) struct Decoder<'a> {
    pub request: &'a Request,
    /// The DataFrames that subqueries name by their ids.
    references: RefCell<HashMap<i64, Relation>>,
    /// The columns of each `unionByName`, by its id, so that a chain describes each input once.
    union_columns: RefCell<HashMap<i64, Vec<Column>>>,
    observations: RefCell<Vec<metrics::Observation>>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(request: &'a Request) -> Self {
        Self {
            request,
            references: RefCell::default(),
            union_columns: RefCell::default(),
            observations: RefCell::default(),
        }
    }
}
