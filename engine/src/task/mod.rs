//! The worker's side of the engine: one task is one single-threaded DataFusion plan.
//!
//! - `pipeline`, `optimiser`, `row_order`, `deep_projections`: readying that plan.
//! - `key_filter`, `like`, `shared_tables`, `windows`, `unique_keys`, `rounds`, `profile`, `tap`:
//!   what it is given.
//! - `inputs`: scans and shuffle reads. `broadcasts`: what tasks share of those.
//!   `stored`: rows that are in no table.
//! - `outputs`: sending rows to the shuffle or to a file. `router`, `hashing`: to which partition.
//! - `memory`: the worker's budget. `bounded`: batches of a bounded size in bytes.

mod bounded;
mod broadcasts;
mod deep_projections;
mod hashing;
mod inputs;
mod key_filter;
mod like;
mod memory;
mod optimiser;
mod outputs;
mod pipeline;
mod profile;
mod rounds;
mod router;
mod row_order;
mod shared_tables;
mod stored;
mod tap;
mod unique_keys;
mod windows;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::error::ArrowError;
use async_trait::async_trait;
use batchctl_bus::{ArtifactStore, AttemptId, JobId, Progress};
use batchctl_job::engine::Rule;
use batchctl_runtime::{
    Adaptation, ErrorClass, Failure, MemoryRetryMode, Task, TaskOutput, TaskRunner, TaskTarget,
};
use batchctl_shuffle_service::SpillSpace;
use batchctl_tables::StagedWriter;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use parking_lot::Mutex;

use self::broadcasts::BroadcastCache;
pub use self::hashing::fingerprint;
use self::inputs::Inputs;
pub use self::memory::Budget;
use self::memory::{Shares, Spills, TaskPool};
use self::optimiser::Optimiser;
use self::pipeline::{Metrics, Pipeline};
use crate::error::{cause, invalid, to_datafusion, to_failure};
use crate::operators::{Bundles, OperatorExec};
use crate::optimiser::session_builder;
use crate::payload::{Payload, from_json};
use crate::wire::{Routing, StageWork, TaskPlan, codec};

/// The rows in a batch, and the runs in a merge. A sort's merge holds a few batches of each run,
/// and would otherwise take the memory that the next sort needs.
fn low_memory_sizes(memory_mode: MemoryRetryMode) -> Option<(usize, usize)> {
    match memory_mode {
        MemoryRetryMode::Normal => None,
        MemoryRetryMode::LowMemory => Some((512, 6)),
        MemoryRetryMode::WholeWorker => Some((64, 4)),
    }
}

/// Runs the tasks of the stages that a [`Session`](crate::Session) plans.
pub struct Executor {
    /// What plans are decoded with. A task's own context has no functions, which are slow to copy.
    shared: Arc<TaskContext>,
    optimiser: Arc<Optimiser>,
    shares: Shares,
    spill: SpillSpace,
    broadcasts: Arc<BroadcastCache>,
    bundles: Option<Arc<Bundles>>,
    artifacts: ArtifactStore,
}

impl Executor {
    /// With no `bundles`, it refuses them.
    pub fn new(budget: Budget, spill_dir: PathBuf, bundles: Option<Arc<Bundles>>) -> Self {
        batchctl_functions::on_malformed_records(Progress::note_malformed);
        Self {
            shared: session_builder().with_runtime_env(Arc::default()).build().task_ctx(),
            optimiser: Arc::new(Optimiser::new()),
            shares: budget.shares(),
            spill: SpillSpace::new(spill_dir, budget.spill),
            broadcasts: Arc::new(BroadcastCache::new(budget.for_broadcasts() as usize)),
            bundles,
            artifacts: ArtifactStore::InProcess(BTreeMap::new()),
        }
    }

    /// Where it fetches the rows that clients upload. They are data, so it needs no `bundles`.
    pub fn with_artifacts(self, artifacts: ArtifactStore) -> Self {
        Self { artifacts, ..self }
    }

    fn context(
        &self,
        inputs: &Inputs,
        memory_mode: MemoryRetryMode,
        pool: Arc<TaskPool>,
    ) -> Result<Arc<TaskContext>> {
        let memory = pool.bytes;
        let disk = DiskManagerBuilder::default()
            .with_temp_file_factory(Arc::new(Spills(inputs.spill.clone())));
        let low_memory = low_memory_sizes(memory_mode);
        let disk =
            low_memory.iter().fold(disk, |disk, (_, runs)| disk.with_max_spill_merge_fan_in(*runs));
        let runtime = RuntimeEnvBuilder::from_runtime_env(&self.shared.runtime_env())
            .with_disk_manager_builder(disk)
            .with_memory_pool(pool);
        let mut config = self.shared.session_config().clone();
        let options = &mut config.options_mut().execution;
        options.sort_spill_reservation_bytes =
            options.sort_spill_reservation_bytes.min(memory / 32);
        // A join by integers within this range indexes an array, at 4 bytes a key.
        options.perfect_hash_join_small_build_threshold = (memory / 256).min(1 << 20);
        if let Some((rows, _)) = low_memory {
            options.batch_size = ConfigNonZeroUsize::try_new(rows)?;
        }

        if inputs.own.always_aggregates {
            options.skip_partial_aggregation_probe_ratio_threshold = 1.0;
        }
        let (id, runtime) = (self.shared.session_id(), runtime.build_arc()?);
        let (scalar, lambda, aggregate, window) =
            (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
        Ok(Arc::new(TaskContext::new(None, id, config, scalar, lambda, aggregate, window, runtime)))
    }

    async fn describe_operator(&self, plan: &[u8], inputs: &Arc<Inputs>) -> Result<TaskOutput> {
        let plan = codec::decode(plan, &self.shared, inputs.clone())?;
        let operator = plan
            .downcast_ref::<OperatorExec>()
            .ok_or_else(|| internal_datafusion_err!("no operator"))?;
        let description =
            operator.describe(inputs.operator_context.clone()).await.map_err(to_datafusion)?;
        let answer =
            serde_json::to_string(&description).map_err(|error| to_datafusion(invalid(error)))?;
        Ok(TaskOutput { answer: Some(answer), ..Default::default() })
    }

    async fn execute(
        &self,
        task: Task,
        stage: Payload<StageWork>,
        inputs: &Arc<Inputs>,
        pool: Arc<TaskPool>,
    ) -> Result<TaskOutput> {
        let Payload { content: work, schema, plans } = stage;
        let plan = plans
            .get(inputs.own.branch)
            .ok_or_else(|| internal_datafusion_err!("no such branch"))?;
        let StageWork::Rows(output_spec) = work else {
            return self.describe_operator(plan, inputs).await;
        };
        let (memory_mode, context) =
            (task.memory_mode, self.context(inputs, task.memory_mode, pool)?);
        let pipeline = Arc::new(Pipeline {
            shared: self.shared.clone(),
            optimiser: self.optimiser.clone(),
            context: context.clone(),
            plan: plan.clone(),
            memory_mode,
            metrics: Mutex::default(),
        });
        let (rows, is_sample) =
            (pipeline.rows(inputs).await?, matches!(output_spec.routing, Routing::Sample(..)));
        let rows = Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            rows.inspect(|_| Progress::note()),
        ));
        let mut output = match (task.target, &output_spec.routing) {
            (TaskTarget::Shuffle(destination), _) => {
                outputs::push(rows, schema, *output_spec, destination, inputs, &context).await?
            }
            (TaskTarget::Files { destination, first }, Routing::Files(layout)) => {
                let writer = StagedWriter::new(
                    task.job,
                    task.index,
                    task.attempt,
                    &destination,
                    schema,
                    (**layout).clone(),
                );
                outputs::write_files(rows, writer, first).await?
            }
            (TaskTarget::Files { .. }, _) => {
                return Err(internal_datafusion_err!("files with no layout"));
            }
            (TaskTarget::Answer, Routing::FailOnRows(check)) => {
                outputs::fail_on_rows(rows, check).await?
            }
            (TaskTarget::Answer, Routing::Answer(_)) => outputs::answer(rows).await?,
            (TaskTarget::Answer, _) => outputs::loop_condition(rows).await?,
        };
        // The stage after a sample runs the same operators again, and counts for them.
        if !is_sample {
            output.counters = inputs.operator_context.counters.lock().clone();
            output.counters.extend(inputs.own.counters.clone());
            let malformed = Some(Progress::malformed()).filter(|count| *count > 0);
            output.counters.extend(malformed.map(|count| (TaskOutput::MALFORMED.into(), count)));
        }
        let Metrics { scan_bytes, operators } = std::mem::take(&mut *pipeline.metrics.lock());
        (output.scan_bytes, output.operators) = (scan_bytes + inputs.text_bytes(), operators);
        output.shuffle_read_bytes = inputs.shuffle_bytes.load(Ordering::Relaxed);
        (output.spill_bytes, output.adapted) = (inputs.spill.written(), inputs.adapted.all());
        Ok(output)
    }
}

#[async_trait]
impl TaskRunner for Executor {
    async fn run(&self, task: Task) -> Result<TaskOutput, Failure> {
        let malformed = |error| to_failure(&error, ErrorClass::User);
        let stage = Payload::<StageWork>::decode(task.plan.clone()).map_err(malformed)?;
        if let StageWork::ReadMetadata = stage.content {
            return crate::tables::run_metadata_task(&task.payload).await;
        }
        let own: TaskPlan = from_json(&task.payload).map_err(malformed)?;
        let worker = format!("worker {}", task.worker);
        let share = self.shares.take(task.attempt, task.memory_mode).await;
        let (broadcasts, bundles) = (self.broadcasts.clone(), self.bundles.clone());
        let (artifacts, spill) = (self.artifacts.clone(), self.spill.for_task());
        let inputs = Inputs::new(&task, own, broadcasts, bundles, artifacts, spill);
        let pool = Arc::new(TaskPool::new(share.bytes as usize));
        let outcome = self.execute(task, stage, &inputs, pool.clone()).await;
        // A file that changed under the scan explains any error, and spoils any result.
        inputs.check_files().map_err(|failure| failure.context(worker))?;
        outcome.map_err(|error| {
            let failure = to_failure(&error, ErrorClass::User);
            if failure.class == ErrorClass::OutOfMemory {
                return pool.explain(&failure);
            }
            let is_parquet = cause::<ArrowError>(&error)
                .is_some_and(|error| matches!(error, ArrowError::ParquetError(_)))
                || matches!(error.find_root(), DataFusionError::ParquetError(_));
            // One of our own failures names its file already.
            let lacks_file = is_parquet && cause::<Failure>(&error).is_none();
            if lacks_file { inputs.name_files(failure) } else { failure }
        })
    }

    fn abandon(&self, attempt: AttemptId) {
        self.shares.release(attempt);
        self.broadcasts.forget_unfinished();
    }

    fn task_memory(&self) -> u64 {
        self.shares.bytes_each
    }

    fn forget(&self, job: JobId) {
        self.broadcasts.forget(job);
        self.bundles.iter().for_each(|bundles| bundles.forget(job));
    }
}

/// What rules did within a task, and how often.
#[derive(Default)]
struct AdaptationCounts(Mutex<BTreeMap<(Rule, &'static str), u64>>);

impl AdaptationCounts {
    fn add(&self, rule: Rule, what: &'static str, count: u64) {
        if count > 0 {
            *self.0.lock().entry((rule, what)).or_default() += count;
        }
    }

    fn all(&self) -> Vec<(Adaptation, u64)> {
        self.0
            .lock()
            .iter()
            .map(|((rule, what), count)| (Adaptation::new(rule, *what), *count))
            .collect()
    }
}
