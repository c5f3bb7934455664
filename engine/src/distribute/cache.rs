//! Computing a cache for its first reader, and reading it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Distributor;
use super::exchange::ShuffleOutput;
use super::fragment::Fragment;
use crate::physical::{CacheSource, CachedRows, column, select_as};

/// The caches of a job, or of one round of a loop, by id.
#[derive(Default)]
pub(super) struct ComputedCaches(Mutex<HashMap<u64, Arc<OnceCell<Arc<ShuffleOutput>>>>>);

impl Fragment {
    /// These columns, with the names and types of `schema`.
    pub(super) fn select_as(self, columns: &[usize], schema: &Schema) -> Result<Self> {
        let is_whole = columns.iter().copied().eq(0..self.schema().fields().len());
        if is_whole && self.schema().fields() == schema.fields() {
            return Ok(self);
        }
        self.map(|rows| select_as(rows, columns, schema))
    }
}

impl Distributor<'_> {
    /// All of the cache, in enough tasks.
    pub(super) async fn read_cache(&self, cache: &CachedRows) -> Result<Fragment> {
        let stored = self.compute_cache(cache).await?;
        let wanted = stored.bytes().div_ceil(self.sizing.bytes_per_task(stored.bytes()));
        let tasks = match self.sizing.coalesces() {
            true => wanted.min(stored.maps.into()) as u32,
            false => stored.maps,
        };
        let rows = match stored.hashed_by {
            None if tasks > 1 => stored.by_maps(tasks),
            _ => self.merge_small_partitions(stored.by_partition()),
        };
        let is_small = stored.bytes() <= self.sizing.join_broadcast_bytes();
        let wants_broadcast =
            cache.policy.is_broadcast || cache.policy.is_broadcast_if_small && is_small;
        Ok(Fragment { wants_broadcast, ..rows })
    }

    /// Runs the cache's stages, unless they have run.
    pub(super) fn compute_cache<'a>(
        &'a self,
        cache: &'a CachedRows,
    ) -> BoxFuture<'a, Result<Arc<ShuffleOutput>>> {
        async move {
            let round = self.round.clone().filter(|_| cache.is_per_round);
            let own =
                Distributor { round, subqueries: None, has_ordered_joins: false, ..self.clone() };
            let cell = own.scope().caches.0.lock().entry(cache.id).or_default().clone();
            let compute = async || {
                let plan = match &cache.source {
                    CacheSource::Loop(rounds) => return own.run_loop(rounds).await,
                    CacheSource::Plan(plan) => plan.clone(),
                };
                let stored =
                    own.store(own.distribute(plan).await?, cache.policy.keeps_order).await?;
                Ok(Arc::new(match &cache.label {
                    Some(label) => stored.reused(label),
                    None => stored,
                }))
            };
            cell.get_or_try_init(compute).await.cloned()
        }
        .boxed()
    }

    /// Rows that are hashed stay so. Those of one task are spread, unless their order matters.
    async fn store(&self, rows: Fragment, keeps_order: bool) -> Result<ShuffleOutput> {
        let schema = rows.schema();
        let every: Vec<_> =
            (0..schema.fields().len()).map(|index| column(&schema, index)).collect();
        match rows.hashing(&every).filter(|hashing| !hashing.is_stored) {
            Some(hashing) => {
                let keys = hashing.keys.iter().map(|key| every[*key].clone()).collect();
                self.shuffle_by_hash(rows, keys, Vec::new(), hashing.partitions).await
            }
            None if !keeps_order && rows.is_one_task() => self.materialize(rows).await,
            None => self.shuffle_to_one(rows, Vec::new()).await,
        }
    }
}
