//! Aggregates. DataFusion plans each as a partial one with a final one above it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};

use super::Distributor;
use super::fragment::{Fragment, can_route_by};
use crate::physical::{Expression, Plan, column};

/// An aggregate function, and its `FILTER`.
pub(super) type Call = (Arc<AggregateFunctionExpr>, Option<Expression>);

/// Both halves of an aggregate.
#[derive(Clone)]
pub(super) struct Halves {
    pub upper: Plan,
    pub partial: AggregateExec,
}

/// The lower half, if `aggregate` is the upper.
pub(super) fn partial_below(aggregate: &AggregateExec) -> Option<AggregateExec> {
    let partial = aggregate.input().downcast_ref::<AggregateExec>()?;
    let modes = (*aggregate.mode(), *partial.mode());
    (modes == (AggregateMode::Final, AggregateMode::Partial)).then(|| partial.clone())
}

impl Halves {
    pub(super) fn new(input: Plan, groups: PhysicalGroupBy, calls: Vec<Call>) -> Result<Self> {
        let ((calls, filters), schema): ((Vec<_>, Vec<_>), _) =
            (calls.into_iter().unzip(), input.schema());
        let half = |mode, groups: PhysicalGroupBy, input: Plan| {
            AggregateExec::try_new(
                mode,
                groups,
                calls.clone(),
                filters.clone(),
                input,
                schema.clone(),
            )
        };
        let partial = half(AggregateMode::Partial, groups.clone(), input)?;
        let upper = half(AggregateMode::Final, groups.as_final(), Arc::new(partial.clone()))?;
        Ok(Self { upper: Arc::new(upper), partial })
    }

    pub(super) fn lower(&self) -> Plan {
        self.upper.children()[0].clone()
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        let calls = self.partial.aggr_expr().iter().cloned();
        calls.zip(self.partial.filter_expr().iter().cloned()).collect()
    }

    /// What the rows of any one group agree in. A grouping set leaves keys out, so it has none.
    pub(super) fn keys(&self) -> Vec<Expression> {
        let groups = self.partial.group_expr();
        if groups.has_grouping_set() { Vec::new() } else { groups.input_exprs() }
    }

    pub(super) fn is_in_place(&self, input: &Fragment) -> bool {
        input.is_one_task() || input.hashing(&self.keys()).is_some()
    }

    /// An optimiser may reverse an ordered aggregate, and must then see both of its halves.
    pub(super) fn is_ordered(&self) -> bool {
        self.partial.aggr_expr().iter().any(|call| !call.order_bys().is_empty())
    }
}

impl Distributor<'_> {
    pub(super) async fn aggregate(&self, upper: Plan, partial: AggregateExec) -> Result<Fragment> {
        let input = self.distribute(partial.input().clone()).await?;
        let halves = Halves { upper, partial };
        match self.has_distinct_values(&halves) {
            true => self.aggregate_distinct(input, &halves).await,
            false => self.states(input, &halves).await?.then(&halves.upper),
        }
    }

    /// What the lower half makes of `input`, with each group's rows in one task.
    pub(super) async fn states(&self, input: Fragment, halves: &Halves) -> Result<Fragment> {
        let (lower, keys) = (halves.lower(), halves.keys());
        let count = halves.partial.group_expr().num_group_exprs();
        if halves.is_in_place(&input) {
            self.combine(input, halves)
        } else if halves.is_ordered() && can_route_by(&keys) {
            self.group(input, keys, Vec::new()).await?.then(&lower)
        } else if halves.is_ordered() {
            let note = "runs in one task: an aggregate with ORDER BY has no key to spread by";
            self.gather(input).await?.noting(note).then(&lower)
        } else if count == 0 {
            self.gather(input.then(&lower)?).await
        } else {
            let keys = (0..count).map(|place| column(&lower.schema(), place)).collect();
            let combined = self.combine(input, halves)?;
            let partitions = self.sizing.partitions(combined.bytes());
            let shuffled = self.shuffle_by_hash(combined, keys, Vec::new(), partitions).await?;
            Ok(self.merge_small_partitions(shuffled.by_partition()))
        }
    }

    fn combine(&self, input: Fragment, halves: &Halves) -> Result<Fragment> {
        match self.rolls_up(halves, &input) {
            true => super::rollup::from_finest(input, halves),
            false => input.then(&halves.lower()),
        }
    }
}
