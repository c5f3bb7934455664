//! The last stage of a sink, with tasks that make files of about the size asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchctl_job::Format;
use batchctl_runtime::StageOutput;
use batchctl_shuffle_service::SortKey;
use batchctl_shuffle_service::protocol::Size;
use batchctl_tables::{Layout, Target};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::future::try_join;

use super::Distributor;
use super::exchange::ShuffleOutput;
use super::fragment::{Branch, Distribution, Fragment};
use crate::physical::Plan;
use crate::physical::{Leaf, column, ordering};
use crate::wire::{OutputSpec, Routing};

/// So that a large folder seldom shares its partition with a small one, which would be split too.
const FOLDER_PARTITIONS: u32 = 512;

/// About how much smaller Parquet is than Arrow.
const COMPRESSION: u64 = 3;

/// Rows on their way to files.
pub(crate) struct FileWrite {
    pub destination: String,
    pub target: Target,
    /// The columns whose equal values belong in one file, unless the plan sorts by them already.
    pub together: Vec<usize>,
}

fn is_text(layout: &Layout) -> bool {
    matches!(layout.format, Format::Csv | Format::Json | Format::Text)
}

/// Whether it gives each row of its leaf once.
fn only_passes_on(plan: &Plan) -> bool {
    let is_narrow = plan.is::<ProjectionExec>() || plan.is::<ScalarSubqueryExec>();
    plan.is::<Leaf>() || is_narrow && only_passes_on(plan.children()[0])
}

impl Distributor<'_> {
    pub(super) async fn write(
        &self,
        plan: Plan,
        copied: Option<Plan>,
        counters: BTreeMap<String, u64>,
        write: FileWrite,
    ) -> Result<()> {
        let FileWrite { destination, target, together } = write;
        let (rows, in_place) = self.rows_to_write(plan, copied).await?;
        let mut rows = match together[..] {
            _ if target.layout.keeps_tasks() => rows,
            [] => self.pack(rows, &target.layout).await?,
            _ => self.cluster(rows, together, &target.layout).await?,
        };
        if let Some(in_place) = in_place {
            let schema = rows.schema();
            rows = Fragment::union(vec![in_place, rows], &schema)?;
        }
        rows.counters = counters;
        let words = format!("{} files in {destination}", target.layout.format);
        let output_spec = OutputSpec::unsorted(Routing::Files(target.layout.into()));
        let output = StageOutput::Files { destination, terms: target.terms };
        self.launch(rows, output_spec, target.schema, output, words).await.map(drop)
    }

    /// Those that must be arranged, and those that the tasks which scan them can write as they come.
    async fn rows_to_write(
        &self,
        plan: Plan,
        copied: Option<Plan>,
    ) -> Result<(Fragment, Option<Fragment>)> {
        let Some(copied) = copied else { return Ok((self.distribute(plan).await?, None)) };
        let (schema, is_empty) = (plan.schema(), plan.is::<EmptyExec>());
        let (rows, copied) = try_join(self.distribute(plan), self.distribute(copied)).await?;
        Ok(match copied.branches[..] {
            [Branch { distribution: Distribution::Splits(_), .. }] => (rows, Some(copied)),
            _ if is_empty => (copied, None),
            // They have been shuffled, or are few and should share files with the new rows.
            _ => (Fragment::union(vec![copied, rows], &schema)?, None),
        })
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
            [Branch { plan, distribution }] if only_passes_on(plan) => match distribution {
                Distribution::Chosen(_) => return Ok(rows),
                Distribution::Maps { maps, bytes, .. } => {
                    *distribution = Distribution::Chosen(self.sizing.for_files(
                        &[*bytes / shrinking],
                        *maps,
                        layout.file_bytes,
                        false,
                    ));
                    return Ok(rows);
                }
                Distribution::Partitions(sizes) => {
                    let sizes: Vec<_> = sizes.iter().map(|size| size.div_ceil(shrinking)).collect();
                    *distribution = Distribution::Chosen(self.sizing.for_files(
                        &sizes,
                        1,
                        layout.file_bytes,
                        false,
                    ));
                    return Ok(rows);
                }
                _ if each >= layout.file_bytes / 4 => return Ok(rows),
                _ => {}
            },
            _ => {}
        }
        self.size_files(rows, layout).await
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

    pub(super) fn for_files(
        &self,
        rows: &ShuffleOutput,
        maps: u32,
        layout: &Layout,
        has_folders: bool,
    ) -> Fragment {
        let sizes = self.stored_sizes(rows, layout);
        rows.in_slices(self.sizing.for_files(&sizes, maps, layout.file_bytes, has_folders))
    }

    /// What each partition would take in files. Compressed blocks are about as large as Parquet.
    pub(super) fn stored_sizes(&self, rows: &ShuffleOutput, layout: &Layout) -> Vec<u64> {
        let stored = |size: &Size| match (is_text(layout), self.launcher.is_explain()) {
            (true, _) => size.raw_bytes,
            (false, true) => size.raw_bytes / COMPRESSION,
            (false, false) => size.bytes,
        };
        rows.sizes.iter().map(stored).collect()
    }
}
