//! The stages that a job would have, if every estimate came true.

use std::sync::Arc;

use async_trait::async_trait;
use batchctl_bus::StageId;
use batchctl_runtime::{Failure, Finished, StageOutput, StageSpec};
use batchctl_shuffle_service::protocol::Size;
use parking_lot::Mutex;
use serde::Serialize;

use crate::JobSpec;
use crate::distribute::{Draft, Launcher};
use crate::operators::{Bundles, Description, OperatorExec, Surroundings};
use crate::planner::launch_job;
use crate::queries::{Pins, plan_queries};

/// One stage of a job that has not run. Its JSON form is a promise; the wording inside is not.
#[derive(Debug, Serialize)]
pub struct ExplainedStage {
    pub id: StageId,
    pub label: String,
    pub tasks: usize,
    pub inputs: Vec<StageId>,
    /// Where its rows go.
    pub output: String,
    /// How it joins, and why it runs in one task if it must.
    pub notes: Vec<String>,
    pub plan: String,
}

/// Plans `spec` for a cluster of `slots`. Reads its tables' outlines, checks its operators with
/// `bundles`, and writes nothing.
pub async fn explain(
    spec: &JobSpec,
    slots: u32,
    bundles: Arc<Bundles>,
) -> Result<Vec<ExplainedStage>, Failure> {
    let (stages, now) = (OnPaper(Mutex::default(), bundles), chrono::Utc::now().timestamp_micros());
    let queries = plan_queries(spec, now, &mut Pins::new(), &stages).await?;
    launch_job(spec, queries, (slots, 0), &stages).await?;
    Ok(stages.0.into_inner())
}

struct OnPaper(Mutex<Vec<ExplainedStage>>, Arc<Bundles>);

#[async_trait]
impl Launcher for OnPaper {
    async fn launch(&self, stage: StageSpec, draft: &Draft) -> Result<Finished, Failure> {
        let (StageSpec { label, tasks, inputs, output, adaptations, .. }, plan) =
            (stage, draft.text());
        let (partitions, output) = match output {
            StageOutput::Shuffle { partitions, .. } => (partitions, draft.exchange.clone()),
            StageOutput::Answer | StageOutput::Files { .. } => (0, draft.exchange.clone()),
        };
        let mut stages = self.0.lock();
        let notes = adaptations.iter().map(|it| format!("{}: {}", it.rule, it.detail)).collect();
        let id = StageId(stages.len() as u32);
        stages.push(ExplainedStage { id, label, tasks: tasks.len(), inputs, output, notes, plan });
        let share = |total: f64| (total / f64::from(partitions)).ceil().max(1.0) as u64;
        let (rows, bytes) = (share(draft.rows), share(draft.bytes));
        let size = Size { blocks: 1, rows, bytes, raw_bytes: bytes };
        Ok(Finished { stage: id, sizes: vec![size; partitions as usize], answer: None })
    }

    fn is_on_paper(&self) -> bool {
        true
    }

    async fn check(&self, operator: OperatorExec) -> Result<Description, Failure> {
        operator.check(Surroundings::local(Some(self.1.clone()))).await
    }
}
