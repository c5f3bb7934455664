//! From a job to a program. A name is resolved when it is first read, and each plan is built once.
//!
//! - `readers`: who reads each name, as the job's text shows before anything is planned.
//! - `sources`: tables. `steps`: a job file's steps. `loops`: those that iterate.
//! - `statements`: a script's, and a step's query. `stored`: rows that are in no table.
//! - `columns`: the columns of a DataFrame, with no job.
//! - `changes`: a change to some of a table's rows. `row_sinks`: the sinks that are one.

mod changes;
mod columns;
mod loops;
mod readers;
mod row_sinks;
mod sources;
mod statements;
mod steps;
mod stored;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use batchctl_engine::{Output, Program, Purpose, Session, Write, planning_failure};
use batchctl_job::JobSpec;
use batchctl_job::engine::{Settings, StepSpec, Work, invalid};
use batchctl_runtime::Failure;

pub use self::changes::row_counter;
pub use self::columns::Describer;
use self::readers::Readers;
use crate::plan::{Definition, Plan};
use crate::query::{Casting, Catalog, Rows};
use crate::syntax;

/// Checks all that can be checked without reading a table or running a bundle.
pub fn validate(spec: &JobSpec) -> Result<(), Failure> {
    spec.validate()?;
    statements::zone(&spec.settings()?)?;
    let parse = |sql| syntax::parse_query(sql, &spec.params).map_err(planning_failure);
    if let Work::Script { sql, .. } = &spec.work {
        syntax::parse_script(sql, &spec.params).map_err(planning_failure)?;
    }
    for (name, step) in spec.steps() {
        let sql = match step {
            StepSpec::Sql(sql) => Some(sql),
            StepSpec::Loop(step) => step.until.as_ref(),
            StepSpec::Operator(_) => None,
        };
        sql.map(|sql| parse(sql)).transpose().map_err(|it| it.context(format!("step {name}")))?;
    }
    for (name, sink) in spec.sinks() {
        let condition = sink.replace_where.map(|sql| syntax::parse_condition(&sql, &spec.params));
        let here = |it| planning_failure(it).context(format!("sink {name}: `replace_where`"));
        condition.transpose().map_err(here)?;
    }
    if let Work::Steps { checks, .. } = &spec.work {
        for (name, sql) in checks {
            parse(sql).map_err(|it| it.context(format!("check {name}")))?;
        }
    }
    Ok(())
}

/// Opens the tables that the job uses, and builds the plan of each thing that it outputs.
pub(crate) async fn resolve(spec: &JobSpec, session: &mut Session) -> Result<Program, Failure> {
    validate(spec)?;
    let committed = match &spec.key {
        Some(key) => session.committed(key, spec.destinations()).await?,
        None => Vec::new(),
    };
    // A repeat needs none of its sources, which may be gone by now.
    let is_repeat = !committed.is_empty() && committed.len() == spec.destinations().len();
    let outputs = if is_repeat {
        Vec::new()
    } else {
        Resolver::new(spec, session)?.outputs(&committed).await?
    };
    Ok(Program { outputs, key: spec.key.clone(), committed, discards_results: spec.is_explain })
}

fn output(name: Option<String>, rows: Rows, purpose: Purpose) -> Output {
    Output { name, column_names: rows.names(), rows: rows.plan, purpose }
}

struct Resolver<'a> {
    spec: &'a JobSpec,
    session: &'a mut Session,
    /// The job's, after the `SET` statements so far.
    settings: Settings,
    /// If the job is a DataFrame's.
    plan: Option<Arc<Plan>>,
    readers: Readers,
    catalog: Catalog,
    /// See [`Context::sequences`](batchctl_functions::Context::sequences).
    sequences: Arc<AtomicI64>,
    /// The steps that wait for their inputs to be defined.
    defining: Vec<String>,
    /// The loops that have been resolved. Each runs once, however often it is read.
    loops: BTreeMap<String, Rows>,
    is_in_loop: bool,
}

impl<'a> Resolver<'a> {
    fn new(spec: &'a JobSpec, session: &'a mut Session) -> Result<Self, Failure> {
        let (mut catalog, mut plan) = (Catalog::new(spec.sources.keys().cloned().collect()), None);
        if let Work::Plan { plan: json, .. } = &spec.work {
            let plan = plan.insert(Arc::new(Plan::decode(json)?));
            plan.relations().for_each(|it| catalog.frame_mentions.note(it));
        }
        Ok(Self {
            spec,
            settings: session.settings().clone(),
            session,
            readers: Readers::of(spec, plan.as_deref()).map_err(planning_failure)?,
            plan,
            catalog,
            sequences: Arc::default(),
            defining: Vec::new(),
            loops: BTreeMap::new(),
            is_in_loop: false,
        })
    }

    async fn outputs(mut self, committed: &[PathBuf]) -> Result<Vec<Output>, Failure> {
        let spec = self.spec;
        let (mut outputs, mut sink_rows) = (Vec::new(), Vec::new());
        match &spec.work {
            Work::Compact { sink, filter } => {
                return Ok(Vec::from_iter(self.compaction(sink, filter.as_deref()).await?));
            }
            Work::Script { sql, output: sink } => {
                let rows = self
                    .script(syntax::parse_script(sql, &spec.params).map_err(planning_failure)?)
                    .await?;
                if sink.is_none() {
                    return Ok(vec![output(None, self.shown(rows)?, Purpose::Return)]);
                }
                sink_rows.push(rows);
            }
            Work::Plan { sink, .. } => {
                let plan = self.plan.clone().ok_or_else(|| invalid("the job has no plan"))?;
                if let Some(((change, table), sink)) = plan.change.as_ref().zip(spec.sinks().pop())
                {
                    let (name, sink) = sink;
                    return Ok(vec![
                        self.row_change(change, table, (&name, sink), Casting::Assignment).await?,
                    ]);
                }
                let rows = self.query(&plan.query, None).await?;
                if sink.is_none() {
                    return Ok(vec![output(None, self.shown(rows)?, Purpose::Return)]);
                }
                sink_rows.push(rows);
            }
            Work::Steps { steps, sinks, checks, .. } => {
                for step in steps.keys() {
                    self.define(step).await?;
                }
                for sink in sinks.values() {
                    sink_rows.push(self.rows_of(&sink.input).await?);
                }
                for (name, sql) in checks.iter().filter(|_| spec.preview.is_none()) {
                    let label = format!("check {name}");
                    let rows =
                        self.query_text(sql, &label).await.map_err(|it| it.context(&label))?;
                    outputs.push(output(
                        Some(label),
                        self.shown(rows)?,
                        Purpose::Check(name.clone()),
                    ));
                }
            }
        }
        if outputs.len() + sink_rows.len() > 1 {
            self.session.expect_more_outputs();
        }
        for ((name, sink), rows) in spec.sinks().into_iter().zip(sink_rows) {
            let label = matches!(spec.work, Work::Steps { .. }).then(|| format!("sink {name}"));
            let refusal = self.queries(None)?.refuse_variants(&rows, "writing a VARIANT");
            refusal.map_err(|it| planning_failure(it).context(format!("sink {name}")))?;
            if sink.changes_rows() && spec.preview.is_none() && !committed.contains(&sink.path) {
                let own = Box::pin(self.row_sink(&name, sink, rows)).await;
                let own = own.map_err(|failure| label.iter().fold(failure, Failure::context))?;
                outputs.push(Output { name: label, ..own });
                continue;
            }
            let purpose = match &spec.preview {
                Some(previewed) if *previewed != name => continue,
                Some(_) => Purpose::ListPartitions(Box::new(sink)),
                None => Purpose::Write(Box::new(Write {
                    sink,
                    mark: spec.mark.clone(),
                    compaction: None,
                    change: None,
                })),
            };
            outputs.push(output(label, rows, purpose));
        }
        Ok(outputs)
    }

    /// The rows as a user sees them.
    fn shown(&self, rows: Rows) -> Result<Rows, Failure> {
        self.queries(None)?.with_variants_as_json(rows).map_err(planning_failure)
    }

    /// Puts a source or a step in the catalog, if `name` is one and is not there yet.
    async fn define(&mut self, name: &str) -> Result<(), Failure> {
        if self.catalog.tables.contains_key(name) {
            return Ok(());
        }
        let spec = self.spec;
        let step = spec.steps().find_map(|(own, step)| (own == name).then_some(step));
        let rows = match (spec.sources.get(name), step) {
            (Some(source), _) => self.source(name, source).await?,
            (None, Some(step)) => Box::pin(self.step(name, step)).await?,
            (None, None) => match self
                .plan
                .clone()
                .as_ref()
                .and_then(|it| it.definitions.get(name))
                .map(|it| &**it)
            {
                Some(Definition::View(query)) => Box::pin(self.view(name, query, &[])).await?,
                Some(Definition::Stored(rows)) => self.stored(rows)?,
                Some(Definition::Source(_)) | None => return Ok(()),
            },
        };
        self.catalog.tables.insert(name.to_owned(), rows);
        Ok(())
    }

    /// All the rows of a source or a step.
    async fn rows_of(&mut self, name: &str) -> Result<Rows, Failure> {
        self.define(name).await?;
        let rows = self
            .catalog
            .tables
            .get(name)
            .ok_or_else(|| invalid(self.catalog.unknown_table(name)))?;
        self.queries(None)?.tidy(rows.clone()).map_err(planning_failure)
    }
}
