//! Bringing rows together through the shuffle.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_runtime::{Adaptation, StageOutput};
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
use crate::stage::{NullKeys, Outlet, Routing};
use crate::{Expression, Plan};

/// A fragment that has run as a stage.
#[derive(Clone)]
pub(super) struct Shuffled {
    pub read: ShuffleRead,
    pub schema: SchemaRef,
    pub sizes: Vec<Size>,
    /// How many tasks wrote it.
    pub maps: u32,
    pub hashed_by: Option<Vec<Expression>>,
    /// For each stage that reads it.
    pub notes: Vec<Adaptation>,
    pub estimate: Estimate,
}

impl Shuffled {
    /// As Arrow arrays.
    pub(super) fn bytes(&self) -> u64 {
        self.sizes.iter().map(|size| size.raw_bytes).sum()
    }

    pub(super) fn rows(&self) -> u64 {
        self.sizes.iter().map(|size| size.rows).sum()
    }

    fn fragment(&self, plan: Plan, spread: Spread) -> Fragment {
        let (notes, origin) = (self.notes.clone(), Some(Arc::new(self.clone())));
        Fragment { notes, origin, ..Fragment::new(plan, spread, self.estimate) }
    }

    /// One side of a join whose tasks may each read only some maps of either.
    pub(super) fn as_side(&self, side: usize) -> Fragment {
        Self { read: ShuffleRead { side, ..self.read.clone() }, ..self.clone() }
            .in_slices(Vec::new())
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
        self.fragment(plan, Spread::Partitions(sizes))
    }

    pub(super) fn in_slices(&self, slices: Vec<Slice>) -> Fragment {
        self.fragment(self.leaf(Share::Own, None), Spread::Chosen(slices))
    }

    pub(super) fn by_maps(&self, tasks: u32) -> Fragment {
        self.fragment(
            self.leaf(Share::Own, None),
            Spread::Maps { maps: self.maps, bytes: self.bytes(), tasks },
        )
    }

    /// One task reads all of it.
    pub(super) fn whole(&self) -> Fragment {
        self.fragment(self.leaf(Share::All, None), Spread::One)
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
        let (all, maps) = (fragment.schema(), self.tasks(&fragment));
        let names = |columns: &mut dyn Iterator<Item = usize>| {
            columns.map(|column| all.field(column).name().as_str()).collect::<Vec<_>>().join(", ")
        };
        let mut exchange = match &outlet.routing {
            Routing::InTurn => format!("{partitions} partitions in turn"),
            Routing::Sample(..) => "a sample of the sort keys".to_owned(),
            Routing::Summary(_) => "a filter".to_owned(),
            Routing::Range { .. } => format!("{partitions} partitions by range"),
            Routing::Hash(columns, _) => {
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
            || matches!(outlet.routing, Routing::Sample(..) | Routing::Summary(_));
        let output = StageOutput::Shuffle { partitions, small };
        let is_ranged = matches!(outlet.routing, Routing::Range { .. });
        let (finished, is_reused) =
            self.launch(fragment, outlet, schema.clone(), output, exchange).await?;
        let shuffled = Shuffled {
            read: ShuffleRead {
                order,
                is_ranged,
                ..ShuffleRead::new(finished.stage, partitions, Share::All)
            },
            maps,
            notes: Vec::new(),
            schema,
            hashed_by: None,
            estimate: estimate.measured(finished.sizes.iter().map(|size| size.rows).sum()),
            sizes: finished.sizes,
        };
        Ok(if is_reused { shuffled.reused("a subplan") } else { shuffled })
    }

    pub(super) async fn shuffle_by_hash(
        &self,
        fragment: Fragment,
        keys: Vec<Expression>,
        order: Vec<SortKey>,
        partitions: u32,
    ) -> Result<Shuffled> {
        self.hash(fragment, keys, NullKeys::Hash, order, partitions).await
    }

    pub(super) async fn hash(
        &self,
        fragment: Fragment,
        keys: Vec<Expression>,
        nulls: NullKeys,
        order: Vec<SortKey>,
        partitions: u32,
    ) -> Result<Shuffled> {
        let schema = fragment.schema();
        let (fragment, columns) = fragment.with_keys(&keys)?;
        let outlet = Outlet { routing: Routing::Hash(columns, nulls), order };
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
        let is_small = shuffled.bytes() <= self.sizing.broadcast_bytes();
        shuffled.leaf(if is_small { Share::Broadcast } else { Share::All }, None)
    }

    /// Partitions too small for two tasks become one task, which needs no further exchange.
    pub(super) fn settle(&self, mut fragment: Fragment) -> Fragment {
        for branch in &mut fragment.branches {
            if let (Spread::Partitions(sizes), true) = (&branch.spread, self.sizing.coalesces())
                && self.sizing.coalesce(sizes).len() == 1
            {
                fragment.notes.extend(self.sizing.note_on(sizes));
                branch.spread = Spread::One;
            }
        }
        fragment
    }
}
