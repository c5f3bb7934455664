//! Compiling a program, and running its stages.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_functions::Zone;
use batchctl_job::{Format, Mode, Sink};
use batchctl_runtime::{Failure, FinalStep};
use batchctl_tables::{Table, WriteContext};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::future::try_join_all;

use super::Session;
use crate::compile::Compiler;
use crate::distribute::{Destination, FileWrite, Query};
use crate::error::planning_failure;
use crate::program::{Output, Program, Purpose, RowWrite, Write};
use crate::sink;
use crate::tables::{BadRowTable, blocking};

/// An output whose logical plan is final.
struct OptimisedOutput {
    name: Option<String>,
    rows: LogicalPlan,
    /// See [`Query::copied`].
    copied: Option<LogicalPlan>,
    counters: BTreeMap<String, u64>,
    column_names: Vec<String>,
    /// `None` for a write that has been committed before. It is planned all the same, since its
    /// scans say which files have bad rows to quarantine.
    destination: Option<Destination>,
}

fn named(schema: &Schema, names: &[String]) -> SchemaRef {
    let fields = schema.fields().iter().zip(names);
    let fields =
        fields.map(|(field, name)| Field::clone(field).with_name(name).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn naming(name: &Option<String>) -> impl Fn(Failure) -> Failure {
    move |failure| name.iter().fold(failure, Failure::context)
}

impl Session {
    /// Runs every stage of the program, and says what is left to do.
    pub async fn run(&self, mut program: Program) -> Result<FinalStep, Failure> {
        let outputs = std::mem::take(&mut program.outputs);
        let writes = outputs.iter().any(|output| matches!(output.purpose, Purpose::Write(_)));
        let mut queries = Vec::new();
        for mut query in self.compile(outputs, &program).await? {
            if let Destination::Files(write) = query.destination {
                query.destination = Destination::Files(self.with_read_set(write).await?);
            }
            queries.push(query);
        }
        if writes {
            queries.extend(self.compile(self.quarantines(&program).await?, &program).await?);
        }
        let distributor = self.distributor();
        let endings = try_join_all(queries.into_iter().map(|query| distributor.run(query))).await;
        let last = endings.map_err(planning_failure)?.pop().unwrap_or(FinalStep::Publish);
        Ok(if program.discards_results { FinalStep::Discard } else { last })
    }

    async fn compile(
        &self,
        outputs: Vec<Output>,
        program: &Program,
    ) -> Result<Vec<Query>, Failure> {
        let mut optimised = Vec::new();
        for output in outputs {
            let name = output.name.clone();
            optimised.push(self.optimise(output, program).await.map_err(naming(&name))?);
        }
        let plans: Vec<_> =
            optimised.iter().flat_map(|it| [&it.rows].into_iter().chain(&it.copied)).collect();
        let mut compiler = Compiler::for_plans(&self.planner, &plans).await?;
        let mut queries = Vec::new();
        for OptimisedOutput { name, rows, copied, counters, column_names, destination } in optimised
        {
            let plan =
                compiler.physical(rows).await.map_err(planning_failure).map_err(naming(&name))?;
            let schema = named(&plan.schema(), &column_names);
            let copied = match copied {
                Some(rows) => Some(compiler.physical(rows).await.map_err(planning_failure)?),
                None => None,
            };
            let query = |destination| Query { plan, copied, counters, schema, destination };
            queries.extend(destination.map(query));
        }
        Ok(queries)
    }

    async fn optimise(
        &self,
        output: Output,
        program: &Program,
    ) -> Result<OptimisedOutput, Failure> {
        let Output { name, rows: given, mut column_names, purpose } = output;
        let optimise = |rows: &LogicalPlan| self.planner.optimise(rows).map_err(planning_failure);
        let mut rows = optimise(&given)?;
        let schema = named(rows.schema().as_arrow(), &column_names);
        let context = WriteContext {
            key: program.key.clone(),
            nanoseconds: self.settings().write_nanoseconds,
            has_other_zone: !Zone::named(&self.settings().time_zone).is_some_and(|it| it.is_utc()),
            ..WriteContext::default()
        };
        let (mut copied, mut counters) = (None, BTreeMap::new());
        let destination = match purpose {
            Purpose::Return => Some(Destination::Client),
            Purpose::Check(name) => Some(Destination::Check(name)),
            Purpose::ListPartitions(sink) => {
                let partitions =
                    sink::partitions(given, &sink::target(&sink, &schema, context).await?)?;
                column_names =
                    partitions.schema().fields().iter().map(|it| it.name().clone()).collect();
                rows = optimise(&partitions)?;
                Some(Destination::Client)
            }
            Purpose::Write(write) if program.committed.contains(&write.sink.path) => None,
            Purpose::Write(write) => {
                let Write { sink, mark, compaction, change } = *write;
                let context = WriteContext {
                    mark,
                    compaction,
                    change: change.as_ref().map(|it| it.files.clone()),
                    is_explain_analyze: program.discards_results,
                    ..context
                };
                let target = sink::target(&sink, &schema, context).await?;
                let mut all = given;
                if let Some(RowWrite { files, copied: own, counters: counted }) = change {
                    counters = counted;
                    let is_sorted = !sink.sort_by.is_empty() || !sink.zorder_by.is_empty();
                    match own {
                        Some(own) if is_sorted || !target.keeps_partitions_of(&files) => {
                            let both = LogicalPlanBuilder::from(own).union(all);
                            all = both
                                .and_then(LogicalPlanBuilder::build)
                                .map_err(planning_failure)?;
                            rows = optimise(&all)?;
                        }
                        Some(own) => {
                            // They need the same keys, in case they are shuffled with the others.
                            let keyed =
                                sink::arrange(&own, &schema, &sink, target.clone(), true)?.1;
                            copied = Some(optimise(&keyed.unwrap_or(own))?);
                        }
                        None => {}
                    }
                }
                let nulls_are_smallest = self.settings().nulls_are_smallest;
                let (write, arranged) =
                    sink::arrange(&all, &schema, &sink, target, nulls_are_smallest)?;
                if let Some(arranged) = arranged {
                    rows = optimise(&arranged)?;
                }
                Some(Destination::Files(Box::new(write)))
            }
        };
        Ok(OptimisedOutput { name, rows, copied, counters, column_names, destination })
    }

    /// Tells a write's commit what the job reads. Call it once all scans are planned.
    async fn with_read_set(&self, mut write: Box<FileWrite>) -> Result<Box<FileWrite>, Failure> {
        // No table's name has a capital.
        let name = format!("Sink {}", write.destination);
        // A DataFrame that is given its files has asked for no later ones.
        let is_current = |it: &&Arc<Table>| it.source().frame.iter().all(|it| it.listing.is_none());
        let tables = Vec::from_iter(self.tables().filter(is_current).cloned());
        let mut pin = self.pins.get(&name).cloned();
        let (write, pin) = blocking(move || {
            write.target.add_reads(Path::new(&write.destination), &tables, &mut pin)?;
            Ok((write, pin))
        })
        .await?;
        if let Some(pin) = pin {
            self.pin(name, pin).await;
        }
        Ok(write)
    }

    /// The outputs that append each source's bad rows to its folder. Call it once all scans are
    /// planned.
    async fn quarantines(&self, program: &Program) -> Result<Vec<Output>, Failure> {
        let mut outputs = Vec::new();
        for table in self.tables() {
            let folder = table.source().options.quarantine.as_ref();
            let folder = folder.filter(|it| !program.committed.contains(it));
            if let Some(folder) = folder
                && let Some(rows) = table.plan_bad_rows().await?
            {
                let mut sink = Sink::new("", folder);
                (sink.format, sink.mode) = (Some(Format::Json), Mode::Append);
                let column_names =
                    rows.schema.fields().iter().map(|it| it.name().clone()).collect();
                let rows = provider_as_source(Arc::new(BadRowTable::new(rows)));
                let rows = LogicalPlanBuilder::scan("bad_rows", rows, None)
                    .and_then(LogicalPlanBuilder::build);
                outputs.push(Output {
                    name: Some(format!("quarantine of {}", table.name())),
                    rows: rows.map_err(planning_failure)?,
                    column_names,
                    purpose: Purpose::Write(Box::new(Write {
                        sink,
                        mark: None,
                        compaction: None,
                        change: None,
                    })),
                });
            }
        }
        Ok(outputs)
    }
}
