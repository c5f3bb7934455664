//! Planning an operator step.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use batchctl_job::engine::{OperatorStep, fold_case};
use batchctl_operators::engine::{Kind, plain_schema, sort_column};
use batchctl_runtime::Failure;
use batchctl_shuffle_service::SortKey;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::expressions::{BinaryExpr, Literal};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::{Planning, rejected, repeated_name};
use crate::errors::{invalid, unknown};
use crate::leaf::{column, ordering};
use crate::operators::{Call, Description, OperatorExec, Surroundings};
use crate::{Expression, Plan};

impl Planning<'_> {
    pub(super) async fn operator(
        &mut self,
        name: &str,
        step: &OperatorStep,
    ) -> Result<Plan, Failure> {
        let here = |failure: Failure| failure.context(format!("step {name}"));
        let mut children = Vec::new();
        for input in step.input.iter().chain(&step.side_inputs) {
            children.push(self.physical(input).await.map_err(here)?);
        }
        let input = step.input.as_ref().map_or(Schema::empty().into(), |_| children[0].schema());
        let mut call = self.call(name, step, &input).map_err(here)?;
        let description = self.check(&call, &children).await?;
        let declared = description.schema().map_err(rejected)?;
        let schema = Arc::new(plain_schema(&declared));
        if let Some(column) = repeated_name(&schema) {
            return Err(here(invalid(format!("its output has two columns named {column}"))));
        }
        for field in declared.fields().iter().filter(|it| fold_case(it.name()) != *it.name()) {
            self.spellings.columns.entry(fold_case(field.name())).or_insert(field.name().clone());
        }
        if let Some(input) = children.first_mut().filter(|_| step.input.is_some()) {
            *input = prepared(input.clone(), &call).map_err(rejected)?;
        }
        match description.kind {
            Kind::Map => {}
            Kind::Source => call.splits = Some(description.splits),
            Kind::Reduce => call.grouped = true,
            Kind::Combine => {
                let partial =
                    Call { keys: None, order: Vec::new(), ends_stage: false, ..call.clone() };
                let rows = told_of(&partial, children.remove(0));
                children = vec![Arc::new(OperatorExec::new(partial, vec![rows], schema.clone()))];
                // Its output has the keys first.
                call.order.iter_mut().enumerate().for_each(|(place, key)| key.column = place);
                (call.keys, call.grouped) = (Some((0..call.order.len()).collect()), true);
            }
        }
        Ok(Arc::new(OperatorExec::new(call, children, schema)))
    }

    fn call(&self, name: &str, step: &OperatorStep, input: &Schema) -> Result<Call, Failure> {
        let columns: Vec<_> = input.fields().iter().map(|field| field.name()).collect();
        let key = |(name, descending): (String, bool)| {
            let missing = |_| match step.input {
                Some(_) => invalid(unknown("column", &name, &columns)),
                None => invalid("`key_by` and `sort_by` need an `input`"),
            };
            let nulls_first = descending != self.settings.nulls_are_smallest;
            Ok(SortKey { column: input.index_of(&name).map_err(missing)?, descending, nulls_first })
        };
        let key_by = step.key_by.iter().flatten().map(|name| (name.clone(), false));
        let order = key_by.chain(step.sort_by.iter().map(|entry| sort_column(entry))).map(key);
        let order = order.collect::<Result<Vec<_>, Failure>>()?;
        let keys = step
            .key_by
            .as_ref()
            .map(|keys| order[..keys.len()].iter().map(|it| it.column).collect());
        let demands: HashSet<_> =
            self.spec.operators().map(|it| &it.requires).filter(|it| !it.is_empty()).collect();
        Ok(Call {
            name: name.to_owned(),
            step: step.clone(),
            keys,
            order,
            grouped: false,
            splits: None,
            timeout: self.settings.operator_timeout,
            ends_stage: !step.requires.is_empty() && demands.len() > 1,
            combiner: None,
        })
    }

    /// A step may be planned several times, and is checked once for the same inputs.
    async fn check(&mut self, call: &Call, children: &[Plan]) -> Result<Description, Failure> {
        self.settled_tables()?;
        let question = (call.name.clone(), children.iter().map(|child| child.schema()).collect());
        if let Some((_, known)) = self.memory.checked.iter().find(|(asked, _)| *asked == question) {
            return Ok(known.clone());
        }
        let empty = children.iter().map(|child| Arc::new(EmptyExec::new(child.schema())) as Plan);
        let operator = OperatorExec::new(call.clone(), empty.collect(), Schema::empty().into());
        let description = match call.step.bundle {
            Some(_) => self.launcher.check(operator).await?,
            None => operator.check(Surroundings::local(None)).await?,
        };
        self.memory.checked.push((question, description.clone()));
        Ok(description)
    }
}

/// If `rows` come straight from an operator of the combiner's bundle, lets that combine them in
/// its own process, which spares their way to the worker and back.
fn told_of(combiner: &Call, rows: Plan) -> Plan {
    let inputs: Vec<_> = rows.children().into_iter().cloned().collect();
    if let Some(projection) = rows.downcast_ref::<ProjectionExec>() {
        let (given, own) = (inputs[0].schema(), projection.expr().iter());
        let same = (0..given.fields().len()).map(|it| (column(&given, it), given.field(it).name()));
        if own.map(|it| (it.expr.clone(), &it.alias)).eq(same) {
            return told_of(combiner, inputs[0].clone());
        }
    }
    let is_together = |step: &OperatorStep| {
        let hash = |step: &OperatorStep| step.bundle.as_ref().map(|bundle| bundle.hash.clone());
        hash(step) == hash(&combiner.step) && step.requires == combiner.step.requires
    };
    match rows.downcast_ref::<OperatorExec>().filter(|it| is_together(&it.call.step)) {
        Some(before) => {
            let call =
                Call { combiner: Some(combiner.clone().into()), ..Call::clone(&before.call) };
            Arc::new(OperatorExec::new(call, inputs, rows.schema()))
        }
        None => rows,
    }
}

/// With no keys, an order is one of all rows. With keys, -0.0 joins the group of 0.0, as in SQL.
fn prepared(input: Plan, call: &Call) -> Result<Plan> {
    let schema = input.schema();
    let Some(keys) = &call.keys else {
        let sorted =
            ordering(&schema, &call.order).map(|order| SortExec::new(order, input.clone()));
        return Ok(sorted.map_or(input, |sorted| Arc::new(sorted)));
    };
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let mut value = column(&schema, index);
        if keys.contains(&index)
            && matches!(field.data_type(), DataType::Float32 | DataType::Float64)
        {
            let zero: Expression =
                Arc::new(Literal::new(ScalarValue::new_zero(field.data_type())?));
            value = Arc::new(BinaryExpr::new(value, Operator::Plus, zero));
        }
        Ok((value, field.name().clone()))
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, input)?))
}
