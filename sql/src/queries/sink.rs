//! Planning what a job publishes: its sinks, its quarantines, or a compaction.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_job::engine::fold_case;
use batchctl_job::{Format, JobSpec, Mode, Sink, Source};
use batchctl_operators::engine::sort_column;
use batchctl_runtime::Failure;
use batchctl_tables::{Circumstances, Compaction, Table, Target};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

use super::sources::blocking;
use super::{Planning, Purpose, Query, rejected};
use crate::catalog::PinnedTable;
use crate::dialect::{self, layout};
use crate::errors::{invalid, unknown};

/// Rows on their way to files.
pub(crate) struct Write {
    pub destination: String,
    pub target: Target,
    /// The columns whose equal values belong in one file, unless the plan sorts by them already.
    pub together: Vec<usize>,
}

/// The job's destinations whose commits already have its key.
pub(super) async fn published(spec: &JobSpec) -> Result<Vec<PathBuf>, Failure> {
    let Some(key) = spec.key.clone() else { return Ok(Vec::new()) };
    let destinations = spec.destinations();
    blocking(move || {
        let mut published = Vec::new();
        for path in destinations.into_iter().map(PathBuf::from) {
            published.extend(batchctl_tables::has_commit(&path, &key)?.then_some(path));
        }
        Ok(published)
    })
    .await
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// These columns of the table, as they will be stored.
fn as_stored(rows: &LogicalPlan, target: &Target, chosen: &[usize]) -> Vec<Expr> {
    let stored = |column: &usize| {
        let value = columns(rows).swap_remove(target.layout.sources[*column]?);
        Some(cast(value, target.schema.field(*column).data_type().clone()))
    };
    chosen.iter().filter_map(stored).collect()
}

impl Planning<'_> {
    async fn target(
        &self,
        rows: &LogicalPlan,
        sink: &Sink,
        job: Circumstances,
    ) -> Result<(Query, Target), Failure> {
        let query = self.query(rows.clone()).await?;
        self.settled_tables()?;
        let job = Circumstances {
            key: self.spec.key.clone(),
            nanoseconds: self.settings.write_nanoseconds,
            ..job
        };
        let (sink, schema) = (sink.clone(), query.schema.clone());
        Ok((query, blocking(move || Target::plan(&sink, &schema, &job)).await?))
    }

    /// The keys of the sink's order are added after the rows' own columns.
    pub(super) async fn sink(
        &self,
        rows: LogicalPlan,
        sink: &Sink,
        job: Circumstances,
    ) -> Result<Query, Failure> {
        let (mut query, target) = self.target(&rows, sink, job).await?;
        let sources = target.layout.partition_by.iter().filter_map(|it| target.layout.sources[*it]);
        let (mut together, mut all): (Vec<_>, _) = (sources.collect(), columns(&rows));
        let own = all.len();
        let place = |key: &str, name: &str| {
            let names: Vec<_> =
                query.schema.fields().iter().map(|it| fold_case(it.name())).collect();
            let place = names.iter().position(|it| *it == fold_case(name));
            place.ok_or_else(|| invalid(format!("`{key}`: {}", unknown("column", name, &names))))
        };
        if let Some(count) = target.layout.buckets {
            together.push(all.len());
            all.push(
                layout::bucket(count, as_stored(&rows, &target, &target.layout.bucket_by))
                    .alias("__bucket"),
            );
        }
        let mut order = Vec::new();
        for (name, descending) in sink.sort_by.iter().map(|entry| sort_column(entry)) {
            order.push((place("sort_by", &name)?, descending));
        }
        if !sink.zorder_by.is_empty() {
            let keys = sink.zorder_by.iter().map(|name| Ok(all[place("zorder_by", name)?].clone()));
            let key =
                layout::zorder(&rows, keys.collect::<Result<_, Failure>>()?).map_err(rejected)?;
            order.push((all.len(), false));
            all.push(key.alias("__zorder"));
        }
        if all.len() > own || !order.is_empty() {
            let mut keyed = LogicalPlanBuilder::from(rows).project(all).map_err(rejected)?;
            if !order.is_empty() {
                let keys = together.drain(..).map(|column| (column, false)).chain(order);
                let (columns, smallest) = (columns(keyed.plan()), self.settings.nulls_are_smallest);
                let keys = keys
                    .map(|(column, down)| columns[column].clone().sort(!down, down != smallest));
                keyed = keyed.sort(keys.collect::<Vec<_>>()).map_err(rejected)?;
            }
            query = self.query(keyed.build().map_err(rejected)?).await?;
        }
        let write = Write { destination: sink.path.display().to_string(), target, together };
        Ok(Query { purpose: Purpose::Write(Box::new(write)), ..query })
    }

    /// Tells each sink's commit what the job reads. Call it once all scans are planned.
    pub(super) async fn with_reads(&mut self, queries: Vec<Query>) -> Result<Vec<Query>, Failure> {
        let (sources, mut told) = (self.settled_tables()?, Vec::new());
        for mut query in queries {
            if let Purpose::Write(mut write) = query.purpose {
                // No table's name has a capital.
                let name = format!("Sink {}", write.destination);
                let (sources, mut pin) = (sources.clone(), self.pins.get(&name).cloned());
                let (write, pin) = blocking(move || {
                    write.target.add_reads(Path::new(&write.destination), &sources, &mut pin)?;
                    Ok((write, pin))
                })
                .await?;
                self.pins.extend(pin.map(|pin| (name, pin)));
                query.purpose = Purpose::Write(write);
            }
            told.push(query);
        }
        Ok(told)
    }

    /// One row for each partition that the sink would write to, with its values as text.
    pub(super) async fn preview(&self, rows: LogicalPlan, sink: &Sink) -> Result<Query, Failure> {
        let (_, target) = self.target(&rows, sink, Circumstances::default()).await?;
        let values = as_stored(&rows, &target, &target.layout.partition_by).into_iter().enumerate();
        let texts =
            values.map(|(level, value)| layout::folder_text(value).alias(level.to_string()));
        let distinct =
            LogicalPlanBuilder::from(rows).project(texts).and_then(|it| it.distinct()?.build());
        self.query(distinct.map_err(rejected)?).await
    }

    /// Appends the bad rows of each source to its folder. Call it once all scans are planned.
    pub(super) async fn quarantines(&self) -> Result<Vec<Query>, Failure> {
        let mut queries = Vec::new();
        for table in self.settled_tables()? {
            let folder = table.recipe().source.options.quarantine.as_ref();
            let folder = folder.filter(|it| !self.memory.published.contains(it));
            if let (Some(folder), Some(rows)) = (folder, table.quarantined().map_err(invalid)?) {
                let mut sink = Sink::new("", folder);
                (sink.format, sink.mode) = (Some(Format::Json), Mode::Append);
                let rows = self.context.read_batch(rows).map_err(rejected)?.into_unoptimized_plan();
                let query = self.sink(rows, &sink, Circumstances::default()).await;
                queries.push(
                    query.map_err(|it| it.context(format!("quarantine of {}", table.name())))?,
                );
            }
        }
        Ok(queries)
    }

    /// `None` if there is nothing to compact.
    pub(super) async fn compaction(
        &mut self,
        wishes: &Sink,
        filter: Option<&str>,
    ) -> Result<Option<Query>, Failure> {
        let name = wishes.path.file_name().unwrap_or_default().to_string_lossy();
        let table = self.table(&name, &Source::new(&wishes.path)).await?;
        let filter = filter.map(|sql| self.partition_filter(&table, sql)).transpose();
        let (filter, wishes) = (filter.map_err(|it| it.context("--where"))?, wishes.clone());
        let Some(compaction) =
            blocking(move || Compaction::plan(&table, filter.as_deref(), &wishes)).await?
        else {
            return Ok(None);
        };
        // These files may have columns that the one opened first does not.
        for spelling in compaction.table.spellings() {
            self.spellings.columns.insert(fold_case(spelling), spelling.clone());
        }
        let rows = self.context.read_table(Arc::new(PinnedTable(compaction.table.clone())));
        let (rows, sink) =
            (rows.map_err(rejected)?.into_unoptimized_plan(), compaction.sink.clone());
        let job = Circumstances { compaction: Some(Arc::new(compaction)), ..Default::default() };
        self.sink(rows, &sink, job).await.map(Some)
    }

    fn partition_filter(&self, table: &Table, sql: &str) -> Result<crate::Expression, Failure> {
        let whole = DFSchema::try_from(table.schema()).map_err(rejected)?;
        let filter =
            self.state.create_logical_expr_from_sql_expr(dialect::parse_expression(sql)?, &whole);
        let (filter, keys) = (filter.map_err(rejected)?, table.partition_schema());
        let is_other = |column: &&Column| keys.index_of(column.name()).is_err();
        if let Some(column) = filter.column_refs().into_iter().find(is_other) {
            return Err(invalid(format!(
                "it chooses whole partitions, and {} is no partition column",
                column.name()
            )));
        }
        let filter = dialect::decimals_to_doubles(filter, &whole).map_err(rejected)?;
        let keys = DFSchema::try_from(keys).map_err(rejected)?;
        self.state.create_physical_expr(cast(filter, DataType::Boolean), &keys).map_err(rejected)
    }
}
