//! Rule `reuse`: a stage that is asked for twice runs once, and so does a step that is shared.

use std::collections::HashMap;
use std::sync::Arc;

use batchctl_job::engine::Rule;
use batchctl_runtime::{Adaptation, Failure, Finished, StageOutput, StageSpec};
use bytesize::ByteSize;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::exchange::Shuffled;
use super::fragment::Fragment;
use super::shared::has_expression;
use super::{Distributor, Draft};
use crate::Plan;
use crate::leaf::column;

/// A job's stages, by their hashes.
pub(super) type Launched = Arc<Mutex<HashMap<String, Arc<OnceCell<Finished>>>>>;

/// Two mentions of `random()` are two draws.
fn has_volatile(plan: &Plan) -> Result<bool> {
    has_expression(plan, |it| it.is_volatile_node())
}

impl Shuffled {
    /// `what` it is, in words.
    pub(super) fn reused(mut self, what: &str) -> Self {
        let (stage, bytes) = (self.read.stage, ByteSize(self.bytes()));
        self.notes = vec![Adaptation::new(
            Rule::Reuse,
            format!("{what} is reused from stage {stage}: {bytes}"),
        )];
        self
    }
}

impl Distributor<'_> {
    /// Also says whether the stage had been asked for before.
    pub(super) async fn launch_once(
        &self,
        stage: StageSpec,
        draft: &Draft,
    ) -> Result<(Finished, bool), Failure> {
        // A loop frees its rounds, and has its own way to reuse them.
        let may_share = self.sizing.allows(Rule::Reuse)
            && self.round.is_empty()
            && matches!(stage.output, StageOutput::Shuffle { .. })
            && draft.plans.iter().all(|plan| plan.exists(has_volatile).is_ok_and(|it| !it));
        let cell = may_share.then(|| self.launched.lock().entry(stage.hash()).or_default().clone());
        let (cell, mut is_reused) = (cell.unwrap_or_default(), true);
        let launch = || {
            is_reused = false;
            self.launcher.launch(stage, draft)
        };
        Ok((cell.get_or_try_init(launch).await?.clone(), is_reused))
    }

    /// Keeps a step's rows for all its readers: hashed if they are, and otherwise in their order.
    pub(super) async fn keep(&self, rows: Fragment) -> Result<Shuffled> {
        let schema = rows.schema();
        let every: Vec<_> =
            (0..schema.fields().len()).map(|index| column(&schema, index)).collect();
        match rows.layout(&every).filter(|layout| !layout.is_stored) {
            Some(layout) => {
                let keys = layout.keys.iter().map(|key| every[*key].clone()).collect();
                self.shuffle_by_hash(rows, keys, Vec::new(), layout.partitions).await
            }
            None => self.shuffle_together(rows, Vec::new()).await,
        }
    }

    /// Reads what was [kept](Self::keep), in enough tasks.
    pub(super) fn read_kept(&self, kept: &Shuffled) -> Fragment {
        let wanted = kept.bytes().div_ceil(self.sizing.bytes_per_task(kept.bytes()));
        match if self.sizing.coalesces() { wanted.min(kept.maps.into()) as u32 } else { kept.maps }
        {
            tasks @ 2.. if kept.hashed_by.is_none() => kept.by_maps(tasks),
            _ => self.settle(kept.by_partition()),
        }
    }
}
