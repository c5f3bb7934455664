//! The last stage of a sink, with tasks that make files of about the size asked for. Also the
//! steps that choose their own number of tasks.

use std::sync::Arc;

use batchctl_job::Format;
use batchctl_runtime::StageOutput;
use batchctl_shuffle_service::SortKey;
use batchctl_shuffle_service::protocol::Size;
use batchctl_tables::Layout;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Distributor;
use super::exchange::Shuffled;
use super::fragment::{Branch, Fragment, Spread};
use super::sizing::{Slice, map_slices};
use crate::Plan;
use crate::leaf::{Leaf, column, ordering};
use crate::queries::Write;
use crate::stage::{Outlet, Routing};

/// So that a large folder seldom shares its partition with a small one, which would be split too.
const FOLDER_PARTITIONS: u32 = 512;

/// About how much smaller Parquet is than Arrow.
const COMPRESSION: u64 = 3;

fn is_text(layout: &Layout) -> bool {
    matches!(layout.format, Format::Csv | Format::Json)
}

/// Whether it gives each row of its leaf once.
fn only_passes_on(plan: &Plan) -> bool {
    let is_narrow = plan.is::<ProjectionExec>() || plan.is::<ScalarSubqueryExec>();
    plan.is::<Leaf>() || is_narrow && only_passes_on(plan.children()[0])
}

impl Distributor<'_> {
    pub(super) async fn write(&self, plan: Plan, write: Write) -> Result<()> {
        let Write { destination, target, together } = write;
        let rows = self.distribute(plan).await?;
        let rows = match together[..] {
            [] => self.pack(rows, &target.layout).await?,
            _ => self.cluster(rows, together, &target.layout).await?,
        };
        let words = format!("{} files in {destination}", target.layout.format);
        let outlet = Outlet { routing: Routing::Files(target.layout), order: Vec::new() };
        let output = StageOutput::Files { destination, terms: target.terms };
        self.launch(rows, outlet, target.schema, output, words).await.map(drop)
    }

    /// The same rows in the same order, in tasks that each have enough for a file.
    async fn pack(&self, mut rows: Fragment, layout: &Layout) -> Result<Fragment> {
        let settings = self.sizing.settings;
        if rows.is_one_task() || settings.partitions.is_some() || !settings.pack_files {
            return Ok(rows);
        }
        let (tasks, shrinking) = (self.tasks(&rows), if is_text(layout) { 1 } else { COMPRESSION });
        let each = rows.bytes() as u64 / shrinking / u64::from(tasks);
        match &mut rows.branches[..] {
            [Branch { plan, spread }] if only_passes_on(plan) => match spread {
                Spread::Chosen(_) => return Ok(rows),
                Spread::Maps { maps, bytes, .. } => {
                    *spread = Spread::Chosen(self.sizing.for_files(
                        &[*bytes / shrinking],
                        *maps,
                        layout.file_bytes,
                        false,
                    ));
                    return Ok(rows);
                }
                Spread::Partitions(sizes) => {
                    let sizes: Vec<_> = sizes.iter().map(|size| size.div_ceil(shrinking)).collect();
                    *spread =
                        Spread::Chosen(self.sizing.for_files(&sizes, 1, layout.file_bytes, false));
                    return Ok(rows);
                }
                _ if each >= layout.file_bytes / 4 => return Ok(rows),
                _ => {}
            },
            _ => {}
        }
        Ok(self.for_files(&self.shuffle_together(rows, Vec::new()).await?, tasks, layout, false))
    }

    /// Brings the rows of each folder and bucket together.
    async fn cluster(
        &self,
        rows: Fragment,
        columns: Vec<usize>,
        layout: &Layout,
    ) -> Result<Fragment> {
        let (schema, tasks) = (rows.schema(), self.tasks(&rows));
        let ascending =
            |column: &usize| SortKey { column: *column, descending: false, nulls_first: true };
        let order: Vec<_> = columns.iter().map(ascending).collect();
        if rows.is_one_task() {
            let order =
                ordering(&schema, &order).ok_or_else(|| internal_datafusion_err!("no keys"))?;
            return rows.map(|plan| Ok(Arc::new(SortExec::new(order.clone(), plan))));
        }
        let keys = columns.iter().map(|key| column(&schema, *key)).collect();
        if let Some(partitions) = self.sizing.settings.partitions {
            return Ok(self.shuffle_by_hash(rows, keys, order, partitions).await?.by_partition());
        }
        let partitions = self.sizing.partitions(rows.bytes()).max(FOLDER_PARTITIONS);
        Ok(self.for_files(
            &self.shuffle_by_hash(rows, keys, order, partitions).await?,
            tasks,
            layout,
            true,
        ))
    }

    /// Compressed blocks are about as large as Parquet.
    fn for_files(
        &self,
        rows: &Shuffled,
        maps: u32,
        layout: &Layout,
        has_folders: bool,
    ) -> Fragment {
        let stored = |size: &Size| match (is_text(layout), self.launcher.is_on_paper()) {
            (true, _) => size.raw_bytes,
            (false, true) => size.raw_bytes / COMPRESSION,
            (false, false) => size.bytes,
        };
        let sizes: Vec<_> = rows.sizes.iter().map(stored).collect();
        rows.in_slices(self.sizing.for_files(&sizes, maps, layout.file_bytes, has_folders))
    }

    /// A step's `repartition`, or with no scheme its `coalesce`.
    pub(super) async fn respread(&self, step: RepartitionExec) -> Result<Fragment> {
        let rows = self.distribute(step.input().clone()).await?;
        let (count, maps) = (step.partitioning().partition_count() as u32, self.tasks(&rows));
        let shuffled = match step.partitioning() {
            Partitioning::Hash(keys, _) => {
                self.shuffle_by_hash(rows, keys.clone(), Vec::new(), count).await?
            }
            Partitioning::RoundRobinBatch(_) => {
                let (schema, outlet) =
                    (rows.schema(), Outlet { routing: Routing::InTurn, order: Vec::new() });
                self.shuffle(rows, &schema, outlet, count).await?
            }
            _ if maps <= count => return Ok(rows),
            _ => {
                return Ok(self
                    .shuffle_together(rows, Vec::new())
                    .await?
                    .in_slices(map_slices(0, maps, count)));
            }
        };
        Ok(shuffled.in_slices((0..count).map(|it| Slice::of(it..it + 1)).collect()))
    }
}
