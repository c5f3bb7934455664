//! Splitting a client's own rows as Spark does, which decides a seeded sample and the last digits of
//! a total.
//!
//! Spark's default is a slice for each core. Ours is one task for few rows, so they are split only if
//! the session says into how many.

use batchctl_functions::{Kind, Zone};
use batchctl_job::engine::Repartitioning;
use batchctl_sql::plan::{
    Definition, Expression, ExpressionKind, Partitioning, Relation, RelationKind, Step, Store,
};
use batchctl_sql::syntax::{parse_expression, parse_schema};

use super::Decoder;
use crate::error::Result;

/// The first of these that is set counts.
const SETTINGS: [&str; 2] = ["spark.sql.leafNodeDefaultParallelism", "spark.default.parallelism"];

const SLICE: &str = "#slice";

impl Decoder<'_> {
    /// The number of tasks for rows that are in no table, if the session has one.
    pub(super) fn parallelism(&self) -> Option<u32> {
        let given = SETTINGS.iter().find_map(|it| self.request.session.settings.given(it))?;
        let tasks = given.trim().parse::<u32>().ok().filter(|it| *it > 0)?;
        Some(tasks.min(Repartitioning::MAX_TASKS))
    }

    /// The same rows. Local ones are in slices that are as even as they can be.
    pub(super) fn sliced(&self, input: Relation) -> Result<Relation> {
        let tasks = self.parallelism().and_then(|it| Some(local_rows(&input)?.min(it.into())));
        let Some(tasks @ 2..) = tasks else { return Ok(input) };
        let (row, rows) =
            ("row_number() over (order by monotonically_increasing_id())", "count(1) over ()");
        let slice = format!("int((bigint({row}) * least({rows}, {tasks}) - 1) div {rows})");
        let number = parse_expression(&format!("`{SLICE}`"))?;
        Ok(input
            .then(Step::WithColumns(vec![(SLICE.into(), parse_expression(&slice)?)]))
            .then(Step::Partition(Partitioning::Numbered { tasks: tasks as u32, number }))
            .then(Step::Drop { names: vec![SLICE.into()], columns: Vec::new() }))
    }

    /// The input of a select list, which is [sliced](Self::sliced) if that has a total.
    pub(super) fn sliced_for(&self, input: Relation, items: &[Expression]) -> Result<Relation> {
        let Some(zone) = self.parallelism().and_then(|_| Zone::named("UTC")) else {
            return Ok(input);
        };
        let context = batchctl_functions::context(zone, 0, parse_schema);
        let is_total = |part: &Expression| match &*part.kind {
            ExpressionKind::Call(call) if call.python.is_none() && call.window.is_none() => {
                context.kind(&call.name) == Some(Kind::Aggregate)
            }
            _ => false,
        };
        match items.iter().flat_map(Expression::parts).any(is_total) {
            true => self.sliced(input),
            false => Ok(input),
        }
    }
}

/// How many rows a client has sent, if `rows` are made of those by steps that Spark takes before it
/// splits them.
fn local_rows(mut rows: &Relation) -> Option<u64> {
    use Step::{Drop, Filter, Limit, Project, Rename, WithColumns};
    loop {
        rows = match &*rows.kind {
            RelationKind::Frame(_, input)
            | RelationKind::Alias { input, .. }
            | RelationKind::Step(
                input,
                Project(_) | WithColumns(_) | Drop { .. } | Rename(_) | Filter(_) | Limit(_),
            ) => input,
            RelationKind::Shared(shared) => match shared.definition.as_deref()? {
                Definition::Stored(it) => {
                    let is_local = matches!(it.store, Store::Inline(_) | Store::Uploaded(_));
                    return is_local.then_some(it.rows);
                }
                Definition::View(view) => view,
                Definition::Source(_) => return None,
            },
            _ => return None,
        };
    }
}
