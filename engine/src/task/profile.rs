//! What each operator of a task's plan gave, and how long it took.

use std::sync::Arc;

use batchctl_runtime::OperatorStatus;
use batchctl_shuffle_service::batch_bytes;
use datafusion::common::Result;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::streaming::StreamingTableExec;
use parking_lot::Mutex;

use super::Inputs;
use super::tap::Tap;
use crate::physical::Plan;
use crate::physical::with_children;

const DETAIL_CHARS: usize = 200;

/// Each operator before its inputs. Its time includes theirs.
#[derive(Default)]
pub(super) struct Profile(Vec<(Plan, Arc<Mutex<OperatorStatus>>)>);

impl Profile {
    /// The same plan, measured.
    pub(super) fn watch(&mut self, plan: Plan, depth: u32, task: &Inputs) -> Result<Plan> {
        let (starter, plan) = match Tap::started_by(&plan).cloned() {
            Some(operator) => (Some(plan), operator),
            None => (None, plan),
        };
        let watch_inputs = |profile: &mut Self, depth| {
            let inputs =
                plan.children().into_iter().map(|it| profile.watch(it.clone(), depth, task));
            let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
            if inputs.is_empty() { Ok(plan.clone()) } else { with_children(&plan, inputs) }
        };
        if plan.is::<Tap>() {
            return watch_inputs(self, depth);
        }
        let (place, status) = (self.0.len(), Arc::new(Mutex::new(describe(&plan, depth, task))));
        self.0.push((plan.clone(), status.clone()));
        self.0[place].0 = watch_inputs(self, depth + 1)?;
        let operator = self.0[place].0.clone();
        let started = starter.map(|it| with_children(&it, vec![operator.clone()])).transpose()?;
        Ok(Tap::on(started.unwrap_or(operator), move |batch, time| {
            let mut status = status.lock();
            status.rows += batch.map_or(0, |it| it.num_rows() as u64);
            status.bytes += batch.map_or(0, |it| batch_bytes(it) as u64);
            status.time_us += time.as_micros() as u64;
            Ok(())
        }))
    }

    pub(super) fn finish(self) -> Vec<OperatorStatus> {
        let all: Vec<_> = self.0.iter().map(|(_, status)| status.lock().clone()).collect();
        let own = |(place, (plan, _)): (usize, &(Plan, _))| {
            let mut status = all[place].clone();
            let below = all[place + 1..].iter().take_while(|it| it.depth > status.depth);
            let inputs = below.filter(|it| it.depth == status.depth + 1).map(|it| it.time_us).sum();
            status.time_us = status.time_us.saturating_sub(inputs);
            status.spill_bytes =
                plan.metrics().and_then(|it| it.spilled_bytes()).unwrap_or(0) as u64;
            status
        };
        self.0.iter().enumerate().map(own).collect()
    }
}

fn describe(plan: &Plan, depth: u32, task: &Inputs) -> OperatorStatus {
    let (mut status, schema) = (OperatorStatus::default(), plan.schema());
    let line = match task.shuffle_read_by(plan) {
        Some(read) => read.to_string(),
        // Their own words would list the task's files.
        None if plan.is::<DataSourceExec>() || plan.is::<StreamingTableExec>() => {
            let columns: Vec<_> = schema.fields().iter().map(|it| it.name().as_str()).collect();
            format!("Scan: columns=[{}]", columns.join(", "))
        }
        _ => displayable(plan.as_ref()).one_line().to_string(),
    };
    let (name, detail) = line.split_once(':').unwrap_or((&line, ""));
    (status.depth, status.name) = (depth, name.trim().into());
    status.detail = detail.trim().chars().take(DETAIL_CHARS).collect();
    status
}
