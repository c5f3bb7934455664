//! Where a task's rows go.

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use batchctl_operators::engine::{Digest, KeySampler, RangeRouter};
use batchctl_runtime::TaskOutput;
use batchctl_shuffle_service::{Destination, KeyEncoder, ShuffleWriter, SortKey};
use batchctl_tables::StagedWriter;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

use super::key_filter::summarise;
use super::memory::ShuffleMemory;
use super::router::{Router, Scheme};
use super::{Inputs, hashing};
use crate::error::to_datafusion;
use crate::wire::{OutputSpec, Routing};

/// Writes the rows to files. The first task of a stage leaves one even if it has no rows.
pub(super) async fn write_files(
    mut rows: SendableRecordBatchStream,
    mut writer: StagedWriter,
    first: bool,
) -> Result<TaskOutput> {
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).map_err(to_datafusion)?;
    }
    let files = writer.finish(first).map_err(to_datafusion)?;
    Ok(TaskOutput { rows: files.iter().map(|file| file.rows).sum(), files, ..Default::default() })
}

/// Fails with the first rows, if there are any.
pub(super) async fn fail_on_rows(
    rows: SendableRecordBatchStream,
    check: &str,
) -> Result<TaskOutput> {
    let batches: Vec<_> = rows.try_collect().await?;
    if batches.iter().all(|batch| batch.num_rows() == 0) {
        return Ok(TaskOutput::default());
    }
    let rows =
        pretty_format_batches_with_options(&batches, &FormatOptions::new().with_null("NULL"))?;
    exec_err!("check {check} returned rows, so nothing was published. The first:\n{rows}")
}

pub(super) async fn answer(rows: SendableRecordBatchStream) -> Result<TaskOutput> {
    let answer = crate::wire::answer::encode(&rows.try_collect::<Vec<_>>().await?)?;
    Ok(TaskOutput { answer: Some(answer), ..Default::default() })
}

/// No row, and NULL, count as false.
pub(super) async fn loop_condition(rows: SendableRecordBatchStream) -> Result<TaskOutput> {
    let batches: Vec<_> = rows.try_collect().await?;
    let values: Vec<_> = batches.iter().flat_map(|batch| batch.column(0).as_boolean()).collect();
    if values.len() > 1 {
        return exec_err!("a loop's `until` gave more than one row");
    }
    Ok(TaskOutput { answer: Some((values == [Some(true)]).to_string()), ..Default::default() })
}

/// Pushes the rows to their home while they are being made.
pub(super) async fn push(
    mut rows: SendableRecordBatchStream,
    schema: SchemaRef,
    OutputSpec { routing, order }: OutputSpec,
    destination: Destination,
    inputs: &Inputs,
    context: &TaskContext,
) -> Result<TaskOutput> {
    let count = destination.partitions;
    let scheme = match routing {
        Routing::RoundRobin => Scheme::RoundRobin,
        Routing::Numbered(column) => Scheme::Numbered(column),
        Routing::Hash(columns, nulls) => Scheme::Hash(columns, nulls),
        Routing::KeySummary(sizes) => {
            let summary = stream::once(summarise(rows, sizes));
            rows = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), summary));
            Scheme::Single
        }
        Routing::Sample(keys, capacity) => {
            let sample = stream::once(sample(rows, keys, capacity));
            rows = Box::pin(RecordBatchStreamAdapter::new(KeySampler::schema(), sample));
            Scheme::Single
        }
        Routing::Range { samples, spreads } => {
            let samples = inputs.read(&samples, KeySampler::schema(), context).await?;
            let samples: Vec<_> = samples.try_collect().await?;
            Scheme::Range(
                KeyEncoder::new(&schema, &order)?,
                RangeRouter::new(&samples, count),
                spreads,
            )
        }
        _ => Scheme::Single,
    };
    let mut router =
        Router { scheme, partitions: count, turn: destination.map, adapted: &inputs.adapted };
    let memory = ShuffleMemory::boxed("shuffle write", context);
    let mut writer =
        ShuffleWriter::new(destination, schema.clone(), &order, memory).map_err(to_datafusion)?;
    let (mut digest, mut hashes) = (Some(Digest::default()), Vec::new());
    while let Some(batch) = rows.try_next().await? {
        let (batch, partitions) = router.route(batch, &mut hashes)?;
        let columns = batch.columns()[..schema.fields().len()].to_vec();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        // A type that cannot be hashed leaves no digest, which counts as different.
        digest = digest.and_then(|digest| add(digest, &batch, &partitions, &mut hashes).ok());
        writer.write(batch, &partitions).await.map_err(to_datafusion)?;
    }
    let size = writer.finish().await.map_err(to_datafusion)?;
    let digest = digest.as_ref().map(Digest::value);
    Ok(TaskOutput { digest, rows: size.rows, shuffle_bytes: size.bytes, ..Default::default() })
}

async fn sample(
    mut rows: SendableRecordBatchStream,
    keys: Vec<SortKey>,
    capacity: usize,
) -> Result<RecordBatch> {
    let (keys, mut sampler) = (KeyEncoder::new(&rows.schema(), &keys)?, KeySampler::new(capacity));
    while let Some(batch) = rows.try_next().await? {
        keys.encode(&batch)?.iter().for_each(|key| sampler.add(key.data()));
    }
    Ok(sampler.finish()?)
}

/// Column by column, since a hash of several skips nulls and so cannot tell where they were.
fn add(
    mut digest: Digest,
    batch: &RecordBatch,
    partitions: &[u32],
    hashes: &mut Vec<u64>,
) -> Result<Digest> {
    digest.add_rows(partitions);
    for column in batch.columns() {
        hashing::hash([column], batch.num_rows(), hashes)?;
        digest.add_column(hashes);
    }
    Ok(digest)
}
