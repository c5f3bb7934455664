//! Joins: copy one side to every task of the other, or hash both alike.
//!
//! A side may be copied only if the join never gives a row for one of that side's rows alone.
//! Otherwise each task would report as unmatched a row that another task matched.

use datafusion::common::{JoinType, Result, internal_err};
use datafusion::physical_plan::joins::{
    AsOfJoinExec, CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use futures::future::try_join;

use super::Distributor;
use super::estimate::Estimate;
use super::exchange::Shuffled;
use super::fragment::{Fragment, Layout, Spread, can_route_by, with_children};
use crate::{Expression, Plan};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A side is measured before the other is shuffled unless it is expected to be this many
/// times too large to broadcast.
const ESTIMATE_DOUBT: f64 = 16.0;

pub(super) struct Join {
    plan: Plan,
    kind: JoinType,
    /// By side. Empty if hashing would give a wrong answer.
    keys: [Vec<Expression>; 2],
}

impl Join {
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let mut keys: [Vec<_>; 2] = Default::default();
        let kind = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let (left, right): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
            // NOT IN depends on whether any row at all has a null key.
            if !join.null_aware && can_route_by(&left) && can_route_by(&right) {
                keys = [left, right];
            }
            *join.join_type()
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            *join.join_type()
        } else if plan.is::<CrossJoinExec>() {
            JoinType::Inner
        } else if plan.is::<AsOfJoinExec>() {
            JoinType::Left
        } else {
            return None;
        };
        Some(Self { plan: plan.clone(), kind, keys })
    }

    fn may_copy(&self, side: usize, sides: &[Fragment; 2]) -> bool {
        use JoinType::*;
        match self.kind {
            _ if sides[1 - side].is_one_task() => true,
            Inner => true,
            Left | LeftSemi | LeftAnti | LeftMark => side == RIGHT,
            Right | RightSemi | RightAnti | RightMark => side == LEFT,
            Full => false,
        }
    }

    fn keys_of(&self, side: usize, layout: &Layout) -> Vec<Expression> {
        layout.keys.iter().map(|key| self.keys[side][*key].clone()).collect()
    }

    /// The join of these inputs, which holds side `build` in memory if it can.
    fn over(&self, inputs: [Plan; 2], build: usize, mode: PartitionMode) -> Result<Plan> {
        let (plan, swap) = (with_children(&self.plan, inputs.into())?, build == RIGHT);
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            match join.null_aware {
                true => Ok(plan),
                false if swap => join.swap_inputs(mode),
                false => {
                    join.builder().with_partition_mode(mode).recompute_properties().build_exec()
                }
            }
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>().filter(|_| swap) {
            join.swap_inputs()
        } else if let Some(join) = plan.downcast_ref::<CrossJoinExec>().filter(|_| swap) {
            join.swap_inputs()
        } else {
            Ok(plan)
        }
    }

    fn estimate(&self, left: Estimate, right: Estimate) -> Estimate {
        Estimate::joined(left, right, self.kind, self.plan.is::<HashJoinExec>())
    }

    /// `None` unless both sides are stored in the same buckets, by keys of the join.
    fn by_buckets(&self, sides: &[Fragment; 2]) -> Result<Option<Fragment>> {
        let (Some(left), Some(right)) = (sides[LEFT].by_bucket()?, sides[RIGHT].by_bucket()?)
        else {
            return Ok(None);
        };
        let layout = left.layout(&self.keys[LEFT]);
        match (&left.branches[0].spread, &right.branches[0].spread) {
            (Spread::Buckets(these), Spread::Buckets(those))
                if layout.is_some() && layout == right.layout(&self.keys[RIGHT]) =>
            {
                let spread = Spread::Buckets(these.iter().zip(those).map(|(a, b)| a + b).collect());
                self.side_by_side([left, right], spread, "bucket by bucket, with no exchange")
                    .map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Joins sides whose tasks already hold the rows that match.
    fn side_by_side(&self, sides: [Fragment; 2], spread: Spread, how: &str) -> Result<Fragment> {
        let inputs = [sides[LEFT].only_plan()?, sides[RIGHT].only_plan()?];
        // The mode decides only which side's hashing DataFusion says that the result keeps.
        let mode = match spread {
            Spread::One => PartitionMode::CollectLeft,
            _ => PartitionMode::Partitioned,
        };
        let estimate = self.estimate(sides[LEFT].estimate, sides[RIGHT].estimate);
        let mut joined = Fragment::new(self.over(inputs, smaller(&sides), mode)?, spread, estimate);
        joined.notes = sides.into_iter().flat_map(|side| side.notes).collect();
        Ok(joined.noting(format!("{} join, {how}", self.kind)))
    }
}

fn smaller(sides: &[Fragment; 2]) -> usize {
    if sides[LEFT].bytes() <= sides[RIGHT].bytes() { LEFT } else { RIGHT }
}

impl Distributor<'_> {
    pub(super) async fn join(&self, join: Join) -> Result<Fragment> {
        let Ok(sides) = <[Fragment; 2]>::try_from(self.inputs(&join.plan).await?) else {
            return internal_err!("a join has two inputs");
        };
        let small = smaller(&sides);
        if let Some(joined) = join.by_buckets(&sides)? {
            Ok(joined)
        } else if sides.iter().all(Fragment::is_one_task) {
            join.side_by_side(sides, Spread::One, "within the task")
        } else if !join.keys[LEFT].is_empty() {
            self.join_on_keys(join, sides).await
        } else if let Some(side) =
            [small, 1 - small].into_iter().find(|s| join.may_copy(*s, &sides))
        {
            let copied = self.shuffle_together(sides[side].clone(), Vec::new()).await?;
            self.broadcast(&join, side, &copied, sides[1 - side].clone())
        } else {
            self.in_one_task(join.plan, sides.into(), "a full join with no equal keys").await
        }
    }

    async fn join_on_keys(&self, join: Join, mut sides: [Fragment; 2]) -> Result<Fragment> {
        let (small, large) = (smaller(&sides), 1 - smaller(&sides));
        let layout_of = |side: usize, sides: &[Fragment; 2]| {
            sides[side].layout(&join.keys[side]).filter(|it| !it.is_stored)
        };
        let partitions = self.sizing.partitions(sides[small].bytes() + sides[large].bytes());
        let layout = layout_of(large, &sides)
            .or(layout_of(small, &sides).filter(|layout| layout.partitions >= partitions))
            .unwrap_or(Layout {
                keys: (0..join.keys[LEFT].len()).collect(),
                partitions,
                is_stored: false,
            });
        let mut in_place =
            [LEFT, RIGHT].map(|side| layout_of(side, &sides).as_ref() == Some(&layout));
        let hashed = |side: usize, fragment| {
            self.shuffle_by_hash(
                fragment,
                join.keys_of(side, &layout),
                Vec::new(),
                layout.partitions,
            )
        };
        let limit = self.sizing.settings.broadcast_bytes;
        if !in_place[large]
            && join.may_copy(small, &sides)
            && sides[small].bytes() < limit as f64 * ESTIMATE_DOUBT
        {
            // Hashed, so that it need not be shuffled again if it turns out too large.
            let measured = hashed(small, sides[small].clone()).await?;
            if measured.bytes() <= limit {
                return self.broadcast(&join, small, &measured, sides[large].clone());
            }
            (sides[small], in_place[small]) = (measured.by_partition(), true);
        }
        let place = async |side: usize| match in_place[side] {
            true => Result::<_>::Ok(sides[side].clone()),
            false => Ok(hashed(side, sides[side].clone()).await?.by_partition()),
        };
        let (left, right) = try_join(place(LEFT), place(RIGHT)).await?;
        let spreads = (&left.branches[0].spread, &right.branches[0].spread);
        let (Spread::Partitions(these), Spread::Partitions(those)) = spreads else {
            return internal_err!("a join's sides are not hashed alike");
        };
        let spread = Spread::Partitions(these.iter().zip(those).map(|(a, b)| a + b).collect());
        Ok(self.settle(join.side_by_side([left, right], spread, "partitioned by hash")?))
    }

    fn broadcast(
        &self,
        join: &Join,
        side: usize,
        copied: &Shuffled,
        mut other: Fragment,
    ) -> Result<Fragment> {
        fn by_side<T>(side: usize, this: T, other: T) -> [T; 2] {
            if side == LEFT { [this, other] } else { [other, this] }
        }
        let is_larger = other.is_one_task() && copied.bytes() as f64 > other.bytes();
        let build = if is_larger { 1 - side } else { side };
        let [left, right] = by_side(side, copied.estimate, other.estimate);
        other.estimate = join.estimate(left, right);
        let joined = other.map(|plan| {
            join.over(
                by_side(side, self.copy_to_all(copied), plan),
                build,
                PartitionMode::CollectLeft,
            )
        })?;
        Ok(joined.noting(format!("{} join, with stage {} broadcast", join.kind, copied.read.stage)))
    }
}
