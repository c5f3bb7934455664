//! An operator that gives the rows of another, and is left out of profiles.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, stream};

use crate::physical::{Expression, Plan};

/// Executes a partition of the tap's input.
type Runner =
    dyn Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync;

type Polled = Poll<Option<Result<RecordBatch>>>;

pub(super) struct Tap(Plan, Arc<Runner>, Effect);

/// What the optimiser is told of a tap.
#[derive(Clone)]
enum Effect {
    None,
    /// It has these properties, and not its input's.
    Properties(Arc<PlanProperties>),
    /// Its input must stay in this order, or in the one that it happens to have.
    Order(Option<LexOrdering>),
    /// It does a part of its input's work, so nothing may come between the two.
    Starts,
}

impl Tap {
    /// No optimiser moves anything through it.
    pub(super) fn on(
        input: Plan,
        watcher: impl Fn(Option<&RecordBatch>, Duration) -> Result<()> + Send + Sync + 'static,
    ) -> Plan {
        let watcher = move |polled: &Polled, time: Duration| match polled {
            Poll::Ready(Some(Ok(batch))) => watcher(Some(batch), time),
            _ => watcher(None, time),
        };
        Self::watching(input, watcher)
    }

    /// Tells `watcher` each time that `input` has been read to its end.
    pub(super) fn at_end(
        input: Plan,
        watcher: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Plan {
        let watcher = move |polled: &Polled, _: Duration| match polled {
            Poll::Ready(None) => watcher(),
            _ => Ok(()),
        };
        Self::watching(input, watcher)
    }

    /// `watcher` is told of each poll: what it gave, and how long it took. Its error fails the task.
    fn watching(
        input: Plan,
        watcher: impl Fn(&Polled, Duration) -> Result<()> + Send + Sync + 'static,
    ) -> Plan {
        let watcher = Arc::new(watcher);
        Self::running(input, move |input, partition, context| {
            let (mut rows, watcher) = (input.execute(partition, context)?, watcher.clone());
            let watched = stream::poll_fn(move |context| {
                let start = Instant::now();
                let polled = rows.poll_next_unpin(context);
                watcher(&polled, start.elapsed())
                    .map_or_else(|error| Poll::Ready(Some(Err(error))), |()| polled)
            });
            Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), watched)))
        })
    }

    /// `runner` must give the rows of `input` in their order, in batches of any size.
    pub(super) fn running(
        input: Plan,
        runner: impl Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream>
        + Send
        + Sync
        + 'static,
    ) -> Plan {
        Arc::new(Self(input, Arc::new(runner), Effect::None))
    }

    /// As [`Self::running`], for a runner that reads from the inputs of `operator` itself.
    pub(super) fn starting(
        operator: Plan,
        runner: impl Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream>
        + Send
        + Sync
        + 'static,
    ) -> Plan {
        Arc::new(Self(operator, Arc::new(runner), Effect::Starts))
    }

    /// The operator that `plan` starts, if it is such a tap.
    pub(super) fn started_by(plan: &Plan) -> Option<&Plan> {
        plan.downcast_ref::<Self>().filter(|it| matches!(it.2, Effect::Starts)).map(|it| &it.0)
    }

    /// Watches nothing, and does not pass on which of its input's columns are unique.
    pub(super) fn without_constraints(input: Plan) -> Plan {
        let properties = input.properties().as_ref().clone().with_constraints(Default::default());
        Arc::new(Self(input, Arc::new(execute), Effect::Properties(Arc::new(properties))))
    }

    /// Watches nothing. No sort below it is dropped, and none above it moves down.
    pub(super) fn keeping_order(input: Plan) -> Plan {
        let order = input.output_ordering().cloned();
        Arc::new(Self(input, Arc::new(execute), Effect::Order(order)))
    }
}

fn execute(
    input: &Plan,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    input.execute(partition, context)
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tap")
    }
}

impl DisplayAs for Tap {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tap")
    }
}

impl ExecutionPlan for Tap {
    fn name(&self) -> &str {
        "Tap"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        match &self.2 {
            Effect::Properties(own) => own,
            _ => self.0.properties(),
        }
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        // A sort that sank through would be judged by what its parent is not told.
        vec![matches!(self.2, Effect::None | Effect::Starts)]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        match &self.2 {
            Effect::Order(order) => vec![order.clone().map(Into::into)],
            _ => vec![None],
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(match self.2 {
            Effect::Properties(_) => Self::without_constraints(children.remove(0)),
            _ => Arc::new(Self(children.remove(0), self.1.clone(), self.2.clone())),
        })
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        (self.1)(&self.0, partition, context)
    }
}
