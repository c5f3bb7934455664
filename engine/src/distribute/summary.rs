//! What a stage reads and needs, and in a few words what it does.

use std::collections::BTreeSet;

use batchctl_bus::StageId;
use batchctl_runtime::{Capabilities, FindingKind};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use indexmap::IndexSet;

use super::join::Join;
use super::order::window_keys;
use crate::operators::OperatorExec;
use crate::physical::key_filter::KeyFilterExec;
use crate::physical::{Input, Leaf, Plan, SortedWithinExec};
use crate::wire::Routing;

/// So many files that are each under this size are worth a word.
const MANY_FILES: usize = 100;
const SMALL_FILE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct StageSummary {
    pub inputs: BTreeSet<StageId>,
    pub words: IndexSet<String>,
    pub needs: Capabilities,
    pub forbids_speculation: bool,
    pub findings: Vec<(FindingKind, String)>,
}

impl StageSummary {
    pub(super) fn visit(&mut self, plan: &Plan) {
        plan.children().into_iter().for_each(|child| self.visit(child));
        if let Some(OperatorExec { call, .. }) = plan.downcast_ref() {
            self.words.insert(call.name.clone());
            self.needs.add(&call.needs());
            self.forbids_speculation |= !call.step.speculate;
        }
        self.inputs.extend(plan.downcast_ref::<KeyFilterExec>().map(|filter| filter.stage));
        let word = match Leaf::input_of(plan) {
            Some(Input::Table { files, .. }) => {
                let (name, small) = (files.table.name(), files.files_under(SMALL_FILE_BYTES));
                self.findings.extend((small >= MANY_FILES).then(|| (FindingKind::SmallFiles, format!(
                    "it opens {small} files of {name} that are each under {} MiB; `batchctl compact` makes them fewer",
                    SMALL_FILE_BYTES >> 20
                ))));
                Some(format!("scan {name}"))
            }
            Some(Input::Stored { rows, .. }) => Some(rows.store.name().into()),
            Some(Input::Shuffle(read)) => {
                self.inputs.insert(read.stage);
                (!read.order.is_empty()).then(|| "merge".into())
            }
            _ => word_for(plan).map(Into::into),
        };
        self.words.extend(word);
    }

    pub(super) fn add_routing(&mut self, routing: &Routing) {
        let word = match routing {
            Routing::Range { samples, .. } => return self.inputs.extend([samples.stage]),
            Routing::Single | Routing::RoundRobin | Routing::Numbered(_) | Routing::Hash(..) => {
                return;
            }
            Routing::KeySummary(_) => "make a filter".into(),
            Routing::Sample(..) => "sample".into(),
            Routing::Answer(purpose) => purpose.clone(),
            Routing::LoopCondition => "until".into(),
            Routing::FailOnRows(name) => format!("check {name}"),
            Routing::Files(_) => "write".into(),
        };
        self.words.insert(word);
    }

    pub(super) fn label(&self) -> String {
        let words: Vec<_> = self.words.iter().take(8).map(String::as_str).collect();
        if words.is_empty() { "select".into() } else { words.join(", ") }
    }
}

fn word_for(plan: &Plan) -> Option<&'static str> {
    let words = [
        (Join::of(plan).is_some() || plan.is::<SortMergeJoinExec>(), "join"),
        (plan.is::<AggregateExec>(), "aggregate"),
        (window_keys(plan).is_some(), "window"),
        (plan.is::<SortExec>() || plan.is::<SortedWithinExec>(), "sort"),
        (plan.is::<GlobalLimitExec>(), "limit"),
        (plan.is::<RecursiveQueryExec>(), "recurse"),
    ];
    words.into_iter().find_map(|(applies, word)| applies.then_some(word))
}
