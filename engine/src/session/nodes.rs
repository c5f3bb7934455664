//! Making our logical nodes. Each is checked against its inputs as it is made.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_job::engine::{OperatorStep, Repartitioning};
use batchctl_operators::engine::{Kind, plain_schema, sort_column};
use batchctl_runtime::Failure;
use batchctl_shuffle_service::SortKey;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::empty::EmptyExec;

use super::Session;
use crate::error::{invalid, planning_failure, unknown};
use crate::launcher::Launcher;
use crate::operators::{
    Call, Description, OperatorContext, OperatorExec, PythonCall, PythonCode, PythonLayout,
    PythonWork,
};
use crate::physical::{Plan, RepartitionScheme, nullable};
use crate::program::{Arrangement, Loop, Node, NodeKind, NodeTable, OperatorCall, repeated_name};

fn node(step: &str, kind: NodeKind, schema: SchemaRef) -> Result<Node, Failure> {
    Node::new(format!("step {step}"), kind, schema).map_err(planning_failure)
}

fn column_index(schema: &Schema, name: &str) -> Result<usize, Failure> {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    schema.index_of(name).map_err(|_| invalid(unknown("column", name, &names)))
}

impl Session {
    /// Rows that are computed once for all that scan them. Their columns' names differ. `label` is
    /// such as `step totals`.
    pub fn cache(
        &self,
        label: String,
        input: LogicalPlan,
        is_broadcast: bool,
    ) -> datafusion::common::Result<NodeTable> {
        let schema = nullable(input.schema().as_arrow());
        Node::new(label, NodeKind::Cache { input, is_broadcast }, schema).map(NodeTable)
    }

    /// The rows of step `name`, in the tasks that it asks for.
    pub fn repartition(
        &self,
        name: &str,
        input: LogicalPlan,
        how: &Repartitioning,
    ) -> Result<Node, Failure> {
        let schema = nullable(input.schema().as_arrow());
        let (scheme, tasks) = match how {
            Repartitioning::Coalesce(tasks) => (RepartitionScheme::Coalesce, *tasks),
            Repartitioning::Repartition(tasks, by) if by.is_empty() => {
                (RepartitionScheme::RoundRobin, *tasks)
            }
            Repartitioning::Repartition(tasks, by) => {
                let keys = by.iter().map(|name| column_index(&schema, name));
                (RepartitionScheme::Hash(keys.collect::<Result<_, _>>()?), *tasks)
            }
        };
        node(name, NodeKind::Repartition { input, scheme, tasks }, schema)
    }

    /// The rows of a DataFrame, arranged as it asks. Their columns' names differ.
    pub fn partition(
        &self,
        input: LogicalPlan,
        arrangement: Arrangement,
    ) -> datafusion::common::Result<NodeTable> {
        let schema = nullable(input.schema().as_arrow());
        let kind = NodeKind::Partition { input, arrangement };
        Node::new("a repartition".into(), kind, schema).map(NodeTable)
    }

    /// The rows of the loop's last round. Each column of `schema` may be NULL.
    pub fn iterate(&self, rounds: Loop, schema: SchemaRef) -> Result<Node, Failure> {
        let node = node(&rounds.name.clone(), NodeKind::Loop(Box::new(rounds)), schema)?;
        match node.reads_a_round() {
            true => Err(invalid("a loop cannot be inside another")),
            false => Ok(node),
        }
    }

    /// The rows that the operator of step `name` gives, and their columns as it spells them.
    /// `inputs` are the step's input, if it has one, and then its side inputs.
    pub async fn operator(
        &mut self,
        name: &str,
        step: &OperatorStep,
        inputs: Vec<LogicalPlan>,
    ) -> Result<(Node, SchemaRef), Failure> {
        let here = |failure: Failure| failure.context(format!("step {name}"));
        let schemas: Vec<_> = inputs.iter().map(|input| input.schema().inner().clone()).collect();
        let input = step.input.as_ref().and(schemas.first());
        let call = self.call(name, step, input).map_err(here)?;
        let description = self.describe(&call, schemas).await?;
        let declared = description.schema().map_err(planning_failure)?;
        let schema = Arc::new(plain_schema(&declared));
        if let Some(column) = repeated_name(&schema) {
            return Err(here(invalid(format!("its output has two columns named {column}"))));
        }
        let kind = NodeKind::Operator(Box::new(OperatorCall { call, description, inputs }));
        Ok((node(name, kind, schema)?, declared))
    }

    /// The rows that a PySpark function gives for the partitions or the groups of `input`.
    pub fn python_map(
        &self,
        code: PythonCode,
        input: LogicalPlan,
        layout: PythonLayout,
        schema: SchemaRef,
    ) -> datafusion::common::Result<Node> {
        let label = format!("Python function {}", code.name);
        let work = PythonWork {
            calls: vec![PythonCall { code, arguments: Vec::new() }],
            layout,
            held_columns: None,
            time_zone: self.settings().time_zone.clone(),
        };
        let operator = OperatorCall {
            call: work.into_call(Vec::new(), self.settings()),
            description: Description::of_kind(Kind::Map),
            inputs: vec![input],
        };
        Node::new(label, NodeKind::Operator(Box::new(operator)), schema)
    }

    fn call(
        &self,
        name: &str,
        step: &OperatorStep,
        input: Option<&SchemaRef>,
    ) -> Result<Call, Failure> {
        let key = |(name, descending): (String, bool)| {
            let input = input.ok_or_else(|| invalid("`key_by` and `sort_by` need an `input`"))?;
            let nulls_first = descending != self.settings().nulls_are_smallest;
            Ok(SortKey { column: column_index(input, &name)?, descending, nulls_first })
        };
        let key_by = step.key_by.iter().flatten().map(|name| (name.clone(), false));
        let order = key_by.chain(step.sort_by.iter().map(|entry| sort_column(entry))).map(key);
        let order = order.collect::<Result<Vec<_>, Failure>>()?;
        let keys = step
            .key_by
            .as_ref()
            .map(|keys| order[..keys.len()].iter().map(|it| it.column).collect());
        Ok(Call {
            name: name.to_owned(),
            step: step.clone(),
            keys,
            order,
            grouped: false,
            splits: None,
            timeout: self.settings().operator_timeout,
            ends_stage: false,
            combiner: None,
            python: None,
        })
    }

    /// A step that is read inside a loop and outside it is made twice, and described once.
    async fn describe(
        &mut self,
        call: &Call,
        inputs: Vec<SchemaRef>,
    ) -> Result<Description, Failure> {
        let key = (call.name.clone(), inputs);
        if let Some((_, known)) = self.descriptions.iter().find(|(other, _)| *other == key) {
            return Ok(known.clone());
        }
        let empty = key.1.iter().map(|schema| Arc::new(EmptyExec::new(schema.clone())) as Plan);
        let operator = OperatorExec::new(call.clone(), empty.collect(), Schema::empty().into());
        let description = match (&call.step.bundle, &self.launcher) {
            (None, _) => operator.describe(OperatorContext::local(None)).await?,
            (Some(_), Launcher::Explain { bundles, .. }) => {
                operator.describe(OperatorContext::local(Some(bundles.clone()))).await?
            }
            (Some(_), Launcher::Cluster(_)) => self.distributor().describe(operator).await?,
        };
        self.descriptions.push((key, description.clone()));
        Ok(description)
    }
}
