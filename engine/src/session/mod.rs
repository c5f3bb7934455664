//! One job's way into the engine. A front end opens tables and makes nodes with it, builds a
//! [`Program`](crate::Program) from them, and has it run.
//!
//! - `nodes`: making our logical nodes.
//! - `run`: compiling a program and running its stages.
//! - `early`: running a part of it sooner. `changes`: a table whose rows it changes.

mod changes;
mod early;
mod nodes;
mod run;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use batchctl_job::engine::{JobKey, Settings};
use batchctl_job::{Sink, Source};
use batchctl_runtime::{Failure, PlanRequest, Stages};
use batchctl_tables::{ColumnUsage, Compaction, Table, TableOptions, open_snapshot};
use datafusion::common::DFSchema;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use parking_lot::Mutex;

use crate::compile::QueryPlanner;
use crate::distribute::{Distributor, Scope};
use crate::error::planning_failure;
use crate::launcher::{ExplainedStage, Launcher};
use crate::operators::{Bundles, Description};
use crate::program::{Output, Purpose, Write};
use crate::tables::{PinnedTable, blocking, metadata_runner};

/// What planning one job has learnt so far, and its way to the cluster.
pub struct Session {
    planner: QueryPlanner,
    launcher: Launcher,
    slots: u32,
    task_memory: u64,
    /// What the job learnt from outside under an earlier leader.
    pins: BTreeMap<String, String>,
    /// The tables that have been opened, by name.
    tables: BTreeMap<String, Arc<Table>>,
    /// What the operator of each step said of itself, given inputs with these schemas.
    descriptions: Vec<((String, Vec<SchemaRef>), Description)>,
    /// The stages and the caches that have run.
    computed: Arc<Scope>,
}

impl Session {
    /// For a job whose stages run on a cluster.
    pub fn new(settings: Settings, request: PlanRequest, stages: Arc<dyn Stages>) -> Self {
        Self {
            planner: QueryPlanner::new(settings, request.submitted_micros),
            launcher: Launcher::Cluster(stages),
            slots: request.slots,
            task_memory: request.task_memory,
            pins: request.pins,
            tables: BTreeMap::new(),
            descriptions: Vec::new(),
            computed: Arc::default(),
        }
    }

    /// For a job whose stages are only listed, as if a cluster had `slots`. It reads its tables'
    /// metadata, describes its operators with `bundles`, and writes nothing.
    pub fn for_explain(settings: Settings, slots: u32, bundles: Arc<Bundles>) -> Self {
        Self {
            planner: QueryPlanner::new(settings, chrono::Utc::now().timestamp_micros()),
            launcher: Launcher::Explain { stages: Mutex::default(), bundles },
            slots,
            task_memory: 0,
            pins: BTreeMap::new(),
            tables: BTreeMap::new(),
            descriptions: Vec::new(),
            computed: Arc::default(),
        }
    }

    /// For a plan of which only the columns are wanted. It reads its tables' metadata, and runs no
    /// bundle.
    pub fn for_description(settings: Settings) -> Self {
        let none = batchctl_bus::ArtifactStore::InProcess(Default::default());
        Self::for_explain(settings, 1, Bundles::new(none, PathBuf::new(), PathBuf::new()))
    }

    /// The stages that a session [for explain](Self::for_explain) would have run.
    pub fn into_explained_stages(self) -> Vec<ExplainedStage> {
        match self.launcher {
            Launcher::Explain { stages, .. } => stages.into_inner(),
            Launcher::Cluster(_) => Vec::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.planner.settings
    }

    /// For a script that sets its own.
    pub fn set_time_zone(&mut self, zone: String) {
        self.planner.settings.time_zone = zone;
    }

    /// When the job was submitted, in microseconds.
    pub fn now(&self) -> i64 {
        self.planner.now
    }

    pub fn state(&self) -> &SessionState {
        &self.planner.state
    }

    /// The tables that have been opened.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// Pins a snapshot of the source, and finds its columns. `types` are the declared ones, by
    /// folded name. `time_zone` is that of the times in text files, unless it is UTC.
    pub async fn open_table(
        &mut self,
        name: &str,
        source: &Source,
        types: BTreeMap<String, DataType>,
        usage: ColumnUsage,
        time_zone: Option<Arc<str>>,
    ) -> Result<Arc<Table>, Failure> {
        if let Some(table) = self.tables.get(name) {
            return Ok(table.clone());
        }
        let listing = source.frame.as_ref().and_then(|it| it.listing.as_ref());
        let (own, pin) = (source.clone(), self.pins.get(name).or(listing).cloned());
        let snapshot = blocking(move || open_snapshot(&own, pin.as_deref())).await;
        let snapshot = snapshot.map_err(|failure| failure.context(format!("table {name}")))?;
        // The stages that read its metadata must find the same files after a failover.
        self.pin(name.to_owned(), snapshot.pin()?).await;
        let options = TableOptions {
            types,
            split_bytes: self.settings().split_bytes,
            usage,
            time_zone,
            merge_schema: self.settings().merge_schema,
            ..TableOptions::new(name, source.clone(), snapshot)
        };
        let table =
            Arc::new(Table::open(options, metadata_runner(&self.launcher, self.slots)).await?);
        self.tables.insert(name.to_owned(), table.clone());
        Ok(table)
    }

    /// Those of `destinations` whose commits already record `key`.
    pub async fn committed(
        &self,
        key: &JobKey,
        destinations: Vec<String>,
    ) -> Result<Vec<PathBuf>, Failure> {
        let key = key.clone();
        blocking(move || {
            let mut committed = Vec::new();
            for path in destinations.into_iter().map(PathBuf::from) {
                committed.extend(batchctl_tables::has_commit(&path, &key)?.then_some(path));
            }
            Ok(committed)
        })
        .await
    }

    /// The output that rewrites the small files of `table`, as `sink` says, in the partitions for
    /// which `filter` holds. `None` if there is nothing to compact.
    pub async fn compaction(
        &self,
        table: Arc<Table>,
        filter: Option<Expr>,
        sink: &Sink,
    ) -> Result<Option<Output>, Failure> {
        let filter = filter.map(|filter| {
            self.planner
                .state
                .create_physical_expr(filter, &DFSchema::try_from(table.partition_schema())?)
        });
        let filter =
            filter.transpose().map_err(|error| planning_failure(error).context("--where"))?;
        let Some(compaction) = Compaction::plan(&table, filter.as_deref(), sink).await? else {
            return Ok(None);
        };
        let source = provider_as_source(Arc::new(PinnedTable(compaction.table.clone())));
        let rows =
            LogicalPlanBuilder::scan("compacted", source, None).and_then(LogicalPlanBuilder::build);
        let column_names = compaction.table.spellings().cloned().collect();
        let write = Write {
            sink: compaction.sink.clone(),
            mark: None,
            compaction: Some(Arc::new(compaction)),
            change: None,
        };
        let purpose = Purpose::Write(Box::new(write));
        Ok(Some(Output {
            name: None,
            rows: rows.map_err(planning_failure)?,
            column_names,
            purpose,
        }))
    }

    async fn pin(&self, name: String, value: String) {
        if !self.pins.contains_key(&name) {
            self.launcher.pin(name, value).await;
        }
    }

    fn distributor(&self) -> Distributor<'_> {
        let computed = self.computed.clone();
        Distributor::new(&self.launcher, self.settings(), self.slots, self.task_memory, computed)
    }
}
