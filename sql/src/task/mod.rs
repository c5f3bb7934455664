//! The worker's side of the engine: one task is one single-threaded DataFusion plan.
//!
//! - `inputs`: scans and shuffle reads. `broadcasts`: those that tasks share.
//! - `outputs`: routing rows to the shuffle or to a file.
//! - `hashing`: which partition a key belongs to.

mod broadcasts;
mod hashing;
mod inputs;
mod outputs;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::error::ArrowError;
use async_trait::async_trait;
use batchctl_bus::JobId;
use batchctl_runtime::{ErrorClass, Failure, Task, TaskOutput, TaskRunner, TaskTarget};
use batchctl_shuffle_service::Reservation;
use batchctl_tables::{StagedWriter, spare_odd_floats};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_planner::DefaultPhysicalPlanner;

use self::broadcasts::Broadcasts;
pub use self::hashing::fingerprint;
pub(crate) use self::inputs::Inputs;
use crate::errors::{cause, invalid, unwrap, wrap};
use crate::operators::{Bundles, OperatorExec};
use crate::stage::{Outlet, Parcel, Routing, TaskPlan, from_json};
use crate::{Plan, codec, dialect};

/// Join sides were chosen from measured sizes, and a scan gives its splits in order.
const SKIPPED_RULES: [&str; 2] = ["join_selection", "PushdownSort"];

/// Runs the tasks of the stages that [`SqlPlanner`](crate::SqlPlanner) plans.
pub struct SqlRunner {
    state: SessionState,
    task_memory: usize,
    spill_dir: PathBuf,
    broadcasts: Arc<Broadcasts>,
    bundles: Option<Arc<Bundles>>,
}

impl SqlRunner {
    /// The worker's `slots` share `memory_bytes`, and spill into `spill_dir`. With no `bundles`,
    /// it refuses them.
    pub fn new(
        memory_bytes: u64,
        slots: u32,
        spill_dir: PathBuf,
        bundles: Option<Arc<Bundles>>,
    ) -> Result<Self, Failure> {
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![spill_dir.clone()]))
            .with_max_temp_directory_size(u64::MAX);
        let runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(disk).build_arc();
        let mut rules = PhysicalOptimizer::new().rules;
        rules.retain(|rule| !SKIPPED_RULES.contains(&rule.name()));
        let state = dialect::session()
            .with_runtime_env(runtime.map_err(|error| unwrap(&error, ErrorClass::Invalid))?)
            .with_physical_optimizer_rules(rules)
            .build();
        let for_broadcasts = memory_bytes / 8;
        let task_memory = ((memory_bytes - for_broadcasts) / u64::from(slots.max(1))) as usize;
        let broadcasts = Arc::new(Broadcasts::new(for_broadcasts as usize));
        Ok(Self { state, task_memory, spill_dir, broadcasts, bundles })
    }

    async fn execute(&self, task: Task, inputs: &Arc<Inputs>, branch: usize) -> Result<TaskOutput> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(self.state.runtime_env())
            .with_memory_pool(Arc::new(FairSpillPool::new(self.task_memory)))
            .build_arc()?;
        let context = Arc::new(TaskContext::from(&self.state).with_runtime(runtime));
        let Parcel::<Outlet> { content: outlet, schema, plans } = Parcel::decode(task.plan)?;
        let plan = plans.get(branch).ok_or_else(|| internal_datafusion_err!("no such branch"))?;
        let plan = codec::decode(plan, &context, inputs.clone())?;
        if let (Routing::Check, Some(operator)) =
            (&outlet.routing, plan.downcast_ref::<OperatorExec>())
        {
            let description = operator.check(inputs.surroundings.clone()).await.map_err(wrap)?;
            let answer =
                serde_json::to_string(&description).map_err(|error| wrap(invalid(error)))?;
            return Ok(TaskOutput { answer: Some(answer), ..Default::default() });
        }
        let (plan, is_sample) =
            (self.optimise(plan)?, matches!(outlet.routing, Routing::Sample(..)));
        let rows = execute_stream(plan.clone(), context.clone())?;
        let mut output = match (task.target, &outlet.routing) {
            (TaskTarget::Shuffle(destination), _) => {
                outputs::push(rows, schema, outlet, destination, inputs, &context).await?
            }
            (TaskTarget::Files { destination, first }, Routing::Files(layout)) => {
                let writer =
                    StagedWriter::new(task.job, task.attempt, &destination, schema, layout.clone());
                outputs::stage(rows, writer, first).await?
            }
            (TaskTarget::Files { .. }, _) => {
                return Err(internal_datafusion_err!("files with no layout"));
            }
            (TaskTarget::Answer, Routing::Forbidden(check)) => outputs::forbid(rows, check).await?,
            (TaskTarget::Answer, _) => outputs::verdict(rows).await?,
        };
        // The stage after a sample runs the same operators again, and counts for them.
        if !is_sample {
            output.counters = inputs.surroundings.counters.lock().clone();
        }
        output.spill_bytes = total(&plan, MetricsSet::spilled_bytes) + inputs.spilled();
        let scanned = |metrics: &MetricsSet| Some(metrics.sum_by_name("bytes_scanned")?.as_usize());
        output.scan_bytes = total(&plan, scanned) + inputs.text_bytes();
        Ok(output)
    }

    /// Adds the sorts that operators need, and sinks filters into scans.
    fn optimise(&self, plan: Plan) -> Result<Plan> {
        let plan = plan.transform_up(|plan| match plan.downcast_ref::<HashJoinExec>() {
            Some(join) if *join.partition_mode() != PartitionMode::CollectLeft => {
                let join = join.builder().with_partition_mode(PartitionMode::CollectLeft);
                join.recompute_properties().build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        });
        let planner = DefaultPhysicalPlanner::default();
        spare_odd_floats(planner.optimize_physical_plan(plan.data()?, &self.state, |_, _| {})?)
    }
}

#[async_trait]
impl TaskRunner for SqlRunner {
    async fn run(&self, task: Task) -> Result<TaskOutput, Failure> {
        let own: TaskPlan = from_json(&task.payload).map_err(|e| unwrap(&e, ErrorClass::User))?;
        let (branch, worker) = (own.branch, format!("worker {}", task.worker));
        let (broadcasts, bundles) = (self.broadcasts.clone(), self.bundles.clone());
        let inputs = Inputs::new(&task, own, broadcasts, bundles, self.spill_dir.clone());
        let outcome = self.execute(task, &inputs, branch).await;
        // A file that changed under the scan explains any error, and spoils any result.
        inputs.check_files().map_err(|failure| failure.context(worker))?;
        outcome.map_err(|error| {
            let failure = unwrap(&error, ErrorClass::User);
            let is_parquet = cause::<ArrowError>(&error)
                .is_some_and(|error| matches!(error, ArrowError::ParquetError(_)))
                || matches!(error.find_root(), DataFusionError::ParquetError(_));
            if is_parquet { inputs.blame_files(failure) } else { failure }
        })
    }

    fn forget(&self, job: JobId) {
        self.broadcasts.forget(job);
        self.bundles.iter().for_each(|bundles| bundles.forget(job));
    }
}

fn total(plan: &Plan, of: fn(&MetricsSet) -> Option<usize>) -> u64 {
    let own = plan.metrics().as_ref().and_then(of).unwrap_or(0);
    own as u64 + plan.children().into_iter().map(|child| total(child, of)).sum::<u64>()
}

/// The shuffle's share of a task's memory.
struct ShuffleMemory(MemoryReservation);

impl ShuffleMemory {
    fn boxed(name: &str, context: &TaskContext) -> Box<dyn Reservation> {
        let consumer = MemoryConsumer::new(name).with_can_spill(true);
        Box::new(Self(consumer.register(context.memory_pool())))
    }
}

impl Reservation for ShuffleMemory {
    fn try_resize(&mut self, bytes: usize) -> bool {
        self.0.try_resize(bytes).is_ok()
    }
}
