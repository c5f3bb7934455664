//! Planning a loop: one round, which the distributor then runs again and again.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_job::engine::LoopStep;
use batchctl_operators::engine::plain_type;
use batchctl_runtime::Failure;
use datafusion::physical_plan::expressions::cast;
use datafusion::physical_plan::projection::ProjectionExec;

use super::{Planning, rejected};
use crate::catalog::PlannedTable;
use crate::distribute::{Deferred, Loop, reads_another_loop};
use crate::errors::invalid;
use crate::leaf::column;
use crate::{Plan, dialect};

impl Planning<'_> {
    /// Inside the loop its name means the round before, and everywhere else the last round. So
    /// the steps that it reads are forgotten afterwards, and planned again if others read them.
    pub(super) async fn iterate(&mut self, name: &str, step: &LoopStep) -> Result<Plan, Failure> {
        let first = self.physical(&step.input).await?;
        self.define_fixed_steps(name, step).await?;
        let nullable =
            |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
        let schema =
            Arc::new(Schema::new(first.schema().fields().iter().map(nullable).collect::<Vec<_>>()));
        let round =
            |is_next| Arc::new(PlannedTable(Deferred::round(name, is_next, schema.clone())));
        let (waiting, known) = (std::mem::take(&mut self.defining), self.defined.clone());
        let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
        self.register(name, round(false))?;
        let next = same_columns(self.physical(&step.next).await?, &schema, step)?;
        self.register(&step.next, round(true))?;
        let until = match &step.until {
            Some(sql) => Some(self.condition(sql).await.map_err(|it| it.context("until"))?),
            None => None,
        };
        (self.defining, self.is_in_loop) = (waiting, was_in_loop);
        let stays = |it: &String| known.contains(it) || self.spec.sources.contains_key(it);
        self.defined.retain(|it| stays(it) && *it != step.next);
        if [&first, &next].into_iter().chain(&until).any(|plan| reads_another_loop(plan, name)) {
            return Err(invalid("a loop cannot be inside another"));
        }
        Loop { first, next, until, max_rounds: step.max_rounds }.plan(schema).map_err(rejected)
    }

    /// Those that the loop reads and that do not read it, so that it can share them with others.
    async fn define_fixed_steps(&mut self, name: &str, step: &LoopStep) -> Result<(), Failure> {
        let mut read = step.until.as_ref().map_or(Ok(Vec::new()), |sql| self.names_in(sql))?;
        read.push(step.next.clone());
        for other in self.needed(read)?.into_keys().filter(|other| *other != step.next) {
            if !self.needed(vec![other.clone()])?.contains_key(name) {
                Box::pin(self.define(&other)).await?;
            }
        }
        Ok(())
    }

    async fn condition(&mut self, sql: &str) -> Result<Plan, Failure> {
        let plan = self.script(dialect::parse_query(sql, &self.spec.params)?).await?;
        let plan = self.query(plan).await?.plan;
        match &plan.schema().fields()[..] {
            [only] if only.data_type() == &DataType::Boolean => Ok(plan),
            _ => Err(invalid("it must give one column that is true or false")),
        }
    }
}

/// No value is cast to another type, which could round it in every round without a word.
fn same_columns(next: Plan, schema: &SchemaRef, step: &LoopStep) -> Result<Plan, Failure> {
    let (own, LoopStep { input, next: name, .. }) = (next.schema(), step);
    if let Some(extra) = own.fields().iter().find(|it| schema.index_of(it.name()).is_err()) {
        return Err(invalid(format!("{name} has a column {}, and {input} does not", extra.name())));
    }
    let find = |field: &Arc<Field>| {
        let (wanted, label) = (field.data_type(), field.name());
        let missing = |_| invalid(format!("{input} has a column {label}, and {name} does not"));
        let index = own.index_of(label).map_err(missing)?;
        match own.field(index).data_type() {
            found if plain_type(found) != plain_type(wanted) => Err(invalid(format!(
                "column {label} is {wanted} in {input} and {found} in {name}; cast one of them"
            ))),
            _ => Ok((
                cast(column(&own, index), &own, wanted.clone()).map_err(rejected)?,
                label.clone(),
            )),
        }
    };
    let columns = schema.fields().iter().map(find).collect::<Result<Vec<_>, _>>()?;
    Ok(Arc::new(ProjectionExec::try_new(columns, next).map_err(rejected)?))
}
