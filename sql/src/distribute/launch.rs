//! Running a fragment as a stage.

use std::collections::BTreeSet;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use batchctl_bus::StageId;
use batchctl_runtime::{Failure, Finished, StageOutput, StageSpec};
use datafusion::common::Result;
use indexmap::IndexSet;

use super::Distributor;
use super::fragment::{Fragment, Spread};
use crate::errors::wrap;
use crate::leaf::{Input, Leaf};
use crate::stage::{Outlet, Parcel, Routing, TaskPlan, to_json};
use crate::{Plan, codec};

/// Runs stages, or pretends to.
#[async_trait]
pub(crate) trait Launcher: Send + Sync {
    async fn launch(&self, stage: StageSpec, draft: &Draft) -> Result<Finished, Failure>;
}

/// What a [`StageSpec`] was made from.
pub(crate) struct Draft {
    pub plans: Vec<Plan>,
    pub exchange: String,
    pub notes: Vec<String>,
    /// Estimates of its output.
    pub rows: f64,
    pub bytes: f64,
}

impl Distributor<'_> {
    /// Waits at the stage's barrier. `schema` is that of the rows written.
    pub(super) async fn launch(
        &self,
        fragment: Fragment,
        outlet: Outlet,
        schema: SchemaRef,
        output: StageOutput,
        exchange: String,
    ) -> Result<Finished> {
        let (rows, bytes) = (fragment.estimate.rows, fragment.bytes());
        let Fragment { branches, notes, .. } = self.give_subqueries(fragment)?;
        let (mut tasks, mut survey) = (Vec::new(), Survey::default());
        for (index, branch) in branches.iter().enumerate() {
            survey.visit(&branch.plan);
            let task = |splits, partitions| TaskPlan { branch: index, splits, partitions };
            match &branch.spread {
                Spread::One => tasks.push(task(Vec::new(), None)),
                Spread::Splits(all) => tasks.extend(all.iter().map(|own| task(own.clone(), None))),
                Spread::Partitions(sizes) => {
                    let ranges = self.sizing.coalesce(sizes).into_iter();
                    tasks.extend(ranges.map(|range| task(Vec::new(), Some(range))));
                }
            }
        }
        match (&outlet.routing, &output) {
            (Routing::Range(sample), _) => survey.inputs.extend([sample.stage]),
            (Routing::Sample(..), _) => survey.words.extend(["sample".into()]),
            (_, StageOutput::Files { .. }) => survey.words.extend(["write".into()]),
            _ => {}
        }
        let plans: Vec<_> = branches.into_iter().map(|branch| branch.plan).collect();
        let encoded = plans.iter().cloned().map(codec::encode).collect::<Result<_>>()?;
        let stage = StageSpec {
            label: survey.label(),
            plan: Parcel { content: outlet, schema, plans: encoded }.encode()?,
            tasks: tasks.iter().map(|task| Ok(to_json(task)?.into())).collect::<Result<_>>()?,
            inputs: survey.inputs.into_iter().collect(),
            output,
        };
        let draft = Draft { plans, exchange, notes, rows, bytes };
        self.launcher.launch(stage, &draft).await.map_err(wrap)
    }
}

/// What a stage reads, and in a few words what it does.
#[derive(Default)]
struct Survey {
    inputs: BTreeSet<StageId>,
    words: IndexSet<String>,
}

impl Survey {
    const WORDS: [(&'static str, &'static str); 6] = [
        ("Join", "join"),
        ("Aggregate", "aggregate"),
        ("Window", "window"),
        ("Sort", "sort"),
        ("GlobalLimit", "limit"),
        ("Recursive", "recurse"),
    ];

    fn visit(&mut self, plan: &Plan) {
        plan.children().into_iter().for_each(|child| self.visit(child));
        let word = match plan.downcast_ref::<Leaf>().map(|leaf| &leaf.input) {
            Some(Input::Table { table, .. }) => Some(format!("scan {}", table.name())),
            Some(Input::Shuffle(read)) => {
                self.inputs.insert(read.stage);
                (!read.order.is_empty()).then(|| "merge".into())
            }
            None => {
                let found = Self::WORDS.iter().find(|(part, _)| plan.name().contains(part));
                found.map(|(_, word)| (*word).into())
            }
        };
        self.words.extend(word);
    }

    fn label(&self) -> String {
        let words: Vec<_> = self.words.iter().take(8).map(String::as_str).collect();
        if words.is_empty() { "select".into() } else { words.join(", ") }
    }
}
