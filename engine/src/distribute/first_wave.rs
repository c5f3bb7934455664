//! Rule `direct_write`: rows are shuffled to size their files only if the tasks that make them would
//! write small ones. The first wave of tasks is shuffled, which shows what a task gives.

use std::sync::Arc;

use batchctl_job::engine::Rule;
use batchctl_tables::{Layout, Split};
use bytesize::ByteSize;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::Distributor;
use super::fragment::{Branch, Distribution, Fragment};
use crate::operators::OperatorExec;
use crate::physical::{Plan, SortedWithinExec, has_expression};

/// A task that fails is run again whole, so none takes the splits of more than this many.
const MAX_MERGED_TASKS: u64 = 8;

/// Whether its rows are the same however its splits are dealt out.
fn ignores_tasks(plan: &Plan) -> Result<bool> {
    let sees_task = |node: &Plan| {
        let is_known = node.is::<OperatorExec>() || node.is::<SortedWithinExec>();
        Ok(is_known || node.fetch().is_some() || has_expression(node, is_volatile)?)
    };
    Ok(!plan.exists(sees_task)?)
}

/// The same splits in the same order, in `count` tasks.
fn merged(tasks: &[Vec<Split>], count: usize) -> Distribution {
    let bound = |task: usize| task * tasks.len() / count;
    let tasks = (0..count).map(|task| tasks[bound(task)..bound(task + 1)].concat());
    Distribution::Splits(Arc::new(tasks.collect()))
}

impl Distributor<'_> {
    /// The same rows in the same order, in tasks that each have enough for a file.
    pub(super) async fn size_files(&self, rows: Fragment, layout: &Layout) -> Result<Fragment> {
        let (tasks, wave) = (self.tasks(&rows), self.sizing.slots as u32);
        let may_pay = tasks >= 2 * wave && rows.bytes() as u64 >= layout.file_bytes / 2;
        let ([Branch { plan, distribution }], true) =
            (&rows.branches[..], may_pay && self.sizing.allows(Rule::DirectWrite))
        else {
            return self.through_shuffle(rows, layout).await;
        };
        let first = Fragment { only_tasks: Some(0..wave), ..rows.clone() };
        let first = self.shuffle_to_one(first, Vec::new()).await?;
        let each = self.stored_sizes(&first, layout).iter().sum::<u64>() / u64::from(wave);
        let (left, least) = (u64::from(tasks - wave), layout.file_bytes / 4);
        // In whole waves, if that leaves each task enough.
        let fewer = (left * each / least.max(1)).min(left) / self.sizing.slots * self.sizing.slots;
        let first = self.for_files(&first, wave, layout, false);
        let (all, stand_ins) = (distribution.clone().into(), self.tasks(&first));
        let later = Distribution::Later { all, skipped: wave, stand_ins };
        let (distribution, is_direct) = match distribution {
            _ if each >= least => (later, true),
            Distribution::Splits(all)
                if fewer * MAX_MERGED_TASKS >= left && ignores_tasks(plan)? =>
            {
                (merged(&all[wave as usize..], fewer as usize), true)
            }
            _ => (later, false),
        };
        let (schema, estimate) = (rows.schema(), rows.estimate);
        let rest = Fragment::new(plan.clone(), distribution, estimate);
        let all = Fragment { estimate, ..Fragment::union(vec![first, rest], &schema)? };
        if !is_direct {
            return self.through_shuffle(all, layout).await;
        }
        let each = ByteSize(each);
        let detail = format!("the first tasks gave {each} each, so the rest write with no shuffle");
        Ok(all.adapted(Rule::DirectWrite, detail))
    }

    async fn through_shuffle(&self, rows: Fragment, layout: &Layout) -> Result<Fragment> {
        let tasks = self.tasks(&rows);
        Ok(self.for_files(&self.shuffle_to_one(rows, Vec::new()).await?, tasks, layout, false))
    }
}
