//! DataFusion's windows take memory without asking. Here, the rows that one has taken and not yet
//! given count against its task.

use std::collections::VecDeque;
use std::sync::Arc;

use batchctl_shuffle_service::batch_bytes;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use parking_lot::Mutex;

use crate::physical::{Plan, window_calls, with_children};
use crate::task::tap::Tap;

/// A window joins its batches into one before it lets go of them.
const COPIES: usize = 2;

struct Held {
    memory: MemoryReservation,
    /// The rows and bytes of each batch, oldest first.
    batches: VecDeque<(usize, usize)>,
    /// Of the oldest batch.
    rows_given: usize,
}

impl Held {
    fn take(&mut self, rows: usize, bytes: usize) -> Result<()> {
        self.memory.try_grow(bytes).map(|()| self.batches.push_back((rows, bytes)))
    }

    fn give(&mut self, rows: usize) {
        self.rows_given += rows;
        while let Some((rows, bytes)) =
            self.batches.pop_front_if(|(rows, _)| *rows <= self.rows_given)
        {
            self.rows_given -= rows;
            self.memory.shrink(bytes);
        }
    }
}

pub(in crate::task) fn guard(plan: Plan, context: &TaskContext) -> Result<Plan> {
    plan.transform_up(|plan| {
        if window_calls(&plan).is_none() {
            return Ok(Transformed::no(plan));
        }
        let memory = MemoryConsumer::new("Window").register(context.memory_pool());
        let taking = Arc::new(Mutex::new(Held { memory, batches: VecDeque::new(), rows_given: 0 }));
        let giving = taking.clone();
        let input = Tap::on(plan.children()[0].clone(), move |batch, _| {
            batch.map_or(Ok(()), |it| taking.lock().take(it.num_rows(), COPIES * batch_bytes(it)))
        });
        Ok(Transformed::yes(Tap::on(with_children(&plan, vec![input])?, move |batch, _| {
            batch.into_iter().for_each(|batch| giving.lock().give(batch.num_rows()));
            Ok(())
        })))
    })
    .data()
}
