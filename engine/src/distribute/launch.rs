//! Running a fragment as a stage.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use batchctl_job::engine::Rule;
use batchctl_runtime::{Adaptation, Failure, Finished, StageOutput, StageSpec};
use datafusion::common::Result;

use super::Distributor;
use super::estimate::Estimate;
use super::fragment::{Branch, Distribution, Fragment};
use super::sequences::FirstTasks;
use super::sizing::{Slice, map_slices};
use super::summary::StageSummary;
use crate::error::{invalid, planning_failure, to_datafusion};
use crate::launcher::Draft;
use crate::operators::{Description, OperatorExec};
use crate::payload::{Payload, to_json};
use crate::physical::{Share, SortedWithinExec, find_all};
use crate::wire::{OutputSpec, StageWork, TaskPlan, codec};

/// Of the plan that a job's history keeps for each stage.
const SHOWN_BYTES: usize = 4 << 10;

impl Distributor<'_> {
    /// Waits at the stage's barrier, and says whether it was reused. `schema` is that of the rows written.
    pub(super) async fn launch(
        &self,
        fragment: Fragment,
        output_spec: OutputSpec,
        schema: SchemaRef,
        output: StageOutput,
        exchange: String,
    ) -> Result<(Finished, bool)> {
        let fragment = self.give_subqueries(fragment)?;
        let (stage, draft) =
            self.draft(fragment, StageWork::Rows(output_spec.into()), schema, output, exchange)?;
        self.launch_once(stage, &draft).await.map_err(to_datafusion)
    }

    /// Has a worker ask a bundle about its operator, since the planner runs no submitter's code.
    pub(crate) async fn describe(&self, operator: OperatorExec) -> Result<Description, Failure> {
        let fragment = Fragment::new(Arc::new(operator), Distribution::One, Estimate::of(0));
        let (schema, work) = (fragment.schema(), StageWork::DescribeOperator);
        let drafted = self.draft(fragment, work, schema, StageOutput::Answer, String::new());
        let (stage, draft) = drafted.map_err(planning_failure)?;
        let answers = self.launcher.launch(stage, &draft).await?.answers;
        serde_json::from_str(&answers.concat()).map_err(invalid)
    }

    /// How many tasks it would be launched as.
    pub(super) fn tasks(&self, fragment: &Fragment) -> u32 {
        if let Some(some) = &fragment.only_tasks {
            return some.len() as u32;
        }
        fragment.branches.iter().map(|branch| self.count(&branch.distribution)).sum::<usize>()
            as u32
    }

    fn count(&self, distribution: &Distribution) -> usize {
        match distribution {
            Distribution::One => 1,
            Distribution::Splits(all) => all.len(),
            Distribution::Source(all) => all.len(),
            Distribution::Chosen(all) => all.len(),
            Distribution::Shares(tasks) | Distribution::Maps { tasks, .. } => *tasks as usize,
            Distribution::Partitions(sizes) | Distribution::Buckets(sizes) => {
                self.sizing.coalesce(sizes).len()
            }
            Distribution::Later { all, skipped, .. } => self.count(all) - *skipped as usize,
        }
    }

    fn draft(
        &self,
        fragment: Fragment,
        work: StageWork,
        schema: SchemaRef,
        output: StageOutput,
        exchange: String,
    ) -> Result<(StageSpec, Draft)> {
        let (rows, bytes) = (fragment.estimate.rows, fragment.bytes());
        let Fragment { branches, mut notes, only_tasks, counters, .. } = fragment;
        let (mut tasks, mut summary) = (Vec::new(), StageSummary::default());
        let mut first_tasks = FirstTasks::default();
        for (index, branch) in branches.iter().enumerate() {
            summary.visit(&branch.plan);
            let stand_ins = match branch.distribution {
                Distribution::Later { stand_ins, .. } => stand_ins,
                _ => 0,
            };
            let own = first_tasks.of(&branch.plan, tasks.len() as u32 - stand_ins)?;
            let plans = self.task_plans(index, branch, &mut notes).into_iter();
            tasks.extend(plans.map(|task| TaskPlan { first_tasks: own.clone(), ..task }));
        }
        if let Some(some) = only_tasks {
            let chosen = tasks.drain(some.start as usize..some.end as usize);
            tasks = chosen.map(|task| TaskPlan { earlier_tasks: some.start, ..task }).collect();
        }
        if let Some(first) = tasks.first_mut() {
            first.counters = counters;
        }
        match &work {
            StageWork::Rows(output_spec) => summary.add_routing(&output_spec.routing),
            _ => summary.words = summary.words.iter().map(|it| format!("check {it}")).collect(),
        }
        let plans: Vec<_> = branches.into_iter().map(|branch| branch.plan).collect();
        let encoded = plans.iter().cloned().map(codec::encode).collect::<Result<_>>()?;
        let draft = Draft { plans, exchange, rows, bytes };
        let text = draft.text();
        let stage = StageSpec {
            label: summary.label(),
            plan_text: text[..text.floor_char_boundary(SHOWN_BYTES)].to_owned(),
            findings: summary.findings,
            plan: Payload { content: work, schema, plans: encoded }.encode()?,
            tasks: tasks.iter().map(|task| Ok(to_json(task)?.into())).collect::<Result<_>>()?,
            inputs: summary.inputs.into_iter().collect(),
            output,
            needs: summary.needs,
            speculate: !summary.forbids_speculation,
            adaptations: notes,
        };
        Ok((stage, draft))
    }

    fn task_plans(
        &self,
        index: usize,
        branch: &Branch,
        notes: &mut Vec<Adaptation>,
    ) -> Vec<TaskPlan> {
        let task = || TaskPlan {
            branch: index,
            is_profiled: self.sizing.settings.profile,
            always_aggregates: !self.sizing.allows(Rule::PartialAggregation),
            ..TaskPlan::default()
        };
        let sliced = |Slice { partitions, maps, side }| TaskPlan {
            partitions: Some(partitions),
            maps,
            side,
            ..task()
        };
        match &branch.distribution {
            Distribution::One => vec![task()],
            Distribution::Splits(all) => {
                all.iter().map(|own| TaskPlan { splits: own.clone(), ..task() }).collect()
            }
            &Distribution::Shares(count) => (0..count)
                .map(|index| TaskPlan { share: Some(Share { index, count }), ..task() })
                .collect(),
            Distribution::Source(all) => all
                .iter()
                .map(|own| TaskPlan { source_splits: vec![own.clone()], ..task() })
                .collect(),
            Distribution::Later { all, skipped, stand_ins } => {
                let whole = Branch { plan: branch.plan.clone(), distribution: (**all).clone() };
                let later =
                    self.task_plans(index, &whole, notes).into_iter().skip(*skipped as usize);
                later.map(|task| TaskPlan { earlier_tasks: skipped - stand_ins, ..task }).collect()
            }
            Distribution::Chosen(all) => all.iter().cloned().map(sliced).collect(),
            Distribution::Maps { maps, tasks, .. } => {
                map_slices(0, *maps, *tasks).into_iter().map(sliced).collect()
            }
            Distribution::Partitions(sizes) | Distribution::Buckets(sizes) => {
                notes.extend(self.sizing.note_on(sizes));
                // An operator is told the number of its task, and may count on having it alone.
                let is_divisible = find_all::<OperatorExec>(&branch.plan).is_empty()
                    && find_all::<SortedWithinExec>(&branch.plan).is_empty();
                let ranges = self.sizing.coalesce(sizes).into_iter();
                ranges
                    .map(|own| TaskPlan { partitions: Some(own), is_divisible, ..task() })
                    .collect()
            }
        }
    }
}
