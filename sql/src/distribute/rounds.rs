//! Running a loop. Each round is planned from the measured sizes of the one before.

use std::sync::Arc;

use async_trait::async_trait;
use batchctl_bus::StageId;
use batchctl_runtime::{Failure, Finished, StageOutput, StageSpec};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::exchange::Shuffled;
use super::order::first_of_each_task;
use super::{Distributor, Draft, Launcher};
use crate::Plan;
use crate::stage::{Outlet, Routing};

/// The second is the first that can reuse anything.
const ROUNDS_ON_PAPER: u32 = 2;

pub(crate) struct Loop {
    pub first: Plan,
    pub next: Plan,
    pub until: Option<Plan>,
    pub max_rounds: u32,
}

impl Distributor<'_> {
    pub(super) async fn iterate(
        &self,
        Loop { first, next, until, max_rounds }: &Loop,
    ) -> Result<Arc<Shuffled>> {
        let mut rows = Arc::new(self.materialize(self.distribute(first.clone()).await?).await?);
        let most = if self.launcher.is_on_paper() { ROUNDS_ON_PAPER } else { u32::MAX };
        let mut earlier = Vec::new();
        for number in 1..=most.min(*max_rounds) {
            let round = Round { cluster: self.launcher, number, earlier, own: Mutex::default() };
            let mut inside = Distributor { launcher: &round, round: vec![rows], ..self.clone() };
            rows = Arc::new(inside.materialize(inside.distribute(next.clone()).await?).await?);
            inside.round.push(rows.clone());
            let is_last = match until {
                Some(until) => inside.holds(until.clone()).await?,
                None => false,
            };
            earlier = round.end().await;
            if is_last {
                break;
            }
        }
        Ok(rows)
    }

    async fn holds(&self, condition: Plan) -> Result<bool> {
        let rows = self.gather(first_of_each_task(self.distribute(condition).await?, 2)?).await?;
        let (schema, outlet) =
            (rows.schema(), Outlet { routing: Routing::Verdict, order: Vec::new() });
        let told = self.launch(rows, outlet, schema, StageOutput::Answer, "whether to stop".into());
        Ok(told.await?.0.answer.is_some_and(|answer| answer == "true"))
    }
}

/// Launches the stages of one round, except those that the round before ran too.
struct Round<'a> {
    cluster: &'a dyn Launcher,
    number: u32,
    earlier: Vec<(StageSpec, Finished)>,
    own: Mutex<Vec<(StageSpec, Finished)>>,
}

impl Round<'_> {
    /// Releases what this round had no use for, or only started from. Gives its own stages.
    async fn end(self) -> Vec<(StageSpec, Finished)> {
        let own = self.own.into_inner();
        let earlier = self.earlier.iter().filter(|(spec, _)| spec.output != StageOutput::Answer);
        let is_unused = |stage: &StageId| own.iter().all(|(_, it)| it.stage != *stage);
        self.cluster.release(earlier.map(|(_, it)| it.stage).filter(is_unused).collect()).await;
        own
    }
}

#[async_trait]
impl Launcher for Round<'_> {
    async fn launch(&self, stage: StageSpec, draft: &Draft) -> Result<Finished, Failure> {
        let finished = match self.earlier.iter().find(|(earlier, _)| *earlier == stage) {
            Some((_, finished)) => finished.clone(),
            None => {
                let label = format!("round {}: {}", self.number, stage.label);
                self.cluster.launch(StageSpec { label, ..stage.clone() }, draft).await?
            }
        };
        self.own.lock().push((stage, finished.clone()));
        Ok(finished)
    }

    fn is_on_paper(&self) -> bool {
        self.cluster.is_on_paper()
    }
}
