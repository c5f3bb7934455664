//! From an unresolved query to a logical plan, with Spark's names and types.
//!
//! Every cast is put in here, so DataFusion's coercion has nothing to decide. A column of the plan
//! has a qualifier that nothing else in the job has, and an [`Attribute`](rows::Attribute) says what
//! users call it. So two columns may share a name, and a name keeps its spelling.
//!
//! - `relations`: what stands in a `FROM`. `joins`, `sets`, `ctes` and `pivots`: one kind each.
//! - `select`: the clauses of a `SELECT`, in the order in which they apply. `select_list`: its items.
//! - `steps`: a chain of DataFrames. `frame_columns`: columns that are named through them.
//! - `long_chains`: keeping such a chain from becoming one expression. `late_uses`: the columns that it
//!   must keep. `packed_columns`: keeping its plan narrow.
//! - `partitions`: which rows share a task. `python`: users' functions.
//! - `aggregation`, `generators`, `windows`, `time_windows` and `session_windows`: calls that become
//!   nodes of their own. `input_files`: the calls that tell a row's file.
//! - `expressions`, `calls` and `subqueries`: values. `scope`: what their names stand for.
//! - `group_values`: what a subquery in `HAVING` reads of its group.
//! - `variants`: what becomes of a `VARIANT` that would leave the queries.
//! - `changes`: `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`.
//! - `rows`: a plan and its columns. `nodes`: building DataFusion's nodes.

mod aggregation;
mod calls;
mod changes;
mod ctes;
mod expressions;
mod frame_columns;
mod generators;
mod group_values;
mod input_files;
mod joins;
mod late_uses;
mod long_chains;
mod nodes;
mod packed_columns;
mod partitions;
mod pivots;
mod python;
mod relations;
mod rows;
mod scope;
mod select;
mod select_list;
mod session_windows;
mod sets;
mod steps;
mod subqueries;
mod time_windows;
mod variants;
mod windows;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use batchctl_engine::Session;
use batchctl_functions::Context;
use batchctl_job::engine::{fold_case, unknown};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::Expr;

pub(crate) use self::changes::{Casting, Change, Findings, Key, Tally};
use self::frame_columns::FrameMentions;
pub(crate) use self::rows::Rows;
use self::scope::{Around, Scope};
use crate::plan::{Expression, Relation};

/// The sources, steps and views that a job's queries can read.
#[derive(Default)]
pub(crate) struct Catalog {
    /// By folded name.
    pub tables: BTreeMap<String, Rows>,
    /// The job's sources, which need not have been opened.
    sources: Vec<String>,
    pub frame_mentions: FrameMentions,
    qualifiers: AtomicUsize,
}

impl Catalog {
    pub(crate) fn new(sources: Vec<String>) -> Self {
        Self { sources, ..Self::default() }
    }

    pub(crate) fn unknown_table(&self, name: &str) -> String {
        let mut known = Vec::from_iter(self.sources.iter().chain(self.tables.keys()));
        // The definitions of a plan have names that no query can spell.
        known.retain(|it| !it.contains('#'));
        known.sort();
        known.dedup();
        match known.is_empty() {
            true => format!("unknown table `{name}`; add it with --table {name}=PATH"),
            false => unknown("table", &fold_case(name), &known),
        }
    }
}

pub(crate) struct QueryResolver<'a> {
    pub context: Context,
    pub session: &'a Session,
    pub catalog: &'a Catalog,
    pub nulls_are_smallest: bool,
}

impl QueryResolver<'_> {
    /// The plan has just the query's columns, under names that differ.
    pub(crate) fn query(&self, query: &Relation) -> Result<Rows> {
        self.tidy(self.relation(query, Around::default())?)
    }

    /// A condition on the columns of `rows`.
    pub(crate) fn condition_on(&self, rows: &Rows, condition: &Expression) -> Result<Expr> {
        self.row_condition(condition, Scope::of(rows, Around::default()), "a filter")
    }

    /// One that nothing else in the job has.
    fn qualifier(&self, kind: &str) -> TableReference {
        TableReference::bare(format!("{kind}#{}", self.next_number()))
    }

    /// Likewise.
    fn next_number(&self) -> usize {
        self.catalog.qualifiers.fetch_add(1, Ordering::Relaxed)
    }
}
