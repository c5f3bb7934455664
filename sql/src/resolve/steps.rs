//! A job file's steps, and what each asks of its rows: to be cached, or repartitioned.

use batchctl_engine::{is_worth_caching, planning_failure};
use batchctl_job::engine::{CachePolicy, OperatorStep, Rule, StepSpec, Work, fold_case, invalid};
use batchctl_runtime::Failure;
use datafusion::common::Result;

use super::Resolver;
use crate::query::{QueryResolver, Rows};

impl Resolver<'_> {
    pub(super) async fn step(&mut self, name: &str, step: &StepSpec) -> Result<Rows, Failure> {
        if self.defining.iter().any(|waiting| waiting == name) {
            return Err(invalid(format!("it reads step {name}, which makes a circle")));
        }
        self.defining.push(name.to_owned());
        let label = format!("step {name}");
        let here = |failure: Failure| failure.context(&label);
        let rows = match step {
            StepSpec::Sql(sql) => self.query_text(sql, &label).await.map_err(here)?,
            StepSpec::Operator(step) => self.operator(name, step).await?,
            StepSpec::Loop(step) => {
                let rows = self.iterate(name, step).await.map_err(here)?;
                self.loops.entry(name.to_owned()).or_insert(rows).clone()
            }
        };
        self.defining.pop();
        let rows = self
            .cached(self.queries(None)?, name, step, rows)
            .map_err(planning_failure)
            .map_err(here)?;
        self.repartitioned(name, rows).map_err(here)
    }

    async fn operator(&mut self, name: &str, step: &OperatorStep) -> Result<Rows, Failure> {
        let (mut inputs, mut spellings) = (Vec::new(), Vec::new());
        for input in step.input.iter().chain(&step.side_inputs) {
            let rows = self.rows_of(input).await.and_then(|it| {
                spellings.extend(it.names());
                let refusal =
                    self.queries(None)?.refuse_variants(&it, "giving an operator a VARIANT");
                refusal.and_then(|()| it.by_folded_names()).map_err(planning_failure)
            });
            inputs.push(rows.map_err(|it| it.context(format!("step {name}")))?);
        }
        let (node, declared) = self.session.operator(name, step, inputs).await?;
        // An operator is given names in lower case. A column that it passes on gets its spelling back.
        let names = declared.fields().iter().map(|field| {
            spellings.iter().find(|it| fold_case(it) == *field.name()).unwrap_or(field.name())
        });
        Ok(Rows::named(node.into_plan(), names))
    }

    /// A cache of `rows` if the step is to be computed once, or else `rows` themselves.
    fn cached(
        &self,
        queries: QueryResolver,
        name: &str,
        step: &StepSpec,
        rows: Rows,
    ) -> Result<Rows> {
        rows.expect_distinct_names()?;
        let policy = self.spec.cache_policies.get(name);
        let is_cached = match (step, policy) {
            // Its rows may be others in each round.
            _ if self.is_in_loop => false,
            (_, Some(policy)) => *policy != CachePolicy::Never,
            (StepSpec::Loop(_), None) => false,
            (_, None) => {
                let may_reuse = self.session.settings().allows(Rule::Reuse);
                may_reuse && self.readers.count(name) > 1 && is_worth_caching(&rows.plan)?
                    || self.readers.mentions(name) > 1 && rows.must_be_shared()?
            }
        };
        if !is_cached {
            return Ok(rows);
        }
        let is_broadcast = policy == Some(&CachePolicy::Broadcast);
        queries.shared(rows, format!("step {name}"), is_broadcast)
    }

    fn repartitioned(&self, name: &str, rows: Rows) -> Result<Rows, Failure> {
        let Work::Steps { repartitioning, .. } = &self.spec.work else { return Ok(rows) };
        let Some(how) = repartitioning.get(name) else { return Ok(rows) };
        let node = self.session.repartition(
            name,
            rows.by_folded_names().map_err(planning_failure)?,
            how,
        )?;
        Ok(Rows::named(node.into_plan(), rows.names()))
    }
}
