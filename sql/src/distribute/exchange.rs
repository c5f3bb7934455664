//! Bringing rows together through the shuffle.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_runtime::StageOutput;
use batchctl_shuffle_service::SortKey;
use batchctl_shuffle_service::protocol::Size;
use datafusion::common::Result;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::Distributor;
use super::estimate::Estimate;
use super::fragment::{Fragment, Spread};
use super::sizing::Slice;
use crate::leaf::{Input, Leaf, Share, ShuffleRead, column};
use crate::stage::{Outlet, Routing};
use crate::{Expression, Plan};

/// A fragment that has run as a stage.
pub(super) struct Shuffled {
    pub read: ShuffleRead,
    schema: SchemaRef,
    pub sizes: Vec<Size>,
    hashed_by: Option<Vec<Expression>>,
    pub estimate: Estimate,
}

impl Shuffled {
    /// As Arrow arrays.
    pub(super) fn bytes(&self) -> u64 {
        self.sizes.iter().map(|size| size.raw_bytes).sum()
    }

    fn leaf(&self, share: Share, hashed_by: Option<Vec<Expression>>) -> Plan {
        let input = Input::Shuffle(ShuffleRead { share, ..self.read.clone() });
        Leaf::plan(input, self.schema.clone(), hashed_by)
    }

    /// Each task reads some of its partitions.
    pub(super) fn by_partition(&self) -> Fragment {
        // Rows with no columns still count.
        let sizes = self.sizes.iter().map(|size| size.raw_bytes.max(size.rows)).collect();
        let plan = self.leaf(Share::Own, self.hashed_by.clone());
        Fragment::new(plan, Spread::Partitions(sizes), self.estimate)
    }

    pub(super) fn in_slices(&self, slices: Vec<Slice>) -> Fragment {
        Fragment::new(self.leaf(Share::Own, None), Spread::Chosen(slices), self.estimate)
    }

    /// One task reads all of it.
    pub(super) fn whole(&self) -> Fragment {
        Fragment::new(self.leaf(Share::All, None), Spread::One, self.estimate)
    }
}

/// An outer join or a union's other branch may put a null in any column.
fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

impl Distributor<'_> {
    /// Runs `fragment` as a stage that writes rows of `schema` to `partitions`.
    pub(super) async fn shuffle(
        &self,
        fragment: Fragment,
        schema: &Schema,
        outlet: Outlet,
        partitions: u32,
    ) -> Result<Shuffled> {
        let (schema, order, estimate) = (nullable(schema), outlet.order.clone(), fragment.estimate);
        let all = fragment.schema();
        let names = |columns: &mut dyn Iterator<Item = usize>| {
            columns.map(|column| all.field(column).name().as_str()).collect::<Vec<_>>().join(", ")
        };
        let mut exchange = match &outlet.routing {
            Routing::InTurn => format!("{partitions} partitions in turn"),
            Routing::Sample(..) => "a sample of the sort keys".to_owned(),
            Routing::Range(_) => format!("{partitions} partitions by range"),
            Routing::Hash(columns) => {
                format!(
                    "{partitions} partitions by hash of {}",
                    names(&mut columns.iter().copied())
                )
            }
            _ => "one partition".to_owned(),
        };
        if !order.is_empty() {
            exchange += &format!(", sorted by {}", names(&mut order.iter().map(|key| key.column)));
        }
        let small = fragment.is_small() && self.sizing.settings.partitions.is_none()
            || matches!(outlet.routing, Routing::Sample(..));
        let output = StageOutput::Shuffle { partitions, small };
        let finished = self.launch(fragment, outlet, schema.clone(), output, exchange).await?;
        Ok(Shuffled {
            read: ShuffleRead { stage: finished.stage, partitions, share: Share::All, order },
            schema,
            hashed_by: None,
            estimate: estimate.measured(finished.sizes.iter().map(|size| size.rows).sum()),
            sizes: finished.sizes,
        })
    }

    pub(super) async fn shuffle_by_hash(
        &self,
        fragment: Fragment,
        keys: Vec<Expression>,
        order: Vec<SortKey>,
        partitions: u32,
    ) -> Result<Shuffled> {
        let schema = fragment.schema();
        let (fragment, columns) = fragment.with_keys(&keys)?;
        let outlet = Outlet { routing: Routing::Hash(columns), order };
        let shuffled = self.shuffle(fragment, &schema, outlet, partitions).await?;
        Ok(Shuffled { hashed_by: Some(keys), ..shuffled })
    }

    /// With no `order`, it is read in task order, so rows that were sorted stay sorted.
    pub(super) async fn shuffle_together(
        &self,
        fragment: Fragment,
        order: Vec<SortKey>,
    ) -> Result<Shuffled> {
        let schema = fragment.schema();
        self.shuffle(fragment, &schema, Outlet { routing: Routing::Together, order }, 1).await
    }

    /// Keeps the rows for any number of readers, hashed as they are if they are hashed at all.
    pub(super) async fn materialize(&self, fragment: Fragment) -> Result<Shuffled> {
        let schema = fragment.schema();
        let every: Vec<_> =
            (0..schema.fields().len()).map(|index| column(&schema, index)).collect();
        let keys = match fragment.branches[0].plan.output_partitioning() {
            _ if fragment.is_one_task() && fragment.is_small() || every.is_empty() => {
                return self.shuffle_together(fragment, Vec::new()).await;
            }
            Partitioning::Hash(keys, _) if keys.iter().all(|key| key.is::<Column>()) => {
                keys.clone()
            }
            _ => every,
        };
        let chosen = || self.sizing.partitions(fragment.bytes());
        let partitions = fragment.layout(&keys).map_or_else(chosen, |layout| layout.partitions);
        self.shuffle_by_hash(fragment, keys, Vec::new(), partitions).await
    }

    /// The same rows in one task.
    pub(super) async fn gather(&self, fragment: Fragment) -> Result<Fragment> {
        if fragment.is_one_task() {
            return Ok(fragment);
        }
        Ok(self.shuffle_together(fragment, Vec::new()).await?.whole())
    }

    /// The same rows, such that those with equal `keys` share a task.
    pub(super) async fn group(
        &self,
        fragment: Fragment,
        keys: Vec<Expression>,
        order: Vec<SortKey>,
    ) -> Result<Fragment> {
        if fragment.is_one_task() || fragment.layout(&keys).is_some() {
            return Ok(fragment);
        }
        let partitions = self.sizing.partitions(fragment.bytes());
        let shuffled = self.shuffle_by_hash(fragment, keys, order, partitions).await?;
        Ok(self.settle(shuffled.by_partition()))
    }

    /// A leaf by which every task reads all of `shuffled`.
    pub(super) fn copy_to_all(&self, shuffled: &Shuffled) -> Plan {
        let is_small = shuffled.bytes() <= self.sizing.settings.broadcast_bytes;
        shuffled.leaf(if is_small { Share::Broadcast } else { Share::All }, None)
    }

    /// Partitions too small for two tasks become one task, which needs no further exchange.
    pub(super) fn settle(&self, mut fragment: Fragment) -> Fragment {
        for branch in &mut fragment.branches {
            if let (Spread::Partitions(sizes), None) =
                (&branch.spread, self.sizing.settings.partitions)
                && self.sizing.coalesce(sizes).len() == 1
            {
                branch.spread = Spread::One;
            }
        }
        fragment
    }
}
